"""manifest.json: what made the results in a folder."""

import datetime
import json
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from vtlib.core.store import FORMAT_VERSION, atomic
from vtlib.errors import InputError
from vtlib.run.params import SceneParams
from vtlib.run.scene import input_checksums
from vtlib.run.staging import check_writable

PACKAGES = (
    *("vtlib", "numpy", "scipy", "pandas", "pyarrow", "numba", "networkx", "osmnx"),
    *("torch", "torch-geometric", "matplotlib", "seaborn", "papermill"),
)


def settings(params: SceneParams) -> dict[str, Any]:
    """The parameters that results depend on."""
    return params.model_dump(mode="json", exclude={"out", "jobs", "scheduler"})


def read_manifest(out: Path) -> dict[str, Any]:
    """A folder's manifest, or an empty one if it has none."""
    path = out / "manifest.json"
    if not path.is_file():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
        if not all(isinstance(manifest[key], dict) for key in ("notebooks", "parameters")):
            raise TypeError
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged or is not vtlib's. Remove it, or choose another folder (--out)."
        ) from None
    if newer:
        raise InputError(f"{path} was written by a later vtlib. Upgrade, or use another folder.")
    return dict(manifest)


def check_folder(out: Path, *, is_audit: bool) -> dict[str, Any]:
    """The manifest of an output folder, after refusing one that cannot take these results."""
    check_writable(out)
    manifest = read_manifest(out)
    if any((name == "audit") != is_audit for name in manifest.get("notebooks", {})):
        held = "a study" if is_audit else "an audit"
        raise InputError(f"{out} holds the results of {held}. Name another folder (--out).")
    return manifest


def record(
    params: SceneParams,
    notebook: str,
    *,
    seconds: float | None = None,
    out: Path | None = None,
    inputs: dict[str, str] | None = None,
) -> Path:
    """Enter a finished notebook in the manifest, keeping the entries of the others.

    By default the time, the folder and the inputs' checksums are those of `params`.
    """
    out = out or params.out_dir
    earlier = read_manifest(out)
    common = {
        "parameters": settings(params),
        "inputs": input_checksums(params) if inputs is None else inputs,
        "packages": {"python": platform.python_version()} | {p: _version(p) for p in PACKAGES},
        "hardware": _hardware(),
    }
    notebooks = {}
    for name, entry in earlier.get("notebooks", {}).items():
        # An earlier notebook keeps whatever was different when it ran.
        then = {key: entry.get(key, earlier.get(key)) for key in common}
        different = {key: value for key, value in then.items() if value != common[key]}
        own = {key: value for key, value in entry.items() if key not in common}
        notebooks[name] = own | different
    notebooks[notebook] = {
        "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "seconds": round(params.elapsed_s if seconds is None else seconds, 1),
        "jobs": "dask" if params.scheduler else params.jobs,
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "seed": params.seed,
        "simulated": not params.traces,
        **common,
        "notebooks": dict(sorted(notebooks.items())),
        "seconds": round(sum(entry["seconds"] for entry in notebooks.values()), 1),
    }
    with atomic(out / "manifest.json") as scratch:
        scratch.write_text(json.dumps(manifest, indent=2) + "\n")
    return out / "manifest.json"


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _hardware() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": next(names, platform.processor()),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
    }
