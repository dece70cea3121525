"""A stand-in for Overpass and Nominatim on loopback, so that no test downloads anything.

    with openstreetmap() as server:
        download_roads(folder, place=PLACE)

While it runs, the environment points vtlib at it, in this process and in any that it starts.
"""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, urlsplit

PLACE = "Testville"
CENTRE = (41.15, -8.64)


def grid_answer(size=8, step_deg=0.002):
    """An Overpass answer with a square grid of two-way streets around CENTRE."""
    nodes = [
        {
            "type": "node",
            "id": 1 + row * size + column,
            "lat": round(CENTRE[0] + (row - (size - 1) / 2) * step_deg, 7),
            "lon": round(CENTRE[1] + (column - (size - 1) / 2) * step_deg, 7),
        }
        for row in range(size)
        for column in range(size)
    ]
    ids = [node["id"] for node in nodes]
    streets = [ids[i * size : (i + 1) * size] for i in range(size)]
    streets += [ids[i::size] for i in range(size)]
    tags = {"highway": "residential", "maxspeed": "30"}
    ways = [{"type": "way", "id": 1 + i, "nodes": s, "tags": tags} for i, s in enumerate(streets)]
    return {"version": 0.6, "elements": nodes + ways}


def _place_around(answer):
    nodes = [element for element in answer["elements"] if element["type"] == "node"]
    lats, lons = ([node[key] for node in nodes] or [0.0] for key in ("lat", "lon"))
    south, north = min(lats) - 0.001, max(lats) + 0.001
    west, east = min(lons) - 0.001, max(lons) + 0.001
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    return {
        "display_name": PLACE,
        "importance": 1,
        "lat": str((south + north) / 2),
        "lon": str((west + east) / 2),
        "boundingbox": [str(edge) for edge in (south, north, west, east)],
        "geojson": {"type": "Polygon", "coordinates": [ring]},
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query).get("q", [""])[0]
        self._reply([self.server.place] if query == PLACE else [])

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.queries.append(form["data"][0])
        self._reply(self.server.answer)

    def _reply(self, content):
        self.server.requests.append(urlsplit(self.path).path)
        self.server.agents.add(self.headers["User-Agent"])
        failure = self.server.failures.pop(0) if self.server.failures else self.server.busy()
        status, body, *headers = failure or (200, json.dumps(content).encode())
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def openstreetmap(answer=None, *, failures=(), busy=lambda: None):
    """Serve an Overpass `answer` (a dict or a file; by default a grid), known by the name PLACE.

    The first requests get the (status, body, header...) of `failures`, where None is the usual
    answer. Later ones get what `busy` returns. The server lists the paths that were asked for in
    `requests`, the Overpass `queries`, and the clients' names in `agents`.
    """
    if isinstance(answer, str | Path):
        answer = json.loads(Path(answer).read_bytes())
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer = answer or grid_answer()
        server.place = _place_around(server.answer)
        server.failures, server.requests = list(failures), []
        server.busy, server.queries, server.agents = busy, [], set()
        url = f"http://127.0.0.1:{server.server_port}"
        variables = {"VTLIB_OVERPASS_URL": f"{url}/api", "VTLIB_NOMINATIM_URL": f"{url}/"}
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            with mock.patch.dict(os.environ, variables):
                yield server
        finally:
            server.shutdown()
            thread.join()
