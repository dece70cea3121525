import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.cache import stream
from vtlib.core.roads.geo import haversine_km
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.stops import departures, home_of, stops_frame, stops_of, trip_ends
from vtlib.fleet.risks.events import untestable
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


def silent(before_m, silence_s, after_m):
    time_s = 20.0 * np.arange(len(before_m) + len(after_m))
    time_s[len(before_m) :] += silence_s
    return track(np.r_[before_m, after_m], time_s)


def test_a_silence_that_ends_where_it_began_is_a_stop():
    (stop,) = stops_of(silent(OUT, 3600, OUT + 1830))
    assert stop["end_s"] - stop["start_s"] == 3620


@pytest.mark.parametrize(
    ("standing_fixes", "silence_s", "wakes_after_m"),
    [(3, 400, 400), (3, 3600, 5000), (0, 3600, 400)],
)
def test_a_long_silence_after_an_arrival_is_a_stop_where_the_fixes_ended(
    standing_fixes, silence_s, wakes_after_m
):
    arrival = np.r_[OUT, np.full(standing_fixes, 1800)]
    fixes = silent(arrival, silence_s, OUT + 1800 + wakes_after_m)
    (stop,) = stops_of(fixes)
    assert stop["lon"] * DEGREE_M == pytest.approx(1800)
    assert 180 < stop["end_s"] - stop["start_s"] < silence_s
    starts, _ = departures(fixes, stops_of(fixes))
    assert starts["lon"] * DEGREE_M == pytest.approx([0, 1800])


@pytest.mark.parametrize(("silence_s", "further_m"), [(240, 800), (400, 400), (3600, 3200)])
def test_a_tunnel_or_an_unrecorded_drive_is_no_stop(silence_s, further_m):
    assert not len(stops_of(silent(OUT, silence_s, OUT + 1800 + further_m)))


def test_the_place_where_fixes_keep_resuming_is_no_home_if_no_stay_is_seen_there():
    drive = 200.0 * np.arange(20)
    days = track(np.tile(drive, 5), (20 * np.arange(20) + 86_400 * np.arange(5)[:, None]).ravel())
    assert home_of(days).share == 1 and not home_of(days).lived_in
    assert untestable({"a": days, "b": days}).keys() == {"home", "stop"}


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


def test_irregular_commuters_keep_looser_hours_and_still_show_their_homes(city):
    def driven(irregular):
        return list(commutes(city, 12, 3, stream(1, "fleet"), irregular=irregular))

    def first_hours(drives):
        days = pd.DataFrame([(d.vehicle, *divmod(d.times_s[0] / 3600, 24)) for d in drives])
        return days[(days[1] + 3) % 7 < 5].groupby([0, 1])[2].min()

    regular, irregular = first_hours(driven(False)), first_hours(driven(True))
    assert len(irregular) < len(regular) == 12 * 15
    assert irregular.groupby(level=0).std().mean() > 4 * regular.groupby(level=0).std().mean()

    fixes = vt.simulate_fleet(city, n_vehicles=12, commuters=True, irregular=True, seed=1)
    tracks = vt.match(fixes, city, on_ground=True).tracks.values()
    assert 0 < sum(np.diff(track["time_s"]).max() > 3600 for track in tracks) < 12  # Sleepers.
    starts = list({d.vehicle: d.edges[0] for d in driven(True)[::-1]}.values())[::-1]
    homes = [home_of(track) for track in tracks]
    found = [city.nearest(home.lat, home.lon) for home in homes]
    assert (city.distance_km(np.ravel(found), city.tail[starts]) < 0.1).mean() > 0.8
    assert all(home.lived_in for home in homes)
    with pytest.raises(vt.InputError, match="commuters"):
        vt.simulate_fleet(city, irregular=True)
