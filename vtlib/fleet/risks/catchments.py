"""From which homes would a driver have come this way? An attack on `probe` that knows its cells.

A piece that begins at the border of a cell shows the road by which its driver left. Drivers take
quick routes, so only part of the cell leaves by that road: its catchment. Pieces by other roads
narrow the part down. The same holds, backwards, for a piece that ends at a border.
"""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import grown, offsets_of, owners
from vtlib.algorithms.reachable_sets import NO_EDGE, NO_GOAL, Workspace, dijkstra
from vtlib.compiled import kernel
from vtlib.core.roads.search import workspace
from vtlib.defences.probe import Probe, road_users_of

# How well a home explains a piece is told by two times at the speed limits, in these classes: the
# detour that the piece would be, and the driving before it that could have been sent and was not.
DETOURS_S, UNSENT_S = (1.0, 5.0, 12.0, 25.0, 45.0), (8.0, 16.0, 30.0, 50.0, 80.0, 120.0)
IN_OWN_CELL = len(DETOURS_S) * len(UNSENT_S)  # The class of a piece that is in the home's cell.
N_CLASSES = IN_OWN_CELL + 1
CROSSING_S_PER_KM = 80.0  # Of a cell's diagonal: long enough to drive out of it.


class _Graph(NamedTuple):
    """The roads in one direction, with each node's cell and whether `probe` reports there."""

    indptr: np.ndarray
    head: np.ndarray
    tail: np.ndarray
    time_s: np.ndarray
    cell: np.ndarray
    is_busy: np.ndarray


def catchments(
    probe: Probe, homes: np.ndarray, first: np.ndarray, last: np.ndarray, *, arriving: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pieces that could begin a trip from each home or, if `arriving`, end one there.

    Parameters
    ----------
    probe : Probe
        Fitted.
    homes : (homes,) int array
        The nodes to try.
    first, last : (pieces,) int array
        The nodes at which the pieces begin and end.

    Returns
    -------
    offsets, piece, fit
        Ragged rows, one for each home: its pieces, and the class of each, below `N_CLASSES`.
    """
    roads, work = probe.roads, workspace(probe.roads)
    cell = probe.cells.of(roads.lat, roads.lon)
    is_busy = road_users_of(probe.history) >= probe.min_vehicles
    matrix, outer, inner = roads.matrix(roads.time_s), first, last
    if arriving:
        matrix, outer, inner = matrix.T.tocsr(), last, first
    indptr = matrix.indptr.astype(np.int64)
    edges = indptr, matrix.indices.astype(np.int32), owners(indptr), matrix.data
    graph = _Graph(*edges, cell, is_busy)

    diagonal_km = np.array(
        [np.hypot(*np.ptp(own, axis=0)) for own in probe.cells.junctions_by_cell()]
    )
    limit_s = CROSSING_S_PER_KM * diagonal_km[cell[homes]] + UNSENT_S[-1] + probe.piece_s
    piece_s = _drives_s(graph, outer, inner, 2 * probe.piece_s, work)
    by_outer = offsets_of(np.bincount(outer, minlength=roads.n_nodes)), np.argsort(outer)
    return _scan(graph, homes, limit_s, *by_outer, inner, piece_s, work)


@kernel()
def _drives_s(
    graph: _Graph, starts: np.ndarray, ends: np.ndarray, limit_s: float, work: Workspace
) -> np.ndarray:
    """The quickest drive from each start to its end. Beyond the limit it is infinite."""
    found_s, searched = np.empty(len(starts)), -1
    for i in np.argsort(starts):
        if starts[i] != searched:
            searched = starts[i]
            dijkstra(
                graph.indptr, graph.head, graph.time_s, starts[i : i + 1], limit_s, NO_GOAL, work
            )
        found_s[i] = work.cost[ends[i]]
    return found_s


@kernel()
def _scan(
    graph: _Graph,
    homes: np.ndarray,
    limit_s: np.ndarray,
    outer_offsets: np.ndarray,
    by_outer: np.ndarray,
    inner: np.ndarray,
    piece_s: np.ndarray,
    work: Workspace,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grow the tree of quickest routes from each home, and class the pieces that open on it."""
    indptr, head, tail, time_s, cell, is_busy = graph
    detours_s, unsent_classes_s = np.array(DETOURS_S), np.array(UNSENT_S)
    offsets, count = np.zeros(len(homes) + 1, np.int64), 0
    pieces, fits, unsent_s = np.empty(0, np.int32), np.empty(0, np.int8), np.zeros(len(cell))
    for i, home in enumerate(homes):
        reached = dijkstra(indptr, head, time_s, homes[i : i + 1], limit_s[i], NO_GOAL, work)
        for node in reached[np.argsort(work.cost[reached])]:
            edge, is_inside = work.via[node], cell[node] == cell[home]
            unsent_s[node] = 0.0 if edge == NO_EDGE else unsent_s[tail[edge]]
            if is_busy[node] and not is_inside:
                unsent_s[node] += time_s[edge]
            if unsent_s[node] > UNSENT_S[-1]:
                continue
            for piece in by_outer[outer_offsets[node] : outer_offsets[node + 1]]:
                detour_s = work.cost[node] + piece_s[piece] - work.cost[inner[piece]]
                if is_inside:
                    fit = IN_OWN_CELL
                elif np.isfinite(detour_s) and detour_s <= DETOURS_S[-1]:
                    fit = len(DETOURS_S) * np.searchsorted(unsent_classes_s, unsent_s[node])
                    fit += np.searchsorted(detours_s, detour_s)
                else:
                    continue
                pieces, fits = grown(pieces, count + 1), grown(fits, count + 1)
                pieces[count], fits[count] = piece, fit
                count += 1
        offsets[i + 1] = count
    return offsets, pieces[:count], fits[:count]
