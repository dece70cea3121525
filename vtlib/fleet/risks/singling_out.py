"""Singling out: pick a vehicle's pseudonym from the crowd, given a few true sightings of it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import fit_yes_or_no, log_km, stacked
from vtlib.fleet.risks.reports import ReportIndex, apart_km
from vtlib.fleet.risks.sites import TRAFFIC, Sites

TRAINING_SIGHTINGS = 12_000
NEGATIVES = 2  # False pairs for each true one.
SLACK_S = 240.0  # A pseudonym bears on sightings this long before its first report, or after.
COAST_S = 90  # A velocity says little of a longer time.
LASTING = 1.5  # Pseudonyms last if a vehicle has fewer than this on average.
PRESENCE = 3.0  # Where they last, the log odds for one that is there at a sighting's time.
LEAST_ODDS = -8.0  # No single sighting rules a pseudonym out.
TIE = 1e-5
PAIRS_AT_ONCE = 200_000


class Pairs(NamedTuple):
    """Sightings, each with a pseudonym that it may be of."""

    pseudonym: np.ndarray
    time_s: np.ndarray
    xy_km: np.ndarray

    def off_km(self, reports: ReportIndex) -> np.ndarray:
        """From each sighting to the pseudonym's latest report."""
        return apart_km(reports.xy_km[reports.before(self.pseudonym, self.time_s)], self.xy_km)


class SinglingOutAttack:
    """It learns the odds that a sighting and the reports around its time are of one vehicle."""

    def __init__(self, training: LabelledReports, sites: Sites, rng: np.random.Generator) -> None:
        self.sites, self.process_noise = sites, training.process_noise
        self.lasting = len(training.vehicle) < LASTING * len(np.unique(training.vehicle))
        reports, n_vehicles = training.reports, len(training.tracks)
        n_fixes = sum(map(len, training.tracks))
        count = min(-(-TRAINING_SIGHTINGS // n_vehicles), n_fixes // n_vehicles + 1)
        drawn = [training.sightings(vehicle, count, rng) for vehicle in range(n_vehicles)]
        time_s, xy_km = map(np.concatenate, zip(*drawn, strict=True))
        whose = np.repeat(np.arange(n_vehicles), [len(own_s) for own_s, _ in drawn])
        sighting, pseudonym = _concurrent(reports, time_s)
        own = whose[sighting] == training.vehicle[pseudonym]
        true = Pairs(pseudonym[own], time_s[sighting[own]], xy_km[sighting[own]])

        # A false pair has a sighting from elsewhere: once at the same time, and once at any other.
        pseudonym, n_true = np.tile(true.pseudonym, NEGATIVES), len(true.pseudonym)
        first_s = reports.time_s[reports.firsts[pseudonym]]
        last_s = reports.time_s[reports.lasts[pseudonym]]
        false_s = rng.uniform(first_s - SLACK_S, last_s + SLACK_S)
        false_s[:n_true] = true.time_s
        false_km = xy_km[rng.integers(max(len(xy_km), 1), size=len(pseudonym))]
        false = Pairs(pseudonym, false_s, false_km)

        # Hardly a true pair is further apart than this, so no further pair need be scored.
        self.far_km = 1.2 * np.quantile(np.r_[true.off_km(reports), 0.1], 0.997)
        both = Pairs(*map(np.concatenate, zip(true, false, strict=True)))
        features = self._features(reports, reports.smoothed(self.process_noise), both)
        self.net = fit_yes_or_no(features, np.arange(len(features)) < n_true, rng)

    def picks(
        self, reports: ReportIndex, time_s: np.ndarray, xy_km: np.ndarray
    ) -> list[list[np.ndarray]]:
        """Given sightings as (rounds, n), each round's best pseudonyms after 1 to n of them.

        Several are returned where they tie, and none where nobody was reporting.
        """
        n, smoothed = time_s.shape[1], reports.smoothed(self.process_noise)
        rounds_at_once, found = max(PAIRS_AT_ONCE // (n * _most_concurrent(reports)), 1), []
        for first in range(0, len(time_s), rounds_at_once):
            rounds = slice(first, first + rounds_at_once)
            times_s, places_km = time_s[rounds].ravel(), xy_km[rounds].reshape(-1, 2)
            sighting, pseudonym = _concurrent(reports, times_s)
            odds = self._odds(
                reports, smoothed, Pairs(pseudonym, times_s[sighting], places_km[sighting])
            )
            for a, b in pairwise(np.searchsorted(sighting, np.arange(0, len(times_s) + 1, n))):
                found.append(_leaders(sighting[a:b] % n, pseudonym[a:b], odds[a:b], n))
        return found

    def _odds(
        self, reports: ReportIndex, smoothed: tuple[np.ndarray, np.ndarray], pairs: Pairs
    ) -> np.ndarray:
        """The log odds that each pair adds for its pseudonym, against one that is not reporting."""
        near = pairs.off_km(reports) <= self.far_km
        features = self._features(reports, smoothed, Pairs(*(column[near] for column in pairs)))
        odds = np.full(len(near), LEAST_ODDS)
        odds[near] = np.maximum(self.net(features), LEAST_ODDS)
        return odds + np.log(NEGATIVES) + PRESENCE * self.lasting

    def _features(
        self, reports: ReportIndex, smoothed: tuple[np.ndarray, np.ndarray], pairs: Pairs
    ) -> np.ndarray:
        (path_km, velocity), (pseudonym, time_s, xy_km) = smoothed, pairs
        before = reports.before(pseudonym, time_s)
        after = np.where(time_s < reports.time_s[before], before, reports.step(before, 1))
        since_s, until_s = time_s - reports.time_s[before], reports.time_s[after] - time_s
        share = np.clip(since_s / np.maximum(since_s + until_s, 1e-6), 0, 1)[:, None]
        guesses_km = (
            path_km[before] + share * (path_km[after] - path_km[before]),
            path_km[before] + velocity[before] * np.clip(since_s, -COAST_S, COAST_S)[:, None],
            reports.xy_km[before] + share * (reports.xy_km[after] - reports.xy_km[before]),
            reports.xy_km[before],
            reports.xy_km[after],
        )
        # On a busy road, a close match is more easily chance.
        place, places = pd.factorize(xy_km[:, 0] + 1j * xy_km[:, 1])
        site = self.sites.nearest(np.c_[places.real, places.imag])[place]
        return stacked(
            *(log_km(apart_km(xy_km, guess_km)) for guess_km in guesses_km),
            *(np.log(np.abs(gap_s) + 10) for gap_s in (since_s, until_s)),
            log_km(apart_km(path_km[before], path_km[after])),
            before == after,
            self.sites.log_counts_around[site, TRAFFIC],
        )


def _leaders(
    sighting: np.ndarray, pseudonym: np.ndarray, odds: np.ndarray, n: int
) -> list[np.ndarray]:
    """After each of `n` sightings, the pseudonyms with the highest sum of odds so far."""
    names, column = np.unique(pseudonym, return_inverse=True)
    table, present = np.zeros((2, n, len(names)))
    table[sighting, column], present[sighting, column] = odds, 1
    totals = np.where(present.cumsum(axis=0) > 0, table.cumsum(axis=0), -np.inf)
    best = totals.max(axis=1, initial=-1e9, keepdims=True)
    return [names[tied] for tied in totals >= best - TIE]


def _most_concurrent(reports: ReportIndex) -> int:
    """The most pseudonyms that bear on one moment."""
    first_s = np.sort(reports.time_s[reports.firsts])
    last_s = np.sort(reports.time_s[reports.lasts])
    n_over = np.searchsorted(last_s, first_s - 2 * SLACK_S)
    return int((np.arange(len(first_s)) + 1 - n_over).max(initial=1))


def _concurrent(reports: ReportIndex, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a sighting and a pseudonym that is in use then, in order of sighting."""
    order = np.argsort(time_s)
    first = np.searchsorted(time_s[order], reports.time_s[reports.firsts] - SLACK_S)
    end = np.searchsorted(time_s[order], reports.time_s[reports.lasts] + SLACK_S)
    offsets = offsets_of(end - first)
    pseudonym = owners(offsets)
    sighting = order[np.arange(offsets[-1]) - offsets[pseudonym] + first[pseudonym]]
    ranked = np.argsort(sighting, kind="stable")
    return sighting[ranked], pseudonym[ranked]
