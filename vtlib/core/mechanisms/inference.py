"""Pruned forward-backward inference, given a chain, a prior and a likelihood alone."""

from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.mechanisms.beam import (
    BEAM,
    JUMP,
    MOST_STATES,
    Evidence,
    Search,
    add,
    evidence_of,
    load_moves,
    load_row,
    prune,
    threshold,
)
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.mobility import Chain
from vtlib.core.ragged import grown, span, unsigned

USUAL_FIT = 0.1  # The share of a belief that a report, scaled to a peak of 1, tends to leave.
FAN_OUT = 20  # About how many moves share the mass that falls back on road geometry.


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
    width: float = 1,
    fold: bool = False,
) -> Beliefs:
    """Each slot's posterior given its whole trip or, if `live`, the reports up to it.

    `width` divides the `beam`, and its root multiplies the states that are kept. With `fold`, the
    others give their mass to their nodes.
    """
    evidence = evidence_of(likelihood, len(prior), len(chain.move_node))
    search = Search(beam / width, int(MOST_STATES * width**0.5), jump, fold)
    return Beliefs(*_beliefs(chain, prior, evidence, offsets, live, search, _scratch(chain, prior)))


class LiveFilter:
    """`forward_backward(live=True)`, a slot at a time. It serves any number of vehicles."""

    START = np.empty(0, np.int32), np.empty(0)  # The belief before a trip's first report.

    def __init__(self, chain: Chain, prior: np.ndarray) -> None:
        self._model, self._scratch = (chain, prior), _scratch(chain, prior)

    def step(
        self, belief: tuple[np.ndarray, np.ndarray], likelihood: Likelihood, slot: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chain's states and their probabilities, given one more report."""
        chain, prior = self._model
        evidence = evidence_of(likelihood, len(prior), len(chain.move_node))
        search = Search(BEAM, MOST_STATES, JUMP)
        return _step(chain, prior, evidence, slot, *belief, search, self._scratch)[:2]


def coverage(
    offsets: np.ndarray, node: np.ndarray, probability: np.ndarray, truth: np.ndarray, level: float
) -> np.ndarray:
    """Whether each slot's smallest set of nodes with probability `level` holds the true node."""
    held = np.zeros(len(truth), bool)
    for slot, true in enumerate(truth):
        span = slice(offsets[slot], offsets[slot + 1])
        own = probability[span][node[span] == true].sum()
        held[slot] = own > 0 and probability[span][probability[span] > own].sum() < level
    return held


class _Scratch(NamedTuple):
    """Sparse vectors over states and nodes, all zero between steps."""

    old: np.ndarray
    old_states: np.ndarray
    new: np.ndarray
    new_states: np.ndarray
    place: np.ndarray  # One more than a node's row in a step's table of motions.


# Python never calls these, and wrappers for so many arrays would double the time to compile.
_inner = kernel(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _scratch(chain: Chain, prior: np.ndarray) -> _Scratch:
    n = len(chain.node)
    lists = np.empty((2, n + 1), np.int32)
    return _Scratch(np.zeros(n), lists[0], np.zeros(n), lists[1], np.zeros(len(prior), np.int64))


@_inner
def _back_off(chain: Chain, states: np.ndarray, alpha: np.ndarray, s: _Scratch) -> np.ndarray:
    """Fill `s.old` with the mass that goes on from each state or falls back on it; list those."""
    old, old_states, parent, backoff, count = s.old, s.old_states, chain.parent, chain.backoff, 0
    for i in range(len(states)):
        state, mass = states[i], alpha[i] * (1 - chain.ending[states[i]])
        while state >= 0:
            count = add(old, old_states, count, state, mass)
            state, mass = parent[state], mass * backoff[state]
    return old_states[:count]


@_inner
def _predict_and_weigh(
    chain: Chain, evidence: Evidence, blank: float, sources: np.ndarray, cut: float, s: _Scratch
) -> int:
    """Fill `s.new` with the mass that moves on, times its likelihood. Less than `cut` stays put."""
    old, _, new, new_states, place = s
    keep, by_node, by_move = evidence.terms.keep, evidence.by_node, evidence.by_move
    motions, move_node, count = len(chain.standing), chain.move_node, 0
    pull = np.empty((min(len(sources), len(place)), motions))
    nodes, n_nodes = np.empty(len(pull), np.int32), 0
    for state in sources:
        for arc in span(chain.arc_offsets, state):
            mass, move = old[state] * chain.arc_probability[arc], unsigned(chain.arc_move[arc])
            if mass < cut:
                break
            mass *= blank + keep[move] * by_node[move_node[move]] + by_move[move]
            count = add(new, new_states, count, chain.arc_state[arc], mass)
        mass = old[state] * chain.backoff[state]
        if chain.parent[state] < 0 and mass >= FAN_OUT * cut:
            node, motion = state // motions, state % motions
            if not place[node]:
                nodes[n_nodes], pull[n_nodes] = node, 0.0
                n_nodes = place[node] = n_nodes + 1
            row, move = place[node] - 1, chain.stay_move[node]
            for next_motion in range(motions):
                pull[row, next_motion] += mass * chain.momentum[motion, next_motion]
            if move >= 0:
                mass *= chain.move_weight[move] * chain.momentum[motion, motions - 1]
                mass *= blank + keep[move] * by_node[node] + by_move[move]
                count = add(new, new_states, count, node * motions + chain.standing[motion], mass)
    for row in range(n_nodes):
        place[nodes[row]] = 0
        for move in span(chain.move_offsets, nodes[row]):
            mass = pull[row, chain.move_motion[move]] * chain.move_weight[move]
            if mass >= cut and chain.move_state[move] >= 0:
                mass *= blank + keep[move] * by_node[unsigned(move_node[move])] + by_move[move]
                count = add(new, new_states, count, unsigned(chain.move_state[move]), mass)
    return count


@_inner
def _fold(node: np.ndarray, motions: int, count: int, search: Search, s: _Scratch) -> int:
    """Give the mass of the unlikely states in `s.new` to those of their nodes that know no motion.

    Dropping them would leave only the busy roads, and so a belief that is too sure.
    """
    new, states, mass, peak = s.new, s.new_states, np.empty(count), 0.0
    for i in range(count):
        mass[i] = new[states[i]]
        peak = max(peak, mass[i])
    least, size = threshold(mass, search.beam * peak, search.most // 2), 0
    for i in range(count):
        new[states[i]] = 0.0
    for i in range(count):
        state = states[i] if mass[i] >= least else (node[states[i]] + 1) * motions - 1
        if not new[state]:
            states[size], size = state, size + 1
        new[state] += mass[i]
    return size


@kernel(inline="always")
def _worth(ahead: np.ndarray, state: int, node: int, motions: int, fold: bool) -> float:
    value = ahead[unsigned(state)]
    return ahead[unsigned((node + 1) * motions - 1)] if fold and value == 0 else value


@_inner
def _look_ahead(
    chain: Chain,
    evidence: Evidence,
    blank: float,
    sources: np.ndarray,
    cut: float,
    s: _Scratch,
    fold: bool,
) -> None:
    """The transpose of `_predict_and_weigh`: put in `s.old` what `s.new` is worth from there."""
    old, _, ahead, _, place = s
    keep, by_node, by_move = evidence.terms.keep, evidence.by_node, evidence.by_move
    motions, move_node, n_nodes = len(chain.standing), chain.move_node, 0
    worth = np.empty((min(len(sources), len(place)), motions))
    for state in sources:
        mass, total = old[state], 0.0
        for arc in span(chain.arc_offsets, state):
            if mass * chain.arc_probability[arc] < cut:
                break
            move = unsigned(chain.arc_move[arc])
            fit = blank + keep[move] * by_node[move_node[move]] + by_move[move]
            total += (
                chain.arc_probability[arc]
                * fit
                * _worth(ahead, chain.arc_state[arc], move_node[move], motions, fold)
            )
        if chain.parent[state] < 0 and mass * chain.backoff[state] >= FAN_OUT * cut:
            node, motion, free = state // motions, state % motions, 0.0
            if not place[node]:
                worth[n_nodes] = 0.0
                for move in span(chain.move_offsets, node):
                    end = chain.move_state[move]
                    if end >= 0:
                        fit = (
                            blank + keep[move] * by_node[unsigned(move_node[move])] + by_move[move]
                        )
                        value = (
                            chain.move_weight[move]
                            * fit
                            * _worth(ahead, end, move_node[move], motions, fold)
                        )
                        worth[n_nodes, chain.move_motion[move]] += value
                n_nodes = place[node] = n_nodes + 1
            row, move = place[node] - 1, chain.stay_move[node]
            if move >= 0:
                free = chain.move_weight[move] * chain.momentum[motion, motions - 1]
                free *= blank + keep[move] * by_node[node] + by_move[move]
                free *= _worth(ahead, node * motions + chain.standing[motion], node, motions, fold)
            for next_motion in range(motions):
                free += chain.momentum[motion, next_motion] * worth[row, next_motion]
            total += chain.backoff[state] * free
        old[state] = total
    for state in sources:
        place[chain.node[state]] = 0


@kernel(error_model="numpy")
def _step(
    chain: Chain,
    prior: np.ndarray,
    evidence: Evidence,
    slot: int,
    states: np.ndarray,
    alpha: np.ndarray,
    search: Search,
    s: _Scratch,
) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """One slot forward: its states, their probabilities, its cut, and whether it is a restart."""
    (beam, most, jump, fold), motions, begun = search, len(chain.standing), len(states) > 0
    row, blank = load_row(evidence, slot, True)
    load_moves(evidence, slot, chain, states)
    sources, fit = _back_off(chain, states, alpha, s), USUAL_FIT
    while True:
        cut = beam * fit
        count = _predict_and_weigh(chain, evidence, blank, sources, cut, s)
        followed = s.new[s.new_states[:count]].sum()
        if followed >= fit / 4 or not fit:
            break
        # A surprising report may be explained by moves that were cut, so look again.
        s.new[s.new_states[:count]], fit = 0.0, followed
    s.old[sources], jumped = 0.0, 0.0
    for node in np.arange(len(prior)).astype(np.int32) if blank and not begun else row:
        amount = prior[node] * (jump / (1 - jump) if begun else chain.starting[node])
        amount *= blank + evidence.by_node[node]
        count = add(s.new, s.new_states, count, (node + 1) * motions - 1, amount)
        jumped += amount
    if fold:
        count = _fold(chain.node, motions, count, search, s)
    states, alpha = prune(s.new, s.new_states[:count], beam, most)
    load_row(evidence, slot, False)
    return states, alpha, cut, begun and jumped > followed


@_inner
def _smooth(
    chain: Chain,
    prior: np.ndarray,
    evidence: Evidence,
    first: int,
    states: list[np.ndarray],
    alphas: list[np.ndarray],
    cuts: np.ndarray,
    search: Search,
    s: _Scratch,
) -> None:
    """One trip backward: weigh each of `alphas` by the later reports, and by where they stop."""
    motions, parent, backoff, jump = len(chain.standing), chain.parent, chain.backoff, search.jump
    beta = chain.ending[states[-1]].astype(np.float64)
    alphas[-1] = alphas[-1] * beta
    for n in range(len(states) - 1, 0, -1):
        s.new[states[n]], jumped = beta, 0.0
        row, blank = load_row(evidence, first + n, True)
        for node in row:
            jumped += prior[node] * evidence.by_node[node] * s.new[(node + 1) * motions - 1]
        load_moves(evidence, first + n, chain, states[n - 1])
        sources = _back_off(chain, states[n - 1], alphas[n - 1], s)
        _look_ahead(chain, evidence, blank, sources, cuts[n], s, search.fold)
        beta = np.full(len(states[n - 1]), jumped * jump / (1 - jump))
        for i, state in enumerate(states[n - 1]):
            share = 1.0 - chain.ending[state]
            while state >= 0:
                beta[i] += share * s.old[state]
                state, share = parent[state], share * backoff[state]
        beta /= beta.max()
        alphas[n - 1] = alphas[n - 1] * beta
        s.old[sources], s.new[states[n]] = 0.0, 0.0
        load_row(evidence, first + n, False)


@kernel(error_model="numpy")
def _beliefs(
    chain: Chain,
    prior: np.ndarray,
    evidence: Evidence,
    trips: np.ndarray,
    live: bool,
    search: Search,
    s: _Scratch,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    offsets = np.zeros(trips[-1] + 1, np.int64)
    nodes, probability, restarts = np.empty(64, np.int32), np.empty(64), 0
    for trip in range(len(trips) - 1):
        first, end = trips[trip], trips[trip + 1]
        states, alphas, cuts = [np.empty(0, np.int32)], [np.empty(0)], np.zeros(end - first)
        for slot in range(first, end):
            found = _step(chain, prior, evidence, slot, states[-1], alphas[-1], search, s)
            kept, alpha, cuts[slot - first], lost = found
            states.append(kept)
            alphas.append(alpha)
            restarts += lost
        states, alphas = states[1:], alphas[1:]
        if not live:
            _smooth(chain, prior, evidence, first, states, alphas, cuts, search, s)
        for slot in range(first, end):
            weight, count, size = alphas[slot - first], 0, offsets[slot]
            for i, state in enumerate(states[slot - first]):
                count = add(s.new, s.new_states, count, chain.node[state], weight[i])
            nodes, probability = grown(nodes, size + count), grown(probability, size + count)
            total = weight.sum()
            for i, node in enumerate(s.new_states[:count]):
                nodes[size + i], probability[size + i], s.new[node] = node, s.new[node] / total, 0.0
            offsets[slot + 1] = size + count
    return offsets, nodes[: offsets[-1]], probability[: offsets[-1]], restarts
