"""From nodes and edges as a file gives them to a checked `RoadNetwork`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from vtlib.core import limits
from vtlib.core.roads import notes
from vtlib.core.roads.geo import haversine_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import InputError
from vtlib.readers.cells import shown
from vtlib.readers.coordinates import in_degrees, to_degrees
from vtlib.readers.roads import directions
from vtlib.readers.roads.columns import (
    SHAPE,
    RoadTable,
    lengths_m,
    open_to_cars,
    speeds_kph,
    to_shapes,
)
from vtlib.readers.roads.directions import BACKWARD, BOTH, FORWARD, NEITHER, UNSTATED
from vtlib.readers.roads.junctions import components, joined

_CRS_MEND = (
    "Check that they are not swapped. If they are projected, name their system, as in EPSG:32633: "
    "give a folder with the roads and a file crs.txt, or pass crs to read_roads."
)


@dataclass(frozen=True)
class RawRoads:
    """`form` decides the direction of an edge that states none.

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
    for point in np.flatnonzero(~in_degrees(lat, lon))[:1]:
        raise InputError(
            f"{name(point)} has latitude {y[point]:.10g} and longitude {x[point]:.10g}, which is "
            f"not on Earth. {_CRS_MEND}"
        )
    return lat, lon


def assemble(raw: RawRoads, dropped: Counter[str]) -> RoadNetwork:
    if not len(raw.tail):
        raise InputError(f"{raw.label} has no road that a car may drive on. Give a larger area.")
    lat, lon = on_earth(
        raw.x, raw.y, raw.crs, raw.label, lambda node: f"{raw.label}: node {shown(raw.ids[node])}"
    )
    keep = open_to_cars(raw.edges, dropped)
    edges, tail, head = raw.edges.take(keep), raw.tail[keep], raw.head[keep]
    speed_kph = speeds_kph(edges, dropped)
    straight_m = 1000 * haversine_km(lat[tail], lon[tail], lat[head], lon[head])
    length_m = _checked_lengths(lengths_m(edges), straight_m, raw.label)
    shapes = _shapes(edges.get(SHAPE), raw, np.c_[lat, lon], tail, head, dropped)

    street = None if raw.street is None else raw.street[keep]
    paired = directions.has_reverse(tail, head, street) & (raw.form != "undirected")
    ways = _ways(raw, edges, paired, lambda: _mostly_lost(lat, lon, tail, head), dropped)
    there = np.flatnonzero((ways == FORWARD) | (ways == BOTH))
    back = np.flatnonzero((ways == BACKWARD) | ((ways == BOTH) & ~paired & (tail != head)))
    dropped[notes.CLOSED] += int((ways == NEITHER).sum())
    if raw.form != "undirected":
        added = int((ways[back] == BOTH).sum())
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
            speed_kph=speed_kph[np.r_[there, back]],
            shapes=[shapes[edge] for edge in there] + turned,
            dropped=dropped,
        )
    except InputError as error:
        raise InputError(f"{raw.label}: {error}") from error


def _ways(
    raw: RawRoads,
    edges: RoadTable,
    paired: np.ndarray,
    mostly_lost: Callable[[], bool],
    dropped: Counter[str],
) -> np.ndarray:
    """The direction of every edge, stated or not."""
    if raw.form == "undirected":
        return np.full(len(paired), BOTH)
    ways = directions.stated_ways(edges, paired, oriented=raw.form == "graph")
    blank = ways == UNSTATED
    if not blank.any():
        return ways
    if raw.form == "ways":
        # Unless a good share has its twin, as when each direction is drawn as a line of its own.
        two_way = paired[blank].mean() < 0.3 or mostly_lost()
    elif blank.all():
        two_way = directions.listed_once(paired) and mostly_lost()
    else:  # Whoever marks the one-way streets leaves the others blank, as OpenStreetMap does.
        two_way = directions.listed_once(paired) and (FORWARD in ways or BACKWARD in ways)
    if two_way and blank.all():
        if raw.form in ("table", "graph"):
            raise InputError(
                f"{raw.label} seems to list each street in one direction only, so most nodes "
                "cannot be reached. List each direction, or add a column oneway, false for two-way "
                "streets."
            )
        dropped[notes.TAKEN_TWO_WAY] += len(ways)
    implied = np.where(two_way & ~directions.one_way_by_kind(edges), BOTH, FORWARD)
    return np.where(blank, implied, ways)


def _mostly_lost(lat: np.ndarray, lon: np.ndarray, tail: np.ndarray, head: np.ndarray) -> bool:
    becomes = joined(lat, lon, tail, head)
    part = components(len(lat), becomes[tail], becomes[head], "strong")
    return np.bincount(part).max() < max(2, len(np.union1d(becomes[tail], becomes[head])) / 2)


def _checked_lengths(length_m: np.ndarray, straight_m: np.ndarray, label: str) -> np.ndarray:
    """Lengths in metres, with NaN for the impossible ones, which are then measured."""
    known = (straight_m > 1) & ~np.isnan(length_m)
    ratio = np.median(length_m[known] / straight_m[known]) if known.any() else 1.0
    if not 0.5 < ratio < 3:
        raise InputError(
            f"{label}: edge lengths are typically {ratio:.3g} times the distance between their "
            "ends. Give them in metres, name their unit in the header, as in length_km, length_ft "
            "or length_miles, or leave them out."
        )
    return np.where(length_m < straight_m / 2 - 1, np.nan, length_m)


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
    edges, first, count = np.unique(edge_of, return_index=True, return_counts=True)
    start, end = points[first], points[first + count - 1]

    def misfit_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return haversine_km(*a.T, *nodes[tail[edges]].T) + haversine_km(*b.T, *nodes[head[edges]].T)

    with np.errstate(invalid="ignore"):
        forward, backward = misfit_km(start, end), misfit_km(end, start)
    stray = np.bincount(edge_of, ~in_degrees(*points.T), len(cells))[edges] > 0
    fits = (np.minimum(forward, backward) < 0.2) & ~stray
    for i in np.flatnonzero(fits & (count > 2)):
        inner = points[first[i] + 1 : first[i] + count[i] - 1]
        shapes[edges[i]] = inner if forward[i] <= backward[i] else inner[::-1]
    n_given = sum(map(bool, cells.to_pylist()))
    dropped[notes.MISFIT] += n_given - int(fits.sum())
    return shapes
