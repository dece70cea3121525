"""Rows of unequal length, stored as one flat array and the offsets at which they start.

Row i of `values` is `values[offsets[i] : offsets[i + 1]]`, as in SciPy's CSR matrices.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vtlib.compiled import kernel

# An unsigned index spares a compiled loop its test for a negative one.
unsigned: Callable[[Any], Any] = np.uint32


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """The (rows + 1,) offsets of rows of these lengths."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def owners(offsets: np.ndarray) -> np.ndarray:
    """The row of each flat element."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def take_rows(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the chosen rows laid end to end, and where their elements were."""
    lengths = offsets[rows + 1] - offsets[rows]
    new = offsets_of(lengths)
    index = np.repeat(offsets[rows] - new[:-1], lengths)
    index += np.arange(new[-1])
    return new, index


@kernel(inline="always")
def span(offsets: np.ndarray, row: int) -> range:
    """A row's positions, unsigned."""
    return range(np.uint64(offsets[row]), np.uint64(offsets[row + 1]))


@kernel()
def grown(buffer: np.ndarray, size: int) -> np.ndarray:
    """`buffer`, or a longer copy of it if it holds fewer than `size` elements."""
    if size <= len(buffer):
        return buffer
    longer = np.empty(2 * size, buffer.dtype)
    for i in range(len(buffer)):
        longer[i] = buffer[i]
    return longer


def groups(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct value in rising order, with the positions that hold it."""
    order = np.argsort(values, kind="stable")
    distinct, first = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, first[1:]), strict=False)
