"""Two links that come before any mechanism that is deployed. They decide when a vehicle reports."""

from dataclasses import replace

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.roads.points import apart_km
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.stops import STOP_S
from vtlib.defences.stays import PLACE_SIZE, STANDING_KM, standing_s
from vtlib.defences.unchanged import NO_NOISE, Noiseless
from vtlib.errors import positive

LEAVING_KM = 2 * STANDING_KM  # Wider, so that GPS jitter seldom passes for a start.
SURE_S = 60.0  # A vehicle that stays away this long has really left.


class OnClock(Noiseless):
    """The first fix of each slot of a clock that all vehicles share, stamped with the slot's start.

    Denser reports would let the noise be averaged out. And a logger's own phase, to the
    millisecond, would link a vehicle's pseudonyms.
    """

    name = "the clock"
    _traits = replace(NO_NOISE, silent=True)
    _withholds = "fixes in a slot that has its report"

    def __init__(self, *, interval_s: float) -> None:
        self.interval_s = positive("interval_s", interval_s)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        if not memory:
            memory["recent"] = np.full(2, 0.5)  # No slot has that number.
        start_s, is_first, n_first = _first_in_slot(memory["recent"], fixes.time_s, self.interval_s)
        stamped = fixes.at_times(start_s)
        return stamped if n_first == len(start_s) else stamped[is_first]


class WhileMoving(Noiseless):
    """Nothing once the vehicle has stood for three minutes, until it moves.

    The mean of a parked vehicle's reports would find it to within metres, whatever the noise. The
    rule looks at no later fix, so a file and a stream fall silent alike. A silence lasts to the
    end of its slot of `interval_s`, so that a report is always of its slot's first fix.
    """

    name = "the parking rule"
    _traits = replace(NO_NOISE, silent=True)
    _withholds = "fixes while parked"

    def __init__(self, *, interval_s: float) -> None:
        self.interval_s = interval_s

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        if not memory:
            memory.update(place=np.zeros(PLACE_SIZE), rest=np.zeros(8))
        place, rest = memory["place"], memory["rest"]
        parked = _parked(place, rest, fixes.time_s, fixes.lat, fixes.lon, self.interval_s)
        return fixes[~parked] if np.count_nonzero(parked) else fixes


@kernel()
def _first_in_slot(
    recent: np.ndarray, time_s: np.ndarray, interval_s: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """The start of each fix's slot, which fixes are their slot's first, and how many those are.

    `recent` holds the last two slots, since a fix with a wrong time can come between two of a slot.
    """
    slots, is_first = np.floor(time_s / interval_s), np.zeros(len(time_s), np.bool_)
    for i, slot in enumerate(slots):
        if slot != recent[0] and slot != recent[1]:
            is_first[i], recent[0], recent[1] = True, recent[1], slot
    return slots * interval_s, is_first, is_first.sum()


@kernel()
def _parked(
    place: np.ndarray,
    rest: np.ndarray,
    time_s: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    interval_s: float,
) -> np.ndarray:
    """Which fixes are of a parked vehicle. It reads and updates `place` and `rest`.

    A fix far from the place of rest is sent at once, as the vehicle may be leaving. If it comes
    straight back, that was GPS error, and from then on it must stay away for `SURE_S` first.
    """
    rest_lat, rest_lon, resting, away, away_since_s, wary, silent_from_s, silent_to_s = rest
    parked = np.zeros(len(time_s), np.bool_)
    for i, now_s in enumerate(time_s):
        if standing_s(place, now_s, lat[i], lon[i]) >= STOP_S:
            rest_lat, rest_lon, resting = place[0], place[1], 1.0
        if resting:
            from_rest_km = apart_km(rest_lat, rest_lon, lat[i], lon[i])
            if from_rest_km <= STANDING_KM:
                wary, away = max(wary, away), 0.0
            elif from_rest_km > LEAVING_KM and not away:
                away, away_since_s = 1.0, now_s
            elif from_rest_km > LEAVING_KM and abs(now_s - away_since_s) >= SURE_S:
                resting = away = wary = 0.0
            parked[i] = from_rest_km <= LEAVING_KM or wary > 0
        if parked[i] and interval_s:
            silent_from_s = np.floor(now_s / interval_s) * interval_s
            silent_to_s = silent_from_s + interval_s
        parked[i] |= silent_from_s <= now_s < silent_to_s
    rest[:] = rest_lat, rest_lon, resting, away, away_since_s, wary, silent_from_s, silent_to_s
    return parked
