"""Trimming: silence around both ends of every trip, as many fleets do before they share data."""

from dataclasses import replace

import numpy as np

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
    trips = np.split(driving, np.flatnonzero(np.diff(trip[driving])) + 1)
    for i, rows in enumerate(trips):
        before = np.arange(trips[i - 1][-1] + 1 if i else 0, rows[0])
        after = np.arange(rows[-1] + 1, trips[i + 1][0] if i + 1 < len(trips) else len(trip))
        ends = [max(rows[0] - 1, 0), rows[0], rows[-1], min(rows[-1] + 1, len(trip) - 1)]
        places = [(lat[end], lon[end]) for end in ends]
        places += [(np.median(lat[at]), np.median(lon[at])) for at in (before, after) if len(at)]
        end_lat, end_lon = np.transpose(places)
        apart_km = haversine_km(lat[rows, None], lon[rows, None], end_lat, end_lon)
        far[rows] = apart_km.min(axis=1) >= km
    return far
