"""From raw fixes to stretches of driving: sort, drop what cannot be, and cut."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.errors import InputError
from vtlib.roads.geo import to_plane_km
from vtlib.roads.network import RoadNetwork
from vtlib.roads.pieces import NEAR_M, Pieces, cut_into_pieces, on_network
from vtlib.traces.fixes import Fixes
from vtlib.traces.tracks import PARKED as NO_TRIP
from vtlib.traces.tracks import Tracks, new_track

TOP_SPEED_M_S = 55.0
JUMP_SLACK_M = 100.0  # GPS error, which would otherwise look like speed between close fixes.
STOP_RADIUS_M = 75.0
STOP_S = 180.0
MIN_EXTENT_M = 300.0

KEPT, REPEAT, JUMP, PARKED, SHORT = range(5)
_CAUSES = {
    REPEAT: "fixes that repeat a vehicle and time",
    JUMP: "fixes that are impossible jumps",
    PARKED: "fixes while parked",
    SHORT: "fixes in stretches too short for a trip",
}


class Stretches(NamedTuple):
    """Stretch i is the fixes from `offsets[i]` up to `offsets[i + 1]`, in order of time."""

    offsets: np.ndarray
    vehicle: np.ndarray  # One a stretch.
    time_s: np.ndarray
    xy_m: np.ndarray


def _plane_m(roads: RoadNetwork, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    return (1000 * to_plane_km(roads.centre, lat, lon)).astype(np.float32)


def _possible(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    return (np.abs(lat) <= 90) & (np.abs(lon) <= 360) & ((lat != 0) | (lon != 0))


def check_coverage(fixes: Fixes, roads: RoadNetwork, pieces: Pieces | None = None) -> None:
    """Refuse traces that miss the network, and say so if their coordinates look swapped."""
    if not len(fixes):
        raise InputError("The traces hold no fixes. Check the file and its columns.")
    pieces = pieces or cut_into_pieces(roads)
    every = max(len(fixes) // 200_000, 1)
    lat, lon = fixes.lat[::every], fixes.lon[::every]

    def hits(lat: np.ndarray, lon: np.ndarray) -> int:
        real = _possible(lat, lon)
        return int(on_network(pieces, _plane_m(roads, lat[real], lon[real])).sum())

    straight = hits(lat, lon)
    if hits(lon, lat) > 10 * straight:
        raise InputError(
            "The traces lie on the roads only with latitude and longitude swapped. Name the right "
            "columns with lat_column (--lat-column) and lon_column (--lon-column)."
        )
    if not straight:
        raise InputError(
            f"The traces miss the road network: they lie around ({np.nanmedian(lat):.3f}, "
            f"{np.nanmedian(lon):.3f}) and the roads around ({roads.centre[0]:.3f}, "
            f"{roads.centre[1]:.3f}). Give the roads of that area, or the traces' crs (--crs)."
        )


def longest_gap_s(fixes: Fixes, order: np.ndarray) -> float:
    """The silence that ends a trip: three usual gaps, but from 2 to 15 minutes."""
    sample = order[: len(order) - 1 : max(len(order) // 200_000, 1)]
    following = order[1 :: max(len(order) // 200_000, 1)]
    gaps = fixes.time_s[following] - fixes.time_s[sample]
    gaps = gaps[(gaps > 0) & (fixes.vehicle[following] == fixes.vehicle[sample])]
    return float(np.clip(3 * np.median(gaps), 120, 900)) if len(gaps) else 120.0


def sort_order(fixes: Fixes) -> np.ndarray:
    """Positions by vehicle name and time, whatever order the rows came in."""
    rank = np.argsort(np.argsort(fixes.vehicle_ids)).astype(np.int32)
    return np.lexsort((fixes.time_s, rank[fixes.vehicle]))


def clean(
    fixes: Fixes,
    rows: np.ndarray,
    roads: RoadNetwork,
    pieces: Pieces,
    max_gap_s: float,
    dropped: Counter[str],
) -> Stretches:
    """Cut the sorted `rows` into stretches, counting every fix left out in `dropped`."""
    real = _possible(fixes.lat[rows], fixes.lon[rows]) & np.isfinite(fixes.time_s[rows])
    dropped["fixes at (0, 0) or with impossible values"] += int((~real).sum())
    rows = rows[real]
    xy_m = _plane_m(roads, fixes.lat[rows], fixes.lon[rows])
    near = on_network(pieces, xy_m)
    dropped[f"fixes over {NEAR_M:.0f} m from any road"] += int((~near).sum())
    rows, xy_m = rows[near], xy_m[near]
    vehicle, time_s, fare = fixes.vehicle[rows], fixes.time_s[rows], fixes.fare[rows]
    fate, starts = _cut(vehicle.astype(np.int64), time_s, xy_m, fare.astype(np.int64), max_gap_s)
    for code, cause in _CAUSES.items():
        dropped[cause] += int((fate == code).sum())
    kept = fate == KEPT
    first = np.flatnonzero(starts[kept])
    return Stretches(np.r_[first, kept.sum()], vehicle[kept][first], time_s[kept], xy_m[kept])


def tracks_of(fixes: Fixes) -> Tracks:
    """Each vehicle's fixes, less repeats and jumps, cut into trips and stops. It needs no roads."""
    order = sort_order(fixes)
    max_gap_s, tracks = longest_gap_s(fixes, order), {}
    for rows in np.split(order, np.flatnonzero(np.diff(fixes.vehicle[order])) + 1):
        rows = rows[_possible(fixes.lat[rows], fixes.lon[rows]) & np.isfinite(fixes.time_s[rows])]
        if not len(rows):
            continue
        time_s, lat, lon = fixes.time_s[rows], fixes.lat[rows], fixes.lon[rows]
        middle = len(rows) // 2
        xy_m = (1000 * to_plane_km((lat[middle], lon[middle]), lat, lon)).astype(np.float32)
        alone, fare = np.zeros(len(rows), np.int64), fixes.fare[rows].astype(np.int64)
        fate, starts = _cut(alone, time_s, xy_m, fare, max_gap_s)
        trip = np.where(fate == KEPT, np.cumsum(starts & (fate == KEPT)) - 1, NO_TRIP)
        name = str(fixes.vehicle_ids[fixes.vehicle[rows[0]]])
        tracks[name] = new_track(time_s, lat, lon, trip)[(fate != REPEAT) & (fate != JUMP)]
    return tracks


@kernel(inline="always")
def _apart_m(xy_m: np.ndarray, i: int, j: int) -> float:
    return np.hypot(xy_m[i, 0] - xy_m[j, 0], xy_m[i, 1] - xy_m[j, 1])


@kernel(inline="always")
def _drivable(time_s: np.ndarray, xy_m: np.ndarray, i: int, j: int) -> bool:
    return _apart_m(xy_m, i, j) <= TOP_SPEED_M_S * (time_s[j] - time_s[i]) + JUMP_SLACK_M


@kernel()
def _cut(
    vehicle: np.ndarray, time_s: np.ndarray, xy_m: np.ndarray, fare: np.ndarray, max_gap_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each fix's fate, and whether it starts a stretch."""
    n = len(time_s)
    fate, starts = np.zeros(n, np.uint8), np.zeros(n, np.bool_)

    # Of fixes at one time the same one is kept, in whatever order they came.
    best = 0
    for i in range(1, n):
        if vehicle[i] != vehicle[best] or time_s[i] != time_s[best]:
            best = i
        elif (xy_m[i, 0], xy_m[i, 1], fare[i]) < (xy_m[best, 0], xy_m[best, 1], fare[best]):
            fate[best], best = REPEAT, i
        else:
            fate[i] = REPEAT

    left, last = np.flatnonzero(fate == KEPT), -1
    for k in range(len(left)):
        i = int(left[k])
        if last < 0 or vehicle[i] != vehicle[last] or time_s[i] - time_s[last] > max_gap_s:
            starts[i] = True
        elif not _drivable(time_s, xy_m, last, i):
            # A spike comes back to the track. If none of the next fixes does, the track moved.
            for j in left[k + 1 : k + 4]:
                if vehicle[j] == vehicle[i] and _drivable(time_s, xy_m, last, j):
                    fate[i] = JUMP
            if fate[i] == JUMP:
                continue
            starts[i] = True
        else:
            starts[i] = fare[i] != fare[last]
        last = i

    left, k = np.flatnonzero(fate == KEPT), 0
    while k < len(left):
        end = k
        while (
            end + 1 < len(left)
            and not starts[left[end + 1]]
            and _apart_m(xy_m, left[k], left[end + 1]) <= STOP_RADIUS_M
        ):
            end += 1
        if time_s[left[end]] - time_s[left[k]] >= STOP_S:
            for i in left[k + 1 : end]:
                fate[i] = PARKED
            starts[left[end]] = True
            k = end
        else:
            k += 1

    left, k = np.flatnonzero(fate == KEPT), 0
    while k < len(left):
        end, extent_m = k + 1, 0.0
        while end < len(left) and not starts[left[end]]:
            extent_m = max(extent_m, _apart_m(xy_m, left[k], left[end]))
            end += 1
        if extent_m < MIN_EXTENT_M:
            for i in left[k:end]:
                fate[i] = SHORT
        k = end
    return fate, starts
