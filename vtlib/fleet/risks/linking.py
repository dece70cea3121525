"""Rejoining: name the pseudonym under which each vehicle went on."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.known import Known
from vtlib.fleet.risks.net import fit_choice, log_km, stacked
from vtlib.fleet.risks.seen import Seen, apart_km
from vtlib.fleet.risks.sites import Sites, by_road_km

NEIGHBOURS = 24, 10, 6  # Candidates within the usual silence and distance, and over longer waits.
PATIENCE = 1, 12, 300
LESSON_PIECES, PIECES_AT_ONCE, ROUNDS = 12_000, 4000, 40
EDGE_S = 240.0


class Tips(NamedTuple):
    """The first reports of every pseudonym, or the last."""

    time_s: np.ndarray
    gap_s: np.ndarray  # Between the outermost report and the next.
    lasted_s: np.ndarray
    reported_km: np.ndarray
    path_km: np.ndarray
    velocity: np.ndarray
    mean_km: np.ndarray  # Of the reports within `EDGE_S`, which places a parked vehicle well.
    scatter_km: np.ndarray

    @classmethod
    def of(cls, seen: Seen, path: np.ndarray, *, last: bool) -> "Tips":
        at, inward = (seen.closes, -1) if last else (seen.opens, 1)
        a, b = np.sort([at, seen.later(at, inward * EDGE_S)], axis=0)
        sums = np.r_[np.zeros((1, 3)), np.cumsum(np.c_[seen.xy_km, (seen.xy_km**2).sum(1)], 0)]
        mean = (sums[b + 1] - sums[a]) / (b + 1 - a)[:, None]
        return cls(
            seen.time_s[at],
            np.abs(seen.time_s[seen.step(at, inward)] - seen.time_s[at]),
            seen.time_s[seen.closes] - seen.time_s[seen.opens],
            seen.xy_km[at],
            path[at, 0],
            path[at, 1],
            mean[:, :2],
            np.sqrt(np.maximum(mean[:, 2] - (mean[:, :2] ** 2).sum(axis=1), 0)),
        )

    def at(self, rows: np.ndarray) -> "Tips":
        return Tips(*(column[rows] for column in self))

    def placed_as(self, rows: np.ndarray) -> "Tips":
        """These times, with the positions of other pseudonyms."""
        return Tips(*self[:3], *self.at(rows)[3:])


class Linker:
    """It learns which opening follows a closing, and lets closings compete for each opening."""

    def __init__(
        self, lesson: Known, history: Trips, agility: float, rng: np.random.Generator
    ) -> None:
        self.history, self.sites, self.agility = history, Sites.of(history), agility
        tails, heads = self.tips(lesson.seen)
        following = lesson.successors()
        linked = following >= 0
        waits_s = heads.time_s[following[linked]] - tails.time_s[linked]
        hops_km = apart_km(heads.path_km[following[linked]], tails.path_km[linked])
        self.wait_s = float(np.median(np.r_[np.maximum(waits_s, 0), 60]))
        self.spread_s = float(np.quantile(np.r_[np.abs(waits_s - self.wait_s), 60], 0.75)) + 10
        self.hop_km = float(np.quantile(np.r_[hops_km, 0.2], 0.75)) + 0.02
        rows = rng.permutation(len(following))[:LESSON_PIECES]
        options, valid = self._options(tails.at(rows), heads)
        right = valid & (options == following[rows, None])
        answer = np.where(right.any(axis=1), right.argmax(axis=1), -1)
        self.net = fit_choice(self._features(tails.at(rows), heads, options), valid, answer, rng)

    def tips(self, seen: Seen) -> tuple[Tips, Tips]:
        path = seen.path(self.agility)
        return Tips.of(seen, path, last=True), Tips.of(seen, path, last=False)

    def successors(self, tails: Tips, heads: Tips) -> np.ndarray:
        """Each pseudonym's likeliest successor, or -1 where none opens later."""
        options, valid = self._options(tails, heads)
        odds = np.zeros(options.shape)
        for first in range(0, len(options), PIECES_AT_ONCE):
            rows = np.arange(first, min(first + PIECES_AT_ONCE, len(options)))
            scores = self.net(self._features(tails.at(rows), heads, options[rows]))
            odds[rows] = np.exp(np.clip(scores, -30, 12)) * valid[rows]
        best = one_to_one(odds, options).argmax(axis=1)
        return np.where(valid.any(axis=1), options[np.arange(len(best)), best], -1)

    def _options(self, tails: Tips, heads: Tips) -> tuple[np.ndarray, np.ndarray]:
        found = []
        for count, patience in zip(NEIGHBOURS, PATIENCE, strict=True):
            scale = np.array([self.hop_km, self.hop_km, self.spread_s * patience])
            ahead_s = self.wait_s + self.spread_s * (patience - 1)
            tree = KDTree(np.c_[heads.path_km, heads.time_s] / scale)
            ranks = np.arange(1, min(count, len(heads.time_s)) + 1)
            found.append(tree.query(np.c_[tails.path_km, tails.time_s + ahead_s] / scale, ranks)[1])
        options = np.sort(np.hstack(found), axis=1)
        opened_s = (tails.time_s - tails.lasted_s)[:, None]
        fresh = np.diff(options, axis=1, prepend=-1) > 0
        return options, fresh & (heads.time_s[options] > opened_s + 1e-3)

    def _features(self, tails: Tips, heads: Tips, options: np.ndarray) -> np.ndarray:
        a, b = tails.at(np.arange(len(options))[:, None]), heads.at(options)
        wait_s, roads = b.time_s - a.time_s, self.history.roads
        coasted_km = (a.velocity + b.velocity) / 2 * np.clip(wait_s, 0, 120)[..., None]
        hop_km = b.path_km - a.path_km
        named, which = np.unique(options, return_inverse=True)
        opened_km, which = heads.path_km[named], which.reshape(options.shape)
        nodes = roads.snap(tails.path_km), roads.snap(opened_km)[which]
        drive_km = by_road_km(self.history, *nodes, min(3 * self.hop_km + 0.3, 2.0), back=False)
        speeds = [np.hypot(*np.moveaxis(tip.velocity, -1, 0)) + 1e-4 for tip in (a, b)]
        length_km = apart_km(a.path_km, b.path_km) + 0.01
        starts = self.sites.popularity[self.sites.nearest(opened_km), -4][which]
        return stacked(
            np.arcsinh(wait_s / 10),
            np.arcsinh((wait_s - self.wait_s) / 2),
            *(np.log(np.abs(wait_s - tip.gap_s) + 1) for tip in (a, b)),
            np.log(np.abs(a.gap_s - b.gap_s) + 1),
            *(np.log(tip.lasted_s + 10) for tip in (a, b)),
            log_km(apart_km(a.reported_km, b.reported_km)),
            log_km(length_km),
            log_km(apart_km(a.mean_km, b.mean_km)),
            log_km(apart_km(a.mean_km, b.path_km)),
            log_km(apart_km(hop_km, coasted_km)),
            log_km(drive_km),
            *(log_km(tip.scatter_km) for tip in (a, b)),
            *(log_km(60 * speed) for speed in speeds),
            (a.velocity * b.velocity).sum(axis=-1) / (speeds[0] * speeds[1]),
            (a.velocity * hop_km).sum(axis=-1) / (speeds[0] * length_km),
            (b.velocity * hop_km).sum(axis=-1) / (speeds[1] * length_km),
            starts,
        )


def one_to_one(odds: np.ndarray, options: np.ndarray) -> np.ndarray:
    """Each row's chances for its options, if no two rows may take the same one.

    `odds` are against taking none. This is loopy belief propagation for matchings (Williams and
    Lau 2014), which is exact where rows and options form no cycle.
    """
    free = np.ones(odds.shape)
    for _ in range(ROUNDS):
        bids = odds * free
        claims = odds / (1 + bids.sum(axis=1, keepdims=True) - bids)
        free = 1 / (1 + np.bincount(options.ravel(), claims.ravel())[options] - claims)
    return odds * free / (1 + (odds * free).sum(axis=1, keepdims=True))
