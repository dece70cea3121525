import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import vtlib as vt
from vtlib import algorithms as alg
from vtlib.core.models.training import one_thread

N = 60  # More than a shortlist holds.
XY_KM = np.c_[0.1 * np.arange(N), np.zeros(N)]
PRIOR = np.random.default_rng(0).uniform(1, 2, N)
Z = np.exp(-4 * np.abs(XY_KM[:, :1] - XY_KM[:, 0]))
Z /= Z.sum(axis=1, keepdims=True)


def drives(lengths, seed):
    """Trips east along a one-way street at a node a slot: observations, sets and features."""
    rng = np.random.default_rng(seed)
    trips = [rng.integers(N - n) + np.arange(n) for n in lengths]
    observations = alg.observe(Z, [[rng.choice(N, p=Z[x]) for x in trip] for trip in trips])
    graph = alg.mobility_graph(np.arange(N - 1), np.arange(1, N), np.full(N - 1, 10))
    sets = alg.bayesian_filter(graph, PRIOR, observations, limit_s=20, xi=0.01)
    slots = alg.slot_features(XY_KM, PRIOR, observations, sets)
    return observations, sets, slots | {"true": np.concatenate(trips)}


@pytest.fixture
def network():
    with one_thread(0):
        yield alg.BiLSTM(XY_KM, np.log(PRIOR)[:, None])


def test_features_equal_dense_formulas():
    observations, sets, slots = drives([1, 8, 3], 0)
    points_km = slots["relative_km"].reshape(-1, 6, 2) + slots["average_km"][:, None]
    for slot, report in enumerate(observations.reported):
        bayes = PRIOR * Z[:, report] / (PRIOR @ Z[:, report])
        phase1 = np.bincount(*sets.at(slot), minlength=N)
        expected = bayes @ XY_KM, phase1 @ XY_KM / phase1.sum(), XY_KM[report]
        np.testing.assert_allclose(points_km[slot, :3], expected, atol=1e-5)
        nodes, (log_likelihood, posterior, share) = (
            slots["shortlist"][slot],
            slots["evidence"][slot].T,
        )
        assert len(set(nodes)) == 48 and report in nodes
        np.testing.assert_allclose(posterior, phase1[nodes], atol=1e-3)
        relative = Z[nodes, report] / Z[:, report].max()
        np.testing.assert_allclose(log_likelihood, np.log(relative + 1e-6), atol=0.01)
        np.testing.assert_allclose(share @ XY_KM[nodes], points_km[slot, 3], atol=0.01)
    assert np.flatnonzero(slots["flags"][:, 1]).tolist() == [0, 1, 9]
    assert np.flatnonzero(slots["flags"][:, 2]).tolist() == [0, 8, 11]
    np.testing.assert_allclose(points_km[0, [0, 4, 5]], slots["average_km"][[0, 0, 0]], atol=1e-5)


def test_the_layers_equal_torchs_bidirectional_lstm_on_packed_sequences(network):
    length, inputs = torch.tensor([7, 2, 5]), torch.randn(7, 3, 64)
    expected = inputs
    for layer, norm in enumerate(network.norms):
        forward, backward = (network.lstms[2 * layer + i].state_dict() for i in (0, 1))
        peer = torch.nn.LSTM(64, 32, bidirectional=True)
        peer.load_state_dict(forward | {f"{name}_reverse": w for name, w in backward.items()})
        packed = pack_padded_sequence(norm(expected), length, enforce_sorted=False)
        expected = expected + pad_packed_sequence(peer(packed)[0])[0]
    real = torch.arange(7)[:, None] < length
    torch.testing.assert_close(network._both_directions(inputs, length)[real], expected[real])


def test_padding_changes_neither_scores_nor_the_loss(network):
    slots = drives([9, 3], 0)[2]
    both = network.batch(slots, [0, 9], [9, 3])
    long, short = network.batch(slots, [0], [9]), network.batch(slots, [9], [3])
    torch.testing.assert_close(network(both)[0][:3, 1], network(short)[0][:, 0])
    mean = (9 * network.loss(long) + 3 * network.loss(short)) / 12
    torch.testing.assert_close(network.loss(both), mean)


def test_a_little_training_beats_phase_1_on_new_trips(network):
    training = drives([10] * 300, 1)[2]
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for step in range(60):
        first = 10 * ((20 * step + np.arange(20)) % 300)
        optimiser.zero_grad()
        network.loss(network.batch(training, first, [10] * 20)).backward()
        optimiser.step()
    observations, sets, slots = drives([10] * 30, 2)
    true = slots.pop("true")
    refined = network.decode(slots, observations.trip_offsets)
    assert np.abs(refined - true).mean() < 0.8 * np.abs(sets.estimate - true).mean()


def test_bad_input_is_refused():
    observations, sets, _ = drives([4], 0)
    unsendable = alg.observe(np.zeros((N, N)), [[0, 1, 2, 3]])
    for message, call in [
        ("xy_km has shape", lambda: alg.slot_features(XY_KM[1:], PRIOR, observations, sets)),
        ("these observations", lambda: alg.slot_features(XY_KM, PRIOR, drives([5], 0)[0], sets)),
        ("No node can", lambda: alg.slot_features(XY_KM, PRIOR, unsendable, sets)),
        ("node_features", lambda: alg.BiLSTM(XY_KM, PRIOR)),
    ]:
        with pytest.raises(vt.InputError, match=message):
            call()
