from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.roads.pieces import cut_into_pieces
from vtlib.traces.fleet import drives, record
from vtlib.traces.matching import matched_slots


@pytest.fixture(scope="module")
def street():
    """Two straight streets of 5 km, joined only at their western ends. A junction every 100 m."""
    east = np.tile(np.arange(51), 2) * 0.1 / 111.195
    north = np.repeat([1.0, 1.0 + 0.6 / 111.195], 51)
    tail = np.r_[np.arange(50), np.arange(51, 101), 0]
    head = np.r_[np.arange(1, 51), np.arange(52, 102), 51]
    return vt.RoadNetwork.from_edges(np.arange(102), north, east, [*tail, *head], [*head, *tail])


def drive(east_m, time_s=None, **columns):
    """A fix every 10 s at these places along the southern street."""
    time_s = 10 * np.arange(len(east_m)) if time_s is None else time_s
    time = pd.to_datetime(1_700_000_000 + time_s, unit="s")
    lon = np.asarray(east_m) / 111_195
    return pd.DataFrame({"vehicle": "a", "time": time, "lat": 1.0, "lon": lon} | columns)


def matched(table, roads):
    return vt.match(vt.read_traces(table), roads)


STEADY = 100.0 * np.arange(41)


def test_slots_fall_where_a_steady_vehicle_is(street):
    trips = matched(drive(STEADY), street)
    assert street.lon[trips.node] * 111_195 == pytest.approx(STEADY[::2], abs=1)
    assert trips.near_fix.all() and not trips.dropped


def test_slots_between_sparse_fixes_are_interpolated_and_marked(street):
    trips = matched(drive(STEADY).iloc[::6], street)
    assert street.lon[trips.node] * 111_195 == pytest.approx(STEADY[:37:2], abs=1)
    assert (trips.near_fix == (trips.step % 3 == 0)).all()


def test_order_repeats_spikes_and_strays_change_nothing_and_are_counted(street):
    table = drive(STEADY)
    spike = drive([4900], np.array([55]))
    strays = drive([0, 0], np.array([65, 75]), lat=[0.0, 1.5])
    untidy = pd.concat([table, table[3:5], spike, strays]).sample(frac=1, random_state=0)
    trips = matched(untidy, street)
    assert (trips.node == matched(table, street).node).all()
    assert trips.dropped == {
        "fixes that repeat a vehicle and time": 2,
        "fixes that are impossible jumps": 1,
        "fixes at (0, 0) or with impossible values": 1,
        "fixes over 150 m from any road": 1,
    }


@pytest.mark.parametrize(
    "table",
    [
        drive(STEADY, 10 * np.arange(41) + 600 * (np.arange(41) > 20)),
        drive(np.r_[STEADY[:20], np.full(30, 2000), STEADY[20:]]),
        drive(STEADY, fare=np.arange(41) > 20),
    ],
    ids=["gap", "stop", "fare"],
)
def test_trips_are_cut(street, table):
    assert len(matched(table, street)) == 2


def test_a_parked_taxi_is_no_trip(street):
    with pytest.raises(vt.InputError, match="while parked"):
        matched(drive(500 + np.random.default_rng(0).normal(0, 10, 200)), street)


def test_matching_recovers_where_no_route_joins_two_fixes(street):
    trips = matched(drive(STEADY, lat=np.where(np.arange(41) > 20, street.lat[-1], 1.0)), street)
    assert trips.dropped["stretches cut where no route joins two fixes"] == 1
    assert [set(street.lat[trip.node]) for trip in trips] == [{1.0}, {street.lat[-1]}]


def test_traces_that_miss_the_roads_or_are_swapped_say_so(street):
    with pytest.raises(vt.InputError, match="miss the road network"):
        matched(drive(STEADY, lat=50.0), street)
    with pytest.raises(vt.InputError, match="swapped"):
        matched(drive(STEADY).rename(columns={"lat": "lon", "lon": "lat"}), street)


def share_within_50_m(roads):
    rng, pieces, errors_km = np.random.default_rng(0), cut_into_pieces(roads), []
    driven = [d._replace(vehicle=i) for i, d in enumerate(drives(roads, 40, 3, rng))]
    for slots in matched_slots(record(roads, driven, 15, 10, rng), roads, 20):
        places = np.split(slots.xy_km, np.cumsum(slots.lengths)[:-1])
        for vehicle, start_s, xy_km in zip(slots.vehicle, slots.start_s, places, strict=True):
            true_km = driven[vehicle].position_km(pieces, start_s + 20 * np.arange(len(xy_km)))
            errors_km += np.hypot(*(xy_km - true_km).T).tolist()
    assert len(errors_km) > 0.85 * sum(np.ptp(d.times_s) for d in driven) / 20
    return np.mean(np.array(errors_km) <= 0.05)


def test_noisy_drives_are_matched_in_the_simulated_city(city):
    assert share_within_50_m(city) >= 0.95


def test_noisy_drives_are_matched_in_san_francisco(data):
    assert share_within_50_m(vt.read_roads(data / "sf" / "roads")) >= 0.95


def test_a_simulated_fleet_on_real_roads_is_labelled(city):
    roads = replace(city, simulated=False)
    fixes = vt.simulate_fleet(roads, n_vehicles=3, trips_per_vehicle=2, seed=0)
    assert "simulated" in repr(vt.match(fixes, roads))
