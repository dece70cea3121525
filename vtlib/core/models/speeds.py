"""Travel times by hour of day, learned from history."""

import numpy as np

from vtlib.algorithms.reachable_sets import NO_GOAL, Workspace, dijkstra
from vtlib.compiled import kernel
from vtlib.core.cache import stream
from vtlib.core.roads.search import workspace
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

MOST_SLOTS = 3_000_000  # Of history. More would add time, and hardly any precision.
TRUST_S = 300.0  # Observed driving that counts as much as the coarser estimate.


def hour_of(time_s: np.ndarray) -> np.ndarray:
    """The hour of day in UTC. Learning and use share it, so no time zone is needed."""
    return (time_s // 3600 % 24).astype(np.int64)


def hourly_times_s(history: Trips) -> np.ndarray:
    """Each edge's usual travel time, waits included, as (24, edges).

    An edge's time at its speed limit is scaled by how slow that hour is, how slow that edge is, and
    how slow the edge is at that hour. Each factor falls back on 1 where little was seen.
    """
    return history.models.cached(
        "speeds", lambda: _fit(history), lambda a: a["time_s"], modules=[__name__]
    )


def _fit(history: Trips) -> Arrays:
    roads = history.roads
    trips = history.parts[0].sample(MOST_SLOTS, stream(0, "speeds"))

    # A hop runs from the arrival at one node to the arrival at the next, so it holds the wait.
    step = trips.step
    arrivals = np.flatnonzero((step == 0) | (np.diff(trips.node, prepend=-1) != 0))
    onward = step[arrivals[1:]] > 0
    leave, arrive = arrivals[:-1][onward], arrivals[1:][onward]
    order = np.argsort(trips.node[leave], kind="stable")  # One search then serves many hops.
    leave, arrive = leave[order], arrive[order]
    spent_s, free_s = _tally(
        roads.indptr,
        roads.head,
        roads.tail,
        roads.time_s,
        trips.node[leave],
        trips.node[arrive],
        (arrive - leave) * trips.interval_s,
        hour_of(trips.time_s[arrive]),
        2 * trips.interval_s + 10,
        workspace(roads),
    )

    factor = np.ones_like(free_s)
    for axis in ((0, 1), (1,), (0,), ()):  # Overall, by hour, by edge, and by both.
        expected_s = (free_s * factor).sum(axis, keepdims=True)
        factor *= (spent_s.sum(axis, keepdims=True) + TRUST_S) / (expected_s + TRUST_S)
    return {"time_s": roads.time_s * factor}


@kernel()
def _tally(
    indptr: np.ndarray,
    head: np.ndarray,
    tail: np.ndarray,
    time_s: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    took_s: np.ndarray,
    hour: np.ndarray,
    limit_s: float,
    work: Workspace,
) -> tuple[np.ndarray, np.ndarray]:
    """Share each hop's time among its route's edges.

    It gives the time spent on each edge in each hour, and what the same drives take at the speed
    limit, both as (24, edges). Routes longer than `limit_s` are artefacts of snapping.
    """
    spent_s, free_s = np.zeros((24, len(head))), np.zeros((24, len(head)))
    for i in range(len(start)):
        if i == 0 or start[i] != start[i - 1]:
            dijkstra(indptr, head, time_s, start[i : i + 1], limit_s, NO_GOAL, work)
        total_s, node = work.cost[end[i]], end[i]
        while total_s < np.inf and node != start[i]:
            edge = work.via[node]
            spent_s[hour[i], edge] += took_s[i] * time_s[edge] / total_s
            free_s[hour[i], edge] += time_s[edge]
            node = tail[edge]
    return spent_s, free_s
