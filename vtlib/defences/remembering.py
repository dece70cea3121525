"""What noise with a memory shares: one kernel serves trips, real fixes and a live stream."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd

from vtlib.compiled import kernel
from vtlib.core.mechanisms.base import Mechanism, Reporter
from vtlib.core.mechanisms.likelihood import BLUR_KM, Draw
from vtlib.core.roads.geo import EARTH_RADIUS_KM, to_plane_km
from vtlib.core.traces.tracks import seconds_of
from vtlib.core.traces.trips import Trips

Stream = Callable[[float, float, float], tuple[float, float] | None]  # Of time_s, lat and lon.


class Remembering(Mechanism):
    """Noise on coordinates that depends on the past. It sends points, and needs no roads.

    On real fixes it never looks at where trips begin, since that would show in its reports.
    """

    _on_points = _spells_defaults = True
    _recalls = 1  # How many earlier reports a report's likelihood needs.
    _stride = 1  # Slots from one report to the next. A chain that thins them sets it.
    _uniforms = 3  # Drawn for each report, whether or not it uses them.

    def _steps(self, memory: np.ndarray, fixes: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """(lat, lon) to send for each (gap_s, lat, lon). An infinite gap starts afresh."""
        raise NotImplementedError

    def _run(self, fixes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._steps(np.zeros(4), fixes, rng.random((len(fixes), self._uniforms))).T

    @property
    def _gap_s(self) -> float:
        return self.history.interval_s * self._stride

    @property
    def _blur_km(self) -> float:
        return 0.0 if self.history.placed_km is None else BLUR_KM

    def _obfuscate(self, trips: Trips, rng: np.random.Generator) -> Trips:
        gap_s = np.where(trips.step, trips.interval_s * self._stride, np.inf)
        sent = self._run(np.column_stack([gap_s, *trips.lat_lon]), rng)
        return trips.with_positions(to_plane_km(trips.roads.centre, *sent))

    def _send_fixes(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        gap_s = np.diff(seconds_of(fixes["time"]), prepend=-np.inf)
        lat, lon = self._run(np.column_stack([gap_s, fixes["lat"], fixes["lon"]]), rng)
        return fixes.assign(lat=lat, lon=lon)

    def _stream(self, rng: np.random.Generator) -> Callable[..., tuple[float, float]]:
        memory, last_s = np.zeros(4), -np.inf

        def step(time_s: float, lat: float, lon: float) -> tuple[float, float]:
            nonlocal last_s
            fix, last_s = np.array([[time_s - last_s, lat, lon]]), time_s
            lat, lon = self._steps(memory, fix, rng.random((1, self._uniforms)))[0].tolist()
            return lat, lon

        return step

    def _start(self, rng: np.random.Generator) -> Reporter:
        roads, step, time_s = self.roads, self._stream(rng), itertools.count(0.0, self._gap_s)
        return lambda node: int(
            roads.nearest(*step(next(time_s), roads.lat[node], roads.lon[node]))
        )


def laplace_draws(eps_per_km: float) -> Draw:
    def draw(n: int, rng: np.random.Generator) -> np.ndarray:
        bearing = rng.uniform(0, 2 * np.pi, n)
        return np.c_[np.sin(bearing), np.cos(bearing)] * rng.gamma(2, 1 / eps_per_km, (n, 1))

    return draw


@kernel()
def laplace_km(uniform: np.ndarray, eps_per_km: float) -> tuple[float, float]:
    """Planar Laplace noise, east and north, from three uniform draws."""
    km = -(np.log1p(-uniform[1]) + np.log1p(-uniform[2])) / eps_per_km
    return km * np.sin(2 * np.pi * uniform[0]), km * np.cos(2 * np.pi * uniform[0])


@kernel()
def shifted(lat: float, lon: float, east_km: float, north_km: float) -> tuple[float, float]:
    """`roads.geo.move` for one point."""
    phi, arc = np.radians(lat), np.hypot(east_km, north_km) / EARTH_RADIUS_KM
    bearing = np.arctan2(east_km, north_km)
    sin_end = np.sin(phi) * np.cos(arc) + np.cos(phi) * np.sin(arc) * np.cos(bearing)
    turn = np.arctan2(
        np.sin(bearing) * np.sin(arc) * np.cos(phi), np.cos(arc) - np.sin(phi) * sin_end
    )
    end_lat = np.degrees(np.arcsin(min(max(sin_end, -1.0), 1.0)))
    return end_lat, (lon + np.degrees(turn) + 180) % 360 - 180
