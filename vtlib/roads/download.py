"""Fetch a drive network from OpenStreetMap through OSMnx, once, and keep it."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from vtlib.errors import InputError, positive
from vtlib.io.archives import files_under, members
from vtlib.roads.geo import move
from vtlib.roads.network import RoadNetwork
from vtlib.store import atomic

FILE_NAME = "openstreetmap.graphml"
FORMAT_VERSION = 1
RETRY_WAITS_S = (2.0, 10.0, 30.0)
MAX_AREA_KM2 = 40_000.0
_ENDPOINTS = {"overpass_url": "VTLIB_OVERPASS_URL", "nominatim_url": "VTLIB_NOMINATIM_URL"}


def download_roads(
    folder: str | os.PathLike[str],
    *,
    place: str | None = None,
    centre: tuple[float, float] | None = None,
    radius_km: float | None = None,
) -> RoadNetwork:
    """The drive network of a place, or of a disc around a place or a (latitude, longitude).

    It is kept in `folder`, where `read_roads` and a second call find it without the network.
    The variables VTLIB_OVERPASS_URL and VTLIB_NOMINATIM_URL name other servers than the public
    ones. The data is © OpenStreetMap contributors, under the ODbL.
    """
    from vtlib.roads.graphs import from_graph, load_graphml

    request = _request(place, centre, radius_km)
    path = Path(folder).expanduser() / FILE_NAME
    if not path.exists():
        _check_empty(path.parent)
        graph = _fetch(request)
        from_graph(graph, f"The download of {_describe(request)}")  # Keep only what can be used.
        graph.graph |= {"vtlib_request": json.dumps(request), "vtlib_format": FORMAT_VERSION}
        from osmnx import save_graphml

        with atomic(path) as scratch:
            save_graphml(graph, scratch)
    (graph,) = (load_graphml(member) for member in members(path))
    if graph.graph.get("vtlib_request") != json.dumps(request):
        raise InputError(
            f"{path} holds another area than {_describe(request)}. "
            "Delete it, or name another folder."
        )
    return from_graph(graph, str(path))


def _request(place: str | None, centre: Any, radius_km: float | None) -> dict[str, Any]:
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
            f"{_describe(request)} covers {area_km2:,.0f} km², and the limit for a download is "
            f"{MAX_AREA_KM2:,.0f}. Name a smaller area, or give an OpenStreetMap extract as roads."
        )


def _check_empty(folder: Path) -> None:
    if folder.is_file() or files_under(folder):
        raise InputError(f"{folder} already holds other files. Name an empty folder for the roads.")
    nearest = next(p for p in (folder, *folder.absolute().parents) if p.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{folder} cannot be written. Name another folder for the roads.")


def _fetch(request: dict[str, Any]) -> Any:
    import osmnx
    import shapely

    place, centre, radius_km = request["place"], request["centre"], request["radius_km"]
    with _osmnx_settings():
        try:
            if radius_km:
                lat, lon = centre or _retrying(lambda: osmnx.geocode(place), request)
                ring = move(lat, lon, np.linspace(0, 2 * np.pi, 64, endpoint=False), radius_km)
                if np.ptp(ring[1]) > 180:
                    raise InputError(
                        f"{_describe(request)} crosses longitude 180° or a pole, which a download "
                        "cannot. Give an OpenStreetMap extract as roads."
                    )
                area = shapely.Polygon(np.column_stack(ring[::-1]))
            else:
                outline = _retrying(lambda: osmnx.geocode_to_gdf(place), request)
                _check_area(outline.to_crs("EPSG:6933").area.sum() / 1e6, request)
                area = outline.union_all()
        except InputError:
            raise
        except (ValueError, TypeError) as error:  # OSMnx's for no match, and for no outline.
            raise InputError(
                f"OpenStreetMap has no area named {place!r}. Check the spelling and add the "
                "country, or give a centre and a radius_km."
            ) from error
        try:
            return _retrying(
                lambda: osmnx.graph_from_polygon(area, network_type="drive", retain_all=True),
                request,
            )
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"OpenStreetMap has no roads for {_describe(request)}. Name a larger area, and "
                "give a centre as latitude, then longitude."
            ) from error


def _retrying(call: Callable[[], Any], request: dict[str, Any]) -> Any:
    import requests

    waits_s = list(RETRY_WAITS_S)
    while True:
        try:
            return call()
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            refused = status is not None and 400 <= status < 500 and status != 429
            if refused or not waits_s:
                reason = error if status else f"no answer: {type(error).__name__}"
                raise InputError(
                    f"Could not download {_describe(request)} ({reason}). Try again later, name "
                    f"another server in {' or '.join(_ENDPOINTS.values())}, or give a roads file."
                ) from error
            time.sleep(waits_s.pop(0))


def _refuse_failure(response: Any, **_: Any) -> None:
    """Raise before OSMnx sees a failure: it would retry for ever, or accept half an answer."""
    import requests

    if response.is_redirect:
        return
    problem = None if response.ok else f"status {response.status_code}"
    if response.ok:
        try:
            answer = response.json()
        except ValueError:
            answer = {"remark": "an error page"}
        if isinstance(answer, dict) and "error" in str(answer.get("remark")):
            problem = answer["remark"]
    if problem:
        raise requests.HTTPError(f"the server answered with {problem}", response=response)


@contextmanager
def _osmnx_settings() -> Iterator[None]:
    """OSMnx is configured through globals, which belong to the user: put them back."""
    from osmnx import settings

    ours = {
        "use_cache": False,
        "cache_only_mode": False,
        "overpass_rate_limit": False,  # Polling for a free slot has no end either.
        "doh_url_template": None,  # Or a failed look-up goes to a public resolver.
        "requests_kwargs": {**settings.requests_kwargs, "hooks": {"response": _refuse_failure}},
        **{name: os.environ[var] for name, var in _ENDPOINTS.items() if os.environ.get(var)},
    }
    theirs = {name: getattr(settings, name) for name in ours}
    getaddrinfo = socket.getaddrinfo  # OSMnx replaces it, to pin the server's address.
    vars(settings).update(ours)
    try:
        yield
    finally:
        vars(settings).update(theirs)
        socket.getaddrinfo = getaddrinfo
