"""Edges as short straight pieces on the plane: where a point of an edge is, and what is near.

A *place* on the roads is an edge's number plus the share of that edge which lies behind.
"""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.compiled import kernel
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.network import RoadNetwork, split_edges

NEAR_M = 150.0  # A point farther than this from every edge is off the network.
PIECE_M = 200.0  # The longest piece.
CELL_M = 100.0  # The side of a cell of the index.
SAME_STREET_M = 1.0  # Opposite edges that are drawn this close together are one street.
ROWS = 1 << 24  # A cell's key is its column times this, plus its row.
_DISTANCES = 256  # A distance from a cell's middle is stored as a byte of metres.


class Pieces(NamedTuple):
    """Pieces in order of edge and then of driving."""

    start_m: np.ndarray  # (pieces, 2)
    along_m: np.ndarray  # (pieces, 2), from start to end.
    edge: np.ndarray
    place: np.ndarray  # Where the piece starts.
    share: np.ndarray  # Of its edge's length.


class Grid(NamedTuple):
    """For each square cell, the pieces within `NEAR_M` of it, nearest to its middle first."""

    cells: np.ndarray  # Their keys, sorted.
    offsets: np.ndarray  # Each cell's entries in the next two.
    piece: np.ndarray
    from_middle_m: np.ndarray  # Rounded down.


def cut_into_pieces(roads: RoadNetwork) -> Pieces:
    """Cut edges at their bends into straight segments, and those into pieces of equal length."""
    bends_km = to_plane_km(roads.centre, roads.bends[:, 0], roads.bends[:, 1])
    start_m, end_m, segment_edge = split_edges(
        1000 * roads.xy_km, roads.tail, roads.head, roads.bend_offsets, 1000 * bends_km
    )
    n_pieces = np.maximum(np.ceil(np.hypot(*(end_m - start_m).T) / PIECE_M), 1).astype(int)
    first_piece = offsets_of(n_pieces)
    segment = owners(first_piece)
    pieces_before = np.arange(len(segment)) - first_piece[segment]
    along_m = ((end_m - start_m) / n_pieces[:, None])[segment]
    start_m = start_m[segment] + along_m * pieces_before[:, None]

    edge = segment_edge[segment]
    length_m = np.hypot(*along_m.T) + 1e-3  # An edge can join two nodes at one point.
    share = length_m / np.bincount(edge, length_m)[edge]
    shares_before = np.cumsum(share) - share
    place = edge + shares_before - shares_before[np.searchsorted(edge, edge)]
    return Pieces(start_m, along_m, edge, place, share)


def position_km(pieces: Pieces, place: np.ndarray) -> np.ndarray:
    """The point on the plane at each place, as (..., 2)."""
    piece = np.searchsorted(pieces.place, place, side="right") - 1
    part = (place - pieces.place[piece]) / pieces.share[piece]
    start_m, along_m = pieces.start_m.take(piece, axis=0), pieces.along_m.take(piece, axis=0)
    return (start_m + along_m * part[..., None]) / 1000


def twins(roads: RoadNetwork, pieces: Pieces) -> np.ndarray:
    """For each edge, the other direction of the same street, or else the edge itself."""
    edges = np.arange(roads.n_edges)
    back = roads.matrix(edges + 1.0)[roads.head, roads.tail].astype(np.int64) - 1  # -1 if none.
    at_km = position_km(pieces, edges[:, None] + [0.25, 0.5, 0.75])
    same = (np.abs(at_km - at_km[back, ::-1]) <= SAME_STREET_M / 1000).all(axis=(1, 2))
    return np.where(same & (back >= 0), back, edges)


def tiles_of(xy_m: np.ndarray, size_m: float) -> np.ndarray:
    """The square tile of each point, as one number."""
    column, row = np.floor(xy_m / size_m).astype(np.int64).T
    return column * ROWS + row


def pieces_near(pieces: Pieces, tiles: np.ndarray, size_m: float) -> np.ndarray:
    """Which pieces start in one of these tiles, or in one that touches it."""
    around = [column * ROWS + row for column in (-1, 0, 1) for row in (-1, 0, 1)]
    return np.isin(tiles_of(pieces.start_m, size_m), np.unique(tiles)[:, None] + around)


def make_grid(pieces: Pieces, chosen: np.ndarray) -> Grid:
    """An index of the pieces marked in `chosen`."""
    keys, piece = _entries(pieces.start_m, pieces.along_m, np.flatnonzero(chosen))
    order = np.argsort(keys, kind="stable")
    cell, from_middle_m = np.divmod(keys[order], _DISTANCES)
    first = np.flatnonzero(np.diff(cell, prepend=cell[:1] - 1))
    return Grid(cell[first], np.r_[first, len(cell)], piece[order], from_middle_m.astype(np.uint8))


@kernel(inline="always")
def project(
    start_m: np.ndarray, along_m: np.ndarray, piece: int, x_m: float, y_m: float
) -> tuple[float, float]:
    """The squared distance to a piece, and the share of the piece at which it is least."""
    dx, dy = x_m - start_m[piece, 0], y_m - start_m[piece, 1]
    ax, ay = along_m[piece, 0], along_m[piece, 1]
    part = min(max((dx * ax + dy * ay) / (ax * ax + ay * ay + 1e-9), 0.0), 1.0)
    return (dx - part * ax) ** 2 + (dy - part * ay) ** 2, part


@kernel()
def _entries(
    start_m: np.ndarray, along_m: np.ndarray, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of a piece and a cell near it. A key holds the cell, and then their distance."""
    reach_m = NEAR_M + CELL_M / np.sqrt(2)
    room = len(chosen) * int((2 * reach_m + PIECE_M) / CELL_M + 1) ** 2
    keys, pieces, size = np.empty(room, np.int64), np.empty(room, np.uint32), 0
    for piece in chosen:
        x_m, y_m = start_m[piece, 0], start_m[piece, 1]
        for column in _cells_between(x_m, x_m + along_m[piece, 0]):
            for row in _cells_between(y_m, y_m + along_m[piece, 1]):
                middle_x, middle_y = (column + 0.5) * CELL_M, (row + 0.5) * CELL_M
                apart_m = np.sqrt(project(start_m, along_m, piece, middle_x, middle_y)[0])
                if apart_m <= reach_m:
                    keys[size] = (column * ROWS + row) * _DISTANCES + int(apart_m)
                    pieces[size] = piece
                    size += 1
    return keys[:size], pieces[:size]


@kernel(inline="always")
def _cells_between(a_m: float, b_m: float) -> range:
    """The columns, or the rows, of the cells within `NEAR_M` of an interval."""
    low = np.floor((min(a_m, b_m) - NEAR_M) / CELL_M)
    high = np.floor((max(a_m, b_m) + NEAR_M) / CELL_M)
    return range(int(low), int(high) + 1)


@kernel(inline="always")
def entries_around(
    cells: np.ndarray, offsets: np.ndarray, x_m: float, y_m: float, cell: int
) -> tuple[int, int, float, int]:
    """A point's range of a grid's entries, its distance from its cell's middle, and that cell.

    `cell` is a guess, such as the last answer.
    """
    column, row = np.floor(x_m / CELL_M), np.floor(y_m / CELL_M)
    key = np.int64(column) * ROWS + np.int64(row)
    if cell >= len(cells) or cells[cell] != key:
        cell, size = 0, len(cells)  # A binary search without branches.
        while size > 1:
            half = size // 2
            cell, size = cell + half * (cells[cell + half] <= key), size - half
        if not size or cells[cell] != key:
            return 0, 0, 0.0, cell
    aside_m = np.sqrt((x_m - (column + 0.5) * CELL_M) ** 2 + (y_m - (row + 0.5) * CELL_M) ** 2)
    return offsets[cell], offsets[cell + 1], aside_m, cell


@kernel()
def distance_m(pieces: Pieces, grid: Grid, xy_m: np.ndarray, enough_m: float) -> np.ndarray:
    """From each point to the nearest edge, or to any within `enough_m`. Infinite over `NEAR_M`."""
    start_m, along_m = pieces.start_m, pieces.along_m
    cells, offsets, piece, from_middle_m = grid
    found_m, cell = np.empty(len(xy_m)), 0
    for i in range(len(xy_m)):
        x_m, y_m, best_m = xy_m[i, 0], xy_m[i, 1], np.inf
        first, end, aside_m, cell = entries_around(cells, offsets, x_m, y_m, cell)
        for k in range(first, end):
            at_least_m = from_middle_m[k] - aside_m  # For this piece and all later ones.
            if best_m <= max(enough_m, at_least_m):
                break
            best_m = min(best_m, np.sqrt(project(start_m, along_m, piece[k], x_m, y_m)[0]))
        found_m[i] = best_m if best_m <= NEAR_M else np.inf
    return found_m
