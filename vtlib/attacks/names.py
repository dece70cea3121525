"""Attacks by the names that commands and parameter files use."""

from vtlib.attacks.base import Attack
from vtlib.attacks.baselines import Bayes, Kalman, Report
from vtlib.attacks.hmm import HMM
from vtlib.attacks.smoother import Smoother
from vtlib.attacks.vehitrack.phase1 import VehiTrack1
from vtlib.attacks.vehitrack.phase2 import VehiTrack
from vtlib.errors import one_of

_CLASSES = {c.name: c for c in (Report, Kalman, Bayes, VehiTrack1, HMM, VehiTrack, Smoother)}
ATTACKS = tuple(_CLASSES)


def make_attack(name: str, *, aware: bool = True, steps: int | None = None) -> Attack:
    """`steps` matters only to VehiTrack."""
    if one_of("attack", name, ATTACKS) == VehiTrack.name:
        return VehiTrack(steps=steps, aware=aware)
    return _CLASSES[name](aware=aware)
