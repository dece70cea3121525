"""Moves: where a vehicle can be one slot later, and how likely each place is.

Counts from history are backed by a model of road geometry, which needs little history because all
nodes share it. That model also knows momentum: how one move's heading and pace lead to the next's.
"""

from typing import NamedTuple

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.models.prior import prior_of
from vtlib.core.ragged import offsets_of, owners, take_rows
from vtlib.core.roads.nearby import apart_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.search import reachable_from_each
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

HEADINGS, PACES = 12, 6  # Pace 0 is standing still, which keeps the last heading.
UNKNOWN = HEADINGS * PACES  # The motion of a vehicle that has not been seen to move.
MOTIONS = UNKNOWN + 1
MOST_MOVES = 400  # A node's nearest by road. Moves seen in history are kept besides.
CLOSE_NODES = 12  # Snapping can put the next slot on a close node that no short route reaches.
FIT_SLOTS = 100_000
PRIOR_POWER = 0.5
STRENGTH = 5.0  # The geometric model counts as this many moves seen.
DISTANCE_BINS, DETOUR_EDGES = 14, np.array([1.03, 1.12, 1.25, 1.45, 1.8, 2.5, 4, 1e6])


class Moves(NamedTuple):
    """Node v's moves are `offsets[v]` up to `offsets[v + 1]`, in order of the node reached."""

    offsets: np.ndarray
    node: np.ndarray
    probability: np.ndarray  # The first-order Markov model.
    geometric: np.ndarray  # The same with each node's own counts played down.
    motion: np.ndarray  # pace * HEADINGS + heading, or UNKNOWN for staying put.
    momentum: np.ndarray  # (MOTIONS, MOTIONS): how much one motion favours the next move's.

    def find(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The number of each move, or -1 where there is none."""
        n = len(self.offsets) - 1
        keys, wanted = owners(self.offsets) * np.int64(n) + self.node, start * np.int64(n) + end
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1).astype(np.int32)
        return np.where(keys[at] == wanted, at, -1)


def moves_of(history: Trips) -> Moves:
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
    roads, n = trips.roads, trips.roads.n_nodes
    onward = np.ones(trips.n_slots, bool)
    onward[trips.offsets[1:] - 1] = False
    seen, counts = np.unique(
        (trips.node * np.int64(n) + np.roll(trips.node, -1))[onward], return_counts=True
    )
    hop_km = apart_km(roads, *np.divmod(seen, n))
    moving = hop_km > 0

    def quantiles(shares: np.ndarray) -> np.ndarray:
        if not moving.any():
            return np.full(len(shares), 0.1)
        return np.quantile(hop_km[moving], shares, weights=counts[moving], method="inverted_cdf")

    keys, road_km = _candidates(roads, seen, 1.2 * quantiles(np.array([0.99]))[0])
    start, end = (part.astype(np.int32) for part in np.divmod(keys, n))
    count = np.zeros(len(keys))
    count[np.searchsorted(keys, seen)] = counts
    offsets = offsets_of(np.bincount(start, minlength=n))

    direct_km = apart_km(roads, start, end)
    east, north = (roads.xy_km[end] - roads.xy_km[start]).T
    heading = np.round(np.arctan2(east, north) / (2 * np.pi) * HEADINGS).astype(int) % HEADINGS
    pace = 1 + np.searchsorted(quantiles(np.array([0.2, 0.45, 0.7, 0.9])), direct_km)
    motion = np.where(start == end, UNKNOWN, pace * HEADINGS + heading).astype(np.uint8)

    shares = 1 - np.linspace(1, 0, DISTANCE_BINS + 1)[1:-1] ** 1.7
    shape = np.searchsorted(quantiles(shares), direct_km) * (len(DETOUR_EDGES) + 1)
    shape += np.searchsorted(DETOUR_EDGES, (road_km + 0.01) / (direct_km + 0.01))
    shape = np.where(start == end, 0, shape + 1)
    # A node's share of slots says how busy its road is, and also how long vehicles linger there.
    weight = prior[end] ** PRIOR_POWER * np.where(np.isfinite(road_km) | (direct_km < 0.2), 1, 0.1)
    leaving = np.bincount(start, count, n)
    for _ in range(20):  # Iterative proportional fitting.
        weight /= np.bincount(start, weight)[start]
        expected = np.bincount(shape, weight * leaving[start])
        weight *= ((np.bincount(shape, count) + 0.5) / (expected + 0.5))[shape]
    weight /= np.bincount(start, weight)[start]

    def backed(count: np.ndarray) -> np.ndarray:
        discount = 0.7 * (count > 0)
        spare = np.bincount(start, discount) + STRENGTH
        total = count - discount + spare[start] * weight
        return (total / np.bincount(start, total)[start]).astype(np.float32)

    moves = Moves(offsets, end, backed(count), backed(count**0.5), motion, np.empty(0))
    return moves._replace(momentum=_momentum(moves, trips.sample(FIT_SLOTS, stream(0, "moves"))))


def _candidates(
    roads: RoadNetwork, seen: np.ndarray, reach_km: float
) -> tuple[np.ndarray, np.ndarray]:
    """Every move worth a probability, as sorted start * n + end, and its length by road."""
    n, parts = roads.n_nodes, []
    for sources in np.array_split(np.arange(n), -(-n // 2000)):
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
    nodes, row = np.unique(trips.node[slots - 1], return_inverse=True)
    offsets, options = take_rows(moves.offsets, nodes)
    offered, visits = np.zeros((2, len(nodes), MOTIONS))
    np.add.at(offered, (owners(offsets), moves.motion[options]), moves.geometric[options])
    np.add.at(visits, (row, motion[slots - 1]), 1)
    factor = np.ones(group.size)
    for _ in range(15):
        expected = (visits / (offered @ factor[group].T)).T @ offered
        factor = (seen + 1) / (np.bincount(group.ravel(), expected.ravel(), group.size) + 1)
    return factor[group].astype(np.float32)
