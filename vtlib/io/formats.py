"""Tables from text, Excel, Parquet, JSON and data frames."""

from __future__ import annotations

import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pandas as pd
import pyarrow as pa

from vtlib import limits
from vtlib.errors import InputError
from vtlib.io.archives import WORKBOOK_SUFFIXES, Member, check_unpacked
from vtlib.io.delimited import read_delimited
from vtlib.io.table import (
    CHUNK_ROWS,
    HEAD_ROWS,
    Chunk,
    HeaderTest,
    Table,
    check_width,
    chunk_of,
    find_start,
)
from vtlib.io.text import read_json

_JSON_SUFFIXES = (".json", ".geojson", ".jsonl", ".ndjson")
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".pq", *WORKBOOK_SUFFIXES, *_JSON_SUFFIXES)


def read_tables(member: Member, is_header: HeaderTest) -> Iterator[Table]:
    """The tables in a file: none if it is blank, and one a sheet in a workbook."""
    start = member.stream.peek(8)[:8]
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{member.label} is an old or locked workbook. Save it as .xlsx or CSV.")
    if start.startswith(b"PK\3\4"):
        yield from _read_workbook(member, is_header)
    elif start.startswith(b"PAR1"):
        yield _read_parquet(member)
    elif start and member.suffix in _JSON_SUFFIXES:
        yield _read_records(member)
    elif table := read_delimited(member, is_header):
        yield table


def frame_table(frame: pd.DataFrame, label: str) -> Table:
    """A data frame as a table. Named index levels are columns too."""
    columns = [(str(name), frame.iloc[:, i]) for i, name in enumerate(frame.columns)]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None or isinstance(values, pd.DatetimeIndex):
            columns.append((str(name or "time"), pd.Series(values)))
    shapes = getattr(frame, "active_geometry_name", None)
    if shapes is not None:
        columns = [item for item in columns if item[0] not in ("geometry", shapes)]
        columns.append(("geometry", frame[shapes]))
    chunks = (
        Chunk([_as_arrow(values.iloc[at : at + CHUNK_ROWS]) for _, values in columns], at)
        for at in range(0, len(frame), CHUNK_ROWS)
    )
    crs = None if shapes is None else frame.crs
    return Table(label, [name for name, _ in columns], chunks, crs=crs)


def _as_arrow(values: Any) -> pa.Array:
    if str(values.dtype) == "geometry":
        import shapely

        return pa.array(shapely.to_wkb(values.to_numpy()), pa.binary())
    if values.dtype != object:  # Arrow would give objects in mixed time zones the first one's
        try:
            return _flat(pa.array(values, from_pandas=True))
        except pa.ArrowException:
            pass
    gaps = values.isna()
    return pa.array([None if gap else _cell(v) for v, gap in zip(values, gaps, strict=True)], "str")


def _flat(cells: Any) -> pa.Array:
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).encode(errors="replace").decode()


def _read_parquet(member: Member) -> Table:
    import pyarrow.parquet as parquet

    def damaged(error: Exception) -> InputError:
        return InputError(f"{member.label} is not valid Parquet ({error}). Export it again.")

    def chunks() -> Iterator[Chunk]:
        row = 1
        try:
            for batch in file.iter_batches(CHUNK_ROWS, use_threads=False):
                yield Chunk([_flat(column) for column in batch.columns], row)
                row += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from error

    source = member.stream if member.stream.seekable() else io.BytesIO(member.read_whole())
    try:
        file = parquet.ParquetFile(source)
        names, crs = file.schema_arrow.names, None
        if geo := json.loads((file.schema_arrow.metadata or {}).get(b"geo", "{}")):
            stated = geo["columns"][geo["primary_column"]].get("crs", "EPSG:4326")
            crs = json.dumps(stated) if isinstance(stated, dict) else stated
            names = ["geometry" if name == geo["primary_column"] else name for name in names]
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise damaged(error) from error
    if file.metadata.num_rows > limits.MAX_FIXES:
        raise InputError(
            f"{member.label} has more than the limit of {limits.MAX_FIXES:,} rows. "
            "Use a part of the data."
        )
    return Table(member.label, names, chunks(), crs=crs)


def _read_workbook(member: Member, is_header: HeaderTest) -> Iterator[Table]:
    import openpyxl

    def damaged(error: Exception) -> InputError:
        return InputError(f"{member.label} is not a valid workbook ({error}). Save it as CSV.")

    def rows_of(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some writers state them wrongly
        try:
            yield from ([_cell(v) for v in row] for row in sheet.iter_rows(values_only=True))
        except Exception as error:  # openpyxl passes on whatever its parsers raise
            raise damaged(error) from error

    def chunks(rows: Iterator[list[str]], width: int, first_row: int) -> Iterator[Chunk]:
        while batch := [row[:width] for row in islice(rows, CHUNK_ROWS)]:
            yield chunk_of(batch, width, first_row)
            first_row += len(batch)

    data = member.read_whole()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as parts, warnings.catch_warnings():
            check_unpacked(member.label, sum(p.file_size for p in parts.infolist()), len(data))
            warnings.simplefilter("ignore")  # about styles, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    except InputError:
        raise
    except Exception as error:
        raise damaged(error) from error
    heads = [(sheet, list(islice(rows_of(sheet), HEAD_ROWS))) for sheet in book.worksheets]
    filled = [(sheet, head) for sheet, head in heads if any(map(any, head))]
    named = [(sheet, head) for sheet, head in filled if any(map(is_header, head))]
    for sheet, head in named or filled:  # beside data, other sheets are notes
        start, header, width = find_start(head, is_header)
        check_width(member.label, width)
        rows = islice(rows_of(sheet), start, None)
        yield Table(
            f"{member.label}, sheet {sheet.title!r}", header, chunks(rows, width, start + 1)
        )


def _read_records(member: Member) -> Table:
    """A list of JSON records, or GeoJSON features with their shape as text under 'geometry'."""
    document = read_json(member)
    records = document.get("features") if isinstance(document, dict) else document
    if not isinstance(records, list) or not all(isinstance(r, dict) for r in records):
        raise InputError(
            f"{member.label} is neither a GeoJSON FeatureCollection nor a list of records. "
            "Export it as one, or as CSV."
        )
    crs = None
    if records and records[0].get("type") == "Feature":
        try:
            stated = document.get("crs") if isinstance(document, dict) else None
            crs = stated["properties"]["name"] if stated else None
            records = [
                {**(r.get("properties") or {}), "geometry": _wkt(r.get("geometry") or {})}
                | ({"id": r["id"]} if "id" in r and "id" not in (r.get("properties") or {}) else {})
                for r in records
            ]
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{member.label} is not valid GeoJSON. Export it again.") from error
    names = list(dict.fromkeys(chain.from_iterable(records)))
    check_width(member.label, len(names))
    columns = [pa.array([_cell(r.get(name)) for r in records], pa.string()) for name in names]
    return Table(member.label, names, iter([Chunk(columns, 1)] if names else []), "record", crs)


def _wkt(geometry: dict[str, Any]) -> str:
    kind, coordinates = geometry.get("type", ""), geometry.get("coordinates")
    if kind not in ("Point", "LineString") or not coordinates:
        return str(kind)
    points = [coordinates] if kind == "Point" else coordinates
    return f"{kind.upper()}({', '.join(' '.join(map(str, p[:2])) for p in points)})"
