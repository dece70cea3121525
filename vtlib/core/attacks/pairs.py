"""History's reports beside their truth, from which attacks learn a mechanism's timing and noise."""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.core.attacks.observations import Observations, observations_of
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.stops import STOP_S
from vtlib.core.traces.trips import Trips

TICK_S = 0.001  # Stamps are written to the millisecond.
LEAST_EXPLAINED = 0.9  # The share of stamps that must fit the rule of a shared clock.
LAG_REPORTS = 5000  # Enough to find a lag.
COARSE_LAGS_S, FINE_LAGS_S = np.arange(-120.0, 901, 20), np.arange(-12.0, 13)
CLEARLY_CLOSER = 0.98  # A lag that explains less of the noise than this leaves may be chance.
BLUR_QUANTILE = 0.95  # Larger gaps between a fix and its matched route are the matcher's slips.
OUTSIDE_EDGES_S = np.array([-900.0, -200, -60, -20, 0, 20, 60, 200, 900])
LEAST_TRIPS = 10  # From which the blur in one of those bands is learned.


class Timing(NamedTuple):
    """How a report's stamp relates to the time of the position in it.

    Attributes
    ----------
    lag_s : float
        How much later the stamp is, on average. It is negative where times are rounded down.
    rounded_at_s : float or None
        Where times are rounded down, a report is of the first fix from its stamp plus this.
    """

    lag_s: float = 0.0
    rounded_at_s: float | None = None


class Blur(NamedTuple):
    """The variance, on each axis, of a vehicle's position about the nodes that stand for it.

    Attributes
    ----------
    during_km2 : float
        About the line between a move's nodes. It holds the error of GPS, the spacing of the nodes,
        and any doubt about a report's time.
    outside_km2 : float array
        About a trip's first or last node, in each band of time before or after the trip. It is
        small where vehicles stand between trips, and NaN where history shows too little.
    """

    during_km2: float
    outside_km2: np.ndarray = np.full(len(OUTSIDE_EDGES_S) + 1, np.nan)

    def outside(self, outside_s: np.ndarray) -> np.ndarray:
        """`outside_km2` so long after a trip or, for negative times, before it."""
        return self.outside_km2[OUTSIDE_EDGES_S.searchsorted(outside_s)]


def _robust_mean(squares: np.ndarray) -> float:
    return float(np.minimum(squares, np.quantile(squares, BLUR_QUANTILE)).mean())


class _Paths:
    """Where some vehicles were at any time, by straight lines between known points."""

    def __init__(self, offsets: np.ndarray, time_s: np.ndarray, xy_km: np.ndarray) -> None:
        self._first_s, self._last_s = time_s[offsets[:-1]], time_s[offsets[1:] - 1]
        # One clock that rises through all paths lets a single search serve them.
        self._begins_s = np.r_[0, np.cumsum(self._last_s - self._first_s + 1)]
        self._clock_s = self._on_clock(owners(offsets), time_s)
        self._time_s, self._xy_km = time_s, xy_km

    def _on_clock(self, path: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        first_s = self._first_s[path]
        return self._begins_s[path] + (np.clip(time_s, first_s, self._last_s[path]) - first_s)

    def at(self, path: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        clock_s = self._on_clock(path, time_s)
        return np.transpose([np.interp(clock_s, self._clock_s, km) for km in self._xy_km.T])

    def next_known_s(self, path: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        """The time of the first known point from each time on, or else of the path's last."""
        return self._time_s[self._clock_s.searchsorted(self._on_clock(path, time_s) - TICK_S)]


class TrainingPairs:
    """Trips of history, and the reports that a mechanism made of them, slot for slot.

    Attributes
    ----------
    truth, reports : Trips
        A trip of the truth is several of the reports' where its pseudonym changes.
    vehicle : (len(reports),) str array
        The true vehicle behind each trip of the reports.
    """

    def __init__(self, truth: Trips, reports: Trips) -> None:
        self.truth, self.reports = truth, reports
        self._true_trip = truth.owner[reports.offsets[:-1]]
        self.vehicle = truth.vehicle[self._true_trip]
        self._nodes = _Paths(truth.offsets, truth.time_s, truth.roads.xy_km[truth.node])
        # What the mechanism was given: real fixes, points on the ground, or nodes.
        self._inputs, self._input_of = self._nodes, self._true_trip
        if reports.tracks:
            truth = truth.with_tracks()
            names, self._input_of = np.unique(truth.vehicle[self._true_trip], return_inverse=True)
            tracks = [truth.tracks[name] for name in names.tolist()]
            fixes = np.concatenate(tracks)
            xy_km = to_plane_km(truth.roads.centre, fixes["lat"], fixes["lon"])
            self._inputs = _Paths(offsets_of(list(map(len, tracks))), fixes["time_s"], xy_km)
        elif reports.placed_km is not None:
            self._inputs = _Paths(truth.offsets, truth.time_s, truth.xy_km)

    def _input_km(self, observed: Observations, timing: Timing) -> np.ndarray:
        path, time_s = self._input_of[observed.trip], observed.time_s
        if timing.rounded_at_s is not None:
            stamp_s = time_s + timing.lag_s
            time_s = self._inputs.next_known_s(path, stamp_s + timing.rounded_at_s)
        return self._inputs.at(path, time_s)

    def noise_km(self, observed: Observations, timing: Timing) -> np.ndarray:
        """Each report less the position that it was made from. `timing`'s lag is already off."""
        noise_km = observed.xy_km - self._input_km(observed, timing)
        return noise_km.round(9)  # A projection's last digits must not decide a histogram's cell.

    def blur(self, timing: Timing) -> Blur:
        """How far the positions that reports were made from lie from their trips' nodes."""
        observed = observations_of(self.reports, lag_s=timing.lag_s, margin_s=STOP_S)
        nodes_km = self._nodes.at(self._true_trip[observed.trip], observed.time_s)
        squares = ((self._input_km(observed, timing) - nodes_km) ** 2).mean(axis=1)
        outside_s = observed.outside_s(self.reports)
        band = OUTSIDE_EDGES_S.searchsorted(outside_s)
        outside_km2 = np.full(len(OUTSIDE_EDGES_S) + 1, np.nan)
        for i in range(len(outside_km2)):
            rows = (band == i) & (outside_s != 0)
            if len(np.unique(observed.trip[rows])) >= LEAST_TRIPS:
                outside_km2[i] = _robust_mean(squares[rows])
        return Blur(_robust_mean(np.r_[squares[outside_s == 0], 0]), outside_km2)

    def clock_timing(self) -> Timing:
        """The timing of stamps that are rounded down to a shared clock, if these are.

        It is read from the times alone, so no noise can hide it.
        """
        observed = observations_of(self.reports, reach_s=0)
        ticks = np.round(observed.time_s / TICK_S).astype(np.int64)
        if not self.reports.tracks or len(np.unique(ticks)) < 2:
            return Timing()
        step = int(np.gcd.reduce(ticks - ticks[0]))
        path, past_s = self._input_of[observed.trip], float(ticks[0] % step * TICK_S)
        # A released file's stamps have been moved toward their fixes, either way from the clock.
        found = []
        for rounded_at_s in [-past_s, step * TICK_S - past_s] if past_s else [0.0]:
            rounded_s = observed.time_s + rounded_at_s
            wait_s = self._inputs.next_known_s(path, rounded_s) - rounded_s
            explained = np.abs(wait_s) < step * TICK_S
            if explained.mean() >= LEAST_EXPLAINED:
                found.append(Timing(-rounded_at_s - float(wait_s[explained].mean()), rounded_at_s))
        return min(found, key=lambda timing: abs(timing.lag_s), default=Timing())

    def fit_timing(self) -> Timing:
        """That of the clock, unless a steady lag brings the reports clearly closer to the truth.

        A repeat grows stale, which looks like a lag, and the first report from a grid's cell lies
        ahead of the vehicle, which looks like a lead. So the lag must fit with and without repeats.
        """
        observed = observations_of(self.reports, reach_s=0)
        is_fresh = ~observed.repeats
        enough = np.cumsum(is_fresh) < LAG_REPORTS
        every, fresh = observed.where(enough), observed.where(enough & is_fresh)
        if not len(fresh.time_s):
            return Timing()

        def spread_km(timing: Timing, rows: Observations = fresh) -> float:
            noise_km = self.noise_km(rows._replace(time_s=rows.time_s - timing.lag_s), timing)
            return float(np.hypot(*(noise_km - noise_km.mean(axis=0)).T).mean())

        coarse = min(map(Timing, COARSE_LAGS_S.tolist()), key=spread_km)
        steady = min(map(Timing, (coarse.lag_s + FINE_LAGS_S).tolist()), key=spread_km)
        clock = self.clock_timing()
        for rows in (fresh, every):
            if spread_km(steady, rows) >= CLEARLY_CLOSER * spread_km(clock, rows):
                return clock
        return steady

    def mistimed_share(self) -> float:
        """How often the usual lag points to another node than the one nearest to the real fix."""
        timing = self.clock_timing()
        observed = observations_of(self.reports, lag_s=timing.lag_s, reach_s=0)
        if timing.rounded_at_s is None or not len(observed.time_s):
            return 0.0
        fix_km = self._input_km(observed, timing)
        usual_km = self._input_km(observed, Timing(timing.lag_s))
        roads = self.truth.roads
        return float(np.mean(roads.snap(fix_km) != roads.snap(usual_km)))
