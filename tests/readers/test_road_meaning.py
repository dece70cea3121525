"""Roads mean what their files say: units, directions, allowed uses, and what was cut short."""

import json
import shutil
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import osmnx
import pandas as pd
import pytest
from standin import grid_answer

from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import AuditWarning, InputError
from vtlib.readers.roads.read import read_roads

pytestmark = pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")
INPUTS = Path(__file__).parent / "inputs"  # Made-up streets, as various programs save them.
NODES = "id,lat,lon\na,41,12\nb,41,12.01\nc,41.01,12.01\nd,41.01,12\n"
RING = ["a,b", "b,c", "c,d", "d,a"]
SIDES_M = np.array([839.2, 1112.0, 839.1, 1112.0])


def pairs(roads):
    return set(zip(roads.ids[roads.tail], roads.ids[roads.head], strict=True))


def kph(roads):
    return 3.6 * roads.length_m / roads.time_s


@pytest.fixture
def ring(tmp_path):
    """A one-way square with one more column, and perhaps a diagonal from a to c."""

    def read(title, values, diagonal=None, nodes=NODES):
        rows = [f"{ends},{v}" for ends, v in zip(RING, np.broadcast_to(values, 4), strict=True)]
        rows += [] if diagonal is None else [f"a,c,{diagonal}"]
        (tmp_path / "nodes.csv").write_text(nodes)
        (tmp_path / "edges.csv").write_text("\n".join([f"u,v,{title}", *rows]))
        return read_roads(tmp_path)

    return read


@pytest.mark.parametrize(
    ("name", "n_nodes", "n_edges", "speed_kph"),
    [
        ("speed_ms", 9, 24, 50.04),
        ("oneway_minus1", 9, 23, 40),
        ("oneway_BFT", 9, 13, 40),
        ("gmns_undirected", 9, 24, 70),
        ("gmns_walk", 8, 16, 70),
        ("gmns_speed", 9, 24, 70),
        ("gmns_config", 9, 24, 70),
        ("shp", 9, 24, 40),
        ("shp/edges.shp", 9, 24, 40),
        ("lines.geojson", 9, 24, 40),
        ("out_geom.osm", 2, 2, 40),
        ("locations_on_ways.osm.pbf", 21, 48, 48.28032),
    ],
)
def test_saved_examples(name, n_nodes, n_edges, speed_kph):
    roads = read_roads(INPUTS / name)
    assert (roads.n_nodes, roads.n_edges) == (n_nodes, n_edges)
    assert kph(roads) == pytest.approx(speed_kph)


def test_saved_directions_and_uses():
    assert pairs(read_roads(INPUTS / "oneway_minus1")) & {("n1_0", "n1_1"), ("n1_1", "n1_0")} == {
        ("n1_1", "n1_0")
    }
    found = pairs(read_roads(INPUTS / "oneway_BFT"))
    assert {("n1_1", "n0_1"), ("n1_1", "n1_0"), ("n1_0", "n1_1")} <= found
    assert ("n0_1", "n1_1") not in found
    dropped = read_roads(INPUTS / "gmns_walk").dropped
    assert dropped["edges closed to cars (footways and the like)"] == 8


@pytest.mark.parametrize(
    ("name", "start", "end"), [("undirected_tables", "from", "to"), ("oneway_blank", "u", "v")]
)
def test_streets_listed_once_run_as_they_say(name, start, end):
    edges = pd.read_csv(INPUTS / name / "edges.csv", dtype=str)
    both = edges[~edges.oneway.isin(["True", "yes"])]
    expected = {
        *zip(edges[start], edges[end], strict=True),
        *zip(both[end], both[start], strict=True),
    }
    assert pairs(read_roads(INPUTS / name)) == expected


def test_a_stray_row_does_not_turn_an_undirected_table(tmp_path):
    folder = shutil.copytree(INPUTS / "undirected_tables", tmp_path / "roads")
    with (folder / "edges.csv").open("a") as edges:
        edges.write("Total\n")
    assert pairs(read_roads(folder)) == pairs(read_roads(INPUTS / "undirected_tables"))


@pytest.mark.parametrize("name", ["timed_out.osm", "timed_out.json"])
def test_half_an_answer_is_refused(name):
    with pytest.raises(InputError, match="only part of an answer.*timed out"):
        read_roads(INPUTS / name)


@pytest.mark.parametrize(("lacking", "message"), [("node", "their nodes"), ("tags", "their tags")])
def test_an_answer_without_nodes_or_tags_says_so(tmp_path, lacking, message):
    elements = [e for e in grid_answer()["elements"] if e["type"] != lacking]
    elements = [{key: e[key] for key in e if key != lacking} for e in elements]
    (tmp_path / "a.json").write_text(json.dumps({"elements": elements}))
    with pytest.raises(InputError, match=message):
        read_roads(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("title", "value", "expected_kph"),
    [
        ("Speed (m/s)", "20", 72),
        ("speed_mps", '"13,89"', 50.004),
        ("Speed（m/s）", "２０", 72),
        ("speed (metres per second)", "2.0E+01", 72),
        ("speed (mi/hr)", "250e-1", 40.2336),
        ("SPEED_MPH", "25", 40.2336),
        ("Speed limit [mph]", "25-35", 48.28032),
        ("maxspeed (mph)", "50 km/h", 50),
        ("Speed in knots", "20", 37.04),
        ("speed (posted)", "50", 50),
        ("free_speed", "20 m/s", 72),
        ("maxspeed", '"50,70"', 60),
        ("maxspeed", '"48,28"', 48.28),
        ("speed_limit,speed_unit", "25,MPH", 40.2336),
    ],
)
def test_units_of_speed(ring, title, value, expected_kph):
    assert kph(ring(title, value)) == pytest.approx(expected_kph)


@pytest.mark.parametrize(
    ("title", "unit_m"),
    [
        ("length_km", 1000),
        ("Length (ft)", 0.3048),
        ("Distance [miles]", 1609.344),
        ("len_yd", 0.9144),
    ],
)
def test_units_of_length(ring, title, unit_m):
    roads = ring(title, 1.2 * SIDES_M / unit_m)
    assert sorted(roads.length_m) == pytest.approx(sorted(1.2 * SIDES_M))


def test_gmns_takes_its_units_system_and_lines_from_their_own_files(tmp_path):
    files = {
        "config": "name,long_length,speed,crs,geometry_field_format\nToy,mile,mph,32633,wkt",
        "node": "node_id,x_coord,y_coord\n1,500000,5000000\n2,501000,5000000",
        "link": "from_node_id,to_node_id,directed,length,free_speed,geometry_id\n1,2,0,0.7,25,g",
        "geometry": 'geometry_id,geometry\ng,"LINESTRING (5e5 5e6, 500500 5000200, 501000 5e6)"',
        "link_performance": "from_node_id,to_node_id,volume\n1,2,300",
        "use_definition": "use,persons_per_vehicle\nauto,1",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    roads = read_roads(tmp_path)
    assert roads.length_m == pytest.approx([0.7 * 1609.344] * 2)
    assert kph(roads) == pytest.approx(40.2336)
    assert (roads.lon.min(), len(roads.bends)) == (pytest.approx(15), 2)


@pytest.mark.parametrize(
    ("title", "forward", "value", "expected"),
    [
        ("oneway", "yes", "no", "ac ca"),
        ("oneway", "yes", "", "ac ca"),
        ("oneway", "yes", "NULL", "ac ca"),
        ("One-way", "Y", "N", "ac ca"),
        ("oneway", "YES", "REVERSED", "ca"),
        ("oneway", "t", "f", "ac ca"),
        ("oneway", "WAHR", "FALSCH", "ac ca"),
        ("oneway", "FT", "TF", "ca"),
        ("oneway", "FT", "N", ""),
        ("directed", "true", "false", "ac ca"),
        ("two_way", "0", "1", "ac ca"),
        ("Dir", "1", "-1", "ca"),
        ("DIR_TRAVEL", "F", "B", "ac ca"),
        ("directionality", "inDirection", "inOppositeDirection", "ca"),
        ("one_way_street", "True", "False", "ac ca"),
        ("AR_AUTO", "Y", "N", ""),
        ("link_type", "road", "footway", ""),
        ("direction", "N", "SW", "ac"),
        ("allowed_uses", '"bike, auto"', "walk;bike", ""),
        ("modes", "", '"car,pt"', "ac"),
        ("disallow", "tram", "passenger truck", ""),
        ("motor_vehicle", "yes", "no", ""),
        ("facility_type", "arterial", "Footway", ""),
    ],
)
def test_directions_and_uses(ring, title, forward, value, expected):
    found = {a + b for a, b in pairs(ring(title, forward, value))}
    assert found == {"ab", "bc", "cd", "da", *expected.split()}


@pytest.mark.parametrize(
    ("title", "values", "diagonal", "message"),
    [
        ("oneway", "yes", "sometimes", "line 6.*oneway = 'sometimes'"),
        ("oneway", "T", "F", "cannot tell which way"),
        ("allowed_uses", "auto", "c", "line 6.*'c'"),
        ("speed (m/min)", "800", None, "'m/min'"),
        ("length", SIDES_M / 0.3048, None, "3.28 times.*length_ft"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(ring, title, values, diagonal, message):
    with pytest.raises(InputError, match=message):
        ring(title, values, diagonal)


@pytest.mark.parametrize(
    ("title", "value", "message"),
    [
        ("speed", "13", r"only 13 km/h.*speed \(m/s\)"),
        ("speed", [22, 22, 28, 14], "look like m/s"),
        ("speed_limit", [25, 25, 35, 45], "look like mph"),
        ("speed_kph", "180", "as much as 180 km/h"),
        ("avg_spd", "30", "column 'avg_spd' was not used"),
        ("maxspeed", "fast", "4 road edges have a speed that is no number"),
    ],
)
def test_doubtful_speeds_warn(ring, title, value, message):
    with pytest.warns(AuditWarning, match=message):
        ring(title, value)


def test_an_undirected_osmnx_graph_keeps_its_one_way_streets(city):
    graph = city.to_graph()
    for u, v, data in graph.edges(data=True):
        data |= {"oneway": not graph.has_edge(v, u), "osmid": hash(frozenset((u, v)))}
    assert any(data["oneway"] for *_, data in graph.edges(data=True))
    assert pairs(read_roads(osmnx.convert.to_undirected(graph))) == pairs(city)


def two_tiles(offset_deg):
    """Two grids that share a side, each with ids of its own."""
    graph = nx.disjoint_union(*[nx.grid_2d_graph(4, 4).to_directed()] * 2)
    for node, data in graph.nodes(data=True):
        data["x"] = 12 + 0.002 * (node % 4) + (0.006 + offset_deg) * (node >= 16)
        data["y"] = 41 + 0.002 * (node % 16 // 4)
    return graph


@pytest.mark.parametrize("offset_deg", [0, 5e-6])
def test_nodes_that_coincide_are_joined_where_the_network_would_fall_apart(offset_deg):
    roads = read_roads(two_tiles(offset_deg))
    assert (roads.n_nodes, roads.dropped["nodes joined to another at the same place"]) == (28, 4)


def test_nodes_that_coincide_stay_apart_on_a_bridge():
    graph = two_tiles(0)
    graph.add_edges_from([(2, 17), (17, 2)])
    assert read_roads(graph).n_nodes == 32


def test_a_large_loss_warns_and_stays_in_the_notes():
    with pytest.warns(AuditWarning, match="50% of the road edges were dropped") as caught:
        roads = read_roads(two_tiles(0.001))
    assert caught[0].filename == __file__
    kept = RoadNetwork.from_arrays(roads.to_arrays())
    assert kept.notes == [str(warning.message) for warning in caught]


def test_a_crop_is_no_loss(city):
    assert city.crop(*city.centre, 0.8).notes == []


def test_edges_to_unlisted_nodes_warn(ring):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ring("name", "x", "x\na,gone,x")
    assert "not in the node table" in str(caught[0].message)
