"""Which trips are held out. It always goes by vehicle, so that those held out are strangers."""

import math

import numpy as np
import pandas as pd

from vtlib.core.cache import stream
from vtlib.errors import InputError, whole

MIN_VEHICLES = 3  # One to learn from, one to validate on, one to attack.
MOST_TARGET_VEHICLES = 50  # More would narrow the intervals little, and take from history.
MOST_VALIDATION_VEHICLES, MOST_VALIDATION_TRIPS = 20, 300  # Enough to tune a few numbers on.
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
    wanted = max(min(math.ceil(n_all / 8), MOST_TARGET_VEHICLES), min_vehicles)
    held = _hold_out(
        vehicle,
        rng,
        n_trips=n_targets,
        n_vehicles=min(wanted, n_targets),
        most_trips=len(vehicle) / 3,
        vehicles_to_leave=MIN_VEHICLES - 1,
    )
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
    return _hold_out(
        vehicle,
        stream(0, "validation"),
        n_trips=min(len(vehicle) // 10, MOST_VALIDATION_TRIPS),
        n_vehicles=min(math.ceil(n_all / 20), MOST_VALIDATION_VEHICLES),
        most_trips=len(vehicle) / 6,
        vehicles_to_leave=1,
    )


def _hold_out(
    vehicle: np.ndarray,
    rng: np.random.Generator,
    *,
    n_trips: int,
    n_vehicles: int,
    most_trips: float,
    vehicles_to_leave: int,
) -> np.ndarray:
    """Mark the trips of random vehicles, until there are `n_trips` of them by `n_vehicles`.

    A vehicle that would exceed `most_trips` is passed over. If all would, the least busy is taken.
    """
    _, code, counts = np.unique(vehicle, return_inverse=True, return_counts=True)
    chosen: list[int] = []
    total = 0
    for each in rng.permutation(len(counts)):
        enough = total >= n_trips and len(chosen) >= n_vehicles
        if enough or len(chosen) >= len(counts) - vehicles_to_leave:
            break
        if total + counts[each] <= most_trips:
            chosen.append(each)
            total += counts[each]
    return np.isin(code, chosen or [np.argmin(counts)])
