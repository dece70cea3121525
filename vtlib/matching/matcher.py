"""Roads made ready for matching, once, for any number of batches of fixes."""

import numpy as np

from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import (
    NEAR_M,
    cut_into_pieces,
    distance_m,
    make_grid,
    pieces_near,
    tiles_of,
)
from vtlib.matching.turns import turn_graph
from vtlib.matching.viterbi import Routes, decode

TILE_M = 1500.0  # Roads are indexed in the tiles that hold a fix, and in those that touch them.
NEARBY_LEGS = 8  # A node is on the route if it lies within this many legs, before or after.


def _leg_at(routes: Routes, progress_s: np.ndarray) -> np.ndarray:
    """The leg that is being driven at each time on the routes' clock."""
    return np.searchsorted(routes.entered_s[1:-1], progress_s, side="right")


class Matcher:
    """An index of `roads`. Given `near_km`, it covers only a kilometre or so round those points."""

    def __init__(self, roads: RoadNetwork, near_km: np.ndarray | None = None) -> None:
        self.roads, self.pieces = roads, cut_into_pieces(roads)
        self.turns = turn_graph(roads, self.pieces)
        twin = self.turns.edges["twin"][self.pieces.edge]
        indexed = twin >= self.pieces.edge  # One direction of each street.
        if near_km is not None:
            indexed &= pieces_near(self.pieces, tiles_of(1000 * near_km, TILE_M), TILE_M)
        self.grid = make_grid(self.pieces, indexed)

    def distance_m(self, xy_m: np.ndarray) -> np.ndarray:
        """From each point to the nearest road. It is infinite beyond 150 m."""
        return distance_m(self.pieces, self.grid, np.ascontiguousarray(xy_m, np.float32), 0.0)

    def near(self, xy_m: np.ndarray) -> np.ndarray:
        """Which points lie within 150 m of a road."""
        points = np.ascontiguousarray(xy_m, np.float32)
        return np.isfinite(distance_m(self.pieces, self.grid, points, NEAR_M))

    def routes(self, offsets: np.ndarray, time_s: np.ndarray, xy_m: np.ndarray) -> Routes:
        """The likeliest routes through stretches of fixes, all of which must be `near`."""
        points = np.ascontiguousarray(xy_m, np.float32)
        return decode(self.pieces, self.grid, self.turns, offsets, time_s, points)

    def place_at(self, routes: Routes, progress_s: np.ndarray) -> np.ndarray:
        """The place at each time on the routes' clock: an edge plus the share of it driven."""
        leg = _leg_at(routes, progress_s)
        edge = routes.place[leg].astype(np.int64)
        driven = (progress_s - routes.entered_s[leg]) / self.roads.time_s[edge]
        return edge + np.clip(routes.place[leg] - edge + driven, 1e-6, 1 - 1e-6)

    def n_missed(self, routes: Routes, progress_s: np.ndarray, node: np.ndarray) -> int:
        """How many of the nodes lie off the route, near their times on the routes' clock."""
        leg = _leg_at(routes, progress_s)
        for step in sorted(range(-NEARBY_LEGS, NEARBY_LEGS + 1), key=abs):
            edge = routes.place.take(leg + step, mode="clip").astype(np.int64)
            missed = (self.roads.tail[edge] != node) & (self.roads.head[edge] != node)
            leg, node = leg[missed], node[missed]
        return len(node)
