"""Files that are written whole or not at all, and named arrays stored without pickles."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from vtlib.errors import InputError

FORMAT_VERSION = 1
Arrays = dict[str, np.ndarray]


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that replaces `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def pack(value: Any) -> np.ndarray:
    """A JSON value as an array, so that it can be stored beside other arrays."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


def save_arrays(path: str | os.PathLike[str], kind: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Write an .npz archive that names its kind and format version."""
    header = pack({"kind": kind, "version": FORMAT_VERSION})
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, _header=header, **arrays)


def load_arrays(path: str | os.PathLike[str], kind: str) -> Arrays:
    """Read what `save_arrays` wrote. The archive's checksums reveal any damage."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
        header = unpack(arrays.pop("_header"))
        found, version = header["kind"], header["version"]
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except Exception as error:  # Damage can surface from any layer of zip, npy or JSON.
        if isinstance(error, MemoryError):
            raise
        raise InputError(f"{path} is damaged or is not a vtlib {kind}. Save it again.") from error
    if found != kind:
        raise InputError(f"{path} holds a {found}, not a {kind}. Name another file.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade vtlib to open it.")
    return arrays
