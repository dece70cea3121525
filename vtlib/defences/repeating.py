"""Two baselines that send their last report again while it is still close."""

import numpy as np

from vtlib.algorithms.ragged import owners
from vtlib.compiled import kernel
from vtlib.core.mechanisms.likelihood import BLUR_KM, Likelihood, Rule, around
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.roads.points import apart_km, shifted
from vtlib.core.traces.trips import Trips
from vtlib.defences.remembering import Remembering, laplace_draws, laplace_km
from vtlib.errors import positive


class Clustering(Remembering):
    """Planar Laplace noise, repeated while the vehicle stays within `radius_km` of where it was
    when that was drawn (Cunha, Mendes and Vilela 2019)."""

    name = "clustering"

    def __init__(self, *, eps_per_km: float, radius_km: float = 0.5) -> None:
        self.eps_per_km = positive("eps_per_km", eps_per_km)
        self.radius_km = positive("radius_km", radius_km)

    def _noisy(self, past: np.ndarray, fixes: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        limit_km = np.full(len(fixes), self.radius_km)
        return _repeat(past, fixes, uniform, limit_km, True, self.eps_per_km)

    def _rule(self) -> Rule:
        fresh = laplace_draws(self.eps_per_km)
        return Rule(fresh, repeat=lambda km: km <= self.radius_km, from_truth=True)

    def likelihood(self, reports: Trips) -> Likelihood:
        """Each report on its own. Repeats share a hidden centre, which the smoother follows."""
        eps, radius_km = self.eps_per_km, self.radius_km
        rings_km = np.linspace(0, radius_km + 10 / eps + 5 * BLUR_KM, 64)
        centres = laplace_draws(eps)(4000, np.random.default_rng(0)) @ [1, 1j]
        inside = (np.abs(rings_km[:, None] - centres) <= radius_km).mean(axis=1)
        rows, km, repeats = _distances(reports, radius_km + 10 / eps)
        fresh = np.exp(-eps * np.hypot(km, self._blur_km))
        value = np.where(repeats, np.interp(km, rings_km, inside + 1e-5), fresh)
        return rows._replace(value=value.astype(np.float32))

    def guarantee(self) -> Guarantee:
        reason = (
            f"A repeat proves that the vehicle is within {self.radius_km:g} km of where its "
            "cluster opened. A point just outside that disc never sends it."
        )
        return Guarantee("violated", self.eps_per_km, reason)


class Predictive(Remembering):
    """Planar Laplace noise, repeated while a noisy test finds the last report within
    `threshold_km` (Chatzikokolakis, Palamidessi and Stronati 2014).

    The test adds Laplace noise of scale 1/`test_eps_per_km`, by default that of `eps_per_km`.
    """

    name = "predictive"
    _traits = Traits(needs_nodes=False, recalls=1, composes=True)
    _n_uniforms = 5

    def __init__(
        self, *, eps_per_km: float, threshold_km: float = 0.5, test_eps_per_km: float | None = None
    ) -> None:
        self.eps_per_km = positive("eps_per_km", eps_per_km)
        self.threshold_km = positive("threshold_km", threshold_km)
        self.test_eps_per_km = test_eps_per_km
        if test_eps_per_km is not None:
            self.test_eps_per_km = positive("test_eps_per_km", test_eps_per_km)

    @property
    def _test_eps(self) -> float:
        return self.test_eps_per_km or self.eps_per_km

    def _noisy(self, past: np.ndarray, fixes: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        noise_km = np.log((1 - uniform[:, 3]) / (1 - uniform[:, 4])) / self._test_eps
        return _repeat(past, fixes, uniform, self.threshold_km + noise_km, False, self.eps_per_km)

    def _passes(self, km: np.ndarray) -> np.ndarray:
        """The chance of a repeat at this distance from the last report."""
        tail = np.exp(-self._test_eps * np.abs(km - self.threshold_km)) / 2
        return np.where(km > self.threshold_km, tail, 1 - tail)

    def _rule(self) -> Rule:
        return Rule(laplace_draws(self.eps_per_km), repeat=self._passes)

    def likelihood(self, reports: Trips) -> Likelihood:
        eps = self.eps_per_km
        rows, km, repeats = _distances(reports, self.threshold_km + 10 / min(eps, self._test_eps))
        slot = owners(rows.offsets)
        from_last_km = np.hypot(*(self.roads.xy_km[rows.node] - reports.xy_km[slot - 1]).T)
        passes = np.where(reports.step[slot], self._passes(from_last_km), 0)
        value = np.where(repeats, passes, (1 - passes) * np.exp(-eps * np.hypot(km, self._blur_km)))
        return rows._replace(value=value.astype(np.float32), exact=reports.placed_km is not None)

    def guarantee(self) -> Guarantee:
        reason = (
            f"Given the earlier reports, the test costs ε = {self._test_eps:g} per km at each "
            f"step, and a fresh draw {self.eps_per_km:g} more."
        )
        return Guarantee("proved", self._test_eps + self.eps_per_km, reason)


def _distances(reports: Trips, reach_km: float) -> tuple[Likelihood, np.ndarray, np.ndarray]:
    """The nodes around each report; their distances from it; and whether it is a repeat."""
    rows, xy_km = around(reports, reach_km, lambda km: km, exact=False), reports.xy_km
    repeats = (xy_km == np.roll(xy_km, 1, axis=0)).all(axis=1) & (reports.step > 0)
    return rows, rows.value.astype(float), repeats[owners(rows.offsets)]


@kernel()
def _repeat(
    past: np.ndarray,
    fixes: np.ndarray,
    uniform: np.ndarray,
    limit_km: np.ndarray,
    from_truth: bool,
    eps_per_km: float,
) -> np.ndarray:
    """`past` holds the last report, and the point from which distance counts."""
    sent = np.empty((len(fixes), 2))
    for i in range(len(fixes)):
        gap_s, lat, lon = fixes[i]
        if gap_s == np.inf or apart_km(past[2], past[3], lat, lon) > limit_km[i]:
            east, north = laplace_km(uniform[i], eps_per_km)
            past[0], past[1] = shifted(lat, lon, east, north)
            past[2], past[3] = (lat, lon) if from_truth else (past[0], past[1])
        sent[i] = past[:2]
    return sent
