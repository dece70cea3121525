from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from routes import route

import vtlib as vt
from vtlib.algorithms.ragged import owners
from vtlib.core.models.mobility import chain_of, fresh_state, predict
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of
from vtlib.core.models.service import Service
from vtlib.core.models.speeds import hourly_times_s
from vtlib.core.roads.search import route_edges


def test_every_distribution_sums_to_one(fleet):
    history = fleet[0]
    moves, chain = moves_of(history), chain_of(history)
    assert prior_of(history).min() > 0 and prior_of(history).sum() == pytest.approx(1)
    assert np.bincount(owners(moves.offsets), moves.probability) == pytest.approx(1, abs=1e-5)
    for state in np.random.default_rng(0).integers(len(chain.node), size=500):
        nodes, probability, leads = predict(chain, state)
        assert probability.min() >= 0 and probability.sum() == pytest.approx(1, abs=1e-4)
        assert (chain.node[leads] == nodes).all()


def next_after(chain, nodes):
    state = fresh_state(nodes[0], len(chain.standing))
    for node in nodes[1:]:
        options, _, leads = predict(chain, state)
        state = leads[options == node][0]
    options, probability, _ = predict(chain, state)
    return dict(zip(options.tolist(), probability, strict=True))


def test_the_chain_remembers_where_a_vehicle_came_from(city):
    road = route(city, 20, 150)[:4].tolist()
    habits = [[*road, 2], [road[0], *road[2:], 4]]  # They differ only two slots before the fork.
    chain = chain_of(vt.Trips.from_nodes(city, habits * 40))
    assert next_after(chain, habits[0][:-1])[2] > 0.9
    assert next_after(chain, habits[1][:-1])[4] > 0.9


def test_the_chain_predicts_strangers_better_than_first_order(fleet):
    history, targets = fleet
    chain, moves, gains = chain_of(history), moves_of(history), []
    for trip in targets:
        move = moves.find(trip.node[:-1], trip.node[1:])
        for n in range(1, trip.n_slots) if (move >= 0).all() else []:
            ours = next_after(chain, trip.node[:n])[trip.node[n]]
            gains.append(np.log(ours / moves.probability[move[n - 1]]))
    assert np.mean(gains) > 0.2


def test_a_slow_hour_is_learned(city):
    nodes, edges = route(city, 0, 190), route_edges(city, 0, 190, city.time_s)
    trips = vt.Trips.from_nodes(city, [nodes, np.repeat(nodes, 3)] * 200)
    times_s = hourly_times_s(replace(trips, start_s=np.tile([3600.0, 8 * 3600], 200)))
    assert times_s[1, edges].mean() == pytest.approx(20, rel=0.1)
    assert times_s[8, edges].mean() == pytest.approx(60, rel=0.1)


def test_utility_loss_is_the_mean_error_in_road_distance(fleet):
    service, roads = Service.of(fleet[0]), fleet[0].roads
    graph, ids = roads.to_graph(), roads.ids.tolist()
    true, false = (nx.shortest_path_length(graph, ids[v], weight="length") for v in (3, 77))
    expected = np.mean([abs(true[ids[d]] - false[ids[d]]) for d in service.destinations]) / 1000
    assert service.loss_km(3, 77) == pytest.approx(expected, rel=1e-4)
    assert service.loss_km(3, 3) == 0
