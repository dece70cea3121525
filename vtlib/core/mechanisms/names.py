"""Mechanisms by the names that commands and parameter files use."""

from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.laplace import Laplace, PaperLaplace
from vtlib.core.mechanisms.lp import LP
from vtlib.core.mechanisms.transprotect import TransProtect
from vtlib.defences.decoy import Decoy
from vtlib.defences.delta_set import DeltaSet
from vtlib.defences.deployed import (
    H3,
    Cell,
    Coarse,
    Offset,
    Pseudonym,
    Round,
    Split,
    Trim,
    Unchanged,
)
from vtlib.defences.drift import Drift
from vtlib.defences.filtered import Filtered
from vtlib.defences.graph_exponential import GraphExponential
from vtlib.defences.less_often import LessOften
from vtlib.defences.remapped import RemappedLaplace
from vtlib.defences.repeating import Clustering, Predictive
from vtlib.errors import one_of

_BASES: dict[str, type[Laplace | LP]] = {c.name: c for c in (Laplace, PaperLaplace, LP)}
_OTHERS: dict[str, type[Laplace | Decoy]] = {c.name: c for c in (RemappedLaplace, Decoy)}
MECHANISMS = (*_BASES, *(f"{name}+transprotect" for name in _BASES), *_OTHERS)
KINDS: dict[str, type[Mechanism]] = {  # All that a spec can name.
    kind.name: kind
    for kind in (
        *(*_BASES.values(), *_OTHERS.values(), TransProtect, LessOften),
        *(Unchanged, Round, Cell, H3, Offset, Coarse, Trim, Split, Pseudonym),
        *(Drift, Filtered, Clustering, Predictive, GraphExponential, DeltaSet),
    )
}


def make_base(name: str, eps_per_km: float) -> Laplace | LP:
    """A mechanism that TransProtect can wrap."""
    return _BASES[name](eps_per_km=eps_per_km)


def make_mechanism(
    name: str, *, eps_per_km: float, k: int = 10, alpha: float = 100, steps: int | None = None
) -> Mechanism:
    """`k`, `alpha` and the predictor's `steps` matter only with TransProtect."""
    base, wrapped, _ = one_of("mechanism", name, MECHANISMS).partition("+")
    if wrapped:
        return TransProtect(make_base(base, eps_per_km), k=k, alpha=alpha, steps=steps)
    return (_BASES.get(base) or _OTHERS[base])(eps_per_km=eps_per_km)
