"""Results are made in a hidden folder and then moved, so a failed run leaves earlier ones whole."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from vtlib.core.store import naming_a_full_disk, scratch_folder
from vtlib.errors import InputError


def check_writable(out: Path) -> None:
    """Refuse an output folder that can be neither written to nor made."""
    nearest = next(folder for folder in (out, *out.parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        problem = "cannot be written to" if nearest.is_dir() else "is not a folder"
        raise InputError(f"{nearest} {problem}. Name another output folder (--out).")


class Stage:
    """A scratch copy of an output folder."""

    def __init__(self, out: Path, folder: Path) -> None:
        self.out, self.folder = out, folder
        self._known: dict[Path, tuple[int, int]] = {}

    def _changed(self) -> list[Path]:
        files = (path for path in sorted(self.folder.rglob("[!.]*")) if path.is_file())
        now = {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}
        changed = [path for path in now if now[path] != self._known.get(path)]
        self._known = now
        return changed

    def borrow(self, *folders: str) -> None:
        """Copy in earlier results that the run may read."""
        for name in folders:
            if (self.out / name).is_dir():
                shutil.copytree(self.out / name, self.folder / name)
        self._changed()

    def publish(self, *, skip: Iterable[str] = (), replacing: Iterable[str] = ()) -> None:
        """Move what is new into the output folder, with its mode. All copying precedes that.

        Files named in `replacing` are removed from the output folder if the stage has none.
        """
        moves = []
        for number, path in enumerate(self._changed()):
            if (name := path.relative_to(self.folder)).as_posix() not in skip:
                (self.out / name).parent.mkdir(parents=True, exist_ok=True)
                moves.append((shutil.copy(path, self.folder / f".{number}"), self.out / name))
        for stale in replacing:
            if not (self.folder / stale).exists():
                (self.out / stale).unlink(missing_ok=True)
        for copy, target in moves:
            os.replace(copy, target)


@contextlib.contextmanager
def staged(out: Path) -> Iterator[Stage]:
    """A stage inside `out`, which is removed afterwards with whatever was not published."""
    check_writable(out)
    is_new = not out.exists()
    try:
        with naming_a_full_disk(out), contextlib.ExitStack() as stack:
            try:
                with naming_a_full_disk(out):
                    out.mkdir(parents=True, exist_ok=True)
                folder = stack.enter_context(scratch_folder(out))
            except OSError as error:
                raise InputError(
                    f"Cannot write to {out} ({error.strerror}). Name another output folder (--out)."
                ) from None
            yield Stage(out, folder)
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                out.rmdir()
