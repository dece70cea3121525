import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from vtlib.algorithms.ragged import owners
from vtlib.core.models.predictor.model import Design, Predictor
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import pack, save_arrays, unpack
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError
from vtlib.matching.city import simulate_city


def visit_shares(trips):
    visits = np.bincount(trips.node, minlength=trips.roads.n_nodes) + 1.0
    return visits / visits.sum()


def fit(history, **settings):
    return Predictor.fit(*history.parts, visit_shares(history), **settings)


@pytest.fixture(scope="module")
def model(fleet):
    return fit(fleet[0], steps=60)


def dense(model, trips):
    offsets, node, probability, rest = model.scores(trips)
    h = np.outer(rest, model.prior)
    h[owners(offsets), node] += probability
    return h


def test_every_node_is_scored_and_scores_sum_to_one(model, fleet):
    targets = fleet[1]
    h = dense(model, targets)
    assert (h > 0).all()
    np.testing.assert_allclose(h.sum(1), 1, atol=1e-9)
    np.testing.assert_allclose(h[targets.offsets[:-1]], np.tile(model.prior, (len(targets), 1)))
    offsets, node, *_ = model.scores(targets)
    assert (np.diff(owners(offsets) * len(model.prior) + node) > 0).all()
    losses = -np.log(h[np.arange(targets.n_slots), targets.node])
    assert model.log_loss(targets) == pytest.approx(losses[targets.step > 0].mean())


def test_training_beats_the_markov_model_it_starts_from_on_strangers(model, fleet):
    history, targets = fleet
    assert model.log_loss(targets) < fit(history, steps=0).log_loss(targets) - 0.05


@pytest.mark.parametrize("interval_s", [20, 120])  # Long slots have rows beyond the shortlist.
def test_the_curve_measures_the_model_that_is_returned(fleet, interval_s):
    history = replace(fleet[0], interval_s=interval_s)
    model = fit(history, steps=8, design=Design(order=0))
    assert model.log_loss(history.parts[1]) == pytest.approx(model.curve.validation_loss.min())


def test_training_never_sees_its_own_trip_in_the_counts(city):
    # Random jumps cannot be foreseen, but counts that held them would give them away.
    rng = np.random.default_rng(0)
    noise = Trips.from_nodes(city, list(rng.integers(city.n_nodes, size=(100, 20))))
    assert fit(noise, steps=10).curve.train_loss.min() > np.log(city.n_nodes) - 0.2


@pytest.mark.parametrize("slot", [0, 1, 11, 12, 30])
def test_later_slots_cannot_change_earlier_scores(model, fleet, slot):
    nodes = fleet[1].node[:40]
    other = np.r_[nodes[:slot], (nodes[slot:] + 7) % len(model.prior)]
    first, second = (dense(model, Trips.from_nodes(model.roads, [x])) for x in (nodes, other))
    np.testing.assert_allclose(first[: slot + 1], second[: slot + 1], rtol=1e-5)
    assert np.abs(first[slot + 1] - second[slot + 1]).sum() > 0.01


def test_scores_depend_on_neither_batch_nor_time_nor_vehicle(model, fleet):
    trips = fleet[0][:250]
    assert trips.n_slots > 2048
    alone = [dense(model, Trips.from_nodes(model.roads, [trip.node])) for trip in trips]
    np.testing.assert_allclose(dense(model, trips), np.concatenate(alone), rtol=1e-4)


def test_one_slot_at_a_time_equals_the_batch_along_a_long_trip(model, fleet):
    nodes = np.resize(fleet[0].node, 10_000)
    expected = dense(model, Trips.from_nodes(model.roads, [nodes]))
    stepper = model.start()
    for slot, true in enumerate(nodes):
        if slot < 130 or slot % 1024 < 3 or slot > 9_990:
            node, probability, rest = stepper.scores()
            h = rest * model.prior
            h[node] += probability
            np.testing.assert_allclose(h, expected[slot], rtol=1e-4)
        stepper.advance(true)


def test_no_trips_and_trips_of_one_slot(model, fleet):
    assert model.scores(fleet[1][:0]).offsets.tolist() == [0]
    scores = model.scores(Trips.from_nodes(model.roads, [[3], [5]]))
    assert scores.offsets.tolist() == [0, 0, 0] and scores.rest.tolist() == [1, 1]


def test_the_smallest_history_on_the_smallest_network():
    roads = RoadNetwork.from_edges(["a", "b"], [0, 0], [0, 0.001], [0, 1], [1, 0])
    train, validation = Trips.from_nodes(roads, [[0, 1], [0, 1]])
    model = Predictor.fit(train, validation, np.full(2, 0.5), steps=3)
    np.testing.assert_allclose(dense(model, Trips.from_nodes(roads, [[1, 1, 0, 0, 1]])).sum(1), 1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="sums on a GPU have no fixed order")
def test_a_seed_repeats_bit_for_bit_and_leaves_torchs_stream_alone(fleet):
    state = torch.get_rng_state()
    first, again, other = (fit(fleet[0], steps=4, seed=seed).to_arrays() for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert (first["weight.out.weight"] != other["weight.out.weight"]).any()
    assert torch.equal(state, torch.get_rng_state())


def test_saved_and_pickled_models_score_alike(model, fleet, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = Predictor.load(tmp_path / "model.npz", model.roads)
    for copy in loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(dense(copy, fleet[1]), dense(model, fleet[1]))
        assert copy.curve.equals(model.curve) and repr(copy) == repr(model)


def test_an_ablated_model_loads_as_it_was_designed(fleet):
    design = Design(node2vec=False, gcn=False, order=1)
    arrays = fit(fleet[0], steps=1, design=design).to_arrays()
    assert Predictor.from_arrays(arrays, fleet[0].roads).design == design
    assert not any("gcn" in name for name in arrays)


def test_wrong_files_are_refused_by_name(model, tmp_path):
    path, arrays = tmp_path / "model.npz", model.to_arrays()
    model.save(path)
    with pytest.raises(InputError, match="model.npz.*other roads"):
        Predictor.load(path, simulate_city(blocks=14, seed=1))
    newer = pack(unpack(arrays["notes"]) | {"version": 99})
    save_arrays(path, "next-location model", arrays | {"notes": newer})
    with pytest.raises(InputError, match="model.npz.*version 99"):
        Predictor.load(path, model.roads)
    del arrays["weight.start"]
    save_arrays(path, "next-location model", arrays)
    with pytest.raises(InputError, match="model.npz is not a whole"):
        Predictor.load(path, model.roads)


def test_bad_input_is_refused(model, fleet):
    train, validation = fleet[0].parts
    elsewhere = Trips.from_nodes(simulate_city(blocks=14, seed=1), [[0, 1]])
    still = Trips.from_nodes(model.roads, [[0]])
    for message, call in [
        ("other roads", lambda: model.scores(elsewhere)),
        ("other roads", lambda: Predictor.fit(train, elsewhere, model.prior)),
        ("2 slots", lambda: model.log_loss(still)),
        ("2 slots", lambda: Predictor.fit(train, still, model.prior)),
        ("prior", lambda: Predictor.fit(train, validation, model.prior * np.nan)),
        ("steps", lambda: Predictor.fit(train, validation, model.prior, steps=-1)),
        ("numbered", lambda: model.start().advance(len(model.prior))),
        ("node", lambda: model.start().advance(-1)),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_importing_the_predictor_does_not_import_torch():
    code = "import sys, vtlib.core.models.predictor.model; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
