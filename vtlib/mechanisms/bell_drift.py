"""Drift without the sharp peak of Laplace noise, by which a tracker picks out the true move."""

import math

import numpy as np

from vtlib.compiled import kernel
from vtlib.mechanisms.base import Guarantee, TripGuarantee
from vtlib.mechanisms.drift import Drift, renewal
from vtlib.mechanisms.likelihood import RHO_S, Draw, Likelihood, Rule, around
from vtlib.mechanisms.remembering import shifted
from vtlib.traces.trips import Trips

TOP = 3.0  # The width of the bell's top. At 0 it is planar Laplace, and it tends to a Gaussian.
STEEPER = math.sqrt((TOP**2 + 3 * TOP + 3) / (3 * TOP + 3))  # Which keeps the variance.


class BellDrift(Drift):
    """`Drift`, where each draw has density exp(-√(9 + (s·r)²)) in place of exp(-ε·r).

    With s = 1.32·ε the noise is as large as drift's. The logarithm's slope is under s, so drift's
    proof holds with every ε 32% larger, up to floating-point rounding.
    """

    name = "bell-drift"

    @property
    def _slope(self) -> float:
        return STEEPER * self.eps_per_km

    def _renewal(self, gap_s: float) -> tuple[float, float]:
        return renewal(float(gap_s), self.rho, self._slope)

    def _steps(self, memory: np.ndarray, fixes: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        return _drift(memory, fixes, uniform, self.rho, self._slope)

    def _rule(self) -> Rule:
        return Rule(_draws(self._slope), self.rho, _draws(self._renewal(RHO_S)[1]))

    def _likelihood(self, reports: Trips) -> Likelihood:
        slope, sharp = self._slope, super()._likelihood(reports).drifting
        assert sharp
        top_km = math.hypot(TOP / slope, self._blur_km)
        rows = around(
            reports,
            12 / slope,
            lambda km: np.exp(-slope * np.hypot(km, top_km)),
            exact=reports.placed_km is not None,
        )
        blur_km = math.hypot(TOP / sharp.eps_per_km, sharp.blur_km)
        return rows._replace(drifting=sharp._replace(blur_km=blur_km))

    def _proved(self, gap_s: float, when: str) -> Guarantee:
        eps = self._renewal(gap_s)[1]
        return Guarantee(
            "proved",
            eps,
            f"Given the past, a report is the position plus fresh noise whose log density changes "
            f"by under {eps:.3g} per km ({when}). The first has ε = {self._slope:.3g}.",
        )

    def _trip_guarantee(self, n_reports: float) -> TripGuarantee:
        point, shift = super()._trip_guarantee(n_reports)
        return TripGuarantee(point, shift - self.eps_per_km + self._slope)


def _draws(slope: float) -> Draw:
    return lambda n, rng: _bells(rng.random((n, 3))) / slope


@kernel()
def _bells(uniform: np.ndarray) -> np.ndarray:
    """Points of density exp(-√(TOP² + r²)), each from three uniform draws.

    t = √(TOP² + r²) - TOP has density (TOP + t)·exp(-t): one exponential, and with probability
    1/(TOP + 1) a second.
    """
    points = np.empty((len(uniform), 2))
    for i in range(len(uniform)):
        t = -np.log1p(-uniform[i, 1]) + max(-np.log1p(-uniform[i, 2]) - np.log1p(TOP), 0.0)
        r, bearing = np.sqrt(t * (t + 2 * TOP)), 2 * np.pi * uniform[i, 0]
        points[i, 0], points[i, 1] = r * np.sin(bearing), r * np.cos(bearing)
    return points


@kernel()
def _drift(
    noise_km: np.ndarray, fixes: np.ndarray, uniform: np.ndarray, rho: float, slope: float
) -> np.ndarray:
    sent, fresh = np.empty((len(fixes), 2)), _bells(uniform)
    for i in range(len(fixes)):
        kept, steep = renewal(fixes[i, 0], rho, slope)
        for axis in range(2):
            noise_km[axis] = kept * noise_km[axis] + fresh[i, axis] / steep
        sent[i, 0], sent[i, 1] = shifted(fixes[i, 1], fixes[i, 2], noise_km[0], noise_km[1])
    return sent
