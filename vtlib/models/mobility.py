"""A variable-order Markov model of driving, as a chain of states with back-off.

A state is a node, the vehicle's motion there, and as many earlier nodes as history has seen lead to
it. From a state the chain follows one of its arcs, or with the `backoff` probability forgets its
oldest node and tries again. With nothing left to forget, it picks a move by road geometry and
momentum. Counts are smoothed by power-law discounting (Huang and Renals 2010).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numba import njit

from vtlib.cache import stream
from vtlib.models.learned import learned
from vtlib.models.moves import MOTIONS, UNKNOWN, Moves, follow, moves_of, standing
from vtlib.progress import bar
from vtlib.ragged import offsets_of, owners
from vtlib.store import Arrays
from vtlib.traces.trips import Trips

ORDER = 5
MIN_VISITS = 3  # A longer memory is kept as a state only if it was seen this often.
MOST_SLOTS = 16_000_000  # Bounds memory; more history than this adds very little.
DISCOUNT, POWER, STRENGTH = 0.8, 0.4, 2.0


class Chain(NamedTuple):
    """State `node * motions + motion` remembers no earlier node. Those that do come after."""

    node: np.ndarray  # One a state, as are the next two.
    parent: np.ndarray  # The state that remembers one node fewer, or -1.
    backoff: np.ndarray  # Where there is no parent, it is divided by the sum of the move weights.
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
        trips = history.parts[0].sample(MOST_SLOTS, stream(0, "mobility"))
        return fit_chain(trips, moves_of(history))._asdict()

    return learned(history, "mobility", None, [__name__], build, lambda arrays: Chain(**arrays))


def first_order(moves: Moves) -> Chain:
    """The plain Markov chain whose states are nodes."""
    n, none = len(moves.offsets) - 1, np.empty(0, np.int32)
    return Chain(
        node=np.arange(n, dtype=np.int32),
        parent=np.full(n, -1, np.int32),
        backoff=np.ones(n, np.float32),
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
    codes, distinct = pd.factorize(keys)
    example = np.empty(len(distinct), np.int32)
    example[codes] = np.arange(len(keys), dtype=np.int32)
    return codes.astype(np.int32), example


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
    return Chain(
        node=np.concatenate(nodes),
        parent=np.concatenate(parents),
        backoff=backoff,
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


@njit(cache=True, nogil=True)
def fresh_state(chain: Chain, node: int) -> int:
    """The state of a vehicle first seen at `node`."""
    return (node + 1) * len(chain.standing) - 1


@njit(cache=True, nogil=True)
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
