"""Results do not depend on where cells run, or on an interruption."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from threadpoolctl import threadpool_info

from vtlib.core.attacks.baselines import Bayes
from vtlib.core.cache import Entry
from vtlib.core.evaluation import pool
from vtlib.core.evaluation.evaluate import evaluate
from vtlib.core.evaluation.pool import run_tasks
from vtlib.core.mechanisms.laplace import Laplace
from vtlib.errors import InputError
from vtlib.tracker.smoother import Smoother


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two workers on loopback, each with a folder and a cache of its own."""
    distributed = pytest.importorskip("distributed")
    homes = [tmp_path_factory.mktemp("worker") for _ in range(2)]
    options = {"n_workers": 0, "host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0}
    with ExitStack() as stack:
        scheduler = distributed.LocalCluster(**options, dashboard_address="127.0.0.1:0")
        address = stack.enter_context(scheduler).scheduler_address
        for home in homes:
            command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
            command += ["--nthreads=1", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
            env = os.environ | {"VTLIB_CACHE": str(home / "cache")}
            worker = stack.enter_context(subprocess.Popen(command, cwd=home, env=env))
            stack.callback(worker.kill)
        wait_for(lambda: len(scheduler.scheduler.workers) == 2)
        yield address, homes


@pytest.fixture(params=["one job", "two jobs", "dask"])
def where(request):
    if request.param == "dask":
        return {"scheduler": request.getfixturevalue("cluster")[0]}
    return {"jobs": 1 + (request.param == "two jobs")}


def test_each_worker_keeps_one_copy_of_what_is_shared_and_uses_one_thread(where):
    def task(shared, number):
        shared["seen"].append(number)
        threads = {library["num_threads"] for library in threadpool_info()}
        return int(shared["array"].sum()) * number, os.getpid(), len(shared["seen"]), threads

    results = dict(run_tasks(task, {"seen": [], "array": np.arange(5)}, range(8), **where))
    values, pids, counts, threads = zip(*(results[i] for i in range(8)), strict=True)
    assert list(values) == list(range(0, 80, 10))
    assert (os.getpid() in pids) == (where == {"jobs": 1})
    assert len(set(zip(pids, counts, strict=True))) == 8
    assert set().union(*threads) == {1}


def test_bad_input_in_a_worker_is_still_bad_input(where):
    def task(shared, number):
        raise InputError("Mend it.")

    with pytest.raises(InputError, match="Mend it"):
        list(run_tasks(task, None, [1], **where))


def test_a_worker_that_dies_is_an_error_and_not_a_hang():
    with pytest.raises(RuntimeError, match="worker process died"):
        list(run_tasks(lambda shared, code: os._exit(code), None, [1], jobs=2))


def test_windows_is_asked_for_no_more_workers_than_it_takes(monkeypatch):
    monkeypatch.setattr(pool, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(pool, "_in_processes", lambda function, shared, tasks, jobs: [jobs])
    assert list(run_tasks(max, 0, range(100), jobs=100)) == [61]


def test_results_are_the_same_with_one_job_two_jobs_and_dask(fleet, cluster, tmp_path, monkeypatch):
    history, targets = fleet
    frames = []
    for number, place in enumerate([{}, {"jobs": 2}, {"scheduler": cluster[0]}]):
        monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / str(number)))
        mechanisms = [Laplace(eps_per_km=eps) for eps in (5, 7.5, 10)]
        frames.append(
            evaluate(history[:], targets, mechanisms, [Bayes(), Smoother()], seed=0, **place)
        )
    assert len(frames[0]) == 6
    for frame in frames[1:]:
        pd.testing.assert_frame_equal(frame, frames[0], check_exact=True)
    assert any((home / "cache").is_dir() for home in cluster[1])


def test_the_only_dask_worker_may_restart(tmp_path):
    distributed = pytest.importorskip("distributed")

    def task(shared, number):
        if number == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return shared * number

    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        results = dict(run_tasks(task, 10, range(4), scheduler=cluster.scheduler_address))
    assert results == {0: 0, 1: 10, 2: 20, 3: 30} and (tmp_path / "died").exists()


def test_a_cell_does_its_other_attacks_while_another_process_trains_what_it_needs(fleet):
    shared = Entry("shared", [], [])
    shared.path.parent.mkdir(exist_ok=True)
    lock, order = FileLock(shared.path.with_suffix(".lock")), []

    class Trained(Bayes):
        name, _trains = "trained", True

        def prepare(self, history, mechanism, rng):
            shared.get(lambda: {"weights": np.zeros(1)})
            order.append("trained")

    class Quick(Bayes):
        name = "quick"

        def prepare(self, history, mechanism, rng):
            order.append("quick")
            if len(order) == 2:
                lock.release()

    lock.acquire()
    mechanisms = [Laplace(eps_per_km=5), Laplace(eps_per_km=10)]
    results = evaluate(*fleet, mechanisms, [Trained(), Quick()])
    assert order == ["quick", "quick", "trained", "trained"]
    # With no seed, only kept reports make the two attacks agree.
    assert list(results["eie_km"][::2]) == list(results["eie_km"][1::2])
