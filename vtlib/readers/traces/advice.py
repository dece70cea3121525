"""When most rows cannot be read, the reading is wrong: name the cause and a mend that works."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vtlib.errors import InputError
from vtlib.readers.cells import Floats, has_word, is_binary, plain, shown
from vtlib.readers.coordinates import in_degrees
from vtlib.readers.table import Chunk, Table
from vtlib.readers.traces.layout import CLOCK_ONLY, Layout
from vtlib.readers.traces.options import Options, option

Flags = NDArray[np.bool_]
_NO_VALUE = ("", "na", "n/a", "nan", "nat", "null", "none", "-", "#n/a", "\\n")
_ROUND_THE_EARTH_M = 4e7


class Places(NamedTuple):
    """The positions in a chunk, one element each, and what a message needs to explain them."""

    rows: np.ndarray  # The row that holds each.
    later_s: Floats  # Since the row's time.
    x: Floats  # As in the file. NaN if it cannot be read.
    y: Floats
    lat: Floats
    lon: Floats
    cells: pa.Array  # The column at fault, if any is.
    crs: Any


def _mostly_bad(cells: pa.Array, read: Flags, judged: Any = True) -> int | None:
    """The first unreadable cell, if those outnumber the readable."""
    if 2 * np.count_nonzero(read) >= len(read):
        return None
    bad = judged & ~read & ~has_word(cells, _NO_VALUE)
    return int(np.argmax(bad)) if np.count_nonzero(bad) > np.count_nonzero(read) else None


def check_times(
    table: Table, chunk: Chunk, layout: Layout, options: Options, cells: pa.Array, timed: Flags
) -> None:
    """Refuse a chunk if most of its times, in `cells`, could not be read."""
    if (row := _mostly_bad(cells, timed)) is None:
        return
    text, given, setting = str(cells[row]).strip(), options.time_format, option("time_format")
    if layout.counts_from is not None:
        text = str(chunk.columns[layout.counts_from][row])
        mend = f"Write the days in {shown(layout.header[layout.counts_from])} as in 2024-05-15."
    elif given and not given.endswith("-first"):
        mend = f"It does not fit {setting}, which is {shown(given)}. Correct that, or leave it out."
    elif re.match(CLOCK_ONLY, text) and not text.replace(".", "", 1).isdigit():
        mend = (
            "The date is missing. Put it in a column called date or, if all rows are of one day, "
            f"set {setting} to the clock's pattern, such as '%H:%M:%S'."
        )
    elif re.fullmatch(r"\d+[-/.]\d+[-/.]\d+", text):
        mend = f"It has no time of day. Set {option('time_column')} to the column that has."
    else:
        mend = (
            f"Set {setting} to a pattern such as '%d/%m/%y %H:%M:%S', to s or ms for a count from "
            "any start, or to excel for a count of days. If this is the wrong column, set "
            f"{option('time_column')}."
        )
    raise InputError(
        f"{table.place(chunk, row)}: cannot read {shown(text)} as a date and time, nor most other "
        f"rows. {mend}"
    )


def check_places(table: Table, chunk: Chunk, layout: Layout, places: Places, judged: Flags) -> None:
    """Refuse a chunk if most of the `judged` places cannot be read, or are not on Earth."""
    cells, rows, x, y = places.cells, places.rows[judged], places.x[judged], places.y[judged]
    on_earth = in_degrees(places.lat, places.lon)[judged]
    read = ~np.isnan(x + y)
    n_read, n_points = (np.bincount(rows, weights, len(cells)) for weights in (read, None))
    if (row := _mostly_bad(cells, n_read > 0, n_points > 0)) is not None:
        value = "the shape" if is_binary(cells) else shown(cells[row])
        raise InputError(
            f"{table.place(chunk, row)}: cannot read {value} as a position, nor most other rows. "
            "Give one point a row in decimal degrees, and a hemisphere if it has a column, or set "
            f"{option('lat_column')} and {option('lon_column')}."
        )
    off = read & ~on_earth
    if np.count_nonzero(off) > np.count_nonzero(on_earth):
        at = int(np.argmax(off))
        raise InputError(
            f"{table.place(chunk, int(rows[at]))}: latitude {y[at]:.10g}, longitude {x[at]:.10g} "
            f"is not on Earth, nor are most other rows. "
            f"{_mend(layout, places.crs, x[off], y[off])}"
        )


def _mend(layout: Layout, crs: Any, x: Floats, y: Floats) -> str:
    """What to do about coordinates that are not on Earth, from what they look like."""

    def renamed(*names: tuple[int | None, str]) -> str:
        own = dict(names)
        header = [own.get(i, name.replace(",", " ")) for i, name in enumerate(layout.header)]
        return f"set {option('columns')} to '{','.join(header)}'"

    def in_unit(unit: str) -> str:
        return renamed((layout.lat, f"lat{unit}"), (layout.lon, f"lon{unit}"))

    apart = layout.point is None and layout.polyline is None
    if "timesteptime" in map(plain, layout.header):
        return "SUMO wrote metres within its network. Run it again with --fcd-output.geo."
    if in_degrees(x[0], y[0]):
        mend = f"exchange them with {option('lat_column')} and {option('lon_column')}"
        if layout.polyline is not None or not layout.header:
            mend = "exchange them in the file"
        elif not apart:
            mend = renamed((layout.point, "lonlat" if layout.lat_first else "latlon"))
        return f"Latitude and longitude are swapped: {mend}."
    if crs is not None and str(crs) != "EPSG:4326":
        return f"They do not fit the system {shown(crs)}. Correct {option('crs')}."
    if in_degrees(y, x - 360).all() and np.ptp(x) < 5:
        return "If longitudes run from 0 to 360, subtract 360 from those over 180."
    projected = f"If these are projected coordinates, set {option('crs')}, as in EPSG:32633."
    if not apart or not layout.header:
        return projected
    if in_degrees(y / 100, x / 100).all() and (np.abs([x, y]) % 100 < 60).all():
        return f"They look like NMEA's degrees and minutes: {in_unit('_ddmm')}."
    if plain(layout.header[layout.lon or 0]) == "positionlong":  # as Garmin's FIT files call it
        return f"They look like semicircles: {in_unit(' (semicircles)')}."
    if max(np.abs(x).max(), np.abs(y).max()) > _ROUND_THE_EARTH_M:
        power = 6 if in_degrees(y / 1e6, x / 1e6).all() else 7
        return (
            f"They look like degrees times 1e{power}: {in_unit(f'E{power}')}. For other units, "
            "end those names in E5, E6, E7 or (semicircles)."
        )
    return f"{projected} If they are degrees times 1e6, {in_unit('E6')}."
