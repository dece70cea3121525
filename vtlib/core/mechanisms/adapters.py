"""Between a sender's batches and the other ways to write a mechanism: nodes, trips and tables."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.sender import Sender
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.tracks import nearest_in_time
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

Reporter = Callable[[int], int]  # From each true node of a trip, in turn, to its report.


def node_by_node(sender: Sender, history: Trips) -> Reporter:
    """A sender as a function of nodes, one a slot. In a silent slot it repeats the last report."""
    roads, clock_s = history.roads, itertools.count(0.0, history.interval_s)
    zero, last = np.zeros(1, int), 0

    def reporter(node: int) -> int:
        nonlocal last
        nodes = np.array([range(roads.n_nodes)[node]], np.int32)
        fix = Batch(np.array([next(clock_s)]), roads.lat[nodes], roads.lon[nodes], zero, zero)
        fix.node, fix.snapped = nodes, True
        if len(sent := sender(fix)):
            reported = roads.nearest(sent.lat, sent.lon) if sent.node is None else sent.node
            last = int(reported[0])
        return last

    return reporter


def by_send_batch(mechanism: Any, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
    """Send a batch through a user's `send_batch`, and check what that gives."""
    sent = mechanism.send_batch(fixes, memory, rng)
    if not isinstance(sent, Batch) or not np.shape(sent.lat) == np.shape(sent.lon) == (len(sent),):
        raise InputError(
            f"{mechanism.name}.send_batch must return fixes.at(lat, lon) with arrays as long as "
            "fixes, fixes.at_nodes(self.roads, nodes), or fixes[kept]."
        )
    _check_degrees(mechanism.name, sent.lat, sent.lon)
    return sent


def _check_degrees(name: str, lat: np.ndarray, lon: np.ndarray) -> None:
    if not ((np.abs(lat) <= 90) & (np.abs(lon) <= 360)).all():
        raise InputError(f"{name} returned impossible coordinates. Return degrees, and check lat.")


def by_start(mechanism: Any, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
    """Send a batch through a user's `report` or `start`, which begins afresh with each trip."""
    reports = []
    for node, step in zip(fixes.nodes.tolist(), fixes.steps(memory).tolist(), strict=True):
        if not step or "_reporter" not in memory:
            memory["_reporter"] = mechanism.start(rng)
        reports.append(memory["_reporter"](node))
    nodes, n_nodes = np.array(reports), mechanism.roads.n_nodes
    whole = nodes.shape == fixes.nodes.shape and nodes.dtype.kind in "iu"
    if not whole or ((nodes < 0) | (nodes >= n_nodes)).any():
        raise InputError(
            f"{mechanism.name} must report a node from 0 to {n_nodes - 1}, as a whole number. "
            "RoadNetwork.nearest turns coordinates into nodes."
        )
    return fixes.at_nodes(mechanism.roads, nodes.astype(np.int32))


def by_obfuscate(mechanism: Any, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
    """Send a batch through a user's `obfuscate`."""
    trips = fixes.to_trips(mechanism.roads, mechanism.history.interval_s)
    reports = checked_reports(mechanism.name, mechanism.obfuscate(trips, rng), trips)
    on_nodes = reports.placed_km is None
    sent = fixes.at_nodes(reports.roads, reports.node) if on_nodes else fixes.at(*reports.lat_lon)
    return sent[reports.sent]


def checked_reports(name: str, reports: Any, trips: Trips) -> Trips:
    """What `obfuscate` returned, if it is slot for slot with the trips that it was given."""
    if not isinstance(reports, Trips) or reports.n_slots != trips.n_slots:
        raise InputError(f"{name}.obfuscate must return trips.with_nodes(nodes).")
    return reports


def by_send(mechanism: Any, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
    """Send a batch through a user's `send`. What that leaves out comes from the nearest fix."""
    rows = _checked_rows(mechanism.name, mechanism.send(fixes.to_frame(), rng))
    if not len(rows):
        return fixes[np.zeros(0, int)]
    sent = Batch.of_frame(rows)
    nearest = fixes[nearest_in_time(fixes.time_s, sent.time_s)]
    sent.source = nearest.source
    if "trip" not in rows:
        sent.trip = nearest.trip
    if "pseudonym" not in rows:
        sent.piece = nearest.piece
    return sent


def _checked_rows(name: str, rows: Any) -> pd.DataFrame:
    """The table that a user's code sent, in order of time."""
    if not isinstance(rows, pd.DataFrame) or {"time", "lat", "lon"} - set(rows):
        found = f"the columns {list(rows)}" if isinstance(rows, pd.DataFrame) else repr(type(rows))
        raise InputError(
            f"{name} must return a DataFrame with time, lat and lon, not {found}. "
            "To send nothing, return fixes[:0]."
        )
    if not len(rows):
        return rows
    numeric = all(pd.api.types.is_numeric_dtype(rows[axis]) for axis in ("lat", "lon"))
    if not numeric or not pd.api.types.is_datetime64_any_dtype(rows["time"]):
        raise InputError(f"{name} must return times as datetimes, and lat and lon as numbers.")
    rows = rows.dropna(subset=["time", "lat", "lon"])  # A blanked row is a silence.
    _check_degrees(name, rows["lat"].to_numpy(float), rows["lon"].to_numpy(float))
    rows = rows.assign(time=pd.to_datetime(rows["time"], utc=True, cache=False))
    return rows.sort_values("time", kind="stable")


def table_through(sender: Sender, fixes: pd.DataFrame) -> pd.DataFrame:
    """The rows of a table that a sender keeps, with what it changed in them."""
    given = Batch.of_frame(fixes)
    sent = sender(given, until_s=np.inf)
    made = sent.to_frame().drop(columns="trip")
    if np.array_equal(sent.time_s, given.time_s[sent.source]):
        made = made.drop(columns="time")
    return fixes.iloc[sent.source].assign(**{name: made[name].array for name in made})
