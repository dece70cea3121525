"""Repeat visits: people return to places, and each visit's error is its own.

A visit repeats a segment if it is near, and under the same pseudonym or a linked one.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from vtlib.algorithms.ragged import owners
from vtlib.fleet.risks.candidates import Candidates, Search
from vtlib.fleet.risks.linking import Links
from vtlib.fleet.risks.net import log_km, stacked
from vtlib.fleet.risks.reports import DAY_S, ReportIndex, apart_km
from vtlib.fleet.risks.segments import OPENING, Segmentation
from vtlib.fleet.risks.sites import MERGED

VISIT_FROM = 0.2  # The probability of parking from which a pause may be a visit.
LEAST_LINK = 0.15
SAME_PLACE_KM, SHIFTS = 0.25, 2  # The least radius of a place, and the steps of its mean shift.
# It reaches somewhat beyond the usual miss, but not so far that a short trip's ends would merge.
SAME_PLACE_MISSES, OTHER_PLACE_KM = 1.4, 1.0
PATH_STEPS = 0, 1, 2, 4, 8, 30  # The reports that outline the way to a place, or from it.


class Repeats(NamedTuple):
    """Some segments, and the other visits to the place of each."""

    segments: np.ndarray
    visits: np.ndarray  # Segments too.
    weight: csr_array  # (segments, visits)

    def at(self, rows: np.ndarray) -> "Repeats":
        return Repeats(self.segments[rows], self.visits, self.weight[rows])

    def total(self, values_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Each segment's own values, plus the weighted values of its repeats."""
        used = np.unique(self.weight.indices)
        return values_of(self.segments) + self.weight[:, used] @ values_of(self.visits[used])

    def mean(self, values_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """As `total`, but the mean. The values are rows."""
        return self.total(values_of) / self.n_visits[:, None]

    @property
    def n_visits(self) -> np.ndarray:
        """How many visits each place has had."""
        return 1 + self.weight.sum(axis=1)

    @property
    def middle_km(self) -> np.ndarray:
        return self.mean(lambda segments: segments["xy_km"])

    def strongest(self, count: int) -> csr_array:
        """The weights of only so many repeats of each segment: the surest, and then the longest."""
        weight, row = self.weight.copy(), owners(self.weight.indptr)
        lasted_s = (self.visits["to_s"] - self.visits["from_s"])[weight.indices]
        order = np.lexsort((-lasted_s, -weight.data, row))
        weight.data[order[np.arange(len(row)) - weight.indptr[row] >= count]] = 0
        weight.eliminate_zeros()
        return weight


class Visits(NamedTuple):
    """All the pauses that may be visits, and the links between their pseudonyms."""

    reports: ReportIndex
    pauses: np.ndarray
    links: Links
    radius_km: float  # Of a place, as the reports show it.

    @classmethod
    def of(cls, segmentation: Segmentation, links: Links, search: Search) -> "Visits":
        pauses = segmentation.pauses
        pauses = pauses[(pauses["parked"] > VISIT_FROM) | (pauses["form"] == OPENING)]
        radius_km = max(SAME_PLACE_MISSES * search.usual_miss_km, SAME_PLACE_KM)
        return cls(
            segmentation.reports,
            pauses,
            links,
            min(radius_km, max(search.usual_miss_km, OTHER_PLACE_KM)),
        )

    def unlinked(self) -> "Visits":
        """As they seem to an attacker who takes each pseudonym alone."""
        return self._replace(links=Links.none(len(self.reports.firsts)))

    def repeats(self, segments: np.ndarray) -> Repeats:
        """The other visits to each segment's place, weighted by how surely they are linked."""
        pauses, pseudonym, n = self.pauses, self.reports.pseudonym, len(self.pauses)
        entries = np.ones(n), (pseudonym[pauses["first"]], np.arange(n))
        whose = csr_array(entries, shape=(len(self.reports.firsts), n))
        # Squared, since a look-alike's visits pull an estimate the same way each time.
        linked = self.links.groups(pseudonym[segments["first"]], LEAST_LINK).power(2) @ whose
        row, visit = owners(linked.indptr), linked.indices
        is_other = pauses["first"][visit] != segments["first"][row]
        repeats = Repeats(segments, pauses, linked.copy())
        visit_km, middle_km = pauses["xy_km"][visit], segments["xy_km"]
        for _ in range(SHIFTS):
            is_near = apart_km(visit_km, middle_km[row]) <= self.radius_km
            repeats.weight.data = linked.data * (is_other & is_near)
            middle_km = repeats.middle_km
        repeats.weight.eliminate_zeros()
        return repeats


def ways_of(reports: ReportIndex, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which segments show the vehicle leaving, and which show it arriving."""
    return segments["to_s"] == reports.time_s[segments["last"]], segments["form"] != OPENING


def hours_of_day(reports: ReportIndex, segments: np.ndarray) -> np.ndarray:
    """Columns: whether each segment shows a departure and an arrival, and the hour of each."""
    shown = np.transpose(ways_of(reports, segments))
    turns = 2 * np.pi * np.c_[segments["to_s"], segments["from_s"]] / DAY_S
    return np.c_[shown, shown * np.cos(turns), shown * np.sin(turns)]


def mean_path_features(
    reports: ReportIndex, repeats: Repeats, candidates: Candidates, search: Search
) -> np.ndarray:
    """How each candidate lies to the mean way from a place, the mean way to it, and the stays.

    Noise hides where one trip heads. The mean of many shows it, and so where they all come from.
    """

    def paths_of(segments: np.ndarray) -> np.ndarray:
        """As (segments, the three, points, 3): each point times a weight, and that weight."""
        steps = np.array(PATH_STEPS)
        first, last = segments["first"][:, None], segments["last"][:, None]
        ways_km = reports.xy_km[[reports.step(last, steps), reports.step(first, -steps)]]
        stay_km = np.broadcast_to(segments["xy_km"][:, None], ways_km[0].shape)
        points = np.insert(np.stack([*ways_km, stay_km], axis=1), 2, 1, axis=3)
        weights = np.c_[*ways_of(reports, segments), np.sqrt(last + 1 - first)]
        return (points * weights[..., None, None]).reshape(len(segments), 9 * len(steps))

    totals = repeats.total(paths_of).reshape(-1, 3, len(PATH_STEPS), 3)
    leaving, arriving, staying = np.moveaxis(totals, 1, 0)
    either = leaving + arriving + 1e-3 * staying
    xy_km, site, sites = candidates.xy_km, candidates.site, search.sites
    columns = [log_km(apart_km(xy_km, sites.xy_km[site])), sites.popularity[site, MERGED]]
    columns += list(repeats.mean(partial(hours_of_day, reports)).T[..., None])
    # A way that no visit shows is taken for the other.
    for total in staying, either, leaving + 1e-3 * either, arriving + 1e-3 * either:
        path_km = (total[..., :2] / total[..., 2:])[:, None]
        edge_km, *further_km = np.moveaxis(apart_km(xy_km[:, :, None], path_km), 2, 0)
        columns += [np.log(total[:, :1, 2] + 0.1), edge_km, log_km(edge_km)]
        if total is not staying:
            columns += [km - edge_km for km in further_km]
            columns.append(apart_km(path_km[:, :, 0], path_km[:, :, 2]))
    return stacked(*columns)
