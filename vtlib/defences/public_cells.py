"""Public cells: areas with about equally many junctions, made from the roads alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vtlib.algorithms.ragged import groups
from vtlib.compiled import kernel
from vtlib.core.roads.geo import centre_of, from_plane_km, to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.traces.trips import Trips

DECIMALS = 7  # Of a junction's coordinates, as a saved mechanism keeps them.
LEAF = -1  # In place of an axis, for a box that is not cut.


@dataclass(frozen=True, eq=False)
class PublicCells:
    """A k-d tree over the junctions, whose leaves are the cells. They are numbered from 0.

    Cells are small downtown and large in the country, and the outermost have no outer edge. They
    show nothing of any vehicle, so a recipient may know them.

    Attributes
    ----------
    centre : (lat, lon)
        The origin of the plane in which the cuts are straight.
    junctions_km : (junctions, 2) float array
        East and north of the centre.
    axis, cut_km : (boxes,) arrays
        Where each box is cut. Box 0 holds everything.
    child : (boxes,) int array
        The box below the cut, which the one above it follows. For a leaf, its cell.
    """

    centre: tuple[float, float]
    junctions_km: np.ndarray
    axis: np.ndarray
    cut_km: np.ndarray
    child: np.ndarray

    @classmethod
    def cut(cls, roads: RoadNetwork, cell_nodes: int) -> "PublicCells":
        """Halve the longer side at the median junction, while both halves keep `cell_nodes`."""
        lat, lon = _junctions(roads).T
        centre = centre_of(lat, lon)
        junctions_km = to_plane_km(centre, lat, lon)
        boxes, cuts, n_cells = [junctions_km], [], 0
        for inside_km in boxes:  # The list grows as boxes are cut.
            axis = int(np.ptp(inside_km, axis=0).argmax())
            along_km, half = np.sort(inside_km[:, axis]), len(inside_km) // 2
            cut_km = float(along_km[half - 1] + along_km[half]) / 2  # Between two junctions.
            above = inside_km[:, axis] > cut_km
            if min(above.sum(), (~above).sum()) >= cell_nodes:
                cuts.append((axis, cut_km, len(boxes)))
                boxes += [inside_km[~above], inside_km[above]]
            else:
                cuts.append((LEAF, 0.0, n_cells))
                n_cells += 1
        return cls(centre, junctions_km, *map(np.array, zip(*cuts, strict=True)))

    def __len__(self) -> int:
        return (len(self.axis) + 1) // 2

    def of(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """The cell of each point."""
        return self._of_plane(to_plane_km(self.centre, lat, lon))

    def _of_plane(self, xy_km: np.ndarray) -> np.ndarray:
        return _leaves(self.axis, self.cut_km, self.child, xy_km)

    def junctions_by_cell(self) -> list[np.ndarray]:
        """The rows of `junctions_km` in each cell."""
        return [self.junctions_km[own] for _, own in groups(self._of_plane(self.junctions_km))]

    @cached_property
    def middles(self) -> np.ndarray:
        """The mean of each cell's junctions, as (cells, 2) latitudes and longitudes."""
        means_km = np.array([own_km.mean(axis=0) for own_km in self.junctions_by_cell()])
        return np.transpose(from_plane_km(self.centre, means_km))


def cells_of(history: Trips, cell_nodes: int) -> PublicCells:
    """The cells of history's roads, cut once. No trip is looked at."""
    roads = history.roads
    return history.models.get("cells", lambda: PublicCells.cut(roads, cell_nodes), cell_nodes)


def _junctions(roads: RoadNetwork) -> np.ndarray:
    """The latitude and longitude of the map's own nodes, however they are numbered.

    Matching adds nodes near the traces, and names them `tail~head~number`. To count those would
    show where history drove, and give an audit other cells than `protect`.
    """
    n_marks = np.char.count(roads.ids, "~")
    own = n_marks < n_marks.min() + 2
    return np.unique(np.round(np.c_[roads.lat, roads.lon][own], DECIMALS), axis=0)


@kernel()
def _leaves(
    axis: np.ndarray, cut_km: np.ndarray, child: np.ndarray, xy_km: np.ndarray
) -> np.ndarray:
    cell = np.empty(len(xy_km), np.int64)
    for i in range(len(xy_km)):
        box = 0
        while axis[box] != LEAF:
            box = child[box] + (xy_km[i, axis[box]] > cut_km[box])
        cell[i] = child[box]
    return cell
