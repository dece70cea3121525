"""A simulated fleet on any road network: taxis or commuters, and the GPS fixes that they record."""

from collections.abc import Iterator

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.models.drives import Drive, drive_times_s, far_goal, place_lights
from vtlib.core.progress import bar
from vtlib.core.roads.geo import from_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import cut_into_pieces
from vtlib.core.roads.search import route_edges
from vtlib.core.traces.fixes import Fixes
from vtlib.errors import InputError, positive, whole

FIRST_DAY_S = 1_704_067_200  # Monday 1 January 2024, UTC.
HOUR_S, DAY_S = 3600, 86_400
N_PLACES = 40  # Popular ones. Most drives end in or around them.
TOWN_RADIUS_KM = 5.0  # On a wider network, places still gather at the centre.
SPREADS_KM, SPREAD_SHARES = (0.15, 0.8), (0.7, 0.3)  # How far from its place a drive ends.
N_HABITS, HABIT_SIGMA = 4, 0.2  # A habit is a random liking for each edge, which varies routes.
SHORT_STAY_S = 300, 2400  # Between two fares, or at an errand.
# Means and standard deviations, in hours.
USUAL_DEPARTURE, DAILY_SHIFT, WORKDAY = (8, 0.7), 0.2, (8.5, 0.5)
WEEKEND_DEPARTURE = 9, 17  # Any hour between these.
ERRAND_SHARE = 0.3  # Of workdays.
COMMUTE_KM, SHORTEST_COMMUTE_KM = 8, 1.5  # Homes thin out beyond the first, and within the second.
AWAKE_S, ASLEEP_FIX_S = 900, 600  # A parked receiver keeps its rate this long, and then slows.

# Less regular lives. These figures are plausible, and fitted to no survey.
DAY_OFF_SHARE, AT_HOME_SHARE = 0.15, 0.3  # Of weekdays; and of days off, those with no drive.
OTHER_HOURS_SHARE, OTHER_HOURS, USUAL_HOURS = 0.2, 2.5, 0.5  # Of workdays, and how far each shifts.
OUTING_SHARE, OUTING_S = 0.3, (1800, 10_800)  # Of days, those with a second outing; its stays.
STREET_AWAY_SHARE, STREET_AWAY_KM = 0.3, 0.2  # Of arrivals at home or at work.
SLEEPER_SHARE, SLEEP_AFTER_S, WAKE_KM = 0.4, (60, 300), (0.15, 0.4)  # Of loggers.


def simulate_fleet(
    roads: RoadNetwork,
    *,
    n_vehicles: int = 100,
    trips_per_vehicle: int = 40,
    fix_interval_s: float = 15,
    gps_noise_m: float = 10,
    commuters: bool = False,
    irregular: bool = False,
    weeks: int = 3,
    seed: int | None = None,
) -> Fixes:
    """Simulate the GPS fixes of a fleet with popular places, route habits and stops at lights.

    Parameters
    ----------
    roads : RoadNetwork
    n_vehicles : int
    trips_per_vehicle : int
        How many fares each taxi drives. Commuters do not use it.
    fix_interval_s : float
        The seconds between two fixes.
    gps_noise_m : float
        The standard deviation of a fix's error along each axis, in metres.
    commuters : bool
        In place of taxis, simulate vehicles with a home, which they leave once a day, a workplace
        and errands. Parked, they go on recording: as often as before for 15 minutes, and then
        every 10.
    irregular : bool
        Give commuters days off, more errands, other hours, parking a street away, and loggers that
        sleep while parked. Regular ones are easier to attack, so they are the cautious default.
    weeks : int
        How long commuters are followed.
    seed : int, optional
        By default every call gives another fleet.

    Returns
    -------
    Fixes
        What `match` takes.
    """
    n_vehicles = whole("n_vehicles", n_vehicles)
    positive("fix_interval_s", fix_interval_s)
    if not 0 <= gps_noise_m < np.inf:
        raise InputError(f"gps_noise_m must be a finite number of 0 or more, not {gps_noise_m}.")
    if irregular and not commuters:
        raise InputError("Only commuters can be irregular. Set commuters too, or leave it out.")
    rng = stream(seed, "fleet")
    if commuters:
        driven = commutes(roads, n_vehicles, whole("weeks", weeks), rng, irregular=irregular)
    else:
        driven = drives(roads, n_vehicles, whole("trips_per_vehicle", trips_per_vehicle), rng)
    return record(
        roads, list(driven), fix_interval_s, gps_noise_m, rng, parked=commuters, may_sleep=irregular
    )


class _Town:
    """What a fleet's drivers share: popular places, traffic lights and a few route habits."""

    def __init__(self, roads: RoadNetwork, rng: np.random.Generator) -> None:
        self.roads, self.rng = roads, rng
        from_centre_km = np.hypot(*roads.xy_km.T)
        radius_km = min(np.median(from_centre_km) + 1e-3, TOWN_RADIUS_KM)
        centrality = np.exp(-2 * from_centre_km / radius_km)
        self.places = rng.choice(roads.n_nodes, N_PLACES, p=centrality / centrality.sum())
        felt_by_all_s = roads.time_s * rng.lognormal(0, HABIT_SIGMA, roads.n_edges)
        self.habits = felt_by_all_s * rng.lognormal(0, HABIT_SIGMA, (N_HABITS, roads.n_edges))
        self.at_light = place_lights(roads, rng)[roads.tail]

    def popular_nodes(self, count: int = 8) -> np.ndarray:
        """A few nodes in and around the places, whose popularity follows Zipf's law."""
        popularity = 1 / np.arange(2, N_PLACES + 2)
        place = self.places[self.rng.choice(N_PLACES, count, p=popularity / popularity.sum())]
        spread_km = self.rng.choice(SPREADS_KM, (count, 1), p=SPREAD_SHARES)
        shift_km = spread_km * self.rng.normal(size=(count, 2))
        return self.roads.snap(self.roads.xy_km[place] + shift_km)

    def away_from(self, here: int) -> int:
        return far_goal(self.roads, here, self.popular_nodes())

    def home_near(self, work: int) -> int:
        apart_km = np.hypot(*(self.roads.xy_km - self.roads.xy_km[work]).T)
        weight = np.exp(-apart_km / COMMUTE_KM) * np.minimum(apart_km, SHORTEST_COMMUTE_KM) ** 8
        return int(self.rng.choice(self.roads.n_nodes, p=weight / weight.sum()))

    def parking_at(self, place: int) -> int:
        """The place itself, or at times a node a street away."""
        near = self.roads.tree.query_ball_point(self.roads.xy_km[place], STREET_AWAY_KM)
        return (
            int(self.rng.choice(sorted(near))) if self.rng.random() < STREET_AWAY_SHARE else place
        )

    def drive(self, vehicle: int, here: int, goal: int, now_s: float) -> Drive:
        edges = route_edges(self.roads, here, goal, self.habits[vehicle % N_HABITS])
        moving_s = self.roads.time_s[edges] * _congestion(now_s / HOUR_S % 24)
        return Drive(vehicle, edges, drive_times_s(moving_s, self.at_light[edges], now_s, self.rng))


def _congestion(hour: float) -> float:
    """The factor on travel times: 1.15 at night, rising to 1.55 at 08:30 and at 17:30."""
    from_rush_hour = abs(hour - 13) - 4.5
    return 1.15 + 0.4 * np.exp(-(from_rush_hour**2) / 3)


def drives(
    roads: RoadNetwork, n_vehicles: int, trips_per_vehicle: int, rng: np.random.Generator
) -> Iterator[Drive]:
    """Drives like a taxi's, from one popular place to the next."""
    town = _Town(roads, rng)
    for vehicle in bar(range(n_vehicles), "Simulating a fleet"):
        now_s = FIRST_DAY_S + rng.uniform(0, DAY_S)
        here = int(town.popular_nodes()[0])
        for _ in range(trips_per_vehicle):
            goal = town.away_from(here)
            drive = town.drive(vehicle, here, goal, now_s)
            yield drive
            now_s, here = drive.times_s[-1] + rng.uniform(*SHORT_STAY_S), goal


def commutes(
    roads: RoadNetwork,
    n_vehicles: int,
    weeks: int,
    rng: np.random.Generator,
    *,
    irregular: bool = False,
) -> Iterator[Drive]:
    """From home to work and back on weekdays, at times by way of an errand; one errand on others.

    Workplaces and errands are at popular places. Homes are anywhere, mostly within 15 km of work.
    """
    town = _Town(roads, rng)
    for vehicle in bar(range(n_vehicles), "Simulating commuters"):
        work = int(town.popular_nodes()[0])
        home = town.home_near(work)
        usual_hour, now_s, here = rng.normal(*USUAL_DEPARTURE), 0.0, home
        for day in range(7 * weeks):
            plan = _irregular_day if irregular else _regular_day
            hour, stays = plan(town, home, work, usual_hour if day % 7 < 5 else None)
            now_s = max(now_s, FIRST_DAY_S + day * DAY_S + hour * HOUR_S)
            for goal, stay_s in stays:
                if goal != here:
                    drive = town.drive(vehicle, here, goal, now_s)
                    yield drive
                    now_s, here = drive.times_s[-1] + stay_s, goal


Day = tuple[float, list[tuple[int, float]]]  # The hour of leaving, and each goal with its stay.


def _regular_day(town: _Town, home: int, work: int, usual_hour: float | None) -> Day:
    """A workday or, with no `usual_hour`, a day off."""
    rng = town.rng
    errand, errand_s = town.away_from(home), rng.uniform(*SHORT_STAY_S)
    if usual_hour is None:
        return rng.uniform(*WEEKEND_DEPARTURE), [(errand, errand_s), (home, HOUR_S)]
    hour = rng.normal(usual_hour, DAILY_SHIFT)
    stays = [(work, rng.normal(*WORKDAY) * HOUR_S)]
    if rng.random() < ERRAND_SHARE:
        stays.append((errand, errand_s))
    return hour, [*stays, (home, HOUR_S)]


def _irregular_day(town: _Town, home: int, work: int, usual_hour: float | None) -> Day:
    rng = town.rng
    if rng.random() < DAY_OFF_SHARE:
        usual_hour = None
    if usual_hour is None and rng.random() < AT_HOME_SHARE:
        return 0, []
    hour, stays = _regular_day(town, town.parking_at(home), town.parking_at(work), usual_hour)
    hour += rng.normal(0, OTHER_HOURS if rng.random() < OTHER_HOURS_SHARE else USUAL_HOURS)
    if rng.random() < OUTING_SHARE:
        stays += [(town.away_from(home), rng.uniform(*OUTING_S)), (town.parking_at(home), HOUR_S)]
    return hour, stays


def record(
    roads: RoadNetwork,
    driven: list[Drive],
    fix_interval_s: float,
    gps_noise_m: float,
    rng: np.random.Generator,
    *,
    parked: bool = False,
    may_sleep: bool = False,
) -> Fixes:
    """What a GPS receiver makes of the drives: a fare each, or with `parked`, one whole track."""
    pieces = cut_into_pieces(roads)
    times = list((_times_with_parking if parked else _times_driving)(driven, fix_interval_s))
    if may_sleep:
        times = list(_times_awake(roads, driven, times, rng))
    xy_km = np.concatenate([d.position_km(pieces, t) for d, t in zip(driven, times, strict=True)])
    lat, lon = from_plane_km(roads.centre, xy_km + rng.normal(0, gps_noise_m / 1000, xy_km.shape))
    drive = np.repeat(np.arange(len(driven), dtype=np.int32), [len(t) for t in times])
    vehicle = np.array([d.vehicle for d in driven], np.int32)[drive]
    names = np.array([f"simulated-{i:04}" for i in range(vehicle.max() + 1)])
    fare = np.zeros_like(drive) if parked else drive
    return Fixes(vehicle, names, np.concatenate(times), lat, lon, fare, simulated=True)


def _times_driving(driven: list[Drive], fix_interval_s: float) -> Iterator[np.ndarray]:
    """The times of each drive's fixes."""
    for drive in driven:
        yield np.arange(np.ceil(drive.times_s[0]), drive.times_s[-1] + 1, fix_interval_s)


def _times_with_parking(driven: list[Drive], fix_interval_s: float) -> Iterator[np.ndarray]:
    """The times of each drive's fixes, and of those that follow until the vehicle leaves again."""
    for drive, following in zip(driven, [*driven[1:], None], strict=True):
        until_s = asleep_s = drive.times_s[-1] + AWAKE_S
        if following and following.vehicle == drive.vehicle:
            until_s = following.times_s[0]
        awake = np.arange(np.ceil(drive.times_s[0]), min(asleep_s, until_s), fix_interval_s)
        asleep = np.arange(awake[-1], until_s, max(ASLEEP_FIX_S, fix_interval_s))
        yield np.r_[awake[:-1], asleep]


def _times_awake(
    roads: RoadNetwork, driven: list[Drive], times: list[np.ndarray], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Some loggers fall asleep soon after each drive, and wake some way into the next."""
    sleeps = rng.random(driven[-1].vehicle + 1) < SLEEPER_SHARE
    after_s = rng.uniform(*SLEEP_AFTER_S, len(sleeps))
    for drive, time_s in zip(driven, times, strict=True):
        if sleeps[drive.vehicle]:
            driven_km = np.cumsum(roads.length_m[drive.edges]) / 1000
            woke_s = np.interp(rng.uniform(*WAKE_KM), driven_km, drive.times_s[1::2])
            time_s = time_s[
                (time_s >= woke_s) & (time_s <= drive.times_s[-1] + after_s[drive.vehicle])
            ]
        yield time_s
