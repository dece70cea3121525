"""Which halts look like a home, judged from all the reports, whatever their pseudonyms.

A new pseudonym hides nothing here: someone sets out from the same door every morning.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.special import log_expit, softmax

from vtlib.fleet.risks.habits import MOST_HALTS, SAME_PLACE_KM, may_be_visits
from vtlib.fleet.risks.halts import OPENING, STAY, Reading
from vtlib.fleet.risks.known import DAY_S, Known
from vtlib.fleet.risks.net import Net, fit_yes_or_no, stacked
from vtlib.fleet.risks.seen import apart_km
from vtlib.fleet.risks.sites import Sites, cells_of

MOST_VISITS, PARTS_OF_DAY = 200_000, 8


class Homelike(NamedTuple):
    """Visits, the pseudonym of each, and the log odds that it was to a home."""

    visits: np.ndarray
    owner: np.ndarray
    odds: np.ndarray
    near_km: float

    def around(self, number: int, width: float) -> np.ndarray:
        """One visit, then the most homelike within `width` times `near_km`, where they crowd."""
        at_km, window_km = self.visits["xy_km"][number], width * self.near_km
        near = np.flatnonzero(apart_km(self.visits["xy_km"], at_km) <= window_km)
        xy_km, logs = self.visits["xy_km"][near], log_expit(self.odds[near])
        for _ in range(10):  # Mean shift.
            weight = softmax(logs - (5 * apart_km(xy_km, at_km) / window_km) ** 2 / 2)
            at_km = weight @ xy_km
        return self.visits[np.r_[number, near[np.argsort(-weight, kind="stable")[:MOST_HALTS]]]]


class Dwellings(NamedTuple):
    sites: Sites
    near_km: float
    net: Net

    @classmethod
    def fit(
        cls,
        lesson: Known,
        reading: Reading,
        sites: Sites,
        reach_km: float,
        rng: np.random.Generator,
    ) -> "Dwellings | None":
        """None if each of the lesson's vehicles keeps its pseudonym, or none has a home."""
        if len(np.unique(lesson.vehicle)) == len(lesson.vehicle):
            return None
        home_km = np.full((len(lesson.tracks), 2), np.nan)
        for vehicle, xy_km in lesson.homes().items():
            home_km[vehicle] = xy_km
        visits, near_km = _visits(reading), max(reach_km, SAME_PLACE_KM)
        whose = lesson.vehicle[reading.seen.owner[visits["first"]]]
        off_km = apart_km(visits["xy_km"], home_km[whose])
        if not (at_home := off_km <= near_km).any():
            return None
        features, housed = _features(reading, visits, sites, near_km), np.isfinite(off_km)
        return cls(sites, near_km, fit_yes_or_no(features[housed], at_home[housed], rng))

    def read(self, reading: Reading) -> Homelike:
        visits, odds = _visits(reading), np.empty(0)
        if len(visits):
            odds = self.net(_features(reading, visits, self.sites, self.near_km))
        return Homelike(visits, reading.seen.owner[visits["first"]], odds, self.near_km)


def _visits(reading: Reading) -> np.ndarray:
    visits = reading.halts[may_be_visits(reading.halts)]
    return visits[:: len(visits) // MOST_VISITS + 1]


def _features(reading: Reading, visits: np.ndarray, sites: Sites, near_km: float) -> np.ndarray:
    days = len(np.unique(reading.seen.time_s // DAY_S))
    opening, stay = visits["form"] == OPENING, visits["form"] == STAY
    hours, of_day = (visits["to_s"] - visits["from_s"]) / 3600, visits["to_s"] % DAY_S / DAY_S
    alike = (PARTS_OF_DAY * of_day).astype(int) + PARTS_OF_DAY * opening
    values = np.c_[opening, stay, hours, np.eye(2 * PARTS_OF_DAY, dtype=bool)[alike]]
    columns = [opening, stay, visits["sure"], np.log(hours + 0.01)]
    columns += [wave(2 * np.pi * n * of_day) for wave in (np.sin, np.cos) for n in (1, 2)]
    for radius_km in near_km / 2, near_km:
        daily = gathered(visits["xy_km"], values, radius_km) / days
        columns += [*np.log(daily[:, :3].T + 0.1), np.log(daily[np.arange(len(alike)), 3 + alike])]
    return stacked(*columns, *sites.popularity[sites.nearest(visits["xy_km"]), -4:-1].T)


def gathered(xy_km: np.ndarray, values: np.ndarray, radius_km: float) -> np.ndarray:
    """For each point, the sum of the rows of `values` within the radius, give or take a third.

    Points are merged by cell, or a depot's would take time by the square of their number.
    """
    cell = cells_of(xy_km, radius_km / 9)
    tree = KDTree(xy_km[np.unique(cell, return_index=True)[1]])
    pairs = tree.sparse_distance_matrix(tree, radius_km, output_type="ndarray")
    near = csr_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])))
    merged = np.transpose([np.bincount(cell, column) for column in values.T])
    return (near @ merged)[cell]
