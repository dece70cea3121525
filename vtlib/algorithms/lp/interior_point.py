"""Mehrotra's predictor-corrector method for the Geo-Ind LP, as `certificate.py` states it.

The inequalities G·z >= 0 tie entries of one column only, and columns meet only in the row sums.
So a Newton step needs one small factorisation per column and one more, of their Schur complement,
to join them: O(n⁴) against the O(n⁶) of a dense solve. The column is every array's last axis, so
that all columns are factorised side by side in vector registers.
"""

import numpy as np

from vtlib.algorithms.lp.certificate import Floats, Pairs, dual_bound, relative_gap
from vtlib.compiled import kernel

_TARGET_GAP = 1e-7
_MAX_STEPS = 200
_SPENT = 1e-11  # relative complementarity below which only rounding is left in the gap
_STEP_SHARE = 0.99  # of the way to the boundary
# The last pivots are differences of nearly equal numbers. Adding this share of the diagonal keeps
# them above their rounding error; without it the gap can stall near 1e-5.
_RIDGE = 4e-15

# Sums may be reordered, but NaN keeps its meaning: it is how a breakdown is noticed.
_kernel = kernel(error_model="numpy", fastmath={"reassoc", "contract"})


@_kernel
def interior_point(cost: Floats, pairs: Pairs) -> tuple[Floats, float]:
    """Return the best iterate, feasible up to rounding, and a lower bound on the optimum.

    `cost` is (m, n), at least 0, with a largest entry of 1.
    """
    m, n = cost.shape
    count = len(pairs.ratio)
    z, dz, best = np.empty((m, n)), np.empty((m, n)), np.empty((m, n))
    price, d_price = np.zeros(m), np.zeros(m)  # multipliers of the row sums
    slack, d_slack = np.empty((count, n)), np.empty((count, n))
    dual, d_dual = np.empty((count, n)), np.empty((count, n))
    target = np.empty((count, n))
    blocks, schur = np.empty((m, m, n)), np.empty((m, m, 1))

    # The uniform matrix is strictly feasible; these multipliers make it perfectly centred.
    mu = 0.0
    for i in range(m):
        for k in range(n):
            z[i, k] = best[i, k] = 1 / n
            mu += cost[i, k] / (n * n * count)
    for p in range(count):
        for k in range(n):
            slack[p, k] = (1 - pairs.ratio[p]) / n
            dual[p, k] = mu / slack[p, k]

    bound, best_gap, now = 0.0, np.inf, np.inf
    for _ in range(_MAX_STEPS):
        bound = max(bound, dual_bound(cost, pairs, dual))
        gap = relative_gap(cost, z, bound)
        if gap < best_gap:
            best, best_gap = z.copy(), gap
        if gap < _TARGET_GAP or gap == np.inf or now < _SPENT * bound:
            break

        # Predictor: aim straight at the optimum.
        _factorise(pairs, slack, dual, blocks, schur)
        for p in range(count):
            for k in range(n):
                target[p, k] = 0.0
        _newton(cost, pairs, z, price, target, blocks, schur, dz, d_price)
        primal_step, dual_step = _follow(pairs, slack, dual, target, dz, d_slack, d_dual)
        primal_step, dual_step = min(1.0, primal_step), min(1.0, dual_step)

        # Corrector: centre more, the less the predictor would shrink Σ slack·dual.
        now, predicted = 0.0, 0.0
        for p in range(count):
            for k in range(n):
                now += slack[p, k] * dual[p, k]
                predicted += (slack[p, k] + primal_step * d_slack[p, k]) * (
                    dual[p, k] + dual_step * d_dual[p, k]
                )
        mu = (predicted / now) ** 2 * predicted / (count * n)
        for p in range(count):
            for k in range(n):
                target[p, k] = (mu - d_slack[p, k] * d_dual[p, k]) / slack[p, k]
        _newton(cost, pairs, z, price, target, blocks, schur, dz, d_price)
        primal_step, dual_step = _follow(pairs, slack, dual, target, dz, d_slack, d_dual)
        primal_step = min(1.0, _STEP_SHARE * primal_step)
        dual_step = min(1.0, _STEP_SHARE * dual_step)

        _advance(z, dz, primal_step)
        _advance(slack, d_slack, primal_step)
        _advance(dual, d_dual, dual_step)
        for i in range(m):
            price[i] += dual_step * d_price[i]
    return best, bound


@_kernel
def _advance(values: Floats, direction: Floats, step: float) -> None:
    for i in range(values.shape[0]):
        for k in range(values.shape[1]):
            values[i, k] += step * direction[i, k]


@_kernel
def _factorise(pairs: Pairs, slack: Floats, dual: Floats, blocks: Floats, schur: Floats) -> None:
    """Store inverse Cholesky factors of each column's H = Gᵀ·(dual/slack)·G, and of Σ H⁻¹."""
    m, _, n = blocks.shape
    for i in range(m):
        for j in range(i + 1):
            for k in range(n):
                blocks[i, j, k] = 0.0
    weight = np.empty(n)
    for p in range(len(pairs.ratio)):
        i, j, ratio = pairs.high[p], pairs.low[p], pairs.ratio[p]
        row, column = max(i, j), min(i, j)
        for k in range(n):
            weight[k] = dual[p, k] / slack[p, k]
        for k in range(n):
            blocks[j, j, k] += weight[k]
        for k in range(n):
            blocks[i, i, k] += ratio * ratio * weight[k]
        for k in range(n):
            blocks[row, column, k] -= ratio * weight[k]
    _invert_factors(blocks)
    for i in range(m):
        for j in range(i + 1):
            total = 0.0
            for r in range(i, m):
                for k in range(n):
                    total += blocks[r, i, k] * blocks[r, j, k]
            schur[i, j, 0] = total
    _invert_factors(schur)


@_kernel
def _invert_factors(blocks: Floats) -> None:
    """Replace the lower triangle of each blocks[:, :, k] = L·Lᵀ by L⁻¹."""
    m, _, n = blocks.shape
    total = np.empty(n)
    for i in range(m):
        for j in range(i + 1):
            for k in range(n):
                total[k] = blocks[i, j, k]
            for r in range(j):
                for k in range(n):
                    total[k] -= blocks[i, r, k] * blocks[j, r, k]
            if j < i:
                for k in range(n):
                    blocks[i, j, k] = total[k] * blocks[j, j, k]
            else:
                for k in range(n):
                    blocks[i, i, k] = 1 / np.sqrt(abs(total[k]) + _RIDGE * blocks[i, i, k])
    for i in range(m):
        for j in range(i):
            for k in range(n):
                total[k] = 0.0
            for r in range(j, i):
                for k in range(n):
                    total[k] -= blocks[i, r, k] * blocks[r, j, k]
            for k in range(n):
                blocks[i, j, k] = total[k] * blocks[i, i, k]


@_kernel
def _solve(factors: Floats, right: Floats) -> Floats:
    """Return L⁻ᵀ·L⁻¹·right, column by column."""
    m, n = right.shape
    half, out = np.zeros((m, n)), np.zeros((m, n))
    for i in range(m):
        for j in range(i + 1):
            for k in range(n):
                half[i, k] += factors[i, j, k] * right[j, k]
        for j in range(i + 1):
            for k in range(n):
                out[j, k] += factors[i, j, k] * half[i, k]
    return out


@_kernel
def _newton(
    cost: Floats,
    pairs: Pairs,
    z: Floats,
    price: Floats,
    target: Floats,
    blocks: Floats,
    schur: Floats,
    dz: Floats,
    d_price: Floats,
) -> None:
    """Solve H·dz = price + d_price − cost + Gᵀ·target, such that the rows of z + dz sum to 1."""
    m, n = cost.shape
    right, missing = np.empty((m, n)), np.empty((m, 1))
    for i in range(m):
        d_price[i] = 0.0
        for k in range(n):
            right[i, k] = price[i] - cost[i, k]
    for p in range(len(pairs.ratio)):
        i, j, ratio = pairs.high[p], pairs.low[p], pairs.ratio[p]
        for k in range(n):
            right[j, k] += target[p, k]
        for k in range(n):
            right[i, k] -= ratio * target[p, k]
    free = _solve(blocks, right)
    for i in range(m):
        for k in range(n):
            dz[i, k] = free[i, k]
    for _ in range(2):  # the second round removes the rounding error of the first
        for i in range(m):
            missing[i, 0] = 1.0
            for k in range(n):
                missing[i, 0] -= z[i, k] + dz[i, k]
        change = _solve(schur, missing)
        for i in range(m):
            d_price[i] += change[i, 0]
            for k in range(n):
                right[i, k] = change[i, 0]
        _advance(dz, _solve(blocks, right), 1.0)


@_kernel
def _follow(
    pairs: Pairs,
    slack: Floats,
    dual: Floats,
    target: Floats,
    dz: Floats,
    d_slack: Floats,
    d_dual: Floats,
) -> tuple[float, float]:
    """Fill in the directions that dz implies; return the primal and dual steps to the boundary."""
    n = dz.shape[1]
    primal_rate, dual_rate = np.zeros(n), np.zeros(n)
    for p in range(len(pairs.ratio)):
        i, j, ratio = pairs.high[p], pairs.low[p], pairs.ratio[p]
        for k in range(n):
            d_slack[p, k] = dz[j, k] - ratio * dz[i, k]
        for k in range(n):
            rate = d_slack[p, k] / slack[p, k]
            d_dual[p, k] = target[p, k] - dual[p, k] * (1 + rate)
            primal_rate[k] = max(primal_rate[k], -rate)
        for k in range(n):
            dual_rate[k] = max(dual_rate[k], -d_dual[p, k] / dual[p, k])
    fastest_primal, fastest_dual = 0.0, 0.0
    for k in range(n):
        fastest_primal = max(fastest_primal, primal_rate[k])
        fastest_dual = max(fastest_dual, dual_rate[k])
    return 1 / fastest_primal, 1 / fastest_dual
