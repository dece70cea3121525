"""A buyer of traffic data, who wants each road's flow, and its speed in each hour of the day.

A *road* is one direction of a street, from a junction to the next. A *pass* is one drive along the
whole of it, so that a drive along half of it counts as half a pass. A *pace* is seconds a pass.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vtlib.algorithms.ragged import owners, take_rows
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.search import route_edges
from vtlib.fleet.buyer.points import Points, drives_of, offsets_at, opens_run
from vtlib.matching.matcher import Matcher

HOURS, HOUR_S = 24, 3600
LEAST_PASSES = 1e-6  # Anything less is rounding error.
# How many typical passes a buyer may mix into the measured ones. The last is to ignore those.
PRIOR_PASSES = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0, 1e9)


class Passes(NamedTuple):
    """Driving on the roads, one row for each edge that was entered."""

    track: np.ndarray
    road_hour: np.ndarray  # The road's number times 24, plus the hour of the day in UTC.
    passes: np.ndarray
    seconds: np.ndarray

    @property
    def road(self) -> np.ndarray:
        return self.road_hour // HOURS

    def halves(self, vehicle: np.ndarray) -> list["Passes"]:
        """The rows of even vehicles and those of odd ones, given each row's vehicle."""
        return [Passes(*(column[vehicle % 2 == half] for column in self)) for half in (0, 1)]


NO_PASSES = Passes(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class TrafficCounter:
    """Turns points into passes, with the matcher that made the trips."""

    roads: RoadNetwork
    near_km: np.ndarray | None = None  # Roads are indexed only around these points.

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.roads, self.near_km)

    @cached_property
    def road_of_edge(self) -> np.ndarray:
        """Edges share a road if they meet at a node where no other street does."""
        roads = self.roads
        offsets, onward = take_rows(roads.indptr, roads.head)
        edge = owners(offsets)
        is_ahead = roads.head[onward] != roads.tail[edge]
        edge, onward = edge[is_ahead], onward[is_ahead]
        is_only = (np.bincount(edge)[edge] == 1) & (np.bincount(onward)[onward] == 1)
        links = np.ones(is_only.sum()), (edge[is_only], onward[is_only])
        return connected_components(coo_array(links, shape=(roads.n_edges,) * 2))[1].astype(int)

    @cached_property
    def limit_pace_s(self) -> np.ndarray:
        """Each road's pace at the speed limit."""
        return np.bincount(self.road_of_edge, self.roads.time_s)

    def matched(self, points: Points, agility: float | None = None, every_s: float = 0) -> Passes:
        """The passes along the likeliest routes through the drives. See `drives_of`.

        With `every_s`, only points that far apart are matched, and each drive's last. A route
        through every noisy point would zigzag.
        """
        points, drive = drives_of(points, agility)
        is_near = self._matcher.near(1000 * points.xy_km)
        points, drive = points[is_near], drive[is_near]
        if not len(points):
            return NO_PASSES
        opens = opens_run(drive)
        if every_s:
            is_kept = opens | np.roll(opens, -1) | opens_run(points.time_s // every_s)
            points, opens = points[is_kept], opens[is_kept]
        offsets = offsets_at(opens)
        routes = self._matcher.routes(offsets, points.time_s, 1000 * points.xy_km)
        progress_s = np.maximum.accumulate(routes.progress_s)

        def by_leg(clock_s: np.ndarray) -> np.ndarray:
            """How far a clock runs during each leg. It stands still between two routes."""
            run_s = np.cumsum(np.where(routes.starts, 0, np.diff(clock_s, prepend=0)))
            return np.diff(np.interp(routes.entered_s, progress_s, run_s))

        road = self.road_of_edge[routes.place.astype(int)]
        latest = np.maximum(progress_s.searchsorted(routes.entered_s[1:]) - 1, 0)
        hour = (points.time_s[latest] // HOUR_S % HOURS).astype(int)
        passes = by_leg(progress_s) / self.limit_pace_s[road]
        return Passes(points.track[latest], road * HOURS + hour, passes, by_leg(points.time_s))

    def routed(self, origins: Points, destinations: Points) -> Passes:
        """The passes if each trip took its fastest route, at the speed limits."""
        roads = self.roads
        if not len(origins):
            return NO_PASSES
        ends = np.c_[roads.snap(origins.xy_km), roads.snap(destinations.xy_km)]
        pairs, pair = np.unique(ends, axis=0, return_inverse=True)
        routes = [route_edges(roads, start, goal, roads.time_s) for start, goal in pairs]
        trip = np.repeat(np.arange(len(pair)), [len(routes[each]) for each in pair])
        edge = np.concatenate([routes[each] for each in pair])
        road, seconds = self.road_of_edge[edge], roads.time_s[edge]
        hour = (origins.time_s[trip] // HOUR_S % HOURS).astype(int)
        passes = seconds / self.limit_pace_s[road]
        return Passes(origins.track[trip], road * HOURS + hour, passes, seconds)

    def flows(self, driven: Passes) -> np.ndarray:
        """The passes of each road."""
        return np.bincount(driven.road, driven.passes, len(self.limit_pace_s)).astype(float)


class UsualPace(NamedTuple):
    """What history says of the paces: one for each road, times a factor for each hour."""

    road_s: np.ndarray
    hour_factor: np.ndarray

    @classmethod
    def of(cls, driven: Passes, limit_pace_s: np.ndarray) -> "UsualPace":
        """Each road counts one more pass, as far over its limit's pace as the average road is."""
        n_roads, road, hour = len(limit_pace_s), driven.road, driven.road_hour % HOURS
        slowness = _ratio(driven.seconds.sum(), driven.passes @ limit_pace_s[road])
        seconds = np.bincount(road, driven.seconds, n_roads) + slowness * limit_pace_s
        road_s = seconds / (np.bincount(road, driven.passes, n_roads) + 1)
        # Likewise each hour counts an hour's more driving, at the usual pace.
        taken_s = np.bincount(hour, driven.seconds, HOURS) + HOUR_S
        expected_s = np.bincount(hour, driven.passes * road_s[road], HOURS) + HOUR_S
        return cls(road_s, taken_s / expected_s)

    def at(self, road_hour: np.ndarray) -> np.ndarray:
        return self.road_s[road_hour // HOURS] * self.hour_factor[road_hour % HOURS]


def totals_at(road_hours: np.ndarray, driven: Passes) -> np.ndarray:
    """The passes and the seconds in each of these sorted roads and hours, as (2, n)."""
    counts = np.isin(driven.road_hour, road_hours)
    at = road_hours.searchsorted(driven.road_hour[counts])
    amounts = driven.passes[counts], driven.seconds[counts]
    return np.array([np.bincount(at, amount, len(road_hours)) for amount in amounts], float)


class SpeedBuyer(NamedTuple):
    """Estimates paces from rebuilt passes, and from history as far as those are few or wrong."""

    prior_passes: float = 0.0
    time_factor: float = 1.0  # Noise lengthens the matched routes, so that they seem fast.

    @classmethod
    def fit(cls, true: np.ndarray, rebuilt: np.ndarray, usual_s: np.ndarray) -> "SpeedBuyer":
        """The one that errs least on these `totals_at` and, of near equals, mixes least."""
        is_driven = true[0] > LEAST_PASSES
        due_s = rebuilt[0, is_driven] @ (true[1] / np.maximum(true[0], LEAST_PASSES))[is_driven]
        factors = 1.0, _ratio(due_s, rebuilt[1, is_driven].sum())
        buyers = [cls(passes, factor) for passes in PRIOR_PASSES for factor in factors]
        errors = [speed_error(true, buyer.pace_s(rebuilt, usual_s)) for buyer in buyers]
        return buyers[np.argmin(np.round(errors, 3))]

    def pace_s(self, rebuilt: np.ndarray, usual_s: np.ndarray) -> np.ndarray:
        passes = rebuilt[0] + self.prior_passes
        seconds = self.time_factor * rebuilt[1] + self.prior_passes * usual_s
        has_data = (passes > LEAST_PASSES) & (seconds > 0)
        return np.divide(seconds, passes, usual_s.copy(), where=has_data)


def speed_error(true: np.ndarray, pace_s: np.ndarray) -> float:
    """The relative error of the speeds, weighted by the true passes. `true` is from `totals_at`."""
    passes, seconds = true
    # A speed's relative error is |true pace / pace - 1|, and the true pace is seconds / passes.
    return _ratio(np.abs(seconds / pace_s - passes).sum(), passes.sum(), np.nan)


def flow_error(true: np.ndarray, rebuilt: np.ndarray) -> float:
    """The summed absolute error of each road's passes, over all true passes."""
    return _ratio(np.abs(rebuilt - true).sum(), true.sum(), np.nan)


def best_scale(true: np.ndarray, rebuilt: np.ndarray) -> float:
    """The factor on the rebuilt flows that errs least: a weighted median of the roads' ratios."""
    is_seen = rebuilt > LEAST_PASSES
    if not is_seen.any():
        return 1.0
    ratio, weight = true[is_seen] / rebuilt[is_seen], rebuilt[is_seen]
    order = np.argsort(ratio)
    return float(ratio[order][np.cumsum(weight[order]).searchsorted(weight.sum() / 2)])


def scales_by_road(true: np.ndarray, rebuilt: np.ndarray) -> np.ndarray:
    """A factor for each road, since a mechanism may withhold more of some than of others.

    Each is drawn towards `best_scale`, as far as serves best from one half of the vehicles to the
    other. Both arguments are the flows of those halves, as (2, roads).
    """
    overall = best_scale(true.sum(axis=0), rebuilt.sum(axis=0))

    def scales(true: np.ndarray, rebuilt: np.ndarray, prior_passes: float) -> np.ndarray:
        return (true + overall * prior_passes) / (rebuilt + prior_passes)

    def error(prior_passes: float) -> float:
        return flow_error(true, scales(true, rebuilt, prior_passes)[::-1] * rebuilt)

    return scales(true.sum(axis=0), rebuilt.sum(axis=0), min(PRIOR_PASSES[:0:-1], key=error))


def _ratio(over: float, under: float, otherwise: float = 1.0) -> float:
    return float(over / under) if under > LEAST_PASSES else otherwise
