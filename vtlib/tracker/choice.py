"""Ways to follow reports, and the choice among them on validation vehicles."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from vtlib.core.attacks.base import leading
from vtlib.core.attacks.inference import Beliefs, beliefs_of, least_distance, middle_km
from vtlib.core.mechanisms.inference import coverage
from vtlib.core.ragged import owners
from vtlib.core.traces.trips import Trips
from vtlib.tracker.routes import Routed, routed
from vtlib.tracker.tracker import Tracked

Follow = Callable[[Trips, float], Tracked]  # Of the reports, and the beam's width.
LEVEL, LEAST_GAIN = 0.9, 0.01  # Of credible sets, and what widening must add to their coverage.
ENOUGH = {1: 0.87, 4: 0.83, 16: 0.0}  # By width: the coverage at which the beam is left as it is.
HEAT_SHARE = 0.4
ROUTE_GAPS_S = (30.0, 90.0, 200.0, 600.0)


class Answer(NamedTuple):
    beliefs: Beliefs
    places: np.ndarray  # Nodes, or points if vehicles are on the ground between nodes.


@dataclass(frozen=True)
class Way:
    """A model of the noise, by name, and how it is used."""

    name: str
    width: int = 1
    route_gap_s: float = -1.0  # The map matcher places slots between reports at most so far apart.
    route_trust: float = 0.0  # The share of a belief that its node gets.

    def answer(self, follow: Follow, reports: Trips, on_ground: bool) -> Answer:
        beliefs, seen = follow(reports, self.width)
        answer = _answer(beliefs, reports, on_ground)
        if self.route_gap_s < 0 or seen is None:
            return answer
        return self.along(routed(reports, seen), answer, reports)

    def along(self, route: Routed, answer: Answer, reports: Trips) -> Answer:
        (offsets, node, p, restarts), places = answer.beliefs, answer.places.copy()
        on_route, slot = route.gap_s <= self.route_gap_s, owners(offsets)
        at, p = np.flatnonzero(on_route), p * (1 - self.route_trust * on_route[slot])
        places[at] = route.xy_km[at] if places.ndim == 2 else reports.roads.snap(route.xy_km[at])
        best = route.node[at] if places.ndim == 2 else places[at]
        p = np.r_[p, np.full(len(at), self.route_trust)]
        return Answer(beliefs_of(np.r_[slot, at], np.r_[node, best], p, restarts), places)


def _answer(beliefs: Beliefs, reports: Trips, on_ground: bool) -> Answer:
    return Answer(beliefs, (middle_km if on_ground else least_distance)(beliefs, reports.roads))


class Score(NamedTuple):
    way: Way
    error_km: float
    coverage: float
    n_slots: int

    @property
    def loss(self) -> float:
        """Of two models that err about as much, the one that knows it does is the better."""
        return (self.error_km + 0.001) * (1 + max(0.85 - self.coverage, 0) / 2)


def _scores(way: Way, follow: Follow, truth: Trips, reports: Trips) -> list[Score]:
    """The way as it is, and with the map matcher if the reports are fine enough for that."""

    def score(way: Way, answer: Answer) -> Score:
        xy_km = answer.places if answer.places.ndim == 2 else truth.roads.xy_km[answer.places]
        error_km = np.hypot(*(xy_km - truth.xy_km).T).mean()
        held = coverage(*answer.beliefs[:3], truth.node, LEVEL)
        return Score(way, float(error_km), float(held.mean()), truth.n_slots)

    beliefs, seen = follow(reports, way.width)
    answer = _answer(beliefs, reports, truth.placed_km is not None)
    scores = [score(replace(way, route_gap_s=-1.0), answer)]
    if seen is not None:
        route = routed(reports, seen)
        for gap_s in ROUTE_GAPS_S:
            right = (route.node == truth.node)[route.gap_s <= gap_s]
            trust = 0.8 * right.sum() / (len(right) + 1)
            matched = replace(way, route_gap_s=gap_s, route_trust=trust)
            scores.append(score(matched, matched.along(route, answer, reports)))
    return scores


def _pooled(first: Score, second: Score) -> Score:
    n = first.n_slots + second.n_slots
    pairs = [(s.error_km, s.coverage, s.way.route_trust) for s in (first, second)]
    error_km, held, trust = np.average(pairs, 0, [first.n_slots, second.n_slots]).tolist()
    return Score(replace(first.way, route_trust=trust), error_km, held, n)


def choose(models: dict[str, Follow], truth: Trips, reports: Trips) -> Score:
    """The way of least error, with a beam as wide as it needs.

    All run a heat on some of the trips. Only the best goes on to the rest.
    """
    n, cut = leading(truth, reports, HEAT_SHARE)

    @cache
    def heat(way: Way) -> list[Score]:
        return _scores(way, models[way.name], truth[:n], reports[:cut])

    @cache
    def final(way: Way) -> Score:
        if n == len(truth):
            return _best(heat(way))
        rest = _scores(way, models[way.name], truth[n:], reports[cut:])
        return _best(map(_pooled, heat(way), rest))

    def widened(way: Way, held: float) -> Way:
        if held >= ENOUGH[way.width]:
            return way
        wider = replace(way, width=4 * way.width)
        gain = _best(heat(wider)).coverage - _best(heat(way)).coverage
        return widened(wider, held + gain) if gain >= LEAST_GAIN else way

    way = min(map(Way, models), key=lambda way: _best(heat(way)).loss)
    way = widened(way, _best(heat(way)).coverage)
    return final(widened(way, final(way).coverage))


def _best(scores: Iterable[Score]) -> Score:
    return min(scores, key=lambda score: score.loss)
