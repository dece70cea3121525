"""How far estimates are from the truth, with bootstrap intervals over vehicles."""

import numpy as np

from vtlib.cache import stream
from vtlib.traces.trips import Trips

N_DRAWS = 1000
CLOSE_KM = 0.1


def error_km(truth: Trips, estimates: Trips) -> np.ndarray:
    """The haversine distance at each slot."""
    return truth.roads.distance_km(truth.node, estimates.node)


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95% of bootstrap draws."""
    low, high = np.quantile(np.asarray(draws, float), [0.025, 0.975])
    return float(low), float(high)


class Bootstrap:
    """Resamples of the vehicles behind some trips, or of the trips if one vehicle drove them all.

    The resamples depend only on the trips, so draws of different quantities are paired.
    """

    def __init__(self, trips: Trips) -> None:
        units = trips.vehicle if trips.n_vehicles > 1 else np.arange(len(trips))
        names, unit = np.unique(units, return_inverse=True)
        self._unit, n = unit[trips.owner], len(names)
        self._counts = stream(0, "bootstrap").multinomial(n, np.full(n, 1 / n), N_DRAWS)

    def draws(self, values: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """The mean of one value a slot in each resample, over the slots marked in `among`."""
        weight = np.ones(len(values)) if among is None else among.astype(float)
        sums = np.bincount(self._unit, np.where(weight > 0, values, 0))
        sizes = np.bincount(self._unit, weight)
        total = self._counts @ sizes
        overall = np.full(N_DRAWS, sums.sum() / sizes.sum())  # For a resample with no such slot.
        return np.divide(self._counts @ sums, total, overall, where=total > 0).astype(np.float32)


def summarise_errors(errors_km: np.ndarray) -> dict[str, float]:
    return {
        "eie_km": float(errors_km.mean()),
        "median_km": float(np.median(errors_km)),
        "p90_km": float(np.quantile(errors_km, 0.9)),
        "within_100m": float((errors_km <= CLOSE_KM).mean()),
    }


def coverage(
    offsets: np.ndarray, node: np.ndarray, probability: np.ndarray, truth: np.ndarray, level: float
) -> np.ndarray:
    """Whether each slot's smallest set of nodes with probability `level` holds the true node."""
    held = np.zeros(len(truth), bool)
    for slot, true in enumerate(truth):
        span = slice(offsets[slot], offsets[slot + 1])
        own = probability[span][node[span] == true].sum()
        held[slot] = own > 0 and probability[span][probability[span] > own].sum() < level
    return held
