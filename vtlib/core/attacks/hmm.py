"""The paper's HMM baseline: the likeliest path of a first-order hidden Markov model."""

import itertools

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.attacks.base import Attack
from vtlib.core.inference.beam import BEAM, JUMP, MOST_STATES, add, prune
from vtlib.core.inference.emissions import Emissions, clear_row, emissions_of, load_row
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.moves import Moves, moves_of
from vtlib.core.traces.trips import Trips

PATH_BEAM = BEAM / 30  # A pruned state may cost the whole path, and these states are cheap.


class HMM(Attack):
    """The likeliest path (Viterbi) under first-order transitions learned from history.

    Parameters
    ----------
    aware : bool
        Whether it knows the defence. See `Attack`.
    """

    name = "hmm"

    def locate(self, reports: Trips) -> np.ndarray:
        moves = moves_of(self.history)
        return viterbi(moves, self.prior, self.likelihood(reports), reports.offsets)


def viterbi(
    moves: Moves,
    prior: np.ndarray,
    likelihood: Likelihood,
    offsets: np.ndarray,
    *,
    beam: float = PATH_BEAM,
    jump: float = JUMP,
) -> np.ndarray:
    """Each trip's likeliest path, a node a slot. The arguments are as in `forward_backward`."""
    emissions = emissions_of(likelihood._replace(moves=None), len(prior), 0)
    paths = [
        _likeliest_path(moves, prior, emissions, first, end, beam, jump)
        for first, end in itertools.pairwise(offsets.tolist())
    ]
    return np.concatenate(paths)


@kernel()
def _likeliest_path(
    moves: Moves,
    prior: np.ndarray,
    emissions: Emissions,
    first: int,
    end: int,
    beam: float,
    jump: float,
) -> np.ndarray:
    n_nodes, by_node = len(prior), emissions.by_node
    everywhere = np.arange(n_nodes).astype(np.int32)
    best, touched = np.zeros(n_nodes), np.empty(n_nodes + 1, np.int32)
    came_from = np.zeros(n_nodes, np.int32)
    # For each slot: the nodes kept, and where each one's predecessor is among the slot before's.
    nodes, pointers = [everywhere[:0]], [everywhere[:0]]
    score = np.ones(1)
    for slot in range(first, end):
        row, silent = load_row(emissions, slot)
        count, leader = 0, np.argmax(score)
        odds = 1.0 if slot == first else score[leader] * jump / (1 - jump)
        for node in everywhere if silent and slot == first else row:
            count = add(best, touched, count, node, odds * prior[node] * (silent + by_node[node]))
            came_from[node] = leader
        for i, start in enumerate(nodes[-1]):
            for move in range(moves.offsets[start], moves.offsets[start + 1]):
                node = moves.node[move]
                value = score[i] * moves.probability[move] * (silent + by_node[node])
                if value > best[node]:
                    count = add(best, touched, count, node, value)
                    best[node], came_from[node] = value, i
        kept, score = prune(best, touched[:count], beam, MOST_STATES)
        nodes.append(kept)
        pointers.append(came_from[kept])
        clear_row(emissions, slot)

    path, at = np.empty(end - first, np.int32), np.argmax(score)
    for step in range(end - first, 0, -1):
        path[step - 1] = nodes[step][at]
        at = pointers[step][at]
    return path
