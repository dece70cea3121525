"""Fixes or reports as flat arrays, and the drives that can be read from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vtlib.algorithms.ragged import owners
from vtlib.core.attacks.kalman import kalman_smooth
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.stops import STOP_S, stays
from vtlib.matching.cleaning import LONGEST_GAP_S, SHORTEST_GAP_S, USUAL_GAPS

STEP_S = 20.0  # The Kalman smoother's unit of time.


@dataclass(frozen=True, eq=False)
class Points:
    """Tracks laid end to end, each in order of time. Index it with a mask to keep some points.

    Attributes
    ----------
    track : (n,) int array
        Whose each point is: a vehicle's number among fixes, and a pseudonym's among reports.
    time_s : (n,) float array
    xy_km : (n, 2) float array
        In the plane of the roads.
    """

    track: np.ndarray
    time_s: np.ndarray
    xy_km: np.ndarray

    @classmethod
    def of(cls, batches: Sequence[Batch], centre: tuple[float, float]) -> tuple[Self, np.ndarray]:
        """A track for each pseudonym in these batches, and the batch that each track came from."""
        columns = [np.empty((4, 0))]
        source: list[int] = []
        for number, rows in enumerate(batches):
            codes = rows.pseudonym_codes()
            columns.append(np.array([len(source) + codes, rows.time_s, rows.lat, rows.lon]))
            source += [number] * (codes.max(initial=-1) + 1)
        table = np.concatenate(columns, axis=1)
        track, time_s, lat, lon = table[:, np.lexsort((table[1], table[0]))]
        return cls(track.astype(int), time_s, to_plane_km(centre, lat, lon)), np.array(source, int)

    def __len__(self) -> int:
        return len(self.track)

    def __getitem__(self, which: np.ndarray) -> "Points":
        return Points(self.track[which], self.time_s[which], self.xy_km[which])

    @property
    def opens_track(self) -> np.ndarray:
        """Which points are the first of their track."""
        return opens_run(self.track)


def opens_run(values: np.ndarray) -> np.ndarray:
    """Which values differ from the one before. The first does."""
    return np.diff(values, prepend=np.nan) != 0


def offsets_at(opens: np.ndarray) -> np.ndarray:
    """The offsets of the runs that begin at the marked points."""
    return np.r_[np.flatnonzero(opens), len(opens)]


def drives_of(points: Points, agility: float | None = None) -> tuple[Points, np.ndarray]:
    """The points that were made on the move, and the number of each one's drive.

    A drive ends at a stop or at a silence, as a trip does in `match`. With an `agility`, the points
    first go through a Kalman smoother, which follows them the more closely the larger that is.
    """
    points = points[points.opens_track | (np.diff(points.time_s, prepend=0) > 0)]
    opens = points.opens_track | (np.diff(points.time_s, prepend=0) > _longest_gap_s(points))
    if agility is not None:
        steps, variance = points.time_s / STEP_S, np.ones(len(points))
        smooth_km = kalman_smooth(offsets_at(opens), steps, points.xy_km, variance, agility, 0.0)
        points = replace(points, xy_km=smooth_km)
    for first, last in _stops(points):
        opens[first + 1 : last + 1] = True
    offsets = offsets_at(opens)
    drive = owners(offsets)
    is_driven = np.diff(offsets)[drive] > 1
    return points[is_driven], drive[is_driven]


def _longest_gap_s(points: Points) -> float:
    gaps_s = np.diff(points.time_s)[~points.opens_track[1:]]
    usual_s = np.median(gaps_s) if len(gaps_s) else 0.0
    return float(np.clip(USUAL_GAPS * usual_s, SHORTEST_GAP_S, LONGEST_GAP_S))


def _stops(points: Points) -> list[tuple[int, int]]:
    """The first and the last point of each stop."""
    offsets = offsets_at(points.opens_track)
    begins, ends = offsets[:-1], offsets[1:]
    is_long = points.time_s[ends - 1] - points.time_s[begins] >= STOP_S
    found: list[tuple[int, int]] = []
    for begin, end in zip(begins[is_long], ends[is_long], strict=True):
        first, last, _ = stays(points.time_s[begin:end], points.xy_km[begin:end])
        found += zip(begin + first, begin + last, strict=True)
    return found
