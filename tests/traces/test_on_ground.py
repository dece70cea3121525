import numpy as np
import pytest
import shapely
from scipy.sparse.csgraph import dijkstra

import vtlib as vt
from vtlib.roads.geo import from_plane_km, haversine_km, to_plane_km
from vtlib.roads.pieces import cut_into_pieces, position_km
from vtlib.roads.subdivide import SPACING_M, subdivide
from vtlib.traces.fixes import Fixes

CENTRE = (46.5, 11.0)


def network(xy_km, pairs, **options):
    return vt.RoadNetwork.from_edges(
        np.arange(len(xy_km)),
        *from_plane_km(CENTRE, np.array(xy_km)),
        *np.transpose(pairs),
        **options,
    )


def grid(side, spacing_km):
    node = np.arange(side * side).reshape(side, side)
    pairs = np.concatenate([np.c_[g[:-1].ravel(), g[1:].ravel()] for g in (node, node.T)])
    return spacing_km * np.mgrid[:side, :side].reshape(2, -1).T, np.r_[pairs, pairs[:, ::-1]]


def eastward(north_km, length_km):
    """At 72 km/h, with a fix every 10 s."""
    east_km = np.arange(0, length_km, 0.2)
    lat, lon = from_plane_km(CENTRE, np.c_[east_km, np.full_like(east_km, north_km)])
    one = np.zeros(len(lat), int)
    return Fixes(one, np.array(["a"]), 50 * east_km.round(1), lat, lon, one)


@pytest.mark.parametrize("seed", range(3))
def test_subdividing_keeps_shapes_lengths_and_times(seed):
    rng, (xy_km, pairs) = np.random.default_rng(seed), grid(4, 0.5)
    half = len(pairs) // 2
    bends = [xy_km[p].mean(axis=0) + rng.normal(0, 0.1, (rng.integers(3), 2)) for p in pairs]
    bends[half:] = [b[::-1] if rng.random() < 0.7 else b + 0.05 for b in bends[:half]]
    shapes = [np.transpose(from_plane_km(CENTRE, b)) for b in bends]
    roads = network(xy_km, pairs, shapes=shapes, speed_kph=rng.uniform(20, 90, len(pairs)))
    pieces, chosen = cut_into_pieces(roads), rng.random(roads.n_edges) < 0.7
    cut = subdivide(roads, pieces, chosen)
    fine, n = cut.roads, roads.n_nodes

    assert len(set(fine.ids)) == fine.n_nodes and (fine.ids[:n] == roads.ids).all()
    for name in ("length_m", "time_s"):
        old, new = (dijkstra(r.matrix(getattr(r, name))) for r in (roads, fine))
        assert new[:n, :n] == pytest.approx(old) and np.isfinite(new).all()
    place = rng.uniform(0, roads.n_edges, 2000)
    moved, node = cut.locate(place)
    was = from_plane_km(roads.centre, position_km(pieces, place))
    now = from_plane_km(fine.centre, position_km(cut_into_pieces(fine), moved))
    assert haversine_km(*was, *now).max() < 1e-4
    off_km = haversine_km(*was, fine.lat[node], fine.lon[node])
    assert off_km[chosen[place.astype(int)]].max() <= SPACING_M / 2000


def test_both_directions_of_a_street_share_their_new_nodes():
    roads = network([(0, 0), (1.15, 0)], [(0, 1), (1, 0)])
    fine = subdivide(roads, cut_into_pieces(roads), np.array([True, False])).roads
    assert (fine.n_nodes, fine.n_edges) == (11, 20)


def test_a_motorway_drive_stays_on_the_motorway():
    xy_km, pairs = grid(11, 0.2)
    links = [(0, 121), (121, 0), (121, 122), (122, 121), (122, 110), (110, 122)]
    roads = network([*xy_km, (-0.3, -0.04), (2.3, -0.04)], [*pairs, *links])
    trips = vt.match(eastward(-0.04, 2.3), roads, on_ground=True)
    assert to_plane_km(CENTRE, *trips.lat_lon) == pytest.approx(
        np.c_[0.4 * np.arange(6), np.full(6, -0.04)], abs=1e-3
    )
    at_nodes = to_plane_km(CENTRE, *trips.with_nodes(trips.node).lat_lon)
    assert at_nodes[:, 1] == pytest.approx(-0.04, abs=1e-3)
    plain = vt.match(eastward(-0.04, 2.3), roads)
    assert plain.roads is roads and plain.placed_km is None


@pytest.fixture(scope="module")
def country():
    """Junctions 5 km apart, and a drive along one road."""
    roads = network(*grid(12, 5.0))
    return roads, vt.match(eastward(25, 12), roads, on_ground=True)


def test_roads_are_subdivided_for_kilometres_round_the_traces_and_no_farther(country):
    _, trips = country
    fine = trips.roads
    assert trips.distance_km(trips.with_nodes(trips.node)).max() <= SPACING_M / 2000
    away_km = shapely.distance(shapely.multipoints(trips.xy_km), shapely.points(fine.xy_km))
    short = fine.length_m <= SPACING_M + 1
    assert short[away_km[fine.tail] < 4.5].all() and not short[away_km[fine.tail] > 20].any()


def test_trips_on_the_ground_load_with_the_network_that_was_given(country, city, tmp_path):
    roads, trips = country
    trips.save(tmp_path / "trips.npz")
    for given in (roads, trips.roads):
        assert vt.Trips.load(tmp_path / "trips.npz", given).fingerprint == trips.fingerprint
    for other in (city, network(*grid(12, 5.0), speed_kph=np.full(528, 50))):
        with pytest.raises(vt.InputError, match="other roads"):
            vt.Trips.load(tmp_path / "trips.npz", other)
