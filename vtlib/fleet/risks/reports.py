"""What an attacker is given: every pseudonym's reports, indexed, and a smooth path through them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners, take_rows
from vtlib.core.attacks.kalman import kalman_smooth
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.tracks import TRACK, Tracks

HOUR_S, DAY_S = 3600.0, 86_400.0
APART_S = 1e5  # Stands for the gap after a pseudonym's last report.
TIME_UNIT_S = 30.0  # The Kalman smoother's, which suits its prior on a first velocity.


@dataclass(frozen=True, eq=False)
class ReportIndex:
    """`Tracks` by pseudonym, laid end to end, so that one array operation serves them all.

    Pseudonyms and reports are numbered from 0. Pseudonym p has the reports from `offsets[p]` up
    to `offsets[p + 1]`: one or more, in order of time.
    """

    offsets: np.ndarray  # (pseudonyms + 1,)
    rows: np.ndarray  # (reports,) of the type `TRACK`.
    xy_km: np.ndarray  # (reports, 2), in the plane of the roads.

    @classmethod
    def of(cls, tracks: Tracks, centre: tuple[float, float]) -> "ReportIndex":
        """Index tracks, none of them empty, in the plane around `centre`."""
        # NumPy is slow to concatenate very many structured arrays.
        rows = np.frombuffer(b"".join(track.tobytes() for track in tracks.values()), TRACK)
        offsets = offsets_of([len(track) for track in tracks.values()])
        return cls(offsets, rows, to_plane_km(centre, rows["lat"], rows["lon"]))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def time_s(self) -> np.ndarray:
        return self.rows["time_s"].copy()

    @cached_property
    def pseudonym(self) -> np.ndarray:
        """Each report's pseudonym."""
        return owners(self.offsets)

    @property
    def firsts(self) -> np.ndarray:
        """Each pseudonym's first report."""
        return self.offsets[:-1]

    @cached_property
    def lasts(self) -> np.ndarray:
        """Each pseudonym's last report."""
        return self.offsets[1:] - 1

    @cached_property
    def gap_s(self) -> np.ndarray:
        """From each report to the next under its pseudonym, or `APART_S` after the last."""
        gap_s = np.diff(self.time_s, append=0)
        gap_s[self.lasts] = APART_S
        return gap_s

    @cached_property
    def clock_s(self) -> np.ndarray:
        """Times that rise through all the reports, so that one search serves every pseudonym."""
        return np.cumsum(self.gap_s) - self.gap_s

    def tracks(self, pseudonyms: np.ndarray) -> Tracks:
        """These pseudonyms' reports, each named by its number."""
        return {str(p): self.rows[self.offsets[p] : self.offsets[p + 1]] for p in pseudonyms}

    def only(self, pseudonyms: np.ndarray) -> "ReportIndex":
        """The reports of these pseudonyms, which are numbered anew in this order."""
        offsets, rows = take_rows(self.offsets, pseudonyms)
        return ReportIndex(offsets, self.rows[rows], self.xy_km[rows])

    def step(self, at: np.ndarray, by: int | np.ndarray) -> np.ndarray:
        """The report `by` places on from each of `at`, or the nearest that its pseudonym has."""
        return self._same_pseudonym(at, at + by)

    def later(self, at: np.ndarray, by_s: float) -> np.ndarray:
        """The furthest report within `by_s` of each of `at`. A negative `by_s` looks back."""
        wanted_s = self.clock_s[at] + by_s
        if by_s < 0:
            return self._same_pseudonym(at, self.clock_s.searchsorted(wanted_s))
        return self._same_pseudonym(at, self.clock_s.searchsorted(wanted_s, "right") - 1)

    def before(self, pseudonym: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        """Each pseudonym's last report up to a time, or else its first."""
        first = self.firsts[pseudonym]
        wanted_s = self.clock_s[first] + (time_s - self.time_s[first])
        return self._same_pseudonym(first, self.clock_s.searchsorted(wanted_s, "right") - 1)

    def _same_pseudonym(self, at: np.ndarray, other: np.ndarray) -> np.ndarray:
        pseudonym = self.pseudonym[at]
        return np.clip(other, self.firsts[pseudonym], self.lasts[pseudonym])

    def routes_km(self, n_points: int) -> np.ndarray:
        """Points at even steps through each pseudonym's reports, as (pseudonyms, points, 2)."""
        place = np.linspace(self.firsts, self.lasts, n_points, axis=1)
        return np.stack([np.interp(place, np.arange(len(self)), km) for km in self.xy_km.T], -1)

    def scatter(self, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the reports from `first` to `last`, and their distance from it (RMS)."""
        sums = self._running_sums
        moments = (sums[last + 1] - sums[first]) / (last + 1 - first)[:, None]
        mean_km, mean_square = moments[:, :2], moments[:, 2]
        variance = np.maximum(mean_square - (mean_km**2).sum(axis=1), 0)
        return mean_km, np.sqrt(variance)

    @cached_property
    def _running_sums(self) -> np.ndarray:
        moments = np.c_[self.xy_km, (self.xy_km**2).sum(axis=1)]
        return np.r_[np.zeros((1, 3)), np.cumsum(moments, axis=0)]

    def smoothed(self, process_noise: float) -> tuple[np.ndarray, np.ndarray]:
        """The position (km) and velocity (km/s) at each report, by a Kalman smoother.

        `process_noise` is the acceleration's variance a second, over that of a report's noise.
        """
        time, agility = self.time_s / TIME_UNIT_S, process_noise * TIME_UNIT_S**3
        path_km = kalman_smooth(self.offsets, time, self.xy_km, np.ones(len(self)), agility, 0.0)
        earlier, later = (self.step(np.arange(len(self)), by) for by in (-1, 1))
        between_s = np.maximum(self.time_s[later] - self.time_s[earlier], 1)
        return path_km, (path_km[later] - path_km[earlier]) / between_s[:, None]


def apart_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance between points of the plane, which broadcast."""
    return np.sqrt((a[..., 0] - b[..., 0]) ** 2 + (a[..., 1] - b[..., 1]) ** 2)


def is_weekend(time_s: np.ndarray) -> np.ndarray:
    """Whether each time falls on a Saturday or a Sunday, in UTC."""
    return (time_s // DAY_S + 3) % 7 >= 5  # 1970 began on a Thursday.


def covered(first: np.ndarray, last: np.ndarray, n: int) -> np.ndarray:
    """Which of `n` positions lie in any of the spans from `first` to `last`, both included."""
    opened = np.bincount(first, minlength=n)[:n]
    closed = np.bincount(last + 1, minlength=n)[:n]
    return np.cumsum(opened - closed) > 0
