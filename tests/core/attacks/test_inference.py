import itertools
import json

import numpy as np
import pytest

import vtlib as vt
from vtlib.algorithms.ragged import owners
from vtlib.core.attacks.hmm import viterbi
from vtlib.core.beliefs import least_distance
from vtlib.core.inference.forward_backward import LiveFilter, forward_backward
from vtlib.core.mechanisms.likelihood import Likelihood, MoveTerms
from vtlib.core.models.mobility import chain_of, first_order, fresh_state, predict
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of


def dense(beliefs, n):
    table = np.zeros((len(beliefs.offsets) - 1, n))
    table[owners(beliefs.offsets), beliefs.node] = beliefs.probability
    return table


def transitions(moves):
    matrix = np.zeros((len(moves.offsets) - 1,) * 2)
    matrix[owners(moves.offsets), moves.node] = moves.probability
    return matrix / matrix.sum(axis=1, keepdims=True)


def few_nodes_a_slot(history, seed, n_slots=5, width=4):
    """A likelihood on the nodes nearest to a trip of history, so that all paths can be listed."""
    rng, roads = np.random.default_rng(seed), history.roads
    nodes = roads.tree.query(roads.xy_km[history.parts[0][seed].node[:n_slots]], width)[1]
    value, slots = rng.uniform(0.1, 1, nodes.shape), np.arange(n_slots + 1)
    return nodes, value, Likelihood(slots * width, nodes.ravel(), value.ravel(), slots[:-1], True)


def path_weights(chain, prior, nodes, value, by_move=lambda slot, a, b, fit: fit):
    for choice in itertools.product(*map(range, map(len, nodes))):
        path, fit = nodes[np.arange(len(nodes)), choice], value[np.arange(len(nodes)), choice]
        state, weight = fresh_state(path[0], len(chain.standing)), prior[path[0]] * fit[0]
        for slot, node in enumerate(path[1:], 1):
            options, probability, leads = predict(chain, state)
            if node not in options:
                break
            weight *= probability[options == node][0] * by_move(
                slot, path[slot - 1], node, fit[slot]
            )
            state = leads[options == node][0]
        else:
            yield path, weight


def marginals(weighted, n):
    paths, weights = map(np.array, zip(*weighted, strict=True))
    return np.array([np.bincount(slot, weights, n) for slot in paths.T]) / weights.sum()


@pytest.mark.parametrize("seed", range(4))
def test_first_order_inference_equals_enumeration(fleet, seed):
    history = fleet[0]
    moves, prior, trip = moves_of(history), prior_of(history), np.array([0, 5])
    chain, (nodes, value, likelihood) = first_order(moves), few_nodes_a_slot(history, seed)
    paths = list(path_weights(chain, prior, nodes, value))
    smoothed = forward_backward(chain, prior, likelihood, trip, beam=0, jump=0)
    assert dense(smoothed, len(prior)) == pytest.approx(marginals(paths, len(prior)), abs=1e-5)
    best = viterbi(moves, prior, likelihood, trip, beam=0, jump=0)
    assert best.tolist() == max(paths, key=lambda pair: pair[1])[0].tolist()
    live = dense(forward_backward(chain, prior, likelihood, trip, live=True, beam=0), len(prior))
    so_far = marginals(path_weights(chain, prior, nodes[:3], value[:3]), len(prior))
    assert live[2] == pytest.approx(so_far[2], abs=1e-3)


def test_a_report_that_depends_on_the_move_equals_enumeration(fleet):
    history, rng = fleet[0], np.random.default_rng(0)
    moves, prior = moves_of(history), prior_of(history)
    n, (nodes, value, likelihood) = len(moves.node), few_nodes_a_slot(history, 0)
    keep, own = (
        rng.random(n, np.float32),
        rng.random((5, n)) * np.array([np.isin(moves.node, row) for row in nodes]),
    )
    terms = MoveTerms(keep, np.arange(6) * n, np.tile(np.arange(n), 5), own.ravel())

    def by_move(slot, a, b, fit):
        move = moves.find(np.array([a]), np.array([b]))[0]
        return keep[move] * fit + own[slot, move]

    chain, likelihood = first_order(moves), likelihood._replace(moves=terms)
    found = forward_backward(chain, prior, likelihood, np.array([0, 5]), beam=0, jump=0)
    expected = marginals(path_weights(chain, prior, nodes, value, by_move), len(prior))
    assert dense(found, len(prior)) == pytest.approx(expected, abs=1e-5)


def spelt_out(chain, state):
    """Every way out of a state, read off the chain's arrays: the state reached and its weight."""
    mass, motions, node = 1.0, len(chain.standing), chain.node[state]
    while True:
        for arc in range(chain.arc_offsets[state], chain.arc_offsets[state + 1]):
            yield chain.arc_state[arc], mass * chain.arc_probability[arc]
        mass *= float(chain.backoff[state])
        if chain.parent[state] < 0:
            break
        state = chain.parent[state]
    for move in range(chain.move_offsets[node], chain.move_offsets[node + 1]):
        stay = node * motions + chain.standing[state % motions]
        weight = chain.move_weight[move] * chain.momentum[state % motions, chain.move_motion[move]]
        yield stay if chain.move_state[move] < 0 else chain.move_state[move], mass * weight


@pytest.mark.parametrize("seed", range(3))
def test_variable_order_inference_equals_enumeration(fleet, seed):
    history = fleet[0]
    chain, prior = chain_of(history), prior_of(history)
    nodes, value, likelihood = few_nodes_a_slot(history, seed, 4, 3)
    fits = [dict(zip(*row, strict=True)) for row in zip(nodes, value, strict=True)]
    starts = prior * chain.starting
    paths = [([fresh_state(v, len(chain.standing))], starts[v] * fit) for v, fit in fits[0].items()]
    for fit in fits[1:]:
        paths = [
            ([*path, state], weight * (1 - chain.ending[path[-1]]) * step * fit[chain.node[state]])
            for path, weight in paths
            for state, step in spelt_out(chain, path[-1])
            if chain.node[state] in fit
        ]
    ended = [(chain.node[path], weight * chain.ending[path[-1]]) for path, weight in paths]
    expected = marginals(ended, len(prior))
    found = forward_backward(chain, prior, likelihood, np.array([0, 4]), beam=0, jump=0)
    assert dense(found, len(prior)) == pytest.approx(expected, abs=1e-5)


def test_pruned_inference_agrees_with_hmmlearn(fleet):
    hmm = pytest.importorskip("hmmlearn.hmm")
    history, targets = fleet
    moves, prior, n = moves_of(history), prior_of(history), history.roads.n_nodes
    mechanism = vt.Laplace(eps_per_km=5).fit(history)
    every = mechanism.likelihood(vt.Trips.from_nodes(history.roads, [np.arange(n)]))
    emission = np.zeros((n, n + 1))
    emission[every.node, owners(every.offsets)] = every.value * 0.9
    emission[:, n] = 1 - emission.sum(axis=1)
    peer = hmm.CategoricalHMM(n)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = prior, transitions(moves), emission
    reports = mechanism.obfuscate(targets[:8], 0)
    ours, theirs = (mechanism.likelihood(reports), reports.offsets), reports.node[:, None]
    beliefs = forward_backward(first_order(moves), prior, *ours)
    assert dense(beliefs, n) == pytest.approx(peer.predict_proba(theirs, reports.lengths), abs=0.01)
    assert (viterbi(moves, prior, *ours) == peer.predict(theirs, reports.lengths)).all()


def test_the_estimate_is_the_node_of_least_expected_distance(fleet):
    history, targets = fleet
    roads, mechanism = history.roads, vt.Laplace(eps_per_km=3).fit(history)
    beliefs = vt.Smoother().fit(history, mechanism).beliefs(mechanism.obfuscate(targets, 0))
    nodes = np.arange(roads.n_nodes)
    expected_km = dense(beliefs, len(nodes)) @ roads.distance_km(nodes[:, None], nodes)
    chosen_km = expected_km[np.arange(targets.n_slots), least_distance(beliefs, roads)]
    assert chosen_km == pytest.approx(expected_km.min(axis=1), abs=1e-5)


def test_the_filter_a_slot_at_a_time_is_the_live_smoother(fleet):
    history, targets = fleet
    chain, prior, mechanism = chain_of(history), prior_of(history), vt.Laplace(eps_per_km=5)
    reports = mechanism.fit(history).obfuscate(targets[:2], 0)
    likelihood, live = mechanism.likelihood(reports), LiveFilter(chain, prior)
    whole = dense(
        forward_backward(chain, prior, likelihood, reports.offsets, live=True), len(prior)
    )
    beliefs = [live.START, live.START]
    for step, trip in itertools.product(range(5), range(2)):  # Two vehicles take turns.
        slot = reports.offsets[trip] + step
        states, p = beliefs[trip] = live.step(beliefs[trip], likelihood, slot)
        assert np.bincount(chain.node[states], p, len(prior)) == pytest.approx(whole[slot])
        beliefs[trip] = json.loads(json.dumps([states.tolist(), p.tolist()]))
    with pytest.raises(vt.InputError, match="does not fit"):
        live.step(([len(chain.node)], [1.0]), likelihood)


def test_folding_keeps_a_cramped_search_close_to_the_whole_one(fleet):
    history, targets = fleet
    mechanism, n = vt.Laplace(eps_per_km=2).fit(history), history.roads.n_nodes
    reports = mechanism.obfuscate(targets[:8], 0)
    model = chain_of(history), prior_of(history), mechanism.likelihood(reports), reports.offsets
    whole = dense(forward_backward(*model, beam=0, width=1e4), n)
    dropped, folded = (
        dense(forward_backward(*model, beam=1e-9, width=0.004, fold=fold), n)
        for fold in (False, True)
    )
    assert whole[folded == 0].sum() < whole[dropped == 0].sum() / 2
    assert np.abs(folded - whole).sum() < np.abs(dropped - whole).sum()
