"""Which of a driver's places is home, and where exactly that is."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from vtlib.algorithms.ragged import groups
from vtlib.fleet.risks.candidates import Candidates, best_point_km, candidates_of
from vtlib.fleet.risks.events import STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import fit_yes_or_no, log_shares, stacked
from vtlib.fleet.risks.places import PlaceGuesses
from vtlib.fleet.risks.reports import DAY_S, HOUR_S, apart_km
from vtlib.fleet.risks.routine_homes import RoutineHomeAttack, shows_routines
from vtlib.fleet.risks.sites import VISITORS
from vtlib.fleet.risks.visits import Repeats, Visits, hours_of_day, mean_path_features

# So many of a vehicle's visits are asked about: the longest, and others at even steps. Each draws
# on all its repeats, so the cost grows as the record does.
LONGEST, OTHERS = 20, 40
FINALISTS, FINALIST_SITES = 20, 100  # The most homelike of those are placed, among so many sites.
PLACED_VISITS = 3  # For a median.
LEARNED_HOMES, TRIED_HOMES = 250, 60  # The most of history's that teach, and that try the methods.
WELL_PLACED = 0.25  # Of the radius. With a smaller mean miss, routines have nothing to add.
SUPPORT_POWER = 0.2  # Of two equally homelike places, the one with more visits is placed better.
# One false link leads an errand to a stranger's home, while a commute has many links of its own.
LINKED_POWER = 0.5
LEAST_GAIN_KM = 0.003  # In the mean miss, beyond its standard error, to prefer a rival method.
FEW_VISITORS = 3  # Fewer count alike, since history's own homes are among its counts.
HOURS_POWER = 0.3  # A night counts for more than an errand, but not in proportion.


class Method(NamedTuple):
    """A way to find a home. The attacker takes that which does best on history."""

    linked: bool = True  # Whether the visits of linked pseudonyms count.
    rank: str = "learned"  # Home is the most homelike place, or that of most "visits" or "hours".
    estimate: str = "paths"  # It lies by the mean paths, at the likeliest "site", or the "median".


RIVALS: list[dict[str, Any]] = [
    {"linked": False},
    {"rank": "visits"},
    {"rank": "hours"},
    {"estimate": "paths"},
    {"estimate": "site"},
    {"estimate": "median"},
]


class HomeAttack:
    """The attack, fitted on the `guesses` for history's reports in `training`.

    The `tried` vehicles are those whose homes no count of popular places has seen.
    """

    def __init__(
        self,
        guesses: PlaceGuesses,
        training: LabelledReports,
        tried: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        visits, homes_km = guesses.visits, training.homes_km
        self.by_routine: RoutineHomeAttack | None = None  # Set where it does best on history.
        self.sites, self.method = (
            guesses.attack.search.sites,
            Method(rank="visits", estimate="site"),
        )
        asked, owner = _asked(visits, training.vehicle, list(homes_km)[:LEARNED_HOMES])
        repeats = visits.repeats(asked)
        home_km = np.reshape(list(homes_km.values()), (-1, 2))[owner]
        at_home = apart_km(repeats.middle_km, home_km) <= visits.radius_km
        self.net = fit_yes_or_no(self._features(visits, repeats), at_home, rng, owner)
        if not (vehicles := [v for v in homes_km if tried[v]][:TRIED_HOMES]):
            return
        true_km, radius_km = np.array([homes_km[v] for v in vehicles]), guesses.attack.radius_km

        def misses_km(found_km: np.ndarray) -> np.ndarray:
            """All wide misses count alike."""
            return np.fmin(apart_km(found_km, true_km), 2 * radius_km)

        def losses(method: Method) -> np.ndarray:
            return misses_km(self._by_visits(guesses, training.vehicle, vehicles, method))

        has_links = bool(visits.links.chance.nnz)
        self.method = Method(has_links, "learned", "paths" if has_links else "median")
        least = losses(self.method)
        for change in RIVALS:
            if (rival := self.method._replace(**change)) == self.method:
                continue
            gains = least - losses(rival)
            if wins_clearly(gains):
                self.method, least = rival, least - gains

        if least.mean() > radius_km * WELL_PLACED and shows_routines(training):
            by_routine = RoutineHomeAttack(training, guesses.attack.history, radius_km, rng)
            found_km = by_routine.find(training.reports, training.vehicle, vehicles)
            if misses_km(found_km).mean() < least.mean():
                self.by_routine = by_routine

    def find(
        self, guesses: PlaceGuesses, whose: np.ndarray, vehicles: list[int], until_s: float = np.inf
    ) -> np.ndarray:
        """For each vehicle, the surest of the homes that its reports up to a time give, or NaN.

        `whose` each pseudonym is decides which answer is marked, and links no pseudonyms.
        """
        if self.by_routine:
            reports = guesses.visits.reports
            kept = np.flatnonzero(reports.time_s[reports.lasts] <= until_s)
            return self.by_routine.find(reports.only(kept), whose[kept], vehicles)
        if until_s < np.inf:
            guesses = guesses.until(until_s)
        return self._by_visits(guesses, whose, vehicles, self.method)

    def _by_visits(
        self, guesses: PlaceGuesses, whose: np.ndarray, vehicles: list[int], method: Method
    ) -> np.ndarray:
        radius_km, found_km = guesses.attack.radius_km, np.full((len(vehicles), 2), np.nan)
        if not (finalists := self._finalists(guesses, whose, vehicles, method)):
            return found_km
        repeats, homelike, owner, candidates, features = finalists
        scores = guesses.attack.path_net(features).astype(float)
        chances = np.exp(log_shares(scores, candidates.valid))
        home_km = best_point_km(candidates.xy_km, chances, radius_km)
        inside = apart_km(candidates.xy_km, home_km[:, None]) <= radius_km
        well_placed = (chances * inside).sum(axis=1) if method.rank == "learned" else 1
        best = _best_of_each(owner, homelike * well_placed, 1)
        repeats, home_km = repeats.at(best), home_km[best]
        if method.estimate == "site":
            home_km = guesses.likeliest_km(repeats)
        elif method.estimate == "median":
            home_km = _median_km(guesses, repeats)
        found_km[owner[best]] = home_km
        return found_km

    def _finalists(
        self, guesses: PlaceGuesses, whose: np.ndarray, vehicles: list[int], method: Method
    ) -> tuple[Repeats, np.ndarray, np.ndarray, Candidates, np.ndarray] | None:
        """The most homelike places, how much so, whose they are, and their sites with features."""
        visits = guesses.visits if method.linked else guesses.visits.unlinked()
        asked, owner = _asked(visits, whose, vehicles)
        if not len(asked):
            return None
        repeats = visits.repeats(asked)
        homelike = self._homelike(visits, repeats, method.rank)
        best = _best_of_each(owner, homelike, FINALISTS if visits.links.chance.nnz else 3)
        repeats, search = repeats.at(best), guesses.attack.search
        search = search._replace(effort=search.effort._replace(most_sites=FINALIST_SITES))
        middles = repeats.segments.copy()
        middles["xy_km"] = repeats.middle_km
        candidates = candidates_of(guesses.segmentation, middles, STOP, search)
        features = mean_path_features(visits.reports, repeats, candidates, search)
        return repeats, homelike[best], owner[best], candidates, features

    def _homelike(self, visits: Visits, repeats: Repeats, rank: str) -> np.ndarray:
        if rank == "learned":
            pseudonym = visits.reports.pseudonym[repeats.segments["first"]]
            n_linked = 1 + visits.links.chance[pseudonym].sum(axis=1)
            support = repeats.n_visits**SUPPORT_POWER * n_linked**LINKED_POWER
            return expit(self.net(self._features(visits, repeats))) * support
        hours = repeats.total(lambda pauses: _hours(pauses) ** HOURS_POWER)
        return hours if rank == "hours" else repeats.n_visits + 1e-3 * hours

    def _features(self, visits: Visits, repeats: Repeats) -> np.ndarray:
        """How often, how long and at what hours a place is visited, and how busy it is."""
        n_days = np.ptp(visits.pauses["to_s"]) / DAY_S + 1 if len(visits.pauses) else 1
        around = self.sites.log_counts_around[self.sites.nearest(repeats.middle_km)]
        return stacked(
            np.log(repeats.n_visits / n_days),
            np.log(repeats.total(_hours) / n_days),
            *repeats.mean(partial(hours_of_day, visits.reports)).T,
            np.maximum(around[:, VISITORS], np.log(FEW_VISITORS)),
        )


def wins_clearly(gains_km: np.ndarray) -> bool:
    """On few vehicles one of many rivals would win by luck, or by a hair that predicts nothing."""
    standard_error_km = gains_km.std() / np.sqrt(len(gains_km))
    return bool(gains_km.mean() > standard_error_km + LEAST_GAIN_KM)


def _best_of_each(owner: np.ndarray, score: np.ndarray, count: int) -> np.ndarray:
    """The positions of each owner's highest scores."""
    return np.concatenate([own[np.argsort(-score[own])[:count]] for _, own in groups(owner)])


def _hours(pauses: np.ndarray) -> np.ndarray:
    return np.clip((pauses["to_s"] - pauses["from_s"]) / HOUR_S, 0.1, 24)


def _asked(visits: Visits, whose: np.ndarray, vehicles: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Some visits of these vehicles, and for each the position of its vehicle among them."""
    pauses = visits.pauses[np.argsort(visits.pauses["to_s"], kind="stable")]
    by_vehicle = dict(groups(whose[visits.reports.pseudonym[pauses["first"]]]))
    chosen = [np.empty(0, int)]
    for own in (by_vehicle.get(vehicle, chosen[0]) for vehicle in vehicles):
        longest = np.argsort(-_hours(pauses[own]), kind="stable")[:LONGEST]
        steps = np.linspace(0, len(own) - 1, min(OTHERS, len(own))).astype(int)
        chosen.append(own[np.union1d(longest, steps)])
    owner = np.repeat(np.arange(len(vehicles)), [len(own) for own in chosen[1:]])
    return pauses[np.concatenate(chosen)], owner


def _median_km(guesses: PlaceGuesses, repeats: Repeats) -> np.ndarray:
    """The median of the guesses for some of each place's visits."""
    weight = repeats.strongest(PLACED_VISITS - 1)
    others = np.split(repeats.visits[weight.indices], weight.indptr[1:-1])
    chosen = [np.r_[repeats.segments[[row]], own] for row, own in enumerate(others)]
    places_km = guesses.places_km(np.concatenate(chosen), STOP)
    ends = np.cumsum([len(there) for there in chosen])[:-1]
    # Midway between two guesses that disagree is surely wrong, so the first then counts twice.
    guesses_km = [np.resize(own_km, (PLACED_VISITS, 2)) for own_km in np.split(places_km, ends)]
    return np.median(guesses_km, axis=1)
