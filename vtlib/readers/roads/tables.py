"""Roads from a node table and an edge table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vtlib.core.roads import notes
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import InputError
from vtlib.readers.cells import (
    LAT_NAMES,
    LON_NAMES,
    X_NAMES,
    Y_NAMES,
    find_column,
    flags,
    plain,
    quoted,
    shown,
    to_floats,
    to_pairs,
    to_text,
)
from vtlib.readers.roads.assemble import RawRoads, assemble, check_size
from vtlib.readers.roads.road_table import SHAPE, RoadTable, first, to_shapes
from vtlib.readers.table import Table

NODE_FILE = re.compile("node|vertex|vertices|junction")
_ID = ("nodeid", "node", "id", "osmid", "nid", "vertex", "vertexid", "index", "")
_TAIL = (
    *("u", "source", "from", "fromnode", "fromnodeid", "fromid", "snode", "startnode", "tail"),
    *("fnode", "anode", "initnode", "startnodeid", "sourcenodeid"),
)
_HEAD = (
    *("v", "target", "to", "tonode", "tonodeid", "toid", "enode", "endnode", "head"),
    *("tnode", "bnode", "termnode", "endnodeid", "targetnodeid"),
)
_EDGES_PER_NODE = 8  # More than any network has, so that edges count against the nodes' limit.


class Ends(NamedTuple):
    """The ids of the nodes at each edge's start and end."""

    start: pa.Array
    end: pa.Array
    undirected: bool  # A table of OSMnx that lists each street once.


def _names_edges(row: Sequence[str]) -> bool:
    return find_column(row, _TAIL) is not None and find_column(row, _HEAD) is not None


def is_header(row: Sequence[str]) -> bool:
    """Whether a row names the ends of edges, the coordinates of nodes, or shapes."""
    has = [find_column(row, n) is not None for n in (LAT_NAMES + Y_NAMES, LON_NAMES + X_NAMES)]
    return _names_edges(row) or all(has) or find_column(row, SHAPE) is not None


def has_ids(nodes: RoadTable) -> bool:
    return nodes.get(_ID) is not None


def is_line(shapes: np.ndarray) -> np.ndarray:
    import shapely

    kinds = (shapely.GeometryType.LINESTRING, shapely.GeometryType.MULTILINESTRING)
    return np.isin(shapely.get_type_id(shapes), kinds) & ~shapely.is_empty(shapes)


def kind_of(table: RoadTable) -> Literal["edges", "lines", "nodes"]:
    """Edges name their ends, and lines only draw them."""
    if _names_edges(table.header):
        return "edges"
    cells = table.get(SHAPE)
    return "lines" if cells is not None and is_line(to_shapes(cells)).any() else "nodes"


def held_whole(table: Table) -> RoadTable:
    """All chunks of a table as one, less blank rows and repeats of the header."""
    header = table.header or []
    parts, rows, n_rows = [], [], 0
    for chunk in table.chunks:
        if chunk.overlong:
            raise InputError(
                f"{table.place(chunk, chunk.overlong[0])} has more cells than the table's "
                f"{len(chunk.columns)}. Put quotes around a cell that holds the separator."
            )
        filled = np.flatnonzero(~chunk.blank_rows())
        parts.append([column.take(filled) for column in chunk.columns])
        rows.append(chunk.first_row + filled)
        n_rows += len(filled)
        check_size(table.label, n_rows // _EDGES_PER_NODE)
    if not n_rows:
        raise InputError(f"{table.label} has no rows under its header. Export it again.")
    columns = [pa.concat_arrays(pieces) for pieces in zip(*parts, strict=True)]
    whole = RoadTable(table.label, header, columns, np.concatenate(rows), table.row_word, table.crs)
    # Tables that were joined end to end repeat their header.
    again = np.arange(n_rows if header else 0)
    for cells, name in zip(columns, header, strict=False):
        again = again[flags(pc.equal(to_text(cells.take(again)), name))]
    if len(again) == n_rows:
        raise InputError(f"{table.label} has no rows under its header. Export it again.")
    whole = whole.take(np.delete(np.arange(n_rows), again))
    if NODE_FILE.search(whole.name) and not _names_edges(header):
        check_size(table.label, len(whole.rows))
    return whole


def ends_of(edges: RoadTable) -> Ends | None:
    """OSMnx's undirected tables have a street's direction in from and to, not in u and v."""
    if not _names_edges(edges.header):
        return None
    u, v = to_ids(edges.get(_TAIL)), to_ids(edges.get(_HEAD))
    if all(edges.get((name,)) is not None for name in ("u", "from", "to")):
        start, end = to_ids(edges.get(("from",))), to_ids(edges.get(("to",)))
        same = [flags(pc.equal(start, a)) & flags(pc.equal(end, b)) for a, b in ((u, v), (v, u))]
        if (same[0] | same[1]).mean() > 0.5:
            return Ends(start, end, undirected=True)
    return Ends(u, v, undirected=False)


def with_gmns_shapes(edges: RoadTable, others: Sequence[RoadTable]) -> RoadTable:
    """GMNS may keep the lines in a table of their own."""
    wanted = edges.get(("geometryid",))
    for other in others:
        ids, shapes = other.get(("geometryid",)), other.get(SHAPE)
        if wanted is not None and ids is not None and shapes is not None:
            found = to_text(shapes.take(pc.index_in(to_ids(wanted), to_ids(ids))))
            own = found if (cells := edges.get(SHAPE)) is None else to_text(cells)
            return edges.with_column("geometry", pc.if_else(pc.equal(own, ""), found, own))
    return edges


def from_tables(
    nodes: RoadTable,
    edges: RoadTable,
    label: str,
    crs: Any,
    dropped: Counter[str],
    form: Literal["table", "lines"] = "table",
) -> RoadNetwork:
    """The drive network of a node table and an edge table. `RawRoads` explains `form`."""
    check_size(nodes.label, len(nodes.rows))
    x, y = positions(nodes, crs)
    named = ends_of(edges)
    assert named is not None
    starts, ends, undirected = named
    ids, tail, head = join(nodes, starts, ends, x, y)
    unknown = np.flatnonzero((tail < 0) | (head < 0))
    if len(unknown) > len(tail) / 2:
        name = starts[unknown[0]] if tail[unknown[0]] < 0 else ends[unknown[0]]
        raise InputError(
            f"{edges.place(unknown[0])}: {nodes.label} has no node {shown(name)}, nor the "
            "nodes of most other edges. Give it a column id with the ids that the edges use."
        )
    first_row = pc.index_in(ids, ids).to_numpy()
    if (row := first((x != x[first_row]) | (y != y[first_row]))) is not None:
        raise InputError(
            f"{nodes.place(row)}: node {shown(ids[row])} is listed twice, at different places. "
            "Give each node its own id."
        )
    unique = first_row == np.arange(len(ids))
    dropped.update({notes.UNLISTED_NODE: len(unknown), "repeated nodes": int((~unique).sum())})
    known, number = np.flatnonzero((tail >= 0) & (head >= 0)), np.cumsum(unique) - 1
    names = ids.filter(unique).to_pylist()
    tail, head = number[tail[known]], number[head[known]]
    raw = RawRoads(label, names, x[unique], y[unique], tail, head, edges.take(known), form)
    raw = replace(raw, street=known if undirected else None, crs=crs or nodes.crs)
    return assemble(raw, dropped)


def to_ids(cells: pa.Array) -> pa.Array:
    """Ids as text, in which 7.0 is 7."""
    return pc.replace_substring_regex(to_text(cells), r"^(\d+)\.0$", r"\1")


def positions(nodes: RoadTable, crs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each node's x and y. A projected table may have degrees as well."""
    pairs = [(LON_NAMES, LAT_NAMES), (X_NAMES, Y_NAMES)]
    if nodes.crs is not None and nodes.get(SHAPE) is not None:
        pairs = []  # Projecting a layer moves its points, and leaves its columns as they were.
    for names in pairs[::-1] if crs else pairs:
        xs, ys = map(nodes.get, names)
        if xs is not None and ys is not None:
            x, y = to_floats(xs), to_floats(ys)
            break
    else:
        xs = ys = nodes.get(SHAPE)
        if xs is None:
            raise InputError(f"{nodes.label}: name its coordinates lat and lon, or x and y.")
        x, y = to_pairs(xs)
    if (row := first(np.isnan(x + y))) is not None:
        cells: pa.Array = xs if np.isnan(x[row]) else ys
        raise InputError(
            f"{nodes.place(row)}: cannot read {shown(cells[row])} as a "
            "coordinate. Give every node its position as decimal numbers."
        )
    return x, y


def join(
    nodes: RoadTable, starts: pa.Array, ends: pa.Array, x: np.ndarray, y: np.ndarray
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The id column that the edges refer to, and the rows of their ends (-1 if not listed).

    A table may have several, such as an OpenStreetMap id and a running number. The right one
    finds the most ends and, between equals, gives the shortest edges.
    """
    joins = []
    for name, cells in zip(nodes.header, nodes.columns, strict=True):
        if plain(name) in _ID:
            ids = to_ids(cells)
            tail, head = (pc.index_in(e, ids).fill_null(-1).to_numpy() for e in (starts, ends))
            found = (tail >= 0) & (head >= 0)
            span = np.hypot(x[tail] - x[head], y[tail] - y[head])[found].sum()
            joins.append((-found.sum(), span, _ID.index(plain(name)), (ids, tail, head)))
    if not joins:
        raise InputError(
            f"{nodes.label} has no node ids among {quoted(nodes.header)}. Name their column id."
        )
    return min(joins, key=lambda join: join[:3])[3]
