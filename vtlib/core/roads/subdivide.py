"""Long edges cut into short ones, so that some node is close to wherever a vehicle drives."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.core.roads.geo import from_plane_km, to_plane_km
from vtlib.core.roads.network import RoadNetwork, split_edges
from vtlib.core.roads.pieces import Pieces, position_km, twins
from vtlib.core.store import Arrays

SPACING_M = 120.0  # The nearest node is then at most 60 m along the road, and 25 m on average.
_PREFIX = "roads_"


class Subdivision(NamedTuple):
    """Old edge e became the edges `parts[offsets[e]:offsets[e + 1]]` of `roads`, all as long."""

    roads: RoadNetwork
    offsets: np.ndarray
    parts: np.ndarray

    def locate(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places on the old edges as places on the new, and the nearer end of each new edge."""
        old = place.astype(np.int64)
        driven = (place - old) * (self.offsets[old + 1] - self.offsets[old])
        part = driven.astype(np.int64)
        edge = self.parts[self.offsets[old] + part]
        share = np.clip(driven - part, 1e-6, 1 - 1e-6)
        return edge + share, np.where(share < 0.5, self.roads.tail[edge], self.roads.head[edge])


def subdivide(roads: RoadNetwork, pieces: Pieces, chosen: np.ndarray) -> Subdivision:
    """Cut the edges marked in `chosen` into equal parts of at most `SPACING_M`.

    Junctions keep their numbers and the new nodes follow. The two directions of a street share
    theirs. Bends, lengths and times are kept.
    """
    back = twins(roads, pieces)
    drawn_m = np.bincount(pieces.edge, np.hypot(*pieces.along_m.T))
    n_parts = np.where(chosen, np.maximum(np.ceil(drawn_m / SPACING_M), 1), 1).astype(np.int64)
    n_parts = np.maximum(n_parts, n_parts[back])
    first_cut = offsets_of(n_parts - 1)  # A cut is a point between two parts.
    cut_node, ids, lat, lon = _new_nodes(roads, pieces, back, first_cut)

    # The parts, first in order of their old edge, then sorted as a network keeps its edges.
    offsets = offsets_of(n_parts)
    tail = np.insert(cut_node, first_cut[:-1], roads.tail)
    head = np.insert(cut_node, first_cut[1:], roads.head)
    order = np.lexsort((head, tail))
    parts, old_edge = np.argsort(order), owners(offsets)[order]

    bend_edge = owners(roads.bend_offsets)
    bend_part = (_bend_shares(roads) * n_parts[bend_edge]).astype(np.int64)
    bend_part = np.minimum(bend_part, n_parts[bend_edge] - 1)
    bend_new_edge = parts[offsets[bend_edge] + bend_part]
    fine = replace(
        roads,
        ids=np.r_[roads.ids, ids],
        lat=np.r_[roads.lat, lat],
        lon=np.r_[roads.lon, lon],
        indptr=offsets_of(np.bincount(tail)),
        head=head[order].astype(np.int32),
        length_m=(roads.length_m / n_parts)[old_edge],
        time_s=(roads.time_s / n_parts)[old_edge],
        bend_offsets=offsets_of(np.bincount(bend_new_edge, minlength=len(parts))),
        bends=roads.bends[np.argsort(bend_new_edge, kind="stable")],
    )
    return Subdivision(fine, offsets, parts)


def _new_nodes(
    roads: RoadNetwork, pieces: Pieces, back: np.ndarray, first_cut: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each cut's node, then the new nodes' ids, latitudes and longitudes.

    A street's lower edge makes the nodes, and its opposite, `back`, meets them in reverse.
    """
    edge = owners(first_cut)
    parts_before = np.arange(len(edge)) - first_cut[edge] + 1
    is_new = back[edge] >= edge
    node = roads.n_nodes + np.cumsum(is_new) - 1
    opposite_cut = first_cut[back[edge] + 1] - parts_before
    node[~is_new] = node[opposite_cut[~is_new]]

    edge, parts_before = edge[is_new], parts_before[is_new]
    n_parts = np.diff(first_cut)[edge] + 1
    lat, lon = from_plane_km(roads.centre, position_km(pieces, edge + parts_before / n_parts))
    tails, heads = roads.ids[roads.tail[edge]].tolist(), roads.ids[roads.head[edge]].tolist()
    ids = [f"{u}~{v}~{k}" for u, v, k in zip(tails, heads, parts_before.tolist(), strict=True)]
    return node, np.array(ids, str), lat, lon


def _bend_shares(roads: RoadNetwork) -> np.ndarray:
    """How much of its edge has been driven at each bend."""
    bends_km = to_plane_km(roads.centre, *roads.bends.T)
    start, end, edge = split_edges(
        roads.xy_km, roads.tail, roads.head, roads.bend_offsets, bends_km
    )
    length_km = np.hypot(*(end - start).T) + 1e-9
    driven = np.cumsum(length_km / np.bincount(edge, length_km)[edge]) - edge
    ends_at_bend = edge[:-1] == edge[1:]
    return np.maximum(driven[:-1][ends_at_bend], 0)


def roads_to_arrays(roads: RoadNetwork) -> Arrays:
    """A subdivided network, to be stored beside the trips on it."""
    return {_PREFIX + name: array for name, array in roads.to_arrays().items()}


def roads_from_arrays(arrays: Arrays, given: RoadNetwork) -> RoadNetwork:
    """The network stored in `arrays` if it is a subdivision of `given`. Otherwise `given`."""
    own = {name.removeprefix(_PREFIX): a for name, a in arrays.items() if name.startswith(_PREFIX)}
    if not own or len(own["lat"]) <= given.n_nodes:
        return given
    stored, n = RoadNetwork.from_arrays(own), given.n_nodes
    same = (
        np.array_equal(stored.indptr[: n + 1], given.indptr)
        and np.allclose([stored.lat[:n], stored.lon[:n]], [given.lat, given.lon], rtol=0, atol=1e-6)
        and np.isclose(stored.time_s.sum(), given.time_s.sum(), rtol=1e-6)
    )
    return stored if same else given
