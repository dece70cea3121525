"""One mechanism's trial: run it on history and on the targets, attack its reports, and mark."""

from functools import cached_property

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.evaluation.cell import Setup
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.tracks import Tracks
from vtlib.fleet.risks.cases import Cases, mark_events, mark_homes, mark_identity, no_cases
from vtlib.fleet.risks.events import END, NO_CROWD, START, STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import Linker
from vtlib.fleet.risks.places import PlaceAttack
from vtlib.fleet.risks.sampling import Budget, Period, busiest, cut, latest, sample_events
from vtlib.fleet.risks.singling_out import SinglingOutAttack
from vtlib.fleet.risks.sites import Sites, training_vehicles

EVENT_RISKS = {"trip_start": START, "trip_end": END, "stop": STOP}
IDENTITY = "singled_out", "rejoined", "followed"
BUDGET = Budget(driving_s=140_000, stops=150)
# The days of each vehicle that are used, and the fewest and most fixes that this may come to.
TARGET_SPAN, TRAINING_SPAN = (14, 10_000, 60_000), (5, 6_000, 20_000)
MOST_PSEUDONYMS = 60_000  # Of a crowd.

NO_TRAINING = "History's vehicles send nothing, so no attack could be fitted."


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

    @cached_property
    def _period(self) -> Period:
        """When the crowd is watched. A flood of pseudonyms is linked over a shorter time."""
        n_vehicles = len(self.targets.tracks) + len(self.history.tracks)
        period = busiest(self.targets.tracks, n_vehicles, self.scale)
        tracks = cut(self.targets.tracks | self.history.tracks, period)
        excess = sum(map(len, tracks.values())) * self._pseudonyms_a_fix / MOST_PSEUDONYMS
        return period if excess <= 1 else (period[0], period[0] + np.ptp(period) / excess)

    @cached_property
    def _pseudonyms_a_fix(self) -> float:
        """How many more pseudonyms each further fix brings."""
        n_changes = np.count_nonzero(self.training.successors() >= 0)
        return n_changes / sum(map(len, self.training.tracks))

    @cached_property
    def _linker(self) -> Linker:
        """History of the same days teaches best: a weekend says little of a weekday's waits."""
        training = self.training
        if self._pseudonyms_a_fix:
            tracks = cut(self.history.tracks, self._period)
            if 2 * len(tracks) < len(self.history.tracks):
                from_s, _ = busiest(self.history.tracks, len(self.history.tracks), self.scale)
                tracks = cut(self.history.tracks, (from_s, from_s + np.ptp(self._period)))
            training = self._sent(self.public, tracks, "links")
        return Linker(training, self.public.history, self._rng("linking"))

    def identity(self) -> dict[str, Cases]:
        """The cases of `singled_out`, `rejoined` and `followed`."""
        targets, others = (cut(each.tracks, self._period) for each in (self.targets, self.history))
        if not targets or len(targets | others) < 2:
            return dict.fromkeys(IDENTITY, no_cases(NO_CROWD))
        crowd = self._sent(self.mechanism, targets | others, "crowd")
        if len(crowd.reports) and not len(self.training.reports):
            return dict.fromkeys(IDENTITY, no_cases(NO_TRAINING))
        sites = Sites.of(self.public.history)
        attack = SinglingOutAttack(self.training, sites, self._rng("singling out"))
        return mark_identity(crowd, len(targets), attack, self._linker, self._rng("sightings"))
