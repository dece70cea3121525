"""Nodes near other nodes, as the crow flies."""

import math

import numpy as np

from vtlib.algorithms.ragged import offsets_of, take_rows
from vtlib.core.roads.network import RoadNetwork

QUERY_NODES = 256  # At a time. The tree answers in lists, which are bulky.


def within(
    roads: RoadNetwork, nodes: np.ndarray, radius_km: float
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes within a radius of each of `nodes`, as ragged rows in order of node."""
    rows = []
    for first in range(0, len(nodes), QUERY_NODES):
        centres_km = roads.xy_km[nodes[first : first + QUERY_NODES]]
        found = roads.tree.query_ball_point(centres_km, radius_km, return_sorted=True)
        rows += [np.array(row, np.int32) for row in found]
    return offsets_of([len(row) for row in rows]), np.concatenate([np.empty(0, np.int32), *rows])


def apart_km(roads: RoadNetwork, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Distance on the network's plane: quicker than haversine, and all but equal to it."""
    x, y = roads.xy_km.T
    return np.sqrt((x[a] - x[b]) ** 2 + (y[a] - y[b]) ** 2)


def discs_around(
    roads: RoadNetwork, nodes: np.ndarray, radius_km: float
) -> tuple[np.ndarray, np.ndarray]:
    """As `within`, and quicker where `nodes` repeat, as those of trips do."""
    distinct, row = np.unique(nodes, return_inverse=True)
    offsets, near = within(roads, distinct, radius_km)
    offsets, index = take_rows(offsets, row)
    return offsets, near[index]


def node_batches(roads: RoadNetwork, size: int = QUERY_NODES) -> list[np.ndarray]:
    """All nodes, at most `size` at a time, for work whose rows would not fit in memory at once."""
    return np.array_split(np.arange(roads.n_nodes), math.ceil(roads.n_nodes / size))
