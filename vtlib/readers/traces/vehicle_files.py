"""Whose fixes are they? For tables with no vehicle column: the folder's, the file's or the sheet's.

A wrong answer either merges vehicles, or splits one so that it can fall in both the history and
the targets. So a name is taken only where the others tell nothing, or cannot be right.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from vtlib.errors import InputError
from vtlib.readers.archives import Member
from vtlib.readers.cells import quoted, shown
from vtlib.readers.table import Table
from vtlib.readers.traces.labels import Labels
from vtlib.readers.traces.layout import Layout
from vtlib.readers.traces.names import like_id
from vtlib.readers.traces.options import PLACES, option
from vtlib.readers.traces.rows import Batch
from vtlib.readers.traces.steps import steps_of
from vtlib.readers.traces.times import PLAUSIBLE_S
from vtlib.readers.traces.vehicle_column import FEW_JUMPS, SHARED_FOR_SURE

_CLOCK = r"([T_ -]?\d\d[-_:.h]?\d\d([-_:.]?\d\d)?Z?)?"
_DATE = (
    rf"(?<!\d)((19|20)\d\d[-_.][01]\d([-_.][0-3]\d{_CLOCK})?"
    rf"|[0-3]\d[-_.][0-3]\d[-_.](19|20)\d\d{_CLOCK})(?!\d)| \(\d\)$"
)
# These may as well be ids, so they count only where every name has one.
_PERIOD = (
    rf"{_DATE}|(?<!\d)(19|20)\d\d[01]\d[0-3]\d{_CLOCK}(?!\d)|^20(0[5-9]|[12]\d|3[0-5])$|^part-\d+.*"
    r"|(?<![a-z])(day|week|month|year|part|chunk|batch|page|trip|track|ride|run|session|shift"
    r"|sheet|tabelle|feuil|hoja|foglio)[-_ =]?\d+"
    r"|(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?"
    r"|oct(ober)?|(nov|dec)(ember)?|(mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|mon|tue|wed|thu|fri|sat|sun)"
    r"(?![a-z])([-_ ]?20\d\d)?"
)
_NO_ID = {"", "true", "false", "yes", "no", "on", "off", "n", "s", "e", "w", "v"}
_LABEL = {"folder": "folder names", "file": "file names", "sheet": "sheet names", "path": "paths"}


@dataclass
class Unnamed:
    """A table with no vehicle column."""

    label: str
    header: list[str]
    path: str  # through any archives; empty for a data frame
    file: str
    sheet: str
    spare: dict[str, set[str]]  # the first values of columns that may hold ids
    one_vehicle: bool  # as its published layout says
    batches: list[Batch]

    @classmethod
    def of(
        cls, table: Table, layout: Layout, batches: list[Batch], member: Member | None
    ) -> Unnamed:
        spare = {
            title: {value for value in ids.values[:20].to_pylist() if value.lower() not in _NO_ID}
            for title, ids in batches[0].other_ids.items()
        }
        path, file = (member.label, member.stem) if member else ("", "vehicle")
        header = list(layout.header)
        return cls(table.label, header, path, file, table.sheet, spare, layout.one_vehicle, batches)


def name_vehicles(tables: list[Unnamed], chosen: str | None) -> tuple[list[str], list[str]]:
    """Give each table's batches their vehicle. Returns the notes and the warnings."""
    if not tables:
        return [], []
    as_typed, distinctive = _names(tables)
    if chosen not in PLACES and all(t.path.lower().endswith(".plt") for t in tables):
        chosen = "folder" if all(Path(t.path).parent.name == "Trajectory" for t in tables) else None
    if chosen in PLACES:
        level = str(chosen)
        doubts: list[str] = []
        names = distinctive.get(level, as_typed[level]) if level == "folder" else as_typed[level]
    else:
        level, names, doubts = _choose(tables, as_typed, distinctive)
        doubts = (doubts or _shared_stems(tables, names, level)) + _unused_columns(tables)
    for table, name in zip(tables, names, strict=True):
        for batch in table.batches:
            batch.vehicle = Labels.repeat(name, len(batch))
    note = (
        f"Vehicle ids come from {_LABEL[level]}, not from a column. A vehicle that has "
        "several of them can fall in both the history and the targets."
    )
    return [note] if tables[0].path else [], doubts


def _names(tables: list[Unnamed]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Each table's name at each level: as typed, and where it still varies less any dates."""
    paths = [Path(os.path.abspath(table.path)).parent.as_posix() for table in tables]
    paths = [re.sub(r"(\.tar)?\.(zip|tar|tgz|gz|bz2|xz)(?=/|$)|/Trajectory$", "", p) for p in paths]
    paths = [re.sub(r"/(20\d\d)/([01]\d)(/[0-3]\d)?(?=/|$)", _dashed, p) for p in paths]
    levels = [list(level) for level in zip_longest(*(p.split("/") for p in paths), fillvalue="")]
    varied = [level for level in levels if len(set(level)) > 1]
    files, sheets = [t.file for t in tables], [t.sheet or t.file for t in tables]
    folders = [path.rpartition("/")[2] for path in paths]
    whole = zip(*varied, files, [t.sheet for t in tables], strict=True)
    as_typed = {
        "file": files,
        "sheet": sheets,
        "folder": folders,
        "path": ["/".join(filter(None, parts)) for parts in whole],
    }
    undated = {"file": _without_dates(files), "sheet": _without_dates([t.sheet for t in tables])}
    inner_first = (_without_dates(level) for level in reversed(varied))
    undated["folder"] = next((names for names in inner_first if len(set(names) - {""}) > 1), [])
    distinctive: dict[str, list[str]] = {}
    for level, names in undated.items():
        if len(set(names) - {""}) > 1:
            names = [name or file for name, file in zip(names, files, strict=True)]
            if not any(_same_groups(names, other) for other in distinctive.values()):
                distinctive[level] = names
    if "file" in distinctive and _same_groups(distinctive["file"], files):
        distinctive["file"] = files
    return as_typed, distinctive


def _dashed(date: re.Match[str]) -> str:
    return "/" + date[0][1:].replace("/", "-")


def _without_dates(names: list[str]) -> list[str]:
    """Names less what tells a time or a part: van-a_2024-05-15 is van-a."""
    everywhere = all(re.search(_PERIOD, name, re.IGNORECASE) for name in set(names) - {""})
    pattern = re.compile(_PERIOD if everywhere else _DATE, re.IGNORECASE)
    bare = (pattern.sub("", name) for name in names)
    return [name.rpartition("=")[2].strip("-_. ") for name in bare]  # key=value, as Spark writes


def _same_groups(a: list[str], b: list[str]) -> bool:
    """Whether two lists of names group the tables alike."""
    return len(set(a)) == len(set(b)) == len(set(zip(a, b, strict=True)))


def _choose(
    tables: list[Unnamed], as_typed: dict[str, list[str]], distinctive: dict[str, list[str]]
) -> tuple[str, list[str], list[str]]:
    """The level that names the vehicles, their names, and any warning."""
    setting = option("vehicle_column")
    possible = {
        level: names for level, names in distinctive.items() if not _shared_name(tables, names)
    }
    if len(possible) == 1:
        return *possible.popitem(), []
    if possible:
        rivals = " or the ".join(
            f"{level} ({quoted(sorted(set(names)), 3)})" for level, names in possible.items()
        )
        doubt = f"{tables[0].label} has no vehicle column, and a vehicle could be the {rivals}."
        mend = f"Set {setting} to {' or '.join(possible)}, or to path if no two share a vehicle."
        for level, names in possible.items():
            if len(set(names)) == len(set(zip(*possible.values(), strict=True))):  # never repeated
                return level, names, [f"{doubt} The {level} was taken. {mend}"]
        raise InputError(f"{doubt} {mend}")
    for level in ("file", "path"):
        names = as_typed[level]
        if not (shared := _shared_name(tables, names)):
            doubt = (
                f"Each of {quoted(sorted(set(names)), 3)} was taken for a vehicle, but they may be "
                f"days or parts of fewer vehicles. Set {setting} to {level} if that is right. "
                "If not, give each vehicle a folder and set it to folder."
            )
            return level, names, [doubt] if len(set(names)) > 1 else []
    table = tables[names.index(str(shared))]
    likely = f" The vehicle may be {quoted(list(table.spare))}." if table.spare else ""
    if not np.any(table.batches[0].stamps.seconds > PLAUSIBLE_S[0]):
        likely += " If the clock starts again with each trip, add each trip's start to its times."
    raise InputError(
        f"{table.label} has no vehicle column among {quoted(table.header)}, yet the fixes under "
        f"the name {shown(table.file)} are too far apart for one vehicle.{likely} Set {setting} to "
        "the column, or to file if these are one vehicle's noisy reports."
    )


def _shared_name(tables: list[Unnamed], names: list[str]) -> str | None:
    """A name under which the fixes keep being in two places at once, if there is one."""
    under = defaultdict(list)
    for table, name in zip(tables, names, strict=True):
        under[name].append(table)
    for name, own in under.items():
        if len(own) == 1 and own[0].one_vehicle:
            continue
        parts = [(b.stamps.seconds, b.lat, b.lon) for table in own for b in table.batches]
        time_s, lat, lon = (np.concatenate(column) for column in zip(*parts, strict=True))
        jumps = steps_of(np.zeros(len(lat), np.int8), time_s, lat, lon).jumps
        if len(jumps) > max(FEW_JUMPS, SHARED_FOR_SURE * len(lat)):
            return name
    return None


def _shared_stems(tables: list[Unnamed], names: list[str], level: str) -> list[str]:
    """A warning if names such as van1_01 and van1_02 could be parts of one vehicle."""
    stems = [re.sub(r"(?<=.)[-_ .][^-_ .]+$", "", name) for name in names]
    if not 1 < len(set(stems)) < len(set(names)) or _shared_name(tables, stems):
        return []
    return [
        f"Each of {quoted(sorted(set(names)), 3)} was taken for a vehicle, but they may be parts "
        f"of {quoted(sorted(set(stems)), 3)}. Set {option('vehicle_column')} to {level} if that is "
        "right. If not, give each vehicle a folder and set it to folder."
    ]


def _unused_columns(tables: list[Unnamed]) -> list[str]:
    """A warning if a column that may hold ids has several values."""
    values: dict[str, set[str]] = defaultdict(set)
    for table in tables:
        for name, seen in table.spare.items():
            values[name] |= seen
    names = [n for n, seen in values.items() if len(seen) > 1 and (len(tables) == 1 or like_id(n))]
    doubt = (
        f"{tables[0].label} has no column with a usual name for the vehicle, and {quoted(names)} "
        f"went unused. If that tells vehicles apart, name it in {option('vehicle_column')}. "
        "If not, set that to file, folder or sheet."
    )
    return [doubt] if names else []
