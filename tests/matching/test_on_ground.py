import numpy as np
import pytest
import shapely
from scipy.sparse.csgraph import dijkstra

import vtlib as vt
from vtlib.core.roads.geo import from_plane_km, haversine_km, to_plane_km
from vtlib.core.roads.pieces import cut_into_pieces, position_km
from vtlib.core.roads.subdivide import SPACING_M, subdivide
from vtlib.core.traces.fixes import Fixes
from vtlib.errors import AuditWarning
from vtlib.matching.fleet import drives, record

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


def test_reports_are_hundreds_of_metres_off_where_junctions_are_5_km_apart():
    xy_km, pairs = grid(6, 5.0)
    roads = network(xy_km, pairs, speed_kph=np.full(len(pairs), 90))
    fixes = vt.simulate_fleet(roads, n_vehicles=10, trips_per_vehicle=3, seed=0)
    history, targets = vt.match(fixes, roads, on_ground=True).split(10, seed=0)
    row = vt.evaluate(history, targets, vt.Laplace(eps_per_km=5), "report", seed=0).iloc[0]
    assert 0.25 < row.eie_km < 0.5 and 0.25 < row.utility_loss_km < 0.5
    with pytest.warns(AuditWarning, match=r"1,\d+ m from the vehicles on average"):
        plain = vt.match(fixes, roads)
    assert plain.roads is roads and plain.placed_km is None


def shares_off_the_route(roads, fix_s, n_vehicles=30):
    """Of slots at junctions and on the ground, the share whose node no vehicle of theirs passed."""
    rng, pieces = np.random.default_rng(0), cut_into_pieces(roads)
    driven = [d._replace(vehicle=i) for i, d in enumerate(drives(roads, n_vehicles, 3, rng))]
    routes = []
    for drive in driven:
        own = np.isin(pieces.edge, drive.edges)
        start_m, along_m = pieces.start_m[own], pieces.along_m[own]
        routes.append(shapely.MultiLineString(list(np.stack([start_m, start_m + along_m], 1))))
    fixes, shares = record(roads, driven, fix_s, 10, rng), []
    for on_ground in (False, True):
        trips = vt.match(fixes, roads, on_ground=on_ground)
        route = np.repeat([routes[int(name[-4:])] for name in trips.vehicle], trips.lengths)
        at_km = to_plane_km(roads.centre, trips.roads.lat[trips.node], trips.roads.lon[trips.node])
        shares.append(np.mean(shapely.distance(route, shapely.points(1000 * at_km)) > 1))
    return shares


def test_on_the_ground_few_slots_leave_the_route_that_was_driven(data):
    at_junctions, on_ground = shares_off_the_route(vt.read_roads(data / "sf" / "roads"), 15)
    assert on_ground < 0.02 and on_ground < at_junctions / 2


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
