"""What each mechanism leaves of each risk: places found, and vehicles picked out and followed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vtlib.core.cache import Entry, digest
from vtlib.core.checks import listed
from vtlib.core.evaluation.cell import Setup
from vtlib.core.evaluation.evaluate import _check
from vtlib.core.evaluation.pool import run_tasks
from vtlib.core.evaluation.rows import labels
from vtlib.core.evaluation.shares import share_of
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import mechanisms_of
from vtlib.core.models.service import Service
from vtlib.core.progress import bar
from vtlib.core.store import Arrays, pack, unpack
from vtlib.core.traces.trips import Trips
from vtlib.errors import one_of, positive, whole
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.risks.cases import FOLLOWED_KM, MEANS, MOST_SIGHTINGS, Cases
from vtlib.fleet.risks.trial import RiskTrial
from vtlib.tracker.smoother import Smoother

MEANINGS = {  # Each completes "the share of".
    "trip_start": "trips whose starting place is found",
    "trip_end": "trips whose destination is found",
    "stop": "stops that are found",
    "home": "vehicles whose home is found",
    "singled_out": "vehicles that are picked from the crowd",
    "rejoined": "changes of pseudonym that are undone",
    "followed": f"tries in which sightings unlock over {FOLLOWED_KM:g} km of a vehicle's driving",
}
RISKS = tuple(MEANINGS)
PLACES = RISKS[:4]
STEPS = "singled_out", "rejoined"  # They do no harm themselves, and lead to `followed`.
# The risks of a family share one attack's work.
FAMILIES = {"events": RISKS[:3], "home": RISKS[3:4], "identity": RISKS[4:]}
SETTING = ["mechanism", "eps_per_km", "k", "alpha", "setting"]
FIGURES = [
    *("share", "share_low", "share_high", "control", "control_low", "control_high"),
    *("worst_tenth", "error_km", "median_km", *MEANS),
]


class Task(NamedTuple):
    """One process's work: a mechanism, and the families of risk that are wanted of it."""

    mechanism: Mechanism
    families: list[str]
    seed: int | None
    radius_km: float


def risks(
    history: Trips,
    targets: Trips,
    mechanisms: Any,
    names: str | Sequence[str] = RISKS,
    *,
    seed: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    service: Any = None,
    radius_km: float = 0.2,
    send_parked: bool = False,
) -> pd.DataFrame:
    """Run each mechanism on the real fixes of the targets' vehicles, and attack what it sends.

    Parameters
    ----------
    history, targets, mechanisms, seed, jobs, scheduler, service
        As for `evaluate`.
    names
        The risks to measure: any of `trip_start`, `trip_end`, `stop`, `home`, `singled_out`,
        `rejoined` and `followed`.
    radius_km
        A place counts as found if it is guessed within this distance.
    send_parked
        Each mechanism sends what `protect` would: at most one report in each of history's slots
        and, without this, nothing once the vehicle has stood for three minutes.

    Returns
    -------
    DataFrame
        One row for each setting and risk, and for `singled_out` each number of sightings. `share`
        has a 95% interval, and `control` is the same attack with none of the target's positions.
        A risk that the data cannot show has `n` = 0 and a `reason`.
    """
    wanted = {one_of("risk", name, RISKS) for name in listed("names", names)}
    radius_km, mechanisms = positive("radius_km", radius_km), mechanisms_of(mechanisms)
    seed = None if seed is None else whole("seed", seed, 0)
    _check(history, targets, service)
    mechanisms = [as_sent(each, history.interval_s, send_parked) for each in mechanisms]
    for mechanism in mechanisms:
        mechanism._check_scene(history, targets)
    families = [family for family, own in FAMILIES.items() if wanted.intersection(own)]
    setup = Setup(history, targets, service if isinstance(service, Service) else None)
    tasks = [Task(mechanism, families, seed, radius_km) for mechanism in mechanisms]
    rows = [
        setting_of(task.mechanism) | row | {"radius_km": radius_km, "send_parked": send_parked}
        for task, found in zip(tasks, cases_of(setup, tasks, jobs, scheduler), strict=True)
        for name in RISKS
        if name in wanted
        for row in rows_of(name, found[name])
    ]
    return pd.DataFrame(rows)


def setting_of(mechanism: Mechanism) -> dict[str, Any]:
    """The columns that name it, as in the results."""
    named = labels(mechanism, Smoother())
    return {column: named[column] for column in SETTING}


def cases_of(
    setup: Setup, tasks: Sequence[Task], jobs: int = 1, scheduler: str | None = None
) -> list[dict[str, Cases]]:
    """Each task's marked cases by risk. It runs what the cache lacks, and stores that."""
    scene = [setup.history.fingerprint, setup.targets.fingerprint]
    scene.append(digest(setup.service and setup.service.destinations))

    def entry(task: Task, family: str) -> Entry | None:
        if task.seed is None or (modules := task.mechanism.modules()) is None:
            return None
        key = [*scene, task.mechanism.identity(), family, task.seed]
        key += [task.radius_km] * (family != "identity")
        return Entry("risks", key, [RiskTrial.__module__, *modules])

    entries = [{family: entry(task, family) for family in task.families} for task in tasks]
    found = [{family: e and e.read() for family, e in own.items()} for own in entries]
    waiting = [i for i, own in enumerate(found) if not all(own.values())]
    work = [tasks[i]._replace(families=[f for f in found[i] if not found[i][f]]) for i in waiting]
    finished = run_tasks(_run, setup, work, jobs=jobs, scheduler=scheduler)
    for number, results in bar(finished, "Risks", len(work)):
        for family, arrays in results.items():
            found[waiting[number]][family] = arrays
            if (place := entries[waiting[number]][family]) is not None:
                place.write(arrays)
    return [
        {
            name: Cases(arrays[name], *unpack(arrays[f"{name}.notes"]))
            for family, arrays in own.items()
            for name in FAMILIES[family]
            if arrays
        }
        for own in found
    ]


def _run(setup: Setup, task: Task) -> dict[str, Arrays]:
    trial, done = RiskTrial(setup, task.mechanism, task.seed, task.radius_km), {}
    for family in task.families:
        found = {"events": trial.events, "home": trial.home, "identity": trial.identity}[family]()
        done[family] = {name: cases.rows for name, cases in found.items()}
        done[family] |= {f"{name}.notes": pack(cases[1:]) for name, cases in found.items()}
    return done


def rows_of(name: str, cases: Cases) -> list[dict[str, Any]]:
    """One risk's row of the table, or for `singled_out` one for each number of sightings."""
    parts = {math.nan: cases.rows}
    if name == "singled_out":
        sightings = cases.rows["sightings"]
        parts = {float(n): cases.rows[sightings == n] for n in range(1, MOST_SIGHTINGS + 1)}
    return [
        {
            "risk": name,
            "sightings": n_sightings,
            **dict(zip(FIGURES, _figures(rows), strict=True)),
            "n": len(rows),
            "n_vehicles": len(np.unique(rows["vehicle"])),
            "crowd": cases.crowd or math.nan,
            "days": cases.days,
            "reason": cases.reason,
        }
        for n_sightings, rows in parts.items()
    ]


def _figures(cases: np.ndarray) -> list[float]:
    if not len(cases):
        return [math.nan] * len(FIGURES)
    vehicle = np.unique(cases["vehicle"], return_inverse=True)[1]
    shares = np.bincount(vehicle, cases["found"]) / np.bincount(vehicle)
    worst_tenth = np.sort(shares)[-math.ceil(len(shares) / 10) :]
    return [
        *share_of(cases["found"], vehicle),
        *share_of(cases["control"], vehicle),
        float(worst_tenth.mean()),
        float(cases["error_km"].mean()),
        float(np.median(cases["error_km"])),
        *(float(cases[name].mean()) for name in MEANS),
    ]
