"""Plain functions of the truth and of guesses or reports, and bootstrap intervals over vehicles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vtlib.core.attacks.base import Narrowing
from vtlib.core.cache import stream
from vtlib.core.models.service import cost_to
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

N_DRAWS = 1000  # Bootstrap resamples.
CLOSE_KM = 0.1  # A guess this close counts in `within_100m`.
CARS, REQUESTS, ROUNDS = 50, 100, 200  # The size of the dispatch simulation.


class Estimate(NamedTuple):
    """A value and its bootstrap draws, which are paired among results on the same targets.

    It formats with its 95% interval: `f"{estimate:.2f}"` gives "0.31 [0.28, 0.35]".
    """

    value: float
    draws: np.ndarray

    @classmethod
    def of(cls, quantity: np.ndarray) -> "Estimate":
        """From one array that holds the value, then its draws."""
        return cls(float(quantity[0]), quantity[1:])

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval."""
        if not np.isfinite(self.draws).any():
            return np.nan, np.nan
        low, high = np.nanpercentile(self.draws, [2.5, 97.5])
        return float(low), float(high)

    @property
    def low(self) -> float:
        return self.interval[0]

    @property
    def high(self) -> float:
        return self.interval[1]

    def relative_to(self, other: "Estimate") -> "Estimate":
        """The change from `other`, as a share of it."""
        return Estimate(self.value / other.value - 1, self.draws / other.draws - 1)

    def __format__(self, spec: str) -> str:
        if np.isnan(self.value):
            return "not measured"
        if np.isnan(self.low):
            return format(self.value, spec)
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def __repr__(self) -> str:
        return format(self, ".3g")


class Bootstrap:
    """Resamples of the vehicles behind some trips, or of the trips if one vehicle drove them all.

    The resamples depend only on the trips, so draws of different quantities are paired.
    """

    def __init__(self, trips: Trips) -> None:
        units = trips.vehicle if trips.n_vehicles > 1 else np.arange(len(trips))
        names, unit = np.unique(units, return_inverse=True)
        self._unit = unit[trips.owner]  # Of each slot.
        self._counts = _resamples(len(names), "bootstrap")

    def draws(self, values: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """The mean of one value a slot in each resample, over the slots marked in `among`."""
        weight = np.ones(len(values)) if among is None else among.astype(float)
        sums = np.bincount(self._unit, np.where(weight > 0, values, 0))
        sizes = np.bincount(self._unit, weight)
        total = self._counts @ sizes
        overall = np.full(N_DRAWS, sums.sum() / sizes.sum())  # For a resample with no such slot.
        return np.divide(self._counts @ sums, total, overall, where=total > 0).astype(np.float32)

    def pooled(self, runs: Sequence[np.ndarray], among: np.ndarray | None = None) -> Estimate:
        """The mean over several seeds' runs. Each resample draws the seeds anew too."""
        shares = _resamples(len(runs), "seeds").T / len(runs)
        draws = (shares * [self.draws(values, among) for values in runs]).sum(axis=0)
        mean = np.mean([values if among is None else values[among] for values in runs])
        return Estimate(float(mean), draws.astype(np.float32))


def _resamples(n: int, label: str) -> np.ndarray:
    """How often each of `n` things is drawn in each resample, as (draws, n)."""
    return stream(0, label).multinomial(n, np.full(n, 1 / n), N_DRAWS)


def summarise_errors(errors_km: np.ndarray) -> dict[str, float]:
    """The columns that describe the errors. Their mean is the expected inference error (EIE)."""
    return {
        "eie_km": float(errors_km.mean()),
        "median_km": float(np.median(errors_km)),
        "p90_km": float(np.quantile(errors_km, 0.9)),
        "within_100m": float((errors_km <= CLOSE_KM).mean()),
    }


def eliminated(
    narrowed: Sequence[Narrowing], offsets: np.ndarray, nodes: np.ndarray, truth: Trips
) -> Arrays:
    """How much of each true slot's obfuscation range, given as ragged rows, an attack rules out."""
    rows = []
    for slot, (reachable, surviving) in enumerate(narrowed):
        in_range = nodes[offsets[slot] : offsets[slot + 1]]
        unreachable = 1 - np.isin(in_range, reachable).mean() if len(reachable) else 0.0
        lost = truth.node[slot] not in surviving
        rows.append((1 - np.isin(in_range, surviving).mean(), unreachable, lost))
    names = "eliminated_share", "unreachable_share", "truth_eliminated_share"
    return dict(zip(names, np.transpose(rows), strict=True))


def dispatch_delay_s(history: Trips, true: Trips, served: Trips) -> float:
    """The extra driving time when the car that looks nearest is sent, over the truly nearest.

    Each round puts `CARS` cars at random slots. Requests come from the starts of history's trips.
    """

    def build() -> Arrays:
        train = history.parts[0]
        starts = stream(0, "requests").choice(train.node[train.offsets[:-1]], REQUESTS)
        return {"cost_s": cost_to(history.roads, history.roads.time_s, starts)}

    cost_s = history.models.cached("dispatch", build, lambda a: a["cost_s"], modules=[__name__])
    cars = stream(0, "dispatch").integers(true.n_slots, size=(ROUNDS, CARS))
    real_s = cost_s[true.node[cars]]  # (rounds, cars, requests)
    chosen = cost_s[served.node[cars]].argmin(axis=1, keepdims=True)
    taken_s = np.take_along_axis(real_s, chosen, axis=1)[:, 0]
    return float((taken_s - real_s.min(axis=1)).mean())
