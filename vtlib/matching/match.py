"""From raw fixes to trips: clean, match to the roads, and resample along the route."""

import os
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.core.limits import MAX_TRIP_SLOTS
from vtlib.core.progress import bar
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import cut_into_pieces, pieces_near, position_km, tiles_of
from vtlib.core.roads.subdivide import subdivide
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.trips import MIN_SLOTS, Trips
from vtlib.errors import AuditWarning, InputError, positive
from vtlib.matching import losses
from vtlib.matching.cleaning import (
    SHORT,
    Stretches,
    clean,
    longest_gap_s,
    sort_order,
    tracks_of,
    whereabouts_km,
)
from vtlib.matching.matcher import Matcher
from vtlib.matching.viterbi import Routes

BATCH_FIXES = 100_000
MOST_THREADS = 8
TILE_M = 5000.0  # Roads are subdivided by tiles so wide that they say nothing of any route.
FIT_SAMPLE = slice(None, None, 7)  # The fixes by which the fit to the roads is judged.
BETWEEN_ROUTES_S = 1000.0  # Any gap keeps a batch's routes apart on its one clock.
LONGEST_FIX_GAP_S = 255  # Gaps are stored as bytes.


class MatchedBatch(NamedTuple):
    """The trips of a few vehicles, as slots on the roads."""

    vehicle: np.ndarray  # (trips,)
    start_s: np.ndarray  # (trips,)
    lengths: np.ndarray  # (trips,) In slots.
    place: np.ndarray  # (slots,) An edge's number plus the share of it driven.
    xy_km: np.ndarray  # (slots, 2)
    node: np.ndarray  # (slots,) The nearest junction. Empty unless it was asked for.
    fix_gap_s: np.ndarray  # (slots,) The time to the nearest fix.
    off_m: np.ndarray  # How far a sample of the fixes lie from their routes.
    dropped: Counter[str]


def match(
    fixes: Fixes, roads: RoadNetwork, *, interval_s: float = 20, on_ground: bool = False
) -> Trips:
    """Turn GPS fixes into trips with one node every `interval_s` seconds.

    Trips end at gaps, stops of three minutes, fare changes and wherever no route joins two fixes.
    Large losses, a bad fit to the roads and distant junctions warn, and are kept in `Trips.notes`.

    Parameters
    ----------
    fixes : Fixes
        From `read_traces` or `simulate_fleet`.
    roads : RoadNetwork
    interval_s : float
        The seconds between two slots.
    on_ground : bool
        By default a slot takes the node nearest to the vehicle's place on its matched route, which
        may lie on another street. With `on_ground` it keeps that place, and takes the nearest node
        of the route. The trips' `roads` then have a node at least every 120 m, for kilometres
        around the traces.

    Returns
    -------
    Trips
        Their `dropped` counts every fix that was left out, by cause, and the slots whose node lies
        on another street.
    """
    if not isinstance(fixes, Fixes):
        raise InputError("match takes the fixes first and the roads second. Use read_traces.")
    positive("interval_s", interval_s)
    if not len(fixes):
        raise InputError("The traces hold no fixes. Check the file and its columns.")
    matcher, order = Matcher(roads, whereabouts_km(fixes, roads)), sort_order(fixes)
    losses.check_coverage(fixes, matcher)
    dropped: Counter[str] = Counter()
    kept, snapped_km = [], 0.0
    for batch in _batches(fixes, order, matcher, interval_s, snap=not on_ground):
        dropped += batch.dropped
        if not on_ground:
            snapped_km += np.hypot(*(roads.xy_km[batch.node] - batch.xy_km).T).sum()
        # Slots take most of the memory, so of their positions only the form needed is kept.
        where = batch.place if on_ground else batch.node
        tiles = np.unique(tiles_of(1000 * batch.xy_km[::MIN_SLOTS], TILE_M))
        of_trips = batch.vehicle, batch.start_s, batch.lengths
        kept.append((*of_trips, where, batch.fix_gap_s, batch.off_m, tiles))
    columns = [np.concatenate(column) for column in zip(*kept, strict=True)]
    vehicle, start_s, lengths, where, fix_gap_s, off_m, tiles = columns
    del kept

    notes = losses.review(fixes, matcher, dropped, off_m, interval_s, len(vehicle))
    n_slots = len(where)
    notes += losses.coarse_junctions(snapped_km / n_slots, dropped[losses.OFF_ROUTE] / n_slots)
    for note in notes:
        warnings.warn(note, AuditWarning, stacklevel=2)
    node, placed_km = where, None
    if on_ground:
        roads, node, placed_km = _on_ground(matcher, where, tiles)
    return Trips(
        roads=roads,
        offsets=offsets_of(lengths),
        node=node,
        start_s=start_s,
        vehicle=np.asarray(fixes.vehicle_ids, str)[vehicle],
        trip=np.arange(len(vehicle)),
        fix_gap_s=fix_gap_s,
        interval_s=float(interval_s),
        dropped=dict(dropped + Counter(fixes.dropped)),
        simulated=fixes.simulated or roads.simulated,
        placed_km=placed_km,
        notes=(*fixes.notes, *notes),
        tracks=tracks_of(fixes, order),
    )


def _on_ground(
    matcher: Matcher, place: np.ndarray, tiles: np.ndarray
) -> tuple[RoadNetwork, np.ndarray, np.ndarray]:
    """The roads subdivided around `tiles`, and on them each place's node and position."""
    roads, pieces = matcher.roads, matcher.pieces
    near = pieces.edge[pieces_near(pieces, tiles, TILE_M)]
    fine = subdivide(roads, pieces, np.bincount(near, minlength=roads.n_edges) > 0)
    pieces = cut_into_pieces(fine.roads)
    node, placed_km = np.empty(len(place), np.int32), np.empty((len(place), 2))
    for first in range(0, len(place), BATCH_FIXES):
        rows = slice(first, first + BATCH_FIXES)
        moved, node[rows] = fine.locate(place[rows])
        placed_km[rows] = position_km(pieces, moved)
    return fine.roads, node, placed_km


def matched_slots(fixes: Fixes, roads: RoadNetwork, interval_s: float) -> Iterator[MatchedBatch]:
    """The slots of `match` as points on the roads, in batches."""
    matcher = Matcher(roads, whereabouts_km(fixes, roads))
    return _batches(fixes, sort_order(fixes), matcher, interval_s)


def _batches(
    fixes: Fixes, order: np.ndarray, matcher: Matcher, interval_s: float, snap: bool = False
) -> Iterator[MatchedBatch]:
    """Match a few vehicles at a time, on every core, and yield the batches in order."""
    max_gap_s = longest_gap_s(fixes, order)

    def work(rows: np.ndarray) -> MatchedBatch:
        dropped: Counter[str] = Counter()
        stretches = clean(fixes, rows, matcher.roads, matcher.near, max_gap_s, dropped)
        return _resample(stretches, matcher, interval_s, snap, dropped)

    new_vehicle = np.flatnonzero(np.diff(fixes.vehicle[order])) + 1
    starts_batch = np.diff(new_vehicle // BATCH_FIXES, prepend=0) > 0
    batches = np.split(order, new_vehicle[starts_batch])
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[MatchedBatch]] = deque()
        for rows in bar(batches, "Matching to roads"):
            running.append(pool.submit(work, rows))
            if len(running) > threads:  # Finished batches must not pile up in memory.
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _resample(
    stretches: Stretches, matcher: Matcher, interval_s: float, snap: bool, dropped: Counter[str]
) -> MatchedBatch:
    """Match stretches of fixes to routes, and place slots along each at equal steps of time."""
    time_s = stretches.time_s
    routes = matcher.routes(stretches.offsets, time_s, stretches.xy_m)
    matched_m = 1000 * position_km(matcher.pieces, routes.fix_place[FIT_SAMPLE])
    off_m = np.hypot(*(matched_m - stretches.xy_m[FIT_SAMPLE]).T)

    # Each route with enough slots is a trip. Slots fall on whole multiples of the interval.
    first = np.flatnonzero(routes.starts)
    last = np.r_[first, len(time_s)][1:] - 1
    dropped["stretches cut where no route joins two fixes"] += len(first) - len(stretches.vehicle)
    start_s = np.ceil(time_s[first] / interval_s) * interval_s
    lengths = (np.floor((time_s[last] - start_s) / interval_s) + 1).astype(np.int64)
    if lengths.max(initial=0) > MAX_TRIP_SLOTS:
        raise InputError(
            f"A trip has {lengths.max():,} slots, over the limit of {MAX_TRIP_SLOTS:,}. "
            "Lengthen interval_s (--interval), or check the time column's unit."
        )
    is_trip = lengths >= MIN_SLOTS
    dropped[SHORT] += int((last - first + 1)[~is_trip].sum())
    first, start_s, lengths = first[is_trip], start_s[is_trip], lengths[is_trip]
    vehicle = stretches.vehicle[np.searchsorted(stretches.offsets, first, "right") - 1]

    progress_s, fix_gap_s = _interpolated(routes, time_s, first, start_s, lengths, interval_s)
    place = matcher.place_at(routes, progress_s)
    xy_km = position_km(matcher.pieces, place)
    node = np.empty(0, np.int32)
    if snap and len(place):
        node = matcher.roads.snap(xy_km)
        dropped[losses.OFF_ROUTE] += matcher.n_missed(routes, progress_s, node)
    return MatchedBatch(vehicle, start_s, lengths, place, xy_km, node, fix_gap_s, off_m, dropped)


def _interpolated(
    routes: Routes,
    time_s: np.ndarray,
    first_fix: np.ndarray,
    start_s: np.ndarray,
    lengths: np.ndarray,
    interval_s: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each slot's progress along the routes, and its whole seconds from the nearest fix."""
    if not len(lengths):
        return np.empty(0), np.empty(0, np.uint8)
    # One clock that rises through the batch lets a single interpolation serve every trip.
    step_s = np.diff(time_s, prepend=time_s[0])
    fix_s = np.cumsum(np.where(routes.starts, BETWEEN_ROUTES_S, step_s))
    offsets = offsets_of(lengths)
    trip = owners(offsets)
    slot_s = (fix_s[first_fix] + start_s - time_s[first_fix])[trip]
    slot_s += (np.arange(len(trip)) - offsets[trip]) * interval_s
    progress_s = np.interp(slot_s, fix_s, np.maximum.accumulate(routes.progress_s))

    after = np.clip(np.searchsorted(fix_s, slot_s), 1, len(fix_s) - 1)
    gap_s = np.minimum(np.abs(fix_s[after] - slot_s), np.abs(slot_s - fix_s[after - 1]))
    gap_s += 1e-3  # Or rounding could turn 5 s into 4.
    return progress_s, np.minimum(gap_s, LONGEST_FIX_GAP_S).astype(np.uint8)
