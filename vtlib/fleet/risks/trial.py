"""One mechanism's trial: run it on history and on the targets, attack its reports, and mark."""

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.evaluation.cell import Setup
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.tracks import Tracks
from vtlib.fleet.risks.cases import (
    Cases,
    mark_events,
    mark_homes,
    mark_links,
    mark_sightings,
    no_cases,
)
from vtlib.fleet.risks.events import END, NO_CROWD, START, STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import LinkingAttack
from vtlib.fleet.risks.places import PlaceAttack
from vtlib.fleet.risks.sampling import Budget, Period, busiest, cut, latest, sample_events
from vtlib.fleet.risks.singling_out import SinglingOutAttack
from vtlib.fleet.risks.sites import Sites, training_vehicles

EVENT_RISKS = {"trip_start": START, "trip_end": END, "stop": STOP}
BUDGET = Budget(driving_s=140_000, stops=150)
# The days of each vehicle that are used, and the fewest and most fixes that this may come to.
TARGET_SPAN, TRAINING_SPAN = (14, 10_000, 60_000), (5, 6_000, 20_000)
CROWD_FIXES = 1300  # Of each vehicle in the crowd.
MOST_PSEUDONYMS = 60_000  # Half as many again, and the same crowd is linked over a shorter time.

NO_TRAINING = "History's vehicles send nothing, so no attack could be fitted."
NO_CHANGE = "No scored vehicle changes pseudonym, so all its reports are linked already."


class RiskTrial:
    """One mechanism's risks. The samples depend on the seed alone, so settings face the same."""

    def __init__(self, setup: Setup, mechanism: Mechanism, seed: int | None) -> None:
        self.history, self.targets = setup.history.with_tracks(), setup.targets.with_tracks()
        self.mechanism = mechanism._fitted(setup.history, seed, setup.service)
        self.public = self.mechanism._public()
        self.seed, self.label = seed, mechanism._stream_label()
        # A slow mechanism is run on less of each track.
        self.scale = self.mechanism._run_slots / Mechanism._run_slots
        names = [name for name in training_vehicles(setup.history) if name in self.history.tracks]
        names = names or list(self.history.tracks)  # Made-up trips may stand for vehicles.
        tracks = self._latest({name: self.history.tracks[name] for name in names}, TRAINING_SPAN)
        self.training = self._sent(self.public, tracks, "training")
        self.validation = np.isin(names, setup.history.parts[1].vehicle)

    def _rng(self, purpose: str) -> np.random.Generator:
        return stream(self.seed, "risks", purpose)

    def _latest(self, tracks: Tracks, span: tuple[int, int, int]) -> Tracks:
        days, least, most = np.multiply(span, self.scale)
        return {name: latest(track, days, least, most) for name, track in tracks.items()}

    def _sent(self, mechanism: Mechanism, tracks: Tracks, purpose: str) -> LabelledReports:
        rng = stream(self.seed, "risks", purpose, self.label)
        return LabelledReports.of(mechanism, self.history, tracks, rng)

    def places(self, radius_km: float, budget: Budget = BUDGET) -> dict[str, Cases]:
        """The cases of `trip_start`, `trip_end`, `stop` and `home`."""
        tracks = self._latest(self.targets.tracks, TARGET_SPAN)
        truth = self._sent(self.mechanism, tracks, "targets")
        sample = sample_events(truth, budget, self._rng("sample"))
        guesses = None
        if len(truth.reports):
            if not len(self.training.reports):
                return dict.fromkeys([*EVENT_RISKS, "home"], no_cases(NO_TRAINING))
            rng = self._rng("places")
            attack = PlaceAttack(self.public, self.training, self.validation, radius_km, rng)
            guesses = attack.run(truth.reports, sample.watched)
        sites, found = Sites.of(self.public.history), {}
        for name, kind in EVENT_RISKS.items():
            blind_km = sites.blind_guess_km(kind, radius_km)
            found[name] = mark_events(truth, sample, guesses, kind, blind_km, radius_km)
        blind_km = sites.blind_guess_km(START, radius_km)
        return found | {"home": mark_homes(truth, guesses, blind_km, radius_km)}

    def _crowd(self, n_fixes: float) -> tuple[Period, LabelledReports, int]:
        """The targets' busiest period, everyone's reports in it, and how many are targets."""
        period = busiest(self.targets.tracks, n_fixes)
        targets, others = cut(self.targets.tracks, period), cut(self.history.tracks, period)
        return period, self._sent(self.mechanism, targets | others, "crowd"), len(targets)

    def identity(self) -> dict[str, Cases]:
        """The cases of `singled_out` and `rejoined`."""
        n_fixes = CROWD_FIXES * self.scale
        period, crowd, n_targets = self._crowd(n_fixes)
        if len(crowd.tracks) < 2:
            return dict.fromkeys(("singled_out", "rejoined"), no_cases(NO_CROWD))
        if len(crowd.reports) and not len(self.training.reports):
            return dict.fromkeys(("singled_out", "rejoined"), no_cases(NO_TRAINING))
        history = self.public.history
        attack = SinglingOutAttack(self.training, Sites.of(history), self._rng("singling out"))
        found = {"singled_out": mark_sightings(crowd, n_targets, attack, self._rng("sightings"))}

        if (excess := len(crowd.vehicle) / MOST_PSEUDONYMS) > 1.5:
            n_fixes /= excess
            period, crowd, n_targets = self._crowd(n_fixes)
        if not ((crowd.successors() >= 0) & (crowd.vehicle < n_targets)).any():
            return found | {"rejoined": no_cases(NO_CHANGE)}
        # History of the same days teaches best: a weekend says little of a weekday's waits.
        tracks = cut(self.history.tracks, period)
        if 2 * len(tracks) < len(self.history.tracks):
            tracks = cut(self.history.tracks, busiest(self.history.tracks, n_fixes))
        training, rng = self._sent(self.public, tracks, "links"), self._rng("linking")
        linking = LinkingAttack(training, history, self.training.process_noise, rng)
        return found | {"rejoined": mark_links(crowd, n_targets, linking, rng)}
