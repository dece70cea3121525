"""One vehicle's live reports, and the randomness and rounding that they share with a file's."""

import math
import numbers
import secrets
import warnings
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from randomgen import ChaCha

from vtlib.core.mechanisms.base import OFF_MAP_KM, Mechanism
from vtlib.core.mechanisms.stream import Fix, filters_points, on_nodes, step_of
from vtlib.errors import AuditWarning, InputError, whole
from vtlib.matching.cleaning import IMPOSSIBLE

STEPS_PER_DEGREE = 100_000  # Five decimals, or 1.1 m. Lower bits can betray the true position.
LATEST_S = 1e11  # The year 5138. A larger count is in a smaller unit.
OFF_MAP = f"fixes over {OFF_MAP_KM:g} km from the map"
NOISE_OFF_MAP = "fixes that reached the filter off the map"
STALE = "fixes no later than the vehicle's last"
_NUMBER = float, numbers.Real  # The first is much the quicker to test for.


def generator(seed: int | None) -> np.random.Generator:
    """ChaCha20 under 256 bits from the operating system, or under a seed, with a warning."""
    if seed is None:
        return np.random.Generator(ChaCha(key=secrets.randbits(256), rounds=20))
    seed = whole("seed", seed, 0)
    warnings.warn(
        "A seed undoes the protection: whoever knows or guesses it can draw the same noise and "
        "take it off. Use seed (--seed) for tests only, and leave it out for a real release.",
        AuditWarning,
        stacklevel=3,
    )
    return np.random.Generator(ChaCha(np.random.SeedSequence(seed), rounds=20))


def new_pseudonym(rng: np.random.Generator) -> str:
    """96 random bits. The letter keeps a spreadsheet from taking them for a number."""
    return "p" + rng.bytes(12).hex()


def rounded(lat: Any, lon: Any) -> tuple[Any, Any]:
    """On the grid of five decimals, with one spelling for each point: no -0, and no 180."""
    half = 180 * STEPS_PER_DEGREE
    north, east = (lat * STEPS_PER_DEGREE + 0.5) // 1, (lon * STEPS_PER_DEGREE + 0.5) // 1
    return north / STEPS_PER_DEGREE, ((east + half) % (2 * half) - half) / STEPS_PER_DEGREE


def silence_of(link: Mechanism) -> str:
    """The cause under which the fixes that a link does not send are counted."""
    if filters_points(link):
        return NOISE_OFF_MAP
    return f"fixes that {link.name} does not send"


class Sent(NamedTuple):
    vehicle: str  # The pseudonym.
    time: Any  # As it was given.
    lat: float
    lon: float


class Reporter:
    """Call it with each fix of one vehicle in turn. `withheld` counts the rest by cause."""

    def __init__(self, links: Sequence[Mechanism], rng: np.random.Generator) -> None:
        self.withheld: Counter[str] = Counter()
        self._steps = [
            (step_of(link, rng), OFF_MAP if on_nodes(link) else silence_of(link)) for link in links
        ]
        self._by_trip = [link.name for link in links if getattr(link, "_reads_trips", False)]
        self._rng, self._last_s, self._pseudonym = rng, -math.inf, ""
        self._piece: tuple[float, ...] | None = None

    def __call__(self, time: Any, lat: float, lon: float, trip: int | None = None) -> Sent | None:
        """What to send, or None to send nothing.

        Args:
            time: A datetime, in UTC if it has no zone, or seconds since 1970.
            trip: The number of the trip, or -1 while parked. By default all is one trip.
        """
        if trip is None and self._by_trip:
            raise InputError(
                f"{self._by_trip[0]} starts afresh with each trip, which a stream cannot see "
                "coming. Pass trip= with each fix: its trip's number, or -1 while parked."
            )
        number = 0 if trip is None else whole("trip", trip, -1)
        fix = Fix(_seconds(time), _degrees(lat), _degrees(lon), number)
        # As `cleaning.possible`, which on single numbers would cost more than the noise.
        on_earth = abs(fix.lat) <= 90 and abs(fix.lon) <= 360 and (fix.lat or fix.lon)
        if not (on_earth and math.isfinite(fix.time_s)):
            self.withheld[IMPOSSIBLE] += 1
            return None
        if fix.time_s <= self._last_s:
            self.withheld[STALE] += 1
            return None
        self._last_s = fix.time_s
        for step, cause in self._steps:
            if (made := step(fix)) is None:
                self.withheld[cause] += 1
                return None
            fix = made
        if fix.piece != self._piece:
            self._piece, self._pseudonym = fix.piece, new_pseudonym(self._rng)
        return Sent(self._pseudonym, time, *rounded(fix.lat, fix.lon))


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
