"""The strongest tracker here: exact-likelihood smoothing under a variable-order driving model."""

import numpy as np

from vtlib.attacks.base import Attack, Guesses, batches
from vtlib.attacks.inference import Beliefs, forward_backward
from vtlib.compiled import kernel
from vtlib.models.mobility import chain_of
from vtlib.ragged import offsets_of
from vtlib.roads.network import RoadNetwork
from vtlib.traces.trips import Trips

NEAR_MEDIAN = 24


class Smoother(Attack):
    """Forward-backward over states that hold heading, pace and recent nodes.

    It answers with the node of least expected distance. With `live=True` each slot uses only the
    reports up to it, as an attacker who follows the vehicle in real time must.
    """

    name = "smoother"

    def __init__(self, *, live: bool = False, aware: bool = True) -> None:
        super().__init__(aware=aware)
        self.live = self._live = bool(live)
        if live:
            self.name = f"{self.name}-live"

    def _beliefs(self, reports: Trips) -> Beliefs:
        chain, likelihood = chain_of(self.history), self.likelihood(reports)
        return forward_backward(chain, self.prior, likelihood, reports.offsets, live=self.live)

    def beliefs(self, reports: Trips) -> Beliefs:
        """The posterior over nodes at every slot."""
        self._check_roads(reports)
        parts = [self._beliefs(batch) for batch in batches(reports)]
        return Beliefs(
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.node for part in parts]),
            np.concatenate([part.probability for part in parts]),
            sum(part.restarts for part in parts),
        )

    def _guess(self, reports: Trips) -> Guesses:
        beliefs = self.beliefs(reports)
        if self._altered():  # A subclass may answer otherwise.
            estimates = self.estimate(reports)
        else:
            estimates = reports.with_nodes(least_distance(beliefs, reports.roads))
        diagnostics = {"restarts": beliefs.restarts} | self.diagnostics_of(reports)
        return Guesses(estimates, diagnostics, beliefs)

    def locate(self, reports: Trips) -> np.ndarray:
        return least_distance(self._beliefs(reports), reports.roads)


def least_distance(beliefs: Beliefs, roads: RoadNetwork) -> np.ndarray:
    """Each slot's node of least expected distance.

    That distance is convex, so the nodes around its minimum and the likely nodes are enough to try.
    """
    medians = _medians(*beliefs[:3], roads.xy_km)
    near = roads.tree.query(medians, min(NEAR_MEDIAN, roads.n_nodes))[1]
    return _closest(*beliefs[:3], roads.xy_km, near.astype(np.int32))


@kernel(fastmath=True)
def _medians(offsets: np.ndarray, node: np.ndarray, p: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Weiszfeld's iteration, from the mean."""
    medians = np.zeros((len(offsets) - 1, 2))
    for slot in range(len(medians)):
        mx = my = 0.0
        for iteration in range(12):
            x = y = total = 0.0
            for i in range(offsets[slot], offsets[slot + 1]):
                nx, ny = xy[node[i], 0], xy[node[i], 1]
                w = p[i] / np.sqrt((nx - mx) ** 2 + (ny - my) ** 2 + 1e-6) if iteration else p[i]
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
