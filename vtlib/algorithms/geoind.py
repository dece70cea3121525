"""The Geo-Ind check: every inequality of an obfuscation matrix (section 2.2, equation 1).

A matrix z is ε-geo-indistinguishable if no report is more than exp(ε·d) times as likely from one
location as from another that is d away. A report then says little about which of them is true.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtlib.algorithms.checks import nonnegative_array
from vtlib.compiled import kernel
from vtlib.errors import InputError

RATIO_TOLERANCE = 1e-9
_ROW_SUM_TOLERANCE = 1e-6


class GeoIndCheck(NamedTuple):
    """What `check_geo_ind` found.

    Attributes
    ----------
    holds : bool
        No inequality is violated.
    achieved_eps_per_km : float
        The least ε that the matrix satisfies. Infinite if a report is possible from one location
        but not from its neighbour, or if coincident locations differ.
    violated_share : float
        Violated inequalities, as a share of ordered neighbour pairs × reports.
    worst : (i, j, k) or None
        What sets the achieved ε: report k favours location i over j by the most per km. It is a
        witness when `holds` is false, and None if no report favours any location.
    """

    holds: bool
    achieved_eps_per_km: float
    violated_share: float
    worst: tuple[int, int, int] | None


def check_geo_ind(
    matrix: ArrayLike, distance_km: ArrayLike, *, eps_per_km: float, gamma_km: float = math.inf
) -> GeoIndCheck:
    """Check matrix[i, k] <= exp(ε·d[i, j]) · matrix[j, k] for all k and all d[i, j] <= γ.

    This is equation 1. The tolerance, 1e-9, is on the ratio, so a positive entry opposite a zero
    is a violation however small it is.

    Parameters
    ----------
    matrix : (locations, reports) float array
        The probability of each report from each true location. Rows sum to 1.
    distance_km : (locations, locations) float array
        The distances d, in km.
    eps_per_km : float
        The ε to test.
    gamma_km : float
        Only pairs within this distance γ are tested. By default all are.

    Returns
    -------
    GeoIndCheck
    """
    check_privacy_parameters(eps_per_km, gamma_km)
    matrix = nonnegative_array(matrix, "matrix", (None, None))
    distance_km = nonnegative_array(distance_km, "distance_km", (len(matrix), len(matrix)))
    sums = matrix.sum(axis=1)
    row = int(np.abs(sums - 1).argmax())
    if abs(sums[row] - 1) > _ROW_SUM_TOLERANCE:
        raise InputError(
            f"matrix: row {row} sums to {sums[row]:.9g}, not 1. Give one row per true location, "
            "with the probability of every report."
        )
    pairs, violated, achieved, i, j, k = _scan(
        matrix, distance_km, float(eps_per_km), float(gamma_km)
    )
    return GeoIndCheck(
        holds=violated == 0,
        achieved_eps_per_km=achieved,
        violated_share=violated / max(pairs * matrix.shape[1], 1),
        worst=(i, j, k) if i >= 0 else None,
    )


def check_privacy_parameters(eps_per_km: float, gamma_km: float) -> None:
    """Refuse an ε or γ that is out of range, or NaN."""
    if not 0 < eps_per_km < math.inf:
        raise InputError(f"eps_per_km is {eps_per_km}. Give a finite number above 0, such as 5.")
    if not gamma_km > 0:
        raise InputError(f"gamma_km is {gamma_km}. Give a distance above 0, or inf for all pairs.")


@kernel()
def _scan(
    matrix: NDArray[np.float64],
    distance_km: NDArray[np.float64],
    eps_per_km: float,
    gamma_km: float,
) -> tuple[int, int, float, int, int, int]:
    """Count neighbour pairs and violations, and find the achieved ε with its (i, j, k)."""
    n, m = matrix.shape
    logs = np.log(matrix)  # exp(ε·d) overflows for far pairs
    pairs, violated, achieved = 0, 0, 0.0
    worst_i, worst_j, worst_k = -1, -1, -1
    for i in range(n):
        for j in range(n):
            km = distance_km[i, j]
            if i == j or km > gamma_km:
                continue
            pairs += 1
            allowed = eps_per_km * km + RATIO_TOLERANCE
            largest, report = 0.0, -1
            for k in range(m):
                if matrix[i, k] > 0:
                    log_ratio = logs[i, k] - logs[j, k]
                    violated += log_ratio > allowed
                    if log_ratio > largest:
                        largest, report = log_ratio, k
            # Less the tolerance, or rounding between coincident points would read as infinite ε.
            excess = largest - RATIO_TOLERANCE
            if excess > 0:
                needed = excess / km if km > 0 else math.inf
                if needed > achieved:
                    achieved, worst_i, worst_j, worst_k = needed, i, j, report
    return pairs, violated, achieved, worst_i, worst_j, worst_k
