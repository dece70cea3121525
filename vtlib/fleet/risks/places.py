"""The attack on places: where trips start and end, and where vehicles stop.

It finds pauses in the reports, and weighs the sites near each by the reports, the roads and
history. Then it adds the tracker's beliefs, and the repeat visits under the same pseudonym and
under linked ones.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from vtlib.core.mechanisms.base import Mechanism
from vtlib.fleet.risks.candidates import (
    OWN_POINTS,
    Candidates,
    Scored,
    Search,
    best_point_km,
    candidates_of,
    features_of,
    naive_km,
)
from vtlib.fleet.risks.events import END, KINDS, START, STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import Linker, Links
from vtlib.fleet.risks.net import Net, fit_choice, log_shares
from vtlib.fleet.risks.reports import apart_km
from vtlib.fleet.risks.sampling import sample_events
from vtlib.fleet.risks.segments import (
    MOVING,
    OPENING,
    STAY,
    Segmentation,
    StayDetector,
    segment_for,
)
from vtlib.fleet.risks.sites import Sites
from vtlib.fleet.risks.stated import stated_features
from vtlib.fleet.risks.tracking import EdgeTracker
from vtlib.fleet.risks.visits import Repeats, Visits, mean_path_features
from vtlib.tracker.smoother import Smoother

TRAINING_EVENTS, VALIDATION_EVENTS = 2000, 70  # Of each kind.
NEGATIVES = 23  # The wrong sites that each is learned against.
LOST_KM = 1.5  # Reports this far off leave a tracker nothing to follow.
CLOSE_KM = 0.15  # Beyond the sites' spacing: a candidate further off is no right answer.
SEGMENTS_AT_ONCE = 500
NEAREST = 12  # The candidates whose mean popularity stands in for that of all.
# A candidate's score is a weighted sum of six logs: the network's probability, the tracker's belief
# at the event's own end of the segment and at the other, the support of repeat visits under the
# same pseudonym and under linked ones, and the probability by their mean paths.
# The weights are learned for each of three sorts of segment, and drawn towards these.
PRIOR_WEIGHTS, PRIOR_STRENGTH = np.array([0.8, 0.2, 0.0, 0.2, 0.2, 0.2]), 2
TRACKER_ALONE = np.array([0.01, 1, 0, 0, 0, 0])
ON_THE_WAY, REPORTED_STAY, SILENCE = SORTS = range(3)
LEAST_BELIEF, LEAST_LOG_SHARE = 1e-3, -30  # No one term rules a candidate out.

SUPPORTING_VISITS = 30  # Of one segment. The mean paths use them all.
RECURS = 300.0  # How much likelier a usual site is than one among a visit's candidates at large.
TEMPER = 0.5  # Visits by the same route repeat their errors, so each counts for less.
SURE_SUPPORT = 20  # From about this much support, a site is taken for a usual one.
ELSEWHERE = 0.01  # The weight that is left for a visit to a new place.
Examples = tuple[np.ndarray, np.ndarray]  # Segments, and the true place of each.


class PlaceAttack:
    """The attack, fitted to one mechanism.

    Parameters
    ----------
    public
        The mechanism as an attacker knows it, fitted on history.
    training
        What it sent for some of history's vehicles, which no count of popular places has seen.
    crowd, linker
        What it sent for enough of them to be as hard to link as the targets, and the linker.
    radius_km
        How close a guess must be, which decides where it is best to guess.

    Attributes
    ----------
    rehearsal : PlaceGuesses
        Its guesses for `crowd`.
    """

    def __init__(
        self,
        public: Mechanism,
        training: LabelledReports,
        crowd: LabelledReports,
        linker: Linker,
        radius_km: float,
        seed: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.public, self.history, self.radius_km = public, public.history, radius_km
        self.linker, self.detector = linker, StayDetector.fit(training, Sites.of(self.history), rng)
        validates = np.isin(crowd.names, self.history.parts[1].vehicle)
        held_out = sample_events(
            crowd.events[validates[crowd.events["vehicle"]]], VALIDATION_EVENTS, rng
        )
        segmentation = self.detector.segment(training.reports)
        examples = _examples(training, segmentation, held_out, rng)

        true_km = np.concatenate([true_km for _, true_km in examples])
        misses_km = [
            apart_km(naive_km(segmentation, segments, kind), true_km)
            for kind, (segments, true_km) in enumerate(examples)
        ]
        unsent_km = _unsent_km(training, examples)
        self.search = Search.fit(self.detector.sites, true_km, misses_km, unsent_km)
        self.nets = [self._fit_net(segmentation, kind, examples[kind], rng) for kind in KINDS]

        if crowd is not training:
            segmentation = self.detector.segment(crowd.reports)
            examples = _examples(crowd, segmentation, held_out, rng)
        # Nearer, the reports say it all. Further, they are no better than the middle of the map.
        lost_km = min(np.median(np.r_[apart_km(true_km, true_km[::-1]), 0]) / 2, LOST_KM)
        sent_from_km, driving = training.truth_at(np.ones(len(training.reports), bool))
        errors_km = np.r_[apart_km(training.reports.xy_km, sent_from_km)[driving], 0]
        self.tracker = None
        if radius_km / 2 < np.quantile(errors_km, 0.9) and np.median(errors_km) < lost_km:
            smoother = Smoother().fit(self.history, public, seed=seed)
            self.tracker = EdgeTracker(smoother, self.detector.usual_gap_s)

        self.rehearsal = PlaceGuesses(self, segmentation, linker.link(crowd.reports))
        self.path_net = self._fit_path_net(examples, crowd, rng)
        self.weights = self._fit_weights(held_out, crowd)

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
        segments, true_km = examples
        candidates = candidates_of(segmentation, segments, kind, self.search)
        features = partial(self.features, segmentation, segments, candidates)
        return self._fit_choice(features, candidates, true_km, rng)

    def _fit_path_net(
        self, examples: list[Examples], crowd: LabelledReports, rng: np.random.Generator
    ) -> Net:
        """Some examples lose some of their repeats, so that it learns short records too."""
        segments, true_km = map(np.concatenate, zip(examples[START], examples[STOP], strict=True))
        segmentation, repeats = self.rehearsal.segmentation, self.rehearsal.visits.repeats(segments)
        kept_share = np.repeat(rng.uniform(0, 3, len(segments)), np.diff(repeats.weight.indptr))
        repeats.weight.data *= rng.random(repeats.weight.nnz) < kept_share
        candidates = candidates_of(segmentation, segments, STOP, self.search)

        def features(columns: np.ndarray) -> np.ndarray:
            reports = segmentation.reports
            return mean_path_features(reports, repeats, candidates.only(columns), self.search)

        return self._fit_choice(
            features, candidates, true_km, rng, crowd.sender_of(segments["first"])
        )

    def _fit_choice(
        self,
        features: Callable[[np.ndarray], np.ndarray],
        candidates: Candidates,
        true_km: np.ndarray,
        rng: np.random.Generator,
        vehicle: np.ndarray | None = None,
    ) -> Net:
        """Wrong sites that are drawn evenly give the same odds as all would (McFadden 1978)."""
        answer, close = self.right_candidates(candidates, true_km)
        draw = rng.random(candidates.valid.shape) + ~candidates.valid
        draw[np.arange(len(answer)), answer] = -1  # The right one comes first.
        columns = np.argsort(draw, axis=1)[:, : NEGATIVES + 1]
        valid = candidates.only(columns).valid
        cases = features(columns)[close], valid[close], np.zeros(close.sum(), int)
        return fit_choice(*cases, rng, None if vehicle is None else vehicle[close])

    def right_candidates(
        self, candidates: Candidates, true_km: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The candidate nearest to each true place, and whether it is close enough to teach."""
        off_km = np.where(candidates.valid, apart_km(candidates.xy_km, true_km[:, None]), np.inf)
        return off_km.argmin(axis=1), off_km.min(axis=1) <= self.search.cell_km + CLOSE_KM

    def _fit_weights(self, events: np.ndarray, crowd: LabelledReports) -> np.ndarray:
        """The weights of a score's terms, as (sorts of segment, terms).

        They are the likeliest on validation vehicles, unless the tracker alone finds more there.
        """
        guesses, examples = self.rehearsal, []
        for kind, (segments, true_km) in enumerate(_by_kind(events, guesses.segmentation, crowd)):
            candidates, terms = guesses.terms(segments, kind)
            for sort in SORTS:
                rows = _sort(segments) == sort
                examples.append((sort, candidates.at(rows), terms[rows], true_km[rows]))

        def loss_and_slope(weights: np.ndarray, own: list[Any]) -> tuple[float, np.ndarray]:
            loss = PRIOR_STRENGTH * ((weights - PRIOR_WEIGHTS) ** 2).sum()
            slope = 2 * PRIOR_STRENGTH * (weights - PRIOR_WEIGHTS)
            for candidates, terms, true_km in own:
                answer, close = self.right_candidates(candidates, true_km)
                logs, right = log_shares(terms @ weights, candidates.valid), (close, answer[close])
                loss -= logs[right].sum()
                slope += np.einsum("nk,nkf->f", np.exp(logs[close]), terms[close]) - terms[
                    right
                ].sum(0)
            return loss, slope

        def n_found(weights: np.ndarray, own: list[Any]) -> int:
            misses_km = (apart_km(self.best_km(c, t @ weights), km) for c, t, km in own)
            return sum(int((km <= self.radius_km).sum()) for km in misses_km)

        found, bounds = [], [(0, None)] * len(PRIOR_WEIGHTS)
        for sort in SORTS:
            of_sort = [example[1:] for example in examples if example[0] == sort]
            fitted = minimize(loss_and_slope, PRIOR_WEIGHTS, (of_sort,), jac=True, bounds=bounds).x
            options = [fitted, TRACKER_ALONE] if self.tracker else [fitted]
            found.append(max(options, key=partial(n_found, own=of_sort)))
        return np.array(found)

    def best_km(self, candidates: Candidates, scores: np.ndarray) -> np.ndarray:
        """Where it is best to guess, given each candidate's log odds."""
        chances = np.exp(log_shares(scores, candidates.valid))
        return best_point_km(candidates.xy_km, chances, self.radius_km)


class PlaceGuesses:
    """The attacker's answer for each segment of some reports: where the vehicle was.

    A segment's place depends on the reports alone, and is worked out when it is looked up.
    """

    def __init__(self, attack: PlaceAttack, segmentation: Segmentation, links: Links) -> None:
        self.attack, self.segmentation = attack, segmentation
        self.visits = Visits.of(segmentation, links, attack.search)
        self._support: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}  # By visit.

    def until(self, time_s: float) -> "PlaceGuesses":
        """The guesses of an attacker who has only the visits up to a time, and their pseudonyms."""
        reports, pauses = self.visits.reports, self.visits.pauses
        links = self.attack.linker.link(reports, reports.time_s[reports.firsts] <= time_s)
        earlier = copy.copy(self)
        earlier.visits = self.visits._replace(pauses=pauses[pauses["to_s"] <= time_s], links=links)
        return earlier

    def places_km(self, segments: np.ndarray, kind: int) -> np.ndarray:
        """Where a trip began or ended in each segment, or where the vehicle stood."""
        candidates, terms = self.terms(segments, kind)
        weights = self.attack.weights[_sort(segments)]
        return self.attack.best_km(candidates, np.einsum("nkf,nf->nk", terms, weights))

    def terms(self, segments: np.ndarray, kind: int) -> Scored:
        """The candidates, and the terms of each one's score, as (segments, candidates, terms)."""
        candidates, log_share = self._by_reports(segments, kind)
        log_beliefs = np.zeros((2, *log_share.shape))
        if tracker := self.attack.tracker:
            blur_km = max(0.04, self.attack.search.cell_km / 2)
            for side, (edge, inward) in enumerate([("first", -1), ("last", 1)]):
                # A lone report is tracked once, as the start or the end that is asked about.
                rows = (segments["first"] < segments["last"]) | (side == (kind == START))
                at, xy_km = segments[edge][rows], candidates.xy_km[rows]
                belief = tracker.density(self.segmentation.reports, at, inward, xy_km, blur_km)
                log_beliefs[side, rows] = np.log(belief + LEAST_BELIEF)
        own_end, other_end = log_beliefs[::-1] if kind == START else log_beliefs
        if kind == STOP:
            own_end = other_end = log_beliefs.mean(axis=0)

        alone, linked = (each.repeats(segments) for each in (self.visits.unlinked(), self.visits))
        priors = []
        for repeats in alone, linked:
            support = self._supported(repeats, candidates)
            most = support.max(axis=1, keepdims=True)
            is_usual = -np.expm1(-most / SURE_SUPPORT)
            priors.append(np.log(ELSEWHERE + is_usual * np.exp(TEMPER * (support - most))))
        paths = mean_path_features(self.visits.reports, linked, candidates, self.attack.search)
        by_paths = log_shares(self.attack.path_net(paths).astype(float), candidates.valid)
        terms = np.stack([log_share, own_end, other_end, *priors, by_paths], axis=-1)
        # Only the first term can tell of a place from which nothing is ever sent.
        n_near = terms.shape[1] - len(self.attack.search.unreported)
        terms[:, n_near:, 1:] = terms[:, :n_near, 1:].max(axis=1, keepdims=True)
        return candidates, np.maximum(terms, LEAST_LOG_SHARE)

    def likeliest_km(self, repeats: Repeats) -> np.ndarray:
        """Where each stay was, if all its repeats were at the very same site."""
        candidates, log_share = self._by_reports(repeats.segments, STOP)
        support = self._supported(repeats, candidates)
        return self.attack.best_km(candidates, TEMPER * (log_share + support))

    def _by_reports(self, segments: np.ndarray, kind: int, *, popularity: bool = True) -> Scored:
        """The candidates, and their log probabilities by each segment's own reports.

        Without `popularity` all sites count as equally popular, for it must count only once.
        """
        attack, n_popularity = self.attack, self.attack.search.sites.popularity.shape[1]
        candidates = candidates_of(self.segmentation, segments, kind, attack.search)
        scores = np.zeros(candidates.valid.shape)
        for first in range(0, len(segments), SEGMENTS_AT_ONCE):
            rows = slice(first, first + SEGMENTS_AT_ONCE)
            features = attack.features(self.segmentation, segments[rows], candidates.at(rows))
            if not popularity:
                counts = features[..., -n_popularity:]
                counts[:] = counts[:, :NEAREST].mean(axis=1, keepdims=True)
            # Hardly any of history's stops shows as a first report, so the starts must teach those.
            is_start = (segments["form"][rows] == OPENING) & (kind == STOP)
            for net, own in (attack.nets[START], is_start), (attack.nets[kind], ~is_start):
                valid = candidates.valid[rows] & own[:, None]
                scores[rows][valid] = net(features[valid])
        return candidates, log_shares(scores, candidates.valid)

    def _supported(self, repeats: Repeats, candidates: Candidates) -> np.ndarray:
        """For each candidate, the log odds that the repeats give for a usual place there."""
        weight = repeats.strongest(SUPPORTING_VISITS)
        used = np.unique(weight.indices)
        if not len(used):
            return np.zeros(candidates.valid.shape)
        visits, known = repeats.visits[used], self._support
        keys = visits[["first", "form"]].tolist()
        new = [i for i, key in enumerate(keys) if key not in known]
        own, log_likelihood = self._by_reports(visits[new], STOP, popularity=False)
        # The reports' own points count for the nearest site, unless that is out of reach.
        for i, valid, site, logs in zip(new, own.valid, own.site, log_likelihood, strict=True):
            counts = valid & valid[OWN_POINTS]
            known[keys[i]] = site[counts], np.exp(logs[counts])
        site, likelihood = map(np.concatenate, zip(*(known[key] for key in keys), strict=True))
        row = np.repeat(np.arange(len(keys)), [len(known[key][0]) for key in keys])
        shape = len(keys), len(self.attack.search.sites.xy_km)
        totals = weight[:, used] @ (RECURS * csr_array((likelihood, (row, site)), shape)).log1p()
        totals.sort_indices()
        return (
            totals[np.arange(len(candidates.site))[:, None], candidates.site].toarray()
            * candidates.valid
        )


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
    held_out: np.ndarray,
    rng: np.random.Generator,
) -> list[Examples]:
    """For each kind of event, some to learn from. Those held out are left, if enough remain."""
    events = training.events
    is_held = np.isin(*(each["from_s"] + 1j * each["xy_km"][:, 0] for each in (events, held_out)))
    if is_held.sum() < len(events) / 2:
        events = events[~is_held]
    return _by_kind(sample_events(events, TRAINING_EVENTS, rng), segmentation, training)


def _by_kind(
    events: np.ndarray, segmentation: Segmentation, labelled: LabelledReports
) -> list[Examples]:
    answered, segments = segment_for(events, segmentation, labelled)
    kind, true_km = events["kind"][answered], events["xy_km"][answered]
    return [(segments[kind == each], true_km[kind == each]) for each in KINDS]
