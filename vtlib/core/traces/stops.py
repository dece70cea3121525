"""What a track says of places: where the vehicle stopped, set out and arrived, and its home."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from vtlib.compiled import kernel
from vtlib.core.roads.geo import from_plane_km, haversine_km, to_plane_km
from vtlib.core.traces.tracks import PARKED, Tracks, times_of

# A vehicle stops when it stays this long within this radius: longer than a red light, and wider
# than a parked receiver's error.
STOP_S = 180.0
STOP_RADIUS_M = 75.0

# A stop holds the track's fixes from `first` to `last`, both included.
STOP = np.dtype(
    [(name, "f8") for name in ("start_s", "end_s", "lat", "lon")] + [("first", int), ("last", int)]
)
PLACE_KM = 2 * STOP_RADIUS_M / 1000  # Departures this close together are from one place.


class Home(NamedTuple):
    lat: float
    lon: float
    departures: int  # From there.
    share: float  # Of all the vehicle's departures. It is small for a taxi.


def stops_of(track: np.ndarray) -> np.ndarray:
    """Every stay of three minutes or more within 75 m, placed at the median of its fixes.

    Only times and positions count, so a change of fare does not end a stop. A silence between two
    fixes at one place is a stop, as when the receiver is off with the engine. One that ends
    elsewhere is not, since nobody knows where the time was spent.
    """
    if not len(track):
        return np.empty(0, STOP)
    centre, xy_km = _in_plane(track)
    first, last, middle_km = stays(track["time_s"].copy(), xy_km)
    stops = np.empty(len(first), STOP)
    stops["first"], stops["last"] = first, last
    stops["start_s"], stops["end_s"] = track["time_s"][first], track["time_s"][last]
    stops["lat"], stops["lon"] = from_plane_km(centre, middle_km)
    return stops


def trip_ends(track: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last fix of each trip, as two tracks in order of trip."""
    driving = track[track["trip"] != PARKED]
    first = np.diff(driving["trip"], prepend=PARKED) != 0
    return driving[first], driving[np.roll(first, -1)]


def home_of(track: np.ndarray) -> Home | None:
    """The commonest place of departure, or None with no trip. The longer stay settles a tie.

    A trip that leaves a stop departs from the stop's position, which is surer than any one fix.
    """
    starts, stops = trip_ends(track)[0], stops_of(track)
    if not len(starts):
        return None
    stayed_s = np.zeros(len(starts))
    if len(stops):
        left = stops[np.maximum(np.searchsorted(stops["start_s"], starts["time_s"]) - 1, 0)]
        there = haversine_km(left["lat"], left["lon"], starts["lat"], starts["lon"]) <= PLACE_KM
        there &= (left["start_s"] < starts["time_s"]) & (starts["time_s"] < left["end_s"] + STOP_S)
        starts["lat"][there], starts["lon"][there] = left["lat"][there], left["lon"][there]
        stayed_s[there] = (left["end_s"] - left["start_s"])[there]
    centre, xy_km = _in_plane(starts)
    tree = KDTree(xy_km)
    counts = tree.query_ball_point(xy_km, PLACE_KM, return_length=True)
    tied = tree.query_ball_point(xy_km[counts == counts.max()], PLACE_KM)
    rows = max(tied, key=lambda rows: stayed_s[rows].sum())
    lat, lon = from_plane_km(centre, np.median(xy_km[rows], axis=0))
    return Home(float(lat), float(lon), len(rows), len(rows) / len(starts))


def stops_frame(tracks: Tracks) -> pd.DataFrame:
    """One row a stop: vehicle, start, end, lat, lon and n_fixes."""
    found = [stops_of(track) for track in tracks.values()]
    stops = np.concatenate([np.empty(0, STOP), *found])
    return pd.DataFrame(
        {
            "vehicle": np.repeat(np.array(list(tracks), str), [len(own) for own in found]),
            "start": times_of(stops["start_s"]),
            "end": times_of(stops["end_s"]),
            "lat": stops["lat"],
            "lon": stops["lon"],
            "n_fixes": stops["last"] - stops["first"] + 1,
        }
    )


def _in_plane(track: np.ndarray) -> tuple[tuple[float, float], np.ndarray]:
    middle = track[len(track) // 2]
    centre = float(middle["lat"]), float(middle["lon"])
    return centre, to_plane_km(centre, track["lat"], track["lon"])


@kernel()
def stays(time_s: np.ndarray, xy_km: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first and last fix of each stay, and its position."""
    n, radius_km = len(time_s), STOP_RADIUS_M / 1000
    first, last, middle_km = np.empty(n, np.int64), np.empty(n, np.int64), np.empty((n, 2))
    x, y, count, i = xy_km[:, 0], xy_km[:, 1], 0, 0
    while i < n:
        j = i
        while j + 1 < n and np.hypot(x[j + 1] - x[i], y[j + 1] - y[i]) <= radius_km:
            j += 1
        if time_s[j] - time_s[i] < STOP_S:
            i += 1
            continue
        at_x, at_y = np.median(x[i : j + 1]), np.median(y[i : j + 1])
        # The first fix can be at the edge of the place, and noise then seems to end the stay.
        while j + 1 < n and np.hypot(x[j + 1] - at_x, y[j + 1] - at_y) <= radius_km:
            j += 1
        k = count - 1
        soon = count and (i - last[k] <= 2 or time_s[i] - time_s[last[k]] < STOP_S / 3)
        if soon and np.hypot(at_x - middle_km[k, 0], at_y - middle_km[k, 1]) <= radius_km:
            last[k] = j  # Only a stray fix or two came between.
        else:
            first[count], last[count], middle_km[count, 0], middle_km[count, 1] = i, j, at_x, at_y
            count += 1
        i = j + 1
    for k in range(count):
        middle_km[k, 0] = np.median(x[first[k] : last[k] + 1])
        middle_km[k, 1] = np.median(y[first[k] : last[k] + 1])
    return first[:count], last[:count], middle_km[:count]
