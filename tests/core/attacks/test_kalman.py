import numpy as np
import pytest
from scipy.linalg import expm

from vtlib.core.attacks.kalman import FIRST_VELOCITY, kalman_smooth


@pytest.mark.parametrize("damping", [0.0, 0.4])
@pytest.mark.parametrize("silent", [[], [0, 3, 4, 8]])
def test_the_kalman_smoother_solves_its_least_squares_problem(silent, damping):
    rng, n, agility = np.random.default_rng(0), 9, 0.3
    time, observed = rng.uniform(0.1, 3, n).cumsum(), rng.normal(size=(n, 2)).cumsum(axis=0)
    variance = rng.uniform(0.5, 2, n)
    variance[silent] = 1e9
    precision = np.diag(np.kron(1 / variance, [1.0, 0]))
    precision[1, 1] = 1 / (FIRST_VELOCITY * agility)
    drift, diffusion = np.array([[0, 1], [0, -damping]]), np.diag([0, agility])
    for i, gap in enumerate(np.diff(time)):
        # Van Loan's method gives the step and its covariance from the differential equation.
        both = expm(gap * np.block([[-drift, diffusion], [np.zeros((2, 2)), drift.T]]))
        onward = both[2:, 2:].T
        step, rows = np.c_[-onward, np.eye(2)], slice(2 * i, 2 * i + 4)
        precision[rows, rows] += step.T @ np.linalg.solve(onward @ both[:2, 2:], step)
    weighted = np.eye(2 * n)[:, ::2] @ (observed / variance[:, None])
    found = kalman_smooth(np.array([0, n]), time, observed, variance, agility, damping)
    assert found == pytest.approx(np.linalg.solve(precision, weighted)[::2], abs=1e-5)
