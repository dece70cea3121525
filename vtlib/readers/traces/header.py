"""Find a table's layout: by the options, and else by the usual names in its header."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from vtlib.errors import InputError
from vtlib.readers.cells import (
    LAT_NAMES,
    LON_NAMES,
    find_column,
    plain,
    quoted,
    shown,
    to_floats,
    to_text,
)
from vtlib.readers.table import Chunk, HeaderTest, Table
from vtlib.readers.traces import names
from vtlib.readers.traces.layout import ON_OR_OFF, Layout, time_fields
from vtlib.readers.traces.names import find_columns
from vtlib.readers.traces.options import KEYWORDS, Options, option
from vtlib.readers.traces.published import published_layout

_ROWS_TO_JUDGE = 10  # In fewer rows, ids that never repeat may still be vehicles'.
_LONGEST_STEP_DEG = 0.005  # About 500 m. A row that spans less is a step between two fixes.


def header_test(options: Options) -> HeaderTest:
    """Tells a header from a title or data: it names two of vehicle, time, latitude, longitude."""
    given = (options.vehicle_column, options.time_column, options.lat_column, options.lon_column)
    usual = (
        names.VEHICLE + names.MAYBE_VEHICLE,
        names.TIME + names.DATE,
        (*names.LAT, *names.POINT, "polyline"),
        names.LON,
    )
    roles = [{*known, plain(own or known[0])} for known, own in zip(usual, given, strict=True)]

    def is_header(row: Sequence[str]) -> bool:
        found = {plain(cell) for cell in row if not cell[-1:].isdigit() or cell in given}
        return sum(not found.isdisjoint(role) for role in roles) >= 2

    return is_header


def likeness_to_fixes(header: Sequence[str], options: Options) -> int:
    """2 if these columns hold a place and a time, 1 if they hold just a place, and else 0."""
    places = (*names.LAT, *names.POINT, "coordinates", plain(options.lat_column or "lat"))
    times = (*names.TIME, *names.DATE, plain(options.time_column or "time"))
    if not find_columns(header, places) and not names.trip_ends(header):
        return 0
    return 2 if find_columns(header, times) else 1


def find_layout(table: Table, chunk: Chunk, options: Options, earlier: Layout | None) -> Layout:
    """The layout of a table, given its first chunk and the layout of the table before it."""
    header = table.header if options.columns is None else list(options.columns)
    if header is None:
        layout = published_layout(table, chunk, options, earlier)
        layout = replace(layout, vehicle=None) if options.vehicle_column else layout
        return replace(layout, fare=None) if options.fare_column else layout
    n_filled = len(chunk.columns)
    while n_filled > len(header) and not chunk.sample(n_filled - 1):
        n_filled -= 1
    if len(header) != n_filled:
        raise InputError(
            f"{table.label} has {n_filled} columns, but {option('columns')} names {len(header)}. "
            "Give one name for each."
        )
    return _Header(table, header, chunk, options).layout()


@dataclass(frozen=True)
class _Header:
    """A table whose columns have names, with its first chunk to judge them by."""

    table: Table
    titles: list[str]
    chunk: Chunk
    options: Options

    def layout(self) -> Layout:
        place, ends = self._place(), names.trip_ends(self.titles)
        if ends and self._is_trip_table(place, ends):
            return self._trip_layout(ends)
        if place is None:
            raise self._missing("latitude and longitude", "lat", "lon")
        time = time_fields(self.titles, self.chunk, self.options, self._time())
        ids = self._ids(row_is_fix="polyline" not in place)
        return Layout(header=self.titles, **place, **time, **ids, **self._fare())

    def _find(self, role: str, usual: Sequence[str]) -> int | None:
        """The column that the role's option names, or else the first with a usual name."""
        own = getattr(self.options, f"{role}_column")
        if own is not None:
            return self._named(role, own)
        return self._best(role, find_columns(self.titles, usual))

    def _named(self, role: str, own: str) -> int | None:
        if own in self.titles:
            return self.titles.index(own)
        found = self._best(role, find_columns(self.titles, [plain(own)]))
        if found is None and own not in KEYWORDS.get(role, ()):
            raise InputError(
                f"{self.table.label} has no column {shown(own)}. "
                f"Set {option(f'{role}_column')} to one of {quoted(self.titles)}."
            )
        return found

    def _best(self, role: str, ranked: list[list[int]]) -> int | None:
        if ranked and len(ranked[0]) > 1:
            twins = [self.titles[column] for column in ranked[0]]
            raise InputError(
                f"{self.table.label} has the columns {quoted(twins)}, and either could be the "
                f"{role}. Give them different names, and set {option(f'{role}_column')} to one."
            )
        return ranked[0][0] if ranked else None

    def _missing(self, what: str, *roles: str) -> InputError:
        mend = " and ".join(option(f"{role}_column") for role in roles)
        if "lat" in roles:
            mend += f", or call a column that holds both latlon or lonlat in {option('columns')}"
        return InputError(f"{self.table.label}: no {what} among {quoted(self.titles)}. Set {mend}.")

    def _place(self) -> dict[str, Any] | None:
        """The fields of a `Layout` that say where a fix is."""
        is_named = self.options.lat_column is not None or self.options.lon_column is not None
        polyline = find_column(self.titles, ["polyline"])
        if not is_named:
            routes = [] if polyline is None else self.chunk.sample(polyline)
            if any(cell.startswith("[") for cell in routes):
                return {"polyline": polyline}  # Beside the route, a lat and a lon are one end.
            if self.table.crs is not None and "geometry" in self.titles:
                return {"point": self.titles.index("geometry")}
            if names.trip_ends(self.titles) and find_column(self.titles, names.LAT) is None:
                return None  # Or start.lat and end.lat would both be taken for lat.
        lat, lon = self._find("lat", names.LAT), self._find("lon", names.LON)
        if lat is not None and lon is not None:
            if lat == lon:
                raise self._missing(
                    "two different columns for latitude and longitude", "lat", "lon"
                )
            return {"lat": lat, "lon": lon} if is_named else self._pair_that_moves(lat, lon)
        if is_named:
            return None
        return self._point() or (None if polyline is None else {"polyline": polyline})

    def _pair_that_moves(self, lat: int, lon: int) -> dict[str, int]:
        """These coordinates, unless they hold one value and a later pair holds many."""
        later = [find_columns(self.titles, usual)[1:2] for usual in (LAT_NAMES, LON_NAMES)]
        if all(later):
            other_lat, other_lon = (ranked[0][0] for ranked in later)
            if self._n_values(lat, lon) == 1 < self._n_values(other_lat, other_lon):
                lat, lon = other_lat, other_lon
        return {"lat": lat, "lon": lon}

    def _n_values(self, *columns: int) -> int:
        return max(pc.count_distinct(to_text(self.chunk.columns[i])).as_py() for i in columns)

    def _point(self) -> dict[str, Any] | None:
        if ranked := find_columns(self.titles, names.POINT):
            point = ranked[0][0]
            return {
                "point": point,
                "lat_first": names.is_named(self.titles[point], names.LAT_FIRST),
            }
        for point, title in enumerate(self.titles):  # A GeoJSON point inside a record.
            parent = title.removesuffix("coordinates")
            if parent != title and f"{parent}type" in self.titles:
                return {"point": point}
        return None

    def _time(self) -> int:
        # Among nested names, vehicle.timestamp must come before header.timestamp.
        of_fix = tuple(filter(names.TIME_OF_FIX.search, map(plain, self.titles)))
        time = self._find("time", names.TIME + names.DATE + of_fix)
        if time is None:
            raise self._missing("time", "time")
        return time

    def _ids(self, row_is_fix: bool) -> dict[str, Any]:
        """The fields of a `Layout` that say whose a fix is."""
        other_ids = {}
        if own := self.options.vehicle_column:
            *prefixes, own = [own] if own in self.titles else self.options.vehicle_parts
            vehicle = self._named("vehicle", own)
            found = {prefix: self._named("vehicle", prefix) for prefix in prefixes}
            other_ids = {prefix: column for prefix, column in found.items() if column is not None}
            if prefixes and (vehicle is None or found.keys() - {*other_ids, "file", "folder"}):
                raise InputError(
                    f"{option('vehicle_column')} can join columns, and file or folder before them, "
                    "as in file+vehicle_id."
                )
        else:
            vehicle = self._usual_vehicle(row_is_fix)
        pseudonym = find_column(self.titles, ["pseudonym"])
        pseudonym = None if pseudonym == vehicle else pseudonym
        return {"vehicle": vehicle, "other_ids": other_ids, "pseudonym": pseudonym}

    def _usual_vehicle(self, row_is_fix: bool) -> int | None:
        if (vehicle := self._find("vehicle", names.VEHICLE)) is not None:
            return vehicle
        is_owntracks = find_column(self.titles, ["tst"]) is not None  # Elsewhere, tid is a trip.
        for name in ("tid",) * is_owntracks + names.MAYBE_VEHICLE:
            columns = [i for i, title in enumerate(self.titles) if plain(title) == name]
            if not columns:
                continue
            n_rows = len(self.chunk)
            may_number_rows = row_is_fix and name in names.ROW_OR_VEHICLE
            if not (may_number_rows and self._n_values(columns[0]) == n_rows >= _ROWS_TO_JUDGE):
                return self._best("vehicle", [columns])
        return None

    def _fare(self) -> dict[str, Any]:
        """The fields of a `Layout` that say where a trip ends."""
        if (own := self.options.fare_column) is not None:
            return {"fare": self._named("fare", own)}
        whole_names = [title.replace(".", "") for title in self.titles]  # Not `vehicle.occupancy`.
        fare = self._best("fare", find_columns(whole_names, names.METER + names.TRIP))
        if fare is None or plain(self.titles[fare]) in names.TRIP:
            return {"fare": fare}
        cells = to_text(self.chunk.columns[fare]).unique().to_pylist()
        values = {cell.lower() for cell in cells} - {""}
        are_amounts = len(values) > 2 or any(value[0].isdigit() for value in values - ON_OR_OFF)
        if are_amounts and (trip := find_column(self.titles, names.TRIP)) is not None:
            return {"fare": trip}
        return {"fare": fare, "head_count": plain(self.titles[fare]) == "occupancy"}

    def _is_trip_table(self, place: dict[str, Any] | None, ends: list[dict[str, int]]) -> bool:
        """Whether a row is a trip, and not a fix with its trip's ends or the next fix beside it."""
        if place is None:
            return True
        if "lat" not in place or not all("lat" in end for end in ends):
            return False
        if place["lat"] not in (end["lat"] for end in ends):
            return False
        start, end = ([to_floats(self.chunk.columns[e[k]]) for k in ("lat", "lon")] for e in ends)
        spans_deg = np.hypot(*np.subtract(end, start))
        in_degrees = self.options.crs is None
        return in_degrees and bool(np.mean(spans_deg > _LONGEST_STEP_DEG) > 0.5)

    def _trip_layout(self, ends: list[dict[str, int]]) -> Layout:
        places = [self.titles[end.get("point", end.get("lat", 0))] for end in ends]
        if not self.options.as_sent:
            raise InputError(
                f"{self.table.label}: a row is a trip, with only its start and its end "
                f"({quoted(places)}). Traces need the fixes along the way, a row for each. To "
                "audit this table, give the fixes as traces, and it as released (--released)."
            )
        ids = self._ids(row_is_fix=True)
        layouts: list[Layout] = []
        for end, place in zip(ends, places, strict=True):
            time = end.get("time", end.get("date"))
            if time is None and layouts:
                raise InputError(
                    f"{self.table.label}: a row is a trip, but no column has the time of "
                    f"{shown(place)}. Add a column end_time."
                )
            time = self._time() if time is None else time
            times = time_fields(self.titles, self.chunk, self.options, time, end.get("date"))
            fields = ("point",) if "point" in end else ("lat", "lon")
            place_fields: dict[str, Any] = {key: end[key] for key in fields}
            layouts.append(Layout(header=self.titles, **place_fields, **times, **ids))
        return replace(layouts[0], trip_end=layouts[1])
