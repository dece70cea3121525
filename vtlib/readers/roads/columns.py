"""What the columns of an edge table mean: lengths and speeds in their units, and who may drive."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vtlib.core.roads import notes
from vtlib.errors import InputError
from vtlib.readers.cells import (
    METRES_PER_UNIT,
    NO,
    bracketed,
    find_column,
    plain,
    shown,
    to_floats,
    to_text,
)
from vtlib.readers.roads.speed_limits import (
    KPH_PER_UNIT,
    closed_to_cars,
    fill_by_class,
    parse_speed_kph,
)

SHAPE = ("geometry", "wkt", "geom", "thegeom", "wkbgeometry", "geometrywkt", "linestring")
HIGHWAY = ("highway", "fclass")
_LENGTH = ("length", "distance", "len", "dist")
_SPEED_KPH = ("speedkph", "speedkmh")
_LIMIT = ("maxspeed", "speedlimit", "speed", "freespeed", "freeflowspeed", "postedspeed")
_LIKE_A_SPEED = re.compile("speed|spd|velocity|vmax|kph|kmh|mph|traveltime|freeflowtime")
_OTHER_CLASSES = (
    "facilitytype",
    "linktypename",
    "roadclass",
    "roadtype",
    "class",
    "linktype",
    "type",
)
_NOT_ROADS = ("railway", "waterway", "aerialway", "barrier", "power", "manmade", "building")
_USES = ("alloweduses", "allowedmodes", "modes", "allow")
_FOR_CARS = ("allowauto", "allowcar", "arauto", "drivable", "driveable", "isdrivable")
_CARS = {"all", "auto", "car", "cars", "drive", "hov", "hov2", "hov3", "motor_vehicle"}
_CARS |= {"passenger", "sov", "taxi", "truck", "vehicle"}
_OTHERS = {"bicycle", "bike", "bus", "ferry", "foot", "none", "parking", "pedestrian", "pt", "rail"}
_OTHERS |= {"railway", "ride", "ship", "subway", "train", "tram", "transit", "walk"}
_OSM_TAGS = ("oneway", "maxspeed", "junction", "access", "vehicle", "motor_vehicle", "motorcar")


@dataclass(frozen=True)
class RoadTable:
    """A node or edge table held whole, less its blank rows."""

    label: str
    header: list[str]  # Empty if the file has none.
    columns: list[pa.Array]
    rows: np.ndarray  # As the user's editor numbers them.
    row_word: str = "row"
    crs: Any = None
    units: Mapping[str, str] = field(default_factory=dict)  # Of a bare "length" and "speed".

    @property
    def name(self) -> str:
        """Of the file, with its sheet or layer."""
        return Path(self.label).name.lower()

    def get(self, names: Sequence[str]) -> pa.Array | None:
        found = find_column(self.header, names)
        return None if found is None else self.columns[found]

    def words(self, names: Sequence[str]) -> np.ndarray:
        """A column in lower case. It is blank where a value is missing, or the whole column."""
        if (cells := self.get(names)) is None:
            return np.full(len(self.rows), "", object)
        missing = r"^(nan|na|n/a|null|<na>|<null>|\\n)$"
        text = pc.utf8_lower(pc.utf8_normalize(to_text(cells), "NFKC"))  # full-width letters
        return pc.replace_substring_regex(text, missing, "").to_numpy(zero_copy_only=False)

    def take(self, rows: np.ndarray) -> "RoadTable":
        return replace(self, columns=[c.take(rows) for c in self.columns], rows=self.rows[rows])

    def with_column(self, name: str, cells: pa.Array) -> "RoadTable":
        """This column comes first, so it stands in for any other of its name."""
        return replace(self, header=[name, *self.header], columns=[cells, *self.columns])

    def place(self, index: int) -> str:
        return f"{self.label}, {self.row_word} {self.rows[index]}"


def among(words: np.ndarray, known: Any) -> np.ndarray:
    return np.array([word in known for word in words], bool)


def to_shapes(cells: pa.Array) -> np.ndarray:
    """Shapely's geometries from WKB, WKT or PostGIS's forms of them. None where there is none."""
    import shapely

    if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
        return shapely.from_wkb(cells.to_numpy(zero_copy_only=False), on_invalid="ignore")
    text = pc.replace_substring_regex(to_text(cells), r"^SRID=\d+;", "")
    read = shapely.from_wkb if pc.any(pc.starts_with(text, "010")).as_py() else shapely.from_wkt
    return read(text.to_numpy(zero_copy_only=False), on_invalid="ignore")


def with_osm_tags(edges: RoadTable) -> RoadTable:
    """GDAL and QGIS pack most of a way's tags into one cell. Give them columns of their own."""
    packed = edges.get(("othertags",))
    for tag in _OSM_TAGS:
        if packed is not None and edges.get((plain(tag),)) is None:
            found = pc.extract_regex(to_text(packed), f'"{tag}"=>"(?P<value>[^"]*)"')
            edges = edges.with_column(tag, found.flatten()[0])
    return edges


def open_to_cars(edges: RoadTable, dropped: Counter[str], *, raw_ways: bool = False) -> np.ndarray:
    """The rows that a car may drive on. `access` is taken only from ways that nobody filtered."""
    closed = _closed_by_use(edges) | among(edges.words(_FOR_CARS), (*NO, "0.0"))
    for names in (HIGHWAY, _OTHER_CLASSES):
        classes = edges.words(names)
        closed |= among(classes, set(filter(closed_to_cars, set(classes))))
    if edges.get(HIGHWAY) is not None:
        other = np.any([edges.words((name,)) != "" for name in _NOT_ROADS], axis=0)
        closed |= other & (edges.words(HIGHWAY) == "")
    access = edges.words(("motorcar",))
    for name in ("motorvehicle", "vehicle", "access")[: 3 if raw_ways else 1]:
        access = np.where(access == "", edges.words((name,)), access)  # The most specific decides.
    closed |= among(access, ("no", "private") if raw_ways else ("no",))
    if closed.all():
        raise InputError(f"{edges.label} has only footways and the like. Give a drive network.")
    dropped[notes.CLOSED] += int(closed.sum())
    return np.flatnonzero(~closed)


def _closed_by_use(edges: RoadTable) -> np.ndarray:
    allowed, barred = edges.words(_USES), edges.words(("disallow",))
    uses = {cell: set(re.findall(r"\w+", cell)) for cell in {*allowed, *barred}}
    no_cars = {cell for cell, named in uses.items() if named and not named & _CARS}
    unknown = {cell for cell in no_cars if uses[cell] - _OTHERS}
    for row in np.flatnonzero(among(allowed, unknown))[:1]:
        raise InputError(
            f"{edges.place(row)}: cannot tell whether the allowed uses {shown(allowed[row])} "
            "include cars. Write auto where they do, and walk, bike or bus where they do not."
        )
    no_entry = {cell for cell, named in uses.items() if named & {"all", "passenger"}}
    return among(allowed, no_cars) | among(barred, no_entry)


def lengths_m(edges: RoadTable) -> np.ndarray:
    """NaN where none is given."""
    cells, metres = _measure(edges, _LENGTH, METRES_PER_UNIT)
    return np.full(len(edges.rows), np.nan) if cells is None else metres * to_floats(cells)


def speeds_kph(edges: RoadTable, dropped: Counter[str]) -> np.ndarray:
    """A stated speed, or else the limit, or else that of the road's class, or else NaN."""
    stated = edges.get(_SPEED_KPH)
    speed_kph = np.full(len(edges.rows), np.nan) if stated is None else to_floats(stated)
    limits, unit_kph = _measure(edges, _LIMIT, KPH_PER_UNIT)
    if limits is not None:
        tags = edges.with_column("limit", limits).words(("limit",))
        units = edges.words([f"{name}unit{s}" for name in _LIMIT for s in ("", "s")])
        tags = np.where(tags == "", "", tags + " " + units)
        signed = [parse_speed_kph(tag, unit_kph) for tag in tags]
        speed_kph = np.where(speed_kph > 0, speed_kph, signed)
        unread = [tag for tag in tags[np.isnan(speed_kph)] if not re.match(r"$|0\b|-\d", tag)]
        dropped[notes.UNREAD_SPEED] += len(unread)
    elif stated is None:
        for name in [name for name in edges.header if _LIKE_A_SPEED.search(plain(name))][:1]:
            dropped[notes.UNUSED_COLUMN + shown(name, 30)] += len(edges.rows)
    return fill_by_class(speed_kph, edges.words(HIGHWAY).tolist(), dropped)


def _measure(
    edges: RoadTable, names: Sequence[str], units: Mapping[str, float]
) -> tuple[pa.Array | None, float]:
    """The column of one of these names, as in `length_ft` or `Length (ft)`, and its unit."""
    found = [
        (unit not in ("", "m"), rank, unit, column)
        for rank, name in enumerate(names)
        for column, title in enumerate(map(plain, edges.header))
        if title.startswith(name) and title not in _SPEED_KPH
        for unit in [title.removeprefix(name).removeprefix("in")]
        if not unit or unit in units
    ]
    if not found:
        return None, 1.0
    *_, unit, column = min(found)
    title, quantity = edges.header[column], "length" if names == _LENGTH else "speed"
    remark = bracketed(title)
    named = [word for word in map(plain, [remark, *re.split("[ ,]", remark)]) if word in units]
    if not named and ("/" in remark or 0 < len(remark) < 3):  # Longer ones are no unit: (posted).
        named = [remark]
    unit = unit or next(iter(named), plain(edges.units.get(quantity, "")))
    if unit and unit not in units:
        raise InputError(
            f"{edges.label}: the column {shown(title)} is in {shown(unit)}, a unit that vtlib does "
            "not know. Give lengths in m, km, ft, yd or miles, and speeds in km/h, mph or m/s."
        )
    return edges.columns[column], units.get(unit, 1.0)
