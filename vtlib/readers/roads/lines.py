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
from vtlib.readers.roads.assemble import RawRoads, assemble, check_size, on_earth
from vtlib.readers.roads.columns import SHAPE, RoadTable, open_to_cars, to_shapes, with_osm_tags
from vtlib.readers.roads.junctions import same_place
from vtlib.readers.roads.tables import ends_of, is_line

_NEAR_ITS_NODE_KM = 0.05


def from_lines(edges: RoadTable, label: str, crs: Any, dropped: Counter[str]) -> RoadNetwork:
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
    edges, lines = with_osm_tags(edges.take(rows)), shapely.force_2d(lines[rows])
    in_parts = shapely.get_num_geometries(lines) > 1
    lines[in_parts] = shapely.line_merge(lines[in_parts], directed=True)
    xy, row = shapely.get_coordinates(lines, return_index=True)
    lat, lon = on_earth(
        xy[:, 0], xy[:, 1], crs or edges.crs, label, lambda i: f"{edges.place(row[i])}: a point"
    )
    lines = shapely.set_coordinates(lines, np.c_[lon, lat])
    raw = _between_named_ends(edges, lines, label) or _cut_at_junctions(
        edges, lines, label, dropped
    )
    check_size(label, len(raw.ids))
    return assemble(raw, dropped)


def _between_named_ends(edges: RoadTable, lines: np.ndarray, label: str) -> RawRoads | None:
    """The network that the ids of the ends describe, if the lines bear them out.

    Columns named from and to may hold house numbers or cross streets just as well.
    """
    if (named := ends_of(edges)) is None:
        return None
    node, ids = pd.factorize(pa.concat_arrays(named[:2]).to_numpy(zero_copy_only=False), sort=True)
    node = node.reshape(2, -1)
    xy, row = shapely.get_coordinates(lines, return_index=True)
    first, count = np.unique(row, return_index=True, return_counts=True)[1:]
    places, at = np.unique(xy[np.r_[first, first + count - 1]] @ [1, 1j], return_inverse=True)
    at = at.reshape(2, -1)
    # A line may be drawn from either end. A node is where most of its lines have one.
    pairs = (node * len(places) + np.stack([at, at[::-1]])).ravel()
    _, pair, n_lines = np.unique(pairs, return_inverse=True, return_counts=True)
    as_drawn, turned = n_lines[pair].reshape(2, 2, -1).sum(axis=1)
    at = np.where(turned > as_drawn, at[::-1], at)
    pairs, n_lines = np.unique(node * len(places) + at, return_counts=True)
    pairs = pairs[np.argsort(-n_lines, kind="stable")]
    where = places[pairs[np.unique(pairs // len(places), return_index=True)[1]] % len(places)]
    off_km = haversine_km(where.imag[node], where.real[node], places.imag[at], places.real[at])
    if "" in ids or np.mean(off_km > _NEAR_ITS_NODE_KM) > 0.05:
        return None
    edges = edges.with_column("geometry", pa.array(shapely.to_wkb(lines)))
    street = np.arange(len(lines)) if named[2] else None
    return RawRoads(
        label, list(ids), where.real, where.imag, node[0], node[1], edges, "lines", street=street
    )


def _cut_at_junctions(
    edges: RoadTable, lines: np.ndarray, label: str, dropped: Counter[str]
) -> RawRoads:
    rows = open_to_cars(edges, dropped, raw_ways=True)  # First, or footpaths would cut streets.
    parts, row = shapely.get_parts(lines[rows], return_index=True)
    xy, part = shapely.get_coordinates(parts, return_index=True)
    point = same_place(xy[:, 1], xy[:, 0], _is_end(part))
    moves = np.r_[True, (point[1:] != point[:-1]) | (part[1:] != part[:-1])]
    point, part = point[moves], part[moves]
    steps = np.flatnonzero(part[1:] == part[:-1])
    dropped["lines under a metre long"] += len(parts) - len(np.unique(part[steps]))
    if not len(steps):
        raise InputError(f"{label} has no line over a metre long. Check its coordinate system.")
    # Neighbours are counted, not lines: a street's two directions share all their points.
    a, b = point[steps], point[steps + 1]
    n_neighbours = np.bincount(np.unique(np.r_[a << 32 | b, b << 32 | a]) >> 32, minlength=len(xy))
    is_junction = n_neighbours > 2
    is_junction[point[_is_end(part)]] = True

    starts, stops = is_junction[a], is_junction[b]
    edge, after = np.cumsum(starts) - 1, np.flatnonzero(stops) + 1
    pieces = shapely.linestrings(
        xy[np.insert(a, after, b[stops])], indices=np.insert(edge, after, edge[stops])
    )
    nodes, ends = np.unique(np.r_[a[starts], b[stops]], return_inverse=True)
    tail, head = ends.reshape(2, -1)
    names = np.argsort(np.lexsort(xy[nodes].T[::-1])).astype(str).tolist()
    edges = edges.take(rows[row[part[steps[starts]]]])
    # A stated length is the whole line's, and GIS programs give it in the map's own units.
    edges = edges.with_column("length", pa.nulls(len(pieces), pa.float64()))
    edges = edges.with_column("geometry", pa.array(shapely.to_wkb(pieces)))
    street = np.rint(1e7 * shapely.length(pieces))
    return RawRoads(label, names, xy[nodes, 0], xy[nodes, 1], tail, head, edges, "ways", street)


def _is_end(part: np.ndarray) -> np.ndarray:
    new = part[1:] != part[:-1]
    return np.r_[True, new] | np.r_[new, True]
