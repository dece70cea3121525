"""The index and the search, each against a plain version."""

import numpy as np
import pytest
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

import vtlib as vt
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.pieces import position_km
from vtlib.matching import viterbi
from vtlib.matching.matcher import Matcher
from vtlib.matching.turns import U_TURN_M


def lines_of(roads):
    return shapely.linestrings(1000 * roads.xy_km[np.c_[roads.tail, roads.head]])


def test_distances_to_the_roads_are_shapelys(city):
    points = np.random.default_rng(0).uniform(-1600, 1600, (2000, 2))
    true_m = shapely.distance(shapely.multilinestrings(lines_of(city)), shapely.points(points))
    matcher = Matcher(city)
    assert matcher.distance_m(points) == pytest.approx(
        np.where(true_m > 150, np.inf, true_m), abs=0.01
    )
    assert (matcher.near(points) == (true_m <= 150)).all()


def test_only_roads_near_the_traces_are_indexed():
    roads = vt.simulate_city(blocks=100, seed=0)
    whole, near = Matcher(roads), Matcher(roads, np.zeros((1, 2)))
    assert len(near.grid.piece) < len(whole.grid.piece) / 8
    points = np.random.default_rng(0).uniform(-1000, 1000, (500, 2))
    assert (near.distance_m(points) == whole.distance_m(points)).all()


def plain_viterbi(roads, turns, gap_s, xy_m):
    """The likeliest points, from a table of all routes and with no beam."""
    lines, cost_m, twin = lines_of(roads), turns.edges["cost_m"], turns.edges["twin"]
    source = np.repeat(range(roads.n_edges), turns.edges["end_turn"] - turns.edges["first_turn"])
    graph = csr_array((cost_m[source] + turns.penalty_m, (source, turns.onto)), (len(twin),) * 2)
    is_u_turn = (roads.head[:, None] == roads.tail) & (roads.tail[:, None] == roads.head)
    graph += csr_array(is_u_turn * (cost_m[:, None] + U_TURN_M))
    route_m = dijkstra(graph)  # From the start of one edge to the start of another.
    np.fill_diagonal(route_m, np.inf)
    scale_m, paths, before = 10 + 0.6 * gap_s, None, None
    for i, point in enumerate(shapely.points(xy_m)):
        off_m = shapely.distance(lines, point)
        edge = np.argsort(off_m)[: viterbi.MAX_CANDIDATES]
        edge = edge[off_m[edge] <= off_m.min() + viterbi.CANDIDATE_SPREAD_M]
        part = shapely.line_locate_point(lines[edge], point, normalized=True)
        z = off_m[edge] / viterbi.GPS_NOISE_M
        misfit = np.where(z < 2, z * z / 2, 2 * z - 2)
        misfit *= 1 if 0 < i < len(xy_m) - 1 else viterbi.END_WEIGHT
        here = shapely.line_interpolate_point(lines[edge], part, normalized=True)
        if before is None:
            score, paths = misfit, [[p] for p in here]
        else:
            old, was = before[0][:, None], before[1][:, None]
            ahead_m = (part - was) * cost_m[edge]
            onward = route_m[old, edge] - was * cost_m[old] + part * cost_m[edge]
            back = route_m[twin[old], edge] - (1 - was) * cost_m[old] + part * cost_m[edge]
            back = np.where(twin[old] == edge, np.abs(1 - was - part) * cost_m[edge], back)
            back = np.where(twin[old] == old, np.inf, back + viterbi.MID_BLOCK_U_TURN_M)
            along = np.where(ahead_m < 0, -viterbi.BACKWARD * ahead_m, ahead_m)
            along = np.where((old == edge) & (ahead_m > -100), along, np.inf)
            total = score[:, None] + np.minimum.reduce([onward, back, along]) / scale_m
            score = total.min(axis=0) + misfit
            paths = [[*paths[k], p] for k, p in zip(total.argmin(axis=0), here, strict=True)]
        before = edge, part
    return shapely.get_coordinates(paths[np.argmin(score)])


@pytest.mark.parametrize("gap_s", [5, 15, 60])
def test_the_search_finds_what_plain_viterbi_does(city, gap_s):
    options = {"n_vehicles": 1, "trips_per_vehicle": 8, "fix_interval_s": gap_s, "gps_noise_m": 15}
    fixes, matcher = vt.simulate_fleet(city, seed=gap_s, **options), Matcher(city)
    xy_km = to_plane_km(city.centre, fixes.lat, fixes.lon)
    offsets = np.r_[np.flatnonzero(np.diff(fixes.fare, prepend=-1)), len(fixes)]
    routes = matcher.routes(offsets, fixes.time_s, 1000 * xy_km)
    found_km = position_km(matcher.pieces, routes.fix_place)
    tracks = np.split(1000 * xy_km, offsets[1:-1])
    true_m = np.concatenate([plain_viterbi(city, matcher.turns, gap_s, xy) for xy in tracks])
    assert 1000 * found_km == pytest.approx(true_m, abs=0.1)


def test_a_route_of_many_edges_between_two_fixes_is_kept_whole():
    tail, head = np.arange(199), np.arange(1, 200)
    east = np.arange(200) * 100 / 111_195
    roads = vt.RoadNetwork.from_edges(
        range(200), np.ones(200), east, [*tail, *head], [*head, *tail]
    )
    xy_m = 1000 * (roads.xy_km[[0, 198]] + roads.xy_km[[1, 199]]) / 2
    routes = Matcher(roads).routes(np.array([0, 2]), np.array([0.0, 900.0]), xy_m)
    assert roads.tail[routes.place.astype(int)].tolist() == tail.tolist()
