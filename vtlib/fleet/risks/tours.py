"""How an attacker reads reports that show departures alone: each pseudonym as a round trip."""

import numpy as np

from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.tracks import Tracks

SPARSE_S = 900.0  # Reports that are usually this far apart show no route.
RETURN_S = 1800.0  # A slot of `departures`, and a trip.


def with_returns(mechanism: Mechanism, sent: Tracks) -> Tracks:
    """The reports, and after each pseudonym's last a guessed one at the place of its first.

    A day's last departure has no destination, but most days end where they began. Without the
    guess, no sighting on that trip would point to the pseudonym, nor would the trip count as
    followed. Reports that show routes are left as they are.
    """
    if not (mechanism._held_s or mechanism.traits.final):
        return sent
    gaps_s = np.concatenate([np.empty(0), *(np.diff(rows["time_s"]) for rows in sent.values())])
    if not len(gaps_s) or np.median(gaps_s) < SPARSE_S:
        return sent
    closed = {}
    for pseudonym, rows in sent.items():
        closed[pseudonym] = np.r_[rows, rows[:1]]
        closed[pseudonym]["time_s"][-1] = rows["time_s"][-1] + max(
            RETURN_S, mechanism._held_s + SPARSE_S
        )
    return closed
