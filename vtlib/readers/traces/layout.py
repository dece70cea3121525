"""Which column of a table holds what: by option, by usual name, or by a published layout."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from vtlib.errors import InputError
from vtlib.readers.cells import (
    LAT_NAMES,
    LON_NAMES,
    X_NAMES,
    Y_NAMES,
    bracketed,
    find_column,
    listed,
    plain,
    shown,
    to_floats,
    to_text,
)
from vtlib.readers.table import Chunk, HeaderTest, Table
from vtlib.readers.traces.options import PLACES, Options, option
from vtlib.readers.traces.times import PER_SECOND

_OWNERS = ("vehicle", "veh", "taxi", "cab", "car", "truck", "bus", "driver", "drive", "device")
_OTHER_OWNERS = ("van", "bike", "scooter", "agent", "courier", "rider", "person", "participant")
_ROW_OR_VEHICLE = ("uid", "objectid", "id")
_TRIP_OR_VEHICLE = ("trajid", "trajectoryid", "trackid")
_VEHICLE = (
    *(owner + end for owner in _OWNERS for end in ("id", "", "no", "number", "name", "num", "nr")),
    *("plate", "licenseplate", "vin", "imei", "unitid", "trackerid", "assetid", "userid", "user"),
    *(owner + "id" for owner in _OTHER_OWNERS),
    *("licenceplate", "numberplate", "platenumber", "registration", "vehiclelabel"),
    *("uid", "objectid", *_TRIP_OR_VEHICLE, "id", "pseudonym"),
)
_TIME = (
    *("timestamp", "datetime", "dateandtime", "time", "gpstime", "gpstimestamp", "fixtime"),
    *("timeutc", "utctime", "timestamputc", "datetimeutc", "utc", "localtime", "recordedat"),
    *("unixtime", "unixtimestamp", "epoch", "epochs", "epochms", "times", "timems"),
    *("timestamps", "timestampms", "ts", "t", "trackedat", "timesteptime", "devicetime"),
)
_DATE = ("date", "day", "gpsdate", "dateutc", "utcdate")
_FARE = ("occupied", "occupancy", "hired", "fare", "tripid", "trip")
_ON_OR_OFF = {"0", "1", "0.0", "1.0", "true", "false", "yes", "no"}
_NO_ID = {"", "true", "false", "yes", "no", "on", "off", "n", "s", "e", "w", "v"}
_LAT_FIRST = ("latlon", "latlng", "latlong")
_POINT = (*_LAT_FIRST, "lonlat", "geometry", "geom", "wkt", "point")
_UNITS = ("e5", "e6", "e7", "rad", "ddmm")
_LAT: tuple[str, ...] = (*LAT_NAMES, *Y_NAMES, "positionlatitude", "vehicley")
_LAT += tuple(name + unit for name in ("lat", "latitude") for unit in _UNITS)
_LON: tuple[str, ...] = (*LON_NAMES, *X_NAMES, "positionlongitude", "vehiclex")
_LON += tuple(name + unit for name in ("lon", "lng", "longitude") for unit in _UNITS)
_NO_VEHICLE = "trip|route|link|edge|seg|road|street|way|node|zone|stop|lane|point|event|status"
_NO_VEHICLE += "|valid|fix|quality"
_MEASURE = "alt|ele|height|speed|head|bear|course|angle|sat|dop|acc|batt|year|month|day|hour|min"
CLOCK_ONLY = r"^(\d\d?[:.]\d\d([:.]\d\d([.,]\d+)?)?\s*([A-Za-z]+|[-+][\d:]+)?|\d{6})$"
_KEYWORDS = {"vehicle": PLACES, "fare": ("none",)}
_DECIMAL = r"-?\d{1,3}\.\d+"


@dataclass(frozen=True)
class Layout:
    """Positions of columns. A place is `lat` and `lon`, or `point`, or `polyline`."""

    time: int
    header: Sequence[str] = ()
    date: int | None = None
    start: int | None = None  # the day or moment that `time` counts from
    time_unit: str | None = None
    vehicle: int | None = None
    pseudonym: int | None = None
    fare: int | None = None
    head_count: bool = False  # in `fare`: only between none and some does a trip end
    lat: int | None = None
    lon: int | None = None
    point: int | None = None
    lat_first: bool = False
    polyline: int | None = None
    cabspotting: bool = False


def header_test(options: Options) -> HeaderTest:
    """Tells a header from a title or data: it names two of vehicle, time, latitude, longitude."""
    given = (options.vehicle_column, options.time_column, options.lat_column, options.lon_column)
    usual = (_VEHICLE, _TIME + _DATE, (*_LAT, *_POINT, "polyline"), _LON)
    roles = [
        {*names, *([plain(own)] if own else [])} for names, own in zip(usual, given, strict=True)
    ]

    def is_header(row: Sequence[str]) -> bool:
        names = {plain(cell) for cell in row if not cell[-1:].isdigit() or cell in given}
        return sum(not names.isdisjoint(role) for role in roles) >= 2

    return is_header


def find_layout(table: Table, chunk: Chunk, options: Options, earlier: Layout | None) -> Layout:
    """The layout of a table, given its first chunk and the layout of the table before it."""
    header = table.header if options.columns is None else list(options.columns)
    if header is None:
        layout = _published_layout(table, chunk, options, earlier)
        layout = replace(layout, vehicle=None) if options.vehicle_column else layout
        return replace(layout, fare=None) if options.fare_column else layout
    n_filled = len(chunk.columns)
    while n_filled > len(header) and not sample(chunk, n_filled - 1):
        n_filled -= 1
    if len(header) != n_filled:
        raise InputError(
            f"{table.label} has {n_filled} columns, but {option('columns')} names {len(header)}. "
            "Give one name for each."
        )
    return _named_layout(table, header, chunk, options)


def _named_layout(table: Table, header: list[str], chunk: Chunk, options: Options) -> Layout:
    def column(role: str, usual: Sequence[str]) -> int | None:
        own = getattr(options, f"{role}_column")
        if own in header:
            return header.index(own)
        found = find_column(header, usual if own is None else [plain(own)])
        if own is not None and found is None and own not in _KEYWORDS.get(role, ()):
            raise InputError(
                f"{table.label} has no column {shown(own)}. "
                f"Set {option(f'{role}_column')} to one of {listed(header)}."
            )
        twins = [] if found is None else [n for n in header if plain(n) == plain(header[found])]
        if len(twins) > 1:
            raise InputError(
                f"{table.label} has the columns {listed(twins)}, and either could be the {role}. "
                f"Give them different names, and set {option(f'{role}_column')} to one."
            )
        return found

    def missing(what: str, *roles: str) -> InputError:
        names = " and ".join(option(f"{role}_column") for role in roles)
        if "lat" in roles:
            names += f", or call a column that holds both latlon or lonlat in {option('columns')}"
        return InputError(f"{table.label}: no {what} among {listed(header)}. Set {names}.")

    lat, lon = column("lat", _LAT), column("lon", _LON)
    point, polyline = find_column(header, _POINT), find_column(header, ["polyline"])
    own_place = options.lat_column is not None or options.lon_column is not None
    routes = [] if polyline is None or own_place else sample(chunk, polyline)
    if any(cell.startswith("[") for cell in routes):
        lat = lon = None  # beside the whole route, they are one of its ends
    if lat is not None and lon is not None and (own_place or table.crs is None):
        point = polyline = None
        if lat == lon:
            raise missing("two different columns for latitude and longitude", "lat", "lon")
    elif own_place or (point is None and polyline is None):
        raise missing("latitude and longitude", "lat", "lon")
    elif table.crs is not None and "geometry" in header:
        point = header.index("geometry")

    time, date = column("time", _TIME + _DATE), find_column(header, _DATE)
    if time is None:
        raise missing("time", "time")
    stated = re.search(
        r"[_ ](s|ms|us|ns|min|h)(?:ec|econds|utes|ours)?$",
        f"{header[time]} {bracketed(header[time])}".strip().lower(),
    )
    unit = "s" if plain(header[time]) == "timesteptime" else stated and stated[1]
    unit = options.time_format if options.time_format in (*PER_SECOND, "excel") else unit
    start = _start_column(header, chunk, time, unit)
    if start is not None or not any(re.match(CLOCK_ONLY, cell) for cell in sample(chunk, time)):
        date = None

    vehicle, pseudonym = column("vehicle", _VEHICLE), find_column(header, ["pseudonym"])
    if vehicle is not None and options.vehicle_column is None and polyline is None:
        ids = to_text(chunk.columns[vehicle])
        weak = plain(header[vehicle]) in _ROW_OR_VEHICLE
        if weak and pc.count_distinct(ids).as_py() == len(ids) >= 10:  # it numbers the rows
            vehicle = find_column(header, (*_TRIP_OR_VEHICLE, "pseudonym"))

    fare, head_count = column("fare", _FARE), False
    if fare is not None and options.fare_column is None and plain(header[fare]) in _FARE[:4]:
        values = {cell.lower() for cell in to_text(chunk.columns[fare]).unique().to_pylist()} - {""}
        trip = find_column(header, _FARE[4:])
        amounts = len(values) > 2 or any(value[0].isdigit() for value in values - _ON_OR_OFF)
        fare = trip if amounts and trip is not None else fare
        head_count = plain(header[fare]) == "occupancy"
    return Layout(
        time=time,
        header=header,
        date=None if date == time else date,
        start=start,
        time_unit=unit,
        vehicle=vehicle,
        pseudonym=None if pseudonym == vehicle else pseudonym,
        fare=fare,
        head_count=head_count,
        lat=lat,
        lon=lon,
        point=point,
        lat_first=point is not None and plain(header[point]) in _LAT_FIRST,
        polyline=polyline,
    )


def _start_column(header: list[str], chunk: Chunk, time: int, unit: str | None) -> int | None:
    """The column of days, if the time is a count that stays within about a day."""
    start = find_column(header, (*_DATE, "daynum"))
    per_day = 1 if unit == "excel" else 86400 * PER_SECOND.get(unit or "", 0)
    if start is None or start == time or not per_day:
        return None
    counts = to_floats(chunk.columns[time])
    return start if np.any(counts >= 0) and np.nanmax(counts) < 1.25 * per_day else None


def like_id(name: str) -> bool:
    """Whether a column's name may stand for a vehicle's id."""
    ends = r"(?i:(^|[^a-z])(id|no|nr|num|number|name|code|key|plate))$|[a-z](Id|ID|No|Num)$"
    return bool(re.search(ends, name)) and not re.search(_NO_VEHICLE, plain(name))


def spare_columns(chunk: Chunk, layout: Layout) -> dict[str, set[str]]:
    """The first values of unused columns that may be ids: by name, as words, or as they last."""
    used: tuple[int | None, ...]
    used = (layout.time, layout.date, layout.start, layout.fare, layout.lat, layout.lon)
    used += (layout.point, layout.polyline, layout.pseudonym)
    spare = {}
    for column, name in enumerate(layout.header):
        if column in used or re.search(_NO_VEHICLE, plain(name)):
            continue
        cells = to_text(chunk.columns[column]).dictionary_encode()
        values, first = cells.dictionary, cells.dictionary[:20].to_pylist()
        runs = np.diff(np.flatnonzero(np.diff(cells.indices, prepend=-1, append=-1)))
        lasting = len(runs) == len(values) and np.median(runs) > 10 and not set(first) <= _ON_OR_OFF
        lasting &= all(map(str.isdigit, first)) and not re.search(_MEASURE, plain(name))
        words = any(value[:1].isalpha() for value in first)
        if (like_id(name) or words or lasting) and 2 * len(values) <= len(cells):
            spare[name] = {value for value in first if value.lower() not in _NO_ID}
    return spare


def trips_as_vehicles(chunk: Chunk, layout: Layout) -> tuple[str, list[str]] | None:
    """The vehicle column's name if it may number trips, and the columns of ids that group it."""
    if layout.vehicle is None or not layout.header:
        return None
    name = layout.header[layout.vehicle]
    if plain(name) not in (*_ROW_OR_VEHICLE, *_TRIP_OR_VEHICLE):
        return None
    own, wider = to_text(chunk.columns[layout.vehicle]), []
    for other, cells in zip(layout.header, chunk.columns, strict=False):
        if like_id(other) or plain(other) in (*_OTHER_OWNERS, "unit"):
            pairs = pc.binary_join_element_wise(own, to_text(cells), "\0")
            if 1 < len(to_text(cells).unique()) < len(own.unique()) == len(pairs.unique()):
                wider.append(other)
    return (name, wider) if wider or plain(name) in _TRIP_OR_VEHICLE else None


def _published_layout(
    table: Table, chunk: Chunk, options: Options, earlier: Layout | None
) -> Layout:
    samples = [sample(chunk, i) for i in range(len(chunk.columns))]
    while samples and not samples[-1]:
        samples.pop()

    def looks_like(*patterns: str) -> bool:
        return len(samples) == len(patterns) and all(
            2 * sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > len(cells)
            for pattern, cells in zip(patterns, samples, strict=True)
        )

    stamp, east = r"\d.*\d:\d\d.*", r"(9[1-9]|1[0-7]\d|0)(\.\d+)?"  # too large for a latitude
    rome = Layout(vehicle=0, time=1, point=2, lat_first=True)  # not WKT's order
    t_drive = Layout(vehicle=0, time=1, lon=2, lat=3)
    roles = ("vehicle", "time", "lat", "lon", "fare")
    if all(getattr(options, f"{r}_column") in (None, *_KEYWORDS.get(r, ())) for r in roles):
        if looks_like(_DECIMAL, _DECIMAL, "[01]", r"\d{9,10}"):
            return Layout(lat=0, lon=1, fare=2, time=3, cabspotting=True)
        # A file that strays from its city is still laid out like the one before it.
        point = r"POINT.*" if earlier == rome else r"POINT ?\(4[12]\.\d+ 1[23]\.\d+\)"
        if looks_like(".+", stamp, point):
            return rome
        if looks_like(".+", stamp, r"[\d.]+" if earlier == t_drive else east, r"\d\d?(\.\d+)?"):
            return t_drive
    first = ",".join(cells[0] if cells else "" for cells in samples)
    raise InputError(
        f"{table.place(chunk, 0)}: there is no header above {shown(first, 80)}. Name its "
        f"{len(samples)} columns in order with {option('columns')}, from vehicle, date, time, "
        "lat, lon, latlon, lonlat and fare, with any other name for a column to ignore."
    )


def sample(chunk: Chunk, column: int) -> list[str]:
    """The first cells that hold something. A log may start with many rows that have no fix."""
    for cells in (chunk.columns[column][:50], chunk.columns[column]):
        text = to_text(cells)
        if found := text.filter(pc.not_equal(text, ""))[:50].to_pylist():
            break
    return list(found)
