"""CSV and its relatives: any separator, with or without a header or a title above it."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain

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
from vtlib.readers.text import not_text, utf8_blocks

_SEPARATORS = "\t;|, "  # The later ones also occur inside numbers and dates.
_SHORT_LINE_BYTES = 16  # Only a block of shorter lines is searched for blank ones.
_LINES_IN_A_CELL = 100  # A quote that stays open for longer is a stray one.


def read_delimited(member: Member, is_header: HeaderTest, title_lines: int = 0) -> Table | None:
    """The table in a text file, with every cell as text. None if the file is blank."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.MAX_LINE_BYTES))
    blocks = _whole_lines(member)
    first = b"".join(next(blocks, b"").split(b"\n", title_lines)[title_lines:])
    if not first.strip():
        return None
    if re.search(rb"[\1-\6]", first[:1024]):
        raise not_text(member.label)
    lines = [line.decode() for line in first.split(b"\n", HEAD_ROWS)[:HEAD_ROWS]]
    separator, head = _choose_separator(lines, is_header)
    start, header, width = find_start(head, is_header)
    check_width(member.label, width)
    body = b"".join(first.split(b"\n", start)[start:])
    chunks = _chunks(chain([body], blocks), separator, width, title_lines + start + 1, member.label)
    return Table(member.label, header, chunks, row_word="line")


def _whole_lines(member: Member) -> Iterator[bytes]:
    """Blocks of UTF-8 with plain line feeds, cut only between lines and outside quotes."""
    rest, n_blank = b"", 0
    for text in utf8_blocks(member):
        block = rest + text
        cut = _last_break(block) if member.stream.peek(1) else len(block)
        block, rest = block[:cut], block[cut:]
        if len(rest) > limits.MAX_LINE_BYTES:
            raise InputError(
                f"{member.label} has a line longer than the limit of {limits.MAX_LINE_BYTES:,} "
                "bytes. Give a table with one record a line."
            )
        if b"\r" in block:
            block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        n_blank += _fewest_blank_lines(block)
        mend = "Remove them"
        limits.check(f"{member.label} has", n_blank, limits.MAX_BLANK_LINES, "blank lines", mend)
        if block:
            yield block


def _fewest_blank_lines(block: bytes) -> int:
    """A quick lower bound: each line that is not blank takes at least a byte."""
    sample = block[: 2**12] + block[-(2**12) :]
    if len(sample) > _SHORT_LINE_BYTES * sample.count(b"\n"):
        return 0
    n_filled_bytes = len(block.translate(None, f'{_SEPARATORS}\n"'.encode()))
    return max(block.count(b"\n") - n_filled_bytes, 0)


def _last_break(block: bytes) -> int:
    """Where the last whole record of a block ends."""
    # A final CR is left over, as its LF may be in the next block.
    end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
    if b'"' not in block:
        return end
    cut, quotes = end, block.count(b'"', 0, end)
    for _ in range(_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            return cut
        earlier = block.rfind(b"\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - block.count(b'"', earlier, cut)
    return end  # a stray quote, not a cell with line breaks


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])


def _choose_separator(lines: list[str], is_header: HeaderTest) -> tuple[str, list[list[str]]]:
    """The separator that best gives a header and even rows, and the lines split by it."""
    present = [sep for sep in _SEPARATORS if any(sep in line for line in lines)]
    absent = [sep for sep in _SEPARATORS if sep not in present]  # Any of them gives one column.
    tried = []
    for separator in present + absent[:1]:
        head = [_split(line, separator) for line in lines]
        width, n_rows = usual_width(head)
        regular = width >= 3 and 2 * n_rows > sum(any(row) for row in head)
        # A title in prose can look like a header split at spaces, so its width must fit too.
        named = any(is_header(row) and (separator != " " or len(row) == width) for row in head)
        if named and regular:
            return separator, head
        tried.append(((named, regular, width > 1, -_SEPARATORS.index(separator)), separator, head))
    return max(tried, key=lambda one: one[0])[1:]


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
        line += block.count(b"\n") if b'"' in block else len(chunk)


def _parse_regular(block: bytes, separator: str, width: int, line: int) -> Chunk | None:
    """The fast way, by Arrow. None unless every row has the same number of cells."""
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
    if b'"' not in block or len(chunk) >= block.count(b"\n"):
        return False
    record = re.compile(rf"\n(?:[^\n{separator}]*[{separator}]){{{len(chunk.columns) - 1}}}")
    return any(record.search(cell) for column in chunk.columns for cell in column.to_pylist())


def _parse_ragged(block: bytes, separator: str, width: int, line: int, label: str) -> Chunk:
    """The slow way, by the csv module, for rows of any length."""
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
