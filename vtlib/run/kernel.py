"""Execute one notebook through papermill, in this interpreter whatever kernels are installed."""

import logging
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from vtlib.core.cache import PACKAGE
from vtlib.core.progress import PROGRESS, TERMINAL, WARNING, on_screen
from vtlib.core.store import SCRATCH_PREFIX, scratch_folder
from vtlib.errors import InputError
from vtlib.run.places import data_dir

# Imported before the kernel exists, tqdm draws others' bars as text too, which a terminal can show.
_LAUNCH = (
    f"import sys, tqdm.auto; sys.path.append({str(PACKAGE.parent)!r}); "
    "from ipykernel.kernelapp import launch_new_instance; launch_new_instance()"
)
# A kernel sends an error as text. This is how it heads an `InputError`, or one of its subclasses.
(_BAD_INPUT,) = InputError("")._render_traceback_()
_LONGEST_SOCKET_FOLDER = 90  # Bytes. A socket's whole path may have 104 on macOS.


class NotebookError(RuntimeError):
    """A notebook failed for a reason other than bad input."""


class Terminal:
    """Passes on what kernels write to stderr. A warning that they repeat shows once."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def write(self, text: str) -> None:
        if text not in self._warned:
            sys.stderr.write(text)
        if text.startswith(WARNING):
            self._warned.add(text)

    def flush(self) -> None:
        sys.stderr.flush()


def _manager(scratch: str) -> type[AsyncKernelManager]:
    """What starts a kernel in this interpreter, with its own files in the folder `scratch`."""
    spec = KernelSpec(
        argv=[sys.executable, "-P", "-Xfrozen_modules=off", "-c", _LAUNCH]
        + ["-f", "{connection_file}", "--InteractiveShellApp.ignore_cwd=True"]
        # Shutting down interrupts the kernel, which on a busy machine logs that as an error.
        + ["--IPKernelApp.log_level=CRITICAL"],
        language="python",
    )
    environment = {"IPYTHONDIR": scratch, "VTLIB_DATA": str(data_dir())}
    environment[TERMINAL] = str(int(on_screen()))
    # Sockets in a private folder keep outputs from other users, and cannot clash as ports can.
    private = os.name == "posix" and len(os.fsencode(scratch)) < _LONGEST_SOCKET_FOLDER
    where: dict[str, Any] = {"transport": "ipc", "ip": f"{scratch}/kernel"} if private else {}

    class Manager(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options, **where, connection_file=f"{scratch}/kernel.json")

        @property
        def kernel_spec(self) -> KernelSpec:
            return spec

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            await super().start_kernel(**options, env=os.environ | environment)

    return Manager


def execute(
    source: Path, target: Path, parameters: Mapping[str, Any], terminal: Terminal | None = None
) -> None:
    """Run `source` and save it as `target`, even if it fails. Progress goes to the terminal."""
    logging.getLogger("papermill").setLevel(logging.ERROR)  # The notebook checks its own keys.
    target.parent.mkdir(parents=True, exist_ok=True)
    # papermill takes braces in a path for placeholders.
    paths = [str(path).replace("{", "{{").replace("}", "}}") for path in (source, target)]
    with scratch_folder(Path(tempfile.gettempdir())) as scratch:
        try:
            papermill.execute_notebook(
                *paths,
                parameters=dict(parameters),
                kernel_name="python3",
                language="python",
                progress_bar=False,
                stderr_file=terminal or Terminal(),
                start_timeout=300,
                kernel_manager_class=_manager(str(scratch)),
            )
        except papermill.PapermillExecutionError as error:
            if "".join(error.traceback).startswith(_BAD_INPUT):
                raise InputError(error.evalue) from None
            if error.ename == KeyboardInterrupt.__name__:
                raise KeyboardInterrupt from None
            raise _failure(
                source, error.exec_count, error.source, error.ename, error.evalue
            ) from None
        except DeadKernelError:
            cells = [c for c in nbformat.read(target, 4).cells if c.cell_type == "code"]
            ran = [c for c in cells if c.metadata.papermill.get("start_time")] or cells[:1]
            advice = "If memory ran out, use fewer jobs or a smaller region."
            raise _failure(source, len(ran), ran[-1].source, "The kernel died", advice) from None
    tidy(target)


def was_executed(path: Path) -> bool:
    """Whether a notebook is the record of a run, and not one that somebody works on."""
    return b'"papermill": {' in path.read_bytes()


def _failure(source: Path, cell: int, code: str, kind: str, message: str) -> NotebookError:
    first_line = code.strip().partition("\n")[0]
    return NotebookError(f"{source.name} failed in cell [{cell}] ({first_line}). {kind}: {message}")


def tidy(path: Path) -> None:
    """Take out progress bars, and the paths of this install and of the run's passing folder."""
    notebook = nbformat.read(path, 4)
    record = notebook.metadata.papermill
    record.pop("input_path", None)
    record.pop("output_path", None)
    staged = Path(str(record.parameters.get("out"))).name.startswith(SCRATCH_PREFIX)
    if staged:
        record.parameters["out"] = ".."
    for cell in notebook.cells:
        if staged and "injected-parameters" in cell.metadata.get("tags", []):
            cell.source = re.sub(r"(?m)^out = .*", 'out = ".."', cell.source)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_progress_bar(output)]
    nbformat.write(notebook, path)


def _is_progress_bar(output: Any) -> bool:
    """On a screen, a bar redraws itself with carriage returns or escape codes."""
    if output.get("name") != "stderr":
        return False
    return output.text.startswith(PROGRESS) or bool({"\r", "\x1b"} & set(output.text))
