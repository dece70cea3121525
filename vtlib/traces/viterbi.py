"""The map matcher's hidden Markov model, after Newson and Krumm (2009).

A state is a point of an edge near a fix. A move costs its route's length, with penalties for turns,
divided by a scale that grows with the time between fixes. As that cost adds up along the route, one
A* search from all the states of a fix does a whole Viterbi step.
"""

from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.ragged import grown, take_rows
from vtlib.roads.heap import pop, push
from vtlib.roads.network import RoadNetwork
from vtlib.roads.pieces import NEAR_M, Pieces, pieces_around, project
from vtlib.traces.cleaning import JUMP_SLACK_M, TOP_SPEED_M_S

GPS_NOISE_M = 12.0
MAX_STATES = 12
STATE_SPREAD_M = 60.0  # Edges this much farther from a fix than its nearest are not considered.
BEAM = 14.0  # In nats.
RIGHT_ANGLE_M, U_TURN_M = 25.0, 150.0
BACKWARD = 2.0  # Noise moves a slow vehicle backward along its edge; each metre costs this many.
UNREACHED = np.inf


class Turns(NamedTuple):
    """The graph whose vertices are edges."""

    offsets: np.ndarray
    onto: np.ndarray
    penalty_m: np.ndarray
    cost_m: np.ndarray  # An edge's length, raised on slower roads.
    time_s: np.ndarray
    entry_m: np.ndarray  # (edges, 2): where each edge starts.


class _Search(NamedTuple):
    cost: np.ndarray  # To the start of each edge.
    origin: np.ndarray  # The state from which it was reached.
    before: np.ndarray  # The previous edge, or -1 where that is the origin's.
    stamp: np.ndarray  # Which search wrote the above; the last element counts searches.
    keys: np.ndarray
    items: np.ndarray


def turn_graph(roads: RoadNetwork, pieces: Pieces) -> Turns:
    offsets, onto = take_rows(roads.indptr, roads.head)
    edges = np.arange(roads.n_edges)
    first, last = (np.searchsorted(pieces.edge, edges, side) for side in ("left", "right"))
    bearing = np.arctan2(*pieces.along_m.T)
    source = np.repeat(edges, np.diff(offsets))
    penalty_m = RIGHT_ANGLE_M * (1 - np.cos(bearing[first[onto]] - bearing[last[source] - 1]))
    penalty_m[roads.head[onto] == roads.tail[source]] = U_TURN_M
    speed = roads.length_m / roads.time_s
    drawn_m = np.bincount(pieces.edge, np.hypot(*pieces.along_m.T))
    # No edge costs less than its drawn length, so straight lines are a safe guide for A*.
    slowness = np.clip(np.quantile(speed, 0.9) / speed, 1, 4) ** 0.5
    cost_m = np.maximum(roads.length_m, drawn_m) * slowness
    time_s = np.array(roads.time_s)
    return Turns(offsets, onto.astype(np.int32), penalty_m, cost_m, time_s, pieces.start_m[first])


@kernel()
def _states(
    pieces: Pieces, x_m: float, y_m: float, edge: np.ndarray, part: np.ndarray, off_m: np.ndarray
) -> int:
    """Fill in the nearest edges, nearest first, and return how many are worth keeping."""
    start_m, along_m, edge_of = pieces.start_m, pieces.along_m, pieces.edge
    around = pieces_around(pieces, x_m, y_m)
    count, best, best_part, best_piece = 0, np.inf, 0.0, 0
    for k in range(len(around)):
        piece = around[k]
        squared, along = project(start_m, along_m, piece, x_m, y_m)
        if squared < best:
            best, best_part, best_piece = squared, along, piece
        if k + 1 < len(around) and edge_of[around[k + 1]] == edge_of[piece]:
            continue
        if best <= NEAR_M**2 and (count < MAX_STATES or best < off_m[count - 1] ** 2):
            count = min(count + 1, MAX_STATES)
            at, distance = count - 1, np.sqrt(best)
            while at and off_m[at - 1] > distance:
                edge[at], part[at], off_m[at] = edge[at - 1], part[at - 1], off_m[at - 1]
                at -= 1
            driven = pieces.place[best_piece] - edge_of[piece]
            edge[at], off_m[at] = edge_of[piece], distance
            part[at] = min(driven + best_part * pieces.share[best_piece], 1.0)
        best = np.inf
    while count and off_m[count - 1] > off_m[0] + STATE_SPREAD_M:
        count -= 1
    return count


@kernel(inline="always")
def _misfit(off_m: float) -> float:
    """Gaussian near the road and linear beyond, since city GPS has heavy tails."""
    z = off_m / GPS_NOISE_M
    return z * z / 2 if z < 2 else 2 * z - 2


@kernel()
def _step(
    turns: Turns,
    search: _Search,
    from_edge: np.ndarray,
    from_part: np.ndarray,
    from_cost: np.ndarray,
    to_edge: np.ndarray,
    to_part: np.ndarray,
    goal_m: np.ndarray,
    slack_m: float,
    limit_m: float,
    beam_m: float,
    to_cost: np.ndarray,
    to_origin: np.ndarray,
) -> None:
    """The least cost in metres of each new state, and the old state that gives it."""
    offsets, onto, penalty_m, cost_m, _, entry_m = turns
    cost, origin, before, stamp, keys, items = search
    stamp[-1] += 1
    now, size, best = stamp[-1], 0, UNREACHED
    for j in range(len(to_edge)):
        to_cost[j] = UNREACHED
        for i in range(len(from_edge)):
            if from_edge[i] == to_edge[j]:
                ahead_m = (to_part[j] - from_part[i]) * cost_m[to_edge[j]]
                if ahead_m > -JUMP_SLACK_M:
                    to_cost[j] = from_cost[i] + max(ahead_m, -BACKWARD * ahead_m)
                    to_origin[j], best = i, min(best, to_cost[j])
    seeds, waiting = len(from_edge), len(to_edge)
    while seeds or (size and waiting and keys[0] <= min(best + beam_m, limit_m)):
        if seeds:
            seeds -= 1
            edge, source, previous = from_edge[seeds], seeds, -1
            leave = from_cost[seeds] + (1 - from_part[seeds]) * cost_m[edge]
        else:
            edge = items[0]
            size = pop(keys, items, size)
            if stamp[edge] == -now:
                continue
            stamp[edge], source, previous = -now, origin[edge], edge
            leave = cost[edge] + cost_m[edge]
            for j in range(len(to_edge)):
                if to_edge[j] == edge:
                    waiting -= 1
                    total = cost[edge] + to_part[j] * cost_m[edge]
                    if total < to_cost[j]:
                        to_cost[j], to_origin[j], best = total, source, min(best, total)
        first = onto[offsets[edge]]
        left_m = np.sqrt(
            (entry_m[first, 0] - goal_m[0]) ** 2 + (entry_m[first, 1] - goal_m[1]) ** 2
        )
        for turn in range(offsets[edge], offsets[edge + 1]):
            new, total = onto[turn], leave + penalty_m[turn]
            if total < limit_m and stamp[new] != -now and (stamp[new] != now or total < cost[new]):
                stamp[new], cost[new], origin[new], before[new] = now, total, source, previous
                size = push(keys, items, size, total + max(left_m - slack_m, 0.0), new)


@kernel()
def decode(
    pieces: Pieces, turns: Turns, offsets: np.ndarray, time_s: np.ndarray, xy_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Match stretches of fixes, starting afresh wherever no route leads on.

    Returns the edges of all routes end to end, each fix's progress in seconds of driving at the
    speed limit along them, and which fixes start a route.
    """
    n, m = len(time_s), len(turns.cost_m)
    room = len(turns.onto) + 64 * MAX_STATES
    ints = np.zeros((2, m), np.int32)
    search = _Search(
        np.empty(m),
        ints[0],
        ints[1],
        np.zeros(m + 1, np.int64),
        np.empty(room),
        np.empty(room, np.int32),
    )
    edge, back = np.empty((n, MAX_STATES), np.int32), np.zeros((n, MAX_STATES), np.int32)
    part, off_m = np.empty((n, MAX_STATES)), np.empty(MAX_STATES)
    score, old, new = np.zeros(MAX_STATES), np.zeros(MAX_STATES), np.zeros(MAX_STATES)
    slack_m, chosen = np.empty(n), np.zeros(n, np.int32)
    starts = np.zeros(n + 1, np.bool_)
    for first in offsets:
        starts[first] = True

    count = 0
    for i in range(n):
        previous, count = count, _states(pieces, xy_m[i, 0], xy_m[i, 1], edge[i], part[i], off_m)
        slack_m[i], scale_m = off_m[count - 1], 1.0
        if not starts[i]:
            gap_s = time_s[i] - time_s[i - 1]
            scale_m = 10 + 0.6 * gap_s
            for k in range(previous):
                old[k] = score[k] * scale_m if score[k] <= BEAM else UNREACHED
            direct_m = np.hypot(xy_m[i, 0] - xy_m[i - 1, 0], xy_m[i, 1] - xy_m[i - 1, 1])
            limit_m = min(TOP_SPEED_M_S * gap_s, 2 * direct_m + 10 * gap_s) + 400
            _step(
                turns, search, edge[i - 1, :previous], part[i - 1, :previous], old[:previous],
                edge[i, :count], part[i, :count], xy_m[i], slack_m[i], limit_m, BEAM * scale_m,
                new, back[i],
            )  # fmt: skip
            starts[i] = new[:count].min() == UNREACHED
        for k in range(count):
            score[k] = _misfit(off_m[k]) + (0.0 if starts[i] else new[k] / scale_m)
        chosen[i] = np.argmin(score[:count])
        least = score[chosen[i]]
        for k in range(count):
            score[k] -= least
    for i in range(n - 1, 0, -1):
        if not starts[i]:
            chosen[i - 1] = back[i, chosen[i]]

    route, size, entered_s = np.empty(2 * n + 1, np.int32), 0, 0.0
    progress_s = np.empty(n)
    old[0] = 0.0
    for i in range(n):
        a, b = chosen[i - 1], chosen[i]
        goal, hops = edge[i, b], 1
        if not starts[i]:
            behind_m = (part[i - 1, a] - part[i, b]) * turns.cost_m[goal]
            if goal == edge[i - 1, a] and behind_m < JUMP_SLACK_M:
                hops = 0
            else:
                _step(
                    turns, search, edge[i - 1, a : a + 1], part[i - 1, a : a + 1], old[:1],
                    edge[i, b : b + 1], part[i, b : b + 1], xy_m[i], slack_m[i], np.inf, np.inf,
                    new, back[i],
                )  # fmt: skip
                at = search.before[goal]
                while at >= 0:
                    hops, at = hops + 1, search.before[at]
        route, at = grown(route, size + hops), goal
        for k in range(hops):
            route[size + hops - 1 - k], at = at, search.before[at]
        for k in range(max(size - 1, 0), size + hops - 1):
            entered_s += turns.time_s[route[k]]
        size += hops
        progress_s[i] = entered_s + min(max(part[i, b], 1e-4), 1 - 1e-4) * turns.time_s[goal]
    return route[:size], progress_s, starts[:n]
