"""The baseline that adds no noise and simply reports less often."""

import math

import numpy as np

from vtlib.algorithms.ragged import offsets_of
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.trips import Trips
from vtlib.errors import whole


class LessOften(Mechanism):
    """Send the true position, but only now and then. In between, the last report goes stale.

    Parameters
    ----------
    every : int
        One report of so many is sent, counted from each trip's first.
    """

    name = "less-often"
    _spells_defaults = True

    def __init__(self, *, every: int = 3) -> None:
        self.every = whole("every", every)
        self._traits = Traits(needs_nodes=False, adds_noise=False, silent=True, every=self.every)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        return fixes[fixes.steps(memory) % self.every == 0]

    def likelihood(self, reports: Trips) -> Likelihood:
        fresh = reports.step % self.every == 0 if reports.sent_mask is None else reports.sent
        certain = np.ones(fresh.sum(), np.float32)
        rows = np.arange(reports.n_slots)
        return Likelihood(offsets_of(fresh), reports.node[fresh], certain, rows, exact=True)

    def guarantee(self) -> Guarantee:
        reason = "A fresh report is the true node, which no other node would have sent."
        return Guarantee("violated", math.nan, reason)
