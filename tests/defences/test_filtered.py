import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.evaluation import cell


def fitted(spec, history, eps_per_km=5):
    return vt.mechanisms_of(spec, eps_per_km)[0].fit(history)


def test_it_costs_less_and_is_attacked_through_the_reports_before_it(fleet):
    mechanisms = vt.mechanisms_of(["drift", "drift+filter"], 5)
    results = vt.evaluate(*fleet, mechanisms, "smoother", seed=0, filtered=True)
    plain, filtered = (row for _, row in results.iterrows())
    assert filtered["mechanism"] == "drift+filter" and filtered["setting"] == "rho=0.9"
    assert (results.trial(0).reports.xy_km == results.trial(1).reports.xy_km).all()
    for same in "eie_km", "guarantee", "guarantee_eps_per_km", "shift_eps_per_km":
        assert filtered[same] == plain[same]
    assert filtered["likelihood"] == "exact" and filtered["attack_fit"] == "ok"
    assert filtered["utility_loss_km"] == pytest.approx(plain["filtered_loss_km"], rel=0.02)
    assert filtered["utility_loss_km"] < 0.9 * plain["utility_loss_km"]


def test_it_sees_nothing_but_the_noisy_reports_so_far(fleet):
    history, targets = fleet
    noisy = fitted("laplace", history).obfuscate(targets[0], 0).node

    class Replayed(vt.Laplace):
        def obfuscate(self, trips, rng=None):
            return trips.with_nodes(noisy[: trips.n_slots])

        def likelihood(self, reports):
            return super().likelihood(reports)

    mechanism = (Replayed(eps_per_km=5) + "filter").fit(history)
    elsewhere = vt.Trips.from_nodes(history.roads, [[0] * (len(noisy) - 2)])
    sent = mechanism.obfuscate(targets[0]).node
    assert (mechanism.obfuscate(elsewhere).node == sent[:-2]).all() and (sent != noisy).any()
    assert mechanism.guarantee().status == "unknown"


def test_what_it_sends_keeps_the_bound_of_its_noise(fleet):
    roads, mechanism = fleet[0].roads, fitted("laplace+filter", fleet[0])
    pair, n = (roads.tail[200], roads.head[200]), 2000
    trips = (vt.Trips.from_nodes(roads, [[node]] * n) for node in pair)
    a, b = (np.bincount(mechanism.obfuscate(t, 0).node, minlength=roads.n_nodes) for t in trips)
    bound, seen = mechanism.guarantee().eps_per_km * roads.distance_km(*pair), a + b > 60
    ratio = np.abs(np.log(a[seen] / b[seen]))
    assert (
        ratio < bound + 3 * np.sqrt(1 / a[seen] + 1 / b[seen])
    ).all() and ratio.max() > bound / 2


@pytest.mark.parametrize("spec", ["drift+filter", "predictive+filter"])
def test_trips_fixes_and_streams_are_filtered_alike(fleet, spec):
    trip, mechanism = fleet[1][0], fitted(spec, fleet[0], 10)
    nodes = mechanism.obfuscate(trip, 0).node.tolist()
    sent = mechanism.send(trip.to_frame(), np.random.default_rng(0))
    assert trip.roads.nearest(sent["lat"], sent["lon"]).tolist() == nodes
    assert list(map(mechanism.start(0), trip.node)) == nodes


@pytest.mark.parametrize("spec", ["laplace", "drift"])
@pytest.mark.parametrize("gap_s", [7, 60])
def test_it_helps_at_other_gaps_and_withholds_what_is_off_the_map(fleet, spec, gap_s):
    history, targets = fleet
    roads, off_km = history.roads, {spec: [], f"{spec}+filter": []}
    for name, found in off_km.items():
        mechanism = fitted(name, history, 8)
        for seed, trip in enumerate(targets[:8]):
            time_s = np.arange(trip.time_s[0], trip.time_s[-1], gap_s)
            lat, lon = (np.interp(time_s, trip.time_s, axis) for axis in trip.lat_lon)
            time = pd.to_datetime(time_s, unit="s", utc=True)
            fixes = pd.DataFrame({"time": time, "lat": lat, "lon": lon, "trip": 0})
            sent = mechanism.send(fixes, np.random.default_rng(seed))
            true = roads.nearest(lat, lon)[sent.index]
            served = roads.nearest(sent["lat"], sent["lon"])
            found += vt.Service.of(history).loss_km(true, served).tolist()
    assert np.mean(off_km[f"{spec}+filter"]) < np.mean(off_km[spec])
    assert mechanism.send(fixes.assign(lat=lat + 1), np.random.default_rng(0)).empty


@pytest.mark.parametrize(
    ("spec", "status"),
    [
        ("less-often+laplace+filter", "proved"),
        ("split+drift+filter", "proved"),
        ("drift+filter+round", "proved"),
        ("trim+laplace+filter", "violated"),
        ("clustering+filter", "unknown"),
    ],
)
def test_in_a_chain_it_keeps_silences_and_states_what_is_left(fleet, spec, status):
    history, targets = fleet
    trips = targets[:2].with_nodes(targets[:2].node)
    results = vt.evaluate(history, trips, vt.mechanisms_of(spec, 5), "report", seed=0)
    assert results["guarantee"].item() == status and results["utility_loss_km"].item() < 1
    assert (results["sent_share"].item() < 0.9) == spec.startswith(("less-often", "trim"))


def test_it_needs_noise_before_it():
    with pytest.raises(vt.InputError, match=r"laplace\+filter"):
        vt.mechanisms_of("filter")


def test_its_base_is_attacked_once_and_as_it_would_be_alone(fleet, monkeypatch, tmp_path):
    specs = ["laplace(eps_per_km=9)+filter", "laplace(eps_per_km=9)"]
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "alone"))
    alone = vt.evaluate(*fleet, specs[0], "smoother", seed=3)
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "both"))
    both = vt.evaluate(*fleet, specs, "smoother", seed=3)
    assert both["eie_km"].tolist() == 2 * alone["eie_km"].tolist()
    assert len(list(tmp_path.glob("both/cell-*"))) == 3  # Two sets of reports, and one attack.


@pytest.mark.parametrize("spec", ["drift", "laplace"])
def test_the_attacks_on_its_noise_are_not_run_again(spec, fleet, tmp_path, monkeypatch):
    def last_row(specs, cache):
        monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / cache))
        results = vt.evaluate(*fleet, vt.mechanisms_of(specs, 8), "smoother", seed=0)
        return results[["eie_km", "coverage_90", "utility_loss_km"]].iloc[-1].tolist()

    alone = last_row([f"{spec}+filter"], "alone")
    scored, score = [], cell.score
    monkeypatch.setattr(cell, "score", lambda *given: scored.append(given[1].name) or score(*given))
    assert last_row([spec, f"{spec}+filter"], "together") == alone
    assert scored == [spec]
