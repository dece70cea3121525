"""The strongest tracker here: exact-likelihood smoothing under a variable-order driving model."""

import numpy as np

from vtlib.attacks.base import Attack, Guesses, batches
from vtlib.attacks.inference import Beliefs, least_distance
from vtlib.mechanisms.inference import forward_backward
from vtlib.models.mobility import chain_of
from vtlib.ragged import offsets_of
from vtlib.traces.trips import Trips


class Smoother(Attack):
    """Forward-backward over states that hold heading, pace and recent nodes.

    It answers with the node of least expected distance. With `live=True` each slot uses only the
    reports up to it, as an attacker who follows the vehicle in real time must.
    """

    name = "smoother"

    def __init__(self, *, live: bool = False, aware: bool = True) -> None:
        super().__init__(aware=aware)
        self.live = self._live = bool(live)
        if live:
            self.name = f"{self.name}-live"

    def _beliefs(self, reports: Trips) -> Beliefs:
        chain, likelihood = chain_of(self.history), self.likelihood(reports)
        return forward_backward(chain, self.prior, likelihood, reports.offsets, live=self.live)

    def beliefs(self, reports: Trips) -> Beliefs:
        """The posterior over nodes at every slot."""
        self._check_roads(reports)
        parts = [self._beliefs(batch) for batch in batches(reports)]
        return Beliefs(
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.node for part in parts]),
            np.concatenate([part.probability for part in parts]),
            sum(part.restarts for part in parts),
        )

    def _guess(self, reports: Trips) -> Guesses:
        beliefs = self.beliefs(reports)
        if self._altered():  # A subclass may answer otherwise.
            estimates = self.estimate(reports)
        else:
            estimates = reports.with_nodes(least_distance(beliefs, reports.roads))
        diagnostics = {"restarts": beliefs.restarts} | self.diagnostics_of(reports)
        return Guesses(estimates, diagnostics, beliefs)

    def locate(self, reports: Trips) -> np.ndarray:
        return least_distance(self._beliefs(reports), reports.roads)
