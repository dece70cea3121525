"""Smoothed Markov predictions of every order up to a few, from which the transformer starts.

Counts form a trie. A key of order m is `context * MAX_ROW + column`. The column is the next
node's place in its row of successors. The context is the present node for m = 1, and otherwise
the position of the previous slot's key among those of order m - 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.compiled import kernel
from vtlib.core.models.predictor.successors import MAX_ROW, Successors, find, narrowed, popularity
from vtlib.core.ragged import take_rows
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

DISCOUNT, STRENGTH = 0.7, 1.0  # Pitman-Yor smoothing. The network learns to correct it.
_FOLDS = 10


class Rows(NamedTuple):
    """For each slot, the successors of its previous node. First slots have empty rows."""

    offsets: np.ndarray
    entry: np.ndarray  # Positions in the arrays of `Successors`.
    probability: np.ndarray  # (entries, order + 1). Order 0 goes by the roads and by popularity.
    seen: np.ndarray  # (entries, order): how often each followed the context.
    total: np.ndarray  # (slots, order): how often each context was seen.


def folds_of(trips: Trips) -> np.ndarray:
    """Deal trips into groups, numbered from 1, by vehicle unless vehicles are very few."""
    vehicle = np.unique(trips.vehicle, return_inverse=True)[1]
    return 1 + (vehicle if trips.n_vehicles >= 4 else np.arange(len(trips))) % _FOLDS


@dataclass(frozen=True, eq=False)
class Counts:
    """The first axis of `visits` and `count` is a view: 0 counts all trips, f all but fold f.

    A network trained on counts that hold the very trip it is predicting would overtrust them.
    """

    successors: Successors
    starts: np.ndarray  # Where each order's keys start.
    key: np.ndarray
    count: np.ndarray
    visits: np.ndarray

    @classmethod
    def fit(cls, successors: Successors, trips: Trips, order: int) -> "Counts":
        fold = np.repeat(folds_of(trips).astype(np.int8), trips.lengths)

        def views(item: np.ndarray, item_fold: np.ndarray, size: int) -> np.ndarray:
            tally = np.empty((_FOLDS + 1, size), np.int32)
            tally[0] = np.bincount(item, minlength=size)
            for f in range(1, _FOLDS + 1):
                tally[f] = tally[0] - np.bincount(item[item_fold == f], minlength=size)
            return tally

        def before(values: np.ndarray) -> np.ndarray:
            shifted = np.roll(values, 1)
            shifted[trips.offsets[:-1]] = -1
            return shifted

        context = before(trips.node)
        entry = successors.entry(context, trips.node)
        column = (entry - successors.offsets[context]).astype(np.uint8)
        listed = entry >= 0
        del entry
        keys, counts = [np.empty(0, np.int64)], [np.empty((_FOLDS + 1, 0), np.int32)]
        for _ in range(order):
            known = listed & (context >= 0)
            position, key = pd.factorize(
                context[known].astype(np.int64) * MAX_ROW + column[known], sort=True
            )
            keys.append(key)
            counts.append(views(position, fold[known], len(key)))
            context = np.full(trips.n_slots, -1, np.int32)
            context[known] = position
            context = before(context)
        starts = np.cumsum([len(key) for key in keys])
        visits = views(trips.node, fold, trips.roads.n_nodes)
        return cls(successors, starts, np.concatenate(keys), np.hstack(counts), visits)

    @property
    def order(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def popularity(self) -> np.ndarray:
        return popularity(self.visits)

    def rows(self, past: np.ndarray, view: np.ndarray) -> Rows:
        """Predict from `past`, (slots, lags): the latest node first, -1 before the trip began."""
        successors, order = self.successors, self.order
        started = past[:, 0] >= 0
        offsets, entry = take_rows(successors.offsets, past[started, 0])
        offsets = offsets[np.r_[0, np.cumsum(started)]]
        # Column c of `context` is the context as it stood c slots ago.
        context = past[:, :order].astype(np.int64)
        taken = successors.entry(past[:, 1:order], context[:, :-1]) if order else context
        column = taken - successors.offsets[past[:, 1 : max(order, 1)]]
        spans = np.empty((len(past), order, 2), np.int64)
        for m in range(order):
            key = self.key[self.starts[m] : self.starts[m + 1]]
            bounds = (context[:, :1] + [0, 1]) * MAX_ROW
            spans[:, m] = self.starts[m] + np.searchsorted(key, bounds)
            left = order - m - 1
            wanted = context[:, 1:] * MAX_ROW + column[:, :left]
            context = find(key, np.where(taken[:, :left] >= 0, wanted, -1))
        rows = Rows(
            offsets,
            entry,
            np.empty((len(entry), order + 1), np.float32),
            np.zeros((len(entry), order), np.float32),
            np.zeros((len(past), order), np.float32),
        )
        tables = successors.node, successors.ease, self.popularity, self.key, self.count
        _smooth(rows, spans, view, *tables)
        return rows

    def to_arrays(self) -> Arrays:
        """Only view 0 is kept: the others serve training alone."""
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


@kernel()
def _smooth(
    rows: Rows,
    spans: np.ndarray,
    view: np.ndarray,
    node: np.ndarray,
    ease: np.ndarray,
    pull: np.ndarray,
    key: np.ndarray,
    count: np.ndarray,
) -> None:
    offsets, entry, p, seen, total = rows
    for slot in range(len(spans)):
        first, last, v, mass = offsets[slot], offsets[slot + 1], view[slot], 0.0
        for i in range(first, last):
            p[i, 0] = ease[entry[i]] * pull[v, node[entry[i]]]
            mass += p[i, 0]
        for i in range(first, last):
            p[i, 0] /= mass
        for m in range(spans.shape[1]):
            n = kinds = 0
            for k in range(spans[slot, m, 0], spans[slot, m, 1]):
                seen[first + key[k] % MAX_ROW, m] = count[v, k]
                n += count[v, k]
                kinds += count[v, k] > 0
            total[slot, m] = n
            spare, scale = STRENGTH + DISCOUNT * kinds, 1 / (n + STRENGTH)
            for i in range(first, last):
                p[i, m + 1] = (max(seen[i, m] - DISCOUNT, 0) + spare * p[i, m]) * scale
