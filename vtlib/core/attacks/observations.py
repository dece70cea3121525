"""Observations: the reports that bear on each trip, in the plane and at their own times."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners, take_rows
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.trips import Trips


class Observations(NamedTuple):
    """Each trip's reports, in order of time.

    Attributes
    ----------
    offsets : (n_trips + 1,) int array
        Trip i's reports are the rows from `offsets[i]` up to `offsets[i + 1]`.
    time_s : (n,) float array
    xy_km, previous_km : (n, 2) float arrays
        The report, and the one sent before it or NaN.
    run, age_s : (n,) arrays
        How many reports ago, and how long ago, that previous place was first sent.
    """

    offsets: np.ndarray
    time_s: np.ndarray
    xy_km: np.ndarray
    previous_km: np.ndarray
    run: np.ndarray
    age_s: np.ndarray

    @property
    def trip(self) -> np.ndarray:
        return owners(self.offsets)

    @property
    def repeats(self) -> np.ndarray:
        return (self.xy_km == self.previous_km).all(axis=1)

    @property
    def gaps_s(self) -> np.ndarray:
        """The time since the row before. It is infinite at a trip's first, and never quite 0."""
        first = np.diff(self.trip, prepend=-1) > 0
        return np.where(first, np.inf, np.maximum(np.diff(self.time_s, prepend=0), 0.1))

    def outside_s(self, trips: Trips) -> np.ndarray:
        """How long after its trip each report is: negative before the trip, and 0 during it."""
        trip = self.trip
        return self.time_s - np.clip(self.time_s, trips.start_s[trip], ends_s(trips)[trip])

    def where(self, kept: np.ndarray) -> "Observations":
        """The rows that a mask keeps."""
        counts = np.bincount(self.trip[kept], minlength=len(self.offsets) - 1)
        return Observations(offsets_of(counts), *(column[kept] for column in self[1:]))

    def of_trips(self, trips: np.ndarray) -> "Observations":
        """The rows of these trips, in this order. A trip may be named more than once."""
        offsets, rows = take_rows(self.offsets, trips)
        return Observations(offsets, *(column[rows] for column in self[1:]))

    def less(self, shift_km: np.ndarray) -> "Observations":
        """With each trip's shift, as (n_trips, 2), taken off."""
        by_km = shift_km[self.trip]
        return self._replace(xy_km=self.xy_km - by_km, previous_km=self.previous_km - by_km)


def ends_s(trips: Trips) -> np.ndarray:
    """The time of each trip's last slot."""
    return trips.start_s + (trips.lengths - 1) * trips.interval_s


def plane_tracks(reports: Trips) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each sequence of reports that an attacker can follow: its trips, times and points.

    That is all of a pseudonym's rows or, where reports were made on slots, one trip's.
    """
    if reports.tracks:
        for name in np.unique(reports.vehicle).tolist():
            track = reports.tracks[name]
            xy_km = to_plane_km(reports.roads.centre, track["lat"], track["lon"])
            yield np.flatnonzero(reports.vehicle == name), track["time_s"], xy_km
        return
    time_s, xy_km, sent = reports.time_s, reports.xy_km, reports.sent
    for trip in range(len(reports)):
        first, end = reports.offsets[trip : trip + 2]
        slots = first + np.flatnonzero(sent[first:end])
        yield np.array([trip]), time_s[slots], xy_km[slots]


def last_change(changed: np.ndarray) -> np.ndarray:
    """For each row, the latest row before it that a mask marks, or 0."""
    latest = np.maximum.accumulate(np.where(changed, np.arange(len(changed)), 0))
    return np.r_[0, latest][:-1]


def observations_of(
    reports: Trips,
    *,
    lag_s: float = 0.0,
    margin_s: float = 0.0,
    reach_s: float = np.inf,
    skip_repeats: bool = False,
) -> Observations:
    """The reports made during each trip, and the nearest one before and after it.

    Parameters
    ----------
    reports : Trips
    lag_s : float
        How much later than the truth a report is stamped. It is taken off first.
    margin_s : float
        A report this close to a trip counts as made during it.
    reach_s : float
        No report is taken from further than this before or after a trip.
    skip_repeats : bool
        Whether the nearest reports outside a trip are the nearest that are not repeats.
    """
    rows: dict[int, list[np.ndarray]] = {}
    starts_s, lasts_s = reports.start_s, ends_s(reports)
    for trips, stamp_s, xy_km in plane_tracks(reports):
        time_s, number = stamp_s - lag_s, np.arange(len(stamp_s))
        previous_km = np.r_[[[np.nan, np.nan]], xy_km][:-1]
        changed = (xy_km != previous_km).any(axis=1)
        opened = last_change(changed)
        columns = time_s, xy_km, previous_km, number - opened, time_s - time_s[opened]
        eligible = number[changed] if skip_repeats else number
        eligible_s = time_s[eligible]
        for trip in trips.tolist():
            period_s = starts_s[trip] - margin_s, lasts_s[trip] + margin_s
            first, end = time_s.searchsorted(period_s, "right")
            during = number[max(first - 1, 0) : end]
            first, end = eligible_s.searchsorted(period_s, "right")
            before, after = eligible[max(first - 1, 0) : first], eligible[end : end + 1]
            at = np.unique(np.concatenate([before, during, after]))
            at = at[time_s[at] >= starts_s[trip] - reach_s]
            at = at[time_s[at] <= lasts_s[trip] + reach_s]
            rows[trip] = [column[at] for column in columns]
    ordered = [rows[trip] for trip in range(len(reports))]
    offsets = offsets_of([len(columns[0]) for columns in ordered])
    return Observations(offsets, *map(np.concatenate, zip(*ordered, strict=True)))
