"""Tracking the mechanisms that hold rows back, whose shifted times must not pass for privacy."""

import numpy as np
import pytest
from routes import route

import vtlib as vt
from vtlib.fleet.as_sent import as_sent
from vtlib.tracker.similar_trips import SimilarTrips


@pytest.fixture(scope="module")
def scene(city):
    fixes = vt.simulate_fleet(city, n_vehicles=60, commuters=True, weeks=1, seed=0)
    return vt.match(fixes, city, on_ground=True).split(40, seed=0)


def sent_as(spec):
    return [as_sent(each) for each in vt.mechanisms_of(spec)]


def test_shifted_times_and_short_pseudonyms_add_nothing_to_the_error(scene):
    settings = sent_as("probe(shift_s=[0, 600], min_vehicles=0, cell_nodes=4, gap_s=20)")
    results = vt.evaluate(*scene, settings, "kalman", seed=0)
    unshifted_km, shifted_km = results["eie_km"]
    assert shifted_km == pytest.approx(unshifted_km, rel=0.25)
    assert results["held_s"].diff().iloc[1] == 600
    trial = results.trial(1)
    assert len(trial.reports) == len(trial.truth)  # No trip is cut at a change of pseudonym.
    assert np.median(trial.truth.distance_km(trial.reports)[trial.reports.sent]) < 0.08


def test_a_departure_tells_both_where_a_trip_began_and_where_the_last_one_ended(scene):
    history, targets = scene
    (departures,) = sent_as("departures(cell_nodes=4, pseudonym_days=1)")
    reports = departures._fitted(history, 0, None).obfuscate(targets, 0)
    off_km = targets.distance_km(reports)
    for end in targets.offsets[:-1], targets.offsets[1:] - 1:
        assert np.median(off_km[end]) < 0.25


def test_similar_trips_know_how_sure_they_are(scene):
    attacks = ["report", SimilarTrips()]
    results = vt.evaluate(*scene, sent_as("departures(cell_nodes=12)"), attacks, seed=0)
    believed, similar = results.itertuples()
    assert similar.eie_km < believed.eie_km
    assert similar.attack_fit == "ok" and 0.8 < similar.coverage_90 < 1


def test_similar_trips_give_back_the_route_that_all_take_between_two_ends(city):
    routes = [route(city, 0, city.n_nodes - 1), route(city, city.n_nodes // 2, 3)]
    trips = vt.Trips.from_nodes(city, routes * 40)
    results = vt.evaluate(
        *trips.split(10, seed=0), lambda fixes: fixes.iloc[[0, -1]], ["kalman", "similar-trips"]
    )
    line_km, similar_km = results["eie_km"]
    assert similar_km < 0.001 and line_km > 0.1
