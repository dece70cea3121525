import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

import vtlib as vt
from vtlib.core.attacks.candidates import GivenCandidates
from vtlib.core.attacks.spec import DEFAULT_ATTACKS, attacks_of
from vtlib.core.attacks.vehitrack.phase1 import FEW_NODES
from vtlib.core.models.speeds import hour_of, hourly_times_s

STEPS = 120


@pytest.fixture(scope="module")
def laplace(fleet):
    return vt.Laplace(eps_per_km=5).fit(fleet[0])


@pytest.fixture(scope="module")
def reports(fleet, laplace):
    return laplace.obfuscate(fleet[1], 0)


@pytest.fixture(scope="module")
def attacks(fleet, laplace):
    return {
        name: attacks_of(name, steps=STEPS)[0].fit(fleet[0], laplace, seed=0)
        for name in DEFAULT_ATTACKS
    }


def test_joining_reports_up_beats_taking_them_alone(fleet, reports, attacks):
    error = {name: fleet[1].distance_km(a.estimate(reports)).mean() for name, a in attacks.items()}
    assert error["smoother"] < error["hmm"] < 0.6 * error["bayes"]
    assert max(error["vehitrack"], error["kalman"]) < 0.8 * min(error["bayes"], error["report"])


STRANGER = """
import sys, numpy as np, vtlib as vt
from vtlib.core.attacks.spec import DEFAULT_ATTACKS, attacks_of
roads = vt.simulate_city(blocks=14, seed=0)
history, reports = (vt.Trips.load(f"{name}.npz", roads) for name in ("history", "reports"))
mechanism = vt.Laplace(eps_per_km=5).fit(history)
attacks = attacks_of(DEFAULT_ATTACKS, steps=int(sys.argv[1]))
fitted = (attack.fit(history, mechanism, seed=0) for attack in attacks)
np.save("estimates.npy", [attack.estimate(reports).node for attack in fitted])
"""


def test_a_process_that_never_saw_the_targets_gives_the_same_estimates(
    fleet, reports, attacks, tmp_path, monkeypatch
):
    fleet[0].save(tmp_path / "history.npz")
    reports.save(tmp_path / "reports.npz")
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "empty"))
    subprocess.run([sys.executable, "-c", STRANGER, str(STEPS)], cwd=tmp_path, check=True)
    for name, theirs in zip(DEFAULT_ATTACKS, np.load(tmp_path / "estimates.npy"), strict=True):
        assert (attacks[name].estimate(reports).node == theirs).all(), name


@pytest.mark.parametrize("aware", [True, False])
@pytest.mark.parametrize("defence", ["laplace+transprotect", "decoy"])
def test_a_defence_keeps_no_trace_of_what_it_hid(fleet, defence, aware):
    history, targets = fleet
    used, fresh = (
        vt.mechanisms_of(defence, 10, defaults={"steps": 20})[0].fit(history) for _ in "ab"
    )
    reports = used.obfuscate(targets, 0)
    for name in DEFAULT_ATTACKS:
        fitted = (
            attacks_of(f"{name}(aware={aware})", steps=12)[0].fit(history, m) for m in (used, fresh)
        )
        first, second = (attack.estimate(reports).node for attack in fitted)
        assert (first == second).all(), name


@pytest.mark.parametrize("name", DEFAULT_ATTACKS)
def test_the_shortest_the_longest_and_impossible_trips_get_estimates(fleet, name):
    history, roads = fleet[0], fleet[0].roads
    mechanism = vt.LP(eps_per_km=5).fit(history)
    never = [y for y in range(roads.n_nodes) if not len(mechanism._rows(np.array([y]))[1])]
    teleports = [0, roads.n_nodes - 1, 0, never[0], 0]
    long = mechanism.obfuscate(history, 0).node[np.arange(10_000) % history.n_slots]
    reports = vt.Trips.from_nodes(roads, [[5], long, teleports, never[:1]])
    attack = attacks_of(name, steps=STEPS)[0].fit(history, mechanism, seed=0)
    missed_km = reports.distance_km(attack.estimate(reports))
    assert np.isfinite(missed_km).all() and missed_km[9000:10_000].mean() < 0.6
    if name == "smoother":
        beliefs = attack.beliefs(reports)
        assert np.add.reduceat(beliefs.probability, beliefs.offsets[:-1]) == pytest.approx(1)
        assert beliefs.restarts > 0


@pytest.mark.parametrize("name", DEFAULT_ATTACKS)
def test_a_trip_s_estimate_does_not_depend_on_its_batch(reports, attacks, name):
    alone = np.concatenate([attacks[name].estimate(trip).node for trip in reports])
    assert (alone == attacks[name].estimate(reports).node).all()


def test_vehitrack_is_saved_and_loaded(reports, attacks, laplace, tmp_path):
    attack = attacks["vehitrack"]
    attack.save(tmp_path / "attack.npz")
    loaded = vt.VehiTrack.load(tmp_path / "attack.npz", laplace)
    assert (loaded.estimate(reports).node == attack.estimate(reports).node).all()
    assert loaded.curve.validation_loss.min() < loaded.curve.validation_loss[0]
    elsewhere = vt.Trips.from_nodes(vt.simulate_city(blocks=5, seed=0), [[0, 1], [1, 2]])
    with pytest.raises(vt.InputError, match="other roads"):
        vt.VehiTrack.load(tmp_path / "attack.npz", vt.Laplace(eps_per_km=5).fit(elsewhere))


def test_a_warm_start_begins_lower_and_takes_fewer_steps(fleet, attacks):
    mechanism = vt.Laplace(eps_per_km=7).fit(fleet[0])
    warm, cold = (
        vt.VehiTrack(steps=STEPS, warm_start=start).fit(fleet[0], mechanism, seed=0).curve
        for start in (True, False)
    )
    assert warm.validation_loss[0] < cold.validation_loss[0] and warm.step.max() < cold.step.max()


def test_phase_1_is_the_paper_s_recursion(fleet, reports, attacks):
    attack, roads = attacks["vehitrack-1"], reports.roads
    for trip in reports[:4]:
        likelihood, possible = attack.likelihood(trip), None
        for slot, (step, hour) in enumerate(
            zip(attack.steps(trip), hour_of(trip.time_s), strict=True)
        ):
            nodes, value = likelihood.at(slot)
            weight = attack.prior[nodes] * value
            if possible:
                graph = nx.DiGraph(roads.matrix(hourly_times_s(fleet[0])[hour]))
                reach = nx.multi_source_dijkstra_path_length(graph, possible, attack.slack * 20)
                assert set(step.reachable.tolist()) == set(reach)
                weight *= np.isin(nodes, list(reach))
            possible = set(nodes[weight / weight.sum() >= attack.xi].tolist())
            assert set(step.surviving.tolist()) == possible
            assert step.estimate == nodes[weight.argmax()]


def test_credible_sets_hold_the_truth_about_as_often_as_they_say(fleet, reports, attacks):
    beliefs = attacks["smoother"].beliefs(reports)
    assert 0.85 < beliefs.hold(fleet[1].node).mean() < 0.99


def test_the_live_smoother_cannot_see_later_reports(fleet, laplace, reports, attacks):
    live, nodes = vt.Smoother(live=True).fit(fleet[0], laplace), reports[0].node
    both = vt.Trips.from_nodes(reports.roads, [nodes, nodes[:4]])
    whole, start = (live.beliefs(trip).at(3)[1] for trip in both)
    assert whole == pytest.approx(start)
    whole, start = (attacks["smoother"].beliefs(trip).at(3)[1].max() for trip in both)
    assert whole != pytest.approx(start)


def test_the_more_an_attacker_knows_of_transprotect_the_closer_it_gets(fleet):
    history, targets = fleet
    defence = vt.mechanisms_of("paper-laplace+transprotect(steps=20)", 5)[0].fit(history)
    reports, sets = defence.obfuscate(targets, 0), defence.candidates(targets)
    told = GivenCandidates().fit(history, defence).given(sets)
    attacks = [told, *(vt.Smoother(aware=aware).fit(history, defence) for aware in (True, False))]
    errors = [targets.distance_km(attack.estimate(reports)).mean() for attack in attacks]
    assert errors == sorted(errors)
    first = told.estimate(reports).node
    assert (told.given(sets[:, ::-1]).estimate(reports).node == first).all()


def test_a_report_that_the_assumed_mechanism_never_sends_is_still_a_clue(fleet):
    history, targets = fleet
    defence = vt.TransProtect(vt.LP(eps_per_km=2), predict=False).fit(history)
    reports = defence.obfuscate(targets, 0)
    assumed = defence.base.likelihood(reports)
    surprising = np.diff(assumed.offsets)[assumed.row] == 0
    guessed = vt.Bayes(aware=False).fit(history, defence).estimate(reports)
    assert surprising.sum() > 20
    assert np.median(history.roads.distance_km(guessed.node, reports.node)[surprising]) < 0.3


def test_vehitrack_tunes_on_fewer_slots_only_when_the_noise_is_wide():
    roads = vt.simulate_city(blocks=60, seed=0)
    history = vt.Trips.from_nodes(roads, list(np.arange(2400).reshape(-1, 20)))
    entries = {}
    for eps in (5, 0.5):
        mechanism = vt.Laplace(eps_per_km=eps).fit(history)
        attack = vt.VehiTrack1().fit(history, mechanism)
        rows = mechanism.likelihood(mechanism.obfuscate(history[:3], 0))
        entries[eps] = np.diff(rows.offsets).mean() * np.array([1, attack._effort])
    assert entries[5][0] == entries[5][1]
    assert entries[5][0] < FEW_NODES < entries[0.5][0] / 3  # Rows up to that long are all cheap.
    assert entries[0.5][1] == pytest.approx(FEW_NODES, rel=0.01)
