"""Where a vehicle can be one slot later, and how plausible the roads alone make each place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vtlib.algorithms.heap import pop, push
from vtlib.compiled import kernel
from vtlib.core.ragged import grown, offsets_of, owners
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

MAX_ROW = 256
_REACH = 1.5  # In slots at the speed limit. Snapping to nodes makes steps look longer.
_LEAST_REACHED, _MOST_REACHED = 32, 128
_BESIDE = 48  # Nearest as the crow flies: tracks hop carriageways, and take lanes that maps omit.
_SEARCHED = 400  # Nodes that one search settles, so that long slots cost no more than short ones.


@dataclass(frozen=True, eq=False)
class Successors:
    """Row i lists, in rising order, the nodes near i by road and those seen to follow it."""

    roads: RoadNetwork
    offsets: np.ndarray
    node: np.ndarray
    drive: np.ndarray  # Driving time at the speed limit, in slots.
    ease: np.ndarray  # How readily such a step is taken; 0 if only history suggests it.

    @classmethod
    def fit(cls, trips: Trips) -> "Successors":
        roads, n = trips.roads, trips.roads.n_nodes
        steps = trips.node[:-1].astype(np.int64) * n + trips.node[1:]
        seen, counts = np.unique(np.delete(steps, trips.offsets[1:-1] - 1), return_counts=True)
        common_first = np.lexsort((-counts, seen // n))
        origin, node, drive, by_road = _rows(
            roads.indptr,
            roads.head,
            roads.time_s / trips.interval_s,
            roads.tree.query(roads.xy_km, min(_BESIDE, n))[1],
            offsets_of(np.bincount(seen // n, minlength=n)),
            seen[common_first] % n,
        )
        keys = origin.astype(np.int64) * n + node
        order = np.argsort(keys)
        node, drive, by_road = node[order], drive[order], by_road[order]
        taken = np.append(counts, 0)[find(seen, keys[order])] * by_road
        offsets = offsets_of(np.bincount(origin, minlength=n))
        weight = popularity(np.bincount(trips.node, minlength=n))[node] * by_road
        ease = _fit_ease(origin, _kinds(roads, origin, node, drive), weight, taken) * by_road
        # Rounded as they are saved, so that a loaded model is the same model.
        drive, ease = (x.astype(np.float16).astype(np.float32) for x in (drive.clip(0, 99), ease))
        return cls(roads, offsets, node, drive, ease)

    @cached_property
    def _keys(self) -> np.ndarray:
        return owners(self.offsets).astype(np.int64) * self.roads.n_nodes + self.node

    def entry(self, origin: np.ndarray, node: np.ndarray) -> np.ndarray:
        """Each step's position in `node`; -1 if it is not listed or its origin is -1."""
        return find(self._keys, origin.astype(np.int64) * self.roads.n_nodes + node)

    def to_arrays(self) -> Arrays:
        return {
            "row_offsets": self.offsets,
            "row_node": narrowed(self.node),
            "row_drive": self.drive.astype(np.float16),
            "row_ease": self.ease.astype(np.float16),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, roads: RoadNetwork) -> "Successors":
        drive, ease = (arrays[name].astype(np.float32) for name in ("row_drive", "row_ease"))
        return cls(roads, arrays["row_offsets"], arrays["row_node"].astype(np.int32), drive, ease)


def popularity(visits: np.ndarray) -> np.ndarray:
    """A node's pull on vehicles that have no history of their step to go by."""
    return ((visits + 0.5) ** 0.7).astype(np.float32)


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Positions in the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(wanted.shape, -1)
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, at, -1)


def narrowed(values: np.ndarray) -> np.ndarray:
    """Whole numbers from 0 up, in the smallest type that holds them."""
    return values.astype(np.min_scalar_type(values.max(initial=0)))


def _kinds(
    roads: RoadNetwork, origin: np.ndarray, node: np.ndarray, drive: np.ndarray
) -> np.ndarray:
    """Class steps by driving time and, coarsely, by distance. Staying put is class 0."""
    km = np.hypot(*(roads.xy_km[node] - roads.xy_km[origin]).T)
    by_time = np.digitize(drive, [0.15, 0.3, 0.45, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4.5])
    return np.where(origin == node, 0, 1 + 5 * by_time + np.digitize(km, [0.04, 0.1, 0.2, 0.35]))


def _fit_ease(
    origin: np.ndarray, kind: np.ndarray, weight: np.ndarray, taken: np.ndarray
) -> np.ndarray:
    """Fit P(step) ∝ ease[kind] · weight by iterative scaling, and give each step's ease."""
    leaving, observed = np.bincount(origin, taken), np.bincount(kind, taken)
    ease = np.ones(len(observed))
    for _ in range(6):
        pull = ease[kind] * weight
        expected = np.bincount(kind, pull * (leaving / np.bincount(origin, pull))[origin])
        ease *= (observed + 1) / (expected + 1)
    return np.maximum(ease / ease.max(), 1e-4)[kind]


@kernel()
def _rows(
    indptr: np.ndarray,
    head: np.ndarray,
    weight: np.ndarray,
    beside: np.ndarray,
    seen_offsets: np.ndarray,
    seen: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Every listed step: its origin, end, driving time, and whether the roads suggest it."""
    n, used = len(indptr) - 1, 0
    origins, nodes = np.empty(n, np.int32), np.empty(n, np.int32)
    drives, by_road = np.empty(n, np.float32), np.empty(n, np.bool_)
    keys, items = np.empty(len(head) + 1), np.empty(len(head) + 1, np.int32)
    cost, settled_by, listed_by = np.zeros(n), np.full(n, -1), np.full(n, -1)
    offered = np.empty(_MOST_REACHED + beside.shape[1] + MAX_ROW, np.int32)
    for origin in range(n):
        size, settled, count, farthest = push(keys, items, 0, 0.0, origin), 0, 0, 0.0
        while size and settled < _SEARCHED:
            so_far, node = keys[0], items[0]
            size = pop(keys, items, size)
            if settled_by[node] == origin:
                continue
            settled_by[node], cost[node], farthest = origin, so_far, so_far
            settled += 1
            if count < (_MOST_REACHED if so_far <= _REACH else _LEAST_REACHED):
                offered[count] = node
                count += 1
            for edge in range(indptr[node], indptr[node + 1]):
                if settled_by[head[edge]] != origin:
                    size = push(keys, items, size, so_far + weight[edge], head[edge])
        for node in beside[origin]:
            offered[count] = node
            count += 1
        from_roads, full = count, used + MAX_ROW
        for node in seen[seen_offsets[origin] : seen_offsets[origin + 1]][:MAX_ROW]:
            offered[count] = node
            count += 1
        origins, nodes = grown(origins, full), grown(nodes, full)
        drives, by_road = grown(drives, full), grown(by_road, full)
        for i, node in enumerate(offered[:count]):
            if listed_by[node] != origin and used < full:
                listed_by[node] = origin
                origins[used], nodes[used], by_road[used] = origin, node, i < from_roads
                drives[used] = cost[node] if settled_by[node] == origin else farthest
                used += 1
    return origins[:used], nodes[:used], drives[:used], by_road[:used]
