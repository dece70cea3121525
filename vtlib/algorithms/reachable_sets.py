"""Reachable sets: where a vehicle can drive in a given time (sections 3.1.2 and 3.2.1).

The roads are a directed graph, whose nodes are locations and whose edge weights are travel times.
A node is *reachable* from another if the shortest travel time between them is within the limit.

The paper grows one shortest path tree for each source, inside the disc of equation 4, and joins
them. One run of Dijkstra's algorithm from all sources at once, which stops at the limit, finds the
same set: it never leaves those discs, and it visits no node twice.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vtlib.algorithms.checks import index_array, nonnegative_array
from vtlib.algorithms.heap import pop, push
from vtlib.algorithms.ragged import offsets_of, span, unsigned
from vtlib.compiled import kernel
from vtlib.errors import InputError, whole

NO_GOAL = -1
NO_EDGE = -1


class Workspace(NamedTuple):
    """Arrays that searches reuse, so that one costs what it visits and not the whole network."""

    cost: np.ndarray  # (nodes,) Infinite where the last search did not reach.
    via: np.ndarray  # (nodes,) The edge by which each node was reached; NO_EDGE at a source.
    found: np.ndarray  # (nodes + 1,) The nodes reached. The last element holds their number.
    heap_keys: np.ndarray
    heap_nodes: np.ndarray

    @classmethod
    def sized(cls, n_nodes: int, n_edges: int) -> "Workspace":
        """An unused workspace for a graph of this size."""
        most_pushes = n_nodes + n_edges
        return cls(
            cost=np.full(n_nodes, np.inf),
            via=np.zeros(n_nodes, np.int32),
            found=np.zeros(n_nodes + 1, np.int32),
            heap_keys=np.empty(most_pushes),
            heap_nodes=np.empty(most_pushes, np.int32),
        )


class Graph(NamedTuple):
    """The paper's mobility graph. Make one with `mobility_graph`.

    Attributes
    ----------
    indptr : (nodes + 1,) int array
        The edges that leave node i are numbered from `indptr[i]` to `indptr[i + 1] - 1`.
    head : (edges,) int array
        The node at which each edge ends.
    time_s : (periods, edges) float array
        Each edge's travel time in seconds, in each period, such as an hour of the day.
    work : Workspace
        Scratch space. Searches write to it, so each thread needs a graph of its own.
    """

    indptr: np.ndarray
    head: np.ndarray
    time_s: np.ndarray
    work: Workspace

    @property
    def n_nodes(self) -> int:
        return len(self.indptr) - 1


def mobility_graph(
    tail: ArrayLike, head: ArrayLike, time_s: ArrayLike, *, n_nodes: int | None = None
) -> Graph:
    """Make the mobility graph of section 3.1.2 from a list of directed edges.

    Parameters
    ----------
    tail, head : (edges,) int array
        The node at which each edge starts, and the one at which it ends. Nodes are numbered from
        0. A two-way street is two edges.
    time_s : (edges,) or (periods, edges) float array
        Each edge's travel time in seconds, above 0. Give several rows if it varies with traffic.
    n_nodes : int, optional
        By default, one more than the highest node named.

    Returns
    -------
    Graph
        Its edges are sorted by the node that they leave.
    """
    tail, head = index_array(tail, "tail"), index_array(head, "head")
    time_s = nonnegative_array(np.atleast_2d(time_s), "time_s", (None, len(tail)))
    if len(head) != len(tail) or not time_s.all():
        raise InputError("Give each edge a tail, a head and a time_s above 0.")
    named = int(max(tail.max(), head.max())) + 1
    n_nodes = named if n_nodes is None else whole("n_nodes", n_nodes, named)

    order = np.argsort(tail, kind="stable")
    indptr = offsets_of(np.bincount(tail, minlength=n_nodes))
    work = Workspace.sized(n_nodes, len(head))
    return Graph(indptr, head[order], time_s.take(order, axis=1), work)


def reachable_set(
    graph: Graph, sources: ArrayLike, limit_s: float, period: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Find the nodes that a vehicle can reach from any of the sources (section 3.2.1).

    Parameters
    ----------
    graph : Graph
        The roads.
    sources : int or (sources,) int array
        Where the vehicle may be now.
    limit_s : float
        How long it may drive, in seconds.
    period : int
        Which row of the graph's travel times applies.

    Returns
    -------
    nodes : (n,) int array
        The reachable set, with the sources, in the order found.
    time_s : (n,) float array
        The shortest travel time to each, in seconds.
    """
    indptr, head, time_s, work = graph
    starts = np.array(sources, np.int32).ravel()
    return _search(indptr, head, time_s[period], starts, float(limit_s), *work)


@kernel()
def _search(
    indptr: np.ndarray,
    head: np.ndarray,
    time_s: np.ndarray,
    sources: np.ndarray,
    limit_s: float,
    *work_arrays: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Takes the workspace in pieces: passing a named tuple costs more than a small search does."""
    work = Workspace(*work_arrays)
    found = dijkstra(indptr, head, time_s, sources, limit_s, NO_GOAL, work)
    return found.copy(), work.cost[found]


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
    """Run Dijkstra's algorithm from several sources, up to a limit. Other kernels can call it.

    Parameters
    ----------
    indptr, head : int array
        The edges, as in `Graph`.
    weight : (edges,) float array
        Each edge's cost, 0 or more, in any unit.
    sources : (sources,) int array
        The nodes that cost 0.
    limit : float
        The highest cost that counts as reached, in the unit of `weight`.
    goal : int
        Stop as soon as this node's cost is final. `NO_GOAL` searches up to the limit.
    work : Workspace
        Afterwards it holds each node's cost, and the edge by which it was reached.

    Returns
    -------
    (n,) int array
        The nodes reached. It is a view of `work`, which the next search overwrites.
    """
    cost, via, found, heap_keys, heap_nodes = work
    if not limit >= 0:
        raise InputError("The limit of a search must be 0 or more.")
    for source in sources:
        if not 0 <= source < len(cost):
            raise InputError("A source is not a node. Nodes are numbered from 0 to n_nodes - 1.")

    for i in range(found[-1]):  # Forget the last search.
        cost[found[i]] = np.inf
    n_found = heap_size = 0
    for source in sources:
        if cost[source] > 0:  # Not a repeat.
            cost[source], via[source] = 0.0, NO_EDGE
            found[n_found] = source
            n_found += 1
            heap_size = push(heap_keys, heap_nodes, heap_size, 0.0, source)

    while heap_size and heap_nodes[0] != goal:
        so_far, node = heap_keys[0], unsigned(heap_nodes[0])
        heap_size = pop(heap_keys, heap_nodes, heap_size)
        if so_far > cost[node]:  # A cheaper way here was found after this one was queued.
            continue
        for edge in span(indptr, node):
            total, end = so_far + weight[edge], unsigned(head[edge])
            if total <= limit and total < cost[end]:
                if cost[end] == np.inf:
                    found[n_found] = end
                    n_found += 1
                cost[end], via[end] = total, edge
                heap_size = push(heap_keys, heap_nodes, heap_size, total, end)
    found[-1] = n_found
    return found[:n_found]
