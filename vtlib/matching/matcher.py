"""Roads made ready for matching, once, for any number of batches of fixes."""

import numpy as np

from vtlib.core.ragged import owners
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import (
    NEAR_M,
    cut_into_pieces,
    distance_m,
    make_grid,
    pieces_near,
    position_km,
    tiles_of,
)
from vtlib.matching.viterbi import Routes, decode, turn_graph

TILE_M = 1500.0


def _leg_at(routes: Routes, progress_s: np.ndarray) -> np.ndarray:
    return np.searchsorted(routes.entered_s[1:-1], progress_s, side="right")


class Matcher:
    """An index of `roads`. Given `near_km`, it covers only a kilometre or so round those points."""

    def __init__(self, roads: RoadNetwork, near_km: np.ndarray | None = None) -> None:
        self.roads, self.pieces = roads, cut_into_pieces(roads)
        self.turns = turn_graph(roads, self.pieces)
        chosen = self.turns.edges["twin"][self.pieces.edge] >= self.pieces.edge
        if near_km is not None:
            chosen &= pieces_near(self.pieces, tiles_of(1000 * near_km, TILE_M), TILE_M)
        self.grid = make_grid(self.pieces, chosen)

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
        """The places that lie so far along the routes."""
        leg = _leg_at(routes, progress_s)
        edge = routes.place[leg].astype(np.int64)
        driven = (progress_s - routes.entered_s[leg]) / self.roads.time_s[edge]
        return edge + np.clip(routes.place[leg] - edge + driven, 1e-6, 1 - 1e-6)

    def n_missed(self, routes: Routes, progress_s: np.ndarray, node: np.ndarray) -> int:
        """How many of the nodes the routes do not touch, within a few edges of so far along."""
        leg = _leg_at(routes, progress_s)
        for step in sorted(range(-8, 9), key=abs):
            edge = routes.place.take(leg + step, mode="clip").astype(np.int64)
            missed = (self.roads.tail[edge] != node) & (self.roads.head[edge] != node)
            leg, node = leg[missed], node[missed]
        return len(node)

    def place(
        self, time_s: np.ndarray, xy_km: np.ndarray, offsets: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each fix's point on its route, that route's nearest node, and the metres that it moved.

        The fixes are one track in order of time, or those that `offsets` marks off. One that is
        over 150 m from every road stays where it is, and counts as moved infinitely far.
        """
        near = self.near(1000 * xy_km)
        track = owners(np.array([0, len(near)]) if offsets is None else offsets)[near]
        first = np.flatnonzero(np.diff(track, prepend=-1))
        times = np.asarray(time_s, float)[near]
        place = self.routes(np.r_[first, len(track)], times, 1000 * xy_km[near]).fix_place
        edge, node = place.astype(np.int64), np.empty(len(near), np.int32)
        node[near] = np.where(place - edge < 0.5, self.roads.tail[edge], self.roads.head[edge])
        node[~near] = self.roads.snap(xy_km[~near])
        placed_km = np.array(xy_km, float)
        placed_km[near] = position_km(self.pieces, place)
        return placed_km, node, np.where(near, 1000 * np.hypot(*(placed_km - xy_km).T), np.inf)
