"""What repeated visits under one pseudonym give away: its usual places, and its home."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from vtlib.algorithms.ragged import groups
from vtlib.compiled import kernel
from vtlib.fleet.risks.candidates import OWN_POINTS, Candidates, Search, both_sides_km
from vtlib.fleet.risks.reports import HOUR_S, ReportIndex, apart_km
from vtlib.fleet.risks.segments import FORMS, OPENING, Segmentation

MOST_VISITS = 50  # Of one pseudonym: the longest.
VISIT_FROM = 0.2  # The probability of parking from which a pause may be a visit.
RECURS = 300.0  # How much likelier a usual site is than one among a visit's candidates at large.
TEMPER = 0.5  # Visits by the same route repeat their errors, so each counts for less.
SURE_SUPPORT = 20  # From about this much support, a site is taken for a usual one.
ELSEWHERE = 0.01  # The weight that is left for a visit to a new place.
SAME_PLACE_KM = 0.25
NEGLIGIBLE, CLIMBING_STEPS = 2e-3, 6


class ByVisits(NamedTuple):
    """A way to estimate a home: the place that one pseudonym visits most.

    A visit counts by its length to the `power`. The `estimate` is the likeliest "site" there, the
    median of the "visits", the median of those that the tracker "followed", or the mean of their
    "reports".
    """

    power: float
    estimate: str


def may_be_visits(pauses: np.ndarray) -> np.ndarray:
    """Which pauses are likely enough to be at some place."""
    return (pauses["parked"] > VISIT_FROM) | (pauses["form"] == OPENING)


def longest_visits(segmentation: Segmentation, pseudonyms: np.ndarray) -> np.ndarray:
    """These pseudonyms' pauses that may be visits, up to `MOST_VISITS` of each."""
    pauses = segmentation.pauses
    pseudonym = segmentation.reports.pseudonym[pauses["first"]]
    wanted = np.isin(pseudonym, pseudonyms) & may_be_visits(pauses)
    pauses, pseudonym = pauses[wanted], pseudonym[wanted]
    order = np.lexsort((pauses["from_s"] - pauses["to_s"], pseudonym))
    rank = np.arange(len(order)) - np.searchsorted(pseudonym[order], pseudonym[order])
    return pauses[np.sort(order[rank < MOST_VISITS])]


def by_site(candidates: Candidates, log_likelihood: np.ndarray, n_sites: int) -> csr_array:
    """The candidates' likelihoods, as (visits, sites)."""
    # The reports' own points count for the nearest site, unless that is out of reach.
    row, column = np.nonzero(candidates.valid & candidates.valid[:, [OWN_POINTS]])
    likelihood, site = np.exp(log_likelihood[row, column]), candidates.site[row, column]
    return csr_array((likelihood, (row, site)), shape=(len(candidates.site), n_sites))


@dataclass(frozen=True, eq=False)
class RepeatVisits:
    """Some pseudonyms' visits, and how strongly they point to each site."""

    reports: ReportIndex
    visits: np.ndarray  # Segments.
    pseudonym: np.ndarray  # (visits,)
    support: csr_array  # (visits, sites): the log odds that each gives for a usual place there.
    totals: csr_array  # (pseudonyms, sites)
    search: Search

    @classmethod
    def of(
        cls,
        reports: ReportIndex,
        visits: np.ndarray,
        candidates: Candidates,
        log_likelihood: np.ndarray,
        search: Search,
    ) -> "RepeatVisits":
        support = by_site(candidates, log_likelihood, len(search.sites.xy_km))
        support.data = np.log1p(RECURS * support.data)
        pseudonym, n = reports.pseudonym[visits["first"]], len(visits)
        whose = csr_array((np.ones(n), (pseudonym, np.arange(n))), (len(reports.firsts), n))
        return cls(reports, visits, pseudonym, support, whose @ support, search)

    def log_prior(self, segments: np.ndarray, candidates: Candidates) -> np.ndarray:
        """For each candidate, the log of how much the pseudonym's other visits point to it."""
        if not len(segments) or not len(self.visits):
            return np.zeros(candidates.valid.shape)
        total = _entries(self.totals, self.reports.pseudonym[segments["first"]], candidates.site)
        # A segment that is itself one of the visits must not count twice.
        keys, wanted = (len(FORMS) * s["first"] + s["form"] for s in (self.visits, segments))
        order = np.argsort(keys)
        itself = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        is_visit = keys[itself] == wanted
        total -= _entries(self.support, itself, candidates.site) * is_visit[:, None]
        total = np.where(candidates.valid, total, 0)
        most = total.max(axis=1, keepdims=True)
        is_usual = -np.expm1(-most / SURE_SUPPORT)
        return np.log(ELSEWHERE + is_usual * np.exp(TEMPER * (total - most)))

    def homes(
        self,
        pseudonyms: np.ndarray,
        method: ByVisits,
        visits_km: np.ndarray,
        followed: np.ndarray,
        radius_km: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pseudonym's most visited place, or NaN, and the weight of its visits there.

        `visits_km` places each visit, and `followed` says which the tracker saw begin or end.
        """
        lasted_s = self.visits["to_s"] - self.visits["from_s"]
        weight = np.clip(lasted_s / HOUR_S, 0.1, 24) ** method.power
        weight *= 1 + 1e-3 * np.log1p(lasted_s)  # It settles a tie.
        home_km, home_weight = np.full((len(pseudonyms), 2), np.nan), np.zeros(len(pseudonyms))
        same_place_km = SAME_PLACE_KM
        if method.estimate == "reports":
            visits_km = both_sides_km(self.reports, self.visits)
            same_place_km = max(self.search.usual_miss_km, SAME_PLACE_KM)
        by_pseudonym = dict(groups(self.pseudonym))
        for i, pseudonym in enumerate(pseudonyms.tolist()):
            if (own := by_pseudonym.get(pseudonym)) is None:
                continue
            same_place = apart_km(visits_km[own, None], visits_km[own]) <= same_place_km
            weights = same_place @ weight[own]
            there = own[same_place[np.argmax(weights)]]
            if method.estimate == "followed" and followed[there].any():
                there = there[followed[there]]
            middle = np.mean if method.estimate == "reports" else np.median
            home_km[i], home_weight[i] = middle(visits_km[there], axis=0), weights.max()
            if method.estimate == "site" and len(there) > 1:
                sites = np.unique(self.support[there].indices)[None]
                if sites.size:
                    chances = softmax(TEMPER * _entries(self.totals, pseudonyms[[i]], sites))
                    home_km[i] = best_point_km(self.search.sites.xy_km[sites], chances, radius_km)[
                        0
                    ]
        return home_km, home_weight


def _entries(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each of `rows`, the matrix's values in its row of `columns`."""
    return np.reshape(matrix[np.repeat(rows, columns.shape[1]), columns.ravel()], columns.shape)


@kernel(fastmath=True)
def best_point_km(xy_km: np.ndarray, chances: np.ndarray, radius_km: float) -> np.ndarray:
    """For each row of weighted points, a point that has most of the weight within the radius.

    It climbs a soft disc from the best of the points, so that near misses count for something.
    """
    found = np.empty((len(xy_km), 2))
    for row in range(len(xy_km)):
        likely = np.flatnonzero(chances[row] >= NEGLIGIBLE * chances[row].max())
        x, y, most = 0.0, 0.0, -1.0
        for start in likely:
            held = 0.0
            for k in likely:
                east = xy_km[row, k, 0] - xy_km[row, start, 0]
                north = xy_km[row, k, 1] - xy_km[row, start, 1]
                held += chances[row, k] * _soft_disc(east, north, radius_km)
            if held > most:
                x, y, most = xy_km[row, start, 0], xy_km[row, start, 1], held
        for _ in range(CLIMBING_STEPS):  # Mean shift.
            total = sum_x = sum_y = 0.0
            for k in likely:
                inside = _soft_disc(xy_km[row, k, 0] - x, xy_km[row, k, 1] - y, radius_km)
                weight = chances[row, k] * inside**2
                total += weight
                sum_x += weight * xy_km[row, k, 0]
                sum_y += weight * xy_km[row, k, 1]
            x, y = sum_x / total, sum_y / total
        found[row, 0], found[row, 1] = x, y
    return found


@kernel(inline="always")
def _soft_disc(east_km: float, north_km: float, radius_km: float) -> float:
    """Near 1 within the radius, a half on it, and near 0 beyond."""
    square = (east_km**2 + north_km**2) / radius_km**2
    return 1 / (1 + square * square)
