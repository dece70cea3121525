"""What fleets really deploy: rounding, grids, shifts, trimming and changing pseudonyms.

None is geo-indistinguishable. They work on coordinates anywhere on Earth, and need no roads.
"""

import importlib.util
import math
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.anonymiser import Anonymiser
from vtlib.core.mechanisms.base import Guarantee
from vtlib.core.roads.geo import EARTH_RADIUS_KM, haversine_km, move
from vtlib.core.traces.tracks import PARKED, seconds_of
from vtlib.errors import InputError, one_of, positive, whole

DAY_S = 86_400


class Deployed(Anonymiser):
    """Beside its own witness, each says what it does to the guarantee of noise in a chain."""

    _witness: str
    _on_grid = False  # Close points can come out far apart.
    _reads_trips = False  # It uses the true trip numbers, which come from the true positions.
    _shows_trips = False  # And its silences or pseudonyms give them away for certain.

    def _guarantee(self) -> Guarantee:
        return Guarantee("violated", math.nan, self._witness)


class Unchanged(Deployed):
    """The true position: the baseline that shows each risk with no protection."""

    name = "none"
    _witness = "A report is the true position, which no other position would have sent."

    def __init__(self) -> None:
        pass

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        return fixes


class _Grid(Deployed):
    _witness = "Two points either side of a border never send the same report, however close."
    _on_grid = True

    def _middles(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        lat, lon = self._middles(*_lat_lon(fixes))
        return fixes.assign(lat=lat, lon=lon)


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


class Offset(Deployed):
    """One shift of `km` in a random direction for each trip, or for each vehicle."""

    name = "offset"
    _witness = "A report is at a fixed distance from the true position, and from no nearer one."

    def __init__(self, *, km: float = 0.3, per: str = "trip") -> None:
        self.km, self.per = positive("km", km), one_of("per", per, ("trip", "vehicle"))
        self._reads_trips = per == "trip"

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        draw = _latest_trip(fixes) if self.per == "trip" else np.zeros(len(fixes), int)
        bearing = rng.uniform(0, 2 * np.pi, draw.max(initial=0) + 1)[draw]
        lat, lon = move(*_lat_lon(fixes), bearing, self.km)
        return fixes.assign(lat=lat, lon=lon)


class Coarse(Deployed):
    """As Android's coarse location: a Gaussian shift that lasts, and then the grid of `Cell`."""

    name = "coarse"
    _witness = (
        "The shift lasts, so a vehicle that stands still never changes its report, and one that "
        "moves a metre can."
    )
    _on_grid = True

    def __init__(self, *, size_km: float = 2) -> None:
        self.size_km = positive("size_km", size_km)

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        east, north = rng.normal(0, self.size_km / 4, 2)
        shifted = move(*_lat_lon(fixes), np.arctan2(east, north), np.hypot(east, north))
        lat, lon = cell_middles(*shifted, self.size_km)
        return fixes.assign(lat=lat, lon=lon)


class Trim(Deployed):
    """Nothing within `ends_km` of where a trip starts or ends, nor while parked.

    Distance is in a straight line, so no idling, GPS jitter or turn in the yard uses it up. The
    edge of the silence is a circle around the end, which an attacker can make use of.
    """

    name = "trim"
    _witness = "What it sends is the true position, which no other position would have sent."
    _reads_trips = _shows_trips = True

    def __init__(self, *, ends_km: float = 0.2) -> None:
        self.ends_km = _positive_or_zero("ends_km", ends_km)

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        return fixes[far_from_ends(*_lat_lon(fixes), fixes["trip"].to_numpy(), self.ends_km)]


def far_from_ends(lat: np.ndarray, lon: np.ndarray, trip: np.ndarray, km: float) -> np.ndarray:
    """Which of a vehicle's fixes are on a trip, and at least `km` from both of its ends.

    A trip's first fix can come well after it set out. So an end is also the fix on its far side,
    and the middle of the parked fixes there.
    """
    driving = np.flatnonzero(trip != PARKED)
    far = np.zeros(len(trip), bool)
    if not len(driving):
        return far
    trips = np.split(driving, np.flatnonzero(np.diff(trip[driving])) + 1)
    for i, rows in enumerate(trips):
        before = np.arange(trips[i - 1][-1] + 1 if i else 0, rows[0])
        after = np.arange(rows[-1] + 1, trips[i + 1][0] if i + 1 < len(trips) else len(trip))
        ends = [max(rows[0] - 1, 0), rows[0], rows[-1], min(rows[-1] + 1, len(trip) - 1)]
        places = [(lat[end], lon[end]) for end in ends]
        places += [(np.median(lat[at]), np.median(lon[at])) for at in (before, after) if len(at)]
        end_lat, end_lon = np.transpose(places)
        apart_km = haversine_km(lat[rows, None], lon[rows, None], end_lat, end_lon)
        far[rows] = apart_km.min(axis=1) >= km
    return far


class Split(Deployed):
    """Pieces of `piece_s` under fresh pseudonyms, each followed by `gap_s` of silence."""

    name = "split"
    _witness = Trim._witness

    def __init__(self, *, piece_s: float = 600, gap_s: float = 60) -> None:
        self.piece_s, self.gap_s = positive("piece_s", piece_s), _positive_or_zero("gap_s", gap_s)

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        # Each piece opens at a fix. On a steady clock, its phase would mark all of a vehicle's.
        time_s = seconds_of(fixes["time"])
        following = np.searchsorted(time_s, time_s + self.piece_s + self.gap_s)
        opens, at = np.zeros(len(fixes), bool), 0
        while at < len(fixes):
            opens[at], at = True, max(following[at], at + 1)
        piece = np.cumsum(opens) - 1
        return _renamed(fixes, piece)[time_s - time_s[opens][piece] < self.piece_s]


class Pseudonym(Deployed):
    """The true position, under a fresh pseudonym for each trip or for each day in UTC."""

    name = "pseudonym"
    _witness = Unchanged._witness

    def __init__(self, *, per: str = "trip") -> None:
        self.per = one_of("per", per, ("trip", "day"))
        self._reads_trips = self._shows_trips = per == "trip"

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        by_day = self.per == "day"
        return _renamed(
            fixes, seconds_of(fixes["time"]) // DAY_S if by_day else _latest_trip(fixes)
        )


def cell_middles(lat: np.ndarray, lon: np.ndarray, size_km: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows of equal height from pole to pole, each cut into a whole number of near squares."""
    n_rows = max(round(np.pi * EARTH_RADIUS_KM / size_km), 1)
    row = np.minimum(np.floor((lat + 90) / 180 * n_rows), n_rows - 1)
    middle = (row + 0.5) / n_rows * 180 - 90
    n_columns = np.round(2 * n_rows * np.cos(np.radians(middle)))
    column = np.floor((lon + 180) / 360 * n_columns) % n_columns
    return middle, (column + 0.5) / n_columns * 360 - 180


def _lat_lon(fixes: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return fixes["lat"].to_numpy(float), fixes["lon"].to_numpy(float)


def _latest_trip(fixes: pd.DataFrame) -> np.ndarray:
    """Each fix's trip, from 0. A parked fix goes with the trip before it, or else the first."""
    trip = fixes["trip"].where(fixes["trip"] != PARKED)
    return np.maximum(pd.factorize(trip.ffill())[0], 0)


def _renamed(fixes: pd.DataFrame, code: np.ndarray) -> pd.DataFrame:
    """A fresh pseudonym for each code. What an earlier link has set apart stays apart."""
    code = pd.factorize(code)[0]
    if "pseudonym" in fixes:
        code = pd.factorize(code * (len(fixes) + 1) + pd.factorize(fixes["pseudonym"])[0])[0]
    return fixes.assign(pseudonym=code)


def _positive_or_zero(name: str, value: Any) -> float:
    return 0.0 if value == 0 and value is not False else positive(name, value)
