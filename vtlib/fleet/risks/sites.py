"""The places that an attacker chooses among, what history says of each, and the drive there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from vtlib.compiled import kernel
from vtlib.core.cache import stream
from vtlib.core.models.learned import learned, remembered
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.search import Workspace, dijkstra, workspace
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.known import KINDS, events_of
from vtlib.fleet.risks.seen import apart_km

OFF_ROAD_KM = 0.08  # Further from every node, a place that history knows is a site of its own.
LEAST_PUPILS, PUPIL_TRIPS = 30, 2000
MOST_FIXES = 4_000_000  # More history than this says little more about popular places.


def pupils_of(history: Trips) -> list[str]:
    """The vehicles on whose reports the attacks practise: those that validate, then some more.

    Popular places are learned from the rest, so that a pupil's home is as unknown as a target's.
    """
    held = np.unique(history.parts[1].vehicle).tolist()
    names, counts = np.unique(history.parts[0].vehicle, return_counts=True)
    order = stream(0, "pupils").permutation(len(names))[: len(names) // 2]
    enough = np.searchsorted(np.cumsum(counts[order]), PUPIL_TRIPS - len(history.parts[1]))
    return held + names[order[: max(enough, LEAST_PUPILS - len(held))]].tolist()


@dataclass(frozen=True, eq=False)
class Sites:
    """The nodes, and places off the roads where history's vehicles have stopped."""

    roads: RoadNetwork
    xy_km: np.ndarray
    # By site: starts, ends, stops, vehicles that stopped, slots driven, and sites merged into it.
    counts: np.ndarray

    @classmethod
    def of(cls, history: Trips) -> "Sites":
        def wrap(arrays: Arrays) -> "Sites":
            return cls(history.roads, **arrays)

        return learned(history, "sites", None, [__name__], lambda: _counted(history), wrap)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.xy_km)

    @cached_property
    def node(self) -> np.ndarray:
        return self.roads.snap(self.xy_km)

    @cached_property
    def popularity(self) -> np.ndarray:
        """Features of each site: the logs of its counts, and of its neighbours' together."""
        near = self.tree.query(self.xy_km, np.arange(1, min(8, len(self.xy_km)) + 1))[1]
        around = self.counts[near].sum(axis=1)[:, [0, 1, 2, 4]]
        return np.log(np.c_[self.counts, around] + 0.5).astype(np.float32)

    def nearest(self, xy_km: np.ndarray) -> np.ndarray:
        return np.asarray(self.tree.query(xy_km)[1])

    def thinned(self, cell_km: float) -> "Sites":
        """One site a square, the most visited, which takes the counts of the others."""
        cell = cells_of(self.xy_km, cell_km)
        order = np.lexsort((-self.counts[:, 4], -self.counts[:, :3].sum(axis=1), cell))
        first = np.flatnonzero(np.diff(cell[order], prepend=-1))
        counts = np.add.reduceat(self.counts[order], first)
        return Sites(self.roads, self.xy_km[order[first]], counts)

    def best_guess_km(self, kind: int, radius_km: float) -> np.ndarray:
        """With no report to go by: the site with the most of history's events within the radius."""
        busy = np.argsort(-self.counts[:, kind], kind="stable")[:500]
        inside = apart_km(self.xy_km[busy, None], self.xy_km[busy]) <= radius_km
        return self.xy_km[busy[np.argmax(inside @ self.counts[busy, kind])]]


def cells_of(xy_km: np.ndarray, cell_km: float) -> np.ndarray:
    column, row = np.floor(xy_km / cell_km).astype(np.int64).T
    return np.unique((column << 32) + row, return_inverse=True)[1]


def _counted(history: Trips) -> Arrays:
    roads, others = history.roads, history[~np.isin(history.vehicle, pupils_of(history))]
    tracks = list(others.with_tracks().tracks.values())
    tracks = [tracks[i] for i in stream(0, "sites").permutation(len(tracks))]
    enough = np.searchsorted(np.cumsum([len(track) for track in tracks]), MOST_FIXES) + 1
    events = events_of(tracks[:enough], roads.centre)
    away_km, site = roads.tree.query(events["xy_km"])
    off = events["xy_km"][away_km > OFF_ROAD_KM]
    cell = cells_of(off, OFF_ROAD_KM)
    site[away_km > OFF_ROAD_KM] = roads.n_nodes + cell
    extra = np.transpose([np.bincount(cell, axis) / np.bincount(cell) for axis in off.T])
    n = roads.n_nodes + len(extra)
    columns = [site[events["kind"] == kind] for kind in KINDS]
    columns += [np.unique(events["vehicle"] * n + site) % n, others.node, np.arange(n)]
    counts = np.transpose([np.bincount(column, minlength=n) for column in columns])
    return {"xy_km": np.r_[roads.xy_km, extra], "counts": counts}


def by_road_km(
    history: Trips, ends: np.ndarray, others: np.ndarray, limit_km: float, *, back: bool
) -> np.ndarray:
    """The drive from each of `ends` to its row of `others`, or with `back`, from those to it."""
    roads = history.roads

    def graph() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix = roads.matrix(roads.length_m / 1000)
        matrix = matrix.T.tocsr() if back else matrix
        return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data

    edges = remembered(history, f"road graph {back}", graph)
    return _drives(*edges, ends.astype(np.int32), others, limit_km, workspace(roads))


@kernel()
def _drives(
    indptr: np.ndarray,
    head: np.ndarray,
    km: np.ndarray,
    ends: np.ndarray,
    others: np.ndarray,
    limit_km: float,
    work: Workspace,
) -> np.ndarray:
    found, last = np.empty(others.shape, np.float32), -1
    for row in np.argsort(ends):
        if ends[row] != last:
            last = ends[row]
            dijkstra(indptr, head, km, ends[row : row + 1], limit_km, -1, work)
        for column in range(others.shape[1]):
            found[row, column] = min(work.cost[others[row, column]], limit_km)
    return found
