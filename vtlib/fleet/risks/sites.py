"""The places that an attacker chooses among, what history says of each, and the drive there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from vtlib.algorithms.reachable_sets import NO_GOAL, Workspace, dijkstra
from vtlib.compiled import kernel
from vtlib.core.cache import stream
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.search import workspace
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.events import END, KINDS, START, STOP, events_of
from vtlib.fleet.risks.reports import apart_km

OFF_ROAD_KM = 0.08  # Further from every node, a place that history knows is a site of its own.
TRAINING_VEHICLES, TRAINING_TRIPS = 30, 2000  # The least that the attacks would like to have.
MOST_FIXES = 4_000_000  # More history than this says little more about popular places.
NEIGHBOURS = 8  # The sites that make up the surroundings of one.
BUSIEST = 500  # The sites among which a blind guess is made.
# The columns of `Sites.counts` after the three kinds of event.
VISITORS, TRAFFIC, MERGED = range(3, 6)


def training_vehicles(history: Trips) -> list[str]:
    """The vehicles on whose reports the attacks are fitted: those that validate, then some more.

    Popular places are learned from the rest, so that their homes are as unknown as a target's.
    """
    train, validation = history.parts
    held = np.unique(validation.vehicle).tolist()
    names, n_trips = np.unique(train.vehicle, return_counts=True)
    order = stream(0, "training vehicles").permutation(len(names))[: len(names) // 2]
    enough = np.searchsorted(np.cumsum(n_trips[order]), TRAINING_TRIPS - len(validation))
    return held + names[order[: max(enough, TRAINING_VEHICLES - len(held))]].tolist()


@dataclass(frozen=True, eq=False)
class Sites:
    """Candidate places: the nodes, and places off the roads where history's vehicles have stopped.

    `counts` has a row a site, and counts history's starts, ends and stops there, the vehicles that
    made them, the slots driven past it, and the sites that were merged into it.
    """

    roads: RoadNetwork
    xy_km: np.ndarray  # (sites, 2)
    counts: np.ndarray  # (sites, 6)

    @classmethod
    def of(cls, history: Trips) -> "Sites":
        """History's sites, counted once and then cached."""

        def wrap(arrays: Arrays) -> "Sites":
            return cls(history.roads, **arrays)

        return history.models.cached("sites", lambda: _counted(history), wrap, modules=[__name__])

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.xy_km)

    @cached_property
    def node(self) -> np.ndarray:
        """The node nearest to each site."""
        return self.roads.snap(self.xy_km)

    @cached_property
    def n_events(self) -> np.ndarray:
        """History's starts, ends and stops at each site."""
        return self.counts[:, KINDS].sum(axis=1)

    @cached_property
    def log_counts_around(self) -> np.ndarray:
        """As `counts`, but of each site's surroundings, and as logs."""
        ranks = np.arange(1, min(NEIGHBOURS, len(self.xy_km)) + 1)
        _, near = self.tree.query(self.xy_km, ranks)
        return _log_count(self.counts[near].sum(axis=1))

    @cached_property
    def popularity(self) -> np.ndarray:
        """Features of each site: the logs of its counts, and of its surroundings'."""
        around = self.log_counts_around[:, [START, END, STOP, TRAFFIC]]
        return np.c_[_log_count(self.counts), around]

    def nearest(self, xy_km: np.ndarray) -> np.ndarray:
        """The site nearest to each point."""
        return np.asarray(self.tree.query(xy_km)[1])

    def thinned(self, cell_km: float) -> "Sites":
        """One site a square, the most visited, which takes the counts of the others."""
        cell = cells_of(self.xy_km, cell_km)
        order = np.lexsort((-self.counts[:, TRAFFIC], -self.n_events, cell))
        first = np.flatnonzero(np.diff(cell[order], prepend=-1))
        counts = np.add.reduceat(self.counts[order], first)
        return Sites(self.roads, self.xy_km[order[first]], counts)

    def blind_guess_km(self, kind: int, radius_km: float) -> np.ndarray:
        """With no report to go by: the site with the most of history's events within the radius."""
        busy = np.argsort(-self.counts[:, kind], kind="stable")[:BUSIEST]
        inside = apart_km(self.xy_km[busy, None], self.xy_km[busy]) <= radius_km
        return self.xy_km[busy[np.argmax(inside @ self.counts[busy, kind])]]


def _log_count(counts: np.ndarray) -> np.ndarray:
    return np.log(counts + 0.5).astype(np.float32)


def cells_of(xy_km: np.ndarray, cell_km: float) -> np.ndarray:
    """Each point's square of a grid. The squares that hold a point are numbered from 0."""
    column, row = np.floor(xy_km / cell_km).astype(np.int64).T
    return np.unique((column << 32) + row, return_inverse=True)[1]


def _counted(history: Trips) -> Arrays:
    roads = history.roads
    others = history[~np.isin(history.vehicle, training_vehicles(history))]
    tracks = list(others.with_tracks().tracks.values())
    tracks = [tracks[i] for i in stream(0, "sites").permutation(len(tracks))]
    enough = np.searchsorted(np.cumsum([len(track) for track in tracks]), MOST_FIXES) + 1
    events = events_of(tracks[:enough], roads.centre)

    away_km, site = roads.tree.query(events["xy_km"])
    off_road = away_km > OFF_ROAD_KM
    off_road_km = events["xy_km"][off_road]
    cell = cells_of(off_road_km, OFF_ROAD_KM)
    site[off_road] = roads.n_nodes + cell
    means_km = np.transpose([np.bincount(cell, axis) / np.bincount(cell) for axis in off_road_km.T])

    n_sites = roads.n_nodes + len(means_km)
    once_a_vehicle = np.unique(events["vehicle"] * n_sites + site) % n_sites
    columns = [site[events["kind"] == kind] for kind in KINDS]
    columns += [once_a_vehicle, others.node, np.arange(n_sites)]
    counts = np.transpose([np.bincount(column, minlength=n_sites) for column in columns])
    return {"xy_km": np.r_[roads.xy_km, means_km], "counts": counts}


def by_road_km(
    history: Trips, ends: np.ndarray, others: np.ndarray, limit_km: float, *, back: bool
) -> np.ndarray:
    """The drive from each node of `ends` to its row of `others`, or with `back`, from those to it.

    A longer drive than `limit_km` counts as that long.
    """
    roads = history.roads

    def graph() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix = roads.matrix(roads.length_m / 1000)
        matrix = matrix.T.tocsr() if back else matrix
        return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data

    edges = history.models.get(f"road graph {back}", graph)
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
    found, searched = np.empty(others.shape, np.float32), -1
    for row in np.argsort(ends):  # Rows with the same end share one search.
        if ends[row] != searched:
            searched = ends[row]
            dijkstra(indptr, head, km, ends[row : row + 1], limit_km, NO_GOAL, work)
        for column in range(others.shape[1]):
            found[row, column] = min(work.cost[others[row, column]], limit_km)
    return found
