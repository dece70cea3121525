"""The exponential mechanism in road distance."""

import math
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from vtlib.algorithms.ragged import groups, offsets_of
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import Likelihood, RowMemo, Rows
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.trips import Trips
from vtlib.errors import positive

REACH = 14  # Searches stop where a node's weight is exp(-REACH).


class GraphExponential(Mechanism):
    """Report node y with weight exp(-ε·s/2), where s is the shortest way by road, ignoring which
    way streets run (Takagi et al. 2019). Every node can be drawn, however far."""

    name = "graph-exponential"
    _traits = Traits(recalls=0)

    def __init__(self, *, eps_per_km: float) -> None:
        self.eps_per_km = positive("eps_per_km", eps_per_km)

    @cached_property
    def _graph(self) -> csr_array:
        # The larger of two inverses is the shorter length, where a missing edge counts as 0.
        inverse = self.roads.matrix(self.roads.length_m).astype(float)
        inverse.data = 1000 / np.maximum(inverse.data, 1e-6)
        return inverse.maximum(inverse.T).power(-1).tocsr() * (self.eps_per_km / 2)

    def _costs(self, nodes: np.ndarray | int, limit: float = REACH) -> np.ndarray:
        """ε·s/2 to every node. It is infinite beyond the limit."""
        return dijkstra(self._graph, indices=nodes, limit=limit)

    def _draws(self, node: int, n: int, rng: np.random.Generator) -> np.ndarray:
        """By rejection, so that only a draw from beyond `REACH` needs the whole network."""

        def draw(costs: np.ndarray, n: int) -> np.ndarray:
            weight = np.exp(-costs)
            return rng.choice(len(costs), n, p=weight / weight.sum())

        capped = np.minimum(self._costs(node), REACH)
        drawn = draw(capped, n)
        if (capped[drawn] == REACH).any():
            costs = self._costs(node, math.inf)
            rejected = rng.random(n) > np.exp(capped[drawn] - costs[drawn])
            drawn[rejected] = draw(costs, rejected.sum())
        return drawn

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        reports = np.empty(len(fixes), np.int32)
        for node, rows in groups(fixes.nodes):
            reports[rows] = self._draws(node, len(rows), rng)
        return fixes.at_nodes(self.roads, reports)

    @cached_property
    def _totals(self) -> np.ndarray:
        """Each node's sum of weights. NaN until it is needed."""
        return np.full(self.roads.n_nodes, np.nan)

    def _weights(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        costs = self._costs(nodes)
        row, near = np.nonzero(costs < math.inf)
        return row, near, np.exp(-costs[row, near])

    def _rows(self, reported: np.ndarray) -> Rows:
        row, true, weight = self._weights(reported)
        missing = np.unique(true[np.isnan(self._totals[true])])
        for first in range(0, len(missing), 128):
            owner, _, theirs = self._weights(missing[first : first + 128])
            self._totals[missing[first : first + 128]] = np.bincount(owner, theirs)
        return offsets_of(np.bincount(row)), true.astype(np.int32), weight / self._totals[true]

    @cached_property
    def _memo(self) -> RowMemo:
        return RowMemo(self._rows)

    def likelihood(self, reports: Trips) -> Likelihood:
        return self._memo(reports.node)

    def guarantee(self) -> Guarantee:
        # No number, which would be read beside the others' as one in straight-line distance.
        return Guarantee(
            "proved",
            math.nan,
            f"In road distance only, ε = {self.eps_per_km:g} per km for each report: moving the "
            "vehicle by s changes a weight and their sum by at most exp(ε·s/2) each. Two close "
            "points on either bank of a river are far apart by road, and can be told apart.",
        )
