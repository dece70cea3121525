"""From nodes and edges as a file gives them to a checked `RoadNetwork`."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vtlib import limits
from vtlib.errors import InputError
from vtlib.io.cells import flags, shown, to_floats, to_text
from vtlib.io.coordinates import in_degrees, to_degrees
from vtlib.roads.geo import haversine_km
from vtlib.roads.network import RoadNetwork
from vtlib.roads.speed_limits import closed_to_cars, fill_by_class, parse_speed_kph

EDGE_ATTRIBUTES = ("length", "speed_kph", "maxspeed", "highway", "oneway", "geometry")
_CRS_MEND = (
    "Check that they are not swapped. If they are projected, name their system, as in EPSG:32633, "
    "in a file crs.txt beside the tables, or pass crs to read_roads."
)


@dataclass(frozen=True)
class RawRoads:
    label: str
    ids: list[str]
    x: np.ndarray
    y: np.ndarray
    tail: np.ndarray  # Positions in `ids`.
    head: np.ndarray
    attributes: dict[str, pa.Array]  # Those of EDGE_ATTRIBUTES that the source has.
    directed: bool = True
    crs: Any = None


def check_size(label: str, n_nodes: int) -> None:
    if n_nodes > limits.MAX_NODES:
        raise InputError(
            f"{label} has more than the limit of {limits.MAX_NODES:,} nodes. "
            "Give the roads of the area that the fleet drives in."
        )


def assemble(raw: RawRoads, dropped: Counter[str]) -> RoadNetwork:
    if not len(raw.tail):
        raise InputError(f"{raw.label} has no road that a car may drive on. Give a larger area.")
    lat, lon = to_degrees(raw.x, raw.y, raw.crs, raw.label)
    for node in np.flatnonzero(~in_degrees(lat, lon))[:1]:
        raise InputError(
            f"{raw.label}: node {shown(raw.ids[node])} has latitude {raw.y[node]:.10g} and "
            f"longitude {raw.x[node]:.10g}, which is not on Earth. {_CRS_MEND}"
        )
    absent = pa.nulls(len(raw.tail), pa.string())
    given = {name: raw.attributes.get(name, absent) for name in EDGE_ATTRIBUTES}
    highway = to_text(given["highway"]).to_pylist()
    closed = {tag: closed_to_cars(tag) for tag in set(highway)}
    keep = np.flatnonzero([not closed[tag] for tag in highway])
    if not len(keep):
        raise InputError(f"{raw.label} has only footways and the like. Give a drive network.")
    dropped["edges closed to cars (footways and the like)"] += len(highway) - len(keep)
    given = {name: cells.take(keep) for name, cells in given.items()}
    tail, head = raw.tail[keep], raw.head[keep]

    speed_kph = to_floats(given["speed_kph"])
    signed = [parse_speed_kph(tag) for tag in to_text(given["maxspeed"]).to_pylist()]
    speed_kph = np.where(speed_kph > 0, speed_kph, signed)
    speed_kph = fill_by_class(speed_kph, [highway[edge] for edge in keep], dropped)
    straight_m = 1000 * haversine_km(lat[tail], lon[tail], lat[head], lon[head])
    length_m = _checked_lengths(to_floats(given["length"]), straight_m, raw.label)
    shapes = _shapes(given["geometry"], raw, np.c_[lat, lon], tail, head, dropped)

    back = _missing_directions(given["oneway"], tail, head, directed=raw.directed)
    if raw.directed:
        dropped["edges added for the other direction of a two-way street"] += len(back)
    shapes += [None if (shape := shapes[edge]) is None else shape[::-1] for edge in back]
    try:
        roads = RoadNetwork.from_edges(
            raw.ids,
            lat,
            lon,
            np.r_[tail, head[back]],
            np.r_[head, tail[back]],
            length_m=np.r_[length_m, length_m[back]],
            speed_kph=np.r_[speed_kph, speed_kph[back]],
            shapes=shapes,
            dropped=dropped,
        )
    except InputError as error:
        raise InputError(f"{raw.label}: {error}") from error
    mostly_lost = roads.n_nodes < len(np.union1d(tail, head)) / 2
    if mostly_lost and "oneway" not in raw.attributes and _has_reverse(tail, head).mean() < 0.05:
        raise InputError(
            f"{raw.label} seems to list each street in one direction only, so most nodes cannot "
            "be reached. List both directions, or add a column oneway, false for two-way streets."
        )
    return roads


def _has_reverse(tail: np.ndarray, head: np.ndarray) -> np.ndarray:
    return np.isin(head << 32 | tail, tail << 32 | head)


def _missing_directions(
    oneway: pa.Array, tail: np.ndarray, head: np.ndarray, *, directed: bool
) -> np.ndarray:
    """The edges whose opposite is implied but not listed."""
    if not directed:
        return np.flatnonzero(tail != head)
    tags = pc.utf8_lower(to_text(oneway))
    two_way = flags(pc.is_in(tags, pa.array(["false", "no", "0", "0.0"])))
    return np.flatnonzero(two_way & ~_has_reverse(tail, head))


def _checked_lengths(length_m: np.ndarray, straight_m: np.ndarray, label: str) -> np.ndarray:
    """Lengths in metres, with NaN for the impossible ones, which are then measured."""
    known = (straight_m > 1) & ~np.isnan(length_m)
    ratio = np.median(length_m[known] / straight_m[known]) if known.any() else 1.0
    if not 0.5 < ratio < 3:
        raise InputError(
            f"{label}: edge lengths are typically {ratio:.3g} times the distance between their "
            "ends. Give lengths in metres and coordinates in degrees, or leave the lengths out."
        )
    return np.where(length_m < straight_m / 2 - 1, np.nan, length_m)


def _shapes(
    cells: pa.Array,
    raw: RawRoads,
    nodes: np.ndarray,
    tail: np.ndarray,
    head: np.ndarray,
    dropped: Counter[str],
) -> list[np.ndarray | None]:
    """Latitude and longitude of the points inside each edge, in driving order."""
    shapes: list[np.ndarray | None] = [None] * len(cells)
    if cells.null_count == len(cells):
        return shapes
    import shapely

    binary = pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type)
    values = (cells if binary else to_text(cells)).to_numpy(zero_copy_only=False)
    lines = (shapely.from_wkb if binary else shapely.from_wkt)(values, on_invalid="ignore")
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
    n_given = sum(map(bool, values))
    dropped["edges taken as straight, as their geometry does not fit"] += n_given - int(fits.sum())
    return shapes
