"""Runs and trains the transformer on trips. This is the half of the predictor that needs torch.

The transformer shares a slot's probability among three groups: the shortlisted nodes one by one,
the other successors of the previous node together, and all nodes by the prior. Within the second
group, the Markov model's proportions hold.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vtlib.algorithms.next_location.inputs import Slots
from vtlib.algorithms.next_location.transformer import MEMORY, Transformer
from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.core.models.predictor.counts import NO_FOLD, Counts, Rows, folds_of
from vtlib.core.models.predictor.shortlist import LAGS, Shortlister, past_of
from vtlib.core.models.training import device, one_thread, train
from vtlib.core.roads.search import graph_of
from vtlib.core.traces.trips import Trips

BATCH, LEARNING_RATE = 50, 0.001  # The paper's.
STRETCH = 24  # The most slots of one trip in a batch.
LOOKBACK = MEMORY + LAGS  # No node further back can change a score.
CHUNK_SLOTS = 1024  # Scored at a time.
VALIDATION_SLOTS = 20_000
OTHER_SUCCESSORS, PRIOR = -2, -1  # The transformer's last two outputs.

SparseRows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Minibatch(NamedTuple):
    """Stretches of trips, end to end."""

    slots: Slots
    rows: Rows
    chosen: np.ndarray  # Each shortlist's positions in `rows`, padded with -1.
    depth: np.ndarray  # Each slot's position in its stretch.


class Scorer:
    """The transformer, with the Markov counts that it corrects.

    `unlisted_share` is how often a vehicle goes to none of its node's successors.
    """

    def __init__(
        self, counts: Counts, prior: np.ndarray, unlisted_share: float, *, gcn: bool
    ) -> None:
        self.counts, self.prior, self.unlisted_share = counts, prior, unlisted_share
        self.shortlister = Shortlister(counts)
        zero = np.zeros(1, np.int64)
        example = self._batch(zero, zero, zero, zero, zero).slots
        widths = {"n_motion": example.motion.shape[1], "n_features": example.features.shape[2]}
        network = Transformer(graph_of(counts.successors.roads), gcn=gcn, **widths)
        self.network = network.to(device()).eval()

    def _batch(
        self,
        node: np.ndarray,
        at: np.ndarray,
        step: np.ndarray,
        depth: np.ndarray,
        fold: np.ndarray,
    ) -> Minibatch:
        """The slots at positions `at` of `node`. The other arguments have one value for each."""
        return Minibatch(*self.shortlister(past_of(node, at, step), step, fold), depth)

    def _chunks(
        self, node: np.ndarray, step: np.ndarray, first: int
    ) -> Iterator[tuple[Minibatch, np.ndarray, int]]:
        """Batches of the slots from `first` on, with their positions and how many only lead in.

        A chunk that begins in mid-trip repeats the slots that attention can reach back to.
        """
        for start in range(first, len(node), CHUNK_SLOTS):
            lead_in = min(MEMORY, int(step[start]))
            at = np.arange(start - lead_in, min(start + CHUNK_SLOTS, len(node)))
            depth = np.minimum(step[at], at - at[0])
            yield self._batch(node, at, step[at], depth, np.full(len(at), NO_FOLD)), at, lead_in

    @cached_property
    def _embeddings(self) -> Tensor:
        return self.network.embed(np.arange(len(self.prior)))

    def rows(self, node: np.ndarray, step: np.ndarray, first: int = 0) -> SparseRows:
        """Row lengths, nodes, probabilities and the prior's shares, for the slots from `first`."""
        parts = [(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0), np.empty(0))]
        with one_thread(), torch.no_grad():
            for batch, _, lead_in in self._chunks(node, step, first):
                parts.append(self._rows_of(batch, lead_in))
        lengths, nodes, probability, rest = map(np.concatenate, zip(*parts, strict=True))
        return lengths, nodes, probability, rest

    def _rows_of(self, batch: Minibatch, lead_in: int) -> SparseRows:
        slots, rows, chosen, depth = batch
        log_shares = self.network(slots, depth, self.unlisted_share, self._embeddings)
        shares = np.exp(log_shares.cpu().numpy().astype(float))
        shares /= shares.sum(1, keepdims=True)

        slot, is_listed = owners(rows.offsets), chosen >= 0
        probability = rows.probability[: len(slot), -1].astype(float)
        probability[chosen[is_listed]] = 0
        others_total = np.maximum(np.bincount(slot, probability, len(depth)), 1e-300)
        probability *= (shares[:, OTHER_SUCCESSORS] / others_total)[slot]
        probability[chosen[is_listed]] = shares[:, :OTHER_SUCCESSORS][is_listed]

        wanted = slice(rows.offsets[lead_in], rows.offsets[-1])
        nodes = self.counts.successors.node[rows.entry[wanted]]
        return np.diff(rows.offsets[lead_in:]), nodes, probability[wanted], shares[lead_in:, PRIOR]

    def _targets(self, batch: Minibatch, true: np.ndarray) -> np.ndarray:
        """The probability of the true node within each of the network's outputs."""
        slots, rows, chosen, _ = batch
        successors = self.counts.successors
        is_true = (slots.node == true[:, None]) & (chosen >= 0)
        entry = successors.entry(slots.previous, true)
        is_other = (entry >= 0) & ~is_true.any(1)
        position = rows.offsets[:-1] + entry - successors.offsets[slots.previous]
        others_total = np.maximum(slots.base[is_other, -1], 1e-30)
        among_others = np.zeros(len(true))
        among_others[is_other] = rows.probability[position[is_other], -1] / others_total
        return np.column_stack([is_true, among_others, self.prior[true]]).astype(np.float32)

    def _losses(
        self, slots: Slots, depth: np.ndarray, targets: np.ndarray, lead_in: int = 0
    ) -> Tensor:
        """The cross-entropy of each slot after the lead-in that has a past."""
        log_shares = self.network(slots, depth, self.unlisted_share)
        scored = lead_in + np.flatnonzero(slots.previous[lead_in:] >= 0)
        log_targets = torch.as_tensor(targets, device=log_shares.device).log()
        return -(log_shares + log_targets)[scored].logsumexp(1)

    def fit(
        self, trips: Trips, validation: Trips, steps: int, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Train on the trips that were counted, each seeing the counts of the other folds only."""
        fold, lengths = folds_of(trips), trips.lengths
        # Stretches may overhang a trip's ends, which makes every slot equally likely.
        first_stretch = offsets_of((lengths + STRETCH - 1) * (lengths > 1))

        def batch_loss() -> Tensor:
            drawn = rng.integers(first_stretch[-1], size=BATCH)
            trip = np.searchsorted(first_stretch, drawn, side="right") - 1
            end = drawn - first_stretch[trip] + 1
            begin = np.maximum(end - STRETCH, 0)
            offsets = offsets_of(np.minimum(end, lengths[trip]) - begin)

            stretch = owners(offsets)
            depth = np.arange(len(stretch)) - offsets[stretch]
            step = begin[stretch] + depth
            at = trips.offsets[trip[stretch]] + step
            batch = self._batch(trips.node, at, step, depth, fold[trip[stretch]])
            losses = self._losses(batch.slots, depth, self._targets(batch, trips.node[at]))
            return losses.sum() / max(len(losses), 1)

        sample = validation[validation.lengths > 1].sample(VALIDATION_SLOTS, rng)
        node, step = sample.node[:VALIDATION_SLOTS], sample.step[:VALIDATION_SLOTS]
        held_out = [
            (batch.slots, batch.depth, self._targets(batch, node[at]), lead_in)
            for batch, at, lead_in in self._chunks(node, step, 0)
        ]
        return train(
            self.network,
            batch_loss,
            lambda: torch.cat([self._losses(*chunk) for chunk in held_out]).mean().item(),
            steps=steps,
            learning_rate=LEARNING_RATE,
            label="Training the next-location model",
        )
