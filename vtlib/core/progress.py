"""Long work as the user sees it: progress bars and warnings, on a terminal or in a notebook."""

import contextlib
import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

from vtlib.core import interrupts
from vtlib.errors import AuditWarning, in_notebook_terms

DELAY_S = 2.0
LOG_EVERY_S = 30.0  # In a file, each redrawing of a bar stays.
TERMINAL = "VTLIB_TERMINAL"  # For a kernel whose stderr a command passes on: 1 to a screen, else 0.
WARNING, PROGRESS = "Warning: ", "Working: "  # They open a line of each kind.

interrupts.wait_for_imports()  # All long work comes through this module.


def in_notebook() -> bool:
    """Whether a person watches this kernel's cells, and not a command's terminal."""
    return interrupts.kernel_shell() is not None and TERMINAL not in os.environ


def on_screen() -> bool:
    return os.environ[TERMINAL] == "1" if TERMINAL in os.environ else sys.stderr.isatty()


def is_quiet() -> bool:
    return os.environ.get("VTLIB_QUIET", "0") not in ("", "0")


def bar(items: Iterable[Any] | None, label: str, total: int | None = None) -> Any:
    """A bar that is there only while work of over two seconds lasts. `VTLIB_QUIET=1` hides it."""
    quiet = is_quiet()
    kind = _CellBar if in_notebook() else _Bar if on_screen() else _LogBar
    every_s = DELAY_S / 4 if in_notebook() or on_screen() else LOG_EVERY_S
    timing = {"delay": DELAY_S, "mininterval": every_s, "miniters": 0, "smoothing": 0}
    made = kind(items, desc=label, total=total, leave=False, disable=quiet, **timing)
    if not quiet:
        threading.Thread(target=_tick, args=[weakref.WeakMethod(made.tick)], daemon=True).start()
    return made


def _tick(tick: weakref.WeakMethod) -> None:
    """Redraw on a clock too, or one long step would show nothing."""
    while (redraw := tick()) and redraw():
        del redraw  # A bar that is dropped must still close.
        time.sleep(DELAY_S / 2)


class _Bar(tqdm):
    def __iter__(self) -> Iterator[Any]:
        with self:
            for item in self.iterable:
                yield item
                self.update()

    def tick(self) -> bool:
        with self.get_lock():
            self.update(0)
        return not self.disable

    def close(self) -> None:
        with self.get_lock():
            super().close()


class _LogBar(_Bar):
    """Whole lines. A file cannot redraw one, and would keep the codes that move the cursor."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            line = self.format_meter(**self.format_dict | {"ncols": 0})
            print(f"{PROGRESS}{line}\n", end="", file=self.fp, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        """A line that was written stays."""


class _CellBar(_Bar):
    """Text that is replaced in place. A widget would outlive its kernel, as an error message."""

    _shown: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        from IPython.display import display

        line = self.format_meter(**self.format_dict | {"ncols": 90, "ascii": False})
        content = {"text/plain": line} if msg is None else {}
        if self._shown:
            self._shown.update(content, raw=True)
        elif content:
            self._shown = display(content, raw=True, display_id=True)
        return False  # Nothing was written to the stream, so tqdm has nothing to tidy there.


def show_warnings_plainly() -> None:
    """In a kernel, an `AuditWarning` shows as its message alone, with no file or source line."""
    usual = warnings.showwarning
    if not interrupts.kernel_shell() or usual.__module__ == __name__:
        return

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, AuditWarning):
            return usual(message, category, *where, **more)
        text = in_notebook_terms(str(message)) if in_notebook() else message
        with contextlib.nullcontext() if in_notebook() else tqdm.external_write_mode(sys.stderr):
            sys.stderr.flush()  # So that a kernel sends the warning as a message of its own.
            print(f"{WARNING}{text}\n", end="", file=sys.stderr, flush=True)

    warnings.showwarning = show


@contextlib.contextmanager
def noting_warnings(noted: list[str], ignoring: type[Warning] | None = None) -> Iterator[None]:
    """Add each new `AuditWarning` to `noted`. It still shows, once, unless it is to be ignored."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if issubclass(category, AuditWarning):
            if str(message) in noted:
                return
            noted.append(str(message))
        usual(message, category, *where, **more)

    with warnings.catch_warnings(action="always", category=AuditWarning):
        if ignoring:
            warnings.simplefilter("ignore", ignoring)
        warnings.showwarning = show
        yield
