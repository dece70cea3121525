"""A variable-order Markov model of driving, as a chain of states with back-off.

A state is a node, the vehicle's motion there, and as many earlier nodes as history has seen lead to
it. From a state the chain follows one of its arcs, or with the `backoff` probability forgets its
oldest node and tries again. With nothing left to forget, it picks a move by road geometry and
momentum. Counts are smoothed by power-law discounting (Huang and Renals 2010).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.compiled import kernel
from vtlib.core.cache import stream
from vtlib.core.models.moves import (
    HEADINGS,
    MOTIONS,
    PACES,
    UNKNOWN,
    Moves,
    follow,
    moves_of,
    standing,
)
from vtlib.core.progress import bar
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

ORDER = 3  # The most nodes that a state holds, its own included.
MIN_VISITS = 10  # A longer memory is kept as a state only if it was seen this often.
MOST_SLOTS = 20_000_000  # Bounds memory; more history than this adds very little.
# An arc seen c times gives up DISCOUNT * c**POWER to its state's back-off, which has STRENGTH more.
DISCOUNT, POWER, STRENGTH = 0.7, 0.2, 1.0
USUAL_ENDING = 0.01  # The chance that a trip ends in any one slot, where that is not learned.
MOST_ENDING = 0.9  # No state is a sure end, or a trip that went on would be impossible.
TRUST_ENDS = 3.0  # A coarser estimate counts as this many starts or ends seen.


class MarkovChain(NamedTuple):
    """The Markov chain, as flat arrays that compiled loops can read. `predict` shows their use.

    State `node * motions + motion` remembers no earlier node. Those that do come after. An *arc* is
    a transition that history made from a state, and a *move* any that the roads allow from a node.

    Attributes
    ----------
    node : (states,) int array
        Where the vehicle is.
    parent : (states,) int array
        The state that remembers one node fewer, or -1.
    backoff : (states,) float array
        The probability left to the parent. With none, it is divided by the moves' total weight.
    ending : (states,) float array
        The chance that a trip ends here.
    starting : (nodes,) float array
        How much likelier a trip is to start here than the prior says.
    stay_move : (nodes,) int array
        The node's move that stays put, or -1.
    arc_offsets : (states + 1,) int array
        Each state's arcs, likeliest first.
    arc_move, arc_probability, arc_state : (arcs,) arrays
        The arc's move, its probability, and the state that it leads to.
    move_offsets : (nodes + 1,) int array
        Each node's moves.
    move_node, move_weight, move_motion : (moves,) arrays
        The node reached, the weight before momentum, and the move's motion.
    move_state : (moves,) int array
        The state that the move leads to, or -1 for staying put, which leads to `standing`.
    momentum : (motions, motions) float array
        The factor on a move's weight, by the present motion and the move's.
    standing : (motions,) int array
        The motion after staying put. The last motion is that of a vehicle not yet seen to move.
    """

    node: np.ndarray
    parent: np.ndarray
    backoff: np.ndarray
    ending: np.ndarray
    starting: np.ndarray
    stay_move: np.ndarray
    arc_offsets: np.ndarray
    arc_move: np.ndarray
    arc_probability: np.ndarray
    arc_state: np.ndarray
    move_offsets: np.ndarray
    move_node: np.ndarray
    move_weight: np.ndarray
    move_motion: np.ndarray
    move_state: np.ndarray
    momentum: np.ndarray
    standing: np.ndarray


class _States(NamedTuple):
    """The states that history supports. Those of level k remember k earlier nodes."""

    of_slot: list[np.ndarray]  # By level: each slot's state, or its longest if that is shorter.
    first: list[int]  # The first state of each level, and then the number of states.
    node: np.ndarray
    parent: np.ndarray

    def level(self, k: int) -> slice:
        return slice(self.first[k], self.first[k + 1])


class _Arcs(NamedTuple):
    """Arcs in the order of their states."""

    lengths: np.ndarray  # How many each state has.
    move: np.ndarray
    probability: np.ndarray
    state: np.ndarray


def chain_of(history: Trips) -> MarkovChain:
    """The chain learned from history's training set."""

    def build() -> Arrays:
        nodes_alone = replace(history.parts[0], placed_km=None, tracks={})  # Less to copy.
        trips = nodes_alone.sample(MOST_SLOTS, stream(0, "mobility"))
        return fit_chain(trips, moves_of(history))._asdict()

    return history.models.cached("mobility", build, lambda a: MarkovChain(**a), modules=[__name__])


def first_order(moves: Moves) -> MarkovChain:
    """The plain Markov chain whose states are nodes."""
    n, none = len(moves.offsets) - 1, np.empty(0, np.int32)
    return MarkovChain(
        node=np.arange(n, dtype=np.int32),
        parent=np.full(n, -1, np.int32),
        backoff=np.ones(n, np.float32),
        ending=np.full(n, USUAL_ENDING, np.float32),
        starting=np.ones(n, np.float32),
        stay_move=np.full(n, -1, np.int32),
        arc_offsets=np.zeros(n + 1, np.int32),
        arc_move=none,
        arc_probability=np.empty(0, np.float32),
        arc_state=none,
        move_offsets=moves.offsets,
        move_node=moves.node,
        move_weight=moves.probability,
        move_motion=np.zeros(len(moves.node), np.uint8),
        move_state=moves.node,
        momentum=np.ones((1, 1), np.float32),
        standing=np.zeros(1, np.int32),
    )


def fit_chain(trips: Trips, moves: Moves) -> MarkovChain:
    """Learn a chain whose states hold up to `ORDER` nodes, over the given `moves`."""
    n = trips.roads.n_nodes
    move, motion = follow(moves, trips)
    states = _find_states(trips, motion)
    arcs, backoff = _count_arcs(trips, states, move)

    move_state = moves.node * np.int32(MOTIONS) + moves.motion
    move_state[move[move >= 0]] = states.of_slot[1][move >= 0]
    move_state[moves.motion == UNKNOWN] = -1

    # The states with no parent back off to the moves, whose weights do not sum to 1.
    node_and_motion = owners(moves.offsets) * np.int64(MOTIONS) + moves.motion
    offered = np.bincount(node_and_motion, moves.geometric, n * MOTIONS).reshape(n, MOTIONS)
    backoff[states.level(0)] /= (offered @ moves.momentum.T).ravel()

    if trips.fragments:  # Where a fragment was cut off is no start or end, and may be near a home.
        starting = np.ones(n, np.float32)
        ending = np.full(len(states.node), USUAL_ENDING, np.float32)
    else:
        starting = _lift(trips.node[trips.offsets[:-1]], trips.node, n).astype(np.float32)
        ending = _ending(trips, states)
    return MarkovChain(
        node=states.node,
        parent=states.parent,
        backoff=backoff,
        ending=ending,
        starting=starting,
        stay_move=np.flatnonzero(moves.motion == UNKNOWN).astype(np.int32),
        arc_offsets=offsets_of(arcs.lengths).astype(np.int32),
        arc_move=arcs.move,
        arc_probability=arcs.probability,
        arc_state=arcs.state,
        move_offsets=moves.offsets,
        move_node=moves.node,
        move_weight=moves.geometric,
        move_motion=moves.motion,
        move_state=move_state,
        momentum=moves.momentum,
        standing=standing(np.arange(MOTIONS)).astype(np.int32),
    )


def _find_states(trips: Trips, motion: np.ndarray) -> _States:
    """Extend each level's states by one earlier node, wherever that was seen often enough."""
    n, node = trips.roads.n_nodes, trips.node
    step = np.minimum(trips.step, ORDER).astype(np.int8)
    of_slot = [node * np.int32(MOTIONS) + motion]
    first = [0, n * MOTIONS]
    nodes = [np.repeat(np.arange(n, dtype=np.int32), MOTIONS)]
    parents = [np.full(n * MOTIONS, -1, np.int32)]
    for k in range(1, ORDER):
        shorter = of_slot[-1]
        slots = np.flatnonzero((step >= k) & (shorter >= first[k - 1])).astype(np.int32)
        context, example = _group(shorter[slots] * np.int64(n) + node[slots - k])
        kept = np.bincount(context, minlength=len(example)) >= MIN_VISITS
        nodes.append(node[slots[example[kept]]])
        parents.append(shorter[slots[example[kept]]])

        number = (first[k] + np.cumsum(kept) - 1).astype(np.int32)
        longer, extended = shorter.copy(), kept[context]
        longer[slots[extended]] = number[context[extended]]
        of_slot.append(longer)
        first.append(first[k] + int(kept.sum()))
    return _States(of_slot, first, np.concatenate(nodes), np.concatenate(parents))


def _count_arcs(trips: Trips, states: _States, move: np.ndarray) -> tuple[_Arcs, np.ndarray]:
    """Every state's arcs, and the probability with which it backs off.

    A slot counts for its longest state. Each arc then passes a discounted count down to the parent.
    """
    n, longest = trips.roads.n_nodes, states.of_slot[-1]
    goes_on = np.r_[move[1:], -1] >= 0
    slots, weight = np.empty(0, np.int32), np.empty(0, np.float32)  # Passed down from above.
    backoff = np.ones(len(states.node), np.float32)
    by_level: list[_Arcs] = []
    for k in bar(range(ORDER)[::-1], "Learning how vehicles move"):
        level = states.level(k)
        own = np.flatnonzero(goes_on & (longest >= level.start) & (longest < level.stop))
        slots = np.r_[slots, own.astype(np.int32)]
        weight = np.r_[weight, np.ones(len(own), np.float32)]
        arc, example = _group(states.of_slot[k][slots] * np.int64(n) + trips.node[slots + 1])
        count = np.bincount(arc, weight, len(example))
        slots, weight = slots[example], (count**POWER).astype(np.float32)  # Now one an arc.

        state, n_states = states.of_slot[k][slots] - level.start, level.stop - level.start
        total = np.bincount(state, count, n_states) + STRENGTH
        probability = (count - DISCOUNT * weight) / total[state]
        backoff[level] = 1 - np.bincount(state, probability, n_states)

        ranked = np.argsort(state - probability / 2)  # By state, and then likeliest first.
        after = slots[ranked] + 1
        arcs = _Arcs(
            lengths=np.bincount(state, minlength=n_states),
            move=move[after],
            probability=probability[ranked].astype(np.float32),
            state=states.of_slot[min(k + 1, ORDER - 1)][after],
        )
        by_level.insert(0, arcs)
    return _Arcs(*map(np.concatenate, zip(*by_level, strict=True))), backoff


def _ending(trips: Trips, states: _States) -> np.ndarray:
    """The chance that a trip ends in each state: by node and pace, then refined level by level."""
    last = trips.offsets[1:] - 1
    pace_of_motion = np.arange(MOTIONS, dtype=np.int8) // HEADINGS
    pace = pace_of_motion[states.of_slot[0] % MOTIONS]
    by_pace = _lift(pace[last], pace, PACES + 1)[pace_of_motion]
    by_node = _lift(trips.node[last], trips.node, trips.roads.n_nodes)
    coarser = np.outer(by_node, by_pace).ravel() * len(trips) / trips.n_slots

    ending = np.empty(len(states.node), np.float32)
    for k, state in enumerate(states.of_slot):
        level = states.level(k)
        if k:
            coarser = ending[states.parent[level]]
        ends = np.bincount(state[last], minlength=level.stop)[level]
        visits = np.bincount(state, minlength=level.stop)[level]
        chance = (ends + TRUST_ENDS) / (visits + TRUST_ENDS / coarser)
        ending[level] = np.minimum(chance, MOST_ENDING)
    return ending


def _group(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct keys: each element's number, and one element of each number."""
    codes, distinct = pd.factorize(keys, sort=True)  # Neighbours then share cache lines.
    example = np.empty(len(distinct), np.int32)
    example[codes] = np.arange(len(keys), dtype=np.int32)
    return codes.astype(np.int32), example


def _lift(some: np.ndarray, every: np.ndarray, n: int) -> np.ndarray:
    """How much commoner each of `n` values is among some slots than among all."""
    expected = np.bincount(every, minlength=n) * (len(some) / len(every))
    return (np.bincount(some, minlength=n) + TRUST_ENDS) / (expected + TRUST_ENDS)


@kernel(inline="always")
def fresh_state(node: int, n_motions: int) -> int:
    """The state of a vehicle at `node` whose heading and pace are unknown."""
    return (node + 1) * n_motions - 1


@kernel()
def predict(chain: MarkovChain, state: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes that can follow a state, their probabilities, and the longest state of each."""
    node, motions = chain.node[state], len(chain.standing)
    first, last = chain.move_offsets[node], chain.move_offsets[node + 1]
    probability, leads = np.zeros(last - first), np.full(last - first, -1, np.int32)
    mass = 1.0  # What the longer states have left over.
    while True:
        for arc in range(chain.arc_offsets[state], chain.arc_offsets[state + 1]):
            at = chain.arc_move[arc] - first
            probability[at] += mass * chain.arc_probability[arc]
            leads[at] = max(leads[at], chain.arc_state[arc])
        mass *= chain.backoff[state]
        if chain.parent[state] < 0:
            break
        state = chain.parent[state]
    for move in range(first, last):
        momentum = chain.momentum[state % motions, chain.move_motion[move]]
        probability[move - first] += mass * chain.move_weight[move] * momentum
        reached = chain.move_state[move]
        if reached < 0:
            reached = node * motions + chain.standing[state % motions]
        leads[move - first] = max(leads[move - first], reached)
    return chain.move_node[first:last], probability, leads
