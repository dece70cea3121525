"""One cell of an experiment: a mechanism makes reports, and attacks are scored on them.

Only here do the truth and the attacks meet. What comes out is named arrays, so that it can be
cached, and sent back from a worker.
"""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vtlib.core.attacks.base import Attack, Guesses
from vtlib.core.cache import Busy, stream, waiting
from vtlib.core.evaluation.measures import eliminated
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.models.service import Service
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays, pack
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

COLUMN = "column."  # Marks an array that becomes a column of the results.


class Cell(NamedTuple):
    """One setting of a mechanism, and the attacks to run on its reports."""

    mechanism: Mechanism
    attacks: Sequence[Attack]


class Setup(NamedTuple):
    """What all cells share."""

    history: Trips
    targets: Trips
    service: Service | None


def with_awareness(attack: Attack, aware: bool) -> Attack:
    """A copy of the attack that does, or does not, know the defence."""
    twin = copy.copy(attack)
    twin.aware = aware
    return twin


def with_unaware(mechanism: Mechanism, attacks: Sequence[Attack]) -> list[Attack]:
    """The attacks, and their unaware twins where the mechanism is a defence to be unaware of."""
    if mechanism.unaware is mechanism:
        return list(attacks)
    twins = [a for a in attacks if a.aware and not a._knows_more]
    return [*attacks, *(with_awareness(attack, False) for attack in twins)]


def run_cell(
    setup: Setup, task: tuple[Cell, int | None, Arrays | None, bool]
) -> list[Arrays | None]:
    """The reports, unless they are made already, and then what each attack finds in them.

    Unless the task is `patient`, an attack that must wait for another cell's training gives None.
    """
    (mechanism, attacks), seed, made, patient = task
    rng = stream(seed, "reports", mechanism._stream_label())
    mechanism = mechanism._fitted(setup.history, seed, setup.service)
    made = made or make_reports(mechanism, setup.targets, rng)
    reports = reports_in(made, setup.targets.roads)

    def scored(attack: Attack) -> Arrays | None:
        with contextlib.suppress(Busy), waiting(patient or not attack._trains):
            return score(setup, mechanism, attack, reports, seed)
        return None

    return [made, *map(scored, attacks)]


def make_reports(mechanism: Mechanism, targets: Trips, rng: np.random.Generator) -> Arrays:
    """The first half: what the recipient gets, and what the service makes of it."""
    reports, true, served, sent_share = mechanism._observe(targets, rng)
    columns = {"sent_share": sent_share} | mechanism.diagnostics_of(targets, reports)
    columns |= mechanism.trip_guarantee()._asdict()
    if mechanism._held_s:
        columns["held_s"] = mechanism._held_s
    return (
        {f"reports.{name}": array for name, array in reports.to_arrays().items()}
        | {"true": _places(true), "served": _places(served)}
        | {"guarantee": pack(mechanism.guarantee())}
        | _columns(mechanism.name, columns, targets)
    )


def score(
    setup: Setup, mechanism: Mechanism, attack: Attack, reports: Trips, seed: int | None
) -> Arrays:
    """The second half: one attack's guesses, measured against the truth."""
    targets, public = setup.targets, mechanism._public()
    attack, guesses = attacked(setup, mechanism, attack, reports, seed)
    found, columns = {"estimated": _places(guesses.estimates)}, dict(guesses.diagnostics)
    if (beliefs := guesses.beliefs) is not None:
        columns["coverage_90"] = beliefs.hold(targets.node)
        columns["validation_coverage_90"] = _validation_coverage(attack, public)
        if attack._live:
            found["filtered"] = mechanism._used_service().best_nodes(beliefs)
    if guesses.narrowed is not None:
        columns |= eliminated(guesses.narrowed, *mechanism.ranges(targets, reports), targets)
    if (exact := attack._knows_exactly(reports)) is not None:
        found["exact"] = np.array(exact and attack.mechanism is public)
    return found | _columns(attack.name, columns, targets)


def attacked(
    setup: Setup, mechanism: Mechanism, attack: Attack, reports: Trips, seed: int | None
) -> tuple[Attack, Guesses]:
    """A fitted copy of the attack, and its guesses."""
    attack = copy.copy(attack)
    attack.fit(setup.history, mechanism._public(), seed=seed)
    if attack._knows_more:
        attack._told(mechanism._disclosed(setup.targets))
    return attack, attack._guess(reports)


def _validation_coverage(attack: Attack, mechanism: Mechanism) -> float:
    """How often its credible sets hold the truth on history's validation vehicles."""
    if attack._validated is not None:
        return attack._validated
    truth, reports = attack._validation(mechanism)
    beliefs = attack._guess(reports).beliefs
    assert beliefs is not None
    return float(beliefs.hold(truth.node).mean())


def _columns(owner: str, values: dict[str, Any], targets: Trips) -> Arrays:
    """A mechanism's or an attack's diagnostics, marked as columns of the results."""
    arrays = {COLUMN + name: np.asarray(value) for name, value in values.items()}
    for array in arrays.values():
        if array.shape not in ((), targets.node.shape) or array.dtype.kind not in "biuf":
            raise InputError(f"Each of {owner}'s diagnostics must be a number, or one a slot.")
    return arrays


def _places(trips: Trips) -> np.ndarray:
    """Each slot's node, or its point in the plane if the trips have points."""
    return trips.node if trips.placed_km is None else trips.placed_km


def reports_in(made: Arrays, roads: RoadNetwork) -> Trips:
    """The reports among the arrays of `make_reports`."""
    own = {
        name.removeprefix("reports."): made[name] for name in made if name.startswith("reports.")
    }
    return Trips.from_arrays(own, roads)
