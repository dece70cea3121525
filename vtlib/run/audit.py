"""The audit: a notebook's steps from its parameters to its output folder."""

import contextlib
import html
import math
import os
import urllib.parse
import warnings
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from vtlib.core.cache import digest
from vtlib.core.evaluation.cell import Cell, with_unaware
from vtlib.core.evaluation.evaluate import evaluate_cells
from vtlib.core.evaluation.frame import Results
from vtlib.core.evaluation.results import write_parquet
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.models.mobility import chain_of
from vtlib.core.progress import TERMINAL, noting_warnings
from vtlib.core.roads.geo import haversine_km
from vtlib.core.traces.trips import Trips
from vtlib.errors import AuditWarning, InputError
from vtlib.fleet.audit.recommend import Recommendation
from vtlib.fleet.audit.report import Findings
from vtlib.fleet.audit.search import search_eps
from vtlib.fleet.released import Released
from vtlib.fleet.risks.measure import RISKS, risks
from vtlib.run import manifest
from vtlib.run.audit_params import NOTHING, AuditParams
from vtlib.run.places import locate, notebook_dir
from vtlib.run.scene import Scene, load_scene
from vtlib.run.staging import staged
from vtlib.tracker.smoother import Smoother

DENSE = 1.5  # Fixes a slot, beyond which a report for each fix gives away clearly more.


class Audit:
    """The steps of an audit, each with the notebook's seed, jobs and limits."""

    def __init__(self, params: AuditParams) -> None:
        self.params = params
        self._warnings: dict[str, list[str]] = {}  # By step, so a step run again starts afresh.
        self._searches: list[str] = []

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

    @property
    def _trips(self) -> tuple[Trips, Trips]:
        return self.scene.history, self.scene.targets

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

    def search(self, mechanisms: Any, attacks: Any) -> list[Mechanism]:
        """Each spec that leaves ε open, at the ε that just meets the limits on validation vehicles.

        It asks the smoother alone, if that is among the attacks. `evaluate` then confirms with all.
        """
        params, attacks = self.params, self.params.made_attacks(attacks)
        attacks = [attack for attack in attacks if isinstance(attack, Smoother)] or attacks
        options: dict[str, Any] = params.limits | self._running
        options["radius_km"] = params.risk_radius_km
        if isinstance(params.max_share, float) and len(params.risks) < len(RISKS):
            options["max_share"] = dict.fromkeys(params.risks, params.max_share)
        found, trips, self._searches = [], self._trips, []
        for make in params.open_to_search(mechanisms):
            with self._step(f"search {len(self._searches)}"):
                search = search_eps(*trips, make, attacks, confirm=False, **options)
            self._searches.append(str(search))
            found += [] if math.isnan(search.eps_per_km) else [make(search.eps_per_km)]
        return found

    def evaluate(self, mechanisms: Any, attacks: Any) -> Results:
        """As `vt.evaluate`. A defence also faces attackers who do not know of it."""
        attacks = self.params.made_attacks(attacks)
        cells = [Cell(m, with_unaware(m, attacks)) for m in self._distinct(mechanisms)]
        trips = self._trips
        with self._step("evaluate"):
            if not all(cell.mechanism._on_fixes for cell in cells):
                warn_of_dense_fixes(self.scene.targets)
            chain_of(self.scene.history)  # It takes most memory, so before a network holds more.
            return evaluate_cells(*trips, cells, filtered=True, **self._running)

    def risks(self, mechanisms: Any, names: Any) -> pd.DataFrame | None:
        """As `vt.risks`, beside the unprotected baseline `none`. With no names, it is None."""
        if not names:
            return None
        trips, mechanisms = self._trips, self._distinct([*self._distinct(mechanisms), "none"])
        with self._step("risks"):
            radius_km = self.params.risk_radius_km
            return risks(*trips, mechanisms, names, radius_km=radius_km, **self._running)

    def _distinct(self, mechanisms: Any) -> list[Mechanism]:
        if not (made := self.params.made_mechanisms(mechanisms)):
            raise InputError(NOTHING)
        return list({digest(m.identity()) if m.built_in() else id(m): m for m in made}.values())

    def findings(
        self, results: Results, risks: pd.DataFrame | None, recommendation: Recommendation
    ) -> Findings:
        """All that the report shows, with the warnings of the steps before."""
        return Findings.of(
            self.scene,
            results,
            min_error_km=recommendation.limits.get("min_error_km"),
            risks=risks,
            recommendation=recommendation,
            searches=self._searches,
            warnings=[note for notes in self._warnings.values() for note in notes],
            with_map=self.params.with_map,
        )

    def write(self, results: Results, findings: Findings) -> "Written":
        """Write the output folder, and link to the report."""
        write_folder(self.params, findings, results.tracks())
        return Written(self.params.out_dir)

    def __repr__(self) -> str:
        return f"<Audit of {self.params.traces or 'a simulated fleet'}, into {self.params.out_dir}>"


def warn_of_dense_fixes(targets: Trips) -> None:
    gaps_s = [np.diff(track["time_s"]) for track in targets.tracks.values()]
    if gaps_s and DENSE * (gap_s := np.median(np.concatenate(gaps_s))) < targets.interval_s:
        warnings.warn(
            f"The tracking error under noise is for a report every {targets.interval_s:g} s, but "
            f"your fixes are {gap_s:.3g} s apart. Sending every fix, as vtlib protect does, would "
            "give away more. To measure that, add +none to the mechanism, as in laplace+none.",
            AuditWarning,
            stacklevel=3,
        )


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
    if findings.risks is None:
        drop_risks(params.out_dir)
    if not params.with_map and (left := params.out_dir / "notebooks" / "audit.ipynb").exists():
        warnings.warn(
            f"{left} may show true positions from an earlier run. Check it before you share the "
            "folder.",
            AuditWarning,
            stacklevel=3,
        )


def drop_risks(out: Path) -> None:
    """Remove an earlier run's, which would pass for this one's."""
    (out / "risks.csv").unlink(missing_ok=True)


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
