"""Attacks on rows as fleets release them: dense, sparse, wild, or stamped by a shared clock."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.attacks.pairs import TrainingPairs
from vtlib.fleet.as_sent import as_sent

pytestmark = pytest.mark.filterwarnings("ignore::vtlib.errors.AuditWarning")
KM_PER_DEGREE = 111.2  # The simulated city lies on the equator.


@cache
def scene(fix_interval_s, n_vehicles=16, trips=6, **split):
    """A town hardly wider than the noise, where a report's place tells much of its noise."""
    city = vt.simulate_city(blocks=8, seed=0)
    fixes = vt.simulate_fleet(
        city, n_vehicles=n_vehicles, trips_per_vehicle=trips, fix_interval_s=fix_interval_s, seed=1
    )
    raw = fixes.to_frame()[["vehicle", "time", "lat", "lon"]]
    return raw, *vt.match(fixes, city, on_ground=True).split(12, seed=0, **split)


def with_laplace(rows, eps_per_km):
    rng = np.random.default_rng(0)
    degrees = rng.gamma(2, 1 / eps_per_km, len(rows)) / KM_PER_DEGREE
    angle = rng.uniform(0, 2 * np.pi, len(rows))
    return rows.assign(
        lat=rows["lat"] + degrees * np.cos(angle), lon=rows["lon"] + degrees * np.sin(angle)
    )


def moving_average_km(rows, targets):
    """The mean error of the average of each minute's rows."""
    errors_km = []
    for slot in targets.to_frame().itertuples():
        own = rows[rows["vehicle"] == slot.vehicle]
        apart = (own["time"] - slot.time).abs()
        near = own[apart <= max(apart.min(), pd.Timedelta(seconds=30))]
        off = near["lat"].mean() - slot.lat, near["lon"].mean() - slot.lon
        errors_km.append(KM_PER_DEGREE * np.hypot(*off))
    return np.mean(errors_km)


def attacked(rows, history, targets, attacks):
    return vt.evaluate(history, targets, vt.Released(rows), attacks, seed=0).set_index("attack")


def test_a_report_every_second_is_averaged():
    raw, history, targets = scene(1)
    rows = with_laplace(raw, 3)
    results = attacked(rows, history, targets, ["kalman", "smoother"])
    assert results["eie_km"].max() < moving_average_km(rows, targets)
    assert results.loc["smoother", "coverage_90"] > 0.8


@pytest.mark.parametrize(("fix_interval_s", "eps_per_km"), [(1, 3), (15, 3), (30, 20)])
def test_the_floor_needs_hardly_any_history(fix_interval_s, eps_per_km):
    raw, history, targets = scene(fix_interval_s)
    history = history[np.unique(history.vehicle, return_index=True)[1][:2]]
    assert len(history) == 2
    rows = with_laplace(raw, eps_per_km)
    attack = vt.Kalman().fit(history, released := vt.Released(rows, lag_s=0).fit(history))
    estimates = attack.estimate(released.obfuscate(targets))
    assert targets.distance_km(estimates).mean() < moving_average_km(rows, targets)


def test_wild_rows_do_not_throw_the_floor_off():
    raw, history, targets = scene(1)
    rows = with_laplace(raw, 10)
    spoilt = rows.assign(lat=rows["lat"] + 0.5 * (rows.index % 50 == 0))
    error_km = attacked(spoilt, history, targets, "kalman")["eie_km"].item()
    assert error_km < moving_average_km(rows, targets)


def audited(spec, history, targets, attacks):
    mechanism = as_sent(vt.mechanisms_of(spec)[0])
    return vt.evaluate(history, targets, mechanism, attacks, seed=0).set_index("attack")


@pytest.mark.parametrize("fix_interval_s", [7, 20])
def test_stamps_of_a_shared_clock_leave_the_smoother_calibrated(fix_interval_s):
    """With so little noise, most of the error is the doubt about when each fix was taken."""
    _, *trips = scene(fix_interval_s, 36, 3, min_vehicles=12)  # A logger keeps one phase.
    results = audited("laplace(eps_per_km=100)", *trips, "smoother")
    assert 0.85 < results["coverage_90"].item() < 0.99
    assert results["eie_km"].item() < 0.06


@pytest.mark.parametrize("moved_s", [0.0, 7.3, -2.0])
def test_the_lag_of_a_shared_clock_is_found_under_any_noise(moved_s):
    raw, history, _ = scene(20)
    stamps = raw["time"].dt.floor("20s")
    delay_s = (raw["time"] - stamps).dt.total_seconds().mean()
    rows = with_laplace(raw.assign(time=stamps), 4)
    reports = vt.Released(rows, lag_s=-10 + moved_s).fit(history).obfuscate(history)
    timing = TrainingPairs(history, reports).fit_timing()
    assert timing.lag_s - 10 + moved_s == pytest.approx(-delay_s, abs=1.5)


def test_a_grid_is_not_taken_for_a_lag():
    history = scene(15)[1]
    rows = vt.mechanisms_of("cell(size_km=0.4)")[0].fit(history).obfuscate(history, 0)
    assert TrainingPairs(history, rows).fit_timing().lag_s == 0


def test_the_reports_around_a_trip_place_its_ends():
    """Simulated vehicles begin each trip where the last one ended, up to 40 minutes later."""
    _, history, targets = scene(20, 24)
    mechanism = as_sent(vt.Laplace(eps_per_km=6)).fit(history)
    attack, reports = vt.Smoother().fit(history, mechanism), mechanism.obfuscate(targets, 0)
    with_all_km, alone_km = 0.0, 0.0
    for truth, trip in zip(targets, reports, strict=True):
        ((name, track),) = trip.tracks.items()
        during = np.abs(track["time_s"][:, None] - trip.time_s).min(axis=1) < 60
        alone = replace(trip, tracks={name: track[during]})
        with_all_km += truth.distance_km(attack.estimate(trip))[[0, -1]].sum()
        alone_km += truth.distance_km(attack.estimate(alone))[[0, -1]].sum()
    assert with_all_km < 0.9 * alone_km


def test_an_audit_uses_what_only_a_mechanism_on_nodes_knows():
    spec = "laplace(eps_per_km=5)+transprotect(k=5, predict=False)"
    results = audited(spec, *scene(15)[1:], ["report", "smoother", "given-candidates"])
    assert results["eie_km"].drop("report").max() < 0.8 * results.loc["report", "eie_km"]
