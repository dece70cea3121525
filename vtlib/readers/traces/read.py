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

    Notes
    -----
    **Files.** Archives are read without unpacking them to disk. In folders and archives, hidden
    files and notes such as README are passed over. So are names that start with `_` and files of
    other formats, which are counted in `dropped`.

    - Text is separated by commas, semicolons, bars, tabs or spaces. Decimal commas, blank rows and
      a title above the header are fine. UTF-16 beyond Latin-1 needs its byte-order mark. Other
      encodings can pass for Windows-1252, so ids that are not ASCII in such a file cause a warning.
      An id that is not valid in its file's encoding is refused.
    - Of a workbook, every sheet with a trace header is read.
    - JSON holds records, one a line or in a list at any depth. A nested field is a column, as in
      `location.lat`, and a record inside another also gets the outer one's fields.
    - GeoJSON holds points, with the time and the vehicle as properties.
    - In GPX a file is a vehicle, or with `vehicle_column="track"` a track's name is. A segment is a
      trip, and points with no time are dropped.
    - SUMO's output is XML or CSV, written with `--fcd-output.geo`. Only its vehicles are read.
    - San Francisco's layout is `lat lon occupied unixtime`, with a file for each cab. Rome's is
      `id;time;POINT(lat lon)`, and T-Drive's is `id,time,lon,lat`.
    - Porto's has a row for each trip, whose `POLYLINE` holds a position every 15 s from
      `TIMESTAMP`. Rows with `MISSING_DATA` are dropped.
    - GeoLife has a folder of `.plt` files for each person. All means of transport are read.

    **Positions** may also be in one column, `geometry` (WKT), `lonlat` or `latlon`. The headers
    `latE5`, `latE6`, `latE7`, `lat_ddmm`, `lat (rad)` and `lat (semicircles)` are converted to
    degrees. `x (m)`, `x (km)` and `x (ft)` are converted to the unit of `crs`, and are refused
    without one. The sign can come from columns such as `N/S` or `lat_dir`, or from a header such as
    `Lon (°W)`. Beside such columns, 4630.0 is NMEA's 46° 30'.

    **Times** need no `time_format` if they are in ISO 8601, are Unix times from 1980 on, name the
    month, or include a date that shows whether the day comes first. A header such as `time (ms)`
    gives the unit of a count, and a count that stays within a day starts from the column `date`,
    `day` or `DayNum`. A header such as `time (UTC+2)` or `time_utc` overrules `timezone`, and a
    column `timezone` or `utc_offset` serves where that is not given. `timezone` also tells what an
    abbreviation such as CEST means. When clocks go back, the order of a vehicle's rows places the
    repeated hour where it can, and the other rows of that hour are dropped. Otherwise rows may come
    in any order. A clock that starts again with each trip, with no column for the start, is
    refused.

    A feed may hold both the time of the fix and the time at which a server received it. A column
    other than the usual one is taken if it is earlier, and either is named for the fix, as
    `gps_time` is, or makes the speeds much smoother. It is also taken if the usual column holds no
    times, or stands still while the vehicles move.

    **Vehicles.** Ids stay as typed: 007 is not 7, though 7.0 is if both occur. A `vehicle_column`
    that you give is never replaced. Otherwise the first column with a usual name is checked:

    - If it is mostly blank, if a placeholder such as 0 stands for several values of `device_id` or
      the like, or if its ids keep jumping between two places and that other column's do not, the
      other column is taken.
    - If `agency_id`, `company` or the like explains the jumps, the two are joined, as in hill/101.
    - If any other column, the file or the folder explains them, the input is refused. There is only
      a warning if under a quarter of the id's fixes jump, or if nothing explains them.
    - Ids that a spreadsheet rounded, as in 3.52094E+14, cause a warning, or a refusal if they jump.
    - So that you can check, a warning names an id that occurs under several agencies, and any
      unused column that looks like ids or groups the fixes differently.

    Without a vehicle column, the id is the name of the file, folder or sheet that tells vehicles
    apart once dates and words such as "day1" are left out. So it is the file in `2024-05-15/a.csv`,
    and the folder in `a/2024-05-15.csv`. If both could serve, it is the one under which no vehicle
    keeps being in two places at once. If that leaves a doubt, the file is taken with a warning, or
    the input is refused if file names repeat. A column `pseudonym` beside the vehicle's holds what
    a recipient sees, and a fix with a blank one can be followed as its vehicle.

    **Trips.** A column such as `occupied`, `fare` or `trip_id` is taken as the `fare_column`.
    Unless it is named, a head count or an amount yields to `trip_id`, and `occupancy` tells only
    empty from not. A column that changes at over a third of the fixes causes a warning.

    **Poor fixes** are dropped and counted, if the table marks them:

    - `valid`, `has_fix`, `fix_quality`, `gps_status` or `gps_lock` says false, 0, V or "no fix".
    - `invalid`, `outdated`, `stale` or `cached` says true.
    - `accuracy` is over 100 m, `hdop` or `pdop` over 20, `fix_age` over 60 s, or `satellites` under
      3.
    - `provider` or `source` says cell, lbs or gsm, or says network where there is no accuracy.

    Loggers also fill the columns of quality with placeholders, or in other units. So an amount must
    also be five times that of the best tenth of the fixes, and a column whose best tenth is over
    the limit is not followed. Nor is a mark that is on 95% of a vehicle's fixes. To keep all fixes,
    remove the column. Reading warns when a tenth of the rows is dropped, and when times lack their
    date.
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
