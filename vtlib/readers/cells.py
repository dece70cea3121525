"""Column names, numbers and ids as people type them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vtlib.core import limits

Floats = NDArray[np.float64]

LAT_NAMES = ("lat", "latitude", "gpslat", "gpslatitude", "locationlat", "positionlat", "latdeg")
LON_NAMES = (
    *("lon", "lng", "long", "longitude", "gpslon", "gpslng", "gpslongitude"),
    *("locationlong", "locationlon", "positionlong", "londeg"),
)
Y_NAMES = ("y", "northing", "ycoord")
X_NAMES = ("x", "easting", "xcoord")
YES = ("true", "yes", "y", "1", "ja", "wahr", "oui", "vrai", "si", "sí", "vero", "verdadero")
NO = ("false", "no", "n", "0", "nein", "falsch", "non", "faux", "falso")
METRES_PER_UNIT = {
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 1.0),
    **dict.fromkeys(("km", "kilometer", "kilometers", "kilometre", "kilometres"), 1000.0),
    **dict.fromkeys(("mi", "mile", "miles"), 1609.344),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("yd", "yard", "yards"), 0.9144),
}
_BRACKETS = r"(?<=.)[(\[](.*?)[)\]]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column name less case, accents, punctuation and units: 'Lat. (°)' is 'lat'."""
    bare = re.sub(_BRACKETS, "", unicodedata.normalize("NFKD", name[:200]))
    return "".join(filter(str.isalnum, bare.casefold()))


def bracketed(name: str) -> str:
    """What a column's name has in brackets, where its unit usually stands."""
    return " ".join(re.findall(_BRACKETS, unicodedata.normalize("NFKC", name[:200])))


def find_column(header: Sequence[str], names: Iterable[str]) -> int | None:
    """The position of the first of these plain names that the header has."""
    have = [plain(name) for name in header]
    return next((have.index(name) for name in names if name in have), None)


def shown(value: object, width: int = 60) -> str:
    """A user's value, quoted and shortened for a message."""
    text = str(value)
    return repr(text if len(text) <= width else text[:width] + "...")


def quoted(names: Sequence[str], most: int = 15) -> str:
    """The first few of a user's names, each as `shown`, for a message."""
    first = ", ".join(shown(name, 30) for name in names[:most]) or "nothing"
    return f"{first}, ..." if names[most:] else first


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_binary(cells: pa.Array) -> bool:
    return bool(pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type))


def check_id_lengths(ids: pa.Array, label: str) -> None:
    longest = pc.max(pc.utf8_length(ids)).as_py() or 0
    mend = "Check that this is the column of ids, and that its quotes are closed"
    limits.check(f"{label} has an id of", longest, limits.MAX_ID_CHARACTERS, "characters", mend)


def flags(mask: pa.Array) -> NDArray[np.bool_]:
    """An Arrow mask for NumPy. A missing value is false."""
    return np.asarray(mask.fill_null(False).to_numpy(zero_copy_only=False))


def has_word(cells: pa.Array, words: Sequence[str]) -> NDArray[np.bool_]:
    """Which cells hold one of these words, in any case. 1.0 is the word 1."""
    found = to_text(cells).dictionary_encode()
    known = [word.lower().removesuffix(".0") in words for word in found.dictionary.to_pylist()]
    return np.array(known, bool)[found.indices.to_numpy()]


def to_text(cells: pa.Array) -> pa.Array:
    """Trimmed text, empty where a value is missing."""
    if pa.types.is_floating(cells.type):
        # Whole numbers become floats in any column that has a gap: 7.0 is still the id 7.
        values = cells.to_numpy(zero_copy_only=False)
        gaps = np.isnan(values)
        whole = ((values == np.floor(values)) & (np.abs(values) < 2**63)) | gaps
        values = np.where(gaps, 0, values).astype(np.int64) if whole.all() else values
        cells = pa.array(values, mask=gaps)
    try:
        text = cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = pa.array([None if v is None else str(v) for v in cells.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(text).fill_null("")


def to_floats(cells: pa.Array) -> Floats:
    """Numbers, NaN where a cell holds none. Reads decimal commas, '1,234.5' and '8.6° W'."""
    try:
        numbers = cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        numbers = _typed_numbers(to_text(cells))
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def _typed_numbers(text: pa.Array) -> pa.Array:
    if not pc.all(pc.match_substring_regex(text, r"^[-+\d.,]*$")).as_py():
        text = pc.utf8_normalize(pc.replace_substring(text, "º", "°"), "NFKC")  # full-width digits
        for pattern, replacement in (
            ("[\u2212\u2013]", "-"),
            ("[\u2019' ](\\d{3})", r"\1"),
            (r"^'|\s*°", ""),
            (r"^(?:[NE]\s*([\d.,]+)|([\d.,]+)\s*[NE])$", r"\1\2"),
            (r"^(?:[SW]\s*([\d.,]+)|([\d.,]+)\s*[SW])$", r"-\1\2"),
        ):
            text = pc.replace_substring_regex(text, pattern, replacement)
    commas = text.filter(pc.match_substring(text, ","))
    if len(commas):
        grouping = pc.all(pc.match_substring_regex(commas, _GROUPED)).as_py()
        if grouping and pc.any(pc.match_substring_regex(text, r"\.|,.*,")).as_py():
            text = pc.replace_substring(text, ",", "")
        else:
            dotted = pc.match_substring_regex(text, r"^[-+]?\d{1,3}(\.\d{3})+,")
            text = pc.if_else(dotted, pc.replace_substring(text, ".", ""), text)
            text = pc.replace_substring(text, ",", ".")
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())


def to_pairs(cells: pa.Array) -> tuple[Floats, Floats]:
    """The two numbers of each 'POINT (a b)', 'a, b' or point in well-known binary."""
    if is_binary(cells):
        import shapely

        points = shapely.from_wkb(cells.to_numpy(zero_copy_only=False), on_invalid="ignore")
        points[shapely.is_empty(points)] = None
        return shapely.get_x(points), shapely.get_y(points)
    if is_text(cells) and (numbers := _plain_pairs(cells)) is not None:
        return numbers[::2], numbers[1::2]
    number = r"[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
    pair = rf"(?P<a>{number})[\s,;]+(?P<b>{number})(?:\s+{number})?"
    text = to_text(cells)
    found = pc.extract_regex(text, rf"(?i)^(?:point\s*z?\s*)?[(\[]?\s*{pair}\s*[)\]]?$")
    cut_short = flags(pc.match_substring_regex(text, r"\([^)]*$"))
    a, b = (np.where(cut_short, np.nan, to_floats(part)) for part in found.flatten())
    return a, b


def _plain_pairs(text: pa.Array) -> Floats | None:
    """The numbers in turn, if all cells are 'POINT(a b)' or all 'a,b'. It is many times faster."""
    separator = ","
    if pc.all(pc.starts_with(text, "POINT("), skip_nulls=False).as_py():
        if not pc.all(pc.ends_with(text, ")")).as_py():
            return None
        text, separator = pc.ascii_trim(text, "POINT()"), " "
    parts = pc.split_pattern(text, separator)
    if not pc.all(pc.equal(pc.list_value_length(parts), 2), skip_nulls=False).as_py():
        return None
    numbers = to_floats(parts.flatten())
    return None if separator == "," and np.isnan(numbers).any() else numbers
