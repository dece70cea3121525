"""What a user may say about their trace files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

PLACES = ("file", "folder", "sheet", "path")  # What `vehicle_column` may name besides a column.
KEYWORDS = {"vehicle": PLACES, "fare": ("none",)}  # The same, for each role.


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `read_traces`, which documents them."""

    vehicle_column: str | None = None
    time_column: str | None = None
    lat_column: str | None = None
    lon_column: str | None = None
    fare_column: str | None = None
    columns: Sequence[str] | None = None
    time_format: str | None = None
    timezone: str | None = None
    crs: Any = None
    encoding: str | None = None
    as_sent: bool = False  # The rows are what a recipient sees. See `read_reports`.

    @property
    def vehicle_parts(self) -> list[str]:
        """The names that `vehicle_column` joins, as in agency_id+vehicle_id."""
        return [name.strip() for name in str(self.vehicle_column or "").split("+")]


def option(name: str) -> str:
    """An option as a message names it, for Python and for the command line."""
    return f"{name} (--{name.replace('_', '-')})"
