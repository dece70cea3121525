"""The fixes in one chunk of a table, with every unusable row counted."""

import zlib
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vtlib.readers.cells import Floats, shown, to_pairs, to_text
from vtlib.readers.coordinates import in_degrees, to_degrees
from vtlib.readers.table import Chunk, Table
from vtlib.readers.traces import qualifiers
from vtlib.readers.traces.advice import Places, check_places, check_times
from vtlib.readers.traces.labels import Labels
from vtlib.readers.traces.layout import Layout
from vtlib.readers.traces.options import Options
from vtlib.readers.traces.quality import Measures, read_measures
from vtlib.readers.traces.times import Stamps, count_from_days, place_in_zones, read_stamps

POLYLINE_STEP_S = 15.0  # As the Porto taxi data is published.
_TRUTH = {"": 0, "false": 0, "no": 0, "true": 1, "yes": 1}


@dataclass
class Batch:
    """The fixes of one chunk. Each array has one element a fix."""

    vehicle: Labels  # Blank in a table that has no such column, until its file is weighed.
    stamps: Stamps
    lat: Floats
    lon: Floats
    fare: NDArray[np.int32]
    pseudonym: Labels | None = None
    other_ids: dict[str, Labels] = field(default_factory=dict)  # By their columns' names.
    quality: dict[str, Measures] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.vehicle.codes)


def read_batch(
    table: Table, chunk: Chunk, layout: Layout, options: Options, dropped: Counter[str]
) -> tuple[Batch, np.ndarray]:
    """The usable fixes of a chunk, and the row that each comes from."""
    vehicle = Labels.repeat("", len(chunk))
    if layout.vehicle is not None:
        vehicle = Labels.of(chunk.columns[layout.vehicle])
    stamps = read_times(table, chunk, layout, options, vehicle.codes)
    places = read_places(table, chunk, layout, options)
    usable = _usable(table, chunk, layout, options, stamps, places, dropped)
    rows = places.rows[usable]

    batch = Batch(
        vehicle=vehicle[rows],
        stamps=stamps.take(rows, places.later_s[usable]),
        lat=places.lat[usable],
        lon=places.lon[usable],
        fare=_fares(chunk, layout, stamps)[rows],
    )
    if layout.pseudonym is not None:
        batch.pseudonym = Labels.of(chunk.columns[layout.pseudonym])[rows]
    for title, column in layout.other_ids.items():
        batch.other_ids[title] = Labels.of(chunk.columns[column])[rows]
    if not options.as_sent:
        measures = read_measures(chunk, layout.header)
        batch.quality = {title: values[rows] for title, values in measures.items()}
    return batch, rows


def read_times(
    table: Table, chunk: Chunk, layout: Layout, options: Options, vehicle: np.ndarray
) -> Stamps:
    """Each row's time. A vehicle's order of rows places those in a change of clocks."""
    cells = _time_cells(chunk, layout)
    if layout.counts_from is None:
        stamps = read_stamps(cells, options.time_format, layout.time_unit)
    else:
        days = chunk.columns[layout.counts_from]
        stamps = count_from_days(cells, days, str(layout.time_unit), options.time_format)
    for zones in (stamps.zones, qualifiers.zones(chunk, layout, options.timezone)):
        if zones is not None:
            place_in_zones(stamps, zones, vehicle, options.timezone, table.label)
    if stamps.month_first is not None:
        row = int(np.argmax(np.isfinite(stamps.either_order_s)))
        stamps = replace(stamps, example=f"{table.place(chunk, row)}: the time {shown(cells[row])}")
    return stamps


def read_places(table: Table, chunk: Chunk, layout: Layout, options: Options) -> Places:
    """Each row's position, or all the positions of a row that holds a route."""
    rows, later_s = np.arange(len(chunk)), np.zeros(len(chunk))
    crs = options.crs
    if layout.polyline is not None:
        cells = chunk.columns[layout.polyline]
        rows, later_s, x, y = _polylines(cells)
    elif layout.point is not None:
        cells = chunk.columns[layout.point]
        first, second = to_pairs(cells)
        x, y = (second, first) if layout.lat_first else (first, second)
        crs = table.crs if crs is None else crs
    else:
        assert layout.lat is not None and layout.lon is not None
        x = qualifiers.coordinate(table, chunk, layout, "lon", crs)
        y = qualifiers.coordinate(table, chunk, layout, "lat", crs)
        cells = chunk.columns[layout.lon if np.isnan(x).sum() > np.isnan(y).sum() else layout.lat]
    lat, lon = to_degrees(x, y, crs, table.label)
    return Places(rows, later_s, x, y, lat, lon, cells, crs)


def _usable(
    table: Table,
    chunk: Chunk,
    layout: Layout,
    options: Options,
    stamps: Stamps,
    places: Places,
    dropped: Counter[str],
) -> NDArray[np.bool_] | slice:
    """Which of the places are fixes. The others are counted, or refused if they are the rule."""
    dropped["rows with more cells than the table has columns"] += len(chunk.overlong)
    timed = np.isfinite(stamps.either_order_s)
    rejected = qualifiers.rejected(table, chunk, layout)
    checks = {
        **{cause: ~marked[places.rows] for cause, marked in rejected.items()},
        "fixes without a readable time": timed[places.rows],
        "fixes without a readable position": ~np.isnan(places.x + places.y),
        "fixes with a latitude or longitude out of range": in_degrees(places.lat, places.lon),
    }
    if all(passed.all() for passed in checks.values()):
        return slice(None)
    excused = np.logical_or.reduce([np.zeros(len(chunk), bool), *rejected.values()])
    check_times(table, chunk, layout, options, _time_cells(chunk, layout), timed | excused)
    check_places(table, chunk, layout, places, ~excused[places.rows])
    left = ~chunk.blank_rows()[places.rows]
    for cause, passed in checks.items():
        dropped[cause] += int(np.count_nonzero(left & ~passed))
        left &= passed
    return left


def _time_cells(chunk: Chunk, layout: Layout) -> pa.Array:
    if layout.date is None:
        return chunk.columns[layout.time]
    date, clock = to_text(chunk.columns[layout.date]), to_text(chunk.columns[layout.time])
    date = pc.replace_substring_regex(date, r"[ T]00:00(:00(\.0+)?)?$", "")
    return pc.if_else(pc.equal(clock, ""), "", pc.binary_join_element_wise(date, clock, " "))


def _fares(chunk: Chunk, layout: Layout, stamps: Stamps) -> NDArray[np.int32]:
    """A code for each row, which changes where a trip ends."""
    if layout.polyline is not None:  # A trip is known by its start.
        return (np.nan_to_num(stamps.either_order_s) % 2**31).astype(np.int32)
    if layout.fare is None:
        return np.zeros(len(chunk), np.int32)
    labels = Labels.of(chunk.columns[layout.fare])
    codes = [_fare_code(value, layout.head_count) for value in labels.values.to_pylist()]
    return np.array(codes, np.int32)[labels.codes]


def _fare_code(value: str, head_count: bool) -> int:
    """A number for a value that is the same in every chunk and file."""
    value = value.lower().removesuffix(".0")
    is_number = value.isascii() and value.isdigit()
    if is_number and head_count:
        return int(value.strip("0") != "")
    if is_number and len(value) < 10:  # It fits 32 bits.
        return int(value)
    return _TRUTH.get(value, zlib.crc32(value.encode()) >> 1)


def _polylines(cells: pa.Array) -> tuple[NDArray[np.int64], Floats, Floats, Floats]:
    """Row, seconds since the row's time, x and y of each point in '[[x, y], [x, y]]' cells."""
    text = pc.ascii_trim(pc.replace_substring(to_text(cells), " ", ""), "[]")
    points = pc.split_pattern(text, "],[")
    rows = pc.list_parent_indices(points).to_numpy()
    steps = np.arange(len(rows)) - points.offsets.to_numpy()[rows]
    return rows, steps * POLYLINE_STEP_S, *to_pairs(points.flatten())
