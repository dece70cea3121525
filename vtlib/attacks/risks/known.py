"""Reports beside the truth behind them. Attacks learn from history's; scoring has the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vtlib.attacks.risks.seen import Seen, apart_km
from vtlib.mechanisms.base import Mechanism
from vtlib.ragged import groups
from vtlib.roads.geo import to_plane_km
from vtlib.traces.reports import Reports
from vtlib.traces.stops import home_of, stops_of, trip_ends
from vtlib.traces.tracks import PARKED, Tracks
from vtlib.traces.trips import Trips

START, END, STOP = KINDS = range(3)
EVENT = np.dtype(
    [("vehicle", int), ("kind", int), ("from_s", float), ("to_s", float), ("xy_km", float, 2)]
)
BLOCK_S, MARGIN_S = 1800.0, 150.0
AGILITIES = 10.0 ** np.r_[-9:-2:0.75, 0]
LEAST_DEPARTURES, HOME_SHARE, REST_S = 3, 0.25, 4 * 3600
Period = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Known:
    """Vehicles are numbered by their place in `tracks`."""

    seen: Seen
    vehicle: np.ndarray  # One a pseudonym.
    tracks: list[np.ndarray]
    centre: tuple[float, float]

    @classmethod
    def of(
        cls,
        mechanism: Mechanism,
        like: Trips,
        tracks: Tracks,
        rng: np.random.Generator,
    ) -> "Known":
        """Run a fitted mechanism on these real fixes, which may be parts of longer tracks."""
        reports, key = mechanism._release(replace(like, tracks=tracks), rng)
        lag_s, number = (
            getattr(mechanism, "_lag_s", 0.0),
            {name: i for i, name in enumerate(tracks)},
        )
        kept = reports.tracks
        if getattr(
            mechanism, "_stands_alone", False
        ):  # A file holds all its rows, whatever is asked.
            kept = {p: _during(rows, tracks[key[p]], lag_s) for p, rows in kept.items()}
        kept = {p: rows for p, rows in kept.items() if len(rows)}
        vehicle = np.array([number[key[p]] for p in kept], int)
        centre = like.roads.centre
        return cls(Seen.of(Reports(kept), centre), vehicle, list(tracks.values()), centre)

    @cached_property
    def reports_of(self) -> dict[int, np.ndarray]:
        """Each vehicle's reports in order of time, under whatever pseudonyms. Some have none."""
        whose, time_s = self.vehicle[self.seen.owner], self.seen.time_s
        return {v: own[np.argsort(time_s[own], kind="stable")] for v, own in groups(whose)}

    @cached_property
    def events(self) -> np.ndarray:
        """Every true trip's start and end, and every true stop."""
        return events_of(self.tracks, self.centre)

    def true_km(self, vehicle: int, time_s: np.ndarray) -> np.ndarray:
        """Where a vehicle was, on a straight line between its fixes."""
        track = self.tracks[vehicle]
        after = np.minimum(np.searchsorted(track["time_s"], time_s), len(track) - 1)
        a, b = track[np.maximum(after - 1, 0)], track[after]
        share = (time_s - a["time_s"]) / np.maximum(b["time_s"] - a["time_s"], 1e-9)
        start, end = (to_plane_km(self.centre, fix["lat"], fix["lon"]) for fix in (a, b))
        return start + np.clip(share, 0, 1)[:, None] * (end - start)

    def sightings(
        self, vehicle: int, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Times and places at random moments of a vehicle's driving. Empty if it did not drive.

        They fall between fixes, or a report's very time would give the vehicle away.
        """
        time_s, trip = self.tracks[vehicle]["time_s"], self.tracks[vehicle]["trip"]
        driving_s = np.diff(time_s) * ((trip[1:] == trip[:-1]) & (trip[1:] != PARKED))
        if not driving_s.any():
            return np.empty(0), np.empty((0, 2))
        fix = rng.choice(len(driving_s), count, p=driving_s / driving_s.sum())
        moments_s = time_s[fix] + rng.random(count) * driving_s[fix]
        return moments_s, self.true_km(vehicle, moments_s)

    def swapped(self) -> Seen:
        """The same pseudonyms and times, at the positions of other vehicles' reports."""
        order = np.concatenate([np.empty(0, int), *self.reports_of.values()])
        xy_km = np.empty_like(self.seen.xy_km)
        xy_km[order] = self.seen.xy_km[np.roll(order, len(order) // 2)]
        return replace(self.seen, xy_km=xy_km)

    def successors(self) -> np.ndarray:
        """For each pseudonym, the next that its vehicle opened, or -1."""
        order = np.lexsort((self.seen.time_s[self.seen.opens], self.vehicle))
        following, same = np.full(len(order), -1), np.diff(self.vehicle[order]) == 0
        following[order[:-1][same]] = order[1:][same]
        return following

    def homes(self) -> dict[int, np.ndarray]:
        """Each vehicle's commonest place of departure, where that is a home and not a taxi rank.

        It must be left three times: either on a quarter of all trips, or after a long rest.
        """
        found = {}
        for vehicle, track in enumerate(self.tracks):
            if (home := home_of(track)) is None or home.departures < LEAST_DEPARTURES:
                continue
            at_km = to_plane_km(self.centre, home.lat, home.lon)
            starts, ends = trip_ends(track)
            there = apart_km(to_plane_km(self.centre, starts["lat"], starts["lon"]), at_km) < 0.15
            rested = (there[1:] & (starts["time_s"][1:] - ends["time_s"][:-1] > REST_S)).sum()
            if home.share >= HOME_SHARE or rested >= max(LEAST_DEPARTURES, home.departures / 2):
                found[vehicle] = at_km
        return found

    def agility(self) -> float:
        """The smoothing that brings the path through the reports nearest to the truth."""
        seen, truth = self.seen, np.zeros_like(self.seen.xy_km)
        driving = np.zeros(len(seen), bool)
        for vehicle, own in self.reports_of.items():
            track, own = self.tracks[vehicle], own[:: -(-len(own) // 500)]
            truth[own] = self.true_km(vehicle, seen.time_s[own])
            fix = np.minimum(np.searchsorted(track["time_s"], seen.time_s[own]), len(track) - 1)
            driving[own] = track["trip"][fix] != PARKED
        errors = [apart_km(seen.path(q)[driving, 0], truth[driving]).sum() for q in AGILITIES]
        return float(AGILITIES[::-1][np.argmin(errors[::-1])])

    def blocks(self, rng: np.random.Generator) -> Iterator[tuple[int, float, np.ndarray]]:
        """The half hours on the clock in which something happened, at random, vehicles in turn.

        Each is a vehicle, a first moment, and the events that began in it.
        """
        events, queues = self.events, []
        for vehicle, own in groups(events["vehicle"]):
            found = list(groups(events["from_s"][own] // BLOCK_S))
            queues.append((vehicle, own, [found[i] for i in rng.permutation(len(found))]))
        queues = [queues[i] for i in rng.permutation(len(queues))]
        while queues := [queue for queue in queues if queue[2]]:
            for vehicle, own, waiting in queues:
                block, at = waiting.pop()
                yield vehicle, block * BLOCK_S, own[at]

    def around(self, events: np.ndarray) -> np.ndarray:
        """Which reports are among the two on either side of an event's first moment."""
        near = np.zeros(len(self.seen), bool)
        for vehicle, own in groups(events["vehicle"]):
            if (reports := self.reports_of.get(vehicle)) is not None:
                at = np.searchsorted(self.seen.time_s[reports], events["from_s"][own])
                near[reports[np.clip(at[:, None] + np.arange(-2, 3), 0, len(reports) - 1)]] = True
        return near

    def sample(
        self,
        rng: np.random.Generator,
        *,
        driving_s: float = np.inf,
        n_events: int,
        among: np.ndarray | None = None,
    ) -> "Sample":
        """Random half hours, until they hold that much driving or that many events."""
        watched, chosen, blocks = np.zeros(len(self.seen), bool), [np.empty(0, int)], []
        times = {vehicle: self.seen.time_s[own] for vehicle, own in self.reports_of.items()}
        for vehicle, from_s, events in self.blocks(rng):
            if driving_s <= 0 or n_events <= 0:
                break
            if among is not None and not among[vehicle]:
                continue
            span = [from_s - MARGIN_S, from_s + BLOCK_S + MARGIN_S]
            if vehicle in times:
                first, last = np.searchsorted(times[vehicle], span)
                watched[self.reports_of[vehicle][max(first - 1, 0) : last + 1]] = True
            track = self.tracks[vehicle]
            track = track[slice(*np.searchsorted(track["time_s"], span))]
            driving_s -= np.diff(track["time_s"]) @ (track["trip"][1:] != PARKED) + MARGIN_S
            n_events -= len(events)
            chosen.append(events)
            blocks.append((vehicle, from_s))
        return Sample(self.events[np.concatenate(chosen)], watched, np.reshape(blocks, (-1, 2)))


@dataclass(frozen=True)
class Sample:
    """Some half hours of some vehicles. Tracking all of a long trace would take too long."""

    events: np.ndarray
    watched: np.ndarray  # The reports in and just around them.
    blocks: np.ndarray  # Each one's vehicle and first moment.


def events_of(tracks: list[np.ndarray], centre: tuple[float, float]) -> np.ndarray:
    found = [np.empty(0, EVENT)]
    for vehicle, track in enumerate(tracks):
        for kind, rows in zip(KINDS, (*trip_ends(track), stops_of(track)), strict=True):
            events = np.empty(len(rows), EVENT)
            events["vehicle"], events["kind"] = vehicle, kind
            events["from_s"] = rows["start_s" if kind == STOP else "time_s"]
            events["to_s"] = rows["end_s" if kind == STOP else "time_s"]
            events["xy_km"] = to_plane_km(centre, rows["lat"], rows["lon"])
            found.append(events)
    return np.concatenate(found)


def cut(tracks: Mapping[str, np.ndarray], period: Period) -> Tracks:
    """The fixes in a period, of the vehicles that have any."""
    parts = {v: t[slice(*np.searchsorted(t["time_s"], period))] for v, t in tracks.items()}
    return {vehicle: part for vehicle, part in parts.items() if len(part)}


def latest(track: np.ndarray, n_fixes: int) -> np.ndarray:
    """About the last `n_fixes` of a track, without the rest of a trip that this cuts in two."""
    if len(track) <= n_fixes:
        return track
    broken, track = track["trip"][-n_fixes - 1], track[-n_fixes:]
    return track if broken == PARKED else track[np.argmax(track["trip"] != broken) :]


def _during(rows: np.ndarray, track: np.ndarray, lag_s: float) -> np.ndarray:
    rows = rows.copy()
    rows["time_s"] -= lag_s
    return rows[slice(*np.searchsorted(rows["time_s"], track["time_s"][[0, -1]] + [-1, 1]))]
