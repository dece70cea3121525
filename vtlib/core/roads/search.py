"""Bounded Dijkstra: reachable sets (section 3.2 of the paper) and routes."""

import math
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vtlib.algorithms.heap import pop, push
from vtlib.compiled import kernel
from vtlib.core.ragged import grown, span, unsigned
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import InputError


class Workspace(NamedTuple):
    """Arrays that searches reuse, so that one costs what it visits and not the whole network."""

    cost: np.ndarray  # Infinite where the last search did not reach.
    via: np.ndarray  # The edge by which each node was reached.
    found: np.ndarray  # The nodes reached; the last element holds their number.
    keys: np.ndarray
    items: np.ndarray


def workspace(roads: RoadNetwork) -> Workspace:
    n, entries = roads.n_nodes, roads.n_nodes + roads.n_edges
    return Workspace(
        np.full(n, np.inf),
        np.zeros(n, np.int32),
        np.zeros(n + 1, np.int32),
        np.empty(entries),
        np.empty(entries, np.int32),
    )


@kernel()
def dijkstra(
    indptr: np.ndarray,
    head: np.ndarray,
    weight: np.ndarray,
    sources: np.ndarray,
    limit: float,
    goal: int,
    work: Workspace,
) -> np.ndarray:
    """The nodes within `limit` of any source, as a view of `work`. Stops early at `goal`."""
    cost, via, found, keys, items = work
    for i in range(found[-1]):
        cost[found[i]] = np.inf
    count = size = 0
    for source in sources:
        if cost[source] > 0:
            cost[source], via[source], found[count] = 0.0, -1, source
            count += 1
            size = push(keys, items, size, 0.0, source)
    while size and items[0] != goal:
        so_far, node = keys[0], unsigned(items[0])
        size = pop(keys, items, size)
        if so_far > cost[node]:
            continue
        for edge in span(indptr, node):
            total, end = so_far + weight[edge], unsigned(head[edge])
            if total <= limit and total < cost[end]:
                if cost[end] == np.inf:
                    found[count] = end
                    count += 1
                cost[end], via[end] = total, edge
                size = push(keys, items, size, total, end)
    found[-1] = count
    return found[:count]


@kernel()
def _reach(
    indptr: np.ndarray,
    head: np.ndarray,
    weight: np.ndarray,
    sources: np.ndarray,
    limit: float,
    work: Workspace,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.zeros(len(sources) + 1, np.int64)
    nodes, costs = np.empty(64, np.int32), np.empty(64)
    for i in range(len(sources)):
        found = dijkstra(indptr, head, weight, sources[i], limit, -1, work)
        offsets[i + 1] = offsets[i] + len(found)
        nodes, costs = grown(nodes, offsets[i + 1]), grown(costs, offsets[i + 1])
        for j, node in enumerate(found):
            nodes[offsets[i] + j], costs[offsets[i] + j] = node, work.cost[node]
    return offsets, nodes[: offsets[-1]], costs[: offsets[-1]]


@kernel()
def _reach_once(
    indptr: np.ndarray,
    head: np.ndarray,
    weight: np.ndarray,
    sources: np.ndarray,
    limit: float,
    *arrays: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Takes the workspace in pieces: passing a named tuple costs more than a small search does."""
    work = Workspace(*arrays)
    for source in sources:
        if not 0 <= source < len(work.cost):
            raise InputError("Sources are numbered from 0 to roads.n_nodes - 1.")
    found = dijkstra(indptr, head, weight, sources, limit, -1, work)
    return found.copy(), work.cost[found]


_last = threading.local()


def _workspace_for(roads: RoadNetwork) -> Workspace:
    if getattr(_last, "size", None) != (size := (roads.n_nodes, roads.n_edges)):
        _last.size, _last.work = size, workspace(roads)
    return _last.work


def _checked(roads: RoadNetwork, nodes: ArrayLike) -> np.ndarray:
    array = np.array(nodes, np.int32, ndmin=1)
    if len(array) and array.view(np.uint32).max() >= roads.n_nodes:
        raise InputError(f"Nodes are numbered from 0 to {roads.n_nodes - 1}; got {array}.")
    return array


def reachable(
    roads: RoadNetwork, sources: ArrayLike, limit_s: float, *, time_s: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes within `limit_s` of one or many sources, and the least time to each.

    `time_s` gives each edge's travel time; by default it is driven at its speed limit.
    """
    weight = roads.time_s if time_s is None else time_s
    if len(weight) != roads.n_edges or not limit_s >= 0:
        raise InputError("Give a limit_s of 0 or more, and one time_s for each edge.")
    work, start = _workspace_for(roads), np.array(sources, np.int32).ravel()
    return _reach_once(roads.indptr, roads.head, weight, start, float(limit_s), *work)


def reachable_from_each(
    roads: RoadNetwork, sources: ArrayLike, limit: float, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One reachable set a source, as ragged rows: offsets, nodes and costs."""
    starts = _checked(roads, sources)[:, None]
    return _reach(roads.indptr, roads.head, weight, starts, float(limit), _workspace_for(roads))


def route_edges(roads: RoadNetwork, start: int, goal: int, weight: np.ndarray) -> np.ndarray:
    """The edges of the cheapest route, in driving order."""
    work, ends = _workspace_for(roads), _checked(roads, [start, goal])
    dijkstra(roads.indptr, roads.head, weight, ends[:1], math.inf, int(goal), work)
    edges = []
    while (edge := work.via[goal]) >= 0:
        edges.append(edge)
        goal = roads.tail[edge]
    return np.array(edges[::-1], np.int64)
