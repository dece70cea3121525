"""Names for the columns of node and edge tables that have no header."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vtlib.core.roads import notes
from vtlib.core.roads.geo import haversine_km
from vtlib.errors import InputError
from vtlib.readers.cells import quoted, to_floats, to_text
from vtlib.readers.coordinates import to_degrees
from vtlib.readers.roads.road_table import RoadTable, to_shapes
from vtlib.readers.roads.tables import is_header, is_line, join, positions, to_ids

# A column holds lengths if nine in ten reach the first share of the distance between the edge's
# ends, and half stay under the second.
_LEAST_DETOUR, _USUAL_DETOUR = 0.95, 1.5


def unknown_columns(table: RoadTable) -> InputError:
    has = f"the columns {quoted(table.header)}" if table.header else "no header"
    return InputError(
        f"{table.label} has {has}. Name the columns id, lat and lon in a node table, "
        "and u and v (the ids at an edge's start and end) in an edge table."
    )


def named_nodes(nodes: RoadTable, crs: Any, dropped: Counter[str]) -> RoadTable:
    """An id and two coordinates. Among more columns, those are the two with fractions."""
    if is_header(nodes.header):
        return nodes
    values = [to_floats(cells) for cells in nodes.columns]
    pair = [i for i, v in enumerate(values) if (v % 1 > 0).any()] if len(values) != 3 else [1, 2]
    if nodes.header or len(pair) != 2 or len(values) < 3:
        raise unknown_columns(nodes)
    beyond_a_pole = [(np.abs(values[i]) > 90).any() for i in pair]
    if not crs and not any(beyond_a_pole):
        dropped[notes.TAKEN_LAT_FIRST] += len(nodes.rows)
    names = dict(zip(pair, "xy" if crs or beyond_a_pole[0] else "yx", strict=True))
    return replace(nodes, header=[names.get(i, "id") for i in range(len(values))])


def named_edges(edges: RoadTable, nodes: RoadTable, crs: Any, dropped: Counter[str]) -> RoadTable:
    """The ends come first, or after the edge's own id. Lengths and lines are known by their fit."""
    x, y = positions(nodes, crs)
    data = _with_header_as_row(edges) if edges.header else edges
    readings = []
    for at in range(min(len(data.columns) - 1, 2)):
        _, tail, head = join(nodes, to_ids(data.columns[at]), to_ids(data.columns[at + 1]), x, y)
        found = (tail >= 0) & (head >= 0)
        if (found & (tail != head)).mean() > 0.5 and (found[0] or not edges.header):
            span = np.median(np.hypot(x[tail] - x[head], y[tail] - y[head])[found])
            counts_rows = pc.count_distinct(to_text(data.columns[at])).as_py() == len(found)
            readings.append((counts_rows, span, at, tail[found], head[found], found))
    if not readings:
        raise unknown_columns(edges)
    # Nodes recur, unlike an edge's own id, and the true ends give the shortest edges.
    _, _, at, tail, head, found = min(readings, key=lambda reading: reading[:3])
    lat, lon = to_degrees(x, y, crs or nodes.crs, nodes.label)
    straight_m = np.maximum(1000 * haversine_km(lat[tail], lon[tail], lat[head], lon[head]), 1)
    header = [*["edge"] * at, "u", "v"]
    for number, cells in enumerate(data.columns[at + 2 :], at + 3):
        name = _fitting_name(cells.filter(found), straight_m)
        if not name or name in header:
            dropped[f"{notes.UNUSED_COLUMN}number {number}"] += len(found)
        header.append(name)
    return replace(data, header=header)


def _with_header_as_row(edges: RoadTable) -> RoadTable:
    """A first row of ids that are not numbers looks like a header."""
    columns = [
        pa.concat_arrays([pa.array([title]), to_text(cells)])
        for title, cells in zip(edges.header, edges.columns, strict=True)
    ]
    return replace(edges, header=[], columns=columns, rows=np.r_[edges.rows[0] - 1, edges.rows])


def _fitting_name(cells: pa.Array, straight_m: np.ndarray) -> str:
    """The name of a column of lengths or lines, and else none."""
    ratio = to_floats(cells) / straight_m
    for name, metres in (("length_m", 1), ("length_km", 1000)):
        low, usual = np.quantile(np.nan_to_num(metres * ratio), [0.1, 0.5])
        if low > _LEAST_DETOUR and usual < _USUAL_DETOUR:
            return name
    return "geometry" if is_line(to_shapes(cells)).any() else ""
