"""Bell-shaped drift against its density, integrated by brute force, and its stated bounds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid

import vtlib as vt
from vtlib.mechanisms.bell_drift import BellDrift
from vtlib.roads.geo import to_plane_km

EPS, RHO = 5.0, 0.9
FIRST = EPS * np.sqrt(1.75)
FRESH = FIRST / np.sqrt(1 - RHO**2)


def log_bell(noise_km, slope):
    return -np.hypot(3, slope * np.abs(noise_km))


def assert_bell(noise_km, slope):
    km = np.linspace(0, 40 / slope, 4000)
    mass = cumulative_trapezoid(km * np.exp(log_bell(km, slope)), km, initial=0)
    assert stats.kstest(np.abs(noise_km), lambda r: np.interp(r, km, mass / mass[-1])).pvalue > 1e-3
    assert stats.kstest(np.angle(noise_km), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3


def test_at_any_gaps_it_adds_bells_and_keeps_the_variance_of_laplace():
    gap_s, place = np.random.default_rng(0).choice([1, 20, 60, 4000], 40_000), (48.0, 11.0)
    time = pd.to_datetime(np.cumsum(gap_s), unit="s", utc=True)
    still = pd.DataFrame({"time": time, "lat": place[0], "lon": place[1], "trip": 0})
    sent = BellDrift(eps_per_km=EPS)._sent(still, np.random.default_rng(1))
    noise_km, kept = to_plane_km(place, sent["lat"], sent["lon"]) @ [1, 1j], RHO ** (gap_s[1:] / 20)
    assert_bell((noise_km[1:] - kept * noise_km[:-1]) / np.sqrt(1 - kept**2), FIRST)
    assert np.mean(np.abs(noise_km) ** 2) == pytest.approx(6 / EPS**2, rel=0.04)


def test_the_stated_bounds_hold_and_are_approached(fleet):
    bell, rng, n = BellDrift(eps_per_km=EPS).fit(fleet[0]), np.random.default_rng(0), 6
    along = np.c_[np.ones(n), np.eye(n)[-1], np.eye(n)[2]].T * 1000  # The tails are steepest.
    noise = np.r_[along, rng.normal(0, 0.3, (5000, n, 2)) @ [1, 1j]]

    def log_density(e):
        return log_bell(e[:, 0], FIRST) + log_bell(e[:, 1:] - RHO * e[:, :-1], FRESH).sum(axis=1)

    def worst_per_km(where):
        return np.abs(log_density(noise) - log_density(noise + 0.05 * where)).max() / 0.05

    trip = bell.trip_guarantee(duration_s=20 * n)
    found = worst_per_km(np.eye(n)[-1]), max(map(worst_per_km, np.eye(n))), worst_per_km(1)
    stated = np.array([bell.guarantee().eps_per_km, *trip])
    assert (found <= stated).all() and found == pytest.approx(stated, rel=1e-4)


def test_attackers_are_told_the_true_rule(fleet):
    bell, rng = BellDrift(eps_per_km=EPS).fit(fleet[0]), np.random.default_rng(0)
    rule, reports = bell._rule(), bell.obfuscate(fleet[1][0], 0)
    assert_bell(rule.fresh(5000, rng) @ [1, 1j], FIRST)
    assert_bell(rule.renewal(5000, rng) @ [1, 1j], FRESH)
    likelihood = bell.likelihood(reports)
    nodes, value = likelihood.at(0)
    off_km = (reports.xy_km[0] - reports.roads.xy_km[nodes]) @ [1, 1j]
    np.testing.assert_allclose(np.log(value), log_bell(off_km, FIRST), rtol=1e-5)
    moves = likelihood.drifting
    assert (moves.kept, moves.eps_per_km, moves.blur_km) == pytest.approx((RHO, FRESH, 3 / FRESH))
    assert vt.mechanisms_of("bell-drift+filter", EPS)[0].base.name == "bell-drift"
