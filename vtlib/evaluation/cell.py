"""One cell: a mechanism at one setting, attacked. Only this file holds both truth and attacks."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vtlib.attacks.base import Attack, batches
from vtlib.attacks.candidates import GivenCandidates
from vtlib.attacks.smoother import Smoother, least_distance
from vtlib.attacks.vehitrack.phase1 import VehiTrack1
from vtlib.cache import stream
from vtlib.evaluation.measures import coverage
from vtlib.mechanisms.base import Mechanism
from vtlib.mechanisms.transprotect import TransProtect
from vtlib.models.service import Service
from vtlib.store import Arrays, pack
from vtlib.traces.trips import Trips


class Cell(NamedTuple):
    mechanism: Mechanism
    attacks: Sequence[Attack]


def with_awareness(attack: Attack, aware: bool) -> Attack:
    twin = copy.copy(attack)
    twin.aware = aware
    return twin


def with_unaware(mechanism: Mechanism, attacks: Sequence[Attack]) -> list[Attack]:
    """The attacks, and their unaware twins where the mechanism is a defence to be unaware of."""
    if mechanism.unaware is mechanism:
        return list(attacks)
    twins = [a for a in attacks if a.aware and not isinstance(a, GivenCandidates)]
    return [*attacks, *(with_awareness(attack, False) for attack in twins)]


def run_cell(shared: tuple[Trips, Trips, int | None], cell: Cell) -> list[Arrays]:
    """For each attack: the reports, its estimates, and what else was measured at each slot."""
    history, targets, seed = shared
    rng = stream(seed, "reports", cell.mechanism.identity())
    mechanism = copy.copy(cell.mechanism)
    mechanism.fit(history)
    reports, service = mechanism.obfuscate(targets, rng), Service.of(history)
    common = {
        "reported": reports.node,
        "loss_km": service.loss_km(targets.node, reports.node),
        "loss_s": service.loss_s(targets.node, reports.node),
        "guarantee": pack(mechanism.guarantee()),
    }
    sets = None
    if isinstance(mechanism, TransProtect):
        sets, plain = mechanism.candidates(targets), mechanism.candidates(targets, predict=False)
        common["h_changed"] = 1 - (sets[:, :, None] == plain[:, None]).any(axis=2).mean(axis=1)

    results = []
    for attack in map(copy.copy, cell.attacks):
        attack.fit(history, mechanism, seed=seed)
        if isinstance(attack, GivenCandidates) and sets is not None:
            attack.given(sets)
        if type(attack) is Smoother:
            found = _smoothed(attack, targets, reports)
        else:
            found = {"estimated": attack.estimate(reports).node}
        if type(attack) is VehiTrack1:
            found |= _eliminated(attack, mechanism, targets, reports)
        if attack._uses_likelihood and attack.built_in():
            exact = attack.mechanism is mechanism and attack.likelihood(reports[0]).exact
            found["exact"] = np.array(exact)
        results.append(common | found)
    return results


def _smoothed(attack: Smoother, targets: Trips, reports: Trips) -> Arrays:
    beliefs = attack.beliefs(reports)
    return {
        "estimated": least_distance(beliefs, reports.roads),
        "covered": coverage(*beliefs[:3], targets.node, 0.9),
        "restarts": np.array(beliefs.restarts),
    }


def _eliminated(attack: VehiTrack1, mechanism: Mechanism, targets: Trips, reports: Trips) -> Arrays:
    """How much of each true slot's obfuscation range Phase 1 rules out."""
    offsets, nodes = mechanism.ranges(targets, reports)
    steps = (step for batch in batches(reports) for step in attack.steps(batch))
    rows = []
    for n, (step, first) in enumerate(zip(steps, reports.step == 0, strict=True)):
        in_range = nodes[offsets[n] : offsets[n + 1]]
        unreachable = 0.0 if first else 1 - np.isin(in_range, step.reachable).mean()
        eliminated = 1 - np.isin(in_range, step.surviving).mean()
        rows.append(
            (eliminated, unreachable, targets.node[n] not in step.surviving, step.restarted)
        )
    names = "eliminated", "unreachable", "truth_eliminated", "restarted"
    found = dict(zip(names, np.transpose(rows), strict=True))
    return found | {"restarts": np.array(found.pop("restarted").sum())}
