"""Drift against its definition, its stated bounds, and dense inference."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vtlib as vt
from vtlib.algorithms.ragged import owners
from vtlib.core.inference.forward_backward import forward_backward
from vtlib.core.models.mobility import first_order
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.batch import Batch

EPS, RHO = 5.0, 0.9
FRESH = EPS / np.sqrt(1 - RHO**2)


def still(place, time_s):
    time = pd.to_datetime(time_s, unit="s", utc=True)
    return pd.DataFrame({"time": time, "lat": place[0], "lon": place[1], "trip": 0})


def assert_planar_laplace(noise_km, eps):
    assert stats.kstest(np.abs(noise_km) * eps, stats.gamma(2).cdf).pvalue > 1e-3
    assert stats.kstest(np.angle(noise_km), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3


@pytest.mark.parametrize("place", [(1.3, 103.8), (69.6, 18.9), (-16.8, 180.0)])
def test_at_any_gaps_the_noise_is_a_share_of_the_last_plus_fresh_noise(place):
    gap_s = np.random.default_rng(0).choice([0.25, 1, 7, 20, 60, 4000], 6000)
    drift = vt.Drift(eps_per_km=EPS, rho=RHO)
    sent = drift.send(still(place, np.cumsum(gap_s)), np.random.default_rng(1))
    noise_km = to_plane_km(place, sent["lat"], sent["lon"]) @ [1, 1j]
    kept = RHO ** (np.maximum(gap_s[1:], 1) / 20)
    added_km = (noise_km[1:] - kept * noise_km[:-1]) / np.sqrt(1 - kept**2)
    assert_planar_laplace(added_km, EPS)
    assert abs(np.corrcoef(added_km.real, noise_km[:-1].real)[0, 1]) < 0.05


def test_each_trip_starts_afresh_and_goes_on_by_slots(fleet):
    history = fleet[0]
    reports = vt.Drift(eps_per_km=EPS, rho=RHO).fit(history).obfuscate(history, 0)
    noise_km, first = (reports.xy_km - history.xy_km) @ [1, 1j], history.step == 0
    assert_planar_laplace(noise_km[first], EPS)
    assert_planar_laplace((noise_km - RHO * np.roll(noise_km, 1))[~first], FRESH)


@pytest.mark.parametrize("spec", ["drift", "clustering", "predictive"])
def test_trips_fixes_and_streams_get_the_same_noise(fleet, spec):
    trip, [mechanism] = fleet[1][0], vt.mechanisms_of(spec, EPS)
    fixes, sender = trip.to_frame(), mechanism.begin(0)
    sent = mechanism.send(fixes, np.random.default_rng(0))[["lat", "lon"]].to_numpy()  # Unfitted.
    one_by_one = (sender(Batch.of_frame(fixes[i : i + 1])) for i in range(len(fixes)))
    streamed = [np.r_[row.lat, row.lon] for row in one_by_one]
    reports = mechanism.fit(fleet[0]).obfuscate(trip, 0)
    assert np.abs(sent - streamed).max() < 1e-9 > np.abs(sent - np.transpose(reports.lat_lon)).max()
    assert list(map(mechanism.start(0), trip.node)) == reports.node.tolist()


def log_density(sent, true):
    """Of whole trips, up to a constant, from the definition that the tests above hold it to."""
    noise = sent - true
    return -EPS * np.abs(noise[:, 0]) - FRESH * np.abs(noise[:, 1:] - RHO * noise[:, :-1]).sum(1)


def test_the_stated_bounds_hold_and_no_smaller_ones_do(fleet):
    drift, rng, n = vt.Drift(eps_per_km=EPS, rho=RHO).fit(fleet[0]), np.random.default_rng(0), 6
    true = rng.normal(size=n) + 1j * rng.normal(size=n)
    # With no noise at all, a trip favours the truth over any other as much as it can.
    sent = true + np.r_[np.zeros((1, n)), rng.normal(0, 0.3, (5000, n, 2)) @ [1, 1j]]

    def worst_per_km(where):
        moved = true + (0.03 + 0.04j) * where
        return np.abs(log_density(sent, true) - log_density(sent, moved)).max() / 0.05

    trip = drift.trip_guarantee(duration_s=20 * n)
    assert worst_per_km(np.eye(n)[-1]) == pytest.approx(drift.guarantee().eps_per_km)
    assert max(map(worst_per_km, np.eye(n))) == pytest.approx(trip.point_eps_per_km)
    assert worst_per_km(np.ones(n)) == pytest.approx(trip.shift_eps_per_km)


def test_results_set_a_trips_guarantee_beside_that_of_one_report(fleet):
    specs = ["laplace", "drift", "less-often+drift", "drift+round", "predictive", "clustering"]
    results = vt.evaluate(*fleet, vt.mechanisms_of(specs, EPS), "report", seed=0)

    def stated(kept, n):
        fresh = EPS / np.sqrt(1 - kept**2)
        return [fresh, (1 + kept) * fresh, EPS + (n - 1) * (1 - kept) * fresh]

    expected = [
        *([5, 5, 150], stated(RHO, 30), stated(RHO**3, 10), stated(RHO**0.05, np.nan)),
        *([10, 10, 300], [5, np.nan, np.nan]),
    ]
    found = results[["guarantee_eps_per_km", "point_eps_per_km", "shift_eps_per_km"]]
    assert found.to_numpy() == pytest.approx(np.array(expected), nan_ok=True)
    assert results["guarantee"].tolist() == ["proved"] * 5 + ["violated"]


def test_a_subclass_that_changes_the_reports_has_no_trip_guarantee(fleet):
    class Truthful(vt.Drift):
        def report(self, node, rng):
            return node

    truthful = Truthful(eps_per_km=EPS).fit(fleet[0])
    assert np.isnan(truthful.trip_guarantee()).all()
    assert (truthful.obfuscate(fleet[1], 0).node == fleet[1].node).all()


def test_its_likelihood_gives_the_posterior_of_dense_inference(fleet):
    history, trip = fleet[0], fleet[1][0]
    drift, moves, prior = (
        vt.Drift(eps_per_km=EPS).fit(history),
        moves_of(history),
        prior_of(history),
    )
    reports, nodes = drift.obfuscate(trip, 0), history.roads.xy_km @ [1, 1j]
    noise = (reports.xy_km @ [1, 1j])[:, None] - nodes
    onward = np.zeros((len(nodes), len(nodes)))
    onward[owners(moves.offsets), moves.node] = moves.probability
    steps = [
        onward * np.exp(-FRESH * np.abs(now - RHO * before[:, None]))
        for before, now in zip(noise, noise[1:], strict=False)
    ]
    forward, backward = [prior * np.exp(-EPS * np.abs(noise[0]))], [np.ones(len(nodes))]
    for ahead, behind in zip(steps, steps[::-1], strict=True):
        forward.append(forward[-1] @ ahead / forward[-1].sum())
        backward.insert(0, behind @ backward[0] / backward[0].sum())
    for live, dense in (True, np.array(forward)), (False, np.multiply(forward, backward)):
        model = first_order(moves), prior, drift.likelihood(reports), trip.offsets
        beliefs, found = forward_backward(*model, live=live, beam=0, jump=0), np.zeros(dense.shape)
        found[owners(beliefs.offsets), beliefs.node] = beliefs.probability
        assert np.abs(found - dense / dense.sum(axis=1, keepdims=True)).max() < 1e-4


@pytest.mark.parametrize("rho", [1, -0.1, np.nan, "high", True])
def test_rho_is_checked(rho):
    with pytest.raises(vt.InputError, match="from 0 to under 1"):
        vt.Drift(eps_per_km=EPS, rho=rho)
