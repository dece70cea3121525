import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from routes import route

import vtlib as vt
from vtlib import algorithms as alg


def random_roads(seed, n):
    """A ring, so that it is strongly connected, with random chords and speeds."""
    rng = np.random.default_rng(seed)
    tail = np.r_[np.arange(n), rng.integers(n, size=2 * n)]
    head = np.r_[np.roll(np.arange(n), 1), rng.integers(n, size=2 * n)]
    lat, lon = rng.uniform(0, 0.02, (2, n))
    speed_kph = rng.uniform(10, 100, len(tail))
    return vt.RoadNetwork.from_edges(np.arange(n), lat, lon, tail, head, speed_kph=speed_kph)


def digraph(roads):
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(
        zip(roads.tail.tolist(), roads.head.tolist(), roads.time_s, strict=True)
    )
    return graph


cases = given(st.integers(0, 10**6), st.integers(2, 60), st.floats(0, 400), st.integers(1, 5))


@settings(derandomize=True, deadline=None)
@cases
def test_reachable_sets_equal_networkx(seed, n, limit_s, n_sources):
    roads = random_roads(seed, n)
    sources = np.random.default_rng(seed).integers(n, size=n_sources).tolist()
    expected = nx.multi_source_dijkstra_path_length(digraph(roads), set(sources), cutoff=limit_s)
    nodes, time_s = vt.reachable(roads, sources, limit_s)
    assert len(nodes) == len(expected)
    assert dict(zip(nodes.tolist(), time_s, strict=True)) == pytest.approx(expected)


@settings(derandomize=True, deadline=None)
@cases
def test_proposition_3_1_the_disc_of_top_speed_holds_every_reachable_node(seed, n, limit_s, _):
    roads = random_roads(seed, n)
    top_km_s = (roads.distance_km(roads.tail, roads.head) / roads.time_s).max()
    disc = np.flatnonzero(roads.distance_km(0, np.arange(n)) <= top_km_s * limit_s + 1e-9)
    in_disc = digraph(roads).subgraph(disc.tolist())
    expected = nx.single_source_dijkstra_path_length(in_disc, 0, cutoff=limit_s)
    assert set(vt.reachable(roads, 0, limit_s)[0].tolist()) == set(expected)


def test_a_route_is_the_fastest(city):
    graph, last = digraph(city), city.n_nodes - 1
    found = nx.path_weight(graph, route(city, 0, last).tolist(), "weight")
    assert found == pytest.approx(nx.dijkstra_path_length(graph, 0, last))


@pytest.mark.parametrize("sources, limit_s", [(-1, 5), (10**6, 5), (0, -1), (0, np.nan)])
def test_bad_searches_are_refused(city, sources, limit_s):
    with pytest.raises(vt.InputError):
        vt.reachable(city, sources, limit_s)


def test_no_source_reaches_nothing(city):
    assert [len(part) for part in vt.reachable(city, [], 60)] == [0, 0]


@pytest.mark.parametrize("time_s", [-1.0, np.nan])
def test_travel_times_that_would_break_the_search_are_refused(city, time_s):
    with pytest.raises(vt.InputError, match="time_s of 0 or more"):
        vt.reachable(city, 0, 60, time_s=np.full(city.n_edges, time_s))


def test_networks_of_one_size_are_searched_in_turn():
    for roads in [random_roads(0, 2), random_roads(1, 2)] * 2:
        assert vt.reachable(roads, 0, 10**6)[1].tolist() == [0, roads.time_s[0]]


def test_a_graph_from_edges_in_any_order_with_two_periods():
    time_s = [[5, 10, 7, 30], [5, 40, 7, 30]]  # At rush hour the direct road to 2 is quicker.
    graph = alg.mobility_graph([2, 0, 1, 0], [3, 1, 2, 2], time_s, n_nodes=5)
    for period, expected in enumerate([{0: 0, 1: 10, 2: 17, 3: 22}, {0: 0, 2: 30, 3: 35}]):
        assert dict(zip(*alg.reachable_set(graph, 0, 35, period), strict=True)) == expected
    assert alg.reachable_set(graph, 4, 35)[0].tolist() == [4]


@pytest.mark.parametrize(
    "edges",
    [([0], [1, 2], [5]), ([0], [-1], [5]), ([0], [1], [0]), ([0], [1], [5, 5]), ([], [], [])],
)
def test_bad_edges_are_refused(edges):
    with pytest.raises(vt.InputError):
        alg.mobility_graph(*edges)
