"""Results kept on disk under a key of their inputs and of the source code that made them."""

import ast
import contextlib
import functools
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from vtlib.core.store import PRIVATE_MODE, Arrays, load_arrays, naming_a_full_disk, save_arrays
from vtlib.errors import InputError

PACKAGE = Path(__file__).parents[1]
_MEND = "Set VTLIB_CACHE to a folder that you can write to."
# An entry, its lock, or a folder of downloads. The cache may share its folder with other files.
_OWN_NAME = re.compile(r".+-[0-9a-f]{32}\.(npz|lock)|download-[0-9a-f]{32}")
_waits = ContextVar("waits", default=True)


class Busy(BaseException):
    """Another process is building an entry. As no `Exception`, it passes a user's `except`."""


@contextlib.contextmanager
def waiting(waits: bool) -> Iterator[None]:
    """Whether to wait for an entry that another process is building, or to raise `Busy`."""
    token = _waits.set(waits)
    try:
        yield
    finally:
        _waits.reset(token)


def cache_dir() -> Path:
    """`VTLIB_CACHE`, or the user's cache folder, or with no writable home a temporary one."""
    if folder := os.environ.get("VTLIB_CACHE"):
        return Path(folder).expanduser()
    with contextlib.suppress(RuntimeError):  # The user has no home at all.
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vtlib"
        nearest = next(p for p in (usual, *usual.parents) if os.path.lexists(p))
        if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
            return usual
    user = os.getuid() if hasattr(os, "getuid") else 0  # Windows has a temporary folder a user.
    spare = Path(tempfile.gettempdir()) / f"vtlib-cache-{user}"
    with contextlib.suppress(OSError):
        spare.mkdir(mode=0o700, exist_ok=True)
        if spare.lstat().st_uid == user:  # Or someone else could read the trips, or plant results.
            return spare
    raise InputError(f"Neither your home nor {spare} can hold the cache. {_MEND}")


@functools.cache
def _make_all_private(folder: Path) -> None:
    """Close to other users the files that earlier versions left readable in a cache folder."""
    with contextlib.suppress(OSError):  # There is no cache yet.
        for path in folder.iterdir():
            if _OWN_NAME.fullmatch(path.name) and not path.is_symlink():
                for file in path.iterdir() if path.is_dir() else [path]:
                    _make_private(file)


def _make_private(file: Path) -> None:
    with contextlib.suppress(OSError):  # It is absent, or someone else's.
        if file.lstat().st_mode & 0o077 and file.is_file() and not file.is_symlink():
            file.chmod(PRIVATE_MODE)


def digest(*parts: object) -> str:
    """A stable hash of arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).view(np.uint8).data)
        else:
            state.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return state.hexdigest()[:32]


def stream(seed: int | None, *labels: object) -> np.random.Generator:
    """The random stream of `labels` under `seed`; with no seed, the system's entropy."""
    return np.random.default_rng(None if seed is None else int(digest(int(seed), *labels), 16))


@functools.cache
def _read_module(module: str) -> tuple[str, frozenset[str]]:
    """A module's code less comments and docstrings, and the vtlib modules that it imports."""
    path = PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")
    if module == "vtlib" or not module.startswith("vtlib.") or not path.is_file():
        return "", frozenset()
    tree = ast.parse(path.read_bytes())
    imports: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            imports |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(None)
    return digest(ast.dump(tree)), frozenset(m for m in imports if m.startswith("vtlib."))


def code_digest(modules: Iterable[str]) -> str:
    """A hash of these vtlib modules and of all that they import."""
    found: dict[str, str] = {}
    left = list(modules)
    while left:
        if (module := left.pop()) not in found:
            found[module], imports = _read_module(module)
            left += imports
    return digest({module: code for module, code in found.items() if code})


class Entry:
    """One place in the cache, which holds named arrays.

    Parameters
    ----------
    name : str
        What it holds, such as "moves". It starts the file's name.
    key : list
        Everything that the contents depend on, as arrays and JSON values.
    modules : list of str
        The vtlib modules that compute it. A change to their code, or to any that they import,
        makes it stale.
    """

    def __init__(self, name: str, key: Iterable[object], modules: Iterable[str]) -> None:
        self.name = name
        self.path = cache_dir() / f"{name}-{digest(*key, code_digest(modules))}.npz"
        _make_all_private(self.path.parent)
        _make_private(self.path)

    def read(self) -> Arrays | None:
        """The arrays, or None if they are absent or damaged."""
        with contextlib.suppress(InputError):
            return load_arrays(self.path, self.name)
        return None

    def write(self, arrays: Arrays) -> None:
        """Store the arrays whole, with mode 600."""
        with self._writing():
            save_arrays(self.path, self.name, arrays)

    def get(self, build: Callable[[], Arrays]) -> Arrays:
        """Read the entry or build it. A second process waits rather than repeat the work."""
        if (arrays := self.read()) is not None:
            return arrays
        with self._locked():
            arrays = self.read()  # The process that held the lock may have built it.
            if arrays is None:
                arrays = build()
                self.write(arrays)
        return arrays

    def update(self, change: Callable[[Arrays | None], Arrays]) -> None:
        """Store what `change` makes of the arrays, with no other process's change lost."""
        with self._locked():
            self.write(change(self.read()))

    def _locked(self) -> contextlib.AbstractContextManager[object]:
        lock = FileLock(self.path.with_suffix(".lock"), mode=PRIVATE_MODE)
        with self._writing():
            try:
                return lock.acquire(blocking=_waits.get())
            except Timeout:
                raise Busy from None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        folder = self.path.parent
        try:
            with naming_a_full_disk(folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds real trips.
                yield
        except OSError as error:
            raise InputError(
                f"Cannot use {folder} as the cache ({error.strerror}). {_MEND}"
            ) from None
