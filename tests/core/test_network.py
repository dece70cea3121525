from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from pyproj import Geod

import vtlib as vt
from vtlib.core.roads.geo import EARTH_RADIUS_KM, from_plane_km, haversine_km, to_plane_km


def test_haversine_equals_pyproj_on_a_sphere():
    lat, lon = np.random.default_rng(0).uniform([[[-89]], [[-180]]], [[[89]], [[180]]], (2, 2, 99))
    sphere = Geod(a=EARTH_RADIUS_KM, b=EARTH_RADIUS_KM)
    expected = sphere.inv(lon[0], lat[0], lon[1], lat[1])[2]
    assert haversine_km(lat[0], lon[0], lat[1], lon[1]) == pytest.approx(expected)


@pytest.mark.parametrize("centre", [(0, 0), (-60, 20), (10, 179.99)])
def test_the_plane_is_undone_by_its_inverse(centre):
    xy_km = np.random.default_rng(0).normal(0, 20, (50, 2))
    assert to_plane_km(centre, *from_plane_km(centre, xy_km)) == pytest.approx(xy_km, abs=1e-7)


def test_only_the_largest_strong_component_is_kept_and_the_rest_counted():
    tail, head = np.transpose([(0, 1), (1, 2), (2, 0), (2, 0), (1, 1), (2, 3), (3, 4), (4, 3)])
    roads = vt.RoadNetwork.from_edges(list("abcde"), np.arange(5) / 1e3, np.zeros(5), tail, head)
    assert roads.ids.tolist() == list("abc")
    assert roads.dropped["nodes outside the largest strong component"] == 2
    assert roads.dropped["edges outside the largest strong component"] == 3
    assert roads.dropped["edges that loop back to their own node"] == 1
    assert roads.dropped["repeated edges (the fastest is kept)"] == 1


def test_nearest_equals_brute_force(city):
    lat, lon = from_plane_km(city.centre, np.random.default_rng(0).normal(0, 1, (200, 2)))
    expected = haversine_km(lat[:, None], lon[:, None], city.lat, city.lon).argmin(axis=1)
    assert (city.nearest(lat, lon) == expected).all()


def test_a_crop_is_the_strong_component_of_its_disc(city):
    inside = city.ids[haversine_km(*city.centre, city.lat, city.lon) <= 0.7]
    parts = nx.strongly_connected_components(city.to_graph().subgraph(inside.tolist()))
    assert set(city.crop(*city.centre, 0.7).ids.tolist()) == max(parts, key=len)
    with pytest.raises(vt.InputError, match="move or widen"):
        city.crop(0, 0, 1)


def test_the_simulated_city_repeats_and_has_one_way_streets_and_arterials(city):
    assert vt.simulate_city(blocks=14, seed=0).fingerprint == city.fingerprint
    assert vt.simulate_city(blocks=14, seed=1).fingerprint != city.fingerprint
    edges = set(zip(city.tail, city.head, strict=True))
    assert any((v, u) not in edges for u, v in edges)
    assert len(np.unique(np.round(city.length_m / city.time_s, 3))) > 1
    assert "simulated" in repr(city)


def triangle(lat=(0, 0.001, 0.002), **options):
    return vt.RoadNetwork.from_edges(
        list("abc"), lat, [0, 0.002, 0.001], [0, 1, 2], [1, 2, 0], **options
    )


def test_trips_open_on_roads_whose_last_bits_another_processor_computed(fleet, tmp_path):
    targets = fleet[1]
    targets.save(tmp_path / "trips.npz")
    computed = ("lat", "lon", "length_m", "time_s")
    nudged = {name: np.nextafter(getattr(targets.roads, name), np.inf) for name in computed}
    opened = vt.Trips.load(tmp_path / "trips.npz", replace(targets.roads, **nudged))
    assert np.array_equal(opened.node, targets.node)


def test_a_moved_node_or_a_changed_street_makes_other_roads():
    lengths_m = [250, 160, 250]
    variants = [
        triangle(length_m=lengths_m),
        triangle(length_m=lengths_m, lat=(0, 0.001, 0.00201)),
        triangle(length_m=[250, 161, 250]),
        triangle(length_m=lengths_m, speed_kph=[40, 40, 41]),
    ]
    assert len({roads.fingerprint for roads in variants}) == len(variants)


def test_the_fingerprint_that_stored_files_name_stays_the_same():
    assert triangle().fingerprint == "0e7fa278713e395e935754af8454255c"


def test_each_edge_becomes_a_row_with_its_line():
    bend = np.array([[0.5, 0.25], [0.75, 0.5]])
    network = vt.RoadNetwork.from_edges(
        ["a", "b"], [0, 1], [2, 3], [0, 1], [1, 0], speed_kph=[30, 50], shapes=[None, bend]
    )
    frame = network.to_geodataframe()
    assert frame.crs == "EPSG:4326"
    assert (frame.u.tolist(), frame.v.tolist()) == (["a", "b"], ["b", "a"])
    assert frame.speed_kph.tolist() == pytest.approx([30, 50])
    assert [list(line.coords) for line in frame.geometry] == [
        [(2, 0), (3, 1)],
        [(3, 1), (0.25, 0.5), (0.5, 0.75), (2, 0)],
    ]
