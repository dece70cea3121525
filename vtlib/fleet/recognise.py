"""Recognise `probe` or `departures` from a released file, as a recipient who knows them would.

Each has attacks of its own, without which its file would seem more private than it is. Only
history's rows and fixes are looked at.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from vtlib.core.roads.geo import haversine_km, to_plane_km
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.stops import stops_of
from vtlib.core.traces.tracks import nearest_in_time
from vtlib.core.traces.trips import Trips
from vtlib.defences.departures import Departures
from vtlib.defences.probe import AROUND_STAY_S, FEWEST_USERS, Probe, road_users_of
from vtlib.defences.public_cells import cells_of

MOST_VEHICLES = 40
SAME_POINT_KM = 0.003  # `protect` rounds to about a metre.
KM_A_SECOND = 1e-6  # Of two fixes at one point, this picks the one nearer in time.
FEWEST_CELL_NODES = 6
STRAY_SHARE = 0.02  # Of rows, that may break a rule since cleaning sees the fixes a little apart.
LEAST_SHIFT_S = 30.0
FULL_PIECE = 0.8  # Of the longest. Many pieces are this long, and few trips.


def recognised(history: Trips, sent: dict[str, Batch]) -> Probe | Departures | None:
    """The fitted release that sends such rows for these vehicles of history, if either does."""
    sent = dict(list(sent.items())[:MOST_VEHICLES])
    release = (_departures(history, sent) or _probe(history, sent)) if sent else None
    return release and release.fit(history)


def with_sources(release: Probe | Departures, rows: Batch, track: np.ndarray) -> Batch:
    """The rows that can be traced to a fix of their vehicle's `track`, with that as `source`."""
    if isinstance(release, Probe):
        return _at_their_fixes(rows, track)
    own = release.begin(0)(Batch.of_track(track), np.inf)
    if not len(own):
        return own
    own = own[np.argsort(own.time_s)]
    nearest = nearest_in_time(own.time_s, rows.time_s)
    is_traced = np.abs(own.time_s[nearest] - rows.time_s) <= release.slot_s
    return replace(rows, source=own.source[nearest])[is_traced]


def _cell_sizes(history: Trips) -> Iterator[int]:
    """A `cell_nodes` for each level of the public cells, from the largest cells down."""
    size = 0.75 * len(cells_of(history, history.roads.n_nodes).junctions_km) / 2
    while size >= FEWEST_CELL_NODES:
        yield int(size)
        size /= 2


def _departures(history: Trips, sent: dict[str, Batch]) -> Departures | None:
    """Its rows lie at the middles of cells."""
    time_s, lat, lon = np.hstack([[rows.time_s, rows.lat, rows.lon] for rows in sent.values()])
    for cell_nodes in _cell_sizes(history):
        cells = cells_of(history, cell_nodes)
        off_km = haversine_km(lat, lon, *cells.middles[cells.of(lat, lon)].T)
        if np.median(off_km) <= SAME_POINT_KM:
            slot_s = np.gcd.reduce(np.round(time_s).astype(np.int64))
            return Departures(cell_nodes=cell_nodes, slot_s=float(slot_s))
    return None


def _probe(history: Trips, sent: dict[str, Batch]) -> Probe | None:
    """Its rows are true fixes in pieces of a set length, at other times or away from stays."""
    tracks = history.with_tracks().tracks
    traced = {name: _at_their_fixes(rows, tracks[name]) for name, rows in sent.items()}
    if sum(map(len, traced.values())) < sum(map(len, sent.values())) / 2:
        return None
    pieces = (pd.Series(rows.time_s).groupby(rows.pseudonym_codes()) for rows in sent.values())
    lasted_s = np.concatenate([times_s.max() - times_s.min() for times_s in pieces])
    if not 0 < FULL_PIECE * lasted_s.max() <= np.quantile(lasted_s, 0.9) <= AROUND_STAY_S:
        return None

    late_s = np.hstack([r.time_s - tracks[name]["time_s"][r.source] for name, r in traced.items()])
    shift_s = np.quantile(np.abs(late_s - np.median(late_s)), 1 - STRAY_SHARE)
    hidden = (size for size in _cell_sizes(history) if _hides_stays(history, size, traced))
    cell_nodes = next(hidden, None)
    if cell_nodes is None and shift_s < LEAST_SHIFT_S:
        return None

    roads = history.roads
    xy_km = np.vstack([to_plane_km(roads.centre, rows.lat, rows.lon) for rows in sent.values()])
    users = int(np.quantile(road_users_of(history)[roads.snap(xy_km)], STRAY_SHARE))
    return Probe(
        piece_s=float(lasted_s.max()),
        shift_s=float(shift_s),
        min_vehicles=users if users >= FEWEST_USERS else 0,
        cell_nodes=cell_nodes or FEWEST_CELL_NODES,
    )


def _hides_stays(history: Trips, cell_nodes: int, traced: dict[str, Batch]) -> bool:
    """Whether next to no row comes from the cell of the stay just before it, or just after."""
    cells, tracks, is_near = cells_of(history, cell_nodes), history.with_tracks().tracks, []
    for name, rows in traced.items():
        stops, true_s = stops_of(tracks[name]), tracks[name]["time_s"][rows.source]
        if not len(stops):
            continue
        after = stops["start_s"].searchsorted(true_s)
        stays = stops.take([after - 1, after], mode="clip")
        apart_s = np.maximum(stays["start_s"] - true_s, true_s - stays["end_s"])
        cell = cells.of(stays["lat"].ravel(), stays["lon"].ravel()).reshape(stays.shape)
        is_near += [((cell == cells.of(rows.lat, rows.lon)) & (apart_s < AROUND_STAY_S)).any(0)]
    return bool(is_near) and bool(np.concatenate(is_near).mean() <= STRAY_SHARE)


def _at_their_fixes(rows: Batch, track: np.ndarray) -> Batch:
    """The rows that lie at a fix of the track, with that as `source`."""
    centre = track["lat"][0], track["lon"][0]

    def points(lat: np.ndarray, lon: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        return np.c_[to_plane_km(centre, lat, lon), KM_A_SECOND * time_s]

    fixes = KDTree(points(track["lat"], track["lon"], track["time_s"]))
    off_km, source = fixes.query(points(rows.lat, rows.lon, rows.time_s))
    return replace(rows, source=source)[off_km <= SAME_POINT_KM]
