"""A batch: some fixes of one vehicle, as they pass from one link of a mechanism to the next."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import offsets_of
from vtlib.core.roads.geo import move, to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.traces.tracks import PARKED, seconds_of, times_of
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

Memory = dict[str, Any]  # What a link keeps of one vehicle, from one batch to the next.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Odd and large, so that distinct pairs keep distinct codes.


@dataclass(slots=True, eq=False)
class Batch:
    """One or more fixes in order of time. A file is one batch, and a stream is batches of one.

    Index it with a mask to keep some rows. Methods return a new batch, and leave this one alone.

    Attributes
    ----------
    time_s, lat, lon : (n,) float arrays
        Seconds since 1970, and degrees.
    trip : (n,) int array
        The number of each fix's trip, or -1 while the vehicle is parked.
    source : (n,) int array
        The row of the first batch that each row was made from.
    piece : (n,) uint64 array, or None
        Rows of different pieces go under different pseudonyms. With None, all share one.
    node : (n,) int array, or None
        The node that stands for each fix. A mechanism on nodes is always given it.
    snapped : bool
        Whether the positions are those of the nodes themselves.
    slots : Trips, or None
        Set when the rows are slots of these whole, separate trips, as in the paper's experiments.
    """

    time_s: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    trip: np.ndarray
    source: np.ndarray
    piece: np.ndarray | None = None
    node: np.ndarray | None = None
    snapped: bool = False
    slots: Trips | None = None

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: np.ndarray) -> "Batch":
        return Batch(
            self.time_s[rows],
            self.lat[rows],
            self.lon[rows],
            self.trip[rows],
            self.source[rows],
            None if self.piece is None else self.piece[rows],
            None if self.node is None else self.node[rows],
            self.snapped,
            self.slots,
        )

    @property
    def nodes(self) -> np.ndarray:
        """`node`, for a mechanism that works on nodes."""
        if self.node is None:
            raise InputError("These fixes have no nodes. Subclass vt.Mechanism to be given them.")
        return self.node

    def at(self, lat: np.ndarray, lon: np.ndarray) -> "Batch":
        """The same rows at other coordinates."""
        return Batch(self.time_s, lat, lon, self.trip, self.source, self.piece, slots=self.slots)

    def moved(self, east_km: np.ndarray, north_km: np.ndarray) -> "Batch":
        """The same rows, shifted by so many kilometres."""
        bearing_rad, distance_km = np.arctan2(east_km, north_km), np.hypot(east_km, north_km)
        return self.at(*move(self.lat, self.lon, bearing_rad, distance_km))

    def at_times(self, time_s: np.ndarray) -> "Batch":
        """The same rows with other stamps, which must keep their order."""
        place = self.node, self.snapped
        return Batch(time_s, self.lat, self.lon, self.trip, self.source, self.piece, *place)

    def at_nodes(self, roads: RoadNetwork, node: np.ndarray) -> "Batch":
        """The same rows at these nodes."""
        moved = self.at(roads.lat[node], roads.lon[node])
        moved.node, moved.snapped = node, True
        return moved

    def renamed(self, number: np.ndarray) -> "Batch":
        """The same rows with a pseudonym for each number. What was set apart before stays apart."""
        piece = number.astype(np.int64).astype(np.uint64)
        return replace(self, piece=piece if self.piece is None else self.piece * _MIXER + piece)

    def followed_by(self, later: "Batch") -> "Batch":
        """These rows and then those. Either both have pseudonyms, or neither has."""
        if not len(self) or not len(later):
            return later if len(later) else self
        names = ["time_s", "lat", "lon", "trip", "source"] + ["piece"] * (self.piece is not None)
        return Batch(*(np.r_[getattr(self, name), getattr(later, name)] for name in names))

    def steps(self, memory: Memory) -> np.ndarray:
        """Each row's position in its trip, from 0. It counts on from the batches before."""
        rows = np.arange(len(self))
        starts = np.empty(len(self), bool)
        starts[0] = self.trip[0] != memory.get("trip")
        starts[1:] = self.trip[1:] != self.trip[:-1]
        first_row = np.maximum.accumulate(np.where(starts, rows, -memory.get("n_steps", 0)))
        step = rows - first_row
        memory["trip"], memory["n_steps"] = self.trip[-1], step[-1] + 1
        return step

    @classmethod
    def empty(cls) -> "Batch":
        """No rows."""
        return cls(np.empty(0), np.empty(0), np.empty(0), np.empty(0, int), np.empty(0, int))

    @classmethod
    def of_track(cls, track: np.ndarray) -> "Batch":
        """A vehicle's whole track."""
        columns = (np.ascontiguousarray(track[name]) for name in ("time_s", "lat", "lon", "trip"))
        time_s, lat, lon, trip = columns
        return cls(np.round(time_s, 3), lat, lon, trip, np.arange(len(track)))

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "Batch":
        """From `time`, `lat` and `lon`, with `trip` and `pseudonym` if they are there."""
        lat, lon = frame["lat"].to_numpy(float), frame["lon"].to_numpy(float)
        trip = frame["trip"].fillna(PARKED).to_numpy() if "trip" in frame else np.zeros(len(frame))
        batch = cls(seconds_of(frame["time"]), lat, lon, trip, np.arange(len(frame)))
        if "pseudonym" in frame:
            return batch.renamed(pd.factorize(frame["pseudonym"])[0])
        return batch

    def to_frame(self) -> pd.DataFrame:
        """The table that a user's function of fixes is given."""
        columns = {"time": times_of(self.time_s), "lat": self.lat, "lon": self.lon}
        columns["trip"] = self.trip
        if self.piece is not None:
            columns["pseudonym"] = self.pseudonym_codes()
        return pd.DataFrame(columns)

    def pseudonym_codes(self) -> np.ndarray:
        """Each row's pseudonym, numbered from 0 in order of first use."""
        return np.zeros(len(self), int) if self.piece is None else pd.factorize(self.piece)[0]

    @classmethod
    def of_slots(cls, trips: Trips) -> "Batch":
        """The slots of matched trips. Of reports, only the slots in which one was sent."""
        every_slot = cls(
            trips.time_s,
            *trips.lat_lon,
            trips.owner,
            np.arange(trips.n_slots),
            node=trips.node,
            snapped=trips.placed_km is None,
            slots=trips,
        )
        return every_slot if trips.sent_mask is None else every_slot[trips.sent | (trips.step == 0)]

    def to_slots(self) -> Trips:
        """The inverse of `of_slots`. A slot whose row was withheld repeats the report before it."""
        assert self.slots is not None
        sent = np.zeros(self.slots.n_slots, bool)
        sent[self.source] = True
        reports = self[np.maximum(np.cumsum(sent) - 1, 0)]._placed_on(self.slots)
        return reports if sent.all() else replace(reports, sent_mask=sent)

    def to_trips(self, roads: RoadNetwork, interval_s: float) -> Trips:
        """The rows as trips with a slot for each, however far apart in time they are."""
        if self.slots is not None and len(self) == self.slots.n_slots:
            return self._placed_on(self.slots)
        first = np.flatnonzero(self.steps({}) == 0)
        offsets = offsets_of(np.diff(first, append=len(self)))
        blank = np.split(np.zeros(len(self), int), offsets[1:-1])
        return self._placed_on(Trips.from_nodes(roads, blank, interval_s=interval_s))

    def _placed_on(self, trips: Trips) -> Trips:
        if self.snapped:
            return trips.with_nodes(self.nodes)
        placed = trips.with_positions(to_plane_km(trips.roads.centre, self.lat, self.lon))
        return placed if self.node is None else replace(placed, node=self.node.astype(np.int32))
