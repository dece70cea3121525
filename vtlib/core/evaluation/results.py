"""Result tables on disk, and text that stays text in CSV, Markdown and LaTeX."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from vtlib.core.store import FORMAT_VERSION, atomic
from vtlib.errors import InputError

PathLike = str | os.PathLike[str]
DRAWS = ("eie_draws_km", "loss_draws_km")
SETTING = ("mechanism", "eps_per_km", "k", "alpha", "setting", "interval_s", "region")
_VERSION_KEY = b"vtlib_format_version"
_FIGURES = re.compile(r"[-+][\d.]+(e[-+]?\d+)?[\d.,%\s()\[\]+\-–−±]*(km|m|to [-+\d.%\s)\]]+)?")
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "\n": " ",
    "\r": " ",
}


def csv_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run. Signed figures stay as typed."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky and not _FIGURES.fullmatch(value) else value


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in text)


def markdown_text(text: str) -> str:
    """Text with no meaning to Markdown, HTML or MathJax."""
    return re.sub(r"[\\`*_\[\]<>&|$!#~]", lambda m: f"&#{ord(m[0])};", " ".join(text.split()))


def write_csv(path: PathLike, frame: pd.DataFrame) -> Path:
    """Write a table whole, without its index or bootstrap draws, and with no live formula."""
    table = frame.drop(columns=[*DRAWS, "filtered_draws_km"], errors="ignore")
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(position, table.iloc[:, position].astype(object).map(csv_text))
    with atomic(path) as scratch:
        table.rename(columns=csv_text).to_csv(
            scratch, index=False, float_format="%.10g", lineterminator="\n"
        )
    return Path(path)


def write_parquet(path: PathLike, frame: pd.DataFrame, *, private: bool = False) -> Path:
    """Write a table whole, with the format version in its metadata."""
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
        raise InputError(f"{path} is missing or damaged. Run its notebook again.") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade vtlib to open it.")
    return table.to_pandas()


def write_part(out: PathLike, notebook: str, frame: pd.DataFrame) -> Path:
    """Store one notebook's results with their draws, and join all parts into results.csv."""
    path = write_parquet(Path(out, "parts", f"{notebook}.parquet"), frame)
    join_parts(out)
    return path


def part_paths(out: PathLike) -> list[Path]:
    return sorted(Path(out, "parts").glob("[!.]*.parquet"))


def read_results(out: PathLike) -> pd.DataFrame:
    """Every part, with its draws and a `notebook` column. Notebooks may repeat a cell."""
    if not (paths := part_paths(out)):
        raise InputError(f"{out} holds no results. Name a folder that `vtlib run` has filled.")
    parts = [read_parquet(path).assign(notebook=path.stem) for path in paths]
    return pd.concat(parts, ignore_index=True)


def join_parts(out: PathLike) -> Path:
    """Write results.csv: one row for each cell and attack, however many notebooks used it."""
    results = read_results(out)
    # Should two parts disagree, as after a change of seed, both rows stay.
    key = [c for c in (*SETTING, "subset", "attack", "aware", "eie_km") if c in results]
    return write_csv(Path(out, "results.csv"), results.drop_duplicates(key or None))
