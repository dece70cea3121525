"""The transitions, or *arcs*, that lead into one slot of the lattice, listed for it to judge.

A state's *moments* are four numbers: its mass, and that times the lasting noise's mean x, mean y
and mean square on an axis. Moments of paths that meet simply add.
"""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import span
from vtlib.compiled import kernel
from vtlib.core.inference.beam import INNER, Search
from vtlib.core.models.mobility import MarkovChain, fresh_state
from vtlib.tracker.emissions import MoveEmissions

MOST_ARCS = 3_000_000
FAN_OUT = 10  # About how many moves share the mass that falls back on road geometry.
RESTART_ROW = 0

MASS, SUM_X, SUM_Y, SUM_SQUARE = range(4)  # The moments.
ARC = np.dtype([("row", "i4"), ("start", "i4"), ("end", "i4"), ("state", "i4"), ("chance", "f4")])


class Scratch(NamedTuple):
    """Room for one slot's work.

    Arcs leave from *rows* of moments. The first row is for restarts. Then come the sources, which
    are the states and those that they back off to. Last, each node that is left by road geometry
    has a row for each next motion.
    """

    rows: np.ndarray  # (4, any)
    sources: np.ndarray  # By row: its state.
    by_geometry: np.ndarray  # By source's row: whether it moves by road geometry.
    motion_row: np.ndarray  # By source's row: the first row of its node's motions.
    node_row: np.ndarray  # By node: the same. All zero between steps.
    arcs: np.ndarray
    arc_weight: np.ndarray  # By arc, once judged: its chance times its reports' likelihood.
    arc_place: np.ndarray  # By arc: the place of its state in `reached`.
    reached: np.ndarray  # The states that arcs lead to.
    fate: np.ndarray  # By the same place: the kept state that has its mass, or -1.
    moments: np.ndarray  # (any, 4): of those states.
    place: np.ndarray  # By state: its row, or one more than its place in `reached`. Zero if unused.
    everywhere: np.ndarray  # All nodes.
    starting: np.ndarray  # By node: the chance that a trip starts there.
    by_node: np.ndarray  # A sparse vector for `node_marginals`.


def new_scratch(chain: MarkovChain, prior: np.ndarray, search: Search) -> Scratch:
    n_states, n_nodes = len(chain.node), len(prior)
    n_arcs = MOST_ARCS + n_nodes  # Pages that are never written cost nothing.
    n_sources = min(n_states, 8 * search.most_states) + 1
    n_motion_rows = min(n_nodes, 2 * search.most_states) * len(chain.standing)
    return Scratch(
        rows=np.empty((4, n_sources + n_motion_rows)),
        sources=np.empty(n_sources, np.int32),
        by_geometry=np.empty(n_sources, bool),
        motion_row=np.empty(n_sources, np.int32),
        node_row=np.zeros(n_nodes, np.int32),
        arcs=np.empty(n_arcs, ARC),
        arc_weight=np.empty(n_arcs),
        arc_place=np.empty(n_arcs, np.int32),
        reached=np.empty(n_arcs + n_nodes, np.int32),
        fate=np.empty(n_arcs, np.int32),
        moments=np.empty((n_arcs + n_nodes, 4)),
        place=np.zeros(n_states, np.int32),
        everywhere=np.arange(n_nodes, dtype=np.int32),
        starting=prior * chain.starting,
        by_node=np.zeros(n_nodes),
    )


@kernel(inline="always", fastmath=True)
def closeness(emissions: MoveEmissions, slot: int, node: int) -> float:
    """How well a node suits the next report. It decides what is pruned, and nothing else."""
    x = emissions.nodes_km[node, 0] - emissions.guide[slot, 0]
    y = emissions.nodes_km[node, 1] - emissions.guide[slot, 1]
    return 1 / (1 + (x * x + y * y) * emissions.guide[slot, 2]) ** 4


@kernel(inline="always")
def _add_arc(
    arcs: np.ndarray, count: int, row: int, start: int, end: int, state: int, chance: float
) -> int:
    arc = arcs[count]
    arc["row"], arc["start"], arc["end"] = row, start, end
    arc["state"], arc["chance"] = state, chance
    return min(count + 1, len(arcs) - 1)


@kernel(**INNER, fastmath=True)
def _back_off(
    chain: MarkovChain, scratch: Scratch, states: np.ndarray, moments: np.ndarray, n_moments: int
) -> int:
    """Fill the sources' rows with what goes on from each or backs off to it. Returns their end."""
    rows, place, sources_end = scratch.rows, scratch.place, 1
    for i in range(len(states)):
        state = states[i]
        share = 1.0 - chain.ending[state]
        while state >= 0:
            if not place[state]:
                scratch.sources[sources_end] = state
                place[state] = sources_end
                for k in range(4):
                    rows[k, sources_end] = 0.0
                sources_end += 1
            for k in range(n_moments):
                rows[k, place[state]] += share * moments[i, k]
            share *= chain.backoff[state]
            state = chain.parent[state]
    for row in range(1, sources_end):
        place[scratch.sources[row]] = 0
    return sources_end


@kernel(**INNER, fastmath=True)
def _expand(
    chain: MarkovChain,
    emissions: MoveEmissions,
    scratch: Scratch,
    slot: int,
    states: np.ndarray,
    moments: np.ndarray,
    cut: float,
) -> tuple[int, int, int]:
    """List the arcs that carry more than `cut` from `states` into `slot`.

    Returns the number of arcs, the end of the sources' rows, and the end of all rows.
    """
    rows, sources, node_row, arcs = scratch.rows, scratch.sources, scratch.node_row, scratch.arcs
    n_motions, n_moments = len(chain.standing), 4 if emissions.lasting_km2 > 0 else 1
    sources_end = _back_off(chain, scratch, states, moments, n_moments)
    n_arcs, rows_end = 0, sources_end
    for row in range(1, sources_end):
        source = sources[row]
        node = chain.node[source]
        least_chance = cut / (closeness(emissions, slot - 1, node) * rows[MASS, row])
        for arc in span(chain.arc_offsets, source):
            chance = chain.arc_probability[arc]
            if chance < least_chance:
                break
            end = chain.move_node[chain.arc_move[arc]]
            n_arcs = _add_arc(arcs, n_arcs, row, node, end, chain.arc_state[arc], chance)

        backoff, motion = chain.backoff[source], source % n_motions
        scratch.by_geometry[row] = chain.parent[source] < 0 and backoff >= FAN_OUT * least_chance
        if not scratch.by_geometry[row]:
            continue
        is_new = not node_row[node]
        if is_new:
            node_row[node] = rows_end
            rows_end += n_motions
        scratch.motion_row[row] = node_row[node]
        momentum = chain.momentum[motion]
        for k in range(n_moments):
            amount, pooled = rows[k, row] * backoff, rows[k, node_row[node] :]
            for m in range(n_motions):
                pooled[m] = amount * momentum[m] + (0.0 if is_new else pooled[m])
        if chain.stay_move[node] >= 0:
            stay = backoff * chain.move_weight[chain.stay_move[node]] * momentum[n_motions - 1]
            standing = node * n_motions + chain.standing[motion]
            n_arcs = _add_arc(arcs, n_arcs, row, node, node, standing, stay)

    for row in range(1, sources_end):
        node = chain.node[sources[row]]
        if not node_row[node]:
            continue
        first_row, node_row[node] = node_row[node], 0
        least_mass = cut / closeness(emissions, slot - 1, node)
        for move in span(chain.move_offsets, node):
            at, weight = first_row + np.int64(chain.move_motion[move]), chain.move_weight[move]
            if rows[MASS, at] * weight > least_mass and chain.move_state[move] >= 0:
                end, state = chain.move_node[move], chain.move_state[move]
                n_arcs = _add_arc(arcs, n_arcs, at, node, end, state, weight)
    return n_arcs, sources_end, rows_end


@kernel(**INNER, fastmath=True)
def add_restarts(
    scratch: Scratch,
    n_motions: int,
    n_arcs: int,
    nodes: np.ndarray,
    chance: np.ndarray,
    mass: float,
    lasting_km2: float,
) -> int:
    """Add arcs by which `mass` starts afresh at each of `nodes`, and count all the arcs."""
    rows = scratch.rows
    rows[MASS, RESTART_ROW] = mass
    rows[SUM_X, RESTART_ROW] = rows[SUM_Y, RESTART_ROW] = 0.0
    rows[SUM_SQUARE, RESTART_ROW] = mass * lasting_km2
    for node in nodes:
        if node >= 0 and mass > 0:
            state = fresh_state(node, n_motions)
            n_arcs = _add_arc(scratch.arcs, n_arcs, RESTART_ROW, node, node, state, chance[node])
    return n_arcs


@kernel(**INNER)
def arcs_into(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: MoveEmissions,
    scratch: Scratch,
    slot: int,
    states: np.ndarray,
    moments: np.ndarray,
    cut: float,
    jump: float,
) -> tuple[int, int, int]:
    """As `_expand`, with the arcs of a restart too."""
    n_arcs, sources_end, rows_end = _expand(chain, emissions, scratch, slot, states, moments, cut)
    jumping, nodes = jump * moments[:, MASS].sum(), emissions.restart[slot]
    n_motions, lasting_km2 = len(chain.standing), emissions.lasting_km2
    n_arcs = add_restarts(scratch, n_motions, n_arcs, nodes, prior, jumping, lasting_km2)
    return n_arcs, sources_end, rows_end
