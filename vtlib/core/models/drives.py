"""Simulated drives: a route, driven at varying speeds with waits at red lights."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import Pieces, cut_into_pieces, position_km
from vtlib.core.roads.search import route_edges
from vtlib.core.traces.trips import Trips

LIGHT_SHARE = 0.35  # Of the junctions with three or more ways out.
RED_SHARE, SHORTEST_RED_S, LONGEST_RED_S = 0.35, 3, 35.0
NO_WAIT_S = 1e-3  # Not 0, so that a drive's times keep rising.
DRIVE_SIGMA, EDGE_SIGMA = 0.12, 0.15  # Of the log-normal factors on a drive's and an edge's time.
WORTH_DRIVING_KM = 1.0
N_HABITS, HABIT_SIGMA = 16, 0.3  # A habit is a random liking for each edge, which varies routes.
BUSY_POWER = -0.15  # An edge seems shorter by its traffic to this power.
LEAST_MOVING_SHARE = 0.5  # Of a drive's time; lights take the rest.


class Drive(NamedTuple):
    """One drive, known exactly."""

    vehicle: int
    edges: np.ndarray
    times_s: np.ndarray  # When it enters and when it leaves each edge. Between edges it waits.

    def position_km(self, pieces: Pieces, time_s: np.ndarray) -> np.ndarray:
        """Where it is at these times, as (times, 2). The margins keep a point on its own edge."""
        ends = np.arange(len(self.edges))[:, None] + [1e-6, 1 - 1e-6]
        edges_driven = np.interp(time_s, self.times_s, ends.ravel())
        current = edges_driven.astype(int)
        share = np.clip(edges_driven - current, 1e-7, 1 - 1e-7)
        return position_km(pieces, self.edges[current] + share)


def place_lights(roads: RoadNetwork, rng: np.random.Generator) -> np.ndarray:
    """Whether each node has traffic lights."""
    return (np.diff(roads.indptr) >= 3) & (rng.random(roads.n_nodes) < LIGHT_SHARE)


def drive_times_s(
    moving_s: np.ndarray, at_light: np.ndarray, start_s: float, rng: np.random.Generator
) -> np.ndarray:
    """A `Drive`'s times, from each edge's usual time and whether it starts at a light."""
    n_edges = len(moving_s)
    moving_s = moving_s * rng.lognormal(0, DRIVE_SIGMA) * rng.lognormal(0, EDGE_SIGMA, n_edges)
    is_red = at_light & (rng.random(n_edges) < RED_SHARE)
    waits_s = np.where(is_red, rng.uniform(SHORTEST_RED_S, LONGEST_RED_S, n_edges), NO_WAIT_S)
    return start_s + np.cumsum(np.c_[waits_s, moving_s].ravel()) - waits_s[0]


def far_goal(roads: RoadNetwork, start: int, goals: np.ndarray | list[int]) -> int:
    """The first of `goals` that is worth a drive, or else the farthest, or else a neighbour."""
    goals = np.r_[goals, roads.head[roads.indptr[start]]]
    apart_km = roads.distance_km(start, goals)
    return int(goals[np.argmax(np.minimum(apart_km, WORTH_DRIVING_KM))])


def simulate_trips(
    like: Trips, prior: np.ndarray, time_s: np.ndarray, n_slots: int, rng: np.random.Generator
) -> Trips:
    """About `n_slots` slots of trips that resemble `like`, to stand in for thin history.

    They join nodes drawn from `prior`, favour its busy roads, and take `time_s` an edge on average.
    """
    roads = like.roads
    pieces, at_light = cut_into_pieces(roads), place_lights(roads, rng)[roads.tail]
    traffic = np.sqrt(prior[roads.tail] * prior[roads.head])
    felt_s = time_s * (traffic / traffic.mean()) ** BUSY_POWER
    habits = felt_s * rng.lognormal(0, HABIT_SIGMA, (N_HABITS, roads.n_edges))
    # `time_s` includes waiting, so vehicles move faster by what the lights will add.
    waiting_s = at_light * RED_SHARE * (SHORTEST_RED_S + LONGEST_RED_S) / 2
    waiting_share = (traffic @ waiting_s) / (traffic @ time_s)
    moving_s = time_s * max(1 - waiting_share, LEAST_MOVING_SHARE)

    cumulative = np.cumsum(prior) / prior.sum()
    nodes: list[np.ndarray] = []
    while n_slots > 0:
        start, *goals = np.searchsorted(cumulative[:-1], rng.random(4))
        habit = habits[len(nodes) % N_HABITS]
        edges = route_edges(roads, start, far_goal(roads, start, goals), habit)
        if not len(edges):  # All goals lie at the start. Count it, so that the loop ends.
            n_slots -= 1
            continue
        drive = Drive(0, edges, drive_times_s(moving_s[edges], at_light[edges], 0, rng))
        slots_s = np.arange(0, drive.times_s[-1], like.interval_s)
        nodes.append(roads.snap(drive.position_km(pieces, slots_s)))
        n_slots -= len(slots_s)
    trips = Trips.from_nodes(roads, nodes, interval_s=like.interval_s)
    return replace(trips, start_s=rng.choice(like.start_s, len(trips)), simulated=True)
