"""From a file's coordinate system to latitude and longitude."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from vtlib.errors import InputError
from vtlib.readers.cells import Floats, shown

_SMALLEST_SPREAD_M = 5  # Nobody's data is this small, so such numbers are degrees.


def to_degrees(x: Floats, y: Floats, crs: Any, label: str) -> tuple[Floats, Floats]:
    """Latitude and longitude of points whose x is the easting. No system means degrees."""
    if crs is None or str(crs).lower() in ("epsg:4326", "+init=epsg:4326"):
        return y, x
    from pyproj.exceptions import ProjError

    try:
        transformer = _transformer(str(crs))
    except ProjError as error:
        raise InputError(
            f"{label}: {shown(crs)} is no known coordinate system. Give crs as in 'EPSG:32633'."
        ) from error
    if transformer.source_crs.is_projected and len(x) > 1 and in_degrees(y, x).all():
        spread = max(np.ptp(x), np.ptp(y))
        if spread < _SMALLEST_SPREAD_M:
            raise InputError(
                f"{label}: the coordinates are degrees, but {shown(crs)} is a projected system. "
                "Leave crs out, or correct it."
            )
    # Lists, because pyproj takes an array of one element for a scalar.
    points = (list(x), list(y)) if len(x) == 1 else (x, y)
    with _offline():
        lon, lat = transformer.transform(*points)
    return np.asarray(lat, np.float64), np.asarray(lon, np.float64)


def metres_per_unit(crs: Any) -> float | None:
    """The unit of a projected system; None for any other."""
    from pyproj.exceptions import ProjError

    try:
        system = _transformer(str(crs or "EPSG:4326")).source_crs
    except ProjError:
        return None
    return float(system.axis_info[0].unit_conversion_factor) if system.is_projected else None


def in_degrees(lat: Floats, lon: Floats) -> Any:
    """Which pairs are a place on Earth. False for NaN."""
    return (np.abs(lat) <= 90) & (np.abs(lon) <= 180)


@lru_cache(maxsize=8)
def _transformer(crs: str) -> Any:
    from pyproj import Transformer

    with _offline():
        return Transformer.from_crs(crs.replace("+init=", ""), "EPSG:4326", always_xy=True)


@contextmanager
def _offline() -> Iterator[None]:
    """Keep PROJ from downloading datum grids, as conda's build of it would."""
    from pyproj import network

    was_enabled = network.is_network_enabled()
    network.set_network_enabled(False)
    try:
        yield
    finally:
        network.set_network_enabled(was_enabled)
