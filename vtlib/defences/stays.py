"""Stays as a vehicle sees them, with no look at later fixes: three minutes within 75 m."""

from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.roads.points import apart_km
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.stops import STOP_RADIUS_M

STANDING_KM = STOP_RADIUS_M / 1000
PLACE_SIZE = 8  # How many numbers `standing_s` keeps.


class Standing(NamedTuple):
    """At each fix: how long the vehicle has stood, and the mean of its fixes since then."""

    for_s: np.ndarray
    lat: np.ndarray
    lon: np.ndarray


def standing(fixes: Batch, memory: Memory) -> Standing:
    """How these fixes stand, going on from the batches before."""
    place = memory.setdefault("place", np.zeros(PLACE_SIZE))
    return Standing(*_each_standing(place, fixes.time_s, fixes.lat, fixes.lon))


@kernel()
def standing_s(place: np.ndarray, time_s: float, lat: float, lon: float) -> float:
    """How long the fixes have stayed around their mean, which `place` holds. 0 for a stray one.

    One stray fix may be GPS error, so it takes two in a row to begin a new place.
    """
    mean_lat, mean_lon, count, since_s, strayed, last_s, last_lat, last_lon = place
    if count and apart_km(mean_lat, mean_lon, lat, lon) <= STANDING_KM:
        count, strayed = count + 1, 0.0
        mean_lat += (lat - mean_lat) / count
        mean_lon += ((lon - mean_lon + 180) % 360 - 180) / count
    elif count and not strayed:
        strayed = 1.0
    else:
        came_with_the_last = count > 0 and apart_km(last_lat, last_lon, lat, lon) <= STANDING_KM
        since_s = last_s if came_with_the_last else time_s
        mean_lat, mean_lon, count, strayed = lat, lon, 1.0, 0.0
    since_s = min(since_s, time_s)  # A clock can step back.
    place[:] = mean_lat, mean_lon, count, since_s, strayed, time_s, lat, lon
    return 0.0 if strayed else time_s - since_s


@kernel()
def _each_standing(
    place: np.ndarray, time_s: np.ndarray, lat: np.ndarray, lon: np.ndarray
) -> np.ndarray:
    found = np.empty((3, len(time_s)))
    for i in range(len(time_s)):
        found[0, i] = standing_s(place, time_s[i], lat[i], lon[i])
        found[1, i], found[2, i] = place[0], place[1]
    return found
