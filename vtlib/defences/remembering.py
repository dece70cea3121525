"""What the mechanisms whose noise has a memory share."""

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import BLUR_KM, Draw
from vtlib.core.mechanisms.traits import Traits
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
        rows = _with_gaps(memory.get("last_s", -np.inf), fixes.time_s, fixes.lat, fixes.lon)
        if fixes.slots is not None:
            rows[fixes.steps({}) == 0, 0] = np.inf
        if "past" not in memory:
            memory["past"] = np.zeros(4)
        memory["last_s"] = fixes.time_s[-1]
        sent = self._noisy(memory["past"], rows, rng.random((len(rows), self._n_uniforms)))
        return fixes.at(sent[:, 0], sent[:, 1])

    @property
    def _blur_km(self) -> float:
        return 0.0 if self.history.placed_km is None else BLUR_KM


@kernel()
def _with_gaps(last_s: float, time_s: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """(gap_s, lat, lon) of each fix."""
    rows = np.empty((len(time_s), 3))
    for i in range(len(time_s)):
        rows[i, 0] = abs(time_s[i] - last_s)  # A clock can step back.
        rows[i, 1], rows[i, 2], last_s = lat[i], lon[i], time_s[i]
    return rows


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
