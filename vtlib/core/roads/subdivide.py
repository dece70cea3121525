"""Long edges cut into short ones, so that some node is close to wherever a vehicle drives."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.core.ragged import offsets_of, owners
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
        edge, share = self.parts[self.offsets[old] + part], np.clip(driven - part, 1e-6, 1 - 1e-6)
        return edge + share, np.where(share < 0.5, self.roads.tail[edge], self.roads.head[edge])


def subdivide(roads: RoadNetwork, pieces: Pieces, chosen: np.ndarray) -> Subdivision:
    """Cut the edges marked in `chosen` into equal parts of at most `SPACING_M`.

    Junctions keep their numbers and the new nodes follow. The two directions of a street share
    theirs. Bends, lengths and times are kept.
    """
    back = twins(roads, pieces)
    drawn_m = np.bincount(pieces.edge, np.hypot(*pieces.along_m.T))
    count = np.where(chosen, np.maximum(np.ceil(drawn_m / SPACING_M), 1), 1).astype(np.int64)
    count = np.maximum(count, count[back])

    # A cut is a point between two parts. Its mirror is the same cut of the opposite direction.
    first_cut = offsets_of(count - 1)
    edge = owners(first_cut)
    step = np.arange(len(edge)) - first_cut[edge] + 1
    xy_km = position_km(pieces, edge + step / count[edge])
    mirror = first_cut[back[edge] + 1] - step
    borrows = back[edge] < edge
    node = roads.n_nodes + np.cumsum(~borrows) - 1
    node[borrows] = node[mirror[borrows]]
    lat, lon = from_plane_km(roads.centre, xy_km[~borrows])
    named = roads.ids[roads.tail[edge]], roads.ids[roads.head[edge]], step
    ids = [f"{u}~{v}~{k}" for u, v, k in zip(*(a[~borrows].tolist() for a in named), strict=True)]

    offsets = offsets_of(count)
    old = owners(offsets)
    tail = np.insert(node, first_cut[:-1], roads.tail)
    head = np.insert(node, first_cut[1:], roads.head)
    order = np.lexsort((head, tail))
    parts = np.argsort(order)
    bent = owners(roads.bend_offsets)
    part = np.minimum((_bend_shares(roads) * count[bent]).astype(np.int64), count[bent] - 1)
    bent = parts[offsets[bent] + part]
    fine = replace(
        roads,
        ids=np.r_[roads.ids, np.array(ids, str)],
        lat=np.r_[roads.lat, lat],
        lon=np.r_[roads.lon, lon],
        indptr=offsets_of(np.bincount(tail)),
        head=head[order].astype(np.int32),
        length_m=(roads.length_m / count)[old[order]],
        time_s=(roads.time_s / count)[old[order]],
        bend_offsets=offsets_of(np.bincount(bent, minlength=len(old))),
        bends=roads.bends[np.argsort(bent, kind="stable")],
    )
    return Subdivision(fine, offsets, parts)


def _bend_shares(roads: RoadNetwork) -> np.ndarray:
    """How much of its edge has been driven at each bend."""
    bends_km = to_plane_km(roads.centre, *roads.bends.T)
    start, end, edge = split_edges(
        roads.xy_km, roads.tail, roads.head, roads.bend_offsets, bends_km
    )
    length_km = np.hypot(*(end - start).T) + 1e-9
    driven = np.cumsum(length_km / np.bincount(edge, length_km)[edge]) - edge
    return np.maximum(driven[:-1][edge[:-1] == edge[1:]], 0)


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
