"""Homes by routine, where each trip has its own pseudonym.

The mean of a driver's trips to work, and that of the trips back, show two routes with little noise.
Home is a junction from which quick routes, less their unsent ends, would look like them (after
Dhondt et al. 2022). Which trips are one driver's is in doubt, so it averages over many deals.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import softmax

from vtlib.algorithms.ragged import groups
from vtlib.algorithms.reachable_sets import NO_GOAL, Workspace, dijkstra
from vtlib.compiled import kernel
from vtlib.core.models.speeds import hourly_times_s
from vtlib.core.roads.search import workspace
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.candidates import best_point_km
from vtlib.fleet.risks.events import START
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.reports import ReportIndex, apart_km
from vtlib.fleet.risks.routines import (
    BACK,
    NOBODY,
    OUT,
    POINTS,
    SHORTEST_S,
    WAYS,
    Routes,
    Routines,
    true_ways,
)

LEAST_COMMUTERS, TEACHING_COMMUTERS = 12, 100  # Of history.
TRIPS_A_PSEUDONYM = 0.7, 1.5
REACH_MISSES, MOST_HOMES = 2, 250  # Homes are tried within so many usual misses of the mean route.
# Drivers differ on which route is quick. So many tastes are tried: random factors on the times.
N_TASTES, TASTE_SIGMA = 32, 0.3
N_FAR_ENDS, FAR_END_KM = 8, 0.1  # The junctions at which a mean route may end, and how far off.
UNSENT_S = 10.0  # From the edge of a privacy zone to the nearest report: half a usual slot.
SPARE_S = 180.0  # A search goes on for so much longer than the reports last.
LEAST_MISFIT = 0.02  # No route is known exactly. It is a share of one trip's variance.
TEMPER = 0.6  # So few routes are tried that the best fits partly by luck.


def shows_routines(training: LabelledReports) -> bool:
    """Whether pseudonyms last about a trip, and enough of these vehicles commute."""
    least, most = np.multiply(TRIPS_A_PSEUDONYM, len(training.vehicle))
    if not least <= np.count_nonzero(training.events["kind"] == START) <= most:
        return False
    way, n_vehicles = true_ways(training), len(training.tracks)
    n_trips = [np.bincount(training.vehicle[way == each], None, n_vehicles) for each in WAYS]
    return bool(np.count_nonzero(np.min(n_trips, axis=0) > 1) >= LEAST_COMMUTERS)


class _Way(NamedTuple):
    """The roads as seen from work, which for the way out is against the traffic."""

    indptr: np.ndarray
    head: np.ndarray
    tail: np.ndarray
    felt_s: np.ndarray  # (tastes, edges): what a driver chooses by.
    time_s: np.ndarray  # (edges,): what it takes.
    zone_km: float  # Nothing is sent this near to home.


class RoutineHomeAttack:
    """The attack, fitted on history's reports in `training`, of which `shows_routines` holds."""

    def __init__(
        self, training: LabelledReports, history: Trips, radius_km: float, rng: np.random.Generator
    ) -> None:
        true_way, roads = true_ways(training), history.roads
        self.routines, self.roads = Routines(training, true_way, rng), roads
        self.radius_km, self.seed, self.work = radius_km, rng.integers(2**63), workspace(roads)
        traffic = np.bincount(history.node, None, roads.n_nodes)
        self.log_traffic = np.log(traffic + 0.05 * traffic.mean())  # Anywhere is possible.
        time_s = hourly_times_s(history).mean(axis=0)
        felt_s = roads.time_s * rng.lognormal(0, TASTE_SIGMA, (N_TASTES, roads.n_edges))
        self.ways = []
        for way in WAYS:
            tail, head = (roads.tail, roads.head) if way == BACK else (roads.head, roads.tail)
            order = np.argsort(tail, kind="stable")
            indptr = tail[order].searchsorted(np.arange(roads.n_nodes + 1))
            edges = head[order], tail[order], felt_s.take(order, axis=1), time_s[order]
            self.ways.append(_Way(indptr, *edges, _zone_km(training, true_way == way, way)))

        # How the mean of a driver's trips differs from the likeliest route from the true home.
        known, noise = self.routines.known, self.routines.noise
        taught = np.flatnonzero(known.n_trips.min(axis=1) > 1)[:TEACHING_COMMUTERS]
        homes_km = np.array([training.homes_km[vehicle] for vehicle in taught])
        off, precision = [], np.linalg.inv(noise[:-1, :-1])
        for vehicle, home in zip(taught, roads.snap(homes_km)[:, None], strict=True):
            for way, seen in enumerate(known.outline[vehicle]):
                tried = seen - self._outlines(home, way, seen)[0]
                points = tried[:, :-1]
                off.append(tried[(points @ precision * points).sum(axis=1).argmin()])
        self.bias = np.median(off, axis=0)
        variance, self.axes = eigh(np.cov(off, rowvar=False), noise)
        self.misfit = np.maximum(variance - (1 / known.n_trips[taught]).mean(), LEAST_MISFIT)
        self.miss_km = float(np.median(apart_km(known.outline[taught, OUT, :2], homes_km)))

    def find(self, reports: ReportIndex, whose: np.ndarray, vehicles: list[int]) -> np.ndarray:
        """For each vehicle, the home that is given for the surest of its trips, or NaN.

        `whose` each pseudonym is decides which answer is marked, and links no pseudonyms.
        """
        found_km = np.full((len(vehicles), 2), np.nan)
        if not len(reports):
            return found_km
        drivers, routes = self.routines.deal(reports, np.random.default_rng(self.seed))
        trips_of, deals = dict(groups(whose)), np.arange(len(drivers))[:, None]
        for row, vehicle in enumerate(vehicles):
            driver = drivers[:, trips_of.get(vehicle, [])]
            if not (is_dealt := driver != NOBODY).any():
                continue
            # A trip is sure if the deals agree on where its driver's trips begin.
            begin_km = routes.outline[deals, driver, OUT, :2]
            agree = np.exp(-((apart_km(begin_km[:, None], begin_km) / (2 * self.miss_km)) ** 2))
            surest = (agree * is_dealt[:, None] * is_dealt).sum(axis=(0, 1)).argmax()
            dealt = np.flatnonzero(is_dealt[:, surest])
            xy_km, chances = self._homes(routes.at(dealt, driver[dealt, surest]))
            found_km[row] = best_point_km(xy_km[None], chances[None], self.radius_km)
        return found_km

    def _homes(self, routes: Routes) -> tuple[np.ndarray, np.ndarray]:
        """Some junctions, and the chance of each as home, given one driver in each deal."""
        roads, n_trips = self.roads, routes.n_trips[..., None]
        usual = (routes.outline * n_trips).sum(axis=0) / np.maximum(n_trips.sum(axis=0), 1)
        begin_km = usual[OUT, :2]
        near = np.sort(roads.tree.query_ball_point(begin_km, REACH_MISSES * self.miss_km))
        homes = np.union1d(near[:: len(near) // MOST_HOMES + 1], roads.snap(begin_km[None]))
        homes, log_odds = homes.astype(int), np.zeros((len(n_trips), len(homes)))
        for way in np.flatnonzero(n_trips.any(axis=0)).tolist():
            tried = (self._outlines(homes, way, usual[way]) + self.bias) @ self.axes
            tried, seen = tried.reshape(-1, len(self.axes)), routes.outline[:, way] @ self.axes
            precision = n_trips[:, way] / (1 + n_trips[:, way] * self.misfit)
            fit = (precision * seen) @ tried.T - precision @ tried.T**2 / 2
            odds = np.exp(fit - fit.max(axis=1, keepdims=True), dtype=np.float32)
            log_odds += np.log(odds.reshape(*log_odds.shape, N_TASTES).sum(axis=2) + 1e-30)
        return roads.xy_km[homes], softmax(TEMPER * log_odds, axis=1).mean(axis=0)

    def _outlines(self, homes: np.ndarray, way: int, seen: np.ndarray) -> np.ndarray:
        """As (homes, tastes, parts): quick routes between each home and the far end of `seen`."""
        ranks = np.arange(1, min(N_FAR_ENDS, self.roads.n_nodes) + 1)
        away_km, near = self.roads.tree.query(seen[-3:-1], ranks)
        chances = softmax(self.log_traffic[near] - (away_km / FAR_END_KM) ** 2 / 2)
        ends = near[np.cumsum(chances).searchsorted((np.arange(N_TASTES) + 0.5) / N_TASTES)]
        limit_s = np.exp(seen[-1]) + SPARE_S
        graph = self.ways[way], self.roads.xy_km
        return _quick_outlines(*graph, homes, ends.astype(np.int32), limit_s, self.work)


def _zone_km(training: LabelledReports, chosen: np.ndarray, way: int) -> float:
    """How far from home the `chosen` trips truly are as their reports begin or end, on average.

    The ways differ, since a vehicle that has been parked may take a while to report again.
    """
    reports, true_s, away_km = training.reports, training.true_s, []
    edge_s = true_s[reports.firsts] - UNSENT_S if way == OUT else true_s[reports.lasts] + UNSENT_S
    for vehicle, own in groups(training.vehicle[chosen]):
        edge_km = training.true_km(vehicle, edge_s[chosen][own])
        away_km.append(apart_km(edge_km, training.homes_km[vehicle]))
    return float(np.concatenate(away_km).mean())


@kernel()
def _quick_outlines(
    way: _Way,
    xy_km: np.ndarray,
    homes: np.ndarray,
    ends: np.ndarray,
    limit_s: float,
    work: Workspace,
) -> np.ndarray:
    """The outline of what would be sent between each home and each taste's end."""
    indptr, head, tail, felt_s, time_s, zone_km = way
    outlines = np.empty((len(homes), len(ends), 2 * POINTS + 1))
    route, passed_s = np.empty(len(xy_km), np.int64), np.zeros(len(xy_km))
    for taste in range(len(ends)):
        dijkstra(indptr, head, felt_s[taste], ends[taste : taste + 1], limit_s, NO_GOAL, work)
        for row, home in enumerate(homes):
            route[0], last, first_s, away_km = home, 0, np.inf, 0.0
            while 0 < work.cost[route[last]] < np.inf:
                edge = work.via[route[last]]
                last += 1
                route[last], passed_s[last] = tail[edge], passed_s[last - 1] + time_s[edge]
                if away_km <= zone_km:
                    east_km = xy_km[tail[edge], 0] - xy_km[home, 0]
                    north_km = xy_km[tail[edge], 1] - xy_km[home, 1]
                    before_km, away_km = away_km, np.hypot(east_km, north_km)
                    if away_km > zone_km:
                        outside = (away_km - zone_km) / (away_km - before_km)
                        first_s = passed_s[last] - outside * time_s[edge] + UNSENT_S
            sent_s, step = max(passed_s[last] - first_s, 0), 0
            for point in range(POINTS):
                at_s = passed_s[last] - sent_s * (1 - point / (POINTS - 1))
                while step < last - 1 and passed_s[step + 1] < at_s:
                    step += 1
                onward = min(step + 1, last)
                share = (at_s - passed_s[step]) / (passed_s[onward] - passed_s[step] + 1e-9)
                for axis in range(2):
                    here_km, there_km = xy_km[route[step], axis], xy_km[route[onward], axis]
                    outlines[row, taste, 2 * point + axis] = here_km + share * (there_km - here_km)
            outlines[row, taste, -1] = np.log(sent_s + SHORTEST_S)
    return outlines
