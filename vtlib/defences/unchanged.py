"""No protection at all, and what the mechanisms that fleets deploy have in common with that."""

import math

import numpy as np

from vtlib.core.mechanisms.anonymiser import Anonymiser
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.traces.batch import Batch, Memory

NO_NOISE = Traits(on_fixes=True, needs_nodes=False, adds_noise=False)


class Noiseless(Anonymiser):
    """A mechanism on coordinates that adds no fresh noise, and so is not geo-indistinguishable."""

    _traits = NO_NOISE
    _witness = "What it sends is the true position, which no other position would have sent."

    def guarantee(self) -> Guarantee:
        return Guarantee("violated", math.nan, self._witness)


class Unchanged(Noiseless):
    """The true position: the baseline that shows each risk with no protection."""

    name = "none"

    def __init__(self) -> None:
        """It has no settings."""

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        return fixes
