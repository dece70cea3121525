"""The formats that only traces come in, as tables: GPX, SUMO's floating cars and GeoLife."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from vtlib.errors import InputError
from vtlib.readers.archives import Member, parsing
from vtlib.readers.formats import TABLE_SUFFIXES, read_tables
from vtlib.readers.table import CHUNK_ROWS, Chunk, Table, chunk_of
from vtlib.readers.traces.header import header_test, likeness_to_fixes
from vtlib.readers.traces.options import Options

TRACE_SUFFIXES = (*TABLE_SUFFIXES, ".gpx", ".plt", ".xml")
TRACK_POINT = "track point"  # What messages call a row of GPX.
_GEOLIFE = ["lat", "lon", "zero", "altitude", "days", "date", "time (UTC)"]
_NOT_READ = {
    rb"(?m)^\$G[A-Z]{4},": "an NMEA log, which vtlib does not read. Convert it to GPX",
    rb'\{\s*"(semanticSegments|timelineObjects|rawSignals)"\s*:\s*\[|"timelinePath"|'
    rb'"topCandidate"': "Google's location history (Timeline), which vtlib does not read. "
    "Convert it to GPX, or to CSV with the columns time, lat and lon",
}


def trace_tables(
    member: Member, options: Options, dropped: Counter[str], *, alone: bool
) -> Iterator[tuple[Table, Options]]:
    """A file's tables, each with the options that apply to it. `alone`: it is the whole input."""
    start = member.stream.peek(2048)[:2048].removeprefix(b"\xef\xbb\xbf")
    for pattern, what in _NOT_READ.items():
        if re.search(pattern, start):
            raise InputError(f"{member.label} is {what}.")
    if member.suffix in (".gpx", ".xml") or re.match(rb"\s*<(\?xml|gpx|fcd|kml)", start):
        events = _xml_events(member)
        root = next(events)[2]
        kind = root.tag.rpartition("}")[2]
        if kind == "gpx":
            chunks = _chunks(_track_points(events, dropped), 5)
            header = ["time", "lat", "lon", "trip", "track"]
            by_track = "track" if options.vehicle_column == "track" else None
            own_options = Options(
                vehicle_column=by_track, time_column="time", as_sent=options.as_sent
            )
            yield Table(member.label, header, chunks, TRACK_POINT), own_options
        elif kind == "fcd-export":
            chunks = _chunks(_floating_cars(events, root, dropped), 4)
            header = ["vehicle_id", "timestep_time", "vehicle_x", "vehicle_y"]
            own_options = Options(crs=options.crs, as_sent=options.as_sent)
            yield Table(member.label, header, chunks, "vehicle"), own_options
        elif member.suffix == ".xml" and not alone:
            dropped["files of XML that are neither GPX nor floating-car data"] += 1
        else:
            raise InputError(
                f"{member.label} is XML (<{kind}>), but neither GPX nor SUMO's floating-car "
                "output. Convert it to GPX or CSV."
            )
    elif start.lower().startswith(b"geolife trajectory"):
        for table in read_tables(member, lambda row: False, title_lines=6):
            yield replace(table, header=_GEOLIFE), options
    elif start.startswith(b"Start Time\tEnd Time\tTransportation Mode"):
        dropped["files of GeoLife's labels"] += 1
    else:
        score = partial(likeness_to_fixes, options=options)
        for table in read_tables(member, header_test(options), score=score):
            yield table, options


def _xml_events(member: Member) -> Iterator[tuple[str, str, Any]]:
    # Not GDAL, which holds a track whole, and reads a latitude of "n/a" as 0 and of "46,5" as 46.
    with parsing(member.label, "GPX or other XML"):
        for event, element in ElementTree.iterparse(member.stream, ("start", "end")):
            yield event, element.tag.rpartition("}")[2], element


def _chunks(rows: Iterator[list[str]], width: int) -> Iterator[Chunk]:
    first_row = 1
    while part := list(islice(rows, CHUNK_ROWS)):
        yield chunk_of(part, width, first_row)
        first_row += len(part)


def _track_points(events: Iterator[Any], dropped: Counter[str]) -> Iterator[list[str]]:
    """One row a track point. Each segment is a trip of its own."""
    segment, track, name = -1, ElementTree.Element("trk"), ""
    for event, tag, element in events:
        if event == "start":
            if tag == "trk":
                track = element
            elif tag == "trkseg":
                segment, name = segment + 1, track.findtext("{*}name") or ""
        elif tag == "trkpt":
            time = element.findtext("{*}time") or ""
            yield [time, element.get("lat", ""), element.get("lon", ""), str(segment), name]
            element.clear()
        elif tag in ("wpt", "rtept"):
            dropped["points of a GPX file outside its tracks"] += 1
            element.clear()


def _floating_cars(events: Iterator[Any], root: Any, dropped: Counter[str]) -> Iterator[list[str]]:
    """One row for each vehicle in each step of a simulation."""
    for event, tag, step in events:
        if event == "end" and tag == "timestep":
            for one in step:
                if one.tag == "vehicle":
                    yield [one.get("id", ""), step.get("time", ""), *(one.get(k, "") for k in "xy")]
                else:
                    dropped["positions of people and containers in a simulation"] += 1
            root.clear()
