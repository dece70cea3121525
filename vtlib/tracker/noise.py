"""A model of any mechanism's noise, and how it is learned from history's pairs.

Noise is a report less the position. It is a part that lasts and fades with time, plus a part that
is new in each report. What the past cannot predict of it, the innovation, may have any density. A
report may also be held: repeated, with odds that depend on how far the vehicle has gone and for how
long.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, logit

from vtlib.compiled import kernel
from vtlib.core.attacks.observations import Observations, last_change
from vtlib.core.attacks.pairs import Blur
from vtlib.core.mechanisms.likelihood import RHO_S, Rule
from vtlib.tracker.densities import (
    LEAST_KM2,
    Histogram,
    density_tables,
    distance_tables,
    fit_histogram,
    rings_km,
    scale_for,
)

LEAST_GAIN = 0.02  # In nats a report. Memory that predicts less is not worth a trial.
LEAST_REPORTS = 20  # To fit memory on.
LEAST_REPEATS = 0.05  # The share of reports that must be held, for that to be worth a trial.
STILL_KM = 0.001  # A vehicle that moved less repeats its report without holding it.
RULE_DRAWS = 100_000
SURE = 0.002  # No repeat or change is taken as less likely than this.

# The bins on which a repeat is regressed, and how strongly each kind leans on its neighbours.
DISTANCE_BINS = 32
RUN_EDGES = np.r_[1.5:16, np.geomspace(20, 640, 11)]
AGE_EDGES_S = np.geomspace(3, 3000, 25)
N_BINS = DISTANCE_BINS, len(RUN_EDGES) + 1, len(AGE_EDGES_S) + 1
STIFFNESS = 2.0, 0.1, 1.0
TIME_ODDS = np.arange(-14.0, 15)  # Tables are kept for these log odds from run and age.


class NoiseMemory(NamedTuple):
    """A Gauss-Markov process plus white noise, with variances on each axis.

    With `fading_s` = 0 nothing lasts. `lasting_km2` is then all the noise, which a held report
    still carries.
    """

    lasting_km2: float
    new_km2: float
    fading_s: float


class Holding(NamedTuple):
    """When a report is repeated. Its log odds are the sum of three terms."""

    from_truth: bool  # Whether distance counts from where the report was made, or from the report.
    scale_km: float
    by_distance: np.ndarray  # At `rings_km(scale_km)`.
    by_run: np.ndarray
    by_age: np.ndarray

    def curve_of(self, observed: Observations) -> np.ndarray:
        """For each report, which of `TIME_ODDS` its run and age come nearest to."""
        run, age = _time_bins(observed)
        odds = self.by_run[run] + self.by_age[age]
        return np.abs(odds[:, None] - TIME_ODDS).argmin(axis=1)


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """All that a tracker believes of the noise, whether it was stated or learned.

    Attributes
    ----------
    blur : Blur
    memory : NoiseMemory
    first : Histogram
        The noise of a trip's first report and, with no memory, of every fresh one.
    later : Histogram
        With memory, the innovation of each later report, scaled to a variance of `usual_km2`.
    usual_km2 : float
    holding : Holding or None
    """

    blur: Blur
    memory: NoiseMemory
    first: Histogram
    later: Histogram
    usual_km2: float
    holding: Holding | None

    @cached_property
    def densities(self) -> np.ndarray:
        """The `density_tables` of `first` and, with memory, of `later`."""
        histograms = [self.first, self.later] if self.memory.fading_s else [self.first]
        return np.array([density_tables(histogram) for histogram in histograms])

    @cached_property
    def repeat_chances(self) -> np.ndarray:
        """The `distance_tables` of the chance of a repeat, a curve for each of `TIME_ODDS`."""
        if self.holding is None:
            return np.zeros((0, 0, 0), np.float32)
        curves = expit(TIME_ODDS[:, None] + self.holding.by_distance)
        return distance_tables(np.clip(curves, SURE, 1 - SURE), self.holding.scale_km)


@kernel(error_model="numpy")
def innovations(
    noise_km: np.ndarray, gap_s: np.ndarray, lasting_km2: float, new_km2: float, fading_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """A Kalman filter: each noise less its prediction, and the variance of that prediction."""
    innovation_km, predicted_km2 = np.empty_like(noise_km), np.empty(len(gap_s))
    x = y = variance = 0.0
    for i in range(len(gap_s)):
        carry = np.exp(-gap_s[i] / fading_s)
        x, y = carry * x, carry * y
        predicted_km2[i] = carry**2 * variance + (1 - carry**2) * lasting_km2
        innovation_km[i, 0] = noise_km[i, 0] - x
        innovation_km[i, 1] = noise_km[i, 1] - y
        gain = predicted_km2[i] / (predicted_km2[i] + new_km2)
        x += gain * innovation_km[i, 0]
        y += gain * innovation_km[i, 1]
        variance = (1 - gain) * predicted_km2[i]
    return innovation_km, predicted_km2


def _memoryless(noise_km: np.ndarray, blur: Blur, rng: np.random.Generator) -> NoiseModel:
    histogram, memory = fit_histogram(noise_km, rng), _no_memory(noise_km)
    usual_km2 = memory.lasting_km2 + memory.new_km2
    return NoiseModel(blur, memory, histogram, histogram, usual_km2, holding=None)


def _no_memory(noise_km: np.ndarray) -> NoiseMemory:
    squares = np.r_[(noise_km**2).mean(axis=1), LEAST_KM2]
    without_outliers = np.minimum(squares, np.quantile(squares, 0.995))
    return NoiseMemory(float(without_outliers.mean()), LEAST_KM2, 0.0)


def fit_memory(noise_km: np.ndarray, gap_s: np.ndarray) -> NoiseMemory | None:
    """The memory that best predicts each noise from the earlier ones, if any does."""
    plain, later = _no_memory(noise_km), np.isfinite(gap_s)
    total_km2 = plain.lasting_km2
    if later.sum() < LEAST_REPORTS or total_km2 < 10 * LEAST_KM2:
        return None

    def memory_at(point: np.ndarray) -> NoiseMemory:
        """From the log odds of the new part's share, and the log of the fading time."""
        new_share, fading_s = expit(point[0]), np.exp(np.clip(point[1], 0, 20))
        return NoiseMemory((1 - new_share) * total_km2, new_share * total_km2 + LEAST_KM2, fading_s)

    def loss(memory: NoiseMemory) -> float:
        """That of planar Laplace innovations at their best scale, which outliers sway little."""
        innovation_km, predicted_km2 = innovations(noise_km, gap_s, *memory)
        variance = predicted_km2[later] + memory.new_km2
        squares = (innovation_km[later] ** 2).sum(axis=1) + LEAST_KM2
        return float(np.log(variance).mean() + 2 * np.log(np.sqrt(squares / variance).mean()))

    def loss_at(point: np.ndarray) -> float:
        return loss(memory_at(point))

    starts = [np.array([share, fading]) for share in (-9.0, -3.0, 0.0) for fading in (4, 6, 12)]
    start = min(starts, key=loss_at)
    options = {"initial_simplex": start + np.eye(3, 2), "maxfev": 60}
    best = minimize(loss_at, start, method="Nelder-Mead", options=options)
    return memory_at(best.x) if best.fun < loss(plain) - LEAST_GAIN else None


def _time_bins(observed: Observations) -> tuple[np.ndarray, np.ndarray]:
    return RUN_EDGES.searchsorted(observed.run), AGE_EDGES_S.searchsorted(observed.age_s)


def _regress_on_bins(bins: np.ndarray, outcome: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """Logistic regression on (n, 3) bins: the log loss, and each kind's log odds by bin."""
    firsts, n_weights = np.cumsum([0, *N_BINS[:-1]]), sum(N_BINS)
    signs = np.repeat(np.where(outcome, 1.0, -1.0), 3)
    rows = np.arange(len(bins) + 1) * 3
    design = csr_array((signs, (bins + firsts).ravel(), rows), (len(bins), n_weights))
    # Neighbouring bins of one kind lean on each other, so an empty one takes the odds beside it.
    steps = np.delete(np.diff(np.eye(n_weights), axis=0), firsts[1:] - 1, axis=0)
    stiffness = np.repeat(STIFFNESS, np.subtract(N_BINS, 1))
    penalty = steps.T @ (stiffness[:, None] * steps) + 0.01 * np.eye(n_weights)
    weights = np.zeros(n_weights)
    for _ in range(12):  # Newton's method.
        wrong = expit(-(design @ weights))
        gradient = design.T @ wrong - penalty @ weights
        curvature = (design.T @ (design * (wrong * (1 - wrong))[:, None])).toarray()
        weights += np.linalg.solve(curvature + penalty, gradient)
    loss = float(np.logaddexp(0, -(design @ weights)).sum())
    return loss, np.split(weights, firsts[1:])


def fit_holding(observed: Observations, noise_km: np.ndarray) -> Holding:
    """Regress a repeat on distance, run and age, counting distance whichever way fits better."""
    repeats, trip = observed.repeats, observed.trip
    opened = last_change(~repeats)
    # Only where the previous place was first sent in this trip is the truth behind it known.
    known = (trip[opened] == trip) & (opened < np.arange(len(trip))) & ~repeats[opened]
    true_km = observed.xy_km - noise_km
    time_bins = np.column_stack(_time_bins(observed))[known]
    fits = []
    for from_truth in (False, True):
        origin_km = true_km[opened] if from_truth else observed.previous_km
        gone_km = (true_km - origin_km)[known]
        km = np.hypot(*gone_km.T)
        edges_km = np.quantile(np.r_[km, 0], np.arange(1, DISTANCE_BINS) / DISTANCE_BINS)
        bins = np.c_[edges_km.searchsorted(km), time_bins]
        loss, (by_distance, by_run, by_age) = _regress_on_bins(bins, repeats[known])
        scale_km = scale_for(gone_km)
        by_ring = by_distance[edges_km.searchsorted(rings_km(scale_km))]
        fits.append((loss, Holding(from_truth, scale_km, by_ring, by_run, by_age)))
    return min(fits, key=lambda fit: fit[0])[1]


def fit_noise_models(
    observed: Observations, noise_km: np.ndarray, blur: Blur, rng: np.random.Generator
) -> dict[str, NoiseModel]:
    """The models worth a trial, by name.

    The pairs alone cannot choose among them. Rounded coordinates repeat, and their noise lasts,
    only because the vehicle is slow; a tracker that took that for memory would waste evidence.
    """
    repeats = observed.repeats
    moved = np.abs(np.diff(noise_km, axis=0)).sum(axis=1) > STILL_KM
    may_hold = (repeats[1:] & moved).sum() > LEAST_REPEATS * len(repeats)
    found = {}
    for holds in (False, True) if may_hold else (False,):
        fresh = ~repeats if holds else np.ones(len(repeats), bool)
        fresh_km, gap_s = noise_km[fresh], observed.where(fresh).gaps_s
        model = _memoryless(fresh_km, blur, rng)
        if holds:
            model = replace(model, holding=fit_holding(observed, noise_km))
        found["held" if holds else "independent"] = model
        if memory := fit_memory(fresh_km, gap_s):
            innovation_km, predicted_km2 = innovations(fresh_km, gap_s, *memory)
            later = np.isfinite(gap_s)
            variance = predicted_km2[later] + memory.new_km2
            usual_km2 = float(np.median(variance))
            scaled_km = innovation_km[later] * np.sqrt(usual_km2 / variance)[:, None]
            found["held and lasting" if holds else "lasting"] = replace(
                model, memory=memory, later=fit_histogram(scaled_km, rng), usual_km2=usual_km2
            )
    return found


def stated_noise_model(rule: Rule, blur: Blur, rng: np.random.Generator) -> NoiseModel:
    """The model that a mechanism states. A shift is left out, since its search takes it off."""
    is_shift = rule.rho == 1
    model = _memoryless(rule.fresh(RULE_DRAWS, rng) * (not is_shift), blur, rng)
    if rule.repeat is not None:
        rings = rings_km(1.0)
        even_odds_km = rings[np.argmax(rule.repeat(rings) < 0.5)]
        scale_km = max(2 * even_odds_km, 0.05)
        by_distance = logit(np.clip(rule.repeat(rings_km(scale_km)), SURE, 1 - SURE))
        by_run, by_age = np.zeros(N_BINS[1]), np.zeros(N_BINS[2])
        holding = Holding(rule.from_truth, scale_km, by_distance, by_run, by_age)
        model = replace(model, holding=holding)
    if rule.renewal is None or not 0 < rule.rho < 1:
        return model
    added_km = rule.renewal(RULE_DRAWS, rng)
    usual_km2 = float(np.mean(added_km**2))
    memory = NoiseMemory(usual_km2 / (1 - rule.rho**2), LEAST_KM2, -RHO_S / np.log(rule.rho))
    return replace(model, memory=memory, later=fit_histogram(added_km, rng), usual_km2=usual_km2)
