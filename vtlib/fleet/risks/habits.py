"""What repeated visits under one pseudonym give away: its habitual places, and its home."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from vtlib.compiled import kernel
from vtlib.core.ragged import groups
from vtlib.fleet.risks.candidates import OWN, Candidates
from vtlib.fleet.risks.halts import OPENING, Reading
from vtlib.fleet.risks.seen import Seen, apart_km

MOST_HALTS = 50  # Of one pseudonym: the longest.
RECURS = 300.0  # How much likelier a habitual site is than one among a halt's candidates at large.
TEMPER = 0.5  # Visits by the same route repeat their errors.
SAME_PLACE_KM = 0.25
# How much a long stay counts; and whether a home is the likeliest site, the middle of the visits to
# it, or the middle of those that the tracker followed. History chooses.
HomeWay = tuple[float, str]
HOME_WAYS = list(product((0.3, 0.0), ("site", "visits", "followed")))


def may_be_visits(halts: np.ndarray) -> np.ndarray:
    return (halts["sure"] > 0.2) | (halts["form"] == OPENING)


def support_of(found: Candidates, log_likelihood: np.ndarray, n_sites: int) -> csr_array:
    """The log odds that each halt gives for each site being a place that recurs."""
    # The reports' own points count for the nearest site, unless that is out of reach.
    row, column = np.nonzero(found.valid & found.valid[:, [OWN]])
    shares = np.exp(log_likelihood[row, column]), (row, found.site[row, column])
    support = csr_array(shares, shape=(len(found.site), n_sites))
    support.data = np.log1p(RECURS * support.data)
    return support


def longest_halts(reading: Reading, pseudonyms: np.ndarray) -> np.ndarray:
    """Of these pseudonyms, the halts that may be visits to some place."""
    halts = reading.halts
    owner = reading.seen.owner[halts["first"]]
    worth = np.isin(owner, pseudonyms) & may_be_visits(halts)
    halts, owner = halts[worth], owner[worth]
    order = np.lexsort((halts["from_s"] - halts["to_s"], owner))
    rank = np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
    return halts[np.sort(order[rank < MOST_HALTS])]


@dataclass(frozen=True, eq=False)
class Habits:
    halts: np.ndarray
    owner: np.ndarray  # Each halt's pseudonym.
    support: csr_array
    totals: csr_array  # By pseudonym.
    report_owner: np.ndarray
    sites_km: np.ndarray

    @classmethod
    def of(
        cls,
        seen: Seen,
        halts: np.ndarray,
        found: Candidates,
        log_likelihood: np.ndarray,
        sites_km: np.ndarray,
    ) -> "Habits":
        support = support_of(found, log_likelihood, len(sites_km))
        owner, number = seen.owner[halts["first"]], np.arange(len(halts))
        whose = csr_array((np.ones(len(halts)), (owner, number)), (len(seen.opens), len(halts)))
        return cls(halts, owner, support, whose @ support, seen.owner, sites_km)

    def pull(self, entries: np.ndarray, found: Candidates) -> np.ndarray:
        """For each candidate, the log of how much the pseudonym's other halts point to it."""
        if not len(entries) or not len(self.halts):
            return np.zeros(found.valid.shape)
        total = _read(self.totals, self.report_owner[entries["first"]], found.site)
        keys, wanted = (4 * e["first"] + e["form"] for e in (self.halts, entries))
        order = np.argsort(keys)
        own = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        total -= _read(self.support, own, found.site) * (keys[own] == wanted)[:, None]
        total = np.where(found.valid, total, 0)
        most = total.max(axis=1, keepdims=True)
        return np.log(0.01 + -np.expm1(-most / 20) * np.exp(TEMPER * (total - most)))

    def homes(
        self,
        pseudonyms: np.ndarray,
        way: HomeWay,
        visits_km: np.ndarray,
        followed: np.ndarray,
        radius_km: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pseudonym's most visited place, and the weight of its visits."""
        (power, middle), lasted_s = way, self.halts["to_s"] - self.halts["from_s"]
        weight = np.clip(lasted_s / 3600, 0.1, 24) ** power
        weight *= 1 + 1e-3 * np.log1p(lasted_s)  # It settles a tie.
        xy_km, sure = np.full((len(pseudonyms), 2), np.nan), np.zeros(len(pseudonyms))
        by_owner = dict(groups(self.owner))
        for i, own in enumerate(map(by_owner.get, pseudonyms.tolist())):
            if own is None:
                continue
            near = apart_km(visits_km[own, None], visits_km[own]) <= SAME_PLACE_KM
            weights = near @ weight[own]
            visits, sure[i] = own[near[np.argmax(weights)]], weights.max()
            if middle == "followed" and followed[visits].any():
                visits = visits[followed[visits]]
            xy_km[i] = np.median(visits_km[visits], axis=0)
            if middle == "site" and len(visits) > 1:
                sites = np.unique(self.support[visits].indices)
                if len(sites):
                    total = _read(self.totals, pseudonyms[[i]], sites[None])
                    chances = softmax(TEMPER * total, axis=1)
                    xy_km[i] = best_point_km(self.sites_km[None, sites], chances, radius_km)[0]
        return xy_km, sure


def _read(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.reshape(matrix[np.repeat(rows, columns.shape[1]), columns.ravel()], columns.shape)


@kernel(fastmath=True)
def best_point_km(xy_km: np.ndarray, chances: np.ndarray, radius_km: float) -> np.ndarray:
    """For each row of weighted points, a point that has most of the weight within the radius.

    It climbs a soft disc from the best of the points, so that near misses count for something.
    """
    found = np.empty((len(xy_km), 2))
    for row in range(len(xy_km)):
        likely = np.flatnonzero(chances[row] >= 2e-3 * chances[row].max())
        x, y, most = 0.0, 0.0, -1.0
        for trial in range(len(likely) + 6):
            tried = trial < len(likely)
            at_x, at_y = (
                (xy_km[row, likely[trial], 0], xy_km[row, likely[trial], 1]) if tried else (x, y)
            )
            total = sum_x = sum_y = 0.0
            for k in likely:
                off = (
                    (xy_km[row, k, 0] - at_x) ** 2 + (xy_km[row, k, 1] - at_y) ** 2
                ) / radius_km**2
                held = 1 / (1 + off * off)
                total += chances[row, k] * (held if tried else held * held)
                sum_x += chances[row, k] * held * held * xy_km[row, k, 0]
                sum_y += chances[row, k] * held * held * xy_km[row, k, 1]
            if not tried:
                x, y = sum_x / total, sum_y / total
            elif total > most:
                x, y, most = at_x, at_y, total
        found[row, 0], found[row, 1] = x, y
    return found
