import os
import socket

import osmnx
import pytest
from standin import CENTRE, PLACE, openstreetmap

from vtlib.errors import InputError
from vtlib.roads import download
from vtlib.roads.download import download_roads
from vtlib.roads.geo import haversine_km
from vtlib.roads.read import read_roads


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Every pause, ours and OSMnx's, noted and skipped."""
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


def test_a_real_answer_gives_the_nodes_that_reading_it_does(tmp_path, data):
    answer = data / "samples/roads/overpass_answer.json"
    with openstreetmap(answer):
        roads = download_roads(tmp_path, centre=CENTRE, radius_km=3)
    direct = read_roads(answer)
    assert list(roads.ids) == list(direct.ids)
    assert roads.length_m == pytest.approx(direct.length_m, rel=1e-4)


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
    assert [wait for wait in waits if wait] == list(download.RETRY_WAITS_S)
    assert not list(tmp_path.iterdir())


def test_a_busy_server_is_asked_again_but_a_refusing_one_is_not(tmp_path):
    with openstreetmap(failures=[(429, b"")]):
        assert download_roads(tmp_path / "a", place=PLACE).n_nodes == 60
    with openstreetmap(failures=[(403, b"")]) as server, pytest.raises(InputError, match="403"):
        download_roads(tmp_path / "b", place=PLACE)
    assert len(server.requests) == 1


def test_osmnx_has_no_fallback_resolver_meanwhile_and_is_left_as_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, resolver, seen = dict(vars(osmnx.settings)), socket.getaddrinfo, []
    fetch = osmnx.graph_from_polygon

    def watched(*args, **keywords):
        seen.append(osmnx.settings.doh_url_template)
        return fetch(*args, **keywords)

    monkeypatch.setattr(osmnx, "graph_from_polygon", watched)
    with openstreetmap():
        download_roads("roads", centre=CENTRE, radius_km=1)
    assert seen == [None]
    assert vars(osmnx.settings) == before and socket.getaddrinfo is resolver
    assert os.listdir() == ["roads"]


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
