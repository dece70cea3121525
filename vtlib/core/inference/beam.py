"""Beam search in a hidden Markov model of driving: the parts that all its users share.

Those are the pass over likelihoods by node (forward_backward.py), the one over reports at their own
times (tracker/lattice.py), and the Viterbi path. Each keeps only the likeliest states of a slot, in
a sparse vector: an array of all states that is zero between steps, and a list of those in use.
"""

from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel

# The chance that a vehicle is next seen anywhere, by the prior. So no report is impossible: one
# that the driving model cannot explain starts the track afresh.
JUMP = 1e-5
# A coarser beam hardly changes the error, but trims the tails of a belief, so that its credible
# sets hold the truth too seldom.
BEAM = 3e-6
MOST_STATES = 4000

# For kernels that Python never calls. Wrappers for so many arrays would double the time to compile.
INNER = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class Search(NamedTuple):
    """How much of the model a search keeps.

    Attributes
    ----------
    beam : float
        States below this share of the likeliest one are pruned.
    most_states : int
        About how many states are kept at a slot.
    jump : float
        The chance of starting afresh at a slot.
    fold : bool
        Whether an unlikely state first gives its mass to the `fresh_state` of its node. Dropping it
        would leave only the busy roads, and so a belief that is too sure.
    """

    beam: float = BEAM
    most_states: int = MOST_STATES
    jump: float = JUMP
    fold: bool = False

    def widened(self, width: float) -> "Search":
        """`width` divides the beam, and its root multiplies the states that are kept."""
        return self._replace(beam=self.beam / width, most_states=int(self.most_states * width**0.5))


@kernel(error_model="numpy")
def add(
    total: np.ndarray, touched: np.ndarray, count: int, at: int | np.int32, amount: float
) -> int:
    """Add to a sparse vector, and return how many of its elements are now in use.

    `touched` needs one spare place: writing always is faster than a branch that is hard to predict.
    """
    before = total[at]
    amount = amount if amount > 0 else 0.0
    touched[np.uint64(count)] = at
    total[at] = before + amount
    return count + ((before == 0) & (amount > 0))


@kernel()
def prune(
    total: np.ndarray, touched: np.ndarray, beam: float, most_states: int
) -> tuple[np.ndarray, np.ndarray]:
    """Clear a sparse vector. Returns its states within the beam, and their probabilities."""
    mass = np.empty(len(touched))
    for i, state in enumerate(touched):
        mass[i] = total[state]
        total[state] = 0.0
    least = beam * mass.max()
    while (mass >= least).sum() > most_states and 0 < 2 * least < mass.max():
        least *= 2
    kept = np.flatnonzero(mass >= least)
    return touched[kept], mass[kept] / mass[kept].sum()


@kernel()
def threshold(mass: np.ndarray, least: float, most: int) -> float:
    """`least`, raised until no more than `most` of the masses reach it, or only the greatest do."""
    while True:
        raised = 1.5 * least
        n_now = n_raised = 0
        for value in mass:
            n_now += value >= least
            n_raised += value >= raised
        if n_now <= most or not n_raised:
            return least
        least = max(raised, 1e-100)


@kernel(**INNER)
def node_marginals(
    node_of: np.ndarray,
    states: list[np.ndarray],
    weights: list[np.ndarray],
    negligible: float,
    total: np.ndarray,
    touched: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add up each slot's weighted states by node, as the first three fields of `Beliefs`.

    States with a `negligible` share are left out. `total` and `touched` are a spare sparse vector.
    """
    room = 0
    for slot_states in states:
        room += len(slot_states)
    offsets = np.zeros(len(states) + 1, np.int64)
    nodes, probability = np.empty(room, np.int32), np.empty(room)
    for slot in range(len(states)):
        weight = weights[slot]
        least = negligible * weight.sum()
        count, kept = 0, 0.0
        for i, state in enumerate(states[slot]):
            if weight[i] > least:
                count = add(total, touched, count, node_of[state], weight[i])
                kept += weight[i]
        for i, node in enumerate(touched[:count]):
            nodes[offsets[slot] + i] = node
            probability[offsets[slot] + i] = total[node] / kept
            total[node] = 0.0
        offsets[slot + 1] = offsets[slot] + count
    return offsets, nodes[: offsets[-1]].copy(), probability[: offsets[-1]].copy()
