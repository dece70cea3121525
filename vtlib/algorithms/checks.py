"""Checks on the arrays that users hand in. Compiled loops do not test their indices."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtlib.algorithms.ragged import offsets_of
from vtlib.errors import InputError


def nonnegative_array(
    values: ArrayLike, name: str, shape: tuple[int | None, ...]
) -> NDArray[np.float64]:
    """Copy `values` as finite floats >= 0 in the given shape, where None is any length."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers. Give a dense array.") from error
    if (
        array.size == 0
        or array.ndim != len(shape)
        or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True))
    ):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"{name} has shape {array.shape}. Give a non-empty array of ({wanted}).")
    valid = (array >= 0) & (array < math.inf)
    if not valid.all():
        place = np.argwhere(~valid)[0].tolist()
        raise InputError(f"{name}{place} is {array[tuple(place)]}. Give finite values, 0 or more.")
    return array


def index_array(values: ArrayLike, name: str, count: int = 2**31) -> NDArray[np.int32]:
    """Copy `values` as a flat array of whole numbers from 0 to `count` - 1."""
    array = np.array(values, ndmin=1)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{name} must be a flat array of whole numbers, not {array}.")
    outside = array[(array < 0) | (array >= count)]
    if len(outside):
        raise InputError(f"{name} holds {outside[0]}. Give numbers from 0 to {count - 1}.")
    return array.astype(np.int32)


def flattened(trips: Sequence[ArrayLike], n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and nodes of trips that are given as one sequence of nodes each."""
    if not len(trips) or not all(np.ndim(trip) == 1 and np.size(trip) for trip in trips):
        raise InputError("Give a list of trips, each a list of one or more nodes: [[0, 1, 2]].")
    nodes = [index_array(trip, "A trip", n_nodes) for trip in trips]
    return offsets_of([len(trip) for trip in nodes]), np.concatenate(nodes)
