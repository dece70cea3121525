import numpy as np
import pytest

import vtlib as vt
from vtlib.core.cache import stream
from vtlib.core.roads.geo import haversine_km
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.stops import home_of, stops_frame, stops_of, trip_ends
from vtlib.matching.cleaning import tracks_of
from vtlib.matching.fleet import commutes

DEGREE_M = 111_195
OUT, ON = 200.0 * np.arange(10), 2200 + 200.0 * np.arange(10)


def track(east_m, time_s=None, fare=0):
    """A fix every 20 s at these places along a line."""
    n = len(east_m)
    time_s = 20.0 * np.arange(n) if time_s is None else np.asarray(time_s, float)
    columns = time_s, np.full(n, 0.01), np.divide(east_m, DEGREE_M), np.zeros(n, int) + fare
    return tracks_of(Fixes(np.zeros(n, int), np.array(["a"]), *columns))["a"]


def test_a_stop_has_its_times_and_place_and_parts_two_trips():
    fixes = track(np.r_[OUT, np.full(16, 2000), ON])
    (stop,) = stops_of(fixes)
    assert (stop["start_s"], stop["end_s"], stop["first"], stop["last"]) == (200, 500, 10, 25)
    assert stop["lon"] * DEGREE_M == pytest.approx(2000)
    first, last = trip_ends(fixes)
    assert first["time_s"].tolist() == [0, 500] and last["time_s"].tolist() == [200, 700]


def test_a_red_light_is_no_stop():
    assert not len(stops_of(track(np.r_[OUT, np.full(9, 2000), ON])))


def test_neither_a_change_of_fare_nor_a_stray_fix_ends_a_stop():
    assert len(stops_of(track(np.r_[OUT, np.full(12, 2000), ON], fare=np.arange(32) > 15))) == 1
    stay = np.full(15, 2000)
    (stop,) = stops_of(track(np.r_[OUT, stay, 2120, stay, ON]))
    assert (stop["first"], stop["last"]) == (10, 40)


def test_a_silence_is_a_stop_only_if_it_ends_where_it_began():
    time_s = 20 * np.arange(20) + 3600 * (np.arange(20) >= 10)
    (stop,) = stops_of(track(np.r_[OUT, OUT + 1830], time_s))
    assert stop["end_s"] - stop["start_s"] == 3620
    assert not len(stops_of(track(np.r_[OUT, OUT + 5000], time_s)))


def test_a_vehicle_that_never_drives_has_a_stop_and_no_home():
    parked = track(np.zeros(30))
    assert len(stops_of(parked)) == 1 and home_of(parked) is None
    assert not len(trip_ends(parked)[0]) and not len(stops_of(parked[:0]))
    assert stops_frame({}).empty


def test_of_two_places_left_as_often_home_is_the_one_stayed_at_longer():
    day = np.r_[np.zeros(20), OUT, np.full(60, 2000), OUT[::-1]]
    home = home_of(track(np.tile(day, 3)))
    assert (home.lon * DEGREE_M, home.departures, home.share) == (pytest.approx(2000), 3, 0.5)


def test_commuters_stop_and_live_where_the_simulator_put_them(city):
    tracks = tracks_of(vt.simulate_fleet(city, n_vehicles=8, commuters=True, weeks=2, seed=1))
    driven, table = list(commutes(city, 8, 2, stream(1, "fleet"))), stops_frame(tracks)
    for vehicle, (name, fixes) in enumerate(tracks.items()):
        own = [drive for drive in driven if drive.vehicle == vehicle]
        home, node = home_of(fixes), city.tail[own[0].edges[0]]
        assert haversine_km(home.lat, home.lon, city.lat[node], city.lon[node]) < 0.01
        assert home.departures == 14
        stops, goals = table[table.vehicle == name], city.head[[d.edges[-1] for d in own]]
        assert len(stops) == len(own)
        assert haversine_km(stops.lat, stops.lon, city.lat[goals], city.lon[goals]).max() < 0.02
