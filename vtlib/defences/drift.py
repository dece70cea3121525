"""Noise that drifts: too lasting to average out, and too restless to slide back onto the roads."""

import math
import numbers

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.mechanisms.likelihood import RHO_S, Drifting, Likelihood, Rule, around
from vtlib.core.mechanisms.traits import Guarantee, TripGuarantee
from vtlib.core.roads.points import shifted
from vtlib.core.traces.trips import Trips
from vtlib.defences.remembering import Remembering, laplace_draws, laplace_km
from vtlib.errors import InputError, positive

SHORTEST_S = 1.0  # A shorter gap counts as this one. Otherwise no ε would bound a report.


class Drift(Remembering):
    """Send x + e. The first e is planar Laplace noise, and each later one is ρ times the last plus
    fresh noise of ε/√(1 - ρ²), which keeps its variance.

    See `guarantee` and `trip_guarantee` for what holds, up to floating-point rounding.

    Parameters
    ----------
    eps_per_km : float
        Sets the size of the noise, as for `Laplace`. It is the guarantee of the first report only.
    rho : float
        ρ, the share of the noise that is left after 20 s.

    Notes
    -----
    The report is y[t] = x[t] + e[t]. The noise starts as planar Laplace noise of ε, and goes on as
    e[t] = ρ·e[t-1] + w[t], where w[t] is such noise of ε_w = ε/√(1 - ρ²). A gap of Δt takes ρ^(Δt /
    20 s), with Δt at least a second. Correlated Laplace noise is known (Wang and Xu 2017).

    **Claim.** The reports tell apart two trips that differ by δ[t] by at most

        exp(ε·|δ[0]| + ε_w·Σ|δ[t] - ρ·δ[t-1]|).

    **Proof.** Let z[0] = y[0] and z[t] = y[t] - ρ·y[t-1]. Each of y and z fixes the other, so they
    reveal the same. Now z[0] = x[0] + e[0] and z[t] = (x[t] - ρ·x[t-1]) + w[t], with independent
    noise. Between the two trips, the centre of z[0] moves by δ[0], and that of z[t] by δ[t] -
    ρ·δ[t-1]. Moving the centre of planar Laplace noise by d changes its density by at most
    exp(ε·d), by the triangle inequality, and the factors multiply.

    So the present position costs ε_w, any one position (1 + ρ)·ε_w, and shifting N reports ε + (N -
    1)(1 - ρ)·ε_w. All three are attained. The same densities are the attacker's exact likelihood.
    For fixes a second apart, ε_w is 9.8·ε at ρ = 0.9, and that worst case is the guarantee that is
    stated with `interval_s=0`.

    The proof is for a plane and exact arithmetic. On the ground, e is kept as east and north, which
    turn by under 0.02° a kilometre below 60° of latitude. Do not use it at a pole.
    """

    name = "drift"

    def __init__(self, *, eps_per_km: float, rho: float = 0.9) -> None:
        self.eps_per_km = positive("eps_per_km", eps_per_km)
        if isinstance(rho, bool) or not isinstance(rho, numbers.Real) or not 0 <= float(rho) < 1:
            raise InputError(
                f"rho is the share of the noise that lasts 20 s, from 0 to under 1, not {rho!r}. "
                "For noise that never changes, use offset."
            )
        self.rho: float = float(rho)

    def _renewal(self, gap_s: float) -> tuple[float, float]:
        return renewal(float(gap_s), self.rho, self.eps_per_km)

    def _noisy(self, past: np.ndarray, fixes: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        return _drift(past, fixes, uniform, self.rho, self.eps_per_km)

    def _rule(self) -> Rule:
        fresh = laplace_draws(self.eps_per_km), laplace_draws(self._renewal(RHO_S)[1])
        return Rule(fresh[0], self.rho, fresh[1])

    def likelihood(self, reports: Trips) -> Likelihood:
        """Exact with `drifting`. The rows alone take each report for a trip's first."""
        eps, blur_km, xy_km = self.eps_per_km, self._blur_km, reports.xy_km
        rows = around(
            reports,
            10 / eps,
            lambda km: np.exp(-eps * np.hypot(km, blur_km)),
            exact=reports.placed_km is not None,
        )
        kept, fresh_eps = self._renewal(self._gap_s or reports.interval_s)
        step_km = xy_km - kept * np.roll(xy_km, 1, axis=0)
        blur_km *= math.hypot(1, kept)
        return rows._replace(drifting=Drifting(step_km, self.roads.xy_km, kept, fresh_eps, blur_km))

    def guarantee(self) -> Guarantee:
        eps = self._renewal(self._gap_s)[1]
        when = f"at a report every {self._gap_s:g} s"
        if not self._gap_s:
            when = (
                f"at worst, for fixes a second apart; at 20 s it is {self._renewal(RHO_S)[1]:.3g}"
            )
        return Guarantee(
            "proved",
            eps,
            f"Given the past, a report is the position plus fresh planar Laplace noise of ε = "
            f"{eps:.3g} per km ({when}). Only the first has ε = {self.eps_per_km:g}.",
        )

    def trip_guarantee(self, duration_s: float = 600) -> TripGuarantee:
        kept, eps = self._renewal(self._gap_s)
        n_later = self._n_reports(duration_s) - 1
        return TripGuarantee((1 + kept) * eps, self.eps_per_km + n_later * (1 - kept) * eps)


@kernel()
def renewal(gap_s: float, rho: float, eps_per_km: float) -> tuple[float, float]:
    """The share of the noise that is kept over a gap, and the ε of what is added."""
    kept = rho ** (max(gap_s, SHORTEST_S) / RHO_S)
    return kept, eps_per_km / np.sqrt(max(1 - kept * kept, 1e-300))


@kernel()
def _drift(
    noise_km: np.ndarray, fixes: np.ndarray, uniform: np.ndarray, rho: float, eps_per_km: float
) -> np.ndarray:
    sent = np.empty((len(fixes), 2))
    for i in range(len(fixes)):
        kept, eps = renewal(fixes[i, 0], rho, eps_per_km)
        east, north = laplace_km(uniform[i], eps)
        noise_km[0], noise_km[1] = kept * noise_km[0] + east, kept * noise_km[1] + north
        sent[i, 0], sent[i, 1] = shifted(fixes[i, 1], fixes[i, 2], noise_km[0], noise_km[1])
    return sent
