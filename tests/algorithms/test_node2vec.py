import networkx as nx
import numpy as np
import pytest

from vtlib.algorithms.next_location.node2vec import node2vec, random_walks
from vtlib.algorithms.reachable_sets import mobility_graph
from vtlib.core.roads.search import graph_of
from vtlib.errors import InputError


def roads_of(graph):
    tail, head = np.transpose(graph.to_directed().edges)
    return mobility_graph(tail, head, np.ones(len(tail)), n_nodes=len(graph))


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.5)])
def test_walks_follow_the_second_order_weights(p, q):
    # After 0 -> 1: node 0 is a return, 2 is also next to 0, and 3 and 4 lead away.
    graph = nx.Graph([(0, 1), (0, 2), (1, 2), (1, 3), (1, 4)])
    starts = np.zeros(60_000, int)
    walks = random_walks(roads_of(graph), starts, np.random.default_rng(0), length=3, p=p, q=q)
    assert (walks[:, 1] == 1).mean() == pytest.approx(0.5, abs=0.01)
    third = walks[walks[:, 1] == 1, 2]
    weights = np.array([1 / p, 0, 1, 1 / q, 1 / q])
    np.testing.assert_allclose(np.bincount(third) / len(third), weights / weights.sum(), atol=0.01)


def test_dead_ends_and_lone_nodes_are_safe():
    graph = nx.DiGraph([(0, 1), (1, 2)])
    graph.add_node(3)
    rng = np.random.default_rng(0)
    walks = random_walks(roads_of(graph), np.arange(4), rng, length=4, p=1, q=1)
    assert walks.tolist() == [[0, 1, 2, -1], [1, 2, -1, -1], [2, -1, -1, -1], [3, -1, -1, -1]]
    vectors = node2vec(roads_of(graph), rng, dimension=8)
    assert vectors.shape == (4, 8) and np.isfinite(vectors).all()


def test_each_node_is_most_like_one_nearby(city):
    vectors = node2vec(graph_of(city), np.random.default_rng(0))
    again = node2vec(graph_of(city), np.random.default_rng(0))
    np.testing.assert_array_equal(vectors, again)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    twin = np.argsort(vectors @ vectors.T, axis=1)[:, -2]
    graph = nx.Graph(zip(city.tail.tolist(), city.head.tolist(), strict=True))
    hops = [nx.shortest_path_length(graph, node, int(other)) for node, other in enumerate(twin)]
    assert np.mean(hops) < 2 < nx.average_shortest_path_length(graph) / 3


@pytest.mark.parametrize("bad", [{"p": 0}, {"q": float("nan")}, {"window": 0}, {"walk_length": 0}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        node2vec(roads_of(nx.path_graph(3)), np.random.default_rng(0), **bad)
