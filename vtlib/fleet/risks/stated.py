"""What a mechanism's own likelihood says of each place that a vehicle may have stood at.

A median makes little of a bounded range, a tile, or reports that follow their own past.
"""

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.compiled import kernel
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.reports import ReportIndex

MOST_REPORTS = 24  # Of one segment.
LEAD = 2  # Earlier reports, from which a mechanism with memory takes up its state.
DOUBT = 0.02  # A report may have been sent from elsewhere, so none rules a place out.
SEGMENTS_AT_ONCE = 200


def stated_features(
    public: Mechanism, reports: ReportIndex, segments: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Features as (segments, nodes, features). A mechanism that sends points has none.

    They say how far each node falls short of the likeliest: on all of a segment's reports, on its
    first, and on its last taken as the first of a trip.
    """
    if not public.traits.needs_nodes:
        return np.empty((*nodes.shape, 0), np.float32)
    logs = np.zeros((*nodes.shape, 3), np.float32)
    for start in range(0, len(segments), SEGMENTS_AT_ONCE):
        rows = slice(start, start + SEGMENTS_AT_ONCE)
        first, last = segments["first"][rows], segments["last"][rows]
        lead, end = reports.step(first, -LEAD), np.minimum(last + 1, first + MOST_REPORTS)
        each, offsets = _log_likelihoods(public, reports, lead, end, nodes[rows])
        after_lead = offsets[:-1] + first - lead
        so_far = np.cumsum(np.r_[0 * each[:1], each], axis=0)
        logs[rows, :, 0] = so_far[offsets[1:]] - so_far[after_lead]
        logs[rows, :, 1] = each[after_lead]
        logs[rows, :, 2] = _log_likelihoods(public, reports, last, last + 1, nodes[rows])[0]
    return np.log1p(logs.max(axis=1, keepdims=True) - logs)


def _log_likelihoods(
    public: Mechanism, reports: ReportIndex, first: np.ndarray, end: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Runs of reports, each read as a trip: each report's at its run's nodes, and the offsets."""
    roads, offsets = public.roads, offsets_of(end - first)
    run = owners(offsets)
    report = np.arange(offsets[-1]) + (first - offsets[:-1])[run]
    reported = np.split(roads.snap(reports.xy_km[report]), offsets[1:-1])
    trips = Trips.from_nodes(roads, reported, interval_s=public.history.interval_s)
    shares = _shares_of_peak(*public.likelihood(trips)[:4], nodes[run], roads.n_nodes)
    return np.log(shares + DOUBT), offsets


@kernel()
def _shares_of_peak(
    offsets: np.ndarray,
    node: np.ndarray,
    value: np.ndarray,
    row: np.ndarray,
    asked: np.ndarray,
    n_nodes: int,
) -> np.ndarray:
    """Each slot's sparse likelihood at its `asked` nodes, over its greatest value."""
    found, dense = np.zeros(asked.shape), np.zeros(n_nodes)
    for slot in range(len(row)):
        first, end, peak = offsets[row[slot]], offsets[row[slot] + 1], 1e-300
        for i in range(first, end):
            dense[node[i]], peak = value[i], max(peak, value[i])
        for k in range(asked.shape[1]):
            found[slot, k] = dense[asked[slot, k]] / peak
        for i in range(first, end):
            dense[node[i]] = 0.0
    return found
