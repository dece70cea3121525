"""Edges as short straight pieces on the plane: where a point of an edge is, and what is near."""

from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.ragged import offsets_of, owners
from vtlib.roads.geo import to_plane_km
from vtlib.roads.network import RoadNetwork, split_edges

NEAR_M = 150.0  # A point farther than this from every edge is off the network.
CELL_M = 100.0


class Pieces(NamedTuple):
    """Pieces in order of edge and then of driving, with a grid over them."""

    start_m: np.ndarray  # (pieces, 2)
    along_m: np.ndarray  # (pieces, 2), from start to end.
    edge: np.ndarray
    place: np.ndarray  # Where the piece starts: its edge's number plus the share of it driven.
    share: np.ndarray  # Of its edge's length.
    cells: np.ndarray  # The sorted keys of the grid cells that are near some piece.
    cell_offsets: np.ndarray
    cell_pieces: np.ndarray


def _key(column: np.ndarray, row: np.ndarray) -> np.ndarray:
    return column.astype(np.int64) * (1 << 24) + row.astype(np.int64)


def cut_into_pieces(roads: RoadNetwork) -> Pieces:
    bends_km = to_plane_km(roads.centre, roads.bends[:, 0], roads.bends[:, 1])
    start, end, edge = split_edges(
        1000 * roads.xy_km, roads.tail, roads.head, roads.bend_offsets, 1000 * bends_km
    )
    parts = np.maximum(np.ceil(np.hypot(*(end - start).T) / (2 * CELL_M)), 1).astype(int)
    first = offsets_of(parts)
    whole = owners(first)
    along = ((end - start) / parts[:, None])[whole]
    start = start[whole] + along * (np.arange(len(whole)) - first[whole])[:, None]
    edge = edge[whole]
    length = np.hypot(*along.T) + 1e-3
    share = length / np.bincount(edge, length)[edge]
    before = np.cumsum(share) - share
    place = edge + before - before[np.searchsorted(edge, edge)]

    low = np.floor((np.minimum(start, start + along) - NEAR_M) / CELL_M).astype(np.int32)
    span = np.floor((np.maximum(start, start + along) + NEAR_M) / CELL_M).astype(np.int32) - low + 1
    first = offsets_of(span.prod(axis=1))
    piece = owners(first)
    column, row = np.divmod(np.arange(len(piece)) - first[piece], span[piece, 1])
    keys = _key(low[piece, 0] + column, low[piece, 1] + row)
    cells, counts = np.unique(keys, return_counts=True)
    members = piece[np.argsort(keys, kind="stable")]
    return Pieces(start, along, edge, place, share, cells, offsets_of(counts), members)


def tiles_of(xy_m: np.ndarray, size_m: float) -> np.ndarray:
    """The square tile of each point, as one number."""
    return _key(*np.floor(xy_m / size_m).T)


def pieces_near(pieces: Pieces, tiles: np.ndarray, size_m: float) -> np.ndarray:
    """Which pieces start in one of these tiles, or in one that touches it."""
    around = _key(*np.mgrid[-1:2, -1:2].reshape(2, -1))
    return np.isin(tiles_of(pieces.start_m, size_m), tiles[:, None] + around)


def position_km(pieces: Pieces, place: np.ndarray) -> np.ndarray:
    """The point at each `place`: an edge's number plus the share of it driven, below 1."""
    piece = np.searchsorted(pieces.place, place, side="right") - 1
    part = (place - pieces.place[piece]) / pieces.share[piece]
    return (pieces.start_m[piece] + pieces.along_m[piece] * part[:, None]) / 1000


@kernel(inline="always")
def pieces_around(pieces: Pieces, x_m: float, y_m: float) -> np.ndarray:
    """Every piece within `NEAR_M` of the point, and some beyond, in order of edge."""
    key = np.int64(np.floor(x_m / CELL_M)) * (1 << 24) + np.int64(np.floor(y_m / CELL_M))
    cell = np.searchsorted(pieces.cells, key)
    if cell == len(pieces.cells) or pieces.cells[cell] != key:
        return pieces.cell_pieces[:0]
    return pieces.cell_pieces[pieces.cell_offsets[cell] : pieces.cell_offsets[cell + 1]]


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
def on_network(pieces: Pieces, xy_m: np.ndarray) -> np.ndarray:
    """Which points lie within `NEAR_M` of an edge."""
    near = np.zeros(len(xy_m), np.bool_)
    start_m, along_m = pieces.start_m, pieces.along_m
    for i in range(len(xy_m)):
        for piece in pieces_around(pieces, xy_m[i, 0], xy_m[i, 1]):
            if project(start_m, along_m, piece, xy_m[i, 0], xy_m[i, 1])[0] <= NEAR_M**2:
                near[i] = True
                break
    return near
