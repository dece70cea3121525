"""What a mechanism's own likelihood says of each place that a vehicle may have stood at.

A median makes little of a bounded range, a tile, or reports that follow their own past.
"""

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.stream import on_nodes
from vtlib.core.ragged import offsets_of, owners
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.seen import Seen

MOST_REPORTS = 24  # Of one entry.
LEAD = 2  # Earlier reports, from which a mechanism with memory takes up its state.
DOUBT = 0.02  # A report may have been sent from elsewhere, so none rules a place out.
ENTRIES_AT_ONCE = 200


def stated_evidence(
    public: Mechanism, seen: Seen, entries: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Features as (entries, nodes, features). A mechanism that sends points has none.

    They say how far each node falls short of the likeliest: on all of an entry's reports, on its
    first, and on its last taken as the first of a trip.
    """
    if not on_nodes(public):
        return np.empty((*nodes.shape, 0), np.float32)
    logs = np.zeros((*nodes.shape, 3), np.float32)
    for start in range(0, len(entries), ENTRIES_AT_ONCE):
        rows = slice(start, start + ENTRIES_AT_ONCE)
        first, last = entries["first"][rows], entries["last"][rows]
        lead, end = seen.step(first, -LEAD), np.minimum(last + 1, first + MOST_REPORTS)
        each, offsets = _logs(public, seen, lead, end, nodes[rows])
        own = offsets[:-1] + first - lead
        so_far = np.cumsum(np.r_[0 * each[:1], each], axis=0)
        logs[rows, :, 0] = so_far[offsets[1:]] - so_far[own]
        logs[rows, :, 1] = each[own]
        logs[rows, :, 2] = _logs(public, seen, last, last + 1, nodes[rows])[0]
    return np.log1p(logs.max(axis=1, keepdims=True) - logs)


def _logs(
    public: Mechanism, seen: Seen, first: np.ndarray, end: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Runs of reports, each read as a trip: each report's log likelihood at its run's nodes."""
    roads, offsets = public.roads, offsets_of(end - first)
    run = owners(offsets)
    reported = roads.snap(seen.xy_km[np.arange(offsets[-1]) + (first - offsets[:-1])[run]])
    trips = Trips.from_nodes(
        roads, np.split(reported, offsets[1:-1]), interval_s=public.history.interval_s
    )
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
