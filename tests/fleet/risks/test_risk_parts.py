"""The attacks' parts, each against something independent."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import csr_array

import vtlib as vt
from vtlib.core.traces.tracks import new_track
from vtlib.fleet.risks import net, segments, stated
from vtlib.fleet.risks.candidates import best_point_km
from vtlib.fleet.risks.continuity import one_to_one
from vtlib.fleet.risks.homes import wins_clearly
from vtlib.fleet.risks.linking import MERGING_CHANCE, Links, clusters_of
from vtlib.fleet.risks.reports import ReportIndex
from vtlib.fleet.risks.sites import by_road_km


def test_the_smooth_path_is_the_gaussian_posterior_and_pseudonyms_stay_apart():
    rng, q = np.random.default_rng(0), 1e-5
    times = {"a": np.cumsum(rng.uniform(5, 90, 9)), "b": np.array([7.0]), "c": np.array([1.0, 30])}
    tracks = {k: new_track(t, *rng.normal(0, 0.01, (2, len(t)))) for k, t in times.items()}
    reports = ReportIndex.of(tracks, (0.0, 0.0))
    for p, time_s in enumerate(times.values()):
        s, t = (f.outer(time_s - time_s[0], time_s - time_s[0]) for f in (np.minimum, np.maximum))
        prior = 1e7 + 300 * q * s * t + q * s**2 * (3 * t - s) / 6
        own = reports.pseudonym == p
        expected = prior @ np.linalg.solve(prior + np.eye(len(s)), reports.xy_km[own])
        assert reports.smoothed(q)[0][own] == pytest.approx(expected, abs=1e-5)
    assert list(reports.before(np.array([0, 0, 2]), np.array([-1e9, 1e9, 29]))) == [0, 8, 10]


def test_the_network_learns_to_choose_among_the_valid_candidates_or_none():
    rng = np.random.default_rng(0)
    x, valid = rng.normal(size=(3000, 4, 1)).astype(np.float32), rng.random((3000, 4)) < 0.7
    utility = np.c_[np.where(valid, 2 * x[..., 0], -np.inf), np.zeros(3000)]
    answer = np.argmax(utility + rng.gumbel(size=utility.shape), axis=1)
    fitted = net.fit_choice(x, valid, np.where(answer == 4, -1, answer), rng)
    assert fitted(np.array([[-1.0], [0], [1]])) == pytest.approx([-2, 0, 2], abs=0.4)


def test_the_network_learns_known_odds():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (8000, 1)).astype(np.float32)
    yes = rng.random(8000) < 1 / (1 + np.exp(x[:, 0] ** 2 - 1))
    at = np.array([[-1.0], [0], [1.5]])
    assert net.fit_yes_or_no(x, yes, rng)(at) == pytest.approx([0, 1, -1.25], abs=0.3)


def test_competing_for_successors_gives_the_exact_chances_where_there_is_no_cycle():
    options = np.array([[0, 1], [1, 2], [1, 3], [3, 4]])
    odds = np.random.default_rng(0).lognormal(1, 1, options.shape)
    expected, total = np.zeros(odds.shape), 0
    for choice in itertools.product([None, 0, 1], repeat=4):
        taken = [(row, column) for row, column in enumerate(choice) if column is not None]
        if len({options[at] for at in taken}) == len(taken):
            total += (weight := np.prod([odds[at] for at in taken]))
            for at in taken:
                expected[at] += weight
    assert one_to_one(odds, options) == pytest.approx(expected / total)


def random_chances(rng, n, density):
    chance = np.triu(rng.random((n, n)) * (rng.random((n, n)) < density), 1)
    return chance + chance.T


@pytest.mark.parametrize("seed", range(5))
def test_clusters_are_those_of_merging_the_likeliest_pair_each_time(seed):
    chance = random_chances(np.random.default_rng(seed), 25, 0.2)
    clusters = [[i] for i in range(25)]

    def mean(pair):
        between = chance[np.ix_(*pair)]
        return between[between > 0].mean() if between.any() else 0

    while mean(pair := max(itertools.combinations(clusters, 2), key=mean)) > MERGING_CHANCE:
        clusters = [each for each in clusters if each not in pair] + [pair[0] + pair[1]]
    found = clusters_of(csr_array(chance))
    assert {frozenset(np.flatnonzero(found == c)) for c in found} == set(map(frozenset, clusters))


def test_a_group_holds_the_likeliest_chain_of_firm_links_or_a_direct_one():
    chance = random_chances(np.random.default_rng(0), 20, 0.25)
    firm = chance * (chance > 0.6)
    graph = nx.from_numpy_array(firm)
    links = Links(csr_array(chance), csr_array(firm), np.full(20, -1))
    for source, found in zip([3, 11], links.groups(np.array([3, 11]), 0.3).toarray(), strict=True):
        costs = nx.shortest_path_length(graph, source, weight=lambda a, b, _: -np.log(firm[a, b]))
        expected = np.maximum([np.exp(-costs.get(i, np.inf)) for i in range(20)], chance[source])
        assert found == pytest.approx(expected * (expected >= 0.3), rel=0.02)


def test_the_best_point_is_in_the_heavier_cluster_and_not_at_the_likeliest_point_or_the_mean():
    xy_km = np.array([[[0, 0], [1.95, 0], [2.05, 0], [2, 0.05], [2, -0.05]]], float)
    best = best_point_km(xy_km, np.array([[0.4, 0.15, 0.15, 0.15, 0.15]]), 0.2)
    assert best[0] == pytest.approx([2, 0], abs=0.01)


@pytest.mark.parametrize("back", [False, True])
def test_drives_are_networkxs(fleet, back):
    history, graph = fleet[0], nx.DiGraph()
    roads = history.roads
    graph.add_weighted_edges_from(zip(roads.tail, roads.head, roads.length_m / 1000, strict=True))
    ends, others = np.array([40, 3, 40]), np.tile(np.arange(roads.n_nodes), (3, 1))
    for end, found in zip(ends, by_road_km(history, ends, others, 0.8, back=back), strict=True):
        km = nx.single_source_dijkstra_path_length(graph.reverse() if back else graph, end)
        assert found == pytest.approx([min(km[node], 0.8) for node in others[0]], abs=1e-5)


def test_a_stays_stated_features_is_the_product_of_its_reports_probabilities(fleet):
    roads, rng = fleet[0].roads, np.random.default_rng(0)
    mechanism = vt.PaperLaplace(eps_per_km=5, range_km=0.4).fit(fleet[0])
    sent = np.array([mechanism.report(90, rng) for _ in range(12)])
    track = new_track(60.0 * np.arange(12), roads.lat[sent], roads.lon[sent])
    reports, nodes = ReportIndex.of({"p": track}, roads.centre), np.arange(roads.n_nodes)
    stay = segments.new_segments(
        segments.STAY, np.array([3]), np.array([10]), reports, 1.0, np.zeros(2)
    )
    found = stated.stated_features(mechanism, reports, stay, nodes[None])[0]

    km = roads.distance_km(nodes[:, None], nodes)
    matrix = np.exp(-mechanism.rate_per_km * km) * (km <= 0.4)
    chance = (matrix / matrix.sum(axis=1, keepdims=True))[:, sent]
    logs = np.log(chance / chance.max(axis=0) + stated.DOUBT)
    expected = np.c_[logs[:, 3:11].sum(axis=1), logs[:, 3], logs[:, 10]]
    assert found == pytest.approx(np.log1p(expected.max(axis=0) - expected), abs=1e-3)
    on_points = vt.Laplace(eps_per_km=5).fit(fleet[0])
    assert stated.stated_features(on_points, reports, stay, nodes[None]).shape[2] == 0


def test_neither_one_vehicle_nor_a_metre_chooses_the_attack_on_homes():
    assert not wins_clearly(np.r_[0.4, np.zeros(9)])
    assert not wins_clearly(np.r_[0.4, 0.4, 0.4, -0.4, -0.4, np.zeros(5)])
    assert not wins_clearly(np.full(10, 0.001))
    assert wins_clearly(np.r_[0.4, 0.4, np.zeros(8)])
