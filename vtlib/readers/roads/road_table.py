"""A table of nodes, edges or lines, held whole."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vtlib.readers.cells import find_column, is_binary, to_text

SHAPE = ("geometry", "wkt", "geom", "thegeom", "wkbgeometry", "geometrywkt", "linestring")
HIGHWAY = ("highway", "fclass")
_MISSING = r"^(nan|na|n/a|null|<na>|<null>|\\n)$"


@dataclass(frozen=True)
class RoadTable:
    """A table less its blank rows. Its columns are asked for by their plain names."""

    label: str
    header: list[str]  # Empty if the file has none.
    columns: list[pa.Array]
    rows: np.ndarray  # As the user's editor numbers them.
    row_word: str = "row"
    crs: Any = None
    units: Mapping[str, str] = field(default_factory=dict)  # Of a bare "length" and "speed".

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def name(self) -> str:
        """Of the file, with its sheet or layer."""
        return Path(self.label).name.lower()

    def get(self, names: Sequence[str]) -> pa.Array | None:
        """The column with the first of these names that the table has."""
        found = find_column(self.header, names)
        return None if found is None else self.columns[found]

    def words(self, names: Sequence[str]) -> np.ndarray:
        """As `get`, in lower case. It is all blank if there is no such column."""
        cells = self.get(names)
        return np.full(self.n_rows, "", object) if cells is None else to_words(cells)

    def take(self, rows: np.ndarray) -> "RoadTable":
        return replace(self, columns=[c.take(rows) for c in self.columns], rows=self.rows[rows])

    def with_column(self, name: str, cells: pa.Array) -> "RoadTable":
        """This column comes first, so it stands in for any other of its name."""
        return replace(self, header=[name, *self.header], columns=[cells, *self.columns])

    def place(self, index: int) -> str:
        """Where a row is, for a message."""
        return f"{self.label}, {self.row_word} {self.rows[index]}"


def to_words(cells: pa.Array) -> np.ndarray:
    """Cells in lower case, and blank where a value is missing."""
    text = pc.utf8_lower(pc.utf8_normalize(to_text(cells), "NFKC"))  # full-width letters
    return pc.replace_substring_regex(text, _MISSING, "").to_numpy(zero_copy_only=False)


def among(words: np.ndarray, known: Container[str]) -> np.ndarray:
    return np.array([word in known for word in words], bool)


def first(mask: np.ndarray) -> int | None:
    """The first row that is marked, if any is."""
    return int(mask.argmax()) if mask.any() else None


def to_shapes(cells: pa.Array) -> np.ndarray:
    """Shapely's geometries from WKB, WKT or PostGIS's forms of them. None where there is none."""
    import shapely

    if is_binary(cells):
        return shapely.from_wkb(cells.to_numpy(zero_copy_only=False), on_invalid="ignore")
    text = pc.replace_substring_regex(to_text(cells), r"^SRID=\d+;", "")
    text = pc.replace_substring(text, "\u00a0", " ")
    is_hex = pc.any(pc.starts_with(text, "010")).as_py()
    read = shapely.from_wkb if is_hex else shapely.from_wkt
    return read(text.to_numpy(zero_copy_only=False), on_invalid="ignore")
