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
from vtlib.fleet.protect.randomness import generator, new_pseudonyms, rounded
from vtlib.matching.cleaning import IMPOSSIBLE

STATE_VERSION = 1
LATEST_S = 1e11  # The year 5138. A larger count is in a smaller unit.
STALE = "fixes no later than the vehicle's last"
LATE = "rows whose fixes came too late for them to leave on time"
DELIVERY_S = 60.0  # How long a fix may take to reach a reporter that holds rows back.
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

    Attributes
    ----------
    delay_s : float
        How long after its stamp each row leaves through `drain`. With 0, no row is held back.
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
        self._outbox: list[list[Any]] = state.get("outbox", [])  # Stamp, pseudonym, lat and lon.
        self._drained_s: float | None = state.get("drained_s")
        # A fix is stamped with its slot's start, and is taken up to a slot later.
        self._slack_s = mechanism._gap_s + DELIVERY_S
        holds_s = sum(stage.traits.holds_s for stage in self._sender.stages)
        self.delay_s = holds_s + self._slack_s if holds_s else 0.0

    @property
    def withheld(self) -> Counter[str]:
        """How many fixes it has not sent, by cause."""
        return self._sender.withheld

    def __call__(self, time: Any, lat: float, lon: float, trip: int | None = None) -> Sent | None:
        """What to send for one more fix, or None to send nothing.

        Under `probe` and `departures` it is always None: their rows leave through `drain`.

        Parameters
        ----------
        time : datetime or float
            In UTC if it has no zone, or seconds since 1970.
        lat, lon : float
            Degrees.
        trip : int, optional
            The number of the trip, or -1 while parked. By default all is one trip.

        Notes
        -----
        A fix is withheld if the stream has already covered its time. One with a wrong date far
        ahead silences no later fix. `offset` and `pseudonym` per trip refuse to go without `trip`.
        `less-often` and mechanisms on nodes start afresh when it changes, as they do in a file.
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
        fix = Batch(np.array([time_s]), np.array([lat]), np.array([lon]), trips, _FIRST_ROW)
        rows = self._rows(fix)
        if self.delay_s:
            self._hold(rows)
        elif rows:
            (row,) = rows
            return _sent(row, time)
        return None

    def drain(self, time_s: Any) -> list[Sent]:
        """The rows that it held back, and may now send: those stamped `delay_s` ago or earlier.

        Call it for every vehicle, parked or not, on one timer, and send all their rows together,
        sorted. When and in what order rows arrive then tells nothing that their stamps do not.

        Parameters
        ----------
        time_s : float or datetime
            The present time. The rows' times are of the same kind.
        """
        now_s = _seconds(time_s)
        if not math.isfinite(now_s):
            raise InputError(
                f"drain takes the present time, not {time_s!r}. Rows that left early would show "
                "where their vehicle stopped. To replay old fixes, drain a day past the last."
            )
        if not self.delay_s:
            return []
        self._hold(self._rows(Batch.empty(), until_s=now_s - self._slack_s))
        self._drained_s = now_s
        due = sorted(row for row in self._outbox if self._is_due(row))
        self._outbox = [row for row in self._outbox if not self._is_due(row)]
        return [_sent(row, time_s) for row in due]

    def _rows(self, fixes: Batch, until_s: float | None = None) -> list[list[Any]]:
        """What the sender makes of these fixes, each row as its stamp, pseudonym, lat and lon."""
        if self._process != os.getpid():
            self._draw_anew()
        sent, rows = self._sender(fixes, until_s), []
        for i in range(len(sent)):
            piece = "" if sent.piece is None else str(sent.piece[i])
            if piece != self._piece:
                self._piece, self._pseudonym = piece, new_pseudonyms(self._sender.rng, 1)[0]
            place = rounded(sent.lat.item(i), sent.lon.item(i))
            rows.append([sent.time_s.item(i), self._pseudonym, *place])
        return rows

    def _hold(self, rows: list[list[Any]]) -> None:
        """A row that has missed its turn is dropped, as its lateness would mark its vehicle."""
        for row in rows:
            if self._is_due(row):
                self.withheld[LATE] += 1
            else:
                self._outbox.append(row)

    def _is_due(self, row: list[Any]) -> bool:
        """Whether it was due by the latest call of `drain`."""
        return self._drained_s is not None and row[0] + self.delay_s <= self._drained_s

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

        It holds the pseudonym, the noise so far and any rows held back, so it is as private as the
        fixes. It holds no future noise: reporters that go on from the same state draw differently.
        """
        return {
            "version": STATE_VERSION,
            "setting": self._setting,
            "pseudonym": self._pseudonym,
            "piece": self._piece,
            "spans_s": copy.deepcopy(self._spans_s),
            "outbox": copy.deepcopy(self._outbox),
            "drained_s": self._drained_s,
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


def _sent(row: list[Any], time_like: Any) -> Sent:
    stamp_s, pseudonym, lat, lon = row
    return Sent(pseudonym, _time_like(time_like, stamp_s), lat, lon)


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
