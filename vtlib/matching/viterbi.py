"""The map matcher's hidden Markov model, after Newson and Krumm (2009).

A state is a point of an edge near a fix. A move costs its route's length, with penalties for turns,
divided by a scale that grows with the time between fixes. As that cost adds up along the route, one
A* search from all the states of a fix does a whole Viterbi step. It ends as soon as no state of the
next fix can still be improved to within the beam.
"""

from typing import Any, NamedTuple

import numpy as np

from vtlib.algorithms.heap import pop, push
from vtlib.compiled import kernel
from vtlib.core.ragged import grown, offsets_of, owners, span, take_rows, unsigned
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import NEAR_M, Grid, Pieces, entries_around, project, twins
from vtlib.matching.cleaning import JUMP_SLACK_M, TOP_SPEED_M_S

GPS_NOISE_M = 11.0
MAX_STATES = 16
STATE_SPREAD_M = 60.0  # Edges this much farther from a fix than its nearest are not considered.
BEAM, BEAM_M = 14.0, 400.0  # In nats, and in metres of detour. The narrower holds.
RIGHT_ANGLE_M, U_TURN_M, MID_BLOCK_U_TURN_M = 25.0, 150.0, 300.0
BACKWARD = 2.0  # Noise moves a slow vehicle backward along its edge; each metre costs this many.
END_WEIGHT = 3.0  # Of the misfit at either end, which the wish for a short route would pull in.
UNREACHED = np.inf

_EDGE = np.dtype(
    [("cost_m", "f8"), ("time_s", "f8"), ("end_x_m", "f4"), ("end_y_m", "f4"), ("twin", "u4")],
    align=True,
)
# What one search knows of an edge: the least cost to its end, from which state, and by which edge
# (-1 for none). `stamp` is that search's number, negated once the cost is final.
_LABEL = np.dtype(
    [("cost_m", "f8"), ("origin", "i4"), ("before", "i4"), ("stamp", "i4"), ("state", "i4")],
    align=True,
)
# `cost_m` includes the misfit. `via` is the edge before, or -1 within one street. Once a state is
# kept, its edges since `origin` are in the pool of paths, backward, from `path` to `path_end`.
_STATE = np.dtype(
    [(name, "f8") for name in ("part", "off_m", "misfit_m", "cost_m")]
    + [("edge", "u4"), ("via", "i4"), ("origin", "i8"), ("path", "i8"), ("path_end", "i8")],
    align=True,
)


class Turns(NamedTuple):
    """The graph whose vertices are edges."""

    offsets: np.ndarray
    onto: np.ndarray
    penalty_m: np.ndarray
    edges: np.ndarray  # Of `_EDGE`. Its cost is its length, raised on slower roads.


class Routes(NamedTuple):
    """Routes end to end, as legs. A leg is a whole edge unless a U-turn begins or ends it."""

    place: np.ndarray  # Where each leg begins: its edge plus the share of that which lies behind.
    entered_s: np.ndarray  # When, at the speed limit, and lastly when the last leg ends.
    progress_s: np.ndarray  # One a fix, on that clock, as are the next two.
    fix_place: np.ndarray
    starts: np.ndarray  # Whether the fix starts a route.


def turn_graph(roads: RoadNetwork, pieces: Pieces) -> Turns:
    offsets, onto = take_rows(roads.indptr, roads.head)
    bounds = offsets_of(np.bincount(pieces.edge))
    bearing, source = np.arctan2(*pieces.along_m.T), owners(offsets)
    entering, leaving = bearing[bounds[:-1]], bearing[bounds[1:] - 1]
    penalty_m = RIGHT_ANGLE_M * (1 - np.cos(entering[onto] - leaving[source]))
    penalty_m[roads.head[onto] == roads.tail[source]] = U_TURN_M
    speed = roads.length_m / roads.time_s
    drawn_m = np.bincount(pieces.edge, np.hypot(*pieces.along_m.T))
    # No edge costs less than its drawn length, so straight lines are a safe guide for A*.
    slowness = np.clip(np.quantile(speed, 0.9) / speed, 1, 4) ** 0.5
    edges = np.empty(roads.n_edges, _EDGE)
    edges["cost_m"], edges["time_s"] = np.maximum(roads.length_m, drawn_m) * slowness, roads.time_s
    edges["end_x_m"], edges["end_y_m"] = 1000 * roads.xy_km[roads.head].T
    edges["twin"] = twins(roads, pieces)
    return Turns(offsets, onto.astype(np.uint32), penalty_m.astype(np.float32), edges)


# The next three allocate nothing. Without `_nrt=False`, counting references to their arrays would
# take as long as their work.


@kernel(_nrt=False)
def _offer(states: np.ndarray, count: int, edge: int, part: float, off_m: float) -> int:
    """Put a point among the states, which stay one an edge and nearest first. Return how many."""
    at = 0
    while at < count and states[at].edge != edge:
        at += 1
    if at == count and count < MAX_STATES:
        count += 1
    elif states[min(at, count - 1)].off_m <= off_m:
        return count
    at = min(at, count - 1)
    while at and states[at - 1].off_m > off_m:
        new, old = states[at], states[at - 1]
        new.edge, new.part, new.off_m = old.edge, old.part, old.off_m
        at -= 1
    states[at].edge, states[at].part, states[at].off_m = edge, part, off_m
    return count


@kernel(_nrt=False)
def _states(
    pieces: Pieces, grid: Grid, edges: np.ndarray, x_m: float, y_m: float, cell: int,
    weight_m: float, states: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """Fill in the points of the nearest edges. Return how many, and the grid's cell."""
    first, end, aside_m, cell = entries_around(grid.cells, grid.offsets, x_m, y_m, cell)
    count: Any = np.int64(0)
    reach_m = NEAR_M + 1e-6
    for k in range(np.uint64(first), np.uint64(end)):
        if grid.from_middle_m[k] - aside_m > reach_m:
            break
        piece = grid.piece[k]
        squared, along = project(pieces.start_m, pieces.along_m, piece, x_m, y_m)
        if squared <= reach_m**2:
            edge, off_m = unsigned(pieces.edge[piece]), np.sqrt(squared)
            part = min(max(pieces.place[piece] - edge + along * pieces.share[piece], 0.0), 1.0)
            count = _offer(states, count, edge, part, off_m)
            if edges[edge].twin != edge:  # The grid holds one direction of a street.
                count = _offer(states, count, edges[edge].twin, 1 - part, off_m)
            reach_m = min(reach_m, off_m + STATE_SPREAD_M)
    while count and states[count - 1].off_m > reach_m:
        count -= 1
    for j in range(count):
        z = states[j].off_m / GPS_NOISE_M  # Linear far out, since city GPS has heavy tails.
        states[j].misfit_m = weight_m * (z * z / 2 if z < 2 else 2 * z - 2)
        states[j].cost_m = UNREACHED
    return count, cell


@kernel(inline="always")
def _horizon_m(states: np.ndarray, count: int, worst_m: float) -> float:
    """The search key beyond which no state can be improved to under `worst_m`."""
    horizon_m = -np.inf
    for j in range(count):
        state = states[j]
        horizon_m = max(horizon_m, min(state.cost_m, worst_m) - state.misfit_m + state.off_m)
    return horizon_m


@kernel(_nrt=False)
def _step(
    turns: Turns, labels: np.ndarray, keys: np.ndarray, items: np.ndarray, now: int,
    kept: np.ndarray, first: int, end: int, states: np.ndarray, count: int,
    x_m: float, y_m: float, limit_m: float, beam_m: float,
) -> float:  # fmt: skip
    """Give each of `states` its least cost from `kept[first:end]`, and return the least of all."""
    offsets, onto, penalty_m, edges = turns
    best_m = UNREACHED
    for j in range(count):
        new = states[j]
        labels[new.edge].state, edge = j + 1, edges[new.edge]
        for i in range(np.uint64(first), np.uint64(end)):
            old = kept[i]
            if old.edge == new.edge and (old.part - new.part) * edge.cost_m < JUMP_SLACK_M:
                ahead_m = (new.part - old.part) * edge.cost_m
                total_m = max(ahead_m, -BACKWARD * ahead_m)
            elif old.edge == edge.twin and old.edge != new.edge:
                total_m = MID_BLOCK_U_TURN_M + abs(1 - old.part - new.part) * edge.cost_m
            else:
                continue
            total_m += old.cost_m + new.misfit_m
            if total_m < new.cost_m:
                new.cost_m, new.origin, new.via, best_m = total_m, i, -1, min(best_m, total_m)
    horizon_m = _horizon_m(states, count, best_m + beam_m)
    size: Any = np.int64(0)

    def reach(edge: int, cost_m: float, origin: int, before: int, size: int, most_m: float) -> int:
        label = labels[edge]
        if label.stamp == -now or (label.stamp == now and label.cost_m <= cost_m):
            return size
        left_m = np.sqrt((edges[edge].end_x_m - x_m) ** 2 + (edges[edge].end_y_m - y_m) ** 2)
        if cost_m + left_m > most_m or cost_m >= limit_m:
            return size
        label.stamp, label.cost_m, label.origin, label.before = now, cost_m, origin, before
        return push(keys, items, size, cost_m + left_m, edge)

    for i in range(first, end):
        old, edge = kept[i], edges[kept[i].edge]
        size = reach(old.edge, old.cost_m + (1 - old.part) * edge.cost_m, i, -1, size, horizon_m)
        if edge.twin != old.edge:
            back_m = old.cost_m + MID_BLOCK_U_TURN_M + old.part * edge.cost_m
            size = reach(edge.twin, back_m, i, -1, size, horizon_m)
    while size and keys[0] <= horizon_m:
        at = items[0]
        size, label = pop(keys, items, size), labels[at]
        if label.stamp == -now:
            continue
        label.stamp = -now
        for turn in span(offsets, at):
            ahead, entry_m = onto[turn], label.cost_m + penalty_m[turn]
            if labels[ahead].state and entry_m < limit_m:
                new = states[labels[ahead].state - 1]
                total_m = entry_m + new.part * edges[ahead].cost_m + new.misfit_m
                if total_m < new.cost_m:
                    new.cost_m, new.origin, new.via = total_m, label.origin, at
                    best_m = min(best_m, total_m)
                    horizon_m = _horizon_m(states, count, best_m + beam_m)
            size = reach(ahead, entry_m + edges[ahead].cost_m, label.origin, at, size, horizon_m)
    for j in range(count):
        labels[states[j].edge].state = 0
    return best_m


@kernel()
def decode(
    pieces: Pieces,
    grid: Grid,
    turns: Turns,
    offsets: np.ndarray,
    time_s: np.ndarray,
    xy_m: np.ndarray,
) -> Routes:
    """Match stretches of fixes that are near the roads, starting afresh where no route leads on."""
    n, edges, room = len(time_s), turns.edges, len(turns.onto) + 2 * MAX_STATES
    labels, keys, items = np.zeros(len(edges), _LABEL), np.empty(room), np.empty(room, np.uint32)
    states, starts = np.zeros(MAX_STATES, _STATE), np.zeros(n, np.bool_)
    longest = 0
    for stretch in range(len(offsets) - 1):  # np.diff would take seconds to compile.
        longest = max(longest, offsets[stretch + 1] - offsets[stretch])
    kept, chosen = np.empty(longest * MAX_STATES, _STATE), np.empty(n, np.int64)
    zero = np.int64(0)  # For a literal 0, Numba would compile each callee again.
    paths, legs, n_legs, cell = np.empty(1024, np.int32), np.empty(2 * n + 1), zero, zero
    leg_of, fix_place = np.empty(n, np.int64), np.empty(n)
    for stretch in range(len(offsets) - 1):
        begin, stop = offsets[stretch], offsets[stretch + 1]
        first, end, n_paths, scale_m = zero, zero, zero, 1.0
        for i in range(begin, stop):
            x_m, y_m, best_m = np.float64(xy_m[i, 0]), np.float64(xy_m[i, 1]), UNREACHED
            gap_s = time_s[i] - time_s[i - 1] if i > begin else 0.0
            growth, scale_m = (10 + 0.6 * gap_s) / scale_m, 10 + 0.6 * gap_s
            beam_m = min(BEAM * scale_m, BEAM_M)
            weight_m = scale_m * (1.0 if begin < i < stop - 1 else END_WEIGHT)
            count, cell = _states(pieces, grid, edges, x_m, y_m, cell, weight_m, states)
            if i > begin:
                for k in range(first, end):
                    kept[k].cost_m *= growth
                direct_m = np.sqrt((x_m - xy_m[i - 1, 0]) ** 2 + (y_m - xy_m[i - 1, 1]) ** 2)
                limit_m = min(TOP_SPEED_M_S * gap_s, 2 * direct_m + 10 * gap_s) + 400
                best_m = _step(
                    turns, labels, keys, items, i, kept, first, end, states, count,
                    x_m, y_m, limit_m, beam_m,
                )  # fmt: skip
            if best_m == UNREACHED:
                starts[i], best_m = True, states[0].misfit_m
                for j in range(count):
                    states[j].cost_m, states[j].via = states[j].misfit_m, -1
            first = end
            for j in range(count - 1, -1, -1):
                state = states[j]
                state.cost_m -= best_m
                # A U-turn needs several fixes to pay for itself, so it gets a wider beam.
                if state.cost_m <= beam_m + MID_BLOCK_U_TURN_M * (state.via < 0):
                    at, state.path = state.via, n_paths
                    while at >= 0:
                        if n_paths == len(paths):
                            paths = grown(paths, n_paths + 1)
                        paths[n_paths], n_paths, at = at, n_paths + 1, labels[at].before
                    state.path_end = n_paths
                    chosen[i] = end if state.cost_m == 0 else chosen[i]
                    kept[end], end = state, end + 1
        for i in range(stop - 1, begin, -1):
            if not starts[i]:
                chosen[i - 1] = kept[chosen[i]].origin
        legs = grown(legs, n_legs + n_paths + 2 * (stop - begin))
        for i in range(begin, stop):
            state = kept[chosen[i]]
            fix_place[i] = state.edge + min(max(state.part, 1e-4), 1 - 1e-4)
            for k in range(state.path_end - 1, state.path - 2, -1):
                edge = paths[k] if k >= state.path else state.edge
                if starts[i] or k < state.path_end - 1:
                    legs[n_legs], n_legs = edge, n_legs + 1
                elif edge != int(fix_place[i - 1]):  # A U-turn, marked by its share of the edge.
                    turned = 1 - fix_place[i - 1] % 1
                    turned = min(turned, fix_place[i] % 1) if k < state.path else turned
                    legs[n_legs], n_legs = edge + turned, n_legs + 1
            leg_of[i] = n_legs - 1

    entered_s, progress_s = np.zeros(n_legs + 1), np.empty(n)
    for k in range(n_legs):
        unused = legs[k] % 1 + (legs[k + 1] % 1 if k + 1 < n_legs else 0.0)
        entered_s[k + 1] = entered_s[k] + max(1 - unused, 1e-6) * edges[int(legs[k])].time_s
    for i in range(n):
        k = leg_of[i]
        driven_s = max(fix_place[i] - legs[k], 0.0) * edges[int(legs[k])].time_s
        progress_s[i] = min(entered_s[k] + driven_s, entered_s[k + 1])
    return Routes(legs[:n_legs], entered_s, progress_s, fix_place, starts)
