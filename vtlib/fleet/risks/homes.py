"""Which visits look like visits home, judged from all the reports, whatever their pseudonyms.

A new pseudonym hides nothing here: someone sets out from the same door every morning.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.special import log_expit, softmax

from vtlib.fleet.risks.events import KINDS
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import Net, fit_yes_or_no, stacked
from vtlib.fleet.risks.reports import apart_km
from vtlib.fleet.risks.sampling import DAY_S, HOUR_S
from vtlib.fleet.risks.segments import OPENING, STAY, Segmentation
from vtlib.fleet.risks.sites import Sites, cells_of
from vtlib.fleet.risks.visits import MOST_VISITS, SAME_PLACE_KM, may_be_visits

MOST_SCORED = 200_000  # Visits.
PARTS_OF_DAY = 8
SHIFT_STEPS, BANDWIDTHS_A_WINDOW = 10, 5
CELLS_A_RADIUS = 9


class ByPooling(NamedTuple):
    """A way to estimate a home: from the visits around its likeliest one, under any pseudonym.

    A greater `width` takes in more of its visits, and more of the neighbours'.
    """

    width: float


class HomeScores(NamedTuple):
    """Visits, the pseudonym of each, and the log odds that it was to a home."""

    visits: np.ndarray
    pseudonym: np.ndarray
    odds: np.ndarray
    near_km: float  # How far from its place a visit may seem.

    def around(self, number: int, width: float) -> np.ndarray:
        """One visit, then the most homelike within `width` times `near_km`, where they crowd."""
        at_km, window_km = self.visits["xy_km"][number], width * self.near_km
        near = np.flatnonzero(apart_km(self.visits["xy_km"], at_km) <= window_km)
        xy_km, log_homelike = self.visits["xy_km"][near], log_expit(self.odds[near])
        bandwidth_km = window_km / BANDWIDTHS_A_WINDOW
        for _ in range(SHIFT_STEPS):  # Mean shift.
            weight = softmax(log_homelike - (apart_km(xy_km, at_km) / bandwidth_km) ** 2 / 2)
            at_km = weight @ xy_km
        heaviest = near[np.argsort(-weight, kind="stable")[:MOST_VISITS]]
        return self.visits[np.r_[number, heaviest]]


class HomeClassifier(NamedTuple):
    """It tells a visit home from others, by its hour and by how often anyone pauses there."""

    sites: Sites
    near_km: float
    net: Net

    @classmethod
    def fit(
        cls,
        training: LabelledReports,
        segmentation: Segmentation,
        sites: Sites,
        reach_km: float,
        rng: np.random.Generator,
    ) -> "HomeClassifier | None":
        """None if each of the training vehicles keeps its pseudonym, or none has a home."""
        if len(np.unique(training.vehicle)) == len(training.vehicle):
            return None
        home_km = np.full((len(training.tracks), 2), np.nan)
        for vehicle, xy_km in training.homes_km.items():
            home_km[vehicle] = xy_km
        visits, near_km = _visits(segmentation), max(reach_km, SAME_PLACE_KM)
        from_home_km = apart_km(visits["xy_km"], home_km[training.sender_of(visits["first"])])
        at_home, has_home = from_home_km <= near_km, np.isfinite(from_home_km)
        if not at_home.any():
            return None
        features = _features(segmentation, visits, sites, near_km)
        return cls(sites, near_km, fit_yes_or_no(features[has_home], at_home[has_home], rng))

    def score(self, segmentation: Segmentation) -> HomeScores:
        """Score the visits of every pseudonym."""
        visits, odds = _visits(segmentation), np.empty(0)
        if len(visits):
            odds = self.net(_features(segmentation, visits, self.sites, self.near_km))
        pseudonym = segmentation.reports.pseudonym[visits["first"]]
        return HomeScores(visits, pseudonym, odds, self.near_km)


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
