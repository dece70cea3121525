"""Read a road network from a graph, a data frame, a file or a folder."""

import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from vtlib.core import limits
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import AuditWarning, InputError
from vtlib.readers.archives import ARCHIVE_SUFFIXES, Member, check_file, files_under, members
from vtlib.readers.cells import find_column, quoted, shown
from vtlib.readers.formats import TABLE_SUFFIXES, frame_table, read_tables
from vtlib.readers.roads.headerless import named_edges, named_nodes, unknown_columns
from vtlib.readers.roads.layers import LAYER_SUFFIXES, SHAPEFILE_PARTS, Layers
from vtlib.readers.roads.packed_tags import unpack_tags
from vtlib.readers.roads.road_table import SHAPE, RoadTable
from vtlib.readers.roads.tables import (
    NODE_FILE,
    from_tables,
    has_ids,
    held_whole,
    is_header,
    kind_of,
    with_gmns_shapes,
)
from vtlib.readers.table import Table
from vtlib.readers.text import check_encoding, read_text

if TYPE_CHECKING:
    import networkx as nx

_TABLE_SUFFIXES = (*TABLE_SUFFIXES, ".geoparquet", ".wkt", ".cnode", ".cedge")
_SUFFIXES = (*_TABLE_SUFFIXES, *LAYER_SUFFIXES, ".graphml", ".osm", ".xml", ".pbf")
_EDGE_FILE = re.compile(r"edge|\blinks?\.")
_EDGES_NAME = re.compile(r"\b(edge|link)s?[.']")
_LINES_NAME = re.compile("edge|link|road|street|highway")
_MEND = (
    "Give one file of lines (shapefile, GeoPackage, GeoJSON, GeoParquet, or a table with WKT), one "
    "GraphML or OpenStreetMap file (.osm, .pbf), or a folder with one node table (id, lat, lon) "
    "and one edge table (u, v)."
)


@dataclass
class _Found:
    """All that a source holds which may be roads."""

    label: str
    graphs: dict[str, "nx.Graph"] = field(default_factory=dict)
    tables: dict[str, list[RoadTable]] = field(default_factory=lambda: defaultdict(list))
    layers: Layers = field(default_factory=Layers)
    crs: str | None = None
    config: dict[str, str] = field(default_factory=dict)  # That of GMNS.
    problems: list[InputError] = field(default_factory=list)  # They matter if nothing is found.


def read_roads(
    source: "str | os.PathLike[str] | nx.Graph | pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]",
    *,
    crs: Any = None,
    encoding: str | None = None,
) -> RoadNetwork:
    """Read the part of a road network in which a car can get from any node to any other.

    Parameters
    ----------
    source : path, graph, GeoDataFrame or pair of frames
        A file of lines, GraphML, or OpenStreetMap XML, PBF or Overpass JSON; a folder or archive
        that holds one of those, or a node table and an edge table; an OSMnx or NetworkX graph
        whose nodes have `x` and `y`; a frame of lines; or a frame of nodes and one of edges.
    crs : str or pyproj.CRS, optional
        The system of projected coordinates, such as "EPSG:32633", if the source states none.
    encoding : str, optional
        Of tables in text, such as "shift_jis". Unicode and Windows-1252 are detected.

    Returns
    -------
    RoadNetwork
        Its `dropped` counts what was repaired or left out, by cause. A large loss, a guess or an
        implausible speed also raises an `AuditWarning`, and is kept in its `notes`.

    Raises
    ------
    InputError
        If the source cannot be read without a guess. The message names the mend.

    Notes
    -----
    **Sources.** An undirected graph is two-way, but OSMnx's keep their one-way streets. Of
    OpenStreetMap's data only public streets are taken, with no service roads, tracks or paths, and
    an answer that timed out is refused. Among several layers, the one with "road", "street",
    "highway", "edge" or "link" in its name is read. GMNS's `node.csv` and `link.csv` take their
    units and coordinate system from `config.csv`, and their lines from `geometry.csv`. The plainest
    tables are:

        nodes.csv   id,lat,lon      or osmid, node_id, node; or y, x
        edges.csv   u,v             or source, target; from, to
        crs.txt     EPSG:32633      only for projected coordinates that state no system

    Tables with no header need "node" and "edge" in their names. A node is then an id and two
    coordinates, with the latitude first unless that goes beyond 90 or a system is given. An edge is
    its two ends, perhaps after an id of its own. A further column is its length, if it fits.

    **Junctions.** Lines meet where the ids of their ends say. Without ids, they meet where one ends
    within 1 m of a point of another, or where they share a point. Lines that merely cross make a
    bridge. Nodes within 1 m of each other are joined if that adds over 5% of the edges to the part
    that is kept, as with tiles that number their nodes apart.

    **Columns** are all optional, and are found whatever their case and punctuation. A graph's edge
    attributes and GDAL's `other_tags` count as columns. An unknown unit, direction or use is
    refused by name.

    - The line is `geometry`, `wkt` or `geom`. If the row has ids, it may be drawn from either end.
    - The length is `length` or `distance`, in metres or as named: `length_km`, `Length (ft)`. It is
      measured if it is missing, in degrees or under half the distance between its ends, and for
      lines without ids.
    - The speed is `speed_kph`, or else `maxspeed`, `speed_limit`, `speed`, `free_speed`,
      `maxspeed_forward` and `maxspeed_backward`, or Overture's `speed_limits`. An edge with none
      takes the median of its class, or else 40 km/h.
    - The class is `highway`, `fclass`, `road_class`, `link_type`, `class`, `type`, `MTFCC` or the
      like. Without the first two, any column counts that calls most rows a road or a street.
      Footways, railways, ferries and waterways are dropped.
    - An edge is dropped if `allowed_uses`, `modes`, `allow`, `disallow`, `motor_vehicle`,
      `motorcar` or `drivable` closes it to cars. For lines without ids, `access` counts too.
    - The direction is the first that can be read of `oneway`, `directed`, `two_way`, `dir` or
      `dir_travel`, pgRouting's `cost` and `reverse_cost`, and Overture's `access_restrictions`. Of
      Overture's rules, those count that hold for cars at all times.

    **Speeds** are in km/h, unless the header or a column `speed_unit` names a unit, or they are
    round only as m/s, like 13.89. MATSim's `freespeed` is in m/s, unless it is round as it stands
    or above 40. Of several, as in "50;70" or "80-110", the mean is taken. "IT:urban", "DE:zone:30",
    "walk" and "none" are 50, 30, 7 and 130. "signals", 0 and values above 200 count as missing.

    **Directions.** An edge runs from its start to its end under yes, true, 1 or FT, or F beside B.
    It runs the other way under -1, reverse or TF, or T beside B, but a directed graph's edge is
    never turned. It runs both ways under no, false, 0, B or reversible, and not at all under N
    beside FT. A blank means both ways if streets are listed once and others are marked one-way,
    except on motorways and roundabouts. With no direction at all, an edge runs from start to end.
    Lines, and tables with no header, that list each street once are taken as two-way with a
    warning. A table with a header is then refused.

    **Warnings** are raised if over 10% of the edges for cars were dropped, or have a line or a
    speed that cannot be read; if directions or the order of coordinates had to be assumed; if a
    column that looks like a speed or a class was not used; if speeds with no unit look like m/s or
    mph; and if the median speed is under 18 or over 135 km/h.
    """
    check_encoding(encoding)
    with limits.within_memory("The road network"):
        if isinstance(source, str | os.PathLike):
            found = _in_files(source, encoding)
        else:
            found = _in_object(source)
        roads = _network(found, crs or found.crs or found.layers.loose_crs())
    return with_warnings(roads)


def with_warnings(roads: RoadNetwork) -> RoadNetwork:
    for note in roads.notes:
        warnings.warn(note, AuditWarning, stacklevel=3)
    return roads


def road_files(source: str | os.PathLike[str]) -> list[Path]:
    """The files on disk that `read_roads` would open, in order."""
    if not source:  # It would mean the working folder.
        raise InputError(f"The path of the roads is empty. {_MEND}")
    path = Path(os.path.expanduser(source))
    files = [path]
    if os.path.isdir(path):
        files = [p for p in files_under(path) if p.suffix.lower() in _SUFFIXES + ARCHIVE_SUFFIXES]
        files = [p for p in files if p.parent == path] or files
    elif path.suffix.lower() in SHAPEFILE_PARTS and os.path.isfile(path):
        beside = (p for p in path.parent.iterdir() if p.stem == path.stem)
        files = sorted(p for p in beside if p.suffix.lower() in SHAPEFILE_PARTS) or files
    for file in files:
        check_file(file)
    return files


def _members(source: str | os.PathLike[str]) -> Iterator[Member]:
    for path in road_files(source):
        yield from (m for m in members(path) if m.label == str(path) or m.suffix in _SUFFIXES)


def _in_files(source: str | os.PathLike[str], encoding: str | None) -> _Found:
    found = _Found(str(source))
    for member in _members(source):
        if kind := _network_kind(member):
            found.graphs[member.label] = _graph_in(member, kind)
        elif member.name.lower() == "crs.txt":
            found.crs = read_text(member).strip()
        elif member.suffix in LAYER_SUFFIXES:
            found.layers.add(member)
        elif member.stem.lower() == "config" and member.suffix == ".csv":
            found.config = _gmns_config(member)
        elif member.stream.peek(64).lstrip(b"\xef\xbb\xbf \r\n").startswith(b"<"):
            problem = f"{member.label} is XML, but neither GraphML nor OpenStreetMap's. {_MEND}"
            found.problems.append(InputError(problem))
        else:
            member.encoding = encoding
            _add_tables(found, member)
    return found


def _add_tables(found: _Found, member: Member) -> None:
    """A file that cannot be read is refused at once only if its name speaks of roads."""
    try:
        for table in read_tables(member, is_header):
            _add(found, table)
    except InputError as error:
        if re.search("node|edge|link|road|street", member.name.lower()):
            raise
        found.problems.append(error)


def _add(found: _Found, table: Table) -> None:
    """File a table under nodes, edges or lines, by its header or else by its name."""
    name = Path(table.label).name.lower()
    if is_header(table.header or []):
        whole = held_whole(table)
        found.tables[kind_of(whole)].append(unpack_tags(whole))
    elif _EDGE_FILE.search(name) or NODE_FILE.search(name):
        found.tables["edges" if _EDGE_FILE.search(name) else "nodes"].append(held_whole(table))
    elif table.header:
        problem = f"{table.label} has neither lines nor nodes among {quoted(table.header)}. {_MEND}"
        found.problems.append(InputError(problem))


def _gmns_config(member: Member) -> dict[str, str]:
    names = {"length": "longlength", "speed": "speed", "crs": "crs"}
    for table in read_tables(member, lambda row: find_column(row, names.values()) is not None):
        whole = held_whole(table)
        return {key: whole.words((name,))[0] for key, name in names.items()}
    return {}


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


def _graph_in(member: Member, kind: str) -> "nx.Graph":
    from vtlib.readers.roads.graphs import load_graphml
    from vtlib.readers.roads.osm import read_osm

    return load_graphml(member) if kind == "graphml" else read_osm(member, kind)


def _in_object(source: object) -> _Found:
    import networkx as nx

    if isinstance(source, nx.Graph):
        return _Found("The graph", {"The graph": source})
    frames = source if isinstance(source, tuple | list) else [source]
    if not frames or not all(isinstance(frame, pd.DataFrame) for frame in frames):
        raise InputError(
            f"Cannot read roads from {shown(source)}. Give a path, a graph or a GeoDataFrame."
        )
    found = _Found("The data frame")
    for number, frame in enumerate(frames, 1):
        table = frame_table(frame, f"Data frame {number}" if len(frames) > 1 else found.label)
        _add(found, table)
    return found


def _network(found: _Found, crs: Any) -> RoadNetwork:
    """The one network among all that was found: a graph, nodes with edges, or lines."""
    nodes, edges, lines = (found.tables[kind] for kind in ("nodes", "edges", "lines"))
    if found.graphs and not edges:
        from vtlib.readers.roads.graphs import from_graph

        _check_single(found, list(found.graphs))
        label, graph = found.graphs.popitem()
        return from_graph(graph, label, crs)
    if not (nodes and edges):
        for layer in found.layers.tables():
            _add(found, layer)
    if re.fullmatch(r"(epsg:)?\d+", stated := found.config.get("crs", "")):
        crs = crs or f"EPSG:{stated.removeprefix('epsg:')}"
    edges = [replace(with_gmns_shapes(table, lines), units=found.config) for table in edges]
    drawn = [table for table in edges + lines if table.get(SHAPE) is not None]
    # Beside lines, a table of points is more likely the traces, unless its name or ids say not.
    nodes = [t for t in nodes if not drawn or NODE_FILE.search(t.name) or has_ids(t)]
    dropped: Counter[str] = Counter()
    if nodes and edges:
        table = _the_one(found, edges, _EDGES_NAME, dropped)
        named = named_nodes(_the_one(found, nodes, NODE_FILE, Counter()), crs, dropped)
        if is_header(table.header):
            return from_tables(named, table, found.label, crs, dropped)
        table = named_edges(table, named, crs, dropped)
        return from_tables(named, table, found.label, crs, dropped, "lines")
    if drawn:
        from vtlib.readers.roads.lines import from_lines

        return from_lines(_the_one(found, drawn, _LINES_NAME, dropped), found.label, crs, dropped)
    problems = [unknown_columns(t) for t in edges if t.header and not is_header(t.header)]
    if problems := problems + found.problems:
        raise problems[0]
    lacks = "no edge table, and no lines" if nodes else "no road network"
    raise InputError(f"{found.label} has {'no node table' if edges else lacks}. {_MEND}")


def _the_one(
    found: _Found, tables: list[RoadTable], name: re.Pattern[str], dropped: Counter[str]
) -> RoadTable:
    """Among several tables of one kind, the roads' own is known by its name and its header."""
    own = [table for table in tables if name.search(table.name)] or tables
    own = [table for table in own if is_header(table.header)] or own
    _check_single(found, [*found.graphs, *(table.label for table in own)])
    dropped["other tables of edges or lines, which were passed over"] += len(tables) - 1
    return own[0]


def _check_single(found: _Found, labels: list[str]) -> None:
    if len(labels) > 1:
        raise InputError(
            f"{found.label} holds several road networks: {quoted([Path(x).name for x in labels])}. "
            "Keep one of them in a file or folder of its own, and name that."
        )
