import json
import shutil

import networkx as nx
import numpy as np
import osmium
import osmnx
import pytest
from shapely import LineString
from standin import grid_answer

from vtlib.core import limits
from vtlib.errors import InputError
from vtlib.readers.roads.read import read_roads

pytestmark = pytest.mark.filterwarnings("ignore::vtlib.errors.AuditWarning")
NODES = "id,lat,lon\n007,41.1,-8.6\n7,41.11,-8.6\nC,41.11,-8.59\n"
EDGES = "u,v,length,maxspeed\n007,7,1200.5,36\n7,C,900,72\nC,007,1500,\n"
TIMES_S = {("007", "7"): 120.05, ("7", "C"): 45, ("C", "007"): 135}


def times_s(roads):
    ends = zip(roads.ids[roads.tail], roads.ids[roads.head], strict=True)
    return dict(zip(ends, roads.time_s, strict=True))


def assert_same(a, b):
    assert times_s(a) == pytest.approx(times_s(b))
    np.testing.assert_allclose(np.c_[a.lat, a.lon], np.c_[b.lat, b.lon], rtol=0, atol=1e-8)
    np.testing.assert_allclose(a.bends, b.bends, rtol=0, atol=1e-8)


@pytest.fixture
def tables(tmp_path):
    def save_and_read(nodes=NODES, edges=EDGES):
        (tmp_path / "nodes.csv").write_text(nodes)
        (tmp_path / "edges.csv").write_text(edges)
        return read_roads(tmp_path)

    return save_and_read


@pytest.fixture
def graph():
    made = nx.MultiDiGraph(crs="EPSG:4326")
    for node, (y, x) in enumerate([(41.1, -8.6), (41.11, -8.61), (41.12, -8.59)], 1):
        made.add_node(node, x=x, y=y)
    bent = LineString([(-8.6, 41.1), (-8.602, 41.101), (-8.609, 41.104), (-8.61, 41.11)])
    made.add_edge(1, 2, length=1600.0, maxspeed=["30", "50"], highway="primary", geometry=bent)
    made.add_edge(2, 3, length=2100.0, maxspeed="30 mph", highway="trunk")
    made.add_edge(3, 1, length=2500.0, highway=["primary", "trunk"])
    made.add_edge(1, 3, length=2500.0, highway="footway")
    return made


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Roads, 2024\n\n" + text.replace("\n", "\r\n\r\n"),
        lambda text: text + text,
    ],
)
def test_tables_as_people_save_them(tables, save):
    assert times_s(tables(save(NODES), save(EDGES))) == pytest.approx(TIMES_S)


def test_tables_in_an_archive(tables, tmp_path, tmp_path_factory):
    roads = tables()
    packed = shutil.make_archive(tmp_path_factory.mktemp("out") / "roads", "zip", tmp_path)
    assert read_roads(packed).fingerprint == roads.fingerprint


def test_the_id_column_is_the_one_that_the_edges_use(tables):
    nodes = "osmid,y,x,node_id\n901,41.1,-8.6,1\n902,41.11,-8.6,2\n"
    assert list(tables(nodes, "u,v\n1,2\n2.0,1.0\n").ids) == ["1", "2"]
    assert list(tables(nodes, "u,v\n901,902\n902,901\n").ids) == ["901", "902"]


def test_two_way_streets_listed_once(tables):
    edges = "u,v,oneway\n007,7,no\n7,C,False\nC,gone,no\n"
    roads = tables(edges=edges)
    assert set(times_s(roads)) == {("007", "7"), ("7", "007"), ("7", "C"), ("C", "7")}
    assert roads.dropped["edges to a node that is not listed"] == 1


def test_a_unit_in_the_header_and_an_impossible_length(tables):
    roads = tables(edges=EDGES.replace("maxspeed", "Speed limit (mph)").replace("1500", "1.5"))
    assert times_s(roads)["7", "C"] == pytest.approx(45 / 1.609344)
    assert roads.length_m.max() == pytest.approx(1392, abs=1)


def test_a_graph_keeps_lengths_limits_and_bends(graph):
    roads = read_roads(graph)
    expected = {("1", "2"): 144, ("2", "3"): 3.6 * 2100 / 48.28032, ("3", "1"): 225}
    assert times_s(roads) == pytest.approx(expected)
    assert roads.bends.tolist() == [[41.101, -8.602], [41.104, -8.609]]
    assert_same(read_roads(roads.to_graph()), roads)


def test_an_undirected_graph_is_two_way_with_bends_in_driving_order(graph):
    roads = read_roads(graph.to_undirected())
    assert roads.n_edges == 6
    bends = {
        roads.ids[roads.tail[e]]: s[:, 0].tolist() for e in range(6) if len(s := roads.shape(e))
    }
    assert bends == {"1": [41.101, 41.104], "2": [41.104, 41.101]}


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32629"])
def test_what_osmnx_saves_is_the_same_network(graph, tmp_path, crs):
    graph.graph["simplified"] = True  # Or OSMnx 2.1.0 leaves the edges' shapes unprojected.
    roads, saved = read_roads(graph), osmnx.project_graph(graph, to_crs=crs)
    osmnx.save_graphml(saved, tmp_path / "a.graphml")
    (folder := tmp_path / "tables").mkdir()
    for name, table in zip(("nodes", "edges"), osmnx.graph_to_gdfs(saved), strict=True):
        table.to_csv(folder / f"{name}.csv")
    assert_same(read_roads(saved), roads)
    assert_same(read_roads(tmp_path / "a.graphml"), roads)
    assert_same(read_roads(folder, crs=crs), roads)
    (folder / "crs.txt").write_text(crs + "\n")
    assert_same(read_roads(folder), roads)


def as_xml(elements):
    def one(e):
        if e["type"] == "node":
            return f'<node id="{e["id"]}" lat="{e["lat"]}" lon="{e["lon"]}"/>'
        refs = "".join(f'<nd ref="{ref}"/>' for ref in e["nodes"])
        tags = "".join(f'<tag k="{k}" v="{v}"/>' for k, v in e["tags"].items())
        return f'<way id="{e["id"]}">{refs}{tags}</way>'

    return f'<osm version="0.6">{"".join(map(one, elements))}</osm>'


def test_xml_pbf_and_overpass_agree_and_keep_only_streets(tmp_path):
    elements = grid_answer(4)["elements"]
    (tmp_path / "streets.osm").write_text(as_xml(elements))
    others = [{"highway": kind} for kind in ("footway", "service", "trail", "typo")]
    others += [{"building": "yes"}, {"highway": "residential", "access": "private"}]
    for way, tags in enumerate(others, 100):
        elements.append({"type": "way", "id": way, "nodes": [6, 11], "tags": tags})
    (tmp_path / "a.osm").write_text(as_xml(elements))
    (tmp_path / "ways first.xml").write_text(as_xml(elements[::-1]))
    (tmp_path / "a.json").write_text(json.dumps({"elements": elements}))
    with osmium.SimpleWriter(tmp_path / "a.osm.pbf") as writer:
        for item in osmium.FileProcessor(tmp_path / "a.osm"):
            writer.add(item)
    peer = read_roads(osmnx.graph_from_xml(tmp_path / "streets.osm"))
    for name in ("a.osm", "ways first.xml", "a.json", "a.osm.pbf"):
        roads = read_roads(tmp_path / name)
        assert_same(roads, peer)
        assert roads.dropped["ways that are not public streets"] == 5


@pytest.mark.parametrize(
    ("tags", "directions"),
    [
        ({}, (True, True)),
        ({"oneway": "yes"}, (True, False)),
        ({"oneway": "-1"}, (False, True)),
        ({"junction": "roundabout"}, (True, False)),
        ({"access": "no", "motorcar": "yes"}, (True, True)),
    ],
)
def test_directions_of_a_way(tmp_path, tags, directions):
    way = {"type": "way", "id": 99, "nodes": [6, 11, 999], "tags": {"highway": "road", **tags}}
    (tmp_path / "a.osm").write_text(as_xml([*grid_answer(4)["elements"], way]))
    roads = read_roads(tmp_path / "a.osm")
    assert (("6", "11") in times_s(roads), ("11", "6") in times_s(roads)) == directions
    assert roads.dropped["pieces of street that leave the extract"] == 1


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, "", "no edge table"),
        (NODES, "u,v\n", "edges.csv has no rows"),
        (NODES, "a,b\n1,2\n", "edges.csv has the columns 'a', 'b'"),
        (NODES, "u,v\n1,2\n", "edges.csv, line 2.*no node '1'"),
        (NODES, EDGES + "7,C,900,5,50\n", "edges.csv, line 5 has more cells"),
        (NODES, "u,v,length\n007,7,1.2\n7,007,1.2\n", "in metres"),
        (NODES, "u,v\n007,7\n7,C\n", "each direction"),
        (NODES + "C,41,-8\n", EDGES, "nodes.csv, line 5.*twice"),
        (NODES + "\nD,n/a,-8\n", EDGES, "nodes.csv, line 6.*'n/a'"),
        (NODES.replace("41.1", "4550000.1"), EDGES, "crs.txt"),
        (NODES.replace("id", "name"), EDGES, "no node ids"),
    ],
)
def test_bad_tables(tables, nodes, edges, message):
    with pytest.raises(InputError, match=message):
        tables(nodes, edges)


def test_streets_listed_once_are_not_cut_down_to_one_lucky_ring(tables):
    nodes = NODES + "".join(f"n{i},41.2,-8.{i}\n" for i in range(5))
    with pytest.raises(InputError, match="column oneway"):
        tables(nodes, EDGES + "".join(f"C,n{i},,\n" for i in range(5)))


@pytest.mark.parametrize("name", ["a.graphml", "a.osm", "a.pbf", "a.json", "a.csv"])
@pytest.mark.parametrize("content", ["", "<osm></osm>", '{"elements": [1]}', "<graphml>"])
def test_broken_files(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        read_roads(tmp_path / name)


def test_bad_sources_and_the_node_limit(tmp_path, graph, tables, monkeypatch):
    for source in (tmp_path, tmp_path / "no.osm", "", None, nx.DiGraph(), nx.cycle_graph(3)):
        with pytest.raises(InputError):
            read_roads(source)
    osmnx.save_graphml(graph, tmp_path / "a.graphml")
    with pytest.raises(InputError, match="several"):
        tables()
    monkeypatch.setattr(limits, "MAX_NODES", 2)
    for source in (graph, tmp_path / "nodes.csv", tmp_path / "a.graphml"):
        with pytest.raises(InputError, match="limit of 2 nodes"):
            read_roads(source)


@pytest.mark.parametrize(("city", "n_nodes"), [("sf", 9_793), ("rome", 33_831)])
def test_real_cities(data, city, n_nodes):
    assert read_roads(data / city / "roads").n_nodes == n_nodes


@pytest.mark.parametrize("name", ["osmnx_0.16.1.graphml", "osmnx_2.0.7.graphml"])
def test_real_graphml_as_osmnx_loads_it(data, name):
    path = data / "samples/roads" / name
    roads, peer = read_roads(path), osmnx.load_graphml(path)
    assert set(roads.ids) == set(map(str, max(nx.strongly_connected_components(peer), key=len)))
    assert_same(roads, read_roads(peer))


@pytest.mark.parametrize(
    ("name", "centre"),
    [("Helsinki.osm.pbf", (60.17, 24.95)), ("West-Oakland.osm.bz2", (37.81, -122.3))],
)
def test_real_extracts(data, name, centre):
    roads = read_roads(data / "samples/roads" / name)
    assert roads.centre == pytest.approx(centre, abs=0.01)
    assert roads.dropped["ways that are not public streets"] > 0
