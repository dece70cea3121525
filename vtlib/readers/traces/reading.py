"""A reading under way: tables go in one by one, and what needs them all is settled at the end."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from vtlib.core import limits
from vtlib.core.traces.fixes import Fixes
from vtlib.errors import InputError
from vtlib.readers.archives import Member
from vtlib.readers.cells import check_id_lengths, is_binary, to_text
from vtlib.readers.table import Chunk, Table
from vtlib.readers.traces import doubts, qualifiers, quality
from vtlib.readers.traces.header import find_layout
from vtlib.readers.traces.labels import Labels
from vtlib.readers.traces.layout import Layout, time_fields
from vtlib.readers.traces.options import Options, option
from vtlib.readers.traces.rows import Batch, read_batch
from vtlib.readers.traces.sources import TRACK_POINT
from vtlib.readers.traces.time_column import choose_time
from vtlib.readers.traces.times import lacks_date, settle_order, to_utc
from vtlib.readers.traces.vehicle_column import VehicleChoice, id_columns
from vtlib.readers.traces.vehicle_files import Unnamed, name_vehicles

NOT_READ = "not read"
_BESIDE_A_REPORT = ("vehicle", "trip", "validity", "quality", "time zone", NOT_READ)
_PSEUDONYM = re.compile("p[0-9a-f]{24}")  # As `vtlib protect` makes them.


@dataclass
class Reading:
    """The state of one call of `read_traces`."""

    label: str  # The source, for messages.
    options: Options
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    encoding_doubts: list[str] = field(default_factory=list)  # One a file.
    columns: dict[str, str] = field(default_factory=dict)  # What each is read as, by name.
    batches: list[Batch] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # The file of each batch.
    other_cells: list[pd.DataFrame] = field(default_factory=list)  # Of each batch, if `as_sent`.
    unnamed: list[Unnamed] = field(default_factory=list)
    is_protected: dict[str, bool] = field(default_factory=dict)  # By table.
    time_columns: dict[tuple[str, ...], int] = field(default_factory=dict)  # By header.
    layout: Layout | None = None  # Of the latest table.
    n_rows: int = 0
    n_fixes: int = 0

    def add(self, table: Table, options: Options, member: Member | None = None) -> None:
        """Read a table with the options that apply to it. A data frame has no `member`."""
        layout, first_batch = None, len(self.batches)
        for chunk in table.chunks:
            layout = layout or self._layout_of(table, chunk, options)
            for part in filter(None, (layout, layout.trip_end)):
                batch, rows = read_batch(table, chunk, part, options, self.dropped)
                self.batches.append(batch)
                self.paths.append(member.label if member else "")
                if options.as_sent:
                    self.other_cells.append(self._other_cells(chunk, layout, rows))
                self.n_fixes += len(batch)
            self.n_rows += len(chunk)
            limits.check(f"{self.label} has", self.n_fixes, limits.MAX_FIXES, "fixes")
        batches = [batch for batch in self.batches[first_batch:] if len(batch)]
        if layout is None or not batches:
            return
        if layout.vehicle is None:
            self.unnamed.append(Unnamed.of(table, layout, batches, member))
            return
        ids = pa.concat_arrays([batch.vehicle.values for batch in batches])
        check_id_lengths(ids, table.label)
        if member is not None:
            self.encoding_doubts += doubts.garbled_ids(ids, member, options.encoding)
        self.is_protected[table.label] = bool(_PSEUDONYM.fullmatch(ids[0].as_py()))

    def _layout_of(self, table: Table, chunk: Chunk, options: Options) -> Layout:
        layout = self.layout = find_layout(table, chunk, options, self.layout)
        header = tuple(layout.header)
        if not options.vehicle_column and table.row_word != TRACK_POINT:
            layout = replace(layout, other_ids=id_columns(chunk, layout))
        is_new = header not in self.time_columns
        if is_new:  # Files with one header are read alike.
            self.time_columns[header] = self._time_column(table, chunk, layout, options)
        if header and (time := self.time_columns[header]) != layout.time:
            layout = replace(layout, **time_fields(header, chunk, options, time))
        if is_new:
            self.columns |= dict(zip(_titles(chunk, layout), _roles(chunk, layout), strict=True))
        return layout

    def _time_column(self, table: Table, chunk: Chunk, layout: Layout, options: Options) -> int:
        if options.time_column or layout.trip_end or layout.polyline is not None:
            return layout.time
        choice = choose_time(table, chunk, layout, options)
        self.notes += choice.notes
        self.warnings += choice.warnings
        return choice.column

    def _other_cells(self, chunk: Chunk, layout: Layout, rows: np.ndarray) -> pd.DataFrame:
        """The cells of these rows that are no part of a report's time or place."""
        columns = zip(_titles(chunk, layout), _roles(chunk, layout), chunk.columns, strict=False)
        cells = {
            title: _readable(column.take(rows)).to_pandas().array
            for title, role, column in columns
            if role in _BESIDE_A_REPORT
        }
        return pd.DataFrame(cells, index=self.n_rows + rows)

    def finish(self) -> tuple[Fixes, pd.DataFrame]:
        """All the fixes and, if `as_sent`, the other cells of each one's row."""
        if not self.n_fixes:
            raise self._nothing_usable()
        self._check_for_protected_files()
        stamps = [batch.stamps for batch in self.batches]
        settle_order(stamps)
        notes, warnings = name_vehicles(self.unnamed, self.options.vehicle_column)
        self.notes += notes
        self.warnings += warnings
        self.unnamed.clear()

        time_s, local = _take_all(stamps, "seconds"), _take_all(stamps, "local")
        lat, lon, fare = (_take_all(self.batches, name) for name in ("lat", "lon", "fare"))
        ids = self._vehicles(time_s, lat, lon)
        unusable = {"fixes without a vehicle id": ids.blank[ids.codes]}
        unusable |= self._to_utc(time_s, local, ids.codes)
        unusable |= self._poor_fixes(ids.codes)
        keep = self._count_dropped(unusable)
        ids = ids[keep].compact()
        if not len(ids.codes):
            raise self._nothing_usable()
        fixes = Fixes(
            vehicle=ids.codes,
            vehicle_ids=np.array(ids.values.to_pylist(), str),
            time_s=time_s[keep],
            lat=lat[keep],
            lon=lon[keep],
            fare=fare[keep],
            dropped=dict(+self.dropped),
            pseudonym=self._pseudonyms(keep, ids.codes),
            zoneless=not self.options.timezone and bool(local.all()),
            columns=self.columns,
        )
        self.batches.clear()
        pa.default_memory_pool().release_unused()
        self._review(fixes)
        return replace(fixes, notes=(*self.notes, *self.warnings)), self._all_other_cells(keep)

    def _labels(self, parts: Sequence[Labels | None]) -> Labels:
        """A column of ids from each batch's part of it. It is blank in those that have none."""
        pairs = zip(parts, self.batches, strict=True)
        filled = [part or Labels.repeat("", len(batch)) for part, batch in pairs]
        return Labels.concatenate(filled).compact()

    def _vehicles(self, time_s: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> Labels:
        ids = self._labels([batch.vehicle for batch in self.batches]).one_spelling()
        titles = [title for title, role in self.columns.items() if role == "vehicle"]
        if not titles:
            return ids
        choice = VehicleChoice(self.label, ids, titles[:1], time_s, lat, lon)
        others = self._other_ids()
        if self.options.vehicle_column is None:
            choice.weigh(others, are_raw=not self.options.as_sent)
        for prefix in reversed(self.options.vehicle_parts[:-1]):
            if prefix in others:
                choice.ids = choice.ids.within(others[prefix])
                choice.columns.insert(0, prefix)
        choice.check_rounding()
        check_id_lengths(choice.ids.values, self.label)
        self.columns[titles[0]] = NOT_READ
        self.columns |= dict.fromkeys(choice.columns, "vehicle")
        self.notes += choice.notes
        self.warnings += choice.warnings
        return choice.ids

    def _other_ids(self) -> dict[str, Labels]:
        """The further columns of ids and, among several files, each fix's file and folder."""
        titles = dict.fromkeys(title for batch in self.batches for title in batch.other_ids)
        found = {t: self._labels([b.other_ids.get(t) for b in self.batches]) for t in titles}
        paths, sizes = list(map(PurePath, self.paths)), list(map(len, self.batches))
        places = {"folder": [p.parent.name for p in paths], "file": [p.stem for p in paths]}
        for place, names in places.items():
            if len(set(names)) > 1 or place in self.options.vehicle_parts[:-1]:
                of_batch = Labels.concatenate([Labels.repeat(name, 1) for name in names])
                found.setdefault(place, Labels(of_batch.values, np.repeat(of_batch.codes, sizes)))
        return found

    def _to_utc(self, time_s: np.ndarray, local: np.ndarray, vehicle: np.ndarray) -> dict[str, Any]:
        """Turn the local times into UTC, and mark those that cannot be placed."""
        if self.options.timezone and local.any():
            time_s[local] = to_utc(time_s[local], vehicle[local], self.options.timezone)
            return {"fixes in the hour that a change of clocks skips or repeats": np.isnan(time_s)}
        if local.any() and not local.all():
            raise InputError(
                f"{self.label}: some times are in a known zone, but {np.count_nonzero(local):,} "
                f"are not. Set {option('timezone')} to the zone of those, such as UTC or "
                "Europe/Rome."
            )
        return {}

    def _poor_fixes(self, vehicle: np.ndarray) -> dict[str, Any]:
        titles = dict.fromkeys(title for batch in self.batches for title in batch.quality)
        measures = {
            title: np.concatenate(
                [b.quality.get(title, np.zeros(len(b), np.float32)) for b in self.batches]
            )
            for title in titles
        }
        poor, notes = quality.poor_fixes(measures, vehicle)
        self.notes += notes
        return poor

    def _count_dropped(self, unusable: dict[str, np.ndarray]) -> np.ndarray | slice:
        """Count each fix under the first cause that marks it, and return the rest."""
        keep = np.ones(self.n_fixes, bool)
        for cause, marked in unusable.items():
            self.dropped[cause] += int(np.count_nonzero(keep & marked))
            keep &= ~marked
        return slice(None) if keep.all() else keep

    def _pseudonyms(self, keep: np.ndarray | slice, vehicle: np.ndarray) -> np.ndarray | None:
        if all(batch.pseudonym is None for batch in self.batches):
            return None
        names = self._labels([batch.pseudonym for batch in self.batches])[keep].compact()
        has_blank = int(names.values[0].as_py() == "")  # It comes first in the order.
        codes = names.codes - has_blank
        # A fix without a pseudonym hides nothing: its vehicle can be followed.
        return np.where(codes < 0, codes.max() + 1 + vehicle, codes)

    def _all_other_cells(self, keep: np.ndarray | slice) -> pd.DataFrame:
        if not self.other_cells:
            return pd.DataFrame()
        cells = pd.concat(self.other_cells).fillna("")[keep]
        return cells[[title for title in cells if self.columns.get(title) != "vehicle"]]

    def _check_for_protected_files(self) -> None:
        protected = [label for label, found in self.is_protected.items() if found]
        if 0 < len(protected) < len(self.is_protected) + len(self.unnamed):
            raise InputError(
                f"{protected[0]} was written by `vtlib protect`, and would be read as more "
                "vehicles. Move it out of the traces' folder."
            )

    def _review(self, fixes: Fixes) -> None:
        doubts.check_clocks(fixes, self.label)
        self.warnings += self.encoding_doubts[:1]
        self.warnings += doubts.large_loss(fixes, self.label)
        if not self.options.fare_column:
            self.warnings += doubts.restless_fares(fixes, self.label)
        if lacks_date(self.options.time_format):
            self.warnings.append(
                f"{self.label}: the date is missing, so all fixes were put on one day, 1 January "
                "1970. If they span more, add a column called date and leave out "
                f"{option('time_format')}."
            )

    def _nothing_usable(self) -> InputError:
        causes = "".join(f"; {cause}: {n:,}" for cause, n in (+self.dropped).items())
        return InputError(
            f"{self.label} holds no usable fix{causes}. "
            "Give rows with a vehicle, time, latitude and longitude."
        )


def _take_all(owners: Sequence[object], name: str) -> np.ndarray:
    """Join an array that each owner has, and make them let go of it: memory may be short."""
    joined = np.concatenate([getattr(owner, name) for owner in owners])
    for owner in owners:
        setattr(owner, name, None)
    return joined


def _titles(chunk: Chunk, layout: Layout) -> list[str]:
    """A name of its own for each column."""
    titles: list[str] = []
    for number, title in enumerate(layout.header or [""] * len(chunk.columns), 1):
        is_taken = not title or title in titles
        titles.append(f"{title} column {number}".strip() if is_taken else title)
    return titles


def _roles(chunk: Chunk, layout: Layout) -> list[str]:
    """What each column is read as."""
    titles = enumerate(layout.header)
    roles = {i: "quality" for i, title in titles if quality.tells_quality(title, chunk, i)}
    roles |= qualifiers.roles(chunk, layout) | layout.roles()
    return [roles.get(i, NOT_READ) for i in range(len(layout.header or chunk.columns))]


def _readable(cells: pa.Array) -> pa.Array:
    """Cells as text, with shapes as WKT."""
    if is_binary(cells):
        import shapely

        shapes = shapely.from_wkb(cells.to_numpy(zero_copy_only=False), on_invalid="ignore")
        if not shapely.is_missing(shapes).all():
            cells = pa.array(shapely.to_wkt(shapes), pa.string())
    return to_text(cells)
