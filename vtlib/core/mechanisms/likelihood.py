"""What a report says about the true location: one sparse row over nodes for each slot."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import grown, offsets_of
from vtlib.compiled import kernel
from vtlib.core.roads.nearby import QUERY_NODES
from vtlib.core.traces.trips import Trips

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # Offsets, nodes and values.
Draw = Callable[[int, np.random.Generator], np.ndarray]
RHO_S = 20.0  # A correlation ρ of noise is given for reports this far apart.
RINGS = 8192  # The distances at which `around` asks for a density. It interpolates between them.
MEMO_ENTRIES = 40_000_000  # Of all the rows that are remembered.
BLUR_KM = 0.03  # How far a vehicle on the ground usually is from its node.


class MoveTerms(NamedTuple):
    """For a report that depends on the previous true node too.

    After move m into node v its likelihood is `keep[m]` times v's value, plus m's own value in the
    slot's row here. Moves are numbered as in `moves_of(history)`.
    """

    keep: np.ndarray
    offsets: np.ndarray
    move: np.ndarray
    value: np.ndarray


class Drifting(NamedTuple):
    """For noise of which a share is `kept` from slot to slot, and the rest is planar Laplace.

    After a move from u to v, a report's likelihood is that of the noise added, which is the slot's
    `step_km` less (v - kept·u). It takes the place of the row, except where a track starts.
    """

    step_km: np.ndarray  # One a slot: the report, less `kept` times the one before.
    xy_km: np.ndarray  # Of the nodes.
    kept: float
    eps_per_km: float
    blur_km: float


class Likelihood(NamedTuple):
    """Slot n's row is `row[n]`: the probability of its report given each true node.

    Nodes left out have none worth counting. An empty row says nothing about the location.
    """

    offsets: np.ndarray
    node: np.ndarray
    value: np.ndarray
    row: np.ndarray
    exact: bool
    moves: MoveTerms | None = None
    drifting: Drifting | None = None

    def at(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """One slot's nodes and values."""
        span = slice(self.offsets[self.row[slot]], self.offsets[self.row[slot] + 1])
        return self.node[span], self.value[span]


class Rule(NamedTuple):
    """How a mechanism's noise, which is a report less the position, depends on the past.

    A built-in mechanism states it in a method `_rule()`, and the smoother need not learn it.
    `fresh` and `renewal` take a count and a generator, and draw that many vectors in km.
    """

    fresh: Draw  # The noise of a first report and, if `rho` is 0, of each that is not a repeat.
    rho: float = 0.0  # The share of the noise that is left after `RHO_S`. At 1 it is a shift.
    renewal: Draw | None = None  # What is added to that share, if `rho` is between 0 and 1.
    # The chance of sending the last report again, by the vehicle's distance in km from that
    # report or, if `from_truth`, from where it was when it first sent it.
    repeat: Callable[[np.ndarray], np.ndarray] | None = None
    from_truth: bool = False


def stack(rows: list[tuple[np.ndarray, np.ndarray]]) -> Rows:
    """Rows of nodes and values, laid end to end."""
    nodes = np.concatenate([np.empty(0, np.int32), *(row[0] for row in rows)], dtype=np.int32)
    values = np.concatenate([np.empty(0, np.float32), *(row[1] for row in rows)], dtype=np.float32)
    return offsets_of([len(row[0]) for row in rows]), nodes, values


def around(
    reports: Trips, radius_km: float, density: Callable[[np.ndarray], np.ndarray], *, exact: bool
) -> Likelihood:
    """For noise that is alike in all directions: its density by distance from each sent report."""
    reach_km, counts = float(radius_km + 5 * BLUR_KM), np.zeros(reports.n_slots, np.int64)
    table = np.array(density(np.arange(RINGS + 2) * reach_km / RINGS), float)
    xy_km = np.array(reports.roads.xy_km), np.array(reports.xy_km[reports.sent], float, order="C")
    counts[reports.sent], node, value = _by_distance(*xy_km, reach_km, table)
    return Likelihood(offsets_of(counts), node, value, np.arange(len(counts)), exact)


@kernel()
def _by_distance(
    nodes_km: np.ndarray, points_km: np.ndarray, reach_km: float, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many nodes each point reaches, those nodes, and the table read at their distances."""
    counts, size = np.zeros(len(points_km), np.int64), 0
    node, value = np.empty(1024, np.int32), np.empty(1024, np.float32)
    near, n_near, centre_x, centre_y = np.empty(len(nodes_km), np.int32), 0, np.inf, np.inf
    for n in range(len(points_km)):
        x, y = points_km[n, 0], points_km[n, 1]
        # Successive points are close, so one look at all the nodes serves several.
        if not (x - centre_x) ** 2 + (y - centre_y) ** 2 <= (reach_km / 2) ** 2:
            centre_x, centre_y, n_near = x, y, 0
            for v in range(len(nodes_km)):
                near[n_near] = v
                n_near += (nodes_km[v, 0] - x) ** 2 + (nodes_km[v, 1] - y) ** 2 < 2.3 * reach_km**2
        node, value = grown(node, size + n_near), grown(value, size + n_near)
        for v in near[:n_near]:
            square = (nodes_km[v, 0] - x) ** 2 + (nodes_km[v, 1] - y) ** 2
            if square <= reach_km**2:
                at = np.sqrt(square) * (RINGS / reach_km)
                ring = int(at)
                node[size] = v
                value[size] = table[ring] + (at - ring) * (table[ring + 1] - table[ring])
                size, counts[n] = size + 1, counts[n] + 1
    return counts, node[:size], value[:size]


class RowMemo:
    """Rows by reported node, computed when first needed and kept while there is room."""

    def __init__(self, compute: Callable[[np.ndarray], Rows], *, exact: bool = True) -> None:
        self._compute, self._exact = compute, exact
        self._rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._entries = 0

    def __call__(self, reported: np.ndarray) -> Likelihood:
        if self._entries > MEMO_ENTRIES:
            self._rows, self._entries = {}, 0
        distinct, row = np.unique(reported, return_inverse=True)
        missing = np.array([y for y in distinct.tolist() if y not in self._rows], np.int32)
        for first in range(0, len(missing), QUERY_NODES):
            some = missing[first : first + QUERY_NODES]
            offsets, nodes, values = self._compute(some)
            values = values.astype(np.float32)
            for i, y in enumerate(some.tolist()):
                span = slice(offsets[i], offsets[i + 1])
                self._rows[y] = nodes[span], values[span]
            self._entries += len(nodes)
        return Likelihood(*stack([self._rows[y] for y in distinct.tolist()]), row, self._exact)
