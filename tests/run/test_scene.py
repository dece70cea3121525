import hashlib
import warnings

import numpy as np
import osmnx
import pytest
import standin

from vtlib.core.traces.tracks import PARKED
from vtlib.errors import AuditWarning, InputError
from vtlib.matching import match as matching
from vtlib.matching.fleet import simulate_fleet
from vtlib.run.params import SceneParams
from vtlib.run.scene import Scene, load_scene

SMALL = {"n_vehicles": 8, "trips_per_vehicle": 5, "n_targets": 4}


@pytest.fixture
def fixes(city, tmp_path, monkeypatch):
    """Fixes in `city`, which is saved in the data folder."""
    monkeypatch.setenv("VTLIB_DATA", str(tmp_path))
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "cache"))
    osmnx.save_graphml(city.to_graph(), tmp_path / "roads.graphml")
    frame = simulate_fleet(city, n_vehicles=8, trips_per_vehicle=5, seed=0).to_frame()
    frame.to_csv(tmp_path / "gps.csv", index=False)
    return frame


@pytest.fixture
def matches(monkeypatch):
    calls, match = [], matching.match
    monkeypatch.setattr(matching, "match", lambda *a, **k: calls.append(1) or match(*a, **k))
    return calls


def test_trips_are_matched_again_only_for_other_contents_or_options(fixes, matches, tmp_path):
    files = {"roads": "roads.graphml", "traces": "gps.csv"}
    scene = load_scene(SceneParams(**files))
    checksum = hashlib.sha256((tmp_path / "gps.csv").read_bytes()).hexdigest()
    assert scene.checksums["traces/gps.csv"] == checksum
    assert not scene.simulated and not set(scene.history.vehicle) & set(scene.targets.vehicle)
    disc = load_scene(SceneParams(**files, seed=1), disc=0.9)
    assert (len(matches), disc.region) == (1, "disc 0.9 km")
    assert disc.roads.n_nodes < scene.roads.n_nodes
    assert "nodes outside the disc" in set(disc.dropped["cause"])
    assert load_scene(SceneParams(**files), interval_s=10).trips.n_slots > scene.trips.n_slots
    load_scene(SceneParams(**files, timezone="Europe/Rome"))
    fixes[: len(fixes) // 2].to_csv(tmp_path / "gps.csv", index=False)
    assert len(load_scene(SceneParams(**files)).trips) < len(scene.trips)
    assert len(matches) == 4


def test_roads_without_traces_get_a_fleet_that_is_called_simulated(fixes):
    scene = load_scene(SceneParams(roads="roads.graphml", city="Town", **SMALL))
    assert (scene.label, scene.simulated) == ("Town (simulated fleet)", True)


def test_too_few_vehicles_are_refused_before_matching(fixes, matches, tmp_path):
    fixes[fixes["vehicle"] == fixes["vehicle"][0]].to_csv(tmp_path / "one.csv", index=False)
    with pytest.raises(InputError, match=r"one\.csv holds 1 vehicle"):
        load_scene(SceneParams(roads="roads.graphml", traces="one.csv"))
    assert not matches


def test_absent_roads_are_downloaded_once_but_not_before_the_traces_are_found(tmp_path):
    lat, lon = standin.CENTRE
    area = {"centre_lat": lat, "centre_lon": lon, "download_radius_km": 2, "roads": tmp_path / "r"}
    with standin.openstreetmap() as server:
        with pytest.raises(InputError, match=r"no traces at .*gps\. Get them from CRAWDAD and put"):
            load_scene(SceneParams(**area, traces=tmp_path / "gps", traces_source="CRAWDAD"))
        assert not server.requests
        first, second = (load_scene(SceneParams(**area, **SMALL)) for _ in range(2))
        with pytest.raises(InputError, match="holds another area"):
            load_scene(SceneParams(**area | {"download_radius_km": 3}, **SMALL))
        assert len(server.requests) == 1
    assert first.trips.fingerprint == second.trips.fingerprint
    assert list(first.checksums) == ["roads/openstreetmap.graphml"]


def test_a_file_that_is_passed_over_shows_even_when_the_trips_are_cached(fixes, matches, tmp_path):
    (tmp_path / "gps").mkdir()
    (tmp_path / "gps.csv").rename(tmp_path / "gps" / "may.csv")
    params = SceneParams(roads="roads.graphml", traces="gps")
    assert not load_scene(params).dropped["cause"].str.contains("another kind").any()
    (tmp_path / "gps" / "june.xls").touch()
    counts = load_scene(params).dropped.set_index("cause")["count"]
    assert counts["files of another kind in the folder"] == 1 and len(matches) == 1


def test_a_cached_scene_warns_as_the_first_did(fixes, monkeypatch):
    def doubtful(*args, **options):
        warnings.warn("The traces fit badly.", AuditWarning, stacklevel=2)
        return match(*args, **options)

    match = matching.match
    for stand_in in (doubtful, None):
        monkeypatch.setattr(matching, "match", stand_in)
        with pytest.warns(AuditWarning, match="fit badly") as caught:
            load_scene(SceneParams(roads="roads.graphml", traces="gps.csv"))
        assert len(caught) == 1


def test_a_notebooks_scene_adds_up_and_keeps_real_fixes_only_if_asked():
    scene = Scene.from_notebook(
        SMALL | {"blocks": 8, "n_targets": 2, "radius_km": 1}, radius_km=float
    )
    table = scene.summary()
    assert table.drop("all").sum().equals(table.loc["all"]) and table.loc["unused", "trips"] > 0
    assert not scene.history.tracks and scene.history.placed_km is None
    placed = load_scene(scene.params, on_ground=True)
    assert placed.history.tracks and placed.targets.placed_km is not None


def test_commuters_are_simulated_on_request():
    params = SceneParams(blocks=8, n_vehicles=4, commuters=True, weeks=1)
    trips = load_scene(params, on_ground=True).trips
    assert 4 <= np.ptp(trips.start_s) / 86_400 <= 7
    assert all((track["trip"] == PARKED).any() for track in trips.tracks.values())
