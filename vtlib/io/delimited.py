"""CSV and its relatives: any separator, with or without a header or a title above it."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.csv as arrow_csv

from vtlib import limits
from vtlib.errors import InputError
from vtlib.io.archives import Member
from vtlib.io.table import (
    HEAD_ROWS,
    Chunk,
    HeaderTest,
    Table,
    check_width,
    chunk_of,
    find_start,
    usual_width,
)
from vtlib.io.text import text_blocks

_SEPARATORS = "\t;|, "  # the later ones also occur inside numbers and dates


def read_delimited(member: Member, is_header: HeaderTest) -> Table | None:
    """The table in a text file, with every cell as text. None if the file is blank."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.MAX_LINE_BYTES))
    blocks = text_blocks(member)
    first = next(blocks, b"")
    if not first.strip():
        return None
    lines = [line.decode() for line in first.split(b"\n", HEAD_ROWS)[:HEAD_ROWS]]
    heads = {sep: [_split(line, sep) for line in lines] for sep in _SEPARATORS}
    separator = _choose_separator(heads, is_header)
    start, header, width = find_start(heads[separator], is_header)
    check_width(member.label, width)
    body = b"".join(first.split(b"\n", start)[start:])
    chunks = _chunks(chain([body], blocks), separator, width, start + 1, member.label)
    return Table(member.label, header, chunks, row_word="line")


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])


def _choose_separator(heads: dict[str, list[list[str]]], is_header: HeaderTest) -> str:
    def fit(separator: str) -> tuple[bool, bool, bool]:
        head = heads[separator]
        width, n_rows = usual_width(head)
        regular = width >= 3 and 2 * n_rows > sum(any(row) for row in head)
        # A title in prose can look like a header split at spaces, so its width must fit too.
        named = any(is_header(row) and (separator != " " or len(row) == width) for row in head)
        return named, regular, width > 1

    return max(_SEPARATORS, key=fit)


def _chunks(
    blocks: Iterable[bytes], separator: str, width: int, line: int, label: str
) -> Iterator[Chunk]:
    for block in blocks:
        if not block:
            continue
        chunk = _parse_regular(block, separator, width, line)
        if chunk is None or _swallows_lines(chunk, block, separator):
            chunk = _parse_ragged(block, separator, width, line, label)
        yield chunk
        line += block.count(b"\n")


def _parse_regular(block: bytes, separator: str, width: int, line: int) -> Chunk | None:
    if separator != " " and b'"' in block and f'{separator} "'.encode() in block:
        return None  # Arrow would keep quotes that follow a space
    names = [str(i) for i in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(block),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    return Chunk([column.combine_chunks() for column in table.columns], line)


def _swallows_lines(chunk: Chunk, block: bytes, separator: str) -> bool:
    """Whether a quote that was never closed has taken whole records into one cell."""
    if b'"' not in block or len(chunk.columns[0]) >= block.count(b"\n"):
        return False
    record = re.compile(rf"\n(?:[^\n{separator}]*[{separator}]){{{len(chunk.columns) - 1}}}")
    return any(record.search(cell) for column in chunk.columns for cell in column.to_pylist())


def _parse_ragged(block: bytes, separator: str, width: int, line: int, label: str) -> Chunk:
    lines = block.decode().removesuffix("\n").split("\n")
    try:
        whole = (text.strip(" ") + "\n" for text in lines)
        rows = csv.reader(whole, delimiter=separator, skipinitialspace=True)
        chunk = chunk_of(rows, width, line)
        if _swallows_lines(chunk, block, separator):
            chunk = chunk_of((_split(text, separator) for text in lines), width, line)
    except csv.Error as error:
        raise InputError(f"{label}, after line {line}: {error}. Save it again as CSV.") from error
    return chunk
