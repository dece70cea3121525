import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vtlib as vt
from vtlib import algorithms as alg


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 5), max_size=40), st.integers(1, 45), st.randoms())
def test_the_heap_equals_a_full_sort_ties_included(scores, k, random):
    nodes = random.sample(range(100), len(scores))
    expected = sorted(zip(-np.array(scores), nodes, strict=True))[:k]
    assert alg.top_k(nodes, scores, k).tolist() == [node for _, node in expected]


def test_utility_loss_is_equation_13():
    cost_km = [[1, 5], [2, 3], [1, 5]]
    assert alg.utility_loss(cost_km, 0).tolist() == [0, 1.5, 0]


@pytest.mark.parametrize("alpha", [1e-3, 1e3, 1e4, 1e8])
@pytest.mark.parametrize("k", [1, 7, 500])
def test_candidates_equal_ranking_every_node(k, alpha):
    rng = np.random.default_rng(0)
    cost_km, h = rng.uniform(0, 5, (200, 6)), rng.dirichlet(np.full(200, 0.3))
    for true in 0, 77, 199:
        with np.errstate(divide="ignore"):
            score = h + alpha / (100_000 * np.abs(cost_km - cost_km[true]).mean(axis=1))
        found = alg.candidate_locations(h, cost_km, true, k=k, alpha=alpha)
        assert found.tolist() == np.argsort(-score)[:k].tolist()


def test_of_equal_candidates_the_lower_nodes_win():
    found = alg.candidate_locations(np.zeros(30), np.ones((30, 2)), 20, k=4, alpha=1)
    assert found.tolist() == [20, 0, 1, 2]


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("k of at least 1", lambda: alg.top_k([1], [1.0], 0)),
        ("one score for each", lambda: alg.top_k([1, 2], [1.0], 1)),
        ("true holds 2", lambda: alg.utility_loss([[1], [2]], 2)),
        ("h has shape", lambda: alg.candidate_locations([1], [[1], [2]], 0, k=1, alpha=1)),
        ("alpha", lambda: alg.candidate_locations([1, 0], [[1], [2]], 0, k=1, alpha=0)),
    ],
)
def test_bad_input_is_refused(message, call):
    with pytest.raises(vt.InputError, match=message):
        call()
