"""One attack on one mechanism's reports under one seed, slot by slot."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vtlib.core.attacks.base import Attack
from vtlib.core.attacks.inference import Beliefs
from vtlib.core.evaluation.cell import Setup, at_places, attacked, reports_in
from vtlib.core.evaluation.measures import dispatch_delay_s
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.models.service import Service
from vtlib.core.store import Arrays
from vtlib.core.traces.tracks import nearest_in_time
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

Loss = Callable[[Trips, Trips], np.ndarray]  # Of the truth and the reports: km at each slot.


@dataclass(frozen=True, eq=False, repr=False)
class Sending:
    """A mechanism's reports on the targets, and what they cost the service."""

    setup: Setup
    mechanism: Mechanism
    seed: int | None
    arrays: Arrays
    own_loss: Loss | None = None
    filtered: np.ndarray | None = None  # Each slot's node for a service that filters live.

    @cached_property
    def reports(self) -> Trips:
        return reports_in(self.arrays, self.setup.targets.roads)

    @cached_property
    def _pair(self) -> tuple[Trips, Trips]:
        true, served = (at_places(self.setup.targets, self.arrays[k]) for k in ("true", "served"))
        return true, served

    @property
    def _service(self) -> Service:
        return self.setup.service or Service.of(self.setup.history)

    def _loss_km(self, true: Trips, served: Trips) -> np.ndarray:
        if self.own_loss is None:
            return self._service.loss_km(true.node, served.node)
        loss_km = np.asarray(self.own_loss(true, served), float)
        if loss_km.shape != true.node.shape or not np.isfinite(loss_km).all():
            raise InputError(f"The service must return {true.n_slots} finite losses, one a slot.")
        return loss_km

    @cached_property
    def loss_km(self) -> np.ndarray:
        return self._loss_km(*self._pair)

    @cached_property
    def loss_s(self) -> np.ndarray:
        loss_s = self._service.loss_s(*(trips.node for trips in self._pair))
        return loss_s if self.own_loss is None else loss_s * np.nan

    @cached_property
    def filtered_loss_km(self) -> np.ndarray | None:
        """A service filters only where that beats taking the reports as they come."""
        if self.filtered is None:
            return None
        targets = self.setup.targets
        loss_km = self._loss_km(targets, targets.with_nodes(self.filtered))
        if self.mechanism._on_fixes:  # As for the plain loss, it is asked at the real fixes.
            loss_km = loss_km[_nearest_marked(targets.near_fix)]
        return min(loss_km, self.loss_km, key=np.mean)

    @cached_property
    def dispatch_delay_s(self) -> float:
        return dispatch_delay_s(self.setup.history, *self._pair)


def _nearest_marked(marked: np.ndarray) -> np.ndarray:
    slots = np.arange(len(marked))
    return slots[marked][nearest_in_time(slots[marked], slots)] if marked.any() else slots


@dataclass(frozen=True, eq=False, repr=False)
class Trial:
    """`truth`, `reports` and `estimates` are `Trips`, slot for slot alike."""

    sending: Sending
    attack: Attack
    arrays: Arrays

    @property
    def truth(self) -> Trips:
        return self.sending.setup.targets

    @property
    def reports(self) -> Trips:
        """What the attack was given. Its vehicles are pseudonyms."""
        return self.sending.reports

    @cached_property
    def estimates(self) -> Trips:
        return at_places(self.truth, self.arrays["estimated"])

    @cached_property
    def errors_km(self) -> np.ndarray:
        return self.truth.distance_km(self.estimates)

    @property
    def loss_km(self) -> np.ndarray:
        return self.sending.loss_km

    @cached_property
    def beliefs(self) -> Beliefs:
        """The attacker's probabilities at each slot. They are large, so it runs again for them."""
        setup, seed = self.sending.setup, self.sending.seed
        mechanism = self.sending.mechanism._fitted(setup.history, seed, setup.service)
        beliefs = attacked(setup, mechanism, self.attack, self.reports, seed)[1].beliefs
        if beliefs is None:
            raise InputError(f"{self.attack.name} holds no beliefs. Take the smoother's trial.")
        return beliefs

    def __repr__(self) -> str:
        return (
            f"<Trial: {self.attack.name} against {self.sending.mechanism!r}, "
            f"{self.errors_km.mean():.3f} km off over {self.truth.n_slots:,} slots>"
        )
