"""Roads from raw OpenStreetMap data: XML, PBF, or the JSON that Overpass answers with."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from xml.etree import ElementTree

import networkx as nx

from vtlib.errors import InputError
from vtlib.io.archives import Member
from vtlib.io.formats import read_json
from vtlib.roads.assemble import check_size
from vtlib.roads.geo import haversine_km
from vtlib.roads.graphs import from_graph
from vtlib.roads.network import RoadNetwork
from vtlib.roads.speed_limits import is_street

_POINTS_PER_NODE = 5  # Most of a street's points are bends, and do not become nodes.


@dataclass
class _Extract:
    label: str
    points: dict[int, tuple[float, float]] = field(default_factory=dict)  # Latitude, longitude.
    streets: dict[int, tuple[list[int], dict[str, str]]] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    n_street_points: int = 0

    def add_way(self, way: int, refs: list[int], tags: dict[str, str]) -> bool:
        if not is_street(tags):
            self.dropped["ways that are not public streets"] += "highway" in tags
            return False
        self.streets[way] = refs, tags
        self.n_street_points += len(refs)
        check_size(self.label, self.n_street_points // _POINTS_PER_NODE)
        return True


def read_osm(member: Member, kind: str) -> RoadNetwork:
    """The drive network of an extract of `kind` 'xml', 'pbf' or 'json', simplified by OSMnx."""
    extract = _Extract(member.label)
    try:
        {"xml": _read_xml, "pbf": _read_pbf, "json": _read_overpass}[kind](member, extract)
    except InputError:
        raise
    except (ElementTree.ParseError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{member.label} is not valid OpenStreetMap {kind.upper()} ({error}). Export it again."
        ) from error
    graph = _street_graph(extract)
    if graph.number_of_edges():
        from osmnx import simplify_graph

        graph = simplify_graph(graph, remove_rings=False)
    return from_graph(graph, member.label, dropped=extract.dropped)


def _read_xml(member: Member, extract: _Extract) -> None:
    # Not osmium, which wants nodes before ways and positive ids. Overpass and editors break both.
    events = ElementTree.iterparse(member.stream, ("start", "end"))
    _, root = next(events)
    for event, element in events:
        if event == "start" or element.tag not in ("node", "way", "relation"):
            continue
        at = element.attrib
        if at.get("action") != "delete" and at.get("visible") != "false":
            if element.tag == "node":
                extract.points[int(at["id"])] = float(at["lat"]), float(at["lon"])
            elif element.tag == "way":
                refs = [int(nd.attrib["ref"]) for nd in element.iter("nd")]
                tags = {tag.attrib["k"]: tag.attrib["v"] for tag in element.iter("tag")}
                extract.add_way(int(at["id"]), refs, tags)
        root.clear()


def _read_pbf(member: Member, extract: _Extract) -> None:
    import osmium

    data = member.read_whole()
    ways = (
        osmium.FileProcessor(osmium.io.FileBuffer(data, "pbf"))
        .with_locations()
        .with_filter(osmium.filter.EntityFilter(osmium.osm.WAY))
        .with_filter(osmium.filter.KeyFilter("highway"))
    )
    for way in ways:
        assert isinstance(way, osmium.osm.Way)
        if extract.add_way(way.id, [node.ref for node in way.nodes], dict(way.tags)):
            extract.points.update((n.ref, (n.lat, n.lon)) for n in way.nodes if n.location.valid())


def _read_overpass(member: Member, extract: _Extract) -> None:
    answer = read_json(member)
    if not isinstance(answer, dict) or "elements" not in answer:
        raise InputError(
            f"{member.label} is not an answer from Overpass. Give roads as GraphML, "
            "OpenStreetMap data, or a folder with a node table and an edge table."
        )
    for element in answer["elements"]:
        if element["type"] == "node":
            extract.points[int(element["id"])] = float(element["lat"]), float(element["lon"])
        elif element["type"] == "way":
            tags = {key: str(value) for key, value in dict(element.get("tags", {})).items()}
            refs = [int(ref) for ref in element["nodes"]]
            extract.add_way(int(element["id"]), refs, tags)
            for ref, point in zip(refs, element.get("geometry", []), strict=False):
                if point:  # An answer to 'out geom' has no separate nodes.
                    extract.points[ref] = float(point["lat"]), float(point["lon"])


def _directions(tags: dict[str, str]) -> tuple[str, ...]:
    circular = tags.get("junction") in ("roundabout", "circular")
    oneway = tags.get("oneway", "yes" if circular or tags["highway"] == "motorway" else "no")
    if oneway in ("-1", "reverse"):
        return ("backward",)
    return ("forward",) if oneway in ("yes", "true", "1") else ("forward", "backward")


def _street_graph(extract: _Extract) -> nx.MultiDiGraph:
    points, edges = extract.points, []
    for _, (refs, tags) in sorted(extract.streets.items()):
        pieces = [(u, v) for u, v in pairwise(refs) if u in points and v in points]
        n_cut = max(len(refs) - 1, 0) - len(pieces)
        extract.dropped["pieces of street that leave the extract"] += n_cut
        for direction in _directions(tags):
            data = {"highway": tags["highway"]}
            if limit := tags.get(f"maxspeed:{direction}", tags.get("maxspeed")):
                data["maxspeed"] = limit
            edges += [(*(uv if direction == "forward" else uv[::-1]), data) for uv in pieces]
    graph = nx.MultiDiGraph(crs="EPSG:4326")
    for node in sorted({node for edge in edges for node in edge[:2]}):
        graph.add_node(node, y=points[node][0], x=points[node][1])
    if edges:
        ends = zip(*(points[u] + points[v] for u, v, _ in edges), strict=True)
        for (u, v, data), length_km in zip(edges, haversine_km(*ends).tolist(), strict=True):
            graph.add_edge(u, v, length=1000 * length_km, **data)
    return graph
