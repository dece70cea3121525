"""The forward pass: from one slot's alpha to the next's."""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import span, unsigned
from vtlib.compiled import kernel
from vtlib.core.inference.beam import (
    INNER,
    Search,
    add,
    prune,
    threshold,
)
from vtlib.core.inference.emissions import Emissions, clear_row, load_drift, load_row
from vtlib.core.models.mobility import MarkovChain, fresh_state

USUAL_FIT = 0.1  # The share of a belief that a report, scaled to a peak of 1, tends to leave.
FAN_OUT = 20  # About how many moves share the mass that falls back on road geometry.


class Scratch(NamedTuple):
    """Sparse vectors over the states that are left and those that are reached."""

    old: np.ndarray
    old_states: np.ndarray
    new: np.ndarray
    new_states: np.ndarray
    node_row: np.ndarray  # One more than a node's row in a step's table of motions, or 0.


def new_scratch(chain: MarkovChain, prior: np.ndarray) -> Scratch:
    n_states = len(chain.node)
    return Scratch(
        old=np.zeros(n_states),
        old_states=np.empty(n_states + 1, np.int32),
        new=np.zeros(n_states),
        new_states=np.empty(n_states + 1, np.int32),
        node_row=np.zeros(len(prior), np.int64),
    )


@kernel(**INNER)
def back_off(
    chain: MarkovChain, states: np.ndarray, alpha: np.ndarray, scratch: Scratch
) -> np.ndarray:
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
    chain: MarkovChain,
    emissions: Emissions,
    silent: float,
    sources: np.ndarray,
    cut: float,
    scratch: Scratch,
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
def _fold(node_of: np.ndarray, n_motions: int, count: int, search: Search, scratch: Scratch) -> int:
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
def forward(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: Emissions,
    slot: int,
    states: np.ndarray,
    alpha: np.ndarray,
    search: Search,
    scratch: Scratch,
) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """One slot forward: its states, their alpha, the cut it used, and whether it is a restart."""
    new, new_states = scratch.new, scratch.new_states
    n_motions, begun = len(chain.standing), len(states) > 0
    row, silent = load_row(emissions, slot)
    load_drift(emissions, slot, chain, states)
    sources = back_off(chain, states, alpha, scratch)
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
