"""The files that `protect` writes: whole or not at all, and never over another file."""

import fnmatch
import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from vtlib.core.store import atomic
from vtlib.errors import InputError
from vtlib.fleet.key import Key, write_key

PathLike = str | os.PathLike[str]


def checked_target(
    what: str, given: PathLike, endings: tuple[str, ...], inputs: Iterable[Path]
) -> Path:
    """The path of a new file that can be written, or an error that names the argument `what`."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{what} must be a path, not {type(given).__name__}.")
    path = Path(os.path.expanduser(given))
    if os.path.isfile(path) and any(os.path.isfile(own) and path.samefile(own) for own in inputs):
        raise InputError(f"{path} is an input, which is never overwritten. Name another {what}.")
    if path.suffix.lower() not in endings:
        raise InputError(f"{what} must end in {' or '.join(endings)}, and {path} does not.")
    if os.path.lexists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is there already, and is not a file. Name another {what}.")
    if os.path.lexists(path):
        raise InputError(
            f"{path} is there already, and may be the only copy of an earlier release, key or "
            f"mechanism. Delete it, or name another {what}."
        )
    folder = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        problem = "cannot be written to" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {problem}. Name another {what}.")
    return path


def checked_targets(
    out: PathLike | None, key: PathLike | None, inputs: list[Path], *traces: Any
) -> tuple[Path | None, Path | None]:
    """The paths of the rows and of the key, checked before any work.

    `inputs` are the files that will be read, and `traces` the arguments that name GPS files.
    """
    if out is not None:
        out = checked_target("out (--out)", out, (".csv", ".parquet"), inputs)
        _check_apart("out (--out)", out, traces)
    if key is not None:
        key = checked_target("key (--key)", key, (".csv",), inputs)
        _check_apart("key (--key)", key, traces)
        if out and str(out.resolve()).casefold() == str(key.resolve()).casefold():
            raise InputError("The key undoes the pseudonyms. Give key (--key) a file of its own.")
    return out, key


def _check_apart(what: str, path: Path, sources: Iterable[Any]) -> None:
    """Refuse a path that a folder or glob pattern among `sources` would take in the next time."""
    for source in sources:
        if isinstance(source, list | tuple):
            _check_apart(what, path, source)
        elif isinstance(source, str | os.PathLike):
            pattern = Path(os.path.expanduser(source)).resolve()
            places = (path.resolve(), *path.resolve().parents)
            if any(place == pattern or _matches(place, pattern) for place in places):
                raise InputError(
                    f"{path} would lie among the traces in {source}, and be read as more of them "
                    f"the next time. Put {what} in another folder."
                )


def _matches(path: Path, pattern: Path) -> bool:
    if "**" in pattern.parts:  # It stands for any number of folders, or none.
        return fnmatch.fnmatch(str(path), str(pattern).replace(f"**{os.sep}", "*"))
    return path.match(str(pattern))


def write(rows: pd.DataFrame, out: Path | None, key: Key, key_path: Path | None) -> None:
    """Write the rows and the key, either of which may have no path.

    Both are whole before either is put in place. The key is on the disk before the rows appear,
    and is taken back if they cannot.
    """
    key_is_ours = False
    try:
        with atomic(out, new=True) if out else nullcontext() as scratch:
            if scratch:
                _write_rows(rows, scratch)
            if key_path:
                _write_key(key, key_path)
                key_is_ours = True
    except InputError:
        if key_path and key_is_ours:
            key_path.unlink()
        raise


def _write_key(key: Key, path: Path) -> None:
    with (
        atomic(path, private=True, new=True) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        write_key(file, key)


def _write_rows(rows: pd.DataFrame, path: Path) -> None:
    table = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
    with path.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, file, compression="zstd")
        else:
            file.write(f"{','.join(rows)}\n".encode())
            plain = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(table, file, plain)
