"""The location-based service, and what a false report costs it (section 4.4 of the paper)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import dijkstra

from vtlib.cache import stream
from vtlib.compiled import kernel
from vtlib.models.learned import learned
from vtlib.store import Arrays
from vtlib.traces.trips import Trips

N_DESTINATIONS = 100


@dataclass(frozen=True, eq=False)
class Service:
    """A service that estimates the cost of driving to its destinations.

    Utility loss is the mean, over destinations, of how far the estimate from the reported node is
    from the one from the true node.
    """

    destinations: np.ndarray
    cost_km: np.ndarray  # (nodes, destinations): directed road distance.
    cost_s: np.ndarray  # The same in time at the speed limits.

    @classmethod
    def of(cls, history: Trips) -> "Service":
        """Draw the destinations from the ends of history's trips."""

        def build() -> Arrays:
            train, roads = history.parts[0], history.roads
            ends = stream(0, "service").choice(train.node[train.offsets[1:] - 1], N_DESTINATIONS)
            weights = {"cost_km": roads.length_m / 1000, "cost_s": roads.time_s}
            return {"destinations": ends} | {
                name: dijkstra(roads.matrix(weight).T, indices=ends).T.astype("f4", order="C")
                for name, weight in weights.items()
            }

        return learned(history, "service", None, [__name__], build, lambda a: cls(**a))

    def loss_km(self, true: Any, reported: Any) -> np.ndarray:
        """The loss for pairs of nodes; the arguments broadcast."""
        return _losses(self.cost_km, true, reported)

    def loss_s(self, true: Any, reported: Any) -> np.ndarray:
        return _losses(self.cost_s, true, reported)

    def loss_from_km(self, true: int) -> np.ndarray:
        """The loss of reporting each node in turn."""
        return self.loss_km(true, np.arange(len(self.cost_km)))


def _losses(cost: np.ndarray, true: Any, reported: Any) -> np.ndarray:
    a, b = np.broadcast_arrays(np.asarray(true, np.int64), np.asarray(reported, np.int64))
    if a.size and not 0 <= min(a.min(), b.min()) <= max(a.max(), b.max()) < len(cost):
        raise IndexError(f"Nodes are numbered from 0 to {len(cost) - 1}.")
    return _pairs(cost, a.flatten(), b.flatten()).reshape(a.shape)


@kernel(fastmath=True)
def pair_loss(cost: np.ndarray, a: int, b: int) -> float:
    total = np.float32(0)
    for destination in range(cost.shape[1]):
        total += abs(cost[a, destination] - cost[b, destination])
    return total / cost.shape[1]


@kernel()
def _pairs(cost: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    loss = np.empty(len(a))
    for i in range(len(a)):
        loss[i] = pair_loss(cost, a[i], b[i])
    return loss
