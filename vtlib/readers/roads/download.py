"""Fetch a drive network from OpenStreetMap, once, and keep it."""

import contextlib
import json
import math
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vtlib.core.cache import digest
from vtlib.core.progress import bar
from vtlib.core.roads.geo import EARTH_RADIUS_KM, move
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import atomic
from vtlib.errors import InputError, positive
from vtlib.readers.archives import files_under, members
from vtlib.readers.roads.access import STREET
from vtlib.readers.roads.read import with_warnings

if TYPE_CHECKING:
    import networkx as nx

FILE_NAME = "openstreetmap.graphml"
FORMAT_VERSION = 1
MAX_AREA_KM2 = 40_000.0
TILE_KM = 50.0
_TILES = ".tiles"  # Overpass's own answers, kept until the download is whole.
_MARGIN_KM = 0.5  # So that a street which leaves the area and comes back is seen whole.
_KM_PER_DEGREE = math.radians(EARTH_RADIUS_KM)


def download_roads(
    folder: str | os.PathLike[str],
    *,
    place: str | None = None,
    centre: tuple[float, float] | None = None,
    radius_km: float | None = None,
) -> RoadNetwork:
    """Download the drive network of a place or a disc from OpenStreetMap, and keep it.

    The data is © OpenStreetMap contributors, under the ODbL. The public Overpass server is not for
    commercial use: name your own or a paid one in the variable VTLIB_OVERPASS_URL, or give
    `read_roads` an extract. VTLIB_NOMINATIM_URL names the server that looks places up.

    Parameters
    ----------
    folder : path
        Where the roads are kept. `read_roads` and a second call find them there without the
        network. After a failure, a second call asks only for the tiles that are missing.
    place : str, optional
        A name such as "Porto, Portugal". Without a radius, the area is the place's outline.
    centre : (latitude, longitude), optional
        In place of `place`. It needs a radius.
    radius_km : float, optional
        The area is then a disc around the centre or the place.

    Returns
    -------
    RoadNetwork
        As `read_roads` would give it from the server's answer, cut to the area.

    Notes
    -----
    Only the area is sent, and never any trace. A place's convex hull may cover 40,000 km². It is
    fetched in tiles of up to 50 km a side, and each is asked for four times at most. A busy server
    (HTTP 429 or 504) is left alone for 30, 60 and 120 s, or for its Retry-After up to 10 minutes.
    After HTTP 406, with which a server turns a client away, it is not asked again.

    VTLIB_OVERPASS_URL may end in /interpreter, and VTLIB_NOMINATIM_URL in /search. Without them,
    the servers are those of `osmnx.settings`, whose time-out, `overpass_settings` and
    `requests_kwargs` are followed too.
    """
    from vtlib.readers.roads.graphs import from_graph, load_graphml

    request = _request(place, centre, radius_km)
    path = Path(folder).expanduser() / FILE_NAME
    if not path.exists():
        _check_empty(path.parent)
        _download(request, path)
    (graph,) = (load_graphml(member) for member in members(path))
    if graph.graph.get("vtlib_request") != json.dumps(request):
        raise InputError(
            f"{path} holds another area than {_describe(request)}. "
            "Delete it, or name another folder."
        )
    return with_warnings(from_graph(graph, str(path)))


def _request(place: str | None, centre: Any, radius_km: float | None) -> dict[str, Any]:
    """The area that was asked for, checked, as it is stored with the download."""
    if (place is None) == (centre is None) or (place is None and radius_km is None):
        raise InputError("To download roads, give either a place, or a centre and a radius_km.")
    if place is not None and not (isinstance(place, str) and place.strip()):
        raise InputError(f"place must be a name such as 'Porto, Portugal', not {place!r}.")
    if centre is not None:
        try:
            lat, lon = np.asarray(centre, float).reshape(2).tolist()
        except (TypeError, ValueError):
            lat = lon = np.nan
        if not (abs(lat) <= 90 and abs(lon) <= 180):
            raise InputError(f"centre must be a latitude and a longitude, not {centre!r}.")
        centre = [lat, lon]
    radius_km = None if radius_km is None else positive("radius_km", radius_km)
    request = {"place": place and place.strip(), "centre": centre, "radius_km": radius_km}
    _check_area(np.pi * (radius_km or 0) * (radius_km or 0), request)
    return request


def _describe(request: dict[str, Any]) -> str:
    where = repr(request["place"] or tuple(request["centre"]))
    return f"{request['radius_km']:g} km around {where}" if request["radius_km"] else where


def _check_area(area_km2: float, request: dict[str, Any]) -> None:
    if area_km2 > MAX_AREA_KM2:
        raise InputError(
            f"{_describe(request)} spans {area_km2:,.0f} km² with all that lies between its parts, "
            f"and the limit for a download is {MAX_AREA_KM2:,.0f}. Name a smaller area or a radius "
            "around its centre, or give an OpenStreetMap extract as roads."
        )


def _check_empty(folder: Path) -> None:
    if folder.is_file() or files_under(folder):
        raise InputError(f"{folder} already holds other files. Name an empty folder for the roads.")
    nearest = next(p for p in (folder, *folder.absolute().parents) if p.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{folder} cannot be written. Name another folder for the roads.")


def _download(request: dict[str, Any], path: Path) -> None:
    from osmnx import save_graphml

    from vtlib.readers.roads.graphs import from_graph

    tiles = path.parent / _TILES
    graph = _streets(_area(request), request, tiles)
    try:
        if not graph.number_of_edges():
            raise InputError(
                f"OpenStreetMap has no roads for {_describe(request)}. Name a larger area, and "
                "give a centre as latitude, then longitude."
            )
        from_graph(graph, f"The download of {_describe(request)}")  # Keep only what can be used.
    except InputError:
        shutil.rmtree(tiles, ignore_errors=True)
        raise
    graph.graph |= {"vtlib_request": json.dumps(request), "vtlib_format": FORMAT_VERSION}
    with atomic(path) as scratch:
        save_graphml(graph, scratch)
    shutil.rmtree(tiles, ignore_errors=True)


def _area(request: dict[str, Any]) -> Any:
    """The outline to keep, in degrees with the longitude first."""
    import shapely

    from vtlib.readers.roads.servers import search

    place, centre, radius_km = request["place"], request["centre"], request["radius_km"]
    found = search(place, _describe(request), outlines=not radius_km) if place else [centre]
    if not found:
        raise InputError(
            f"OpenStreetMap has no area named {place!r}. Check the spelling and add the "
            "country, or give a centre and a radius_km."
        )
    if not radius_km:
        area = shapely.make_valid(found[0])
        hull = shapely.segmentize(area.convex_hull, 1.0)
        # Sinusoidal, so areas are true. Scattered islands are small, but what they span is not.
        flat = shapely.transform(
            hull, lambda p: np.c_[p[:, 0] * np.cos(np.radians(p[:, 1])), p[:, 1]]
        )
        _check_area(flat.area * _KM_PER_DEGREE**2, request)
        return area
    lat, lon = found[0]
    lat, lon = move(lat, lon, np.linspace(0, 2 * np.pi, 64, endpoint=False), radius_km)
    if np.ptp(lon) > 180:
        raise InputError(
            f"{_describe(request)} crosses longitude 180° or a pole, which a download "
            "cannot. Give an OpenStreetMap extract as roads."
        )
    return shapely.Polygon(np.c_[lon, lat])


def _queries(area: Any) -> list[str]:
    """One for each tile that the area reaches into, for the convex hull of its part of it."""
    import shapely

    west, south, east, north = area.bounds
    km_per_lon = _KM_PER_DEGREE * max(math.cos(math.radians((south + north) / 2)), 0.01)
    xs = np.linspace(west, east, math.ceil((east - west) * km_per_lon / TILE_KM) + 1)
    ys = np.linspace(south, north, math.ceil((north - south) * _KM_PER_DEGREE / TILE_KM) + 1)
    tiles = shapely.box(xs[:-1, None], ys[:-1], xs[1:, None], ys[1:]).ravel()
    queries = []
    for part in shapely.intersection(area, tiles):
        if part.area > 0:
            hull = part.convex_hull.buffer(_MARGIN_KM / km_per_lon, quad_segs=2)
            ring = np.clip(hull.exterior.coords, [-180, -90], [180, 90])
            points = " ".join(f"{lat:.6f} {lon:.6f}" for lon, lat in ring)
            queries.append(f'way["highway"~"^({STREET.pattern})$"](poly:"{points}");(._;>;);out;')
    return queries


def _streets(area: Any, request: dict[str, Any], tiles: Path) -> "nx.MultiDiGraph":
    """The answers, read as a file of them would be, less the junctions outside the area."""
    import shapely

    from vtlib.readers.roads.osm import Extract
    from vtlib.readers.roads.servers import overpass

    extract = Extract(f"The download of {_describe(request)}")
    for query in bar(_queries(area), "Downloading roads"):
        kept, answer = tiles / f"{digest(query)}.json", None
        with contextlib.suppress(OSError, ValueError):  # Absent or damaged: ask again.
            answer = json.loads(kept.read_bytes())
        if answer is None:
            answer = overpass(query, _describe(request))
            with atomic(kept) as scratch:
                scratch.write_text(json.dumps(answer))
        extract.add_answer(answer)
    graph = extract.to_graph()
    shapely.prepare(area)
    nodes = graph.nodes.items()
    graph.remove_nodes_from(
        [n for n, at in nodes if not shapely.intersects_xy(area, at["x"], at["y"])]
    )
    return graph
