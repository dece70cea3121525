"""The audit: a notebook's steps from its parameters to its output folder."""

import contextlib
import html
import os
import urllib.parse
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from vtlib.errors import InputError
from vtlib.evaluation.cell import Cell, with_unaware
from vtlib.evaluation.evaluate import evaluate_cells
from vtlib.evaluation.frame import SUBSETS, Results, with_draws
from vtlib.evaluation.results import write_parquet
from vtlib.mechanisms.base import Mechanism
from vtlib.mechanisms.released import Released
from vtlib.progress import TERMINAL, noting_warnings
from vtlib.roads.geo import haversine_km
from vtlib.run import manifest
from vtlib.run.audit_params import NOTHING, AuditParams
from vtlib.run.places import locate, notebook_dir
from vtlib.run.report import Findings
from vtlib.run.scene import Scene, load_scene
from vtlib.run.staging import staged


class Audit:
    """The steps of an audit, each with the notebook's seed, jobs and limits."""

    def __init__(self, params: AuditParams) -> None:
        self.params = params
        self._warnings: dict[str, list[str]] = {}  # By step, so a step run again starts afresh.

    @classmethod
    def from_notebook(cls, namespace: MutableMapping[str, Any]) -> Self:
        """Check a notebook's parameters, before any work. Pass `globals()`."""
        return cls(AuditParams.from_notebook(namespace))

    @contextlib.contextmanager
    def _step(self, name: str) -> Iterator[None]:
        self._warnings[name] = []
        with noting_warnings(self._warnings[name]):
            yield

    @property
    def _running(self) -> dict[str, Any]:
        return self.params.model_dump(include={"seed", "jobs", "scheduler"})

    @cached_property
    def scene(self) -> Scene:
        """The roads, history and targets, with true positions on the routes that were driven."""
        with self._step("scene"):
            return load_scene(self.params)

    def settings(self, mechanisms: Any) -> list[Mechanism]:
        """A mechanism for each setting: the released file, then specs, objects or functions."""
        return [*self._released, *self.params.made_mechanisms(mechanisms)]

    @cached_property
    def _released(self) -> list[Mechanism]:
        with self._step("released"):
            return [read_released(self.params)] if self.params.released else []

    def evaluate(self, mechanisms: Any, attacks: Any) -> Results:
        """As `vt.evaluate`. A defence also faces attackers who do not know of it."""
        attacks = self.params.made_attacks(attacks)
        cells = [Cell(m, with_unaware(m, attacks)) for m in self._some(mechanisms)]
        history, targets = self.scene.history, self.scene.targets
        with self._step("evaluate"):
            return evaluate_cells(history, targets, cells, filtered=True, **self._running)

    def _some(self, mechanisms: Any) -> list[Mechanism]:
        if not (made := self.params.made_mechanisms(mechanisms)):
            raise InputError(NOTHING)
        return made

    def findings(self, results: Results) -> Findings:
        """All that the report shows."""
        table = with_draws(results, SUBSETS)
        return Findings.of(
            self.scene, table, results.tracks(), min_error_km=self.params.min_error_km
        )

    def write(self, results: Results, findings: Findings) -> "Written":
        """Write the output folder, and link to the report."""
        write_folder(self.params, findings, results.tracks())
        return Written(self.params.out_dir)

    def __repr__(self) -> str:
        return f"<Audit of {self.params.traces or 'a simulated fleet'}, into {self.params.out_dir}>"


def read_released(params: AuditParams) -> Released:
    """The released file, which is laid out as the traces are, or else needs no such options."""
    path = locate(params.released or "")
    if params.key or params.released_options is not None:  # With a key, the layout is protect's.
        return Released(
            path, key=params.key and locate(params.key), **params.released_options or {}
        )
    shared = {key: value for key, value in params.reader_options.items() if value is not None}
    shared.pop("fare_column", None)
    if shared.get("vehicle_column") in ("file", "folder", "sheet", "path") and path.is_file():
        del shared["vehicle_column"]
    try:
        return Released(path, **shared)
    except InputError as error:
        if shared.keys() <= {"timezone"}:
            raise
        with contextlib.suppress(InputError):
            return Released(path, timezone=params.timezone)
        raise InputError(
            f"{error} The released file was read with the options of the traces. "
            "Give it its own in released_options."
        ) from None


def write_folder(params: AuditParams, findings: Findings, tracks: pd.DataFrame) -> None:
    """Write all of it or nothing."""
    truth, guess = ([tracks[f"{who}_lat"], tracks[f"{who}_lon"]] for who in ("true", "estimated"))
    tracks = tracks.assign(error_km=haversine_km(*truth, *guess))
    if not params.with_map:  # Reports and estimates can be as good as the truth.
        tracks = tracks.drop(columns=tracks.filter(regex="_(lat|lon)$").columns)
    with staged(params.out_dir) as stage:
        findings.save(stage.folder)
        findings.write_report(stage.folder)
        write_parquet(stage.folder / "tracks.parquet", tracks)
        manifest.record(params, "audit", out=stage.folder)
        stage.publish()


@dataclass(frozen=True, repr=False)
class Written:
    """An audit's output folder. In a notebook it shows as a link to the report."""

    folder: Path

    def __repr__(self) -> str:
        return f"Report: {self.folder / 'report.html'}"

    def _repr_html_(self) -> str:
        by_command = TERMINAL in os.environ  # Which saves this notebook inside the folder.
        start = self.folder / "notebooks" if by_command else notebook_dir()
        report = self.folder.resolve() / "report.html"
        link = report.as_uri()
        with contextlib.suppress(ValueError):  # On another drive.
            link = urllib.parse.quote(Path(os.path.relpath(report, start.resolve())).as_posix())
        # Left to JupyterLab, the click would open its own viewer, which runs no map.
        return (
            f'<p><a href="{link}" target="_blank" onclick="event.stopImmediatePropagation()">'
            "<b>Open the report</b></a>"
            + (
                ""
                if by_command
                else f", or find it in <code>{html.escape(str(self.folder))}</code>"
            )
            + ".</p>"
        )
