"""Mechanisms one after another: `A + B` gives what A sends to B, and sends what B makes of it."""

import importlib
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.anonymiser import Anonymiser, FromFunction
from vtlib.core.mechanisms.base import Guarantee, Mechanism, Reporter, TripGuarantee
from vtlib.core.mechanisms.guarantees import adds_no_noise, of_chain
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.configured import Configured, check_type
from vtlib.core.ragged import offsets_of
from vtlib.core.traces.trips import Trips
from vtlib.defences.less_often import LessOften
from vtlib.errors import InputError


def chained(first: Any, second: Any) -> Mechanism:
    """`first`, then `second`. Each is a mechanism, a function of fixes, or a spec of one."""
    # Not an import statement, or every mechanism's code would key every other's cached results.
    spec = importlib.import_module("vtlib.core.mechanisms.spec")
    if isinstance(first, str):
        first = spec.only_one(first)
    if isinstance(second, str):
        return spec.only_one(second, after=as_mechanism(first))
    return joined([*links_of(as_mechanism(first)), *links_of(as_mechanism(second))])


def as_mechanism(given: Any) -> Mechanism:
    if callable(given) and not isinstance(given, type | Mechanism):
        return FromFunction(given)
    mend = 'Give one such as vt.Laplace(eps_per_km=5), or a spec such as "round(decimals=3)".'
    check_type("A mechanism", given, Mechanism, mend)
    return given


def links_of(mechanism: Mechanism) -> list[Mechanism]:
    return list(mechanism.links) if isinstance(mechanism, OnSlots | OnFixes) else [mechanism]


def joined(links: Sequence[Mechanism]) -> Mechanism:
    if len(links) == 1:
        return links[0]
    return (OnFixes if any(link._on_fixes for link in links) else OnSlots)(links)


class Composite(Mechanism):
    """A mechanism made of others, whose settings are its own."""

    _spells_defaults = True

    def __init__(self, links: Sequence[Mechanism]) -> None:
        for link in links:
            if getattr(link, "_stands_alone", False):
                raise InputError(f"{link.name} is what was sent in the end, so it joins no chain.")
        self.links = tuple(links)
        self.name = "+".join(link.name for link in links)
        stated = (link.eps_per_km for link in links if not math.isnan(link.eps_per_km))
        self.eps_per_km = next(stated, math.nan)

    def fit(self, history: Trips) -> Self:
        seed, service = self._run_seed, self._run_service
        self.links = tuple(link._fitted(history, seed, service) for link in self.links)
        self._run_slots = min(link._run_slots for link in self.links)
        return super().fit(history)

    def settings(self) -> dict[str, Any]:
        """Its links' settings. A key that several have takes the link's name: `cell_size_km`."""
        each = [_flat(link) for link in self.links]
        keys, names = Counter(itertools.chain(*each)), [link.name for link in self.links]
        found: dict[str, Any] = {}
        for i, (name, settings) in enumerate(zip(names, each, strict=True)):
            label = name.replace("-", "_").replace("+", "_")
            label += f"_{names[: i + 1].count(name)}" * (names.count(name) > 1)
            found |= {f"{label}_" * (keys[key] > 1) + key: settings[key] for key in settings}
        return found

    def _stream_label(self) -> list[Any]:
        return [self.name, [link._stream_label() for link in self.links], None]

    def identity(self) -> list[Any]:
        return [self.name, [link.identity() for link in self.links], self._inputs()]

    def modules(self) -> list[str] | None:
        modules = super().modules()
        for link in self.links:
            if modules is None or (theirs := link.modules()) is None:
                return None
            modules += theirs
        return modules

    def _trip_guarantee(self, n_reports: float) -> TripGuarantee:
        """That of the first noisy link, for as many reports as reach it."""
        first = next(i for i, link in enumerate(self.links) if not adds_no_noise(link))
        stride = math.prod(map(_every, self.links[:first]))
        return self.links[first]._over(float(np.ceil(n_reports / stride)))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.links))


def _flat(item: Configured) -> dict[str, Any]:
    settings = item.settings()
    found: dict[str, Any] = {}
    for name, value in settings.items():
        found |= _flat(value) if isinstance(value, Configured) else {name: value}
    return found | {k: v for k, v in settings.items() if not isinstance(v, Configured)}


class OnFixes(Composite, Anonymiser):
    """A chain with a link on coordinates. All its links run on the real fixes."""

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        for link in self.links:
            fixes = link._sent(fixes, rng) if len(fixes) else fixes
        return fixes

    def _guarantee(self) -> Guarantee:
        return of_chain(self.links, on_fixes=True)


class OnSlots(Composite):
    """A chain of mechanisms on nodes. A link is given only the slots that the last one sent."""

    def _start(self, rng: np.random.Generator) -> Reporter:
        stages = [(link.start(rng), _every(link), itertools.count()) for link in self.links]
        last = 0

        def reporter(node: int) -> int:
            nonlocal last
            for report, every, steps in stages:
                node = report(node)
                if next(steps) % every:
                    return last
            last = node
            return node

        return reporter

    def fit(self, history: Trips) -> Self:
        super().fit(history)
        stride = 1
        for link in self.links:
            if hasattr(link, "_stride"):  # Its noise depends on the time between its reports.
                link._stride = stride
            stride *= _every(link)
        return self

    def _obfuscate(self, trips: Trips, rng: np.random.Generator) -> Trips:
        reports = self.links[0].obfuscate(trips, rng)
        for link in self.links[1:]:
            given, latest = only_sent(reports)
            made = link.obfuscate(given, rng)
            sent = reports.sent & made.sent[latest]
            reports = replace(
                trips.with_nodes(made.node[latest]),
                placed_km=None if made.placed_km is None else made.placed_km[latest],
                sent_mask=None if sent.all() else sent,
            )
        return reports

    def _send_fixes(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        return OnFixes(self.links).send(fixes, rng)

    def _likelihood(self, reports: Trips) -> Likelihood:
        """Noise beside mere thinning keeps its own likelihood, at the slots that were sent."""
        noisy = [link for link in self.links if _every(link) == 1]
        given, latest = only_sent(reports)
        forgetful = len(noisy) == 1 and getattr(noisy[0], "_forgetful", False)
        if forgetful or noisy == [self.links[-1]]:
            own = noisy[0].likelihood(given)
            by_node = own.moves is None and own.drifting is None
            if by_node and (noisy[0]._as_built() or noisy[0] is self.links[-1]):
                return _blanked(own._replace(row=own.row[latest]), reports.sent)
        return _blanked(self._learned_likelihood(reports), reports.sent)

    def _guarantee(self) -> Guarantee:
        return of_chain(self.links, on_fixes=False)


def _every(link: Mechanism) -> int:
    return link.every if isinstance(link, LessOften) and link._as_built() else 1


def only_sent(reports: Trips) -> tuple[Trips, np.ndarray]:
    """The reports less their silent slots, and for each slot the latest of those that is left."""
    kept = reports.sent | (reports.step == 0)
    offsets = offsets_of(np.bincount(reports.owner[kept], minlength=len(reports)))
    given = reports._rebuilt(np.arange(len(reports)), offsets, np.flatnonzero(kept))
    return replace(given, sent_mask=None), np.cumsum(kept) - 1


def _blanked(likelihood: Likelihood, sent: np.ndarray) -> Likelihood:
    """With an empty row, which says nothing, at each slot that was not sent."""
    offsets, moves = likelihood.offsets, likelihood.moves
    return likelihood._replace(
        offsets=np.r_[offsets, offsets[-1]],
        row=np.where(sent, likelihood.row, len(offsets) - 1),
        moves=moves and moves._replace(offsets=np.r_[moves.offsets, moves.offsets[-1]]),
    )
