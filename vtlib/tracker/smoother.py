"""The strongest tracker here: smoothing under a variable-order driving model."""

from dataclasses import asdict
from typing import Self

import numpy as np

from vtlib.core.attacks.base import Attack, Guesses, batches
from vtlib.core.attacks.inference import Beliefs, joined
from vtlib.core.attacks.inference import least_distance as least_distance
from vtlib.core.cache import stream
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.inference import forward_backward
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.mobility import chain_of
from vtlib.core.ragged import owners
from vtlib.core.store import Arrays, pack, unpack
from vtlib.core.traces.trips import Trips
from vtlib.tracker.choice import Answer, Follow, Way, choose
from vtlib.tracker.seen import Pairs
from vtlib.tracker.tracker import Tracked, fit_trackers, stated_tracker

OWN = "mechanism's own"  # Its `likelihood`, exact or estimated by running it.
RULE = "stated rule"
PAIRED_SLOTS, RULE_SLOTS, PROBE_SLOTS = 30_000, 3000, 100
NARROW_KM = 0.6  # The usual beam suits a likelihood that spreads less than this.


class Smoother(Attack):
    """Forward-backward over states that hold heading, pace and recent nodes.

    Unless the mechanism states an exact likelihood, it learns models of the noise from history,
    memory included, and takes the one that errs least on validation vehicles. It answers with the
    node of least expected distance, or the point if history's vehicles are between nodes. With
    `live=True` each slot uses only the reports up to it, as a follower in real time must.
    """

    name = "smoother"
    _way, _fold = Way(OWN), False

    def __init__(self, *, live: bool = False, aware: bool = True) -> None:
        super().__init__(aware=aware)
        self.live = self._live = bool(live)
        if live:
            self.name = f"{self.name}-live"

    @property
    def noise_model(self) -> str:
        """The name of the model that fitting chose."""
        return self._way.name + ", map-matched" * (self._way.route_gap_s >= 0)

    def fit(self, history: Trips, mechanism: Mechanism, *, seed: int | None = None) -> Self:
        self._way, self._fold, self._validated = Way(OWN), False, None
        super().fit(history, mechanism, seed=seed)
        if self.mechanism is mechanism and "likelihood" not in self._overridden():
            self._adapt(mechanism)
        return self

    def _adapt(self, mechanism: Mechanism) -> None:
        rule = getattr(mechanism, "_rule", None) if mechanism._as_built() else None
        models: dict[str, Follow] = {}
        learns = True
        if not mechanism._on_fixes:
            rng = stream(0, "probe")
            probe = mechanism.obfuscate(self.history.parts[1].sample(PROBE_SLOTS, rng), rng)
            stated, on_ground = mechanism.likelihood(probe), self.history.placed_km is not None
            # On the ground, a likelihood of moves or of a few exact reports is too sharp.
            plain = not (stated.moves or stated.drifting) and probe.sent.all()
            learns = not stated.exact or (on_ground and not plain)
            if not (learns or stated.drifting) and _spread_km(stated, probe) < NARROW_KM:
                return
            if stated.exact or not rule:
                models[OWN] = self._by_likelihood
        self._fold, rng = True, stream(0, "pairs")
        if learns and rule:
            pairs = self._pairs(mechanism, RULE_SLOTS, rng)
            models[RULE] = stated_tracker(self.history, rule(), pairs, rng, live=self.live).track
        elif learns:
            pairs = self._pairs(mechanism, PAIRED_SLOTS, rng)
            trackers = fit_trackers(self.history, pairs, rng, live=self.live)
            models |= {name: tracker.track for name, tracker in trackers.items()}

        def build() -> Arrays:
            best = choose(models, *self._validation(mechanism))
            return {"chosen": pack([asdict(best.way), best.coverage])}

        settings = [self.live, self._seed]
        found = (
            build() if self._altered() else mechanism.learn("smoother", settings, __name__, build)
        )
        way, coverage = unpack(found["chosen"])
        self._way, self._validated = Way(**way), None if self._altered() else coverage
        self._follow = models[self._way.name]

    def _pairs(self, mechanism: Mechanism, n_slots: int, rng: np.random.Generator) -> Pairs:
        if pairs := getattr(mechanism, "_pairs", None):
            return Pairs(*pairs(n_slots, rng))
        truth = self.history.parts[0].sample(n_slots, rng)
        return Pairs(truth, mechanism.obfuscate(truth, rng))

    def _by_likelihood(self, reports: Trips, width: float) -> Tracked:
        model = chain_of(self.history), self.prior, self.likelihood(reports)
        found = forward_backward(
            *model, reports.offsets, live=self.live, width=width, fold=self._fold
        )
        return Tracked(found, None)

    def _answer(self, reports: Trips) -> Answer:
        follow = self._by_likelihood if self._way.name == OWN else self._follow
        return self._way.answer(follow, reports, self.history.placed_km is not None)

    def _answers(self, reports: Trips) -> Answer:
        self._check_roads(reports)
        beliefs, places = zip(*map(self._answer, batches(reports)), strict=True)
        return Answer(joined(beliefs), np.concatenate(places))

    def beliefs(self, reports: Trips) -> Beliefs:
        """The posterior over nodes at every slot."""
        return self._answers(reports).beliefs

    def locate(self, reports: Trips) -> np.ndarray:
        return self._answer(reports).places

    def _guess(self, reports: Trips) -> Guesses:
        if self._altered():  # A subclass may answer otherwise.
            beliefs, estimates = self.beliefs(reports), self.estimate(reports)
        else:
            beliefs, places = self._answers(reports)
            estimates = (reports.with_positions if places.ndim == 2 else reports.with_nodes)(places)
        diagnostics = {"restarts": beliefs.restarts} | self.diagnostics_of(reports)
        return Guesses(estimates, diagnostics, beliefs)

    def _knows_exactly(self, reports: Trips) -> bool | None:
        return super()._knows_exactly(reports) if self._way.name == OWN else self._way.name == RULE


def _spread_km(likelihood: Likelihood, reports: Trips) -> float:
    """How far from its middle a row's weight lies, as a root mean square. Silence spreads far."""
    row, xy_km = owners(likelihood.offsets), reports.roads.xy_km[likelihood.node]
    total = np.bincount(row, likelihood.value, len(likelihood.offsets) - 1)
    if not total.all():
        return np.inf
    weight = likelihood.value / total[row]
    variance = sum(
        np.bincount(row, weight * x**2) - np.bincount(row, weight * x) ** 2 for x in xy_km.T
    )
    return float(np.sqrt(np.mean(np.abs(variance))))
