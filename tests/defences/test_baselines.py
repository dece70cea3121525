"""The baselines from the literature, each against its definition."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy import stats
from scipy.spatial import Delaunay

import vtlib as vt
from vtlib.algorithms.ragged import owners
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of
from vtlib.defences import graph_exponential


def fitted(spec, history):
    return vt.mechanisms_of(spec)[0].fit(history)


def points(trips):
    return trips.xy_km @ [1, 1j]


def dense(likelihood, slot, n_nodes):
    nodes, value = likelihood.at(slot)
    return np.bincount(nodes, value, n_nodes)


def test_clustering_repeats_until_the_vehicle_leaves_the_disc(fleet):
    history = fleet[0]
    reports = fitted("clustering(eps_per_km=8, radius_km=0.41)", history).obfuscate(history, 0)
    true, sent, centre, fresh = points(history), points(reports), 0, []
    for slot, step in enumerate(history.step):
        if not step or abs(true[slot] - centre) > 0.41:
            centre = true[slot]
            fresh.append(slot)
    assert np.flatnonzero(sent != np.roll(sent, 1)).tolist() == fresh
    assert stats.kstest(np.abs(sent - true)[fresh] * 8, stats.gamma(2).cdf).pvalue > 1e-3


def test_predictive_repeats_by_a_noisy_test_and_keeps_its_bound(fleet):
    history = fleet[0][np.tile(np.arange(len(fleet[0])), 8)]
    mechanism = fitted("predictive(eps_per_km=8, threshold_km=0.4, test_eps_per_km=3)", history)
    reports = mechanism.obfuscate(history, 0)
    true, sent, later = points(history), points(reports), history.step > 0
    last, test = np.roll(sent, 1), stats.laplace(0.4, 1 / 3)
    chance, repeats = test.sf(np.abs(true - last))[later], (sent == last)[later]
    for part in np.array_split(np.argsort(chance), 5):
        assert repeats[part].mean() == pytest.approx(chance[part].mean(), abs=0.02)
    assert stats.kstest(np.abs(sent - true)[sent != last] * 8, stats.gamma(2).cdf).pvalue > 1e-3

    likelihood, nodes = mechanism.likelihood(reports[0]), history.roads.xy_km @ [1, 1j]
    apart_km, eps = np.abs(nodes[:, None] - nodes), mechanism.guarantee().eps_per_km
    for slot in range(1, history.lengths[0]):
        passes = test.sf(np.abs(nodes - last[slot]))
        fresh = (1 - passes) * np.exp(-8 * np.abs(nodes - sent[slot]))
        expected = passes if sent[slot] == last[slot] else fresh
        assert dense(likelihood, slot, len(nodes)) == pytest.approx(expected, rel=1e-4, abs=1e-9)
        assert (np.log(expected[:, None] / expected) <= eps * apart_km + 1e-9).all()


def test_graph_exponential_follows_road_distance_and_keeps_its_bound(fleet, monkeypatch):
    history, roads = fleet[0], fleet[0].roads
    graph, n = nx.MultiGraph(), roads.n_nodes
    graph.add_weighted_edges_from(zip(roads.tail, roads.head, roads.length_m / 1000, strict=True))
    road_km = nx.floyd_warshall_numpy(graph, range(n))
    matrix = np.exp(-12 * road_km / 2)
    matrix /= matrix.sum(axis=1, keepdims=True)
    assert vt.check_geo_ind(matrix, road_km, eps_per_km=12).holds
    mechanism = fitted("graph-exponential(eps_per_km=12)", history)
    likelihood = mechanism.likelihood(vt.Trips.from_nodes(roads, [np.arange(n)]))
    found = np.transpose([dense(likelihood, report, n) for report in range(n)])
    assert found == pytest.approx(matrix, rel=1e-3, abs=1e-6)

    monkeypatch.setattr(graph_exponential, "REACH", 3)  # Most draws then go beyond it.
    drawn = mechanism.obfuscate(vt.Trips.from_nodes(roads, [[100] * 20_000]), 0).node
    group = np.where(matrix[100] > 1e-3, np.arange(n), n)
    seen, expected = np.bincount(group[drawn], minlength=n + 1), np.bincount(group, matrix[100])
    assert stats.chisquare(seen[expected > 0], 20_000 * expected[expected > 0]).pvalue > 1e-3


def test_delta_set_hides_among_the_fewest_likely_nodes(fleet):
    history, trip, rng = fleet[0], fleet[1][0], np.random.default_rng(0)
    mechanism = fitted("delta-set(eps_per_km=12, delta=0.05)", history)
    reports, xy_km, moves = mechanism.obfuscate(trip, 0), history.roads.xy_km, moves_of(history)
    n, likelihood = len(xy_km), mechanism.likelihood(reports)
    onward = np.zeros((n, n))
    onward[owners(moves.offsets), moves.node] = moves.probability
    prediction, step = prior_of(history), mechanism._first
    for slot, point in enumerate(reports.xy_km[:5]):
        held = np.sort(prediction[step.nodes])
        assert held[1:].sum() < 0.95 <= held.sum() + 1e-4
        assert held[0] >= 0.999 * np.delete(prediction, step.nodes).max()
        row = dense(likelihood, slot, n)
        assert row[step.nodes].max() / row[step.nodes].min() <= np.exp(12) * 1.001
        prediction = (prediction * row) @ onward / (prediction @ row)
        step = step.after(point)

    # The noise's density is exp(-ε·norm): its norm is Gamma(2), and a cone's share is its area.
    members = xy_km[step.nodes]
    hull = Delaunay(np.array([a - b for a, b in itertools.permutations(members, 2)]))
    outside = np.setdiff1d(np.arange(n), step.nodes)[0]
    nearest = members[np.argmin(np.hypot(*(members - xy_km[outside]).T))]
    noise_km = np.array([step.draw(outside, rng) for _ in range(3000)]) - nearest
    for norm in 0.08, 0.2, 0.4:
        inside = hull.find_simplex(noise_km / norm) >= 0
        assert inside.mean() == pytest.approx(stats.gamma(2).cdf(12 * norm), abs=0.03)
    box = rng.uniform(hull.min_bound, hull.max_bound, (20_000, 2))
    cones = [
        np.histogram(np.angle(z @ [1, 1j]), 8, (-np.pi, np.pi))[0] / len(z)
        for z in (noise_km, box[hull.find_simplex(box) >= 0])
    ]
    assert cones[0] == pytest.approx(cones[1], abs=0.025)


@pytest.mark.parametrize(
    ("spec", "status", "word"),
    [
        ("clustering(eps_per_km=10)", "violated", "repeat proves"),
        ("predictive(eps_per_km=10)", "proved", "10 more"),
        ("graph-exponential(eps_per_km=15)", "proved", "road distance only"),
        ("delta-set(eps_per_km=12)", "unknown", "unitless"),
    ],
)
def test_each_states_its_guarantee_and_meets_a_calibrated_attacker(fleet, spec, status, word):
    results = vt.evaluate(fleet[0], fleet[1][:10], spec, ["report", "smoother"], seed=0)
    naive, knowing = (row for _, row in results.iterrows())
    assert knowing["guarantee"] == status and word in knowing["guarantee_reason"]
    assert knowing["attack_fit"] == "ok" and knowing["eie_km"] < 0.75 * naive["eie_km"]
