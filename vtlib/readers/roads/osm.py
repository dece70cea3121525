"""Roads from raw OpenStreetMap data: XML, PBF, or the JSON that Overpass answers with."""

import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

import networkx as nx

from vtlib.core.roads import notes
from vtlib.core.roads.geo import haversine_km
from vtlib.errors import InputError
from vtlib.readers.archives import Member, parsing
from vtlib.readers.cells import shown
from vtlib.readers.nested import read_json
from vtlib.readers.roads.access import is_street
from vtlib.readers.roads.assemble import check_size
from vtlib.readers.roads.directions import BACKWARD, FORWARD, UNKNOWN, direction_of
from vtlib.readers.roads.graphs import DROPPED_KEY

_POINTS_PER_NODE = 5  # Most of a street's points are bends, and do not become nodes.


@dataclass
class Extract:
    """The points and streets of some OpenStreetMap data, as they are gathered."""

    label: str
    points: dict[int, tuple[float, float]] = field(default_factory=dict)  # Latitude, longitude.
    streets: dict[int, tuple[list[int], dict[str, str]]] = field(default_factory=dict)
    others: set[int] = field(default_factory=set)  # Roads and paths that are not public streets.
    n_untagged: int = 0
    n_street_points: int = 0

    def add_way(self, way: int, refs: list[int], tags: dict[str, str]) -> bool:
        """Keep a way if it is a public street, and say whether it is."""
        if not is_street(tags):
            self.others.update([way] if "highway" in tags else [])
            self.n_untagged += not tags
            return False
        self.n_street_points += 0 if way in self.streets else len(refs)
        self.streets[way] = refs, tags
        check_size(self.label, self.n_street_points // _POINTS_PER_NODE)
        return True

    def add_answer(self, answer: dict[str, Any]) -> None:
        """Add what Overpass said in JSON. Answers may overlap."""
        self.check_remark(answer.get("remark"))
        for element in answer["elements"]:
            if element["type"] == "node" and "lat" in element:
                self.points[int(element["id"])] = float(element["lat"]), float(element["lon"])
            elif element["type"] == "way":
                tags = {key: str(value) for key, value in dict(element.get("tags", {})).items()}
                refs = [int(ref) for ref in element.get("nodes", [])]
                self.add_way(int(element["id"]), refs, tags)
                for ref, point in zip(refs, element.get("geometry", []), strict=False):
                    if point:  # An answer to 'out geom' has no separate nodes.
                        self.points[ref] = float(point["lat"]), float(point["lon"])

    def check_remark(self, remark: object) -> None:
        if is_failure(remark):
            raise InputError(
                f"{self.label} is only part of an answer: Overpass remarked "
                f"{shown(str(remark).strip(), 120)}. Query it again, for a smaller area or with a "
                "larger [timeout:...] or [maxsize:...]."
            )

    def to_graph(self) -> nx.MultiDiGraph:
        """The drive network, simplified by OSMnx."""
        dropped = Counter({"ways that are not public streets": len(self.others)})
        graph = _street_graph(self, dropped)
        if graph.number_of_edges():
            from osmnx import simplify_graph

            graph = simplify_graph(graph, remove_rings=False)
        elif self.streets or (self.n_untagged and not self.others):
            raise InputError(
                f"{self.label} has ways, but not their {'nodes' if self.streets else 'tags'}. End "
                "an Overpass query with '(._;>;); out;', or export the extract with complete ways."
            )
        graph.graph[DROPPED_KEY] = json.dumps(dropped)
        return graph


def is_failure(remark: object) -> bool:
    """Overpass reports a time-out or a lack of memory in a remark, under a status of success."""
    return "error" in str(remark).lower()


def read_osm(member: Member, kind: str) -> nx.MultiDiGraph:
    """The drive network of an extract of `kind` 'xml', 'pbf' or 'json'."""
    extract = Extract(member.label)
    with parsing(member.label, f"OpenStreetMap {kind.upper()}"):
        {"xml": _read_xml, "pbf": _read_pbf, "json": _read_overpass}[kind](member, extract)
    return extract.to_graph()


def _read_xml(member: Member, extract: Extract) -> None:
    # Not osmium, which wants nodes before ways and positive ids. Overpass and editors break both.
    events = ElementTree.iterparse(member.stream, ("start", "end"))
    _, root = next(events)
    for event, element in events:
        if event == "end" and element.tag == "remark":
            extract.check_remark(element.text)
        if event == "start" or element.tag not in ("node", "way", "relation"):
            continue
        at = element.attrib
        if at.get("action") != "delete" and at.get("visible") != "false":
            if element.tag == "node" and "lat" in at:
                extract.points[int(at["id"])] = float(at["lat"]), float(at["lon"])
            elif element.tag == "way":
                nodes = [nd.attrib for nd in element.iter("nd") if "ref" in nd.attrib]
                refs = [int(nd["ref"]) for nd in nodes]
                tags = {tag.attrib["k"]: tag.attrib["v"] for tag in element.iter("tag")}
                extract.add_way(int(at["id"]), refs, tags)
                for ref, nd in zip(refs, nodes, strict=True):
                    if "lat" in nd:  # As 'out geom' and osmium's locations on ways have it.
                        extract.points[ref] = float(nd["lat"]), float(nd["lon"])
        root.clear()


def _read_pbf(member: Member, extract: Extract) -> None:
    import osmium

    data = member.read_whole()
    ways = osmium.FileProcessor(osmium.io.FileBuffer(data, "pbf"))
    features = (ways.header.get(f"pbf_optional_feature_{i}") for i in range(8))
    if "LocationsOnWays" not in features:  # Looking them up would wipe those out.
        ways.with_locations()
    ways.with_filter(osmium.filter.EntityFilter(osmium.osm.WAY))
    ways.with_filter(osmium.filter.KeyFilter("highway"))
    for way in ways:
        assert isinstance(way, osmium.osm.Way)
        if extract.add_way(way.id, [node.ref for node in way.nodes], dict(way.tags)):
            extract.points.update((n.ref, (n.lat, n.lon)) for n in way.nodes if n.location.valid())


def _read_overpass(member: Member, extract: Extract) -> None:
    answer = read_json(member)
    if not isinstance(answer, dict) or "elements" not in answer:
        raise InputError(
            f"{member.label} is not an answer from Overpass. Give roads as GraphML, "
            "OpenStreetMap data, or a folder with a node table and an edge table."
        )
    extract.add_answer(answer)


def _directions(tags: dict[str, str]) -> tuple[str, ...]:
    circular = tags.get("junction") in ("roundabout", "circular")
    implied = "yes" if circular or tags["highway"] == "motorway" else "no"
    direction = direction_of(tags.get("oneway", implied))
    return {FORWARD: ("forward",), BACKWARD: ("backward",)}.get(direction, ("forward", "backward"))


def _street_graph(extract: Extract, dropped: Counter[str]) -> nx.MultiDiGraph:
    """An edge for each direction between two neighbouring points of a street."""
    points, edges = extract.points, []
    for _, (refs, tags) in sorted(extract.streets.items()):
        pieces = [(u, v) for u, v in pairwise(refs) if u in points and v in points]
        n_cut = max(len(refs) - 1, 0) - len(pieces)
        dropped[notes.NO_POSITION] += n_cut
        unknown = direction_of(tags.get("oneway", "")) == UNKNOWN
        dropped["ways taken as two-way, as their oneway tag is not known"] += unknown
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
