"""The search for a lasting shift: slide the track until it lies on roads that vehicles use."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from vtlib.compiled import kernel
from vtlib.core.models.learned import remembered
from vtlib.core.models.prior import prior_of
from vtlib.core.roads.pieces import cut_into_pieces
from vtlib.core.traces.trips import Trips
from vtlib.tracker.seen import Seen, ends_s, tracks_of

GPS_KM = 0.010  # How far a fix usually is from its road's middle line.
OFF_ROAD = 0.02  # A fix on no road counts this much of one on the quietest.
APART_KM = 0.05  # Reports closer than this say the same, so one stands for them.
MOST_REPORTS, HALF_GRID = 120, 64
MOST_PEAKS, LEAST_SHARE = 6, 0.01
TRUST = 0.6  # Fixes along one street are not independent, so their evidence is played down.
HORIZONS_S = (1800.0, 3 * 3600.0, 12 * 3600.0, 3 * 86400.0, np.inf)


class Shifts(NamedTuple):
    lengths_km: np.ndarray  # A sample. Every direction is as likely.
    rest_km2: float  # The variance of the noise that is left when the shift is taken off.
    horizon_s: float  # Reports this long before or after a trip share its shift.


class Peaks(NamedTuple):
    """Possible shifts, likeliest first."""

    km: np.ndarray
    variance_km2: np.ndarray
    log_odds: np.ndarray  # From the prior, and from any reports that lie outside the trip.


def trip_shifts(seen: Seen, noise_km: np.ndarray) -> np.ndarray:
    """Each trip's usual noise: its mean, less any stray report of the next trip. NaN if silent."""
    shifts = np.full((len(seen.offsets) - 1, 2), np.nan)
    for trip, own in enumerate(np.split(noise_km, seen.offsets[1:-1])):
        if len(own):
            off_km = np.hypot(*(own - np.median(own, axis=0)).T)
            shifts[trip] = own[off_km <= 5 * np.median(off_km)].mean(axis=0)
    return shifts


def horizon_s(reports: Trips, shifts_km: np.ndarray) -> float:
    """How far apart in time two trips of one pseudonym can be, and still be shifted alike."""
    known = np.flatnonzero(np.isfinite(shifts_km[:, 0]) & bool(reports.tracks))[:2000]
    a, b = (known[i] for i in np.nonzero(reports.vehicle[known] == reports.vehicle[known, None]))
    a, b = a[a < b], b[a < b]
    band = np.searchsorted(HORIZONS_S, np.abs(reports.start_s[a] - reports.start_s[b]))
    alike, size = (shifts_km[a] * shifts_km[b]).sum(1), (shifts_km[a] ** 2).sum(1)
    horizon = 0.0
    for i, edge_s in enumerate(HORIZONS_S):
        if (band == i).sum() >= 5:
            if alike[band == i].sum() < 0.7 * size[band == i].sum():
                break
            horizon = edge_s
    return horizon


class _Streets(NamedTuple):
    start_km: np.ndarray
    along_km: np.ndarray
    traffic: np.ndarray  # At least 1.
    tree: KDTree


def _streets(history: Trips) -> _Streets:
    def build() -> _Streets:
        roads, prior = history.roads, prior_of(history)
        pieces = cut_into_pieces(roads)
        start_km, along_km = pieces.start_m / 1000, pieces.along_m / 1000
        traffic = np.minimum(prior[roads.tail], prior[roads.head])[pieces.edge]
        traffic = np.maximum(
            traffic / np.quantile(prior, 0.05, weights=prior, method="inverted_cdf"), 0.2
        )
        return _Streets(start_km, along_km, traffic / 0.2, KDTree(start_km + along_km / 2))

    return remembered(history, "streets", build)


@kernel(fastmath=True)
def _draw(
    picture: np.ndarray,
    start: np.ndarray,
    along: np.ndarray,
    traffic: np.ndarray,
    width: float,
) -> None:
    """Draw each piece as bright as its traffic, fading with distance. Units are pixels."""
    reach, last = 4 * width, len(picture) - 1
    for k in range(len(start)):
        (sx, sy), (ax, ay) = start[k], along[k]
        length = ax * ax + ay * ay + 1e-9
        for i in range(
            max(int(min(sx, sx + ax) - reach), 0), min(int(max(sx, sx + ax) + reach), last) + 1
        ):
            for j in range(
                max(int(min(sy, sy + ay) - reach), 0), min(int(max(sy, sy + ay) + reach), last) + 1
            ):
                part = min(max(((i - sx) * ax + (j - sy) * ay) / length, 0.0), 1.0)
                off = ((i - sx - part * ax) ** 2 + (j - sy - part * ay) ** 2) / width**2
                if off < 16:
                    picture[i, j] = max(picture[i, j], traffic[k] / (1 + off / 5) ** 3)


def _scores(
    streets: _Streets, points_km: np.ndarray, step_km: float, half: int, rest_km2: float
) -> np.ndarray:
    """The log likelihood of the points under each shift of a square grid around 0."""
    size, radius_km = 2 * half + 1, 1.42 * half * step_km + 0.15
    apart_km = step_km * (np.arange(size) - np.arange(size)[:, None])
    blur = np.exp(-(apart_km**2) / (2 * rest_km2 + 1e-9)).astype(np.float32)
    blur /= blur.sum(axis=1, keepdims=True)
    width, total = max(GPS_KM / step_km, 0.7), np.zeros((size, size))
    for point, near in zip(
        points_km, streets.tree.query_ball_point(points_km, radius_km), strict=True
    ):
        picture, near = np.zeros((size, size), np.float32), np.array(near, int)
        start = (point - streets.start_km[near]) / step_km + half
        _draw(picture, start, -streets.along_km[near] / step_km, streets.traffic[near], width)
        total += np.log(
            (blur @ picture @ blur.T if 4 * rest_km2 > step_km**2 else picture) + OFF_ROAD
        )
    return total


def _thinned(points_km: np.ndarray, apart_km: float) -> np.ndarray:
    first = np.unique(np.floor(points_km / apart_km) @ [1, 1e6], return_index=True)[1]
    first.sort()
    return points_km[
        first[np.linspace(0, len(first) - 1, min(len(first), MOST_REPORTS)).astype(int)]
    ]


def _log_prior(shifts: Shifts, km: np.ndarray, step_km: float) -> np.ndarray:
    lengths = shifts.lengths_km
    spread = np.subtract(*np.quantile(lengths, [0.75, 0.25]))
    width = max(spread * len(np.unique(lengths.round(3))) ** -0.2, step_km / 2)
    sample = np.quantile(lengths, np.linspace(0.005, 0.995, 100))
    rings = np.linspace(0, sample[-1] + 5 * width, 400)
    density = np.exp(-(((rings[:, None] - sample) / width) ** 2) / 2) / np.maximum(sample, width)
    density = density.sum(axis=1)
    return np.interp(km, rings, np.log(density / density.max() + 1e-4))


def peaks_of(history: Trips, shifts: Shifts, points_km: np.ndarray, *, own: bool) -> Peaks:
    """The likeliest shifts. If the points are the trip's `own`, the tracker will weigh them."""
    streets, rest_km = _streets(history), np.sqrt(shifts.rest_km2)
    radius_km = 1.1 * np.quantile(shifts.lengths_km, 0.995) + 2 * rest_km + 3 * GPS_KM
    step_km = max(radius_km / HALF_GRID, GPS_KM, rest_km / 4)
    half, points_km = int(radius_km / step_km) + 1, _thinned(points_km, max(APART_KM, rest_km / 2))
    grid_km = step_km * (np.moveaxis(np.indices((2 * half + 1,) * 2), 0, 2) - half)
    prior = _log_prior(shifts, np.hypot(*grid_km.T), step_km)
    score = prior + TRUST * _scores(streets, points_km, step_km, half, shifts.rest_km2)
    weight = np.exp(score - score.max())

    # Each cell's weight goes to the nearest of the highest peaks.
    summits = np.argwhere((score == maximum_filter(score, 5)) & (weight > LEAST_SHARE))
    summits = summits[np.argsort(-score[tuple(summits.T)])[:MOST_PEAKS]]
    km, cells_km = grid_km[tuple(summits.T)], grid_km.reshape(-1, 2)
    apart_km, peak = KDTree(km).query(cells_km)
    weight = weight.ravel() * (apart_km < 3 * (rest_km + step_km))
    mass = np.bincount(peak, weight)
    variance_km2 = np.bincount(peak, weight * apart_km**2) / mass / 2
    if step_km > rest_km:  # The grid is what limits it, so look closer.
        fine_km = step_km / 4 * (np.moveaxis(np.indices((13, 13)), 0, 2) - 6)
        for i, centre in enumerate(km):
            fine = _log_prior(shifts, np.linalg.norm(centre + fine_km, axis=2), step_km / 2)
            fine += TRUST * _scores(streets, points_km - centre, step_km / 4, 6, shifts.rest_km2)
            km[i] += np.average(fine_km, (0, 1), np.exp(fine - fine.max()))
    log_odds = np.log(mass) - own * (score - prior)[tuple(summits.T)]
    return Peaks(km, variance_km2, log_odds)


def slide(history: Trips, shifts: Shifts, reports: Trips, seen: Seen, live: bool) -> list[Peaks]:
    """Each trip's possible shifts. A `live` tracker may use only the reports before the trip."""
    found, lasts_s = {}, ends_s(reports)
    unknown = Peaks(np.zeros((1, 2)), np.array([np.mean(shifts.lengths_km**2) / 2]), np.zeros(1))
    for trips, time_s, xy_km in tracks_of(reports):
        solved: dict[tuple[int, ...], Peaks] = {}
        for trip in trips.tolist():
            points_km = seen.xy_km[seen.offsets[trip] : seen.offsets[trip + 1]]
            window: tuple[int, ...] = (trip,)
            if shifts.horizon_s:
                until_s = reports.start_s[trip] if live else lasts_s[trip] + shifts.horizon_s
                window = tuple(
                    time_s.searchsorted([reports.start_s[trip] - shifts.horizon_s, until_s])
                )
                points_km = xy_km[slice(*window)]
            if window not in solved:
                own = not shifts.horizon_s
                solved[window] = (
                    peaks_of(history, shifts, points_km, own=own) if len(points_km) else unknown
                )
            found[trip] = solved[window]
    return [found[trip] for trip in range(len(reports))]
