"""Mechanisms times attacks, as one tidy table. Every table and figure is drawn from such a one."""

import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vtlib.attacks.base import Attack
from vtlib.cache import Entry, digest
from vtlib.errors import InputError, whole
from vtlib.evaluation.cell import Cell, run_cell, with_awareness
from vtlib.evaluation.measures import Bootstrap, interval, summarise_errors
from vtlib.evaluation.pool import run_tasks
from vtlib.mechanisms.base import Mechanism
from vtlib.progress import bar
from vtlib.store import Arrays, unpack
from vtlib.traces.trips import Trips

LONG_REPORTS = 40
DRAWS = ["eie_draws_km", "loss_draws_km"]
_OWN_COLUMNS = ("eps_per_km", "k", "alpha", "steps")
_SHARES = {
    "eliminated_share": "eliminated",
    "unreachable_share": "unreachable",
    "truth_eliminated_share": "truth_eliminated",
    "coverage_90": "covered",
    "h_changed_share": "h_changed",
}


def evaluate(
    history: Trips,
    targets: Trips,
    mechanisms: Sequence[Mechanism],
    attacks: Sequence[Attack],
    *,
    seed: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Obfuscate the targets with each mechanism, run each attack, and measure error and loss.

    Everything is fitted on `history`, and all attacks see the same reports. With a `seed`, results
    repeat and are cached. `jobs` runs mechanisms in local processes, `scheduler` on a Dask cluster.
    """
    for what, items, kind in ("mechanisms", mechanisms, Mechanism), ("attacks", attacks, Attack):
        if not (isinstance(items, Sequence) and items and all(isinstance(i, kind) for i in items)):
            raise InputError(f"{what} must be a list of one or more {kind.__name__} objects.")
    cells = [Cell(mechanism, attacks) for mechanism in mechanisms]
    results = run_cells(history, targets, cells, seed=seed, jobs=jobs, scheduler=scheduler).results
    return results[results.subset == "all"].drop(columns=DRAWS).reset_index(drop=True)


def run_cells(
    history: Trips,
    targets: Trips,
    cells: Sequence[Cell],
    *,
    seed: int | None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> "Outcome":
    """Run what the cache does not hold, and store each cell as it finishes."""
    _check(history, targets, seed)
    cells = [_distinct(cell) for cell in cells]

    def entry(mechanism: Mechanism, attack: Attack) -> Entry | None:
        ours, theirs = mechanism.modules(), attack.modules()
        if seed is None or ours is None or theirs is None:
            return None
        key = history.fingerprint, targets.fingerprint, mechanism.identity(), attack.identity()
        return Entry("cell", [*key, int(seed)], [run_cell.__module__, *ours, *theirs])

    entries = [[entry(mechanism, attack) for attack in attacks] for mechanism, attacks in cells]
    found: list[list[Any]] = [[e and e.read() for e in row] for row in entries]
    missing = [(i, [j for j, f in enumerate(row) if not f]) for i, row in enumerate(found)]
    missing = [(i, absent) for i, absent in missing if absent]
    tasks = [Cell(cells[i].mechanism, [cells[i].attacks[j] for j in js]) for i, js in missing]
    finished = run_tasks(run_cell, (history, targets, seed), tasks, jobs=jobs, scheduler=scheduler)
    for task, results in bar(finished, "Cells", len(tasks)):
        i, absent = missing[task]
        for j, arrays in zip(absent, results, strict=True):
            found[i][j] = arrays
            if (place := entries[i][j]) is not None:
                place.write(arrays)
    return Outcome(targets, cells, found)


def _check(history: Trips, targets: Trips, seed: int | None) -> None:
    if seed is not None:
        whole("seed", seed, 0)
    if not len(targets):
        raise InputError("There are no target trips. Take history and targets from Trips.split.")
    same_roads = history.roads.fingerprint == targets.roads.fingerprint
    if not same_roads or history.interval_s != targets.interval_s:
        raise InputError("History and targets differ in roads or interval. Match them alike.")
    if len(both := np.intersect1d(history.vehicle, targets.vehicle)):
        raise InputError(
            f"{len(both)} target vehicle(s) are in history too, which would flatter the attacks. "
            "Take history and targets from Trips.split."
        )


def _distinct(cell: Cell) -> Cell:
    """With no defence to be unaware of, an unaware attack is the aware one."""
    mechanism, attacks = cell
    if mechanism.unaware is mechanism:
        attacks = [with_awareness(attack, True) for attack in attacks]
    unique = {digest(a.identity()) if a.built_in() else id(a): a for a in attacks}
    return Cell(mechanism, list(unique.values()))


def _labels(mechanism: Mechanism) -> dict[str, Any]:
    """The columns that name a mechanism. Settings left at their defaults are not spelt out."""
    settings, others = mechanism.settings(), []
    for part in (mechanism, *(s for s in settings.values() if isinstance(s, Mechanism))):
        defaults = inspect.signature(type(part)).parameters if part.built_in() else {}
        for name, value in part.settings().items():
            usual = name != "every" and name in defaults and defaults[name].default == value
            if not (usual or name in _OWN_COLUMNS or isinstance(value, Mechanism)):
                others.append(f"{name}={value}")
    return {
        "mechanism": mechanism.name,
        "eps_per_km": float(mechanism.eps_per_km),
        "k": settings.get("k", math.nan),
        "alpha": settings.get("alpha", math.nan),
        "setting": ", ".join(others),
    }


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """What some cells measured at every slot of the targets."""

    targets: Trips
    cells: list[Cell]
    found: list[list[Arrays]]

    def _each(self) -> Iterator[tuple[dict[str, Any], Arrays]]:
        for (mechanism, attacks), found in zip(self.cells, self.found, strict=True):
            for attack, arrays in zip(attacks, found, strict=True):
                yield _labels(mechanism) | {"attack": attack.name, "aware": attack.aware}, arrays

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row for each mechanism, attack and subset of slots, with paired bootstrap draws."""
        targets, bootstrap = self.targets, Bootstrap(self.targets)
        subsets = {
            "all": np.ones(targets.n_slots, bool),
            "long": (targets.lengths >= LONG_REPORTS)[targets.owner],
            "near_fix": targets.near_fix,
        }
        return pd.DataFrame(
            labels
            | {"interval_s": targets.interval_s, "region": "whole", "subset": subset}
            | _measures(targets, arrays, among, bootstrap)
            for labels, arrays in self._each()
            for subset, among in subsets.items()
            if among.any()
        )

    def tracks(self) -> pd.DataFrame:
        """One row for each report and attack, true positions included."""
        roads, truth = self.targets.roads, self.targets.to_frame().drop(columns="node")
        truth = truth.rename(columns={"lat": "true_lat", "lon": "true_lon"})
        frames = []
        for labels, arrays in self._each():
            places = {
                f"{kind}_{axis}": getattr(roads, axis)[arrays[kind]]
                for kind in ("reported", "estimated")
                for axis in ("lat", "lon")
            }
            frames.append(truth.assign(**labels, **places)[[*labels, *truth, *places]])
        return pd.concat(frames, ignore_index=True)


def _measures(
    targets: Trips, arrays: Arrays, among: np.ndarray, bootstrap: Bootstrap
) -> dict[str, Any]:
    def mean(name: str) -> float:
        return float(arrays[name][among].mean()) if name in arrays else math.nan

    errors_km = targets.roads.distance_km(targets.node, arrays["estimated"])
    eie, loss = (bootstrap.draws(values, among) for values in (errors_km, arrays["loss_km"]))
    row: dict[str, Any] = {"eie_km": math.nan}
    row["eie_low_km"], row["eie_high_km"] = interval(eie)
    row |= summarise_errors(errors_km[among]) | {"utility_loss_km": mean("loss_km")}
    row["utility_loss_low_km"], row["utility_loss_high_km"] = interval(loss)
    trips = np.unique(targets.owner[among])
    row |= {"utility_loss_s": mean("loss_s"), "n_trips": len(trips), "n_reports": int(among.sum())}
    row["n_vehicles"] = len(np.unique(targets.vehicle[trips]))
    row["guarantee"], row["guarantee_eps_per_km"], row["guarantee_reason"] = unpack(
        arrays["guarantee"]
    )
    row["likelihood"] = (
        ("exact" if arrays["exact"] else "estimated") if "exact" in arrays else "none"
    )
    row |= {"simulated": targets.simulated} | {k: mean(name) for k, name in _SHARES.items()}
    row["eliminated_low"] = row["eliminated_high"] = math.nan
    if "eliminated" in arrays:
        draws = bootstrap.draws(arrays["eliminated"], among)
        row["eliminated_low"], row["eliminated_high"] = interval(draws)
    row["restarts"] = (
        float(arrays["restarts"]) if "restarts" in arrays and among.all() else math.nan
    )
    return row | dict(zip(DRAWS, (eie, loss), strict=True))
