"""Pruned forward-backward inference, given a chain, a prior and a likelihood alone."""

from typing import NamedTuple

import numpy as np
from numba import njit

from vtlib.attacks.beam import BEAM, JUMP, Evidence, add, evidence_of, load_row, prune
from vtlib.mechanisms.likelihood import Likelihood
from vtlib.models.mobility import Chain
from vtlib.ragged import grown


class Beliefs(NamedTuple):
    """Where the vehicle may be: for each slot, nodes and probabilities that sum to 1."""

    offsets: np.ndarray
    node: np.ndarray
    probability: np.ndarray
    restarts: int  # Slots at which the track was lost, and began afresh.

    def at(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.offsets[slot], self.offsets[slot + 1])
        return self.node[span], self.probability[span]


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
    evidence = evidence_of(likelihood, len(prior), len(chain.move_node))
    return Beliefs(*_beliefs(chain, prior, evidence, offsets, live, beam, jump))


class _Scratch(NamedTuple):
    """Sparse vectors over states and nodes, all zero between steps."""

    old: np.ndarray
    old_states: np.ndarray
    new: np.ndarray
    new_states: np.ndarray
    place: np.ndarray  # One more than a node's row in a step's table of motions.


@njit(cache=True, nogil=True)
def _predict_and_weigh(
    chain: Chain,
    evidence: Evidence,
    blank: float,
    states: np.ndarray,
    alpha: np.ndarray,
    s: _Scratch,
) -> int:
    """Fill `s.new` with the mass that moves on, times its likelihood."""
    old, old_states, new, new_states, place = s
    keep, by_node, by_move = evidence.terms.keep, evidence.by_node, evidence.by_move
    motions, move_node, n_old, count = len(chain.standing), chain.move_node, 0, 0
    for i in range(len(states)):
        state, mass = states[i], alpha[i]
        while state >= 0:
            n_old = add(old, old_states, n_old, state, mass)
            state, mass = chain.parent[state], mass * chain.backoff[state]
    pull, stays = np.zeros((len(states), motions)), np.zeros(len(states), np.int64)
    nodes, n_nodes = np.empty(len(states), np.int32), 0
    for state in old_states[:n_old]:
        mass, old[state] = old[state], 0.0
        for arc in range(chain.arc_offsets[state], chain.arc_offsets[state + 1]):
            move = chain.arc_move[arc]
            fit = blank + keep[move] * by_node[move_node[move]] + by_move[move]
            amount = mass * chain.arc_probability[arc] * fit
            count = add(new, new_states, count, chain.arc_state[arc], amount)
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
                count = add(new, new_states, count, node * motions + chain.standing[motion], mass)
    for row in range(n_nodes):
        place[nodes[row]] = 0
        for move in range(chain.move_offsets[nodes[row]], chain.move_offsets[nodes[row] + 1]):
            if chain.move_state[move] >= 0:
                fit = blank + keep[move] * by_node[move_node[move]] + by_move[move]
                amount = pull[row, chain.move_motion[move]] * chain.move_weight[move] * fit
                count = add(new, new_states, count, chain.move_state[move], amount)
    return count


@njit(cache=True, nogil=True)
def _look_ahead(
    chain: Chain, evidence: Evidence, blank: float, states: np.ndarray, s: _Scratch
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
                n_own = add(own, own_states, n_own, state, total)
            beta[i] += share * own[state]
            state, share = chain.parent[state], share * chain.backoff[state]
    for state in own_states[:n_own]:
        own[state], place[chain.node[state]] = 0.0, 0
    return beta


@njit(cache=True, nogil=True)
def _beliefs(
    chain: Chain,
    prior: np.ndarray,
    evidence: Evidence,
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
            row, blank = load_row(evidence, slot, True)
            count = _predict_and_weigh(chain, evidence, blank, states[-1], alphas[-1], s)
            followed, jumped = 0.0, 0.0
            for state in s.new_states[:count]:
                followed += s.new[state]
            odds = 1.0 if slot == first else jump / (1 - jump)
            for node in everywhere if blank and slot == first else row:
                amount = odds * prior[node] * (blank + by_node[node])
                count = add(s.new, s.new_states, count, (node + 1) * motions - 1, amount)
                jumped += amount
            restarts += slot > first and jumped > followed
            kept, alpha = prune(s.new, s.new_states[:count], beam)
            states.append(kept)
            alphas.append(alpha)
            load_row(evidence, slot, False)

        beta = np.ones(len(states[-1]))
        for slot in range(first if live else end - 1, first, -1):
            later, earlier = states[slot - first + 1], states[slot - first]
            for i, state in enumerate(later):
                s.new[state] = beta[i]
            row, blank = load_row(evidence, slot, True)
            beta, jumped = _look_ahead(chain, evidence, blank, earlier, s), 0.0
            for node in row:
                jumped += prior[node] * by_node[node] * s.new[(node + 1) * motions - 1]
            beta += jumped * jump / (1 - jump)
            beta /= beta.max()
            alphas[slot - first] = alphas[slot - first] * beta
            for state in later:
                s.new[state] = 0.0
            load_row(evidence, slot, False)

        for slot in range(first, end):
            weight, count, size = alphas[slot - first + 1], 0, offsets[slot]
            for i, state in enumerate(states[slot - first + 1]):
                count = add(s.new, s.new_states, count, chain.node[state], weight[i])
            nodes, probability = grown(nodes, size + count), grown(probability, size + count)
            total = weight.sum()
            for i, node in enumerate(s.new_states[:count]):
                nodes[size + i], probability[size + i], s.new[node] = node, s.new[node] / total, 0.0
            offsets[slot + 1] = size + count
    return offsets, nodes[: offsets[-1]], probability[: offsets[-1]], restarts
