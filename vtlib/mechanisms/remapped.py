"""Planar Laplace followed by the remap of least expected utility loss."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from vtlib.compiled import kernel
from vtlib.mechanisms.base import Guarantee
from vtlib.mechanisms.laplace import Laplace
from vtlib.mechanisms.likelihood import Rows
from vtlib.models.prior import prior_of
from vtlib.models.service import Service
from vtlib.progress import bar
from vtlib.store import Arrays


class RemappedLaplace(Laplace):
    """Replace each `Laplace` report by the node of least posterior utility loss.

    After Chatzikokolakis, ElSalamouny and Palamidessi (2017). The remap is a fixed public table, so
    ε-geo-indistinguishability holds between all pairs of nodes, as it does for `Laplace`.
    """

    name = "remapped-laplace"

    @cached_property
    def remap(self) -> np.ndarray:
        """The node that is reported in place of each node."""

        def build() -> Arrays:
            prior, cost = prior_of(self.history), Service.of(self.history).cost_km
            parts = np.array_split(np.arange(len(prior)), -(-len(prior) // 256))
            best = [
                _least_loss(part, *Laplace._rows(self, part), prior, cost)
                for part in bar(parts, "Remapping")
            ]
            return {"remap": np.concatenate(best)}

        return self.learn("remap", None, __name__, build)["remap"]

    def _noisy(self, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.remap[super()._noisy(nodes, rng)]

    def _rows(self, reported: np.ndarray) -> Rows:
        sources = np.flatnonzero(np.isin(self.remap, reported))
        # Of coincident nodes only one is ever the nearest, and their cell must count once.
        sources = sources[self.roads.snap(self.roads.xy_km[sources]) == sources]
        offsets, true, value = super()._rows(sources)
        rows = csr_array((value, true, offsets), shape=(len(sources), self.roads.n_nodes))
        summed = csr_array((self.remap[sources] == reported[:, None]).astype(float)) @ rows
        return summed.indptr, summed.indices.astype(np.int32), summed.data

    def guarantee(self) -> Guarantee:
        reason = "It is planar Laplace followed by a fixed public remap, which cannot add a leak."
        return Guarantee("proved", self.eps_per_km, reason)


@kernel(fastmath=True)
def _least_loss(
    seen: np.ndarray,
    offsets: np.ndarray,
    true: np.ndarray,
    value: np.ndarray,
    prior: np.ndarray,
    cost: np.ndarray,
) -> np.ndarray:
    """For each noisy node, the node of its likelihood row with the least posterior loss."""
    best = seen.astype(np.int32)
    for row in range(len(seen)):
        nodes = true[offsets[row] : offsets[row + 1]]
        weight = value[offsets[row] : offsets[row + 1]] * prior[nodes]
        order = np.argsort(-weight)
        order = order[: np.searchsorted(np.cumsum(weight[order]), 0.999 * weight.sum()) + 1]
        mean = np.zeros(cost.shape[1], np.float32)
        for i in order:
            for d in range(len(mean)):
                mean[d] += np.float32(weight[i]) * cost[nodes[i], d]
        total = weight[order].sum()
        mean /= np.float32(total)
        # By Jensen's inequality the loss against the mean cost bounds a node's loss from below.
        bound = np.zeros(len(nodes), np.float32)
        for j in range(len(nodes)):
            for d in range(len(mean)):
                bound[j] += abs(mean[d] - cost[nodes[j], d])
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
