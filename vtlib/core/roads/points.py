"""`geo`'s functions for single points, compiled. They serve loops, and streams of single fixes."""

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.roads.geo import EARTH_RADIUS_KM


@kernel()
def apart_km(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    """The haversine distance between two points."""
    across = np.cos(np.radians(lat1)) * np.cos(np.radians(lat2))
    h = np.sin(np.radians(lat2 - lat1) / 2) ** 2 + across * np.sin(np.radians(lon2 - lon1) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(min(h, 1.0)))


@kernel()
def moved(lat: float, lon: float, bearing_rad: float, distance_km: float) -> tuple[float, float]:
    """The point reached along a great circle, with the bearing clockwise from north."""
    phi, arc = np.radians(lat), distance_km / EARTH_RADIUS_KM
    sin_end = np.sin(phi) * np.cos(arc) + np.cos(phi) * np.sin(arc) * np.cos(bearing_rad)
    turn = np.arctan2(
        np.sin(bearing_rad) * np.sin(arc) * np.cos(phi), np.cos(arc) - np.sin(phi) * sin_end
    )
    end_lat = np.degrees(np.arcsin(min(max(sin_end, -1.0), 1.0)))
    return end_lat, (lon + np.degrees(turn) + 180) % 360 - 180


@kernel()
def shifted(lat: float, lon: float, east_km: float, north_km: float) -> tuple[float, float]:
    """`moved`, by so much to the east and to the north."""
    return moved(lat, lon, np.arctan2(east_km, north_km), np.hypot(east_km, north_km))


@kernel()
def each_moved(
    lat: np.ndarray, lon: np.ndarray, bearing_rad: np.ndarray, distance_km: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`moved`, for arrays of one length."""
    end_lat, end_lon = np.empty(len(lat)), np.empty(len(lat))
    for i in range(len(lat)):
        end_lat[i], end_lon[i] = moved(lat[i], lon[i], bearing_rad[i], distance_km[i])
    return end_lat, end_lon
