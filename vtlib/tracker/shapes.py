"""Functions of a displacement, as tables: one for each level of Gaussian blur.

A table's axes are warped, d / (|d| + scale), so that it is fine near 0 and still covers the plane.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import i0e, ndtr

SIZE = 128
LEAST_KM2, LEVELS = 0.003**2, 44  # Level n blurs by a variance of LEAST_KM2 * 2 ** (n / 2).
BLUR_SD_KM = np.sqrt(LEAST_KM2 * 2 ** (np.arange(LEVELS) / 2))
HEAVY = ((-2, 0.70), (2, 0.27), (7, 0.03))  # GPS and driving both have heavier tails than that.
OUTLIERS = 2e-3
TURNS = 24


class Shape(NamedTuple):
    """A distribution on the plane: the mass in each cell, and the variance that smooths it."""

    mass: np.ndarray
    scale_km: float
    smoothing_km2: float


def level_of(variance_km2: np.ndarray | float) -> np.ndarray:
    level = 2 * np.log2(np.maximum(variance_km2, LEAST_KM2) / LEAST_KM2) + 0.5
    return np.minimum(level.astype(int), LEVELS - 1)


def cell_of(km: np.ndarray, scale_km: float) -> np.ndarray:
    return np.minimum((km / (np.abs(km) + scale_km) + 1) * (SIZE / 2), SIZE - 1).astype(int)


def _axis(scale_km: float, low: float) -> tuple[np.ndarray, np.ndarray]:
    """The edges and the middles of the cells, from the warped value `low` up."""
    warped = np.linspace(low, 1, 2 * SIZE + 1) * 0.9999
    km = scale_km * warped / (1 - np.abs(warped))
    return km[::2], km[1::2]


def rings_km(scale_km: float) -> np.ndarray:
    """The distances at which a table of distance alone is kept."""
    return _axis(scale_km, 0)[1]


def _blurred(mass: np.ndarray, scale_km: float, sd_km: float) -> np.ndarray:
    edges, middles = _axis(scale_km, -1)
    spread = np.diff(ndtr((edges[:, None] - middles) / sd_km), axis=0) / np.diff(edges)[:, None]
    return spread @ mass @ spread.T


def _outliers(scale_km: float) -> np.ndarray:
    squares = (_axis(scale_km, -1)[1] / scale_km) ** 2
    return OUTLIERS / (np.pi * scale_km**2) / (1 + squares + squares[:, None]) ** 2


def _heavy(tables: np.ndarray) -> np.ndarray:
    levels = np.arange(LEVELS)
    return np.sum([w * tables[np.clip(levels + up, 0, LEVELS - 1)] for up, w in HEAVY], axis=0)


def densities(shape: Shape) -> np.ndarray:
    """(levels, SIZE, SIZE): the density of the shape plus each level's blur."""
    sds_km = np.sqrt(BLUR_SD_KM**2 + shape.smoothing_km2)
    tables = np.array([_blurred(shape.mass, shape.scale_km, sd) for sd in sds_km])
    return (_heavy(tables) + _outliers(shape.scale_km)).astype(np.float32)


def by_distance(values: np.ndarray, scale_km: float) -> np.ndarray:
    """(levels, curves, SIZE): curves over `rings_km`, averaged over each level's blur."""
    edges, km = _axis(scale_km, 0)
    tables = []
    for sd in BLUR_SD_KM:
        rice = np.exp(-(((km - km[:, None]) / sd) ** 2) / 2) * i0e(km * km[:, None] / sd**2)
        rice *= np.diff(edges**2)
        tables.append(values @ (rice / rice.sum(axis=1, keepdims=True)).T)
    return _heavy(np.array(tables)).astype(np.float32)


def counted(points_km: np.ndarray, scale_km: float) -> np.ndarray:
    """The share of the points in each cell."""
    x, y = cell_of(points_km, scale_km).T
    return np.bincount(x * SIZE + y, minlength=SIZE**2).reshape(SIZE, SIZE) / max(len(x), 1)


def scale_for(points_km: np.ndarray) -> float:
    return max(2.5 * float(np.median(np.r_[np.hypot(*points_km.T), 0])), 0.25)


def fit_shape(points_km: np.ndarray, rng: np.random.Generator) -> Shape:
    """Whether it is alike in all directions, and its smoothing, are chosen on held-out halves."""
    scale_km = scale_for(points_km)

    def as_seen(points: np.ndarray) -> np.ndarray:
        return counted(points, scale_km)

    def all_round(points: np.ndarray) -> np.ndarray:
        radius = np.repeat(np.hypot(*points.T), max(TURNS, 100_000 // (len(points) + 1)))
        radius *= np.exp(rng.normal(0, 0.04, len(radius)))
        angle = rng.uniform(0, 2 * np.pi, len(radius))
        return counted(np.c_[radius * np.cos(angle), radius * np.sin(angle)], scale_km)

    halves, scores = np.array_split(points_km, 2), {}
    for kind in (all_round, as_seen):
        masses, held = [kind(half) for half in halves], [as_seen(half) for half in halves[::-1]]
        for sd_km in scale_km * np.geomspace(0.004, 0.5, 10):
            fits = [_blurred(mass, scale_km, sd_km) + _outliers(scale_km) for mass in masses]
            scores[kind, sd_km] = float((np.array(held) * np.log(fits)).sum())
    kind, sd_km = max(scores, key=scores.__getitem__)
    return Shape(kind(points_km), scale_km, sd_km**2)
