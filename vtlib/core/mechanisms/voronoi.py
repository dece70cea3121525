"""The chance that planar Laplace noise lands nearest to a given node.

That is the noise's density integrated over the node's Voronoi cell. Seen from the true position,
each side of the cell casts a shadow. The mass in the cell is what lies behind its near sides, less
what lies behind its far ones. Lengths in the kernels are in units of 1/ε.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import Voronoi

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.compiled import kernel

# Three-point Gauss-Legendre quadrature on [0, 1].
_GAUSS_AT = 0.5 + np.array([-1, 0, 1]) * 0.15**0.5
_GAUSS_WEIGHT = np.array([5, 8, 5]) / 18
_FARTHEST = 40  # The mass beyond this radius is under 1e-15.
_TAIL = 14  # Parts of a side this much further off than its nearest point add nothing.


class Cells(NamedTuple):
    """Each node's Voronoi cell as a polygon, anticlockwise."""

    offsets: np.ndarray
    corners_km: np.ndarray


def voronoi_cells(xy_km: np.ndarray) -> Cells:
    """The region that is nearer to each point than to any other."""
    far = 1e4 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])  # These close the outer cells.
    diagram = Voronoi(np.r_[xy_km, far])
    regions = [diagram.regions[i] for i in diagram.point_region[: len(xy_km)]]
    offsets = offsets_of([len(region) for region in regions])
    corners, node = diagram.vertices[np.concatenate(regions)], owners(offsets)
    east, north = (corners - xy_km[node]).T
    return Cells(offsets, corners[np.lexsort((np.arctan2(north, east), node))])


@kernel(inline="always")
def _beyond(radius: float) -> float:
    """The chance of a shift longer than `radius`, in units of 1/ε."""
    return (1 + radius) * np.exp(-radius)


@kernel(fastmath=True)
def _shadow(height: float, low: float, high: float) -> float:
    """2π times the mass behind a segment that runs from `low` to `high`, `height` away.

    The ends are measured along the segment's line, from the foot of the perpendicular.
    """
    nearest = np.sqrt(height**2 + max(low, -high, 0.0) ** 2)
    if nearest > _FARTHEST or height < 1e-12:
        return 0.0
    total = 0.0
    if high - low < min(0.7 * nearest, 2.0):  # Short, so the integrand hardly bends.
        for k in range(3):
            squared = height**2 + (low + (high - low) * _GAUSS_AT[k]) ** 2
            total += _GAUSS_WEIGHT[k] * _beyond(np.sqrt(squared)) / squared
        return total * height * (high - low)
    # Along t = height * sinh(u) the integrand is smooth however close the segment passes.
    first = np.arcsinh(max(low, -nearest - _TAIL) / height)
    span = np.arcsinh(min(high, nearest + _TAIL) / height) - first
    pieces = int(span * (1.2 + 0.25 * nearest)) + 1
    for piece in range(pieces):
        for k in range(3):
            stretch = np.cosh(first + span * (piece + _GAUSS_AT[k]) / pieces)
            total += _GAUSS_WEIGHT[k] * _beyond(height * stretch) / stretch
    return total * span / pieces


@kernel()
def cell_mass(
    cells: Cells, xy_km: np.ndarray, true: np.ndarray, reported: np.ndarray, eps_per_km: float
) -> np.ndarray:
    """For each pair of nodes, the chance that noise around `true` lands in `reported`'s cell."""
    mass, corners = np.empty(len(true)), cells.corners_km
    for i in range(len(true)):
        x, y = xy_km[true[i], 0], xy_km[true[i], 1]
        first, end = cells.offsets[reported[i]], cells.offsets[reported[i] + 1]
        ax, ay = (corners[end - 1, 0] - x) * eps_per_km, (corners[end - 1, 1] - y) * eps_per_km
        behind, inside = 0.0, 1.0
        for corner in range(first, end):
            bx, by = (corners[corner, 0] - x) * eps_per_km, (corners[corner, 1] - y) * eps_per_km
            length = np.sqrt((bx - ax) ** 2 + (by - ay) ** 2)
            if length > 1e-9:
                height = (ax * by - ay * bx) / length  # Below 0 if the side faces the true node.
                low = (ax * (bx - ax) + ay * (by - ay)) / length
                behind -= np.sign(height) * _shadow(abs(height), low, low + length)
                inside *= height > 0
            ax, ay = bx, by
        mass[i] = max(inside + behind / (2 * np.pi), 0.0)
    return mass
