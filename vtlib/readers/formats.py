"""Tables from text, Excel, Parquet, JSON and data frames."""

import contextlib
import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from vtlib.core import limits
from vtlib.errors import InputError
from vtlib.readers.archives import JSON_SUFFIXES, WORKBOOK_SUFFIXES, Member, check_unpacked, parsing
from vtlib.readers.cells import to_text
from vtlib.readers.delimited import read_delimited
from vtlib.readers.nested import Score, flatten, json_frames
from vtlib.readers.table import (
    CHUNK_ROWS,
    HEAD_ROWS,
    Chunk,
    HeaderTest,
    Table,
    check_width,
    find_start,
)

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".pq", *WORKBOOK_SUFFIXES, *JSON_SUFFIXES)


def read_tables(
    member: Member, is_header: HeaderTest, title_lines: int = 0, score: Score = lambda names: 0
) -> Iterator[Table]:
    """The tables in a file: none if it is blank, and one a sheet in a workbook.

    `score` finds the records that are sought among the nested lists of a JSON file.
    """
    start = member.stream.peek(8)[:8]
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{member.label} is an old or locked workbook. Save it as .xlsx or CSV.")
    if start.startswith(b"PK\3\4"):
        yield from _read_workbook(member, is_header)
    elif start.startswith(b"PAR1"):
        yield _read_parquet(member)
    elif start and member.suffix in JSON_SUFFIXES:
        frames = json_frames(member, score)
        for name, frame in frames.items():
            sheet = name if len(frames) > 1 else ""
            label = f"{member.label}, list {sheet!r}" if sheet else member.label
            yield replace(frame_table(frame, label, 1, "record"), sheet=sheet)
    elif table := read_delimited(member, is_header, title_lines):
        yield table


def frame_table(frame: pd.DataFrame, label: str, first_row: int = 0, word: str = "row") -> Table:
    """A data frame as a table. Named index levels are columns too."""
    frame = flatten(frame, label)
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
        Chunk(
            [_as_arrow(values.iloc[at : at + CHUNK_ROWS]) for _, values in columns], first_row + at
        )
        for at in range(0, len(frame), CHUNK_ROWS)
    )
    crs = None if shapes is None else frame.crs
    return Table(label, [name for name, _ in columns], chunks, word, crs)


def _as_arrow(values: Any) -> pa.Array:
    if str(values.dtype) == "geometry":
        import shapely

        return pa.array(shapely.to_wkb(values.to_numpy()), pa.binary())
    holds = pd.api.types.infer_dtype(values) if values.dtype == object else "one type"
    # Not other objects: Arrow would give times in mixed zones the zone of the first.
    if holds in ("one type", "string", "bytes", "floating"):
        with contextlib.suppress(pa.ArrowException, UnicodeError):
            cells = _flat(pa.array(values, from_pandas=True))
            return to_text(cells) if holds == "floating" else cells  # Like the other chunks.
    return pa.array([_cell(v) for v in values.tolist()], "str", mask=values.isna().to_numpy())


def _flat(cells: Any) -> pa.Array:
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _cell(value: Any) -> str:
    if isinstance(value, np.ndarray):  # As pandas holds Parquet's lists. Its own text is no list.
        value = json.dumps(value, default=_as_json)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).encode(errors="replace").decode()


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _read_parquet(member: Member) -> Table:
    import pyarrow.parquet as parquet

    def chunks() -> Iterator[Chunk]:
        with parsing(member.label, "Parquet"):
            row = 1
            for batch in file.iter_batches(CHUNK_ROWS, use_threads=False):
                yield Chunk([_flat(column) for column in _without_structs(batch).columns], row)
                row += len(batch)

    source = member.stream if member.stream.seekable() else io.BytesIO(member.read_whole())
    with parsing(member.label, "Parquet"):
        file = parquet.ParquetFile(source)
        limits.check(f"{member.label} has", file.metadata.num_rows, limits.MAX_FIXES, "rows")
        names, crs = _without_structs(file.schema_arrow.empty_table()).column_names, None
        if geo := json.loads((file.schema_arrow.metadata or {}).get(b"geo", "{}")):
            shapes = geo["columns"][geo["primary_column"]]
            if shapes.get("encoding", "WKB") != "WKB":  # WKB alone need not be held whole
                import geopandas

                member.check_fits(member.n_bytes)
                return frame_table(geopandas.read_parquet(source), member.label, 1)
            stated = shapes.get("crs", "EPSG:4326")
            crs = json.dumps(stated) if isinstance(stated, dict) else stated
            names = ["geometry" if name == geo["primary_column"] else name for name in names]
    return Table(member.label, names, chunks(), crs=crs)


def _without_structs(rows: Any) -> pa.Table:
    """Give the fields of structs columns of their own, as in `location.lat`."""
    table = pa.table(rows)
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _read_workbook(member: Member, is_header: HeaderTest) -> Iterator[Table]:
    data = io.BytesIO(member.read_whole())
    # The warnings are about styles, which do not matter here.
    with parsing(member.label, "Excel", "Save it as CSV"), warnings.catch_warnings(action="ignore"):
        n_unpacked = sum(part.file_size for part in zipfile.ZipFile(data).infolist())
        check_unpacked(member.label, n_unpacked, data.getbuffer().nbytes)
        book = pd.read_excel(data, None, header=None, dtype=object, na_filter=False)
    heads = {name: sheet[:HEAD_ROWS].map(_cell).values.tolist() for name, sheet in book.items()}
    filled = [name for name, head in heads.items() if any(map(any, head))]
    named = [name for name in filled if any(map(is_header, heads[name]))]
    for name in named or filled:  # beside data, other sheets are notes
        start, header, width = find_start(heads[name], is_header)
        check_width(member.label, width)
        table = frame_table(book[name][start:], f"{member.label}, sheet {name!r}", start + 1)
        yield replace(table, header=header, sheet=name)
