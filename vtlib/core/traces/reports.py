"""What the recipient sees, and apart from that, the key to whose reports they are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import groups
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.tracks import (
    TRACK,
    Tracks,
    nearest_in_time,
    new_track,
    times_of,
)
from vtlib.core.traces.trips import Trips

STAMP_S = 0.001  # Times are sent to the millisecond at most.


@dataclass(frozen=True, eq=False, repr=False)
class Reports:
    """All that a recipient sees: a track for each pseudonym, with gaps, on or off the roads."""

    tracks: Tracks  # By pseudonym, each in order of time.

    def __len__(self) -> int:
        return sum(map(len, self.tracks.values()))

    def to_frame(self) -> pd.DataFrame:
        """One row a report."""
        rows = np.concatenate([np.empty(0, TRACK), *self.tracks.values()])
        names = np.repeat(list(self.tracks), [len(track) for track in self.tracks.values()])
        time = times_of(rows["time_s"])
        return pd.DataFrame(
            {"pseudonym": names, "time": time, "lat": rows["lat"], "lon": rows["lon"]}
        )

    def __repr__(self) -> str:
        return f"<Reports: {len(self):,} under {len(self.tracks):,} pseudonyms>"


class Release(NamedTuple):
    """What a fleet sent, and the key to it. Only scoring may use the key, and never an attack."""

    reports: Reports
    key: dict[str, str]  # From pseudonym to vehicle.

    @classmethod
    def of(cls, sent: Mapping[str, Batch], rng: np.random.Generator) -> "Release":
        """From what each vehicle sent. Pseudonyms are drawn anew, and in a random order."""
        found = []
        for vehicle, rows in sent.items():
            track = new_track(rows.time_s, rows.lat, rows.lon)
            found += [(vehicle, track[at]) for _, at in groups(rows.pseudonym_codes())]
        named = {f"p{n}": found[i] for n, i in enumerate(rng.permutation(len(found)))}
        tracks = {name: track for name, (_, track) in named.items()}
        return cls(Reports(tracks), {name: vehicle for name, (vehicle, _) in named.items()})

    def by_vehicle(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each vehicle's reports in order of time, and the pseudonym of each."""
        names: dict[str, list[str]] = {}
        for name, vehicle in self.key.items():
            names.setdefault(vehicle, []).append(name)
        merged = {}
        for vehicle, own in names.items():
            tracks = [self.reports.tracks[name] for name in own]
            rows, whose = np.concatenate(tracks), np.repeat(own, list(map(len, tracks)))
            order = np.argsort(rows["time_s"], kind="stable")
            merged[vehicle] = rows[order], whose[order]
        return merged

    def at_slots(self, trips: Trips, lag_s: float = 0.0) -> Trips:
        """The reports as trips that a tracker can take, slot for slot with `trips`.

        A slot holds the report nearest in time, and counts as `sent` if that falls within it. A
        trip is cut where the pseudonym changes. `lag_s` is first taken off the reports' times.
        """
        time_s, merged = trips.time_s, self.by_vehicle()
        nearest = new_track(np.full(trips.n_slots, np.inf), *np.transpose([trips.roads.centre]))
        whose = np.full(trips.n_slots, "silent", object)
        for vehicle, slots in trips.slots_by_vehicle():
            if vehicle in merged:
                rows, names = merged[vehicle]
                at = nearest_in_time(rows["time_s"], time_s[slots] + lag_s)
                nearest[slots], whose[slots] = rows[at], names[at]
        first = np.flatnonzero((trips.step == 0) | (whose != np.roll(whose, 1)))
        tracks = {}
        for name in np.unique(whose[first]):
            tracks[name] = self.reports.tracks.get(name, np.empty(0, TRACK)).copy()
            tracks[name]["time_s"] -= lag_s
        return replace(
            trips.with_positions(to_plane_km(trips.roads.centre, nearest["lat"], nearest["lon"])),
            offsets=np.r_[first, trips.n_slots],
            start_s=time_s[first],
            vehicle=whose[first].astype(str),
            trip=np.arange(len(first)),
            sent_mask=np.abs(nearest["time_s"] - lag_s - time_s) <= trips.interval_s / 2,
            tracks=tracks,
        )

    def as_served(self, trips: Trips) -> tuple[Trips, Trips]:
        """At a real fix near each slot: where the vehicle was, and the report then at hand.

        Where a report falls in the slot, the fix is the one that it was made from: the first at or
        after its stamp. Elsewhere the service goes on using the last report. So sending every fix
        unchanged loses nothing, however sparse the fixes are.
        """
        time_s, merged, roads = trips.time_s, self.by_vehicle(), trips.roads
        half_s = trips.interval_s / 2
        true, served = np.zeros((2, trips.n_slots, 2))
        for vehicle, slots in trips.slots_by_vehicle():
            track = trips.tracks[vehicle]
            fix_s = track["time_s"]
            asked = nearest_in_time(fix_s, time_s[slots])
            if vehicle in merged:
                rows = merged[vehicle][0]
                at = nearest_in_time(rows["time_s"], fix_s[asked])
                at -= (rows["time_s"][at] > fix_s[asked] + half_s) & (at > 0)
                served[slots] = to_plane_km(roads.centre, rows["lat"][at], rows["lon"][at])
                stamp_s = rows["time_s"][at]
                origin = np.minimum(fix_s.searchsorted(stamp_s - STAMP_S), len(track) - 1)
                fresh = np.abs(stamp_s - fix_s[asked]) <= half_s
                fresh &= np.abs(fix_s[origin] - stamp_s) < trips.interval_s
                asked = np.where(fresh, origin, asked)
            true[slots] = to_plane_km(roads.centre, track["lat"][asked], track["lon"][asked])
        return trips.with_positions(true), trips.with_positions(served)


class Observed(NamedTuple):
    """What comes of running a mechanism on some trips. All three are slot for slot with those."""

    reports: Trips  # What an attack is given, under pseudonyms.
    true: Trips  # Where the vehicle was when the service asked.
    served: Trips  # Where the service, taking reports as they come, then thought it was.
    sent_share: float


def under_pseudonyms(reports: Trips, rng: np.random.Generator) -> Trips:
    """The reports with nothing left that names a vehicle or a trip, or times a true fix."""
    vehicles, code = np.unique(reports.vehicle, return_inverse=True)
    pseudonyms = np.char.add("p", rng.permutation(len(vehicles)).astype(str))
    return replace(
        reports,
        vehicle=pseudonyms[code],
        trip=np.arange(len(reports)),
        fix_gap_s=np.zeros_like(reports.fix_gap_s),
        dropped={},
        tracks={},
    )
