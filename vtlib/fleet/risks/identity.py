"""Singling out: pick a vehicle's pseudonym from the crowd, given a few true sightings of it."""

import numpy as np
import pandas as pd

from vtlib.core.ragged import offsets_of, owners
from vtlib.fleet.risks.known import Known
from vtlib.fleet.risks.net import fit_yes_or_no, log_km, stacked
from vtlib.fleet.risks.seen import Seen, apart_km
from vtlib.fleet.risks.sites import Sites

LESSON_SIGHTINGS = 12_000
SLACK_S = 240.0  # A pseudonym bears on sightings this long before it opens and after it closes.
PRESENCE = 3.0  # Where pseudonyms last, the log odds for one that is there at a sighting's time.
LEAST_ODDS = -8.0  # No single sighting rules a pseudonym out.
PAIRS_AT_ONCE = 200_000


class Spotter:
    """It learns the odds that a sighting and the reports around its time are of one vehicle."""

    def __init__(
        self, lesson: Known, sites: Sites, agility: float, rng: np.random.Generator
    ) -> None:
        self.sites, self.agility = sites, agility
        self.lasting = len(lesson.vehicle) < 1.5 * len(set(lesson.vehicle.tolist()))
        seen, each = lesson.seen, -(-LESSON_SIGHTINGS // len(lesson.tracks))
        each = min(each, sum(map(len, lesson.tracks)) // len(lesson.tracks) + 1)
        drawn = [lesson.sightings(vehicle, each, rng) for vehicle in range(len(lesson.tracks))]
        time_s, xy_km = map(np.concatenate, zip(*drawn, strict=True))
        whose = np.repeat(np.arange(len(drawn)), [len(times) for times, _ in drawn])
        sighting, pseudonym = _bearing(seen, time_s)
        own = whose[sighting] == lesson.vehicle[pseudonym]
        sighting, pseudonym = sighting[own], pseudonym[own]
        # A stranger is a sighting from elsewhere: at the same time, and at any other.
        twice = np.r_[pseudonym, pseudonym]
        opens_s, closes_s = (seen.time_s[at[twice]] for at in (seen.opens, seen.closes))
        other_s = rng.uniform(opens_s - SLACK_S, closes_s + SLACK_S)
        other_s[: len(sighting)] = time_s[sighting]
        other_km = xy_km[rng.integers(max(len(xy_km), 1), size=len(twice))]
        pairs = np.r_[pseudonym, twice], np.r_[time_s[sighting], other_s]
        places_km = np.r_[xy_km[sighting], other_km]
        off_km = apart_km(seen.xy_km[seen.before(*pairs)], places_km)
        self.far_km = 1.2 * np.quantile(np.r_[off_km[: len(sighting)], 0.1], 0.997)
        features = self._features(seen, seen.path(agility), *pairs, places_km)
        self.net = fit_yes_or_no(features, np.arange(len(features)) < len(sighting), rng)

    def picks(self, seen: Seen, time_s: np.ndarray, xy_km: np.ndarray) -> list[list[np.ndarray]]:
        """Given sightings as (rounds, n), each round's best pseudonyms after 1 to n of them.

        Several are returned where they tie, and none where nobody was reporting.
        """
        n, path = time_s.shape[1], seen.path(self.agility)
        rounds_at_once, found = max(PAIRS_AT_ONCE // (n * _most_open(seen)), 1), []
        for first in range(0, len(time_s), rounds_at_once):
            times_s = time_s[first : first + rounds_at_once].ravel()
            places_km = xy_km[first : first + rounds_at_once].reshape(-1, 2)
            sighting, pseudonym = _bearing(seen, times_s)
            pairs = pseudonym, times_s[sighting], places_km[sighting]
            near = apart_km(seen.xy_km[seen.before(*pairs[:2])], pairs[2]) <= self.far_km
            odds = np.full(len(near), LEAST_ODDS)
            odds[near] = self.net(self._features(seen, path, *(each[near] for each in pairs)))
            odds = np.maximum(odds, LEAST_ODDS) + np.log(2) + PRESENCE * self.lasting
            edges = np.searchsorted(sighting, np.arange(0, len(times_s) + 1, n))
            for a, b in zip(edges, edges[1:], strict=False):
                names, column = np.unique(pseudonym[a:b], return_inverse=True)
                table, heard = np.zeros((2, n, len(names)))
                table[sighting[a:b] % n, column], heard[sighting[a:b] % n, column] = odds[a:b], 1
                totals = np.where(heard.cumsum(axis=0) > 0, table.cumsum(axis=0), -np.inf)
                best = totals.max(axis=1, initial=-1e9, keepdims=True)
                found.append([names[tied] for tied in totals >= best - 1e-5])
        return found

    def _features(
        self,
        seen: Seen,
        path: np.ndarray,
        pseudonym: np.ndarray,
        time_s: np.ndarray,
        xy_km: np.ndarray,
    ) -> np.ndarray:
        before = seen.before(pseudonym, time_s)
        after = np.where(time_s < seen.time_s[before], before, seen.step(before, 1))
        since_s, until_s = time_s - seen.time_s[before], seen.time_s[after] - time_s
        share = np.clip(since_s / np.maximum(since_s + until_s, 1e-6), 0, 1)[:, None]
        left_km, right_km = path[before, 0], path[after, 0]
        then_km = left_km + share * (right_km - left_km)
        coasted_km = left_km + path[before, 1] * np.clip(since_s, -90, 90)[:, None]
        reported_km = seen.xy_km[before] + share * (seen.xy_km[after] - seen.xy_km[before])
        # On a busy road, a close match is more easily chance.
        place, places = pd.factorize(xy_km[:, 0] + 1j * xy_km[:, 1])
        traffic = self.sites.popularity[self.sites.nearest(np.c_[places.real, places.imag]), -1]
        points = then_km, coasted_km, reported_km, seen.xy_km[before], seen.xy_km[after]
        return stacked(
            *(log_km(apart_km(xy_km, point_km)) for point_km in points),
            *(np.log(np.abs(gap_s) + 10) for gap_s in (since_s, until_s)),
            log_km(apart_km(left_km, right_km)),
            before == after,
            traffic[place],
        )


def _most_open(seen: Seen) -> int:
    """The most pseudonyms that bear on one moment."""
    opens_s, closes_s = np.sort(seen.time_s[seen.opens]), np.sort(seen.time_s[seen.closes])
    closed = np.searchsorted(closes_s, opens_s - 2 * SLACK_S)
    return int((np.arange(len(opens_s)) + 1 - closed).max(initial=1))


def _bearing(seen: Seen, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a sighting and a pseudonym that is open then, in order of sighting."""
    order = np.argsort(time_s)
    first = np.searchsorted(time_s[order], seen.time_s[seen.opens] - SLACK_S)
    offsets = offsets_of(np.searchsorted(time_s[order], seen.time_s[seen.closes] + SLACK_S) - first)
    pseudonym = owners(offsets)
    sighting = order[np.arange(offsets[-1]) - offsets[pseudonym] + first[pseudonym]]
    ranked = np.argsort(sighting, kind="stable")
    return sighting[ranked], pseudonym[ranked]
