"""The attack on places: where trips start and end, where vehicles stop, and where they live.

It finds pauses in the reports, and weighs the sites near each by the reports, the roads and
history. Then it adds the tracker's beliefs, and the other visits under the same pseudonym.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Literal

import numpy as np
from scipy.optimize import minimize

from vtlib.algorithms.ragged import groups
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.stops import STOP_S
from vtlib.fleet.risks.candidates import (
    Candidates,
    Scored,
    Search,
    candidates_of,
    features_of,
    naive_km,
)
from vtlib.fleet.risks.events import END, KINDS, START, STOP
from vtlib.fleet.risks.homes import HomeClassifier, VisitPool
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import Net, fit_choice, log_shares
from vtlib.fleet.risks.reports import ReportIndex, apart_km
from vtlib.fleet.risks.sampling import Budget, Sample, sample_events
from vtlib.fleet.risks.segments import (
    MOVING,
    STAY,
    Segmentation,
    StayDetector,
    segment_for,
)
from vtlib.fleet.risks.sites import Sites
from vtlib.fleet.risks.stated import stated_features
from vtlib.fleet.risks.tracking import ReportBeliefs, fit_run_tracker
from vtlib.fleet.risks.visits import (
    ByVisits,
    RepeatVisits,
    best_point_km,
    longest_visits,
)

TRAINING_EVENTS = 2000  # Of each kind.
NEGATIVES = 23  # The wrong sites that each is learned against.
VALIDATION = Budget(driving_s=50_000, stops=60)
LOST_KM = 1.5  # Reports this far off leave a tracker nothing to follow.
CLOSE_KM = 0.15  # Beyond the sites' spacing: a candidate further off is no right answer.
SEGMENTS_AT_ONCE = 500
NEAREST = 12  # The candidates whose mean popularity stands in for that of all.
# A candidate's score is a weighted sum of five logs: the network's probability, the tracker's
# belief at the event's own end of the segment and at the other, and the priors from the
# pseudonym's own visits and from everyone's.
# The weights are learned for each of three sorts of segment, and drawn towards these.
PRIOR_WEIGHTS, PRIOR_STRENGTH = np.array([1.0, 0.2, 0.0, 0.3, 0.3]), 2
ON_THE_WAY, REPORTED_STAY, SILENCE = SORTS = range(3)
LEAST_BELIEF, LEAST_LOG_SHARE = 1e-3, -30  # No one term rules a candidate out.

# A home is estimated from one pseudonym's visits, or by pooling those of all.
HomeMethod = ByVisits | Literal["pooling"]
BY_VISITS = [
    ByVisits(power, estimate)
    for power in (0.3, 1.0, 0.0)
    for estimate in ("site", "visits", "followed", "reports")
]
Examples = tuple[np.ndarray, np.ndarray]  # Segments, and the true place of each.


class PlaceAttack:
    """The attack, fitted to one mechanism.

    Parameters
    ----------
    public
        The mechanism as an attacker knows it, fitted on history.
    training
        What it sent for some of history's vehicles.
    validation : (vehicles,) bool array
        Which of those no model of history has seen.
    radius_km
        How close a guess must be, which decides where it is best to guess.
    """

    def __init__(
        self,
        public: Mechanism,
        training: LabelledReports,
        validation: np.ndarray,
        radius_km: float,
        rng: np.random.Generator,
    ) -> None:
        self.public, self.history, self.radius_km = public, public.history, radius_km
        self.detector = StayDetector.fit(training, Sites.of(self.history), rng)
        segmentation = self.detector.segment(training.reports)
        held_out = sample_events(training, VALIDATION, rng, among=validation)
        examples = _examples(training, segmentation, held_out, rng)

        true_km = np.concatenate([true_km for _, true_km in examples])
        misses_km = [
            apart_km(naive_km(segmentation, segments, kind), true_km)
            for kind, (segments, true_km) in enumerate(examples)
        ]
        unsent_km = _unsent_km(training, examples)
        self.search = search = Search.fit(self.detector.sites, true_km, misses_km, unsent_km)
        self.nets = [self._fit_net(segmentation, kind, examples[kind], rng) for kind in KINDS]

        # Nearer, the reports say it all. Further, they are no better than the middle of the map.
        lost_km = min(np.median(np.r_[apart_km(true_km, true_km[::-1]), 0]) / 2, LOST_KM)
        self.tracker = None
        if radius_km / 2 < search.usual_miss_km and np.median(np.concatenate(misses_km)) < lost_km:
            usual_gap_s = self.detector.usual_gap_s
            self.tracker = fit_run_tracker(public, training, validation, usual_gap_s, rng)

        self.classifier = HomeClassifier.fit(training, segmentation, search, rng)
        guesses = PlaceGuesses(self, segmentation, held_out.watched)
        self.weights = self._fit_weights(guesses, held_out.events, training)
        self.home_method = self._best_home_method(guesses, training)

    def run(self, reports: ReportIndex, watched: np.ndarray) -> "PlaceGuesses":
        """Attack the stretches whose reports are `watched`. It draws on all the others too."""
        return PlaceGuesses(self, self.detector.segment(reports), watched)

    def features(
        self,
        segmentation: Segmentation,
        segments: np.ndarray,
        candidates: Candidates,
        columns: np.ndarray | None = None,
    ) -> np.ndarray:
        """The features of all the candidates, or of each segment's `columns` of them."""
        nodes = self.search.sites.node[candidates.site]
        stated = stated_features(self.public, segmentation.reports, segments, nodes)
        if columns is not None:
            stated = np.take_along_axis(stated, columns[..., None], axis=1)
            candidates = candidates.only(columns)
        rest = features_of(segmentation, segments, candidates, self.history, self.search)
        return np.concatenate([stated, rest], axis=2)

    def _fit_net(
        self, segmentation: Segmentation, kind: int, examples: Examples, rng: np.random.Generator
    ) -> Net:
        """Wrong sites that are drawn evenly give the same odds as all would (McFadden 1978)."""
        segments, true_km = examples
        candidates = candidates_of(segmentation, segments, kind, self.search)
        answer, close = self._right_candidates(candidates, true_km)
        draw = rng.random(candidates.valid.shape) + ~candidates.valid
        draw[np.arange(len(answer)), answer] = -1  # The right one comes first.
        columns = np.argsort(draw, axis=1)[:, : NEGATIVES + 1]
        features = self.features(segmentation, segments, candidates, columns)
        valid = candidates.only(columns).valid
        return fit_choice(features[close], valid[close], np.zeros(close.sum(), int), rng)

    def _right_candidates(
        self, candidates: Candidates, true_km: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The candidate nearest to each true place, and whether it is close enough to teach."""
        off_km = np.where(candidates.valid, apart_km(candidates.xy_km, true_km[:, None]), np.inf)
        return off_km.argmin(axis=1), off_km.min(axis=1) <= self.search.cell_km + CLOSE_KM

    def _fit_weights(
        self, guesses: "PlaceGuesses", events: np.ndarray, training: LabelledReports
    ) -> np.ndarray:
        """The weights of a score's terms, as (sorts of segment, terms), by maximum likelihood."""
        at, examples = segment_for(events, guesses.segments, training), []
        for kind in KINDS:
            own = (events["kind"] == kind) & (at >= 0)
            segments = guesses.segments[at[own]]
            candidates, terms = guesses.terms(segments, kind)
            answer, close = self._right_candidates(candidates, events["xy_km"][own])
            examples.append((np.where(close, _sort(segments), -1), terms, candidates.valid, answer))

        def loss_and_slope(weights: np.ndarray, sort: int) -> tuple[float, np.ndarray]:
            loss = PRIOR_STRENGTH * ((weights - PRIOR_WEIGHTS) ** 2).sum()
            slope = 2 * PRIOR_STRENGTH * (weights - PRIOR_WEIGHTS)
            for sorts, *arrays in examples:
                terms, valid, answer = (array[sorts == sort] for array in arrays)
                logs, rows = log_shares(terms @ weights, valid), np.arange(len(answer))
                loss -= logs[rows, answer].sum()
                slope += np.einsum("nk,nkf->f", np.exp(logs), terms) - terms[rows, answer].sum(0)
            return loss, slope

        options = {"jac": True, "bounds": [(0, None)] * len(PRIOR_WEIGHTS)}
        return np.array([minimize(loss_and_slope, PRIOR_WEIGHTS, s, **options).x for s in SORTS])

    def _best_home_method(self, guesses: "PlaceGuesses", training: LabelledReports) -> HomeMethod:
        """That which comes nearest to the training vehicles' homes. All wide misses count alike."""
        methods: list[HomeMethod] = ["pooling", *BY_VISITS] if self.classifier else [*BY_VISITS]
        homes_km = training.homes_km
        true_km = np.reshape(list(homes_km.values()), (-1, 2))
        misses_km = [
            np.fmin(apart_km(guess_km, true_km), 2 * self.radius_km).sum()
            for guess_km in surest_homes_km(guesses, training.vehicle, list(homes_km), methods)
        ]
        return methods[np.argmin(misses_km)]


class PlaceGuesses:
    """The attacker's answer for each segment of the watched reports: where the vehicle was.

    A segment's place depends on the reports alone, and is worked out when it is looked up.
    """

    def __init__(
        self, attack: PlaceAttack, segmentation: Segmentation, watched: np.ndarray
    ) -> None:
        self.attack, self.segmentation, self.watched = attack, segmentation, watched
        self.segments = segmentation.segments(watched)
        self.pseudonyms = np.unique(segmentation.reports.pseudonym[watched])

    @cached_property
    def beliefs(self) -> ReportBeliefs | None:
        """The tracker's, where it helps. It is spared the middle of each stay."""
        if self.attack.tracker is None:
            return None
        wanted = self.watched & ~self.segmentation.inside_stays(2)
        return self.attack.tracker.track(self.segmentation.reports, wanted)

    @cached_property
    def _scored_visits(self) -> tuple[np.ndarray, Scored]:
        visits = longest_visits(self.segmentation, self.pseudonyms)
        return visits, self._scored(visits, STOP, likelihood_too=True)

    @cached_property
    def repeats(self) -> RepeatVisits:
        visits, (candidates, (_, log_likelihood)) = self._scored_visits
        reports, search = self.segmentation.reports, self.attack.search
        return RepeatVisits.of(reports, visits, candidates, log_likelihood, search)

    def _scored(self, segments: np.ndarray, kind: int, *, likelihood_too: bool = False) -> Scored:
        """The candidates, and their log probabilities as (1 or 2, segments, candidates).

        The second, the likelihood, is as if all sites were equally popular. Over repeated visits,
        popularity must count only once.
        """
        attack, net = self.attack, self.attack.nets[kind]
        candidates = candidates_of(self.segmentation, segments, kind, attack.search)
        scores = np.zeros((1 + likelihood_too, *candidates.valid.shape))
        n_popularity = attack.search.sites.popularity.shape[1]
        for first in range(0, len(segments), SEGMENTS_AT_ONCE):
            rows = slice(first, first + SEGMENTS_AT_ONCE)
            valid = candidates.valid[rows]
            features = attack.features(self.segmentation, segments[rows], candidates.at(rows))
            scores[0, rows][valid] = net(features[valid])
            if likelihood_too:
                popularity = features[..., -n_popularity:]
                popularity[:] = popularity[:, :NEAREST].mean(axis=1, keepdims=True)
                scores[1, rows][valid] = net(features[valid])
        return candidates, np.array([log_shares(each, candidates.valid) for each in scores])

    def terms(self, segments: np.ndarray, kind: int, scored: Scored | None = None) -> Scored:
        """The candidates, and the terms of each one's score, as (segments, candidates, terms)."""
        candidates, (log_share, *_) = scored or self._scored(segments, kind)
        log_beliefs = np.zeros((2, *log_share.shape))
        if self.beliefs is not None:
            blur_km = max(0.04, self.attack.search.cell_km / 2)
            for side, end in enumerate(("first", "last")):
                belief = self.beliefs.density(segments[end], candidates.xy_km, blur_km)
                log_beliefs[side] = np.log(belief + LEAST_BELIEF)
        own_end, other_end = log_beliefs[::-1] if kind == START else log_beliefs
        if kind == STOP:
            own_end = other_end = log_beliefs.mean(axis=0)
        own_prior = self.repeats.log_prior(segments, candidates)
        pooled_prior = self.pool.log_prior(candidates) if self.pool else np.zeros(log_share.shape)
        terms = np.maximum(log_share, LEAST_LOG_SHARE), own_end, other_end, own_prior, pooled_prior
        return candidates, np.stack(terms, axis=-1)

    def places_km(
        self, segments: np.ndarray, kind: int, scored: Scored | None = None
    ) -> np.ndarray:
        """Where a trip began or ended in each segment, or where the vehicle stood."""
        candidates, terms = self.terms(segments, kind, scored)
        scores = np.einsum("nkf,nf->nk", terms, self.attack.weights[_sort(segments)])
        chances = np.exp(log_shares(scores, candidates.valid))
        return best_point_km(candidates.xy_km, chances, self.attack.radius_km)

    def homes_by_visits(
        self, pseudonyms: np.ndarray, methods: Sequence[ByVisits]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """By each method: these watched pseudonyms' homes, or NaN, and how sure each is."""
        visits, (candidates, logs) = self._scored_visits
        asked = np.isin(self.repeats.pseudonym, pseudonyms)
        visits_km = np.zeros((len(visits), 2))
        scored = candidates.at(asked), logs[:, asked]
        visits_km[asked] = self.places_km(visits[asked], STOP, scored)
        followed = np.zeros(len(visits), bool)
        if self.beliefs is not None:
            slot = self.beliefs.slot
            followed = (slot[visits["first"]] >= 0) | (slot[visits["last"]] >= 0)
        for method in methods:
            yield self.repeats.homes(pseudonyms, method, visits_km, followed, self.attack.radius_km)

    @cached_property
    def pool(self) -> VisitPool | None:
        """The visits of every pseudonym, if these change and history has homes to learn from."""
        if self.attack.classifier is None:
            return None
        visits, homelike = self.attack.classifier.score(self.segmentation)
        score = partial(self._scored, likelihood_too=True)
        return VisitPool(visits, homelike, score, len(self.attack.search.sites.xy_km))


def surest_homes_km(
    guesses: PlaceGuesses, whose: np.ndarray, vehicles: list[int], methods: Sequence[HomeMethod]
) -> Iterator[np.ndarray]:
    """By each method, the home that is given for each vehicle's surest pseudonym, or NaN.

    `whose` each pseudonym is decides which answer is marked, and links no pseudonyms.
    """
    asked = guesses.pseudonyms[np.isin(whose[guesses.pseudonyms], vehicles)]
    by_visits = guesses.homes_by_visits(asked, [m for m in methods if isinstance(m, ByVisits)])
    for method in methods:
        if isinstance(method, ByVisits):
            pseudonym, (home_km, sureness) = asked, next(by_visits)
        else:
            assert guesses.pool is not None
            of_visit = guesses.segmentation.reports.pseudonym[guesses.pool.visits["first"]]
            placed, home_km, sureness = guesses.pool.homes(
                whose[of_visit], guesses.attack.radius_km
            )
            pseudonym = of_visit[placed]
        surest = {v: own[np.argmax(sureness[own])] for v, own in groups(whose[pseudonym])}
        found_km = [home_km[surest[v]] if v in surest else (np.nan, np.nan) for v in vehicles]
        yield np.reshape(found_km, (-1, 2))


def _sort(segments: np.ndarray) -> np.ndarray:
    """Which of `SORTS` each segment is."""
    holds_reports = (segments["form"] == STAY) & (segments["last"] - segments["first"] > 1)
    pause = np.where(holds_reports, REPORTED_STAY, SILENCE)
    return np.where(segments["form"] == MOVING, ON_THE_WAY, pause)


def _unsent_km(training: LabelledReports, examples: list[Examples]) -> np.ndarray:
    """How far the vehicle truly was from each start and end, at the trip's outermost report."""
    (starts, start_km), (ends, end_km) = examples[START], examples[END]
    outermost = np.r_[starts["last"], ends["first"]]
    sent_from_km, _ = training.truth_at(np.isin(np.arange(len(training.reports)), outermost))
    return apart_km(sent_from_km[outermost], np.r_[start_km, end_km])


def _examples(
    training: LabelledReports,
    segmentation: Segmentation,
    held_out: Sample,
    rng: np.random.Generator,
) -> list[Examples]:
    """For each kind of event, some to learn from. Those held out are left, if enough remain."""
    events = training.events[rng.permutation(len(training.events))]
    keys, held_keys = (e["from_s"] + 1j * e["vehicle"] for e in (events, held_out.events))
    is_held = np.isin(keys, held_keys)
    if is_held.sum() < len(events) / 2:
        events = events[~is_held]
    events = np.concatenate([events[events["kind"] == kind][:TRAINING_EVENTS] for kind in KINDS])
    watched = training.around(events["vehicle"], events["from_s"], events["from_s"] + STOP_S)
    segments = segmentation.segments(watched)
    at = segment_for(events, segments, training)
    chosen = ((events["kind"] == kind) & (at >= 0) for kind in KINDS)
    return [(segments[at[own]], events["xy_km"][own]) for own in chosen]
