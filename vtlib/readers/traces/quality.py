"""Fixes that the logger's own measures of quality speak against.

A position from a cell tower, or the last one repeated in a tunnel, looks like a stop. Loggers also
fill these columns with placeholders, or in other units, so they are judged by the whole input.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vtlib.readers.cells import (
    METRES_PER_UNIT,
    NO,
    YES,
    bracketed,
    flags,
    has_word,
    is_text,
    plain,
    shown,
    to_floats,
)
from vtlib.readers.table import Chunk

Measures = NDArray[np.float32]

_OF = "(gps|gnss|geo|fix|pos|position|loc|location|point|coords|attributes|properties)"
# Speed, height and the like have accuracies too, and each system its own count of satellites.
_NOT_OF_ANOTHER = (
    "(?!.*(vert|^vacc|alt|speed|bear|head|course|time|activity|glonass|galileo|beidou))"
)
_UNIT = "(in)?(m|meters|metres|ft|cm|mm)"
_KINDS = {  # By a column's plain name.
    "error": (
        f"{_NOT_OF_ANOTHER}(.*(accuracy|uncertainty|errorradius).*|.*err(or)?{_UNIT}"
        f"|({_OF}|horizontal|horiz|h)+err(or)?"
        f"|({_OF}|horizontal|horiz|h)*(acc|precision|eph|epe|hpe|ehpe)({_UNIT})?)"
    ),
    "dilution": f"{_OF}*[hp]dop",
    "age": f"{_OF}+age(s|sec|seconds)?|ageoffix",
    "satellites": (
        f"{_NOT_OF_ANOTHER}(.*(satellite|sats).*|({_OF}|n|num)*(sat|svs?)(count|num|no)?)"
    ),
    "stale": f"(is)?{_OF}*(is)?(outdated|stale|frozen|cached|lastknown|old){_OF}*(flag)?",
    "locked": f"(is|has)?({_OF}+(lock|locked|ok|fixed)|fix|located)",
    "source": f"{_OF}*(provider|source)|{_OF}+(type|method|mode)",
}
# The most that a usable fix has. A stop is 75 m wide, and takes 3 minutes.
_LIMITS = {"error": 100.0, "dilution": 20.0, "age": 60.0}
_WORDS = {"error": "an accuracy worse than {:.0f} m", "dilution": "a dilution above {:.0f}"}
_WORDS |= {"age": "an age above {:.0f} s"}
_TIMES_THE_BEST = 5  # A poor fix is also this far above the best tenth, whatever the unit.
_FEWEST_SATELLITES = 3  # Fewer give no position.
_TOWERS = ("cell", "cellular", "cellid", "cell_id", "tower", "cell_tower", "lbs", "gsm")
_MEANS_OF_POSITIONING = {"gps", "gnss", "fused", "wifi", "network", "passive", *_TOWERS}
_NOT_REPORTED = 0.95  # If a mark is on this share of a vehicle's fixes, it is a placeholder.


@lru_cache(maxsize=4096)
def kind_of(title: str) -> str | None:
    """What a column says of a fix's quality, by its name. None if it says nothing."""
    return next((kind for kind, name in _KINDS.items() if re.fullmatch(name, plain(title))), None)


def tells_quality(title: str, chunk: Chunk, column: int) -> bool:
    """Whether a column is one of quality. A `provider` may as well be a company."""
    if kind_of(title) != "source":
        return kind_of(title) is not None
    return any(cell.lower() in _MEANS_OF_POSITIONING for cell in chunk.sample(column))


def read_measures(chunk: Chunk, header: Sequence[str]) -> dict[str, Measures]:
    """Each column of quality as numbers: an amount, or else 1 for a poor fix and 0 for others."""
    kinds = {column: kind for column, title in enumerate(header) if (kind := kind_of(title))}
    # Android's "network" also means Wi-Fi, which an accuracy tells from a tower.
    towers = _TOWERS if "error" in kinds.values() else (*_TOWERS, "network")
    poor_words = {"stale": (*YES, "t"), "locked": (*NO, "f"), "source": towers}
    measures = {}
    for column, kind in kinds.items():
        cells, title = chunk.columns[column], header[column]
        values: np.ndarray
        if kind in poor_words:
            values = has_word(cells, poor_words[kind])
        elif kind == "satellites":
            count = to_floats(cells)
            values = (count >= 0) & (count < _FEWEST_SATELLITES)
        else:
            values = _amounts(cells) * (_metres_per_unit(title) if kind == "error" else 1)
        measures[title] = np.minimum(values, 1e9, dtype=np.float64).astype(np.float32)
    return measures


def _amounts(cells: pa.Array) -> np.ndarray:
    """Numbers. Among whole ones, 2,000 and 2.000 are two thousand."""
    if not is_text(cells):
        return to_floats(cells)
    found = cells.dictionary_encode(null_encoding="encode")
    separated = flags(pc.match_substring_regex(found.dictionary, "[.,]"))
    grouped = flags(pc.match_substring_regex(found.dictionary, r"^[1-9]\d?[.,]\d{3}$"))
    values, codes = to_floats(found.dictionary), found.indices.to_numpy()
    n_whole = np.count_nonzero((~separated & (values > 0))[codes])
    if (grouped == separated).all() and np.count_nonzero(grouped[codes]) < n_whole:
        values = np.where(grouped, 1000 * values, values)
    return values[codes]


def _metres_per_unit(title: str) -> float:
    ending = re.search("(ft|cm|mm)$", plain(title))
    unit = plain(bracketed(title)) or (ending[0] if ending else "m")
    return {"cm": 0.01, "mm": 0.001, **METRES_PER_UNIT}.get(unit, 1.0)


def poor_fixes(
    measures: Mapping[str, Measures], vehicle: np.ndarray
) -> tuple[dict[str, NDArray[np.bool_]], list[str]]:
    """The fixes to drop by cause, and a note on each column that could not be followed."""
    poor, notes = {}, []
    for title, values in measures.items():
        kind, where = str(kind_of(title)), f"in the column {shown(title)}"
        if kind in _LIMITS:
            stated = values[values > 0]
            best = float(np.quantile(stated, 0.1)) if len(stated) else 0.0
            limit = _LIMITS[kind]
            if best <= limit:
                limit = max(limit, _TIMES_THE_BEST * best)
            elif len(stated) > len(values) / 2:  # Or else it is stated for the poor fixes alone.
                what = _WORDS[kind].format(limit)
                notes.append(f"Nearly all fixes have {what} {where}, so none was dropped for it.")
                continue
            poor[f"fixes with {_WORDS[kind].format(limit)} {where}"] = values > limit
        elif (marked := values == 1).any():
            shares = np.bincount(vehicle, marked) / np.maximum(np.bincount(vehicle), 1)
            always = shares >= _NOT_REPORTED
            poor[f"fixes marked as stale or not from GPS {where}"] = marked & ~always[vehicle]
            if always.any():
                notes.append(
                    f"Nearly all fixes of {always.sum():,} vehicle(s) are marked as stale or not "
                    f"from GPS {where}. That was taken for a placeholder, and they were kept."
                )
    return poor, notes
