import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from vtlib.algorithms.geoind import check_geo_ind
from vtlib.algorithms.lp import solver as lp_solver
from vtlib.algorithms.lp.certificate import Pairs, dual_bound, repair
from vtlib.algorithms.lp.solver import CERTIFIED_GAP, MAX_LOCATIONS, MAX_RATIO, solve_lp
from vtlib.errors import InputError


def problem(n, seed, width_km=0.6):
    """Return loss, distance and prior for random points with a travel-cost loss."""
    rng = np.random.default_rng(seed)
    points = rng.random((n, 2)) * width_km
    travel = cdist(points, rng.normal(size=(30, 2)), "cityblock")
    return cdist(travel, travel, "cityblock") / 30, cdist(points, points), rng.dirichlet([0.5] * n)


def plain_optimum(loss, distance, prior, eps, gamma=math.inf):
    """Write out every inequality, uncapped, and hand them to SciPy."""
    n = len(prior)
    rows = []
    for i, j, k in itertools.product(range(n), repeat=3):
        if i != j and distance[i, j] <= gamma:
            row = np.zeros((n, n))
            row[i, k], row[j, k] = 1, -math.exp(eps * distance[i, j])
            rows.append(row.ravel())
    cost = (prior[:, None] * loss).ravel()
    return linprog(cost, rows, np.zeros(len(rows)), np.kron(np.eye(n), np.ones(n)), np.ones(n)).fun


def all_pairs(distance, eps):
    high, low = np.divmod(np.arange(distance.size), len(distance))
    return Pairs(high, low, np.exp(-eps * distance).ravel() * (high != low))


def assert_feasible(matrix, distance, eps, gamma=math.inf):
    np.testing.assert_allclose(matrix.sum(axis=1), 1, rtol=1e-12)
    assert check_geo_ind(matrix, distance, eps_per_km=eps, gamma_km=gamma).holds


@pytest.mark.parametrize("gamma", [0.3, math.inf])
@pytest.mark.parametrize("eps", [0.5, 5, 15])
@pytest.mark.parametrize("n", [5, 12])
def test_optimum_equals_the_plain_lp(n, eps, gamma):
    loss, distance, prior = problem(n, seed=n)
    solution = solve_lp(loss, distance, prior, eps_per_km=eps, gamma_km=gamma)
    optimum = plain_optimum(loss, distance, prior, eps, gamma)
    assert solution.method == "interior-point"
    assert solution.loss_km == pytest.approx(optimum, rel=1e-5)
    assert solution.loss_km == pytest.approx(prior @ (solution.matrix * loss).sum(axis=1))
    assert_feasible(solution.matrix, distance, eps, gamma)


@pytest.mark.parametrize("eps", [2, 10])
def test_optimum_equals_qif(eps):
    qif = pytest.importorskip("qif")
    loss, distance, prior = problem(12, seed=1)
    theirs = qif.mechanism.d_privacy.min_loss_given_d(
        prior, 12, lambda i, j: eps * distance[i, j], lambda i, k: loss[i, k]
    )
    ours = solve_lp(loss, distance, prior, eps_per_km=eps)
    assert ours.loss_km == pytest.approx(prior @ (theirs * loss).sum(axis=1), rel=1e-4)


@pytest.mark.parametrize(("km", "odds"), [(0.2, math.e), (500, MAX_RATIO)])
def test_two_locations_give_randomised_response(km, odds):
    distance = km * (1 - np.eye(2))
    solution = solve_lp(distance, distance, [3, 3], eps_per_km=5)
    np.testing.assert_allclose(solution.matrix, np.where(distance, 1, odds) / (1 + odds), rtol=1e-6)
    assert solution.loss_km == pytest.approx(km / (1 + odds))


def test_one_location():
    solution = solve_lp([[0]], [[0]], [1], eps_per_km=5)
    assert (solution.matrix.tolist(), solution.loss_km, solution.gap) == ([[1]], 0, 0)


def test_coincident_locations_share_a_row_but_stay_distinct_reports():
    loss, distance, prior = problem(7, seed=2)
    same = [0, 1, 2, 3, 4, 0, 0]
    distance = distance[np.ix_(same, same)]
    solution = solve_lp(loss, distance, prior, eps_per_km=8)
    assert (solution.matrix[5:] == solution.matrix[0]).all()
    assert solution.loss_km == pytest.approx(plain_optimum(loss, distance, prior, 8), rel=1e-5)


def test_unused_reports_are_exactly_zero():
    mass = solve_lp(*problem(15, seed=3), eps_per_km=3).matrix.max(axis=0)
    assert (mass == 0).any()
    assert mass[mass > 0].min() > 1e-4


def test_a_long_chain_of_neighbours_does_not_underflow():
    x = np.arange(70.0)
    distance = np.abs(x[:, None] - x)
    solution = solve_lp(distance, distance, np.ones(70), eps_per_km=100, gamma_km=1)
    assert_feasible(solution.matrix, distance, 100, gamma=1)
    assert solution.gap <= CERTIFIED_GAP


@pytest.mark.parametrize("eps", [2, 10, 40])
def test_a_tile_is_certified_without_the_fallback(eps):
    loss, distance, prior = problem(40, seed=4, width_km=0.8)
    solution = solve_lp(loss, distance, prior, eps_per_km=eps)
    assert solution.method == "interior-point"
    assert solution.gap <= CERTIFIED_GAP
    assert_feasible(solution.matrix, distance, eps)


def test_repeats_exactly_and_leaves_its_input_alone():
    arrays = problem(9, seed=5)
    first, second = solve_lp(*arrays, eps_per_km=5), solve_lp(*arrays, eps_per_km=5)
    assert (first.matrix == second.matrix).all()
    assert all((a == b).all() for a, b in zip(arrays, problem(9, seed=5), strict=True))


@pytest.fixture
def stalled(monkeypatch):
    """Make the interior-point method stop at its starting point."""
    monkeypatch.setattr(
        lp_solver, "interior_point", lambda cost, _: (np.full(cost.shape, 1 / cost.shape[1]), 0.0)
    )


@pytest.mark.usefixtures("stalled")
@pytest.mark.parametrize("eps", [5, 100])
def test_highs_takes_over_and_is_repaired_and_certified(eps):
    loss, distance, prior = problem(10, seed=6)
    solution = solve_lp(loss, distance, prior, eps_per_km=eps)
    assert solution.method == "highs"
    assert solution.gap <= CERTIFIED_GAP
    assert_feasible(solution.matrix, distance, eps)


@pytest.mark.usefixtures("stalled")
def test_when_both_solvers_fail_the_gap_says_so(monkeypatch):
    monkeypatch.setattr(lp_solver, "_highs", lambda *_: None)
    loss, distance, prior = problem(6, seed=6)
    solution = solve_lp(loss, distance, prior, eps_per_km=5)
    assert solution.gap == 1
    assert_feasible(solution.matrix, distance, 5)


@pytest.mark.parametrize("seed", range(5))
def test_any_multipliers_bound_the_optimum_and_any_matrix_is_repaired(seed):
    rng = np.random.default_rng(seed)
    loss, distance, prior = problem(6, seed)
    pairs = all_pairs(distance, 5)
    bound = dual_bound(prior[:, None] * loss, pairs, rng.random((36, 6)) * 1e-3)
    assert bound <= plain_optimum(loss, distance, prior, 5)
    assert_feasible(repair(np.eye(6) + rng.normal(size=(6, 6)) / 10, pairs, 0.0), distance, 5)


def test_broken_multipliers_certify_nothing():
    multiplier = np.zeros((4, 2))
    multiplier[1, 1] = math.nan
    assert dual_bound(np.array([[1, 0.1], [1, 0.1]]), all_pairs(1 - np.eye(2), 1), multiplier) == 0


awkward_km = st.sampled_from([0, 1e-12, 1e-8, 1e-5, 1e-3, 0.1, 50, 5000]) | st.floats(0, 2)
weights = st.sampled_from([0, 1e-12, 1]) | st.floats(0, 1)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    places=st.lists(st.tuples(awkward_km, awkward_km, weights), min_size=1, max_size=10),
    eps=st.floats(0.1, 100),
    gamma=st.sampled_from([0.05, 1, math.inf]),
)
def test_awkward_sets_never_fail_the_check(places, eps, gamma):
    points, prior = np.hsplit(np.array(places, dtype=float), [2])
    prior = prior.ravel() + 0.01 * (np.arange(len(places)) == 0)
    distance = cdist(points, points)
    solution = solve_lp(distance, distance, prior, eps_per_km=eps, gamma_km=gamma)
    assert_feasible(solution.matrix, distance, eps, gamma)
    assert solution.gap <= CERTIFIED_GAP


def test_too_large_a_set_is_refused_with_the_alternatives():
    with pytest.raises(InputError, match=r"`lp`.*tiles.*`remapped-laplace`"):
        solve_lp(*problem(MAX_LOCATIONS + 1, seed=0), eps_per_km=5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prior": [0, 0]}, "all zeros"),
        ({"prior": []}, "prior has shape"),
        ({"prior": [1, -1]}, r"prior\[1\] is -1"),
        ({"loss_km": [[0, math.inf], [1, 0]]}, r"loss_km\[0, 1\] is inf"),
        ({"distance_km": [[0, 1], [2, 0]]}, "not symmetric"),
        ({"eps_per_km": 0}, "eps_per_km"),
        ({"gamma_km": -1}, "gamma_km"),
    ],
)
def test_bad_input_is_refused(change, message):
    good = {"loss_km": 1 - np.eye(2), "distance_km": 1 - np.eye(2), "prior": [1, 1]}
    with pytest.raises(InputError, match=message):
        solve_lp(**good | {"eps_per_km": 5} | change)
