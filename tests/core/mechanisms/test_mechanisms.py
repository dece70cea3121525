from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2, chi2_contingency

import vtlib as vt
from vtlib.core.mechanisms.laplace import planar_laplace
from vtlib.core.mechanisms.likelihood import BLUR_KM, around
from vtlib.core.models.prior import prior_of
from vtlib.core.models.service import Service
from vtlib.core.roads.geo import haversine_km, to_plane_km

EXACT = ["laplace", "paper-laplace", "lp", "remapped-laplace", "decoy"]
MECHANISMS = [*EXACT, *(f"{base}+transprotect" for base in EXACT[:3])]


def fitted(name, history, eps_per_km=6):
    return vt.mechanisms_of(name, eps_per_km, defaults={"steps": 20})[0].fit(history)


def full_matrix(mechanism, earlier=()):
    """Every report's likelihood row, as (true, reported), after the same earlier reports."""
    n = mechanism.roads.n_nodes
    reports = vt.Trips.from_nodes(mechanism.roads, [[*earlier, y] for y in range(n)])
    likelihood, matrix = mechanism.likelihood(reports), np.zeros((n, n))
    for y in range(n):
        nodes, value = likelihood.at(reports.offsets[y + 1] - 1)
        matrix[nodes, y] = value
    return matrix


def assert_drawn_from(draws, probability):
    expected, seen = len(draws) * probability, np.bincount(draws, minlength=len(probability))
    common = expected > 10
    expected = np.r_[expected[common], len(draws) - expected[common].sum() + 1]
    seen = np.r_[seen[common], seen[~common].sum() + 1]
    assert chi2.sf(((seen - expected) ** 2 / expected).sum(), common.sum()) > 1e-4


@pytest.mark.parametrize("place", [(0, 10), (37.77, -122.43), (-60, -45), (-17, 179.9999)])
def test_planar_laplace_shifts_two_over_epsilon_and_equally_every_way(place):
    start = np.full((2, 100_000), np.array(place)[:, None])
    lat, lon = planar_laplace(*start, 5, np.random.default_rng(0))
    assert np.abs(lon).max() <= 180
    assert haversine_km(*place, lat, lon).mean() == pytest.approx(2 / 5, rel=0.01)
    xy_km = to_plane_km(place, lat, lon)
    assert xy_km.mean(axis=0) == pytest.approx(0, abs=0.004)
    assert np.cov(xy_km.T) == pytest.approx(np.eye(2) * 3 / 5**2, abs=0.003)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("true", [0, 90])
def test_likelihoods_match_sampled_frequencies(fleet, name, true):
    mechanism = fitted(name, fleet[0])
    row = full_matrix(mechanism)[true]
    assert row.sum() == pytest.approx(1, abs=2e-3)
    trips = vt.Trips.from_nodes(mechanism.roads, [[true]] * 30_000)
    assert_drawn_from(mechanism.obfuscate(trips, 0).node, row)


@pytest.mark.parametrize("name", MECHANISMS)
def test_one_report_at_a_time_is_distributed_as_a_batch(fleet, name):
    mechanism, nodes = fitted(name, fleet[0]), fleet[1][0].node[:3]
    rng, n = np.random.default_rng(0), mechanism.roads.n_nodes
    singly = [list(map(mechanism.start(rng), nodes.tolist()))[-1] for _ in range(500)]
    batch = mechanism.obfuscate(vt.Trips.from_nodes(mechanism.roads, [nodes] * 5000), rng).node
    counts = np.array([np.bincount(draws, minlength=n) for draws in (singly, batch[2::3])])
    common = counts.sum(axis=0) > 60
    assert chi2_contingency(np.c_[counts[:, common], counts[:, ~common].sum(1) + 1]).pvalue > 1e-4


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_seed_repeats_and_no_seed_does_not(fleet, name):
    mechanism, trips = fitted(name, fleet[0]), fleet[1][:8]
    draws = [mechanism.obfuscate(trips, seed).node.tolist() for seed in (1, 1, None, None)]
    assert draws[0] == draws[1] and draws[2] != draws[3]


@pytest.mark.parametrize("eps", [0, -1, np.nan, np.inf, "5", True, None])
@pytest.mark.parametrize("name", MECHANISMS)
def test_epsilon_is_checked_on_construction(name, eps):
    with pytest.raises(vt.InputError, match="eps_per_km"):
        vt.mechanisms_of(name, [eps])


def distances(roads):
    return roads.distance_km(np.arange(roads.n_nodes)[:, None], np.arange(roads.n_nodes))


@pytest.mark.parametrize("name", ["laplace", "remapped-laplace"])
def test_a_proved_guarantee_holds_for_every_inequality(fleet, name):
    mechanism = fitted(name, fleet[0], 2)  # At this ε no row of so small a city is cut short.
    matrix = full_matrix(mechanism)
    matrix /= matrix.sum(axis=1, keepdims=True)
    assert mechanism.guarantee()[:2] == ("proved", 2)
    assert vt.check_geo_ind(matrix, distances(mechanism.roads), eps_per_km=2.01).holds


@pytest.mark.parametrize("name", ["paper-laplace", "lp"])
def test_a_violated_guarantee_has_a_true_witness(fleet, name):
    mechanism = fitted(name, fleet[0])
    status, _, reason = mechanism.guarantee()
    can, report, cannot = (int(part.split()[0].strip(",")) for part in reason.split("node ")[1:])
    matrix = full_matrix(mechanism)
    assert status == "violated" and matrix[can, report] > 0 and matrix[cannot, report] == 0


def test_lp_tiles_cover_the_network_once_and_each_keeps_geo_ind(fleet):
    mechanism = fitted("lp", fleet[0])
    assert sorted(np.concatenate(mechanism.tiles)) == list(range(mechanism.roads.n_nodes))
    for tile, nodes in enumerate(mechanism.tiles):
        apart_km = distances(mechanism.roads)[np.ix_(nodes, nodes)]
        assert vt.check_geo_ind(mechanism.matrix(tile), apart_km, eps_per_km=6).holds


def test_an_lp_on_one_tile_is_checked():
    roads = vt.simulate_city(blocks=5, seed=0)
    history = vt.Trips.from_nodes(roads, [[0, 1, 2], [7, 8, 9], [20, 21]])
    assert vt.LP(eps_per_km=5).fit(history).guarantee().status == "checked"


def test_the_remap_is_the_least_posterior_loss_of_all_nodes(fleet):
    history = fleet[0]
    nodes = np.arange(history.roads.n_nodes)
    joint = prior_of(history)[:, None] * full_matrix(fitted("laplace", history))
    expected = joint.T @ Service.of(history).loss_km(nodes[:, None], nodes)
    chosen = expected[nodes, fitted("remapped-laplace", history).remap]
    assert chosen == pytest.approx(expected.min(axis=1), rel=2e-3)


def test_decoy_keeps_geo_ind_given_earlier_reports(fleet):
    mechanism, earlier = fitted("decoy", fleet[0], 3), fleet[1][0].node[:3].tolist()
    matrix = full_matrix(mechanism, earlier)
    assert not np.allclose(matrix, full_matrix(mechanism))
    assert matrix.sum(axis=1) == pytest.approx(1, abs=1e-5)
    matrix /= matrix.sum(axis=1, keepdims=True)
    assert vt.check_geo_ind(matrix, distances(mechanism.roads), eps_per_km=3.001).holds
    assert not vt.check_geo_ind(matrix, distances(mechanism.roads), eps_per_km=1).holds


def test_decoy_draws_later_reports_as_its_likelihood_says(fleet):
    mechanism, nodes = fitted("decoy", fleet[0], 20), fleet[1][0].node[:2]
    trips = vt.Trips.from_nodes(mechanism.roads, [nodes] * 40_000)
    first, second = mechanism.obfuscate(trips, 0).node.reshape(-1, 2).T
    usual = np.bincount(first).argmax()
    assert_drawn_from(second[first == usual], full_matrix(mechanism, [usual])[nodes[1]])


def test_less_often_repeats_its_last_report(fleet):
    mechanism = vt.LessOften(every=3).fit(fleet[0])
    trips = vt.Trips.from_nodes(mechanism.roads, [[1, 2, 3, 4, 5], [6, 7]])
    assert mechanism.obfuscate(trips).node.tolist() == [1, 1, 1, 4, 4, 6, 6]
    assert list(map(mechanism.start(), [1, 2, 3, 4, 5])) == [1, 1, 1, 4, 4]


class OnlyDraws(vt.Mechanism):
    def report(self, node, rng):
        near = self.roads.distance_km(node, np.arange(self.roads.n_nodes)) <= 0.3
        return rng.choice(np.flatnonzero(near))


def test_the_likelihood_of_a_class_that_only_draws_is_estimated(fleet):
    mechanism = OnlyDraws().fit(fleet[0])
    expected = distances(mechanism.roads) <= 0.3
    expected = expected / expected.sum(axis=1, keepdims=True)
    assert not mechanism.likelihood(fleet[1]).exact
    assert np.abs(full_matrix(mechanism) - expected).sum(axis=1).mean() / 2 < 0.12
    assert mechanism.guarantee().status == "unknown"


def test_a_subclass_that_draws_otherwise_inherits_no_claim(fleet):
    class Honest(vt.Laplace):
        def report(self, node, rng):
            return node

    mechanism = Honest(eps_per_km=5).fit(fleet[0])
    assert (mechanism.obfuscate(fleet[1], 0).node == fleet[1].node).all()
    assert mechanism.guarantee().status == "unknown"


@pytest.mark.parametrize("radius_km", [0.05, 0.4, 9])
def test_rows_by_distance_equal_brute_force(fleet, radius_km):
    targets, rng = fleet[1][:5], np.random.default_rng(0)
    reports = targets.with_positions(targets.xy_km + rng.normal(0, 0.1, targets.xy_km.shape))
    reports = replace(reports, sent_mask=rng.random(targets.n_slots) < 0.8)
    rows = around(reports, radius_km, lambda km: np.exp(-3 * km), exact=True)
    for slot, point in enumerate(reports.xy_km):
        km, (nodes, values) = np.hypot(*(reports.roads.xy_km - point).T), rows.at(slot)
        reached = (km <= radius_km + 5 * BLUR_KM) & reports.sent[slot]
        assert nodes.tolist() == np.flatnonzero(reached).tolist()
        assert values == pytest.approx(np.exp(-3 * km[nodes]), rel=1e-5)
