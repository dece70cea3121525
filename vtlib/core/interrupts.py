"""In a notebook, Stop waits for a library's import to end.

A half-imported torch can be neither used nor imported again, so the kernel would be lost.
"""

import _thread
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any

FRAGILE = {"vtlib", "torch", "torch_geometric", "numba", "scipy", "pyarrow", "geopandas", "osmnx"}


def kernel_shell() -> Any:
    """IPython's shell, if this process is a Jupyter kernel."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def wait_for_imports() -> None:
    if shell := kernel_shell():
        _listen()
        shell.events.register("pre_run_cell", _listen)  # The kernel resets it for every cell.


def _listen(*_: Any) -> None:
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop)


def _stop(number: int, frame: FrameType | None) -> None:
    modules = (f for f, _ in traceback.walk_stack(frame) if f.f_code.co_name == "<module>")
    if not any(f.f_globals.get("__name__", "").partition(".")[0] in FRAGILE for f in modules):
        raise KeyboardInterrupt
    threading.Timer(0.05, _thread.interrupt_main).start()
