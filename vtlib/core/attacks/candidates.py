"""The attacker who is given TransProtect's candidate sets, as a server that solves the LP is.

This is the one attack that sees more than reports. The sets come in order of node, so they do not
show which member is true.
"""

from typing import Self

import numpy as np

from vtlib.algorithms.ragged import offsets_of
from vtlib.core.attacks.base import Attack
from vtlib.core.attacks.timing import on_slot_times
from vtlib.core.beliefs import least_distance
from vtlib.core.inference.forward_backward import forward_backward
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.chain import Chain
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.mechanisms.transprotect import TransProtect
from vtlib.core.models.mobility import chain_of
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

FIT_SLOTS = 20_000
PSEUDO_COUNT = 0.1  # So that a run which history never shows has finite odds.


class GivenCandidates(Attack):
    """The smoother, knowing each slot's set and matrix.

    A set also gives itself away, because the true node's cheapest reports tend to be in it. How
    much a run of them favours a member is learned on history.

    `evaluate` hands it the sets. To use it alone, call `given` between `fit` and `estimate`.
    """

    name = "given-candidates"
    _knows_more = True

    def __init__(self) -> None:
        super().__init__()

    def prepare(self, history: Trips, mechanism: Mechanism, rng: np.random.Generator) -> None:
        # In an audit, the defence is a chain's one link beside the clock and the parking rule.
        defence, *others = mechanism._shown_links() if isinstance(mechanism, Chain) else [mechanism]
        if others or not isinstance(defence, TransProtect):
            raise InputError(f"{mechanism.name} has no candidate sets. Use it with TransProtect.")
        self._defence = defence
        trips = history.parts[0].sample(FIT_SLOTS, rng)
        sets = defence.candidates(trips)  # The true node comes first.
        runs, size = self._runs(sets), sets.shape[1] + 1
        n_true = np.bincount(runs[:, 0], minlength=size) + PSEUDO_COUNT
        n_false = np.bincount(runs[:, 1:].ravel(), minlength=size) + PSEUDO_COUNT
        self._odds = n_true / n_false

    def _runs(self, sets: np.ndarray) -> np.ndarray:
        """For each member, how many of its cheapest reports in a row are in the set."""
        distinct, at = np.unique(sets, return_inverse=True)
        cheapest = np.array([self._defence.cheapest(v)[: sets.shape[1]] for v in distinct])
        runs = np.empty(sets.shape, int)
        for slot, members in enumerate(at.reshape(sets.shape)):
            in_set = np.isin(cheapest[members], sets[slot])
            runs[slot] = in_set.cumprod(axis=1).sum(axis=1)
        return runs

    def given(self, sets: np.ndarray) -> Self:
        """Take the sets, as (slots, k), of the reports that `estimate` will get."""
        self._sets = np.sort(sets, axis=1).astype(np.int32)
        return self

    def _told(self, disclosed: np.ndarray) -> None:
        self.given(disclosed)

    def estimate(self, reports: Trips) -> Trips:
        sent = reports.sent
        mismatch = "The candidate sets are not those of these reports. Call given again."
        if len(self._sets) != reports.n_slots:
            raise InputError(mismatch)
        sets, reported = self._sets[sent], reports.node[sent]
        if not (sets == reported[:, None]).any(axis=1).all():
            raise InputError(mismatch)
        value = self._odds[self._runs(sets)]
        for row, (nodes, report) in enumerate(zip(sets, reported, strict=True)):
            value[row] *= self._defence.matrix(nodes)[:, nodes.searchsorted(report)]
        offsets, slots = offsets_of(sent * sets.shape[1]), np.arange(reports.n_slots)
        likelihood = Likelihood(offsets, sets.ravel(), value.ravel(), slots, exact=False)
        beliefs = forward_backward(chain_of(self.history), self.prior, likelihood, reports.offsets)
        return reports.with_nodes(least_distance(on_slot_times(beliefs, reports), reports.roads))
