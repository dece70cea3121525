"""A `Likelihood` as compiled searches read it: one slot at a time, spread over nodes and moves."""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import span, unsigned
from vtlib.compiled import kernel
from vtlib.core.mechanisms.likelihood import Drifting, Likelihood, MoveTerms
from vtlib.core.models.mobility import MarkovChain

_NO_DRIFT = Drifting(np.empty((0, 2)), np.empty((0, 2)), 0.0, 0.0, 0.0)


class Emissions(NamedTuple):
    """A likelihood's fields with fixed types and none missing, and room for the current slot.

    After move m into node v, that slot's emission is `moves.keep[m] * by_node[v] + by_move[m]`.
    """

    offsets: np.ndarray
    node: np.ndarray
    value: np.ndarray
    row: np.ndarray
    moves: MoveTerms
    drifting: Drifting  # With no steps, if the noise does not drift.
    by_node: np.ndarray  # Scaled to a peak of 1.
    by_move: np.ndarray


def emissions_of(likelihood: Likelihood, n_nodes: int, n_moves: int) -> Emissions:
    moves = likelihood.moves
    if moves is None:
        keep = np.full(n_moves, likelihood.drifting is None, np.float32)
        no_entries = np.zeros(len(likelihood.offsets), np.int64)
        moves = MoveTerms(keep, no_entries, np.empty(0), np.empty(0))
    drifting = likelihood.drifting or _NO_DRIFT
    return Emissions(
        offsets=likelihood.offsets.astype(np.int64),
        node=np.asarray(likelihood.node, np.int32),
        value=np.asarray(likelihood.value, np.float32),
        row=likelihood.row.astype(np.int64),
        moves=moves._replace(
            move=moves.move.astype(np.int32), value=moves.value.astype(np.float32)
        ),
        drifting=drifting._replace(
            step_km=np.array(drifting.step_km, order="C"), xy_km=np.array(drifting.xy_km, order="C")
        ),
        by_node=np.zeros(n_nodes),
        by_move=np.zeros(n_moves),
    )


@kernel()
def load_row(emissions: Emissions, slot: int) -> tuple[np.ndarray, float]:
    """Spread out a slot's row. Returns its nodes, and what to add to every emission.

    That is 1 for a silent slot, which suits all nodes alike, and 0 for any other.
    """
    row = emissions.row[slot]
    peak = 0.0
    for i in span(emissions.offsets, row):
        peak = max(peak, emissions.value[i])
    if peak == 0:
        return emissions.node[:0], 1.0
    _spread(emissions, row, 1 / peak)
    return emissions.node[emissions.offsets[row] : emissions.offsets[row + 1]], 0.0


@kernel()
def clear_row(emissions: Emissions, slot: int) -> None:
    _spread(emissions, emissions.row[slot], 0.0)


@kernel()
def _spread(emissions: Emissions, row: int, scale: float) -> None:
    for i in span(emissions.offsets, row):
        emissions.by_node[emissions.node[i]] = emissions.value[i] * scale
    moves = emissions.moves
    for i in span(moves.offsets, row):
        emissions.by_move[moves.move[i]] = moves.value[i] * scale


@kernel(fastmath=True)
def load_drift(emissions: Emissions, slot: int, chain: MarkovChain, states: np.ndarray) -> None:
    """Where noise drifts, work out `by_move` for the moves that leave these states."""
    step_km, xy_km, kept, eps_per_km, blur_km = emissions.drifting
    if not len(step_km):
        return
    done = np.zeros(len(xy_km), np.bool_)
    for state in states:
        node = chain.node[state]
        if done[node]:
            continue
        done[node] = True
        x = step_km[slot, 0] + kept * xy_km[node, 0]
        y = step_km[slot, 1] + kept * xy_km[node, 1]
        for move in span(chain.move_offsets, node):
            end = unsigned(chain.move_node[move])
            added_km = np.sqrt((x - xy_km[end, 0]) ** 2 + (y - xy_km[end, 1]) ** 2 + blur_km**2)
            emissions.by_move[move] = np.exp(np.float32(eps_per_km * (blur_km - added_km)))
