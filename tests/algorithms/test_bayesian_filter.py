import doctest

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import floyd_warshall

import vtlib as vt
from vtlib import algorithms as alg
from vtlib.algorithms import bayesian_inference

N = 9


def street(n):
    """Nodes in a row, 10 s apart in both directions."""
    left, right = np.arange(n - 1), np.arange(1, n)
    return alg.mobility_graph(np.r_[left, right], np.r_[right, left], np.full(2 * n - 2, 10))


def by_the_equations(travel_s, prior, z, reports, limit_s, xi):
    """Each slot's posterior over all nodes, possible set and restart, from dense tables."""
    possible = None
    for report, slot_travel_s in zip(reports, travel_s, strict=True):
        first = possible is None
        reachable = np.ones(N) if first else (slot_travel_s[possible] <= limit_s).any(axis=0)
        likelihood = z[:, report]
        if not likelihood.any():
            likelihood = np.arange(N) == report if first else np.ones(N)
        restarted = not (reachable * likelihood).any()
        joint = prior * likelihood * (1 if restarted else reachable)
        posterior = joint / joint.sum()
        possible = np.flatnonzero((posterior >= xi) | (posterior == posterior.max()))
        yield posterior, possible, restarted


@pytest.mark.parametrize("xi", [1e-6, 0.2, 0.9])
@pytest.mark.parametrize("as_matrix", [np.array, sparse.csr_array])
def test_the_filter_equals_the_equations_on_dense_tables(xi, as_matrix):
    rng, restarts = np.random.default_rng(0), 0
    for _ in range(20):
        tail, head = np.nonzero(rng.random((N, N)) < 0.2)
        shuffled = rng.permutation(len(tail))
        tail, head, time_s = tail[shuffled], head[shuffled], rng.uniform(5, 25, (2, len(tail)))
        travel_s = np.array(
            [floyd_warshall(sparse.csr_array((row, (tail, head)), (N, N))) for row in time_s]
        )
        prior, z = rng.uniform(0.1, 1, N), rng.random((N, N)) * (rng.random((N, N)) < 0.3)
        z[:, 0] = 0  # A report that no node sends.
        z /= N
        trips = [rng.integers(N, size=n) for n in (1, 12, 5)] + [[0, 0, 3]]
        periods = [rng.integers(2, size=len(trip)) for trip in trips]

        found = alg.bayesian_filter(
            alg.mobility_graph(tail, head, time_s, n_nodes=N),
            prior,
            alg.observe(as_matrix(z), trips),
            limit_s=20,
            xi=xi,
            period=np.concatenate(periods),
        )
        expected = [
            slot
            for trip, period in zip(trips, periods, strict=True)
            for slot in by_the_equations(travel_s[period], prior, z, trip, 20, xi)
        ]
        assert len(found.estimate) == len(expected)
        for slot, (posterior, possible, restarted) in enumerate(expected):
            nodes, probability = found.at(slot)
            assert sorted(nodes) == possible.tolist()
            np.testing.assert_allclose(probability, posterior[nodes])
            assert (found.estimate[slot], found.restarted[slot]) == (posterior.argmax(), restarted)
        restarts += found.restarted.sum()
    assert restarts > 10


def test_the_steps_by_hand():
    assert sorted(alg.predict(street(7), [0, 5], 10)) == [0, 1, 4, 5, 6]
    posterior = alg.update([2, 1, 1], [0.1, 0.6, 0.0])
    assert posterior == pytest.approx([0.25, 0.75, 0])
    assert alg.possible_set([0.25, 0.75, 0], 0.25).tolist() == [True, True, False]
    assert alg.possible_set(posterior, 0.9).tolist() == [False, True, False]


def test_a_long_trip_does_not_underflow():
    z = np.full((5, 5), 0.1) + 0.5 * np.eye(5)
    reports = np.resize([0, 1, 2, 3, 4, 3, 2, 1], 10_000)
    found = alg.bayesian_filter(
        street(5), np.ones(5), alg.observe(z, [reports]), limit_s=10, xi=0.2
    )
    assert (found.estimate == reports).all() and not found.restarted.any()


def run(prior=(1, 1, 1), z=None, reports=([0, 1],), **settings):
    observations = alg.observe(np.eye(3) if z is None else z, reports)
    return alg.bayesian_filter(
        street(3), prior, observations, **{"limit_s": 10, "xi": 0.1} | settings
    )


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("prior has shape", lambda: run(prior=[1, 1])),
        ("above 0 at every node", lambda: run(prior=[1, 0, 1])),
        ("each of the 3 nodes", lambda: run(z=np.eye(4))),
        ("a row and a column", lambda: run(z=np.ones((3, 2)))),
        ("probabilities", lambda: run(z=sparse.eye_array(3) * np.nan)),
        ("sums to over 1", lambda: run(z=np.array([[1, 0, 0], [0.5, 0.5, 0], [0, 0, 1]]).T)),
        ("from 0 to 2", lambda: run(reports=[[0, 3]])),
        ("whole numbers", lambda: run(reports=[[0.5]])),
        ("list of trips", lambda: run(reports=[0, 1])),
        ("xi", lambda: run(xi=np.nan)),
        ("limit_s", lambda: run(limit_s=-1)),
        ("period holds 1", lambda: run(period=[0, 1])),
        ("one period for each", lambda: run(period=[0])),
        ("not a node", lambda: alg.predict(street(3), [3], 10)),
        ("None of these nodes", lambda: alg.update([1, 1], [0, 0])),
    ],
)
def test_bad_input_is_refused(message, call):
    with pytest.raises(vt.InputError, match=message):
        call()


def test_the_example_in_the_docstring_is_right():
    assert doctest.testmod(bayesian_inference) == (0, 4)
