"""An audit's output folder: writing it whole, and the link to its report."""

import html
import os
import urllib.parse
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vtlib.core.evaluation.stored import write_parquet
from vtlib.core.progress import TERMINAL
from vtlib.core.roads.geo import haversine_km
from vtlib.errors import AuditWarning
from vtlib.fleet.audit.findings import Findings
from vtlib.run import manifest
from vtlib.run.audit_facts import checksums_without_ids, paths_without_ids
from vtlib.run.audit_params import AuditParams
from vtlib.run.kernel import was_executed
from vtlib.run.places import notebook_dir
from vtlib.run.runner import AUDIT_NOTEBOOKS, AUDIT_OPTIONAL
from vtlib.run.scene import Scene
from vtlib.run.staging import staged


def write_folder(
    params: AuditParams, scene: Scene, findings: Findings, tracks: pd.DataFrame
) -> None:
    """Write all of it or nothing. What an earlier audit wrote, and this one does not, goes."""
    out, stale = params.out_dir, list(AUDIT_OPTIONAL)
    if not params.with_map and TERMINAL not in os.environ:  # A command clears up after itself.
        stale += _executed_notebooks(out)
    with staged(out) as stage:
        findings.save(stage.folder)
        findings.write_pages(stage.folder)
        tracks = _with_errors(tracks) if params.with_map else _errors_alone(tracks)
        write_parquet(stage.folder / "tracks.parquet", tracks, private=params.with_map)
        manifest.record(
            params.model_copy(update=paths_without_ids(scene)),
            "audit",
            out=stage.folder,
            inputs=checksums_without_ids(scene),
        )
        stage.publish(replacing=stale)


def _executed_notebooks(out: Path) -> list[str]:
    """The records of earlier commands. A notebook that somebody works on gets a warning instead."""
    found = []
    for name in AUDIT_NOTEBOOKS:
        if not (out / name).is_file():
            continue
        if was_executed(out / name):
            found.append(name)
        else:
            warnings.warn(
                f"{out / name} may show true positions and ids. Clear its outputs before you share "
                "the folder.",
                AuditWarning,
                stacklevel=4,
            )
    return found


def _with_errors(tracks: pd.DataFrame) -> pd.DataFrame:
    true = tracks["true_lat"], tracks["true_lon"]
    estimated = tracks["estimated_lat"], tracks["estimated_lon"]
    return tracks.assign(error_km=haversine_km(*true, *estimated))


def _errors_alone(tracks: pd.DataFrame) -> pd.DataFrame:
    """With no id, time or position. Reports and estimates can be as good as the truth."""
    trip = tracks.groupby(["vehicle", "trip"], sort=False, observed=True).ngroup()
    kept = _with_errors(tracks).assign(trip=trip)
    return kept.drop(columns=["vehicle", "time", *kept.filter(regex="_(lat|lon)$")])


@dataclass(frozen=True, repr=False)
class Written:
    """An audit's output folder. In a notebook it shows as links to its pages."""

    folder: Path

    def __repr__(self) -> str:
        return f"Report: {self.folder / 'report.html'}"

    def _repr_html_(self) -> str:
        if TERMINAL in os.environ:  # The command saves this notebook inside the folder.
            return f"<p>{self._links('..')}.</p>"
        folder = self.folder.resolve()
        path = f"<code>{html.escape(str(folder / 'report.html'))}</code>"
        if not folder.is_relative_to(_served_folder()):
            return f"<p>The report is {path}. Open it in a browser.</p>"
        relative = Path(os.path.relpath(folder, notebook_dir().resolve()))
        return f"<p>{self._links(relative.as_posix())}. The report is {path}.</p>"

    def _links(self, address: str) -> str:
        """Jupyter refuses links between the files that it serves, so the map has its own."""
        pages = {"report.html": "Open the report", "map.html": "the map"}
        # Left to JupyterLab, a click would open its own viewer, which runs no script.
        return " or ".join(
            f'<a href="{urllib.parse.quote(address)}/{name}" target="_blank" '
            f'onclick="event.stopImmediatePropagation()"><b>{words}</b></a>'
            for name, words in pages.items()
            if (self.folder / name).exists()
        )


def _served_folder() -> Path:
    """The folder of the Jupyter server that started this kernel. No link can leave it."""
    from jupyter_server.serverapp import list_running_servers

    for server in list_running_servers():
        if str(server["pid"]) == os.environ.get("JPY_PARENT_PID"):
            return Path(server["root_dir"]).resolve()
    return notebook_dir().resolve()
