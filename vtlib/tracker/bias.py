"""The bias field: the part of the noise that the place alone decides.

Examples are one shift for all vehicles, a rotation, and a bent map.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from vtlib.core.roads.geo import from_plane_km, to_plane_km
from vtlib.core.traces.tracks import new_track
from vtlib.core.traces.trips import Trips

NEIGHBOURS = 7
MOST_PAIRS = 30_000
OUTLIER_MEDIANS = 4  # A residual of more medians than this is left out of the next affine fit.
# A field is worth taking off if it leaves less than this share of the noise, less a little more.
LEFT_AT_MOST, LEAST_GAIN_KM = 0.7, 0.002


class BiasField:
    """Noise as an affine function of a point and, if `bent`, the median of what that leaves nearby.

    The affine part takes the true positions as instruments. Plain regression on the reports would
    pull all of them toward the middle of the area, as a report far out tends to have far-out noise.
    """

    def __init__(
        self, xy_km: np.ndarray, noise_km: np.ndarray, true_km: np.ndarray, *, bent: bool
    ) -> None:
        ones = np.ones(len(xy_km))
        design, instruments = np.c_[xy_km, ones], np.c_[true_km, ones]
        kept = ones > 0
        for _ in range(3):
            weights = instruments[kept].T
            self._affine = np.linalg.lstsq(weights @ design[kept], weights @ noise_km[kept])[0]
            self._left_km = noise_km - design @ self._affine
            off_km = np.hypot(*self._left_km.T)
            kept = off_km <= OUTLIER_MEDIANS * np.median(off_km)
        self._tree = KDTree(xy_km) if bent else None

    def at(self, xy_km: np.ndarray) -> np.ndarray:
        """The bias at each point, in km."""
        # Each distinct point is worked out once, so that a repeat stays exactly a repeat.
        distinct, which = np.unique(xy_km @ [1, 1j], return_inverse=True)
        points_km = np.c_[distinct.real, distinct.imag]
        bias_km = points_km @ self._affine[:2] + self._affine[2]
        if self._tree is not None:
            neighbours = self._tree.query(points_km, NEIGHBOURS)[1]
            bias_km += np.median(self._left_km[neighbours], axis=1)
        return bias_km[which]

    def removed_from(self, reports: Trips) -> Trips:
        centre, tracks = reports.roads.centre, {}
        for name, track in reports.tracks.items():
            xy_km = to_plane_km(centre, track["lat"], track["lon"])
            lat, lon = from_plane_km(centre, xy_km - self.at(xy_km))
            tracks[name] = new_track(track["time_s"], lat, lon)
        return replace(reports, placed_km=reports.xy_km - self.at(reports.xy_km), tracks=tracks)


def fit_bias(reported_km: np.ndarray, noise_km: np.ndarray, group: np.ndarray) -> BiasField | None:
    """The simplest field over the reports that explains much of held-out groups' noise, if any.

    A field over the true positions must explain it too. Where random noise is as wide as the area,
    a report tells much of its own noise, yet taking that off would spoil the average of many.
    """
    some = slice(None, None, len(reported_km) // MOST_PAIRS + 1)
    reported_km, noise_km = reported_km[some], noise_km[some]
    true_km = reported_km - noise_km
    held = np.unique(group[some], return_inverse=True)[1] % 3 == 1
    if min(held.sum(), (~held).sum()) < 5 * NEIGHBOURS:
        return None

    def left_km(xy_km: np.ndarray, bent: bool) -> float:
        field = BiasField(xy_km[~held], noise_km[~held], true_km[~held], bent=bent)
        return float(np.hypot(*(noise_km[held] - field.at(xy_km[held])).T).mean())

    found, least_km = None, float(np.hypot(*noise_km[held].T).mean())
    for bent in (False, True):
        by_report_km, by_truth_km = left_km(reported_km, bent), left_km(true_km, bent)
        if max(by_report_km, by_truth_km) < LEFT_AT_MOST * least_km - LEAST_GAIN_KM:
            found, least_km = BiasField(reported_km, noise_km, true_km, bent=bent), by_report_km
    return found
