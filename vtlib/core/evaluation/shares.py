"""A share of cases, with an interval that stays honest when none or all are found."""

import numpy as np

from vtlib.core.cache import stream

N_DRAWS = 4000


def share_of(found: np.ndarray, vehicle: np.ndarray) -> tuple[float, float, float]:
    """The share of cases found, and its 95% interval with vehicles as the units.

    A plain bootstrap has no width at 0% or 100%. This is the Bayesian bootstrap with one unseen
    vehicle more, lost wholly for the upper end and safe for the lower (Gaffke's bound). With one
    case a vehicle, it is Clopper and Pearson's interval.
    """
    vehicle = np.unique(vehicle, return_inverse=True)[1]
    sizes, hits = np.bincount(vehicle), np.bincount(vehicle, found)
    weights = stream(0, "shares").exponential(size=(len(sizes) + 1, N_DRAWS))
    seen, unseen = hits @ weights[1:], weights[0] * (sizes @ sizes) / sizes.sum()
    total = sizes @ weights[1:] + unseen
    low, high = np.quantile(seen / total, 0.025), np.quantile((seen + unseen) / total, 0.975)
    return float(hits.sum() / sizes.sum()), float(low), min(float(high), 1.0)
