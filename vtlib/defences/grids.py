"""Grids: each sends the middle of the cell that the vehicle is in, anywhere on Earth."""

import importlib.util
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from vtlib.core.roads.geo import EARTH_RADIUS_KM, move
from vtlib.core.traces.batch import Batch, Memory
from vtlib.defences.unchanged import NO_NOISE, Noiseless
from vtlib.errors import InputError, positive, whole


class _Grid(Noiseless):
    _traits = replace(NO_NOISE, on_grid=True)
    _witness = "Two points either side of a border never send the same report, however close."

    def _middles(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        return fixes.at(*self._middles(fixes.lat, fixes.lon))


class Round(_Grid):
    """Coordinates rounded to `decimals` places. Three are 111 m from south to north."""

    name = "round"

    def __init__(self, *, decimals: int = 3) -> None:
        self.decimals = whole("decimals", decimals, 0)
        if self.decimals > 12:
            raise InputError(f"decimals can be at most 12, not {decimals}. Or use `none`.")

    def _middles(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lon = np.round(np.where(lon > 180, lon - 360, lon), self.decimals)
        # A sign on 0 or on 180 would tell which half of the cell the vehicle is in.
        return np.round(lat, self.decimals) + 0.0, np.where(lon == -180, 180, lon) + 0.0


class Cell(_Grid):
    """The middle of the position's square, on one fixed grid for the whole Earth."""

    name = "cell"

    def __init__(self, *, size_km: float = 0.5) -> None:
        self.size_km = positive("size_km", size_km)

    def _middles(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return cell_middles(lat, lon, self.size_km)


class H3(_Grid):
    """The middle of the position's H3 hexagon. At resolution 8 its sides are about 530 m."""

    name = "h3"

    def __init__(self, *, resolution: int = 8) -> None:
        self.resolution = whole("resolution", resolution, 0)
        if self.resolution > 15:
            raise InputError(f"resolution goes from 0 to 15, not {resolution}.")
        if not importlib.util.find_spec("h3"):
            raise InputError(
                "h3 needs its library. Install vtlib's `h3` extra, or `pip install h3`."
            )

    def _middles(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from h3.api import basic_int as h3

        cells = map(h3.latlng_to_cell, lat.tolist(), lon.tolist(), [self.resolution] * len(lat))
        row, distinct = pd.factorize(np.fromiter(cells, np.int64, len(lat)))
        middles = np.reshape([h3.cell_to_latlng(cell) for cell in distinct.tolist()], (-1, 2))
        return middles[row, 0], middles[row, 1]


class Coarse(Noiseless):
    """One Gaussian shift for each vehicle, of a quarter of a cell on each axis, and then `Cell`."""

    name = "coarse"
    _traits = replace(NO_NOISE, shifts=True, on_grid=True)
    _witness = (
        "The shift lasts, so a vehicle that stands still never changes its report, and one that "
        "moves a metre can."
    )

    def __init__(self, *, size_km: float = 2) -> None:
        self.size_km = positive("size_km", size_km)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        if "shift_km" not in memory:
            memory["shift_km"] = rng.normal(0, self.size_km / 4, 2).tolist()
        east, north = memory["shift_km"]
        shifted = move(fixes.lat, fixes.lon, math.atan2(east, north), math.hypot(east, north))
        return fixes.at(*cell_middles(*shifted, self.size_km))


def cell_middles(lat: np.ndarray, lon: np.ndarray, size_km: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows of equal height from pole to pole, each cut into a whole number of near squares."""
    n_rows = max(round(np.pi * EARTH_RADIUS_KM / size_km), 1)
    row = np.minimum(np.floor((lat + 90) / 180 * n_rows), n_rows - 1)
    middle = (row + 0.5) / n_rows * 180 - 90
    n_columns = np.round(2 * n_rows * np.cos(np.radians(middle)))
    column = np.floor((lon + 180) / 360 * n_columns) % n_columns
    return middle, (column + 0.5) / n_columns * 360 - 180
