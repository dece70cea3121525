import json
import os
import re

import numpy as np
import osmnx
import pytest
import shapely
from standin import CENTRE, PLACE, grid_answer, openstreetmap

from vtlib.core.roads.geo import haversine_km, move
from vtlib.errors import InputError
from vtlib.readers.roads import download, servers
from vtlib.readers.roads.download import download_roads
from vtlib.readers.roads.read import read_roads


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Every pause, noted and skipped."""
    asked = []
    monkeypatch.setattr("time.sleep", asked.append)
    return asked


def test_a_place_is_downloaded_once_and_kept(tmp_path):
    with openstreetmap() as server:
        roads = download_roads(tmp_path / "roads", place=PLACE)
        again = download_roads(tmp_path / "roads", place=PLACE)
    assert server.requests == ["/search", "/api/interpreter"]
    assert roads.n_nodes == 8 * 8 - 4  # corners are only bends
    assert 3.6 * roads.length_m / roads.time_s == pytest.approx(30)
    assert roads.fingerprint == again.fingerprint == read_roads(tmp_path / "roads").fingerprint


@pytest.mark.parametrize("where", [{"centre": CENTRE}, {"place": PLACE}])
def test_a_radius_gives_a_disc(tmp_path, where):
    with openstreetmap():
        roads = download_roads(tmp_path, radius_km=0.6, **where)
    assert 0.5 < haversine_km(*CENTRE, roads.lat, roads.lon).max() <= 0.6


def assert_download_equals_file(answer, folder):
    with openstreetmap(answer):
        roads = download_roads(folder, centre=CENTRE, radius_km=3)
    direct = read_roads(answer)
    for kept in (roads, read_roads(folder)):
        assert (kept.fingerprint, kept.dropped) == (direct.fingerprint, direct.dropped)
        assert list(kept.ids) == list(direct.ids) and np.array_equal(kept.bends, direct.bends)


@pytest.mark.filterwarnings("ignore::vtlib.errors.AuditWarning")
def test_a_real_answer_gives_the_network_that_reading_it_does(tmp_path, data):
    assert_download_equals_file(data / "samples/roads/overpass_answer.json", tmp_path)


def test_tags_mean_the_same_in_a_download_and_in_a_file(tmp_path):
    answer = grid_answer()
    tags = [{"highway": "busway"}, {"access": "no"}, {"vehicle": "no"}, {"junction": "circular"}]
    tags += [{"highway": "motorway"}, {"oneway": "-1"}, {"maxspeed:forward": "20 mph"}]
    for way, more in enumerate(tags):
        street = {"type": "way", "id": 100 + way, "nodes": [9 + way, 18 + way]}
        answer["elements"].append(street | {"tags": {"highway": "road"} | more})
    (tmp_path / "a.json").write_text(json.dumps(answer))
    assert_download_equals_file(tmp_path / "a.json", tmp_path / "roads")


def test_a_wide_radius_completes_on_a_server_with_two_slots(tmp_path, waits):
    taken_at_s = []

    def busy():
        if sum(sum(waits) - at < 100 for at in taken_at_s) >= 2:
            return 429, b""
        return taken_at_s.append(sum(waits))

    with openstreetmap(busy=busy) as server:
        assert download_roads(tmp_path, centre=CENTRE, radius_km=28).n_nodes == 60
    assert len(taken_at_s) == len(set(server.queries)) == 4 and min(waits) >= 30
    assert [agent.partition("/")[0] for agent in server.agents] == ["vtlib"]
    rings = (re.search(r'poly:"(.*?)"', query)[1].split() for query in server.queries)
    asked = shapely.union_all(
        [shapely.Polygon(np.reshape(r, (-1, 2)).astype(float)) for r in rings]
    )
    rng = np.random.default_rng(0)
    inside = move(*CENTRE, rng.uniform(0, 7, 999), rng.uniform(0, 28, 999))
    assert shapely.contains_xy(asked, *inside).all()


def test_finished_tiles_are_not_asked_for_again(tmp_path, waits):
    failures = [None, None, None, *[(429, b"", ("Retry-After", "90"))] * 4]
    with openstreetmap(failures=failures) as server:
        with pytest.raises(InputError, match="429"):
            download_roads(tmp_path, centre=CENTRE, radius_km=28)
        assert waits == [90, 90, 120]
        assert download_roads(tmp_path, centre=CENTRE, radius_km=28).n_nodes == 60
    assert server.queries[3:] == [server.queries[3]] * 5
    assert os.listdir(tmp_path) == [download.FILE_NAME]


@pytest.mark.parametrize(("apart_deg", "n_queries"), [(1.5, 3), (5, 0)])
def test_islands_count_for_all_that_they_span(tmp_path, apart_deg, n_queries):
    corners = np.array(CENTRE[::-1]) + [(0, 0), (apart_deg, 0), (0, apart_deg)]
    islands = shapely.MultiPolygon(list(shapely.buffer(shapely.points(corners), 0.02)))
    with openstreetmap() as server:
        server.place["geojson"] = shapely.geometry.mapping(islands)
        if n_queries:
            assert download_roads(tmp_path, place=PLACE).n_nodes == 60
        else:
            with pytest.raises(InputError, match="limit for a download"):
                download_roads(tmp_path, place=PLACE)
    assert len(server.queries) == n_queries


def test_the_forms_of_a_servers_address(tmp_path):
    with openstreetmap() as server:
        base = os.environ["VTLIB_OVERPASS_URL"]
        for number, ending in enumerate(["/", "/interpreter"]):
            os.environ["VTLIB_OVERPASS_URL"] = base + ending
            download_roads(tmp_path / str(number), centre=CENTRE, radius_km=1)
        os.environ["VTLIB_OVERPASS_URL"] = base.removeprefix("http://")
        with pytest.raises(InputError, match="VTLIB_OVERPASS_URL must be an address"):
            download_roads(tmp_path / "2", centre=CENTRE, radius_km=1)
    assert server.requests == ["/api/interpreter"] * 2


@pytest.mark.parametrize(
    "failure",
    [
        (429, b""),
        (504, b""),
        (200, b"<html>busy</html>"),
        (200, b'{"elements": [], "remark": "runtime error: Query timed out"}'),
    ],
)
def test_retries_end_and_leave_nothing(tmp_path, failure, waits):
    with openstreetmap(failures=[failure] * 9) as server, pytest.raises(InputError, match="later"):
        download_roads(tmp_path, centre=CENTRE, radius_km=1)
    assert len(server.requests) == 4
    assert waits == list(servers.RETRY_WAITS_S if failure[0] == 200 else servers.BUSY_WAITS_S)
    assert not list(tmp_path.iterdir())


def test_a_busy_server_is_asked_again_but_a_refusing_one_is_not(tmp_path):
    with openstreetmap(failures=[(429, b"")]):
        assert download_roads(tmp_path / "a", place=PLACE).n_nodes == 60
    with openstreetmap(failures=[(403, b"")]) as server, pytest.raises(InputError, match="403"):
        download_roads(tmp_path / "b", place=PLACE)
    assert len(server.requests) == 1


def test_what_the_user_told_osmnx_is_followed(tmp_path, monkeypatch):
    monkeypatch.setattr(osmnx.settings, "overpass_settings", '[out:json][date:"2014-02-01"]')
    with openstreetmap() as server:
        monkeypatch.setattr(osmnx.settings, "overpass_url", os.environ.pop("VTLIB_OVERPASS_URL"))
        download_roads(tmp_path, centre=CENTRE, radius_km=1)
    assert server.queries[0].startswith('[out:json][date:"2014-02-01"];way')


def test_unknown_places_empty_areas_and_whole_countries_are_refused(tmp_path, monkeypatch):
    with openstreetmap() as server:
        with pytest.raises(InputError, match="no area named 'Nowhere'"):
            download_roads(tmp_path, place="Nowhere")
        with pytest.raises(InputError, match="no roads.*latitude, then longitude"):
            download_roads(tmp_path, centre=CENTRE[::-1], radius_km=1)
        monkeypatch.setattr(download, "MAX_AREA_KM2", 1)
        with pytest.raises(InputError, match="limit for a download"):
            download_roads(tmp_path, place=PLACE)
    assert server.requests[-1] == "/search"


def test_other_roads_in_the_folder_are_never_replaced_or_returned(tmp_path):
    with openstreetmap():
        download_roads(tmp_path / "a", centre=CENTRE, radius_km=1)
        with pytest.raises(InputError, match="another area"):
            download_roads(tmp_path / "a", centre=CENTRE, radius_km=2)
        with pytest.raises(InputError, match="already holds"):
            download_roads(tmp_path, place=PLACE)


@pytest.mark.parametrize(
    "area",
    [
        {},
        {"centre": CENTRE},
        {"place": " "},
        {"place": PLACE, "centre": CENTRE},
        {"centre": (100, 0), "radius_km": 1},
        {"centre": "41", "radius_km": 1},
        {"centre": CENTRE, "radius_km": float("nan")},
        {"centre": CENTRE, "radius_km": 1000},
        {"centre": (0, 180), "radius_km": 1},
    ],
)
def test_a_bad_area_is_refused_before_any_request(tmp_path, area):
    with openstreetmap() as server, pytest.raises(InputError):
        download_roads(tmp_path, **area)
    assert not server.requests


def test_a_server_that_turns_the_client_away_is_explained_and_left_alone(tmp_path):
    with openstreetmap(failures=[(406, b"")]) as server:
        with pytest.raises(InputError, match="406.*turns a client away.*VTLIB_OVERPASS_URL"):
            download_roads(tmp_path, centre=CENTRE, radius_km=1)
        assert len(server.requests) == 1


def test_the_public_servers_rule_on_commercial_use_is_told_once(tmp_path, monkeypatch, capsys):
    with openstreetmap():
        download_roads(tmp_path / "a", centre=CENTRE, radius_km=1)
        assert "commercial" not in capsys.readouterr().err
        monkeypatch.setattr(servers, "PUBLIC_OVERPASS", "127.0.0.1")
        download_roads(tmp_path / "b", centre=CENTRE, radius_km=28)
    assert capsys.readouterr().err.count("commercial use") == 1
