"""Which column of a table holds what: by option, by usual name, or by a published layout."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow.compute as pc

from vtlib.errors import InputError
from vtlib.io.cells import (
    LAT_NAMES,
    LON_NAMES,
    X_NAMES,
    Y_NAMES,
    find_column,
    listed,
    plain,
    shown,
    to_text,
)
from vtlib.io.table import Chunk, HeaderTest, Table
from vtlib.io.traces.options import Options, option

_OWNERS = ("vehicle", "veh", "taxi", "cab", "car", "truck", "bus", "driver", "drive", "device")
_VEHICLE = (
    *(owner + end for owner in _OWNERS for end in ("id", "", "no", "number", "name")),
    *("plate", "licenseplate", "vin", "imei", "unitid", "trackerid", "assetid"),
    *("userid", "user", "uid", "objectid", "trajid", "trajectoryid", "trackid", "id"),
)
_TIME = (
    *("timestamp", "datetime", "dateandtime", "time", "gpstime", "gpstimestamp", "fixtime"),
    *("timeutc", "utctime", "timestamputc", "datetimeutc", "utc", "localtime", "recordedat"),
    *("unixtime", "unixtimestamp", "epoch", "epochs", "epochms", "times", "timems"),
    *("timestamps", "timestampms", "ts", "t"),
)
_DATE = ("date", "day", "gpsdate")
_FARE = ("occupied", "occupancy", "hired", "fare", "tripid", "trip")
_LAT_FIRST = ("latlon", "latlng", "latlong")
_POINT = (*_LAT_FIRST, "lonlat", "geometry", "geom", "wkt", "point")
_LAT, _LON = (*LAT_NAMES, *Y_NAMES), (*LON_NAMES, *X_NAMES)
_CLOCK_ONLY = r"^(\d\d?[:.]\d\d([:.]\d\d([.,]\d+)?)?\s*([A-Za-z]+|[-+][\d:]+)?|\d{6})$"
_DECIMAL = r"-?\d{1,3}\.\d+"


@dataclass(frozen=True)
class Layout:
    """Positions of columns. A place is `lat` and `lon`, or `point`, or `polyline`."""

    time: int
    date: int | None = None
    time_unit: str | None = None
    vehicle: int | None = None
    pseudonym: int | None = None
    fare: int | None = None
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


def find_layout(table: Table, chunk: Chunk, options: Options) -> Layout:
    """The layout of a table, given its first chunk."""
    header = table.header if options.columns is None else list(options.columns)
    if header is None:
        return _published_layout(table, chunk, options)
    n_filled = len(chunk.columns)
    while n_filled > len(header) and not _sample(chunk, n_filled - 1):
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
        if own is not None and found is None:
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
    if lat is not None and lon is not None and (own_place or table.crs is None):
        point = polyline = None
        if lat == lon:
            raise missing("two different columns for latitude and longitude", "lat", "lon")
    elif own_place or (point is None and polyline is None):
        raise missing("latitude and longitude", "lat", "lon")
    elif table.crs is not None:
        point = header.index("geometry")

    time, date = column("time", _TIME + _DATE), find_column(header, _DATE)
    if time is None:
        raise missing("time", "time")
    if not any(re.match(_CLOCK_ONLY, cell) for cell in _sample(chunk, time)):
        date = None
    unit = re.search(r"[_ (\[](s|ms)[)\]]?$", header[time].lower())

    vehicle = column("vehicle", _VEHICLE)
    if vehicle is not None and options.vehicle_column is None:
        ids = to_text(chunk.columns[vehicle])
        weak = plain(header[vehicle]) in ("id", "objectid", "uid")
        if weak and polyline is None and pc.count_distinct(ids).as_py() == len(ids) >= 10:
            vehicle = None  # it numbers the rows
    pseudonym = find_column(header, ["pseudonym"])
    return Layout(
        time=time,
        date=None if date == time else date,
        time_unit=unit[1] if unit else None,
        vehicle=vehicle,
        pseudonym=None if pseudonym == vehicle else pseudonym,
        fare=column("fare", _FARE),
        lat=lat,
        lon=lon,
        point=point,
        lat_first=point is not None and plain(header[point]) in _LAT_FIRST,
        polyline=polyline,
    )


def _published_layout(table: Table, chunk: Chunk, options: Options) -> Layout:
    samples = [_sample(chunk, i) for i in range(len(chunk.columns))]
    while samples and not samples[-1]:
        samples.pop()

    def looks_like(*patterns: str) -> bool:
        return len(samples) == len(patterns) and all(
            2 * sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > len(cells)
            for pattern, cells in zip(patterns, samples, strict=True)
        )

    stamp, east = r"\d.*\d:\d\d.*", r"1[01]\d(\.\d+)?"
    named = any(getattr(options, f"{r}_column") for r in ("vehicle", "time", "lat", "lon", "fare"))
    if not named:
        if looks_like(_DECIMAL, _DECIMAL, "[01]", r"\d{9,10}"):
            return Layout(lat=0, lon=1, fare=2, time=3, cabspotting=True)
        if looks_like(".+", stamp, r"POINT ?\(4[12]\.\d+ 1[23]\.\d+\)"):  # Rome: not WKT's order
            return Layout(vehicle=0, time=1, point=2, lat_first=True)
        if looks_like(".+", stamp, f"{east}|0(\\.0+)?", r"\d\d?(\.\d+)?"):  # T-Drive
            return Layout(vehicle=0, time=1, lon=2, lat=3)
    first = ",".join(cells[0] if cells else "" for cells in samples)
    raise InputError(
        f"{table.place(chunk, 0)}: there is no header above {shown(first, 80)}. Name its "
        f"{len(samples)} columns in order with {option('columns')}, from vehicle, date, time, "
        "lat, lon, latlon, lonlat and fare, with any other name for a column to ignore."
    )


def _sample(chunk: Chunk, column: int) -> list[str]:
    return [cell for cell in to_text(chunk.columns[column][:50]).to_pylist() if cell]
