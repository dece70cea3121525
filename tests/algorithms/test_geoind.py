import itertools
import math

import numpy as np
import pytest

from vtlib.algorithms.geoind import check_geo_ind
from vtlib.errors import InputError

TWO = np.array([[0.0, 0.5], [0.5, 0.0]])


def test_randomised_response_achieves_its_closed_form():
    matrix = [[0.8, 0.2], [0.2, 0.8]]
    eps = math.log(4) / 0.5
    check = check_geo_ind(matrix, TWO, eps_per_km=eps)
    assert check.holds
    assert check.achieved_eps_per_km == pytest.approx(eps)
    assert check.violated_share == 0
    stricter = check_geo_ind(matrix, TWO, eps_per_km=eps - 1e-8)
    assert not stricter.holds
    assert stricter.violated_share == 0.5


@pytest.mark.parametrize("gamma", [0.5, math.inf])
@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_plain_enumeration(seed, gamma):
    rng = np.random.default_rng(seed)
    x = rng.random(6)
    d, z = np.abs(x[:, None] - x), rng.dirichlet(np.ones(4), size=6)
    needed = {
        (i, j, k): math.log(z[i, k] / z[j, k]) / d[i, j]
        for i, j in itertools.permutations(range(6), 2)
        for k in range(4)
        if d[i, j] <= gamma
    }
    check = check_geo_ind(z, d, eps_per_km=3, gamma_km=gamma)
    assert check.worst == max(needed, key=needed.get)
    assert check.achieved_eps_per_km == pytest.approx(max(needed.values()))
    assert check.violated_share == pytest.approx(np.mean([eps > 3 for eps in needed.values()]))


def test_a_tiny_entry_opposite_a_zero_is_a_violation_at_any_distance():
    check = check_geo_ind([[1, 1e-300], [1, 0]], TWO * 1e4, eps_per_km=100)
    assert check == (False, math.inf, 0.25, (0, 1, 1))


def test_an_unused_report_is_no_violation():
    assert check_geo_ind([[1, 0], [1, 0]], TWO, eps_per_km=1) == (True, 0, 0, None)


def test_gamma_includes_its_boundary_and_nothing_beyond():
    assert not check_geo_ind(np.eye(2), TWO, eps_per_km=1, gamma_km=0.5).holds
    assert check_geo_ind(np.eye(2), TWO, eps_per_km=1, gamma_km=0.49) == (True, 0, 0, None)


@pytest.mark.parametrize(("shift", "achieved"), [(1e-15, 0), (1e-6, math.inf)])
def test_coincident_locations_need_equal_rows_up_to_rounding(shift, achieved):
    check = check_geo_ind([[0.5, 0.5], [0.5 + shift, 0.5 - shift]], 0 * TWO, eps_per_km=1)
    assert check.holds == (achieved == 0)
    assert check.achieved_eps_per_km == achieved


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"matrix": [[1, 0], [math.nan, 1]]}, r"matrix\[1, 0\] is nan"),
        ({"matrix": [[1, 0], [2, -1]]}, r"matrix\[1, 1\] is -1"),
        ({"matrix": [[1, 0], [0.2, 0.2]]}, "row 1 sums to 0.4"),
        ({"matrix": [[1, 0], [1]]}, "not an array of numbers"),
        ({"distance_km": np.zeros((3, 3))}, "distance_km has shape"),
        ({"eps_per_km": math.nan}, "eps_per_km"),
        ({"gamma_km": math.nan}, "gamma_km"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        check_geo_ind(**{"matrix": np.eye(2), "distance_km": TWO, "eps_per_km": 1} | change)
