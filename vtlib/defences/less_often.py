"""The baseline that adds no noise and simply reports less often."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.base import Guarantee, Mechanism, Reporter
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.ragged import offsets_of
from vtlib.core.traces.trips import Trips
from vtlib.errors import whole


class LessOften(Mechanism):
    """Send the exact node at every `every`-th slot. In between, the last report goes stale."""

    name = "less-often"
    _spells_defaults = True

    def __init__(self, *, every: int = 3) -> None:
        self.every = whole("every", every)

    def _start(self, rng: np.random.Generator) -> Reporter:
        steps, last = itertools.count(), 0

        def reporter(node: int) -> int:
            nonlocal last
            last = last if next(steps) % self.every else node
            return last

        return reporter

    def _obfuscate(self, trips: Trips, rng: np.random.Generator) -> Trips:
        age = trips.step % self.every
        last = np.arange(trips.n_slots) - age
        placed_km = None if trips.placed_km is None else trips.placed_km[last]
        return replace(trips.with_nodes(trips.node[last]), placed_km=placed_km, sent_mask=age == 0)

    def _send_fixes(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        leg = (fixes["trip"] != fixes["trip"].shift()).cumsum()
        return fixes[fixes.groupby(leg).cumcount() % self.every == 0]

    def _likelihood(self, reports: Trips) -> Likelihood:
        fresh = reports.step % self.every == 0 if reports.sent_mask is None else reports.sent
        certain = np.ones(fresh.sum(), np.float32)
        rows = np.arange(reports.n_slots)
        return Likelihood(offsets_of(fresh), reports.node[fresh], certain, rows, exact=True)

    def _guarantee(self) -> Guarantee:
        reason = "A fresh report is the true node, which no other node would have sent."
        return Guarantee("violated", math.nan, reason)
