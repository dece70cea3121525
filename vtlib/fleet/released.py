"""An anonymiser that is known only by its output."""

import copy
import math
import numbers
import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import groups
from vtlib.core.cache import digest
from vtlib.core.mechanisms.anonymiser import Anonymiser
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.tracks import Tracks, new_track
from vtlib.core.traces.trips import Trips
from vtlib.defences.departures import Departures
from vtlib.defences.probe import Probe
from vtlib.errors import AuditWarning, InputError
from vtlib.fleet.columns import check_columns, sample_columns
from vtlib.fleet.key import with_key
from vtlib.fleet.pairing import check_ids, pair_up
from vtlib.fleet.recognise import recognised, with_sources
from vtlib.matching.cleaning import possible, tracks_of
from vtlib.readers.cells import quoted
from vtlib.readers.traces.read import read_reports

UNUSABLE = "rows with no usable time or position"
SHARED_TIMES = 0.1  # Times were rounded if this share of the moves take none.
ROW = np.dtype([("time_s", "f8"), ("lat", "f8"), ("lon", "f8"), ("pseudonym", "i8")])


class Released(Anonymiser):
    """What an anonymiser made of the same fixes, to be audited in place of a mechanism.

    The vehicle column holds the real ids, for scoring alone. An optional column `pseudonym` holds
    what the recipient sees. Attackers learn from history's pairs of raw and released rows, and of
    the targets they see the released rows only.

    Any other column is refused if it follows the truth, and is otherwise listed in
    `untested_columns`. In a table with a row a trip, the start and the end are two reports.

    Parameters
    ----------
    source
        `Fixes`, or whatever `read_traces` takes, with its `options`.
    raw
        The raw `Fixes` or `Trips`, to `check` the file against them at once.
    key
        The key that `protect` wrote or returned, if the vehicle column holds its pseudonyms.
    lag_s
        How much later than the truth the rows are stamped. By default it is learned.
    name
        Its name in the results, to tell several files apart.

    Notes
    -----
    Rows may be thinned, and their times rounded or delayed. One delay for the whole file is
    learned, and the results give it as `released_lag_s`. To an attacker, a file that is not of
    these fixes is noise, and would pass for perfect privacy. So a file is refused if it:

    - has other ids or shuffled ones, has swapped coordinates, or lies in another area;
    - is over 50 minutes off, as in another time zone, unless `lag_s` states the delay; or
    - leaves over half of the raw driving outside its period.

    There is a warning if it leaves over 5% outside, lacks some vehicles, or has a few whose rows do
    not follow their fixes.

    A file of `probe` or `departures` is recognised from history's rows, and faces the same attacks
    as that mechanism does by name.
    """

    name = "released"
    _not_settings = ("source", "raw", "key", "name", "options")
    _traits = Traits(on_fixes=True, needs_nodes=False, final=True)

    def __init__(
        self,
        source: Any,
        raw: Fixes | Trips | None = None,
        *,
        key: Any = None,
        lag_s: float | None = None,
        name: str = "released",
        **options: Any,
    ) -> None:
        if lag_s is not None and not (isinstance(lag_s, numbers.Real) and math.isfinite(lag_s)):
            raise InputError(f"lag_s must be a number of seconds, not {lag_s!r}.")
        if isinstance(source, Fixes) and options:
            raise InputError(f"These fixes are read already, so leave out {quoted(list(options))}.")
        self.lag_s, self.name = None if lag_s is None else float(lag_s), str(name)
        fixes, others = source, pd.DataFrame()
        if not isinstance(source, Fixes):
            fixes, others = read_reports(source, **options)
        self.columns_read, self._has_key = fixes.columns, key is not None
        fixes = fixes if key is None else with_key(fixes, key)
        self._hold(_by_vehicle(fixes, others.index.to_numpy() if len(others.index) else None))
        if not self._rows:
            raise InputError("The released file holds no usable position. Check its columns.")
        self._columns = sample_columns(fixes, others)
        lost = fixes.dropped | {UNUSABLE: len(fixes) - sum(map(len, self._rows.values()))}
        causes = "; ".join(f"{cause}: {n:,}" for cause, n in lost.items() if n)
        note = f"Part of the released file was left out, and counts as not sent ({causes})."
        self._notes = [note] if causes else []
        if raw is not None:
            self.check(raw)

    @property
    def untested_columns(self) -> list[str]:
        """The file's other columns. The recipient sees them, and no attack reads them."""
        return list(self._columns)

    def check(self, raw: Fixes | Trips) -> None:
        """Refuse a file that does not pair up with the `raw` traces, or whose other columns leak.

        It takes seconds, so call it before the long work. Lesser doubts are warnings.
        """
        # Matching leaves vehicles out, so only raw fixes must hold all that a key names.
        self._check(_raw_tracks(raw), complete=self._has_key and isinstance(raw, Fixes))

    def _hold(self, rows: Tracks) -> None:
        self._rows = rows
        self._digest = digest(list(rows), *rows.values())

    def _check(self, raw: Tracks, *, complete: bool = False) -> None:
        pairing = pair_up(self._rows, raw, self.lag_s)
        id_notes = check_ids(self._rows, raw, complete=complete)
        check_columns(self._columns, self._rows, raw, pairing.lag_s)
        notes = [*self._notes, *pairing.warnings, *id_notes]
        if missing := [name for name in raw if name not in self._rows]:
            notes.append(
                f"{len(missing):,} of {len(raw):,} vehicles, such as {quoted(missing[:3])}, are "
                "not in the released file. They count as silent, which looks private. If they were "
                "not withheld on purpose, take them out of the raw traces."
            )
        for note in notes:
            warnings.warn(note, AuditWarning, stacklevel=3)

    def _check_scene(self, history: Trips, targets: Trips) -> None:
        self._check(_raw_tracks(history) | _raw_tracks(targets))

    def fit(self, history: Trips) -> Self:
        super().fit(history)

        def lag_s() -> float:
            return pair_up(self._rows, _raw_tracks(history), self.lag_s).lag_s

        self._lag_s = history.models.get(f"lag {self._digest} {self.lag_s}", lag_s)
        for part, role in zip(history.parts, ("learn from", "validate on"), strict=True):
            if self._rows.keys().isdisjoint(part.vehicle.tolist()):
                raise InputError(
                    f"The released file has none of the vehicles that attackers {role}. Give the "
                    "anonymiser's output for all the raw traces, or take the rest out of those."
                )
        return self

    @cached_property
    def _for_attacks(self) -> Mechanism:
        known, twin = set(self.history.vehicle.tolist()), copy.copy(self)
        if known >= self._rows.keys():
            return self
        twin._columns = {}
        twin._hold({name: rows for name, rows in self._rows.items() if name in known})
        twin._notes = []
        # Fitting forgets all that was worked out from the rest.
        return Mechanism.fit(twin, self.history)

    def _public(self) -> Mechanism:
        return self._for_attacks

    @cached_property
    def _holder(self) -> Probe | Departures | None:
        """The release that made this file, if it is one of those two and history shows which."""
        if self._history is None:
            return None
        sent = self._send_tracks(self.history.with_tracks(), np.random.default_rng(0))
        return recognised(self.history, sent)

    def _tracked(self, sent: dict[str, Batch], trips: Trips, rng: np.random.Generator) -> Trips:
        if holder := self._holder:
            sent = {name: with_sources(holder, sent[name], trips.tracks[name]) for name in sent}
        return super()._tracked(sent, trips, rng)

    def _training_trips(self) -> Trips:
        """Those in the file, which may hold few of the vehicles or of the days."""
        train = self.history.parts[0]
        held = np.zeros(len(train), bool)
        for name, own in groups(train.vehicle):
            if (rows := self._rows.get(str(name))) is not None:
                first_s, last_s = rows["time_s"][[0, -1]] - self._lag_s
                ends_s = train.start_s[own] + train.lengths[own] * train.interval_s
                held[own] = (ends_s >= first_s) & (train.start_s[own] <= last_s)
        return train[held] if held.any() else train

    def _inputs(self) -> list[Any]:
        return [*super()._inputs(), self._digest]

    def _stream_label(self) -> list[Any]:
        return [Released.name, {}, None]

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        raise InputError("A released file cannot be run on other fixes. It can only be audited.")

    def _send_tracks(self, trips: Trips, rng: np.random.Generator) -> dict[str, Batch]:
        sent = {}
        for name in filter(self._rows.__contains__, trips.tracks):
            rows = self._rows[name][np.argsort(self._rows[name]["time_s"], kind="stable")]
            track = new_track(rows["time_s"], rows["lat"], rows["lon"])
            sent[name] = Batch.of_track(track).renamed(rows["pseudonym"])
        return sent

    def diagnostics_of(self, trips: Trips, reports: Trips) -> dict[str, Any]:
        return {"released_lag_s": self._lag_s}

    def guarantee(self) -> Guarantee:
        reason = "A file shows what was sent, and not what would have been sent from elsewhere."
        if self._columns:
            reason += f" Its other columns were not tested: {quoted(self.untested_columns)}."
        return Guarantee("unknown", math.nan, reason)

    def __repr__(self) -> str:
        n_rows = sum(map(len, self._rows.values()))
        return f"<Released {self.name!r}: {n_rows:,} rows of {len(self._rows):,} vehicles>"


def _raw_tracks(raw: Any) -> Tracks:
    if isinstance(raw, Fixes):
        return tracks_of(raw)
    if not isinstance(raw, Trips):
        raise InputError("raw must be Fixes or Trips. Take it from vt.read_traces or vt.match.")
    tracks = raw.with_tracks().tracks
    if tracks.keys() != set(raw.vehicle.tolist()):
        raise InputError(
            "A vehicle's trips overlap in time, so no released file can pair with them."
        )
    return tracks


def _by_vehicle(fixes: Fixes, source_row: np.ndarray | None) -> Tracks:
    """Each vehicle's usable rows in order of time, then of the file. Each owns its memory."""
    lat, lon = fixes.lat, fixes.lon
    kept = np.flatnonzero(possible(lat, lon) & np.isfinite(fixes.time_s))
    kept = kept[np.lexsort((kept if source_row is None else source_row[kept], fixes.time_s[kept]))]
    found = {}
    for vehicle, at in groups(fixes.vehicle[kept]):
        own, rows = kept[at], np.zeros(len(at), ROW)
        rows["time_s"], rows["lat"], rows["lon"] = fixes.time_s[own], lat[own], lon[own]
        if fixes.pseudonym is not None:
            rows["pseudonym"] = pd.factorize(fixes.pseudonym[own])[0]
        found[str(fixes.vehicle_ids[vehicle])] = _spread(rows)
    return dict(sorted(found.items()))


def _spread(rows: np.ndarray) -> np.ndarray:
    """Where times were rounded, the rows that share one spread over its step in the file's order.

    A recipient can do that too. Otherwise a tracker would use only one row of each time.
    """
    gap_s = np.diff(rows["time_s"])
    moved = (np.diff(rows["lat"]) != 0) | (np.diff(rows["lon"]) != 0)
    if not gap_s.any() or ((gap_s == 0) & moved).sum() < SHARED_TIMES * max(moved.sum(), 1):
        return rows
    _, first, stamp, count = np.unique(
        rows["time_s"], return_index=True, return_inverse=True, return_counts=True
    )
    place = (np.arange(len(rows)) - first[stamp] + 0.5) / count[stamp] - 0.5  # From -½ to ½.
    rows["time_s"] += place * gap_s[gap_s > 0].min()
    return rows
