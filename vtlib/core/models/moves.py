"""Moves: where a vehicle can be one slot later, and how likely each place is.

Counts from history are backed by a model of road geometry, which needs little history because all
nodes share it. That model also knows momentum: how one move's heading and pace lead to the next's.
"""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners, take_rows
from vtlib.core.cache import stream
from vtlib.core.models.prior import prior_of
from vtlib.core.roads.nearby import apart_km, node_batches
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.search import reachable_from_each
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

# A *motion* is a pace and a heading, numbered pace * HEADINGS + heading.
HEADINGS, PACES = 12, 6  # Pace 0 is standing still, which keeps the last heading.
UNKNOWN = HEADINGS * PACES  # The motion of a vehicle that has not been seen to move.
MOTIONS = UNKNOWN + 1
PACE_QUANTILES = np.array([0.2, 0.45, 0.7, 0.9])  # Of history's moves: they part paces 1 to 5.

# Which moves get a probability.
REACH_QUANTILE, REACH_MARGIN = 0.99, 1.2  # A little further than nearly all of history's.
MOST_MOVES = 400  # A node's nearest by road. Moves seen in history are kept besides.
CLOSE_NODES = 12  # Snapping can put the next slot on a close node that no short route reaches.

# The geometric model has one factor for each *shape*: a bin of distance and a bin of detour.
DISTANCE_BINS = 14
DETOUR_EDGES = np.array([1.03, 1.12, 1.25, 1.45, 1.8, 2.5, 4, 1e6])  # Road over direct distance.
PRIOR_POWER = 0.5  # Below 1, as a node's prior also grows with how long vehicles linger there.
SNAP_KM, JUMP_WEIGHT = 0.2, 0.1  # A longer move that no route joins is a fault of matching.

DISCOUNT = 0.7  # Taken from each count and given to the geometric model.
STRENGTH = 5.0  # Besides, the geometric model counts as this many moves seen.
MOMENTUM_SLOTS = 100_000  # Plenty for a few hundred factors.


class Moves(NamedTuple):
    """Every step that a vehicle can make in one slot, from a node to a node, staying put included.

    Attributes
    ----------
    offsets : (nodes + 1,) int array
        Node v's moves are `offsets[v]` up to `offsets[v + 1]`, in order of the node reached.
    node : (moves,) int array
        The node reached.
    probability : (moves,) float array
        The first-order Markov model: each node's moves sum to 1.
    geometric : (moves,) float array
        The same with each node's own counts played down, for a richer model to fall back on.
    motion : (moves,) uint8 array
        The move's motion, or `UNKNOWN` for staying put.
    momentum : (MOTIONS, MOTIONS) float array
        How much one motion favours the next move's.
    """

    offsets: np.ndarray
    node: np.ndarray
    probability: np.ndarray
    geometric: np.ndarray
    motion: np.ndarray
    momentum: np.ndarray

    def find(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The number of each move, or -1 where there is none."""
        n = len(self.offsets) - 1
        keys = owners(self.offsets) * np.int64(n) + self.node
        wanted = start * np.int64(n) + end
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1).astype(np.int32)
        return np.where(keys[at] == wanted, at, -1)


def moves_of(history: Trips) -> Moves:
    """The moves learned from history's training set."""

    def build() -> Arrays:
        return fit_moves(history.parts[0], prior_of(history))._asdict()

    return history.models.cached("moves", build, lambda a: Moves(**a), modules=[__name__])


def standing(motion: np.ndarray) -> np.ndarray:
    """The motion after staying put."""
    return np.where(motion == UNKNOWN, UNKNOWN, motion % HEADINGS)


def follow(moves: Moves, trips: Trips) -> tuple[np.ndarray, np.ndarray]:
    """The move into each slot (-1 if none) and the vehicle's motion there."""
    move = moves.find(np.roll(trips.node, 1), trips.node)
    move[trips.offsets[:-1]] = -1
    motion = np.where(move < 0, UNKNOWN, moves.motion[move]).astype(np.uint8)
    stays = (move >= 0) & (motion == UNKNOWN)
    last = np.maximum.accumulate(np.where(stays, 0, np.arange(len(move), dtype=np.int32)))
    motion[stays] = standing(motion[last[stays]])
    return move, motion


def fit_moves(trips: Trips, prior: np.ndarray) -> Moves:
    """Learn the moves from `trips`, given each node's `prior` probability."""
    roads, n = trips.roads, trips.roads.n_nodes
    seen, times_seen = _count_moves(trips)
    seen_km = apart_km(roads, *np.divmod(seen, n))

    def quantiles_km(shares: np.ndarray) -> np.ndarray:
        """How far history's vehicles get in a slot, when they move."""
        moving = seen_km > 0
        if not moving.any():
            return np.full(len(shares), 0.1)
        weights = times_seen[moving]
        return np.quantile(seen_km[moving], shares, weights=weights, method="inverted_cdf")

    reach_km = REACH_MARGIN * quantiles_km(np.array([REACH_QUANTILE]))[0]
    keys, road_km = _candidates(roads, seen, reach_km)
    start, end = (part.astype(np.int32) for part in np.divmod(keys, n))
    count = np.zeros(len(keys))
    count[np.searchsorted(keys, seen)] = times_seen
    direct_km = apart_km(roads, start, end)

    pace = 1 + np.searchsorted(quantiles_km(PACE_QUANTILES), direct_km)
    motion = np.where(start == end, UNKNOWN, pace * HEADINGS + _heading(roads, start, end))

    # The bins hold fewer moves as the distance grows, which resolves the tail.
    shares = 1 - np.linspace(1, 0, DISTANCE_BINS + 1)[1:-1] ** 1.7
    distance_bin = np.searchsorted(quantiles_km(shares), direct_km)
    detour_bin = np.searchsorted(DETOUR_EDGES, (road_km + 0.01) / (direct_km + 0.01))
    shape = np.where(start == end, 0, 1 + distance_bin * (len(DETOUR_EDGES) + 1) + detour_bin)
    plausible = np.isfinite(road_km) | (direct_km < SNAP_KM)
    weight = prior[end] ** PRIOR_POWER * np.where(plausible, 1, JUMP_WEIGHT)
    geometric = _fit_shapes(weight, start, shape, count)

    moves = Moves(
        offsets=offsets_of(np.bincount(start, minlength=n)),
        node=end,
        probability=_smoothed(count, start, geometric),
        geometric=_smoothed(count**0.5, start, geometric),
        motion=motion.astype(np.uint8),
        momentum=np.empty(0),
    )
    sample = trips.sample(MOMENTUM_SLOTS, stream(0, "moves"))
    return moves._replace(momentum=_momentum(moves, sample))


def _count_moves(trips: Trips) -> tuple[np.ndarray, np.ndarray]:
    """The distinct moves made, as sorted start * n + end, and how often each was."""
    onward = np.ones(trips.n_slots, bool)
    onward[trips.offsets[1:] - 1] = False
    keys = trips.node * np.int64(trips.roads.n_nodes) + np.roll(trips.node, -1)
    return np.unique(keys[onward], return_counts=True)


def _heading(roads: RoadNetwork, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Clockwise from north, in `HEADINGS` steps."""
    east, north = (roads.xy_km[end] - roads.xy_km[start]).T
    turns = np.arctan2(east, north) / (2 * np.pi)
    return np.round(turns * HEADINGS).astype(int) % HEADINGS


def _fit_shapes(
    weight: np.ndarray, start: np.ndarray, shape: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Scale the weights until each shape is as common as in history, and each node's sum to 1."""
    leaving = np.bincount(start, count)
    for _ in range(20):  # Iterative proportional fitting.
        weight = weight / np.bincount(start, weight)[start]
        expected = np.bincount(shape, weight * leaving[start])
        weight *= ((np.bincount(shape, count) + 0.5) / (expected + 0.5))[shape]
    return weight / np.bincount(start, weight)[start]


def _smoothed(count: np.ndarray, start: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Counts as probabilities, by absolute discounting toward `fallback`."""
    discount = DISCOUNT * (count > 0)
    spare = np.bincount(start, discount) + STRENGTH
    total = count - discount + spare[start] * fallback
    return (total / np.bincount(start, total)[start]).astype(np.float32)


def _candidates(
    roads: RoadNetwork, seen: np.ndarray, reach_km: float
) -> tuple[np.ndarray, np.ndarray]:
    """Every move worth a probability, as sorted start * n + end, and its length by road."""
    n, parts = roads.n_nodes, []
    for sources in node_batches(roads, 2000):
        offsets, end, km = reachable_from_each(roads, sources, reach_km, roads.length_m / 1000)
        row = owners(offsets)
        order = np.lexsort((km, row))
        kept = order[np.arange(len(row)) - offsets[row] < MOST_MOVES]
        parts.append((sources[row[kept]] * n + end[kept], km[kept]))
    by_road, km = map(np.concatenate, zip(*parts, strict=True))

    close = roads.tree.query(roads.xy_km, min(CLOSE_NODES, n))[1] + np.arange(n)[:, None] * n
    edges = roads.tail * np.int64(n) + roads.head
    others = np.r_[close.ravel(), seen]
    keys, first = np.unique(np.r_[by_road, edges, others], return_index=True)
    return keys, np.r_[km, roads.length_m / 1000, np.full(len(others), np.inf)][first]


def _momentum(moves: Moves, trips: Trips) -> np.ndarray:
    """Fit one factor for each pair of paces and angle between two moves."""
    pace, heading = np.divmod(np.arange(MOTIONS), HEADINGS)
    angle = (heading - heading[:, None]) % HEADINGS
    angle = np.minimum(angle, HEADINGS - angle)
    angle[UNKNOWN] = angle[:, UNKNOWN] = 0
    group = (pace[:, None] * (PACES + 1) + pace) * HEADINGS + angle

    move, motion = follow(moves, trips)
    slots = np.flatnonzero(move >= 0)
    seen = np.bincount(group[motion[slots - 1], moves.motion[move[slots]]], minlength=group.size)

    # At each node: the weight on offer in each motion, and the visits made in each motion.
    nodes, row = np.unique(trips.node[slots - 1], return_inverse=True)
    offsets, options = take_rows(moves.offsets, nodes)
    offered, visits = np.zeros((2, len(nodes), MOTIONS))
    np.add.at(offered, (owners(offsets), moves.motion[options]), moves.geometric[options])
    np.add.at(visits, (row, motion[slots - 1]), 1)
    factor = np.ones(group.size)
    for _ in range(15):  # Iterative proportional fitting again.
        expected = (visits / (offered @ factor[group].T)).T @ offered
        factor = (seen + 1) / (np.bincount(group.ravel(), expected.ravel(), group.size) + 1)
    return factor[group].astype(np.float32)
