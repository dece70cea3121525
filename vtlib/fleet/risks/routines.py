"""Routines: a commuter makes one trip to work a day, and one back.

In a crowd, noise leaves several drivers who could have made any one trip, so no pair of pseudonyms
can be linked for sure. But a driver takes only one of a morning's trips, and that settles much. So
each day's trips are dealt out among all the drivers, again and again, by how well they fit each
driver's other days. This is Markov chain Monte Carlo data association (Oh et al. 2009).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, eigh
from scipy.spatial import KDTree
from scipy.special import expit

from vtlib.algorithms.ragged import groups, offsets_of
from vtlib.compiled import kernel
from vtlib.fleet.risks.events import END, START
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import fit_choice, stacked
from vtlib.fleet.risks.reports import DAY_S, HOUR_S, ReportIndex, apart_km, is_weekend

OUT, BACK = WAYS = range(2)  # From home to work, and from work to home.
OTHER = NOBODY = -1
# A trip's outline is so many points from its home end on, then the log of its duration, and last
# its hour.
POINTS, SHORTEST_S = 7, 60.0
SAME_PLACE_KM = 0.3
ODD_HOUR = 6  # A trip this many times further from its usual hour than the median is no routine.
LEAST_VARIANCE = 1e-3  # Of any part of an outline, so that exact reports divide nothing by 0.
LOG_ODDS_RANGE = -3, 5  # That a trip is routine. Below the first, it is not dealt.
FREEDOM = 10  # Of Student's t, for a trip about its driver's mean: noise has long tails.
MOST_LOG = 50  # Surer odds would swamp their sums.
MOST_ATTENDANCE = 0.95  # Anyone may miss a day.
N_OPTIONS, SEARCHED_AXES = 12, 6  # The drivers who are tried for a trip, and how they are found.
# Deals in one chain stay alike, so many short chains do better than a long one.
CHAINS, WARMING_DEALS, DEALS, SWEEPS, OFFERS = 6, 2, 3, 4, 4


class Spread(NamedTuple):
    """How outlines vary, along axes on which they do so independently. The drivers' mean is 0."""

    within: np.ndarray  # (ways, axes): the variance between one driver's days.
    between: np.ndarray  # (ways, axes): that between drivers.
    shared: np.ndarray  # (axes,): the covariance of a driver's way out and way back.


class Routes(NamedTuple):
    """Drivers' routines, as some of their trips show them."""

    outline: np.ndarray  # (..., ways, parts): the mean, without the hour.
    n_trips: np.ndarray  # (..., ways)

    def at(self, *index: np.ndarray | int) -> "Routes":
        return Routes(self.outline[index], self.n_trips[index])


def true_ways(training: LabelledReports) -> np.ndarray:
    """The way of each pseudonym's trip. Work is where most trips from home end."""
    reports, events = training.reports, training.events
    middle_s = training.true_s[(reports.firsts + reports.lasts) // 2]
    way = np.full(len(middle_s), OTHER)
    for vehicle, own in groups(training.vehicle):
        if (home_km := training.homes_km.get(vehicle)) is None:
            continue
        own_events = events[events["vehicle"] == vehicle]
        starts, ends = (own_events[own_events["kind"] == kind] for kind in (START, END))
        trip = np.maximum(starts["from_s"].searchsorted(middle_s[own]) - 1, 0)
        from_km, to_km = starts["xy_km"][trip], ends["xy_km"][trip]
        leaves, returns = (apart_km(km, home_km) < SAME_PLACE_KM for km in (from_km, to_km))
        alike = (apart_km(to_km[:, None], to_km) < SAME_PLACE_KM) & leaves & ~returns
        usual = alike.sum(axis=1).argmax()
        way[own[alike[usual]]] = OUT
        way[own[returns & ~leaves & (apart_km(from_km, to_km[usual]) < SAME_PLACE_KM)]] = BACK
    for each in WAYS:
        trips = np.flatnonzero(way == each)
        hour, off = np.exp(2j * np.pi * middle_s[trips] / DAY_S), np.zeros(len(trips))
        for _, own in groups(training.vehicle[trips]):
            apart = np.abs(np.angle(hour[own, None] / hour[own]))
            off[own] = apart[apart.sum(axis=1).argmin()]
        way[trips[off > ODD_HOUR * np.median(np.r_[off, 0])]] = OTHER
    return way


class Routines:
    """What the routines of history's drivers look like, given the `way` of each pseudonym.

    Attributes
    ----------
    known : Routes
        Those of history's vehicles.
    noise : (parts, parts) float array
        The covariance of one trip's outline about its driver's.
    """

    def __init__(
        self, training: LabelledReports, way: np.ndarray, rng: np.random.Generator
    ) -> None:
        reports, both = training.reports, np.ones((len(way), len(WAYS)), bool)
        self.net = fit_choice(_way_features(reports), both, way, rng, training.vehicle)
        hour = np.exp(2j * np.pi * reports.time_s[reports.firsts] / DAY_S)
        self.usual_s = np.angle([hour[way == each].sum() for each in WAYS]) * DAY_S / (2 * np.pi)
        trips = (*self._outlines(reports, way), way, training.vehicle)
        outline, day, way, vehicle = (column[way != OTHER] for column in trips)
        total, n_trips = _totals(outline, way, vehicle, len(training.tracks))
        mean = total / np.maximum(n_trips, 1)[..., None]
        self.known = Routes(mean[..., :-1], n_trips)
        n_daily = [_on_a_workday(np.bincount(day[way == each] - day.min())) for each in WAYS]
        self.attendance = np.divide(n_daily, np.count_nonzero(n_trips[:, OUT]))

        # A mean lies nearer to the trips that made it than to new ones.
        n_alike = n_trips[vehicle, way, None]
        off = (outline - mean[vehicle, way]) * np.sqrt(n_alike / np.maximum(n_alike - 1, 1))
        commutes = n_trips.min(axis=1) > 1
        self.middle = mean[commutes].mean(axis=0)
        self.middle[:, :-1] = self.middle[:, :-1].mean(axis=0)
        drivers = mean[commutes] - self.middle
        noise = _points_covariance(off)
        axes = eigh(_points_covariance(drivers), noise)[1]
        self.axes = block_diag(np.kron(axes, np.eye(2)), 1, 1)
        off, drivers = off @ self.axes, drivers @ self.axes
        within = np.array([(off[way == each] ** 2).mean(axis=0) for each in WAYS]) + LEAST_VARIANCE
        between = (drivers**2 - within / n_trips[commutes, :, None]).mean(axis=0)
        between = np.maximum(between, LEAST_VARIANCE)
        most = np.sqrt(between.prod(axis=0))
        self.spread = Spread(within, between, drivers.prod(axis=1).mean(axis=0).clip(-most, most))
        self.noise = block_diag(np.kron(noise, np.eye(2)), within[OUT, -2])

    def deal(self, reports: ReportIndex, rng: np.random.Generator) -> tuple[np.ndarray, Routes]:
        """Draw ways in which the trips may belong together, at a cost in proportion to them.

        Returns
        -------
        driver : (deals, pseudonyms) int array
            Who made each trip to work, or `NOBODY`. Each deal numbers the drivers in its own way.
            A trip back has none, since an errand after work would pass for one.
        routes : Routes
            As (deals, drivers, ...).
        """
        log_odds = self.net(_way_features(reports)).astype(float)
        way, log_odds = log_odds.argmax(axis=1), log_odds.max(axis=1)
        outline, day = self._outlines(reports, way)
        turn = len(WAYS) * (day - day.min()) + way  # A driver takes one trip a turn, at most.
        dealt = np.flatnonzero(log_odds >= min(LOG_ODDS_RANGE[0], log_odds.max()))
        dealt = dealt[np.argsort(turn[dealt], kind="stable")]
        outline, way, turn = outline[dealt], way[dealt], turn[dealt]
        log_odds = log_odds[dealt].clip(*LOG_ODDS_RANGE)
        n_daily = np.bincount(turn // len(WAYS), expit(log_odds) * (way == OUT))
        n_drivers = int(_on_a_workday(n_daily) / self.attendance[OUT]) + 1

        # The odds that a trip is a driver's, and nobody's routine, but for its fit to that driver.
        trips = (outline - self.middle[way]) @ self.axes
        variance = (self.spread.within + self.spread.between)[way]
        n_absent = n_drivers * (1 - np.minimum(self.attendance, MOST_ATTENDANCE))
        log_odds += (trips**2 / variance + np.log(variance)).sum(axis=1) / 2 - np.log(n_absent[way])

        drivers, totals = np.full((CHAINS * DEALS, len(day)), NOBODY, np.int32), []
        for row, driver in enumerate(self._chains(trips, turn, log_odds, n_drivers, rng)):
            drivers[row, dealt[way == OUT]] = driver[way == OUT]
            totals.append(_totals(outline[:, :-1], way, driver, n_drivers))
        total, n_trips = map(np.array, zip(*totals, strict=True))
        return drivers, Routes(total / np.maximum(n_trips, 1)[..., None], n_trips)

    def _chains(
        self,
        trips: np.ndarray,
        turn: np.ndarray,
        log_odds: np.ndarray,
        n_drivers: int,
        rng: np.random.Generator,
    ) -> Iterator[np.ndarray]:
        """Each deal's driver of each trip. A chain begins with a driver for each trip of a turn."""
        way, n_in_turn = turn % len(WAYS), np.bincount(turn)
        offsets = offsets_of(n_in_turn)
        for _ in range(CHAINS):
            first = np.argmax(n_in_turn * rng.uniform(0.8, 1, len(n_in_turn)))  # A busy one.
            seeds = rng.permutation(np.flatnonzero(turn == first))[:n_drivers]
            driver = np.full(len(trips), NOBODY)
            driver[seeds] = np.arange(len(seeds))
            for deal in range(-WARMING_DEALS, DEALS):
                total, n_trips = _totals(trips, way, driver, n_drivers)
                options = self._options(trips, way, driver, total, n_trips)
                state = driver, total, n_trips
                _sweep(self.spread, trips, way, log_odds, offsets, options, *state, rng)
                if deal >= 0:
                    yield driver

    def _options(
        self,
        trips: np.ndarray,
        way: np.ndarray,
        driver: np.ndarray,
        total: np.ndarray,
        n_trips: np.ndarray,
    ) -> np.ndarray:
        """The drivers nearest to each trip, among them its present one."""
        ranks = np.arange(1, min(N_OPTIONS, len(total)) + 1)
        options = np.empty((len(trips), len(ranks)), int)
        for each, within, between in zip(WAYS, *self.spread[:2], strict=True):
            telling = np.argsort(within / between)[:SEARCHED_AXES]
            drivers, wanted = (
                (points / np.sqrt(within))[:, telling]
                for points in (_expected(self.spread, total, n_trips, each)[0], trips[way == each])
            )
            options[way == each] = KDTree(drivers).query(wanted, ranks, eps=0.5)[1]
        left_out = (driver != NOBODY) & (options != driver[:, None]).all(axis=1)
        options[left_out, -1] = driver[left_out]
        return options

    def _outlines(self, reports: ReportIndex, way: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pseudonym's outline, and its day. A way's days are centred on its usual hour."""
        route_km, begun_s = reports.routes_km(POINTS), reports.time_s[reports.firsts]
        route_km[way == BACK] = route_km[way == BACK, ::-1]
        day, into_s = np.divmod(begun_s - self.usual_s[way] + DAY_S / 2, DAY_S)
        log_length = np.log(reports.time_s[reports.lasts] - begun_s + SHORTEST_S)
        return np.c_[route_km.reshape(len(way), -1), log_length, into_s / HOUR_S], day.astype(int)


def _way_features(reports: ReportIndex) -> np.ndarray:
    """As (pseudonyms, ways, features): when each trip is made, and between which places."""
    begun_s = reports.time_s[reports.firsts]
    angle = 2 * np.pi * begun_s / DAY_S
    columns = [wave(n * angle) for wave in (np.cos, np.sin) for n in (1, 2)]
    columns += [is_weekend(begun_s), np.log(reports.time_s[reports.lasts] - begun_s + SHORTEST_S)]
    columns += [*reports.xy_km[reports.firsts].T, *reports.xy_km[reports.lasts].T]
    return stacked(np.array(WAYS), *(column[:, None] for column in columns))


def _on_a_workday(n_daily: np.ndarray) -> float:
    """How many trips there are on the day of an average trip, so that holidays hardly count."""
    return float(n_daily @ n_daily / max(n_daily.sum(), 1))


def _points_covariance(outlines: np.ndarray) -> np.ndarray:
    """That of the points along one compass axis. East and north are taken to vary alike."""
    km = outlines[..., : 2 * POINTS].reshape(-1, POINTS, 2)
    return np.einsum("npa,nqa->pq", km, km) / (2 * len(km)) + LEAST_VARIANCE * np.eye(POINTS)


def _totals(
    trips: np.ndarray, way: np.ndarray, driver: np.ndarray, n_drivers: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each driver's trips each way, and their number."""
    taken, shape = driver != NOBODY, (n_drivers, len(WAYS))
    cell, size = (driver * len(WAYS) + way)[taken], n_drivers * len(WAYS)
    total = np.stack([np.bincount(cell, part, size) for part in trips[taken].T], axis=1)
    return total.reshape(*shape, -1), np.bincount(cell, None, size).reshape(shape)


@kernel(fastmath=True)
def _expected(
    spread: Spread, total: np.ndarray, n_trips: np.ndarray, way: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the precision of each driver's next trip this way, as (drivers, axes)."""
    within, between, shared = spread
    mean, precision = np.empty((2, len(total), len(shared)))
    for k in range(len(total)):
        n_same, n_other = n_trips[k, way], n_trips[k, 1 - way]
        for axis in range(len(shared)):
            # First by the trips the other way, and then by those this way.
            gain = shared[axis] / (n_other * between[1 - way, axis] + within[1 - way, axis])
            prior = gain * total[k, 1 - way, axis]
            variance = between[way, axis] - gain * n_other * shared[axis]
            gain = variance / (n_same * variance + within[way, axis])
            mean[k, axis] = prior + gain * (total[k, way, axis] - n_same * prior)
            precision[k, axis] = 1 / (within[way, axis] * (1 + gain))
    return mean, precision


@kernel(fastmath=True)
def _sweep(
    spread: Spread,
    trips: np.ndarray,
    way: np.ndarray,
    log_odds: np.ndarray,
    offsets: np.ndarray,
    options: np.ndarray,
    driver: np.ndarray,
    total: np.ndarray,
    n_trips: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Deal each turn's trips anew, by the drivers' other trips. It updates `driver` and totals."""
    for step in range(SWEEPS * (len(offsets) - 1)):
        turn = step % (len(offsets) - 1)
        own = slice(offsets[turn], offsets[turn + 1])
        if own.start == own.stop:
            continue
        this_way = way[own.start]
        _count(trips[own], driver[own], -1, total[:, this_way], n_trips[:, this_way])
        mean, precision = _expected(spread, total, n_trips, this_way)
        scale = np.array([np.sqrt(row.prod()) for row in precision])
        odds = np.empty(options[own].shape)
        for i in range(own.start, own.stop):
            for column, k in enumerate(options[i]):
                square = 0.0
                for axis in range(trips.shape[1]):
                    square += (trips[i, axis] - mean[k, axis]) ** 2 * precision[k, axis]
                misfit = (FREEDOM + trips.shape[1]) / 2 * np.log1p(square / FREEDOM)
                odds[i - own.start, column] = scale[k] * np.exp(min(log_odds[i] - misfit, MOST_LOG))
        _swap(odds, options[own], driver[own], len(total), rng)
        _count(trips[own], driver[own], 1, total[:, this_way], n_trips[:, this_way])


@kernel()
def _count(
    trips: np.ndarray, driver: np.ndarray, sign: int, total: np.ndarray, n_trips: np.ndarray
) -> None:
    for i, k in enumerate(driver):
        if k != NOBODY:
            n_trips[k] += sign
            for axis in range(trips.shape[1]):
                total[k, axis] += sign * trips[i, axis]


@kernel()
def _swap(
    odds: np.ndarray,
    options: np.ndarray,
    driver: np.ndarray,
    n_drivers: int,
    rng: np.random.Generator,
) -> None:
    """Metropolis steps among matchings. `odds` are those of each option against `NOBODY`.

    A trip is offered to a driver by its odds. If that driver holds another, the two trips swap.
    """
    held = np.full(n_drivers, -1)
    for trip, k in enumerate(driver):
        if k != NOBODY:
            held[k] = trip
    all_odds = 1 + odds.sum(axis=1)
    for _ in range(OFFERS * len(driver)):
        trip = int(rng.random() * len(driver))
        old, new, left = driver[trip], NOBODY, rng.random() * all_odds[trip]
        for column in range(odds.shape[1]):
            left -= odds[trip, column]
            if left < 0:
                new = options[trip, column]
                break
        if new == old:
            continue
        rival = -1 if new == NOBODY else held[new]
        if rival >= 0:
            before = after = 0.0
            for column in range(odds.shape[1]):
                before += odds[rival, column] * (options[rival, column] == new)
                after += odds[rival, column] * (options[rival, column] == old)
            if old == NOBODY:  # Only an offer of the rival could undo this one.
                before, after = all_odds[rival], all_odds[trip]
            if rng.random() * before >= after:
                continue
            driver[rival] = old
        driver[trip] = new
        if new != NOBODY:
            held[new] = trip
        if old != NOBODY:
            held[old] = rival
