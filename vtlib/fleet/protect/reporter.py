"""One vehicle's live stream: a sender that is given one fix at a time."""

import bisect
import copy
import json
import math
import numbers
import os
from collections import Counter
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.batch import Batch
from vtlib.errors import InputError, whole
from vtlib.fleet.protect.randomness import generator, new_pseudonym, rounded
from vtlib.matching.cleaning import IMPOSSIBLE

STATE_VERSION = 1
LATEST_S = 1e11  # The year 5138. A larger count is in a smaller unit.
STALE = "fixes no later than the vehicle's last"
SPAN_GAP_S, MOST_SPANS = 600.0, 32
_NUMBER = float, numbers.Real  # The first is much the quicker to test for.
_FIRST_ROW = np.zeros(1, int)


class Sent(NamedTuple):
    """One report of a stream."""

    vehicle: str  # The pseudonym.
    time: Any  # The start of its slot, as the same kind of value as the fix's time.
    lat: float
    lon: float


class Reporter:
    """Call it with each fix of one vehicle in turn. `Protector.reporter` makes one.

    A copy, or a forked process, keeps the pseudonym and the memory but draws noise of its own.
    """

    def __init__(
        self, mechanism: Mechanism, setting: str, rng: np.random.Generator, state: Any = None
    ) -> None:
        state = _checked_state(state, setting)
        self._sender = mechanism.begin(rng, state.get("memories"))
        for stage in self._sender.stages:
            if stage.traits.whole_track:
                raise InputError(_needs_whole_track(stage.mechanism))
        self._by_trip = [s.mechanism.name for s in self._sender.stages if s.traits.reads_trips]
        self._setting, self._process = setting, os.getpid()
        self._pseudonym, self._piece = state.get("pseudonym"), state.get("piece")
        self._spans_s: list[list[float]] = state.get("spans_s", [])

    @property
    def withheld(self) -> Counter[str]:
        """How many fixes it has not sent, by cause."""
        return self._sender.withheld

    def __call__(self, time: Any, lat: float, lon: float, trip: int | None = None) -> Sent | None:
        """What to send for one more fix, or None to send nothing.

        Parameters
        ----------
        time : datetime or float
            In UTC if it has no zone, or seconds since 1970.
        lat, lon : float
            Degrees.
        trip : int, optional
            The number of the trip, or -1 while parked. By default all is one trip.
        """
        if trip is None and self._by_trip:
            raise InputError(
                f"{self._by_trip[0]} starts afresh with each trip, which a stream cannot see "
                "coming. Pass trip= with each fix: its trip's number, or -1 while parked."
            )
        trips = _FIRST_ROW if trip is None else np.array([whole("trip", trip, -1)])
        time_s, lat, lon = _seconds(time), _degrees(lat), _degrees(lon)
        if not (_on_earth(lat, lon) and math.isfinite(time_s)):
            self.withheld[IMPOSSIBLE] += 1
            return None
        if not self._is_new(time_s):
            self.withheld[STALE] += 1
            return None
        if self._process != os.getpid():
            self._draw_anew()
        fix = Batch(np.array([time_s]), np.array([lat]), np.array([lon]), trips, _FIRST_ROW)
        if not len(sent := self._sender(fix)):
            return None
        lat, lon, stamp_s = sent.lat.item(), sent.lon.item(), sent.time_s.item()
        piece = "" if sent.piece is None else str(sent.piece[0])
        if piece != self._piece:
            self._piece, self._pseudonym = piece, new_pseudonym(self._sender.rng)
        return Sent(self._pseudonym, _time_like(time, stamp_s), *rounded(lat, lon))

    def _is_new(self, time_s: float) -> bool:
        """Whether the stream has yet to cover this time, which it then notes.

        It keeps the spans of time in which fixes came, and not only the latest time. So no stretch
        is sent twice, and yet a fix that is dated years ahead silences nothing after it.
        """
        spans = self._spans_s
        n_before = bisect.bisect_right(spans, [time_s + SPAN_GAP_S, math.inf])
        if n_before and time_s <= spans[n_before - 1][1]:
            return False
        if n_before and time_s - spans[n_before - 1][1] <= SPAN_GAP_S:
            spans[n_before - 1][1] = time_s
            return True
        believed = n_before > 0 or not spans  # One that comes before all needs a second to agree.
        spans.insert(n_before, [time_s, time_s])
        if len(spans) > MOST_SPANS:
            spans[:2] = [[spans[0][0], spans[1][1]]]
        return believed

    def state(self) -> dict[str, Any]:
        """What `Protector.reporter(state=)` needs to go on after a restart, as JSON values.

        It holds the pseudonym and the noise so far, so it is as private as the fixes. It holds no
        future noise: reporters that go on from the same state draw differently.
        """
        return {
            "version": STATE_VERSION,
            "setting": self._setting,
            "pseudonym": self._pseudonym,
            "piece": self._piece,
            "spans_s": copy.deepcopy(self._spans_s),
            "memories": self._sender.state(),
        }

    def _draw_anew(self) -> None:
        """Give the generator a fresh key. It is done in place, since a closure may hold it."""
        self._sender.rng.bit_generator.state = generator().bit_generator.state
        self._process = os.getpid()

    def __setstate__(self, members: dict[str, Any]) -> None:
        vars(self).update(members)
        self._draw_anew()

    def __copy__(self) -> "Reporter":
        return copy.deepcopy(self)


def _checked_state(state: Any, setting: str) -> dict[str, Any]:
    """A copy of what `state()` gave, or of that as JSON text. It is empty for a new reporter."""
    if state is None:
        return {}
    try:
        state = json.loads(state if isinstance(state, str | bytes) else json.dumps(state))
        version = state["version"]
        missing = {"setting", "pseudonym", "piece", "spans_s", "memories"} - state.keys()
    except (KeyError, TypeError, ValueError):
        version, missing = STATE_VERSION, {"version"}
    if version != STATE_VERSION:
        raise InputError(f"The state has version {version}. Upgrade vtlib to go on from it.")
    if missing:
        raise InputError("state must be all that a reporter's state() gave, or that as JSON text.")
    if state["setting"] != setting:
        raise InputError(
            "The state is of another mechanism, setting or map. Give the same Protector, or leave "
            "out state to begin under a new pseudonym."
        )
    return state


def _needs_whole_track(link: Mechanism) -> str:
    if link.traits.own_code:
        return (
            f"{link.name} cannot take one fix at a time: it is written for all of a vehicle's "
            "fixes at once, and may use later ones. Protect a file with it, or define send_batch."
        )
    return (
        f"{link.name} cannot take one fix at a time: it must know where a trip ends before it "
        "sends the fixes that lead there. Protect each finished trip as a file."
    )


def _on_earth(lat: float, lon: float) -> bool:
    """As `cleaning.possible`, which on single numbers would cost more than the noise."""
    return abs(lat) <= 90 and abs(lon) <= 360 and (lat != 0 or lon != 0)


def _degrees(value: Any) -> float:
    if value is None or value is pd.NA:
        return math.nan
    if not isinstance(value, _NUMBER):
        raise InputError(f"lat and lon must be numbers of degrees, not {type(value).__name__}.")
    return float(value)


def _seconds(time: Any) -> float:
    """To the millisecond, as in a file. NaN if the time is missing."""
    if isinstance(time, np.datetime64):
        time = pd.Timestamp(time)
    if time is None or time is pd.NaT:
        return math.nan
    if isinstance(time, datetime):
        time = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if not isinstance(time, _NUMBER) or LATEST_S < abs(float(time)) < math.inf:
        raise InputError(f"time must be a datetime, or seconds since 1970, not {time!r}.")
    return round(float(time), 3)


def _time_like(given: Any, time_s: float) -> Any:
    """A time of the same kind as `given`. A zone becomes UTC, as it would mark a vehicle."""
    if isinstance(given, np.datetime64):
        return np.datetime64(round(1000 * time_s), "ms")
    if not isinstance(given, datetime):
        return time_s
    time = datetime.fromtimestamp(time_s, UTC).replace(tzinfo=given.tzinfo and UTC)
    return pd.Timestamp(time) if isinstance(given, pd.Timestamp) else time
