"""What pruned searches of a hidden Markov model share: sparse vectors, evidence and the beam.

With probability `JUMP` a vehicle is next seen anywhere, by the prior. So no report is impossible:
one that the chain cannot explain starts the track afresh.
"""

from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.mechanisms.likelihood import Drifting, Likelihood, MoveTerms
from vtlib.core.models.mobility import Chain
from vtlib.core.ragged import span, unsigned

JUMP = 1e-5
# States below this share of the likeliest one are dropped. A coarser beam hardly changes the error,
# but trims the tails of a belief, so its credible sets hold the truth too seldom.
BEAM = 3e-6
MOST_STATES = 4000
_STEADY = Drifting(np.empty((0, 2)), np.empty((0, 2)), 0.0, 0.0, 0.0)


class Search(NamedTuple):
    beam: float
    most: int  # States kept at a slot.
    jump: float
    fold: bool = False  # Whether a state beyond those forgets its motion, and is not dropped.


class Evidence(NamedTuple):
    offsets: np.ndarray
    node: np.ndarray
    value: np.ndarray
    row: np.ndarray
    terms: MoveTerms
    by_node: np.ndarray  # The current slot's row, spread out and scaled to a peak of 1.
    by_move: np.ndarray
    drifting: Drifting  # With no steps, if the noise does not drift.


def evidence_of(likelihood: Likelihood, n_nodes: int, n_moves: int) -> Evidence:
    none = np.zeros(len(likelihood.offsets), np.int64), np.empty(0), np.empty(0)
    usual = (np.zeros if likelihood.drifting else np.ones)(n_moves, np.float32)
    keep, offsets, move, value = likelihood.moves or (usual, *none)
    step_km, xy_km, *others = likelihood.drifting or _STEADY
    return Evidence(
        likelihood.offsets.astype(np.int64),
        np.asarray(likelihood.node, np.int32),
        np.asarray(likelihood.value, np.float32),
        likelihood.row.astype(np.int64),
        MoveTerms(keep, offsets, move.astype(np.int32), value.astype(np.float32)),
        np.zeros(n_nodes),
        np.zeros(n_moves),
        Drifting(np.array(step_km, order="C"), np.array(xy_km, order="C"), *others),
    )


@kernel()
def load_row(evidence: Evidence, slot: int, on: bool) -> tuple[np.ndarray, float]:
    """Spread out a slot's row, or clear it. Returns its nodes, and 1 if it says nothing."""
    row, terms = evidence.row[slot], evidence.terms
    first, end, peak = evidence.offsets[row], evidence.offsets[row + 1], 0.0
    for i in range(first, end):
        peak = max(peak, evidence.value[i])
    if peak == 0:
        return evidence.node[:0], 1.0
    scale = 1 / peak if on else 0.0
    for i in range(first, end):
        evidence.by_node[evidence.node[i]] = evidence.value[i] * scale
    for i in range(terms.offsets[row], terms.offsets[row + 1]):
        evidence.by_move[terms.move[i]] = terms.value[i] * scale
    return evidence.node[first:end], 0.0


@kernel(fastmath=True)
def load_moves(evidence: Evidence, slot: int, chain: Chain, states: np.ndarray) -> None:
    """Where noise drifts, work out `by_move` for the moves that leave these states."""
    step_km, xy_km, kept, eps_per_km, blur_km = evidence.drifting
    if not len(step_km):
        return
    done = np.zeros(len(xy_km), np.bool_)
    for state in states:
        node = chain.node[state]
        if not done[node]:
            done[node] = True
            x = step_km[slot, 0] + kept * xy_km[node, 0]
            y = step_km[slot, 1] + kept * xy_km[node, 1]
            for move in span(chain.move_offsets, node):
                end = unsigned(chain.move_node[move])
                km = np.sqrt((x - xy_km[end, 0]) ** 2 + (y - xy_km[end, 1]) ** 2 + blur_km**2)
                evidence.by_move[move] = np.exp(np.float32(eps_per_km * (blur_km - km)))


@kernel(error_model="numpy")
def add(
    total: np.ndarray, touched: np.ndarray, count: int, at: int | np.int32, amount: float
) -> int:
    """Add to a sparse vector, and return how many of its elements are now in use.

    `touched` needs one spare place: writing always is faster than a branch that is hard to predict.
    """
    before, amount = total[at], amount if amount > 0 else 0.0
    touched[np.uint64(count)], total[at] = at, before + amount
    return count + ((before == 0) & (amount > 0))


@kernel()
def prune(
    new: np.ndarray, touched: np.ndarray, beam: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Take up to `most` states within the beam out of a sparse vector, and clear it."""
    mass = np.empty(len(touched))
    for i, state in enumerate(touched):
        mass[i], new[state] = new[state], 0.0
    least = beam * mass.max()
    while (mass >= least).sum() > most and 0 < 2 * least < mass.max():
        least *= 2
    kept = np.flatnonzero(mass >= least)
    return touched[kept], mass[kept] / mass[kept].sum()


@kernel()
def threshold(mass: np.ndarray, least: float, most: int) -> float:
    """`least`, raised until no more than `most` of the masses reach it, or only the greatest do."""
    while True:
        count = above = 0
        for value in mass:
            count, above = count + (value >= least), above + (value >= 1.5 * least)
        if count <= most or not above:
            return least
        least = max(1.5 * least, 1e-100)
