"""Numba kernels whose machine code is kept on disk, and never outlives the code that they call."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba

_stamps: dict[str, str] = {}  # By module: a hash of all that its kernels are compiled from.


def _stamp(module: ModuleType) -> str:
    """A hash of a module's source, and of the kernels and numbers that it has imported."""
    state = hashlib.sha256(Path(str(module.__file__)).read_bytes())
    for name, value in vars(module).items():
        if isinstance(value, int | float):
            state.update(f"{name}={value}".encode())
        elif isinstance(value, ModuleType):
            state.update(_stamps.get(value.__name__, "").encode())
        elif numba.extending.is_jitted(value) and value.__module__ != module.__name__:
            state.update(_stamps.get(value.__module__, "").encode())
    return state.hexdigest()[:12]


def _save_if_possible(save: Callable[..., None], *arguments: Any) -> None:
    with contextlib.suppress(OSError):  # On a full disk, the kernel is compiled again next time.
        save(*arguments)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options, releasing the GIL, and cached where a folder is writable."""

    def compile_later(function: Callable[..., Any]) -> Any:
        stamp = _stamps[function.__module__] = _stamp(sys.modules[function.__module__])
        # Numba watches the caller's file alone, but it names its cache after the function.
        function.__qualname__ += f"_{stamp}"
        try:
            compiled = numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # A read-only install, and no writable home.
            return numba.njit(nogil=True, **options)(function)
        if cache := getattr(compiled, "_cache", None):
            cache.save_overload = functools.partial(_save_if_possible, cache.save_overload)
        return compiled

    return compile_later
