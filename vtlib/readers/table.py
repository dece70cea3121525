"""A table that arrives in chunks, whatever file it comes from."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vtlib.core import limits
from vtlib.readers.cells import flags, to_text

HEAD_ROWS = 60  # a header is looked for this far down
CHUNK_ROWS = 200_000
_SAMPLE_CELLS = 50
HeaderTest = Callable[[Sequence[str]], bool]
_VALUE = re.compile(r"\s*[-+]?\d[-+\d.,:/ TZ]*$")


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table, as one Arrow array a column."""

    columns: Sequence[pa.Array]
    first_row: int  # as the user's editor numbers it
    overlong: Sequence[int] = ()  # rows with more cells than columns; they are left blank

    def __len__(self) -> int:
        return len(self.columns[0])

    def sample(self, column: int) -> list[str]:
        """The first cells that hold something. A log may start with many rows that have no fix."""
        for cells in (self.columns[column][:_SAMPLE_CELLS], self.columns[column]):
            text = to_text(cells)
            if found := text.filter(pc.not_equal(text, ""))[:_SAMPLE_CELLS].to_pylist():
                break
        return list(found)

    def blank_rows(self) -> np.ndarray:
        blank = np.ones(len(self), bool)
        for column in self.columns:
            if blank.any():
                blank[blank] = flags(pc.equal(to_text(column.filter(blank)), ""))
        return blank


@dataclass(frozen=True)
class Table:
    """A header, if there is one, and the chunks under it. They can be read only once."""

    label: str  # where it is, for messages
    header: list[str] | None
    chunks: Iterator[Chunk]
    row_word: str = "row"
    crs: Any = None  # of the column "geometry", if the file states one
    sheet: str = ""  # or the name of its list in a JSON file that has several

    def place(self, chunk: Chunk, index: int) -> str:
        """Where a row is, for a message."""
        return f"{self.label}, {self.row_word} {chunk.first_row + index}"


def find_start(head: list[list[str]], is_header: HeaderTest) -> tuple[int, list[str] | None, int]:
    """The index of the first data row, the header above it if any, and the table's width."""
    for index, row in enumerate(head):
        if is_header(row):
            return index + 1, [cell.strip() for cell in row], len(row)
    width = usual_width(head)[0]
    full = [i for i, row in enumerate(head) if len(row) == width and _n_filled(row) > 1]
    start = full[0] if full else 0
    if any(_VALUE.match(cell) for cell in head[start]):
        while start and _n_filled(head[start - 1]) > 1:  # damaged rows are data, to be counted
            start -= 1
        return start, None, width
    return start + 1, [cell.strip() for cell in head[start]], len(head[start])


def usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row that is not blank, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def check_width(label: str, width: int) -> None:
    limits.check(f"{label} has", width, limits.MAX_COLUMNS, "columns", "Give one record a row")


def chunk_of(rows: Iterable[list[str]], width: int, first_row: int) -> Chunk:
    """Rows of any length as columns. Short rows are padded, and empty extra cells ignored."""
    blank = [""] * width
    even, overlong = [], []
    for index, row in enumerate(rows):
        if len(row) > width and _n_filled(row[width:]):
            overlong.append(index)
            row = blank
        even.append(row if len(row) == width else (row + blank)[:width])
    columns = [pa.array([row[i] for row in even], pa.string()) for i in range(width)]
    return Chunk(columns, first_row, overlong)


def _n_filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
