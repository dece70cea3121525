"""Read a road network from a graph, a file or a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vtlib.errors import InputError
from vtlib.io.archives import ARCHIVE_SUFFIXES, Member, check_file, files_under, members
from vtlib.io.cells import listed, shown
from vtlib.io.formats import TABLE_SUFFIXES
from vtlib.roads.network import RoadNetwork
from vtlib.roads.tables import RoadTable, from_tables, read_road_tables

if TYPE_CHECKING:
    import networkx as nx

_SUFFIXES = (*TABLE_SUFFIXES, ".graphml", ".osm", ".xml", ".pbf", ".prj")
_MEND = (
    "Give one GraphML or OpenStreetMap file (.osm, .pbf), or a folder with one node table "
    "(id, lat, lon) and one edge table (u, v)."
)


def read_roads(source: "str | os.PathLike[str] | nx.Graph", *, crs: Any = None) -> RoadNetwork:
    """Read the largest strongly connected part of a road network.

    Args:
        source: An OSMnx or NetworkX graph whose nodes have `x` and `y`; a GraphML file;
            OpenStreetMap XML, PBF or Overpass JSON; or a folder or archive that holds one of
            those, or a node table and an edge table.
        crs: The system of projected coordinates, such as "EPSG:32633", where the source does
            not state it.
    """
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, crs)
    networks: dict[str, RoadNetwork] = {}
    tables: list[RoadTable] = []
    for member in _members(source):
        if kind := _network_kind(member):
            networks[member.label] = _from_file(member, kind, crs)
        elif member.suffix == ".prj" or member.name.lower() == "crs.txt":
            crs = crs or member.stream.read(2**16).decode("utf-8-sig", "replace").strip()
        else:
            tables += read_road_tables(member)
    edges = [table for table in tables if table.has_edges]
    nodes = [table for table in tables if not table.has_edges]
    nodes = [t for t in nodes if "node" in Path(t.source.label).name.lower()] or nodes
    if len(networks) == 1 and not edges:
        return networks.popitem()[1]
    if len(nodes) == len(edges) == 1 and not networks:
        return from_tables(nodes[0], edges[0], str(source), crs)
    found = [Path(label).name for label in (*networks, *(t.source.label for t in nodes + edges))]
    if len(networks) + max(len(nodes), len(edges)) > 1:
        raise InputError(f"{source} holds several road networks: {listed(found)}. {_MEND}")
    if found:
        raise InputError(f"{source} has no {'node' if edges else 'edge'} table. {_MEND}")
    raise InputError(f"{source} holds no road network. {_MEND}")


def road_files(source: str | os.PathLike[str]) -> list[Path]:
    """The files on disk that `read_roads` would open, in order."""
    if not source:  # It would mean the working folder.
        raise InputError(f"The path of the roads is empty. {_MEND}")
    path = Path(os.path.expanduser(source))
    files = [path]
    if os.path.isdir(path):
        files = [p for p in files_under(path) if p.suffix.lower() in _SUFFIXES + ARCHIVE_SUFFIXES]
        files = [p for p in files if p.parent == path] or files
    for file in files:
        check_file(file)
    return files


def _members(source: str | os.PathLike[str]) -> Iterator[Member]:
    for path in road_files(source):
        yield from (m for m in members(path) if m.label == str(path) or m.suffix in _SUFFIXES)


def _network_kind(member: Member) -> str | None:
    """The format of a file that holds a whole network."""
    start = member.stream.peek(1024)[:1024]
    if member.suffix == ".graphml" or b"<graphml" in start:
        return "graphml"
    if member.suffix == ".pbf" or b"OSMHeader" in start[:32]:
        return "pbf"
    if member.suffix == ".osm" or b"<osm" in start:
        return "xml"
    return "json" if member.suffix == ".json" and b'"elements"' in start else None


def _from_file(member: Member, kind: str, crs: Any) -> RoadNetwork:
    from vtlib.roads.graphs import from_graph, load_graphml
    from vtlib.roads.osm import read_osm

    if kind == "graphml":
        return from_graph(load_graphml(member), member.label, crs)
    return read_osm(member, kind)


def _from_object(source: object, crs: Any) -> RoadNetwork:
    import networkx as nx

    from vtlib.roads.graphs import from_graph

    if not isinstance(source, nx.Graph):
        raise InputError(f"Cannot read roads from {shown(source)}. Give a path or a graph.")
    return from_graph(source, "The graph", crs)
