"""From nodes and edges as a file gives them to a checked `RoadNetwork`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from vtlib.core import limits
from vtlib.core.roads import notes
from vtlib.core.roads.geo import haversine_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import InputError
from vtlib.readers.cells import check_id_lengths, shown
from vtlib.readers.coordinates import in_degrees, to_degrees
from vtlib.readers.roads.access import open_to_cars
from vtlib.readers.roads.directions import (
    BACKWARD,
    BOTH,
    FORWARD,
    NEITHER,
    UNSTATED,
    has_reverse,
    listed_once,
    one_way_by_kind,
    stated_directions,
)
from vtlib.readers.roads.junctions import components, joined
from vtlib.readers.roads.measures import lengths_m, speeds_kph
from vtlib.readers.roads.road_table import SHAPE, RoadTable, first, to_shapes

_MANY_PAIRED = 0.3  # With so many opposite lines, each direction is drawn as a line of its own.
_LINE_MISFIT_KM = 0.2  # The most that a line's two ends may lie from its nodes, together.
_CRS_MEND = (
    "Check that they are not swapped. If they are projected, name their system, as in EPSG:32633: "
    "give a folder with the roads and a file crs.txt, or pass crs to read_roads."
)


@dataclass(frozen=True)
class RawRoads:
    """Nodes and edges as a source gives them, whatever its format.

    `form` decides the direction of an edge that states none.

    In a "table" or "graph" it runs from tail to head. So it does in "lines", unless most nodes
    would then be lost. Of "ways" and "undirected" edges, it runs both ways.
    """

    label: str
    ids: list[str]
    x: np.ndarray
    y: np.ndarray
    tail: np.ndarray  # Positions in `ids`.
    head: np.ndarray
    edges: RoadTable
    form: Literal["table", "graph", "lines", "ways", "undirected"]
    street: np.ndarray | None = None  # Differs between parallel streets, where that is known.
    crs: Any = None


def check_size(label: str, n_nodes: int) -> None:
    mend = "Give the roads of the area that the fleet drives in"
    limits.check(f"{label} has", n_nodes, limits.MAX_NODES, "nodes", mend)


def on_earth(
    x: np.ndarray, y: np.ndarray, crs: Any, label: str, name: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray]:
    """Latitudes and longitudes. `name` says which point is at fault."""
    lat, lon = to_degrees(x, y, crs, label)
    if (point := first(~in_degrees(lat, lon))) is not None:
        raise InputError(
            f"{name(point)} has latitude {y[point]:.10g} and longitude {x[point]:.10g}, which is "
            f"not on Earth. {_CRS_MEND}"
        )
    return lat, lon


def assemble(raw: RawRoads, dropped: Counter[str]) -> RoadNetwork:
    """The drive network, with an edge for each direction. Losses are counted in `dropped`."""
    if not len(raw.tail):
        raise InputError(f"{raw.label} has no road that a car may drive on. Give a larger area.")
    check_id_lengths(pa.array(raw.ids, pa.string()), raw.label)
    lat, lon = on_earth(
        raw.x, raw.y, raw.crs, raw.label, lambda node: f"{raw.label}: node {shown(raw.ids[node])}"
    )
    keep = open_to_cars(raw.edges, dropped)
    edges, tail, head = raw.edges.take(keep), raw.tail[keep], raw.head[keep]
    there_kph, back_kph = speeds_kph(edges, dropped)
    straight_m = 1000 * haversine_km(lat[tail], lon[tail], lat[head], lon[head])
    length_m = lengths_m(edges, straight_m, dropped)
    shapes = _shapes(edges.get(SHAPE), raw, np.c_[lat, lon], tail, head, dropped)

    street = None if raw.street is None else raw.street[keep]
    paired = has_reverse(tail, head, street) & (raw.form != "undirected")
    mostly_lost = partial(_mostly_lost, lat, lon, tail, head)
    directions = _directions(raw, edges, paired, mostly_lost, dropped)
    there = np.flatnonzero((directions == FORWARD) | (directions == BOTH))
    lacks_way_back = (directions == BOTH) & ~paired & (tail != head)
    back = np.flatnonzero((directions == BACKWARD) | lacks_way_back)
    dropped[notes.CLOSED] += int((directions == NEITHER).sum())
    if raw.form != "undirected":
        added = int(lacks_way_back.sum())
        dropped["edges added for the other direction of a two-way street"] += added
    tail, head = np.r_[tail[there], head[back]], np.r_[head[there], tail[back]]
    turned = [None if (shape := shapes[edge]) is None else shape[::-1] for edge in back]

    nodes, number = np.unique(joined(lat, lon, tail, head), return_inverse=True)
    dropped["nodes joined to another at the same place"] += len(lat) - len(nodes)
    try:
        return RoadNetwork.from_edges(
            np.asarray(raw.ids, str)[nodes],
            lat[nodes],
            lon[nodes],
            number[tail],
            number[head],
            length_m=length_m[np.r_[there, back]],
            speed_kph=np.r_[there_kph[there], back_kph[back]],
            shapes=[shapes[edge] for edge in there] + turned,
            dropped=dropped,
        )
    except InputError as error:
        raise InputError(f"{raw.label}: {error}") from error


def _directions(
    raw: RawRoads,
    edges: RoadTable,
    paired: np.ndarray,
    mostly_lost: Callable[[], bool],
    dropped: Counter[str],
) -> np.ndarray:
    """The direction of every edge, stated or not."""
    if raw.form == "undirected":
        return np.full(len(paired), BOTH)
    directions = stated_directions(edges, paired, oriented=raw.form == "graph")
    blank = directions == UNSTATED
    if not blank.any():
        return directions
    if raw.form == "ways":
        two_way = paired[blank].mean() < _MANY_PAIRED or mostly_lost()
    elif blank.all():
        two_way = listed_once(paired) and mostly_lost()
    else:  # Whoever marks the one-way streets leaves the others blank, as OpenStreetMap does.
        two_way = listed_once(paired) and (FORWARD in directions or BACKWARD in directions)
    if two_way and blank.all():
        if raw.form in ("table", "graph"):
            raise InputError(
                f"{raw.label} seems to list each street in one direction only, so most nodes "
                "cannot be reached. List each direction, or add a column oneway, false for two-way "
                "streets."
            )
        dropped[notes.TAKEN_TWO_WAY] += len(directions)
    implied = np.where(two_way & ~one_way_by_kind(edges), BOTH, FORWARD)
    return np.where(blank, implied, directions)


def _mostly_lost(lat: np.ndarray, lon: np.ndarray, tail: np.ndarray, head: np.ndarray) -> bool:
    """Whether under half the nodes could reach each other, were every edge one-way."""
    becomes = joined(lat, lon, tail, head)
    part = components(len(lat), becomes[tail], becomes[head], "strong")
    return np.bincount(part).max() < max(2, len(np.union1d(becomes[tail], becomes[head])) / 2)


def _shapes(
    cells: pa.Array | None,
    raw: RawRoads,
    nodes: np.ndarray,
    tail: np.ndarray,
    head: np.ndarray,
    dropped: Counter[str],
) -> list[np.ndarray | None]:
    """Latitude and longitude of the points inside each edge, in driving order."""
    shapes: list[np.ndarray | None] = [None] * len(tail)
    if cells is None or cells.null_count == len(cells):
        return shapes
    import shapely

    lines = to_shapes(cells)
    xy, edge_of = shapely.get_coordinates(lines, return_index=True)
    points = np.column_stack(to_degrees(xy[:, 0], xy[:, 1], raw.crs, raw.label))
    edges, offset, count = np.unique(edge_of, return_index=True, return_counts=True)
    start, end = points[offset], points[offset + count - 1]

    def misfit_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return haversine_km(*a.T, *nodes[tail[edges]].T) + haversine_km(*b.T, *nodes[head[edges]].T)

    with np.errstate(invalid="ignore"):
        forward, backward = misfit_km(start, end), misfit_km(end, start)
    stray = np.bincount(edge_of, ~in_degrees(*points.T), len(cells))[edges] > 0
    fits = (np.minimum(forward, backward) < _LINE_MISFIT_KM) & ~stray
    for i in np.flatnonzero(fits & (count > 2)):
        inner = points[offset[i] + 1 : offset[i] + count[i] - 1]
        shapes[edges[i]] = inner if forward[i] <= backward[i] else inner[::-1]
    n_given = sum(map(bool, cells.to_pylist()))
    dropped[notes.MISFIT] += n_given - int(fits.sum())
    return shapes
