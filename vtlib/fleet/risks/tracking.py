"""The tracker's belief about where a vehicle was at a report, if a trip began or ended there."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.compiled import kernel
from vtlib.core.attacks.base import batches
from vtlib.core.beliefs import joined
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.reports import ReportIndex
from vtlib.tracker.smoother import OWN, Smoother

ON_MAP_KM = 1.0
# Of the beam, for a learned model of the noise and for a mechanism's own. On fixes a minute apart
# these err 2% more than the usual one, in much less time.
LEARNED_WIDTH, OWN_WIDTH = 0.1, 0.3
# The tracker follows so long a run of reports. It needs the most to work out a lasting shift.
RUN_S, RUN_REPORTS = 150, (3, 8)
BREAKING_GAPS, BREAKING_RANGE_S = 3, (120, 900)  # So many usual gaps end a run, as they do a trip.
NEGLIGIBLE, BLUR_WIDTHS = 1e-4, 4


class EdgeTracker(NamedTuple):
    """The fitted smoother, run on the first or last reports of a supposed trip."""

    smoother: Smoother
    usual_gap_s: float

    def density(
        self, reports: ReportIndex, at: np.ndarray, inward: int, xy_km: np.ndarray, blur_km: float
    ) -> np.ndarray:
        """The belief at each report of `at`, blurred and read at its row of points.

        `inward` is the way in time that leads into the trip, 1 or -1. Off the map it is 0.
        """
        smoother, roads = self.smoother, self.smoother.history.roads
        found = np.zeros(xy_km.shape[:2])
        on_map = roads.tree.query(reports.xy_km[at])[0] <= ON_MAP_KM
        if not on_map.any():
            return found
        trips = self._trips(reports, at[on_map], inward)
        track = smoother._track or smoother._by_likelihood
        width = OWN_WIDTH if smoother.noise_model.startswith(OWN) else LEARNED_WIDTH
        beliefs = joined([track(batch, width).beliefs for batch in batches(trips)])
        slot = trips.offsets[:-1] if inward > 0 else trips.offsets[1:] - 1
        found[on_map] = _blurred(*beliefs[:3], roads.xy_km, slot, xy_km[on_map], blur_km)
        return found

    def _trips(self, reports: ReportIndex, at: np.ndarray, inward: int) -> Trips:
        """The unbroken run of reports from each of `at`, slot by slot."""
        roads, interval_s = self.smoother.history.roads, self.smoother.history.interval_s
        longest_gap_s = np.clip(BREAKING_GAPS * self.usual_gap_s, *BREAKING_RANGE_S)
        run_s = np.inf if "shifted" in self.smoother.noise_model else RUN_S
        time_s, end = reports.time_s, at
        for _ in range(int(np.clip(run_s / max(self.usual_gap_s, 1), *RUN_REPORTS))):
            further = reports.step(end, inward)
            on_map = roads.tree.query(reports.xy_km[further])[0] <= ON_MAP_KM
            end = np.where(
                on_map & (abs(time_s[further] - time_s[end]) <= longest_gap_s), further, end
            )

        from_s, to_s = np.sort(time_s[[at, end]], axis=0)
        offsets = offsets_of(np.rint((to_s - from_s) / interval_s).astype(int) + 1)
        run, pseudonym = owners(offsets), reports.pseudonym[at]
        slot_s = from_s[run] + interval_s * (np.arange(offsets[-1]) - offsets[run])
        latest = reports.before(pseudonym[run], slot_s + interval_s / 2)
        nodes = np.split(np.zeros(offsets[-1], int), offsets[1:-1])
        trips = Trips.from_nodes(roads, nodes, vehicles=pseudonym, interval_s=interval_s)
        return replace(
            trips.with_positions(reports.xy_km[latest]),
            start_s=from_s,
            sent_mask=time_s[latest] >= slot_s - interval_s / 2,
            tracks=reports.tracks(np.unique(pseudonym)),
        )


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
    for row in range(len(slot)):
        for i in range(offsets[slot[row]], offsets[slot[row] + 1]):
            if probability[i] < NEGLIGIBLE:
                continue
            x, y = nodes_km[node[i], 0], nodes_km[node[i], 1]
            for k in range(xy_km.shape[1]):
                square = ((xy_km[row, k, 0] - x) ** 2 + (xy_km[row, k, 1] - y) ** 2) / blur_km**2
                if square < BLUR_WIDTHS**2:
                    found[row, k] += probability[i] * np.exp(-square / 2)
    return found
