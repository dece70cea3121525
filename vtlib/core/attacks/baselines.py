"""Attacks that take each report alone."""

import numpy as np

from vtlib.core.attacks.base import Attack
from vtlib.core.traces.trips import Trips


class Report(Attack):
    """Believe the report. Its error is the size of the noise, which other attacks should beat."""

    name = "report"
    _uses_likelihood = False

    def locate(self, reports: Trips) -> np.ndarray:
        return reports.node if reports.placed_km is None else reports.placed_km


class Bayes(Attack):
    """The likeliest node given one report and the prior, which is where history's vehicles were.

    Parameters
    ----------
    aware : bool
        Whether it knows the defence. See `Attack`.
    """

    name = "bayes"

    def locate(self, reports: Trips) -> np.ndarray:
        likelihood, prior = self.likelihood(reports), self.prior
        best = reports.node.copy()
        for slot in range(reports.n_slots):
            nodes, value = likelihood.at(slot)
            if value.any():
                best[slot] = nodes[np.argmax(prior[nodes] * value)]
        return best
