"""A simulated fleet on any road network."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.progress import bar
from vtlib.core.roads.geo import from_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import Pieces, cut_into_pieces, position_km
from vtlib.core.roads.search import route_edges
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, positive, whole

FIRST_DAY_S = 1_704_067_200  # 1 January 2024, UTC.
N_PLACES, N_HABITS = 40, 4
RED_SHARE, LONGEST_RED_S = 0.35, 35.0
HOUR_S, DAY_S = 3600, 86_400
AWAKE_S, ASLEEP_FIX_S = 900, 600  # A parked receiver keeps its rate this long, and then slows.


class Drive(NamedTuple):
    """One drive, known exactly. It enters and leaves each edge at these times."""

    vehicle: int
    edges: np.ndarray
    times_s: np.ndarray  # Two an edge; between edges it waits.

    def position_km(self, pieces: Pieces, time_s: np.ndarray) -> np.ndarray:
        ends = np.arange(len(self.edges))[:, None] + [1e-6, 1 - 1e-6]
        driven = np.interp(time_s, self.times_s, ends.ravel())
        at = driven.astype(int)
        return position_km(pieces, self.edges[at] + np.clip(driven - at, 1e-7, 1 - 1e-7))


def _lights(roads: RoadNetwork, rng: np.random.Generator) -> np.ndarray:
    return (np.diff(roads.indptr) >= 3) & (rng.random(roads.n_nodes) < 0.35)


def _timed(
    moving_s: np.ndarray, at_light: np.ndarray, start_s: float, rng: np.random.Generator
) -> np.ndarray:
    n = len(moving_s)
    moving_s = moving_s * rng.lognormal(0, 0.12) * rng.lognormal(0, 0.15, n)
    red = at_light & (rng.random(n) < RED_SHARE)
    waits_s = np.where(red, rng.uniform(3, LONGEST_RED_S, n), 1e-3)
    return start_s + np.cumsum(np.c_[waits_s, moving_s].ravel()) - waits_s[0]


def _far_goal(roads: RoadNetwork, start: int, goals: np.ndarray) -> int:
    """The first of `goals` that is worth a drive, or else the farthest."""
    apart_km = roads.distance_km(start, goals)
    return int(goals[np.argmax(np.minimum(apart_km, 1.0))])


class _Town:
    """Popular places, and drives by each driver's habitual routes, slower at rush hours."""

    def __init__(self, roads: RoadNetwork, rng: np.random.Generator) -> None:
        self.roads, self.rng = roads, rng
        from_centre_km = np.hypot(*roads.xy_km.T)
        central = np.exp(-2 * from_centre_km / min(np.median(from_centre_km) + 1e-3, 5.0))
        self.places = rng.choice(roads.n_nodes, N_PLACES, p=central / central.sum())
        liked = roads.time_s * rng.lognormal(0, 0.2, roads.n_edges)
        self.habits = liked * rng.lognormal(0, 0.2, (N_HABITS, roads.n_edges))
        self.lights = _lights(roads, rng)

    def somewhere(self) -> np.ndarray:
        """A few nodes in and around popular places."""
        roads, rng, popularity = self.roads, self.rng, 1 / np.arange(2, N_PLACES + 2)
        place = self.places[rng.choice(N_PLACES, 8, p=popularity / popularity.sum())]
        spread_km = rng.choice([0.15, 0.8], (8, 1), p=[0.7, 0.3])
        return roads.snap(roads.xy_km[place] + spread_km * rng.normal(size=(8, 2)))

    def away_from(self, here: int) -> int:
        next_door = self.roads.head[self.roads.indptr[here]]
        return _far_goal(self.roads, here, np.r_[self.somewhere(), next_door])

    def drive(self, vehicle: int, here: int, goal: int, now_s: float) -> Drive:
        edges = route_edges(self.roads, here, goal, self.habits[vehicle % N_HABITS])
        hour = now_s / HOUR_S % 24
        slower = 1.15 + 0.4 * np.exp(-((abs(hour - 13) - 4.5) ** 2) / 3)
        moving_s, at_light = self.roads.time_s[edges] * slower, self.lights[self.roads.tail[edges]]
        return Drive(vehicle, edges, _timed(moving_s, at_light, now_s, self.rng))


def drives(
    roads: RoadNetwork, n_vehicles: int, trips_per_vehicle: int, rng: np.random.Generator
) -> Iterator[Drive]:
    """Drives like a taxi's, from one popular place to the next."""
    town = _Town(roads, rng)
    for vehicle in bar(range(n_vehicles), "Simulating a fleet"):
        now_s, here = FIRST_DAY_S + rng.uniform(0, DAY_S), int(town.somewhere()[0])
        for _ in range(trips_per_vehicle):
            goal = town.away_from(here)
            drive = town.drive(vehicle, here, goal, now_s)
            yield drive
            now_s, here = drive.times_s[-1] + rng.uniform(300, 2400), goal


def commutes(
    roads: RoadNetwork, n_vehicles: int, weeks: int, rng: np.random.Generator
) -> Iterator[Drive]:
    """From home to work and back on weekdays, at times by way of an errand; one errand on others.

    Workplaces and errands are at popular places. Homes are anywhere, mostly within 15 km of work.
    """
    town = _Town(roads, rng)
    for vehicle in bar(range(n_vehicles), "Simulating commuters"):
        work = int(town.somewhere()[0])
        apart_km = np.hypot(*(roads.xy_km - roads.xy_km[work]).T)
        likely = np.exp(-apart_km / 8) * np.minimum(apart_km, 1.5) ** 8
        home = int(rng.choice(roads.n_nodes, p=likely / likely.sum()))
        usual_hour, now_s = rng.normal(8, 0.7), 0.0
        for day in range(7 * weeks):
            errand = town.away_from(home), rng.uniform(300, 2400)
            if day % 7 < 5:
                hour, stays = rng.normal(usual_hour, 0.2), [(work, rng.normal(8.5, 0.5) * HOUR_S)]
                stays += [errand] * (rng.random() < 0.3 and errand[0] != work)
            else:
                hour, stays = rng.uniform(9, 17), [errand]
            now_s, here = max(now_s, FIRST_DAY_S + day * DAY_S + hour * HOUR_S), home
            for goal, stay_s in [*stays, (home, HOUR_S)]:
                drive = town.drive(vehicle, here, goal, now_s)
                yield drive
                now_s, here = drive.times_s[-1] + stay_s, goal


def _times_with_parking(driven: list[Drive], fix_interval_s: float) -> Iterator[np.ndarray]:
    """The times of each drive's fixes, and of those that follow until the vehicle leaves again."""
    for drive, following in zip(driven, [*driven[1:], None], strict=True):
        until_s = asleep_s = drive.times_s[-1] + AWAKE_S
        if following and following.vehicle == drive.vehicle:
            until_s = following.times_s[0]
        awake = np.arange(np.ceil(drive.times_s[0]), min(asleep_s, until_s), fix_interval_s)
        yield np.r_[awake[:-1], np.arange(awake[-1], until_s, max(ASLEEP_FIX_S, fix_interval_s))]


def record(
    roads: RoadNetwork,
    driven: list[Drive],
    fix_interval_s: float,
    gps_noise_m: float,
    rng: np.random.Generator,
    *,
    parked: bool = False,
) -> Fixes:
    """What a GPS receiver makes of the drives: a fare each, or with `parked`, one whole track."""
    pieces = cut_into_pieces(roads)
    driving = (np.arange(np.ceil(d.times_s[0]), d.times_s[-1] + 1, fix_interval_s) for d in driven)
    times = list(_times_with_parking(driven, fix_interval_s) if parked else driving)
    xy_km = np.concatenate([d.position_km(pieces, t) for d, t in zip(driven, times, strict=True)])
    lat, lon = from_plane_km(roads.centre, xy_km + rng.normal(0, gps_noise_m / 1000, xy_km.shape))
    drive = np.repeat(np.arange(len(driven), dtype=np.int32), [len(t) for t in times])
    vehicle = np.array([d.vehicle for d in driven], np.int32)[drive]
    names = np.array([f"simulated-{i:04}" for i in range(vehicle.max() + 1)])
    fare = np.zeros_like(drive) if parked else drive
    return Fixes(vehicle, names, np.concatenate(times), lat, lon, fare, simulated=True)


def simulate_fleet(
    roads: RoadNetwork,
    *,
    n_vehicles: int = 100,
    trips_per_vehicle: int = 40,
    fix_interval_s: float = 15,
    gps_noise_m: float = 10,
    commuters: bool = False,
    weeks: int = 3,
    seed: int | None = None,
) -> Fixes:
    """GPS fixes of a fleet with popular places, route habits and stops at lights.

    `gps_noise_m` is the standard deviation along each axis. With `commuters`, each vehicle has a
    home, which it leaves once a day for `weeks` weeks, a workplace and errands, and
    `trips_per_vehicle` is not used. Parked, it goes on recording: as often as before for 15
    minutes, and then every 10.
    """
    whole("n_vehicles", n_vehicles)
    size = whole("weeks", weeks) if commuters else whole("trips_per_vehicle", trips_per_vehicle)
    positive("fix_interval_s", fix_interval_s)
    if not 0 <= gps_noise_m < np.inf:
        raise InputError(f"gps_noise_m must be a finite number of 0 or more, not {gps_noise_m}.")
    rng = stream(seed, "fleet")
    driven = list((commutes if commuters else drives)(roads, int(n_vehicles), size, rng))
    return record(roads, driven, fix_interval_s, gps_noise_m, rng, parked=commuters)


def simulate_trips(
    like: Trips, prior: np.ndarray, time_s: np.ndarray, n_slots: int, rng: np.random.Generator
) -> Trips:
    """Trips that resemble `like`, to stand in for history where it is thin.

    They join nodes drawn from `prior`, favour its busy roads, and take `time_s` an edge on average.
    """
    roads = like.roads
    pieces, lights = cut_into_pieces(roads), _lights(roads, rng)
    busy = np.sqrt(prior[roads.tail] * prior[roads.head])
    liked = time_s * (busy / busy.mean()) ** -0.15
    habits = liked * rng.lognormal(0, 0.3, (16, roads.n_edges))
    waiting_s = lights[roads.tail] * RED_SHARE * (3 + LONGEST_RED_S) / 2
    moving_s = time_s * max(1 - (busy @ waiting_s) / (busy @ time_s), 0.5)
    cumulative = np.cumsum(prior) / prior.sum()
    nodes: list[np.ndarray] = []
    while n_slots > 0:
        start, *goals = np.searchsorted(cumulative[:-1], rng.random(4))
        goal = _far_goal(roads, start, np.r_[goals, roads.head[roads.indptr[start]]])
        edges = route_edges(roads, start, goal, habits[len(nodes) % len(habits)])
        if len(edges):
            drive = Drive(0, edges, _timed(moving_s[edges], lights[roads.tail[edges]], 0, rng))
            slots_s = np.arange(0, drive.times_s[-1], like.interval_s)
            nodes.append(roads.snap(drive.position_km(pieces, slots_s)))
        n_slots -= len(nodes[-1]) if len(edges) else 1
    trips = Trips.from_nodes(roads, nodes, interval_s=like.interval_s)
    return replace(trips, start_s=rng.choice(like.start_s, len(trips)), simulated=True)
