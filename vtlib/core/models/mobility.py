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
from vtlib.core.ragged import offsets_of, owners
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

ORDER = 3
MIN_VISITS = 10  # A longer memory is kept as a state only if it was seen this often.
MOST_SLOTS = 20_000_000  # Bounds memory; more history than this adds very little.
DISCOUNT, POWER, STRENGTH = 0.7, 0.2, 1.0
USUAL_ENDING = 0.01  # The chance that a trip ends in any one slot, where that is not learned.
TRUST_ENDS = 3.0  # A coarser estimate counts as this many starts or ends seen.


class Chain(NamedTuple):
    """State `node * motions + motion` remembers no earlier node. Those that do come after."""

    node: np.ndarray  # One a state, as are the next three.
    parent: np.ndarray  # The state that remembers one node fewer, or -1.
    backoff: np.ndarray  # Where there is no parent, it is divided by the sum of the move weights.
    ending: np.ndarray  # The chance that a trip ends here.
    starting: np.ndarray  # One a node: how much likelier a trip starts there than the prior says.
    stay_move: np.ndarray  # One a node: its move that leads to `standing`, or -1.
    arc_offsets: np.ndarray
    arc_move: np.ndarray  # A state's arcs come likeliest first.
    arc_probability: np.ndarray
    arc_state: np.ndarray
    move_offsets: np.ndarray
    move_node: np.ndarray
    move_weight: np.ndarray  # Times `momentum[motion, move_motion]`.
    move_motion: np.ndarray
    move_state: np.ndarray  # Where a move leads; -1 for staying put, which leads to `standing`.
    momentum: np.ndarray
    standing: np.ndarray  # The last motion is that of a vehicle not yet seen to move.


def chain_of(history: Trips) -> Chain:
    def build() -> Arrays:
        nodes_alone = replace(history.parts[0], placed_km=None, tracks={})  # Less to copy.
        trips = nodes_alone.sample(MOST_SLOTS, stream(0, "mobility"))
        return fit_chain(trips, moves_of(history))._asdict()

    return history.models.cached("mobility", build, lambda a: Chain(**a), modules=[__name__])


def first_order(moves: Moves) -> Chain:
    """The plain Markov chain whose states are nodes."""
    n, none = len(moves.offsets) - 1, np.empty(0, np.int32)
    return Chain(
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


def _ending(
    trips: Trips, levels: list[np.ndarray], firsts: list[int], parents: list[np.ndarray]
) -> np.ndarray:
    """The chance that a trip ends in each state: by node and pace, then refined level by level."""
    last, pace = trips.offsets[1:] - 1, np.arange(MOTIONS, dtype=np.int8) // HEADINGS
    paces = pace[levels[0] % MOTIONS]
    by_pace = _lift(paces[last], paces, PACES + 1)[pace]
    by_node = _lift(trips.node[last], trips.node, trips.roads.n_nodes)
    chance = np.outer(by_node, by_pace).ravel() * len(trips) / trips.n_slots
    ending = np.empty(firsts[-1], np.float32)
    for k, level in enumerate(levels):
        own = slice(firsts[k], firsts[k + 1])
        chance = ending[parents[k]] if k else chance
        ends, visits = (np.bincount(x, minlength=own.stop)[own] for x in (level[last], level))
        ending[own] = np.minimum((ends + TRUST_ENDS) / (visits + TRUST_ENDS / chance), 0.9)
    return ending


def fit_chain(trips: Trips, moves: Moves, order: int = ORDER) -> Chain:
    n, node = trips.roads.n_nodes, trips.node
    move, motion = follow(moves, trips)
    step = np.minimum(trips.step, order).astype(np.int8)
    progress = bar(None, "Learning how vehicles move", 2 * order)

    # levels[k] is each slot's state with k earlier nodes, or its longest one if that is shorter.
    levels = [node * np.int32(MOTIONS) + motion]
    firsts = [0, n * MOTIONS]
    nodes = [np.repeat(np.arange(n, dtype=np.int32), MOTIONS)]
    parents = [np.full(n * MOTIONS, -1, np.int32)]
    for k in range(1, order):
        slots = np.flatnonzero((step >= k) & (levels[-1] >= firsts[-2])).astype(np.int32)
        codes, example = _group(levels[-1][slots] * np.int64(n) + node[slots - k])
        kept = np.bincount(codes, minlength=len(example)) >= MIN_VISITS
        nodes.append(node[slots[example[kept]]])
        parents.append(levels[-1][slots[example[kept]]])
        levels.append(levels[-1].copy())
        number = (firsts[-1] + np.cumsum(kept) - 1).astype(np.int32)
        levels[-1][slots[kept[codes]]] = number[codes[kept[codes]]]
        firsts.append(firsts[-1] + int(kept.sum()))
        progress.update()

    # Each state passes a discounted count of its arcs down to its parent.
    leaves = np.r_[move[1:], -1] >= 0
    slots, weight = np.empty(0, np.int32), np.empty(0, np.float32)
    backoff, arcs = np.ones(firsts[-1], np.float32), []
    for k in reversed(range(order)):
        own = np.flatnonzero(leaves & (levels[-1] >= firsts[k]) & (levels[-1] < firsts[k + 1]))
        slots = np.r_[slots, own.astype(np.int32)]
        weight = np.r_[weight, np.ones(len(own), np.float32)]
        codes, example = _group(levels[k][slots] * np.int64(n) + node[slots + 1])
        count = np.bincount(codes, weight, len(example))
        slots, weight = slots[example], (count**POWER).astype(np.float32)
        state, size = levels[k][slots] - firsts[k], firsts[k + 1] - firsts[k]
        total = np.bincount(state, count, size) + STRENGTH
        probability = (count - DISCOUNT * weight) / total[state]
        backoff[firsts[k] : firsts[k + 1]] = 1 - np.bincount(state, probability, size)
        ranked = np.argsort(state - probability / 2)
        after = slots[ranked] + 1
        reached = levels[min(k + 1, order - 1)][after]
        lengths = np.bincount(state, minlength=size)
        arcs.append((lengths, move[after], probability[ranked].astype(np.float32), reached))
        progress.update()
    lengths, arc_move, arc_probability, arc_state = map(
        np.concatenate, zip(*arcs[::-1], strict=True)
    )
    progress.close()

    start = owners(moves.offsets)
    move_state = moves.node * np.int32(MOTIONS) + moves.motion
    move_state[move[move >= 0]] = levels[min(1, order - 1)][move >= 0]
    move_state[moves.motion == UNKNOWN] = -1
    offered = np.bincount(start * np.int64(MOTIONS) + moves.motion, moves.geometric, n * MOTIONS)
    backoff[: n * MOTIONS] /= (offered.reshape(n, MOTIONS) @ moves.momentum.T).ravel()
    if trips.fragments:  # Where a fragment was cut off is no start or end, and may be near a home.
        starting = np.ones(n, np.float32)
        ending = np.full(firsts[-1], USUAL_ENDING, np.float32)
    else:
        starting = _lift(node[trips.offsets[:-1]], node, n).astype(np.float32)
        ending = _ending(trips, levels, firsts, parents)
    return Chain(
        node=np.concatenate(nodes),
        parent=np.concatenate(parents),
        backoff=backoff,
        ending=ending,
        starting=starting,
        stay_move=np.flatnonzero(moves.motion == UNKNOWN).astype(np.int32),
        arc_offsets=offsets_of(lengths).astype(np.int32),
        arc_move=arc_move,
        arc_probability=arc_probability,
        arc_state=arc_state,
        move_offsets=moves.offsets,
        move_node=moves.node,
        move_weight=moves.geometric,
        move_motion=moves.motion,
        move_state=move_state,
        momentum=moves.momentum,
        standing=standing(np.arange(MOTIONS)).astype(np.int32),
    )


@kernel()
def fresh_state(chain: Chain, node: int) -> int:
    """The state of a vehicle first seen at `node`."""
    return (node + 1) * len(chain.standing) - 1


@kernel()
def predict(chain: Chain, state: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes that can follow a state, their probabilities, and the longest state of each."""
    node, motions = chain.node[state], len(chain.standing)
    first, last = chain.move_offsets[node], chain.move_offsets[node + 1]
    probability, leads = np.zeros(last - first), np.full(last - first, -1, np.int32)
    mass = 1.0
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
