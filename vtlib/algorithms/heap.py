"""A binary min-heap of (key, item) in two arrays, for compiled searches.

The caller holds the arrays, which must have room for every push, and the number of entries in use.
Positions are unsigned, which spares every access a test for a negative index.
"""

import numpy as np

from vtlib.compiled import kernel

ONE = np.uint64(1)


@kernel()
def push(keys: np.ndarray, items: np.ndarray, size: int, key: float, item: int) -> int:
    """Add an entry and return the new size."""
    at = np.uint64(size)
    while at > 0:
        parent = (at - ONE) >> ONE
        if keys[parent] <= key:
            break
        keys[at], items[at] = keys[parent], items[parent]
        at = parent
    keys[at], items[at] = key, item
    return size + 1


@kernel()
def pop(keys: np.ndarray, items: np.ndarray, size: int) -> int:
    """Remove the least entry, which is at position 0, and return the new size."""
    last = np.uint64(size - 1)
    key, item = keys[last], items[last]
    at, child = np.uint64(0), ONE
    while child < last:
        child += np.uint64((child + ONE < last) & (keys[child + ONE] < keys[child]))
        if keys[child] >= key:
            break
        keys[at], items[at] = keys[child], items[child]
        at, child = child, child + child + ONE
    keys[at], items[at] = key, item
    return size - 1
