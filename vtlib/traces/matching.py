"""From raw fixes to trips: clean, match to the roads, and resample along the route."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from vtlib.errors import InputError, positive
from vtlib.limits import MAX_TRIP_SLOTS
from vtlib.progress import bar
from vtlib.ragged import offsets_of, owners
from vtlib.roads.network import RoadNetwork
from vtlib.roads.pieces import Pieces, cut_into_pieces, pieces_near, position_km, tiles_of
from vtlib.roads.subdivide import subdivide
from vtlib.traces.cleaning import (
    Stretches,
    check_coverage,
    clean,
    longest_gap_s,
    sort_order,
    tracks_of,
)
from vtlib.traces.fixes import Fixes
from vtlib.traces.trips import MIN_SLOTS, Trips
from vtlib.traces.viterbi import Turns, decode, turn_graph

BATCH_FIXES = 100_000
TILE_M = 5000.0  # Roads are subdivided by tiles so wide that they say nothing of any route.


class Slots(NamedTuple):
    """Matched trips before they are snapped to nodes."""

    vehicle: np.ndarray  # One a trip, as are the next two.
    start_s: np.ndarray
    lengths: np.ndarray
    place: np.ndarray  # One a slot, as are the next two: an edge plus the share of it driven.
    xy_km: np.ndarray
    fix_gap_s: np.ndarray
    dropped: Counter[str]


def match(
    fixes: Fixes, roads: RoadNetwork, *, interval_s: float = 20, on_ground: bool = False
) -> Trips:
    """Turn GPS fixes into trips with one node every `interval_s` seconds.

    Trips end at gaps, stops of three minutes, fare changes and wherever no route joins two fixes.
    A slot takes the node nearest to the vehicle's place on its matched route. `Trips.dropped`
    counts every fix that was left out, by cause.

    With `on_ground`, a slot keeps its place on the route, and takes the nearest node of that route.
    The trips' `roads` then have a node at least every 120 m, for kilometres around the traces.
    """
    if not isinstance(fixes, Fixes):
        raise InputError("match takes the fixes first and the roads second. Use read_traces.")
    dropped = Counter(fixes.dropped)
    columns, tiles = [], []
    for slots in matched_slots(fixes, roads, interval_s):
        dropped += slots.dropped
        where = slots.place if on_ground else roads.snap(slots.xy_km)
        columns.append((*slots[:3], where, slots.fix_gap_s))
        tiles.append(np.unique(tiles_of(1000 * slots.xy_km, TILE_M)))
    vehicle, start_s, lengths, where, fix_gap_s = map(np.concatenate, zip(*columns, strict=True))
    del columns
    if not len(where):
        cause, count = dropped.most_common(1)[0]
        raise InputError(
            f"The traces hold no trip of {MIN_SLOTS} slots on these roads; {count:,} were {cause}. "
            "Check the time column and the roads' area, or shorten interval_s (--interval)."
        )
    node, placed_km = where, None
    if on_ground:
        roads, node, placed_km = _on_ground(roads, where, np.concatenate(tiles))
    return Trips(
        roads=roads,
        offsets=offsets_of(lengths),
        node=node,
        start_s=start_s,
        vehicle=np.asarray(fixes.vehicle_ids, str)[vehicle],
        trip=np.arange(len(vehicle)),
        fix_gap_s=fix_gap_s,
        interval_s=float(interval_s),
        dropped=dict(+dropped),
        simulated=fixes.simulated or roads.simulated,
        placed_km=placed_km,
        tracks=tracks_of(fixes),
    )


def _on_ground(
    roads: RoadNetwork, place: np.ndarray, tiles: np.ndarray
) -> tuple[RoadNetwork, np.ndarray, np.ndarray]:
    """The roads subdivided around `tiles`, and on them each place's node and position."""
    pieces = cut_into_pieces(roads)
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
    """Match a few vehicles at a time, on every core, and yield the batches in order."""
    positive("interval_s", interval_s)
    pieces = cut_into_pieces(roads)
    check_coverage(fixes, roads, pieces)
    turns, order = turn_graph(roads, pieces), sort_order(fixes)
    max_gap_s = longest_gap_s(fixes, order)

    def work(rows: np.ndarray) -> Slots:
        dropped: Counter[str] = Counter()
        stretches = clean(fixes, rows, roads, pieces, max_gap_s, dropped)
        return _resample(stretches, pieces, turns, interval_s, dropped)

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
    stretches: Stretches, pieces: Pieces, turns: Turns, interval_s: float, dropped: Counter[str]
) -> Slots:
    time_s = stretches.time_s
    route, progress_s, starts = decode(pieces, turns, stretches.offsets, time_s, stretches.xy_m)
    first = np.flatnonzero(starts)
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
    dropped["fixes in stretches too short for a trip"] += int((last - first + 1)[~keep].sum())
    vehicle = stretches.vehicle[np.searchsorted(stretches.offsets, first[keep], "right") - 1]
    if not keep.any():
        empty = np.empty(0), np.empty((0, 2)), np.empty(0, np.uint8)
        return Slots(vehicle, start_s[keep], lengths[keep], *empty, dropped)

    # One clock that rises through the batch lets a single interpolation serve every trip.
    step_s = np.diff(time_s, prepend=time_s[0])
    clock_s = np.cumsum(np.where(starts, 1000.0, step_s))
    first, start_s, lengths = first[keep], start_s[keep], lengths[keep]
    offsets = offsets_of(lengths)
    trip = owners(offsets)
    slot_s = (clock_s[first] + start_s - time_s[first])[trip]
    slot_s += (np.arange(len(trip)) - offsets[trip]) * interval_s
    driven_s = np.interp(slot_s, clock_s, np.maximum.accumulate(progress_s))
    entered_s = np.r_[0, np.cumsum(turns.time_s[route])]
    at = np.clip(np.searchsorted(entered_s, driven_s, side="right") - 1, 0, len(route) - 1)
    share = np.clip((driven_s - entered_s[at]) / turns.time_s[route[at]], 1e-6, 1 - 1e-6)
    after = np.clip(np.searchsorted(clock_s, slot_s), 1, len(clock_s) - 1)
    gap_s = np.minimum(np.abs(clock_s[after] - slot_s), np.abs(slot_s - clock_s[after - 1]))
    gaps = np.minimum(gap_s + 1e-3, 255).astype(np.uint8)
    place = route[at] + share
    return Slots(vehicle, start_s, lengths, place, position_km(pieces, place), gaps, dropped)
