"""What the mechanisms whose noise has a memory share."""

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import BLUR_KM, Draw
from vtlib.core.mechanisms.traits import Traits
from vtlib.core.roads.geo import EARTH_RADIUS_KM
from vtlib.core.traces.batch import Batch, Memory


class Remembering(Mechanism):
    """Noise on coordinates that depends on the past. It sends points, and needs no roads.

    On real fixes it never looks at where trips begin, since that would show in its reports.
    """

    _traits = Traits(needs_nodes=False, recalls=1)
    _spells_defaults = True
    _n_uniforms = 3  # Drawn for each report, whether or not it uses them.

    def _noisy(self, past: np.ndarray, fixes: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """(lat, lon) to send for each (gap_s, lat, lon). An infinite gap starts afresh.

        `past` is four numbers, which it reads and updates.
        """
        raise NotImplementedError

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        rows = np.empty((len(fixes), 3))
        rows[:, 1], rows[:, 2] = fixes.lat, fixes.lon
        rows[0, 0] = abs(fixes.time_s[0] - memory.get("last_s", -np.inf))  # A clock can step back.
        rows[1:, 0] = fixes.time_s[1:] - fixes.time_s[:-1]
        if fixes.slots is not None:
            rows[fixes.steps({}) == 0, 0] = np.inf
        if "past" not in memory:
            memory["past"] = np.zeros(4)
        memory["last_s"] = fixes.time_s[-1]
        sent = self._noisy(memory["past"], rows, rng.random((len(fixes), self._n_uniforms)))
        return fixes.at(sent[:, 0], sent[:, 1])

    @property
    def _blur_km(self) -> float:
        return 0.0 if self.history.placed_km is None else BLUR_KM


def laplace_draws(eps_per_km: float) -> Draw:
    """A function that draws n vectors of planar Laplace noise, in km."""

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


@kernel()
def apart_km(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    """`roads.geo.haversine_km` for one pair of points."""
    across = np.cos(np.radians(lat1)) * np.cos(np.radians(lat2))
    h = np.sin(np.radians(lat2 - lat1) / 2) ** 2 + across * np.sin(np.radians(lon2 - lon1) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(min(h, 1.0)))
