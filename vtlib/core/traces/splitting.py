"""Which trips are held out. It always goes by vehicle, so that those held out are strangers."""

import numpy as np
import pandas as pd

from vtlib.core.cache import stream
from vtlib.errors import InputError, whole

MIN_VEHICLES = 3  # One to learn from, one to validate on, one to attack.
VALIDATION_PREFIX = "validation "  # Of the vehicles that validate, among fragments.


def history_and_targets(
    vehicle: np.ndarray, n_targets: int, seed: int | None, min_vehicles: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Given each trip's vehicle: a mask of history's trips, and the targets' positions."""
    n_all = len(np.unique(vehicle))
    whole("n_targets", n_targets)
    if n_all < MIN_VEHICLES:
        raise InputError(
            f"Only {n_all} vehicle(s) have trips on these roads, and at least "
            f"{MIN_VEHICLES} are needed so that the targets are strangers. Add vehicles, check "
            "the vehicle column, or leave out the traces to simulate a fleet."
        )
    rng = stream(seed, "split")
    n_vehicles = min(n_targets, 50, max(-(-n_all // 8), min_vehicles))
    held = _hold_out(vehicle, n_targets, n_vehicles, len(vehicle) / 3, MIN_VEHICLES - 1, rng)
    pool = rng.permutation(np.flatnonzero(held))
    # Vehicles take turns, so that one busy driver does not stand for the whole fleet.
    turn = pd.Series(vehicle[pool]).groupby(vehicle[pool]).cumcount().to_numpy()
    chosen = np.sort(pool[np.argsort(turn, kind="stable")[:n_targets]])
    return ~held, chosen


def validation_mask(vehicle: np.ndarray) -> np.ndarray:
    """Which of history's trips are kept to tune on."""
    n_all = len(np.unique(vehicle))
    if n_all < 2:
        raise InputError("History needs trips of at least 2 vehicles: one validates. Add some.")
    rng = stream(0, "validation")
    n_vehicles = min(20, -(-n_all // 20))
    return _hold_out(vehicle, min(300, len(vehicle) // 10), n_vehicles, len(vehicle) / 6, 1, rng)


def _hold_out(
    vehicle: np.ndarray,
    n_trips: int,
    n_vehicles: int,
    most: float,
    spare: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Mark the trips of random vehicles, passing over any that would exceed `most` trips."""
    _, code, counts = np.unique(vehicle, return_inverse=True, return_counts=True)
    chosen: list[int] = []
    total = 0
    for each in rng.permutation(len(counts)):
        enough = total >= n_trips and len(chosen) >= n_vehicles
        if enough or len(chosen) >= len(counts) - spare:
            break
        if total + counts[each] <= most:
            chosen.append(each)
            total += counts[each]
    return np.isin(code, chosen or [np.argmin(counts)])
