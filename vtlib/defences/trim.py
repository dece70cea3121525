"""Trimming: silence around both ends of every trip, as many fleets do before they share data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from vtlib.core.roads.geo import haversine_km
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.tracks import PARKED
from vtlib.defences.unchanged import NO_NOISE, Noiseless
from vtlib.errors import positive_or_zero


class Trim(Noiseless):
    """Nothing within `ends_km` of where a trip starts or ends, nor while parked.

    Distance is in a straight line, so no idling, GPS jitter or turn in the yard uses it up. The
    edge of the silence is a circle around the end, which an attacker can make use of.
    """

    name = "trim"
    _traits = replace(
        NO_NOISE, silent=True, reads_trips=True, shows_trips=True, whole_track=True, goes_first=True
    )

    def __init__(self, *, ends_km: float = 0.2) -> None:
        self.ends_km = positive_or_zero("ends_km", ends_km)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        return fixes[far_from_ends(fixes.lat, fixes.lon, fixes.trip, self.ends_km)]


def far_from_ends(lat: np.ndarray, lon: np.ndarray, trip: np.ndarray, km: float) -> np.ndarray:
    """Which of a vehicle's fixes are on a trip, and at least `km` from both of its ends.

    A trip's first fix can come well after it set out. So an end is also the fix on its far side,
    and the middle of the parked fixes there.
    """
    driving = np.flatnonzero(trip != PARKED)
    far = np.zeros(len(trip), bool)
    if not len(driving):
        return far
    begins = np.r_[True, np.diff(trip[driving]) != 0]
    first, last = driving[begins], driving[np.roll(begins, -1)]
    places = np.c_[lat, lon]
    stays = _middles_between(places, first, last)
    ends = [np.maximum(first - 1, 0), first, last, np.minimum(last + 1, len(trip) - 1)]
    ends_of_trips = np.stack([*places[ends], stays[:-1], stays[1:]], axis=1)
    end_lat, end_lon = ends_of_trips[np.cumsum(begins) - 1].T
    far[driving] = np.nanmin(haversine_km(lat[driving], lon[driving], end_lat, end_lon), 0) >= km
    return far


def _middles_between(places: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The median of the places before each trip, and then after the last. NaN if there are none."""
    rows = np.arange(len(places))
    n_ended = last.searchsorted(rows)
    between = n_ended == first.searchsorted(rows, "right")
    medians = pd.DataFrame(places[between]).groupby(n_ended[between]).median()
    return medians.reindex(range(len(first) + 1)).to_numpy()
