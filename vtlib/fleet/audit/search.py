"""The ε that just meets some limits: chosen on validation vehicles, confirmed on the targets."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from vtlib.core.cache import stream
from vtlib.core.evaluation.evaluate import _check, evaluate
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import mechanisms_of
from vtlib.core.traces.trips import Trips
from vtlib.errors import AuditWarning, InputError, whole
from vtlib.fleet.audit.recommend import MaxShare, Recommendation, checked_limits, recommend
from vtlib.fleet.risks.measure import RISKS, risks

FIRST_EPS, LEAST_EPS, MOST_EPS = 5.0, 0.625, 160.0
HALVINGS = 3  # Of the last doubling, which leaves ε within 9% of the edge.


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    eps_per_km: float  # NaN if no ε tried meets the limits on validation vehicles.
    tried: pd.DataFrame  # As a recommendation's table, on validation vehicles, in order of ε.
    nearest: Recommendation  # On validation vehicles.
    results: pd.DataFrame | None = None  # These three are on the targets, if they were run.
    risks: pd.DataFrame | None = None
    verdict: Recommendation | None = None

    @property
    def confirmed(self) -> bool:
        return self.verdict is not None and self.verdict.met

    def __str__(self) -> str:
        eps = self.tried["eps_per_km"]
        if math.isnan(self.eps_per_km):
            span = " to ".join(dict.fromkeys(f"{each:g}" for each in (eps.min(), eps.max())))
            nearest = [f"The nearest is {self.nearest.label}."] * bool(self.nearest.label)
            said = [f"No ε tried ({span} per km) meets the limits on validation vehicles."]
            return " ".join([*said, *nearest, *self.nearest.unmet])
        label = self.tried.loc[eps == self.eps_per_km, "label"].iloc[0]
        said = [f"On validation vehicles, {label} just meets the limits."]
        if self.eps_per_km in (LEAST_EPS, MOST_EPS):
            said = [
                f"On validation vehicles, {label} meets the limits, and ends the range searched."
            ]
        if self.verdict is not None:
            said += (
                ["The targets confirm it."]
                if self.confirmed
                else ["The targets do not confirm it."]
            )
            said += self.verdict.unmet
        return " ".join(said)

    __repr__ = __str__


def search_eps(
    history: Trips,
    targets: Trips,
    mechanism: str | Callable[[float], Mechanism],
    attacks: Any = "smoother",
    *,
    min_error_km: float | None = None,
    max_loss_km: float | None = None,
    max_share: MaxShare = None,
    confirm: bool = True,
    seed: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    service: Any = None,
    radius_km: float = 0.2,
) -> Search:
    """The largest ε, and so the least loss, that meets the limits as `recommend` judges them.

    `mechanism` is a spec that leaves ε out, or a function from ε to a mechanism. With a limit on
    loss alone, it finds the smallest ε. It doubles or halves ε from 5 per km and then bisects, on
    history's validation vehicles. The targets are run once, and only to `confirm`.
    """
    limits = checked_limits(min_error_km, max_loss_km, max_share)
    _check(history, targets, service)
    seed = None if seed is None else whole("seed", seed, 0)
    options: dict[str, Any] = {
        "seed": seed,
        "jobs": jobs,
        "scheduler": scheduler,
        "service": service,
    }
    names = list(max_share) if isinstance(max_share, Mapping) else RISKS
    train, held = history.parts
    if train.n_vehicles < 2:
        raise InputError("A search needs trips of at least 3 vehicles in history. Add some.")
    order = stream(seed, "search").permutation(len(held))
    turn = pd.Series(order).groupby(held.vehicle[order]).cumcount().to_numpy()
    held = held[sorted(order[turn.argsort(kind="stable")[: len(targets)]])]

    def measured(known: Trips, attacked: Trips, eps: float) -> tuple[Any, Any]:
        made = _made(mechanism, eps)
        results = evaluate(known, attacked, made, attacks, **options)
        if "max_share" not in limits:
            return results, None
        return results, risks(known, attacked, made, names, radius_km=radius_km, **options)

    private = {name: limit for name, limit in limits.items() if name != "max_loss_km"}
    tried: dict[float, tuple[Any, Any]] = {}

    def should_rise(eps: float) -> bool | None:
        """None if this ε is both too revealing and too costly, so that no other can do."""
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", ".* is overconfident ", AuditWarning
            )  # The table says so.
            tried[eps] = measured(train, held, eps)
        short = recommend(*tried[eps], **(private or limits)).table.iloc[0]
        if (
            private
            and short["shortfall"]
            and short["loss_km"] > limits.get("max_loss_km", math.inf)
        ):
            return None
        return bool(short["shortfall"]) != bool(private)

    find_edge(should_rise)
    frames = [
        None if part[0] is None else pd.concat(part) for part in zip(*tried.values(), strict=True)
    ]
    nearest = recommend(*frames, **limits)
    table = nearest.table.sort_values("eps_per_km", ignore_index=True)
    met = table.loc[table["meets"], "eps_per_km"]
    eps = float(met.max() if private else met.min())
    if math.isnan(eps) or not confirm:
        return Search(eps, table, nearest)
    on_targets = measured(history, targets, eps)
    return Search(eps, table, nearest, *on_targets, recommend(*on_targets, **limits))


def find_edge(should_rise: Callable[[float], bool | None]) -> None:
    """Ask about each ε until the answer's change is closely bracketed, or one is None."""
    low, high, eps, halvings = 0.0, math.inf, FIRST_EPS, 0
    while LEAST_EPS <= eps <= MOST_EPS and halvings <= HALVINGS:
        if (rise := should_rise(eps)) is None:
            return
        low, high = (eps, high) if rise else (low, eps)
        if low and high < math.inf:
            eps, halvings = float(f"{math.sqrt(low * high):.3g}"), halvings + 1
        else:
            eps *= 2 if rise else 0.5


def _made(mechanism: Any, eps: float) -> Mechanism:
    is_function = callable(mechanism) and not isinstance(mechanism, type | Mechanism)
    if isinstance(mechanism, str) or is_function:
        made = mechanisms_of(mechanism(eps) if is_function else mechanism, eps)
        if len(made) == 1 and made[0].eps_per_km == eps:
            return made[0]
    raise InputError(
        'A search needs one mechanism whose ε is left open. Give a spec such as "laplace", with no '
        "eps_per_km and no list, or a function from ε to a mechanism."
    )
