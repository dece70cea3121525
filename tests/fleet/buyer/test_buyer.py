"""The buyer's measures, against closed forms on one street, and on a small fleet."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.roads.geo import from_plane_km
from vtlib.core.traces.fixes import Fixes
from vtlib.fleet.buyer import demand, traffic
from vtlib.fleet.buyer.measure import MEASURES, Buyer
from vtlib.fleet.buyer.points import Points
from vtlib.fleet.buyer.traffic import SpeedBuyer, TrafficCounter

N_BLOCKS, BLOCK_KM, NOON_S = 12, 0.5, 1_704_110_400


@pytest.fixture(scope="module")
def street():
    """A street that runs east, with a side street at each junction."""
    east_km = np.arange(N_BLOCKS + 3) * BLOCK_KM  # The first and the last block are not driven.
    xy_km = np.c_[np.tile(east_km, 2), np.repeat([0, 0.4], len(east_km))]
    node = np.arange(len(east_km))
    one, other = np.r_[node[:-1], node], np.r_[node[1:], node + len(node)]
    lat, lon = from_plane_km((0.0, 10.0), xy_km)
    ids = np.arange(len(lat))
    return vt.RoadNetwork.from_edges(ids, lat, lon, np.r_[one, other], np.r_[other, one])


def along(street, east_km):
    return street.xy_km.min(axis=0) + np.c_[np.add(east_km, BLOCK_KM), np.zeros(len(east_km))]


def fleet_on(street, speeds_m_s):
    """Each vehicle drives the whole street once, from noon, with a fix in each slot."""
    columns = []
    for vehicle, speed in enumerate(speeds_m_s):
        time_s = np.arange(0, 1000 * N_BLOCKS * BLOCK_KM / speed + 1, 20)
        lat, lon = from_plane_km(street.centre, along(street, time_s * speed / 1000))
        columns.append([np.full(len(lat), vehicle), NOON_S + time_s, lat, lon])
    vehicle, *rest = np.concatenate(columns, axis=1)
    names = np.array([f"v{i:02}" for i in range(len(speeds_m_s))])
    fixes = Fixes(vehicle.astype(int), names, *rest, np.zeros(len(vehicle), int))
    return vt.match(fixes, street, on_ground=True)


@pytest.fixture(scope="module")
def slow_targets(street):
    """History drives at 15 m/s, and the targets at 10."""
    trips = fleet_on(street, [15] * 12 + [10] * 4)
    return trips[:12], trips[12:]


def measured(scene, mechanism, **options):
    return vt.buyer_measures(*scene, mechanism, seed=0, **options).iloc[0]


def test_a_drive_is_shared_out_among_its_roads_and_hours(street):
    # Half a block, a wait of a minute in mid-block, and on into the next hour.
    east_km, time_s = [0.25, 0.75, 0.75, 1.25, 1.4], np.array([-140, -90, -30, 20, 50.0])
    points = Points(np.zeros(5, int), NOON_S + time_s, along(street, east_km))
    driven = pd.DataFrame(TrafficCounter(street).matched(points)._asdict())
    assert driven["passes"].tolist() == pytest.approx([0.5, 1, 0.8], abs=0.01)
    assert driven["seconds"].tolist() == pytest.approx([25, 25 + 60 + 25, 25 + 30], abs=0.5)
    assert (driven["road_hour"] % 24).tolist() == [11, 11, 12]


def test_roads_run_from_junction_to_junction_however_they_are_subdivided(street, slow_targets):
    fine = slow_targets[0].roads
    assert fine.n_edges > 3 * street.n_edges
    paces = [np.sort(TrafficCounter(roads).limit_pace_s) for roads in (street, fine)]
    np.testing.assert_allclose(*paces)


def test_no_protection_loses_nothing(slow_targets, fleet):
    for scene in slow_targets, fleet:
        row = measured(scene, "none")
        assert row[list(MEASURES)].tolist() == pytest.approx([0, 0, 1], abs=1e-6)


def test_silence_costs_all_that_history_does_not_tell(slow_targets):
    row = measured(slow_targets, lambda fixes: fixes[:0])
    assert row[["speed_error", "speed_error_control"]].tolist() == pytest.approx([0.5, 0.5])
    assert (row["flow_error"], row["od_overlap"]) == (1, 0)


def test_half_of_the_street_is_half_of_the_loss(slow_targets, street):
    row = measured(slow_targets, lambda fixes: fixes[fixes["lon"] < street.centre[1] + 1e-4])
    assert row["flow_error"] == pytest.approx(0.5, abs=0.01)
    assert row["speed_error"] == pytest.approx(0.5 * 0.5, abs=0.01)
    assert row["od_overlap"] == 0  # Every trip seems to end a zone or two early.


def test_a_random_half_of_the_driving_is_scaled_up(fleet):
    every_other_trip = measured(fleet, lambda fixes: fixes[fixes["trip"] % 2 == 0])
    assert every_other_trip["flow_error"] < 0.45  # Unscaled, it could not be under a half.


def test_the_scale_is_the_best_of_all():
    rng = np.random.default_rng(0)
    true, rebuilt = rng.poisson(6, 50), rng.poisson(2, 50)
    least = min(traffic.flow_error(true, scale * rebuilt) for scale in np.arange(0, 9, 0.01))
    assert traffic.flow_error(true, traffic.best_scale(true, rebuilt) * rebuilt) <= least + 1e-12


def test_speeds_are_weighted_by_true_traffic():
    true = np.array([[3.0, 1.0], [30.0, 20.0]])  # Paces of 10 s and 20 s.
    rebuilt = np.array([[1.0, 0.0], [8.0, 0.0]])  # 25% too fast, and no data.
    pace_s = SpeedBuyer().pace_s(rebuilt, usual_s=np.array([99.0, 40.0]))  # 50% too slow.
    assert traffic.speed_error(true, pace_s) == pytest.approx((3 * 0.25 + 0.5) / 4)


def test_the_overlap_is_of_shares_and_minds_direction():
    def trips(*ends_km):
        one, other = (np.c_[km, np.zeros(len(km))] for km in np.transpose(ends_km))
        return demand.TripEnds(*(Points(np.zeros(len(km)), km[:, 0], km) for km in (one, other)))

    true = trips((0, 5), (0, 5), (0, 5), (5, 0))
    assert demand.overlap_of_trips(true, trips((0.1, 5.1), (5, 0)), 2) == 0.5 + 0.25
    assert demand.overlap_of_trips(true, trips((5, 0)), 2) == 0.25


def test_trips_and_flows_are_read_from_departures_alone(fleet):
    row = measured(fleet, lambda fixes: fixes[fixes["trip"] >= 0].groupby("trip").head(1))
    assert row["od_overlap"] > 0.9
    assert row["flow_error"] < 0.7


def test_noise_costs_more_as_it_grows_and_intervals_hold_the_figures(fleet):
    rows = vt.buyer_measures(*fleet, "laplace(eps_per_km=[100, 20, 5])", seed=0)
    assert rows["flow_error"].is_monotonic_increasing
    assert rows["od_overlap"].iloc[0] > rows["od_overlap"].iloc[2]
    assert (rows["speed_error"] < rows["speed_error_control"] + 0.02).all()
    for name in MEASURES:
        assert (rows[f"{name}_low"] < rows[name]).all() and (
            rows[name] < rows[f"{name}_high"]
        ).all()


def test_a_released_file_is_measured_as_its_mechanism_is(fleet):
    tracks = fleet[0].tracks | fleet[1].tracks
    rows = pd.concat(pd.DataFrame(track).assign(vehicle=name) for name, track in tracks.items())
    rows = rows.assign(time=pd.to_datetime(rows["time_s"], unit="s", utc=True)).round({"lat": 3})
    released = measured(fleet, vt.Released(rows[["vehicle", "time", "lat", "lon"]]))
    assert 0 < released["flow_error"] < 0.2
    assert released["od_overlap"] > 0.85


def test_the_buyer_learns_nothing_from_the_targets(fleet, monkeypatch):
    fit, learned = Buyer.fit, []

    def noting(reports, vehicle, truth, others, zone_km):
        learned.extend([*truth.tracks, *others.tracks])
        return fit(reports, vehicle, truth, others, zone_km)

    monkeypatch.setattr(Buyer, "fit", noting)
    vt.buyer_measures(*fleet, "split")
    assert sorted(learned) == sorted(fleet[0].tracks)


def test_trips_without_their_fixes_and_bad_zones(fleet):
    bare = [replace(trips, tracks={}) for trips in fleet]
    assert measured(bare, "none")["flow_error"] == pytest.approx(0, abs=1e-6)
    with pytest.raises(vt.InputError, match="zone_km"):
        vt.buyer_measures(*fleet, "none", zone_km=0)
