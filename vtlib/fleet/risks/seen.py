"""Reports as flat arrays in the plane of the roads, and a smooth path through them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.ragged import offsets_of, owners
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.reports import Reports
from vtlib.core.traces.tracks import TRACK, Tracks

APART_S = 1e5  # On the `clock`, between one pseudonym and the next.


@dataclass(frozen=True, eq=False)
class Seen:
    """Pseudonym p's reports are `offsets[p]` up to `offsets[p + 1]`: one or more, in order."""

    offsets: np.ndarray
    rows: np.ndarray  # Of the type `TRACK`.
    xy_km: np.ndarray

    @classmethod
    def of(cls, reports: Reports, centre: tuple[float, float]) -> "Seen":
        tracks = list(reports.tracks.values())
        rows = np.frombuffer(b"".join(track.tobytes() for track in tracks), TRACK)
        xy_km = to_plane_km(centre, rows["lat"], rows["lon"])
        return cls(offsets_of([len(track) for track in tracks]), rows, xy_km)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def time_s(self) -> np.ndarray:
        return self.rows["time_s"].copy()

    @cached_property
    def owner(self) -> np.ndarray:
        return owners(self.offsets)

    @property
    def opens(self) -> np.ndarray:
        """Each pseudonym's first report."""
        return self.offsets[:-1]

    @cached_property
    def closes(self) -> np.ndarray:
        """Each pseudonym's last report."""
        return self.offsets[1:] - 1

    @cached_property
    def gap_s(self) -> np.ndarray:
        """From each report to the next under its pseudonym, or `APART_S` after the last."""
        gap_s = np.diff(self.time_s, append=0)
        gap_s[self.closes] = APART_S
        return gap_s

    @cached_property
    def clock(self) -> np.ndarray:
        """Times that rise through all the reports, so that one search serves every pseudonym."""
        return np.cumsum(self.gap_s) - self.gap_s

    def tracks(self, pseudonyms: np.ndarray) -> Tracks:
        """These pseudonyms' reports, each named by its number."""
        return {str(p): self.rows[self.offsets[p] : self.offsets[p + 1]] for p in pseudonyms}

    def step(self, at: np.ndarray, by: int) -> np.ndarray:
        """The report `by` places on from each of `at`, or the nearest that its pseudonym has."""
        return self._within(at, at + by)

    def later(self, at: np.ndarray, by_s: float) -> np.ndarray:
        """The furthest report within `by_s` of each of `at`, which may be negative."""
        if by_s < 0:
            return self._within(at, np.searchsorted(self.clock, self.clock[at] + by_s))
        return self._within(at, np.searchsorted(self.clock, self.clock[at] + by_s, "right") - 1)

    def before(self, pseudonym: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        """Each pseudonym's last report up to a time, or else its first."""
        first = self.opens[pseudonym]
        wanted = self.clock[first] + (time_s - self.time_s[first])
        return self._within(first, np.searchsorted(self.clock, wanted, "right") - 1)

    def _within(self, at: np.ndarray, other: np.ndarray) -> np.ndarray:
        owner = self.owner[at]
        return np.clip(other, self.opens[owner], self.closes[owner])

    def path(self, agility: float) -> np.ndarray:
        """Each report's position and velocity, as (reports, 2, 2), by a Kalman smoother.

        `agility` is the acceleration's variance a second, over that of a report's noise.
        """
        return _smoothed(self.gap_s, self.xy_km, agility)


def apart_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance between points of the plane, which broadcast."""
    return np.sqrt((a[..., 0] - b[..., 0]) ** 2 + (a[..., 1] - b[..., 1]) ** 2)


@kernel(error_model="numpy")
def _smoothed(gap_s: np.ndarray, xy_km: np.ndarray, q: float) -> np.ndarray:
    """Rauch, Tung and Striebel's smoother at constant velocity. Both axes share a covariance."""
    n = len(gap_s)
    state, cov = np.zeros((n, 2, 2)), np.empty((n, 3))
    for i in range(n):
        if i == 0 or gap_s[i - 1] >= APART_S:
            state[i, 0, 0], state[i, 0, 1] = xy_km[i, 0], xy_km[i, 1]
            cov[i, 0], cov[i, 1], cov[i, 2] = 1.0, 0.0, 300 * q
            continue
        dt = gap_s[i - 1]
        a, b, c = _predicted(cov[i - 1, 0], cov[i - 1, 1], cov[i - 1, 2], dt, q)
        for axis in range(2):
            ahead = state[i - 1, 0, axis] + dt * state[i - 1, 1, axis]
            surprise = (xy_km[i, axis] - ahead) / (a + 1)
            state[i, 0, axis] = ahead + a * surprise
            state[i, 1, axis] = state[i - 1, 1, axis] + b * surprise
        cov[i, 0], cov[i, 1], cov[i, 2] = a / (a + 1), b / (a + 1), c - b * b / (a + 1)
    for i in range(n - 2, -1, -1):
        dt = gap_s[i]
        if dt >= APART_S:
            continue
        a, b, c = _predicted(cov[i, 0], cov[i, 1], cov[i, 2], dt, q)
        for axis in range(2):
            off = state[i + 1, 0, axis] - state[i, 0, axis] - dt * state[i, 1, axis]
            faster = state[i + 1, 1, axis] - state[i, 1, axis]
            u = (c * off - b * faster) / (a * c - b * b)
            v = (a * faster - b * off) / (a * c - b * b) + dt * u
            state[i, 0, axis] += cov[i, 0] * u + cov[i, 1] * v
            state[i, 1, axis] += cov[i, 1] * u + cov[i, 2] * v
    return state


@kernel()
def _predicted(a: float, b: float, c: float, dt: float, q: float) -> tuple[float, float, float]:
    """The variance of position, its covariance with velocity, and velocity's, after `dt`."""
    return a + 2 * dt * b + dt * dt * c + q * dt**3 / 3, b + dt * c + q * dt**2 / 2, c + q * dt
