"""A tracker for one model of the noise, and the models that a mechanism's pairs suggest."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from vtlib.core.attacks.inference import Beliefs, beliefs_of, joined
from vtlib.core.cache import stream
from vtlib.core.mechanisms.beam import JUMP, Search
from vtlib.core.mechanisms.likelihood import Rule
from vtlib.core.models.learned import remembered
from vtlib.core.models.mobility import chain_of
from vtlib.core.models.prior import prior_of
from vtlib.core.ragged import offsets_of, owners, take_rows
from vtlib.core.traces.trips import Trips
from vtlib.tracker import lattice
from vtlib.tracker.lattice import Clues, infer
from vtlib.tracker.noise import (
    SURE,
    Noise,
    fit_lag_s,
    fit_noises,
    gaps_s,
    stated_noise,
    surprises,
)
from vtlib.tracker.seen import Pairs, Seen, ends_s, seen_of
from vtlib.tracker.shapes import by_distance, densities, level_of
from vtlib.tracker.slide import Shifts, horizon_s, slide, trip_shifts
from vtlib.tracker.warp import Warp, fit_warp

BEAM, MOST_STATES = 1e-5, 4000
RESTART_NODES = 16
FINE_KM = 0.06
LASTING_S = 600.0  # Noise that fades more slowly may be one shift.
ODDS = np.arange(-14.0, 15)  # The log odds of a repeat that time alone gives, as curves are kept.


class Tracked(NamedTuple):
    beliefs: Beliefs
    # The reports less warp and shift, where that leaves them fine enough for the map matcher.
    fixes: Seen | None


def _roaming_km2(history: Trips, gap_s: np.ndarray) -> np.ndarray:
    """The variance, on each axis, of how far a vehicle drives in so long."""

    def build() -> float:
        trips = history.parts[0].sample(20_000, stream(0, "roaming"))
        hops_km = np.diff(trips.xy_km, axis=0)[trips.step[1:] > 0]
        return float(np.mean(np.r_[hops_km.ravel(), 0.01] ** 2))

    slots = np.abs(gap_s) / history.interval_s
    # Vehicles turn, so over many slots the distance grows more slowly than the time.
    return remembered(history, "roaming", build) * np.minimum(slots**2, slots**1.7)


@dataclass(eq=False)
class Tracker:
    history: Trips
    noise: Noise
    shifts: Shifts | None = None
    warp: Warp | None = None
    live: bool = False

    @cached_property
    def _densities(self) -> np.ndarray:
        shapes = self.noise.first, self.noise.later
        return np.array(
            [densities(shape) for shape in shapes[: 1 + bool(self.noise.memory.fading_s)]]
        )

    @cached_property
    def _repeating(self) -> np.ndarray:
        if (holding := self.noise.holding) is None:
            return np.zeros((0, 0, 0), np.float32)
        curves = np.clip(expit(ODDS[:, None] + holding.by_distance), SURE, 1 - SURE)
        return by_distance(curves, holding.scale_km)

    def _placed(self, trips: Trips, seen: Seen) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each report: the slot that it is judged at, its share of that move, and its blur."""
        trip = seen.trip
        steps = (seen.time_s - trips.start_s[trip]) / trips.interval_s
        step = np.ceil(steps - 0.5 * self.live - 1e-6).clip(0, trips.lengths[trip] - 1)
        past, slot = steps - step, trips.offsets[trip] + step.astype(int)
        # Just after a slot the vehicle probably drove on. Before the first, nothing is known.
        onward = (past > 0) & (step > 0)
        share = 1 + np.where(onward, 0.7 * np.minimum(past, 1), past * (step > 0))
        roaming_km2 = _roaming_km2(self.history, past * trips.interval_s)
        roaming_km2 *= np.where(onward, np.clip(past / 2, 0.5, 1), step == 0)
        # A slot's reports share the error of its nodes, which must not average out.
        inside = np.abs(past) < 1
        shared = np.maximum(np.bincount(slot, inside)[slot], 1)
        return slot, share, self.noise.blur_km2 * shared + roaming_km2

    def clues(self, trips: Trips, seen: Seen, unsure_km2: np.ndarray) -> tuple[Clues, np.ndarray]:
        """The reports as the lattice reads them, and the log of what scaled each trip's likelihood.

        `seen` is free of warp and shift, to within each trip's variance `unsure_km2`.
        """
        noise, holding = self.noise, self.noise.holding
        lasting_km2, new_km2, fading_s = noise.memory
        slot, share, blur_km2 = self._placed(trips, seen)
        blur_km2 += unsure_km2[seen.trip]
        r = np.zeros((len(slot), lattice.COLUMNS))
        r[:, :4] = np.c_[seen.xy_km, share, blur_km2]
        r[:, [lattice.TABLE, lattice.HOLD]] = -1
        fresh = np.ones(len(slot), bool)
        if holding is not None:
            fresh = ~seen.repeats
            curve = np.abs(holding.by_time(seen)[:, None] - ODDS).argmin(axis=1)
            near = seen.time_s <= ends_s(trips)[seen.trip] + trips.interval_s
            near &= seen.time_s >= trips.start_s[seen.trip] - trips.interval_s
            near &= seen.run > 0
            r[near, lattice.HOLD :] = np.c_[curve, seen.last_km - seen.xy_km][near]

        gap_s = gaps_s(seen.where(fresh))
        known_km2 = surprises(np.zeros((len(gap_s), 2)), gap_s, *noise.memory)[1]
        carry = np.exp(-gap_s / fading_s) if fading_s else np.zeros(len(gap_s))
        table = (np.isfinite(gap_s) & bool(fading_s)).astype(int)
        zoom = np.where(table, np.sqrt(noise.usual_km2 / (known_km2 + new_km2)), 1)
        level = level_of(blur_km2[fresh] * zoom**2)
        scale_km = np.array([noise.first.scale_km, noise.later.scale_km])[table] / zoom
        norm = 1 / self._densities.max(axis=(2, 3))[table, level]
        kalman = carry, (1 - carry**2) * lasting_km2, np.full(len(carry), new_km2), known_km2
        r[fresh, lattice.CARRY : lattice.HOLD] = np.c_[
            (*kalman, table, level, zoom, scale_km, norm)
        ]

        from_truth = holding is not None and holding.from_truth
        restart = np.full((trips.n_slots, min(RESTART_NODES, trips.roads.n_nodes)), -1, np.int32)
        restart[slot] = trips.roads.tree.query(seen.xy_km, restart.shape[1])[1]
        clues = Clues(
            offsets_of(np.bincount(slot, minlength=trips.n_slots)),
            r,
            self._densities,
            self._repeating,
            1.0 if holding is None else holding.scale_km,
            float(from_truth),
            lasting_km2 if fading_s or from_truth else 0.0,
            self._guide(trips, seen.where(fresh), slot[fresh], unsure_km2),
            restart,
            np.array(trips.roads.xy_km),
        )
        return clues, np.bincount(seen.trip[fresh], np.log(norm), len(trips))

    def _guide(
        self, trips: Trips, seen: Seen, slot: np.ndarray, unsure_km2: np.ndarray
    ) -> np.ndarray:
        """Through a silence, the beam is spent on the routes that lead toward the next report."""
        guide = np.zeros((trips.n_slots, 3))
        after = slot.searchsorted(np.arange(trips.n_slots), "right")
        led = (after < seen.offsets[trips.owner + 1]) & (not self.live)
        after, (lasting_km2, new_km2, _) = after[led], self.noise.memory
        variance = _roaming_km2(self.history, seen.time_s[after] - trips.time_s[led])
        variance += lasting_km2 + new_km2 + self.noise.blur_km2 + unsure_km2[trips.owner[led]]
        guide[led] = np.c_[seen.xy_km[after], 1 / (6 * variance)]
        return guide

    def _seen(self, reports: Trips) -> Seen:
        noise = self.noise
        if self.shifts and not self.shifts.horizon_s:
            noise = noise._replace(memory=noise.memory._replace(fading_s=np.inf))
        seen = noise.seen_in(reports)
        if self.live:
            seen = seen.where(seen.time_s <= ends_s(reports)[seen.trip] + reports.interval_s / 2)
        return seen

    def track(self, reports: Trips, width: float = 1) -> Tracked:
        """Follow each trip under each of its possible shifts, and mix them by how well they fit."""
        reports = self.warp.undo(reports) if self.warp else reports
        seen, n = self._seen(reports), len(reports)
        trip, shift_km, unsure_km2, odds = np.arange(n), np.zeros((n, 2)), np.zeros(n), np.zeros(n)
        if self.shifts:
            peaks = slide(self.history, self.shifts, reports, seen, self.live)
            trip = np.repeat(trip, [len(found.km) for found in peaks])
            shift_km, unsure_km2, odds = map(np.concatenate, zip(*peaks, strict=True))
        offsets, rows = take_rows(seen.offsets, trip)
        tried, trips = Seen(offsets, *(column[rows] for column in seen[1:])), reports[trip]
        tried = _moved(tried, shift_km[tried.trip])
        clues, scaled = self.clues(trips, tried, unsure_km2)
        search = Search(BEAM / width, int(MOST_STATES * width**0.5), JUMP)
        model = chain_of(self.history), prior_of(self.history)
        parts, evidence = zip(*infer(*model, clues, trips.offsets, self.live, search), strict=True)
        if len(trip) == n:
            return Tracked(joined(parts), self._as_fixes(tried))

        offsets, node, p, _ = joined(parts)
        odds = odds + (np.array(evidence) - scaled) * (not self.live)
        weight = np.exp(odds - np.maximum.reduceat(odds, trip.searchsorted(np.arange(n)))[trip])
        best = np.lexsort((-weight, trip))[trip.searchsorted(np.arange(n))]
        weight /= np.bincount(trip, weight)[trip]
        slot, row = reports.offsets[trip][trips.owner] + trips.step, owners(offsets)
        p *= weight[trips.owner][row]
        kept = p > lattice.NEGLIGIBLE
        beliefs = beliefs_of(
            slot[row[kept]], node[kept], p[kept], sum(parts[i].restarts for i in best)
        )
        seen = _moved(seen, shift_km[best][seen.trip])
        return Tracked(beliefs, self._as_fixes(seen.where(weight[best][seen.trip] > 0.5)))

    def _as_fixes(self, seen: Seen) -> Seen | None:
        if self.live or self.noise.memory.lasting_km2 > FINE_KM**2:
            return None
        return seen if self.noise.holding is None else seen.where(~seen.repeats)


def _moved(seen: Seen, by_km: np.ndarray) -> Seen:
    return seen._replace(xy_km=seen.xy_km - by_km, last_km=seen.last_km - by_km)


def stated_tracker(
    history: Trips, rule: Rule, pairs: Pairs, rng: np.random.Generator, *, live: bool
) -> Tracker:
    """The tracker that is given the rule. The pairs show only how GPS strays from the nodes."""
    seen = seen_of(pairs.reports, reach_s=history.interval_s)
    noise, shifts = stated_noise(rule, pairs.blur_km2(seen), rng), None
    if rule.rho == 1:
        horizon = horizon_s(pairs.reports, trip_shifts(seen, pairs.noise_km(seen)))
        shifts = Shifts(np.hypot(*rule.fresh(1000, rng).T), noise.memory.lasting_km2, horizon)
    return Tracker(history, noise, shifts, live=live)


def fit_trackers(
    history: Trips, pairs: Pairs, rng: np.random.Generator, *, live: bool
) -> dict[str, Tracker]:
    """A tracker for each model that is worth a trial, by name."""
    lag_s = 0.0 if live else fit_lag_s(pairs)  # A live tracker cannot wait for a late report.
    seen = seen_of(pairs.reports, lag_s=lag_s, reach_s=history.interval_s)
    noise_km = pairs.noise_km(seen)
    if warp := fit_warp(seen.xy_km, noise_km, pairs.vehicle[seen.trip]):
        seen = seen_of(warp.undo(pairs.reports), lag_s=lag_s, reach_s=history.interval_s)
        noise_km = pairs.noise_km(seen)
    blur_km2 = pairs.blur_km2(seen)
    noises = fit_noises(seen, noise_km, lag_s, blur_km2, rng)
    found = {name: Tracker(history, noise, None, warp, live) for name, noise in noises.items()}
    if any(noise.memory.fading_s > LASTING_S for noise in noises.values()):
        shifts_km = trip_shifts(seen, noise_km)
        rests = fit_noises(seen, noise_km - shifts_km[seen.trip], lag_s, blur_km2, rng)
        lengths_km = np.hypot(*shifts_km[np.isfinite(shifts_km[:, 0])].T)
        horizon = horizon_s(pairs.reports, shifts_km)
        for rest, name in (("independent", "shifted"), ("held", "shifted and held")):
            if rest in rests and (horizon or not live):
                shifts = Shifts(lengths_km, rests[rest].memory.lasting_km2, horizon)
                found[name] = Tracker(history, rests[rest], shifts, warp, live)
    return found
