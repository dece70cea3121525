"""What headers and other columns say about a fix: its validity, units, hemisphere and zone."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vtlib.errors import InputError
from vtlib.readers.cells import (
    METRES_PER_UNIT,
    NO,
    YES,
    Floats,
    bracketed,
    find_column,
    has_word,
    plain,
    shown,
    to_floats,
    to_text,
)
from vtlib.readers.coordinates import metres_per_unit
from vtlib.readers.table import Chunk, Table
from vtlib.readers.traces.layout import Layout
from vtlib.readers.traces.options import option

_YES, _NO = (*YES, "t", "-1"), (*NO, "f")
_NO_FIX = ("v", "void", "invalid", "no fix", "nofix", "no_fix")
_FIX = ("a", "active", "valid", "ok", "sps", "dgps", "2d", "3d")
_OF = "(gps|gnss|fix|pos|position|loc|location|point)*"
# The words that reject a fix, and those that keep it (None: any other).
Verdict = tuple[tuple[str, ...], tuple[str, ...] | None]
_VERDICTS: dict[str, Verdict] = {  # By a column's plain name.
    f"(is|has)?{_OF}(is)?valid(ity)?{_OF}(flag)?": (_NO + _NO_FIX, _YES + _FIX),
    f"(is)?{_OF}(is)?invalid{_OF}(flag)?": (_YES, _NO),
    "(gps|fix)+quality|(gps)?fixtype|(has|gps)+fix": ((*_NO, *_NO_FIX, "none"), None),
    "(gps|fix)+status|fix": ((*_NO_FIX, "none"), None),
}
_SIDES = {"lat": (("n", "north"), ("s", "south")), "lon": (("e", "east"), ("w", "west"))}
_SIDE_NAME = r"{}[a-z]*(dir|direction|hem|hemi|hemisphere|ref|ns|ew)|{}(ind|indicator|hemisphere)?"
_DEGREES = {"e5": 1e5, "e6": 1e6, "e7": 1e7, "semicircles": 2**31 / 180}  # units to a degree
_DEGREES |= dict.fromkeys(("rad", "radians"), math.pi / 180)
_ZONE_COLUMN = ("utcoffset", "timezone", "tz", "tzoffset", "gmtoffset")
_ZONE_IN_NAME = (
    r"(?i:(?<!o)(?:utc|gmt)\s*(?:[-+]\d\d?(?::?\d\d)?)?)"
    r"|(?<=[(\[])(?:[A-Z]{2,4}T|[A-Z][a-z]{3,}/[A-Z][\w/]+|[-+]\d\d:\d\d)(?=[)\]])"
)


def roles(chunk: Chunk, layout: Layout) -> dict[int, str]:
    """What each column that qualifies the fixes is read as."""
    found: dict[int | None, str] = dict.fromkeys(_validity_columns(chunk, layout), "validity")
    found |= {_side_column(chunk, layout, axis): "hemisphere" for axis in _SIDES}
    found[find_column(layout.header, _ZONE_COLUMN)] = "time zone"
    return {column: role for column, role in found.items() if column is not None}


def rejected(table: Table, chunk: Chunk, layout: Layout) -> dict[str, NDArray[np.bool_]]:
    """The rows that a column of the table itself rejects, by cause."""
    found = {}
    for column, words in _validity_columns(chunk, layout).items():
        cause = f"fixes marked as unusable in the column {shown(layout.header[column])}"
        found[cause] = _says(table, chunk, layout, column, *words)
    return found


def _validity_columns(chunk: Chunk, layout: Layout) -> dict[int, Verdict]:
    verdicts = dict(_VERDICTS)
    if layout.polyline is not None:  # With points missing, the times of the others are unknown.
        verdicts["missingdata"] = (_YES, _NO)
    if (status := find_column(layout.header, ["status"])) is not None:
        # NMEA's A and V. Beside other letters, V may be a vacant taxi.
        only_a_and_v = has_word(chunk.columns[status], ("a", "v", "")).all()
        has_hemispheres = _side_column(chunk, layout, "lat") is not None
        if has_hemispheres or (only_a_and_v and "A" in chunk.sample(status)):
            verdicts["status"] = (_NO_FIX, None)
    return {
        column: words
        for column, title in enumerate(layout.header)
        for pattern, words in verdicts.items()
        if re.fullmatch(pattern, plain(title))
    }


def _says(
    table: Table,
    chunk: Chunk,
    layout: Layout,
    column: int,
    words: tuple[str, ...],
    others: tuple[str, ...] | None,
) -> NDArray[np.bool_]:
    """Which cells hold one of `words`. A cell that holds none of the `others` either is refused."""
    cells, name = chunk.columns[column], layout.header[column]
    if others is not None:
        known = has_word(cells, (*words, *others, "", "na", "nan", "null", name.lower()))
        if not known.all():
            row = int(np.argmin(known))
            raise InputError(
                f"{table.place(chunk, row)}: the column {shown(name)} holds {shown(cells[row])}. "
                f"Write {words[0]} or {others[0]}, or remove the column."
            )
    return has_word(cells, words)


def coordinate(table: Table, chunk: Chunk, layout: Layout, axis: str, crs: Any) -> Floats:
    """The "lat" or "lon" column with its sign, in degrees or in the unit of `crs`."""
    name = layout.header[getattr(layout, axis)] if layout.header else ""
    values, unit = to_floats(chunk.columns[getattr(layout, axis)]), _unit(name)
    positive, negative = _SIDES[axis]
    side = _side_column(chunk, layout, axis)
    if unit in _DEGREES:
        values = values / _DEGREES[unit]
    elif unit in METRES_PER_UNIT:
        if (metres := metres_per_unit(crs)) is None:
            raise InputError(
                f"{table.label}: {shown(name)} is a length, not degrees. Set {option('crs')} to "
                "the projected system of the coordinates, as in EPSG:32633."
            )
        if not math.isclose(metres, METRES_PER_UNIT[unit], rel_tol=1e-5):  # a survey foot is a foot
            values = values * METRES_PER_UNIT[unit] / metres
    elif "dmm" in unit or (side is not None and crs is None and _in_minutes(chunk, layout)):
        degrees, minutes = np.divmod(np.abs(values), 100)
        values = np.where(minutes < 60, np.sign(values) * (degrees + minutes / 60), np.nan)
    if side is not None:
        beyond = _says(table, chunk, layout, side, negative, positive)
        unsigned = ~beyond & ~has_word(chunk.columns[side], positive)
        return np.where(unsigned, np.nan, np.where(beyond, -np.abs(values), values))
    return -np.abs(values) if unit in negative else values


def _unit(name: str) -> str:
    """The unit or hemisphere in a column's name: 'Lon (°W)' has w, and 'latitudeE7' has e7."""
    if inside := bracketed(name):
        return re.sub("^deg(rees)?", "", plain(inside))
    if side := re.search("[_ °](s|south|w|west)$", name.lower()):
        return side[1]
    end = re.search(r"(e[567]|rad|ddmm)$|^(?:x|y|easting|northing)(m|km|ft)$", plain(name))
    return end[1] or end[2] if end else ""


def _side_column(chunk: Chunk, layout: Layout, axis: str) -> int | None:
    """The column of an axis's hemisphere: by its name, or because one follows each coordinate."""
    if layout.lat is None or layout.lon is None:
        return None
    pair = "(ns|northsouth|hemisphere)" if axis == "lat" else "(ew|eastwest)"
    pattern = _SIDE_NAME.format(f"(gps)?{axis}", pair)
    for column, name in enumerate(layout.header):
        if re.fullmatch(pattern, plain(name)) and any(map(str.isalpha, chunk.sample(column))):
            return column
    for one, (positive, negative) in _SIDES.items():
        column = getattr(layout, one) + 1
        cells = chunk.sample(column) if column < len(layout.header) else []
        if not cells or not {cell.lower() for cell in cells} <= {*positive, *negative}:
            return None
    return int(getattr(layout, axis)) + 1


def _in_minutes(chunk: Chunk, layout: Layout) -> bool:
    """Whether numbers beside hemispheres are too large for degrees, as NMEA's 4630.0 is."""
    lat, lon = (np.abs(to_floats(chunk.columns[i or 0])) for i in (layout.lat, layout.lon))
    return bool(2 * np.count_nonzero((lat > 90) | (lon > 180)) > np.count_nonzero(lat + lon > 0))


def zones(chunk: Chunk, layout: Layout, timezone: str | None) -> pa.Array | None:
    """Each row's zone: from the time's header, or else from a column unless `timezone` is given."""
    stated = re.search(_ZONE_IN_NAME, layout.header[layout.time] if layout.header else "")
    # An abbreviation in a header often stands for summer and winter alike.
    if stated and not (timezone and re.fullmatch("(?!GMT)[A-Z]+T", stated[0])):
        return pa.repeat(stated[0], len(chunk))
    column = find_column(layout.header, _ZONE_COLUMN)
    return None if column is None or timezone else to_text(chunk.columns[column])
