"""Which parts of long traces are attacked. Attacking the whole of them would take too long."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from vtlib.core.traces.tracks import PARKED, Tracks
from vtlib.fleet.risks.reports import DAY_S, HOUR_S

MOST_PERIODS = 2000  # That are compared for the busiest.
# A crowd is watched until each vehicle has reported from so many slots of driving, or all of them
# together have so many fixes.
CROWD_SLOTS, SLOT_S, CROWD_FIXES = 1300, 20.0, 4_000_000
Period = tuple[float, float]  # From and to, in seconds.


def sample_events(events: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many random events of each kind. Vehicles take turns, and each gets at least one."""
    events = events[rng.permutation(len(events))]
    turn = pd.Series(events["kind"]).groupby([events["kind"], events["vehicle"]]).cumcount()
    place = turn.groupby(events["kind"]).rank(method="first")
    return events[(place <= count) | (turn == 0)]


def period_of(tracks: Collection[np.ndarray]) -> Period:
    """From the first of their fixes to the last."""
    return min(own["time_s"][0] for own in tracks), max(own["time_s"][-1] for own in tracks)


def cut(tracks: Tracks, period: Period) -> Tracks:
    """The fixes in a period, of the vehicles that have any."""
    parts = {
        vehicle: own[slice(*own["time_s"].searchsorted(period))] for vehicle, own in tracks.items()
    }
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
