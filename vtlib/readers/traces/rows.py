"""The fixes in one chunk of a table, with every unusable row counted."""

from __future__ import annotations

import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vtlib.readers.cells import Floats, shown, to_pairs, to_text
from vtlib.readers.coordinates import in_degrees, to_degrees
from vtlib.readers.table import Chunk, Table
from vtlib.readers.traces import qualifiers
from vtlib.readers.traces.advice import check_places, check_times
from vtlib.readers.traces.layout import Layout
from vtlib.readers.traces.options import Options
from vtlib.readers.traces.times import Stamps, count_from_days, place_in_zones, read_stamps

POLYLINE_STEP_S = 15.0  # as the Porto taxi data is published
_TRUTH = {"": 0, "false": 0, "no": 0, "true": 1, "yes": 1}


@dataclass
class Batch:
    ids: list[str]
    vehicle: NDArray[np.int32]  # into ids
    stamps: Stamps
    lat: Floats
    lon: Floats
    fare: NDArray[np.int32]
    pseudonym: pa.Array | None  # text


def read_batch(
    table: Table, chunk: Chunk, layout: Layout, options: Options, dropped: Counter[str]
) -> Batch:
    """Read a chunk. Without a vehicle column it has one vehicle, which is named later."""
    times = _time_cells(chunk, layout)
    n_rows = len(times)
    ids, vehicle = ["?"], np.zeros(n_rows, np.int32)
    if layout.vehicle is not None:
        ids, vehicle = _encode(chunk.columns[layout.vehicle])
    fare = np.zeros(n_rows, np.int32)
    if layout.fare is not None:
        values, codes = _encode(chunk.columns[layout.fare])
        fare = np.array([_fare_code(value, layout.head_count) for value in values], np.int32)[codes]

    if layout.start is None:
        stamps = read_stamps(times, options.time_format, layout.time_unit)
    else:
        days = chunk.columns[layout.start]
        stamps = count_from_days(times, days, str(layout.time_unit), options.time_format)
    for zones in (stamps.zones, qualifiers.zones(chunk, layout, options.timezone)):
        if zones is not None:
            place_in_zones(stamps, zones, vehicle, options.timezone, table.label)
    seconds = stamps.seconds
    start_s = seconds if stamps.month_first is None else np.fmax(seconds, stamps.month_first)
    timed = ~np.isnan(start_s)
    if stamps.month_first is not None:
        row = int(np.argmax(timed))
        stamps.example = f"{table.place(chunk, row)}: the time {shown(times[row])}"

    rows, later_s = np.arange(n_rows), np.zeros(n_rows)
    if layout.polyline is not None:
        cells = chunk.columns[layout.polyline]
        rows, later_s, x, y = _polylines(cells)
        fare = (np.nan_to_num(start_s) % 2**31).astype(np.int32)  # a trip is known by its start
    elif layout.point is not None:
        cells = chunk.columns[layout.point]
        x, y = to_pairs(cells)[:: -1 if layout.lat_first else 1]
    else:
        assert layout.lat is not None and layout.lon is not None
        x, y = (qualifiers.coordinate(table, chunk, layout, a, options.crs) for a in ("lon", "lat"))
        cells = chunk.columns[layout.lon if np.isnan(x).sum() > np.isnan(y).sum() else layout.lat]
    crs = table.crs if options.crs is None and layout.point is not None else options.crs
    lat, lon = to_degrees(x, y, crs, table.label)
    on_earth = in_degrees(lat, lon)

    rejected = qualifiers.rejected(table, chunk, layout)
    checks = {
        **{cause: ~marked[rows] for cause, marked in rejected.items()},
        "fixes without a readable time": timed[rows],
        "fixes without a readable position": ~np.isnan(x + y),
        "fixes with a latitude or longitude out of range": on_earth,
        "fixes without a vehicle id": np.array([bool(i) for i in ids])[vehicle[rows]],
    }
    keep: Any = np.logical_and.reduce(list(checks.values()))
    if keep.all():
        keep = slice(None)
    else:
        excused = np.logical_or.reduce([np.zeros(n_rows, bool), *rejected.values()])
        check_times(table, chunk, layout, options, times, timed | excused)
        at = ~excused[rows]
        check_places(table, chunk, layout, crs, cells, rows[at], x[at], y[at], on_earth[at])
        left = ~chunk.blank_rows()[rows]
        for cause, passed in checks.items():
            dropped[cause] += int(np.count_nonzero(left & ~passed))
            left &= passed
    dropped["rows with more cells than the table has columns"] += len(chunk.overlong)

    rows, later_s = rows[keep], later_s[keep]
    other = None if stamps.month_first is None else stamps.month_first[rows] + later_s
    stamps = Stamps(seconds[rows] + later_s, stamps.local[rows], other, stamps.example)
    alias = None if layout.pseudonym is None else to_text(chunk.columns[layout.pseudonym])
    alias = None if alias is None else alias.take(rows)
    return Batch(ids, vehicle[rows], stamps, lat[keep], lon[keep], fare[rows], alias)


def _time_cells(chunk: Chunk, layout: Layout) -> pa.Array:
    if layout.date is None:
        return chunk.columns[layout.time]
    date, clock = to_text(chunk.columns[layout.date]), to_text(chunk.columns[layout.time])
    date = pc.replace_substring_regex(date, r"[ T]00:00(:00(\.0+)?)?$", "")
    return pc.if_else(pc.equal(clock, ""), "", pc.binary_join_element_wise(date, clock, " "))


def _encode(cells: pa.Array) -> tuple[list[str], NDArray[np.int32]]:
    encoded = to_text(cells).dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _fare_code(value: str, head_count: bool) -> int:
    """A number for a value that is the same in every chunk and file."""
    value = value.lower().removesuffix(".0")
    if head_count and value.isascii() and value.isdigit():
        return int(value.strip("0") != "")
    if value.isascii() and value.isdigit() and len(value) < 10:
        return int(value)
    return _TRUTH.get(value, zlib.crc32(value.encode()) >> 1)


def _polylines(cells: pa.Array) -> tuple[NDArray[np.int64], Floats, Floats, Floats]:
    """Row, seconds since the row's time, x and y of each point in '[[x, y], [x, y]]' cells."""
    text = pc.ascii_trim(pc.replace_substring(to_text(cells), " ", ""), "[]")
    points = pc.split_pattern(text, "],[")
    rows = pc.list_parent_indices(points).to_numpy()
    steps = np.arange(len(rows)) - points.offsets.to_numpy()[rows]
    return rows, steps * POLYLINE_STEP_S, *to_pairs(points.flatten())
