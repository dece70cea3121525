"""Continuity: which pseudonym begins where and when another ends."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.events import START
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import fit_choice, log_km, stacked
from vtlib.fleet.risks.reports import ReportIndex, apart_km
from vtlib.fleet.risks.sites import Sites, by_road_km

# Successors are sought three times: so many, and after so many times the usual spread of waits.
SEARCHES = (24, 1), (10, 12), (6, 300)
TRAINING_PSEUDONYMS, PSEUDONYMS_AT_ONCE = 8000, 4000
EDGE_S = 240.0  # The reports this near to an endpoint are averaged.
COAST_S = 120  # A velocity says little of a longer time.
LONGEST_DRIVE_KM = 2.0
ODDS_RANGE = -30, 12  # Of their logs. Surer odds would swamp the sums in `one_to_one`.
PROPAGATION_ROUNDS = 40
LEAST_CHANCE = 0.05  # Less likely successors are forgotten.


class Endpoints(NamedTuple):
    """The first reports of every pseudonym, or the last."""

    time_s: np.ndarray
    reported_km: np.ndarray
    path_km: np.ndarray  # Smoothed.
    velocity: np.ndarray  # In km/s.
    mean_km: np.ndarray  # Of the reports within `EDGE_S`, which places a parked vehicle well.
    scatter_km: np.ndarray
    opposite_km: np.ndarray  # The pseudonym's other endpoint, smoothed.
    lasted_s: np.ndarray  # This and the next two are of the whole pseudonym.
    period_s: np.ndarray  # Its usual time between reports.
    phases: np.ndarray  # (pseudonyms, 2), complex: within a second, and within the crowd's period.

    def at(self, rows: np.ndarray) -> "Endpoints":
        """Those of some pseudonyms."""
        return Endpoints(*(column[rows] for column in self))


def endpoints_of(reports: ReportIndex, process_noise: float) -> tuple[Endpoints, Endpoints]:
    """Every pseudonym's end, and its start."""
    path_km, velocity = reports.smoothed(process_noise)
    time_s, firsts, lasts = reports.time_s, reports.firsts, reports.lasts
    gaps = pd.Series(reports.gap_s).groupby(reports.pseudonym)
    period_s = gaps.quantile(0.5, interpolation="lower").to_numpy()
    turns = time_s[:, None] / [1, max(np.round(np.median(period_s)), 1)] % 1
    phases = np.add.reduceat(np.exp(2j * np.pi * turns), firsts) / (lasts + 1 - firsts)[:, None]
    whole = time_s[lasts] - time_s[firsts], period_s, phases

    def endpoints(at: np.ndarray, opposite: np.ndarray, inward: int) -> Endpoints:
        edge = reports.scatter(*np.sort([at, reports.later(at, inward * EDGE_S)], axis=0))
        own = time_s[at], reports.xy_km[at], path_km[at], velocity[at]
        return Endpoints(*own, *edge, path_km[opposite], *whole)

    return endpoints(lasts, firsts, -1), endpoints(firsts, lasts, 1)


def clock_features(end: Endpoints, start: Endpoints) -> list[np.ndarray]:
    """Whether two pseudonyms keep one logger's period and phase."""
    period_s = np.maximum(end.period_s, 1e-3)
    off_beat_s = (start.time_s - end.time_s + period_s / 2) % period_s - period_s / 2
    phases_apart = np.moveaxis(np.abs(end.phases - start.phases), -1, 0)
    differences = off_beat_s, end.period_s - start.period_s, *phases_apart
    return [np.log(np.abs(each) + 1e-3) for each in differences]


class Continuity:
    """It learns which start of a pseudonym follows an end, and lets ends compete for each start."""

    def __init__(self, training: LabelledReports, history: Trips, rng: np.random.Generator) -> None:
        self.history, self.sites = history, Sites.of(history)
        self.process_noise = training.process_noise
        ends, starts = endpoints_of(training.reports, self.process_noise)
        following = training.successors()
        linked_ends, linked_starts = ends.at(following >= 0), starts.at(following[following >= 0])

        # The usual wait and hop from one pseudonym to the next.
        waits_s = linked_starts.time_s - linked_ends.time_s
        self.wait_s = max(float(np.median(waits_s)), 0)
        self.spread_s = float(np.quantile(np.abs(waits_s - self.wait_s), 0.75)) + 10
        self.longest_wait_s = float(np.quantile(waits_s, 0.98))
        hops_km = apart_km(linked_starts.path_km, linked_ends.path_km)
        self.hop_km = float(np.quantile(hops_km, 0.75)) + 0.02
        self.slack_s = float(np.ptp(training.shift_s))  # A successor can seem this much earlier.

        rows = rng.permutation(len(following))[:TRAINING_PSEUDONYMS]
        options, valid = self._options(ends, starts, rows)
        right = valid & (options == following[rows, None])
        answer = np.where(right.any(axis=1), right.argmax(axis=1), -1)
        features = self._features(ends.at(rows), starts, options)
        self.net = fit_choice(features, valid, answer, rng, training.vehicle[rows])

    def successors(self, ends: Endpoints, starts: Endpoints) -> tuple[csr_array, np.ndarray]:
        """The chance that each start follows each end; and each end's likeliest start, or -1."""
        n = len(ends.time_s)
        options, valid = self._options(ends, starts, np.arange(n))
        odds = np.zeros(options.shape)
        for rows in np.array_split(np.arange(n), -(-n // PSEUDONYMS_AT_ONCE)):
            log_odds = self.net(self._features(ends.at(rows), starts, options[rows]))
            odds[rows] = np.exp(np.clip(log_odds, *ODDS_RANGE)) * valid[rows]
        chance = one_to_one(odds, options)
        likely = np.nonzero(chance > LEAST_CHANCE)
        best = np.where(valid.any(axis=1), options[np.arange(n), chance.argmax(axis=1)], -1)
        return csr_array((chance[likely], (likely[0], options[likely])), shape=(n, n)), best

    def _options(
        self, ends: Endpoints, starts: Endpoints, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The starts near some ends in place and time, and which of them can follow those."""
        found, ends = [], ends.at(rows)
        for count, patience in SEARCHES:
            spread_s = min(self.spread_s * patience, max(self.longest_wait_s, self.spread_s))
            scale = np.array([self.hop_km, self.hop_km, spread_s])
            # The search is centred so as to spend little on starts that came before the end.
            expected_s = ends.time_s + max(self.wait_s, spread_s / 2 * (patience > 1))
            tree = KDTree(np.c_[starts.path_km, starts.time_s] / scale)
            ranks = np.arange(1, min(count, len(starts.time_s)) + 1)
            found.append(tree.query(np.c_[ends.path_km, expected_s] / scale, ranks)[1])
        options = np.sort(np.hstack(found), axis=1)
        distinct = (np.diff(options, axis=1, prepend=-1) > 0) & (options != rows[:, None])
        earliest_s = starts.time_s[rows, None] - self.slack_s
        return options, distinct & (starts.time_s[options] > earliest_s)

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
            np.log(np.abs(wait_s - end.period_s) + 1),
            *clock_features(end, start),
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
