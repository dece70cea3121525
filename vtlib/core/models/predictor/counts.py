"""Smoothed Markov predictions of every order up to a few, from which the transformer starts.

A model of order m predicts the next node from the last m, which are its *context*. Each order is
smoothed toward the one below, and order 0 goes by the roads and by the nodes' popularity.

Counts form a trie. A key of order m is `context * MAX_ROW + column`. The column is the next
node's place in its row of successors. The context is the present node for m = 1, and otherwise
the position of the previous slot's key among those of order m - 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import take_rows
from vtlib.compiled import kernel
from vtlib.core.models.predictor.successors import MAX_ROW, Successors, find, narrowed, popularity
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

DISCOUNT, STRENGTH = 0.7, 1.0  # Pitman-Yor smoothing. The network learns to correct it.
FOLDS = 10
NO_FOLD = 0  # Leaves no trip out of the counts.
FEWEST_VEHICLES = 4  # With fewer, a fold of whole vehicles would take too much of history away.


class Rows(NamedTuple):
    """For each slot, the successors of its previous node. First slots have empty rows."""

    offsets: np.ndarray
    entry: np.ndarray  # Positions in the arrays of `Successors`.
    probability: np.ndarray  # (entries, order + 1).
    seen: np.ndarray  # (entries, order): how often each followed the context.
    total: np.ndarray  # (slots, order): how often each context was seen.


def folds_of(trips: Trips) -> np.ndarray:
    """Deal trips into folds, numbered from 1, by vehicle unless vehicles are very few."""
    vehicle = np.unique(trips.vehicle, return_inverse=True)[1]
    return 1 + (vehicle if trips.n_vehicles >= FEWEST_VEHICLES else np.arange(len(trips))) % FOLDS


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each node was visited, and each successor followed each context.

    Row f of `visits` and `count` leaves fold f out, and row 0 counts all trips. A network trained
    on counts that hold the very trip it is predicting would overtrust them.
    """

    successors: Successors
    starts: np.ndarray  # Where each order's keys start.
    key: np.ndarray  # Sorted within each order.
    count: np.ndarray  # (folds + 1, keys)
    visits: np.ndarray  # (folds + 1, nodes)

    @classmethod
    def fit(cls, successors: Successors, trips: Trips, order: int) -> "Counts":
        fold = np.repeat(folds_of(trips).astype(np.int8), trips.lengths)

        def before(values: np.ndarray) -> np.ndarray:
            """The value at each slot's previous slot, or -1 at a trip's first."""
            shifted = np.roll(values, 1)
            shifted[trips.offsets[:-1]] = -1
            return shifted

        context = before(trips.node)
        entry = successors.entry(context, trips.node)
        column = (entry - successors.offsets[context]).astype(np.uint8)
        listed = entry >= 0
        del entry  # History may have millions of slots.
        keys, counts = [np.empty(0, np.int64)], [np.empty((FOLDS + 1, 0), np.int32)]
        for _ in range(order):
            known = listed & (context >= 0)
            position, key = pd.factorize(
                context[known].astype(np.int64) * MAX_ROW + column[known], sort=True
            )
            keys.append(key)
            counts.append(_counted_by_fold(position, fold[known], len(key)))
            context = np.full(trips.n_slots, -1, np.int32)
            context[known] = position
            context = before(context)
        starts = np.cumsum([len(key) for key in keys])
        visits = _counted_by_fold(trips.node, fold, trips.roads.n_nodes)
        return cls(successors, starts, np.concatenate(keys), np.hstack(counts), visits)

    @property
    def order(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def popularity(self) -> np.ndarray:
        return popularity(self.visits)

    def rows(self, past: np.ndarray, fold: np.ndarray) -> Rows:
        """Predict each slot from its `past`, with the counts that leave out its `fold`.

        `past` is (slots, lags): the latest node first, and -1 before the trip began.
        """
        successors, order = self.successors, self.order
        started = past[:, 0] >= 0
        offsets, entry = take_rows(successors.offsets, past[started, 0])
        rows = Rows(
            offsets=offsets[np.r_[0, np.cumsum(started)]],
            entry=entry,
            probability=np.empty((len(entry), order + 1), np.float32),
            seen=np.zeros((len(entry), order), np.float32),
            total=np.zeros((len(past), order), np.float32),
        )
        tables = successors.node, successors.ease, self.popularity, self.key, self.count
        _smooth(rows, self._key_spans(past), fold, *tables)
        return rows

    def _key_spans(self, past: np.ndarray) -> np.ndarray:
        """Where the keys of each slot's context begin and end, as (slots, order, 2)."""
        successors, order = self.successors, self.order
        spans = np.empty((len(past), order, 2), np.int64)
        if not order:
            return spans
        # Column c of these three is about the slot that lies c slots back.
        context = past[:, :order].astype(np.int64)
        step_entry = successors.entry(past[:, 1:order], context[:, :-1])
        step_column = step_entry - successors.offsets[past[:, 1:order]]
        for m in range(order):
            key = self.key[self.starts[m] : self.starts[m + 1]]
            bounds = (context[:, :1] + [0, 1]) * MAX_ROW
            spans[:, m] = self.starts[m] + np.searchsorted(key, bounds)
            # Go one level down the trie: each context is extended by the step that followed it.
            n_left = order - m - 1
            extended = context[:, 1:] * MAX_ROW + step_column[:, :n_left]
            context = find(key, np.where(step_entry[:, :n_left] >= 0, extended, -1))
        return spans

    def to_arrays(self) -> Arrays:
        """Only the counts of all trips are kept: the folds serve training alone."""
        return self.successors.to_arrays() | {
            "count_starts": self.starts,
            "count_key": narrowed(self.key),
            "count": narrowed(self.count[:1]),
            "visits": self.visits[:1].copy(),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, successors: Successors) -> "Counts":
        key, count = arrays["count_key"].astype(np.int64), arrays["count"].astype(np.int32)
        return cls(successors, arrays["count_starts"], key, count, arrays["visits"])


def _counted_by_fold(item: np.ndarray, fold: np.ndarray, n_items: int) -> np.ndarray:
    """How often each item occurs: in all, and then without each fold."""
    counts = np.empty((FOLDS + 1, n_items), np.int32)
    counts[NO_FOLD] = np.bincount(item, minlength=n_items)
    for left_out in range(1, FOLDS + 1):
        counts[left_out] = counts[NO_FOLD] - np.bincount(item[fold == left_out], minlength=n_items)
    return counts


@kernel()
def _smooth(
    rows: Rows,
    spans: np.ndarray,
    folds: np.ndarray,
    node: np.ndarray,
    ease: np.ndarray,
    popularity: np.ndarray,
    key: np.ndarray,
    count: np.ndarray,
) -> None:
    """Fill in `rows`. Each order discounts its counts, and shares that out as the order below."""
    offsets, entry, p, seen, total = rows
    for slot in range(len(spans)):
        first, end, fold = offsets[slot], offsets[slot + 1], folds[slot]
        mass = 0.0
        for i in range(first, end):
            p[i, 0] = ease[entry[i]] * popularity[fold, node[entry[i]]]
            mass += p[i, 0]
        for i in range(first, end):
            p[i, 0] /= mass

        for m in range(spans.shape[1]):
            n_seen = n_distinct = 0
            for k in range(spans[slot, m, 0], spans[slot, m, 1]):
                seen[first + key[k] % MAX_ROW, m] = count[fold, k]
                n_seen += count[fold, k]
                n_distinct += count[fold, k] > 0
            total[slot, m] = n_seen
            spare, scale = STRENGTH + DISCOUNT * n_distinct, 1 / (n_seen + STRENGTH)
            for i in range(first, end):
                p[i, m + 1] = (max(seen[i, m] - DISCOUNT, 0) + spare * p[i, m]) * scale
