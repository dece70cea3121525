"""Run the cells that the cache lacks, in an order that repeats no work and idles no core."""

from typing import Any

from vtlib.core.cache import Entry, digest
from vtlib.core.configured import Configured
from vtlib.core.evaluation.cell import Cell, Setup, run_cell
from vtlib.core.evaluation.pool import run_tasks
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.progress import bar

Task = tuple[Cell, int | None]  # With its seed.


def run_cells(setup: Setup, tasks: list[Task], jobs: int, scheduler: str | None) -> list[list[Any]]:
    """For each task, the arrays of its reports, and then those of each of its attacks."""
    # One that is attacked through another's reports comes later, and finds those attacks cached.
    is_later = [_attacked(cell.mechanism) is not cell.mechanism for cell, _ in tasks]
    found: dict[int, list[Any]] = {}
    for later in False, True:
        if now := [i for i in range(len(tasks)) if is_later[i] == later]:
            found |= zip(now, _run(setup, [tasks[i] for i in now], jobs, scheduler), strict=True)
    return [found[i] for i in range(len(tasks))]


def _attacked(mechanism: Mechanism) -> Mechanism:
    """The mechanism under whose name the attacks on this one are cached."""
    return mechanism._attacked() if mechanism.built_in() else mechanism


def _entries(setup: Setup, task: Task) -> list[Entry | None]:
    """Where a task's reports and each of its attacks are cached. None for what may not be."""
    (mechanism, attacks), seed = task
    scene = [setup.history.fingerprint, setup.targets.fingerprint]
    scene.append(digest(setup.service and setup.service.destinations))

    def entry(*parts: Configured) -> Entry | None:
        modules = [run_cell.__module__]
        for part in parts:
            if seed is None or (own := part.modules()) is None:
                return None
            modules += own
        return Entry("cell", [*scene, seed, *(part.identity() for part in parts)], modules)

    return [entry(mechanism), *(entry(_attacked(mechanism), attack) for attack in attacks)]


def _run(setup: Setup, tasks: list[Task], jobs: int, scheduler: str | None) -> list[list[Any]]:
    """As `run_cells`, for tasks that may run side by side. Each is stored as it ends."""
    entries = [_entries(setup, task) for task in tasks]
    found: list[list[Any]] = [[entry and entry.read() for entry in row] for row in entries]
    # Attacks that would wait for another cell's training are put off, so that no core idles.
    for patient in False, True:
        waiting, work = [], []
        for i, ((mechanism, attacks), seed) in enumerate(tasks):
            made = found[i][0]
            absent = [j for j in range(1, len(found[i])) if not found[i][j]]
            if absent or not made:
                waiting.append((i, [0, *absent]))
                left = Cell(mechanism, [attacks[j - 1] for j in absent])
                work.append((left, seed, made, patient))
        finished = run_tasks(run_cell, setup, work, jobs=jobs, scheduler=scheduler)
        for task, results in bar(finished, "Attacking", len(work)) if work else ():
            i, places = waiting[task]
            for j, arrays in zip(places, results, strict=True):
                found[i][j] = arrays
                if arrays is not None and (entry := entries[i][j]) is not None:
                    entry.write(arrays)
    return found
