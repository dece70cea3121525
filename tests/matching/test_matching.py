import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.roads.pieces import cut_into_pieces
from vtlib.errors import AuditWarning
from vtlib.matching.fleet import drives, record
from vtlib.matching.match import matched_slots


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


def line(spacing_m, n=2):
    """A two-way road along the southern street, with `n` junctions."""
    tail, head = np.arange(n - 1), np.arange(1, n)
    east = np.arange(n) * spacing_m / 111_195
    return vt.RoadNetwork.from_edges(np.arange(n), np.ones(n), east, [*tail, *head], [*head, *tail])


@pytest.mark.parametrize("fix_s", [1, 3, 10, 50])
@pytest.mark.parametrize("spacing_m", [200, 1300, 5000])
def test_a_u_turn_in_mid_block_is_followed_out_and_back(spacing_m, fix_s):
    time_s = np.arange(0, 301, fix_s)
    table = drive(1550 - 10.0 * np.abs(time_s - 150), time_s)
    trips = vt.match(vt.read_traces(table), line(spacing_m, 10), on_ground=True)
    assert len(trips) == 1 and not trips.dropped
    true_m = 1550 - 10 * np.abs(trips.time_s - trips.time_s[0] - 150)
    slack_m = 15 if spacing_m > 200 else 100  # With a junction 50 m on, it may have turned there.
    assert trips.lat_lon[1] * 111_195 == pytest.approx(true_m, abs=slack_m)


def warned(table, roads):
    with pytest.warns(AuditWarning) as caught:
        trips = matched(table, roads)
    assert trips.notes[-len(caught) :] == tuple(str(warning.message) for warning in caught)
    return " ".join(trips.notes)


def test_a_large_loss_warns_with_its_cause(street):
    table = drive(np.r_[STEADY, 4100 + STEADY])
    assert "Give roads that cover" in warned(table, street)


@pytest.mark.filterwarnings("error")
def test_parked_fixes_are_no_loss_however_seldom_or_far_from_the_roads(street):
    asleep = drive(np.full(200, 4000), 1000 + 600 * np.arange(200))
    depot = drive(np.zeros(200), 200_000 + 10 * np.arange(200), lat=0.99)
    assert matched(pd.concat([drive(STEADY), asleep, depot]), street).dropped == {
        "fixes while parked": 400
    }


@pytest.mark.parametrize("east_m, north_m", [(420, -270), (-45, 40)])
def test_a_datum_shift_is_measured(city, east_m, north_m):
    table = vt.simulate_fleet(city, n_vehicles=4, trips_per_vehicle=6, seed=0).to_frame()
    table["lat"] += north_m / 111_195
    table["lon"] += east_m / 111_195 / np.cos(np.radians(city.centre[0]))
    found = re.search(r"by about (\d+) m (\w+) and (\d+) m (\w+)", warned(table, city)).groups()
    assert [int(n) for n in found[::2]] == pytest.approx(np.abs([east_m, north_m]), abs=10)
    assert found[1::2] == (("east", "south") if east_m > 0 else ("west", "north"))


def test_traces_that_fit_badly_with_no_shift_warn_too(city):
    fixes = vt.simulate_fleet(city, n_vehicles=4, trips_per_vehicle=6, gps_noise_m=60, seed=0)
    assert "fit the roads badly" in warned(fixes.to_frame(), city)


def test_times_without_seconds_warn(street):
    assert "lack seconds" in warned(drive(STEADY, 40 + np.arange(41) // 6 * 60), street)


@pytest.mark.parametrize(
    "table, cause",
    [
        (pd.concat([drive(STEADY), drive(4900 - STEADY)]), "two places at once.*time_column"),
        (drive(STEADY, fare=np.arange(41) // 5), "changes every 5 fixes.*fare_column"),
        (drive(STEADY, 3600 * np.arange(41)), "60 minutes apart"),
        (drive(STEADY, vehicle=np.arange(41)), "one fix.*vehicle_column"),
        (drive(STEADY, np.arange(41) / 100), "time_format"),
        (drive(STEADY[:7]), "shorten interval_s"),
        (drive(STEADY * 0, lat=0.0), r"only fixes at \(0, 0\)"),
    ],
    ids=["clock restarts", "head count", "hourly", "row ids", "wrong unit", "brief", "no signal"],
)
def test_a_refusal_names_the_real_cause(street, table, cause):
    with pytest.raises(vt.InputError, match=cause):
        matched(table, street)


def test_shortening_the_interval_mends_a_brief_trip(street):
    assert len(vt.match(vt.read_traces(drive(STEADY[:7])), street, interval_s=10)) == 1
