"""Model selection: which tracker errs least on validation vehicles, and how wide its beam is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import owners
from vtlib.core.attacks.base import leading
from vtlib.core.beliefs import Beliefs, beliefs_of, least_distance, middle_km
from vtlib.core.traces.trips import Trips
from vtlib.tracker.map_matching import MatchedSlots, match_slots
from vtlib.tracker.tracker import Tracked

Track = Callable[[Trips, float], Tracked]  # Of the reports, and the beam's width.

FAIR_COVERAGE = 0.85  # A model whose sets hold the truth less often is penalised.
ENOUGH_COVERAGE = 0.87  # Where the beam is left as it is.
MOST_WIDTH = 16
LEAST_GAIN = 0.01  # What widening must add to the coverage.
FIRST_ROUND_SHARE = 0.4
MATCH_GAPS_S = (30.0, 90.0, 200.0, 600.0)
MOST_TRUST = 0.8  # The matcher's node never gets more of a belief, so its neighbours stay possible.


class Answer(NamedTuple):
    beliefs: Beliefs
    places: np.ndarray  # Nodes, or points if vehicles are on the ground between nodes.


@dataclass(frozen=True)
class Choice:
    """A tracker, by the name of its noise model, and how it is used.

    Attributes
    ----------
    name : str
    width : int
        Of the beam, as a multiple of the usual.
    match_gap_s : float or None
        The map matcher places the slots between reports that are at most so far apart.
    match_trust : float
        The share of such a slot's belief that the matcher's node gets.
    """

    name: str
    width: int = 1
    match_gap_s: float | None = None
    match_trust: float = 0.0

    def answer(self, track: Track, reports: Trips, on_ground: bool) -> Answer:
        beliefs, fixes = track(reports, self.width)
        answer = _answer(beliefs, reports, on_ground)
        if self.match_gap_s is None or fixes is None:
            return answer
        return self.with_matched(answer, match_slots(reports, fixes), reports)

    def with_matched(self, answer: Answer, matched: MatchedSlots, reports: Trips) -> Answer:
        """The answer, with the matcher's places where this choice trusts them."""
        trusted = matched.gap_s <= self.match_gap_s
        places = answer.places.copy()
        if places.ndim == 2:
            places[trusted], matched_node = matched.xy_km[trusted], matched.node[trusted]
        else:
            places[trusted] = matched_node = reports.roads.snap(matched.xy_km[trusted])

        offsets, node, probability, restarts = answer.beliefs
        slot = owners(offsets)
        probability = probability * (1 - self.match_trust * trusted[slot])
        beliefs = beliefs_of(
            np.r_[slot, np.flatnonzero(trusted)],
            np.r_[node, matched_node],
            np.r_[probability, np.full(trusted.sum(), self.match_trust)],
            restarts,
        )
        return Answer(beliefs, places)


def _answer(beliefs: Beliefs, reports: Trips, on_ground: bool) -> Answer:
    locate = middle_km if on_ground else least_distance
    return Answer(beliefs, locate(beliefs, reports.roads))


class Score(NamedTuple):
    """How a choice did on some validation trips."""

    choice: Choice
    error_km: float
    coverage: float
    n_slots: int

    @property
    def loss(self) -> float:
        """Of two models that err about as much, the one that knows it does is the better."""
        shortfall = max(FAIR_COVERAGE - self.coverage, 0)
        return (self.error_km + 0.001) * (1 + shortfall / 2)


def choose(trackers: dict[str, Track], truth: Trips, reports: Trips) -> Score:
    """The choice of least error, with a beam as wide as it needs.

    All run a first round on some of the trips. Only the best goes on to the rest.
    """
    n_true, n_reported = leading(truth, reports, FIRST_ROUND_SHARE)

    @cache
    def first_round(choice: Choice) -> list[Score]:
        return _scores(choice, trackers[choice.name], truth[:n_true], reports[:n_reported])

    @cache
    def on_all(choice: Choice) -> Score:
        if n_true == len(truth):
            return _best(first_round(choice))
        rest = _scores(choice, trackers[choice.name], truth[n_true:], reports[n_reported:])
        return _best(map(_pooled, first_round(choice), rest))

    def widened(choice: Choice, held: float) -> Choice:
        if held >= ENOUGH_COVERAGE or choice.width == MOST_WIDTH:
            return choice
        wider = replace(choice, width=4 * choice.width)
        gain = _best(first_round(wider)).coverage - _best(first_round(choice)).coverage
        return widened(wider, held + gain) if gain >= LEAST_GAIN else choice

    winner = min(map(Choice, trackers), key=lambda choice: _best(first_round(choice)).loss)
    winner = widened(winner, _best(first_round(winner)).coverage)
    winner = widened(winner, on_all(winner).coverage)
    return on_all(winner)


def _scores(choice: Choice, track: Track, truth: Trips, reports: Trips) -> list[Score]:
    """The tracker alone, and with the map matcher if the reports are fine enough for that."""

    def score(choice: Choice, answer: Answer) -> Score:
        xy_km = answer.places if answer.places.ndim == 2 else truth.roads.xy_km[answer.places]
        error_km = np.hypot(*(xy_km - truth.xy_km).T).mean()
        held = answer.beliefs.hold(truth.node)
        return Score(choice, float(error_km), float(held.mean()), truth.n_slots)

    beliefs, fixes = track(reports, choice.width)
    answer = _answer(beliefs, reports, truth.placed_km is not None)
    scores = [score(choice, answer)]
    if fixes is not None:
        matched = match_slots(reports, fixes)
        for gap_s in MATCH_GAPS_S:
            right = (matched.node == truth.node)[matched.gap_s <= gap_s]
            trust = MOST_TRUST * right.sum() / (len(right) + 1)
            matching = replace(choice, match_gap_s=gap_s, match_trust=trust)
            scores.append(score(matching, matching.with_matched(answer, matched, reports)))
    return scores


def _pooled(first: Score, second: Score) -> Score:
    measures = [(s.error_km, s.coverage, s.choice.match_trust) for s in (first, second)]
    sizes = [first.n_slots, second.n_slots]
    error_km, held, trust = np.average(measures, axis=0, weights=sizes).tolist()
    return Score(replace(first.choice, match_trust=trust), error_km, held, sum(sizes))


def _best(scores: Iterable[Score]) -> Score:
    return min(scores, key=lambda score: score.loss)
