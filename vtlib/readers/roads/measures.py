"""The lengths and speeds of edges. A unit that is not stated is judged by the values."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vtlib.core.roads import notes
from vtlib.errors import InputError
from vtlib.readers.cells import METRES_PER_UNIT, bracketed, plain, shown, to_floats
from vtlib.readers.roads.road_table import HIGHWAY, RoadTable, to_words
from vtlib.readers.roads.speed_limits import (
    KPH_PER_M_S,
    KPH_PER_MPH,
    KPH_PER_UNIT,
    fill_by_class,
    parse_speed_kph,
)

_LENGTH = ("length", "distance", "len", "dist")
_USUAL_DETOUR = (0.5, 3.0)  # An edge's length over the distance between its ends.
_DEGREES_PER_M = (4e-6, 1e-4)  # From the equator to the polar circles, with any usual detour.

_SPEED_KPH = ("speedkph", "speedkmh")
_LIMIT = ("maxspeed", "speedlimit", "speed", "freespeed", "freeflowspeed", "postedspeed")
_LIKE_A_SPEED = re.compile("speed|spd|velocity|vmax|kph|kmh|mph|traveltime|freeflowtime")
_NO_LIMIT = re.compile(r"$|0\b|-\d")  # What is written for a limit that is not known.
_FASTEST_M_S = 40.0
_MPH_SIGNS = (15, 25, 35, 55)  # Common in mph, and rare in km/h.
_NEARLY_ALL = 0.9


class _Column(NamedTuple):
    title: str
    cells: pa.Array
    scale: float | None  # To metres or km/h. None if the column states no unit.


def lengths_m(edges: RoadTable, straight_m: np.ndarray, dropped: Counter[str]) -> np.ndarray:
    """The first column of lengths that fits the distances between the edges' ends.

    NaN where none is given or it is impossible. Those edges are then measured.
    """
    misfits = {}
    for column in _columns(edges, "length", _LENGTH, METRES_PER_UNIT):
        length_m = (column.scale or 1.0) * to_floats(column.cells)
        known = (straight_m > 1) & ~np.isnan(length_m)
        detour = np.median(length_m[known] / straight_m[known]) if known.any() else 1.0
        if _USUAL_DETOUR[0] < detour < _USUAL_DETOUR[1]:
            return np.where(length_m < straight_m / 2 - 1, np.nan, length_m)
        if _DEGREES_PER_M[0] < detour < _DEGREES_PER_M[1]:
            dropped["edges whose length in degrees was passed over"] += edges.n_rows
        else:
            misfits[column.title] = detour
    if misfits:
        title, detour = next(iter(misfits.items()))
        raise InputError(
            f"{edges.label}: the lengths in {shown(title)} are typically {detour:.3g} times the "
            "distance between their ends. Give them in metres, name their unit in the header, as "
            "in length_km, length_ft or length_miles, or leave them out."
        )
    return np.full(edges.n_rows, np.nan)


def speeds_kph(edges: RoadTable, dropped: Counter[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's speed from start to end, and on the way back.

    It is the stated speed, or else the limit, or else that of the road's class, or else NaN.
    """
    stated = edges.get(_SPEED_KPH)
    speed_kph = np.full(edges.n_rows, np.nan) if stated is None else to_floats(stated)
    limits = next(_columns(edges, "speed", (*_LIMIT, "maxspeedforward"), KPH_PER_UNIT), None)
    if limits is not None:
        tags = _tags(edges, limits)
        needed = ~(speed_kph > 0)
        scale = limits.scale or _scale_by_values(limits.title, tags[needed], dropped)
        speed_kph = np.where(needed, [parse_speed_kph(tag, scale) for tag in tags], speed_kph)
        unread = [tag for tag in tags[np.isnan(speed_kph)] if not _NO_LIMIT.match(tag)]
        dropped[notes.UNREAD_SPEED] += len(unread)
    elif stated is None and (unused := [t for t in edges.header if _LIKE_A_SPEED.search(plain(t))]):
        dropped[notes.UNUSED_COLUMN + shown(unused[0], 30)] += edges.n_rows
    speed_kph = fill_by_class(speed_kph, edges.words(HIGHWAY).tolist(), dropped)

    if limits is None or stated is not None or plain(limits.title) != "maxspeedforward":
        return speed_kph, speed_kph
    back_kph = np.array([parse_speed_kph(tag, scale) for tag in edges.words(("maxspeedbackward",))])
    return speed_kph, np.where(np.isnan(back_kph), speed_kph, back_kph)


def _tags(edges: RoadTable, limits: _Column) -> np.ndarray:
    """Limits as text, each with its unit if another column holds that."""
    tags = to_words(limits.cells)
    units = edges.words([f"{name}{ending}" for name in _LIMIT for ending in ("unit", "units")])
    return np.where((tags == "") | (units == ""), tags, tags + " " + units)


def _scale_by_values(title: str, tags: np.ndarray, dropped: Counter[str]) -> float:
    """The km/h that a bare number stands for. Limits are round in the unit of their signs."""
    values = to_floats(pa.array([tag for tag in tags if not tag[-1:].isalpha()], pa.string()))
    values = values[values > 0]
    if not len(values):
        return 1.0
    is_slow = np.quantile(values, _NEARLY_ALL) <= _FASTEST_M_S
    if is_slow and _share_round(values) < _NEARLY_ALL:
        has_fractions = np.mean(values % 1 > 0) > 1 - _NEARLY_ALL
        round_if_m_s = has_fractions and _share_round(KPH_PER_M_S * values) >= _NEARLY_ALL
        if round_if_m_s or title.lower() == "freespeed":  # As MATSim spells it.
            dropped[notes.READ_AS_M_S] += len(values)
            return KPH_PER_M_S
        dropped[notes.PERHAPS_M_S] += len(values)
    elif np.isin(values, _MPH_SIGNS).mean() > 0.5:
        dropped[notes.PERHAPS_MPH] += len(values)
    return 1.0


def _share_round(speeds_kph: np.ndarray) -> float:
    """The share that is a multiple of 5, in km/h or in mph."""
    signs = np.array([speeds_kph, speeds_kph / KPH_PER_MPH])
    tolerance = 0.2  # A speed in m/s with one decimal is up to 0.18 km/h off.
    return float((np.abs(signs - 5 * np.round(signs / 5)) < tolerance).mean(axis=1).max())


def _columns(
    edges: RoadTable, quantity: str, names: Sequence[str], units: Mapping[str, float]
) -> Iterator[_Column]:
    """The columns with these names, best first. A unit is as in `length_ft` or `Length (ft)`."""
    found = []
    for column, title in enumerate(map(plain, edges.header)):
        for rank, name in enumerate(names):
            unit = title.removeprefix(name).removeprefix("in")
            if title.startswith(name) and title not in _SPEED_KPH and (not unit or unit in units):
                found.append((unit not in ("", "m"), rank, unit, column))
    for *_, unit, column in sorted(found):
        title = edges.header[column]
        unit = unit or _unit_in_brackets(title, units) or plain(edges.units.get(quantity, ""))
        if unit and unit not in units:
            raise InputError(
                f"{edges.label}: the column {shown(title)} is in {shown(unit)}, a unit that vtlib "
                "does not know. Give lengths in m, km, ft, yd or miles, and speeds in km/h, mph or "
                "m/s."
            )
        yield _Column(title, edges.columns[column], units.get(unit))


def _unit_in_brackets(title: str, units: Mapping[str, float]) -> str:
    remark = bracketed(title)
    for word in map(plain, [remark, *re.split("[ ,]", remark)]):
        if word in units:
            return word
    is_unit = "/" in remark or len(remark) < 3  # Longer ones are no unit: (posted).
    return remark if is_unit else ""
