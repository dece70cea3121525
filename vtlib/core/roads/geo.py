"""Geometry on the sphere. Angles are in degrees unless named otherwise."""

import numpy as np
from numpy.typing import ArrayLike

EARTH_RADIUS_KM = 6371.0088


def haversine_km(lat1: ArrayLike, lon1: ArrayLike, lat2: ArrayLike, lon2: ArrayLike) -> np.ndarray:
    """The great-circle distance between points. The arguments broadcast."""
    phi1, phi2 = np.radians(lat1), np.radians(lat2)
    half_lon = np.radians(np.subtract(lon2, lon1)) / 2
    h = np.sin((phi2 - phi1) / 2) ** 2 + np.cos(phi1) * np.cos(phi2) * np.sin(half_lon) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(h, 1)))


def move(
    lat: ArrayLike, lon: ArrayLike, bearing_rad: ArrayLike, distance_km: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """The point reached along a great circle, with the bearing clockwise from north."""
    phi, arc = np.radians(lat), np.divide(distance_km, EARTH_RADIUS_KM)
    sin_end = np.sin(phi) * np.cos(arc) + np.cos(phi) * np.sin(arc) * np.cos(bearing_rad)
    turn = np.arctan2(
        np.sin(bearing_rad) * np.sin(arc) * np.cos(phi), np.cos(arc) - np.sin(phi) * sin_end
    )
    end_lon = (np.add(lon, np.degrees(turn)) + 180) % 360 - 180
    return np.degrees(np.arcsin(np.clip(sin_end, -1, 1))), end_lon


def centre_of(lat: np.ndarray, lon: np.ndarray) -> tuple[float, float]:
    """The mean position, which is right across longitude 180° too."""
    phi, lam = np.radians(lat), np.radians(lon)
    x = np.mean(np.cos(phi) * np.cos(lam))
    y = np.mean(np.cos(phi) * np.sin(lam))
    z = np.mean(np.sin(phi))
    return float(np.degrees(np.arctan2(z, np.hypot(x, y)))), float(np.degrees(np.arctan2(y, x)))


def to_plane_km(centre: tuple[float, float], lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
    """East and north of `centre`, as (..., 2), by the azimuthal equidistant projection.

    Within 100 km of the centre it changes distances by under 0.005%.
    """
    phi0, phi = np.radians(centre[0]), np.radians(lat)
    lam = np.radians(np.subtract(lon, centre[1]))
    east = np.cos(phi) * np.sin(lam)
    north = np.cos(phi0) * np.sin(phi) - np.sin(phi0) * np.cos(phi) * np.cos(lam)
    up = np.sin(phi0) * np.sin(phi) + np.cos(phi0) * np.cos(phi) * np.cos(lam)
    flat = np.maximum(np.hypot(east, north), 1e-300)
    scale = EARTH_RADIUS_KM * np.arctan2(flat, up) / flat
    return np.stack([east * scale, north * scale], axis=-1)


def from_plane_km(centre: tuple[float, float], xy_km: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `to_plane_km`: latitudes and longitudes."""
    east, north = xy_km[..., 0], xy_km[..., 1]
    return move(centre[0], centre[1], np.arctan2(east, north), np.hypot(east, north))
