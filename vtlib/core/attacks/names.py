"""Attacks by the names that commands and parameter files use."""

from typing import Any

from vtlib.core.attacks.base import Attack
from vtlib.core.attacks.baselines import Bayes, Kalman, Report
from vtlib.core.attacks.candidates import GivenCandidates
from vtlib.core.attacks.hmm import HMM
from vtlib.core.attacks.vehitrack.phase1 import VehiTrack1
from vtlib.core.attacks.vehitrack.phase2 import VehiTrack
from vtlib.core.models.configured import check_type, listed
from vtlib.errors import one_of
from vtlib.tracker.smoother import Smoother

_CLASSES = {c.name: c for c in (Report, Kalman, Bayes, VehiTrack1, HMM, VehiTrack, Smoother)}
ATTACKS = tuple(_CLASSES)


def make_attack(name: str, *, aware: bool = True, steps: int | None = None) -> Attack:
    """`steps` matters only to VehiTrack."""
    if name == f"{Smoother.name}-live":
        return Smoother(live=True, aware=aware)
    if name == GivenCandidates.name:
        return GivenCandidates()
    if one_of("attack", name, ATTACKS) == VehiTrack.name:
        return VehiTrack(steps=steps, aware=aware)
    return _CLASSES[name](aware=aware)


def attacks_of(given: Any) -> list[Attack]:
    """One attack or several, each an object or a name."""
    attacks = [make_attack(a) if isinstance(a, str) else a for a in listed("attacks", given)]
    for attack in attacks:
        check_type("An attack", attack, Attack, 'Give one such as vt.Smoother() or "smoother".')
    return attacks
