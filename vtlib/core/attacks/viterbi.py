"""The likeliest path of a first-order hidden Markov model, pruned."""

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.mechanisms.beam import (
    BEAM,
    JUMP,
    MOST_STATES,
    Evidence,
    add,
    evidence_of,
    load_row,
    prune,
)
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.moves import Moves


def viterbi(
    moves: Moves,
    prior: np.ndarray,
    likelihood: Likelihood,
    offsets: np.ndarray,
    *,
    beam: float = BEAM / 30,
    jump: float = JUMP,
) -> np.ndarray:
    """The likeliest path of each trip under the first-order model."""
    evidence = evidence_of(likelihood._replace(moves=None), len(prior), 0)
    return _viterbi(moves, prior, evidence, offsets, beam, jump)


@kernel()
def _viterbi(
    moves: Moves,
    prior: np.ndarray,
    evidence: Evidence,
    trips: np.ndarray,
    beam: float,
    jump: float,
) -> np.ndarray:
    n, by_node = len(prior), evidence.by_node
    best, touched, came_from = np.zeros(n), np.empty(n + 1, np.int32), np.zeros(n, np.int32)
    path, everywhere = np.empty(trips[-1], np.int32), np.arange(n).astype(np.int32)
    for trip in range(len(trips) - 1):
        first, end = trips[trip], trips[trip + 1]
        nodes, backs, score = [everywhere[:0]], [everywhere[:0]], np.ones(1)
        for slot in range(first, end):
            (row, blank), count, top = load_row(evidence, slot, True), 0, np.argmax(score)
            odds = 1.0 if slot == first else score[top] * jump / (1 - jump)
            for node in everywhere if blank and slot == first else row:
                count = add(
                    best, touched, count, node, odds * prior[node] * (blank + by_node[node])
                )
                came_from[node] = top
            for i, start in enumerate(nodes[-1]):
                for move in range(moves.offsets[start], moves.offsets[start + 1]):
                    node = moves.node[move]
                    value = score[i] * moves.probability[move] * (blank + by_node[node])
                    if value > best[node]:
                        count = add(best, touched, count, node, value)
                        best[node], came_from[node] = value, i
            kept, score = prune(best, touched[:count], beam, MOST_STATES)
            nodes.append(kept)
            backs.append(came_from[kept])
            load_row(evidence, slot, False)
        at = np.argmax(score)
        for slot in range(end - 1, first - 1, -1):
            path[slot], at = nodes[slot - first + 1][at], backs[slot - first + 1][at]
    return path
