"""Roads from NetworkX graphs with OSMnx's attributes, and from GraphML."""

import json
from collections import Counter
from typing import Any, Literal

import networkx as nx
import numpy as np
import pyarrow as pa

from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import InputError
from vtlib.readers.archives import Member, parsing
from vtlib.readers.cells import shown, to_floats
from vtlib.readers.roads.assemble import RawRoads, assemble, check_size
from vtlib.readers.roads.road_table import RoadTable, first

DROPPED_KEY = "vtlib_dropped"  # Of a graph: what was left out in making it, as JSON.


def load_graphml(member: Member) -> nx.Graph:
    content = member.read_whole()
    check_size(member.label, content.count(b"<node "))  # Parsing is slow, so refuse before it.
    with parsing(member.label, "GraphML", "Save it again with OSMnx"):
        return nx.parse_graphml(content, force_multigraph=True)


def from_graph(graph: nx.Graph, label: str, crs: Any = None) -> RoadNetwork:
    """The drive network of a graph. Its edges' attributes are read as a table's columns are."""
    check_size(label, len(graph))
    crs = crs or graph.graph.get("crs")
    nodes = [data for _, data in graph.nodes(data=True)]
    x_key, y_key = "x", "y"
    if nodes and "x" not in nodes[0] and "lat" in nodes[0]:
        x_key, y_key, crs = "lon" if "lon" in nodes[0] else "lng", "lat", None
    x, y = to_floats(_cells(nodes, x_key)), to_floats(_cells(nodes, y_key))
    ids = [str(node).encode(errors="replace").decode() for node in graph]
    if (node := first(np.isnan(x + y))) is not None:
        raise InputError(
            f"{label}: node {shown(ids[node])} has no position. "
            "Give every node the numbers x (longitude) and y (latitude)."
        )
    position = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    data = [edge[2] for edge in edges]
    form: Literal["graph", "undirected"] = "graph" if graph.is_directed() else "undirected"
    street = None
    # OSMnx's undirected graphs keep a street's own direction in from and to.
    if form == "undirected" and all(map(_knows_its_direction, edges)):
        edges = [(u, v, d) if str(d["from"]) == str(u) else (v, u, d) for u, v, d in edges]
        form, street = "graph", np.arange(len(edges))
    tail, head = (np.array([position[e[end]] for e in edges], np.int64) for end in (0, 1))
    keys = list(dict.fromkeys(key for d in data for key in d if isinstance(key, str)))
    rows = np.arange(1, len(edges) + 1)
    table = RoadTable(label, keys, [_cells(data, key) for key in keys], rows, "edge")
    raw = RawRoads(label, ids, x, y, tail, head, table, form, street, crs)
    return assemble(raw, Counter(_kept_counts(graph, label)))


def _knows_its_direction(edge: tuple[Any, Any, dict[str, Any]]) -> bool:
    u, v, data = edge
    return "oneway" in data and {str(data.get("from")), str(data.get("to"))} == {str(u), str(v)}


def _kept_counts(graph: nx.Graph, label: str) -> dict[str, int]:
    try:
        return {str(c): int(n) for c, n in json.loads(graph.graph.get(DROPPED_KEY, "{}")).items()}
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{label} has a damaged attribute {DROPPED_KEY}. Remove it.") from None


def _cells(records: list[dict[str, Any]], key: str) -> pa.Array:
    """One attribute of all nodes or edges, as a column."""
    values = [record.get(key) for record in records]
    if key == "geometry" and not any(isinstance(value, str) for value in values):
        return pa.array([getattr(value, "wkb", None) for value in values], pa.binary())
    text = [None if value is None else str(value).encode(errors="replace") for value in values]
    return pa.array(text, pa.string())
