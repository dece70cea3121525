"""The attacks that know the code of `probe` and `departures`."""

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import csr_array

import vtlib as vt
from vtlib.core.roads.geo import from_plane_km
from vtlib.core.traces.tracks import new_track
from vtlib.defences.departures import Departures
from vtlib.defences.probe import Probe
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.risks.catchments import DETOURS_S, IN_OWN_CELL, UNSENT_S, catchments
from vtlib.fleet.risks.cell_homes import CellHomeAttack, densest_km, has_unique_pair
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import Links
from vtlib.fleet.risks.reports import apart_km


@pytest.fixture(scope="module")
def commuters():
    city = vt.simulate_city(blocks=20, seed=4)
    fixes = vt.simulate_fleet(city, n_vehicles=70, commuters=True, weeks=1, seed=4)
    trips = vt.match(fixes, city, on_ground=True)
    return trips.split(len(trips) // 3, seed=0)


def sent_by(mechanism, trips, history):
    fitted = as_sent(mechanism)._fitted(history, 0, None)
    rng = np.random.default_rng(0)
    return fitted.mechanism, LabelledReports.of(fitted, history, trips.tracks, rng)


@pytest.mark.parametrize("arriving", [False, True])
def test_catchments_are_those_of_networkx_s_quickest_routes(fleet, arriving):
    probe = Probe(cell_nodes=20, min_vehicles=0).fit(fleet[0])
    roads, graph = probe.roads, nx.DiGraph()
    cell, rng = probe.cells.of(roads.lat, roads.lon), np.random.default_rng(0)
    graph.add_weighted_edges_from(zip(roads.tail, roads.head, roads.time_s, strict=True))
    graph = graph.reverse() if arriving else graph
    homes, outer = rng.integers(roads.n_nodes, size=6), rng.integers(roads.n_nodes, size=80)
    inner = roads.snap(roads.xy_km[outer] + rng.normal(0, 0.2, (80, 2)))
    ends = (inner, outer) if arriving else (outer, inner)
    offsets, piece, fit = catchments(probe, homes, *ends, arriving=arriving)
    for i, home in enumerate(homes):
        time_s, routes = nx.single_source_dijkstra(graph, home)
        expected = {}
        for number, (a, b) in enumerate(zip(outer, inner, strict=True)):
            legs = nx.utils.pairwise(routes[a])
            unsent_s = sum(graph[u][v]["weight"] for u, v in legs if cell[v] != cell[home])
            detour_s = time_s[a] + nx.dijkstra_path_length(graph, a, b) - time_s[b]
            if cell[a] == cell[home]:
                expected[number] = IN_OWN_CELL
            elif detour_s <= DETOURS_S[-1] and unsent_s <= UNSENT_S[-1]:
                expected[number] = len(DETOURS_S) * np.digitize(unsent_s, UNSENT_S)
                expected[number] += np.digitize(detour_s, DETOURS_S)
        own = slice(*offsets[i : i + 2])
        assert dict(zip(piece[own], fit[own], strict=True)) == expected and len(expected) > 10


def test_linked_pieces_give_away_more_than_the_cell(commuters):
    history, targets = commuters
    probe, training = sent_by(Probe(cell_nodes=25, min_vehicles=0), history, history)
    truth = sent_by(probe, targets, history)[1]
    attack, vehicles = CellHomeAttack(probe, training, 0.2), list(truth.homes_km)
    true_km = np.array(list(truth.homes_km.values()))
    same = csr_array((truth.vehicle[:, None] == truth.vehicle).astype(float))
    links = Links(same, same, np.full(len(truth.vehicle), -1))
    found_km, too_soon_km = attack.find(truth.reports, links, truth.vehicle, vehicles, [np.inf, 0])
    told = np.mean(apart_km(attack.told_the_cell_km(true_km), true_km) <= 0.2)
    assert np.mean(apart_km(found_km, true_km) <= 0.2) > told + 0.1
    assert np.isnan(too_soon_km).all()


def test_departures_give_away_the_homes_cell_with_no_linking_and_each_day_s_return(commuters):
    history, targets = commuters
    departures, training = sent_by(Departures(cell_nodes=25), history, history)
    truth = sent_by(departures, targets, history)[1]
    reports, vehicles = truth.reports, list(truth.homes_km)
    attack, links = CellHomeAttack(departures, training, 0.2), Links.none(len(truth.vehicle))
    (found_km,) = attack.find(reports, links, truth.vehicle, vehicles, [np.inf])
    told_km = attack.told_the_cell_km(np.array(list(truth.homes_km.values())))
    assert np.mean(apart_km(found_km, told_km) < 1e-6) > 0.8
    np.testing.assert_array_equal(reports.xy_km[reports.lasts], reports.xy_km[reports.firsts])
    driven_km = sum(truth.odometer_km(vehicle)[-1] for vehicle in range(len(truth.tracks)))
    assert truth.driven_km.sum() > 0.9 * driven_km


def test_an_audit_counts_the_attack_that_knows_the_cells(city):
    fixes = vt.simulate_fleet(city, n_vehicles=24, commuters=True, weeks=1, seed=0)
    split = vt.match(fixes, city, on_ground=True).split(120, seed=0)
    (home,) = vt.risks(*split, "departures(cell_nodes=6)", "home", seed=0).itertuples()
    assert home.share >= home.told_cell - 0.15 > 0.4 and home.unique_pairs > 0.5


def test_the_best_guess_may_lie_between_two_points():
    xy_km = np.array([[0, 0], [0.35, 0], [2, 2]])
    assert densest_km(xy_km, np.array([1, 1, 1.5]), 0.2).tolist() == [0.175, 0]
    assert densest_km(xy_km, np.array([1, 1, 2.5]), 0.2).tolist() == [2, 2]


def test_a_pair_of_cells_is_unique_unless_another_driver_has_it_the_same_way_round(fleet):
    departures = Departures(cell_nodes=40).fit(fleet[0])
    corners_km = 0.7 * np.array([[-1, -1], [1, -1], [1, 1]])

    def day(home, work):
        xy_km = corners_km[[home] * 80 + [work] * 50]
        return new_track(600.0 * np.arange(130), *from_plane_km(fleet[0].roads.centre, xy_km))

    tracks = [day(0, 1), day(0, 1), day(1, 0), day(0, 2)]
    assert has_unique_pair(departures, tracks).tolist() == [False, False, True, True]
