"""The steps from fix to fix, by which one reading of a table is judged against another."""

from typing import NamedTuple

import numpy as np

from vtlib.core.roads.geo import haversine_km
from vtlib.readers.cells import Floats

_BEYOND_ANY_VEHICLE_M_S = 100.0
_GPS_ERROR_M = 200.0


class Steps(NamedTuple):
    """One element for each two fixes of a vehicle that follow each other in time."""

    row: np.ndarray  # The later fix.
    length_m: Floats
    time_s: Floats

    @property
    def jumps(self) -> np.ndarray:
        """The later fixes of the steps that no vehicle could have driven."""
        return self.row[self.length_m > _GPS_ERROR_M + _BEYOND_ANY_VEHICLE_M_S * self.time_s]


def steps_of(vehicle: np.ndarray, time_s: Floats, lat: Floats, lon: Floats) -> Steps:
    order = np.lexsort((time_s, vehicle))
    same = vehicle[order[1:]] == vehicle[order[:-1]]
    before, after = order[:-1][same], order[1:][same]
    length_m = 1000 * haversine_km(lat[before], lon[before], lat[after], lon[after])
    return Steps(after, length_m, time_s[after] - time_s[before])
