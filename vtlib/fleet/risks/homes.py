"""Which visits look like visits home, judged from all the reports, whatever their pseudonyms.

A new pseudonym hides nothing here: someone sets out from the same door every morning.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.spatial import KDTree
from scipy.special import expit

from vtlib.fleet.risks.candidates import Candidates, Scored, Search
from vtlib.fleet.risks.events import KINDS, START, STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import Net, fit_yes_or_no, log_shares, stacked
from vtlib.fleet.risks.reports import DAY_S, HOUR_S, apart_km
from vtlib.fleet.risks.segments import OPENING, STAY, Segmentation
from vtlib.fleet.risks.sites import Sites, cells_of
from vtlib.fleet.risks.visits import SAME_PLACE_KM, best_point_km, by_site, may_be_visits

MOST_SCORED = 200_000  # Visits.
PARTS_OF_DAY = 8
MOST_POOLED = 5000  # Of those, the most homelike.
EM_STEPS = 6  # More would fit the visits' shared errors.
LEAST_WEIGHT = 1e-6
UNVISITED = 0.05  # The visits that a site is granted without any.
HOMELIKE_POWER = 3  # To be sure of a home, being at home matters more than being well placed.
CELLS_A_RADIUS = 9


class HomeClassifier(NamedTuple):
    """It tells a visit home from others, by its hour and by how often anyone pauses there."""

    sites: Sites
    near_km: float  # How far from its place a visit may seem.
    net: Net

    @classmethod
    def fit(
        cls,
        training: LabelledReports,
        segmentation: Segmentation,
        search: Search,
        rng: np.random.Generator,
    ) -> "HomeClassifier | None":
        """None if each of the training vehicles keeps its pseudonym, or none has a home."""
        if len(np.unique(training.vehicle)) == len(training.vehicle):
            return None
        home_km = np.full((len(training.tracks), 2), np.nan)
        for vehicle, xy_km in training.homes_km.items():
            home_km[vehicle] = xy_km
        sites, visits = search.sites, _visits(segmentation)
        near_km = max(search.reach_km, SAME_PLACE_KM)
        from_home_km = apart_km(visits["xy_km"], home_km[training.sender_of(visits["first"])])
        at_home, has_home = from_home_km <= near_km, np.isfinite(from_home_km)
        if not at_home.any():
            return None
        features = _features(segmentation, visits, sites, near_km)
        return cls(sites, near_km, fit_yes_or_no(features[has_home], at_home[has_home], rng))

    def score(self, segmentation: Segmentation) -> tuple[np.ndarray, np.ndarray]:
        """The visits of every pseudonym, and the probability that each was to a home."""
        visits = _visits(segmentation)
        if not len(visits):
            return visits, np.empty(0)
        log_odds = self.net(_features(segmentation, visits, self.sites, self.near_km))
        return visits, expit(log_odds.astype(float))


class VisitPool:
    """Everyone's visits, placed together. People return to places, under whatever pseudonym.

    Parameters
    ----------
    visits, homelike
        From `HomeClassifier.score`.
    score
        Given segments and a kind of event: their candidates, with the logs of each one's
        probability and likelihood.
    """

    def __init__(
        self,
        visits: np.ndarray,
        homelike: np.ndarray,
        score: Callable[[np.ndarray, int], Scored],
        n_sites: int,
    ) -> None:
        self.visits, self.homelike, self._score = visits, homelike, score
        self._ranked = np.argsort(-homelike, kind="stable")
        self._pooled, self._parts = self._scored(self._ranked[:MOST_POOLED])
        likelihoods = [by_site(candidates, logs[1], n_sites) for candidates, logs in self._parts]
        likelihood = vstack(likelihoods, format="csr")
        self._visited = mixture_weights(likelihood, np.ones(len(self._pooled)))
        self._lived_in = mixture_weights(likelihood, homelike[self._pooled])

    def _scored(self, numbers: np.ndarray) -> tuple[np.ndarray, list[Scored]]:
        """These visits in a new order, and their scores: first the openings, which are starts."""
        is_opening = self.visits["form"][numbers] == OPENING
        openings, others = numbers[is_opening], numbers[~is_opening]
        parts = [self._score(self.visits[openings], START), self._score(self.visits[others], STOP)]
        return np.r_[openings, others], parts

    def log_prior(self, candidates: Candidates) -> np.ndarray:
        """The log of how often anyone visits each candidate.

        A trip under a new pseudonym starts where some other pseudonym fell silent.
        """
        return np.log(self._visited[candidates.site] + UNVISITED)

    def homes(self, vehicle: np.ndarray, radius_km: float) -> tuple[np.ndarray, ...]:
        """Some visits' numbers, where each was if it was a home, and how sure that is.

        The `vehicle` of each visit only ensures that none is left out for the cost.
        """
        _, each_vehicles_best = np.unique(vehicle[self._ranked], return_index=True)
        left_out, more = self._scored(np.setdiff1d(self._ranked[each_vehicles_best], self._pooled))
        home_km, within_radius = [], []
        for candidates, (log_share, _) in self._parts + more:
            scores = log_share + np.log(self._lived_in[candidates.site])
            chances = np.exp(log_shares(scores, candidates.valid))
            home_km.append(best_point_km(candidates.xy_km, chances, radius_km))
            inside = apart_km(candidates.xy_km, home_km[-1][:, None]) <= radius_km
            within_radius.append((chances * inside).sum(axis=1))
        numbers = np.r_[self._pooled, left_out]
        sureness = self.homelike[numbers] ** HOMELIKE_POWER * np.concatenate(within_radius)
        return numbers, np.concatenate(home_km), sureness


def mixture_weights(likelihood: csr_array, counts: np.ndarray) -> np.ndarray:
    """How many visits were to each site, from their (visits, sites) likelihoods, by EM.

    Each visit alone leaves a blur, or an arc of a circle. The weight gathers where those of many
    visits meet. `counts` says how much each visit counts.
    """
    weights = np.ones(likelihood.shape[1])
    for _ in range(EM_STEPS):
        explained = likelihood @ weights + LEAST_WEIGHT
        weights = weights * (likelihood.T @ (counts / explained)) + LEAST_WEIGHT
    return weights


def _visits(segmentation: Segmentation) -> np.ndarray:
    visits = segmentation.pauses[may_be_visits(segmentation.pauses)]
    return visits[:: len(visits) // MOST_SCORED + 1]


def _features(
    segmentation: Segmentation, visits: np.ndarray, sites: Sites, near_km: float
) -> np.ndarray:
    opening, stay = visits["form"] == OPENING, visits["form"] == STAY
    hours = (visits["to_s"] - visits["from_s"]) / HOUR_S
    time_of_day = visits["to_s"] % DAY_S / DAY_S
    columns = [opening, stay, visits["parked"], np.log(hours + 0.01)]
    columns += [wave(2 * np.pi * n * time_of_day) for wave in (np.sin, np.cos) for n in (1, 2)]

    # How much happens nearby in a day: in all, and of this visit's form at its time of day.
    n_days = len(np.unique(segmentation.reports.time_s // DAY_S))
    group = (PARTS_OF_DAY * time_of_day).astype(int) + PARTS_OF_DAY * opening
    totals, in_group = np.c_[opening, stay, hours], np.eye(2 * PARTS_OF_DAY, dtype=bool)[group]
    for radius_km in near_km / 2, near_km:
        daily = sums_within(visits["xy_km"], np.c_[totals, in_group], radius_km) / n_days
        daily_totals, daily_by_group = np.hsplit(daily, [totals.shape[1]])
        columns += [*np.log(daily_totals.T + 0.1), np.log(daily_by_group[in_group])]
    around = sites.log_counts_around[sites.nearest(visits["xy_km"])]
    return stacked(*columns, *around[:, KINDS].T)


def sums_within(xy_km: np.ndarray, values: np.ndarray, radius_km: float) -> np.ndarray:
    """For each point, the sum of the rows of `values` within the radius, give or take a third.

    Points are merged by cell, or a depot's would take time by the square of their number.
    """
    cell = cells_of(xy_km, radius_km / CELLS_A_RADIUS)
    tree = KDTree(xy_km[np.unique(cell, return_index=True)[1]])
    pairs = tree.sparse_distance_matrix(tree, radius_km, output_type="ndarray")
    near = csr_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])))
    by_cell = np.transpose([np.bincount(cell, column) for column in values.T])
    return (near @ by_cell)[cell]
