"""What a user may say about their trace files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

PLACES = ("file", "folder", "sheet", "path")  # what `vehicle_column` may name besides a column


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


def option(name: str) -> str:
    """An option as a message names it, for Python and for the command line."""
    return f"{name} (--{name.replace('_', '-')})"
