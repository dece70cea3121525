"""Planar Laplace followed by the remap of least expected utility loss."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from vtlib.core.mechanisms.laplace import Laplace
from vtlib.core.mechanisms.likelihood import Rows
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.models.prior import prior_of
from vtlib.core.models.service import least_loss
from vtlib.core.progress import bar
from vtlib.core.roads.nearby import node_batches
from vtlib.core.store import Arrays


class RemappedLaplace(Laplace):
    """Replace each `Laplace` report by the node of least posterior utility loss.

    After Chatzikokolakis, ElSalamouny and Palamidessi (2017). The remap is a fixed public table, so
    ε-geo-indistinguishability holds between all pairs of nodes, as it does for `Laplace`.
    """

    name = "remapped-laplace"
    _traits = Traits(learns=("prior", "service"), recalls=0, composes=True)

    @cached_property
    def remap(self) -> np.ndarray:
        """The node that is reported in place of each node."""

        def build() -> Arrays:
            prior, cost = prior_of(self.history), self._used_service().cost_km
            best = [
                least_loss(part, *Laplace._rows(self, part), prior, cost)
                for part in bar(node_batches(self.roads), "Remapping")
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
