"""A model of any mechanism's noise, and how it is learned from history's pairs.

Noise is a report less the position. It is a part that lasts and fades with time, plus a part that
is new in each report. What the past cannot predict of it may have any shape. A report may also be
held: repeated, with odds that depend on how far the vehicle has gone and for how long.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, logit

from vtlib.compiled import kernel
from vtlib.core.mechanisms.likelihood import RHO_S, Rule
from vtlib.core.traces.trips import Trips
from vtlib.tracker.seen import REACH_S, Pairs, Seen, seen_of
from vtlib.tracker.shapes import LEAST_KM2, Shape, fit_shape, rings_km, scale_for

LEAST_GAIN = 0.02  # In nats a report. Memory that predicts less is not worth a trial.
LEAST_REPEATS = 0.05
STILL_KM = 0.001  # A vehicle that moved less repeats its report without holding it.
RUN_EDGES = np.r_[1.5:16, np.geomspace(20, 640, 11)]
AGE_EDGES_S = np.geomspace(3, 3000, 25)
DISTANCE_BINS = 32
RULE_DRAWS = 100_000
SURE = 0.002  # No repeat or change is taken as less likely than this.


class Memory(NamedTuple):
    """Variances on each axis. With `fading_s` = 0 nothing lasts, but the last noise is recalled."""

    lasting_km2: float
    new_km2: float
    fading_s: float


class Holding(NamedTuple):
    """The log odds of a repeat are the sum of three terms."""

    from_truth: bool  # Whether distance counts from where the report was made, or from the report.
    scale_km: float
    by_distance: np.ndarray  # At `rings_km(scale_km)`.
    by_run: np.ndarray
    by_age: np.ndarray

    def by_time(self, seen: Seen) -> np.ndarray:
        run, age = RUN_EDGES.searchsorted(seen.run), AGE_EDGES_S.searchsorted(seen.age_s)
        return self.by_run[run] + self.by_age[age]


class Noise(NamedTuple):
    lag_s: float  # How much later than the truth a report is stamped.
    blur_km2: float  # Of a position about the nodes that stand for it.
    memory: Memory
    first: Shape  # Of the noise in a trip's first report.
    later: Shape  # Of the surprise in each later one, where its variance is `usual_km2`.
    usual_km2: float
    holding: Holding | None

    def seen_in(self, reports: Trips) -> Seen:
        # Noise that lasts may be drawn anew for each trip, so other trips' reports would mislead.
        reach_s = reports.interval_s if self.memory.fading_s else REACH_S
        return seen_of(reports, lag_s=self.lag_s, reach_s=reach_s, holds=self.holding is not None)


def gaps_s(seen: Seen) -> np.ndarray:
    """The time since the report before. It is infinite at a trip's first."""
    first = np.diff(seen.trip, prepend=-1) > 0
    return np.where(first, np.inf, np.maximum(np.diff(seen.time_s, prepend=0), 0.1))


@kernel(error_model="numpy")
def surprises(
    noise_km: np.ndarray, gap_s: np.ndarray, lasting_km2: float, new_km2: float, fading_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """A Kalman filter: what the past leaves unpredicted, and the lasting part's variance before."""
    left, before = np.empty_like(noise_km), np.empty(len(gap_s))
    x = y = variance = 0.0
    for i in range(len(gap_s)):
        carry = np.exp(-gap_s[i] / fading_s)
        before[i] = carry**2 * variance + (1 - carry**2) * lasting_km2
        left[i, 0], left[i, 1] = noise_km[i, 0] - carry * x, noise_km[i, 1] - carry * y
        gain = before[i] / (before[i] + new_km2)
        x, y = carry * x + gain * left[i, 0], carry * y + gain * left[i, 1]
        variance = (1 - gain) * before[i]
    return left, before


def no_memory(noise_km: np.ndarray) -> Memory:
    squares = np.r_[(noise_km**2).mean(axis=1), LEAST_KM2]
    return Memory(float(np.minimum(squares, np.quantile(squares, 0.995)).mean()), LEAST_KM2, 0.0)


def fit_memory(noise_km: np.ndarray, gap_s: np.ndarray) -> Memory | None:
    """The memory that best predicts each noise from the earlier ones, if any does."""
    plain, later = no_memory(noise_km), np.isfinite(gap_s)
    if later.sum() < 20 or plain.lasting_km2 < 10 * LEAST_KM2:
        return None

    def memory_at(point: np.ndarray) -> Memory:
        share, fading_s = expit(point[0]), np.exp(np.clip(point[1], 0, 20))
        total_km2 = plain.lasting_km2
        return Memory((1 - share) * total_km2, share * total_km2 + LEAST_KM2, fading_s)

    def loss(memory: Memory) -> float:
        """That of planar Laplace surprises at their best scale, which outliers sway little."""
        left, before = surprises(noise_km, gap_s, *memory)
        variance = before[later] + memory.new_km2
        lengths = np.sqrt(((left[later] ** 2).sum(axis=1) + LEAST_KM2) / variance)
        return float(np.log(variance).mean() + 2 * np.log(lengths.mean()))

    starts = [np.array([share, fading]) for share in (-9.0, -3.0, 0.0) for fading in (4, 6, 12)]
    start = min(starts, key=lambda point: loss(memory_at(point)))
    options = {"initial_simplex": start + np.eye(3, 2), "maxfev": 60}
    best = minimize(lambda p: loss(memory_at(p)), start, method="Nelder-Mead", options=options)
    return memory_at(best.x) if best.fun < loss(plain) - LEAST_GAIN else None


def fit_lag_s(pairs: Pairs) -> float:
    """The delay that brings the reports closest to the truth, if it does so clearly."""
    seen = seen_of(pairs.reports, reach_s=0)
    seen = seen.where(~seen.repeats & (np.cumsum(~seen.repeats) < 5000))
    if not len(seen.time_s):
        return 0.0

    def off_km(lag_s: float) -> float:
        noise_km = pairs.noise_km(seen._replace(time_s=seen.time_s - lag_s))
        return float(np.hypot(*(noise_km - noise_km.mean(axis=0)).T).mean())

    coarse = min(np.arange(-120.0, 901, 20), key=off_km)
    lag_s = min(coarse + np.arange(-12.0, 13), key=off_km)
    return float(lag_s) if off_km(lag_s) < 0.98 * off_km(0) else 0.0


def fit_holding(seen: Seen, noise_km: np.ndarray) -> Holding:
    """Logistic regression of a repeat on bins of distance, of reports and of time."""
    repeats, number = seen.repeats, np.arange(len(noise_km))
    opened = np.r_[0, np.maximum.accumulate(np.where(repeats, 0, number))][:-1]
    known = (seen.trip[opened] == seen.trip) & (opened < number) & ~repeats[opened]
    true_km = seen.xy_km - noise_km
    times = RUN_EDGES.searchsorted(seen.run), AGE_EDGES_S.searchsorted(seen.age_s)
    firsts = np.cumsum([0, DISTANCE_BINS, len(RUN_EDGES) + 1, len(AGE_EDGES_S) + 1])
    sign = np.where(repeats[known], 1.0, -1.0)

    def fitted(from_truth: bool) -> tuple[float, Holding]:
        gone_km = (true_km - (true_km[opened] if from_truth else seen.last_km))[known]
        km = np.hypot(*gone_km.T)
        edges_km = np.quantile(np.r_[km, 0], np.arange(1, DISTANCE_BINS) / DISTANCE_BINS)
        bins = np.c_[edges_km.searchsorted(km), times[0][known], times[1][known]] + firsts[:3]
        design = csr_array(
            (np.repeat(sign, 3), bins.ravel(), np.arange(len(km) + 1) * 3), (len(km), firsts[3])
        )
        # Neighbouring bins lean on each other, so an empty one takes the odds beside it.
        steps = np.delete(np.diff(np.eye(firsts[3]), axis=0), firsts[1:3] - 1, axis=0)
        stiffness = np.repeat([2.0, 0.1, 1.0], np.diff(firsts) - 1)
        penalty = steps.T @ (stiffness[:, None] * steps) + 0.01 * np.eye(firsts[3])
        w = np.zeros(firsts[3])
        for _ in range(12):  # Newton's method.
            wrong = expit(-(design @ w))
            curvature = (design.T @ (design * (wrong * (1 - wrong))[:, None])).toarray()
            w += np.linalg.solve(curvature + penalty, design.T @ wrong - penalty @ w)
        by_distance, by_run, by_age = np.split(w, firsts[1:3])
        scale_km = scale_for(gone_km)
        curve = by_distance[edges_km.searchsorted(rings_km(scale_km))]
        loss = float(np.logaddexp(0, -(design @ w)).sum())
        return loss, Holding(from_truth, scale_km, curve, by_run, by_age)

    return min(fitted(False), fitted(True), key=lambda found: found[0])[1]


def fit_noises(
    seen: Seen, noise_km: np.ndarray, lag_s: float, blur_km2: float, rng: np.random.Generator
) -> dict[str, Noise]:
    """The models worth a trial, by name.

    The pairs alone cannot choose among them. Rounded coordinates repeat, and their noise lasts,
    only because the vehicle is slow; a tracker that took that for memory would waste evidence.
    """
    found, repeats = {}, seen.repeats
    stale = repeats[1:] & (np.abs(np.diff(noise_km, axis=0)).sum(axis=1) > STILL_KM)
    for holds in (False, True) if stale.sum() > LEAST_REPEATS * len(repeats) else (False,):
        holding = fit_holding(seen, noise_km) if holds else None
        fresh = ~repeats if holds else np.ones(len(repeats), bool)
        fresh_km, gap_s = noise_km[fresh], gaps_s(seen.where(fresh))
        shape, plain = fit_shape(fresh_km, rng), no_memory(fresh_km)
        usual_km2 = plain.lasting_km2 + plain.new_km2
        noise = Noise(lag_s, blur_km2, plain, shape, shape, usual_km2, holding)
        found["held" if holds else "independent"] = noise
        if memory := fit_memory(fresh_km, gap_s):
            left_km, before_km2 = surprises(fresh_km, gap_s, *memory)
            later = np.isfinite(gap_s)
            variance = before_km2[later] + memory.new_km2
            usual_km2 = float(np.median(variance))
            surprise = fit_shape(left_km[later] * np.sqrt(usual_km2 / variance)[:, None], rng)
            noise = noise._replace(memory=memory, later=surprise, usual_km2=usual_km2)
            found["held and lasting" if holds else "lasting"] = noise
    return found


def stated_noise(rule: Rule, blur_km2: float, rng: np.random.Generator) -> Noise:
    """The model that a mechanism states. A shift is left out, since sliding takes it off."""
    fresh_km = rule.fresh(RULE_DRAWS, rng) * (rule.rho < 1)
    first, plain, holding = fit_shape(fresh_km, rng), no_memory(fresh_km), None
    if rule.repeat is not None:
        rings = rings_km(1.0)
        scale_km = max(2 * rings[np.argmax(rule.repeat(rings) < 0.5)], 0.05)
        odds = logit(np.clip(rule.repeat(rings_km(scale_km)), SURE, 1 - SURE))
        never = np.zeros(len(RUN_EDGES) + 1), np.zeros(len(AGE_EDGES_S) + 1)
        holding = Holding(rule.from_truth, scale_km, odds, *never)
    noise = Noise(0.0, blur_km2, plain, first, first, plain.lasting_km2, holding)
    if rule.renewal is None or not 0 < rule.rho < 1:
        return noise
    added_km = rule.renewal(RULE_DRAWS, rng)
    usual_km2 = float(np.mean(added_km**2))
    memory = Memory(usual_km2 / (1 - rule.rho**2), LEAST_KM2, -RHO_S / np.log(rule.rho))
    return noise._replace(memory=memory, later=fit_shape(added_km, rng), usual_km2=usual_km2)
