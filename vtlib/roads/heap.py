"""A binary min-heap of (key, item) in two arrays, for compiled searches."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True, inline="always")
def push(keys: np.ndarray, items: np.ndarray, size: int, key: float, item: int) -> int:
    """Add an entry and return the new size."""
    at = size
    while at > 0 and keys[(at - 1) >> 1] > key:
        keys[at], items[at] = keys[(at - 1) >> 1], items[(at - 1) >> 1]
        at = (at - 1) >> 1
    keys[at], items[at] = key, item
    return size + 1


@njit(cache=True, nogil=True, inline="always")
def pop(keys: np.ndarray, items: np.ndarray, size: int) -> int:
    """Remove the least entry, which is at position 0, and return the new size."""
    size -= 1
    key, item = keys[size], items[size]
    at, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[at], items[at] = keys[child], items[child]
        at, child = child, 2 * child + 1
    keys[at], items[at] = key, item
    return size
