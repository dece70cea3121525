"""Densities of a displacement on the plane, as tables that compiled code can look up.

A table's axes are compressed, as d / (|d| + scale), so that it is fine near 0 and still covers the
plane. There is one table for each level of Gaussian blur, which stands for doubt about the position
that a report is compared with.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import i0e, ndtr

from vtlib.compiled import kernel

SIZE = 128  # Cells along each axis.
LEAST_KM2 = 0.003**2
LEVELS = 44
BLUR_SD_KM = np.sqrt(LEAST_KM2 * 2 ** (np.arange(LEVELS) / 2))  # Of each level.
# GPS and driving have heavier tails than a Gaussian. So each level is a mixture, with these weights
# on the levels so many above it.
HEAVY_TAILS = {-2: 0.70, 2: 0.27, 7: 0.03}
OUTLIERS = 2e-3  # The share of reports that may lie anywhere.
SMOOTHINGS = np.geomspace(0.004, 0.5, 10)  # Those tried, as shares of a histogram's scale.
# To make a histogram alike in all directions, each point is copied at random bearings.
LEAST_COPIES, ALL_COPIES, RADIUS_JITTER = 24, 100_000, 0.04


class Histogram(NamedTuple):
    """A distribution on the plane: the mass in each cell, and the variance that smooths it."""

    mass: np.ndarray
    scale_km: float
    smoothing_km2: float


@kernel(inline="always", fastmath=True)
def level_of(variance_km2: float) -> int:
    """The level whose blur is nearest to a variance."""
    return min(int(2 * np.log2(max(variance_km2, LEAST_KM2) / LEAST_KM2) + 0.5), LEVELS - 1)


@kernel(inline="always", fastmath=True)
def cell_of(km: np.ndarray, scale_km: float) -> np.ndarray:
    """Where one displacement or many fall on an axis. The whole part is the cell."""
    return np.minimum((km / (np.abs(km) + scale_km) + 1) * (SIZE / 2), SIZE - 1)


@kernel(inline="always", fastmath=True)
def ring_of(km: float, scale_km: float) -> int:
    """The same for a distance, in a table over `rings_km`."""
    return min(int(km / (km + scale_km) * SIZE), SIZE - 1)


def _axis(scale_km: float, low: float) -> tuple[np.ndarray, np.ndarray]:
    """The edges and the middles of the cells, from the compressed value `low` up."""
    compressed = np.linspace(low, 1, 2 * SIZE + 1) * 0.9999
    km = scale_km * compressed / (1 - np.abs(compressed))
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


def _with_heavy_tails(tables: np.ndarray) -> np.ndarray:
    mixed = np.zeros_like(tables)
    for above, weight in HEAVY_TAILS.items():
        mixed += weight * tables[np.clip(np.arange(LEVELS) + above, 0, LEVELS - 1)]
    return mixed


def density_tables(histogram: Histogram) -> np.ndarray:
    """(LEVELS, SIZE, SIZE): the histogram's density per km², under each level's blur."""
    mass, scale_km, smoothing_km2 = histogram
    sds_km = np.sqrt(BLUR_SD_KM**2 + smoothing_km2)
    tables = np.array([_blurred(mass, scale_km, sd_km) for sd_km in sds_km])
    return (_with_heavy_tails(tables) + _outliers(scale_km)).astype(np.float32)


def distance_tables(curves: np.ndarray, scale_km: float) -> np.ndarray:
    """(LEVELS, n_curves, SIZE): curves over `rings_km`, averaged over each level's blur."""
    edges, km = _axis(scale_km, 0)
    tables = []
    for sd_km in BLUR_SD_KM:
        # The distance of a blurred point has a Rice distribution.
        rice = np.exp(-(((km - km[:, None]) / sd_km) ** 2) / 2) * i0e(km * km[:, None] / sd_km**2)
        rice *= np.diff(edges**2)
        rice /= rice.sum(axis=1, keepdims=True)
        tables.append(curves @ rice.T)
    return _with_heavy_tails(np.array(tables)).astype(np.float32)


def scale_for(points_km: np.ndarray) -> float:
    """A scale at which most of these displacements fall in the fine part of a table."""
    return max(2.5 * float(np.median(np.r_[np.hypot(*points_km.T), 0])), 0.25)


def fit_histogram(points_km: np.ndarray, rng: np.random.Generator) -> Histogram:
    """Whether it is alike in all directions, and its smoothing, are chosen on held-out halves."""
    scale_km = scale_for(points_km)

    def counted(points: np.ndarray) -> np.ndarray:
        x, y = cell_of(np.ascontiguousarray(points), scale_km).astype(int).T
        counts = np.bincount(x * SIZE + y, minlength=SIZE**2).reshape(SIZE, SIZE)
        return counts / max(len(points), 1)

    def isotropic(points: np.ndarray) -> np.ndarray:
        n_copies = max(LEAST_COPIES, ALL_COPIES // (len(points) + 1))
        radius = np.repeat(np.hypot(*points.T), n_copies)
        radius *= np.exp(rng.normal(0, RADIUS_JITTER, len(radius)))
        angle = rng.uniform(0, 2 * np.pi, len(radius))
        return counted(np.c_[radius * np.cos(angle), radius * np.sin(angle)])

    halves = np.array_split(points_km, 2)
    held_out = np.array([counted(half) for half in halves[::-1]])
    scores = {}
    for kind in (isotropic, counted):
        masses = [kind(half) for half in halves]
        for sd_km in scale_km * SMOOTHINGS:
            fits = [_blurred(mass, scale_km, sd_km) + _outliers(scale_km) for mass in masses]
            scores[kind, sd_km] = float((held_out * np.log(fits)).sum())
    kind, sd_km = max(scores, key=scores.__getitem__)
    return Histogram(kind(points_km), scale_km, sd_km**2)
