"""From raw fixes to trips: clean, match to the roads, and resample along the route."""

import os
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from vtlib.core.limits import MAX_TRIP_SLOTS
from vtlib.core.progress import bar
from vtlib.core.ragged import offsets_of, owners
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

BATCH_FIXES = 100_000
TILE_M = 5000.0  # Roads are subdivided by tiles so wide that they say nothing of any route.


class Slots(NamedTuple):
    """A batch of matched trips."""

    vehicle: np.ndarray  # One a trip, as are the next two.
    start_s: np.ndarray
    lengths: np.ndarray
    place: np.ndarray  # One a slot, as are the next three: an edge plus the share of it driven.
    xy_km: np.ndarray
    node: np.ndarray  # The nearest junction, if that was asked for.
    fix_gap_s: np.ndarray
    off_m: np.ndarray  # How far a sample of the fixes lie from their routes.
    dropped: Counter[str]


def match(
    fixes: Fixes, roads: RoadNetwork, *, interval_s: float = 20, on_ground: bool = False
) -> Trips:
    """Turn GPS fixes into trips with one node every `interval_s` seconds.

    Trips end at gaps, stops of three minutes, fare changes and wherever no route joins two fixes.
    A slot takes the node nearest to the vehicle's place on its matched route, which may lie on
    another street. `Trips.dropped` counts those slots, and every fix that was left out, by cause.
    Large losses, a bad fit to the roads and distant junctions warn, and are kept in `Trips.notes`.

    With `on_ground`, a slot keeps its place on the route, and takes the nearest node of that route.
    The trips' `roads` then have a node at least every 120 m, for kilometres around the traces.
    """
    if not isinstance(fixes, Fixes):
        raise InputError("match takes the fixes first and the roads second. Use read_traces.")
    positive("interval_s", interval_s)
    if not len(fixes):
        raise InputError("The traces hold no fixes. Check the file and its columns.")
    matcher, order = Matcher(roads, whereabouts_km(fixes, roads)), sort_order(fixes)
    losses.check_coverage(fixes, matcher)
    dropped: Counter[str] = Counter()
    columns, moved_km = [], 0.0
    for slots in _batches(fixes, order, matcher, interval_s, snap=not on_ground):
        dropped += slots.dropped
        where = slots.place if on_ground else slots.node
        moved_km += 0.0 if on_ground else np.hypot(*(roads.xy_km[where] - slots.xy_km).T).sum()
        tiles = np.unique(tiles_of(1000 * slots.xy_km[::MIN_SLOTS], TILE_M))
        columns.append((*slots[:3], where, slots.fix_gap_s, slots.off_m, tiles))
    vehicle, start_s, lengths, where, fix_gap_s, off_m, tiles = map(
        np.concatenate, zip(*columns, strict=True)
    )
    del columns
    notes = losses.review(fixes, matcher, dropped, off_m, interval_s, len(vehicle))
    notes += losses.coarse_junctions(moved_km / len(where), dropped[losses.OFF_ROUTE] / len(where))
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


def matched_slots(fixes: Fixes, roads: RoadNetwork, interval_s: float) -> Iterator[Slots]:
    """The slots of `match` as points on the roads, in batches."""
    matcher = Matcher(roads, whereabouts_km(fixes, roads))
    return _batches(fixes, sort_order(fixes), matcher, interval_s)


def _batches(
    fixes: Fixes, order: np.ndarray, matcher: Matcher, interval_s: float, snap: bool = False
) -> Iterator[Slots]:
    """Match a few vehicles at a time, on every core, and yield the batches in order."""
    max_gap_s = longest_gap_s(fixes, order)

    def work(rows: np.ndarray) -> Slots:
        dropped: Counter[str] = Counter()
        stretches = clean(fixes, rows, matcher.roads, matcher.near, max_gap_s, dropped)
        return _resample(stretches, matcher, interval_s, snap, dropped)

    changes = np.flatnonzero(np.diff(fixes.vehicle[order])) + 1
    batches = np.split(order, changes[np.diff(changes // BATCH_FIXES, prepend=0) > 0])
    threads = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Slots]] = deque()
        for rows in bar(batches, "Matching to roads"):
            running.append(pool.submit(work, rows))
            if len(running) > threads:  # Finished batches must not pile up in memory.
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _resample(
    stretches: Stretches, matcher: Matcher, interval_s: float, snap: bool, dropped: Counter[str]
) -> Slots:
    time_s = stretches.time_s
    routes = matcher.routes(stretches.offsets, time_s, stretches.xy_m)
    sample_m = 1000 * position_km(matcher.pieces, routes.fix_place[::7])
    off_m = np.hypot(*(sample_m - stretches.xy_m[::7]).T)
    first = np.flatnonzero(routes.starts)
    dropped["stretches cut where no route joins two fixes"] += len(first) - len(stretches.vehicle)
    last = np.r_[first, len(time_s)][1:] - 1
    start_s = np.ceil(time_s[first] / interval_s) * interval_s
    lengths = (np.floor((time_s[last] - start_s) / interval_s) + 1).astype(np.int64)
    if lengths.max(initial=0) > MAX_TRIP_SLOTS:
        raise InputError(
            f"A trip has {lengths.max():,} slots, over the limit of {MAX_TRIP_SLOTS:,}. "
            "Lengthen interval_s (--interval), or check the time column's unit."
        )
    keep = lengths >= MIN_SLOTS
    dropped[SHORT] += int((last - first + 1)[~keep].sum())
    vehicle = stretches.vehicle[np.searchsorted(stretches.offsets, first[keep], "right") - 1]
    node = np.empty(0, np.int32)
    if not keep.any():
        empty = np.empty(0), np.empty((0, 2)), node, np.empty(0, np.uint8)
        return Slots(vehicle, start_s[keep], lengths[keep], *empty, off_m, dropped)

    # One clock that rises through the batch lets a single interpolation serve every trip.
    step_s = np.diff(time_s, prepend=time_s[0])
    clock_s = np.cumsum(np.where(routes.starts, 1000.0, step_s))
    first, start_s, lengths = first[keep], start_s[keep], lengths[keep]
    offsets = offsets_of(lengths)
    trip = owners(offsets)
    slot_s = (clock_s[first] + start_s - time_s[first])[trip]
    slot_s += (np.arange(len(trip)) - offsets[trip]) * interval_s
    driven_s = np.interp(slot_s, clock_s, np.maximum.accumulate(routes.progress_s))
    after = np.clip(np.searchsorted(clock_s, slot_s), 1, len(clock_s) - 1)
    gap_s = np.minimum(np.abs(clock_s[after] - slot_s), np.abs(slot_s - clock_s[after - 1]))
    gaps = np.minimum(gap_s + 1e-3, 255).astype(np.uint8)
    place = matcher.place_at(routes, driven_s)
    xy_km = position_km(matcher.pieces, place)
    if snap:
        node = matcher.roads.snap(xy_km)
        dropped[losses.OFF_ROUTE] += matcher.n_missed(routes, driven_s, node)
    return Slots(vehicle, start_s, lengths, place, xy_km, node, gaps, off_m, dropped)
