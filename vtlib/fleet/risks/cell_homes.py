"""Homes under `probe` and `departures`, for an attacker who knows their public cells.

Each pseudonym gives clues about places: a piece about the sites that it may have come from, and a
departure about its cell. History says how much likelier each kind of clue makes a home there. The
clues of linked pseudonyms are added up.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from vtlib.algorithms.ragged import groups, owners
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.roads.geo import from_plane_km, to_plane_km
from vtlib.core.traces.stops import stops_of
from vtlib.defences.departures import Departures
from vtlib.defences.probe import Probe
from vtlib.fleet.risks.catchments import N_CLASSES, catchments
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import Links
from vtlib.fleet.risks.reports import DAY_S, HOUR_S, ReportIndex
from vtlib.fleet.risks.sites import cells_of

SITE_KM = 0.15  # Junctions in one square this wide, and in one cell, are tried as one.
PARTS_OF_DAY = 6
CUT_SHORT = 0.75  # Of a piece's length. A shorter one met a hidden cell or a quiet road.
STAYS_H = 2, 10  # An errand is shorter than the first, and a night longer than the second.
N_KINDS = 2 * N_CLASSES * 2 * PARTS_OF_DAY  # Of clue.
ASKED, LEAST_LINK = 12, 0.02  # So many of a vehicle's pseudonyms, each with links this likely.
MOST_TAUGHT, MOST_HEARD = 10_000, 40_000  # Pseudonyms that teach, and that give clues.
MOST_LOG_ODDS = 40.0  # A commute repeats one clue daily, so the sum is scaled down to this.


def release_in(mechanism: Mechanism) -> Probe | Departures | None:
    """The link of a mechanism that has public cells, if there is one."""
    return mechanism._holder if isinstance(mechanism._holder, Probe | Departures) else None


class Clues(NamedTuple):
    """One row for each thing that a pseudonym says about a place."""

    pseudonym: np.ndarray
    place: np.ndarray
    kind: np.ndarray


class CellHomeAttack:
    """The attack, fitted on what a release sent for history's vehicles in `training`.

    Homes are taken to lie at junctions, each as likely as any other.
    """

    def __init__(
        self, release: Probe | Departures, training: LabelledReports, radius_km: float
    ) -> None:
        self.release, self.radius_km = release, radius_km
        cells, self.centre = release.cells, release.roads.centre
        lat, lon = from_plane_km(cells.centre, cells.junctions_km)
        self.junctions_km, self.cell = to_plane_km(self.centre, lat, lon), cells.of(lat, lon)
        key = self.cell
        if isinstance(release, Probe):
            key = key + len(cells) * cells_of(self.junctions_km, SITE_KM)
        _, self.first_junction, self.place = np.unique(key, return_index=True, return_inverse=True)
        self.log_lift = self._learned(training)

    def _learned(self, training: LabelledReports) -> np.ndarray:
        """For each kind of clue: the log of how many homes it points to, over those by chance."""
        home = np.full(len(training.tracks), -1)
        homes_km = np.reshape(list(training.homes_km.values()), (-1, 2))
        home[list(training.homes_km)] = self.place[KDTree(self.junctions_km).query(homes_km)[1]]
        taught = np.flatnonzero(home[training.vehicle] >= 0)[:MOST_TAUGHT]
        share = np.bincount(self.place) / len(self.place)
        hits, by_chance = np.full((2, N_KINDS), 0.5)  # A kind that is seldom seen says nothing.
        for pseudonym, place, kind in self._clues(training.reports, taught):
            hits += np.bincount(kind[home[training.vehicle[pseudonym]] == place], None, N_KINDS)
            by_chance += np.bincount(kind, share[place], N_KINDS)
        return np.log(hits / by_chance, dtype=np.float32)

    def find(
        self,
        reports: ReportIndex,
        links: Links,
        whose: np.ndarray,
        vehicles: list[int],
        until_s: list[float],
    ) -> np.ndarray:
        """Each vehicle's home by the reports up to each time, as (times, vehicles, 2), or NaN.

        Of the homes that are given for a vehicle's pseudonyms, the surest counts. `whose` each
        pseudonym is decides only that, and links none.
        """
        found_km = np.full((len(until_s), len(vehicles), 2), np.nan)
        begun_s = reports.time_s[reports.firsts]
        asked = [_asked(whose, vehicles, begun_s, time_s) for time_s in until_s]
        linked = [links.groups(pseudonyms, LEAST_LINK) for pseudonyms, _ in asked]
        weight = sum(each.sum(axis=0) for each in linked)
        heard = np.argsort(-weight)[: min(np.count_nonzero(weight), MOST_HEARD)]
        shape = len(whose), len(self.first_junction)
        evidence = [
            csr_array((self.log_lift[kind], (pseudonym, place)), shape)
            for pseudonym, place, kind in self._clues(reports, heard)
        ]
        for i, (time_s, (_, owner), group) in enumerate(zip(until_s, asked, linked, strict=True)):
            group = csr_array(group * (begun_s <= time_s), dtype=np.float32)
            for vehicle, own in groups(owner):
                log_odds = np.sum([(group[own] @ each).toarray() for each in evidence], axis=0)
                found_km[i, vehicle] = self._best_km(log_odds[log_odds.max(axis=1).argmax()])
        return found_km

    def told_the_cell_km(self, homes_km: np.ndarray) -> np.ndarray:
        """The guesses of an attacker who is told each home's cell, and nothing else."""
        cell = self.release.cells.of(*from_plane_km(self.centre, homes_km))
        guesses_km = np.empty(homes_km.shape)
        for number, own in groups(cell):
            inside_km = self.junctions_km[self.cell == number]
            guesses_km[own] = densest_km(inside_km, np.ones(len(inside_km)), self.radius_km)
        return guesses_km

    def _best_km(self, log_odds: np.ndarray) -> np.ndarray:
        """The best guess, given each place's log odds."""
        if isinstance(self.release, Departures):  # One cell is home, however narrowly it wins.
            likely = np.flatnonzero(self.place == log_odds.argmax())
            return densest_km(self.junctions_km[likely], np.ones(len(likely)), self.radius_km)
        log_odds = log_odds[self.place] / max(log_odds.max() / MOST_LOG_ODDS, 1)
        likely = np.argsort(-log_odds)[: 2 * self.release.cell_nodes]
        chances = np.exp(log_odds[likely] - log_odds.max())
        return densest_km(self.junctions_km[likely], chances, self.radius_km)

    def _clues(self, reports: ReportIndex, pseudonyms: np.ndarray) -> Iterator[Clues]:
        """Those of some pseudonyms, in a few lots."""
        part_of_day = (reports.time_s % DAY_S * PARTS_OF_DAY // DAY_S).astype(np.int16)
        if isinstance(self.release, Departures):
            rows = np.flatnonzero(np.isin(reports.pseudonym, pseudonyms))
            stayed = np.digitize(np.roll(reports.gap_s, 1)[rows] / HOUR_S, STAYS_H)
            stayed[np.isin(rows, reports.firsts)] = len(STAYS_H) + 1  # Not known.
            cell = self.release.cells.of(*from_plane_km(self.centre, reports.xy_km[rows]))
            yield Clues(reports.pseudonym[rows], cell, stayed * PARTS_OF_DAY + part_of_day[rows])
            return
        roads, first, last = self.release.roads, reports.firsts, reports.lasts
        lasted_s = reports.time_s[last] - reports.time_s[first]
        sort = 2 * part_of_day[first] + (lasted_s < CUT_SHORT * self.release.piece_s)
        homes = roads.snap(self.junctions_km[self.first_junction])
        ends = [roads.snap(reports.xy_km[end[pseudonyms]]) for end in (first, last)]
        for arriving in False, True:
            offsets, piece, fit = catchments(self.release, homes, *ends, arriving=arriving)
            pseudonym = pseudonyms.astype(np.int32)[piece]
            kind = (2 * sort[pseudonym] + arriving) * N_CLASSES + fit
            yield Clues(pseudonym, owners(offsets), kind)


def _asked(
    whose: np.ndarray, vehicles: list[int], begun_s: np.ndarray, until_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Some pseudonyms of each vehicle up to a time, and the position of each one's vehicle."""
    chosen = []
    for vehicle in vehicles:
        own = np.flatnonzero((whose == vehicle) & (begun_s <= until_s))
        chosen.append(own[:ASKED])  # They are numbered in a random order.
    return np.concatenate(chosen), np.repeat(np.arange(len(chosen)), list(map(len, chosen)))


def densest_km(xy_km: np.ndarray, weight: np.ndarray, radius_km: float) -> np.ndarray:
    """Of these points and those halfway between two, the one with most weight within the radius."""
    tree = KDTree(xy_km)
    pairs = tree.query_pairs(2 * radius_km, output_type="ndarray")
    tried_km = np.r_[xy_km, xy_km[pairs].mean(axis=1)]
    near = KDTree(tried_km).sparse_distance_matrix(tree, radius_km, output_type="ndarray")
    return tried_km[np.bincount(near["i"], weight[near["j"]]).argmax()]


def has_unique_pair(release: Probe | Departures, tracks: list[np.ndarray]) -> np.ndarray:
    """Whether no other of these vehicles has the same two cells of longest stay, as home and work.

    It is a fact about the fleet, and no attack. Whoever knows those two places of such a driver
    can tell the driver's departures from all others.
    """
    pairs = np.full((len(tracks), 2), -1)
    for vehicle, stops in enumerate(map(stops_of, tracks)):
        cell = release.cells.of(stops["lat"], stops["lon"])
        stayed_s = np.bincount(cell, stops["end_s"] - stops["start_s"])
        longest = np.argsort(-stayed_s)[: min(np.count_nonzero(stayed_s), 2)]
        pairs[vehicle, : len(longest)] = longest
    _, pair, counts = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
    return counts[pair] == 1
