"""The schemas of other programs: their units, classes of way, and codes or lists of rules."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.roads.notes import CLOSED
from vtlib.errors import AuditWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")
INPUTS = Path(__file__).parent / "inputs"


def matsim(**columns):
    nodes, links = (pd.read_csv(INPUTS / "matsim" / f"{name}.csv") for name in ("nodes", "links"))
    links = links[links.modes == "car,ride"].drop(columns=["freespeed", "modes"])
    return nodes, links.assign(**{name: np.resize(v, 48) for name, v in columns.items()})


def test_matsim_has_metres_a_second():
    roads = vt.read_roads(INPUTS / "matsim")
    assert (roads.n_edges, set(roads.speed_kph.round())) == (48, {50, 80})


@pytest.mark.parametrize(
    ("column", "expected_kph"),
    [
        ({"speed": [8.3, 13.9, 25.0]}, {30, 50, 90}),
        ({"speed_limit": [11.176, 13.41]}, {40, 48}),  # 25 and 30 mph.
        ({"freespeed": [12, 15.5]}, {43, 56}),
        ({"freespeed": [30, 50]}, {30, 50}),
        ({"maxspeed": [40.2, 32.2]}, {40, 32}),  # 25 and 20 mph, in km/h.
        ({"speed (km/h)": [22.22]}, {22}),
    ],
)
def test_a_unit_of_speed_is_known_by_what_makes_the_limits_round(column, expected_kph):
    assert set(vt.read_roads(matsim(**column)).speed_kph.round()) == expected_kph


@pytest.mark.parametrize("form", ["file", "frame", "geoframe", "geojson"])
def test_overture(tmp_path, form):
    source = INPUTS / "overture.parquet"
    if form == "frame":
        source = pd.read_parquet(source)
    elif form != "file":
        source = gpd.read_parquet(source)
    if form == "geojson":
        (tmp_path / "a.geojson").write_text(source.to_json(default=np.ndarray.tolist))
        source = tmp_path
    roads = vt.read_roads(source)
    assert (roads.n_edges, roads.dropped[CLOSED]) == (45, 3)
    assert roads.speed_kph == pytest.approx(70)


@pytest.mark.parametrize(
    ("rules", "n_edges"),
    [
        ([{"access_type": "denied", "when": {"heading": "forward", "mode": ["car"]}}], 47),
        ([{"access_type": "denied", "when": {"mode": ["bicycle"]}}], 48),
        ([{"access_type": "denied", "when": {"during": "Mo-Fr 07:00-09:00"}}], 48),
        ([{"access_type": "denied"}, {"access_type": "allowed", "when": {"mode": ["car"]}}], 48),
        ([{"access_type": "denied", "when": None}], 46),
    ],
)
def test_overtures_rules_of_access(rules, n_edges):
    streets = gpd.read_parquet(INPUTS / "overture.parquet").query("subtype == 'road'")
    streets["access_restrictions"] = [json.dumps(rules) if i == 9 else None for i in range(24)]
    assert vt.read_roads(streets).n_edges == n_edges
    with pytest.raises(InputError, match="row 0.*Overture's rules"):
        vt.read_roads(streets.assign(access_restrictions="[1, 2"))


def test_walkways_by_code_by_word_and_in_doubt():
    with pytest.warns(AuditWarning, match="taken as two-way"):
        roads = vt.read_roads(INPUTS / "tiger.geojson")
    assert (roads.n_edges, roads.dropped[CLOSED]) == (48, 5)
    lines = gpd.read_file(INPUTS / "tiger.geojson").assign(oneway="no")
    code = lines.pop("MTFCC")
    for title, words in [
        ("descriptiveTerm", ["Local Road", "Footpath", "Railway"]),
        ("RW_TYPE", ["Street", "Path/Trail", "Stairs"]),
        ("code", ["S1400", "S1710", "R1011"]),
        ("is_rail", [False, True, True]),
        ("feature_type", ["A", "Walkway/Pedestrian", "light_rail"]),
        ("type", ["highway.primary|railway.tram", "railway.rail", "Stairs"]),
    ]:
        classes = code.map(dict(zip(["S1400", "S1710", "S1720"], words, strict=True)))
        assert vt.read_roads(lines.assign(**{title: classes})).n_edges == 48
    with pytest.warns(AuditWarning, match="'Art' calls 3 edges railways"):
        assert (
            vt.read_roads(lines.assign(Art=code.map({"S1400": "x", "S1710": "tram"}))).n_edges == 58
        )


@pytest.mark.parametrize(
    "without",
    [[], ["length"], ["length_m"], ["oneway"], ["oneway", "one_way"], ["cost", "reverse_cost"]],
)
def test_osm2pgrouting(without):
    path = INPUTS / "osm2pgrouting.csv"
    roads = vt.read_roads(pd.read_csv(path).drop(columns=without) if without else path)
    assert (roads.n_nodes, roads.n_edges) == (16, 45)
    assert roads.length_m == pytest.approx(200, abs=0.1)
    assert roads.speed_kph == pytest.approx(50)


def test_a_limit_for_each_direction_and_a_code_that_nothing_explains():
    ways = pd.read_csv(INPUTS / "osm2pgrouting.csv").assign(maxspeed_backward=30)
    speeds = vt.read_roads(ways).speed_kph.round()
    assert ((speeds == 50).sum(), (speeds == 30).sum()) == (24, 21)
    with pytest.raises(InputError, match="oneway = '2'"):
        vt.read_roads(ways.drop(columns=["oneway", "reverse_cost"]))


def test_a_huge_node_id_is_refused_and_an_encoding_is_followed(tmp_path):
    def save(name):
        (tmp_path / "nodes.csv").write_text(f"id,lat,lon\n{name},41,12\nb,41,12.01", "shift_jis")
        (tmp_path / "edges.csv").write_text(f"u,v\n{name},b\nb,{name}", "shift_jis")

    save("品川　あ")
    assert list(vt.read_roads(tmp_path, encoding="shift_jis").ids) == ["品川　あ", "b"]
    save("x" * 10**6)
    with pytest.raises(InputError, match="256 characters"):
        vt.read_roads(tmp_path)
