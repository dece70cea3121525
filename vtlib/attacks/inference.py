"""Pruned inference in a hidden Markov model, given a chain, a prior and a likelihood alone.

With probability `jump` a vehicle is next seen anywhere, by the prior. So no report is impossible:
one that the chain cannot explain starts the track afresh, and is counted as a restart.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from vtlib.mechanisms.likelihood import Likelihood, MoveTerms
from vtlib.models.mobility import Chain
from vtlib.models.moves import Moves
from vtlib.ragged import grown

JUMP = 1e-5
BEAM = 1e-5  # States below this share of the likeliest one are dropped.
MOST_STATES = 4000


class Beliefs(NamedTuple):
    """Where the vehicle may be: for each slot, nodes and probabilities that sum to 1."""

    offsets: np.ndarray
    node: np.ndarray
    probability: np.ndarray
    restarts: int

    def at(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.offsets[slot], self.offsets[slot + 1])
        return self.node[span], self.probability[span]


class _Evidence(NamedTuple):
    offsets: np.ndarray
    node: np.ndarray
    value: np.ndarray
    row: np.ndarray
    terms: MoveTerms
    by_node: np.ndarray  # The current slot's row, spread out and scaled to a peak of 1.
    by_move: np.ndarray


def _evidence(likelihood: Likelihood, n_nodes: int, n_moves: int) -> _Evidence:
    none = np.zeros(len(likelihood.offsets), np.int64), np.empty(0), np.empty(0)
    keep, offsets, move, value = likelihood.moves or (np.ones(n_moves, np.float32), *none)
    return _Evidence(
        likelihood.offsets.astype(np.int64),
        np.asarray(likelihood.node, np.int32),
        np.asarray(likelihood.value, np.float32),
        likelihood.row.astype(np.int64),
        MoveTerms(keep, offsets, move.astype(np.int32), value.astype(np.float32)),
        np.zeros(n_nodes),
        np.zeros(n_moves),
    )


def forward_backward(
    chain: Chain,
    prior: np.ndarray,
    likelihood: Likelihood,
    offsets: np.ndarray,
    *,
    live: bool = False,
    beam: float = BEAM,
    jump: float = JUMP,
) -> Beliefs:
    """Each slot's posterior given its whole trip or, if `live`, the reports up to it."""
    evidence = _evidence(likelihood, len(prior), len(chain.move_node))
    return Beliefs(*_beliefs(chain, prior, evidence, offsets, live, beam, jump))


def viterbi(
    moves: Moves,
    prior: np.ndarray,
    likelihood: Likelihood,
    offsets: np.ndarray,
    *,
    beam: float = BEAM / 100,
    jump: float = JUMP,
) -> np.ndarray:
    """The likeliest path of each trip under the first-order model."""
    evidence = _evidence(likelihood._replace(moves=None), len(prior), 0)
    return _viterbi(moves, prior, evidence, offsets, beam, jump)


@njit(cache=True, nogil=True)
def _load(evidence: _Evidence, slot: int, on: bool) -> tuple[np.ndarray, float]:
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


@njit(cache=True, nogil=True, inline="always")
def _add(total: np.ndarray, touched: np.ndarray, count: int, at: int, amount: float) -> int:
    """Add to a sparse vector, and return how many of its elements are now in use."""
    if amount > 0:
        if total[at] == 0:
            touched[count] = at
            count += 1
        total[at] += amount
    return count


class _Scratch(NamedTuple):
    """Sparse vectors over states and nodes, all zero between steps."""

    old: np.ndarray
    old_states: np.ndarray
    new: np.ndarray
    new_states: np.ndarray
    place: np.ndarray  # One more than a node's row in a step's table of motions.


@njit(cache=True, nogil=True)
def _predict_and_weigh(
    chain: Chain, evidence: _Evidence, blank: float, states: np.ndarray, alpha: np.ndarray, s: _Scratch
) -> int:
    """Fill `s.new` with the mass that moves on, times its likelihood."""
    old, old_states, new, new_states, place = s
    keep, by_node, by_move = evidence.terms.keep, evidence.by_node, evidence.by_move
    motions, move_node, n_old, count = len(chain.standing), chain.move_node, 0, 0
    for i in range(len(states)):
        state, mass = states[i], alpha[i]
        while state >= 0:
            n_old = _add(old, old_states, n_old, state, mass)
            state, mass = chain.parent[state], mass * chain.backoff[state]
    pull, stays = np.zeros((len(states), motions)), np.zeros(len(states), np.int64)
    nodes, n_nodes = np.empty(len(states), np.int32), 0
    for state in old_states[:n_old]:
        mass, old[state] = old[state], 0.0
        for arc in range(chain.arc_offsets[state], chain.arc_offsets[state + 1]):
            move = chain.arc_move[arc]
            fit = blank + keep[move] * by_node[move_node[move]] + by_move[move]
            amount = mass * chain.arc_probability[arc] * fit
            count = _add(new, new_states, count, chain.arc_state[arc], amount)
        if chain.parent[state] < 0:
            node, motion = divmod(state, motions)
            if not place[node]:
                first, end = chain.move_offsets[node], chain.move_offsets[node + 1]
                nodes[n_nodes] = node
                stays[n_nodes] = first + np.searchsorted(move_node[first:end], node)
                n_nodes = place[node] = n_nodes + 1
            mass, row = mass * chain.backoff[state], place[node] - 1
            for next_motion in range(motions):
                pull[row, next_motion] += mass * chain.momentum[motion, next_motion]
            if chain.move_state[stays[row]] < 0:
                move = stays[row]
                mass *= chain.move_weight[move] * chain.momentum[motion, motions - 1]
                mass *= blank + keep[move] * by_node[node] + by_move[move]
                count = _add(new, new_states, count, node * motions + chain.standing[motion], mass)
    for row in range(n_nodes):
        place[nodes[row]] = 0
        for move in range(chain.move_offsets[nodes[row]], chain.move_offsets[nodes[row] + 1]):
            if chain.move_state[move] >= 0:
                fit = blank + keep[move] * by_node[move_node[move]] + by_move[move]
                amount = pull[row, chain.move_motion[move]] * chain.move_weight[move] * fit
                count = _add(new, new_states, count, chain.move_state[move], amount)
    return count


@njit(cache=True, nogil=True)
def _look_ahead(
    chain: Chain, evidence: _Evidence, blank: float, states: np.ndarray, s: _Scratch
) -> np.ndarray:
    """The transpose of `_predict_and_weigh`: what `s.new` is worth from each of `states`."""
    own, own_states, ahead, _, place = s
    keep, by_node, by_move = evidence.terms.keep, evidence.by_node, evidence.by_move
    motions, move_node, n_own, n_nodes = len(chain.standing), chain.move_node, 0, 0
    worth, stay = np.zeros((len(states), motions)), np.zeros(len(states))
    beta = np.zeros(len(states))
    for i in range(len(states)):
        state, share, node = states[i], 1.0, chain.node[states[i]]
        if not place[node]:
            for move in range(chain.move_offsets[node], chain.move_offsets[node + 1]):
                fit = blank + keep[move] * by_node[move_node[move]] + by_move[move]
                if chain.move_state[move] < 0:
                    stay[n_nodes] = chain.move_weight[move] * fit
                elif fit > 0:
                    value = chain.move_weight[move] * fit * ahead[chain.move_state[move]]
                    worth[n_nodes, chain.move_motion[move]] += value
            n_nodes = place[node] = n_nodes + 1
        while state >= 0:
            if own[state] == 0:
                total = 1e-300  # Marks the state as done.
                for arc in range(chain.arc_offsets[state], chain.arc_offsets[state + 1]):
                    move = chain.arc_move[arc]
                    fit = blank + keep[move] * by_node[move_node[move]] + by_move[move]
                    total += chain.arc_probability[arc] * fit * ahead[chain.arc_state[arc]]
                if chain.parent[state] < 0:
                    motion, row = state % motions, place[node] - 1
                    free = stay[row] * chain.momentum[motion, motions - 1]
                    free *= ahead[node * motions + chain.standing[motion]]
                    for next_motion in range(motions):
                        free += chain.momentum[motion, next_motion] * worth[row, next_motion]
                    total += chain.backoff[state] * free
                n_own = _add(own, own_states, n_own, state, total)
            beta[i] += share * own[state]
            state, share = chain.parent[state], share * chain.backoff[state]
    for state in own_states[:n_own]:
        own[state], place[chain.node[state]] = 0.0, 0
    return beta


@njit(cache=True, nogil=True)
def _survivors(new: np.ndarray, touched: np.ndarray, beam: float) -> tuple[np.ndarray, np.ndarray]:
    """Take the states within the beam out of a sparse vector, and clear it."""
    mass = np.empty(len(touched))
    for i, state in enumerate(touched):
        mass[i], new[state] = new[state], 0.0
    least = beam * mass.max()
    while (mass >= least).sum() > MOST_STATES and 0 < 2 * least < mass.max():
        least *= 2
    kept = np.flatnonzero(mass >= least)
    return touched[kept], mass[kept] / mass[kept].sum()


@njit(cache=True, nogil=True)
def _beliefs(
    chain: Chain,
    prior: np.ndarray,
    evidence: _Evidence,
    trips: np.ndarray,
    live: bool,
    beam: float,
    jump: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    n, motions, by_node = len(chain.node), len(chain.standing), evidence.by_node
    lists = np.empty((2, n), np.int32)
    s = _Scratch(np.zeros(n), lists[0], np.zeros(n), lists[1], np.zeros(len(prior), np.int64))
    offsets, everywhere = np.zeros(trips[-1] + 1, np.int64), np.arange(len(prior)).astype(np.int32)
    nodes, probability, restarts = np.empty(64, np.int32), np.empty(64), 0
    for trip in range(len(trips) - 1):
        first, end = trips[trip], trips[trip + 1]
        states, alphas = [everywhere[:0]], [np.empty(0)]  # One ahead of the slots.
        for slot in range(first, end):
            row, blank = _load(evidence, slot, True)
            count = _predict_and_weigh(chain, evidence, blank, states[-1], alphas[-1], s)
            followed, jumped = 0.0, 0.0
            for state in s.new_states[:count]:
                followed += s.new[state]
            odds = 1.0 if slot == first else jump / (1 - jump)
            for node in everywhere if blank and slot == first else row:
                amount = odds * prior[node] * (blank + by_node[node])
                count = _add(s.new, s.new_states, count, (node + 1) * motions - 1, amount)
                jumped += amount
            restarts += slot > first and jumped > followed
            kept, alpha = _survivors(s.new, s.new_states[:count], beam)
            states.append(kept)
            alphas.append(alpha)
            _load(evidence, slot, False)

        beta = np.ones(len(states[-1]))
        for slot in range(first if live else end - 1, first, -1):
            later, earlier = states[slot - first + 1], states[slot - first]
            for i, state in enumerate(later):
                s.new[state] = beta[i]
            row, blank = _load(evidence, slot, True)
            beta, jumped = _look_ahead(chain, evidence, blank, earlier, s), 0.0
            for node in row:
                jumped += prior[node] * by_node[node] * s.new[(node + 1) * motions - 1]
            beta += jumped * jump / (1 - jump)
            beta /= beta.max()
            alphas[slot - first] = alphas[slot - first] * beta
            for state in later:
                s.new[state] = 0.0
            _load(evidence, slot, False)

        for slot in range(first, end):
            weight, count, size = alphas[slot - first + 1], 0, offsets[slot]
            for i, state in enumerate(states[slot - first + 1]):
                count = _add(s.new, s.new_states, count, chain.node[state], weight[i])
            nodes, probability = grown(nodes, size + count), grown(probability, size + count)
            total = weight.sum()
            for i, node in enumerate(s.new_states[:count]):
                nodes[size + i], probability[size + i], s.new[node] = node, s.new[node] / total, 0.0
            offsets[slot + 1] = size + count
    return offsets, nodes[: offsets[-1]], probability[: offsets[-1]], restarts


@njit(cache=True, nogil=True)
def _viterbi(
    moves: Moves, prior: np.ndarray, evidence: _Evidence, trips: np.ndarray, beam: float, jump: float
) -> np.ndarray:
    n, by_node = len(prior), evidence.by_node
    best, touched, came_from = np.zeros(n), np.empty(n, np.int32), np.zeros(n, np.int32)
    path, everywhere = np.empty(trips[-1], np.int32), np.arange(n).astype(np.int32)
    for trip in range(len(trips) - 1):
        first, end = trips[trip], trips[trip + 1]
        nodes, backs, score = [everywhere[:0]], [everywhere[:0]], np.ones(1)
        for slot in range(first, end):
            (row, blank), count, top = _load(evidence, slot, True), 0, np.argmax(score)
            odds = 1.0 if slot == first else score[top] * jump / (1 - jump)
            for node in everywhere if blank and slot == first else row:
                count = _add(best, touched, count, node, odds * prior[node] * (blank + by_node[node]))
                came_from[node] = top
            for i, start in enumerate(nodes[-1]):
                for move in range(moves.offsets[start], moves.offsets[start + 1]):
                    node = moves.node[move]
                    value = score[i] * moves.probability[move] * (blank + by_node[node])
                    if value > best[node]:
                        count = _add(best, touched, count, node, value)
                        best[node], came_from[node] = value, i
            kept, score = _survivors(best, touched[:count], beam)
            nodes.append(kept)
            backs.append(came_from[kept])
            _load(evidence, slot, False)
        at = np.argmax(score)
        for slot in range(end - 1, first - 1, -1):
            path[slot], at = nodes[slot - first + 1][at], backs[slot - first + 1][at]
    return path
