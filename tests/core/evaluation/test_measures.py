import numpy as np
import pytest
from scipy.stats import bootstrap

import vtlib as vt
from vtlib.core.beliefs import Beliefs
from vtlib.core.evaluation.measures import Bootstrap, summarise_errors


def test_summary_of_known_errors():
    summary = summarise_errors(np.arange(11) / 20)
    assert summary == pytest.approx(
        {"eie_km": 0.25, "median_km": 0.25, "p90_km": 0.45, "within_100m": 3 / 11}
    )


def test_the_interval_resamples_vehicles_as_scipy_does(city):
    trips = vt.Trips.from_nodes(city, [[0] * 10] * 120, vehicles=np.arange(120) // 3)
    by_vehicle = np.random.default_rng(0).exponential(size=40)
    expected = bootstrap([by_vehicle], np.mean, method="percentile", rng=0).confidence_interval
    found = Bootstrap(trips).pooled([np.repeat(by_vehicle, 30)]).interval
    assert found == pytest.approx(expected, abs=0.05)


def test_draws_are_paired(fleet):
    values = np.random.default_rng(0).random(fleet[1].n_slots)
    difference = Bootstrap(fleet[1]).draws(values + 1) - Bootstrap(fleet[1]).draws(values)
    assert difference == pytest.approx(1, abs=1e-5)


def test_a_credible_set_takes_the_likeliest_nodes_until_it_is_full():
    beliefs = Beliefs(np.arange(5) * 3, np.tile([7, 8, 9], 4), np.tile([0.3, 0.65, 0.05], 4), 0)
    assert beliefs.hold(np.array([7, 8, 9, 1])).tolist() == [True, True, False, False]
