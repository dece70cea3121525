"""The layouts of the public data sets that have no header, known by what their cells look like."""

import re

from vtlib.errors import InputError
from vtlib.readers.cells import (
    shown,
)
from vtlib.readers.table import Chunk, Table
from vtlib.readers.traces.layout import Layout
from vtlib.readers.traces.options import KEYWORDS, Options, option

_CABSPOTTING = Layout(lat=0, lon=1, fare=2, time=3, one_vehicle=True)
_ROME = Layout(vehicle=0, time=1, point=2, lat_first=True)  # Not the order of WKT.
_T_DRIVE = Layout(vehicle=0, time=1, lon=2, lat=3)


def published_layout(
    table: Table, chunk: Chunk, options: Options, earlier: Layout | None
) -> Layout:
    """The layout of a table with no header, if it is that of a public data set."""
    samples = [chunk.sample(column) for column in range(len(chunk.columns))]
    while samples and not samples[-1]:
        samples.pop()

    def looks_like(*patterns: str) -> bool:
        return len(samples) == len(patterns) and all(
            2 * sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > len(cells)
            for pattern, cells in zip(patterns, samples, strict=True)
        )

    degrees, stamp = r"-?\d{1,3}\.\d+", r"\d.*\d:\d\d.*"
    # A file that strays from its city is still laid out like the one before it.
    in_rome = r"POINT.*" if earlier == _ROME else r"POINT ?\(4[12]\.\d+ 1[23]\.\d+\)"
    no_latitude = r"[\d.]+" if earlier == _T_DRIVE else r"(9[1-9]|1[0-7]\d|0)(\.\d+)?"
    roles = ("vehicle", "time", "lat", "lon", "fare")
    if all(getattr(options, f"{r}_column") in (None, *KEYWORDS.get(r, ())) for r in roles):
        if looks_like(degrees, degrees, "[01]", r"\d{9,10}"):
            return _CABSPOTTING
        if looks_like(".+", stamp, in_rome):
            return _ROME
        if looks_like(".+", stamp, no_latitude, r"\d\d?(\.\d+)?"):
            return _T_DRIVE
    first = ",".join(cells[0] if cells else "" for cells in samples)
    raise InputError(
        f"{table.place(chunk, 0)}: there is no header above {shown(first, 80)}. Name its "
        f"{len(samples)} columns in order with {option('columns')}, from vehicle, date, time, "
        "lat, lon, latlon, lonlat and fare, with any other name for a column to ignore."
    )
