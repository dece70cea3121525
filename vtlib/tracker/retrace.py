"""The lattice's backward pass. It retraces the arcs that the forward pass listed and judged."""

from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.inference.beam import INNER
from vtlib.core.models.mobility import MarkovChain
from vtlib.tracker.arcs import MASS, RESTART_ROW, Scratch

MOST_WEIGHT = 1e30  # So that it fits single precision.


class Trace(NamedTuple):
    """The arcs that led to one slot's kept states, and the rows that they left. See `Scratch`."""

    row: np.ndarray  # By arc.
    state: np.ndarray  # By arc: the position among the kept states.
    weight: np.ndarray  # By arc, in the scale of the slot's alpha.
    sources: np.ndarray
    by_geometry: np.ndarray
    motion_row: np.ndarray
    n_rows: int


@kernel(**INNER, fastmath=True)
def trace_of(
    scratch: Scratch,
    listed: tuple[int, int, int],
    alpha: np.ndarray,
    scale: float,
    least_share: float,
) -> Trace:
    """What the backward pass needs of a slot that was just pruned.

    An arc's share of its state's mass is also its share of that state's posterior. So those under
    `least_share` can be left out, whatever the later reports say.
    """
    n_arcs, sources_end, rows_end = listed
    rows, states = np.empty(n_arcs, np.int32), np.empty(n_arcs, np.int32)
    weights, count, per_scale = np.empty(n_arcs, np.float32), 0, 1 / scale
    for i in range(n_arcs):
        row, state = scratch.arcs[i]["row"], scratch.fate[np.uint64(scratch.arc_place[i])]
        weight = scratch.arc_weight[i] * per_scale
        rows[count], states[count], weights[count] = row, state, min(weight, MOST_WEIGHT)
        count += (state >= 0) & (scratch.rows[MASS, row] * weight >= least_share * alpha[state])
    return Trace(
        rows[:count].copy(),
        states[:count].copy(),
        weights[:count].copy(),
        scratch.sources[:sources_end].copy(),
        scratch.by_geometry[:sources_end].copy(),
        scratch.motion_row[:sources_end].copy(),
        rows_end,
    )


@kernel(**INNER, fastmath=True)
def look_back(
    chain: MarkovChain,
    scratch: Scratch,
    trace: Trace,
    later_beta: np.ndarray,
    states: np.ndarray,
    jump: float,
) -> np.ndarray:
    """From a slot's beta, that of the `states` of the slot before, scaled to a peak of 1."""
    n_motions, sources, place = len(chain.standing), trace.sources, scratch.place
    row_beta = np.zeros(trace.n_rows)
    for i in range(len(trace.row)):
        row_beta[trace.row[i]] += trace.weight[i] * later_beta[trace.state[i]]
    for row in range(1, len(sources)):
        source = sources[row]
        place[source] = row
        if trace.by_geometry[row]:
            momentum, ahead = chain.momentum[source % n_motions], row_beta[trace.motion_row[row] :]
            by_geometry = 0.0
            for m in range(n_motions):
                by_geometry += momentum[m] * ahead[m]
            row_beta[row] += chain.backoff[source] * by_geometry
    beta, peak = np.empty(len(states)), 0.0
    for i in range(len(states)):
        state = states[i]
        share = 1.0 - chain.ending[state]
        beta[i] = jump * row_beta[RESTART_ROW] + 1e-300
        while state >= 0:
            beta[i] += share * row_beta[place[state]]
            share *= chain.backoff[state]
            state = chain.parent[state]
        peak = max(peak, beta[i])
    for row in range(1, len(sources)):
        place[sources[row]] = 0
    for i in range(len(states)):
        beta[i] /= peak
    return beta
