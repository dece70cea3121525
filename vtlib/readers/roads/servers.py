"""Ask Overpass and Nominatim as their operators want: under our own name, and patiently.

Not through OSMnx, which retries for ever and takes half an answer for a whole one. Its settings
for servers, time-outs and proxies are followed, though.
"""

import functools
import os
import sys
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
PUBLIC_OVERPASS = "overpass-api.de"
_BUSY = (429, 504)
_NOT_ACCEPTABLE = 406
_OWN_SERVER = (
    "your own or a paid server in VTLIB_OVERPASS_URL, or an OpenStreetMap extract as roads"
)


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
    """Overpass's answer to a query. `what` names the area, for messages."""
    memory = f"[maxsize:{settings.overpass_memory}]" if settings.overpass_memory else ""
    options = settings.overpass_settings.format(timeout=settings.requests_timeout, maxsize=memory)
    data = {"data": f"{options};{query}"}
    return _ask("VTLIB_OVERPASS_URL", settings.overpass_url, "interpreter", what, data=data)


def _ask(variable: str, usual_url: str, service: str, what: str, **content: Any) -> Any:
    """A server's answer, after a few tries if need be. `variable` may name another server."""
    base = (os.environ.get(variable) or usual_url).strip().rstrip("/").removesuffix(f"/{service}")
    if urlsplit(base).scheme not in ("http", "https"):
        raise InputError(f"{variable} must be an address such as {usual_url}, not {base!r}.")
    if (urlsplit(base).hostname or "").endswith(PUBLIC_OVERPASS):
        _tell_of_terms()
    request: dict[str, Any] = {
        "method": "POST" if "data" in content else "GET",
        "url": f"{base}/{service}",
        "headers": {"User-Agent": f"vtlib/{version('vtlib')}", "Accept-Language": "en"},
        "timeout": settings.requests_timeout + 20,  # The server's own time-out says more.
    }
    mend = f"name a smaller area or another server in {variable}, or give a roads file"
    for attempt in range(len(RETRY_WAITS_S) + 1):
        status, told_s = 0, ""
        try:
            response = requests.request(**(request | content | settings.requests_kwargs))
            status, told_s = response.status_code, response.headers.get("Retry-After", "")
            answer = response.json() if response.ok else None
            problem = _problem(answer, service) if response.ok else f"status {status}"
        except requests.RequestException as error:
            problem = "an error page" if status else f"no answer: {type(error).__name__}"
        if not problem:
            return answer
        failure = f"Could not download {what} ({problem})."
        if status == _NOT_ACCEPTABLE and service == "interpreter":
            raise InputError(
                f"{failure} Overpass answers so when it turns a client away, as under heavy load, "
                f"so a smaller area will not help. Use {_OWN_SERVER}."
            )
        if 400 <= status < 500 and status not in _BUSY:
            raise InputError(f"{failure} Check the address {base}, {mend}.")
        if attempt < len(RETRY_WAITS_S):
            wait_s = (BUSY_WAITS_S if status in _BUSY else RETRY_WAITS_S)[attempt]
            time.sleep(min(max(wait_s, int(told_s) if told_s.isdecimal() else 0), LONGEST_WAIT_S))
    raise InputError(f"{failure} Try again later, {mend}. Finished tiles are kept.")


@functools.cache  # Once, not for every tile.
def _tell_of_terms() -> None:
    print(
        "Downloading roads (© OpenStreetMap contributors, ODbL) from the public Overpass server, "
        f"whose operator rules out commercial use. For that, use {_OWN_SERVER}.",
        file=sys.stderr,
    )


def _problem(answer: Any, service: str) -> str:
    """What is wrong with an answer that came with a status of success. Blank if nothing is."""
    if service == "search":
        return "" if isinstance(answer, list) else "an answer that is not Nominatim's"
    if isinstance(answer, dict) and is_failure(answer.get("remark")):
        return str(answer["remark"])
    is_answer = isinstance(answer, dict) and isinstance(answer.get("elements"), list)
    return "" if is_answer else "an answer that is not Overpass's"
