"""Runs and trains the transformer on trips. This is the half of the predictor that needs torch."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vtlib.algorithms.next_location.inputs import Slots
from vtlib.algorithms.next_location.transformer import MEMORY, Transformer
from vtlib.core.models.predictor.counts import Counts, Rows, folds_of
from vtlib.core.models.predictor.shortlist import LAGS, Describer, past_of
from vtlib.core.models.training import device, one_thread, train
from vtlib.core.ragged import offsets_of, owners
from vtlib.core.roads.search import graph_of
from vtlib.core.traces.trips import Trips

BATCH, LEARNING_RATE = 50, 0.001  # The paper's.
STRETCH = 24  # The most slots of one trip in a batch.
LOOKBACK = MEMORY + LAGS  # No node further back can change a score.
_CHUNK = 1024
_VALIDATION_SLOTS = 20_000


class Batch(NamedTuple):
    slots: Slots
    rows: Rows
    chosen: np.ndarray  # Each shortlist's places in `rows`, padded with -1.
    depth: np.ndarray


class Scorer:
    def __init__(self, counts: Counts, prior: np.ndarray, miss: float, *, gcn: bool) -> None:
        self.counts, self.prior, self.miss = counts, prior, miss
        self.describe = Describer(counts)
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
        view: np.ndarray,
    ) -> Batch:
        return Batch(*self.describe(past_of(node, at, step), step, view), depth)

    def _chunks(
        self, node: np.ndarray, step: np.ndarray, first: int
    ) -> Iterator[tuple[Batch, np.ndarray, int]]:
        """Batches of the slots from `first` on, with their slots and how many only lead in."""
        for start in range(first, len(node), _CHUNK):
            lead = min(MEMORY, int(step[start]))
            at = np.arange(start - lead, min(start + _CHUNK, len(node)))
            depth = np.minimum(step[at], at - at[0])
            yield self._batch(node, at, step[at], depth, np.zeros(len(at), np.int64)), at, lead

    @cached_property
    def _table(self) -> Tensor:
        return self.network.embed(np.arange(len(self.prior)))

    def rows(
        self, node: np.ndarray, step: np.ndarray, first: int = 0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Row lengths, nodes, probabilities and the prior's shares, for the slots from `first`."""
        parts = [(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0), np.empty(0))]
        with one_thread(), torch.no_grad():
            for (slots, rows, chosen, depth), _, lead in self._chunks(node, step, first):
                log_shares = self.network(slots, depth, self.miss, self._table)
                shares = np.exp(log_shares.cpu().numpy().astype(float))
                shares /= shares.sum(1, keepdims=True)
                owner, listed = owners(rows.offsets), chosen >= 0
                p = rows.probability[: len(owner), -1].astype(float)
                p[chosen[listed]] = 0
                p *= (shares[:, -2] / np.maximum(np.bincount(owner, p, len(depth)), 1e-300))[owner]
                p[chosen[listed]] = shares[:, :-2][listed]
                keep = slice(rows.offsets[lead], rows.offsets[-1])
                nodes = self.counts.successors.node[rows.entry[keep]]
                parts.append((np.diff(rows.offsets[lead:]), nodes, p[keep], shares[lead:, -1]))
        lengths, nodes, probability, rest = map(np.concatenate, zip(*parts, strict=True))
        return lengths, nodes, probability, rest

    def _answers(self, batch: Batch, truth: np.ndarray) -> np.ndarray:
        """The probability of the true node under each of the network's outputs."""
        slots, rows, chosen, _ = batch
        successors = self.counts.successors
        hit = (slots.node == truth[:, None]) & (chosen >= 0)
        entry = successors.entry(slots.previous, truth)
        other = (entry >= 0) & ~hit.any(1)
        at = rows.offsets[:-1] + entry - successors.offsets[slots.previous]
        within = np.zeros(len(truth))
        within[other] = rows.probability[at[other], -1] / np.maximum(slots.base[other, -1], 1e-30)
        return np.column_stack([hit, within, self.prior[truth]]).astype(np.float32)

    def _losses(
        self, slots: Slots, depth: np.ndarray, answers: np.ndarray, lead: int = 0
    ) -> Tensor:
        """The cross-entropy of each slot after the lead-in that has a past."""
        log_shares = self.network(slots, depth, self.miss)
        scored = lead + np.flatnonzero(slots.previous[lead:] >= 0)
        log_answers = torch.as_tensor(answers, device=log_shares.device).log()
        return -(log_shares + log_answers)[scored].logsumexp(1)

    def fit(
        self, trips: Trips, validation: Trips, steps: int, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Train on the trips that were counted, each seeing the counts of the other folds only."""
        fold, lengths = folds_of(trips), trips.lengths
        # Stretches may overhang a trip's ends, which makes every slot equally likely.
        starts = offsets_of((lengths + STRETCH - 1) * (lengths > 1))

        def batch_loss() -> Tensor:
            draw = rng.integers(starts[-1], size=BATCH)
            trip = np.searchsorted(starts, draw, side="right") - 1
            end = draw - starts[trip] + 1
            begin = np.maximum(end - STRETCH, 0)
            offsets = offsets_of(np.minimum(end, lengths[trip]) - begin)
            owner = owners(offsets)
            depth = np.arange(len(owner)) - offsets[owner]
            step = begin[owner] + depth
            at = trips.offsets[trip[owner]] + step
            batch = self._batch(trips.node, at, step, depth, fold[trip[owner]])
            losses = self._losses(batch.slots, depth, self._answers(batch, trips.node[at]))
            return losses.sum() / max(len(losses), 1)

        sample = validation[validation.lengths > 1].sample(_VALIDATION_SLOTS, rng)
        node, step = sample.node[:_VALIDATION_SLOTS], sample.step[:_VALIDATION_SLOTS]
        held = [
            (batch.slots, batch.depth, self._answers(batch, node[at]), lead)
            for batch, at, lead in self._chunks(node, step, 0)
        ]
        return train(
            self.network,
            batch_loss,
            lambda: torch.cat([self._losses(*chunk) for chunk in held]).mean().item(),
            steps=steps,
            learning_rate=LEARNING_RATE,
            label="Training the next-location model",
        )
