"""What each mechanism costs a buyer of traffic or of demand: `buyer_measures`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse import coo_array

from vtlib.core.cache import Entry, digest, stream
from vtlib.core.evaluation.cell import Setup
from vtlib.core.evaluation.evaluate import _check
from vtlib.core.evaluation.pool import run_tasks
from vtlib.core.evaluation.rows import labels
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import mechanisms_of
from vtlib.core.models.service import Service
from vtlib.core.progress import bar
from vtlib.core.store import Arrays, pack, unpack
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.tracks import PARKED, Tracks
from vtlib.core.traces.trips import Trips
from vtlib.errors import positive, whole
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.buyer import demand, traffic
from vtlib.fleet.buyer.demand import ZONE_KM, TripEnds
from vtlib.fleet.buyer.points import Points
from vtlib.fleet.buyer.traffic import Passes, SpeedBuyer, TrafficCounter, UsualPace, totals_at
from vtlib.tracker.smoother import Smoother

MEASURES = ("speed_error", "flow_error", "od_overlap")
SETTING = ["mechanism", "eps_per_km", "k", "alpha", "setting"]
# Fixes on the move: those that are scored, and those of history that a buyer learns from.
TARGET_FIXES, TUNING_FIXES, USUAL_FIXES = 240_000, 60_000, 240_000
TUNING_VEHICLES = 60
# The ways to read drives that a buyer tries, for ever noisier reports: the smoother's agility, and
# the seconds between the points that are matched.
SMOOTHINGS = ((None, 0), (4.0, 60), (0.5, 120), (0.0625, 240))
SPARSE_REPORTS = 2  # A release with at most so many reports a trip may be read as their ends.
_INDEXED_SLOTS = 100_000  # Enough of the trips' positions to tell which roads the matcher needs.


def buyer_measures(
    history: Trips,
    targets: Trips,
    mechanisms: Any,
    *,
    seed: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    service: Any = None,
    send_parked: bool = False,
    zone_km: float = ZONE_KM,
) -> pd.DataFrame:
    """Run each mechanism on the real fixes of the targets' vehicles, and use what it sends.

    The buyer has the attacker's map matcher and history. On history's vehicles it learns how much
    to smooth the reports, how to read trips from them, how far to trust their speeds, and how to
    scale for the driving that is withheld. The truth is what the same matcher and the same rule
    for stops make of the true fixes, so `none` loses nothing.

    Parameters
    ----------
    history, targets, mechanisms, seed, jobs, scheduler, service
        As for `evaluate`.
    send_parked : bool
        As for `risks`.
    zone_km : float
        The side of the square zones between which trips are counted.

    Returns
    -------
    DataFrame
        One row for each setting, with three measures:

        - `speed_error`, the relative error of the mean speed on each directed road in each hour of
          the day, weighted by true traffic. A road with no data takes history's speed.
        - `flow_error`, the summed absolute error of each directed road's passes, over all passes.
        - `od_overlap`, the overlap of the true and the rebuilt shares of trips between zones.

        Columns that end in `_low` and `_high` hold a 95% interval over the `buyer_vehicles`
        vehicles. More vehicles would average out more of the error. Those that end in `_control`
        hold what history alone tells, to a buyer who knows only the total of the passes.
    """
    zone_km, mechanisms = positive("zone_km", zone_km), mechanisms_of(mechanisms)
    seed = None if seed is None else whole("seed", seed, 0)
    _check(history, targets, service)
    mechanisms = [as_sent(each, history.interval_s, send_parked) for each in mechanisms]
    for mechanism in mechanisms:
        mechanism._check_scene(history, targets)
    setup = Setup(history, targets, service if isinstance(service, Service) else None)
    scene = [history.fingerprint, targets.fingerprint, seed, zone_km]
    scene.append(digest(setup.service and setup.service.destinations))

    def entry(mechanism: Mechanism) -> Entry | None:
        if seed is None or (modules := mechanism.modules()) is None:
            return None
        return Entry("buyer", [*scene, mechanism.identity()], [__name__, *modules])

    entries = list(map(entry, mechanisms))
    found: list[Any] = [each and each.read() for each in entries]
    waiting = [i for i, arrays in enumerate(found) if not arrays]
    tasks = [(mechanisms[i], seed, zone_km) for i in waiting]
    finished = run_tasks(_run, setup, tasks, jobs=jobs, scheduler=scheduler)
    for number, arrays in bar(finished, "Buyers", len(tasks)):
        found[waiting[number]] = arrays
        if (place := entries[waiting[number]]) is not None:
            place.write(arrays)
    named = pd.DataFrame([labels(mechanism, Smoother()) for mechanism in mechanisms])[SETTING]
    return named.join(pd.DataFrame([unpack(arrays["row"]) for arrays in found]))


@dataclass(frozen=True, eq=False)
class Truth:
    """The true fixes of some vehicles, and their traffic and trips. A track is a vehicle."""

    tracks: Tracks
    counter: TrafficCounter

    @cached_property
    def _points(self) -> Points:
        batches = list(map(Batch.of_track, self.tracks.values()))
        return Points.of(batches, self.counter.roads.centre)[0]

    @cached_property
    def passes(self) -> Passes:
        return self.counter.matched(self._points)

    @cached_property
    def trips(self) -> TripEnds:
        return demand.between_stops(self._points)

    @cached_property
    def usual_pace(self) -> UsualPace:
        return UsualPace.of(self.passes, self.counter.limit_pace_s)

    def sent(self, mechanism: Mechanism, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        """What a fitted mechanism sends for these fixes, and the vehicle of each pseudonym."""
        sent = mechanism._send_tracks(replace(mechanism.history, tracks=self.tracks), rng)
        batches = []
        for name, rows in sent.items():
            rows = rows.at_times(rows.time_s - mechanism._lag_s)
            if mechanism.traits.final:  # A file gives all its rows, whatever is asked.
                rows = rows[rows.time_s > self.tracks[name]["time_s"][0] - 1]
            batches.append(rows)
        points, source = Points.of(batches, self.counter.roads.centre)
        return points, pd.Index(list(self.tracks)).get_indexer(list(sent))[source]


class Buyer(NamedTuple):
    """What was learned on history of how to use one mechanism's reports."""

    read_passes: Callable[[Points], Passes]
    scales: np.ndarray  # From each road's rebuilt flow to its true one.
    speeds: SpeedBuyer
    read_trips: Callable[[Points], TripEnds]

    @classmethod
    def fit(
        cls, reports: Points, vehicle: np.ndarray, truth: Truth, others: Truth, zone_km: float
    ) -> "Buyer":
        """From what some of history's vehicles `sent`, their truth, and the truth of the others."""
        counter = truth.counter
        trip_readers = [partial(demand.between_stops, agility=a) for a, _ in SMOOTHINGS]
        pass_readers = [partial(counter.matched, agility=a, every_s=s) for a, s in SMOOTHINGS]
        if len(reports) <= SPARSE_REPORTS * len(truth.trips.origins):
            usual_km = np.concatenate([ends.xy_km for ends in others.trips])
            for returns in False, True:
                read = partial(demand.between_reports, returns=returns)
                trip_readers += [read, partial(_spread, read, reports.xy_km, usual_km)]
                pass_readers.append(partial(_routed, counter, read))
        overlaps = [demand.overlap_of_trips(truth.trips, r(reports), zone_km) for r in trip_readers]

        rebuilt = [read(reports) for read in pass_readers]
        true_flows, flows = counter.flows(truth.passes), list(map(counter.flows, rebuilt))
        errors = [
            traffic.flow_error(true_flows, traffic.best_scale(true_flows, f) * f) for f in flows
        ]
        best = int(np.argmin(errors))
        true, passes = truth.passes, rebuilt[best]
        halves = true.halves(true.track), passes.halves(vehicle[passes.track])
        scales = traffic.scales_by_road(*(np.array([*map(counter.flows, two)]) for two in halves))

        road_hours = np.unique(true.road_hour)
        totals = totals_at(road_hours, true), totals_at(road_hours, passes)
        speeds = SpeedBuyer.fit(*totals, others.usual_pace.at(road_hours))
        return cls(pass_readers[best], scales, speeds, trip_readers[np.argmax(overlaps)])


def _spread(
    read: Callable[[Points], TripEnds], reported_km: np.ndarray, usual_km: np.ndarray, sent: Points
) -> TripEnds:
    return demand.spread(read(sent), reported_km, usual_km)


def _routed(counter: TrafficCounter, read: Callable[[Points], TripEnds], sent: Points) -> Passes:
    return counter.routed(*read(sent))


def _run(setup: Setup, task: tuple[Mechanism, int | None, float]) -> Arrays:
    """Fit a buyer for one mechanism, and score it on the targets."""
    mechanism, seed, zone_km = task
    mechanism = mechanism._fitted(setup.history, seed, setup.service)
    public, rng = mechanism._public(), stream(seed, "buyer", mechanism._stream_label())
    tuning, others, truth = _samples(setup, public)
    buyer = Buyer.fit(*tuning.sent(public, rng), tuning, others, zone_km)
    reports, vehicle = truth.sent(mechanism, rng)
    passes, trips = buyer.read_passes(reports), buyer.read_trips(reports)
    passes = passes._replace(track=vehicle[passes.track])
    row = _speed_figures(truth, passes, buyer.speeds, others.usual_pace)
    row |= _flow_figures(truth, passes, buyer.scales, others)
    row |= _demand_figures(truth, trips, vehicle, others, zone_km)
    return {"row": pack(row | {"zone_km": zone_km, "buyer_vehicles": len(truth.tracks)})}


def _flow_figures(
    truth: Truth, rebuilt: Passes, scales: np.ndarray, others: Truth
) -> dict[str, float]:
    true = truth.passes
    tallies = [
        (true.track, true.road, true.passes),
        (rebuilt.track, rebuilt.road, scales[rebuilt.road] * rebuilt.passes),
    ]
    figures = _figures("flow_error", lambda _, totals: traffic.flow_error(*totals), tallies, truth)
    true_flows, usual_flows = truth.counter.flows(true), truth.counter.flows(others.passes)
    usual_flows *= true_flows.sum() / max(usual_flows.sum(), traffic.LEAST_PASSES)
    return figures | {"flow_error_control": traffic.flow_error(true_flows, usual_flows)}


def _demand_figures(
    truth: Truth, rebuilt: TripEnds, vehicle: np.ndarray, others: Truth, zone_km: float
) -> dict[str, float]:
    senders = truth.trips.origins.track, vehicle[rebuilt.origins.track]
    tallies = [
        (sender, demand.zone_pairs(trips, zone_km), np.ones(len(sender)))
        for sender, trips in zip(senders, (truth.trips, rebuilt), strict=True)
    ]
    figures = _figures("od_overlap", lambda _, totals: demand.od_overlap(*totals), tallies, truth)
    return figures | {
        "od_overlap_high": float(np.minimum(figures["od_overlap_high"], 1)),
        "od_overlap_control": demand.overlap_of_trips(truth.trips, others.trips, zone_km),
    }


def _speed_figures(
    truth: Truth, rebuilt: Passes, buyer: SpeedBuyer, usual: UsualPace
) -> dict[str, float]:
    def error(road_hours: np.ndarray, totals: np.ndarray) -> float:
        return traffic.speed_error(totals[:2], buyer.pace_s(totals[2:], usual.at(road_hours)))

    tallies = [
        (driven.track, driven.road_hour, amount)
        for driven in (truth.passes, rebuilt)
        for amount in (driven.passes, driven.seconds)
    ]
    road_hours = np.unique(truth.passes.road_hour)
    control = traffic.speed_error(totals_at(road_hours, truth.passes), usual.at(road_hours))
    figures = _figures("speed_error", error, tallies, truth)
    return figures | {"speed_error_control": control}


def _figures(
    name: str,
    measure: Callable[[np.ndarray, np.ndarray], float],
    tallies: list[tuple[np.ndarray, np.ndarray, np.ndarray]],
    truth: Truth,
) -> dict[str, float]:
    """A measure, and its 95% interval by the jackknife, which leaves out one vehicle at a time.

    Each tally is rows of vehicle, key and amount. `measure` takes the distinct keys, and each
    tally's total at each. A bootstrap would be biased, as a vehicle drawn twice doubles its errors.
    """
    n_vehicles = len(truth.tracks)
    keys = np.unique(np.concatenate([key for _, key, _ in tallies]))
    by_vehicle = [
        coo_array((amount, (vehicle, keys.searchsorted(key))), (n_vehicles, len(keys))).tocsr()
        for vehicle, key, amount in tallies
    ]
    totals = np.array([table.sum(axis=0) for table in by_vehicle], float)
    value, margin = measure(keys, totals), np.nan
    if n_vehicles > 1:
        without = [
            measure(keys, totals - [table[[vehicle]].toarray()[0] for table in by_vehicle])
            for vehicle in range(n_vehicles)
        ]
        margin = stats.t.ppf(0.975, n_vehicles - 1) * np.sqrt((n_vehicles - 1) * np.var(without))
    low, high = float(np.maximum(value - margin, 0)), float(value + margin)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _samples(setup: Setup, public: Mechanism) -> tuple[Truth, Truth, Truth]:
    """History's vehicles to tune on, its other vehicles, and the targets. Settings share them."""
    history, targets = setup.history.with_tracks(), setup.targets.with_tracks()
    models = setup.history.models
    every = history.n_slots // _INDEXED_SLOTS + 1
    counter = models.get("counter", lambda: TrafficCounter(history.roads, history[::every].xy_km))

    def truth(trips: Trips, names: list[str], n_fixes: float) -> Truth:
        def build() -> Truth:
            each = max(int(n_fixes / len(names)), 1)
            return Truth({name: _latest(trips.tracks[name], each) for name in names}, counter)

        return models.get("traffic", build, [trips.fingerprint, names, n_fixes])

    everyone = stream(0, "buyer").permutation(list(history.tracks)).tolist()
    known = set(public._training_trips().vehicle.tolist())  # A file may lack some vehicles.
    tuning = [name for name in everyone if name in known] or everyone
    tuning = tuning[: min(TUNING_VEHICLES, len(everyone) // 2)]
    scale = public._run_slots / Mechanism._run_slots  # A slow mechanism is run on fewer fixes.
    return (
        truth(history, tuning, scale * TUNING_FIXES),
        truth(history, [name for name in everyone if name not in tuning], USUAL_FIXES),
        truth(targets, list(targets.tracks), scale * TARGET_FIXES),
    )


def _latest(track: np.ndarray, n_driving: int) -> np.ndarray:
    """The end of a track, back to where it holds so many fixes on the move."""
    driving = np.flatnonzero(track["trip"] != PARKED)
    return track if len(driving) <= n_driving else track[driving[-n_driving] :]
