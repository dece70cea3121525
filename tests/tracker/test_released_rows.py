"""No release may look more private to our attacks than it does to a plain moving average."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import vtlib as vt

pytestmark = pytest.mark.filterwarnings("ignore::vtlib.errors.AuditWarning")
KM_PER_DEGREE = 111.2  # The simulated city lies on the equator.


@cache
def scene(fix_interval_s, n_vehicles=16, trips=6):
    """A town hardly wider than the noise, where a report's place tells much of its noise."""
    city = vt.simulate_city(blocks=8, seed=0)
    fixes = vt.simulate_fleet(
        city, n_vehicles=n_vehicles, trips_per_vehicle=trips, fix_interval_s=fix_interval_s, seed=1
    )
    raw = fixes.to_frame()[["vehicle", "time", "lat", "lon"]]
    return raw, *vt.match(fixes, city, on_ground=True).split(12, seed=0)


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
