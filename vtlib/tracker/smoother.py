"""The strongest tracker here: smoothing under a variable-order driving model."""

from dataclasses import asdict
from functools import partial
from typing import Self

import numpy as np

from vtlib.algorithms.ragged import owners
from vtlib.core.attacks.base import Attack, Guesses, at_places, batches
from vtlib.core.attacks.pairs import TrainingPairs
from vtlib.core.attacks.timing import on_slot_times, spread_along_roads
from vtlib.core.beliefs import Beliefs, joined
from vtlib.core.cache import stream
from vtlib.core.inference.forward_backward import forward_backward
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.mobility import chain_of
from vtlib.core.store import Arrays, pack, unpack
from vtlib.core.traces.trips import Trips
from vtlib.tracker.selection import Answer, Choice, Track, choose
from vtlib.tracker.tracker import Tracked, fit_trackers, stated_tracker

OWN = "mechanism's own"  # Its `likelihood`, exact or estimated by running it.
RULE = "stated rule"
LEARNING_SLOTS = 30_000
RULE_SLOTS = 3000  # With the rule stated, only the timing and the error of GPS are learned.
PROBE_SLOTS = 100  # Enough to see what kind of likelihood a mechanism has.
NARROW_KM = 0.6  # The usual beam suits a likelihood that spreads less than this.
# Of the doubt about a report's time, the part that all of a logger's reports share. The tracker's
# blur covers the rest. On simulated loggers, this makes 90% sets hold about 90%.
SHARED_MISTIMING = 0.7


class Smoother(Attack):
    """Forward-backward inference over states that hold a node, heading, pace and recent nodes.

    Unless the mechanism states an exact likelihood, it learns models of the noise from history,
    memory included, and takes the one that errs least on validation vehicles. It answers with the
    node of least expected distance, or the point if history's vehicles are between nodes.

    Parameters
    ----------
    live : bool
        Whether each slot uses only the reports up to it, as a follower in real time must. Its name
        is then `smoother-live`.
    aware : bool
        Whether it knows the defence. See `Attack`.

    Attributes
    ----------
    noise_model : str
        The name of the model that fitting chose, such as "shifted, map-matched".
    """

    name = "smoother"
    _choice = Choice(OWN)
    _track: Track | None = None  # The chosen tracker, if there was a choice to make.
    _folds = False  # Whether a search under the mechanism's own likelihood folds unlikely states.

    def __init__(self, *, live: bool = False, aware: bool = True) -> None:
        super().__init__(aware=aware)
        self.live = self._live = bool(live)
        if live:
            self.name = f"{self.name}-live"

    @property
    def noise_model(self) -> str:
        matched = self._choice.match_gap_s is not None
        return f"{self._choice.name}, map-matched" if matched else self._choice.name

    def fit(self, history: Trips, mechanism: Mechanism, *, seed: int | None = None) -> Self:
        self._choice, self._track = Choice(OWN), None
        self._folds, self._validated = False, None
        super().fit(history, mechanism, seed=seed)
        adapts = self.mechanism is mechanism and "likelihood" not in self._overridden()
        if adapts and (trackers := self._trackers(mechanism)):
            self._choose(trackers, mechanism)
        return self

    def _trackers(self, mechanism: Mechanism) -> dict[str, Track]:
        """Those worth a trial, by name. None are if the mechanism's likelihood serves as it is."""
        rule = getattr(mechanism, "_rule", None) if mechanism._as_built() else None
        found: dict[str, Track] = {}
        if mechanism.traits.on_fixes:
            if mechanism.traits.needs_nodes:  # Its noise depends on the roads, which only it knows.
                found[OWN] = self._by_likelihood
        else:
            rng = stream(0, "probe")
            probe = mechanism.obfuscate(self.history.parts[1].sample(PROBE_SLOTS, rng), rng)
            own = mechanism.likelihood(probe)
            if own.exact or not rule:
                found[OWN] = self._by_likelihood
            # On the ground, a likelihood of moves or of a few exact reports is too sharp.
            sharp = own.moves or own.drifting or not probe.sent.all()
            if own.exact and not (sharp and self.history.placed_km is not None):
                narrow = not own.drifting and _spread_km(own, probe) < NARROW_KM
                return {} if narrow else found

        rng = stream(0, "pairs")
        pairs = TrainingPairs(*mechanism._pairs(RULE_SLOTS if rule else LEARNING_SLOTS, rng))
        if rule:
            trackers = {RULE: stated_tracker(self.history, rule(), pairs, rng, live=self.live)}
        else:
            trackers = fit_trackers(self.history, pairs, rng, live=self.live)
        found |= {name: tracker.track for name, tracker in trackers.items()}
        mistimed = SHARED_MISTIMING * pairs.mistimed_share()
        return {name: partial(_with_doubt, track, mistimed) for name, track in found.items()}

    def _choose(self, trackers: dict[str, Track], mechanism: Mechanism) -> None:
        """The choice goes by no seed, as the noise models do not. So several seeds share it."""

        def build() -> Arrays:
            best = choose(trackers, *self._validation(mechanism, seed=0))
            return {"chosen": pack([asdict(best.choice), best.coverage])}

        self._folds = True
        if not self._as_built():  # A subclass may answer otherwise, so its run is not kept.
            choice, _ = unpack(build()["chosen"])
        else:
            found = mechanism.learn("smoother", self.live, __name__, build)
            choice, self._validated = unpack(found["chosen"])
        self._choice = Choice(**choice)
        self._track = trackers[self._choice.name]

    def _by_likelihood(self, reports: Trips, width: float) -> Tracked:
        beliefs = forward_backward(
            chain_of(self.history),
            self.prior,
            self.likelihood(reports),
            reports.offsets,
            live=self.live,
            width=width,
            fold=self._folds,
        )
        return Tracked(on_slot_times(beliefs, reports, live=self.live), None)

    def _answer(self, reports: Trips) -> Answer:
        track = self._track or self._by_likelihood
        return self._choice.answer(track, reports, self.history.placed_km is not None)

    def _answer_in_batches(self, reports: Trips) -> Answer:
        self._check_roads(reports)
        beliefs, places = zip(*map(self._answer, batches(reports)), strict=True)
        return Answer(joined(beliefs), np.concatenate(places))

    def beliefs(self, reports: Trips) -> Beliefs:
        """The posterior over nodes at every slot.

        Parameters
        ----------
        reports : Trips
            As the mechanism's `obfuscate` gives them.

        Returns
        -------
        Beliefs
            Its `at(slot)` gives a slot's nodes and their probabilities.
        """
        return self._answer_in_batches(reports).beliefs

    def locate(self, reports: Trips) -> np.ndarray:
        return self._answer(reports).places

    def _guess(self, reports: Trips) -> Guesses:
        if not self._as_built():  # A subclass may answer otherwise.
            beliefs, estimates = self.beliefs(reports), self.estimate(reports)
        else:
            beliefs, places = self._answer_in_batches(reports)
            estimates = at_places(reports, places)
        diagnostics = {"restarts": beliefs.restarts} | self.diagnostics_of(reports)
        return Guesses(estimates, diagnostics, beliefs)

    def _knows_exactly(self, reports: Trips) -> bool | None:
        if self._choice.name == OWN:
            return super()._knows_exactly(reports)
        return self._choice.name == RULE


def _with_doubt(track: Track, mistimed_share: float, reports: Trips, width: float) -> Tracked:
    """What a tracker finds, with room left for the doubt about when each report was made."""
    beliefs, fixes = track(reports, width)
    return Tracked(spread_along_roads(beliefs, reports.roads, mistimed_share), fixes)


def _spread_km(likelihood: Likelihood, reports: Trips) -> float:
    """How far from its middle a row's weight lies, as a root mean square. Silence spreads far."""
    row = owners(likelihood.offsets)
    total = np.bincount(row, likelihood.value, len(likelihood.offsets) - 1)
    if not total.all():
        return np.inf
    weight = likelihood.value / total[row]
    variance_km2 = np.zeros(len(total))
    for km in reports.roads.xy_km[likelihood.node].T:
        variance_km2 += np.bincount(row, weight * km**2) - np.bincount(row, weight * km) ** 2
    return float(np.sqrt(np.abs(variance_km2).mean()))
