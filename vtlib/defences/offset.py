"""A fixed shift in a random direction."""

from dataclasses import replace

import numpy as np

from vtlib.core.roads.geo import move
from vtlib.core.traces.batch import Batch, Memory
from vtlib.defences.pseudonyms import trips_so_far
from vtlib.defences.unchanged import NO_NOISE, Noiseless
from vtlib.errors import one_of, positive


class Offset(Noiseless):
    """One shift of `km` in a random direction for each trip, or for each vehicle."""

    name = "offset"
    _witness = "A report is at a fixed distance from the true position, and from no nearer one."

    def __init__(self, *, km: float = 0.3, per: str = "trip") -> None:
        self.km, self.per = positive("km", km), one_of("per", per, ("trip", "vehicle"))
        lasting = ("bearing",) if per == "vehicle" else ()
        self._traits = replace(NO_NOISE, shifts=True, reads_trips=per == "trip", lasting=lasting)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        if "bearing" not in memory:
            memory["bearing"] = rng.uniform(0, 2 * np.pi)
        bearing = memory["bearing"]
        if self.per == "trip":
            n_before = memory.get("n_trips", 0)
            n_new = trips_so_far(fixes, memory) - n_before
            bearings = np.r_[bearing, rng.uniform(0, 2 * np.pi, n_new[-1])]
            bearing, memory["bearing"] = bearings[n_new], bearings[-1]
        return fixes.at(*move(fixes.lat, fixes.lon, bearing, self.km))
