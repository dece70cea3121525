"""Differential privacy among the places where a public filter expects the vehicle."""

import math
from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull

from vtlib.algorithms.ragged import span
from vtlib.compiled import kernel
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import MEMO_ENTRIES, Likelihood, stack
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of
from vtlib.core.roads.geo import from_plane_km
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, positive

NEGLIGIBLE = 1e-6  # Of the likeliest node, in the public filter and in an attacker's rows.
STRAY_KM = 1.5  # How far outside the set an attacker's rows look for the vehicle.
_METRE = 0.001 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])  # Gives a hull on a line some area.


class DeltaSet(Mechanism):
    """The planar isotropic mechanism on the δ-location set (Xiao and Xiong 2015).

    The set is the fewest nodes that hold 1 - `delta` of a first-order filter's prediction from the
    earlier reports. Here `eps_per_km` has no unit: it is ε between any two nodes of that set.

    The true position moves to the nearest node of the set. The noise is a uniform point of the
    convex hull of the differences between the set's nodes, times a draw from Gamma(3, 1/ε). At a
    trip's start the set spans the city.
    """

    name = "delta-set"
    _traits = Traits(learns=("prior", "moves"))
    _spells_defaults = True

    def __init__(self, *, eps_per_km: float, delta: float = 0.01) -> None:
        self.eps_per_km, self.delta = positive("eps_per_km", eps_per_km), positive("delta", delta)
        if self.delta >= 1:
            raise InputError(f"delta is a share of the prediction, so under 1, not {delta}.")

    @cached_property
    def _onward(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moves = moves_of(self.history)
        return moves.offsets, moves.node, moves.probability

    @cached_property
    def _rows_by_trip(self) -> dict[bytes, list[tuple[np.ndarray, np.ndarray]]]:
        return {}  # Replaying the filter is slow, and attacks ask about the same reports again.

    @cached_property
    def _first(self) -> "Step":
        return Step(self, prior_of(self.history))

    def _following(self, nodes: np.ndarray, weight: np.ndarray) -> "Step":
        return Step(self, _moved(*self._onward, nodes, weight))

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        points_km = np.empty((len(fixes), 2))
        for i, later in enumerate(fixes.steps(memory)):
            step = self._following(*memory["posterior"]) if later else self._first
            points_km[i] = step.draw(fixes.nodes[i], rng)
            memory["posterior"] = step.posterior(points_km[i])
        return fixes.at(*from_plane_km(self.roads.centre, points_km))

    def likelihood(self, reports: Trips) -> Likelihood:
        rows, known = [], self._rows_by_trip
        if sum(len(nodes) for trip in known.values() for nodes, _ in trip) > MEMO_ENTRIES:
            known.clear()
        for points in np.split(reports.xy_km, reports.offsets[1:-1]):
            if (key := points.tobytes()) not in known:
                known[key] = self._rows(points)
            rows += known[key]
        exact = reports.placed_km is not None
        return Likelihood(*stack(rows), np.arange(reports.n_slots), exact)

    def _rows(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        rows, step = [], self._first
        for slot in range(len(points)):
            step = step.after(points[slot - 1]) if slot else step
            middle = step.points.mean(axis=0)
            reach_km = np.hypot(*(step.points - middle).T).max() + STRAY_KM
            nodes = np.flatnonzero(((self.roads.xy_km - middle) ** 2) @ [1.0, 1.0] <= reach_km**2)
            value = step.density(points[slot], nodes)
            kept = value > NEGLIGIBLE
            rows.append((nodes[kept].astype(np.int32), value[kept].astype(np.float32)))
        return rows

    def guarantee(self) -> Guarantee:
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
        points = self.points = self._xy_km[self.nodes]
        padded = np.r_[points, points[0] + _METRE]
        rim = padded[ConvexHull(padded).vertices]
        hull = ConvexHull((rim[:, None] - rim).reshape(-1, 2))
        self.corners = hull.points[hull.vertices]  # Anticlockwise.
        self._facets = hull.equations[:, :2] / -hull.equations[:, 2:]
        self._nearest = np.full(len(self._xy_km), -1)  # In the set. It is looked up when needed.
        self._nearest[self.nodes] = np.arange(len(self.nodes))

    def _stand_ins(self, nodes: np.ndarray) -> np.ndarray:
        """For each node, the position in the set of its nearest member."""
        if len(new := nodes[self._nearest[nodes] < 0]):
            self._nearest[new] = _nearest_of(self.points, self._xy_km[new])
        return self._nearest[nodes]

    def draw(self, node: int, rng: np.random.Generator) -> np.ndarray:
        """A report from a true node: a uniform point of the hull, scaled by Gamma(3, 1/ε)."""
        a, b = self.corners, np.roll(self.corners, 1, axis=0)
        area = np.abs(a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0])
        side, along = rng.choice(len(a), p=area / area.sum()), rng.random()
        inside = np.sqrt(rng.random()) * (along * a[side] + (1 - along) * b[side])
        stand_in = self.points[self._stand_ins(np.array([node]))[0]]
        return stand_in + inside * rng.gamma(3, 1 / self._mechanism.eps_per_km)

    def density(self, point: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Of a report from each of `nodes`, scaled to a peak of 1."""
        norm = (self._facets @ (point - self.points).T).max(axis=0)[self._stand_ins(nodes)]
        return np.exp(-self._mechanism.eps_per_km * (norm - norm.min()))

    def posterior(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that the public filter holds possible after this report, and their weights."""
        weight = self.chance * self.density(point, self.possible)
        kept = weight > NEGLIGIBLE * weight.max()
        return self.possible[kept], weight[kept]

    def after(self, point: np.ndarray) -> "Step":
        """The next slot's step, once this report has been sent."""
        return self._mechanism._following(*self.posterior(point))


@kernel()
def _moved(
    offsets: np.ndarray, to: np.ndarray, chance: np.ndarray, nodes: np.ndarray, mass: np.ndarray
) -> np.ndarray:
    """The mass on every node a slot later, under the first-order moves."""
    found = np.zeros(len(offsets) - 1)
    for i, node in enumerate(nodes):
        for move in span(offsets, node):
            found[to[move]] += mass[i] * chance[move]
    return found


@kernel(fastmath=True)
def _nearest_of(points: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """By brute force, which beats a tree when most of those asked lie outside the points."""
    x, y = points[:, 0].astype(np.float32), points[:, 1].astype(np.float32)
    found, squares = np.empty(len(asked), np.int64), np.empty(len(points), np.float32)
    bits = squares.view(np.int32)  # They sort as the squares do, and the loop can be vectorised.
    for i in range(len(asked)):
        ax, ay, least = np.float32(asked[i, 0]), np.float32(asked[i, 1]), np.int32(2**31 - 1)
        for j in range(len(x)):
            squares[j] = (x[j] - ax) ** 2 + (y[j] - ay) ** 2
        for j in range(len(x)):
            least = min(least, bits[j])
        found[i] = 0
        while bits[found[i]] != least:
            found[i] += 1
    return found
