"""What every attack is: fitted on history and the public mechanism, then given reports alone."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from vtlib.core.attacks.floor import FLOORS, floored
from vtlib.core.beliefs import Beliefs
from vtlib.core.cache import stream
from vtlib.core.checks import check_type
from vtlib.core.configured import Configured
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.prior import prior_of
from vtlib.core.traces.trips import Trips

BATCH_SLOTS = 2000  # Likelihood rows can be long, so only this many slots have them at a time.
VALIDATION_SLOTS = 1500


class Narrowing(NamedTuple):
    """The nodes that an attack left possible at one slot."""

    reachable: np.ndarray  # Empty at a trip's first slot, where anywhere is possible.
    surviving: np.ndarray


class Guesses(NamedTuple):
    """All that an attack makes of some reports."""

    estimates: Trips
    diagnostics: dict[str, Any]
    beliefs: Beliefs | None = None
    narrowed: Sequence[Narrowing] | None = None


class Attack(Configured):
    """A way to turn reports into estimates of where the vehicles were.

    To add your own, override `locate`, and `prepare` if it learns anything. An attack is given
    history, the public mechanism and the reports, and never the truth behind those reports.

    Parameters
    ----------
    aware : bool
        If False, the attack takes a defence for the mechanism that the defence is built on. It puts
        a floor under that likelihood, chosen on validation trips, so that a surprise cannot rule
        out the truth.

    Attributes
    ----------
    name : str
        Its name in the results. By default that of its class.
    history : Trips
        What it was fitted on.
    mechanism : Mechanism
        The one that it assumes.
    """

    aware = True
    mechanism: Mechanism
    _floor = 0.0
    _uses_likelihood = True
    _knows_more = False  # Whether it is given more than reports.
    _trains = False  # Whether fitting may wait minutes for a model that another cell is training.
    _live = False  # Whether it uses no later report, so that a service could run it too.
    _validated: float | None = None  # Its sets' coverage of validation trips, if fitting saw it.

    def __init__(self, *, aware: bool = True) -> None:
        self.aware = bool(aware)

    def fit(self, history: Trips, mechanism: Mechanism, *, seed: int | None = None) -> Self:
        """Learn from history and from the mechanism, and return the attack.

        Parameters
        ----------
        history : Trips
            True trips of other vehicles than those under attack.
        mechanism : Mechanism
            The one under attack, fitted on `history`. The attack may run it.
        seed : int, optional
            For the draws that fitting makes.
        """
        self._adopt(history, mechanism, seed)
        self.prepare(history, self.mechanism, stream(self._seed, "fit", self.name))
        self._choose_floor(mechanism)
        return self

    def _adopt(self, history: Trips, mechanism: Mechanism, seed: int | None) -> None:
        check_type(
            "mechanism", mechanism, Mechanism, "Give the one under attack, fitted on history."
        )
        mechanism._check_roads(history)
        self._history, self._floor, self._seed = history, 0.0, seed or 0
        self.mechanism = mechanism if self.aware else mechanism.unaware

    def _choose_floor(self, actual: Mechanism) -> None:
        if self.mechanism is not actual and self._uses_likelihood:
            truth, reports = self._validation(actual)
            errors = {}
            for floor in FLOORS:
                self._floor = floor
                errors[floor] = self._error_km(truth, reports)
            self._floor = min(errors, key=errors.__getitem__)

    def _validation(self, mechanism: Mechanism, seed: int | None = None) -> tuple[Trips, Trips]:
        """Trips of history's validation vehicles, and their reports. By default under its seed."""
        rng = stream(self._seed if seed is None else seed, "validation")
        truth = self.history.parts[1].sample(VALIDATION_SLOTS, rng)
        return truth, mechanism.obfuscate(truth, rng)

    def _error_km(self, truth: Trips, reports: Trips) -> float:
        return float(truth.distance_km(self.estimate(reports)).mean())

    def prepare(self, history: Trips, mechanism: Mechanism, rng: np.random.Generator) -> None:
        """Learn whatever `locate` needs. `fit` calls it, and by default it does nothing.

        Parameters
        ----------
        history : Trips
            Its `parts` are trips to train on, and other vehicles' trips to tune on.
        mechanism : Mechanism
            The one that this attack assumes.
        rng : numpy.random.Generator
        """

    def locate(self, reports: Trips) -> np.ndarray:
        """Estimate where the vehicles were. Every attack defines this.

        Parameters
        ----------
        reports : Trips
            A few whole trips, under pseudonyms. `reports.sent` marks the slots that hold a report.

        Returns
        -------
        (n_slots,) int array or (n_slots, 2) float array
            A node for each slot, or a point in km in the plane of `reports.xy_km`.
        """
        raise NotImplementedError(f"{self.name} must define locate(reports).")

    def estimate(self, reports: Trips) -> Trips:
        """The estimated trips, slot for slot with any number of reported ones."""
        self._check_roads(reports)
        located = [np.asarray(self.locate(batch)) for batch in batches(reports)]
        return at_places(reports, np.concatenate(located) if located else reports.node)

    def diagnostics_of(self, reports: Trips) -> dict[str, Any]:
        """Further columns for the results: by name, a number, or one a slot to be averaged."""
        return {}

    def _guess(self, reports: Trips) -> Guesses:
        return Guesses(self.estimate(reports), self.diagnostics_of(reports))

    def _told(self, disclosed: np.ndarray) -> None:
        """Take what the protocol discloses beside the reports, if that is in the threat model."""

    def _knows_exactly(self, reports: Trips) -> bool | None:
        """Whether the likelihood that it uses is exact. None if it uses none that we know of."""
        kinds = [c for c in type(self).__mro__ if issubclass(c, Attack) and c is not Attack]
        if not self._uses_likelihood or not any(kind.built_in() for kind in kinds):
            return None
        return self.likelihood(reports[0]).exact

    @property
    def prior(self) -> np.ndarray:
        """Each node's share of history's slots, smoothed so that none is zero."""
        return prior_of(self.history)

    def likelihood(self, reports: Trips) -> Likelihood:
        """The likelihood that this attacker believes."""
        likelihood = self.mechanism.likelihood(reports)
        return floored(likelihood, reports, self._floor) if self._floor else likelihood


def at_places(trips: Trips, places: np.ndarray) -> Trips:
    """The same slots at other places: one node each, or one point each."""
    return trips.with_positions(places) if places.ndim == 2 else trips.with_nodes(places)


def batches(trips: Trips) -> Iterator[Trips]:
    """Whole trips, in order, about `BATCH_SLOTS` slots at a time."""
    firsts = np.flatnonzero(np.diff(trips.offsets[:-1] // BATCH_SLOTS, prepend=-1))
    return (trips[a:b] for a, b in zip(firsts, [*firsts[1:], len(trips)], strict=False))


def leading(truth: Trips, reports: Trips, share: float) -> tuple[int, int]:
    """How many trips of each hold that share of the slots. A new pseudonym cuts a trip in two."""
    n_true = int(truth.offsets.searchsorted(share * truth.n_slots))
    return n_true, int(reports.offsets.searchsorted(truth.offsets[n_true]))
