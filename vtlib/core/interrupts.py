"""In a notebook, Stop waits for a moment at which it is safe.

A half-imported torch can be neither used nor imported again, so the kernel would be lost. And an
exception that is raised while a compiled loop hands back its arrays becomes a long `SystemError`.
"""

import _thread
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any

FRAGILE = {"vtlib", "torch", "torch_geometric", "numba", "scipy", "pyarrow", "geopandas", "osmnx"}
_CALLED_BY_COMPILED_CODE = "numba.core.serialize"
_RETRY_S = 0.05


def kernel_shell() -> Any:
    """IPython's shell, if this process is a Jupyter kernel."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def wait_for_imports() -> None:
    """If this process is a kernel, take over its Stop."""
    if shell := kernel_shell():
        stop_safely()
        shell.events.register("pre_run_cell", stop_safely)  # The kernel resets it for every cell.


def stop_safely(*_: Any) -> None:
    """Take over Stop, or Ctrl-C, unless the program has a handler of its own."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop)


def _stop(number: int, frame: FrameType | None) -> None:
    stack = [each for each, _ in traceback.walk_stack(frame)]  # The innermost first.
    modules = [each.f_globals.get("__name__", "") for each in stack]
    importing = [m for m, f in zip(modules, stack, strict=True) if f.f_code.co_name == "<module>"]
    if any(module.partition(".")[0] in FRAGILE for module in importing):
        threading.Timer(_RETRY_S, _thread.interrupt_main).start()
    elif _CALLED_BY_COMPILED_CODE in modules[:-1]:
        # Trying again later might land in the next loop, so its caller's next line is trapped.
        outermost = max(i for i, m in enumerate(modules) if m == _CALLED_BY_COMPILED_CODE)
        stack[outermost + 1].f_trace = _interrupt
        sys.settrace(lambda *_: None)  # Python turns tracing off again when the trap raises.
    else:
        raise KeyboardInterrupt


def _interrupt(*_: Any) -> Any:
    raise KeyboardInterrupt
