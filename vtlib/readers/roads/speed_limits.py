"""Speed limits as people tag them in OpenStreetMap."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

KPH_PER_MPH = 1.609344
KPH_PER_M_S = 3.6
KPH_PER_UNIT = {  # Without the stroke of km/h and m/s.
    **dict.fromkeys(("kph", "kmh", "kmph", "kmhr", "kmh1", "kmperhour"), 1.0),
    **dict.fromkeys(("mph", "mih", "mihr", "milesh", "milesperhour"), KPH_PER_MPH),
    **dict.fromkeys(
        ("ms", "mps", "msec", "ms1", "metrespersecond", "meterspersecond"), KPH_PER_M_S
    ),
    **dict.fromkeys(("fts", "fps", "feetpersecond"), KPH_PER_M_S * 0.3048),
    **dict.fromkeys(("knots", "kn", "kt"), 1.852),
}
_FASTEST_KPH = 200.0
# Limits that are implied by the kind of road, as in 'IT:urban'. They vary a little by country.
_IMPLIED_KPH = {
    **{"walk": 7.0, "living_street": 10.0, "bicycle_road": 30.0, "urban": 50.0, "rural": 90.0},
    **{"trunk": 110.0, "motorway": 130.0, "none": 130.0},
    **{"at:rural": 100.0, "de:rural": 100.0, "ch:rural": 80.0, "fr:rural": 80.0, "ru:urban": 60.0},
    **{"nsl_restricted": 30 * KPH_PER_MPH, "nsl_single": 60 * KPH_PER_MPH},
    **{"nsl_dual": 70 * KPH_PER_MPH, "gb:motorway": 70 * KPH_PER_MPH},
}


@lru_cache(maxsize=4096)
def parse_speed_kph(tag: str, unit_kph: float = 1.0) -> float:
    """The limit that a `maxspeed` tag states: the mean of several, and NaN for none.

    A bare number counts in steps of `unit_kph`.
    """
    tag = re.sub(r"(?<=[a-z])/(?=[hs])", "", tag.lower().strip())  # km/h is kmh
    tag = re.sub(r"\d+(\.\d*)?e[-+]?\d\d?", lambda number: f"{float(number[0]):f}", tag)
    pair = re.fullmatch(r"(\d+),(\d+)(\D*)", tag)
    if pair and not all(re.fullmatch(r"[1-9]\d?[05]", number) for number in pair.groups()[:2]):
        tag = tag.replace(",", ".")  # a decimal comma, not a list of limits such as 50,70
    speeds = []
    for value in re.split(r"""['"]\s*,\s*['"]""", tag):  # OSMnx's list of merged ways
        parts = [part.strip("[]'\" ") for part in re.split(r"[;|,]|(?<=\d)\s*[-/]", value)]
        # In '25-35 mph' the last unit is everyone's.
        unit = KPH_PER_UNIT.get(parts[-1].lstrip("0123456789. "), unit_kph)
        speeds += [_one_speed_kph(part, unit) for part in parts]
    known = [speed for speed in speeds if 0 < speed <= _FASTEST_KPH]
    return math.fsum(known) / len(known) if known else math.nan


def _one_speed_kph(text: str, unit_kph: float) -> float:
    """From a number with or without its unit, a zone such as DE:zone:30, or a kind of road."""
    if found := re.fullmatch(r"(\d+(?:\.\d*)?)\s*([a-z]*)", text):
        return float(found[1]) * (KPH_PER_UNIT.get(found[2], math.nan) if found[2] else unit_kph)
    if found := re.fullmatch(r"(\w\w)(?:-\w+)?:(?:zone:?)?(\d+)", text):
        return float(found[2]) * (KPH_PER_MPH if found[1] in ("gb", "uk", "us") else 1.0)
    return _IMPLIED_KPH.get(text, _IMPLIED_KPH.get(text.rpartition(":")[2], math.nan))


@lru_cache(maxsize=4096)
def _road_class(tag: str) -> str:
    """One class for a `highway` tag that may be a list, whatever its order."""
    return min(re.findall(r"\w+", tag.lower()), default="")


def fill_by_class(
    speed_kph: np.ndarray, highway: Sequence[str], dropped: Counter[str]
) -> np.ndarray:
    """Give an edge without a limit the median one of its class in this network, if there is one."""
    classes = np.array([_road_class(tag) for tag in highway], object)
    usual = pd.Series(speed_kph).groupby(classes).transform("median").to_numpy()
    fill = np.isnan(speed_kph) & ~np.isnan(usual) & (classes != "")
    dropped["edges given the median speed limit of their road class"] += int(fill.sum())
    return np.where(fill, usual, speed_kph)
