"""Which edges a car may drive on, by their class of way and by who is allowed."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from vtlib.core.roads import notes
from vtlib.errors import InputError
from vtlib.readers.cells import NO, YES, is_text, plain, shown
from vtlib.readers.roads.road_table import HIGHWAY, RoadTable, among, first, to_words

# The values of OpenStreetMap's `highway` that make a public street, and those closed to cars.
STREET = re.compile(
    r"(motorway|trunk|primary|secondary|tertiary)(_link)?"
    r"|unclassified|residential|living_street|road"
)
_NOT_FOR_CARS = frozenset(
    {"abandoned", "bridleway", "bus_guideway", "construction", "corridor", "cycleway", "elevator"}
    | {"escalator", "footway", "no", "path", "pedestrian", "planned", "platform", "proposed"}
    | {"raceway", "razed", "steps", "trail"}
)
_PRIVATE_SERVICE = re.compile("alley|driveway|emergency_access|parking|private")
_OTHER_OSM_WAYS = ("railway", "waterway", "aerialway", "barrier", "power", "manmade", "building")

# How other schemas call their classes.
_CLASS_COLUMN = re.compile(
    "highway|fclass|mtfcc.*|(road|way|link|edge|segment|feature|facility|network|transport)?"
    "(sub)?(class|type|kind|category)(name|desc)?"
)
_ROAD = re.compile(
    "road|street|highway|freeway|motorway|arterial|collector|local|ramp|residential|primary"
    "|secondary|tertiary|trunk|unclassified|service"
)
_NO_ROAD = re.compile(
    r"((light|heavy|mono)[ _]?)?rail(way|road)?|tram(way)?|subway|metro|funicular|\w+_gauge|ferry"
    r"|water(way)?|river|stream|canal|(foot|walk|cycle|bike|bridle)[ _]?(way|path)|sidewalk"
    r"|crosswalk|stair(s|way)|steps|pedestrian|path|trail"
)
_ABOUT_A_ROAD = re.compile("name|ref|side|cycle|bike|foot|cross|bridge|tunnel|allow|uses|modes")
_STREET_SUFFIXES = {"avenue", "boulevard", "drive"}  # Beside these, Trail and Path are streets too.
_MOST_CLASSES = 50  # A column with more values holds something else.
# In the US Census's TIGER, roads are S1..., but for walkways, stairs, bike paths and bridle paths.
_TIGER_NO_ROAD = re.compile(r"s1(710|720|820|830)|[a-rt-z]\d{4}")
_TIGER_STREET = re.compile(r"s1[124]00")

_USES = ("alloweduses", "allowedmodes", "modes", "allow")
_FOR_CARS = ("allowauto", "allowcar", "arauto", "drivable", "driveable", "isdrivable")
_CARS = {"all", "auto", "car", "cars", "drive", "hov", "hov2", "hov3", "motor_vehicle"}
_CARS |= {"passenger", "sov", "taxi", "truck", "vehicle"}
_OTHERS = {"bicycle", "bike", "bus", "ferry", "foot", "none", "parking", "pedestrian", "pt", "rail"}
_OTHERS |= {"railway", "ride", "ship", "subway", "train", "tram", "transit", "walk"}


def is_street(tags: dict[str, str]) -> bool:
    """Whether a way of OpenStreetMap is a public street that a car may drive on."""
    kinds = ("motorcar", "motor_vehicle", "vehicle", "access")  # The most specific one decides.
    access = next((tags[kind] for kind in kinds if kind in tags), "yes")
    return bool(
        STREET.fullmatch(tags.get("highway", "no"))
        and tags.get("area") != "yes"
        and access not in ("no", "private")
        and not _PRIVATE_SERVICE.search(tags.get("service", ""))
    )


def open_to_cars(edges: RoadTable, dropped: Counter[str], *, raw_ways: bool = False) -> np.ndarray:
    """The rows that a car may drive on. `access` is taken only from ways that nobody filtered."""
    closed = _closed_by_use(edges) | among(edges.words(_FOR_CARS), (*NO, "0.0"))
    access = edges.words(("motorcar",))
    for name in ("motorvehicle", "vehicle", "access") if raw_ways else ("motorvehicle",):
        access = np.where(access == "", edges.words((name,)), access)  # The most specific decides.
    closed |= among(access, ("no", "private") if raw_ways else ("no",))
    has_osm_classes = edges.get(HIGHWAY) is not None
    if has_osm_classes:
        is_other_way = np.any([edges.words((name,)) != "" for name in _OTHER_OSM_WAYS], axis=0)
        closed |= is_other_way & (edges.words(HIGHWAY) == "")
    doubtful = {}
    for title, cells in zip(edges.header, edges.columns, strict=False):
        if has_osm_classes and not _CLASS_COLUMN.fullmatch(plain(title)):
            continue
        no_road, is_class = _not_roads(title, cells)
        if is_class:
            closed |= no_road
        else:
            doubtful[title] = no_road
    if closed.all():
        raise InputError(f"{edges.label} has only footways and the like. Give a drive network.")
    dropped[notes.CLOSED] += int(closed.sum())
    for title, no_road in doubtful.items():
        dropped[notes.PERHAPS_NO_ROAD + shown(title, 30)] = int((no_road & ~closed).sum())
    return np.flatnonzero(~closed)


def _not_roads(title: str, cells: pa.Array) -> tuple[np.ndarray, bool]:
    """The rows that a column calls no road, and whether it is a column of classes.

    That is known by its name, or because it calls most rows some kind of road.
    """
    name = plain(title)
    if _CLASS_COLUMN.fullmatch(name):
        words = to_words(cells)
        test = _TIGER_NO_ROAD.fullmatch if name.startswith("mtfcc") else _names_no_road
        return _where(words, test), True
    if name.startswith("is") and _NO_ROAD.fullmatch(name.removeprefix("is")):
        return among(to_words(cells), YES), True
    if not is_text(cells) or _ABOUT_A_ROAD.search(name) or not _has_few_values(cells):
        return np.zeros(len(cells), bool), False
    words = to_words(cells)
    if not _STREET_SUFFIXES.isdisjoint(words):
        return np.zeros(len(cells), bool), False
    if _where(words, _TIGER_STREET.fullmatch).mean() > 0.5:
        return _where(words, _TIGER_NO_ROAD.fullmatch), True
    no_road = _where(words, lambda value: all(map(_NO_ROAD.fullmatch, value.split("/"))))
    return no_road, bool((_where(words, _ROAD.search) & ~no_road).mean() > 0.5)


def _where(words: np.ndarray, test: Callable[[str], object]) -> np.ndarray:
    """Which rows pass a test, which is run once for each value."""
    return among(words, set(filter(test, set(words))))


def _has_few_values(cells: pa.Array) -> bool:
    return all(len(part.unique()) <= _MOST_CLASSES for part in (cells[:1000], cells))


def _names_no_road(road_class: str) -> bool:
    """Whether any part of an edge is a footway or the like. A tram line on a street is a road."""
    words = re.findall(r"\w+", road_class)
    if not _NOT_FOR_CARS.isdisjoint(words):
        return True
    other_words = [word for word in words if not _NO_ROAD.fullmatch(word)]
    return len(other_words) < len(words) and not any(map(_ROAD.search, other_words))


def _closed_by_use(edges: RoadTable) -> np.ndarray:
    """The rows whose lists of allowed or barred users leave cars out."""
    allowed, barred = edges.words(_USES), edges.words(("disallow",))
    uses = {cell: set(re.findall(r"\w+", cell)) for cell in {*allowed, *barred}}
    no_cars = {cell for cell, named in uses.items() if named and not named & _CARS}
    unknown = {cell for cell in no_cars if uses[cell] - _OTHERS}
    if (row := first(among(allowed, unknown))) is not None:
        raise InputError(
            f"{edges.place(row)}: cannot tell whether the allowed uses {shown(allowed[row])} "
            "include cars. Write auto where they do, and walk, bike or bus where they do not."
        )
    no_entry = {cell for cell, named in uses.items() if named & {"all", "passenger"}}
    return among(allowed, no_cars) | among(barred, no_entry)
