"""The tracker's beliefs at any report, for stretches that an attacker has cut from the reports."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.attacks.base import batches
from vtlib.core.attacks.inference import Beliefs, joined
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.ragged import offsets_of
from vtlib.core.traces.reports import Release, Reports
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.known import Effort, Known
from vtlib.fleet.risks.seen import Seen
from vtlib.tracker.seen import Pairs
from vtlib.tracker.tracker import Tracker, fit_trackers, stated_tracker

ON_MAP_KM = 1.0
WIDTH = (
    0.1  # Of the smoother's beam. On fixes a minute apart it errs 2% more in a tenth of the time.
)
PAIRED_SLOTS, TRIAL = 20_000, Effort(driving_s=10_000, stops=0)
PIECE_REPORTS = 8  # A shift may change unseen, so short pieces are tried as well as whole runs.


class Tracked(NamedTuple):
    beliefs: Beliefs
    slot: np.ndarray  # One a report: its place in the beliefs, or -1.
    nodes_km: np.ndarray

    def density(self, at: np.ndarray, xy_km: np.ndarray, blur_km: float) -> np.ndarray:
        """The belief at each report, blurred and read at its row of points. 0 if it has none."""
        return _blurred(*self.beliefs[:3], self.nodes_km, self.slot[at], xy_km, blur_km)


class Follower(NamedTuple):
    """One of the smoother's trackers, and how the reports are cut into trips for it."""

    tracker: Tracker
    longest_gap_s: float
    most_reports: int = 10**9

    def follow(self, seen: Seen, wanted: np.ndarray) -> Tracked:
        """Track each unbroken run of the `wanted` reports that is on the map."""
        history, at = self.tracker.history, np.flatnonzero(wanted)
        roads, interval_s, slot = history.roads, history.interval_s, np.full(len(seen), -1)
        at = at[roads.tree.query(seen.xy_km[at])[0] <= ON_MAP_KM]
        if not len(at):
            nothing = Beliefs(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), 0)
            return Tracked(nothing, slot, roads.xy_km)
        opens = np.r_[True, (np.diff(at) > 1) | (seen.gap_s[at[:-1]] > self.longest_gap_s)]
        run = np.cumsum(opens) - 1
        size, place = np.bincount(run)[run], at - at[opens][run]
        opens |= np.diff(place * -(-size // self.most_reports) // size, prepend=0) > 0
        run, start_s = np.cumsum(opens) - 1, seen.time_s[at[opens]]
        step = np.rint((seen.time_s[at] - start_s[run]) / interval_s).astype(int)
        offsets = offsets_of(step[np.roll(opens, -1)] + 1)
        slot[at], owner = offsets[run] + step, seen.owner[at[opens]]
        # The tracker reads the reports from `tracks`, at their own times. The slots are its clock.
        nodes = np.split(np.zeros(offsets[-1], int), offsets[1:-1])
        trips = Trips.from_nodes(roads, nodes, vehicles=owner, interval_s=interval_s)
        trips = replace(trips, start_s=start_s, tracks=seen.tracks(np.unique(owner)))
        beliefs = joined([self.tracker.track(batch, WIDTH).beliefs for batch in batches(trips)])
        return Tracked(beliefs, slot, roads.xy_km)


def fit_follower(
    public: Mechanism,
    lesson: Known,
    strangers: np.ndarray,
    longest_gap_s: float,
    rng: np.random.Generator,
) -> Follower | None:
    """Of the models that the lesson suggests, the one that best follows its `strangers`."""
    history, seen = public.history, lesson.seen
    first_s = {name: t["time_s"][0] for name, t in zip(lesson.names, lesson.tracks, strict=True)}
    truth = history[np.isin(history.vehicle, lesson.names)]
    truth = truth[truth.start_s >= [first_s[name] for name in truth.vehicle.tolist()]]
    if not len(truth := truth.sample(PAIRED_SLOTS, rng)):
        return None
    tracks = seen.tracks(np.arange(len(lesson.vehicle)))
    key = {str(p): lesson.names[vehicle] for p, vehicle in enumerate(lesson.vehicle)}
    reports = Release(Reports(tracks), key).at_slots(truth)
    if not reports.sent.any():
        return None
    pairs = Pairs(truth, reports)
    if public._as_built() and (rule := getattr(public, "_rule", None)):
        trackers = [stated_tracker(history, rule(), pairs, rng, live=False)]
    else:
        trackers = list(fit_trackers(history, pairs, rng, live=False).values())
    ways = [Follower(tracker, longest_gap_s) for tracker in trackers]
    ways += [way._replace(most_reports=PIECE_REPORTS) for way in ways if way.tracker.shifts]
    if len(ways) == 1:
        return ways[0]
    true_km, driving = lesson.behind(lesson.sample(rng, TRIAL, strangers).watched)

    def fit(way: Follower) -> float:
        at = np.flatnonzero(driving)
        return float(way.follow(seen, driving).density(at, true_km[at, None], 0.1).sum())

    return max(ways, key=fit)


@kernel(fastmath=True)
def _blurred(
    offsets: np.ndarray,
    node: np.ndarray,
    probability: np.ndarray,
    nodes_km: np.ndarray,
    slot: np.ndarray,
    xy_km: np.ndarray,
    blur_km: float,
) -> np.ndarray:
    found = np.zeros(xy_km.shape[:2])
    for row in np.flatnonzero(slot >= 0):
        for i in range(offsets[slot[row]], offsets[slot[row] + 1]):
            if probability[i] < 1e-4:
                continue
            x, y = nodes_km[node[i], 0], nodes_km[node[i], 1]
            for k in range(xy_km.shape[1]):
                square = ((xy_km[row, k, 0] - x) ** 2 + (xy_km[row, k, 1] - y) ** 2) / blur_km**2
                if square < 16:
                    found[row, k] += probability[i] * np.exp(-square / 2)
    return found
