"""Singling out and following: from a few true sightings of a vehicle to its pseudonyms."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import MERGING_CHANCE, Links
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
SIGHTINGS_AT_ONCE = 240
PICKS, LEAST_LINK = 16, 0.2  # So many pseudonyms a sighting are followed, along links this likely.


class Pairs(NamedTuple):
    """Sightings, each with a pseudonym that it may be of."""

    pseudonym: np.ndarray
    time_s: np.ndarray
    xy_km: np.ndarray

    def off_km(self, reports: ReportIndex) -> np.ndarray:
        """From each sighting to the pseudonym's latest report."""
        return apart_km(reports.xy_km[reports.before(self.pseudonym, self.time_s)], self.xy_km)

    def passing_s(self, reports: ReportIndex, most_s: float) -> np.ndarray:
        """The time of the pseudonym's report nearest to each sighting, within `most_s` of it."""
        at = best = reports.before(self.pseudonym, self.time_s - most_s)
        last = reports.before(self.pseudonym, self.time_s + most_s)
        while (at < last).any():
            at = np.minimum(at + 1, last)
            off_km, least_km = (apart_km(reports.xy_km[each], self.xy_km) for each in (at, best))
            best = np.where(off_km < least_km, at, best)
        return reports.time_s[best]


class Evidence(NamedTuple):
    """What one round of sightings says of the pseudonyms that were in use at any of them."""

    pseudonyms: np.ndarray
    log_odds: np.ndarray  # (sightings, pseudonyms). It is NaN where one was not in use.

    def leaders(self, n: int) -> np.ndarray:
        """The pseudonyms with the highest sum of odds over the first `n` sightings."""
        in_use = ~np.isnan(self.log_odds[:n]).all(axis=0)
        totals = np.nansum(self.log_odds[:n, in_use], axis=0)
        return self.pseudonyms[in_use][totals >= totals.max(initial=-np.inf) - TIE]


class SinglingOutAttack:
    """It learns the odds that a sighting and the reports around its time are of one vehicle."""

    def __init__(self, training: LabelledReports, sites: Sites, rng: np.random.Generator) -> None:
        self.sites, self.process_noise = sites, training.process_noise
        # Where times are shifted, a pseudonym is compared where it passes closest to a sighting.
        self.shift_s = float(np.quantile(np.abs(np.r_[training.shift_s, 0]), 0.98))
        self.slack_s = slack_s = SLACK_S + self.shift_s
        self.lasting = len(training.vehicle) < LASTING * len(np.unique(training.vehicle))
        reports, n_vehicles = training.reports, len(training.tracks)
        n_fixes = sum(map(len, training.tracks))
        count = min(-(-TRAINING_SIGHTINGS // n_vehicles), n_fixes // n_vehicles + 1)
        drawn = [training.sightings(vehicle, count, rng) for vehicle in range(n_vehicles)]
        time_s, xy_km = map(np.concatenate, zip(*drawn, strict=True))
        whose = np.repeat(np.arange(n_vehicles), [len(own_s) for own_s, _ in drawn])
        sighting, pseudonym = _concurrent(reports, time_s, slack_s)
        own = whose[sighting] == training.vehicle[pseudonym]
        self.unsent_odds = (len(time_s) + 1) / (len(np.unique(sighting[own])) + 1) - 1
        true = Pairs(pseudonym[own], time_s[sighting[own]], xy_km[sighting[own]])

        # A false pair has a sighting from elsewhere: once at the same time, and once at any other.
        pseudonym, n_true = np.tile(true.pseudonym, NEGATIVES), len(true.pseudonym)
        first_s = reports.time_s[reports.firsts[pseudonym]]
        last_s = reports.time_s[reports.lasts[pseudonym]]
        false_s = rng.uniform(first_s - slack_s, last_s + slack_s)
        false_s[:n_true] = true.time_s
        false_km = xy_km[rng.integers(max(len(xy_km), 1), size=len(pseudonym))]
        false = Pairs(pseudonym, false_s, false_km)

        # Hardly a true pair is further apart than this, so no further pair need be scored.
        self.far_km = 1.2 * np.quantile(np.r_[true.off_km(reports), 0.1], 0.997)
        both = Pairs(*map(np.concatenate, zip(true, false, strict=True)))
        features = self._features(reports, reports.smoothed(self.process_noise), both)
        self.net = fit_yes_or_no(features, np.arange(len(features)) < n_true, rng)

    def weigh(
        self, reports: ReportIndex, time_s: np.ndarray, xy_km: np.ndarray
    ) -> Iterator[Evidence]:
        """The evidence of each round, given the sightings as (rounds, n)."""
        n, smoothed = time_s.shape[1], reports.smoothed(self.process_noise)
        for rounds in np.array_split(np.arange(len(time_s)), time_s.size // SIGHTINGS_AT_ONCE + 1):
            times_s, places_km = time_s[rounds].ravel(), xy_km[rounds].reshape(-1, 2)
            sighting, pseudonym = _concurrent(reports, times_s, self.slack_s)
            pairs = Pairs(pseudonym, times_s[sighting], places_km[sighting])
            odds = self._odds(reports, smoothed, pairs)
            for a, b in pairwise(np.searchsorted(sighting, np.arange(0, len(times_s) + 1, n))):
                names, column = np.unique(pseudonym[a:b], return_inverse=True)
                table = np.full((n, len(names)), np.nan)
                table[sighting[a:b] % n, column] = odds[a:b]
                yield Evidence(names, table)

    def follow(self, evidence: Evidence, n: int, links: Links) -> np.ndarray:
        """The pseudonyms that are likely to be the vehicle's, after `n` sightings.

        The likeliest is claimed in any case, with those that are linked to it.
        """
        if not len(leader := evidence.leaders(n)[:1]):
            return leader
        in_use, totals = ~np.isnan(evidence.log_odds[:n]), np.nansum(evidence.log_odds[:n], axis=0)
        scores = np.where(in_use, totals, -np.inf)
        best = np.argsort(-scores, axis=1)[:, :PICKS]
        picked = evidence.pseudonyms[best].ravel()
        groups = links.groups(np.r_[picked, leader], LEAST_LINK)
        reached = np.unique(groups.indices)
        linked = groups[:, reached].toarray()
        unsent = np.log(in_use.sum(axis=1) * self.unsent_odds + 1)

        def chances(scores: np.ndarray) -> np.ndarray:
            """That each sighting was of the vehicle that sent each of `reached`."""
            own = np.take_along_axis(softmax(np.c_[scores, unsent], axis=1), best, axis=1)
            return np.einsum("sp,spr->sr", own, linked[:-1].reshape(*best.shape, -1))

        # A pick is likelier if the other sightings point to pseudonyms that are linked to it.
        first = chances(scores)[:, reached.searchsorted(picked)].reshape(n, *best.shape)
        support = np.log1p(first * in_use.sum(axis=1)[:, None]) * ~np.eye(n, dtype=bool)[..., None]
        scores[np.arange(n)[:, None], best] += support.sum(axis=0)
        return reached[
            (1 - np.prod(1 - chances(scores), axis=0) > MERGING_CHANCE)
            | (linked[-1] > MERGING_CHANCE)
        ]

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
        if self.shift_s:
            time_s = pairs.passing_s(reports, self.shift_s)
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
        step_km = reports.xy_km[reports.step(before, 1)] - reports.xy_km[reports.step(before, -1)]
        east_km, north_km = (xy_km - reports.xy_km[before]).T
        aside_km = east_km * step_km[:, 1] - north_km * step_km[:, 0]
        # On a busy road, a close match is more easily chance.
        place, places = pd.factorize(xy_km[:, 0] + 1j * xy_km[:, 1])
        site = self.sites.nearest(np.c_[places.real, places.imag])[place]
        return stacked(
            *(log_km(apart_km(xy_km, guess_km)) for guess_km in guesses_km),
            *(np.log(np.abs(gap_s) + 10) for gap_s in (since_s, until_s)),
            log_km(apart_km(path_km[before], path_km[after])),
            log_km(np.abs(aside_km) / (np.hypot(*step_km.T) + 1e-3)),
            np.abs(time_s - pairs.time_s),
            before == after,
            self.sites.log_counts_around[site, TRAFFIC],
        )


def _concurrent(
    reports: ReportIndex, time_s: np.ndarray, slack_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a sighting and a pseudonym that is in use then, in order of sighting."""
    order = np.argsort(time_s)
    first = np.searchsorted(time_s[order], reports.time_s[reports.firsts] - slack_s)
    end = np.searchsorted(time_s[order], reports.time_s[reports.lasts] + slack_s)
    offsets = offsets_of(end - first)
    pseudonym = owners(offsets)
    sighting = order[np.arange(offsets[-1]) - offsets[pseudonym] + first[pseudonym]]
    ranked = np.argsort(sighting, kind="stable")
    return sighting[ranked], pseudonym[ranked]
