"""Which parts of long traces are attacked. Tracking the whole of them would take too long."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.core.traces.tracks import PARKED, Tracks
from vtlib.fleet.risks.events import STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.reports import DAY_S, HOUR_S

BLOCK_S = 1800.0  # Starts and ends are sampled by the half hour, so that they share their tracking.
MARGIN_S = 100.0  # The reports this far around a sampled event are tracked too.
MOST_PERIODS = 2000  # That are compared for the busiest.
# A crowd is watched until each vehicle has reported from so many slots of driving, or all of them
# together have so many fixes.
CROWD_SLOTS, SLOT_S, CROWD_FIXES = 1300, 20.0, 4_000_000
Period = tuple[float, float]  # From and to, in seconds.


class Budget(NamedTuple):
    """How large a sample is."""

    driving_s: float
    stops: int


class Sample(NamedTuple):
    """Some true events, and a mask of the reports around them."""

    events: np.ndarray
    watched: np.ndarray


def sample_events(
    labelled: LabelledReports, among: np.ndarray, budget: Budget, rng: np.random.Generator
) -> Sample:
    """Random half hours with all their starts and ends, and random stops.

    The vehicles of the mask `among` take turns, and each gets one whatever the `budget`.
    """
    events = labelled.events[among[labelled.events["vehicle"]]]
    stops, ends = events[events["kind"] == STOP], events[events["kind"] != STOP]
    order, first_turn = _in_turns(stops["vehicle"], rng)
    affordable = np.arange(len(order)) < budget.stops
    stops = stops[order[affordable | first_turn]]

    keys = np.c_[ends["vehicle"], ends["from_s"] // BLOCK_S].astype(int)
    blocks, block_of_end = np.unique(keys, axis=0, return_inverse=True)
    vehicle, from_s = blocks[:, 0], blocks[:, 1] * BLOCK_S
    chosen, left_s = [], budget.driving_s
    for block, first in zip(*_in_turns(vehicle, rng), strict=True):
        if left_s <= 0 and not first:
            break
        track = _within(labelled.tracks[vehicle[block]], (from_s[block], from_s[block] + BLOCK_S))
        left_s -= np.diff(track["time_s"]) @ (track["trip"][1:] != PARKED) + MARGIN_S
        chosen.append(block)

    edges_s = np.r_[stops["from_s"], stops["to_s"]]
    watched = labelled.around(
        np.r_[vehicle[chosen], stops["vehicle"], stops["vehicle"]],
        np.r_[from_s[chosen], edges_s] - MARGIN_S,
        np.r_[from_s[chosen] + BLOCK_S, edges_s] + MARGIN_S,
    )
    return Sample(np.concatenate([ends[np.isin(block_of_end, chosen)], stops]), watched)


def _in_turns(vehicle: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A random order in which vehicles take turns, and which places in it are a first turn."""
    order = rng.permutation(len(vehicle))
    turn = pd.Series(order).groupby(vehicle[order]).cumcount().to_numpy()
    return order[turn.argsort(kind="stable")], np.sort(turn) == 0


def _within(track: np.ndarray, period: Period) -> np.ndarray:
    first, end = track["time_s"].searchsorted(period)
    return track[first:end]


def period_of(tracks: Collection[np.ndarray]) -> Period:
    """From the first of their fixes to the last."""
    return min(own["time_s"][0] for own in tracks), max(own["time_s"][-1] for own in tracks)


def cut(tracks: Tracks, period: Period) -> Tracks:
    """The fixes in a period, of the vehicles that have any."""
    parts = {vehicle: _within(track, period) for vehicle, track in tracks.items()}
    return {vehicle: part for vehicle, part in parts.items() if len(part)}


def latest(track: np.ndarray, days: float, least: float, most: float) -> np.ndarray:
    """A track's last days, in `least` to `most` fixes, less any trip that this cuts in two."""
    n_earlier = track["time_s"].searchsorted(track["time_s"][-1] - days * DAY_S)
    n_fixes = int(np.clip(len(track) - n_earlier, least, most))
    if n_fixes >= len(track):
        return track
    broken_trip, track = track["trip"][-n_fixes - 1], track[-n_fixes:]
    return track if broken_trip == PARKED else track[np.argmax(track["trip"] != broken_trip) :]


def busiest(tracks: Tracks, n_vehicles: int, share: float, most_s: float = np.inf) -> Period:
    """The period in which most of these vehicles report, long enough to watch a crowd in.

    It is for a crowd of `n_vehicles` like them, at a `share` of the usual cost, and lasts no
    longer than `most_s`.
    """
    times_s = [track["time_s"] for track in tracks.values()]
    n_days = sum(len(np.unique(own // DAY_S)) for own in times_s)
    driving_s = (track["time_s"][track["trip"] != PARKED] for track in tracks.values())
    n_slots = sum(len(np.unique(own // SLOT_S)) for own in driving_s)
    n_fixes = sum(map(len, times_s)) * n_vehicles
    days = share * n_days * min(CROWD_SLOTS / max(n_slots, 1), CROWD_FIXES / n_fixes)
    n_spanned = np.ptp(period_of(tracks.values())) / DAY_S + 1
    days = min(days, n_spanned, most_s / DAY_S)
    if days >= 1:
        days = days // 1 + 0.25  # Whole days and a little more, so that a night lies inside.
    hours = np.unique(np.concatenate(times_s) // HOUR_S)
    hours = np.r_[hours[0] - 12, hours]  # Others may set out before the first of these.
    from_s = HOUR_S * hours[:: -(-len(hours) // MOST_PERIODS)]
    to_s = from_s + days * DAY_S
    counts = [own.searchsorted(to_s) - own.searchsorted(from_s) for own in times_s]
    worth = np.sqrt(counts).sum(axis=0)  # Many vehicles count for more than a few busy ones.
    best = np.argmax(worth)
    return float(from_s[best]), float(to_s[best])
