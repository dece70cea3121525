"""A tracker for one model of the noise, and the models that a mechanism's pairs suggest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import owners
from vtlib.core.attacks.observations import Observations, observations_of
from vtlib.core.attacks.pairs import Timing, TrainingPairs
from vtlib.core.beliefs import Beliefs, beliefs_of, joined
from vtlib.core.inference.beam import Search
from vtlib.core.mechanisms.likelihood import Rule
from vtlib.core.models.mobility import chain_of
from vtlib.core.models.prior import prior_of
from vtlib.core.traces.stops import STOP_S
from vtlib.core.traces.trips import Trips
from vtlib.tracker.bias import BiasField, fit_bias
from vtlib.tracker.emissions import move_emissions
from vtlib.tracker.lattice import NEGLIGIBLE, infer
from vtlib.tracker.noise import NoiseModel, fit_noise_models, stated_noise_model
from vtlib.tracker.shift_search import ShiftPrior, fit_horizon_s, search_shifts, trip_shifts

SEARCH = Search(beam=1e-5, fold=True)
FINE_KM = 0.06  # Reports with less noise than this are worth giving to the map matcher.
LASTING_S = 600.0  # Noise that fades more slowly may be one shift.
SHIFT_DRAWS = 1000


class Tracked(NamedTuple):
    """What a tracker finds."""

    beliefs: Beliefs
    # The reports less bias and shift, where that leaves them fine enough for the map matcher.
    fixes: Observations | None


@dataclass(eq=False)
class Tracker:
    """Follows reports along history's roads, under one model of their noise.

    Attributes
    ----------
    history : Trips
    noise : NoiseModel
        What is left once the next three are taken off.
    lag_s : float
        How much later than the truth a report is stamped.
    bias : BiasField or None
    shifts : ShiftPrior or None
    live : bool
        Whether a slot may use only the reports up to half a slot after it.
    """

    history: Trips
    noise: NoiseModel
    lag_s: float = 0.0
    bias: BiasField | None = None
    shifts: ShiftPrior | None = None
    live: bool = False

    def track(self, reports: Trips, width: float = 1) -> Tracked:
        """Follow the trips, with a beam that is `width` times as wide as usual."""
        if self.bias:
            reports = self.bias.removed_from(reports)
        observed = self._observations(reports)
        if self.shifts:
            return self._under_shifts(self.shifts, reports, observed, width)
        parts, _ = self._infer(reports, observed, np.zeros(len(reports)), width)
        return Tracked(joined(parts), self._as_fixes(observed))

    def _observations(self, reports: Trips) -> Observations:
        half_slot_s = reports.interval_s / 2
        observed = observations_of(
            reports,
            lag_s=max(self.lag_s, -half_slot_s) if self.live else self.lag_s,
            margin_s=STOP_S,  # A vehicle goes on sending for a while where it has parked.
            reach_s=max(self._reach_s, reports.interval_s),
            skip_repeats=self.noise.holding is not None,
        )
        if self.live:
            return observed.where(observed.outside_s(reports) <= half_slot_s)
        return observed

    @property
    def _reach_s(self) -> float:
        """Noise that lasts long may be drawn anew for each trip, so other trips would mislead."""
        if self.shifts:
            return self.shifts.horizon_s
        return 0.0 if self.noise.memory.fading_s > LASTING_S else np.inf

    def _infer(
        self, trips: Trips, observed: Observations, unsure_km2: np.ndarray, width: float
    ) -> tuple[tuple[Beliefs, ...], np.ndarray]:
        """Each trip's beliefs, and the log likelihood of its reports."""
        emissions, log_scale = move_emissions(
            self.history, self.noise, trips, observed, unsure_km2, live=self.live
        )
        chain, prior = chain_of(self.history), prior_of(self.history)
        found = infer(chain, prior, emissions, trips.offsets, self.live, SEARCH.widened(width))
        parts, log_likelihood = zip(*found, strict=True)
        return parts, np.array(log_likelihood) - log_scale

    def _under_shifts(
        self, shifts: ShiftPrior, reports: Trips, observed: Observations, width: float
    ) -> Tracked:
        """Follow a copy of each trip under each of its possible shifts, and mix the beliefs."""
        candidates = search_shifts(self.history, shifts, reports, observed, self.live)
        n_copies = [len(found.km) for found in candidates]
        trip = np.repeat(np.arange(len(reports)), n_copies)  # One a copy, as are the next three.
        shift_km, unsure_km2, log_odds = map(np.concatenate, zip(*candidates, strict=True))
        copies, shifted = reports[trip], observed.of_trips(trip).less(shift_km)
        parts, log_likelihood = self._infer(copies, shifted, unsure_km2, width)
        if not self.live:
            log_odds = log_odds + log_likelihood

        best = np.lexsort((-log_odds, trip))[trip.searchsorted(np.arange(len(reports)))]
        weight = np.exp(log_odds - log_odds[best][trip])
        weight /= np.bincount(trip, weight)[trip]
        offsets, node, probability, _ = joined(parts)
        copy_slot = owners(offsets)
        slot = (reports.offsets[trip][copies.owner] + copies.step)[copy_slot]
        probability *= weight[copies.owner][copy_slot]
        kept = probability > NEGLIGIBLE
        restarts = sum(parts[copy].restarts for copy in best)
        beliefs = beliefs_of(slot[kept], node[kept], probability[kept], restarts)

        settled = weight[best] > 0.5
        fixes = observed.less(shift_km[best]).where(settled[observed.trip])
        return Tracked(beliefs, self._as_fixes(fixes))

    def _as_fixes(self, observed: Observations) -> Observations | None:
        if self.live or self.noise.memory.lasting_km2 > FINE_KM**2:
            return None
        return observed if self.noise.holding is None else observed.where(~observed.repeats)


def _to_learn_from(reports: Trips, timing: Timing) -> Observations:
    return observations_of(reports, lag_s=timing.lag_s, reach_s=reports.interval_s)


def stated_tracker(
    history: Trips, rule: Rule, pairs: TrainingPairs, rng: np.random.Generator, *, live: bool
) -> Tracker:
    """The tracker that is given the rule. The pairs show the timing, and how far GPS strays."""
    timing = pairs.clock_timing()
    noise = stated_noise_model(rule, pairs.blur(timing), rng)
    shifts = None
    if rule.rho == 1:
        observed = _to_learn_from(pairs.reports, timing)
        shifts_km = trip_shifts(observed, pairs.noise_km(observed, timing))
        lengths_km = np.hypot(*rule.fresh(SHIFT_DRAWS, rng).T)
        horizon_s = fit_horizon_s(pairs.reports, shifts_km)
        shifts = ShiftPrior(lengths_km, noise.memory.lasting_km2, horizon_s)
    return Tracker(history, noise, timing.lag_s, shifts=shifts, live=live)


def fit_trackers(
    history: Trips, pairs: TrainingPairs, rng: np.random.Generator, *, live: bool
) -> dict[str, Tracker]:
    """A tracker for each model that is worth a trial, by name."""
    # A live tracker cannot wait for a late report.
    timing = pairs.clock_timing() if live else pairs.fit_timing()
    observed = _to_learn_from(pairs.reports, timing)
    noise_km = pairs.noise_km(observed, timing)
    if bias := fit_bias(observed.xy_km, noise_km, pairs.vehicle[observed.trip]):
        observed = _to_learn_from(bias.removed_from(pairs.reports), timing)
        noise_km = pairs.noise_km(observed, timing)
    blur = pairs.blur(timing)
    models = fit_noise_models(observed, noise_km, blur, rng)

    def tracker(noise: NoiseModel, shifts: ShiftPrior | None = None) -> Tracker:
        return Tracker(history, noise, timing.lag_s, bias, shifts, live)

    found = {name: tracker(noise) for name, noise in models.items()}
    if all(noise.memory.fading_s <= LASTING_S for noise in models.values()):
        return found
    shifts_km = trip_shifts(observed, noise_km)
    rests = fit_noise_models(observed, noise_km - shifts_km[observed.trip], blur, rng)
    lengths_km = np.hypot(*shifts_km[np.isfinite(shifts_km[:, 0])].T)
    horizon_s = fit_horizon_s(pairs.reports, shifts_km)
    for rest, name in (("independent", "shifted"), ("held", "shifted and held")):
        if rest in rests and (horizon_s or not live):
            shifts = ShiftPrior(lengths_km, rests[rest].memory.lasting_km2, horizon_s)
            found[name] = tracker(rests[rest], shifts)
    return found
