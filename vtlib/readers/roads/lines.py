"""Roads as lines alone. Their junctions are found where they end or share a point."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from vtlib.core.roads import notes
from vtlib.core.roads.geo import haversine_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import InputError
from vtlib.readers.cells import shown, to_text
from vtlib.readers.roads.access import open_to_cars
from vtlib.readers.roads.assemble import RawRoads, assemble, check_size, on_earth
from vtlib.readers.roads.junctions import same_place
from vtlib.readers.roads.road_table import SHAPE, RoadTable, to_shapes
from vtlib.readers.roads.tables import ends_of, is_line

_NEAR_ITS_NODE_KM = 0.05
_FEW_STRAY_ENDS = 0.05  # The share that may lie further from its node.


def from_lines(edges: RoadTable, label: str, crs: Any, dropped: Counter[str]) -> RoadNetwork:
    """The drive network of a table of lines, which may or may not name their ends."""
    cells = edges.get(SHAPE)
    assert cells is not None
    lines = to_shapes(cells)
    rows = np.flatnonzero(is_line(lines))
    if not len(rows):
        raise InputError(
            f"{edges.place(0)}: cannot read {shown(to_text(cells[:1])[0])} as a line, nor any "
            "other row. Write lines as LINESTRING (x y, x y), or give a node table beside them."
        )
    dropped[notes.NO_LINE] += len(lines) - len(rows)
    edges, lines = edges.take(rows), shapely.force_2d(lines[rows])
    in_parts = shapely.get_num_geometries(lines) > 1
    lines[in_parts] = shapely.line_merge(lines[in_parts], directed=True)
    xy, row = shapely.get_coordinates(lines, return_index=True)
    lat, lon = on_earth(
        xy[:, 0], xy[:, 1], crs or edges.crs, label, lambda i: f"{edges.place(row[i])}: a point"
    )
    lines = shapely.set_coordinates(lines, np.c_[lon, lat])
    raw = _between_named_ends(edges, lines, label)
    raw = raw or _cut_at_junctions(edges, lines, label, dropped)
    check_size(label, len(raw.ids))
    return assemble(raw, dropped)


def _between_named_ends(edges: RoadTable, lines: np.ndarray, label: str) -> RawRoads | None:
    """The network that the ids of the ends describe, if the lines bear them out.

    Columns named from and to may hold house numbers or cross streets just as well.
    """
    if (named := ends_of(edges)) is None:
        return None
    both_ends = pa.concat_arrays([named.start, named.end]).to_numpy(zero_copy_only=False)
    node, ids = pd.factorize(both_ends, sort=True)
    node = node.reshape(2, -1)
    xy, row = shapely.get_coordinates(lines, return_index=True)
    _, offset, count = np.unique(row, return_index=True, return_counts=True)
    # As complex numbers, points can be compared in one step.
    tips = xy[np.r_[offset, offset + count - 1]] @ [1, 1j]
    places, place = np.unique(tips, return_inverse=True)
    place = _in_the_order_of_the_ids(node, place.reshape(2, -1), len(places))
    at_node = places[_commonest_place(node, place, len(places))]
    expected, drawn = at_node[node], places[place]
    off_km = haversine_km(expected.imag, expected.real, drawn.imag, drawn.real)
    if "" in ids or np.mean(off_km > _NEAR_ITS_NODE_KM) > _FEW_STRAY_ENDS:
        return None
    edges = edges.with_column("geometry", pa.array(shapely.to_wkb(lines)))
    street = np.arange(len(lines)) if named.undirected else None
    x, y = at_node.real, at_node.imag
    return RawRoads(label, list(ids), x, y, node[0], node[1], edges, "lines", street)


def _in_the_order_of_the_ids(node: np.ndarray, place: np.ndarray, n_places: int) -> np.ndarray:
    """Turn the lines that are drawn from their end, as the other lines at their nodes show.

    `node` and `place` have the shape (2, n_lines): a row for the starts, and one for the ends.
    """
    pairs = (node * n_places + np.stack([place, place[::-1]])).ravel()
    _, pair, n_lines = np.unique(pairs, return_inverse=True, return_counts=True)
    as_drawn, turned = n_lines[pair].reshape(2, 2, -1).sum(axis=1)
    return np.where(turned > as_drawn, place[::-1], place)


def _commonest_place(node: np.ndarray, place: np.ndarray, n_places: int) -> np.ndarray:
    """For each node, the place at which most of its lines end."""
    pairs, n_lines = np.unique(node * n_places + place, return_counts=True)
    nodes, places = np.divmod(pairs[np.argsort(-n_lines, kind="stable")], n_places)
    return places[np.unique(nodes, return_index=True)[1]]


def _cut_at_junctions(
    edges: RoadTable, lines: np.ndarray, label: str, dropped: Counter[str]
) -> RawRoads:
    """The network of lines that meet where they share a point."""
    rows = open_to_cars(edges, dropped, raw_ways=True)  # First, or footpaths would cut streets.
    parts, row = shapely.get_parts(lines[rows], return_index=True)
    xy, part = shapely.get_coordinates(parts, return_index=True)
    point = same_place(xy[:, 1], xy[:, 0], _is_end(part))
    moves = np.r_[True, (point[1:] != point[:-1]) | (part[1:] != part[:-1])]
    point, part = point[moves], part[moves]
    segments = np.flatnonzero(part[1:] == part[:-1])
    dropped["lines under a metre long"] += len(parts) - len(np.unique(part[segments]))
    if not len(segments):
        raise InputError(f"{label} has no line over a metre long. Check its coordinate system.")

    # Neighbours are counted, not lines: a street's two directions share all their points.
    start, end = point[segments], point[segments + 1]
    neighbours = np.unique(np.r_[start << 32 | end, end << 32 | start])
    is_junction = np.bincount(neighbours >> 32, minlength=len(xy)) > 2
    is_junction[point[_is_end(part)]] = True

    # An edge is the segments from one junction to the next.
    opens, closes = is_junction[start], is_junction[end]
    edge, after = np.cumsum(opens) - 1, np.flatnonzero(closes) + 1
    points = xy[np.insert(start, after, end[closes])]
    pieces = shapely.linestrings(points, indices=np.insert(edge, after, edge[closes]))
    nodes, ends = np.unique(np.r_[start[opens], end[closes]], return_inverse=True)
    tail, head = ends.reshape(2, -1)
    names = np.argsort(np.lexsort(xy[nodes].T[::-1])).astype(str).tolist()  # From west to east.
    edges = edges.take(rows[row[part[segments[opens]]]])
    # A stated length is the whole line's, and GIS programs give it in the map's own units.
    edges = edges.with_column("length", pa.nulls(len(pieces), pa.float64()))
    edges = edges.with_column("geometry", pa.array(shapely.to_wkb(pieces)))
    street = np.rint(1e7 * shapely.length(pieces))  # The same for a street's two directions.
    return RawRoads(label, names, xy[nodes, 0], xy[nodes, 1], tail, head, edges, "ways", street)


def _is_end(part: np.ndarray) -> np.ndarray:
    """Which points are the first or last of their line, given the line of each."""
    new = part[1:] != part[:-1]
    return np.r_[True, new] | np.r_[new, True]
