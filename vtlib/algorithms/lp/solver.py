"""The obfuscation matrix of least expected utility loss under Geo-Ind (section 2.2).

The unknowns are z[i, k], the probability of reporting k from the true location i. The linear
program, equation 3, is

    minimise     Σ prior[i] · z[i, k] · loss[i, k]
    subject to   z[i, k] <= exp(ε·d[i, j]) · z[j, k]   for all k and d[i, j] <= γ    (equation 1)
                 Σ_k z[i, k] = 1                       for all i                     (equation 2)

`interior_point.py` solves it, and `certificate.py` makes the answer exactly feasible and proves how
near the optimum it is.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtlib.algorithms.checks import nonnegative_array
from vtlib.algorithms.geoind import check_privacy_parameters
from vtlib.algorithms.lp.certificate import Floats, Pairs, dual_bound, relative_gap, repair
from vtlib.algorithms.lp.interior_point import interior_point
from vtlib.errors import InputError

MAX_LOCATIONS = 128  # A step takes O(n⁴) time and O(n³) memory.
MAX_RATIO = 1e6  # The cap on exp(ε·d).
CERTIFIED_GAP = 1e-4  # A larger duality gap calls in HiGHS.

_COINCIDENT = 1e-9  # an ε·d below which two locations share a row
_UNUSED_BELOW = (1e-4, 1e-7, 0.0)  # columns under these are zeroed, tried in turn until...
_SPARSE_GAP = 1e-5  # ...the gap is no more than this


class LPSolution(NamedTuple):
    """An answer of `solve_lp`.

    Attributes
    ----------
    matrix : (n, n) float array
        Probabilities. Rows are true locations and columns are reports.
    loss_km : float
        Its expected utility loss under the prior.
    gap : float
        No feasible matrix loses less than `loss_km * (1 - gap)`, as a dual solution proves. A loss
        under 1e-9 of the largest prior × loss counts as that much.
    method : str
        "interior-point", "highs" (the fallback), or "constant" when one report is best for every
        location.
    """

    matrix: Floats
    loss_km: float
    gap: float
    method: str


def solve_lp(
    loss_km: ArrayLike,
    distance_km: ArrayLike,
    prior: ArrayLike,
    *,
    eps_per_km: float,
    gamma_km: float = math.inf,
) -> LPSolution:
    """Find the ε-geo-indistinguishable matrix z of least expected loss (equation 3).

    Rows always sum to 1, and z[i, k] <= exp(ε·d[i, j])·z[j, k] always holds as a ratio to 1e-9.
    Optimality is certified by `gap`; above `CERTIFIED_GAP`, HiGHS is tried too and the better
    answer returned. Reports that the optimum does not use have columns of exact zeros.

    exp(ε·d) is capped at `MAX_RATIO`, beyond which HiGHS breaks down. That only tightens privacy,
    and adds at most n / MAX_RATIO of the largest loss: centimetres, but a few percent of the tiny
    optimum at ε = 40 per km. `gap` refers to the capped problem.

    Parameters
    ----------
    loss_km : (n, n) float array
        The utility loss of reporting k from i, in km, for up to 128 locations.
    distance_km : (n, n) float array
        Symmetric distances, in km.
    prior : (n,) float array
        How often vehicles are at each location. It need not sum to 1, and zeros are allowed.
    eps_per_km : float
        The privacy budget ε. A lower one hides more.
    gamma_km : float
        Only pairs within this distance γ are protected. By default all are.

    Returns
    -------
    LPSolution
    """
    check_privacy_parameters(eps_per_km, gamma_km)
    prior = nonnegative_array(prior, "prior", (None,))
    n = len(prior)
    if n > MAX_LOCATIONS:
        raise InputError(
            f"The exact LP takes at most {MAX_LOCATIONS} locations, not {n}. Use the mechanism "
            "`lp`, which solves it on tiles, or `remapped-laplace`, which covers a whole city."
        )
    loss_km = nonnegative_array(loss_km, "loss_km", (n, n))
    distance_km = nonnegative_array(distance_km, "distance_km", (n, n))
    if not prior.any():
        raise InputError("prior is all zeros. Give at least one location a positive weight.")
    if np.abs(distance_km - distance_km.T).max() > 1e-6:
        raise InputError("distance_km is not symmetric. Give straight-line distances.")

    cost = (prior / prior.sum())[:, None] * loss_km
    ratio = np.maximum(np.exp(-eps_per_km * distance_km), 1 / MAX_RATIO)
    ratio[distance_km > gamma_km] = 0
    row, row_cost, pairs = _merge_coincident(cost, ratio)
    z, gap, method = _optimise(row_cost, pairs)
    matrix = z[row]
    return LPSolution(matrix, float((cost * matrix).sum()), gap, method)


def _merge_coincident(cost: Floats, ratio: Floats) -> tuple[NDArray[np.intp], Floats, Pairs]:
    """Return each location's row, and the cost and inequalities of those rows.

    Coincident locations must have equal rows, which would leave the LP without an interior.
    """
    row = np.arange(len(cost))
    np.fill_diagonal(ratio, 0)
    coincident = ratio > 1 - _COINCIDENT
    if coincident.any():
        from scipy.sparse.csgraph import connected_components

        m, row = connected_components(coincident, directed=False)
        merged_cost, merged_ratio = np.zeros((m, len(cost))), np.zeros((m, m))
        np.add.at(merged_cost, row, cost)
        np.maximum.at(merged_ratio, (row[:, None], row), ratio)
        np.fill_diagonal(merged_ratio, 0)
        cost, ratio = merged_cost, merged_ratio
    index = np.flatnonzero(ratio + np.eye(len(ratio)))
    high, low = np.divmod(index, len(ratio))
    return row, cost, Pairs(high, low, ratio.take(index))


def _optimise(cost: Floats, pairs: Pairs) -> tuple[Floats, float, str]:
    """Return a feasible matrix, its gap and the method that found it."""
    always_cheapest = (cost == cost.min(axis=1, keepdims=True)).all(axis=0)
    if always_cheapest.any():
        z = np.zeros_like(cost)
        z[:, always_cheapest.argmax()] = 1
        return z, 0.0, "constant"

    cost = cost / cost.max()
    z, bound = interior_point(cost, pairs)
    z, gap = _certify(cost, pairs, z, bound)
    if gap > CERTIFIED_GAP and (answer := _highs(cost, pairs)) is not None:
        bound = max(bound, answer[1])
        gap = relative_gap(cost, z, bound)
        other, other_gap = _certify(cost, pairs, answer[0], bound)
        if other_gap < gap:
            return other, other_gap, "highs"
    return z, gap, "interior-point"


def _certify(cost: Floats, pairs: Pairs, z: Floats, bound: float) -> tuple[Floats, float]:
    """Make z feasible, with as few columns as a small gap allows; return it and its gap."""
    for unused_below in _UNUSED_BELOW:
        feasible = repair(z, pairs, unused_below)
        gap = relative_gap(cost, feasible, bound)
        if gap <= _SPARSE_GAP:
            break
    return feasible, gap


def _highs(cost: Floats, pairs: Pairs) -> tuple[Floats, float] | None:
    """Return HiGHS's matrix, unrepaired, and the bound from its multipliers; None if it fails."""
    from scipy import sparse
    from scipy.optimize import linprog

    m, n = cost.shape
    pick = sparse.eye_array(m, format="csr")
    one_column = sparse.diags_array(pairs.ratio) @ pick[pairs.high] - pick[pairs.low]
    result = linprog(
        cost.ravel(),
        A_ub=sparse.kron(one_column, sparse.eye_array(n), format="csr"),
        b_ub=np.zeros(len(pairs.ratio) * n),
        A_eq=sparse.kron(pick, np.ones((1, n)), format="csr"),
        b_eq=np.ones(m),
        method="highs-ds",
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if not result.success:
        return None
    multiplier = np.maximum(-result.ineqlin.marginals, 0).reshape(-1, n)
    return result.x.reshape(m, n), dual_bound(cost, pairs, multiplier)
