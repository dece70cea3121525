"""The smoother against anonymisers that it has never heard of."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.attacks.spec import DEFAULT_ATTACKS, attacks_of
from vtlib.core.beliefs import beliefs_of
from vtlib.tracker.selection import choose
from vtlib.tracker.tracker import Tracked


@pytest.fixture(scope="module")
def raw(city):
    frame = vt.simulate_fleet(city, n_vehicles=24, trips_per_vehicle=10, seed=2).to_frame()
    return frame.sort_values(["vehicle", "time"], ignore_index=True)


@pytest.fixture(scope="module")
def ground(city, raw):
    return vt.match(vt.read_traces(raw), city, on_ground=True).split(15, seed=0)


def attacked(scene, mechanism, **options):
    """The model chosen, the errors in m, and the share of its 90% sets that hold the truth."""
    history, targets = scene
    mechanism = vt.mechanisms_of(mechanism)[0].fit(history)
    attack = vt.Smoother(**options).fit(history, mechanism._public(), seed=0)
    estimates, _, beliefs, _ = attack._guess(mechanism.obfuscate(targets, 0))
    assert np.add.reduceat(beliefs.probability, beliefs.offsets[:-1]) == pytest.approx(1)
    held = beliefs.hold(targets.node).mean()
    return attack.noise_model, 1000 * targets.distance_km(estimates), held


class Copy(vt.Anonymiser):
    def __init__(self, original):
        self._original = original

    def obfuscate(self, trips, rng=None):
        return replace(self._original.obfuscate(trips, rng), sent_mask=None)


@pytest.mark.parametrize(
    ("spec", "model"),
    [
        ("less-often(every=4)", "held"),
        ("clustering(eps_per_km=20)", "held"),
        ("drift(eps_per_km=8)", "lasting"),
    ],
)
def test_a_copy_is_tracked_about_as_well_as_the_original(ground, spec, model):
    original = vt.mechanisms_of(spec)[0].fit(ground[0])
    found, errors, held = attacked(ground, Copy(original))
    assert found.startswith(model) and held > 0.8
    assert errors.mean() < 1.15 * attacked(ground, original)[1].mean()


def test_a_user_s_class_on_nodes_may_hold_its_report(fleet):
    class Stale(vt.LessOften):
        def start(self, rng=None):
            return super().start(rng)

    model, errors, held = attacked(fleet, Stale(every=5))
    assert model.startswith("held") and held > 0.8
    assert errors.mean() < 1.15 * attacked(fleet, vt.LessOften(every=5))[1].mean()


@pytest.mark.parametrize("per", ["trip", "vehicle"])
def test_a_shifted_track_is_slid_back_onto_the_roads(ground, per):
    model, errors, held = attacked(ground, f"offset(km=0.3, per='{per}')")
    assert model.startswith("shifted") and np.median(errors) < 20 and held > 0.8


def turned(fixes):
    north, east = fixes["lat"] - 0.01, fixes["lon"] - 0.01
    return fixes.assign(lat=0.8 * north - 0.6 * east, lon=0.6 * north + 0.8 * east)


def bent(fixes):
    return fixes.assign(lat=fixes["lat"] + 0.003 * np.sin(400 * fixes["lon"]))


def late(fixes):
    return fixes.assign(time=fixes["time"] + pd.Timedelta(seconds=75))


@pytest.mark.parametrize("function", [turned, bent, late])
def test_what_is_done_alike_to_every_vehicle_is_undone(ground, function):
    assert attacked(ground, function)[1].mean() < 25


def test_the_live_tracker_uses_no_later_report(ground):
    history, targets = ground
    mechanism = vt.mechanisms_of("offset(per='vehicle')+laplace(eps_per_km=40)")[0].fit(history)
    attack = vt.Smoother(live=True).fit(history, mechanism, seed=0)
    reports = mechanism.obfuscate(targets[:1], 0)
    (name, track), now = *reports.tracks.items(), reports.n_slots // 2
    other = track.copy()
    other["lat"][other["time_s"] > reports.time_s[now] + reports.interval_s / 2] += 0.002
    first, second = (
        attack.estimate(replace(reports, tracks={name: t})).xy_km for t in (track, other)
    )
    assert (first[: now + 1] == second[: now + 1]).all() and (first[-1] != second[-1]).any()


class Impostor(vt.Anonymiser):
    """It sends a drive of its own invention, which any model of noise takes for a real one."""

    def obfuscate(self, trips, rng=None):
        rng, known = np.random.default_rng(rng), self.history.parts[0]
        nodes = []
        for trip in trips:
            first = np.flatnonzero(known.lengths[known.owner] - known.step >= min(trip.n_slots, 12))
            first = rng.choice(first, 300)
            last = known.offsets[known.owner[first] + 1] - 1
            slots = np.minimum(first[:, None] + np.arange(trip.n_slots), last[:, None])
            off_km = np.linalg.norm(known.xy_km[slots] - trip.xy_km, axis=2).mean(axis=1)
            nodes.append(known.node[slots[off_km.argmin()]])
        return trips.with_nodes(np.concatenate(nodes))


def test_a_mechanism_built_to_defeat_the_model_is_flagged(ground):
    with pytest.warns(vt.AuditWarning, match="overconfident"):
        results = vt.evaluate(*ground, [Impostor(), "laplace(eps_per_km=8)"], "smoother", seed=0)
    assert results["attack_fit"].tolist() == ["overconfident", "ok"]
    assert results["coverage_90"].iloc[0] < 0.8


def test_the_beam_widens_while_that_helps_and_the_least_error_wins(fleet):
    truth, slots = fleet[1], []

    def follow(wrong_every):
        def run(reports, width):
            slots.append(reports.n_slots)
            at = np.arange(reports.n_slots)
            node = np.where(at % wrong_every(width), reports.node, 0)
            return Tracked(beliefs_of(at, node, np.ones(len(at)), 0), None)

        return run

    models = {"lost": follow(lambda width: 1), "cramped": follow(lambda width: 4 * width)}
    best = choose(models, truth, truth)
    assert (best.choice.name, best.choice.width) == ("cramped", 4)
    assert best.coverage == pytest.approx(15 / 16, abs=0.01)
    assert sum(slots) < 2.5 * truth.n_slots  # The lost one ran only its first round.
    assert choose({"wrong": follow(lambda width: 2)}, truth, truth).choice.width == 1
    # Four times as wide, its sets hold 6 slots in 7: fair, but it can still do better.
    slow = follow({1: 5, 4: 7, 16: 8}.get)
    assert choose({"slow": slow}, truth, truth).choice.width == 16


@pytest.mark.filterwarnings("ignore::vtlib.errors.AuditWarning")
def test_every_attack_copes_with_gaps_and_knows_only_the_released_rows(ground, raw):
    history, targets = ground
    rows = raw.assign(lat=raw["lat"] + np.random.default_rng(0).normal(0, 3e-4, len(raw)))
    rows = rows[(rows.index % 9 < 4) & (rows["vehicle"] != targets.vehicle[0])]
    released = vt.Released(rows.assign(pseudonym=rows.index // 60)).fit(history)
    elsewhere = replace(
        targets,
        node=targets.node[::-1],
        placed_km=targets.placed_km[::-1],
        tracks={name: np.roll(track, 7) for name, track in targets.tracks.items()},
    )
    reports, same = (released.obfuscate(truth, 0) for truth in (targets, elsewhere))
    heard = (targets.vehicle != targets.vehicle[0])[targets.owner]
    errors = {}
    for name in DEFAULT_ATTACKS:
        attack = attacks_of(name, steps=12)[0].fit(history, released._public(), seed=0)
        estimates = attack._guess(reports).estimates
        assert (estimates.xy_km == attack.estimate(same).xy_km).all(), name
        errors[name] = targets.distance_km(estimates)[heard].mean()
    assert max(errors.values()) < 0.4 and errors["smoother"] < errors["kalman"] < errors["report"]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda fixes: fixes[:0],
        lambda fixes: fixes[:1],
        lambda fixes: fixes.assign(lat=10.0, lon=10.0),
    ],
    ids=["nothing", "one row", "one place"],
)
def test_reports_that_say_nothing_leave_it_guessing(ground, function, live):
    history, targets = ground
    mechanism = vt.mechanisms_of(function)[0].fit(history)
    attack = vt.Smoother(live=live)
    truth = history.parts[1][:2]
    attack._validation = lambda _, seed=None: (truth, mechanism.obfuscate(truth, 0))
    guessed = attack.fit(history, mechanism).estimate(mechanism.obfuscate(targets[:1], 0))
    assert 0.1 < targets[:1].distance_km(guessed).mean() < 3
