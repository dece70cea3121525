"""Read GPS fixes from files, folders, archives and data frames."""

import glob
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from vtlib.core import limits
from vtlib.core.traces.fixes import Fixes
from vtlib.errors import AuditWarning, InputError
from vtlib.readers.archives import ARCHIVE_SUFFIXES, check_file, files_under, is_clutter, members
from vtlib.readers.cells import shown
from vtlib.readers.formats import frame_table
from vtlib.readers.text import check_encoding
from vtlib.readers.traces.options import Options
from vtlib.readers.traces.reading import Reading
from vtlib.readers.traces.sources import TRACE_SUFFIXES, trace_tables
from vtlib.readers.traces.times import check_time_options

PathLike = str | os.PathLike[str]
Source: TypeAlias = PathLike | Sequence[PathLike] | pd.DataFrame
_SET_ASIDE = "files set aside by their name, such as _old.csv"


def read_traces(
    source: Source,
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
    encoding: str | None = None,
) -> Fixes:
    """Read GPS fixes. Columns are found by their names, and judged by what they hold.

    Parameters
    ----------
    source : path, list of paths, DataFrame or GeoDataFrame
        A path is a file, a folder, an archive or a glob pattern. Files are CSV or other delimited
        text, Parquet, Excel, JSON, GPX, GeoJSON points or SUMO's floating-car output, or are laid
        out like the San Francisco, Rome, T-Drive, Porto or GeoLife sets.
    vehicle_column : str, optional
        The column of vehicle ids, or several joined as in "agency_id+vehicle_id". In a table
        without one, the vehicle is the file, its folder or the sheet, whichever tells vehicles
        apart. To say which, give "file", "folder", "sheet" or "path".
    time_column, lat_column, lon_column : str, optional
        Needed only for unusual names, or to overrule the choice between several columns.
    fare_column : str, optional
        A column whose every change starts a new trip, or "none".
    columns : str or list of str, optional
        Names for all columns, in order, as for a file without a header.
    time_format : str, optional
        "day-first" or "month-first"; "s", "ms", "us", "ns", "min" or "h" for a count; "excel" for
        a spreadsheet's count of days; or a `strptime` pattern.
    timezone : str, optional
        The zone, such as "Europe/Rome", of times that state no offset. By default UTC.
    crs : str or pyproj.CRS, optional
        The system of projected coordinates, such as "EPSG:32633". The easting then takes the
        place of the longitude.
    encoding : str, optional
        Of text files, such as "gbk" or "cp1251". Unicode and Windows-1252 are detected.

    Returns
    -------
    Fixes
        In the order of the rows. `columns` says what each column was read as, `dropped` counts
        the unusable rows by cause, and `notes` has the warnings and any choice that was made.

    Raises
    ------
    InputError
        If the source cannot be read without a guess. The message names the option to add.
    """
    return _read(
        source,
        vehicle_column=vehicle_column,
        time_column=time_column,
        lat_column=lat_column,
        lon_column=lon_column,
        fare_column=fare_column,
        columns=columns,
        time_format=time_format,
        timezone=timezone,
        crs=crs,
        encoding=encoding,
    )[0]


def read_reports(source: Source, **options: Any) -> tuple[Fixes, pd.DataFrame]:
    """Read a file as its recipient sees it, with the options of `read_traces`.

    No row is dropped for its accuracy, and a row that is a trip gives two reports: its start and
    its end. The frame has a row for each report, with all other columns as text. Its index numbers
    the source's rows.
    """
    return _read(source, **options | {"fare_column": "none", "as_sent": True})


def _read(source: Source, **given: Any) -> tuple[Fixes, pd.DataFrame]:
    options = Options(**given)
    check_time_options(options.time_format, options.timezone)
    check_encoding(options.encoding)
    if isinstance(options.columns, str):
        options = replace(options, columns=[name.strip() for name in options.columns.split(",")])
    is_frame = isinstance(source, pd.DataFrame)
    label = "The data frame" if is_frame else ", ".join(map(str, _as_list(source)[:3]))
    reading = Reading(label, options)
    with limits.within_memory(label):
        if isinstance(source, pd.DataFrame):
            reading.add(frame_table(source, label), options)
        else:
            _add_files(reading, source)
        result = reading.finish()
    for message in reading.warnings:
        warnings.warn(message, AuditWarning, stacklevel=3)
    return result


def _add_files(reading: Reading, source: PathLike | Sequence[PathLike]) -> None:
    options, dropped = reading.options, reading.dropped
    dropped.update(passed_over(source))
    paths, aside = trace_files(source), list[str]()
    for path in paths:
        for member in members(path, aside):
            is_packed = member.label != str(path)
            if is_packed and member.suffix not in TRACE_SUFFIXES:
                dropped["files of another kind in the archive"] += 1
                continue
            member.encoding = options.encoding
            alone = len(paths) == 1 and not is_packed
            for table, own_options in trace_tables(member, options, dropped, alone=alone):
                reading.add(table, own_options, member)
    dropped[_SET_ASIDE] += len(aside)


def trace_files(source: Source) -> list[Path]:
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
