"""`probe`, `departures` and their parts, against plain statements of their rules."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vtlib as vt
from vtlib.core.roads.geo import from_plane_km, haversine_km, to_plane_km
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.stops import stops_of
from vtlib.defences.departures import Departures
from vtlib.defences.pieces import cut_pieces
from vtlib.defences.probe import AROUND_STAY_S, Probe
from vtlib.defences.public_cells import PublicCells
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.protect.deploy import on_evenly_cut_roads

pytestmark = pytest.mark.filterwarnings("ignore::vtlib.AuditWarning")


@pytest.fixture(scope="module")
def commuters(city):
    fixes = vt.simulate_fleet(city, n_vehicles=24, commuters=True, weeks=1, seed=2)
    return vt.match(fixes, city, on_ground=True)


def sent_for(mechanism, history, fixes, seed=0, **gates):
    return as_sent(mechanism, **gates).fit(history).begin(seed)(fixes, np.inf)


def drive(roads, waypoints, gap_s=10):
    """Fixes along straight lines between rows of time, east and north."""
    at_s, *axes = np.transpose(waypoints)
    time_s = np.arange(at_s[0], at_s[-1], gap_s)
    xy_km = np.transpose([np.interp(time_s, at_s, axis) for axis in axes])
    rows = np.arange(len(time_s))
    return Batch(time_s, *from_plane_km(roads.centre, xy_km), 0 * rows, rows)


@pytest.mark.parametrize("cell_nodes", [1, 7, 24, 98, 99, 1000])
def test_cells_are_boxes_that_keep_enough_junctions_and_cannot_be_halved(city, cell_nodes):
    cells = PublicCells.cut(city, cell_nodes)
    cell = cells.of(city.lat, city.lon)
    counts = np.bincount(cell)
    assert len(counts) == len(cells)
    assert min(cell_nodes, city.n_nodes) <= counts.min() and counts.max() < 2 * cell_nodes
    assert cells.of(*cells.middles.T).tolist() == list(range(len(cells)))
    xy_km = to_plane_km(cells.centre, city.lat, city.lon)
    for own in (xy_km[cell == number] for number in range(len(cells))):
        in_box = ((xy_km >= own.min(axis=0)) & (xy_km <= own.max(axis=0))).all(axis=1)
        assert in_box.sum() == len(own)


def test_cells_do_not_depend_on_the_nodes_that_matching_adds(city, commuters):
    partly = replace(commuters, roads=city, node=city.snap(commuters.xy_km))
    for roads in commuters.roads, on_evenly_cut_roads(partly).roads:
        assert roads.n_nodes > city.n_nodes
        np.testing.assert_array_equal(*(PublicCells.cut(x, 12).middles for x in (roads, city)))


def test_a_logger_that_wakes_does_so_anywhere_in_the_cycle_of_pieces():
    time_s = (4000 * np.arange(2000)[:, None] + np.arange(0, 300, 20.0)).ravel()
    opened_s, _ = cut_pieces(time_s, 120, 120, {}, np.random.default_rng(0))
    phase = (time_s - opened_s)[::15] / 240
    assert stats.kstest(phase, "uniform").pvalue > 0.01


@pytest.mark.parametrize("min_vehicles", [0, 12])
def test_probe_sends_true_fixes_of_busy_roads_and_none_from_the_cell_of_a_stay(
    commuters, min_vehicles
):
    probe, roads = Probe(cell_nodes=12, min_vehicles=min_vehicles), commuters.roads
    cells, n_sent = probe.fit(commuters).cells, 0
    users = commuters.to_frame().groupby("node")["vehicle"].nunique()
    for track in commuters.tracks.values():
        sent = sent_for(probe, commuters, Batch.of_track(track))
        true, n_sent = track[sent.source], n_sent + len(sent)
        assert (true["lat"] == sent.lat).all() and (true["lon"] == sent.lon).all()
        n_users = users.reindex(roads.nearest(sent.lat, sent.lon), fill_value=0)
        assert (n_users >= min_vehicles).all()
        for stop in stops_of(track):
            near = true["time_s"] > stop["start_s"] - AROUND_STAY_S + 60
            near &= true["time_s"] < stop["end_s"] + AROUND_STAY_S - 60
            home_cell = cells.of(stop["lat"][None], stop["lon"][None])
            assert home_cell not in cells.of(sent.lat, sent.lon)[near]
    assert n_sent > commuters.n_slots / 20


def round_the_town(city, hours):
    corners = 0.6 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]] * 8 * hours)
    return drive(city, np.c_[120 * np.arange(len(corners)), corners])


def test_pieces_are_short_apart_and_shifted_uniformly_on_the_shared_clock(city, commuters):
    fixes = round_the_town(city, hours=60)
    sent = sent_for(Probe(cell_nodes=12, min_vehicles=0), commuters, fixes)
    rows = pd.DataFrame({"true_s": fixes.time_s[sent.source], "piece": sent.piece})
    rows["shift_s"] = sent.time_s - rows["true_s"]
    pieces = rows.groupby("piece", sort=False)
    first_s, last_s = (pieces["true_s"].agg(end).to_numpy() for end in ("min", "max"))
    assert (last_s - first_s).max() == 120 and (first_s[1:] - last_s[:-1]).min() == 120
    assert (pieces["shift_s"].nunique() == 1).all() and pieces.size().min() >= 2
    counts = pieces["shift_s"].first().value_counts()
    assert sorted(counts.index) == list(range(-300, 301, 20))
    assert stats.chisquare(counts).pvalue > 0.01
    assert (last_s - first_s).sum() / fixes.time_s[-1] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("ending", ["the record ends", "it sleeps", "it stands"])
def test_leaving_the_last_cell_for_a_moment_does_not_release_it(city, commuters, ending):
    route = [[0, -0.8, -0.8], [300, 0.8, -0.8], [500, 0.8, 0.8], [700, -0.8, 0.8], [900, 0.7, 0.7]]
    onward = [[1100, 0.7, 0.7], [1400, -0.8, 0.8], [4000, -0.8, 0.8]]
    fixes = drive(city, route + onward * (ending != "the record ends"))
    if ending == "it sleeps":
        fixes = fixes[(fixes.time_s <= 900) | (fixes.time_s >= 1300)]
    probe = Probe(cell_nodes=40, min_vehicles=0, piece_s=1000, gap_s=1).fit(commuters)
    sent = sent_for(probe, commuters, fixes)
    ends = probe.cells.of(*from_plane_km(city.centre, np.array([[-0.8, -0.8], [0.7, 0.7]])))
    assert len(sent) > 5 and not np.isin(probe.cells.of(sent.lat, sent.lon), ends).any()


def test_simulated_trips_make_no_road_busy(commuters):
    few = commuters[np.isin(commuters.vehicle, np.unique(commuters.vehicle)[:6])]
    [chain] = vt.mechanisms_of("probe(cell_nodes=12)+remapped-laplace", 5)
    assert not len(sent_for(chain, few, round_the_town(few.roads, hours=3)))


@pytest.mark.parametrize("send_parked", [False, True])
def test_departures_are_those_of_the_stops_that_a_whole_track_shows(commuters, send_parked):
    departures = Departures(cell_nodes=12).fit(commuters)
    for track in commuters.tracks.values():
        sent = sent_for(departures, commuters, Batch.of_track(track), send_parked=send_parked)
        stops = stops_of(track)
        lat, lon = (np.r_[track[axis][0], stops[axis]] for axis in ("lat", "lon"))
        left = np.flatnonzero(haversine_km(lat[:-1], lon[:-1], lat[1:], lon[1:]) > 0.45)
        assert len(left) <= len(sent) <= len(stops)
        left_s = np.r_[track["time_s"][0], stops["end_s"]][left]
        assert (np.abs(sent.time_s[:, None] - left_s).min(axis=0) <= 900).all()
        assert (sent.time_s % 900 == 0).all() and (np.diff(sent.time_s) > 0).all()
        assert set(sent.lat) <= set(departures.cells.middles[:, 0])


def test_the_parking_rule_does_not_hide_a_short_stay(city, commuters):
    route = [[0, -0.8, -0.8], [200, 0.8, -0.8], [400, 0.8, -0.8], [600, 0.8, 0.8]]
    sent = sent_for(Departures(cell_nodes=40), commuters, drive(city, route))
    assert sent.time_s.tolist() == [0, 900] and sent.lon[0] < sent.lon[1]


def test_a_home_on_a_border_always_gives_one_cell_and_a_stray_fix_no_departure(city, commuters):
    departures, route = Departures(cell_nodes=90, pseudonym_days=2).fit(commuters), []
    across = np.eye(2)[departures.cells.axis[0]]
    for day in range(6):
        home_km, start_s = 0.12 * (-1) ** day * across, 86_400 * day
        route += [[start_s + s, *home_km] for s in (0, 3000)]
        route += [[start_s + 3200, 0.8, 0.8], [start_s + 86_200, 0.8, 0.8]]
    fixes = drive(city, route, gap_s=40)
    assert len(set(departures.cells.of(fixes.lat, fixes.lon)[::2160])) == 2
    fixes.lat[30::2160] += 0.005
    sent = sent_for(departures, commuters, fixes)
    assert len(sent) == 11 and len(set(sent.lat[::2])) == 1
    assert sent.pseudonym_codes().tolist() == [0] * 4 + [1] * 4 + [2] * 3


def test_a_logger_that_wakes_down_the_road_departs_from_where_it_slept(city, commuters):
    route = [[0, -0.8, -0.8], [200, 0.8, -0.8], [9000, 0.8, -0.8], [9300, 0.8, 0.8]]
    fixes, departures = drive(city, route), Departures(cell_nodes=40).fit(commuters)
    sent = sent_for(departures, commuters, fixes[(fixes.time_s <= 200) | (fixes.time_s > 9220)])
    stayed = departures.cells.of(fixes.lat, fixes.lon)[[0, 20]]
    assert departures.cells.of(sent.lat, sent.lon).tolist() == stayed.tolist()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("laplace+probe", "cannot follow laplace"),
        ("cell+split+departures", "cannot follow cell"),
        ("probe+departures", "cannot follow probe"),
        ("probe(min_vehicles=2)", "single vehicles"),
        ("probe(gap_s=0)", "gap_s must be"),
        ("departures(cell_nodes=0)", "cell_nodes must be"),
    ],
)
def test_what_would_hide_nothing_is_refused(spec, message):
    with pytest.raises(vt.InputError, match=message):
        vt.mechanisms_of(spec, 5)
