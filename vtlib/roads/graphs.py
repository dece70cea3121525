"""Roads from NetworkX graphs with OSMnx's attributes, and from GraphML."""

from collections import Counter
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import pyarrow as pa

from vtlib.errors import InputError
from vtlib.io.archives import Member
from vtlib.io.cells import shown, to_floats
from vtlib.roads.assemble import EDGE_ATTRIBUTES, RawRoads, assemble, check_size
from vtlib.roads.network import RoadNetwork


def load_graphml(member: Member) -> nx.Graph:
    content = member.read_whole()
    check_size(member.label, content.count(b"<node "))  # Parsing is slow, so refuse before it.
    try:
        return nx.parse_graphml(content, force_multigraph=True)
    except (ParseError, nx.NetworkXError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{member.label} is not valid GraphML ({error}). Save it again with OSMnx."
        ) from error


def from_graph(
    graph: nx.Graph, label: str, crs: Any = None, dropped: Counter[str] | None = None
) -> RoadNetwork:
    check_size(label, len(graph))
    crs = crs or graph.graph.get("crs")
    nodes = [data for _, data in graph.nodes(data=True)]
    x_key, y_key = "x", "y"
    if nodes and "x" not in nodes[0] and "lat" in nodes[0]:
        x_key, y_key, crs = "lon" if "lon" in nodes[0] else "lng", "lat", None
    x, y = to_floats(_cells(nodes, x_key)), to_floats(_cells(nodes, y_key))
    ids = [str(node) for node in graph]
    for node in np.flatnonzero(np.isnan(x + y))[:1]:
        raise InputError(
            f"{label}: node {shown(ids[node])} has no position. "
            "Give every node the numbers x (longitude) and y (latitude)."
        )
    position = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    tail, head = (np.array([position[e[end]] for e in edges], np.int64) for end in (0, 1))
    data = [edge[2] for edge in edges]
    attributes = {key: _cells(data, key) for key in EDGE_ATTRIBUTES if any(key in d for d in data)}
    raw = RawRoads(label, ids, x, y, tail, head, attributes, graph.is_directed(), crs)
    return assemble(raw, dropped or Counter())


def _cells(records: list[dict[str, Any]], key: str) -> pa.Array:
    values = [record.get(key) for record in records]
    if key == "geometry" and not any(isinstance(value, str) for value in values):
        return pa.array([getattr(value, "wkb", None) for value in values], pa.binary())
    return pa.array([None if value is None else str(value) for value in values], pa.string())
