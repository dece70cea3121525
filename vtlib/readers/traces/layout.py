"""Which column of a table holds what. header.py and published.py find that out."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vtlib.readers.cells import (
    bracketed,
    find_column,
    plain,
    to_floats,
)
from vtlib.readers.table import Chunk
from vtlib.readers.traces import names
from vtlib.readers.traces.options import Options
from vtlib.readers.traces.times import DAY_S, PER_SECOND

CLOCK_ONLY = r"^(\d\d?[:.]\d\d([:.]\d\d([.,]\d+)?)?\s*([A-Za-z]+|[-+][\d:]+)?|\d{6})$"
ON_OR_OFF = {"0", "1", "0.0", "1.0", "true", "false", "yes", "no"}
_UNIT_OF_TIME = r"[_ ](s|ms|us|ns|min|h)(?:ec|econds|utes|ours)?$"
_SERVICE_DAY = 1.25  # In days. A timetable's day runs on past midnight.


@dataclass(frozen=True)
class Layout:
    """The positions of a table's columns. A place is `lat` and `lon`, `point` or `polyline`."""

    time: int
    header: Sequence[str] = ()
    date: int | None = None  # Beside a `time` that is a clock's alone.
    counts_from: int | None = None  # The day, beside a `time` that is a count within it.
    time_unit: str | None = None
    vehicle: int | None = None
    # Further columns of ids, by name. Which of them name the vehicles is settled at the end.
    other_ids: Mapping[str, int] = field(default_factory=dict)
    pseudonym: int | None = None
    fare: int | None = None
    head_count: bool = False  # In `fare`. Only between none and some does a trip end.
    lat: int | None = None
    lon: int | None = None
    point: int | None = None
    lat_first: bool = False
    polyline: int | None = None
    one_vehicle: bool = False  # A published layout that has a file a vehicle.
    trip_end: Layout | None = None  # If a row is a trip. This layout is then that of its start.

    def roles(self) -> dict[int, str]:
        """What each column that is in use is read as."""
        by_column = {
            self.fare: "trip",
            self.pseudonym: "pseudonym",
            self.vehicle: "vehicle",
            self.date: "date",
            self.counts_from: "date",
            self.time: "time",
            self.lat: "latitude",
            self.lon: "longitude",
            self.point: "position",
            self.polyline: "positions",
        }
        roles = {column: role for column, role in by_column.items() if column is not None}
        return roles if self.trip_end is None else self.trip_end.roles() | roles


def time_fields(
    header: Sequence[str], chunk: Chunk, options: Options, time: int, date: int | None = None
) -> dict[str, Any]:
    """The fields of a `Layout` whose times are in the column `time`."""
    stated = re.search(_UNIT_OF_TIME, f"{header[time]} {bracketed(header[time])}".strip().lower())
    unit = stated[1] if stated else None
    if options.time_format in (*PER_SECOND, "excel"):
        unit = options.time_format
    elif plain(header[time]) == "timesteptime":  # SUMO's
        unit = "s"
    counts_from = _day_of_a_count(header, chunk, time, unit)
    date = find_column(header, names.DATE) if date is None else date
    is_clock = any(re.match(CLOCK_ONLY, cell) for cell in chunk.sample(time))
    if counts_from is not None or not is_clock or date == time:
        date = None
    return {"time": time, "date": date, "counts_from": counts_from, "time_unit": unit}


def _day_of_a_count(header: Sequence[str], chunk: Chunk, time: int, unit: str | None) -> int | None:
    """The column of days, if the time is a count that stays within about a day."""
    days = find_column(header, (*names.DATE, "daynum"))
    per_day = 1 if unit == "excel" else DAY_S * PER_SECOND.get(unit or "", 0)
    if days is None or days == time or not per_day:
        return None
    counts = to_floats(chunk.columns[time])
    return days if np.any(counts >= 0) and np.nanmax(counts) < _SERVICE_DAY * per_day else None
