"""The tracker's beliefs at any report, for stretches that an attacker has cut from the reports."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.attacks.inference import Beliefs
from vtlib.attacks.risks.seen import Seen
from vtlib.attacks.smoother import Smoother
from vtlib.compiled import kernel
from vtlib.mechanisms.base import Mechanism
from vtlib.mechanisms.chain import OnFixes
from vtlib.ragged import offsets_of, owners
from vtlib.traces.tracks import nearest_in_time
from vtlib.traces.trips import Trips

ON_MAP_KM = 1.0


class Tracked(NamedTuple):
    beliefs: Beliefs
    slot: np.ndarray  # One a report: its place in the beliefs, or -1.
    nodes_km: np.ndarray

    def density(self, at: np.ndarray, xy_km: np.ndarray, blur_km: float) -> np.ndarray:
        """The belief at each report, blurred and read at its row of points. 0 if it has none."""
        return _blurred(*self.beliefs[:3], self.nodes_km, self.slot[at], xy_km, blur_km)


def tracker_of(public: Mechanism, seed: int | None) -> Smoother:
    """The smoother, fitted to what the mechanism makes of real fixes, which need not be slots."""
    history = public.history
    if not public._on_fixes and not (getattr(public, "_on_points", False) and public._as_built()):
        public = OnFixes([public])._fitted(history, seed, public._run_service)
    return Smoother().fit(history, public, seed=seed)


def track(tracker: Smoother, seen: Seen, wanted: np.ndarray, longest_gap_s: float) -> Tracked:
    """Follow each unbroken run of the `wanted` reports that is on the map."""
    history, at = tracker.history, np.flatnonzero(wanted)
    roads, slot_of = history.roads, np.full(len(seen), -1)
    at = at[roads.tree.query(seen.xy_km[at])[0] <= ON_MAP_KM]
    if not len(at):
        nothing = Beliefs(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), 0)
        return Tracked(nothing, slot_of, roads.xy_km)
    opens = np.r_[True, (np.diff(at) > 1) | (seen.gap_s[at[:-1]] > longest_gap_s)]
    run, start_s = np.cumsum(opens) - 1, seen.time_s[at[opens]]
    step = np.rint((seen.time_s[at] - start_s[run]) / history.interval_s).astype(int)
    offsets = offsets_of(step[np.roll(opens, -1)] + 1)
    slot_of[at] = offsets[run] + step
    exact = offsets[run] + (seen.time_s[at] - start_s[run]) / history.interval_s
    slots = np.arange(offsets[-1])
    nearest = at[nearest_in_time(exact, slots)]
    rows = np.split(seen.rows[at], np.flatnonzero(opens)[1:])
    blank = Trips.from_nodes(
        roads, np.split(0 * slots, offsets[1:-1]), interval_s=history.interval_s
    )
    reports = replace(
        blank.with_positions(seen.xy_km[nearest]),
        start_s=start_s,
        sent_mask=np.isin(slots, slot_of[at]),
        tracks={str(number): own.copy() for number, own in enumerate(rows)},
    )
    assert (owners(offsets)[slot_of[at]] == run).all()
    return Tracked(tracker.beliefs(reports), slot_of, roads.xy_km)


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
