"""Trips on a road network, with one node for each time slot.

A *trip* is one drive between two stops. A *slot* is one tick of a clock, by default every 20 s, at
which the vehicle is at some *node* of the roads. A mechanism's reports and an attack's estimates
are `Trips` too, slot for slot like the truth, so that any two can be compared.
"""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from vtlib.algorithms.ragged import groups, offsets_of, owners, take_rows
from vtlib.core.cache import digest
from vtlib.core.models.models import Models
from vtlib.core.roads.geo import from_plane_km, haversine_km, to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.subdivide import roads_from_arrays, roads_to_arrays
from vtlib.core.store import Arrays, load_arrays, pack, save_arrays, unpack
from vtlib.core.traces.splitting import VALIDATION_PREFIX, history_and_targets, validation_mask
from vtlib.core.traces.stops import stops_frame
from vtlib.core.traces.tracks import Tracks, new_track, tracks_from_arrays, tracks_to_arrays
from vtlib.errors import InputError

if TYPE_CHECKING:
    import geopandas as gpd

MIN_SLOTS = 5  # Anything shorter is not worth calling a trip.
_COLUMNS = ("offsets", "node", "start_s", "vehicle", "trip", "fix_gap_s")  # The arrays, and
_OPTIONAL = ("placed_km", "sent_mask")  # those that may be None.
_KIND = "set of trips"


@dataclass(frozen=True, eq=False, repr=False)
class Trips:
    """An immutable set of trips, with all their slots laid end to end in flat arrays.

    Make one with `vt.match` or `from_nodes`. It acts as a sequence of trips: `len(trips)` counts
    them, and `trips[0]`, `trips[:10]` and `trips[trips.lengths > 40]` are `Trips` again.

    Attributes
    ----------
    roads : RoadNetwork
        The network whose nodes these are.
    offsets : (trips + 1,) int array
        Trip i has the slots from `offsets[i]` up to `offsets[i + 1]`.
    node : (slots,) int array
        The node at each slot.
    start_s : (trips,) float array
        The time of each trip's first slot, in seconds since 1970, UTC.
    vehicle : (trips,) str array
        Whose each trip is. In reports, a pseudonym.
    trip : (trips,) int array
        Each trip's number, which stays with it through any selection.
    fix_gap_s : (slots,) uint8 array
        Whole seconds from each slot to the nearest real GPS fix, up to 255.
    interval_s : float
        The time from one slot to the next.
    dropped : dict
        What was left out on the way from the raw fixes, counted by cause.
    simulated : bool
        Whether the fleet or its roads are made up.
    placed_km : (slots, 2) float array or None
        Each slot's position in the plane of `roads.xy_km`, if that is not the node's own.
    sent_mask : (slots,) bool array or None
        In reports, the slots that hold one, if not all do. Read it as `sent`.
    tracks : dict of arrays
        All the real fixes of these vehicles, parked ones included, if they were kept. In reports
        on coordinates, all the rows under these pseudonyms.
    notes : tuple of str
        What a reader of results should know of the input.
    fragments : bool
        Whether these are stretches cut out of trips, whose starts and ends mean nothing.

    Examples
    --------
    >>> trips = Trips.from_nodes(roads, [[0, 1, 2], [5, 4]])
    >>> trips.node, trips.offsets
    (array([0, 1, 2, 5, 4], dtype=int32), array([0, 3, 5]))
    >>> trips.owner, trips.step
    (array([0, 0, 0, 1, 1], dtype=int32), array([0, 1, 2, 0, 1]))
    """

    roads: RoadNetwork
    offsets: np.ndarray
    node: np.ndarray
    start_s: np.ndarray
    vehicle: np.ndarray
    trip: np.ndarray
    fix_gap_s: np.ndarray
    interval_s: float
    dropped: dict[str, int] = field(default_factory=dict)
    simulated: bool = False
    placed_km: np.ndarray | None = None
    sent_mask: np.ndarray | None = None
    tracks: Tracks = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    fragments: bool = False

    @classmethod
    def from_nodes(
        cls,
        roads: RoadNetwork,
        nodes: list[Any],
        *,
        vehicles: ArrayLike | None = None,
        interval_s: float = 20.0,
    ) -> "Trips":
        """Made-up trips, which all start at time 0.

        Parameters
        ----------
        roads : RoadNetwork
            The network whose nodes these are.
        nodes : list of int arrays
            Each trip's nodes, one a slot.
        vehicles : (trips,) array, optional
            Whose each trip is. By default each has a vehicle of its own.
        interval_s : float
            The time from one slot to the next.
        """
        flat = np.concatenate([np.empty(0, np.int32), *nodes]).astype(np.int32)
        if not all(map(len, nodes)) or ((flat < 0) | (flat >= roads.n_nodes)).any():
            raise InputError(f"Each trip needs one or more nodes from 0 to {roads.n_nodes - 1}.")
        number = np.arange(len(nodes))
        return cls(
            roads=roads,
            offsets=offsets_of([len(trip) for trip in nodes]),
            node=flat,
            start_s=np.zeros(len(nodes)),
            vehicle=np.asarray(number if vehicles is None else vehicles, str),
            trip=number,
            fix_gap_s=np.zeros(len(flat), np.uint8),
            interval_s=float(interval_s),
            simulated=roads.simulated,
        )

    def __len__(self) -> int:
        return len(self.trip)

    def __iter__(self) -> Iterator["Trips"]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, which: Any) -> "Trips":
        """The trips at a position, a slice, a list of positions or a mask."""
        rows = np.atleast_1d(np.arange(len(self))[which])
        return self._rebuilt(rows, *take_rows(self.offsets, rows))

    def _rebuilt(self, rows: np.ndarray, offsets: np.ndarray, slots: np.ndarray) -> "Trips":
        """New trips that take their labels from the trips `rows`, and their nodes from `slots`."""
        names = np.unique(self.vehicle[rows]).tolist() if self.tracks else []
        return replace(
            self,
            placed_km=None if self.placed_km is None else self.placed_km[slots],
            sent_mask=None if self.sent_mask is None else self.sent_mask[slots],
            tracks={name: self.tracks[name] for name in names if name in self.tracks},
            offsets=offsets,
            node=self.node[slots],
            fix_gap_s=self.fix_gap_s[slots],
            start_s=self.start_s[rows],
            vehicle=self.vehicle[rows],
            trip=self.trip[rows],
        )

    @property
    def n_slots(self) -> int:
        return len(self.node)

    @property
    def n_vehicles(self) -> int:
        return len(np.unique(self.vehicle))

    @property
    def lengths(self) -> np.ndarray:
        """Each trip's number of slots."""
        return np.diff(self.offsets)

    @property
    def owner(self) -> np.ndarray:
        """Each slot's trip, as its position in this set."""
        return owners(self.offsets)

    @property
    def step(self) -> np.ndarray:
        """Each slot's position in its trip."""
        return np.arange(self.n_slots) - np.repeat(self.offsets[:-1], self.lengths)

    @property
    def time_s(self) -> np.ndarray:
        """Each slot's time, in seconds since 1970, UTC."""
        return np.repeat(self.start_s, self.lengths) + self.step * self.interval_s

    @property
    def near_fix(self) -> np.ndarray:
        """Which slots are the nearest to some real fix. The others are interpolated."""
        return self.fix_gap_s < max(self.interval_s / 2, 0.5)

    @property
    def sent(self) -> np.ndarray:
        """Of reports: the slots in which one was sent. The others repeat one."""
        return np.ones(self.n_slots, bool) if self.sent_mask is None else self.sent_mask

    @property
    def xy_km(self) -> np.ndarray:
        """Each slot's position in the plane of `roads.xy_km`, as (slots, 2)."""
        return self.roads.xy_km[self.node] if self.placed_km is None else self.placed_km

    @property
    def lat_lon(self) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's latitude and longitude, in degrees."""
        if self.placed_km is None:
            return self.roads.lat[self.node], self.roads.lon[self.node]
        return from_plane_km(self.roads.centre, self.placed_km)

    @property
    def stops(self) -> pd.DataFrame:
        """These vehicles' stops of three minutes or more. Empty if the real fixes were not kept."""
        return stops_frame(self.tracks)

    def distance_km(self, other: "Trips") -> np.ndarray:
        """The distance on the ground, slot for slot."""
        return haversine_km(*self.lat_lon, *other.lat_lon)

    def slots_by_vehicle(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each vehicle's name, with the positions of its slots."""
        names, code = np.unique(self.vehicle, return_inverse=True)
        return ((str(names[i]), slots) for i, slots in groups(code[self.owner]))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the trips and their roads. Whatever is cached of them is kept under it."""
        columns = (getattr(self, name) for name in (*_COLUMNS, *_OPTIONAL))
        scene = self.roads.fingerprint, self.interval_s, self.simulated, list(self.tracks)
        marks = ["fragments"] if self.fragments else []
        return digest(*scene, *columns, *self.tracks.values(), *marks)

    @cached_property
    def models(self) -> Models:
        """What has been learned from these trips so far."""
        return Models(self.fingerprint)

    def with_nodes(self, node: ArrayLike) -> "Trips":
        """The same vehicles and times at other nodes, with nothing else of the truth.

        A mechanism returns its reports this way, and an attack its estimates.

        Parameters
        ----------
        node : (slots,) int array
            The new node of each slot.
        """
        nodes = np.asarray(node)
        fits = nodes.shape == self.node.shape and nodes.dtype.kind in "iu"
        if not fits or ((nodes < 0) | (nodes >= self.roads.n_nodes)).any():
            raise InputError(
                f"Expected {self.n_slots} whole node numbers from 0 to {self.roads.n_nodes - 1}, "
                "one a slot. RoadNetwork.nearest turns coordinates into nodes."
            )
        return replace(
            self,
            node=nodes.astype(np.int32),
            fix_gap_s=np.zeros(self.n_slots, np.uint8),
            dropped={},
            notes=(),
            placed_km=None,
            sent_mask=None,
            tracks={},
        )

    def with_positions(self, xy_km: ArrayLike) -> "Trips":
        """As `with_nodes`, at points in the plane of `roads.xy_km`. `node` is the nearest."""
        points = np.asarray(xy_km, float)
        if points.shape != (self.n_slots, 2) or not np.isfinite(points).all():
            raise InputError(
                f"Expected {self.n_slots} finite pairs of km east and north, one a slot."
            )
        return replace(self.with_nodes(self.roads.snap(points)), placed_km=points)

    def with_tracks(self) -> "Trips":
        """These trips. Where their real fixes were not kept, their slots stand in for them."""
        if self.tracks or not len(self):
            return self
        slots = new_track(self.time_s, *self.lat_lon, self.owner)
        tracks = {}
        for vehicle, own in self.slots_by_vehicle():
            track = slots[own[np.argsort(slots["time_s"][own], kind="stable")]]
            if not np.diff(track["time_s"]).all():  # Made-up trips can share their times.
                return replace(self, vehicle=np.arange(len(self)).astype(str)).with_tracks()
            track["trip"] = pd.factorize(track["trip"])[0]
            tracks[vehicle] = track
        return replace(self, tracks=tracks)

    def sample(self, n_slots: int, rng: np.random.Generator) -> "Trips":
        """Random trips, none twice, until they hold `n_slots` slots or run out."""
        order = rng.permutation(len(self))
        n_trips = np.searchsorted(np.cumsum(self.lengths[order]), n_slots) + 1
        return self[order[:n_trips]]

    def split(
        self, n_targets: int = 100, *, seed: int | None = None, min_vehicles: int = 0
    ) -> tuple["Trips", "Trips"]:
        """Split by vehicle into history, to learn from, and targets, to attack.

        An eighth of the vehicles are held out, up to 50, and more if they have too few trips. They
        never take more than a third of all trips, unless one vehicle alone does.

        Parameters
        ----------
        n_targets : int
            The most target trips to take from the vehicles that are held out.
        seed : int, optional
            Makes the split repeat.
        min_vehicles : int
            Hold out this many vehicles if that gives fewer, still within a third of the trips.

        Returns
        -------
        history, targets : Trips
            No vehicle is in both.
        """
        history, targets = history_and_targets(self.vehicle, n_targets, seed, min_vehicles)
        return self[history], self[targets]

    @cached_property
    def parts(self) -> tuple["Trips", "Trips"]:
        """History as a training set, and a validation set of other vehicles to tune on."""
        if self.fragments:  # They were split before they were cut.
            held = np.char.startswith(self.vehicle, VALIDATION_PREFIX)
        else:
            held = validation_mask(self.vehicle)
        return self[~held], self[held]

    def stretches(self, keep: np.ndarray, min_slots: int = MIN_SLOTS) -> "Trips":
        """Each run of `min_slots` or more of the slots marked in `keep`, as a trip of its own."""
        continues = np.r_[False, keep[1:] & keep[:-1], False]
        continues[self.offsets] = False
        first = np.flatnonzero(keep & ~continues[:-1])
        last = np.flatnonzero(keep & ~continues[1:])
        lengths = last + 1 - first
        first, lengths = first[lengths >= min_slots], lengths[lengths >= min_slots]

        offsets = offsets_of(lengths)
        slots = np.repeat(first - offsets[:-1], lengths) + np.arange(offsets[-1])
        rows = np.searchsorted(self.offsets, first, side="right") - 1
        start_s = self.start_s[rows] + (first - self.offsets[rows]) * self.interval_s
        kept = self._rebuilt(rows, offsets, slots)
        return replace(kept, start_s=start_s, trip=np.arange(len(rows)))

    def crop(self, lat: float, lon: float, radius_km: float) -> "Trips":
        """The stretches of these trips inside a disc, on the network cropped to it."""
        roads = self.roads.crop(lat, lon, radius_km)
        new_number = pd.Index(roads.ids).get_indexer(self.roads.ids).astype(np.int32)
        inside = new_number[self.node] >= 0
        kept, n_inside = self.stretches(inside), int(inside.sum())
        dropped = Counter(self.dropped)
        dropped["slots outside the disc"] += self.n_slots - n_inside
        dropped["slots in stretches of the disc too short for a trip"] += n_inside - kept.n_slots
        return replace(
            kept,
            roads=roads,
            node=new_number[kept.node],
            placed_km=None if kept.placed_km is None else to_plane_km(roads.centre, *kept.lat_lon),
            dropped=dict(+dropped),
        )

    def to_frame(self) -> pd.DataFrame:
        """One row a slot, with its `vehicle`, `trip`, `time`, `node`, `lat` and `lon`."""
        lat, lon = self.lat_lon
        return pd.DataFrame(
            {
                "vehicle": self.vehicle[self.owner],
                "trip": self.trip[self.owner],
                "time": pd.to_datetime(np.round(self.time_s * 1000), unit="ms", utc=True),
                "node": self.node,
                "lat": lat,
                "lon": lon,
            }
        )

    def to_geodataframe(self) -> "gpd.GeoDataFrame":
        """`to_frame` with a point for each slot."""
        import geopandas as gpd

        frame = self.to_frame()
        return gpd.GeoDataFrame(frame, geometry=gpd.points_from_xy(frame.lon, frame.lat), crs=4326)

    def to_arrays(self) -> Arrays:
        """Everything but the roads, as named arrays."""
        notes = pack([self.roads.fingerprint, self.interval_s, self.dropped, self.simulated])
        names = [name for name in (*_COLUMNS, *_OPTIONAL) if getattr(self, name) is not None]
        arrays = {name: getattr(self, name) for name in names} | {"notes": notes}
        if self.notes:
            arrays["input_notes"] = pack(self.notes)
        if self.fragments:
            arrays["fragments"] = np.array(True)
        return arrays | (tracks_to_arrays(self.tracks) if self.tracks else {})

    @classmethod
    def from_arrays(cls, arrays: Arrays, roads: RoadNetwork) -> "Trips":
        """The inverse of `to_arrays`, given the same roads."""
        fingerprint, interval_s, dropped, simulated = unpack(arrays["notes"])
        if fingerprint != roads.fingerprint:
            raise InputError("These trips were saved on other roads. Give the same network.")
        columns: dict[str, Any] = {n: arrays[n] for n in (*_COLUMNS, *_OPTIONAL) if n in arrays}
        if "input_notes" in arrays:
            columns["notes"] = tuple(unpack(arrays["input_notes"]))
        columns["fragments"] = "fragments" in arrays
        if "tracks" in arrays:
            columns["tracks"] = tracks_from_arrays(arrays)
        return cls(roads, **columns, interval_s=interval_s, dropped=dropped, simulated=simulated)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz file, with mode 600. It holds the real fixes too, if they were kept."""
        own_roads = {} if self.placed_km is None else roads_to_arrays(self.roads)
        save_arrays(path, _KIND, self.to_arrays() | own_roads)

    @classmethod
    def load(cls, path: str | os.PathLike[str], roads: RoadNetwork) -> "Trips":
        """Read what `save` wrote, given the roads that the trips were matched to."""
        arrays = load_arrays(path, _KIND)
        return cls.from_arrays(arrays, roads_from_arrays(arrays, roads))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_arrays, (self.to_arrays(), self.roads)

    def __repr__(self) -> str:
        return (
            f"<Trips{' (simulated)' * self.simulated}: {len(self):,} by {self.n_vehicles:,} "
            f"vehicles, {self.n_slots:,} slots of {self.interval_s:g} s>"
        )


def join(first: Trips, second: Trips) -> Trips:
    """Two sets of trips on the same roads, one after the other."""
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(first, name), getattr(second, name)])
        for name in _COLUMNS
        if name != "offsets"
    }
    placed = first.placed_km is not None or second.placed_km is not None
    sent = np.r_[first.sent, second.sent]
    return replace(
        first,
        offsets=offsets_of(np.r_[first.lengths, second.lengths]),
        placed_km=np.r_[first.xy_km, second.xy_km] if placed else None,
        sent_mask=None if sent.all() else sent,
        tracks=first.tracks | second.tracks if first.tracks and second.tracks else {},
        **columns,
    )
