"""Run a study's notebooks, or the audit's, and publish what they write."""

import os
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from vtlib.core.evaluation.pool import connect
from vtlib.core.evaluation.stored import join_parts, part_paths
from vtlib.core.progress import is_quiet
from vtlib.core.shipped import shipped
from vtlib.core.store import PRIVATE_MODE, SCRATCH_PREFIX, atomic
from vtlib.errors import InputError, one_of
from vtlib.paper import exhibits
from vtlib.run import manifest
from vtlib.run.kernel import NotebookError, Terminal, execute, was_executed
from vtlib.run.params import SceneParams
from vtlib.run.scene import road_path, trace_paths
from vtlib.run.staging import Stage, staged

STORED = ("parts",)  # The folders that one notebook may read after another.
AUDIT_OPTIONAL = ("risks.csv", "map.html")  # An earlier audit's would pass for this one's.
AUDIT_NOTEBOOKS = ("notebooks/audit.ipynb", "notebooks/audit.failed.ipynb")


def study_file(study: str) -> Path:
    """The YAML file at a path, or vtlib's own of that name."""
    path = Path(os.path.expanduser(study))
    if os.path.isfile(path) or path.suffix in (".yaml", ".yml"):
        return path
    built_in = {file.stem: file for file in sorted(shipped("params").glob("*.yaml"))}
    return built_in[one_of("study", study, built_in)]


def study_notebooks(only: Sequence[str] = ()) -> list[Path]:
    """The notebooks from 01 on, in order. `only` takes `03_vehitrack`, `vehitrack` or `3`."""
    paths = exhibits.study_notebooks()
    short = {key: name for name in paths for key in (name[:2], name[:2].lstrip("0"), name[3:])}
    typed = (Path(name).name.removesuffix(".ipynb") for name in only)
    wanted = {one_of("notebook", short.get(name, name), paths) for name in typed}
    return [path for name, path in paths.items() if name in wanted or not wanted]


def run_notebooks(notebooks: Sequence[Path], params: SceneParams) -> None:
    """Execute a study's, each in a fresh kernel. Cells are cached, so a second run resumes."""
    earlier = _check_run(notebooks, params, is_audit=False)
    # Results of other parameters are replaced together or not at all.
    as_they_finish = not earlier or earlier["parameters"] == manifest.settings(params)
    with staged(params.out_dir) as stage:
        stage.borrow(*STORED)
        times_s: dict[str, float] = {}
        terminal = Terminal()
        for number, path in enumerate(notebooks, 1):
            _say(f"[{number}/{len(notebooks)}] {path.stem}")
            start_s = time.monotonic()
            _execute(path, stage, params, terminal, keep_failed=True)
            times_s[path.stem] = time.monotonic() - start_s
            _say(f"      done in {times_s[path.stem]:,.0f} s")
            if as_they_finish or number == len(notebooks):
                _publish(stage, params, times_s)
                times_s = {}


def run_audit(params: SceneParams, *, keep_notebook: bool) -> None:
    """Execute the audit's notebook. Its outputs show true positions and ids, so it is private."""
    path = shipped("notebooks") / "audit.ipynb"
    _check_run([path], params, is_audit=True)
    with staged(params.out_dir) as stage:
        executed = _execute(path, stage, params, Terminal(), keep_failed=keep_notebook)
        if keep_notebook:
            executed.chmod(PRIVATE_MODE)
        else:
            executed.unlink(missing_ok=True)
        stage.publish(replacing=[*AUDIT_OPTIONAL, *AUDIT_NOTEBOOKS])


def _check_run(notebooks: Sequence[Path], params: SceneParams, *, is_audit: bool) -> dict[str, Any]:
    """Refuse what would fail, before any kernel starts. Returns the folder's manifest."""
    trace_paths(params)
    road_path(params)
    earlier = manifest.check_folder(params.out_dir, is_audit=is_audit)
    for path in notebooks:
        copy = params.out_dir / "notebooks" / path.name
        if copy.is_file() and not was_executed(copy):
            raise InputError(f"{copy} would be overwritten. Name another output folder (--out).")
    if params.scheduler:
        connect(params.scheduler).close()
    return earlier


def _execute(
    path: Path, stage: Stage, params: SceneParams, terminal: Terminal, *, keep_failed: bool
) -> Path:
    """Run one notebook with the stage as its output folder, and return the executed copy."""
    executed = stage.folder / "notebooks" / path.name
    failed = stage.out / "notebooks" / f"{path.stem}.failed.ipynb"
    values = params.model_dump(mode="json") | {"out": str(stage.folder)}
    try:
        execute(path, executed, values, terminal)
    except NotebookError as error:
        advice = "Running the command again resumes from the finished work."
        if keep_failed:
            with atomic(failed, private=True) as scratch:
                shutil.copyfile(executed, scratch)
            advice = f"The notebook is saved as {failed}. {advice}"
        raise NotebookError(f"{error}\n{advice}") from None
    failed.unlink(missing_ok=True)
    return executed


def _publish(stage: Stage, params: SceneParams, times_s: dict[str, float]) -> None:
    # Another run may be adding other notebooks to this folder, so joined files are made in place.
    with FileLock(stage.out / f"{SCRATCH_PREFIX}lock"):
        stage.publish(skip=("results.csv", "manifest.json"))
        if part_paths(stage.out):
            join_parts(stage.out)
        for notebook, seconds in times_s.items():
            manifest.record(params, notebook, seconds=seconds)


def copy_shipped(folder: Path) -> list[Path]:
    """Copy the notebooks and parameter files into `folder`, never over a changed one."""
    sources = [*shipped("notebooks").glob("*.ipynb"), *shipped("params").glob("*.yaml")]
    copies = {folder / path.parent.name / path.name: path.read_bytes() for path in sorted(sources)}
    for target, content in copies.items():
        if os.path.lexists(target) and not (target.is_file() and target.read_bytes() == content):
            raise InputError(
                f"{target} exists and differs from vtlib's. Move it away, or name another folder."
            )
    with staged(folder) as stage:
        for target, content in copies.items():
            (stage.folder / target.parent.name).mkdir(exist_ok=True)
            (stage.folder / target.relative_to(folder)).write_bytes(content)
        stage.publish()
    return list(copies)


def _say(line: str) -> None:
    if not is_quiet():
        print(line, file=sys.stderr, flush=True)
