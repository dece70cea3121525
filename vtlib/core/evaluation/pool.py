"""Run independent tasks in this process, in local processes or on a Dask cluster.

joblib does not serve here. It restarts a worker whose memory has grown by 300 MB, as one's does
when it loads a model, and leaves workers running afterwards, with the true trips in their memory.
"""

import contextlib
import multiprocessing
import os
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from vtlib.core.cache import code_digest
from vtlib.errors import InputError, whole

Function = Callable[[Any, Any], Any]
CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 60
MOST_WINDOWS_WORKERS = 61  # Windows cannot wait on more processes at once.
_OTHER_VERSION = (
    "The Dask worker at {} does not have this version of vtlib. "
    "Install the same one there and restart it."
)

_loaded: dict[str, tuple[Function, Any]] = {}  # In a worker: its current run's shared input.
_one_at_a_time = threading.Lock()


def run_tasks(
    function: Function,
    shared: Any,
    tasks: Sequence[Any],
    *,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yield `(i, function(shared, tasks[i]))` as tasks finish. Each runs on one thread.

    A worker receives `shared` once and keeps it, so its tasks share whatever they memoise there.

    Parameters
    ----------
    function : callable
        Of `shared` and one task. It may be defined in a notebook.
    shared : object
        What all tasks need, such as the history and the targets.
    tasks : list
        Each task's own input.
    jobs : int
        How many local processes to use. With 1, the tasks run in this one.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers are used instead.
    """
    whole("jobs", jobs)
    if not tasks:
        return
    if scheduler:
        yield from _on_cluster(function, shared, tasks, scheduler)
    elif jobs > 1:
        most = MOST_WINDOWS_WORKERS if sys.platform == "win32" else jobs
        yield from _in_processes(function, shared, tasks, min(jobs, most, len(tasks)))
    else:
        for index, task in enumerate(tasks):
            with threadpool_limits(1):
                result = function(shared, task)
            yield index, result


def _run(run: str, payload: bytes | None, task: bytes) -> bytes:
    """Run one task in a worker. cloudpickle carries classes defined in a notebook, too."""
    with _one_at_a_time:  # A Dask worker may have threads, and `shared` is not made for them.
        if run not in _loaded:
            _loaded.clear()
            _loaded[run] = cloudpickle.loads(payload)
        function, shared = _loaded[run]
        argument = cloudpickle.loads(task)
        with threadpool_limits(1):
            return bytes(cloudpickle.dumps(function(shared, argument)))


def _start_worker(lifeline: Any, payloads: Any) -> None:
    """Load the shared input in a local worker, and make it end when its parent does."""

    def watch() -> None:
        with contextlib.suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    # Only the parent holds the other end, so this notices even a kill -9.
    threading.Thread(target=watch, daemon=True).start()
    os.environ["VTLIB_QUIET"] = "1"  # Bars from several workers would overwrite each other.
    _loaded["local"] = cloudpickle.loads(payloads.get())


def _in_processes(
    function: Function, shared: Any, tasks: Sequence[Any], jobs: int
) -> Iterator[tuple[int, Any]]:
    context = multiprocessing.get_context("spawn")
    lifeline, parents_end = context.Pipe(duplex=False)
    # Large arguments to a process that dies while starting would block for ever; a queue does not.
    payloads = context.Queue()
    payloads.cancel_join_thread()
    payload = cloudpickle.dumps((function, shared))
    for _ in range(jobs):
        payloads.put(payload)
    del payload
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (lifeline, payloads))
    try:
        futures = {
            pool.submit(_run, "local", None, cloudpickle.dumps(task)): index
            for index, task in enumerate(tasks)
        }
        for future in as_completed(futures):
            yield futures.pop(future), cloudpickle.loads(future.result())
        pool.shutdown()
    except BrokenProcessPool:
        raise RuntimeError(
            "A worker process died. If memory ran out, use fewer jobs. In a script, put the work "
            'under `if __name__ == "__main__":`. Finished cells are kept.'
        ) from None
    finally:
        parents_end.close()
        pool.shutdown(cancel_futures=True)
        lifeline.close()
        payloads.close()


def connect(scheduler: str) -> Any:
    """A Dask client of a scheduler that has at least one worker."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs Dask. Install vtlib's `cluster` extra, or `pip install distributed`."
        ) from None
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Start one with `dask scheduler` "
            "and give the address that it prints."
        ) from None
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
    except TimeoutError:
        client.close()
        raise InputError(
            f"The scheduler at {scheduler} has no workers. Start some with "
            f"`dask worker {scheduler} --nthreads 1`."
        ) from None
    return client


def _on_cluster(
    function: Function, shared: Any, tasks: Sequence[Any], scheduler: str
) -> Iterator[tuple[int, Any]]:
    with connect(scheduler) as client:
        import distributed

        # Results are cached under this machine's code, so the workers must run the same.
        modules = [getattr(function, "__module__", "")]
        code = code_digest(modules)
        for worker, theirs in client.run(code_digest, modules, on_error="return").items():
            if theirs != code and not isinstance(theirs, OSError):  # That one is restarting.
                raise InputError(_OTHER_VERSION.format(worker))
        run, packed = uuid.uuid4().hex, cloudpickle.dumps((function, shared))
        with warnings.catch_warnings():
            # The scheduler keeps a task's input. Scattered data would die with its workers.
            warnings.filterwarnings("ignore", "Sending large graph")
            payload = client.submit(bytes, packed, pure=False)
        futures = {}
        for index, task in enumerate(tasks):
            arguments = modules, code, run, payload, cloudpickle.dumps(task)
            futures[client.submit(_run_checked, *arguments, pure=False, priority=-index)] = index
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield futures.pop(future), cloudpickle.loads(future.result())
        except distributed.KilledWorker:
            raise RuntimeError(
                "Dask workers died again and again on one task. If memory ran out, raise their "
                "--memory-limit. Finished cells are kept."
            ) from None


def _run_checked(modules: list[str], code: str, run: str, payload: bytes, task: bytes) -> bytes:
    """`_run` in a Dask worker, which may have joined or restarted since the run began."""
    if code_digest(modules) != code:
        from distributed import get_worker

        raise InputError(_OTHER_VERSION.format(get_worker().address))
    return _run(run, payload, task)
