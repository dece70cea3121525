"""The location-based service, and what a false report costs it (section 4.4 of the paper)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import dijkstra

from vtlib.algorithms.heap_filter import pair_loss
from vtlib.compiled import kernel
from vtlib.core.beliefs import Beliefs
from vtlib.core.cache import stream
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

N_DESTINATIONS = 100  # Drawn from history where the user names none.
KEPT_MASS = 0.999  # An expected loss is summed over the likeliest nodes that hold this much.


@dataclass(frozen=True, eq=False, repr=False)
class Service:
    """A service that estimates the cost of driving to its destinations.

    Utility loss is the mean, over destinations, of how far the estimate from the reported node is
    from the one from the true node.

    Attributes
    ----------
    destinations : (destinations,) int array
        Their nodes.
    cost_km : (nodes, destinations) float array
        The distance by road from each node to each destination.
    cost_s : (nodes, destinations) float array
        The same in time, at the speed limits.
    """

    destinations: np.ndarray
    cost_km: np.ndarray
    cost_s: np.ndarray

    @classmethod
    def to(cls, roads: RoadNetwork, destinations: ArrayLike) -> "Service":
        """The service for your own destinations, given as nodes."""
        ends = np.atleast_1d(destinations)
        if ends.dtype.kind not in "iu" or not np.isin(ends, np.arange(roads.n_nodes)).all():
            raise InputError("Destinations are one or more nodes. Use roads.nearest(lat, lon).")
        cost_km = cost_to(roads, roads.length_m / 1000, ends)
        return cls(ends, cost_km, cost_to(roads, roads.time_s, ends))

    @classmethod
    def of(cls, history: Trips) -> "Service":
        """Draw the destinations from the ends of history's trips, or from all along fragments."""

        def build() -> Arrays:
            train, roads = history.parts[0], history.roads
            places = train.node if train.fragments else train.node[train.offsets[1:] - 1]
            ends = stream(0, "service").choice(places, N_DESTINATIONS)
            return dict(vars(cls.to(roads, ends)))

        return history.models.cached("service", build, lambda a: cls(**a), modules=[__name__])

    def __repr__(self) -> str:
        return f"<Service: driving costs to {len(self.destinations)} destinations>"

    def best_nodes(self, beliefs: Beliefs) -> np.ndarray:
        """Each slot's node of least expected loss."""
        offsets, node, probability, _ = beliefs
        flat = np.ones(len(self.cost_km))
        return least_loss(node[offsets[:-1]], offsets, node, probability, flat, self.cost_km)

    def loss_km(self, true: Any, reported: Any) -> np.ndarray:
        """The loss for pairs of nodes; the arguments broadcast."""
        return _losses(self.cost_km, true, reported)

    def loss_s(self, true: Any, reported: Any) -> np.ndarray:
        """`loss_km` in seconds of driving."""
        return _losses(self.cost_s, true, reported)

    def loss_from_km(self, true: int) -> np.ndarray:
        """The loss of reporting each node in turn."""
        return self.loss_km(true, np.arange(len(self.cost_km)))


def cost_to(roads: RoadNetwork, weight: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The least cost of driving from every node to each of `ends`, as (nodes, ends)."""
    return dijkstra(roads.matrix(weight).T, indices=ends).T.astype("f4", order="C")


def _losses(cost: np.ndarray, true: Any, reported: Any) -> np.ndarray:
    a, b = np.broadcast_arrays(np.asarray(true, np.int64), np.asarray(reported, np.int64))
    if a.size and not 0 <= min(a.min(), b.min()) <= max(a.max(), b.max()) < len(cost):
        raise IndexError(f"Nodes are numbered from 0 to {len(cost) - 1}.")
    return _pairs(cost, a.flatten(), b.flatten()).reshape(a.shape)


@kernel()
def _pairs(cost: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    loss = np.empty(len(a))
    for i in range(len(a)):
        loss[i] = pair_loss(cost, a[i], b[i])
    return loss


@kernel(fastmath=True)
def least_loss(
    seen: np.ndarray,
    offsets: np.ndarray,
    true: np.ndarray,
    value: np.ndarray,
    prior: np.ndarray,
    cost: np.ndarray,
) -> np.ndarray:
    """For each report, the node of least expected loss under its posterior.

    Parameters
    ----------
    seen : (reports,) int array
        The answer for a report that no node explains.
    offsets, true, value : arrays
        Ragged rows, one a report: the nodes that could have made it, and its likelihood from each.
    prior : (nodes,) float array
        Each node's weight before the report.
    cost : (nodes, destinations) float32 array
        As `Service.cost_km`.

    Returns
    -------
    (reports,) int array
        A node from each report's own row.
    """
    best = seen.astype(np.int32)
    for row in range(len(seen)):
        nodes = true[offsets[row] : offsets[row + 1]]
        weight = value[offsets[row] : offsets[row + 1]] * prior[nodes]
        order = np.argsort(-weight)
        n_kept = np.searchsorted(np.cumsum(weight[order]), KEPT_MASS * weight.sum()) + 1
        order = order[:n_kept]
        total = weight[order].sum()

        mean = np.zeros(cost.shape[1], np.float32)
        for i in order:
            for d in range(len(mean)):
                mean[d] += np.float32(weight[i]) * cost[nodes[i], d]
        mean /= np.float32(total)

        # By Jensen's inequality the loss against the mean cost bounds a node's loss from below.
        bound = np.zeros(len(nodes), np.float32)
        for j in range(len(nodes)):
            for d in range(len(mean)):
                bound[j] += abs(mean[d] - cost[nodes[j], d])

        # So nodes are tried in order of their bounds, until none can beat the best so far.
        least = np.inf
        for j in np.argsort(bound):
            if bound[j] * total >= least:
                break
            loss = 0.0
            for i in order:
                gap = np.float32(0)
                for d in range(len(mean)):
                    gap += abs(cost[nodes[i], d] - cost[nodes[j], d])
                loss += weight[i] * gap
                if loss >= least:
                    break
            if loss < least:
                least, best[row] = loss, nodes[j]
    return best
