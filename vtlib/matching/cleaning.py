"""From raw fixes to stretches of driving: sort, drop what cannot be, and cut."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.compiled import kernel
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import NEAR_M
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.stops import STOP_RADIUS_M, STOP_S
from vtlib.core.traces.tracks import PARKED, Tracks, new_track

TOP_SPEED_M_S = 55.0  # About 200 km/h.
JUMP_SLACK_M = 100.0  # GPS error, which would otherwise look like speed between close fixes.
MIN_EXTENT_M = 300.0  # A vehicle that gets no further from its start has only shunted.
# A silence ends a trip if it is this many usual gaps long, within these bounds.
USUAL_GAPS = 3
SHORTEST_GAP_S, LONGEST_GAP_S = 120.0, 900.0
_SPIKE_FIXES = 3  # A run of stray fixes that is any longer is the track itself.
_CELLS_PER_DEGREE = 500  # A cell is at most 220 m wide.
_SAMPLE_GAPS = 200_000
_BLOCK_FIXES = 1_000_000  # Worked on at a time, to spare memory.

IMPOSSIBLE = "fixes at (0, 0) or with impossible values"
FAR = f"fixes over {NEAR_M:.0f} m from any road"
REPEAT = "fixes that repeat a vehicle and time"
CLASH = "fixes that repeat a vehicle and time at another place"
JUMP = "fixes that are impossible jumps"
WHILE_PARKED = "fixes while parked"
SHORT = "fixes in stretches too short for a trip"
# What becomes of a fix. From `_PARKED` on, it is a true position that is just no part of a trip.
_KEPT, _REPEAT, _CLASH, _JUMP, _PARKED, _SHORT, _FAR = range(7)
_CAUSES = REPEAT, CLASH, JUMP, WHILE_PARKED, SHORT, FAR


class Stretches(NamedTuple):
    """Unbroken stretches of driving, ready for map matching.

    Stretch i is the fixes from `offsets[i]` up to `offsets[i + 1]`, in order of time.
    """

    offsets: np.ndarray
    vehicle: np.ndarray  # One a stretch.
    time_s: np.ndarray
    xy_m: np.ndarray


def plane_m(roads: RoadNetwork, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Metres east and north of the roads' centre."""
    return (1000 * to_plane_km(roads.centre, lat, lon)).astype(np.float32)


def local_m(fixes: Fixes, rows: np.ndarray) -> np.ndarray:
    """These fixes in a plane round the middle one."""
    lat, lon, middle = fixes.lat[rows], fixes.lon[rows], len(rows) // 2
    return (1000 * to_plane_km((lat[middle], lon[middle]), lat, lon)).astype(np.float32)


def possible(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Which pairs are a place on Earth. Loggers write (0, 0) when they have no fix."""
    return (np.abs(lat) <= 90) & (np.abs(lon) <= 360) & ((lat != 0) | (lon != 0))


def _usable(fixes: Fixes, rows: np.ndarray) -> np.ndarray:
    return rows[possible(fixes.lat[rows], fixes.lon[rows]) & np.isfinite(fixes.time_s[rows])]


def whereabouts_km(fixes: Fixes, roads: RoadNetwork) -> np.ndarray:
    """A few points, with one within 200 m of each fix, also with its coordinates swapped."""
    cells = []
    for first in range(0, len(fixes), _BLOCK_FIXES):
        block = slice(first, first + _BLOCK_FIXES)
        row = np.rint(_CELLS_PER_DEGREE * fixes.lat[block])
        column = np.rint(_CELLS_PER_DEGREE * fixes.lon[block])
        cell = row * 1e6 + column + 5e5  # Both in one number. The offset keeps columns positive.
        cells.append(pd.unique(cell[np.isfinite(cell)]))
    row, column = np.divmod(pd.unique(np.concatenate(cells)), 1e6)
    lat, lon = row / _CELLS_PER_DEGREE, (column - 5e5) / _CELLS_PER_DEGREE
    return to_plane_km(roads.centre, np.r_[lat, lon], np.r_[lon, lat])


def longest_gap_s(fixes: Fixes, order: np.ndarray) -> float:
    """The silence that ends a trip: three usual gaps, but from 2 to 15 minutes."""
    every = max(len(order) // _SAMPLE_GAPS, 1)
    before, after = order[:-1:every], order[1::every]
    gaps_s = fixes.time_s[after] - fixes.time_s[before]
    gaps_s = gaps_s[(gaps_s > 0) & (fixes.vehicle[after] == fixes.vehicle[before])]
    usual_s = np.median(gaps_s) if len(gaps_s) else 0.0
    return float(np.clip(USUAL_GAPS * usual_s, SHORTEST_GAP_S, LONGEST_GAP_S))


def sort_order(fixes: Fixes) -> np.ndarray:
    """Positions by vehicle name and time, whatever order the rows came in."""
    rank = np.argsort(np.argsort(fixes.vehicle_ids)).astype(np.int32)
    return np.lexsort((fixes.time_s, rank[fixes.vehicle]))


def clean(
    fixes: Fixes,
    rows: np.ndarray,
    roads: RoadNetwork,
    near_a_road: Callable[[np.ndarray], np.ndarray],
    max_gap_s: float,
    dropped: Counter[str],
) -> Stretches:
    """Cut the sorted `rows` into stretches, counting every fix left out in `dropped`."""
    given, rows = len(rows), _usable(fixes, rows)
    dropped[IMPOSSIBLE] += given - len(rows)
    vehicle, time_s = fixes.vehicle[rows].astype(np.int64), fixes.time_s[rows]
    xy_m = plane_m(roads, fixes.lat[rows], fixes.lon[rows])
    status = np.where(near_a_road(xy_m), _KEPT, _FAR).astype(np.uint8)
    starts = _cut(status, vehicle, time_s, xy_m, fixes.fare[rows].astype(np.int64), max_gap_s)
    _mark_idle(status, vehicle, time_s, xy_m)
    counts = np.bincount(status, minlength=_FAR + 1)[_REPEAT:]
    dropped.update(dict(zip(_CAUSES, counts.tolist(), strict=True)))
    kept = np.flatnonzero(status == _KEPT)
    first = np.flatnonzero(starts[kept])
    offsets = np.r_[first, len(kept)]
    return Stretches(offsets, vehicle[kept[first]], time_s[kept], xy_m.take(kept, 0))


def tracks_of(fixes: Fixes, order: np.ndarray | None = None) -> Tracks:
    """Each vehicle's fixes, less repeats and jumps, cut into trips and stops. It needs no roads."""
    order = sort_order(fixes) if order is None else order
    max_gap_s, tracks = longest_gap_s(fixes, order), {}
    for rows in np.split(order, np.flatnonzero(np.diff(fixes.vehicle[order])) + 1):
        if not len(rows := _usable(fixes, rows)):
            continue
        time_s, fare = fixes.time_s[rows], fixes.fare[rows].astype(np.int64)
        status, alone = np.zeros(len(rows), np.uint8), np.zeros(len(rows), np.int64)
        starts = _cut(status, alone, time_s, local_m(fixes, rows), fare, max_gap_s)
        trip = np.where(status == _KEPT, np.cumsum(starts & (status == _KEPT)) - 1, PARKED)
        real = (status == _KEPT) | (status >= _PARKED)
        name, rows = str(fixes.vehicle_ids[fixes.vehicle[rows[0]]]), rows[real]
        tracks[name] = new_track(time_s[real], fixes.lat[rows], fixes.lon[rows], trip[real])
    return tracks


@kernel(inline="always")
def _apart_m(xy_m: np.ndarray, i: int, j: int) -> float:
    return np.sqrt((xy_m[i, 0] - xy_m[j, 0]) ** 2 + (xy_m[i, 1] - xy_m[j, 1]) ** 2)


@kernel(inline="always")
def _drivable(time_s: np.ndarray, xy_m: np.ndarray, i: int, j: int) -> bool:
    return _apart_m(xy_m, i, j) <= TOP_SPEED_M_S * (time_s[j] - time_s[i]) + JUMP_SLACK_M


def _cut(
    status: np.ndarray,
    vehicle: np.ndarray,
    time_s: np.ndarray,
    xy_m: np.ndarray,
    fare: np.ndarray,
    max_gap_s: float,
) -> np.ndarray:
    """Settle the `status` of each fix that is still kept, and return which start a stretch."""
    _mark_repeats(status, vehicle, time_s, xy_m, fare)
    starts = _cut_at_breaks(status, vehicle, time_s, xy_m, fare, max_gap_s)
    _cut_at_stops(status, starts, time_s, xy_m)
    _mark_short(status, starts, xy_m)
    return starts


@kernel()
def _mark_repeats(
    status: np.ndarray, vehicle: np.ndarray, time_s: np.ndarray, xy_m: np.ndarray, fare: np.ndarray
) -> None:
    """Keep one of a vehicle's fixes at one time: the same one, in whatever order they came."""
    best = -1
    for i in range(len(status)):
        if status[i] != _KEPT:
            continue
        if best < 0 or vehicle[i] != vehicle[best] or time_s[i] != time_s[best]:
            best = i
            continue
        repeat = _CLASH if _apart_m(xy_m, i, best) > JUMP_SLACK_M else _REPEAT
        if (xy_m[i, 0], xy_m[i, 1], fare[i]) < (xy_m[best, 0], xy_m[best, 1], fare[best]):
            status[best], best = repeat, i
        else:
            status[i] = repeat


@kernel()
def _cut_at_breaks(
    status: np.ndarray,
    vehicle: np.ndarray,
    time_s: np.ndarray,
    xy_m: np.ndarray,
    fare: np.ndarray,
    max_gap_s: float,
) -> np.ndarray:
    """Mark spikes, and return which fixes follow a silence, a lasting jump or a change of fare."""
    starts = np.zeros(len(time_s), np.bool_)
    kept, last = np.flatnonzero(status == _KEPT), -1
    for k in range(len(kept)):
        i = int(kept[k])
        if last < 0 or vehicle[i] != vehicle[last] or time_s[i] - time_s[last] > max_gap_s:
            starts[i] = True
        elif not _drivable(time_s, xy_m, last, i):
            # A spike comes back to the track. If none of the next fixes does, the track moved.
            for j in kept[k + 1 : k + 1 + _SPIKE_FIXES]:
                if vehicle[j] == vehicle[i] and _drivable(time_s, xy_m, last, j):
                    status[i] = _JUMP
            if status[i] == _JUMP:
                continue
            starts[i] = True
        else:
            starts[i] = fare[i] != fare[last]
        last = i
    return starts


@kernel()
def _cut_at_stops(
    status: np.ndarray, starts: np.ndarray, time_s: np.ndarray, xy_m: np.ndarray
) -> None:
    """Find stay points. A stay's first fix ends a stretch, and its last starts the next."""
    kept, k = np.flatnonzero(status == _KEPT), 0
    while k < len(kept):
        end = k
        while (
            end + 1 < len(kept)
            and not starts[kept[end + 1]]
            and _apart_m(xy_m, kept[k], kept[end + 1]) <= STOP_RADIUS_M
        ):
            end += 1
        if time_s[kept[end]] - time_s[kept[k]] >= STOP_S:
            for i in kept[k + 1 : end]:
                status[i] = _PARKED
            starts[kept[end]] = True
            k = end
        else:
            k += 1


@kernel()
def _mark_short(status: np.ndarray, starts: np.ndarray, xy_m: np.ndarray) -> None:
    """Mark the stretches that never get far from their first fix."""
    kept, k = np.flatnonzero(status == _KEPT), 0
    while k < len(kept):
        end, extent_m = k + 1, 0.0
        while end < len(kept) and not starts[kept[end]]:
            extent_m = max(extent_m, _apart_m(xy_m, kept[k], kept[end]))
            end += 1
        if extent_m < MIN_EXTENT_M:
            for i in kept[k:end]:
                status[i] = _SHORT
        k = end


@kernel()
def _mark_idle(
    status: np.ndarray, vehicle: np.ndarray, time_s: np.ndarray, xy_m: np.ndarray
) -> None:
    """Count all fixes dropped in a stop as parked: sparse, off the roads or between fares."""
    k = 0
    while k < len(status):
        first = end = k
        if status[k] >= _SHORT:
            while end + 1 < len(status) and vehicle[end + 1] == vehicle[k]:
                if _apart_m(xy_m, k, end + 1) > STOP_RADIUS_M:
                    break
                end += 1
            if k and vehicle[k - 1] == vehicle[k] and _apart_m(xy_m, k, k - 1) <= STOP_RADIUS_M:
                first -= 1
        if time_s[end] - time_s[first] < STOP_S:
            k += 1
            continue
        for i in range(k, end + 1):
            status[i] = min(status[i], _PARKED)
        k = end + 1
