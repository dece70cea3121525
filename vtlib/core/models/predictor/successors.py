"""Where a vehicle can be one slot later, and how plausible the roads alone make each place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vtlib.algorithms.heap import pop, push
from vtlib.algorithms.ragged import grown, offsets_of, owners
from vtlib.compiled import kernel
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

MAX_ROW = 256  # Successors of one node, so that a position in its row fits a byte.
_REACH = 1.5  # In slots at the speed limit. Snapping to nodes makes steps look longer.
_LEAST_REACHED, _MOST_REACHED = 32, 128  # Successors by road, however far or near they are.
_BESIDE = 48  # Nearest as the crow flies: tracks hop carriageways, and take lanes that maps omit.
_SEARCHED = 400  # Nodes that one search settles, so that long slots cost no more than short ones.
_LONGEST_DRIVE = 99  # In slots. It keeps a time within half precision.
# Steps are classed by their driving time in slots and, coarsely, by their length in km.
_DRIVE_BINS = (0.15, 0.3, 0.45, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4.5)
_KM_BINS = (0.04, 0.1, 0.2, 0.35)
_SCALING_ROUNDS, _LEAST_EASE = 6, 1e-4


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
        # A step from u to v is the one number u * n + v.
        steps = trips.node[:-1].astype(np.int64) * n + trips.node[1:]
        between_trips = trips.offsets[1:-1] - 1
        seen, counts = np.unique(np.delete(steps, between_trips), return_counts=True)
        common_first = np.lexsort((-counts, seen // n))
        origin, node, drive, by_road = _listed_steps(
            roads.indptr,
            roads.head,
            roads.time_s / trips.interval_s,
            roads.tree.query(roads.xy_km, min(_BESIDE, n))[1],
            offsets_of(np.bincount(seen // n, minlength=n)),
            seen[common_first] % n,
        )
        listed = origin.astype(np.int64) * n + node
        order = np.argsort(listed)
        node, drive, by_road = node[order], drive[order], by_road[order]

        n_taken = np.append(counts, 0)[find(seen, listed[order])] * by_road
        weight = popularity(np.bincount(trips.node, minlength=n))[node] * by_road
        ease = _fit_ease(origin, _classes(roads, origin, node, drive), weight, n_taken) * by_road
        offsets = offsets_of(np.bincount(origin, minlength=n))
        return cls(roads, offsets, node, _as_saved(drive.clip(0, _LONGEST_DRIVE)), _as_saved(ease))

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
    """How much a node draws vehicles, from its visits. The power below 1 evens out chance."""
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


def _as_saved(values: np.ndarray) -> np.ndarray:
    """Rounded as `to_arrays` rounds them, so that a loaded model is the same model."""
    return values.astype(np.float16).astype(np.float32)


def _classes(
    roads: RoadNetwork, origin: np.ndarray, node: np.ndarray, drive: np.ndarray
) -> np.ndarray:
    """Each step's class, by its driving time and its length. Staying put is class 0."""
    length_km = np.hypot(*(roads.xy_km[node] - roads.xy_km[origin]).T)
    by_time, by_length = np.digitize(drive, _DRIVE_BINS), np.digitize(length_km, _KM_BINS)
    return np.where(origin == node, 0, 1 + (len(_KM_BINS) + 1) * by_time + by_length)


def _fit_ease(
    origin: np.ndarray, step_class: np.ndarray, weight: np.ndarray, n_taken: np.ndarray
) -> np.ndarray:
    """Fit P(step) ∝ ease[class] · weight by iterative scaling, and give each step's ease."""
    n_leaving, observed = np.bincount(origin, n_taken), np.bincount(step_class, n_taken)
    ease = np.ones(len(observed))
    for _ in range(_SCALING_ROUNDS):
        odds = ease[step_class] * weight
        expected = np.bincount(step_class, odds * (n_leaving / np.bincount(origin, odds))[origin])
        ease *= (observed + 1) / (expected + 1)
    return np.maximum(ease / ease.max(), _LEAST_EASE)[step_class]


@kernel()
def _listed_steps(
    indptr: np.ndarray,
    head: np.ndarray,
    weight: np.ndarray,
    beside: np.ndarray,
    seen_offsets: np.ndarray,
    seen: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Every listed step: its origin, end, driving time, and whether the roads suggest it.

    An origin's row takes the nodes nearest by road, then those `beside` it, then those `seen` to
    follow it, until it is full.
    """
    n, n_listed = len(indptr) - 1, 0
    origins, nodes = np.empty(n, np.int32), np.empty(n, np.int32)
    drives, by_road = np.empty(n, np.float32), np.empty(n, np.bool_)
    heap_keys, heap_nodes = np.empty(len(head) + 1), np.empty(len(head) + 1, np.int32)
    # These hold the last origin that settled or listed each node, so they need no clearing.
    settled_by, listed_by = np.full(n, -1), np.full(n, -1)
    cost, offered = np.zeros(n), np.empty(_MOST_REACHED + beside.shape[1] + MAX_ROW, np.int32)
    for origin in range(n):
        # Dijkstra's algorithm, bounded by a number of nodes and not by a time.
        heap_size = push(heap_keys, heap_nodes, 0, 0.0, origin)
        n_settled, n_offered, farthest = 0, 0, 0.0
        while heap_size and n_settled < _SEARCHED:
            so_far, node = heap_keys[0], heap_nodes[0]
            heap_size = pop(heap_keys, heap_nodes, heap_size)
            if settled_by[node] == origin:
                continue
            settled_by[node], cost[node], farthest = origin, so_far, so_far
            n_settled += 1
            if n_offered < (_MOST_REACHED if so_far <= _REACH else _LEAST_REACHED):
                offered[n_offered] = node
                n_offered += 1
            for edge in range(indptr[node], indptr[node + 1]):
                if settled_by[head[edge]] != origin:
                    total = so_far + weight[edge]
                    heap_size = push(heap_keys, heap_nodes, heap_size, total, head[edge])

        for node in beside[origin]:
            offered[n_offered] = node
            n_offered += 1
        n_by_road = n_offered
        for node in seen[seen_offsets[origin] : seen_offsets[origin + 1]][:MAX_ROW]:
            offered[n_offered] = node
            n_offered += 1

        full = n_listed + MAX_ROW
        origins, nodes = grown(origins, full), grown(nodes, full)
        drives, by_road = grown(drives, full), grown(by_road, full)
        for i, node in enumerate(offered[:n_offered]):
            if listed_by[node] != origin and n_listed < full:
                listed_by[node] = origin
                origins[n_listed], nodes[n_listed], by_road[n_listed] = origin, node, i < n_by_road
                drives[n_listed] = cost[node] if settled_by[node] == origin else farthest
                n_listed += 1
    return origins[:n_listed], nodes[:n_listed], drives[:n_listed], by_road[:n_listed]
