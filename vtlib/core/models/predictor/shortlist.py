"""What the transformer is told about each slot: the recent motion and the likeliest next nodes.

The numbers in the features only scale each to about unit size. A change to any feature, or to their
order, needs a new `MODEL_VERSION`.
"""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.next_location.inputs import Slots
from vtlib.compiled import kernel
from vtlib.core.models.predictor.counts import Counts, Rows
from vtlib.core.roads.network import RoadNetwork

LAGS = 6  # Earlier slots that describe the motion.
SHORTLIST = 24  # Successors rescored one by one. The others are rescored together.
LONGEST_DRIVE = 2  # In slots. Longer drives, and steps that the roads do not list, count as this.
_TINY = np.float32(1e-12)


def past_of(node: np.ndarray, slots: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The LAGS nodes before each of `slots`, latest first, and -1 before its trip began."""
    lag = np.arange(1, LAGS + 1)
    return np.where(lag <= step[:, None], node[np.maximum(slots[:, None] - lag, 0)], -1)


class _Moves(NamedTuple):
    """Each slot's last moves, latest first, as (slots, LAGS - 1). They are 0 before its trip."""

    known: np.ndarray
    drive: np.ndarray  # Twice the driving time at the speed limit, in slots.
    shift_km: np.ndarray  # East + i north, so that a turn is a quotient.


class Shortlister:
    """Turns each slot's past into the transformer's `Slots`."""

    def __init__(self, counts: Counts) -> None:
        self.counts, self.successors = counts, counts.successors
        roads = self.successors.roads
        self.place_km = roads.xy_km @ np.array([1, 1j])
        self.node_features = _node_features(roads)

    def __call__(
        self, past: np.ndarray, step: np.ndarray, fold: np.ndarray
    ) -> tuple[Slots, Rows, np.ndarray]:
        """The slots, their Markov rows, and each shortlist's positions in those rows (or -1).

        `past` is as `past_of` gives it. Each slot sees the counts without its `fold`.
        """
        rows = self.counts.rows(past, fold)
        chosen, base = _likeliest(rows.offsets, np.ascontiguousarray(rows.probability[:, -1]))
        if not len(rows.entry):  # Only first slots: give the padding something to point at.
            entry, p, seen = (np.zeros((1, *x.shape[1:]), x.dtype) for x in rows[1:4])
            rows = rows._replace(entry=entry, probability=p, seen=seen)
        entry, moves = rows.entry[chosen], self._last_moves(past)
        slots = Slots(
            previous=past[:, 0],
            step=step,
            motion=self._motion(past, fold, moves, rows, entry, base),
            node=self.successors.node[entry],
            features=self._features(past, fold, moves, rows, chosen),
            base=base,
        )
        return slots, rows, chosen

    def _last_moves(self, past: np.ndarray) -> _Moves:
        origin, end = past[:, 1:], past[:, :-1]
        known, entry = origin >= 0, self.successors.entry(origin, end)
        drive = np.where(entry >= 0, self._drive(entry), 2 * LONGEST_DRIVE)
        return _Moves(known, drive * known, (self.place_km[end] - self.place_km[origin]) * known)

    def _drive(self, entry: np.ndarray) -> np.ndarray:
        return 2 * self.successors.drive[entry].clip(0, LONGEST_DRIVE)

    def _features(
        self, past: np.ndarray, fold: np.ndarray, moves: _Moves, rows: Rows, chosen: np.ndarray
    ) -> np.ndarray:
        """A description of the move to each shortlisted node, as (slots, SHORTLIST, features)."""
        entry, here = rows.entry[chosen], past[:, :1]
        node, drive = self.successors.node[entry], self._drive(entry)
        shift_km = (self.place_km[node] - self.place_km[here]).astype(np.complex64)
        length_km, direction = np.abs(shift_km), _unit(shift_km)

        def turn_from(earlier_km: np.ndarray) -> np.ndarray:
            return direction * _unit(earlier_km).conj().astype(np.complex64)[:, None]

        latest = np.argmax(moves.shift_km != 0, axis=1)  # The last move that went anywhere.
        turn = turn_from(moves.shift_km[np.arange(len(past)), latest])
        log_markov = np.log(np.take(rows.probability, chosen, 0) + np.float32(1e-5))
        popularity, fold = self.counts.popularity, fold[:, None]
        columns = [
            # What history says, at each order.
            *np.moveaxis(log_markov / 2 + 2, 2, 0),
            *np.moveaxis(np.log1p(np.take(rows.seen, chosen, 0)) / 2, 2, 0),
            # What kind of node it is.
            *np.moveaxis(np.take(self.node_features, node, 0), 2, 0),
            np.log(popularity[fold, node]) - np.log(popularity[fold, here]),
            # How far it is, and how that compares with the last moves.
            2 * drive - 2,
            np.log1p(self.successors.drive[entry]),
            2 * np.abs(drive - moves.drive[:, :1]),
            2 * np.abs(drive - moves.drive[:, :2].mean(1, keepdims=True)),
            np.log1p(20 * length_km),
            np.log((20 * length_km + 0.5) / (3 * drive + 0.5)),
            # How it turns from the last move, and from the last few together.
            2 * turn.real,
            turn.imag,
            2 * turn_from(moves.shift_km.sum(1)).real,
            # Whether it stays put, goes back, or returns to an earlier node.
            2 * (node == here),
            2 * (node == past[:, 1:2]),
            2 * np.logical_or.reduce([node == past[:, [lag]] for lag in range(2, LAGS)]),
        ]
        return np.moveaxis(np.array(columns, np.float32), 0, 2)

    def _motion(
        self,
        past: np.ndarray,
        fold: np.ndarray,
        moves: _Moves,
        rows: Rows,
        entry: np.ndarray,
        base: np.ndarray,
    ) -> np.ndarray:
        """A description of each slot's situation, as (slots, features). A first slot's is 0."""
        here, markov = past[:, 0], base[:, :-1]
        turns = _unit(moves.shift_km[:, :-1] * moves.shift_km[:, 1:].conj())
        stays_put = self.successors.node[entry] == here[:, None]
        columns = [
            # The last moves: whether it stood, how far it drove, and how it turned.
            moves.known,
            moves.known & (past[:, 1:] == past[:, :-1]),
            moves.drive,
            np.abs(np.diff(moves.drive)),
            np.log1p(20 * np.abs(moves.shift_km)),
            turns.real,
            turns.imag[:, :2],
            # How well history knows this spot, and what kind of node it is.
            np.log1p(rows.total) / 3,
            self.node_features[here],
            np.log(self.counts.popularity[fold, here]) / 3,
            # What the Markov model expects, how sure it is, and what it leaves off the shortlist.
            (markov * self._drive(entry)).sum(1),
            (markov * stays_put).sum(1) * 3,
            (markov * np.log(markov + _TINY)).sum(1),
            np.log(base[:, -1] + 1e-4) / 4,
        ]
        return (np.column_stack(columns) * (here >= 0)[:, None]).astype(np.float32)


def _node_features(roads: RoadNetwork) -> np.ndarray:
    """The logs of each node's degree, and of its edges' mean time and speed, standardised."""
    ends = np.r_[roads.tail, roads.head]
    degree = np.bincount(ends)
    mean_s = np.bincount(ends, np.tile(roads.time_s, 2)) / degree
    mean_m = np.bincount(ends, np.tile(roads.length_m, 2)) / degree
    logs = np.log(np.c_[degree, mean_s + 0.5, mean_m / mean_s])
    return ((logs - logs.mean(0)) / (logs.std(0) + 0.1)).astype(np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Complex numbers scaled to length 1. Zero stays zero."""
    return vectors * (1 / (np.abs(vectors) + _TINY))


@kernel()
def _likeliest(offsets: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's SHORTLIST largest positive entries; their values, then the sum of the others."""
    chosen = np.full((len(offsets) - 1, SHORTLIST), -1)
    base = np.zeros((len(chosen), SHORTLIST + 1), np.float32)
    for row in range(len(chosen)):
        for i in range(offsets[row], offsets[row + 1]):  # An insertion sort.
            p, at = probability[i], SHORTLIST - 1
            base[row, SHORTLIST] += min(p, base[row, at])  # Either it or the last listed is left.
            if p <= base[row, at]:
                continue
            while at and base[row, at - 1] < p:
                base[row, at], chosen[row, at] = base[row, at - 1], chosen[row, at - 1]
                at -= 1
            base[row, at], chosen[row, at] = p, i
    return chosen, base
