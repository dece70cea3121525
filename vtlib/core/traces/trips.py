"""Trips: one node for each time slot. Reports and estimates are trips too."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from vtlib.core.cache import digest
from vtlib.core.models.models import Models
from vtlib.core.ragged import groups, offsets_of, owners, take_rows
from vtlib.core.roads.geo import from_plane_km, haversine_km, to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.subdivide import roads_from_arrays, roads_to_arrays
from vtlib.core.store import Arrays, load_arrays, pack, save_arrays, unpack
from vtlib.core.traces.splitting import MIN_VEHICLES as MIN_VEHICLES
from vtlib.core.traces.splitting import VALIDATION_PREFIX, history_and_targets, validation_mask
from vtlib.core.traces.stops import stops_frame
from vtlib.core.traces.tracks import Tracks, new_track, tracks_from_arrays, tracks_to_arrays
from vtlib.errors import InputError

if TYPE_CHECKING:
    import geopandas as gpd

MIN_SLOTS = 5  # Anything shorter is not worth calling a trip.
_COLUMNS = ("offsets", "node", "start_s", "vehicle", "trip", "fix_gap_s")
_OPTIONAL = ("placed_km", "sent_mask")  # One a slot, or None.


@dataclass(frozen=True, eq=False, repr=False)
class Trips:
    """Trip i is `node[offsets[i]:offsets[i + 1]]`, a slot every `interval_s` from `start_s[i]`."""

    roads: RoadNetwork
    offsets: np.ndarray
    node: np.ndarray
    start_s: np.ndarray  # One a trip, since 1970, UTC.
    vehicle: np.ndarray  # One a trip, as text.
    trip: np.ndarray  # One number a trip, which stays with it through any selection.
    fix_gap_s: np.ndarray  # One a slot: whole seconds to the nearest real fix, up to 255.
    interval_s: float
    dropped: dict[str, int] = field(default_factory=dict)
    simulated: bool = False
    placed_km: np.ndarray | None = None  # Positions in the plane of the roads, if not at the nodes.
    sent_mask: np.ndarray | None = None  # In reports: which slots hold one, if not all do.
    # All the real fixes of these vehicles. In reports on coordinates, all under these pseudonyms.
    tracks: Tracks = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # What a reader of results should know of the input.
    fragments: bool = False  # Whether these are cut out of trips, so that their ends mean nothing.

    @classmethod
    def from_nodes(
        cls,
        roads: RoadNetwork,
        nodes: list[Any],
        *,
        vehicles: ArrayLike | None = None,
        interval_s: float = 20.0,
    ) -> "Trips":
        """Trips from lists of nodes, all starting at time 0; by default one vehicle each."""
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
        return np.diff(self.offsets)

    @property
    def owner(self) -> np.ndarray:
        """The position of each slot's trip."""
        return owners(self.offsets)

    @property
    def step(self) -> np.ndarray:
        """Each slot's position in its trip."""
        return np.arange(self.n_slots) - np.repeat(self.offsets[:-1], self.lengths)

    @property
    def time_s(self) -> np.ndarray:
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
        """Each slot's position in the plane of `roads.xy_km`."""
        return self.roads.xy_km[self.node] if self.placed_km is None else self.placed_km

    @property
    def lat_lon(self) -> tuple[np.ndarray, np.ndarray]:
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
        names, code = np.unique(self.vehicle, return_inverse=True)
        return ((str(names[i]), slots) for i, slots in groups(code[self.owner]))

    @cached_property
    def fingerprint(self) -> str:
        columns = (getattr(self, name) for name in (*_COLUMNS, *_OPTIONAL))
        scene = self.roads.fingerprint, self.interval_s, self.simulated, list(self.tracks)
        marks = ["fragments"] if self.fragments else []
        return digest(*scene, *columns, *self.tracks.values(), *marks)

    @cached_property
    def models(self) -> Models:
        """What has been learned from these trips so far."""
        return Models(self.fingerprint)

    def with_nodes(self, node: ArrayLike) -> "Trips":
        """The same vehicles and times at other nodes, with nothing else of the truth."""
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
        slots, tracks = new_track(self.time_s, *self.lat_lon, self.owner), {}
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
        return self[order[: np.searchsorted(np.cumsum(self.lengths[order]), n_slots) + 1]]

    def split(
        self, n_targets: int = 100, *, seed: int | None = None, min_vehicles: int = 0
    ) -> tuple["Trips", "Trips"]:
        """History, and up to `n_targets` target trips of vehicles that history does not hold.

        Up to 50 vehicles, and more if they have too few trips, are held out. They never take more
        than a third of all trips, unless one vehicle alone does.
        """
        history, targets = history_and_targets(self.vehicle, n_targets, seed, min_vehicles)
        return self[history], self[targets]

    @cached_property
    def parts(self) -> tuple["Trips", "Trips"]:
        """History as trips to learn from, and trips of other vehicles to tune on."""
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
        """One row a slot."""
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
        """Write an .npz file. It holds the real fixes of these vehicles too, if they were kept."""
        own_roads = {} if self.placed_km is None else roads_to_arrays(self.roads)
        save_arrays(path, "set of trips", self.to_arrays() | own_roads)

    @classmethod
    def load(cls, path: str | os.PathLike[str], roads: RoadNetwork) -> "Trips":
        arrays = load_arrays(path, "set of trips")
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
        n: np.concatenate([getattr(first, n), getattr(second, n)]) for n in _COLUMNS[1:]
    }
    placed = first.placed_km is not None or second.placed_km is not None
    return replace(
        first,
        offsets=offsets_of(np.r_[first.lengths, second.lengths]),
        placed_km=np.r_[first.xy_km, second.xy_km] if placed else None,
        sent_mask=None
        if first.sent.all() and second.sent.all()
        else np.r_[first.sent, second.sent],
        tracks=first.tracks | second.tracks if first.tracks and second.tracks else {},
        **columns,
    )
