"""What the transformer is told about each slot: the recent motion and the likeliest next nodes."""

import numpy as np

from vtlib.algorithms.next_location.inputs import Slots
from vtlib.compiled import kernel
from vtlib.core.models.predictor.counts import Counts, Rows

LAGS = 6  # Earlier slots that describe the motion.
SHORTLIST = 24  # Successors rescored one by one. The others are rescored together.
_TINY = np.float32(1e-12)


def past_of(node: np.ndarray, slots: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The LAGS nodes before each of `slots`, latest first, and -1 before its trip began."""
    lag = np.arange(1, LAGS + 1)
    return np.where(lag <= step[:, None], node[np.maximum(slots[:, None] - lag, 0)], -1)


class Describer:
    """Turns pasts into `Slots`. Features are scaled to about unit size."""

    def __init__(self, counts: Counts) -> None:
        self.counts, self.successors = counts, counts.successors
        roads = self.successors.roads
        self.place = roads.xy_km @ np.array([1, 1j])  # Complex, so that turns are quotients.
        ends = np.r_[roads.tail, roads.head]
        degree = np.bincount(ends)
        around_s = np.bincount(ends, np.tile(roads.time_s, 2)) / degree
        speed = np.bincount(ends, np.tile(roads.length_m, 2)) / degree / around_s
        traits = np.log(np.c_[degree, around_s + 0.5, speed])
        self.node_traits = (traits - traits.mean(0)) / (traits.std(0) + 0.1)
        self.node_traits = self.node_traits.astype(np.float32)

    def __call__(
        self, past: np.ndarray, step: np.ndarray, view: np.ndarray
    ) -> tuple[Slots, Rows, np.ndarray]:
        """The slots, their Markov rows, and each shortlist's places in those rows (or -1)."""
        rows = self.counts.rows(past, view)
        chosen, base = _likeliest(rows.offsets, np.ascontiguousarray(rows.probability[:, -1]))
        if not len(rows.entry):  # Only first slots: give the padding something to point at.
            entry, p, seen = (np.zeros((1, *x.shape[1:]), x.dtype) for x in rows[1:4])
            rows = rows._replace(entry=entry, probability=p, seen=seen)
        entry = rows.entry[chosen]
        node, here = self.successors.node[entry], past[:, 0]

        known = past[:, 1:] >= 0
        taken = self.successors.entry(past[:, 1:], past[:, :-1])
        drove = 2 * np.where(taken >= 0, self.successors.drive[taken].clip(0, 2), 2) * known
        moved = (self.place[past[:, :-1]] - self.place[past[:, 1:]]) * known
        heading = _unit(moved[np.arange(len(past)), np.argmax(moved != 0, axis=1)])
        course = _unit(moved.sum(1))

        drive = 2 * self.successors.drive[entry].clip(0, 2)
        move = (self.place[node] - self.place[here, None]).astype(np.complex64)
        km, direction = np.abs(move), _unit(move)
        turn = direction * heading.conj().astype(np.complex64)[:, None]
        pull = np.log(self.counts.popularity[view[:, None], node])
        pull_here = np.log(self.counts.popularity[view, here])
        surprise = np.log(np.take(rows.probability, chosen, 0) + np.float32(1e-5))
        columns = [
            *np.moveaxis(surprise / 2 + 2, 2, 0),
            *np.moveaxis(np.log1p(np.take(rows.seen, chosen, 0)) / 2, 2, 0),
            *np.moveaxis(np.take(self.node_traits, node, 0), 2, 0),
            pull - pull_here[:, None],
            2 * drive - 2,
            np.log1p(self.successors.drive[entry]),
            2 * np.abs(drive - drove[:, :1]),
            2 * np.abs(drive - drove[:, :2].mean(1, keepdims=True)),
            np.log1p(20 * km),
            np.log((20 * km + 0.5) / (3 * drive + 0.5)),
            2 * turn.real,
            turn.imag,
            2 * (direction * course.conj().astype(np.complex64)[:, None]).real,
            2 * (node == here[:, None]),
            2 * (node == past[:, 1:2]),
            2 * np.logical_or.reduce([node == past[:, [lag]] for lag in range(2, LAGS)]),
        ]
        traits = np.moveaxis(np.array(columns, np.float32), 0, 2)

        likely = base[:, :-1]
        turns = _unit(moved[:, :-1] * moved[:, 1:].conj())
        motion = np.column_stack(
            [
                known,
                known & (past[:, 1:] == past[:, :-1]),
                drove,
                np.abs(np.diff(drove)),
                np.log1p(20 * np.abs(moved)),
                turns.real,
                turns.imag[:, :2],
                np.log1p(rows.total) / 3,
                self.node_traits[here],
                pull_here / 3,
                (likely * drive).sum(1),
                (likely * (node == here[:, None])).sum(1) * 3,
                (likely * np.log(likely + _TINY)).sum(1),
                np.log(base[:, -1] + 1e-4) / 4,
            ]
        )
        motion = (motion * (here >= 0)[:, None]).astype(np.float32)
        return Slots(here, step, motion, node, traits, base), rows, chosen


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors * (1 / (np.abs(vectors) + _TINY))


@kernel()
def _likeliest(offsets: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's SHORTLIST largest positive entries; their values, then the sum of the others."""
    chosen = np.full((len(offsets) - 1, SHORTLIST), -1)
    base = np.zeros((len(chosen), SHORTLIST + 1), np.float32)
    for row in range(len(chosen)):
        for i in range(offsets[row], offsets[row + 1]):
            p, at = probability[i], SHORTLIST - 1
            base[row, SHORTLIST] += min(p, base[row, at])
            if p <= base[row, at]:
                continue
            while at and base[row, at - 1] < p:
                base[row, at], chosen[row, at] = base[row, at - 1], chosen[row, at - 1]
                at -= 1
            base[row, at], chosen[row, at] = p, i
    return chosen, base
