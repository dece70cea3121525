"""Tables of results on disk.

Results are stored in one form: a Parquet file with a row for each mechanism, attack and subset of
the slots, and with the bootstrap draws as columns. `results.save` writes one such file, and each
notebook writes one as its *part* of an output folder. results.csv is the parts joined, for reading.
"""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api.types import infer_dtype

from vtlib.core.store import FORMAT_VERSION, atomic
from vtlib.errors import InputError

PathLike = str | os.PathLike[str]
DRAW_COLUMNS = ("eie_draws_km", "loss_draws_km", "filtered_draws_km")  # Each cell is an array.
# The columns that tell one setting of a mechanism from another.
SETTING = ("mechanism", "eps_per_km", "k", "alpha", "setting", "interval_s", "region")
_VERSION_KEY = b"vtlib_format_version"
# A signed number, perhaps with its unit or interval, such as "+12% [3%, 20%]". It is no formula.
_FIGURES = re.compile(r"[-+][\d.]+(e[-+]?\d+)?[\d.,%\s()\[\]+\-–−±]*(km|m|to [-+\d.%\s)\]]+)?")


def csv_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run. Signed figures stay as typed."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky and not _FIGURES.fullmatch(value) else value


def write_csv(path: PathLike, frame: pd.DataFrame) -> Path:
    """Write a table whole, without its index or bootstrap draws, and with no live formula."""
    table = frame.drop(columns=list(DRAW_COLUMNS), errors="ignore")
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(position, table.iloc[:, position].astype(object).map(csv_text))
    with atomic(path) as scratch:
        table.rename(columns=csv_text).to_csv(
            scratch, index=False, float_format="%.10g", lineterminator="\n"
        )
    return Path(path)


def write_parquet(path: PathLike, frame: pd.DataFrame, *, private: bool = False) -> Path:
    """Write a table whole, with the format version in its metadata.

    A column of both numbers and words, as two mechanisms' settings can make, is written as text.
    A `private` file has mode 600.
    """
    mixed = [
        name
        for name in frame
        if name not in DRAW_COLUMNS and infer_dtype(frame[name]).startswith("mixed")
    ]
    frame = frame.assign(**{name: frame[name].map(str, na_action="ignore") for name in mixed})
    table = pa.Table.from_pandas(frame, preserve_index=False)
    metadata = table.schema.metadata | {_VERSION_KEY: str(FORMAT_VERSION).encode()}
    with atomic(path, private=private) as scratch:
        pq.write_table(table.replace_schema_metadata(metadata), scratch, compression="zstd")
    return Path(path)


def read_parquet(path: PathLike) -> pd.DataFrame:
    """Read what `write_parquet` wrote."""
    try:
        with open(path, "rb") as file:
            table = pq.read_table(file)
        version = int(table.schema.metadata[_VERSION_KEY])
    except (OSError, pa.ArrowException, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is missing or damaged. Save it, or run its notebook, again."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade vtlib to open it.")
    return table.to_pandas()


def write_part(out: PathLike, notebook: str, frame: pd.DataFrame) -> Path:
    """Store one notebook's results with their draws, and join all parts into results.csv."""
    path = write_parquet(Path(out, "parts", f"{notebook}.parquet"), frame)
    join_parts(out)
    return path


def part_paths(out: PathLike) -> list[Path]:
    """The parts in an output folder, in order. Hidden files are still being written."""
    return sorted(Path(out, "parts").glob("[!.]*.parquet"))


def read_results(out: PathLike) -> pd.DataFrame:
    """Every part, with its draws and a `notebook` column. Notebooks may repeat a cell."""
    if not (paths := part_paths(out)):
        raise InputError(f"{out} holds no results. Name a folder that `vtlib run` has filled.")
    parts = [read_parquet(path).assign(notebook=path.stem) for path in paths]
    return pd.concat(parts, ignore_index=True)


def without_repeats(results: pd.DataFrame) -> pd.DataFrame:
    """One row for each setting, attack and subset, however many notebooks ran it."""
    # Should two parts disagree, as after a change of seed, both rows stay.
    key = [name for name in (*SETTING, "subset", "attack", "aware", "eie_km") if name in results]
    return results.drop_duplicates(key or None)


def join_parts(out: PathLike) -> Path:
    """Write an output folder's results.csv from its parts."""
    return write_csv(Path(out, "results.csv"), without_repeats(read_results(out)))
