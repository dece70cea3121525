"""What a study keeps in its output folder, so that everything can be redrawn from that alone."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from vtlib.core.evaluation.results import DRAWS, read_parquet, write_parquet, write_part
from vtlib.core.store import FORMAT_VERSION, Arrays, atomic, load_arrays, save_arrays
from vtlib.errors import InputError
from vtlib.paper.measured import Grid, Measured

DECIMALS = 5  # Draws are kept to a centimetre, which lets them compress.


def storable(results: pd.DataFrame) -> pd.DataFrame:
    """With draws rounded, and as text any setting that is a number here and a word there."""
    draws = results.filter([*DRAWS, "filtered_draws_km"])
    rounded = {c: [np.round(d, DECIMALS) for d in draws[c]] for c in draws}
    mixed = [c for c in results if infer_dtype(results[c]).startswith("mixed") and c not in draws]
    return results.assign(**rounded, **{c: results[c].map(str, na_action="ignore") for c in mixed})


def write_measured(out: Path, notebook: str, measured: Measured) -> None:
    """A notebook's results, and beside them the grid that they were run on."""
    write_part(out, notebook, measured.results)
    record = {"format_version": FORMAT_VERSION, **measured.grid.model_dump()}
    with atomic(out / "parts" / f"{notebook}.json") as scratch:
        scratch.write_text(json.dumps(record, indent=2) + "\n")


def read_measured(out: Path, notebook: str) -> Measured | None:
    """What `write_measured` stored, or None if that notebook has not run."""
    path = out / "parts" / f"{notebook}.json"
    if not path.exists() and not path.with_suffix(".parquet").exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
        grid = None if newer else Grid.model_validate(record)
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing or damaged. Run its notebook again.") from None
    if grid is None:
        raise InputError(f"{path} was written by a later vtlib. Upgrade to open it.")
    return Measured(grid, read_parquet(path.with_suffix(".parquet")))


def _risks_path(out: Path) -> Path:
    return out / "parts" / "risks" / "fleets.parquet"  # Apart from the parts of results.csv.


def write_risks(out: Path, risks: pd.DataFrame) -> None:
    write_parquet(_risks_path(out), risks)


def read_risks(out: Path) -> pd.DataFrame | None:
    return read_parquet(_risks_path(out)) if _risks_path(out).exists() else None


def write_sketch(out: Path, number: int, sketch: Arrays) -> None:
    """The streets and points of one map."""
    save_arrays(out / "parts" / f"figure_{number}.npz", "map", sketch)


def read_sketch(out: Path, number: int) -> Arrays | None:
    path = out / "parts" / f"figure_{number}.npz"
    return load_arrays(path, "map") if path.exists() else None
