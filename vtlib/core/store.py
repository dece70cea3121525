"""Files that are written whole or not at all, and named arrays stored without pickles."""

import errno
import hashlib
import json
import os
import platform
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from filelock import FileLock

from vtlib.errors import InputError

FORMAT_VERSION = 1  # Of every stored file. A file of a later version is refused.
SCRATCH_PREFIX = ".vtlib-"
PRIVATE_MODE = 0o600  # Only the owner may read or write.
Arrays = dict[str, np.ndarray]
_HOST = hashlib.sha256(platform.node().encode()).hexdigest()[:6]
_ABANDONED_S = 7 * 86_400  # Another machine's scratch is cleared only once it is this old.


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Turn a write that finds no room into a message. The system's own seldom says where."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        staged = [p.parent for p in (folder, *folder.parents) if p.name.startswith(SCRATCH_PREFIX)]
        raise InputError(
            f"There is no room left in {staged[-1] if staged else folder}: its disk or your quota "
            "is full. Free some space, or name another folder (--out for results, VTLIB_CACHE for "
            "the cache)."
        ) from None


@contextmanager
def scratch_in(folder: Path, suffix: str = "") -> Iterator[Path]:
    """Yield a hidden, unused path. The file or folder made there is removed afterwards.

    A lock is held meanwhile, which the system releases however the process ends. So the next
    caller can tell what a killed run left from what a live one is using, and clears it.
    """
    for left in folder.glob(f"{SCRATCH_PREFIX}[0-9]*-*"):
        with suppress(OSError, ValueError):  # It is in use, gone already, or someone else's.
            _clear_if_abandoned(left)
    path = folder / f"{SCRATCH_PREFIX}{os.getpid()}-{_HOST}{uuid.uuid4().hex[:10]}{suffix}"
    lock = FileLock(_lock_of(path), mode=PRIVATE_MODE)
    with suppress(OSError, NotImplementedError):  # Some network drives have no locks.
        lock.acquire()
    try:
        yield path
    finally:
        _remove(path)
        lock.release()
        _remove(_lock_of(path))


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private, empty folder in `parent`, cleared as `scratch_in` says."""
    with scratch_in(parent) as folder:
        with naming_a_full_disk(parent):
            folder.mkdir(mode=0o700)
        yield folder


def _lock_of(scratch: Path) -> Path:
    return scratch.with_name(f"{scratch.name}.held")


def _clear_if_abandoned(left: Path) -> None:
    """Remove scratch whose process has ended."""
    _, pid, tag = left.name.split("-", 2)
    here = tag.startswith(_HOST) or len(tag) == 8  # Earlier releases did not name the machine.
    # Not every network drive shows one machine's locks to another.
    old = time.time() - left.stat().st_mtime > _ABANDONED_S
    if left.suffix == ".held" or not (here or old):
        return
    if _lock_of(left).exists():
        with FileLock(_lock_of(left), timeout=0, mode=PRIVATE_MODE):
            _remove(left)
        _remove(_lock_of(left))
    elif not psutil.pid_exists(int(pid)):
        _remove(left)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def atomic(
    path: str | os.PathLike[str], *, private: bool = False, new: bool = False
) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` if the block succeeds.

    Parameters
    ----------
    path : path
        The file to write. Its folder is made if need be.
    private : bool
        Give it mode 600 from its creation. The scratch file then exists already, empty, and the
        block writes into it.
    new : bool
        For a file that cannot be made again. It replaces no other, not even one that appears
        meanwhile, and it is flushed to disk before this returns.

    Raises
    ------
    InputError
        If the disk is full, or a `new` file's name is taken.
    """
    path = Path(path)
    with naming_a_full_disk(path.parent.absolute()):
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_in(path.parent, f".part{path.suffix}") as scratch:
            if private:
                scratch.touch(PRIVATE_MODE, exist_ok=False)
            yield scratch
            if new:
                _place_new(scratch, path)
            else:
                scratch.replace(path)


def _place_new(scratch: Path, path: Path) -> None:
    _flush(scratch, os.O_RDWR)
    try:
        path.touch(PRIVATE_MODE, exist_ok=False)  # Of two runs at once, only one can create it.
    except FileExistsError:
        raise InputError(f"{path} is there already, and is kept. Name another file.") from None
    try:
        scratch.replace(path)
    except OSError:
        path.unlink()
        raise
    with suppress(OSError):  # Windows and some network drives cannot flush a folder.
        _flush(path.parent, os.O_RDONLY)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def pack(value: Any) -> np.ndarray:
    """A JSON value as an array, so that it can be stored beside other arrays."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack(array: np.ndarray) -> Any:
    """The inverse of `pack`."""
    return json.loads(array.tobytes())


def save_arrays(
    path: str | os.PathLike[str], kind: str, arrays: Mapping[str, np.ndarray], *, new: bool = False
) -> None:
    """Write an .npz archive that names its kind and format version.

    It is private, as trips, and the models learned from them, hold true positions. `new` is as
    for `atomic`.
    """
    header = pack({"kind": kind, "version": FORMAT_VERSION})
    with atomic(path, private=True, new=new) as scratch, scratch.open("wb") as file:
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
