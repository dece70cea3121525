"""Read GPS fixes from files, folders, archives and data frames."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from vtlib import limits
from vtlib.errors import InputError
from vtlib.io.archives import ARCHIVE_SUFFIXES, check_file, files_under, is_clutter, members
from vtlib.io.cells import listed, shown
from vtlib.io.formats import TABLE_SUFFIXES, frame_table, read_tables
from vtlib.io.table import Table
from vtlib.io.traces.gpx import is_gpx, read_gpx
from vtlib.io.traces.layout import find_layout, header_test
from vtlib.io.traces.options import Options, option
from vtlib.io.traces.rows import Batch, read_batch
from vtlib.io.traces.times import check_time_options, settle_order, to_utc
from vtlib.traces.fixes import Fixes

PathLike = str | os.PathLike[str]
_SUFFIXES = (*TABLE_SUFFIXES, ".gpx")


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
            Files are CSV or other delimited text, Parquet, Excel, GPX or GeoJSON points, or are
            laid out like the San Francisco, Rome, T-Drive or Porto taxi sets.
        vehicle_column, time_column, lat_column, lon_column: Needed only for unusual names.
            A file without a vehicle column is one vehicle, named after the file.
        fare_column: A column whose every change starts a new trip.
        columns: Names for all columns of a file without a header, as a list or with commas.
        time_format: "day-first" or "month-first"; "s", "ms", "us" or "ns" for a count; "excel"
            for a spreadsheet's count of days; or a `strptime` pattern.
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
    unnamed: dict[str, Table] = {}  # vehicles that are named after their file
    n_fixes = 0
    for table, name, own_options in _tables(source, options, dropped):
        layout = None
        for chunk in table.chunks:
            layout = layout or find_layout(table, chunk, own_options)
            batches.append(read_batch(table, chunk, layout, own_options, name, dropped))
            if layout.vehicle is None and not layout.cabspotting:
                unnamed[name] = table
            n_fixes += len(batches[-1].lat)
            if n_fixes > limits.MAX_FIXES:
                raise InputError(
                    f"{label} has more than the limit of {limits.MAX_FIXES:,} fixes. "
                    "Use a part of the data."
                )
    fixes = _join(batches, label, timezone, dropped) if n_fixes else None
    if fixes is None or not len(fixes.lat):
        causes = "".join(f"; {cause}: {n:,}" for cause, n in (+dropped).items())
        raise InputError(
            f"{label} holds no usable fix{causes}. Give rows with a time, latitude and longitude."
        )
    _check_single_vehicles(fixes, unnamed)
    if unnamed and not is_frame:
        note = "Vehicle ids come from file names: each name is taken for a different vehicle."
        return replace(fixes, notes=(note,))
    return fixes


def trace_files(source: PathLike | Sequence[PathLike] | pd.DataFrame) -> list[Path]:
    """The files on disk that `read_traces` would open, in order: none for a data frame."""
    if isinstance(source, pd.DataFrame):
        return []
    found: dict[Path, Path] = {}
    for item in _as_list(source):
        paths = _matches(item)
        files = [file for p in paths for file in (_data_files(p) if os.path.isdir(p) else [p])]
        if not files:
            raise InputError(
                f"{item} has no trace files. Name files that end in {', '.join(_SUFFIXES)}, "
                "or a folder or archive of them."
            )
        for file in files:
            check_file(file)
            found.setdefault(file.resolve(), file)
    return list(found.values())


def passed_over(source: PathLike | Sequence[PathLike]) -> Counter[str]:
    """A count of the files in the source's folders that `trace_files` leaves out, by cause."""
    folders = [path for item in _as_list(source) for path in _matches(item) if os.path.isdir(path)]
    present = {file.resolve() for folder in folders for file in files_under(folder)}
    others = present - {file.resolve() for file in trace_files(source)}
    return +Counter({"files of another kind in the folder": len(others)})


def _matches(item: PathLike) -> list[Path]:
    path = Path(os.path.expanduser(item))
    if os.path.exists(path) or not set("*?[") & set(str(path)):
        return [path]
    matches = glob.glob(str(path), recursive=True)
    return sorted(Path(p) for p in matches if not is_clutter(os.path.basename(p)))


def _as_list(source: Any) -> list[PathLike]:
    items = list(source) if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike) and item for item in items):
        raise InputError(
            f"Cannot read traces from {shown(source)}. Give a path, a list of paths or a DataFrame."
        )
    return items


def _data_files(folder: Path) -> list[Path]:
    return [p for p in files_under(folder) if p.suffix.lower() in _SUFFIXES + ARCHIVE_SUFFIXES]


def _tables(
    source: Any, options: Options, dropped: Counter[str]
) -> Iterator[tuple[Table, str, Options]]:
    """Each table, the name of its vehicle if it gives none, and the options that apply to it."""
    if isinstance(source, pd.DataFrame):
        yield frame_table(source, "The data frame"), "vehicle", options
        return
    dropped.update(passed_over(source))
    is_header = header_test(options)
    for path in trace_files(source):
        for member in members(path):
            if member.label != str(path) and member.suffix not in _SUFFIXES:
                dropped["files of another kind in the archive"] += 1
            elif is_gpx(member):
                yield read_gpx(member, dropped), member.stem, Options()
            else:
                for table in read_tables(member, is_header):
                    yield table, member.stem, options


def _join(batches: list[Batch], label: str, timezone: str | None, dropped: Counter[str]) -> Fixes:
    """All batches as one, which empties the list: the input may fill much of the memory."""
    settle_order([batch.stamps for batch in batches])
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
    )


def _pseudonyms(batches: list[Batch]) -> np.ndarray | None:
    """A code for each fix's pseudonym, or -1 where it has none. None if no table has the column."""
    if all(batch.pseudonym is None for batch in batches):
        return None
    parts = [pa.repeat("", len(b.lat)) if b.pseudonym is None else b.pseudonym for b in batches]
    names = pd.Series(pa.chunked_array(parts), dtype=pd.ArrowDtype(pa.string()))
    return np.asarray(pd.factorize(names.mask(names == ""), sort=True)[0], np.int32)


def _check_single_vehicles(fixes: Fixes, unnamed: dict[str, Table]) -> None:
    """Refuse a file that was taken for one vehicle, if it keeps being in two places at once."""
    if not unnamed:
        return
    order = np.lexsort((fixes.time_s, fixes.vehicle))
    vehicle, lat = fixes.vehicle[order], fixes.lat[order]
    east = np.diff(fixes.lon[order]) * np.cos(np.radians(lat[1:]))
    step_m = 111_195 * np.hypot(np.diff(lat), east)
    leaps = (step_m > 200 + 100 * np.diff(fixes.time_s[order])) & (np.diff(vehicle) == 0)
    n_leaps = np.bincount(vehicle[1:][leaps], minlength=len(fixes.vehicle_ids))
    for name in fixes.vehicle_ids[n_leaps > np.maximum(5, np.bincount(vehicle) / 4)]:
        if table := unnamed.get(name):
            raise InputError(
                f"{table.label} has no vehicle column among {listed(table.header or [])}, yet the "
                f"fixes under the name {shown(name)} are too far apart for one vehicle. "
                f"Set {option('vehicle_column')}, or give each vehicle a file with its own name."
            )
