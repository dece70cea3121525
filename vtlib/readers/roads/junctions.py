"""Points that stand for one junction."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from vtlib.core.roads.geo import centre_of, to_plane_km

SAME_PLACE_M = 1.0
_WORTH_JOINING = 0.05  # The share of the edges that joining must save.


def same_place(lat: np.ndarray, lon: np.ndarray, seeks: np.ndarray) -> np.ndarray:
    """For each point, the one that stands for its place, whatever the order of the points.

    Points that `seeks` marks share a place with all within a metre. The others must coincide.
    """
    xy_m = 1000 * to_plane_km(centre_of(lat, lon), lat, lon)
    # Thousands of points on one spot must not make millions of pairs.
    spots, spot = np.unique(np.round(xy_m, 1) @ [1, 1j], return_inverse=True)
    spots, seeking = np.c_[spots.real, spots.imag], np.unique(spot[seeks])
    near = KDTree(spots[seeking]).sparse_distance_matrix(
        KDTree(spots), SAME_PLACE_M, output_type="ndarray"
    )
    place = components(len(spots), seeking[near["i"]], near["j"], "weak")[spot]
    order = np.lexsort((lat, lon, ~seeks, place))
    return order[np.unique(place[order], return_index=True)[1]][place]


def joined(lat: np.ndarray, lon: np.ndarray, tail: np.ndarray, head: np.ndarray) -> np.ndarray:
    """The node that each node becomes. Those that coincide are joined if the network needs it.

    Otherwise they are left apart, since a bridge may have a node right above another.
    """
    apart = np.arange(len(lat))
    needed = _share_reached(apart, tail, head) + _WORTH_JOINING
    if needed >= 1:
        return apart
    together = same_place(lat, lon, np.ones(len(lat), bool))
    return together if _share_reached(together, tail, head) > needed else apart


def _share_reached(becomes: np.ndarray, tail: np.ndarray, head: np.ndarray) -> float:
    """The share of the edges that the largest strong component holds."""
    part = components(len(becomes), becomes[tail], becomes[head], "strong")[becomes]
    return np.bincount(part[tail], part[tail] == part[head], 1).max() / max(len(tail), 1)


def components(n: int, tail: np.ndarray, head: np.ndarray, connection: str) -> np.ndarray:
    graph = csr_array((np.ones(len(tail)), (tail, head)), shape=(n, n))
    return connected_components(graph, connection=connection)[1]
