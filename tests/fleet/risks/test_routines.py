"""Homes by routine, where noise leaves single trips hard to link."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

import vtlib as vt
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.reports import DAY_S, apart_km
from vtlib.fleet.risks.routine_homes import RoutineHomeAttack, shows_routines
from vtlib.fleet.risks.routines import NOBODY, _swap

NOISY = "trim+drift(eps_per_km=5)+pseudonym"


@pytest.fixture(scope="module")
def commuters():
    city = vt.simulate_city(seed=3)
    fixes = vt.simulate_fleet(city, n_vehicles=60, commuters=True, weeks=2, seed=3)
    trips = vt.match(fixes, city, on_ground=True)
    held = np.isin(trips.vehicle, np.unique(trips.vehicle)[:30])
    return trips[~held], trips[held]


def sent(spec, history, trips):
    mechanism = as_sent(vt.mechanisms_of(spec)[0]).fit(history)
    return LabelledReports.of(mechanism, history, trips.tracks, np.random.default_rng(0))


@pytest.fixture(scope="module")
def attacked(commuters):
    training, truth = (sent(NOISY, commuters[0], trips) for trips in commuters)
    assert shows_routines(training)
    rng = np.random.default_rng(0)
    return RoutineHomeAttack(training, commuters[0], 0.2, rng), truth


def test_matchings_are_drawn_as_often_as_their_odds_say():
    rng = np.random.default_rng(0)
    odds, options = rng.uniform(0.2, 4, (3, 2)), np.array([[0, 1], [1, 2], [0, 1]])
    choices = [[(NOBODY, 1), *zip(*row, strict=True)] for row in zip(options, odds, strict=True)]
    exact = {}
    for drivers, weights in (zip(*each, strict=True) for each in product(*choices)):
        if all(drivers.count(k) <= 1 for k in range(3)):
            exact[drivers] = np.prod(weights)
    driver, drawn = np.full(3, NOBODY), Counter()
    for _ in range(20_000):
        _swap(odds, options, driver, 3, rng)
        drawn[tuple(driver)] += 1 / 20_000
    total = sum(exact.values())
    assert drawn == pytest.approx({key: each / total for key, each in exact.items()}, abs=0.01)


def test_a_driver_is_dealt_one_trip_to_work_a_day_and_mostly_of_one_vehicle(attacked):
    attack, truth = attacked
    driver = attack.routines.deal(truth.reports, np.random.default_rng(0))[0][-1]
    dealt = driver != NOBODY
    day = truth.reports.time_s[truth.reports.firsts] // DAY_S
    assert dealt.sum() > 0.9 * 30 * 10
    assert max(Counter(zip(driver[dealt], day[dealt], strict=True)).values()) == 1
    together = driver[dealt, None] == driver[dealt]
    assert (truth.vehicle[dealt, None] == truth.vehicle[dealt])[together].mean() > 0.8


def test_routines_find_homes_that_no_trip_comes_near(attacked):
    attack, truth = attacked
    homes_km = np.array(list(truth.homes_km.values()))
    found_km = attack.find(truth.reports, truth.vehicle, list(truth.homes_km))
    is_found = apart_km(found_km[:, None], homes_km) <= 0.2
    assert is_found.diagonal().mean() >= 0.5 and is_found[~np.eye(30, dtype=bool)].mean() < 0.05


def test_a_vehicle_with_no_reports_has_no_home_by_routine(attacked):
    attack, truth = attacked
    for kept in np.flatnonzero(truth.vehicle != 0), np.flatnonzero(truth.vehicle == 1)[:1], []:
        kept = np.array(kept, int)
        assert np.isnan(attack.find(truth.reports.only(kept), truth.vehicle[kept], [0])).all()


def test_a_lasting_pseudonym_is_not_taken_for_a_trip(commuters):
    assert not shows_routines(sent("trim", commuters[0], commuters[0]))
