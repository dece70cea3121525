"""Reports beside the truth behind them. Attacks learn from history's; scoring has the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.ragged import groups
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.reports import Reports
from vtlib.core.traces.stops import home_of, stops_of, trip_ends
from vtlib.core.traces.tracks import PARKED, Tracks, nearest_in_time
from vtlib.core.traces.trips import Trips
from vtlib.fleet.released import Released
from vtlib.fleet.risks.seen import Seen, apart_km

START, END, STOP = KINDS = range(3)
EVENT = np.dtype(
    [("vehicle", int), ("kind", int), ("from_s", float), ("to_s", float), ("xy_km", float, 2)]
)
DAY_S = 86_400.0
BLOCK_S, MARGIN_S = 1800.0, 100.0
AGILITIES = 10.0 ** np.r_[-8:-2.9:0.8, 0]
LEAST_DEPARTURES, HOME_SHARE, REST_S = 3, 0.25, 4 * 3600
Period = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Known:
    """Vehicles are numbered by their place in `tracks`."""

    seen: Seen
    vehicle: np.ndarray  # One a pseudonym.
    tracks: list[np.ndarray]
    centre: tuple[float, float]
    names: list[str]

    @classmethod
    def of(
        cls, mechanism: Mechanism, like: Trips, tracks: Tracks, rng: np.random.Generator
    ) -> "Known":
        """Run a fitted mechanism on these real fixes, which may be parts of longer tracks."""
        reports, key = mechanism._release(replace(like, tracks=tracks), rng)
        sent, centre = reports.tracks, like.roads.centre
        if isinstance(mechanism, Released):  # A file gives all its rows, whatever is asked.
            sent = {p: _during(sent[p], tracks[key[p]], mechanism._lag_s) for p in sent}
        sent = {pseudonym: rows for pseudonym, rows in sent.items() if len(rows)}
        number = {name: i for i, name in enumerate(tracks)}
        vehicle = np.array([number[key[pseudonym]] for pseudonym in sent], int)
        seen = Seen.of(Reports(sent), centre)
        return cls(seen, vehicle, list(tracks.values()), centre, list(tracks))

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

    def behind(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The true position at each `wanted` report, and which of those were sent on a trip."""
        true_km, driving = np.zeros_like(self.seen.xy_km), np.zeros(len(self.seen), bool)
        for vehicle, own in self.reports_of.items():
            track, own = self.tracks[vehicle], own[wanted[own]]
            true_km[own] = self.true_km(vehicle, self.seen.time_s[own])
            fix = nearest_in_time(track["time_s"], self.seen.time_s[own])
            driving[own] = track["trip"][fix] != PARKED
        return true_km, driving

    @cached_property
    def agility(self) -> float:
        """The smoothing that brings the path through the reports nearest to the truth."""
        seen = self.seen
        truth, driving = self.behind(np.arange(len(seen)) % (len(seen) // 20_000 + 1) == 0)
        errors = [apart_km(seen.path(q)[driving, 0], truth[driving]).sum() for q in AGILITIES]
        return float(AGILITIES[::-1][np.argmin(errors[::-1])])

    def stopped(self, vehicle: int, from_s: np.ndarray, to_s: np.ndarray) -> np.ndarray:
        """Whether each span of time overlaps a true stop of the vehicle."""
        stops = self.events[(self.events["vehicle"] == vehicle) & (self.events["kind"] == STOP)]
        return np.searchsorted(stops["from_s"], to_s) > np.searchsorted(
            stops["to_s"], from_s, "right"
        )

    def around(self, vehicle: np.ndarray, from_s: np.ndarray, to_s: np.ndarray) -> np.ndarray:
        """Which reports fall in these vehicles' spans of time, or are the next on either side."""
        near = np.zeros(len(self.seen), bool)
        for each, spans in groups(vehicle):
            if (own := self.reports_of.get(each)) is not None:
                time_s, change = self.seen.time_s[own], np.zeros(len(own) + 2, int)
                np.add.at(change, np.maximum(time_s.searchsorted(from_s[spans]) - 1, 0), 1)
                np.add.at(change, time_s.searchsorted(to_s[spans], "right") + 1, -1)
                near[own] = np.cumsum(change)[: len(own)] > 0
        return near

    def sample(
        self, rng: np.random.Generator, effort: "Effort", among: np.ndarray | None = None
    ) -> "Sample":
        """Random half hours with all their starts and ends, and random stops. Vehicles take turns.

        Each vehicle gets a turn whatever the `effort`, unless some are chosen by `among`.
        """
        events = self.events if among is None else self.events[among[self.events["vehicle"]]]
        stops, ends = events[events["kind"] == STOP], events[events["kind"] != STOP]
        order, turn = _in_turns(stops["vehicle"], rng)
        stops = stops[order[(np.arange(len(order)) < effort.stops) | (turn == 0) & (among is None)]]

        keys = np.c_[ends["vehicle"], ends["from_s"] // BLOCK_S].astype(int)
        blocks, block = np.unique(keys, axis=0, return_inverse=True)
        order, turn = _in_turns(blocks[:, 0], rng)
        chosen, left_s = [], effort.driving_s
        for at, first_turn in zip(order, turn == 0, strict=True):
            if left_s <= 0 and not (first_turn and among is None):
                break
            track, span = self.tracks[blocks[at, 0]], (blocks[at, 1] + np.arange(2)) * BLOCK_S
            track = track[slice(*track["time_s"].searchsorted(span))]
            left_s -= np.diff(track["time_s"]) @ (track["trip"][1:] != PARKED) + MARGIN_S
            chosen.append(at)
        vehicle, from_s = blocks[chosen, 0], blocks[chosen, 1] * BLOCK_S
        edges_s = np.r_[stops["from_s"], stops["to_s"]]
        watched = self.around(
            np.r_[vehicle, stops["vehicle"], stops["vehicle"]],
            np.r_[from_s, edges_s] - MARGIN_S,
            np.r_[from_s + BLOCK_S, edges_s] + MARGIN_S,
        )
        return Sample(np.concatenate([ends[np.isin(block, chosen)], stops]), watched)


class Effort(NamedTuple):
    """How large a sample is. Tracking the whole of long traces would take too long."""

    driving_s: float
    stops: int


class Sample(NamedTuple):
    events: np.ndarray
    watched: np.ndarray  # The reports around them.


def _in_turns(vehicle: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A random order in which vehicles take turns, and the turn of each place in it."""
    order = rng.permutation(len(vehicle))
    turn = pd.Series(order).groupby(vehicle[order]).cumcount().to_numpy()
    return order[turn.argsort(kind="stable")], np.sort(turn)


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


def latest(track: np.ndarray, days: float, least: float, most: float) -> np.ndarray:
    """A track's last days, in `least` to `most` fixes, less any trip that this cuts in two."""
    n_fixes = len(track) - track["time_s"].searchsorted(track["time_s"][-1] - days * DAY_S)
    if (n_fixes := int(np.clip(n_fixes, least, most))) >= len(track):
        return track
    broken, track = track["trip"][-n_fixes - 1], track[-n_fixes:]
    return track if broken == PARKED else track[np.argmax(track["trip"] != broken) :]


def _during(rows: np.ndarray, track: np.ndarray, lag_s: float) -> np.ndarray:
    rows = rows.copy()
    rows["time_s"] -= lag_s
    return rows[slice(*np.searchsorted(rows["time_s"], track["time_s"][[0, -1]] + [-1, 1]))]
