"""Planar Laplace noise, and the paper's nearly uniform variant of it."""

from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from vtlib.algorithms.ragged import groups, owners
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.guarantees import border_witness
from vtlib.core.mechanisms.likelihood import BLUR_KM, Likelihood, RowMemo, Rows, around
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.mechanisms.voronoi import Cells, cell_mass, voronoi_cells
from vtlib.core.roads.nearby import apart_km, discs_around, node_batches, within
from vtlib.core.roads.points import each_moved
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.trips import Trips
from vtlib.errors import positive


def planar_laplace(
    lat: np.ndarray, lon: np.ndarray, eps_per_km: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shift each point in a uniform direction by a Gamma(2, 1/ε) distance, whose mean is 2/ε."""
    bearing_rad = rng.uniform(0, 2 * np.pi, len(lat))
    return each_moved(lat, lon, bearing_rad, rng.gamma(2, 1 / eps_per_km, len(lat)))


class Laplace(Mechanism):
    """Planar Laplace noise (Andrés et al. 2013), snapped to the nearest node.

    Each report is ε-geo-indistinguishable. As with any noise drawn in floating point, that holds up
    to rounding; snapping to nodes hides the low bits that attacks on rounding read. Given real
    positions and not nodes, as in an audit, it sends the noisy point itself, as deployed ones do.

    Parameters
    ----------
    eps_per_km : float
        The privacy budget ε. The noise is 2/ε km long on average.
    """

    name = "laplace"
    _traits = Traits(needs_nodes=False, recalls=0, composes=True)

    def __init__(self, *, eps_per_km: float) -> None:
        self.eps_per_km = positive("eps_per_km", eps_per_km)

    def _noisy(self, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        lat, lon = self.roads.lat[nodes], self.roads.lon[nodes]
        return self.roads.nearest(*planar_laplace(lat, lon, self.eps_per_km, rng))

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        if fixes.snapped or self._traits.needs_nodes:
            return fixes.at_nodes(self.roads, self._noisy(fixes.nodes, rng))
        return fixes.at(*planar_laplace(fixes.lat, fixes.lon, self.eps_per_km, rng))

    def over(self, nodes: np.ndarray) -> np.ndarray:
        """The matrix of this mechanism's kernel when it may only report one of `nodes`."""
        return self.kernel(nodes, nodes)

    def kernel(self, true: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """For each true node, the kernel normalised over its row of allowed reports."""
        weights = np.exp(-self.rate_per_km * self.roads.distance_km(true[:, None], allowed))
        return weights / weights.sum(axis=1, keepdims=True)

    @property
    def rate_per_km(self) -> float:
        """How fast a report's weight falls with distance."""
        return self.eps_per_km

    @cached_property
    def _cells(self) -> Cells:
        return voronoi_cells(self.roads.xy_km)

    def _rows(self, reported: np.ndarray) -> Rows:
        reach_km = 10 / self.eps_per_km  # All but 0.05% of shifts are shorter.
        offsets, true = within(self.roads, reported, reach_km + min(reach_km, 0.25))
        pairs = true, reported[owners(offsets)]
        return offsets, true, cell_mass(self._cells, self.roads.xy_km, *pairs, self.eps_per_km)

    @cached_property
    def _memo(self) -> RowMemo:
        return RowMemo(self._rows)

    def likelihood(self, reports: Trips) -> Likelihood:
        if reports.placed_km is None or self._traits.needs_nodes:
            return self._memo(reports.node)
        eps = self.eps_per_km
        # A node stands for a stretch of road, which blunts the density's peak.
        return around(
            reports, 10 / eps, lambda km: np.exp(-eps * np.hypot(km, BLUR_KM)), exact=True
        )

    def guarantee(self) -> Guarantee:
        return Guarantee(
            "proved",
            self.eps_per_km,
            "The noise's density changes by at most a factor exp(ε·d) between points d apart, and "
            "snapping to a node uses the noisy point alone.",
        )


class PaperLaplace(Laplace):
    """The paper's "Laplace": a node within `range_km`, with weight exp(-ε·d / Λ).

    Λ is the network's diameter in km, so reports are nearly uniform over the range whatever ε is.
    Cutting the range breaks geo-indistinguishability.

    Parameters
    ----------
    eps_per_km : float
        The paper's ε.
    range_km : float
        The obfuscation range: no report is farther than this from the truth.
    """

    name = "paper-laplace"
    _traits = Traits(recalls=0, composes=True)

    def __init__(self, *, eps_per_km: float, range_km: float = 1.0) -> None:
        super().__init__(eps_per_km=eps_per_km)
        self.range_km = positive("range_km", range_km)

    @cached_property
    def diameter_km(self) -> float:
        xy_km = self.roads.xy_km
        rim = ConvexHull(xy_km, qhull_options="QJ").vertices if len(xy_km) > 3 else slice(None)
        return max(float(pdist(xy_km[rim]).max()), 1e-3)

    @property
    def rate_per_km(self) -> float:
        return self.eps_per_km / self.diameter_km

    def _in_range(self, nodes: np.ndarray) -> Rows:
        offsets, near = within(self.roads, nodes, self.range_km)
        distance_km = apart_km(self.roads, near, nodes[owners(offsets)])
        return offsets, near, np.exp(-self.rate_per_km * distance_km)

    def _noisy(self, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        reports = np.empty(len(nodes), np.int32)
        for node, slots in groups(nodes):
            _, near, weight = self._in_range(np.array([node]))
            reports[slots] = rng.choice(near, len(slots), p=weight / weight.sum())
        return reports

    @cached_property
    def _totals(self) -> np.ndarray:
        rows = map(self._in_range, node_batches(self.roads))
        return np.concatenate(
            [np.add.reduceat(weight, offsets[:-1]) for offsets, _, weight in rows]
        )

    def _rows(self, reported: np.ndarray) -> Rows:
        offsets, true, weight = self._in_range(reported)
        return offsets, true, weight / self._totals[true]

    def ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
        return discs_around(self.roads, trips.node, self.range_km)

    def guarantee(self) -> Guarantee:
        roads = self.roads
        if self.diameter_km <= self.range_km:
            reason = "The range covers the network, so the kernel is nowhere cut."
            return Guarantee("proved", 2 * self.rate_per_km, reason)
        report = int(np.argmax(np.hypot(*roads.xy_km.T)))
        inside = apart_km(roads, np.arange(roads.n_nodes), np.array(report)) <= self.range_km
        while inside.all():
            report = (report + 1) % roads.n_nodes
            inside = apart_km(roads, np.arange(roads.n_nodes), np.array(report)) <= self.range_km
        return Guarantee(
            "violated",
            self.eps_per_km,
            f"The range is cut at {self.range_km:g} km: {border_witness(roads, inside, report)}.",
        )
