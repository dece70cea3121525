"""The tracker's beliefs at any report, for stretches that an attacker has cut from the reports."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of
from vtlib.compiled import kernel
from vtlib.core.attacks.base import batches
from vtlib.core.beliefs import Beliefs, joined
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.reports import ReportIndex
from vtlib.tracker.smoother import OWN, Smoother

ON_MAP_KM = 1.0
# Of a learned tracker's beam. On fixes a minute apart it errs 2% more in a tenth of the time.
BEAM_WIDTH = 0.1
VALIDATION_REPORTS, VALIDATION_BLUR_KM = 500, 0.1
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
    """The fitted smoother, and how the reports are cut into runs for it."""

    smoother: Smoother
    usual_gap_s: float
    most_reports: int = 10**9

    def best(self, training: LabelledReports, wanted: np.ndarray) -> "RunTracker":
        """This or one of short runs, whichever follows the `wanted` reports better."""
        if "shifted" not in self.smoother.noise_model:
            return self
        at = np.flatnonzero(wanted)[:VALIDATION_REPORTS]
        wanted = np.isin(np.arange(len(wanted)), at)
        true_km = training.truth_at(wanted)[0][at, None]

        def belief_in_truth(option: RunTracker) -> float:
            beliefs = option.track(training.reports, wanted)
            return float(beliefs.density(at, true_km, VALIDATION_BLUR_KM).sum())

        return max(self, self._replace(most_reports=PIECE_REPORTS), key=belief_in_truth)

    def track(self, reports: ReportIndex, wanted: np.ndarray) -> ReportBeliefs:
        """Track each unbroken run of the `wanted` reports that is on the map."""
        roads, interval_s = self.smoother.history.roads, self.smoother.history.interval_s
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

        pseudonym = reports.pseudonym[at[opens]]
        nodes = np.split(np.zeros(offsets[-1], int), offsets[1:-1])
        trips = Trips.from_nodes(roads, nodes, vehicles=pseudonym, interval_s=interval_s)
        latest = slot[at].searchsorted(np.arange(trips.n_slots), "right") - 1
        trips = replace(
            trips.with_positions(reports.xy_km[at[latest]]),
            start_s=start_s,
            sent_mask=np.isin(np.arange(trips.n_slots), slot[at]),
            tracks=reports.tracks(np.unique(pseudonym)),
        )
        track, choice = self.smoother._track or self.smoother._by_likelihood, self.smoother._choice
        width = choice.width if choice.name == OWN else BEAM_WIDTH
        beliefs = [track(batch, width).beliefs for batch in batches(trips)]
        return ReportBeliefs(joined(beliefs), slot, roads.xy_km)

    def _opens_a_run(self, reports: ReportIndex, at: np.ndarray) -> np.ndarray:
        """Runs break at a skipped report or a long gap. A long one is cut into equal pieces."""
        longest_gap_s = np.clip(BREAKING_GAPS * self.usual_gap_s, *BREAKING_RANGE_S)
        opens = np.r_[True, (np.diff(at) > 1) | (reports.gap_s[at[:-1]] > longest_gap_s)]
        run = np.cumsum(opens) - 1
        size, place = np.bincount(run)[run], at - at[opens][run]
        n_pieces = -(-size // self.most_reports)
        return opens | (np.diff(place * n_pieces // size, prepend=0) > 0)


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
