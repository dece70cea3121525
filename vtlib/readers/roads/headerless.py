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
from vtlib.readers.cells import listed, to_floats, to_text
from vtlib.readers.coordinates import to_degrees
from vtlib.readers.roads.columns import RoadTable, to_shapes
from vtlib.readers.roads.tables import is_header, is_line, join, positions, to_ids


def unknown_columns(table: RoadTable) -> InputError:
    has = f"the columns {listed(table.header)}" if table.header else "no header"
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
    if edges.header:  # A first row of ids that are not numbers looks like a header.
        first = [pa.array([cell]) for cell in edges.header]
        columns = [
            pa.concat_arrays([a, to_text(b)]) for a, b in zip(first, edges.columns, strict=True)
        ]
        data = replace(edges, header=[], columns=columns, rows=np.r_[edges.rows[0] - 1, edges.rows])
    else:
        data = edges
    fits = []
    for at in range(min(len(data.columns) - 1, 2)):
        _, tail, head = join(nodes, to_ids(data.columns[at]), to_ids(data.columns[at + 1]), x, y)
        found = (tail >= 0) & (head >= 0)
        if (found & (tail != head)).mean() > 0.5 and (found[0] or not edges.header):
            span = np.median(np.hypot(x[tail] - x[head], y[tail] - y[head])[found])
            counts_rows = pc.count_distinct(to_text(data.columns[at])).as_py() == len(found)
            fits.append((counts_rows, span, at, tail[found], head[found], found))
    if not fits:
        raise unknown_columns(edges)
    _, _, at, tail, head, found = min(fits, key=lambda fit: fit[:3])
    lat, lon = to_degrees(x, y, crs or nodes.crs, nodes.label)
    straight_m = np.maximum(1000 * haversine_km(lat[tail], lon[tail], lat[head], lon[head]), 1)
    header = [*["edge"] * at, "u", "v"]
    for number, cells in enumerate(data.columns[at + 2 :], at + 3):
        name = _fitting_name(cells.filter(found), straight_m)
        if not name or name in header:
            dropped[f"{notes.UNUSED_COLUMN}number {number}"] += len(found)
        header.append(name)
    return replace(data, header=header)


def _fitting_name(cells: pa.Array, straight_m: np.ndarray) -> str:
    ratio = to_floats(cells) / straight_m
    for name, metres in (("length_m", 1), ("length_km", 1000)):
        low, usual = np.quantile(np.nan_to_num(metres * ratio), [0.1, 0.5])
        if low > 0.95 and usual < 1.5:
            return name
    return "geometry" if is_line(to_shapes(cells)).any() else ""
