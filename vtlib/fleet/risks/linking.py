"""Rejoining: name the pseudonym under which each vehicle went on."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.events import START
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import fit_choice, log_km, stacked
from vtlib.fleet.risks.reports import ReportIndex, apart_km
from vtlib.fleet.risks.sites import Sites, by_road_km

# Successors are sought three times: so many, and after so many times the usual spread of waits.
SEARCHES = (24, 1), (10, 12), (6, 300)
TRAINING_PSEUDONYMS, PSEUDONYMS_AT_ONCE = 12_000, 4000
EDGE_S = 240.0  # The reports this near to an endpoint are averaged.
COAST_S = 120  # A velocity says little of a longer time.
LONGEST_DRIVE_KM = 2.0
ODDS_RANGE = -30, 12  # Of their logs. Surer odds would swamp the sums in `one_to_one`.
PROPAGATION_ROUNDS = 40


class Endpoints(NamedTuple):
    """The first reports of every pseudonym, or the last."""

    time_s: np.ndarray
    gap_s: np.ndarray  # Between the outermost report and the next.
    lasted_s: np.ndarray  # The whole pseudonym.
    reported_km: np.ndarray
    path_km: np.ndarray  # Smoothed.
    velocity: np.ndarray  # In km/s.
    mean_km: np.ndarray  # Of the reports within `EDGE_S`, which places a parked vehicle well.
    scatter_km: np.ndarray
    opposite_km: np.ndarray  # The pseudonym's other endpoint, smoothed.

    def at(self, rows: np.ndarray) -> "Endpoints":
        """Those of some pseudonyms."""
        return Endpoints(*(column[rows] for column in self))

    def placed_as(self, rows: np.ndarray) -> "Endpoints":
        """These times, with the positions of other pseudonyms."""
        return self.at(rows)._replace(time_s=self.time_s, gap_s=self.gap_s, lasted_s=self.lasted_s)


class LinkingAttack:
    """It learns which start of a pseudonym follows an end, and lets ends compete for each start."""

    def __init__(
        self,
        training: LabelledReports,
        history: Trips,
        process_noise: float,
        rng: np.random.Generator,
    ) -> None:
        self.history, self.sites, self.process_noise = history, Sites.of(history), process_noise
        ends, starts = self.endpoints(training.reports)
        following = training.successors()
        linked_ends, linked_starts = ends.at(following >= 0), starts.at(following[following >= 0])

        # The usual wait and hop from one pseudonym to the next. A made-up link keeps them defined.
        waits_s = linked_starts.time_s - linked_ends.time_s
        hops_km = apart_km(linked_starts.path_km, linked_ends.path_km)
        self.wait_s = float(np.median(np.r_[np.maximum(waits_s, 0), 60]))
        self.spread_s = float(np.quantile(np.r_[np.abs(waits_s - self.wait_s), 60], 0.75)) + 10
        self.longest_wait_s = float(np.quantile(np.r_[waits_s, 60], 0.98))
        self.hop_km = float(np.quantile(np.r_[hops_km, 0.2], 0.75)) + 0.02

        rows = rng.permutation(len(following))[:TRAINING_PSEUDONYMS]
        options, valid = self._options(ends.at(rows), starts)
        right = valid & (options == following[rows, None])
        answer = np.where(right.any(axis=1), right.argmax(axis=1), -1)
        self.net = fit_choice(self._features(ends.at(rows), starts, options), valid, answer, rng)

    def endpoints(self, reports: ReportIndex) -> tuple[Endpoints, Endpoints]:
        """Every pseudonym's end, and its start."""
        path_km, velocity = reports.smoothed(self.process_noise)
        time_s = reports.time_s

        def endpoints(at: np.ndarray, opposite: np.ndarray, inward: int) -> Endpoints:
            first, last = np.sort([at, reports.later(at, inward * EDGE_S)], axis=0)
            return Endpoints(
                time_s[at],
                np.abs(time_s[reports.step(at, inward)] - time_s[at]),
                time_s[reports.lasts] - time_s[reports.firsts],
                reports.xy_km[at],
                path_km[at],
                velocity[at],
                *reports.scatter(first, last),
                path_km[opposite],
            )

        firsts, lasts = reports.firsts, reports.lasts
        return endpoints(lasts, firsts, -1), endpoints(firsts, lasts, 1)

    def successors(self, ends: Endpoints, starts: Endpoints) -> np.ndarray:
        """Each pseudonym's likeliest successor, or -1 where none starts later."""
        options, valid = self._options(ends, starts)
        odds = np.zeros(options.shape)
        for first in range(0, len(options), PSEUDONYMS_AT_ONCE):
            rows = np.arange(first, min(first + PSEUDONYMS_AT_ONCE, len(options)))
            log_odds = self.net(self._features(ends.at(rows), starts, options[rows]))
            odds[rows] = np.exp(np.clip(log_odds, *ODDS_RANGE)) * valid[rows]
        best = one_to_one(odds, options).argmax(axis=1)
        return np.where(valid.any(axis=1), options[np.arange(len(best)), best], -1)

    def _options(self, ends: Endpoints, starts: Endpoints) -> tuple[np.ndarray, np.ndarray]:
        """The starts near each end in place and time, and which of them can follow it."""
        found = []
        for count, patience in SEARCHES:
            spread_s = min(self.spread_s * patience, max(self.longest_wait_s, self.spread_s))
            scale = np.array([self.hop_km, self.hop_km, spread_s])
            # The search is centred so as to spend little on starts that came before the end.
            expected_s = ends.time_s + max(self.wait_s, spread_s / 2 * (patience > 1))
            tree = KDTree(np.c_[starts.path_km, starts.time_s] / scale)
            ranks = np.arange(1, min(count, len(starts.time_s)) + 1)
            found.append(tree.query(np.c_[ends.path_km, expected_s] / scale, ranks)[1])
        options = np.sort(np.hstack(found), axis=1)
        distinct = np.diff(options, axis=1, prepend=-1) > 0
        own_start_s = (ends.time_s - ends.lasted_s)[:, None]
        return options, distinct & (starts.time_s[options] > own_start_s + 1e-3)

    def _features(self, ends: Endpoints, starts: Endpoints, options: np.ndarray) -> np.ndarray:
        end, start = both = ends.at(np.arange(len(options))[:, None]), starts.at(options)
        wait_s = start.time_s - end.time_s
        hop_km = start.path_km - end.path_km
        length_km = apart_km(end.path_km, start.path_km) + 0.01
        coasted_km = (end.velocity + start.velocity) / 2 * np.clip(wait_s, 0, COAST_S)[..., None]
        end_speed, start_speed = (np.linalg.norm(each.velocity, axis=-1) + 1e-4 for each in both)

        # A start is an option of many ends, and is looked up once.
        used, which = np.unique(options, return_inverse=True)
        used_km, which = starts.path_km[used], which.reshape(options.shape)
        roads, limit_km = self.history.roads, min(3 * self.hop_km + 0.3, LONGEST_DRIVE_KM)
        nodes = roads.snap(ends.path_km), roads.snap(used_km)[which]
        # After a silent stay the wait says little, but a vehicle leaves by the first start near it.
        sooner = (wait_s[:, None] > 0) & (wait_s[:, None] < wait_s[..., None])
        as_near = length_km[:, None] < length_km[..., None] + self.hop_km / 2
        distinct = np.diff(options, axis=1, prepend=-1) > 0
        n_rivals = (sooner & as_near & distinct[:, None]).sum(axis=2)
        return stacked(
            np.log(n_rivals + 0.5),
            log_km(apart_km(end.opposite_km, start.opposite_km)),  # Many a trip is the way back.
            np.arcsinh(wait_s / 10),
            np.arcsinh((wait_s - self.wait_s) / 2),
            *(np.log(np.abs(wait_s - each.gap_s) + 1) for each in both),
            np.log(np.abs(end.gap_s - start.gap_s) + 1),
            *(np.log(each.lasted_s + 10) for each in both),
            log_km(apart_km(end.reported_km, start.reported_km)),
            log_km(length_km),
            log_km(apart_km(end.mean_km, start.mean_km)),
            log_km(apart_km(end.mean_km, start.path_km)),
            log_km(apart_km(hop_km, coasted_km)),
            log_km(by_road_km(self.history, *nodes, limit_km, back=False)),
            *(log_km(each.scatter_km) for each in both),
            *(log_km(60 * speed) for speed in (end_speed, start_speed)),
            # The cosines between the two headings and the hop.
            (end.velocity * start.velocity).sum(axis=-1) / (end_speed * start_speed),
            (end.velocity * hop_km).sum(axis=-1) / (end_speed * length_km),
            (start.velocity * hop_km).sum(axis=-1) / (start_speed * length_km),
            self.sites.log_counts_around[self.sites.nearest(used_km), START][which],
        )


def one_to_one(odds: np.ndarray, options: np.ndarray) -> np.ndarray:
    """Each row's chances for its options, if no two rows may take the same one.

    `odds` are against taking none. This is loopy belief propagation for matchings (Williams and
    Lau 2014), which is exact where rows and options form no cycle.
    """
    free = np.ones(odds.shape)  # How likely the other rows are to leave each option.
    for _ in range(PROPAGATION_ROUNDS):
        bids = odds * free
        claims = odds / (1 + bids.sum(axis=1, keepdims=True) - bids)
        others_claims = np.bincount(options.ravel(), claims.ravel())[options] - claims
        free = 1 / (1 + others_claims)
    bids = odds * free
    return bids / (1 + bids.sum(axis=1, keepdims=True))
