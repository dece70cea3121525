"""Read GPS fixes from files, folders, archives and data frames."""

from __future__ import annotations

import glob
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from vtlib.core import limits
from vtlib.core.traces.fixes import Fixes
from vtlib.errors import AuditWarning, InputError
from vtlib.readers.archives import ARCHIVE_SUFFIXES, check_file, files_under, is_clutter, members
from vtlib.readers.cells import listed, shown
from vtlib.readers.formats import frame_table
from vtlib.readers.table import Table
from vtlib.readers.traces.doubts import check_clocks, doubts_about
from vtlib.readers.traces.identity import Unnamed, name_vehicles
from vtlib.readers.traces.layout import find_layout, spare_columns, trips_as_vehicles
from vtlib.readers.traces.options import Options, option
from vtlib.readers.traces.rows import Batch, read_batch
from vtlib.readers.traces.sources import TRACE_SUFFIXES, trace_tables
from vtlib.readers.traces.times import check_time_options, lacks_date, settle_order, to_utc

PathLike = str | os.PathLike[str]
_SET_ASIDE = "files set aside by their name, such as _old.csv"


def read_traces(
    source: PathLike | Sequence[PathLike] | pd.DataFrame,
    *,
    vehicle_column: str | None = None,
    time_column: str | None = None,
    lat_column: str | None = None,
    lon_column: str | None = None,
    fare_column: str | None = None,
    columns: str | Sequence[str] | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    crs: Any = None,
) -> Fixes:
    """Read GPS fixes as they are, unsorted and uncleaned. Unusable rows are counted in `dropped`.

    Args:
        source: A file, folder, archive or glob pattern, a list of those, or a (Geo)DataFrame.
            Files are CSV or other delimited text, Parquet, Excel, GPX, GeoJSON points or SUMO's
            floating-car output, or are laid out like the San Francisco, Rome, T-Drive, Porto or
            GeoLife sets.
        vehicle_column, time_column, lat_column, lon_column: Needed only for unusual names.
            Without a vehicle column, the vehicle is the file, its folder or the sheet, whichever
            tells vehicles apart. To say which, give "file", "folder", "sheet" or "path".
        fare_column: A column whose every change starts a new trip, or "none".
        columns: Names for all columns of a file without a header, as a list or with commas.
        time_format: "day-first" or "month-first"; "s", "ms", "us", "ns", "min" or "h" for a
            count; "excel" for a spreadsheet's count of days; or a `strptime` pattern.
        timezone: The zone, such as "Europe/Rome", of times that state no offset. Default: UTC.
        crs: The system of projected coordinates, such as "EPSG:32633". The easting then takes
            the place of the longitude.
    """
    check_time_options(time_format, timezone)
    if isinstance(columns, str):
        columns = [name.strip() for name in columns.split(",")]
    options = Options(
        vehicle_column=vehicle_column,
        time_column=time_column,
        lat_column=lat_column,
        lon_column=lon_column,
        fare_column=fare_column,
        columns=columns,
        time_format=time_format,
        timezone=timezone,
        crs=crs,
    )
    is_frame = isinstance(source, pd.DataFrame)
    label = "The data frame" if is_frame else ", ".join(map(str, _as_list(source)[:3]))
    dropped: Counter[str] = Counter()
    batches: list[Batch] = []
    unnamed: list[Unnamed] = []
    layout, found_fare, trip_ids, n_fixes = None, None, None, 0
    for table, path, stem, own_options in _tables(source, options, dropped):
        for index, chunk in enumerate(table.chunks):
            if index == 0 or layout is None:
                layout = find_layout(table, chunk, own_options, layout)
                trip_ids = trip_ids or (
                    None if vehicle_column else trips_as_vehicles(chunk, layout)
                )
                if layout.header and layout.fare is not None and not fare_column:
                    found_fare = layout.header[layout.fare]
            batch = read_batch(table, chunk, layout, own_options, dropped)
            batches.append(batch)
            if layout.vehicle is None and len(batch.lat):
                if not unnamed or unnamed[-1].label != table.label:
                    spare = {} if table.row_word == "track point" else spare_columns(chunk, layout)
                    about = (path, stem, table.sheet, spare, layout.cabspotting)
                    unnamed.append(Unnamed(table.label, list(layout.header), *about))
                unnamed[-1].batches.append(batch)
            n_fixes += len(batch.lat)
            limits.check(f"{label} has", n_fixes, limits.MAX_FIXES, "fixes")
    settle_order([batch.stamps for batch in batches])
    notes, doubts = name_vehicles(unnamed, vehicle_column)
    unnamed.clear()  # so that `_join` can free the batches
    fixes = _join(batches, label, timezone, dropped) if n_fixes else None
    if fixes is None or not len(fixes.lat):
        causes = "".join(f"; {cause}: {n:,}" for cause, n in (+dropped).items())
        raise InputError(
            f"{label} holds no usable fix{causes}. "
            "Give rows with a vehicle, time, latitude and longitude."
        )
    check_clocks(fixes, label)
    doubts += doubts_about(fixes, label, found_fare)
    if lacks_date(time_format):
        doubts.append(
            f"{label}: the date is missing, so all fixes were put on one day, 1 January 1970. "
            f"If they span more, add a column called date and leave out {option('time_format')}."
        )
    if trip_ids:
        name, wider = trip_ids
        note = (
            f"Vehicle ids come from the column {shown(name)}. If it numbers trips, one vehicle "
            "can fall in both the history and the targets."
        )
        mend = f" The vehicle may be {listed(wider)}. Name it in {option('vehicle_column')}."
        (doubts if wider else notes).append(note + mend * bool(wider))
    for doubt in doubts:
        warnings.warn(doubt, AuditWarning, stacklevel=2)
    return replace(fixes, notes=(*notes, *doubts))


def trace_files(source: PathLike | Sequence[PathLike] | pd.DataFrame) -> list[Path]:
    """The files on disk that `read_traces` would open, in order: none for a data frame."""
    if isinstance(source, pd.DataFrame):
        return []
    found: dict[Path, Path] = {}
    for item in _as_list(source):
        paths = _matches(item)
        files = [file for p in paths for file in (_data_files(p) if os.path.isdir(p) else [p])]
        if not files:
            endings = sorted({file.suffix for p in paths for file in files_under(p)} - {""})
            only = f", only {', '.join(endings[:5])}" if endings else ""
            raise InputError(
                f"{item} has no trace files{only}. Name files that end in "
                f"{', '.join(TRACE_SUFFIXES)}, or a folder or archive of them."
            )
        for file in files:
            check_file(file)
            found.setdefault(file.resolve(), file)
    return list(found.values())


def passed_over(source: PathLike | Sequence[PathLike]) -> Counter[str]:
    """A count of the files in the source's folders that `trace_files` leaves out, by cause."""
    aside: list[str] = []
    paths = {path.resolve() for item in _as_list(source) for path in _matches(item, aside)}
    present = {file.resolve() for path in paths for file in files_under(path, aside)}
    others = present - {file.resolve() for file in trace_files(source)}
    return +Counter({"files of another kind in the folder": len(others), _SET_ASIDE: len(aside)})


def _matches(item: PathLike, aside: list[str] | None = None) -> list[Path]:
    path = Path(os.path.expanduser(item))
    if os.path.exists(path) or not set("*?[") & set(str(path)):
        return [path]
    matches = glob.glob(str(path), recursive=True)
    return sorted(Path(p) for p in matches if not is_clutter(os.path.basename(p), aside))


def _as_list(source: Any) -> list[PathLike]:
    items = list(source) if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike) and item for item in items):
        raise InputError(
            f"Cannot read traces from {shown(source)}. Give a path, a list of paths or a DataFrame."
        )
    return items


def _data_files(folder: Path) -> list[Path]:
    return [p for p in files_under(folder) if p.suffix.lower() in TRACE_SUFFIXES + ARCHIVE_SUFFIXES]


def _tables(
    source: Any, options: Options, dropped: Counter[str]
) -> Iterator[tuple[Table, str, str, Options]]:
    """Each table, its file's path and name, and the options that apply to it."""
    if isinstance(source, pd.DataFrame):
        yield frame_table(source, "The data frame"), "", "vehicle", options
        return
    dropped.update(passed_over(source))
    paths, aside = trace_files(source), list[str]()
    for path in paths:
        for member in members(path, aside):
            packed = member.label != str(path)
            if packed and member.suffix not in TRACE_SUFFIXES:
                dropped["files of another kind in the archive"] += 1
                continue
            alone = len(paths) == 1 and not packed
            for table, own_options in trace_tables(member, options, dropped, alone=alone):
                yield table, member.label, member.stem, own_options
    dropped[_SET_ASIDE] += len(aside)


def _join(batches: list[Batch], label: str, timezone: str | None, dropped: Counter[str]) -> Fixes:
    """All batches as one, which empties the list: the input may fill much of the memory."""
    ids = sorted({name for batch in batches for name in batch.ids})
    code_of = {name: code for code, name in enumerate(ids)}
    end = sum(len(batch.lat) for batch in batches)
    vehicle, fare, local = np.empty(end, np.int32), np.empty(end, np.int32), np.empty(end, bool)
    time_s, lat, lon = np.empty(end), np.empty(end), np.empty(end)
    pseudonym = _pseudonyms(batches)
    while batches:
        batch = batches.pop()
        part = slice(end - len(batch.lat), end)
        vehicle[part] = np.array([code_of[name] for name in batch.ids], np.int32)[batch.vehicle]
        time_s[part], local[part] = batch.stamps.seconds, batch.stamps.local
        lat[part], lon[part], fare[part] = batch.lat, batch.lon, batch.fare
        end = part.start
    pa.default_memory_pool().release_unused()
    if pseudonym is not None:  # a fix without one hides nothing: its vehicle can be followed
        pseudonym = np.where(pseudonym < 0, pseudonym.max() + 1 + vehicle, pseudonym)

    if timezone and local.any():
        time_s[local] = to_utc(time_s[local], vehicle[local], timezone)
        keep = ~np.isnan(time_s)
        dropped["fixes in the hour that a change of clocks skips or repeats"] += int((~keep).sum())
        if not keep.all():
            vehicle, fare = vehicle[keep], fare[keep]
            time_s, lat, lon = time_s[keep], lat[keep], lon[keep]
            pseudonym = None if pseudonym is None else pseudonym[keep]
    elif local.any() and not local.all():
        raise InputError(
            f"{label}: some times are in a known zone, but {np.count_nonzero(local):,} are not. "
            f"Set {option('timezone')} to the zone of those, such as UTC or Europe/Rome."
        )
    used = np.zeros(len(ids), bool)
    used[vehicle] = True
    return Fixes(
        vehicle=(np.cumsum(used, dtype=np.int32) - 1)[vehicle],
        vehicle_ids=np.array([name for name, kept in zip(ids, used, strict=True) if kept], str),
        time_s=time_s,
        lat=lat,
        lon=lon,
        fare=fare,
        dropped=dict(+dropped),
        pseudonym=pseudonym,
        zoneless=not timezone and bool(local.all()),
    )


def _pseudonyms(batches: list[Batch]) -> np.ndarray | None:
    """A code for each fix's pseudonym, or -1 where it has none. None if no table has the column."""
    if all(batch.pseudonym is None for batch in batches):
        return None
    parts = [pa.repeat("", len(b.lat)) if b.pseudonym is None else b.pseudonym for b in batches]
    names = pd.Series(pa.chunked_array(parts), dtype=pd.ArrowDtype(pa.string()))
    return np.asarray(pd.factorize(names.mask(names == ""), sort=True)[0], np.int32)
