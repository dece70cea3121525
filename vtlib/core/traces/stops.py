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
PLACE_KM = 2 * STOP_RADIUS_M / 1000  # Departures this close together are from one place.
STRAY_FIXES, STRAY_S = 1, 60.0  # So few fixes elsewhere, or so short a time, do not end a stop.

# Many loggers sleep while parked, and wake some way into the next drive.
ASLEEP_GAPS = 3  # A silence is at least this many usual gaps long.
CRAWL_KM_S = 0.003  # What a drive this slow would not explain of a silence was spent standing.
ARRIVED_S = 40.0  # A vehicle that has stood this long before a silence has arrived.
# One that falls silent on the move may be in a tunnel, or driving unrecorded. It has arrived if
# the silence is this long, and ends this near.
SWITCHED_OFF_S, WAKING_KM = 600.0, 1.5

# A home is left at least this often: on this share of all trips, or mostly after rests this long.
# A taxi rank is neither.
HOME_DEPARTURES, HOME_SHARE, REST_S = 3, 0.25, 4 * 3600.0

# A stop holds the track's fixes from `first` to `last`, both included.
STOP = np.dtype(
    [(name, "f8") for name in ("start_s", "end_s", "lat", "lon")] + [("first", int), ("last", int)]
)


class Home(NamedTuple):
    """A vehicle's commonest place of departure."""

    lat: float
    lon: float
    departures: int  # From there.
    share: float  # Of all the vehicle's departures. It is small for a taxi.
    stops: int  # The departures that leave a stop there, so that it was seen to stay.
    rests: int  # Those that follow `REST_S` without a trip.

    @property
    def lived_in(self) -> bool:
        """Whether it is a home: not a taxi rank, nor merely where the fixes tend to resume."""
        if self.departures < HOME_DEPARTURES or self.stops < HOME_DEPARTURES - 1:
            return False
        return self.share >= HOME_SHARE or self.rests >= max(HOME_DEPARTURES, self.departures / 2)


def stops_of(track: np.ndarray) -> np.ndarray:
    """Every stay of three minutes or more within 75 m, placed at the median of its fixes.

    Only times and positions count, so a change of fare does not end a stop. A silence between two
    fixes at one place is a stop. So is a long silence after an arrival, wherever the fixes resume:
    the stop is where they ended, and lasts until the vehicle must have left.
    """
    if not len(track):
        return np.empty(0, STOP)
    centre, xy_km = _in_plane(track)
    # Each last fix before a sleep is repeated at the time that the vehicle left.
    asleep, left_s = _sleeps(track["time_s"], xy_km)
    fix = np.insert(np.arange(len(track)), asleep + 1, asleep)
    time_s = np.insert(track["time_s"], asleep + 1, left_s)
    first, last, middle_km = stays(time_s, xy_km[fix])
    stops = np.empty(len(first), STOP)
    stops["first"], stops["last"] = fix[first], fix[last]
    stops["start_s"], stops["end_s"] = time_s[first], time_s[last]
    stops["lat"], stops["lon"] = from_plane_km(centre, middle_km)
    return stops


def _sleeps(time_s: np.ndarray, xy_km: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fixes after which the vehicle stood unrecorded, and about when it left each time."""
    gap_s, step_km = np.diff(time_s), np.hypot(*np.diff(xy_km, axis=0).T)
    radius_km = STOP_RADIUS_M / 1000
    standing_s = gap_s - step_km / CRAWL_KM_S
    at = np.flatnonzero((step_km > radius_km) & (standing_s > 0))
    if len(at):
        at = at[gap_s[at] >= ASLEEP_GAPS * np.median(gap_s)]
    earlier = np.maximum(np.searchsorted(time_s, time_s[at] - ARRIVED_S, "right") - 1, 0)
    stood_s = time_s[at] - time_s[earlier]
    arrived = (stood_s >= ARRIVED_S) & (np.hypot(*(xy_km[at] - xy_km[earlier]).T) <= radius_km)
    switched_off = (gap_s[at] >= SWITCHED_OFF_S) & (step_km[at] <= WAKING_KM)
    at = at[arrived | switched_off]
    return at, time_s[at] + standing_s[at]


def trip_ends(track: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last fix of each trip, as two tracks in order of trip."""
    driving = track[track["trip"] != PARKED]
    first = np.diff(driving["trip"], prepend=PARKED) != 0
    return driving[first], driving[np.roll(first, -1)]


def departures(track: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each trip's start, and how long the vehicle had stopped there, given the track's `stops`.

    A trip that leaves a stop starts at the stop's position. That is surer than any one fix, and a
    logger that slept has its first fix far down the road.
    """
    starts = trip_ends(track)[0]
    stayed_s = np.zeros(len(starts))
    if not len(stops):
        return starts, stayed_s
    stop = stops[np.maximum(np.searchsorted(stops["start_s"], starts["time_s"]) - 1, 0)]
    near = haversine_km(stop["lat"], stop["lon"], starts["lat"], starts["lon"]) <= PLACE_KM
    soon = (stop["start_s"] < starts["time_s"]) & (starts["time_s"] < stop["end_s"] + STOP_S)
    slept = stop["end_s"] > track["time_s"][stop["last"]]
    woke = slept & (np.searchsorted(track["time_s"], starts["time_s"]) == stop["last"] + 1)
    leaves = (near & soon) | woke
    starts["lat"][leaves], starts["lon"][leaves] = stop["lat"][leaves], stop["lon"][leaves]
    stayed_s[leaves] = (stop["end_s"] - stop["start_s"])[leaves]
    return starts, stayed_s


def home_of(track: np.ndarray) -> Home | None:
    """The commonest place of departure, or None with no trip. The longer stay settles a tie."""
    starts, stayed_s = departures(track, stops_of(track))
    if not len(starts):
        return None
    centre, xy_km = _in_plane(starts)
    tree = KDTree(xy_km)
    counts = tree.query_ball_point(xy_km, PLACE_KM, return_length=True)
    tied = tree.query_ball_point(xy_km[counts == counts.max()], PLACE_KM)
    there = max(tied, key=lambda rows: stayed_s[rows].sum())
    lat, lon = from_plane_km(centre, np.median(xy_km[there], axis=0))
    since_trip_s = np.r_[0, starts["time_s"][1:] - trip_ends(track)[1]["time_s"][:-1]]
    return Home(
        float(lat),
        float(lon),
        departures=len(there),
        share=len(there) / len(starts),
        stops=int(np.count_nonzero(stayed_s[there])),
        rests=int(np.count_nonzero(since_trip_s[there] > REST_S)),
    )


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
    """Stay-point detection: the first and last fix of each stay, and its median position."""
    n, radius_km = len(time_s), STOP_RADIUS_M / 1000
    first, last, middle_km = np.empty(n, np.int64), np.empty(n, np.int64), np.empty((n, 2))
    x, y = xy_km[:, 0], xy_km[:, 1]
    count = i = 0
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
        k = count - 1  # The stay before, which this one may only continue.
        soon = count and (i - last[k] <= STRAY_FIXES + 1 or time_s[i] - time_s[last[k]] < STRAY_S)
        if soon and np.hypot(at_x - middle_km[k, 0], at_y - middle_km[k, 1]) <= radius_km:
            last[k] = j
        else:
            first[count], last[count] = i, j
            middle_km[count, 0], middle_km[count, 1] = at_x, at_y
            count += 1
        i = j + 1
    for k in range(count):
        middle_km[k, 0] = np.median(x[first[k] : last[k] + 1])
        middle_km[k, 1] = np.median(y[first[k] : last[k] + 1])
    return first[:count], last[:count], middle_km[:count]
