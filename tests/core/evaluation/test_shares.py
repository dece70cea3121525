"""The intervals that verdicts rest on, against a closed form and by simulation."""

import numpy as np
import pytest
from scipy.stats import beta

import vtlib as vt
from vtlib.core.evaluation.measures import Bootstrap
from vtlib.core.evaluation.shares import share_of


@pytest.mark.parametrize("hits", [0, 1, 12, 30])
def test_with_one_case_a_vehicle_the_interval_is_clopper_and_pearsons(hits):
    share, low, high = share_of(np.arange(30) < hits, np.arange(30))
    assert share == pytest.approx(hits / 30)
    assert low == pytest.approx(beta.ppf(0.025, hits, 31 - hits) if hits else 0, abs=0.01)
    assert high == pytest.approx(beta.ppf(0.975, hits + 1, 30 - hits) if hits < 30 else 1, abs=0.01)


def test_a_vehicle_counts_once_however_many_cases_it_has():
    found = np.arange(10) < 3
    vehicle = np.repeat(np.arange(10), [500, 1, 1, 1, 1, 1, 1, 1, 40, 500])
    assert share_of(found[vehicle], vehicle) == share_of(found, np.arange(10))


@pytest.mark.parametrize(
    ("exposed_share", "cases_if_exposed", "cases_if_not"),
    [(0.1, 50, 1), (0.3, 1, 50), (0.07, 10, 10)],
)
def test_the_interval_covers_when_exposure_goes_with_the_number_of_cases(
    exposed_share, cases_if_exposed, cases_if_not
):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        exposed = rng.random(20) < exposed_share
        vehicle = np.repeat(np.arange(20), np.where(exposed, cases_if_exposed, cases_if_not))
        _, low, high = share_of(exposed[vehicle], vehicle)
        covered.append(low <= exposed_share <= high)
    assert np.mean(covered) >= 0.95


def test_from_ten_vehicles_the_lower_end_of_an_error_seldom_flatters(city):
    """Vehicles' mean errors are log-normal, with a mean of 1. Limits go by the lower end."""
    bootstrap = Bootstrap(vt.Trips.from_nodes(city, [[0, 1]] * 10))
    rng, sigma = np.random.default_rng(0), 0.5
    errors_km = np.repeat(rng.lognormal(-(sigma**2) / 2, sigma, (400, 10)), 2, axis=1)
    flatters = [bootstrap.pooled([each]).low > 1 for each in errors_km]
    assert np.mean(flatters) <= 0.05
