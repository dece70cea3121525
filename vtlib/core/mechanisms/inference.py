"""Pruned forward-backward inference, given a driving model, a prior and a likelihood alone.

As is usual, alpha is a state's probability given the reports so far, and beta is the likelihood of
the later reports given that state. A vehicle leaves a state by an arc that history has seen, or
backs off to a state with a shorter memory. From the shortest it moves by road geometry and
momentum (see `Chain`).

Each transition is weighed as it is found, by looking up its node and its move. That makes this
search about twice as fast as tracker/lattice.py, which lists the transitions first.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vtlib.algorithms.ragged import span, unsigned
from vtlib.compiled import kernel
from vtlib.core.beliefs import Beliefs, joined
from vtlib.core.mechanisms.beam import (
    BEAM,
    INNER,
    JUMP,
    Search,
    add,
    fresh_state,
    node_marginals,
    prune,
    threshold,
)
from vtlib.core.mechanisms.emissions import Emissions, clear_row, emissions_of, load_drift, load_row
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.mobility import Chain
from vtlib.errors import InputError

USUAL_FIT = 0.1  # The share of a belief that a report, scaled to a peak of 1, tends to leave.
FAN_OUT = 20  # About how many moves share the mass that falls back on road geometry.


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
    """Each slot's posterior over the nodes.

    Parameters
    ----------
    chain : Chain
        The driving model.
    prior : (n_nodes,) float array
        Where vehicles tend to be.
    likelihood : Likelihood
        What each slot's report says.
    offsets : (n_trips + 1,) int array
        The first slot of each trip, and then the number of slots.
    live : bool
        Whether a slot may use only the reports up to it, and not all of its trip's.
    beam, jump, width, fold
        See `Search`. With `beam=0` and `jump=0`, a small model is solved exactly.
    """
    emissions = emissions_of(likelihood, len(prior), len(chain.move_node))
    search = Search(beam=beam, jump=jump, fold=fold).widened(width)
    scratch = _scratch(chain, prior)
    trips = [
        Beliefs(*_trip(chain, prior, emissions, first, end, live, search, scratch))
        for first, end in itertools.pairwise(offsets.tolist())
    ]
    return joined(trips)


class LiveFilter:
    """`forward_backward(live=True)`, a slot at a time. One serves any number of vehicles.

    A vehicle's belief is a pair of plain arrays: states of the chain, and their probabilities.
    """

    START = np.empty(0, np.int32), np.empty(0)  # The belief before a trip's first report.

    def __init__(self, chain: Chain, prior: np.ndarray) -> None:
        self._chain, self._prior = chain, prior
        self._scratch = _scratch(chain, prior)

    def step(
        self, belief: tuple[ArrayLike, ArrayLike], likelihood: Likelihood, slot: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The belief after one more slot. The one before may be lists, as JSON restores them."""
        chain, prior = self._chain, self._prior
        states, alpha = np.array(belief[0], np.int32), np.array(belief[1], float)
        # Compiled code checks no index, and a restored belief may be another model's.
        in_model = (states >= 0) & (states < len(chain.node))
        if states.shape != alpha.shape or not (in_model & (alpha >= 0) & (alpha <= 1)).all():
            raise InputError("The filter's saved state does not fit its model. Start a new one.")
        emissions = emissions_of(likelihood, len(prior), len(chain.move_node))
        search = Search()
        return _forward(chain, prior, emissions, slot, states, alpha, search, self._scratch)[:2]


class _Scratch(NamedTuple):
    """Sparse vectors over the states that are left and those that are reached."""

    old: np.ndarray
    old_states: np.ndarray
    new: np.ndarray
    new_states: np.ndarray
    node_row: np.ndarray  # One more than a node's row in a step's table of motions, or 0.


def _scratch(chain: Chain, prior: np.ndarray) -> _Scratch:
    n_states = len(chain.node)
    return _Scratch(
        old=np.zeros(n_states),
        old_states=np.empty(n_states + 1, np.int32),
        new=np.zeros(n_states),
        new_states=np.empty(n_states + 1, np.int32),
        node_row=np.zeros(len(prior), np.int64),
    )


@kernel(**INNER)
def _back_off(chain: Chain, states: np.ndarray, alpha: np.ndarray, scratch: _Scratch) -> np.ndarray:
    """Fill `old` with the mass that goes on from each state or backs off to it, and list those."""
    old, old_states = scratch.old, scratch.old_states
    parent, backoff = chain.parent, chain.backoff
    count = 0
    for i in range(len(states)):
        state = states[i]
        mass = alpha[i] * (1 - chain.ending[state])
        while state >= 0:
            count = add(old, old_states, count, state, mass)
            mass *= backoff[state]
            state = parent[state]
    return old_states[:count]


@kernel(**INNER)
def _predict_and_weigh(
    chain: Chain,
    emissions: Emissions,
    silent: float,
    sources: np.ndarray,
    cut: float,
    scratch: _Scratch,
) -> int:
    """Fill `new` with the mass that moves on, times its emission, and count the states reached.

    A transition that carries less than `cut` is skipped.
    """
    old, _, new, new_states, node_row = scratch
    keep, by_node, by_move = emissions.moves.keep, emissions.by_node, emissions.by_move
    n_motions, move_node = len(chain.standing), chain.move_node
    # All that leaves a node by road geometry is pooled by its next motion, and moved on once.
    pooled = np.empty((min(len(sources), len(node_row)), n_motions))
    nodes = np.empty(len(pooled), np.int32)
    count = n_nodes = 0
    for state in sources:
        for arc in span(chain.arc_offsets, state):
            mass = old[state] * chain.arc_probability[arc]
            if mass < cut:
                break
            move = unsigned(chain.arc_move[arc])
            mass *= silent + keep[move] * by_node[move_node[move]] + by_move[move]
            count = add(new, new_states, count, chain.arc_state[arc], mass)
        mass = old[state] * chain.backoff[state]
        if chain.parent[state] >= 0 or mass < FAN_OUT * cut:
            continue
        node, motion = state // n_motions, state % n_motions
        if not node_row[node]:
            nodes[n_nodes] = node
            pooled[n_nodes] = 0.0
            n_nodes += 1
            node_row[node] = n_nodes
        row = node_row[node] - 1
        for next_motion in range(n_motions):
            pooled[row, next_motion] += mass * chain.momentum[motion, next_motion]
        stay = chain.stay_move[node]
        if stay >= 0:
            mass *= chain.move_weight[stay] * chain.momentum[motion, n_motions - 1]
            mass *= silent + keep[stay] * by_node[node] + by_move[stay]
            count = add(new, new_states, count, node * n_motions + chain.standing[motion], mass)
    for row in range(n_nodes):
        node_row[nodes[row]] = 0
        for move in span(chain.move_offsets, nodes[row]):
            mass = pooled[row, chain.move_motion[move]] * chain.move_weight[move]
            if mass >= cut and chain.move_state[move] >= 0:
                mass *= silent + keep[move] * by_node[unsigned(move_node[move])] + by_move[move]
                count = add(new, new_states, count, unsigned(chain.move_state[move]), mass)
    return count


@kernel(**INNER)
def _fold(
    node_of: np.ndarray, n_motions: int, count: int, search: Search, scratch: _Scratch
) -> int:
    """Give the mass of the unlikely states in `new` to their nodes, and count the states left."""
    new, states = scratch.new, scratch.new_states
    mass, peak = np.empty(count), 0.0
    for i in range(count):
        mass[i] = new[states[i]]
        new[states[i]] = 0.0
        peak = max(peak, mass[i])
    least = threshold(mass, search.beam * peak, search.most_states // 2)
    n_left = 0
    for i in range(count):
        state = states[i] if mass[i] >= least else fresh_state(node_of[states[i]], n_motions)
        if not new[state]:
            states[n_left] = state
            n_left += 1
        new[state] += mass[i]
    return n_left


@kernel(error_model="numpy")
def _forward(
    chain: Chain,
    prior: np.ndarray,
    emissions: Emissions,
    slot: int,
    states: np.ndarray,
    alpha: np.ndarray,
    search: Search,
    scratch: _Scratch,
) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """One slot forward: its states, their alpha, the cut it used, and whether it is a restart."""
    new, new_states = scratch.new, scratch.new_states
    n_motions, begun = len(chain.standing), len(states) > 0
    row, silent = load_row(emissions, slot)
    load_drift(emissions, slot, chain, states)
    sources = _back_off(chain, states, alpha, scratch)
    expected = USUAL_FIT
    while True:
        cut = search.beam * expected
        count = _predict_and_weigh(chain, emissions, silent, sources, cut, scratch)
        followed = new[new_states[:count]].sum()
        if followed >= expected / 4 or not expected:
            break
        # A surprising report may be explained by moves that were cut, so look again.
        new[new_states[:count]] = 0.0
        expected = followed
    scratch.old[sources] = 0.0

    jump_odds, jumped = search.jump / (1 - search.jump), 0.0
    for node in np.arange(len(prior)).astype(np.int32) if silent and not begun else row:
        mass = prior[node] * (jump_odds if begun else chain.starting[node])
        mass *= silent + emissions.by_node[node]
        count = add(new, new_states, count, fresh_state(node, n_motions), mass)
        jumped += mass
    if search.fold:
        count = _fold(chain.node, n_motions, count, search, scratch)
    states, alpha = prune(new, new_states[:count], search.beam, search.most_states)
    clear_row(emissions, slot)
    return states, alpha, cut, begun and jumped > followed


@kernel(inline="always")
def _beta_of(beta: np.ndarray, state: int, node: int, n_motions: int, fold: bool) -> float:
    """A state's beta or, if it was folded, that of its node."""
    value = beta[unsigned(state)]
    return beta[unsigned(fresh_state(node, n_motions))] if fold and value == 0 else value


@kernel(**INNER)
def _weigh_and_look_back(
    chain: Chain,
    emissions: Emissions,
    silent: float,
    sources: np.ndarray,
    cut: float,
    scratch: _Scratch,
    fold: bool,
) -> None:
    """The transpose of `_predict_and_weigh`: from the betas in `new`, put the sources' in `old`."""
    old, _, beta, _, node_row = scratch
    keep, by_node, by_move = emissions.moves.keep, emissions.by_node, emissions.by_move
    n_motions, move_node = len(chain.standing), chain.move_node
    pooled = np.empty((min(len(sources), len(node_row)), n_motions))
    n_nodes = 0
    for state in sources:
        mass, by_arcs = old[state], 0.0
        for arc in span(chain.arc_offsets, state):
            if mass * chain.arc_probability[arc] < cut:
                break
            move = unsigned(chain.arc_move[arc])
            emission = silent + keep[move] * by_node[move_node[move]] + by_move[move]
            ahead = _beta_of(beta, chain.arc_state[arc], move_node[move], n_motions, fold)
            by_arcs += chain.arc_probability[arc] * emission * ahead
        old[state] = by_arcs
        if chain.parent[state] >= 0 or mass * chain.backoff[state] < FAN_OUT * cut:
            continue
        node, motion = state // n_motions, state % n_motions
        if not node_row[node]:
            pooled[n_nodes] = 0.0
            for move in span(chain.move_offsets, node):
                if chain.move_state[move] >= 0:
                    end = unsigned(move_node[move])
                    emission = silent + keep[move] * by_node[end] + by_move[move]
                    ahead = _beta_of(beta, chain.move_state[move], end, n_motions, fold)
                    weight = chain.move_weight[move] * emission * ahead
                    pooled[n_nodes, chain.move_motion[move]] += weight
            n_nodes += 1
            node_row[node] = n_nodes
        by_geometry, stay = 0.0, chain.stay_move[node]
        if stay >= 0:
            standing = node * n_motions + chain.standing[motion]
            by_geometry = chain.move_weight[stay] * chain.momentum[motion, n_motions - 1]
            by_geometry *= silent + keep[stay] * by_node[node] + by_move[stay]
            by_geometry *= _beta_of(beta, standing, node, n_motions, fold)
        row = node_row[node] - 1
        for next_motion in range(n_motions):
            by_geometry += chain.momentum[motion, next_motion] * pooled[row, next_motion]
        old[state] += chain.backoff[state] * by_geometry
    for state in sources:
        node_row[chain.node[state]] = 0


@kernel(**INNER)
def _backward(
    chain: Chain,
    prior: np.ndarray,
    emissions: Emissions,
    first: int,
    states: list[np.ndarray],
    alphas: list[np.ndarray],
    cuts: np.ndarray,
    search: Search,
    scratch: _Scratch,
) -> None:
    """One trip backward: multiply each slot's alpha by its beta."""
    old, new = scratch.old, scratch.new
    n_motions, parent, backoff = len(chain.standing), chain.parent, chain.backoff
    beta = chain.ending[states[-1]].astype(np.float64)
    alphas[-1] = alphas[-1] * beta
    for step in range(len(states) - 1, 0, -1):
        slot, before = first + step, states[step - 1]
        new[states[step]] = beta
        row, silent = load_row(emissions, slot)
        jumped = 0.0
        for node in row:
            jumped += prior[node] * emissions.by_node[node] * new[fresh_state(node, n_motions)]
        load_drift(emissions, slot, chain, before)
        sources = _back_off(chain, before, alphas[step - 1], scratch)
        _weigh_and_look_back(chain, emissions, silent, sources, cuts[step], scratch, search.fold)
        beta = np.full(len(before), jumped * search.jump / (1 - search.jump))
        for i, state in enumerate(before):
            share = 1.0 - chain.ending[state]
            while state >= 0:
                beta[i] += share * old[state]
                share *= backoff[state]
                state = parent[state]
        beta /= beta.max()
        alphas[step - 1] = alphas[step - 1] * beta
        old[sources] = 0.0
        new[states[step]] = 0.0
        clear_row(emissions, slot)


@kernel(error_model="numpy")
def _trip(
    chain: Chain,
    prior: np.ndarray,
    emissions: Emissions,
    first: int,
    end: int,
    live: bool,
    search: Search,
    scratch: _Scratch,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The fields of `Beliefs`, for the slots from `first` up to `end`."""
    states, alphas = [np.empty(0, np.int32)], [np.empty(0)]
    cuts, restarts = np.zeros(end - first), 0
    for slot in range(first, end):
        found = _forward(chain, prior, emissions, slot, states[-1], alphas[-1], search, scratch)
        kept, alpha, cuts[slot - first], restarted = found
        states.append(kept)
        alphas.append(alpha)
        restarts += restarted
    states, alphas = states[1:], alphas[1:]
    if not live:
        _backward(chain, prior, emissions, first, states, alphas, cuts, search, scratch)
    offsets, nodes, probability = node_marginals(
        chain.node, states, alphas, 0.0, scratch.new, scratch.new_states
    )
    return offsets, nodes, probability, restarts
