"""The graph on which the map matcher searches. Its vertices are edges, so turns can have a cost."""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners, take_rows
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import Pieces, twins

RIGHT_ANGLE_M, U_TURN_M = 25.0, 150.0  # A turn costs as much as this much more driving.
FAST_QUANTILE = 0.9  # Roads at least this fast cost their length.
MOST_SLOWNESS = 4  # A slower road costs more, by the root of how many times slower, up to this.

# One record an edge, so that a search finds all that it needs of it in one place.
_EDGE = np.dtype(
    [
        ("cost_m", "f8"),  # Its length, raised on slower roads.
        ("time_s", "f8"),
        ("end_x_m", "f4"),
        ("end_y_m", "f4"),
        ("twin", "u4"),  # The other direction of its street, or itself if there is none.
        ("back", "u4"),  # Where a U-turn at its end leads, by whichever street, or else itself.
        ("first_turn", "u4"),  # Its other turns are numbered from this up to `end_turn`.
        ("end_turn", "u4"),
    ],
    align=True,
)


class Turns(NamedTuple):
    """The turns from edge to edge. U-turns are kept apart, as a search seldom needs them."""

    onto: np.ndarray  # The edge that each turn leads to.
    penalty_m: np.ndarray  # Each turn's cost.
    edges: np.ndarray  # Of `_EDGE`.


def turn_graph(roads: RoadNetwork, pieces: Pieces) -> Turns:
    """Every turn from one edge onto another."""
    offsets, onto = take_rows(roads.indptr, roads.head)
    out_of = owners(offsets)
    first_piece = offsets_of(np.bincount(pieces.edge))
    bearing = np.arctan2(*pieces.along_m.T)
    start_bearing, end_bearing = bearing[first_piece[:-1]], bearing[first_piece[1:] - 1]
    penalty_m = RIGHT_ANGLE_M * (1 - np.cos(start_bearing[onto] - end_bearing[out_of]))
    is_u_turn = roads.head[onto] == roads.tail[out_of]

    speed = roads.length_m / roads.time_s
    slowness = np.clip(np.quantile(speed, FAST_QUANTILE) / speed, 1, MOST_SLOWNESS)
    drawn_m = np.bincount(pieces.edge, np.hypot(*pieces.along_m.T))
    edges = np.empty(roads.n_edges, _EDGE)
    # No edge costs less than its drawn length, so straight lines are a safe guide for A*.
    edges["cost_m"] = np.maximum(roads.length_m, drawn_m) * slowness**0.5
    edges["time_s"] = roads.time_s
    edges["end_x_m"], edges["end_y_m"] = 1000 * roads.xy_km[roads.head].T
    edges["twin"] = twins(roads, pieces)
    edges["back"] = np.arange(roads.n_edges)
    edges["back"][out_of[is_u_turn]] = onto[is_u_turn]
    out_of, onto, penalty_m = out_of[~is_u_turn], onto[~is_u_turn], penalty_m[~is_u_turn]
    offsets = offsets_of(np.bincount(out_of, minlength=roads.n_edges))
    edges["first_turn"], edges["end_turn"] = offsets[:-1], offsets[1:]
    return Turns(onto.astype(np.uint32), penalty_m.astype(np.float32), edges)
