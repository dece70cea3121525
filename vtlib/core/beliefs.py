"""Beliefs: probabilities over the nodes at each slot, and the single places that they suggest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from vtlib.algorithms.ragged import offsets_of
from vtlib.compiled import kernel
from vtlib.core.roads.network import RoadNetwork

CREDIBLE_LEVEL = 0.9
STRETCH_KM = 0.035  # How far along the road a vehicle usually is from its node.
MEDIAN_ITERATIONS = 12
NEAR_MEDIAN = 24  # How many nodes around the median are tried as the answer.
LIKELY = 0.02  # A node with more probability than this is tried too.


class Beliefs(NamedTuple):
    """Where the vehicle may be at each slot. A slot's probabilities sum to 1.

    Attributes
    ----------
    offsets : (n_slots + 1,) int array
        Slot n's entries run from `offsets[n]` up to `offsets[n + 1]`.
    node : (n_entries,) int array
    probability : (n_entries,) float array
    restarts : int
        The number of slots at which the track was lost, and began afresh.
    """

    offsets: np.ndarray
    node: np.ndarray
    probability: np.ndarray
    restarts: int

    def at(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """One slot's nodes and their probabilities."""
        span = slice(self.offsets[slot], self.offsets[slot + 1])
        return self.node[span], self.probability[span]

    def hold(self, true_nodes: np.ndarray) -> np.ndarray:
        """Whether each slot's 90% credible set holds its true node. The mean is the *coverage*.

        That set is the fewest nodes that have 90% of the probability.
        """
        held = np.zeros(len(true_nodes), bool)
        for slot, true_node in enumerate(true_nodes):
            nodes, chances = self.at(slot)
            own = chances[nodes == true_node].sum()
            held[slot] = own > 0 and chances[chances > own].sum() < CREDIBLE_LEVEL
        return held

    def table(self, roads: RoadNetwork) -> csr_array:
        """The same as a sparse matrix, with a row for each slot and a column for each node."""
        shape = len(self.offsets) - 1, roads.n_nodes
        return csr_array((self.probability, self.node, self.offsets), shape=shape)

    @classmethod
    def of_table(cls, table: csr_array, restarts: int) -> "Beliefs":
        offsets, nodes = table.indptr.astype(np.int64), table.indices.astype(np.int32)
        return cls(offsets, nodes, table.data, restarts)


def beliefs_of(slot: np.ndarray, node: np.ndarray, weight: np.ndarray, restarts: int) -> Beliefs:
    """Beliefs from weights in any order. Those of one slot and node are added."""
    probability = weight / np.bincount(slot, weight)[slot]
    return Beliefs.of_table(csr_array((probability, (slot, node))), restarts)


def joined(parts: Sequence[Beliefs]) -> Beliefs:
    """The slots of several beliefs, one after another."""
    return Beliefs(
        offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
        np.concatenate([part.node for part in parts]),
        np.concatenate([part.probability for part in parts]),
        sum(part.restarts for part in parts),
    )


def middle_km(beliefs: Beliefs, roads: RoadNetwork) -> np.ndarray:
    """Each slot's point of least expected distance, where a node stands for a stretch of road."""
    return _geometric_medians(*beliefs[:3], roads.xy_km, STRETCH_KM**2)


def least_distance(beliefs: Beliefs, roads: RoadNetwork) -> np.ndarray:
    """Each slot's node of least expected distance.

    That distance is convex, so the nodes around its minimum and the likely nodes are enough to try.
    """
    medians_km = _geometric_medians(*beliefs[:3], roads.xy_km, 1e-6)
    near = roads.tree.query(medians_km, min(NEAR_MEDIAN, roads.n_nodes))[1]
    return _closest(*beliefs[:3], roads.xy_km, near.astype(np.int32))


@kernel(fastmath=True)
def _geometric_medians(
    offsets: np.ndarray,
    node: np.ndarray,
    probability: np.ndarray,
    nodes_km: np.ndarray,
    blur_km2: float,
) -> np.ndarray:
    """Weiszfeld's iteration, from the mean."""
    medians_km = np.zeros((len(offsets) - 1, 2))
    for slot in range(len(medians_km)):
        median_x = median_y = 0.0
        for iteration in range(MEDIAN_ITERATIONS):
            sum_x = sum_y = total = 0.0
            for i in range(offsets[slot], offsets[slot + 1]):
                x, y = nodes_km[node[i], 0], nodes_km[node[i], 1]
                weight = probability[i]
                if iteration:
                    weight /= np.sqrt((x - median_x) ** 2 + (y - median_y) ** 2 + blur_km2)
                sum_x += weight * x
                sum_y += weight * y
                total += weight
            median_x, median_y = sum_x / total, sum_y / total
        medians_km[slot, 0], medians_km[slot, 1] = median_x, median_y
    return medians_km


@kernel(fastmath=True)
def _closest(
    offsets: np.ndarray,
    node: np.ndarray,
    probability: np.ndarray,
    nodes_km: np.ndarray,
    near: np.ndarray,
) -> np.ndarray:
    """Of each slot's `near` and likely nodes, the one of least expected distance."""
    best = np.empty(len(near), np.int32)
    for slot in range(len(near)):
        nodes = node[offsets[slot] : offsets[slot + 1]]
        weight = probability[offsets[slot] : offsets[slot + 1]]
        least_km = 1e300
        for guess in np.concatenate((near[slot], nodes[weight > LIKELY])):
            x, y = nodes_km[guess, 0], nodes_km[guess, 1]
            expected_km = 0.0
            for i, other in enumerate(nodes):
                km = np.sqrt((nodes_km[other, 0] - x) ** 2 + (nodes_km[other, 1] - y) ** 2)
                expected_km += weight[i] * km
            if expected_km < least_km:
                least_km, best[slot] = expected_km, guess
    return best
