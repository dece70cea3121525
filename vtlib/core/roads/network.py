"""The road network: a strongly connected directed graph held in immutable arrays."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from vtlib.algorithms.ragged import offsets_of, owners, take_rows
from vtlib.core.cache import digest
from vtlib.core.limits import MAX_NODES
from vtlib.core.roads.geo import centre_of, haversine_km, to_plane_km
from vtlib.core.roads.notes import OUTSIDE_DISC, UNREACHED, sentences
from vtlib.core.store import Arrays, pack, unpack
from vtlib.errors import InputError, positive

if TYPE_CHECKING:
    import geopandas as gpd
    import networkx as nx

DEFAULT_SPEED_KPH = 40.0
SHORTEST_EDGE_M = 0.1  # Coincident nodes still take some time to drive between.


@dataclass(frozen=True, eq=False, repr=False)
class RoadNetwork:
    """A directed graph of roads in which a car can get from any node to any other.

    Get one from `read_roads`, `download_roads` or `simulate_city`. Nodes and edges are numbered
    from 0, and a two-way street is two edges. The arrays cannot be changed.

    Attributes
    ----------
    ids : (n_nodes,) str array
        Each node's name in its source.
    lat, lon : (n_nodes,) float array
        Degrees.
    indptr : (n_nodes + 1,) int array
        The edges that leave node v are `indptr[v]` up to `indptr[v + 1]`, as in a CSR matrix.
    head : (n_edges,) int array
        The node at which each edge ends. It starts at `tail`.
    length_m, time_s : (n_edges,) float array
        Each edge's length, and the time that it takes at the speed limit.
    bend_offsets : (n_edges + 1,) int array
        The rows of `bends` for edge e are `bend_offsets[e]` up to `bend_offsets[e + 1]`.
    bends : (n_bends, 2) float array
        Latitude and longitude of the points inside curved edges, in driving order.
    dropped : dict
        The number of nodes and edges that were repaired or left out in reading, by cause.
    simulated : bool
        Whether vtlib made the roads up.
    """

    ids: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    indptr: np.ndarray
    head: np.ndarray
    length_m: np.ndarray
    time_s: np.ndarray
    bend_offsets: np.ndarray
    bends: np.ndarray
    dropped: dict[str, int]
    simulated: bool = False

    def __post_init__(self) -> None:
        for array in self._arrays().values():
            array.flags.writeable = False

    @classmethod
    def from_edges(
        cls,
        ids: ArrayLike,
        lat: ArrayLike,
        lon: ArrayLike,
        tail: ArrayLike,
        head: ArrayLike,
        *,
        length_m: ArrayLike | None = None,
        speed_kph: ArrayLike | None = None,
        shapes: Sequence[np.ndarray | None] | None = None,
        dropped: Mapping[str, int] | None = None,
        simulated: bool = False,
    ) -> "RoadNetwork":
        """Build the largest strong component, whatever the order of the nodes and edges.

        Parameters
        ----------
        ids, lat, lon : (n,) arrays
            The nodes' names, and their positions in degrees.
        tail, head : (m,) int arrays
            The start and end of each edge, as positions in `ids`.
        length_m, speed_kph : (m,) float arrays, optional
            A missing length is measured, and a missing speed is 40 km/h.
        shapes : sequence of (k, 2) arrays or None, optional
            For each edge, the latitudes and longitudes of the points inside it.
        dropped : dict, optional
            Earlier losses, by cause. Those made here are added.
        simulated : bool
            Whether the roads are made up.
        """
        names, lat, lon = np.asarray(ids, str), np.asarray(lat, float), np.asarray(lon, float)
        tail, head = np.asarray(tail, np.int64), np.asarray(head, np.int64)
        _check_nodes(names, lat, lon)
        counts = Counter(dropped or {})
        inner = [np.empty((0, 2)) if s is None else np.reshape(s, (-1, 2)) for s in shapes or []]
        bend_offsets = offsets_of([len(s) for s in inner] or np.zeros(len(tail), int))
        bends = np.concatenate([np.empty((0, 2)), *inner])

        length = np.full(len(tail), np.nan) if length_m is None else np.array(length_m, float)
        unmeasured = ~(np.isfinite(length) & (length >= 0))
        if unmeasured.any():
            measured = _path_lengths_m(np.c_[lat, lon], tail, head, bend_offsets, bends)
            length[unmeasured] = measured[unmeasured]
        length = np.maximum(length, SHORTEST_EDGE_M)
        speed = np.full(len(tail), np.nan) if speed_kph is None else np.array(speed_kph, float)
        no_speed = ~(np.isfinite(speed) & (speed > 0))
        time_s = 3.6 * length / np.where(no_speed, DEFAULT_SPEED_KPH, speed)

        order = np.lexsort((names, lon, lat))
        keep_node = _largest_component(order, tail, head)
        nodes = order[keep_node[order]]
        number = np.full(len(lat), -1)
        number[nodes] = np.arange(len(nodes))
        inside = keep_node[tail] & keep_node[head]
        loop = inside & (tail == head)
        edges = np.flatnonzero(inside & ~loop)
        # Sort the edges by their two nodes, and keep the fastest between each pair.
        pair = number[tail[edges]] * len(nodes) + number[head[edges]]
        ranked = np.lexsort((length[edges], time_s[edges], pair))
        edges = edges[ranked[np.unique(pair[ranked], return_index=True)[1]]]
        if not len(edges):
            raise InputError(
                "The roads hold no two nodes that can be driven between both ways. "
                "Give a larger area, and list each direction of a two-way street as an edge."
            )
        counts["nodes outside the largest strong component"] += len(lat) - len(nodes)
        counts[UNREACHED] += int((~inside).sum())
        counts["edges that loop back to their own node"] += int(loop.sum())
        counts["repeated edges (the fastest is kept)"] += len(pair) - len(edges)
        counts["edges kept with a length measured from coordinates"] += int(unmeasured[edges].sum())
        counts["edges kept with the default speed of 40 km/h"] += int(no_speed[edges].sum())
        bend_offsets, bend_rows = take_rows(bend_offsets, edges)
        return cls(
            ids=names[nodes],
            lat=lat[nodes],
            lon=lon[nodes],
            indptr=offsets_of(np.bincount(number[tail[edges]], minlength=len(nodes))),
            head=number[head[edges]].astype(np.int32),
            length_m=length[edges],
            time_s=time_s[edges],
            bend_offsets=bend_offsets,
            bends=bends[bend_rows],
            dropped={cause: int(n) for cause, n in counts.items() if n},
            simulated=simulated,
        )

    @property
    def n_nodes(self) -> int:
        return len(self.lat)

    @property
    def n_edges(self) -> int:
        return len(self.head)

    @property
    def speed_kph(self) -> np.ndarray:
        """Each edge's speed limit."""
        return 3.6 * self.length_m / self.time_s

    @property
    def notes(self) -> list[str]:
        """Sentences on any large loss or guess in reading. They are what `read_roads` warns of."""
        usual_kph = float(np.median(self.speed_kph))
        return sentences(self.dropped, self.n_edges, len(self.bends), usual_kph)

    @cached_property
    def tail(self) -> np.ndarray:
        """The node at which each edge starts."""
        return owners(self.indptr)

    @cached_property
    def centre(self) -> tuple[float, float]:
        """Latitude and longitude. It is the origin of the plane of `xy_km`."""
        return centre_of(self.lat, self.lon)

    @cached_property
    def xy_km(self) -> np.ndarray:
        """Each node's position east and north of the centre."""
        return to_plane_km(self.centre, self.lat, self.lon)

    @cached_property
    def tree(self) -> KDTree:
        """An index of `xy_km`, to find the nodes near a point."""
        return KDTree(self.xy_km)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two networks only if their nodes and edges are, to about 0.1 m and 0.01 s.

        Stored files name their roads by it, so it must not change between releases, nor with the
        last bits of a sine, which differ between processors. Decimal inputs seldom fall halfway
        between binary steps.
        """
        steps = (self.lat * 2**20, self.lon * 2**20, self.length_m * 2**3, self.time_s * 2**7)
        return digest(*(np.rint(a).astype(np.int64) for a in (self.indptr, self.head, *steps)))

    def nearest(self, lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
        """The node nearest to each point."""
        return self.snap(to_plane_km(self.centre, lat, lon))

    def snap(self, xy_km: np.ndarray) -> np.ndarray:
        """The node nearest to each point of the plane of `xy_km`."""
        return np.asarray(self.tree.query(xy_km)[1], np.int32)

    def distance_km(self, a: Any, b: Any) -> np.ndarray:
        """The haversine distance between nodes; the arguments broadcast."""
        return haversine_km(self.lat[a], self.lon[a], self.lat[b], self.lon[b])

    def matrix(self, weights: np.ndarray) -> csr_array:
        """The sparse adjacency matrix with one weight an edge."""
        index = (np.array(weights, float), self.head.copy(), self.indptr.astype(np.int32))
        return csr_array(index, shape=(self.n_nodes, self.n_nodes))

    def shape(self, edge: int) -> np.ndarray:
        """Latitude and longitude of the points inside one edge."""
        return self.bends[self.bend_offsets[edge] : self.bend_offsets[edge + 1]]

    def crop(self, lat: float, lon: float, radius_km: float) -> "RoadNetwork":
        """The largest strong component within a disc."""
        inside = haversine_km(lat, lon, self.lat, self.lon) <= positive("radius_km", radius_km)
        edges = np.flatnonzero(inside[self.tail] & inside[self.head])
        if not len(edges):
            raise InputError(
                f"No road lies within {radius_km} km of ({lat}, {lon}). The network's centre is "
                f"({self.centre[0]:.4f}, {self.centre[1]:.4f}): move or widen the disc."
            )
        number = np.cumsum(inside) - 1
        counts = Counter(self.dropped)
        counts["nodes outside the disc"] += int((~inside).sum())
        counts[OUTSIDE_DISC] += self.n_edges - len(edges)
        return self.from_edges(
            self.ids[inside],
            self.lat[inside],
            self.lon[inside],
            number[self.tail[edges]],
            number[self.head[edges]],
            length_m=self.length_m[edges],
            speed_kph=self.speed_kph[edges],
            shapes=[self.shape(edge) for edge in edges.tolist()],
            dropped=counts,
            simulated=self.simulated,
        )

    def to_graph(self) -> "nx.MultiDiGraph":
        """An OSMnx-style graph whose nodes are `ids`. `read_roads` takes it back."""
        import networkx as nx
        from shapely import LineString

        graph = nx.MultiDiGraph(crs="EPSG:4326")
        ids, points = self.ids.tolist(), np.c_[self.lon, self.lat].tolist()
        graph.add_nodes_from((i, {"x": x, "y": y}) for i, (x, y) in zip(ids, points, strict=True))
        for edge, (u, v) in enumerate(zip(self.tail, self.head, strict=True)):
            length, time = float(self.length_m[edge]), float(self.time_s[edge])
            data = {"length": length, "travel_time": time, "speed_kph": 3.6 * length / time}
            if len(inner := self.shape(edge)):
                data["geometry"] = LineString([points[u], *inner[:, ::-1], points[v]])
            graph.add_edge(ids[u], ids[v], **data)
        return graph

    def to_geodataframe(self) -> "gpd.GeoDataFrame":
        """One row an edge, in the edges' order: `u`, `v`, `length_m`, `speed_kph` and its line.

        Each row is one direction of driving, so `oneway` is true. `read_roads` takes it back.
        """
        import geopandas as gpd
        import shapely

        # Put each edge's start before its bends, and then its end after them.
        points = np.c_[self.lat, self.lon]
        offsets = self.bend_offsets + np.arange(self.n_edges + 1)
        rows = np.insert(self.bends, self.bend_offsets[:-1], points[self.tail], axis=0)
        rows = np.insert(rows, offsets[1:], points[self.head], axis=0)
        edge = owners(offsets + np.arange(self.n_edges + 1))
        columns = {
            "u": self.ids[self.tail],
            "v": self.ids[self.head],
            "oneway": True,
            "length_m": self.length_m,
            "speed_kph": self.speed_kph,
        }
        lines = shapely.linestrings(rows[:, ::-1], indices=edge)
        return gpd.GeoDataFrame(columns, geometry=lines, crs="EPSG:4326")

    def _arrays(self) -> Arrays:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def to_arrays(self) -> Arrays:
        """The network as named arrays, for storing. `from_arrays` takes them back."""
        return self._arrays() | {"notes": pack([self.dropped, self.simulated])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "RoadNetwork":
        dropped, simulated = unpack(arrays["notes"])
        columns = {name: array for name, array in arrays.items() if name != "notes"}
        return cls(**columns, dropped=dropped, simulated=simulated)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_arrays, (self.to_arrays(),)  # Derived arrays are not worth sending.

    def __repr__(self) -> str:
        return (
            f"<RoadNetwork{' (simulated)' * self.simulated}: {self.n_nodes:,} nodes, "
            f"{self.n_edges:,} edges, {self.length_m.sum() / 1000:,.0f} km of lanes around "
            f"({self.centre[0]:.4f}, {self.centre[1]:.4f})>"
        )


def _check_nodes(names: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> None:
    if not 0 < len(names) <= MAX_NODES:
        raise InputError(
            f"The roads have {len(names):,} nodes, and vtlib takes 2 to {MAX_NODES:,}. "
            "Give the roads of the area that the fleet drives in."
        )
    bad = np.flatnonzero(~((np.abs(lat) <= 90) & (np.abs(lon) <= 180)))
    if len(bad):
        raise InputError(
            f"Road node {names[bad[0]]} has latitude {lat[bad[0]]} and longitude {lon[bad[0]]}. "
            "Give degrees, and check that the two are not swapped."
        )


def _largest_component(order: np.ndarray, tail: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Mark its nodes. Between equals, the one that comes first in `order` wins."""
    graph = csr_array((np.ones(len(tail)), (tail, head)), shape=(len(order), len(order)))
    labels = connected_components(graph, connection="strong")[1]
    return labels == labels[order[np.argmax(np.bincount(labels)[labels[order]])]]


def _path_lengths_m(
    points: np.ndarray, tail: np.ndarray, head: np.ndarray, offsets: np.ndarray, bends: np.ndarray
) -> np.ndarray:
    start, end, edge = split_edges(points, tail, head, offsets, bends)
    return 1000 * np.bincount(edge, haversine_km(*start.T, *end.T), len(tail))


def split_edges(
    points: np.ndarray, tail: np.ndarray, head: np.ndarray, offsets: np.ndarray, bends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut edges into straight pieces: each piece's start, end and edge, in driving order."""
    start = np.insert(bends, offsets[:-1], points[tail], axis=0)
    end = np.insert(bends, offsets[1:], points[head], axis=0)
    return start, end, owners(offsets + np.arange(len(offsets)))
