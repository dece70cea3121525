"""Time stamps in any spelling, as seconds since 1970 in UTC.

Reading takes two steps. `read_stamps` reads one chunk. `settle_order` and `to_utc` then decide what
only the whole input can tell: whether days or months come first, and which side of a change of
clocks a local time lies on.
"""

from __future__ import annotations

import functools
import re
import zoneinfo
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vtlib.errors import InputError
from vtlib.readers.cells import Floats, flags, is_text, shown, to_floats, to_text
from vtlib.readers.traces.options import option

DAY_S = 86400
_UNIX = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
PER_SECOND = {**_UNIX, "min": 1 / 60, "h": 1 / 3600}
_ORDERS = ("day-first", "month-first")
PLAUSIBLE_S = (3.2e8, 4.2e9)  # 1980 to 2103: narrow enough that a number's size gives its unit
_VALID_S = (-2.2e9, 7.2e9)  # 1900 to 2198; beyond lie placeholders such as the year 1 or 9999
_EXCEL_1970 = 25569  # days
_DAYS_1900_TO_1970 = 25567
_LEAST_YYYYMMDD = 1.9e7
_YYYYMMDDHHMMSS = (1.98e13, 2.1e13)
_ZONE = (
    r"^(?P<clock>.*?\d[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?|\d{8}T\d{6}(?:\.\d+)?)"
    r"\s*(?:(?P<half>[AP])\.?M\.?)?\s*"
    r"(?P<zone>Z|[A-Z]{3,5})?\s*(?:(?P<hours>[-+]\d\d?):?(?P<minutes>\d\d)?(?: [A-Z]{3,5})?)?$"
)
_YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})[ T,]+"


@dataclass
class Stamps:
    """The times of some rows, before it is known what the rest of the input says of them."""

    seconds: Floats  # NaN if unreadable; with days first where that is in doubt
    local: NDArray[np.bool_]  # wall-clock times that state no offset
    month_first: Floats | None = None  # the other reading, if there is one
    example: str = ""  # the place and text of a stamp in doubt
    zones: pa.Array | None = None  # abbreviations such as CEST, for `place_in_zones`

    @property
    def either_order_s(self) -> Floats:
        """The seconds with days first, or with months first where only that can be read."""
        if self.month_first is None:
            return self.seconds
        return np.where(np.isnan(self.seconds), self.month_first, self.seconds)

    def take(self, rows: np.ndarray, later_s: Floats) -> Stamps:
        """The times of these rows, each made later by its `later_s`."""
        month_first = None if self.month_first is None else self.month_first[rows] + later_s
        return Stamps(self.seconds[rows] + later_s, self.local[rows], month_first, self.example)


def check_time_options(time_format: str | None, timezone: str | None) -> None:
    if time_format and time_format not in (*PER_SECOND, *_ORDERS, "excel"):
        try:
            if "%" not in time_format:
                raise ValueError
            pd.to_datetime(["-"], format=time_format, errors="coerce")
        except (ValueError, re.error) as error:
            raise InputError(
                f"{option('time_format')} is {shown(time_format)}. Give day-first, month-first, "
                "s, ms, us, ns, min, h, excel, or a pattern such as '%d-%m-%Y %H:%M:%S'."
            ) from error
    if timezone:
        try:
            zoneinfo.ZoneInfo(timezone)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise InputError(
                f"{option('timezone')} is {shown(timezone)}. Give a name such as 'Europe/Rome'."
            ) from error


def read_stamps(cells: pa.Array, time_format: str | None, unit: str | None = None) -> Stamps:
    """Read a column of times. `unit` is the one that its name states, if any."""
    if pa.types.is_timestamp(cells.type):
        stamps = _uniform(_seconds(cells), local=cells.type.tz is None)
    elif pa.types.is_duration(cells.type):
        stamps = _uniform(_seconds(cells), local=False)
    elif time_format and "%" in time_format:
        stamps = _by_pattern(to_text(cells), time_format)
    elif time_format in (*PER_SECOND, "excel") or _are_numbers(cells):
        stamps = _by_number(to_floats(cells), None if time_format in _ORDERS else time_format, unit)
    else:
        stamps = _by_spelling(to_text(cells), time_format)
    stamps.seconds = _within(stamps.seconds, _VALID_S)
    return stamps


def count_from_days(counts: pa.Array, cells: pa.Array, unit: str, order: str | None) -> Stamps:
    """Times that count from the start of the days in `cells`, which are dates or day numbers."""
    numbers = to_floats(cells)
    within_s = to_floats(counts) * (DAY_S if unit == "excel" else 1 / PER_SECOND[unit])
    if unit == "excel" and not np.any(np.abs(within_s - within_s.round()) > 0.05):
        within_s = within_s.round()  # six decimals of a day miss the second by up to 0.043
    if _are_numbers(cells) and not np.any(numbers > _LEAST_YYYYMMDD):
        number = np.floor(numbers) - _EXCEL_1970 if unit == "excel" else numbers
        return _uniform(
            _within(np.round(number * DAY_S + within_s, 3), _VALID_S), local=unit == "excel"
        )
    dates = pc.replace_substring_regex(to_text(cells), r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    days = _by_spelling(pc.replace_substring_regex(dates, "^([^:]+)$", r"\1 00:00"), order)
    other = None if days.month_first is None else days.month_first + within_s
    return Stamps(days.seconds + within_s, days.local, other)


def place_in_zones(
    stamps: Stamps, zones: pa.Array, vehicle: np.ndarray, timezone: str | None, label: str
) -> None:
    """Turn local times into UTC, where their row names a zone, an offset or an abbreviation."""
    for zone in filter(None, zones.filter(stamps.local).unique().to_pylist()):
        rows = stamps.local & flags(pc.equal(zones, zone))
        for seconds in (stamps.seconds, stamps.month_first):
            if seconds is not None and (read := rows & ~np.isnan(seconds)).any():
                if "/" in zone and zone in _zone_names():
                    seconds[read] = to_utc(seconds[read], vehicle[read], zone)
                else:
                    seconds[read] -= _offset_s(zone, seconds[read], timezone, label)
        stamps.local = stamps.local & ~rows


_zone_names = functools.cache(zoneinfo.available_timezones)


def _offset_s(zone: str, wall_s: Floats, timezone: str | None, label: str) -> float:
    """How far ahead of UTC a zone such as +02:00 or CEST is, at about these local times."""
    if found := re.fullmatch(r"(?i)(?:UTC|GMT|Z|0)?\s*(?:([-+])([01]?\d):?([0-5]\d)?)?", zone):
        hours = int(found[2] or 0) + int(found[3] or 0) / 60
        if len(zone) != 4 or not zone[1:].isdigit():  # +120 may be minutes
            return 3600 * (-hours if found[1] == "-" else hours)
    # An abbreviation has several meanings (CST has three), so the user's zone must use it.
    for moment in np.linspace(wall_s.min() - DAY_S, wall_s.max() + DAY_S, 50) if timezone else []:
        there = pd.Timestamp(moment, unit="s", tz=timezone)
        if there.tzname() == zone and (offset := there.utcoffset()) is not None:
            return float(offset.total_seconds())
    problem = f"which {timezone} does not use then" if timezone else "which has no one meaning"
    raise InputError(
        f"{label}: the times are in the zone {shown(zone)}, {problem}. Set {option('timezone')} "
        "to the zone's full name, such as Europe/Rome, or write offsets such as +02:00."
    )


def lacks_date(time_format: str | None) -> bool:
    """Whether a `strptime` pattern reads only a time of day."""
    return "%" in (time_format or "") and not re.search("%[djcxDFe]", time_format or "")


def settle_order(parts: list[Stamps]) -> None:
    """Choose between days and months first, for the whole input, or refuse to guess."""
    doubtful = [(part, part.month_first) for part in parts if part.month_first is not None]
    if all(np.array_equal(part.seconds, other, equal_nan=True) for part, other in doubtful):
        return
    days = any((np.isnan(other) & ~np.isnan(part.seconds)).any() for part, other in doubtful)
    months = any((np.isnan(part.seconds) & ~np.isnan(other)).any() for part, other in doubtful)
    if days == months:
        problem = "other rows disagree on it" if days else "no other row tells"
        raise InputError(
            f"{doubtful[0][0].example} could have the day or the month first, and {problem}. "
            f"Set {option('time_format')} to day-first or month-first."
        )
    for part, other in doubtful if months else []:
        part.seconds = other


def to_utc(wall_s: Floats, vehicle: NDArray[np.int32], timezone: str) -> Floats:
    """Local times in file order as UTC. NaN where a change of clocks leaves one undecided."""
    whole = np.floor(wall_s)
    index = pd.DatetimeIndex(whole.astype(np.int64).astype("datetime64[s]"))
    readings = [
        _seconds(pa.array(index.tz_localize(timezone, np.full(len(index), summer), "NaT")))
        for summer in (True, False)
    ]
    early, late = np.minimum(*readings), np.maximum(*readings)
    utc = np.where(early == late, early, np.nan)
    twice = np.flatnonzero(early < late)
    nights = pd.Series(twice).groupby([vehicle[twice], np.round(whole[twice] / DAY_S / 30)])
    for _, group in nights:
        # In rows that are otherwise in order, the one step backwards is the change of clocks.
        rows = group.to_numpy()
        steps = np.diff(wall_s[rows])
        rows, steps = (rows[::-1], -steps[::-1]) if np.sign(steps).sum() < 0 else (rows, steps)
        back = np.flatnonzero(steps < 0)
        if len(back) == 1 and -steps[back[0]] > (late - early)[rows[0]] / 2:
            before, after = np.split(rows, [back[0] + 1])
            utc[before], utc[after] = early[before], late[after]
    return np.asarray(utc + (wall_s - whole))


def _uniform(seconds: Floats, *, local: bool) -> Stamps:
    return Stamps(seconds, np.full(len(seconds), local))


def _within(seconds: Floats, bounds: tuple[float, float]) -> Floats:
    return np.where((seconds >= bounds[0]) & (seconds <= bounds[1]), seconds, np.nan)


def _seconds(stamps: pa.Array) -> Floats:
    # Whole seconds and the fraction apart, so that every unit rounds to the same float.
    per_second = int(PER_SECOND[stamps.type.unit])
    whole, part = np.divmod(stamps.cast(pa.int64()).fill_null(0).to_numpy(), per_second)
    return np.where(flags(stamps.is_null()), np.nan, whole + part / per_second)


def _are_numbers(cells: pa.Array) -> bool:
    if not is_text(cells):
        return not pa.types.is_temporal(cells.type)
    sample = to_text(cells.take(np.arange(0, len(cells), max(1, len(cells) // 50))))
    if flags(pc.match_substring(sample, ":")).all():
        return False
    numbers = np.count_nonzero(~np.isnan(to_floats(sample)))
    return bool(2 * numbers > np.count_nonzero(flags(pc.match_substring_regex(sample, r"\d"))))


def _by_number(values: Floats, time_format: str | None, unit: str | None) -> Stamps:
    """Read counts. Without a format, a number's size gives its unit."""
    if time_format == "excel":
        return _uniform(np.round((values - _EXCEL_1970) * DAY_S, 3), local=True)
    if time_format:
        return _uniform(values / PER_SECOND[time_format], local=False)
    if np.isfinite(_within(values, _YYYYMMDDHHMMSS)).mean() > 0.5:
        return _by_pattern(to_text(pa.array(values)), "%Y%m%d%H%M%S")
    seconds = np.full(len(values), np.nan)
    for per_second in _UNIX.values():
        seconds = np.fmax(seconds, _within(values / per_second, PLAUSIBLE_S))
        if not np.isnan(seconds).any():
            break
    if unit and np.isnan(seconds).mean() > 0.5:  # counted from some start of the user's
        seconds = values / PER_SECOND[unit]
    return _uniform(seconds, local=False)


def _pandas_seconds(text: pa.Array, pattern: str) -> Floats:
    parsed: Any = pd.to_datetime(text.to_pandas(), format=pattern, errors="coerce", utc=True)
    return _seconds(pa.array(parsed.array))


def _by_pattern(text: pa.Array, pattern: str) -> Stamps:
    seconds = _pandas_seconds(text, pattern)
    if not re.search("%[YyGcxDF]", pattern):
        seconds += _DAYS_1900_TO_1970 * DAY_S  # pandas takes no year for 1900
    return _uniform(seconds, local=not re.search("%[zZ]", pattern))


def _by_spelling(text: pa.Array, order: str | None) -> Stamps:
    """Read dates and times that are written out, with or without an offset or a zone."""
    if not pc.any(pc.greater(pc.binary_length(text), 10)).as_py():
        return _uniform(np.full(len(text), np.nan), local=False)  # days alone, or clocks alone
    # Clean ISO 8601 is many times faster in Arrow, but a failing cast is slow: try a few first.
    for zone in ("UTC", None):
        try:
            text[:20].cast(pa.timestamp("ns", zone))
            return _uniform(_seconds(text.cast(pa.timestamp("ns", zone))), local=zone is None)
        except pa.ArrowInvalid:
            continue

    # Spreadsheets leave out a time of midnight.
    text = pc.replace_substring_regex(pc.utf8_upper(text), r"^(\d+[-/.]\d+[-/.]\d+)$", r"\1 00:00")
    text = pc.replace_substring_regex(text, "[\\s\u00a0\u202f]+", " ")
    clock, half, zone, hours, minutes = (
        part.fill_null("") for part in pc.extract_regex(text, _ZONE).flatten()
    )
    clock = pc.replace_substring_regex(clock, r"([ T]\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
    clock = pc.replace_substring_regex(clock, r"(:\d\d),(\d+)$", r"\1.\2")
    sign = np.where(flags(pc.starts_with(hours, "-")), -1, 1)
    offset_h = np.nan_to_num(to_floats(hours)) + sign * np.nan_to_num(to_floats(minutes)) / 60
    local = flags(pc.equal(hours, "")) & ~flags(pc.is_in(zone, pa.array(["Z", "UTC", "GMT"])))
    am, pm = flags(pc.equal(half, "A")), flags(pc.equal(half, "P"))
    worded = flags(pc.match_substring_regex(clock, r"[A-Z]{3}.*\d{4}|^\d{4}.*[A-Z]{3}"))

    def reading(year_first: str) -> Floats:
        iso = pc.replace_substring_regex(clock, _YEAR_LAST, year_first)
        seconds = _pandas_seconds(iso, "ISO8601")
        if worded.any():
            seconds[worded] = _pandas_seconds(clock.filter(worded), "mixed")
        hour = seconds % DAY_S // 3600
        shift_h = 12 * (pm & (hour < 12)) - 12 * (am & (hour == 12)) - offset_h
        return _within(seconds + np.round(3600 * shift_h), _VALID_S)

    days, months = r"\3-\2-\1 ", r"\3-\1-\2 "
    stamps = Stamps(reading(months if order == "month-first" else days), local, zones=zone)
    if order not in _ORDERS and pc.any(pc.match_substring_regex(clock, _YEAR_LAST)).as_py():
        stamps.month_first = reading(months)
    return stamps
