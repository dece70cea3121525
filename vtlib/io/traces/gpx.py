"""GPX tracks as a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from vtlib.errors import InputError
from vtlib.io.archives import Member
from vtlib.io.table import CHUNK_ROWS, Chunk, Table, chunk_of


def is_gpx(member: Member) -> bool:
    return member.suffix == ".gpx" or b"<gpx" in member.stream.peek(512)[:512]


def read_gpx(member: Member, dropped: Counter[str]) -> Table:
    """One row a track point. Each segment is a trip of its own."""
    header = ["time", "lat", "lon", "trip"]
    return Table(member.label, header, _chunks(member, dropped), row_word="track point")


def _chunks(member: Member, dropped: Counter[str]) -> Iterator[Chunk]:
    rows, segment, first_row = [], 0, 1
    try:
        for _, element in ElementTree.iterparse(member.stream):
            tag = element.tag.rpartition("}")[2]
            if tag == "trkpt":
                time = element.findtext("{*}time") or ""
                rows.append([time, element.get("lat", ""), element.get("lon", ""), str(segment)])
            elif tag == "trkseg":
                segment += 1
            elif tag in ("wpt", "rtept"):
                dropped["points of a GPX file outside its tracks"] += 1
            else:
                continue
            element.clear()
            if len(rows) == CHUNK_ROWS:
                yield chunk_of(rows, 4, first_row)
                rows, first_row = [], first_row + CHUNK_ROWS
    except (ElementTree.ParseError, LookupError) as error:
        raise InputError(f"{member.label} is not valid GPX ({error}). Export it again.") from error
    if rows:
        yield chunk_of(rows, 4, first_row)
