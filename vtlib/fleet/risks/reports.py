"""What an attacker is given: every pseudonym's reports, indexed, and a smooth path through them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.compiled import kernel
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.tracks import TRACK, Tracks

APART_S = 1e5  # Stands for the gap after a pseudonym's last report.
FIRST_SPEED_S = 300  # A path's first velocity is as unsure as after this long unobserved.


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

    def step(self, at: np.ndarray, by: int) -> np.ndarray:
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
        state = _smoothed(self.gap_s, self.xy_km, process_noise)
        return state[:, 0], state[:, 1]


def apart_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance between points of the plane, which broadcast."""
    return np.sqrt((a[..., 0] - b[..., 0]) ** 2 + (a[..., 1] - b[..., 1]) ** 2)


def covered(first: np.ndarray, last: np.ndarray, n: int) -> np.ndarray:
    """Which of `n` positions lie in any of the spans from `first` to `last`, both included."""
    opened = np.bincount(first, minlength=n)[:n]
    closed = np.bincount(last + 1, minlength=n)[:n]
    return np.cumsum(opened - closed) > 0


@kernel(error_model="numpy")
def _smoothed(gap_s: np.ndarray, xy_km: np.ndarray, q: float) -> np.ndarray:
    """Rauch, Tung and Striebel's smoother at constant velocity, for reports of variance 1.

    The state is (report, position or velocity, axis). Both axes share one covariance, which is
    kept as in `_predicted`.
    """
    n = len(gap_s)
    state, cov = np.zeros((n, 2, 2)), np.empty((n, 3))
    for i in range(n):  # The Kalman filter.
        if i == 0 or gap_s[i - 1] >= APART_S:
            state[i, 0, 0], state[i, 0, 1] = xy_km[i, 0], xy_km[i, 1]
            cov[i, 0], cov[i, 1], cov[i, 2] = 1.0, 0.0, FIRST_SPEED_S * q
            continue
        dt = gap_s[i - 1]
        a, b, c = _predicted(cov[i - 1, 0], cov[i - 1, 1], cov[i - 1, 2], dt, q)
        for axis in range(2):
            ahead = state[i - 1, 0, axis] + dt * state[i - 1, 1, axis]
            innovation = (xy_km[i, axis] - ahead) / (a + 1)
            state[i, 0, axis] = ahead + a * innovation
            state[i, 1, axis] = state[i - 1, 1, axis] + b * innovation
        cov[i, 0], cov[i, 1], cov[i, 2] = a / (a + 1), b / (a + 1), c - b * b / (a + 1)
    for i in range(n - 2, -1, -1):  # Backwards, each state learns from the next.
        dt = gap_s[i]
        if dt >= APART_S:
            continue
        a, b, c = _predicted(cov[i, 0], cov[i, 1], cov[i, 2], dt, q)
        determinant = a * c - b * b
        for axis in range(2):
            further = state[i + 1, 0, axis] - state[i, 0, axis] - dt * state[i, 1, axis]
            faster = state[i + 1, 1, axis] - state[i, 1, axis]
            u = (c * further - b * faster) / determinant
            v = (a * faster - b * further) / determinant + dt * u
            state[i, 0, axis] += cov[i, 0] * u + cov[i, 1] * v
            state[i, 1, axis] += cov[i, 1] * u + cov[i, 2] * v
    return state


@kernel()
def _predicted(a: float, b: float, c: float, dt: float, q: float) -> tuple[float, float, float]:
    """The variance of position, its covariance with velocity, and velocity's, after `dt`."""
    return a + 2 * dt * b + dt * dt * c + q * dt**3 / 3, b + dt * c + q * dt**2 / 2, c + q * dt
