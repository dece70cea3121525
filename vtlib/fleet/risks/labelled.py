"""Reports beside the truth behind them: an attack's training set, or the key to its marking."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vtlib.algorithms.ragged import groups
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.tracks import PARKED, Tracks, nearest_in_time
from vtlib.core.traces.trips import Trips
from vtlib.fleet.released import Released
from vtlib.fleet.risks.events import STOP, events_of, homes_of
from vtlib.fleet.risks.reports import ReportIndex, apart_km
from vtlib.fleet.risks.tours import with_returns

PROCESS_NOISES = 10.0 ** np.r_[-8:-2.9:0.8, 0]  # From heavy smoothing to none.
TUNING_REPORTS = 20_000
SHIFTS_S = np.arange(-1800.0, 1801, 10)  # That are tried on a pseudonym's times.
SHIFT_PSEUDONYMS, SHIFT_REPORTS = 200, 6  # Enough to tell whether times are shifted, and how far.
LEAST_SHIFT_S = 30.0
LONGEST_STEP_S = 300.0  # No report stands for more driving than this, beyond a pseudonym's ends.


@dataclass(frozen=True, eq=False)
class LabelledReports:
    """What a mechanism sent for some vehicles, with their true tracks and whose each pseudonym is.

    Attacks are fitted on those of history's vehicles. Of the targets', they get `reports` alone.
    Vehicles are numbered by their place in `names` and `tracks`.
    """

    reports: ReportIndex
    vehicle: np.ndarray  # (pseudonyms,)
    tracks: list[np.ndarray]
    centre: tuple[float, float]  # Of the plane.
    names: list[str]

    @classmethod
    def of(
        cls, mechanism: Mechanism, like: Trips, tracks: Tracks, rng: np.random.Generator
    ) -> "LabelledReports":
        """Run a fitted mechanism on these real fixes, which may be parts of longer tracks."""
        reports, key = mechanism._release(replace(like, tracks=tracks), rng)
        sent, centre = reports.tracks, like.roads.centre
        for rows in sent.values():  # An attacker knows how late or early the stamps usually are.
            rows["time_s"] -= mechanism._lag_s
        if isinstance(mechanism, Released):  # A file gives all its rows, whatever is asked.
            sent = {
                pseudonym: _during(sent[pseudonym], tracks[key[pseudonym]]) for pseudonym in sent
            }
        sent = {pseudonym: rows for pseudonym, rows in sent.items() if len(rows)}
        number = {name: i for i, name in enumerate(tracks)}
        vehicle = np.array([number[key[pseudonym]] for pseudonym in sent], int)
        index = ReportIndex.of(with_returns(mechanism, sent), centre)
        return cls(index, vehicle, list(tracks.values()), centre, list(tracks))

    @cached_property
    def shift_s(self) -> np.ndarray:
        """How much later than the truth each pseudonym's reports are stamped, if that varies.

        It is the shift that lays them best on the true track. Noise can mimic one, so shifts count
        only if they also halve the error of reports that they were not fitted to.
        """
        firsts, lasts = self.reports.firsts, self.reports.lasts
        at = np.linspace(firsts, lasts, SHIFT_REPORTS, axis=1).round().astype(int)

        def errors_km(pseudonyms: np.ndarray) -> np.ndarray:
            """As (pseudonyms, shifts, reports)."""
            found = np.empty((len(pseudonyms), len(SHIFTS_S), SHIFT_REPORTS), np.float32)
            for vehicle, own in groups(self.vehicle[pseudonyms]):
                reports = at[pseudonyms[own], None]
                true_km = self.true_km(vehicle, self.reports.time_s[reports] - SHIFTS_S[:, None])
                found[own] = apart_km(true_km, self.reports.xy_km[reports])
            return found

        shift_s, tried = np.zeros(len(at)), np.flatnonzero(lasts > firsts)[:SHIFT_PSEUDONYMS]
        if not len(tried):
            return shift_s
        error_km = errors_km(tried)
        best = error_km[..., :-1].sum(axis=2).argmin(axis=1)
        left_km = error_km[np.arange(len(best)), best, -1].mean()
        is_large = np.median(np.abs(SHIFTS_S[best])) >= LEAST_SHIFT_S
        if is_large and left_km < error_km[:, SHIFTS_S == 0, -1].mean() / 2:
            for _, own in groups(self.vehicle):
                shift_s[own] = SHIFTS_S[errors_km(own).sum(axis=2).argmin(axis=1)]
        return shift_s

    @cached_property
    def true_s(self) -> np.ndarray:
        """When each report was really made."""
        return self.reports.time_s - self.shift_s[self.reports.pseudonym]

    @cached_property
    def reports_of(self) -> dict[int, np.ndarray]:
        """Each vehicle's reports in order of time, under whatever pseudonyms. Some have none."""
        time_s = self.true_s
        return {
            vehicle: own[np.argsort(time_s[own], kind="stable")]
            for vehicle, own in groups(self.vehicle[self.reports.pseudonym])
        }

    def true_span_s(self, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """When each segment of the reports really began and ended."""
        shift_s = self.shift_s[self.reports.pseudonym[segments["first"]]]
        return segments["from_s"] - shift_s, segments["to_s"] - shift_s

    def sender_of(self, report: np.ndarray) -> np.ndarray:
        """The vehicle that sent each of these reports."""
        return self.vehicle[self.reports.pseudonym[report]]

    @cached_property
    def events(self) -> np.ndarray:
        """Every true trip's start and end, and every true stop."""
        return events_of(self.tracks, self.centre)

    @cached_property
    def homes_km(self) -> dict[int, np.ndarray]:
        """The true home of each vehicle that has one."""
        return homes_of(self.tracks, self.centre)

    def true_km(self, vehicle: int, time_s: np.ndarray) -> np.ndarray:
        """Where a vehicle was, on a straight line between its fixes."""
        track = self.tracks[vehicle]
        xy_km = to_plane_km(self.centre, track["lat"], track["lon"])
        return np.stack([np.interp(time_s, track["time_s"], km) for km in xy_km.T], axis=-1)

    def odometer_km(self, vehicle: int) -> np.ndarray:
        """How far a vehicle had driven at each of its fixes."""
        track = self.tracks[vehicle]
        xy_km = to_plane_km(self.centre, track["lat"], track["lon"])
        return np.r_[0, np.cumsum(apart_km(xy_km[1:], xy_km[:-1]) * _on_a_trip(track))]

    @cached_property
    def driven_km(self) -> np.ndarray:
        """The true driving under each pseudonym: from its first report to its last, and a step."""
        driven_km, pseudonym = np.zeros(len(self.reports)), self.reports.pseudonym
        for vehicle, own in self.reports_of.items():
            time_s = self.true_s[own]
            gap_s = np.diff(time_s)
            step_s = min(np.median(gap_s), LONGEST_STEP_S) if len(gap_s) else 0
            share_s = np.where(np.diff(pseudonym[own]), np.minimum(gap_s, step_s), gap_s) / 2
            spans_s = time_s - np.r_[0, share_s], time_s + np.r_[share_s, 0]
            km = np.interp(spans_s, self.tracks[vehicle]["time_s"], self.odometer_km(vehicle))
            driven_km[own] = km[1] - km[0]
        return np.bincount(pseudonym, driven_km)

    def truth_at(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a mask of reports: the true position at each, and which were sent on a trip."""
        true_km = np.zeros_like(self.reports.xy_km)
        driving = np.zeros(len(self.reports), bool)
        for vehicle, own in self.reports_of.items():
            track, own = self.tracks[vehicle], own[wanted[own]]
            time_s = self.true_s[own]
            true_km[own] = self.true_km(vehicle, time_s)
            driving[own] = track["trip"][nearest_in_time(track["time_s"], time_s)] != PARKED
        return true_km, driving

    def stopped(self, vehicle: int, from_s: np.ndarray, to_s: np.ndarray) -> np.ndarray:
        """Whether each span of time overlaps a true stop of the vehicle."""
        stops = self.events[(self.events["vehicle"] == vehicle) & (self.events["kind"] == STOP)]
        n_begun = np.searchsorted(stops["from_s"], to_s)
        n_over = np.searchsorted(stops["to_s"], from_s, "right")
        return n_begun > n_over

    def sightings(
        self, vehicle: int, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Times and places at random moments of a vehicle's driving. Empty if it did not drive.

        They fall between fixes, or a report's very time would give the vehicle away.
        """
        time_s = self.tracks[vehicle]["time_s"]
        driving_s = np.diff(time_s) * _on_a_trip(self.tracks[vehicle])
        if not driving_s.any():
            return np.empty(0), np.empty((0, 2))
        fix = rng.choice(len(driving_s), count, p=driving_s / driving_s.sum())
        moments_s = time_s[fix] + rng.random(count) * driving_s[fix]
        return moments_s, self.true_km(vehicle, moments_s)

    def swapped(self, rng: np.random.Generator) -> ReportIndex:
        """The same pseudonyms and times, each at the positions of a run of another's reports."""
        order = np.concatenate([np.empty(0, int), *self.reports_of.values()])
        further = (rng.uniform(0.25, 0.75, len(self.vehicle)) * len(order)).astype(int)
        source = (np.arange(len(order)) + further[self.reports.pseudonym[order]]) % len(order)
        xy_km = np.empty_like(self.reports.xy_km)
        xy_km[order] = self.reports.xy_km[order[source]]
        return replace(self.reports, xy_km=xy_km)

    def successors(self) -> np.ndarray:
        """For each pseudonym, the next that its vehicle took, or -1."""
        order = np.lexsort((self.true_s[self.reports.firsts], self.vehicle))
        same_vehicle = np.diff(self.vehicle[order]) == 0
        following = np.full(len(order), -1)
        following[order[:-1][same_vehicle]] = order[1:][same_vehicle]
        return following

    @cached_property
    def process_noise(self) -> float:
        """That which brings the smoothed reports nearest to the truth; of equals, the largest."""
        every = len(self.reports) // TUNING_REPORTS + 1
        true_km, driving = self.truth_at(np.arange(len(self.reports)) % every == 0)

        def error_km(process_noise: float) -> float:
            path_km, _ = self.reports.smoothed(process_noise)
            return float(apart_km(path_km[driving], true_km[driving]).sum())

        return float(min(PROCESS_NOISES[::-1], key=error_km))


def _on_a_trip(track: np.ndarray) -> np.ndarray:
    """Which steps from one fix to the next lie within a trip."""
    return (np.diff(track["trip"]) == 0) & (track["trip"][1:] != PARKED)


def _during(rows: np.ndarray, track: np.ndarray) -> np.ndarray:
    """A file's rows in the period of this track."""
    first, end = np.searchsorted(rows["time_s"], track["time_s"][[0, -1]] + [-1, 1])
    return rows[first:end]
