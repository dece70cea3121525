"""The reports that bear on each trip, at their own times; for history, the truth beside them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vtlib.core.ragged import offsets_of, owners
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.trips import Trips

REACH_S = 900.0  # A report longer than this before or after a trip says little about it.


class Seen(NamedTuple):
    """Trip i's reports are the rows from `offsets[i]` up to `offsets[i + 1]`, in order of time."""

    offsets: np.ndarray
    time_s: np.ndarray
    xy_km: np.ndarray
    last_km: np.ndarray  # The report before it, or NaN.
    run: np.ndarray  # How many reports ago the reported place last changed, not counting this one.
    age_s: np.ndarray  # And how long ago.

    @property
    def trip(self) -> np.ndarray:
        return owners(self.offsets)

    @property
    def repeats(self) -> np.ndarray:
        return (self.xy_km == self.last_km).all(axis=1)

    def where(self, kept: np.ndarray) -> "Seen":
        counts = np.bincount(self.trip[kept], minlength=len(self.offsets) - 1)
        return Seen(offsets_of(counts), *(column[kept] for column in self[1:]))


def tracks_of(reports: Trips) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each run of reports that can be followed: its trips, its times and its points."""
    if not reports.tracks:
        time_s, xy_km, sent = reports.time_s, reports.xy_km, reports.sent
        for trip, (first, end) in enumerate(
            zip(reports.offsets, reports.offsets[1:], strict=False)
        ):
            slots = first + np.flatnonzero(sent[first:end])
            yield np.array([trip]), time_s[slots], xy_km[slots]
        return
    for name in np.unique(reports.vehicle).tolist():
        track = reports.tracks[name]
        xy_km = to_plane_km(reports.roads.centre, track["lat"], track["lon"])
        yield np.flatnonzero(reports.vehicle == name), track["time_s"], xy_km


def ends_s(trips: Trips) -> np.ndarray:
    return trips.start_s + (trips.lengths - 1) * trips.interval_s


def seen_of(
    reports: Trips, *, lag_s: float = 0.0, reach_s: float = REACH_S, holds: bool = False
) -> Seen:
    """The reports made during each trip, and the nearest within `reach_s` before and after it.

    If the mechanism `holds` its report, those two are the nearest that are not repeats.
    """
    rows: dict[int, tuple[np.ndarray, ...]] = {}
    starts_s, lasts_s = reports.start_s, ends_s(reports)
    for trips, time_s, xy_km in tracks_of(reports):
        time_s, number = time_s - lag_s, np.arange(len(time_s))
        last_km = np.r_[[[np.nan, np.nan]], xy_km][:-1]
        changed = (xy_km != last_km).any(axis=1)
        opened = np.r_[0, np.maximum.accumulate(np.where(changed, number, 0))][:-1]
        columns = time_s, xy_km, last_km, number - opened, time_s - time_s[opened]
        fresh = number[changed] if holds else number
        fresh_s = time_s[fresh]
        for trip in trips.tolist():
            start_s, last_s = starts_s[trip], lasts_s[trip]
            a, b = fresh_s.searchsorted([start_s, last_s], "right")
            before, after = fresh[max(a - 1, 0) : a], fresh[b : b + 1]
            first, end = time_s.searchsorted([start_s, last_s], "right")
            at = np.r_[before, max(first - 1, 0) : end, after]
            at = np.unique(at[(time_s[at] >= start_s - reach_s) & (time_s[at] <= last_s + reach_s)])
            rows[trip] = tuple(column[at] for column in columns)
    ordered = [rows[trip] for trip in range(len(reports))]
    offsets = offsets_of([len(row[0]) for row in ordered])
    return Seen(offsets, *map(np.concatenate, zip(*ordered, strict=True)))


class Paths:
    """Where some vehicles were at any time, by straight lines between known points."""

    def __init__(self, offsets: np.ndarray, time_s: np.ndarray, xy_km: np.ndarray) -> None:
        self._first_s, self._last_s = time_s[offsets[:-1]], time_s[offsets[1:] - 1]
        # One clock that rises through all paths lets a single interpolation serve them.
        self._begins_s = np.r_[0, np.cumsum(self._last_s - self._first_s + 1)]
        self._clock_s, self._xy_km = self._on_clock(owners(offsets), time_s), xy_km

    def _on_clock(self, path: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        first_s = self._first_s[path]
        return self._begins_s[path] + (np.clip(time_s, first_s, self._last_s[path]) - first_s)

    def at(self, path: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        clock_s = self._on_clock(path, time_s)
        return np.transpose([np.interp(clock_s, self._clock_s, x) for x in self._xy_km.T])


class Pairs:
    """Trips of history and their reports."""

    def __init__(self, truth: Trips, reports: Trips) -> None:
        self.reports = reports
        self._trip = self._source = truth.owner[reports.offsets[:-1]]
        self.vehicle = truth.vehicle[self._trip]  # One for each trip of the reports.
        self._nodes = Paths(truth.offsets, truth.time_s, truth.roads.xy_km[truth.node])
        if reports.tracks:
            truth = truth.with_tracks()
            names, self._source = np.unique(truth.vehicle[self._trip], return_inverse=True)
            tracks = [truth.tracks[name] for name in names.tolist()]
            fixes = np.concatenate(tracks)
            xy_km = to_plane_km(truth.roads.centre, fixes["lat"], fixes["lon"])
            self._inputs = Paths(offsets_of(list(map(len, tracks))), fixes["time_s"], xy_km)
        elif reports.placed_km is not None:
            self._inputs = Paths(truth.offsets, truth.time_s, truth.xy_km)
        else:
            self._inputs = self._nodes

    def noise_km(self, seen: Seen) -> np.ndarray:
        """Each report less the position that the mechanism was given."""
        return seen.xy_km - self._inputs.at(self._source[seen.trip], seen.time_s)

    def blur_km2(self, seen: Seen) -> float:
        """The variance, on each axis, of that position about the line between its slots' nodes."""
        trip, reports = seen.trip, self.reports
        inside = (seen.time_s >= reports.start_s[trip]) & (seen.time_s <= ends_s(reports)[trip])
        off_km = seen.xy_km - self.noise_km(seen) - self._nodes.at(self._trip[trip], seen.time_s)
        squares = np.r_[(off_km[inside] ** 2).mean(axis=1), 0]
        return float(np.minimum(squares, np.quantile(squares, 0.95)).mean())
