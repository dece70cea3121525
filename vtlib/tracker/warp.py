"""The part of the noise that the place alone decides: one shift for all, a turn, a bent map."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from vtlib.core.roads.geo import from_plane_km, to_plane_km
from vtlib.core.traces.tracks import new_track
from vtlib.core.traces.trips import Trips

NEIGHBOURS, MOST_PAIRS = 7, 30_000
# Any noise leans a little away from the busy roads. The tracker knows those roads already.
LEFT_AT_MOST = 0.7


class Warp:
    """Noise as an affine function of the report and, if `bent`, what that leaves near it."""

    def __init__(self, xy_km: np.ndarray, noise_km: np.ndarray, *, bent: bool) -> None:
        design, kept = np.c_[xy_km, np.ones(len(xy_km))], np.ones(len(xy_km), bool)
        for _ in range(3):
            self._affine = np.linalg.lstsq(design[kept], noise_km[kept])[0]
            self._left_km = noise_km - design @ self._affine
            off_km = np.hypot(*self._left_km.T)
            kept = off_km <= 4 * np.median(off_km)
        self._tree = KDTree(xy_km) if bent else None

    def noise_km(self, xy_km: np.ndarray) -> np.ndarray:
        distinct, at = np.unique(xy_km @ [1, 1j], return_inverse=True)  # A repeat stays a repeat.
        points_km = np.c_[distinct.real, distinct.imag]
        found = points_km @ self._affine[:2] + self._affine[2]
        if self._tree is not None:
            found += np.median(self._left_km[self._tree.query(points_km, NEIGHBOURS)[1]], axis=1)
        return found[at]

    def undo(self, reports: Trips) -> Trips:
        centre, tracks = reports.roads.centre, {}
        for name, track in reports.tracks.items():
            xy_km = to_plane_km(centre, track["lat"], track["lon"])
            place = from_plane_km(centre, xy_km - self.noise_km(xy_km))
            tracks[name] = new_track(track["time_s"], *place)
        placed_km = reports.xy_km - self.noise_km(reports.xy_km)
        return replace(reports, placed_km=placed_km, tracks=tracks)


def fit_warp(xy_km: np.ndarray, noise_km: np.ndarray, group: np.ndarray) -> Warp | None:
    """The simplest warp that explains much of the noise of held-out groups, if any does."""
    some = slice(None, None, len(xy_km) // MOST_PAIRS + 1)
    xy_km, noise_km = xy_km[some], noise_km[some]
    held = np.unique(group[some], return_inverse=True)[1] % 3 == 1
    if min(held.sum(), (~held).sum()) < 5 * NEIGHBOURS:
        return None
    found, least_km = None, np.hypot(*noise_km[held].T).mean()
    for bent in (False, True):
        left_km = noise_km[held] - Warp(xy_km[~held], noise_km[~held], bent=bent).noise_km(
            xy_km[held]
        )
        if (off_km := np.hypot(*left_km.T).mean()) < LEFT_AT_MOST * least_km - 0.002:
            found, least_km = Warp(xy_km, noise_km, bent=bent), off_km
    return found
