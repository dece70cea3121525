"""One mechanism's trial: run it on history and on the targets, attack its reports, and mark."""

from functools import cached_property

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.evaluation.cell import Setup
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.tracks import Tracks
from vtlib.fleet.risks.cases import (
    Cases,
    mark_cell_homes,
    mark_events,
    mark_homes,
    mark_identity,
    no_cases,
)
from vtlib.fleet.risks.cell_homes import CellHomeAttack, has_unique_pair, release_in
from vtlib.fleet.risks.events import END, NO_CROWD, NO_HOME, START, STOP, homes_of
from vtlib.fleet.risks.homes import HomeAttack
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import Linker, Links
from vtlib.fleet.risks.places import PlaceAttack, PlaceGuesses
from vtlib.fleet.risks.reports import DAY_S
from vtlib.fleet.risks.sampling import (
    CROWD_FIXES,
    Period,
    busiest,
    cut,
    latest,
    period_of,
    sample_events,
)
from vtlib.fleet.risks.singling_out import SinglingOutAttack
from vtlib.fleet.risks.sites import Sites, training_vehicles

EVENT_RISKS = {"trip_start": START, "trip_end": END, "stop": STOP}
IDENTITY = "singled_out", "rejoined", "followed"
N_EVENTS = 200  # Of each kind, that are scored.
# The days of each vehicle that are used, and the fewest and most fixes that this may come to.
TARGET_SPAN, TRAINING_SPAN = (14, 10_000, 60_000), (5, 6_000, 20_000)
# The most pseudonyms that are linked at once: of a crowd, and of the targets' own whole records.
MOST_PSEUDONYMS, MOST_IN_RECORDS = 50_000, 250_000

NO_TRAINING = "History's vehicles send nothing, so no attack could be fitted."
Key = tuple[tuple[str, float, int], ...]  # It tells which part of which tracks.


class RiskTrial:
    """One mechanism's risks. The samples depend on the seed alone, so settings face the same."""

    def __init__(
        self,
        setup: Setup,
        mechanism: Mechanism,
        seed: int | None,
        radius_km: float = 0.2,
        n_events: int = N_EVENTS,
    ) -> None:
        self.history, self.targets = setup.history.with_tracks(), setup.targets.with_tracks()
        self.mechanism = mechanism._fitted(setup.history, seed, setup.service)
        self.public = self.mechanism._public()
        self.seed, self.label = seed, mechanism._stream_label()
        self.radius_km, self.n_events, self.sites = (
            radius_km,
            n_events,
            Sites.of(self.public.history),
        )
        # A slow mechanism is run on less of each track.
        self.scale = self.mechanism._run_slots / Mechanism._run_slots
        names = [name for name in training_vehicles(setup.history) if name in self.history.tracks]
        names = names or list(self.history.tracks)  # Made-up trips may stand for vehicles.
        tracks = self._latest({name: self.history.tracks[name] for name in names}, TRAINING_SPAN)
        self.training = self._sent(self.public, tracks, "training")
        n_changes = np.count_nonzero(self.training.successors() >= 0)
        self.changes_a_fix = n_changes / _n_fixes(tracks)  # Of pseudonym.
        self._linked: dict[Key, tuple[LabelledReports, Links]] = {}
        self._attacked: dict[Key, tuple[LabelledReports, PlaceGuesses | None]] = {}

    def events(self) -> dict[str, Cases]:
        """The cases of `trip_start`, `trip_end` and `stop`, from the targets' last days."""
        tracks = self._latest(self.targets.tracks, TARGET_SPAN)
        truth, guesses = self.attacked(tracks, MOST_PSEUDONYMS)
        events = truth.events[truth.events["vehicle"] < len(tracks)]
        sample = sample_events(events, self.n_events, self._rng("sample"))
        found = {}
        for name, kind in EVENT_RISKS.items():
            blind_km = self.sites.blind_guess_km(kind, self.radius_km)
            found[name] = mark_events(truth, sample, guesses, kind, blind_km, self.radius_km)
        return self._described(found, truth, len(tracks))

    def home(self) -> dict[str, Cases]:
        """The cases of `home`, from the targets' whole records."""
        tracks = self.targets.tracks
        if not homes_of(list(tracks.values()), self.history.roads.centre):
            return {"home": no_cases(NO_HOME)}
        truth, guesses = self.attacked(tracks, MOST_IN_RECORDS)
        attack = None
        if guesses:
            crowd, rng = self._training_crowd, self._rng("homes")
            tried = np.isin(crowd.names, self.training.names)
            attack = HomeAttack(guesses.attack.rehearsal, crowd, tried, rng)
        blind_km = self.sites.blind_guess_km(START, self.radius_km)
        cases = mark_homes(truth, len(tracks), guesses, attack, blind_km, self.radius_km)
        if guesses and len(cases.rows) and (release := release_in(self.public)):
            by_cells = CellHomeAttack(release, self._training_crowd, self.radius_km)
            cases = mark_cell_homes(cases, truth, guesses.visits.links, by_cells, blind_km)
            fleet = [*tracks.values(), *self.history.tracks.values()]
            cases.rows["unique_pairs"] = has_unique_pair(release, fleet)[cases.rows["vehicle"]]
        return self._described({"home": cases}, truth, len(tracks))

    def identity(self) -> dict[str, Cases]:
        """The cases of `singled_out`, `rejoined` and `followed`, in the whole fleet."""
        targets, others = (cut(each.tracks, self._period) for each in (self.targets, self.history))
        if not targets or len(targets | others) < 2:
            return dict.fromkeys(IDENTITY, no_cases(NO_CROWD))
        crowd, links = self._crowd(targets | others)
        attack = SinglingOutAttack(self.training, self.sites, self._rng("singling out"))
        found = mark_identity(crowd, len(targets), attack, self._linker, links, self._rng("seen"))
        return self._described(found, crowd, len(targets))

    def attacked(
        self, targets: Tracks, most_pseudonyms: int
    ) -> tuple[LabelledReports, PlaceGuesses | None]:
        """What these tracks send, and the guesses of their places.

        Where pseudonyms change they hide among history's vehicles, as many as can be afforded.
        """
        tracks = targets
        if self.changes_a_fix:
            share = most_pseudonyms / (self.changes_a_fix * _n_fixes(targets))
            tracks = {
                name: latest(own, 0, *[share * len(own) + 1] * 2) for name, own in targets.items()
            }
            room = min(MOST_PSEUDONYMS / self.changes_a_fix, CROWD_FIXES) - _n_fixes(tracks)
            from_s, to_s = period_of(tracks.values())
            for name, track in cut(self.history.tracks, (from_s - DAY_S, to_s + DAY_S)).items():
                if (room := room - len(track)) >= 0:
                    tracks[name] = track
        if (key := _key(tracks)) not in self._attacked:
            truth, links = self._crowd(tracks)
            guesses = None
            if len(truth.reports) and len(self.training.reports):
                attack = self._place_attack
                guesses = PlaceGuesses(attack, attack.detector.segment(truth.reports), links)
            self._attacked[key] = truth, guesses
        return self._attacked[key]

    def _described(
        self, found: dict[str, Cases], crowd: LabelledReports, n_targets: int
    ) -> dict[str, Cases]:
        """With the size of the crowd and the length of the record."""
        if len(crowd.reports) and not len(self.training.reports):
            return dict.fromkeys(found, no_cases(NO_TRAINING))
        days = float(np.ptp(period_of(crowd.tracks[:n_targets]))) / DAY_S
        size = len(crowd.tracks) * (len(crowd.tracks) > n_targets or "followed" in found)
        return {
            name: cases._replace(crowd=size, days=days) if len(cases.rows) else cases
            for name, cases in found.items()
        }

    def _rng(self, purpose: str) -> np.random.Generator:
        return stream(self.seed, "risks", purpose)

    def _latest(self, tracks: Tracks, span: tuple[int, int, int]) -> Tracks:
        days, least, most = np.multiply(span, self.scale)
        return {name: latest(track, days, least, most) for name, track in tracks.items()}

    def _sent(self, mechanism: Mechanism, tracks: Tracks, purpose: str) -> LabelledReports:
        rng = stream(self.seed, "risks", purpose, self.label)
        return LabelledReports.of(mechanism, self.history, tracks, rng)

    def _crowd(self, tracks: Tracks) -> tuple[LabelledReports, Links]:
        """What these tracks send, and the attacker's links. Short records serve every risk."""
        if (key := _key(tracks)) not in self._linked:
            crowd = self._sent(self.mechanism, tracks, "targets")
            self._linked[key] = crowd, self._linker.link(crowd.reports)
        return self._linked[key]

    @cached_property
    def _period(self) -> Period:
        """When the whole fleet is watched. A flood of pseudonyms is linked over a shorter time."""
        tracks = self.targets.tracks | self.history.tracks
        from_s, to_s = period = busiest(self.targets.tracks, len(tracks), self.scale)
        excess = self.changes_a_fix * _n_fixes(cut(tracks, period)) / MOST_PSEUDONYMS
        if excess > 1:
            return busiest(self.targets.tracks, len(tracks), self.scale, (to_s - from_s) / excess)
        return period

    @cached_property
    def _training_crowd(self) -> LabelledReports:
        """History of the same days teaches best: a weekend says little of a weekday's waits."""
        if not self.changes_a_fix:
            return self.training
        everyone = self.history.tracks
        tracks = cut(everyone, self._period)
        if 2 * len(tracks) < len(everyone):
            length_s = float(np.ptp(self._period))
            tracks = cut(everyone, busiest(everyone, len(everyone), self.scale, length_s))
        crowd = self._sent(self.public, tracks, "links")
        return crowd if len(crowd.reports) else self.training

    @cached_property
    def _linker(self) -> Linker:
        return Linker(self._training_crowd, self.public.history, self._rng("linking"))

    @cached_property
    def _place_attack(self) -> PlaceAttack:
        learned_from = self.training, self._training_crowd, self._linker
        return PlaceAttack(
            self.public, *learned_from, self.radius_km, self.seed, self._rng("places")
        )


def _n_fixes(tracks: Tracks) -> int:
    return sum(map(len, tracks.values()))


def _key(tracks: Tracks) -> Key:
    return tuple((name, track["time_s"][0], len(track)) for name, track in tracks.items())
