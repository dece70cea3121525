"""One attack on one mechanism's reports under one seed, slot by slot."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vtlib.core.attacks.base import Attack, at_places
from vtlib.core.beliefs import Beliefs
from vtlib.core.evaluation.cell import Setup, attacked, reports_in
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
    """A mechanism's reports on the targets, and what they cost the service.

    The trials of all attacks on those reports share it.

    Attributes
    ----------
    setup : Setup
        The history, the targets and the service.
    mechanism : Mechanism
        As it was given, before fitting.
    seed : int or None
        The seed under which it ran.
    arrays : dict of arrays
        The reports and what was measured of them, as they are cached.
    own_loss : callable, optional
        A user's measure of the loss, in place of the service's.
    filtered : (slots,) int array, optional
        The node at which a service that filters the reports live puts each slot.
    """

    setup: Setup
    mechanism: Mechanism
    seed: int | None
    arrays: Arrays
    own_loss: Loss | None = None
    filtered: np.ndarray | None = None

    @cached_property
    def reports(self) -> Trips:
        return reports_in(self.arrays, self.setup.targets.roads)

    @cached_property
    def _true_and_served(self) -> tuple[Trips, Trips]:
        """Where the vehicle was whenever the service asked, and where the service thought."""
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
        """The utility loss at each slot."""
        return self._loss_km(*self._true_and_served)

    @cached_property
    def loss_s(self) -> np.ndarray:
        """The same in seconds of driving. It is NaN under a user's own measure."""
        true, served = self._true_and_served
        if self.own_loss is not None:
            return np.full(true.n_slots, np.nan)
        return self._service.loss_s(true.node, served.node)

    @cached_property
    def filtered_loss_km(self) -> np.ndarray | None:
        """The loss of a service that filters the reports, or the plain loss if that is less."""
        if self.filtered is None:
            return None
        targets = self.setup.targets
        loss_km = self._loss_km(targets, targets.with_nodes(self.filtered))
        if self.mechanism.traits.on_fixes:  # As for the plain loss, it is asked at the real fixes.
            loss_km = loss_km[_nearest_marked(targets.near_fix)]
        return min(loss_km, self.loss_km, key=np.mean)

    @cached_property
    def dispatch_delay_s(self) -> float:
        return dispatch_delay_s(self.setup.history, *self._true_and_served)


def _nearest_marked(marked: np.ndarray) -> np.ndarray:
    """For each slot, the nearest one that is marked."""
    slots = np.arange(len(marked))
    return slots[marked][nearest_in_time(slots[marked], slots)] if marked.any() else slots


@dataclass(frozen=True, eq=False, repr=False)
class Trial:
    """What stands behind one row of results: one attack on one mechanism, under one seed.

    Get it from `results.trial(...)`.

    Attributes
    ----------
    truth, reports, estimates : Trips
        The target trips, what was sent, and the attack's guesses, slot for slot alike.
    errors_km : (slots,) float array
        The distance from each guess to the truth.
    loss_km : (slots,) float array
        What each report cost the service.
    beliefs : Beliefs
        The attacker's probabilities at each slot, if it keeps any.
    """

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
