"""Both sides of the Geo-Ind LP's duality gap: a feasible matrix, and a bound on the optimum.

Neither trusts the solver whose answer it starts from. The LP is

    minimise Σ cost·z   subject to   Σ_k z[i, k] = 1   and   z[j, k] >= ratio[i, j]·z[i, k],

where `ratio` is exp(−ε·d) < 1 between neighbours, and 0 elsewhere and on the diagonal. The
diagonal's inequalities are thus z >= 0. Kernels take the inequalities as a list of `Pairs`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vtlib.compiled import kernel

Floats = NDArray[np.float64]

_SMALLEST_ENTRY = 1e-150  # a chain of ratios must not underflow to a zero opposite a positive
_NEGLIGIBLE_LOSS = 1e-9  # as a share of the largest cost; an optimum of 0 has no relative gap


class Pairs(NamedTuple):
    """Inequality p of column k is z[low[p], k] − ratio[p]·z[high[p], k] >= 0."""

    high: NDArray[np.intp]
    low: NDArray[np.intp]
    ratio: Floats


@kernel(error_model="numpy")
def repair(z: Floats, pairs: Pairs, unused_below: float) -> Floats:
    """Return a feasible matrix near z, with zeros for columns that stay under `unused_below`."""
    m, n = z.shape
    out = np.zeros((m, n))
    for k in range(n):
        used = False
        for i in range(m):
            used |= z[i, k] > unused_below
        if used:
            for i in range(m):
                out[i, k] = max(z[i, k], 0.0)

    # Raise what is too low. One sweep suffices for a metric with all pairs.
    for p in range(len(pairs.ratio)):
        i, j, ratio = pairs.high[p], pairs.low[p], pairs.ratio[p]
        for k in range(n):
            out[j, k] = max(out[j, k], ratio * out[i, k])
    for i in range(m):
        total = 0.0
        for k in range(n):
            total += out[i, k]
        for k in range(n):
            out[i, k] /= total

    # A constant added to a column loosens all its inequalities and keeps the row sums equal.
    lift = np.zeros(n)
    for p in range(len(pairs.ratio)):
        i, j, ratio = pairs.high[p], pairs.low[p], pairs.ratio[p]
        if ratio > 0:
            for k in range(n):
                if out[i, k] > 0:
                    missing = max(ratio * out[i, k], _SMALLEST_ENTRY) - out[j, k]
                    if missing > 0:
                        lift[k] = max(lift[k], missing / (1 - ratio))
    total = 1.0
    for k in range(n):
        total += lift[k]
    for i in range(m):
        for k in range(n):
            out[i, k] = (out[i, k] + lift[k]) / total
    return out


@kernel()
def dual_bound(cost: Floats, pairs: Pairs, multiplier: Floats) -> float:
    """Return a lower bound on the optimum, valid for any multipliers >= 0 of shape (pairs, n).

    With the inequalities priced into the cost, each row simply takes its cheapest column.
    """
    m, n = cost.shape
    priced = cost.copy()
    for p in range(len(pairs.ratio)):
        i, j, ratio = pairs.high[p], pairs.low[p], pairs.ratio[p]
        if ratio > 0:
            for k in range(n):
                priced[j, k] -= multiplier[p, k]
            for k in range(n):
                priced[i, k] += ratio * multiplier[p, k]
    bound = 0.0
    for i in range(m):
        cheapest = priced[i, 0]
        for k in range(n):
            cheapest = np.minimum(cheapest, priced[i, k])
        bound += cheapest
    return bound if bound > 0 else 0.0  # costs are never negative; NaN proves nothing


@kernel()
def relative_gap(cost: Floats, z: Floats, bound: float) -> float:
    """Return the share of z's loss that lies above `bound`, for costs whose largest is 1."""
    loss = 0.0
    for i in range(z.shape[0]):
        for k in range(z.shape[1]):
            loss += cost[i, k] * z[i, k]
    if np.isnan(loss):
        return np.inf
    return abs(loss - bound) / max(loss, _NEGLIGIBLE_LOSS)
