"""Mechanisms times attacks, as one tidy table. Every table and figure is drawn from such a one."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from vtlib.core.attacks.base import Attack
from vtlib.core.attacks.spec import attacks_of
from vtlib.core.cache import digest
from vtlib.core.checks import check_type, listed
from vtlib.core.evaluation.cell import Cell, Setup, with_awareness
from vtlib.core.evaluation.frontier import OVERCONFIDENT, OverconfidenceWarning
from vtlib.core.evaluation.results import Results
from vtlib.core.evaluation.rows import LEAST_COVERAGE
from vtlib.core.evaluation.schedule import run_cells
from vtlib.core.evaluation.trial import Loss, Sending, Trial
from vtlib.core.mechanisms.spec import mechanisms_of
from vtlib.core.models.service import Service
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, whole

SERVICE_FILTER = "smoother-live"


def evaluate(
    history: Trips,
    targets: Trips,
    mechanisms: Any,
    attacks: Any,
    *,
    seed: int | Sequence[int] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    service: Service | Loss | None = None,
    filtered: bool = False,
) -> Results:
    """Obfuscate the targets with each mechanism, run each attack, and measure error and loss.

    Parameters
    ----------
    history : Trips
        What mechanisms and attacks are fitted on.
    targets : Trips
        The trips of other vehicles, which are obfuscated and attacked.
    mechanisms : spec, Mechanism, function of fixes, or a list of them
    attacks : spec, Attack, or a list of them
        All of them see the same reports.
    seed : int or list of int, optional
        With one, results repeat and are cached. Several are pooled.
    jobs : int
        How many local processes share the mechanisms.
    scheduler : str, optional
        The address of a Dask cluster, to use in place of local processes.
    service : Service or function, optional
        Whose loss is measured. A function takes the true and the reported `Trips`, and gives each
        slot's loss in km. By default it is the error in road distance to history's destinations.
    filtered : bool
        Also measure the loss of a service that filters the reports live.

    Returns
    -------
    Results
        A DataFrame with one row for each mechanism and attack.
    """
    attacks = attacks_of(attacks)
    cells = [Cell(mechanism, attacks) for mechanism in mechanisms_of(mechanisms)]
    return evaluate_cells(
        history,
        targets,
        cells,
        seed=seed,
        jobs=jobs,
        scheduler=scheduler,
        service=service,
        filtered=filtered,
    )


def evaluate_cells(
    history: Trips,
    targets: Trips,
    cells: Sequence[Cell],
    *,
    seed: int | Sequence[int] | None,
    jobs: int = 1,
    scheduler: str | None = None,
    service: Service | Loss | None = None,
    filtered: bool = False,
) -> Results:
    """`evaluate` with each mechanism's own attacks."""
    _check(history, targets, service)
    for cell in cells:
        cell.mechanism._check_scene(history, targets)
    seeds: list[int | None] = [None]
    if seed is not None:
        seeds = list(dict.fromkeys(whole("seed", each, 0) for each in listed("seed", seed)))
    setup = Setup(history, targets, service if isinstance(service, Service) else None)
    own_loss = None if isinstance(service, Service) else service
    cells = list(map(_distinct, cells))
    for_service = attacks_of(SERVICE_FILTER) if filtered else []
    tasks = [(Cell(m, [*attacks, *for_service]), each) for m, attacks in cells for each in seeds]
    finished = iter(run_cells(setup, tasks, jobs, scheduler))

    runs: list[Sequence[Trial]] = []
    for mechanism, attacks in cells:
        by_seed = []
        for each in seeds:
            made, *found = next(finished)
            nodes = found.pop()["filtered"] if filtered else None
            sending = Sending(setup, mechanism, each, made, own_loss, nodes)
            by_seed.append([Trial(sending, *pair) for pair in zip(attacks, found, strict=True)])
        runs += zip(*by_seed, strict=True)
    results = Results.of(runs)
    _warn_of_overconfidence(results)
    return results


def _check(history: Trips, targets: Trips, service: Any) -> None:
    """Refuse history, targets and a service that do not belong together."""
    for what, trips in ("history", history), ("targets", targets):
        check_type(what, trips, Trips, "Take both from vt.match(fixes, roads).split().")
    if service is not None and not callable(service):
        check_type("service", service, Service, "A function of two Trips does as well.")
        if len(service.cost_km) != history.roads.n_nodes:
            raise InputError("The service is for other roads. Make it on history.roads.")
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
    unique: dict[Any, Attack] = {
        digest(a.identity()) if a.built_in() else id(a): a for a in attacks
    }
    return Cell(mechanism, list(unique.values()))


def _warn_of_overconfidence(results: Results) -> None:
    # An unaware attacker is wrong on purpose, which is no news beside one who knows better.
    labels = results[["mechanism", "eps_per_km", "k", "alpha", "setting"]]
    setting = labels.map(str).agg("|".join, axis=1)
    known = setting.isin(setting[results["aware"] & (results["attack_fit"] != "")])
    wrong = results[(results["attack_fit"] == OVERCONFIDENT) & (results["aware"] | ~known)]
    coverages = wrong["validation_coverage_90"]
    for (trial, *_), held in zip(wrong._each_trials(), coverages, strict=True):
        warnings.warn(
            f"{trial.attack.name} is overconfident against {trial.sending.mechanism!r}: its 90% "
            f"sets held the truth {held:.0%} of the time on validation vehicles, which is under "
            f"{LEAST_COVERAGE:.0%}. It has the wrong model, so its error may overstate privacy.",
            OverconfidenceWarning,
            stacklevel=4,
        )
