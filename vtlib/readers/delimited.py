"""CSV and its relatives: any separator, with or without a header or a title above it."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.csv as arrow_csv

from vtlib.core import limits
from vtlib.errors import InputError
from vtlib.readers.archives import Member
from vtlib.readers.table import (
    HEAD_ROWS,
    Chunk,
    HeaderTest,
    Table,
    check_width,
    chunk_of,
    find_start,
    usual_width,
)

BLOCK_BYTES = 4 * 2**20
_ENCODINGS = {"utf_8": 0, "utf_16": 2, "utf_32": 4, "cp1252": 0}  # and the bytes of their mark
# Judged as prose, a table in UTF-8 can pass for Windows-1252. So next to nothing is judged.
_NOT_PROSE: Any = dict(steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False)
_NOT_TEXT = "is not text, nor a format that vtlib reads. Save it as CSV in UTF-8."
_SEPARATORS = "\t;|, "  # the later ones also occur inside numbers and dates


def decode(data: bytes, label: str) -> tuple[str, str]:
    """The text and its encoding. Padding and the marks of joined files are left out."""
    found = charset_normalizer.from_bytes(data, cp_isolation=list(_ENCODINGS), **_NOT_PROSE).best()
    if found is None:
        raise InputError(f"{label} {_NOT_TEXT}")
    return str(found).replace("\0", "").replace("\ufeff", "").rstrip("\x1a"), found.encoding


def read_delimited(member: Member, is_header: HeaderTest, title_lines: int = 0) -> Table | None:
    """The table in a text file, with every cell as text. None if the file is blank."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.MAX_LINE_BYTES))
    blocks = _whole_lines(member)
    first = b"".join(next(blocks, b"").split(b"\n", title_lines)[title_lines:])
    if not first.strip():
        return None
    if re.search(rb"[\1-\6]", first[:1024]):
        raise InputError(f"{member.label} {_NOT_TEXT}")
    lines = [line.decode() for line in first.split(b"\n", HEAD_ROWS)[:HEAD_ROWS]]
    heads = {sep: [_split(line, sep) for line in lines] for sep in _SEPARATORS}
    separator = _choose_separator(heads, is_header)
    start, header, width = find_start(heads[separator], is_header)
    check_width(member.label, width)
    body = b"".join(first.split(b"\n", start)[start:])
    chunks = _chunks(chain([body], blocks), separator, width, title_lines + start + 1, member.label)
    return Table(member.label, header, chunks, row_word="line")


def _whole_lines(member: Member) -> Iterator[bytes]:
    """Blocks of UTF-8 with plain line feeds, cut only between lines and outside quotes."""
    mark = rest = b""
    while data := bytearray(member.stream.read(BLOCK_BYTES)):
        for _ in range(limits.MAX_LINE_BYTES // 4):  # on to where no character is cut in two
            if data[-2:].isascii() or not (more := member.stream.read(4)):
                break
            data += more
        text, encoding = decode(mark + bytes(data), member.label)
        mark = mark or bytes(data[: _ENCODINGS[encoding]])
        block = rest + text.encode()
        cut = _last_break(block) if member.stream.peek(1) else len(block)
        block, rest = block[:cut], block[cut:]
        if len(rest) > limits.MAX_LINE_BYTES:
            raise InputError(
                f"{member.label} has a line longer than the limit of {limits.MAX_LINE_BYTES:,} "
                "bytes. Give a table with one record a line."
            )
        if b"\r" in block:
            block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if block:
            yield block


def _last_break(block: bytes) -> int:
    # A final CR is left over, as its LF may be in the next block.
    end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
    cut, quotes = end, block.count(b'"', 0, end)
    for _ in range(100):
        if quotes % 2 == 0:
            return cut
        earlier = block.rfind(b"\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - block.count(b'"', earlier, cut)
    return end  # a stray quote, not a cell with line breaks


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
