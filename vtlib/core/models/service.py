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
RULED_OUT = 1e30  # Above any loss. Fast arithmetic knows no infinity.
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
        if weight.sum() > 0:
            likely = order[:n_kept]
            shares = (weight[likely] / weight.sum()).astype(np.float32)
            best[row] = _least_of(cost, nodes, nodes[likely], shares)
    return best


@kernel(fastmath=True)
def _least_of(cost: np.ndarray, tried: np.ndarray, true: np.ndarray, weight: np.ndarray) -> int:
    """Of the `tried` nodes, the one of least loss against the weighted `true` ones.

    The loss for each destination is convex in a node's cost to it, so every tangent bounds it from
    below (Kelley 1960). Trying the node of least bound gives new tangents, and those soon rule out
    all the others. The first bound is the loss against the mean cost, by Jensen's inequality.
    """
    n_ends, total = cost.shape[1], weight.sum()
    mean = np.zeros(n_ends, np.float32)
    for i in range(len(true)):
        share, costs = weight[i] / total, cost[true[i]]
        for d in range(n_ends):
            mean[d] += share * costs[d]
    bounds, sums = np.empty((len(tried), n_ends), np.float32), np.zeros(len(tried), np.float32)
    for j in range(len(tried)):
        costs, summed = cost[tried[j]], np.float32(0)
        for d in range(n_ends):
            bounds[j, d] = total * abs(costs[d] - mean[d])
            summed += bounds[j, d]
        sums[j] = summed

    best, least = tried[0], np.float32(RULED_OUT)
    while sums.min() < least:
        at = sums.argmin()
        own, sums[at] = cost[tried[at]], RULED_OUT
        loss, slope = _tangents(cost, own, true, weight)
        if loss.sum() < least:
            best, least = tried[at], loss.sum()
        for rival in np.flatnonzero(sums < least):
            costs, summed = cost[tried[rival]], np.float32(0)
            for d in range(n_ends):
                tangent = loss[d] + slope[d] * (costs[d] - own[d])
                bounds[rival, d] = max(bounds[rival, d], tangent)
                summed += bounds[rival, d]
            sums[rival] = summed
    return best


@kernel(fastmath=True)
def _tangents(
    cost: np.ndarray, own: np.ndarray, true: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By destination: the weighted loss of a node with the costs `own`, and its slope in them."""
    loss, slope = np.zeros(len(own), np.float32), np.zeros(len(own), np.float32)
    for i in range(len(true)):
        costs, share = cost[true[i]], weight[i]
        for d in range(len(own)):
            gap = own[d] - costs[d]
            signed = share if gap > 0 else -share
            loss[d] += signed * gap
            slope[d] += signed
    return loss, slope
