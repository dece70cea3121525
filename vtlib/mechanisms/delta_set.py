"""Differential privacy among the places where a public filter expects the vehicle."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.spatial import ConvexHull, KDTree

from vtlib.errors import InputError, positive
from vtlib.mechanisms.base import Guarantee, Mechanism, Reporter
from vtlib.mechanisms.likelihood import Likelihood, stack
from vtlib.models.moves import moves_of
from vtlib.models.prior import prior_of
from vtlib.traces.trips import Trips

NEGLIGIBLE = 1e-6  # Of the likeliest node, in the public filter and in an attacker's rows.
STRAY_KM = 1.5  # How far outside the set an attacker's rows look for the vehicle.
_METRE = 0.001 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])  # Gives a hull on a line some area.


class DeltaSet(Mechanism):
    """The planar isotropic mechanism on the δ-location set (Xiao and Xiong 2015).

    The set is the fewest nodes that hold 1 - `delta` of a first-order filter's prediction from the
    earlier reports. Here `eps_per_km` has no unit: it is ε between any two nodes of that set.
    """

    name = "delta-set"
    _spells_defaults = True

    def __init__(self, *, eps_per_km: float, delta: float = 0.01) -> None:
        self.eps_per_km, self.delta = positive("eps_per_km", eps_per_km), positive("delta", delta)
        if self.delta >= 1:
            raise InputError(f"delta is a share of the prediction, so under 1, not {delta}.")

    @cached_property
    def _onward(self) -> csr_array:
        moves, n = moves_of(self.history), self.roads.n_nodes
        return csr_array((moves.probability, moves.node, moves.offsets), shape=(n, n))

    @cached_property
    def _first(self) -> "Step":
        return Step(self, prior_of(self.history))

    def _start(self, rng: np.random.Generator) -> Reporter:
        step = self._first

        def reporter(node: int) -> int:
            nonlocal step
            point = step.draw(node, rng)
            step = step.after(point)
            return int(self.roads.snap(point))

        return reporter

    def _obfuscate(self, trips: Trips, rng: np.random.Generator) -> Trips:
        points, step = np.empty((trips.n_slots, 2)), self._first
        for slot, later in enumerate(trips.step):
            step = step.after(points[slot - 1]) if later else self._first
            points[slot] = step.draw(trips.node[slot], rng)
        return trips.with_positions(points)

    def _send_fixes(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        sent, roads = super()._send_fixes(fixes, rng), self.roads
        node = roads.nearest(sent["lat"], sent["lon"])  # As a stream of nodes would have it.
        return sent.assign(lat=roads.lat[node], lon=roads.lon[node])

    def _likelihood(self, reports: Trips) -> Likelihood:
        rows, points, step = [], reports.xy_km, self._first
        for slot, later in enumerate(reports.step):
            step = step.after(points[slot - 1]) if later else self._first
            middle = step.tree.data.mean(axis=0)
            reach_km = np.hypot(*(step.tree.data - middle).T).max() + STRAY_KM
            nodes = np.array(self.roads.tree.query_ball_point(middle, reach_km, return_sorted=True))
            value = step.density(points[slot], nodes)
            rows.append((nodes[value > NEGLIGIBLE], value[value > NEGLIGIBLE]))
        exact = reports.placed_km is not None
        return Likelihood(*stack(rows), np.arange(reports.n_slots), exact)

    def _guarantee(self) -> Guarantee:
        return Guarantee(
            "unknown",
            math.nan,
            f"It claims no ε per km. Each report has a unitless ε = {self.eps_per_km:g} among the "
            "nodes of that step's set, which may span a city or one street.",
        )


class Step:
    """What is public before one report: the prediction, its set, and the hull of the noise."""

    def __init__(self, mechanism: DeltaSet, prediction: np.ndarray) -> None:
        self._mechanism, self._xy_km = mechanism, mechanism.roads.xy_km
        self.possible = np.flatnonzero(prediction > NEGLIGIBLE * prediction.max())
        self.chance = prediction[self.possible] / prediction[self.possible].sum()
        order = np.argsort(-self.chance, kind="stable")
        enough = np.searchsorted(np.cumsum(self.chance[order]), 1 - mechanism.delta) + 1
        self.nodes = self.possible[order[:enough]]
        points = self._xy_km[self.nodes]
        self.tree = KDTree(points, balanced_tree=False)
        padded = np.r_[points, points[0] + _METRE]
        rim = padded[ConvexHull(padded).vertices]
        hull = ConvexHull((rim[:, None] - rim).reshape(-1, 2))
        self.corners = hull.points[hull.vertices]  # Anticlockwise.
        self._facets = hull.equations[:, :2] / -hull.equations[:, 2:]

    def _stand_ins(self, nodes: np.ndarray | int) -> np.ndarray:
        return self.tree.data[self.tree.query(self._xy_km[nodes])[1]]

    def draw(self, node: int, rng: np.random.Generator) -> np.ndarray:
        a, b = self.corners, np.roll(self.corners, 1, axis=0)
        area = np.abs(a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0])
        side, along = rng.choice(len(a), p=area / area.sum()), rng.random()
        inside = np.sqrt(rng.random()) * (along * a[side] + (1 - along) * b[side])
        return self._stand_ins(node) + inside * rng.gamma(3, 1 / self._mechanism.eps_per_km)

    def density(self, point: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Of a report from each of `nodes`, scaled to a peak of 1."""
        norm = (self._facets @ (point - self._stand_ins(nodes)).T).max(axis=0)
        return np.exp(-self._mechanism.eps_per_km * (norm - norm.min()))

    def after(self, point: np.ndarray) -> "Step":
        belief = self.chance * self.density(point, self.possible)
        kept = belief > NEGLIGIBLE * belief.max()
        return Step(self._mechanism, belief[kept] @ self._mechanism._onward[self.possible[kept]])
