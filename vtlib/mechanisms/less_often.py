"""The baseline that adds no noise and simply reports less often."""

import itertools
import math

import numpy as np

from vtlib.errors import whole
from vtlib.mechanisms.base import Guarantee, Mechanism, Randomness, Reporter
from vtlib.mechanisms.likelihood import Likelihood
from vtlib.ragged import offsets_of
from vtlib.traces.trips import Trips


class LessOften(Mechanism):
    """Send the exact node at every `every`-th slot. In between, the last report goes stale."""

    name = "less-often"
    _settings = ("every",)

    def __init__(self, *, every: int = 3) -> None:
        self.every = whole("every", every)

    def start(self, rng: Randomness = None) -> Reporter:
        steps, last = itertools.count(), 0

        def reporter(node: int) -> int:
            nonlocal last
            last = last if next(steps) % self.every else node
            return last

        return reporter

    def _draw(self, trips: Trips, rng: np.random.Generator) -> np.ndarray:
        return trips.node[np.arange(trips.n_slots) - trips.step % self.every]

    def likelihood(self, reports: Trips) -> Likelihood:
        fresh = reports.step % self.every == 0
        certain = np.ones(fresh.sum(), np.float32)
        rows = np.arange(reports.n_slots)
        return Likelihood(offsets_of(fresh), reports.node[fresh], certain, rows, exact=True)

    def guarantee(self) -> Guarantee:
        reason = "A fresh report is the true node, which no other node would have sent."
        return Guarantee("violated", math.nan, reason)
