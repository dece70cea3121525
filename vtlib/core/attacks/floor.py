"""A floor under a likelihood, for an attacker who assumes another mechanism than the real one."""

import numpy as np
from scipy.sparse import csr_array

from vtlib.algorithms.ragged import owners
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.roads.nearby import apart_km, within
from vtlib.core.traces.trips import Trips

FLOORS = (1e-3, 1e-2, 1e-1)  # Those tried, as shares of the likelihood's peak.
FLOOR_KM = 1.0  # How far from the report it reaches.
TAPER_KM = 0.1  # It falls by a factor of e in each.


def floored(likelihood: Likelihood, reports: Trips, floor: float | np.ndarray) -> Likelihood:
    """Scale each row to a peak of 1, and add its `floor` within `FLOOR_KM` of the report.

    The floor tapers off, so a report that the assumed mechanism never sends still counts as a clue.
    """
    offsets, node, value, row = likelihood[:4]
    n_rows = len(offsets) - 1
    shape = n_rows, reports.roads.n_nodes
    rows = csr_array((value, node, offsets), shape=shape)
    peak = np.maximum(rows.max(axis=1).toarray(), 1e-30)
    rows.data = value / peak[owners(offsets)]

    reported = np.zeros(n_rows, np.int32)
    reported[row] = reports.node
    near_offsets, near = within(reports.roads, reported, FLOOR_KM)
    owner = owners(near_offsets)
    taper = np.exp(-apart_km(reports.roads, near, reported[owner]) / TAPER_KM)
    heights = (np.broadcast_to(floor, n_rows)[owner] * taper).astype(np.float32)
    rows = rows + csr_array((heights, near, near_offsets), shape=shape)
    offsets, node = rows.indptr.astype(np.int64), rows.indices.astype(np.int32)
    return Likelihood(offsets, node, rows.data, row, exact=False)
