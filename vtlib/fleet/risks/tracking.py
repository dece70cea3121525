"""The tracker's beliefs at any report, for stretches that an attacker has cut from the reports."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of
from vtlib.compiled import kernel
from vtlib.core.attacks.base import batches
from vtlib.core.attacks.pairs import TrainingPairs
from vtlib.core.beliefs import Beliefs, joined
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.reports import Release, Reports
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.reports import ReportIndex
from vtlib.fleet.risks.sampling import Budget, sample_events
from vtlib.tracker.tracker import Tracker, fit_trackers, stated_tracker

ON_MAP_KM = 1.0
# Of the smoother's beam. On fixes a minute apart it errs 2% more in a tenth of the time.
BEAM_WIDTH = 0.1
TRAINING_SLOTS = 20_000
VALIDATION, VALIDATION_BLUR_KM = Budget(driving_s=10_000, stops=0), 0.1
PIECE_REPORTS = 8  # A shift may change unseen, so short pieces are tried as well as whole runs.
BREAKING_GAPS, BREAKING_RANGE_S = 3, (120, 900)  # So many usual gaps end a run, as they do a trip.
NEGLIGIBLE, BLUR_WIDTHS = 1e-4, 4


class ReportBeliefs(NamedTuple):
    """Where the tracker believes that the vehicle was at each report."""

    beliefs: Beliefs
    slot: np.ndarray  # (reports,): each one's place in the beliefs, or -1.
    nodes_km: np.ndarray

    def density(self, at: np.ndarray, xy_km: np.ndarray, blur_km: float) -> np.ndarray:
        """The belief at each report, blurred and read at its row of points. 0 if it has none."""
        return _blurred(*self.beliefs[:3], self.nodes_km, self.slot[at], xy_km, blur_km)


class RunTracker(NamedTuple):
    """One of the smoother's trackers, and how the reports are cut into runs for it."""

    tracker: Tracker
    longest_gap_s: float
    most_reports: int = 10**9

    def track(self, reports: ReportIndex, wanted: np.ndarray) -> ReportBeliefs:
        """Track each unbroken run of the `wanted` reports that is on the map."""
        roads, interval_s = self.tracker.history.roads, self.tracker.history.interval_s
        at, slot = np.flatnonzero(wanted), np.full(len(reports), -1)
        at = at[roads.tree.query(reports.xy_km[at])[0] <= ON_MAP_KM]
        if not len(at):
            nothing = Beliefs(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), 0)
            return ReportBeliefs(nothing, slot, roads.xy_km)
        opens = self._opens_a_run(reports, at)
        run, start_s = np.cumsum(opens) - 1, reports.time_s[at[opens]]
        step = np.rint((reports.time_s[at] - start_s[run]) / interval_s).astype(int)
        offsets = offsets_of(step[np.roll(opens, -1)] + 1)
        slot[at] = offsets[run] + step

        # The tracker reads the reports from `tracks`, at their own times. The slots are its clock.
        pseudonym = reports.pseudonym[at[opens]]
        nodes = np.split(np.zeros(offsets[-1], int), offsets[1:-1])
        trips = Trips.from_nodes(roads, nodes, vehicles=pseudonym, interval_s=interval_s)
        trips = replace(trips, start_s=start_s, tracks=reports.tracks(np.unique(pseudonym)))
        beliefs = [self.tracker.track(batch, BEAM_WIDTH).beliefs for batch in batches(trips)]
        return ReportBeliefs(joined(beliefs), slot, roads.xy_km)

    def _opens_a_run(self, reports: ReportIndex, at: np.ndarray) -> np.ndarray:
        """Runs break at a skipped report or a long gap. A long one is cut into equal pieces."""
        opens = np.r_[True, (np.diff(at) > 1) | (reports.gap_s[at[:-1]] > self.longest_gap_s)]
        run = np.cumsum(opens) - 1
        size, place = np.bincount(run)[run], at - at[opens][run]
        n_pieces = -(-size // self.most_reports)
        return opens | (np.diff(place * n_pieces // size, prepend=0) > 0)


def fit_run_tracker(
    public: Mechanism,
    training: LabelledReports,
    validation: np.ndarray,
    usual_gap_s: float,
    rng: np.random.Generator,
) -> RunTracker | None:
    """Of the trackers that fit `training`, the one that best follows its `validation` vehicles."""
    if (pairs := _training_pairs(public.history, training, rng)) is None:
        return None
    if public._as_built() and (rule := getattr(public, "_rule", None)):
        trackers = [stated_tracker(public.history, rule(), pairs, rng, live=False)]
    else:
        trackers = list(fit_trackers(public.history, pairs, rng, live=False).values())
    longest_gap_s = float(np.clip(BREAKING_GAPS * usual_gap_s, *BREAKING_RANGE_S))
    options = [RunTracker(tracker, longest_gap_s) for tracker in trackers]
    options += [RunTracker(t, longest_gap_s, PIECE_REPORTS) for t in trackers if t.shifts]
    if len(options) == 1:
        return options[0]
    sample = sample_events(training, VALIDATION, rng, among=validation)
    true_km, driving = training.truth_at(sample.watched)
    at = np.flatnonzero(driving)

    def belief_in_truth(option: RunTracker) -> float:
        beliefs = option.track(training.reports, driving)
        return float(beliefs.density(at, true_km[at, None], VALIDATION_BLUR_KM).sum())

    return max(options, key=belief_in_truth)


def _training_pairs(
    history: Trips, training: LabelledReports, rng: np.random.Generator
) -> TrainingPairs | None:
    """Some of the training vehicles' matched trips beside their reports, if they sent any."""
    first_s = {n: t["time_s"][0] for n, t in zip(training.names, training.tracks, strict=True)}
    truth = history[np.isin(history.vehicle, training.names)]
    truth = truth[truth.start_s >= [first_s[name] for name in truth.vehicle.tolist()]]
    if not len(truth := truth.sample(TRAINING_SLOTS, rng)):
        return None
    tracks = training.reports.tracks(np.arange(len(training.vehicle)))
    key = {str(p): training.names[vehicle] for p, vehicle in enumerate(training.vehicle)}
    reports = Release(Reports(tracks), key).at_slots(truth)
    return TrainingPairs(truth, reports) if reports.sent.any() else None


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
            if probability[i] < NEGLIGIBLE:
                continue
            x, y = nodes_km[node[i], 0], nodes_km[node[i], 1]
            for k in range(xy_km.shape[1]):
                square = ((xy_km[row, k, 0] - x) ** 2 + (xy_km[row, k, 1] - y) ** 2) / blur_km**2
                if square < BLUR_WIDTHS**2:
                    found[row, k] += probability[i] * np.exp(-square / 2)
    return found
