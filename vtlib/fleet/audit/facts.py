"""What the report says beside the measurements: the input, the settings and the run's warnings."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from vtlib.errors import InputError
from vtlib.fleet.audit.uses import LIVE
from vtlib.plot.names import setting_names

FACTS_VERSION = 2  # Version 1 is unmarked, and stored an advice where this has the limits.


@dataclass(frozen=True)
class Facts:
    """Plain JSON values that hold no vehicle id and no position.

    An earlier vtlib did not record those that have defaults.
    """

    label: str  # The city's name.
    region: str
    simulated_fleet: bool
    simulated_roads: bool
    n_nodes: int
    n_edges: int
    interpolated_share: float  # Of the scored positions, those that lie between two fixes.
    parts: dict[str, dict[str, int]]  # The vehicles, trips and slots of history, targets and all.
    dropped: list[dict[str, Any]]  # Each has an input, a cause and a count.
    limits: dict[str, Any]  # As they were given.
    made: str | None = None  # The day of the audit.
    version: str | None = None  # Of vtlib.
    seed: int | None = None
    period: list[str] | None = None  # The first and the last day of the traces.
    inputs: list[tuple[str, str]] = field(default_factory=list)  # Each kind, and its files.
    warnings: list[str] = field(default_factory=list)
    searches: list[str] = field(default_factory=list)  # What each search found.
    descriptions: dict[str, str] = field(default_factory=dict)  # What each setting does.
    released: dict[str, list[str]] = field(default_factory=dict)  # Each file's untested columns.
    send_parked: bool | None = None
    use: str = LIVE
    # For the protect command: whether each setting needs "roads" and "history", the paths of the
    # "roads" and the "traces" if they can be shown, and the options with which traces are read.
    needs: dict[str, list[str]] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)
    reading: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"facts_version": FACTS_VERSION}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], results: pd.DataFrame) -> Self:
        """The facts of any version, which were stored beside these results."""
        version = stored.get("facts_version", 1)
        if version > FACTS_VERSION:
            raise InputError("This audit was written by a later vtlib. Upgrade vtlib to open it.")
        if version == 1:
            stored = {**stored, **_upgrade(stored, results)}
        names = {each.name for each in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in stored.items() if name in names})


def _upgrade(stored: Mapping[str, Any], results: pd.DataFrame) -> dict[str, Any]:
    """The facts that version 1 kept in another form."""
    mechanisms = dict(zip(setting_names(results), results["mechanism"], strict=True))
    sentences = dict(stored.get("mechanisms", []))
    has_advice = "advice" in stored
    return {
        "limits": stored["advice"]["limits"]
        if has_advice
        else {"min_error_km": stored["min_error_km"]},
        "descriptions": {
            name: sentences[mechanism]
            for name, mechanism in mechanisms.items()
            if mechanism in sentences
        },
        "released": {name: [] for name, mechanism in mechanisms.items() if mechanism == "released"},
    }
