"""The backward pass, which retraces the transitions that the forward pass kept."""

import numpy as np

from vtlib.algorithms.ragged import span, unsigned
from vtlib.compiled import kernel
from vtlib.core.inference.beam import INNER, Search
from vtlib.core.inference.emissions import Emissions, clear_row, load_drift, load_row
from vtlib.core.inference.forward import FAN_OUT, Scratch, back_off
from vtlib.core.models.mobility import MarkovChain, fresh_state


@kernel(inline="always")
def _beta_of(beta: np.ndarray, state: int, node: int, n_motions: int, fold: bool) -> float:
    """A state's beta or, if it was folded, that of its node."""
    value = beta[unsigned(state)]
    return beta[unsigned(fresh_state(node, n_motions))] if fold and value == 0 else value


@kernel(**INNER)
def _weigh_and_look_back(
    chain: MarkovChain,
    emissions: Emissions,
    silent: float,
    sources: np.ndarray,
    cut: float,
    scratch: Scratch,
    fold: bool,
) -> None:
    """The transpose of a forward step: from the betas in `new`, put the sources' in `old`."""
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
def backward(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: Emissions,
    first: int,
    states: list[np.ndarray],
    alphas: list[np.ndarray],
    cuts: np.ndarray,
    search: Search,
    scratch: Scratch,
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
        sources = back_off(chain, before, alphas[step - 1], scratch)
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
