"""A buyer of demand data, who wants the shares of the trips between zones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from vtlib.algorithms.ragged import offsets_of
from vtlib.fleet.buyer.points import Points, drives_of, offsets_at, opens_run
from vtlib.matching.cleaning import MIN_EXTENT_M

ZONE_KM = 2.0
# Of a zone. A mechanism's cells tend to meet at the roads' centre, so the zones must not.
ZONE_SHIFT = 1 / 3
_ZONES_ACROSS = 2**15  # More than any network spans, so that a pair of zones fits in one integer.
N_DRAWS = 16  # Of each trip, when its ends are spread.


class TripEnds(NamedTuple):
    """Where and when each trip began and ended."""

    origins: Points
    destinations: Points


def between_stops(points: Points, agility: float | None = None) -> TripEnds:
    """Each drive that gets somewhere is a trip. See `drives_of`."""
    points, drive = drives_of(points, agility)
    offsets = offsets_at(opens_run(drive))
    first, last = offsets[:-1], offsets[1:] - 1
    is_trip = np.hypot(*(points.xy_km[last] - points.xy_km[first]).T) >= MIN_EXTENT_M / 1000
    return TripEnds(points[first[is_trip]], points[last[is_trip]])


def between_reports(points: Points, *, returns: bool) -> TripEnds:
    """Each report begins a trip to the next. If it `returns`, a track's last leads to its first."""
    offsets = offsets_at(points.opens_track)
    first, last = offsets[:-1], offsets[1:] - 1
    following = np.arange(len(points)) + 1
    following[last] = np.where(returns & (last > first), first, -1)
    is_trip = following >= 0
    return TripEnds(points[is_trip], points[following[is_trip]])


def spread(ends: TripEnds, reported_km: np.ndarray, usual_km: np.ndarray) -> TripEnds:
    """Each trip several times over, with its ends drawn from where history's trips end.

    A reported place may stand for a cell that lies in several zones. Its draws are among those of
    `usual_km` that are nearer to it than to any other, including those of `reported_km`.
    """
    all_km = np.concatenate([ends.origins.xy_km, ends.destinations.xy_km, reported_km])
    if not len(all_km):
        return ends
    places = KDTree(np.unique(all_km, axis=0))
    choices_km = np.concatenate([usual_km, places.data])  # So that no place is left without one.
    place = places.query(choices_km)[1]
    choices_km, offsets = choices_km[np.argsort(place)], offsets_of(np.bincount(place))
    rng = np.random.default_rng(0)  # The draws only stand in for a sum.

    def drawn(points: Points) -> Points:
        points = points[np.repeat(np.arange(len(points)), N_DRAWS)]
        own = places.query(points.xy_km)[1]
        at = rng.integers(offsets[own], offsets[own + 1])
        return Points(points.track, points.time_s, choices_km[at])

    return TripEnds(drawn(ends.origins), drawn(ends.destinations))


def zone_pairs(ends: TripEnds, zone_km: float) -> np.ndarray:
    """A code for each trip's two zones, which are the squares of a grid."""
    xy_km = np.c_[ends.origins.xy_km, ends.destinations.xy_km]
    squares = np.floor(xy_km / zone_km + ZONE_SHIFT).astype(np.int64) % _ZONES_ACROSS
    return squares @ _ZONES_ACROSS ** np.arange(4, dtype=np.int64)


def od_overlap(true: np.ndarray, rebuilt: np.ndarray) -> float:
    """The shares of trips that two sets of counts have in common, from 0 to 1."""
    if not true.any():
        return np.nan
    if not rebuilt.any():
        return 0.0
    return float(np.minimum(true / true.sum(), rebuilt / rebuilt.sum()).sum())


def overlap_of_trips(true: TripEnds, rebuilt: TripEnds, zone_km: float) -> float:
    """`od_overlap`, of these trips' counts."""
    counts = [pd.Series(zone_pairs(ends, zone_km)).value_counts() for ends in (true, rebuilt)]
    return od_overlap(*pd.concat(counts, axis=1).fillna(0).to_numpy().T)
