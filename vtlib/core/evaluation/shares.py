"""How often an attack succeeds, with an interval that holds for few vehicles and at 0% or 100%."""

import numpy as np

from vtlib.core.cache import stream

N_DRAWS = 4000
# The columns that hold the homes found on the first part of the record, and how long each part is.
PARTS_OF_RECORD = {"share_eighth": 1 / 8, "share_quarter": 1 / 4, "share_half": 1 / 2}


def share_of(found: np.ndarray, vehicle: np.ndarray) -> tuple[float, float, float]:
    """The mean over vehicles of the share of their cases that are found, and its 95% interval.

    Each vehicle counts once, however many cases it has. A share pooled over cases has no honest
    interval, as one vehicle that was not scored could outweigh all that were.

    The interval is Gaffke's: a Bayesian bootstrap with one unseen vehicle more, whose cases are all
    missed for the lower end and all found for the upper. With one case a vehicle, it is Clopper
    and Pearson's.

    Parameters
    ----------
    found : (n,) array
        For each case, whether the attack succeeded, or how often from 0 to 1.
    vehicle : (n,) array
        Whose case it is.

    Returns
    -------
    share, low, high : float
    """
    _, owner = np.unique(vehicle, return_inverse=True)
    own_shares = np.bincount(owner, found) / np.bincount(owner)
    weights = stream(0, "shares").dirichlet(np.ones(len(own_shares) + 1), N_DRAWS)
    unseen, seen = weights[:, 0], weights[:, 1:] @ own_shares
    low = np.quantile(seen, 0.025)
    high = min(np.quantile(seen + unseen, 0.975), 1.0)
    return float(own_shares.mean()), float(low), float(high)
