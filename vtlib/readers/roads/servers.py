"""Ask Overpass and Nominatim as their operators want: under our own name, and patiently.

Not through OSMnx, which retries for ever and takes half an answer for a whole one. Its settings
for servers, time-outs and proxies are followed, though.
"""

import os
import time
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import requests
import shapely
from osmnx import settings

from vtlib.errors import InputError
from vtlib.readers.roads.osm import is_failure

RETRY_WAITS_S = (2.0, 10.0, 30.0)
BUSY_WAITS_S = (30.0, 60.0, 120.0)  # Overpass asks for at least 30 s after a 429.
LONGEST_WAIT_S = 600.0
_BUSY = (429, 504)


def search(place: str, what: str, *, outlines: bool) -> list[Any]:
    """The outlines of the places of this name, or their latitudes and longitudes. Best first."""
    params = {"q": place, "format": "json", "dedupe": 0, "key": settings.nominatim_key}
    params |= {"limit": 50, "polygon_geojson": 1} if outlines else {"limit": 1}
    found = _ask("VTLIB_NOMINATIM_URL", settings.nominatim_url, "search", what, params=params)
    if not outlines:
        return [(float(one["lat"]), float(one["lon"])) for one in found]
    found.sort(key=lambda one: -one.get("importance", 0))
    shapes = (one["geojson"] for one in found if "geojson" in one)
    return [shapely.geometry.shape(shape) for shape in shapes if "Polygon" in shape["type"]]


def overpass(query: str, what: str) -> dict[str, Any]:
    memory = f"[maxsize:{settings.overpass_memory}]" if settings.overpass_memory else ""
    options = settings.overpass_settings.format(timeout=settings.requests_timeout, maxsize=memory)
    data = {"data": f"{options};{query}"}
    return _ask("VTLIB_OVERPASS_URL", settings.overpass_url, "interpreter", what, data=data)


def _ask(variable: str, usual_url: str, service: str, what: str, **content: Any) -> Any:
    base = (os.environ.get(variable) or usual_url).strip().rstrip("/").removesuffix(f"/{service}")
    if urlsplit(base).scheme not in ("http", "https"):
        raise InputError(f"{variable} must be an address such as {usual_url}, not {base!r}.")
    options: dict[str, Any] = {
        "method": "POST" if "data" in content else "GET",
        "url": f"{base}/{service}",
        "headers": {"User-Agent": f"vtlib/{version('vtlib')}", "Accept-Language": "en"},
        "timeout": settings.requests_timeout + 20,  # The server's own time-out says more.
    }
    attempt = 0
    while True:
        status, told_s = 0, ""
        try:
            response = requests.request(**(options | content | settings.requests_kwargs))
            status, told_s = response.status_code, response.headers.get("Retry-After", "")
            answer = response.json() if response.ok else None
            if not (problem := _problem(answer, service) if response.ok else f"status {status}"):
                return answer
        except requests.RequestException as error:
            problem = "an error page" if status else f"no answer: {type(error).__name__}"
        refused = 400 <= status < 500 and status not in _BUSY
        if refused or attempt == len(RETRY_WAITS_S):
            mend = f"Check the address {base}" if refused else "Try again later"
            raise InputError(
                f"Could not download {what} ({problem}). {mend}, name a smaller area or another "
                f"server in {variable}, or give a roads file. Finished tiles are kept."
            )
        wait_s = (BUSY_WAITS_S if status in _BUSY else RETRY_WAITS_S)[attempt]
        time.sleep(min(max(wait_s, int(told_s) if told_s.isdecimal() else 0), LONGEST_WAIT_S))
        attempt += 1


def _problem(answer: Any, service: str) -> str:
    if service == "search":
        return "" if isinstance(answer, list) else "an answer that is not Nominatim's"
    if isinstance(answer, dict) and is_failure(answer.get("remark")):
        return str(answer["remark"])
    is_answer = isinstance(answer, dict) and isinstance(answer.get("elements"), list)
    return "" if is_answer else "an answer that is not Overpass's"
