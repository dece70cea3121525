"""From beliefs to answers."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from vtlib.compiled import kernel
from vtlib.core.mechanisms.inference import Beliefs as Beliefs
from vtlib.core.ragged import offsets_of
from vtlib.core.roads.network import RoadNetwork

NEAR_MEDIAN = 24
STRETCH_KM = 0.035  # How far along the road a vehicle usually is from its node.


def joined(parts: Sequence[Beliefs]) -> Beliefs:
    return Beliefs(
        offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
        np.concatenate([part.node for part in parts]),
        np.concatenate([part.probability for part in parts]),
        sum(part.restarts for part in parts),
    )


def beliefs_of(slot: np.ndarray, node: np.ndarray, p: np.ndarray, restarts: int) -> Beliefs:
    """From probabilities in any order. Those of one slot and node are added, and all rescaled."""
    table = csr_array((p / np.bincount(slot, p)[slot], (slot, node)))
    offsets, nodes = table.indptr.astype(np.int64), table.indices.astype(np.int32)
    return Beliefs(offsets, nodes, table.data, restarts)


def middle_km(beliefs: Beliefs, roads: RoadNetwork) -> np.ndarray:
    """Each slot's point of least expected distance, where a node stands for a stretch of road."""
    return _medians(*beliefs[:3], roads.xy_km, STRETCH_KM**2)


def least_distance(beliefs: Beliefs, roads: RoadNetwork) -> np.ndarray:
    """Each slot's node of least expected distance.

    That distance is convex, so the nodes around its minimum and the likely nodes are enough to try.
    """
    medians = _medians(*beliefs[:3], roads.xy_km, 1e-6)
    near = roads.tree.query(medians, min(NEAR_MEDIAN, roads.n_nodes))[1]
    return _closest(*beliefs[:3], roads.xy_km, near.astype(np.int32))


@kernel(fastmath=True)
def _medians(
    offsets: np.ndarray, node: np.ndarray, p: np.ndarray, xy: np.ndarray, blur: float
) -> np.ndarray:
    """Weiszfeld's iteration, from the mean."""
    medians = np.zeros((len(offsets) - 1, 2))
    for slot in range(len(medians)):
        mx = my = 0.0
        for iteration in range(12):
            x = y = total = 0.0
            for i in range(offsets[slot], offsets[slot + 1]):
                nx, ny = xy[node[i], 0], xy[node[i], 1]
                w = p[i] / np.sqrt((nx - mx) ** 2 + (ny - my) ** 2 + blur) if iteration else p[i]
                x, y, total = x + w * nx, y + w * ny, total + w
            mx, my = x / total, y / total
        medians[slot, 0], medians[slot, 1] = mx, my
    return medians


@kernel(fastmath=True)
def _closest(
    offsets: np.ndarray, node: np.ndarray, p: np.ndarray, xy: np.ndarray, near: np.ndarray
) -> np.ndarray:
    best = np.empty(len(near), np.int32)
    for slot in range(len(near)):
        nodes, weight = (
            node[offsets[slot] : offsets[slot + 1]],
            p[offsets[slot] : offsets[slot + 1]],
        )
        least = 1e300
        for guess in np.concatenate((near[slot], nodes[weight > 0.02])):
            expected, x, y = 0.0, xy[guess, 0], xy[guess, 1]
            for i, other in enumerate(nodes):
                expected += weight[i] * np.sqrt((xy[other, 0] - x) ** 2 + (xy[other, 1] - y) ** 2)
            if expected < least:
                least, best[slot] = expected, guess
    return best
