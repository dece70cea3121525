"""Reachable sets and cheapest routes on a `RoadNetwork`."""

import math
import threading

import numpy as np
from numpy.typing import ArrayLike

from vtlib.algorithms.checks import index_array
from vtlib.algorithms.ragged import grown
from vtlib.algorithms.reachable_sets import (
    NO_EDGE,
    NO_GOAL,
    Graph,
    Workspace,
    dijkstra,
    reachable_set,
)
from vtlib.compiled import kernel
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import InputError

_this_thread = threading.local()


def workspace(roads: RoadNetwork) -> Workspace:
    """Scratch space for `dijkstra` on these roads."""
    return Workspace.sized(roads.n_nodes, roads.n_edges)


def graph_of(roads: RoadNetwork, time_s: np.ndarray | None = None) -> Graph:
    """The roads as a mobility graph, with (periods, edges) travel times or at the speed limits."""
    time_s = roads.time_s[None] if time_s is None else time_s
    return Graph(roads.indptr, roads.head, time_s, workspace(roads))


def _reused_graph(roads: RoadNetwork) -> Graph:
    """`graph_of(roads)`, kept for this thread's next search: making one costs many small ones."""
    if getattr(_this_thread, "roads", None) is not roads:
        _this_thread.roads, _this_thread.graph = roads, graph_of(roads)
    return _this_thread.graph


def reachable(
    roads: RoadNetwork, sources: ArrayLike, limit_s: float, *, time_s: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the nodes within a driving time of one or many sources.

    Parameters
    ----------
    roads : RoadNetwork
    sources : int or (sources,) int array
        Where the vehicle may be now.
    limit_s : float
        How long it may drive, in seconds.
    time_s : (edges,) float array, optional
        Each edge's travel time in seconds, infinite for a closed road. By default, edges are
        driven at their speed limits.

    Returns
    -------
    nodes : (n,) int array
        The reachable set, with the sources.
    time_s : (n,) float array
        The shortest travel time to each, in seconds.
    """
    graph = _reused_graph(roads)
    if time_s is not None:
        time_s = np.asarray(time_s)
        if time_s.shape != (roads.n_edges,) or not time_s.min() >= 0:
            raise InputError(f"Give one time_s of 0 or more for each of the {roads.n_edges} edges.")
        graph = graph._replace(time_s=time_s[None])
    return reachable_set(graph, sources, limit_s)


def reachable_from_each(
    roads: RoadNetwork, sources: ArrayLike, limit: float, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One reachable set for each source, as ragged rows: offsets, nodes and costs."""
    starts, work = index_array(sources, "sources", roads.n_nodes), _reused_graph(roads).work
    return _search_from_each(roads.indptr, roads.head, weight, starts, float(limit), work)


@kernel()
def _search_from_each(
    indptr: np.ndarray,
    head: np.ndarray,
    weight: np.ndarray,
    sources: np.ndarray,
    limit: float,
    work: Workspace,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.zeros(len(sources) + 1, np.int64)
    nodes, costs = np.empty(len(sources), np.int32), np.empty(len(sources))
    for i in range(len(sources)):
        found = dijkstra(indptr, head, weight, sources[i : i + 1], limit, NO_GOAL, work)
        offsets[i + 1] = offsets[i] + len(found)
        nodes, costs = grown(nodes, offsets[i + 1]), grown(costs, offsets[i + 1])
        for j, node in enumerate(found):
            nodes[offsets[i] + j], costs[offsets[i] + j] = node, work.cost[node]
    return offsets, nodes[: offsets[-1]], costs[: offsets[-1]]


def route_edges(roads: RoadNetwork, start: int, goal: int, weight: np.ndarray) -> np.ndarray:
    """The edges of the cheapest route, in driving order. A network always has one."""
    ends, work = index_array([start, goal], "A route", roads.n_nodes), _reused_graph(roads).work
    dijkstra(roads.indptr, roads.head, weight, ends[:1], math.inf, int(goal), work)
    edges, node = [], goal
    while (edge := work.via[node]) != NO_EDGE:
        edges.append(edge)
        node = roads.tail[edge]
    return np.array(edges[::-1], np.int64)
