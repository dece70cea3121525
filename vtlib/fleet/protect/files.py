"""The files that `protect` writes: whole or not at all, and never over an input."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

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
    """A path that can be written. It is checked before any work."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{what} must be a path, not {type(given).__name__}.")
    path = Path(os.path.expanduser(given))
    if os.path.isfile(path) and any(os.path.isfile(own) and path.samefile(own) for own in inputs):
        raise InputError(f"{path} is an input, which is never overwritten. Name another {what}.")
    if path.suffix.lower() not in endings:
        raise InputError(f"{what} must end in {' or '.join(endings)}, and {path} does not.")
    if os.path.lexists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is there already, and is not a file. Name another {what}.")
    folder = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        problem = "cannot be written to" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {problem}. Name another {what}.")
    return path


def checked_targets(
    out: PathLike | None, key: PathLike | None, inputs: list[Path]
) -> tuple[Path | None, Path | None]:
    if out is not None:
        out = checked_target("out (--out)", out, (".csv", ".parquet"), inputs)
    if key is not None:
        key = checked_target("key (--key)", key, (".csv",), inputs)
        if out and str(out.resolve()).casefold() == str(key.resolve()).casefold():
            raise InputError("The key undoes the pseudonyms. Give key (--key) a file of its own.")
        if key.exists():
            raise InputError(
                f"{key} is there already, and may be the only key to an earlier release. Delete "
                "it, or name another key (--key)."
            )
    return out, key


def make_private(path: Path) -> None:
    """Create an empty file that at no moment could be read by anyone but its owner."""
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def write(rows: pd.DataFrame, out: Path | None, key: Key, key_path: Path | None) -> None:
    """Both are written before either is put in place, and the key goes first."""
    with ExitStack() as stack:
        if out:
            _write_rows(rows, stack.enter_context(atomic(out)))
        if key_path:
            make_private(scratch := stack.enter_context(atomic(key_path)))
            with scratch.open("w", encoding="utf-8", newline="") as file:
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
        file.flush()
        os.fsync(file.fileno())
