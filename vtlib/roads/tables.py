"""Roads from a node table and an edge table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vtlib.errors import InputError
from vtlib.io.archives import Member
from vtlib.io.cells import (
    LAT_NAMES,
    LON_NAMES,
    X_NAMES,
    Y_NAMES,
    find_column,
    flags,
    listed,
    plain,
    shown,
    to_floats,
    to_pairs,
    to_text,
)
from vtlib.io.formats import read_tables
from vtlib.io.table import Table
from vtlib.roads.assemble import RawRoads, assemble, check_size
from vtlib.roads.network import RoadNetwork

_ID = ("nodeid", "node", "id", "osmid", "nid", "vertex", "vertexid", "index", "")
_TAIL = ("u", "source", "from", "fromnode", "fromnodeid", "fromid", "snode", "startnode", "tail")
_HEAD = ("v", "target", "to", "tonode", "tonodeid", "toid", "enode", "endnode", "head")
_SHAPE = ("geometry", "wkt", "geom")
_ATTRIBUTES = {
    "length": ("length", "lengthm", "distance", "distancem"),
    "speed_kph": ("speedkph", "speedkmh"),
    "maxspeed": ("maxspeed", "speedlimit", "speed"),
    "highway": ("highway",),
    "oneway": ("oneway",),
    "geometry": _SHAPE,
}
_EDGES_PER_NODE = 8


@dataclass(frozen=True)
class RoadTable:
    """A node or edge table held whole, less its blank rows."""

    source: Table
    header: list[str]
    columns: list[pa.Array]
    rows: np.ndarray  # As the user's editor numbers them.

    @property
    def has_edges(self) -> bool:
        return _names_edges(self.header)

    def get(self, names: Sequence[str]) -> pa.Array | None:
        found = find_column(self.header, names)
        return None if found is None else self.columns[found]

    def place(self, index: int) -> str:
        return f"{self.source.label}, {self.source.row_word} {self.rows[index]}"


def _names_edges(row: Sequence[str]) -> bool:
    return find_column(row, _TAIL) is not None and find_column(row, _HEAD) is not None


def _names_nodes(row: Sequence[str]) -> bool:
    has = [find_column(row, n) is not None for n in (LAT_NAMES + Y_NAMES, LON_NAMES + X_NAMES)]
    return all(has) or (find_column(row, _SHAPE) is not None and len(row) > 1)


def _is_header(row: Sequence[str]) -> bool:
    return _names_edges(row) or _names_nodes(row)


def read_road_tables(member: Member) -> list[RoadTable]:
    """The node and edge tables in a file, known by their columns."""
    found = []
    for table in read_tables(member, _is_header):
        if table.header is not None and _is_header(table.header):
            found.append(_whole(table, table.header))
        elif any(word in member.stem.lower() for word in ("node", "edge")):
            has = "no header" if table.header is None else f"the columns {listed(table.header)}"
            raise InputError(
                f"{table.label} has {has}. Name the columns id, lat and lon in a node table, "
                "and u and v (the ids at an edge's start and end) in an edge table."
            )
    return found


def _whole(table: Table, header: list[str]) -> RoadTable:
    parts, rows, n_rows = [], [], 0
    per_node = _EDGES_PER_NODE if _names_edges(header) else 1
    for chunk in table.chunks:
        if chunk.overlong:
            raise InputError(
                f"{table.place(chunk, chunk.overlong[0])} has more cells than the header's "
                f"{len(header)}. Put quotes around a cell that holds the separator."
            )
        filled = np.flatnonzero(~chunk.blank_rows())
        parts.append([column.take(filled) for column in chunk.columns])
        rows.append(chunk.first_row + filled)
        n_rows += len(filled)
        check_size(table.label, n_rows // per_node)
    if not n_rows:
        raise InputError(f"{table.label} has no rows under its header. Export it again.")
    columns = [pa.concat_arrays(pieces) for pieces in zip(*parts, strict=True)]
    # Tables that were joined end to end repeat their header.
    again = [flags(pc.equal(to_text(c), name)) for c, name in zip(columns, header, strict=True)]
    data = np.flatnonzero(~np.logical_and.reduce(again))
    return RoadTable(table, header, [c.take(data) for c in columns], np.concatenate(rows)[data])


def from_tables(nodes: RoadTable, edges: RoadTable, label: str, crs: Any) -> RoadNetwork:
    x, y, crs = _positions(nodes, crs or nodes.source.crs)
    starts, ends = _ids(edges.get(_TAIL)), _ids(edges.get(_HEAD))
    ids, tail, head = _join(nodes, starts, ends, x, y)
    unknown = np.flatnonzero((tail < 0) | (head < 0))
    if len(unknown) > len(tail) / 2:
        name = starts[unknown[0]] if tail[unknown[0]] < 0 else ends[unknown[0]]
        raise InputError(
            f"{edges.place(unknown[0])}: {nodes.source.label} has no node {shown(name)}, nor the "
            "nodes of most other edges. Give it a column id with the ids that the edges use."
        )
    first = pc.index_in(ids, ids).to_numpy()
    for row in np.flatnonzero((x != x[first]) | (y != y[first]))[:1]:
        raise InputError(
            f"{nodes.place(row)}: node {shown(ids[row])} is listed twice, at different places. "
            "Give each node its own id."
        )
    unique = first == np.arange(len(ids))
    dropped = Counter(
        {"edges to a node that is not listed": len(unknown), "repeated nodes": int((~unique).sum())}
    )
    known, number = np.flatnonzero((tail >= 0) & (head >= 0)), np.cumsum(unique) - 1
    attributes = {
        name: cells.take(known)
        for name, names in _ATTRIBUTES.items()
        if (cells := edges.get(names)) is not None
    }
    limit = find_column(edges.header, _ATTRIBUTES["maxspeed"])
    if limit is not None and "mph" in edges.header[limit].lower():
        bare = to_text(attributes["maxspeed"])
        attributes["maxspeed"] = pc.replace_substring_regex(bare, r"(\d)$", r"\1 mph")
    names = ids.filter(unique).to_pylist()
    tail, head = number[tail[known]], number[head[known]]
    raw = RawRoads(label, names, x[unique], y[unique], tail, head, attributes, crs=crs)
    return assemble(raw, dropped)


def _ids(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(to_text(cells), r"^(\d+)\.0$", r"\1")


def _positions(nodes: RoadTable, crs: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """Each node's x and y, and their system. A projected table may have degrees as well."""
    degrees, plane = (LON_NAMES, LAT_NAMES), (X_NAMES, Y_NAMES)
    for names in (plane, degrees) if crs else (degrees, plane):
        xs, ys = map(nodes.get, names)
        if xs is not None and ys is not None:
            x, y = to_floats(xs), to_floats(ys)
            break
    else:
        xs = ys = nodes.get(_SHAPE)
        if xs is None:
            raise InputError(f"{nodes.source.label}: name its coordinates lat and lon, or x and y.")
        x, y = to_pairs(xs)
    for row in np.flatnonzero(np.isnan(x + y))[:1]:
        cells: pa.Array = xs if np.isnan(x[row]) else ys
        raise InputError(
            f"{nodes.place(row)}: cannot read {shown(cells[row])} as a "
            "coordinate. Give every node its position as decimal numbers."
        )
    return x, y, crs


def _join(
    nodes: RoadTable, starts: pa.Array, ends: pa.Array, x: np.ndarray, y: np.ndarray
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The id column that the edges refer to, and the rows of their ends (-1 if not listed).

    A table may have several, such as an OpenStreetMap id and a running number. The right one
    finds the most ends and, between equals, gives the shortest edges.
    """
    joins = []
    for name, cells in zip(nodes.header, nodes.columns, strict=True):
        if plain(name) in _ID:
            ids = _ids(cells)
            tail, head = (pc.index_in(e, ids).fill_null(-1).to_numpy() for e in (starts, ends))
            found = (tail >= 0) & (head >= 0)
            span = np.hypot(x[tail] - x[head], y[tail] - y[head])[found].sum()
            joins.append((-found.sum(), span, _ID.index(plain(name)), (ids, tail, head)))
    if not joins:
        raise InputError(
            f"{nodes.source.label} has no node ids among {listed(nodes.header)}. "
            "Name their column id."
        )
    return min(joins, key=lambda join: join[:3])[3]
