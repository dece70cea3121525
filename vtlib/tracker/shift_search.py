"""The search for a lasting shift: move the track until it lies on roads that vehicles use."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from vtlib.compiled import kernel
from vtlib.core.attacks.observations import Observations, ends_s, plane_tracks
from vtlib.core.models.prior import prior_of
from vtlib.core.roads.pieces import cut_into_pieces
from vtlib.core.traces.trips import Trips

GPS_KM = 0.010  # How far a fix usually is from its road's middle line.
QUIETEST = 0.2  # No road counts as quieter than this share of a quiet one's traffic.
OFF_ROAD = 0.02  # A fix on no road counts this much of one on the quietest.
APART_KM = 0.05  # Reports closer than this say the same, so one stands for them.
MOST_REPORTS = 120
HALF_GRID = 64  # The most steps that the grid of shifts takes each way.
FINE_STEPS, FINE_HALF_GRID = 4, 6  # A closer look divides a step so often, and takes so many.
MOST_CANDIDATES = 6
LEAST_SHARE = 0.01  # Of the best shift's likelihood, that a candidate needs.
TEMPERING = 0.6  # Fixes along one street are not independent, so their evidence is played down.

HORIZONS_S = (1800.0, 3 * 3600.0, 12 * 3600.0, 3 * 86400.0, np.inf)
HORIZON_TRIPS, LEAST_PAIRS = 2000, 5
LEAST_CORRELATION = 0.7  # Of the shifts of two trips, for them to count as one.


class ShiftPrior(NamedTuple):
    """What history shows of a mechanism's shifts."""

    lengths_km: np.ndarray  # A sample. Every direction is as likely.
    rest_km2: float  # The variance of the noise that is left when the shift is taken off.
    horizon_s: float  # Reports this long before or after a trip share its shift.


class ShiftCandidates(NamedTuple):
    """A trip's possible shifts, likeliest first."""

    km: np.ndarray
    variance_km2: np.ndarray
    log_odds: np.ndarray  # From the prior, and from any reports that lie outside the trip.


def trip_shifts(observed: Observations, noise_km: np.ndarray) -> np.ndarray:
    """Each trip's usual noise: its mean, less any stray report of the next trip. NaN if silent."""
    shifts_km = np.full((len(observed.offsets) - 1, 2), np.nan)
    for trip, own_km in enumerate(np.split(noise_km, observed.offsets[1:-1])):
        if len(own_km):
            off_km = np.hypot(*(own_km - np.median(own_km, axis=0)).T)
            shifts_km[trip] = own_km[off_km <= 5 * np.median(off_km)].mean(axis=0)
    return shifts_km


def fit_horizon_s(reports: Trips, shifts_km: np.ndarray) -> float:
    """How far apart in time two trips of one pseudonym can be, and still be shifted alike."""
    if not reports.tracks:
        return 0.0
    known = np.flatnonzero(np.isfinite(shifts_km[:, 0]))[:HORIZON_TRIPS]
    same_name = reports.vehicle[known] == reports.vehicle[known, None]
    first, second = known[np.argwhere(np.triu(same_name, 1))].T
    band = np.searchsorted(HORIZONS_S, np.abs(reports.start_s[first] - reports.start_s[second]))
    product = (shifts_km[first] * shifts_km[second]).sum(axis=1)
    square = (shifts_km[first] ** 2).sum(axis=1)
    horizon_s = 0.0
    for i, edge_s in enumerate(HORIZONS_S):
        inside = band == i
        if inside.sum() >= LEAST_PAIRS:
            if product[inside].sum() < LEAST_CORRELATION * square[inside].sum():
                break
            horizon_s = edge_s
    return horizon_s


def search_shifts(
    history: Trips, prior: ShiftPrior, reports: Trips, observed: Observations, live: bool
) -> list[ShiftCandidates]:
    """Each trip's possible shifts. A `live` tracker may use only the reports before the trip."""
    streets = history.models.get("streets", lambda: _streets(history))
    prior_km2 = np.mean(prior.lengths_km**2) / 2
    unknown = ShiftCandidates(np.zeros((1, 2)), np.array([prior_km2]), np.zeros(1))

    def search(points_km: np.ndarray) -> ShiftCandidates:
        return _candidates(streets, prior, points_km) if len(points_km) else unknown

    if not prior.horizon_s:
        return [search(points_km) for points_km in np.split(observed.xy_km, observed.offsets[1:-1])]
    since_s = reports.start_s - prior.horizon_s
    until_s = reports.start_s if live else ends_s(reports) + prior.horizon_s
    found = {}
    for trips, time_s, xy_km in plane_tracks(reports):
        solved = {}  # Trips whose windows hold the same reports share a search.
        for trip in trips.tolist():
            first, end = time_s.searchsorted([since_s[trip], until_s[trip]])
            if (first, end) not in solved:
                solved[first, end] = search(xy_km[first:end])
            found[trip] = solved[first, end]
    return [found[trip] for trip in range(len(reports))]


class _Streets(NamedTuple):
    """The roads as short straight pieces."""

    start_km: np.ndarray
    along_km: np.ndarray
    traffic: np.ndarray  # At least 1.
    tree: KDTree  # Of their middles.


def _streets(history: Trips) -> _Streets:
    roads, visits = history.roads, prior_of(history)
    pieces = cut_into_pieces(roads)
    start_km, along_km = pieces.start_m / 1000, pieces.along_m / 1000
    quiet = np.quantile(visits, 0.05, weights=visits, method="inverted_cdf")
    traffic = np.minimum(visits[roads.tail], visits[roads.head])[pieces.edge] / quiet
    traffic = np.maximum(traffic, QUIETEST) / QUIETEST
    return _Streets(start_km, along_km, traffic, KDTree(start_km + along_km / 2))


def _grid_km(step_km: float, half: int) -> np.ndarray:
    """(size, size, 2): a square grid of shifts around 0."""
    size = 2 * half + 1
    return step_km * (np.moveaxis(np.indices((size, size)), 0, 2) - half)


def _candidates(streets: _Streets, prior: ShiftPrior, points_km: np.ndarray) -> ShiftCandidates:
    """The peaks of the posterior over a grid of shifts."""
    rest_km = np.sqrt(prior.rest_km2)
    radius_km = 1.1 * np.quantile(prior.lengths_km, 0.995) + 2 * rest_km + 3 * GPS_KM
    step_km = max(radius_km / HALF_GRID, GPS_KM, rest_km / 4)
    half = int(radius_km / step_km) + 1
    points_km = _thinned(points_km, max(APART_KM, rest_km / 2))
    grid_km = _grid_km(step_km, half)
    log_fit = _log_fit(streets, points_km, step_km, half, prior.rest_km2)
    score = _log_prior(prior, np.linalg.norm(grid_km, axis=2), step_km) + log_fit
    weight = np.exp(score - score.max())

    # Each cell's weight goes to the nearest of the highest peaks.
    peaks = np.flatnonzero((score == maximum_filter(score, 5)) & (weight > LEAST_SHARE))
    peaks = peaks[np.argsort(-score.flat[peaks])[:MOST_CANDIDATES]]
    cells_km = grid_km.reshape(-1, 2)
    shifts_km = cells_km[peaks]
    apart_km, nearest = KDTree(shifts_km).query(cells_km)
    weight = weight.ravel() * (apart_km < 3 * (rest_km + step_km))
    mass = np.bincount(nearest, weight)
    variance_km2 = np.bincount(nearest, weight * apart_km**2) / mass / 2

    if step_km > rest_km:  # The grid is what limits it, so look closer.
        fine = step_km / FINE_STEPS, FINE_HALF_GRID
        fine_km = _grid_km(*fine)
        for shift_km in shifts_km:
            score = _log_prior(prior, np.linalg.norm(shift_km + fine_km, axis=2), step_km / 2)
            score += _log_fit(streets, points_km - shift_km, *fine, prior.rest_km2)
            shift_km += np.average(fine_km, (0, 1), np.exp(score - score.max()))
    log_odds = np.log(mass)
    if not prior.horizon_s:  # The points are the trip's own, and the tracker will weigh them.
        log_odds -= log_fit.flat[peaks]
    return ShiftCandidates(shifts_km, variance_km2, log_odds)


def _thinned(points_km: np.ndarray, apart_km: float) -> np.ndarray:
    """The first point in each square of that size, and no more than `MOST_REPORTS` of those."""
    square = np.floor(points_km / apart_km) @ [1, 1e6]
    first = np.sort(np.unique(square, return_index=True)[1])
    evenly = np.linspace(0, len(first) - 1, min(len(first), MOST_REPORTS)).astype(int)
    return points_km[first[evenly]]


def _log_prior(prior: ShiftPrior, km: np.ndarray, step_km: float) -> np.ndarray:
    """The log density of a shift of each length, by a kernel estimate with a floor."""
    lengths_km = prior.lengths_km
    spread_km = np.subtract(*np.quantile(lengths_km, [0.75, 0.25]))
    n_distinct = len(np.unique(lengths_km.round(3)))
    bandwidth_km = max(spread_km * n_distinct**-0.2, step_km / 2)
    sample_km = np.quantile(lengths_km, np.linspace(0.005, 0.995, 100))
    rings_km = np.linspace(0, sample_km[-1] + 5 * bandwidth_km, 400)
    kernels = np.exp(-(((rings_km[:, None] - sample_km) / bandwidth_km) ** 2) / 2)
    density = (kernels / np.maximum(sample_km, bandwidth_km)).sum(axis=1)  # Spread round a ring.
    return np.interp(km, rings_km, np.log(density / density.max() + 1e-4))


def _log_fit(
    streets: _Streets, points_km: np.ndarray, step_km: float, half: int, rest_km2: float
) -> np.ndarray:
    """The tempered log likelihood of the points, under each shift of a `_grid_km`."""
    size = 2 * half + 1
    apart_km = step_km * (np.arange(size) - np.arange(size)[:, None])
    blur = np.exp(-(apart_km**2) / (2 * rest_km2 + 1e-9)).astype(np.float32)
    blur /= blur.sum(axis=1, keepdims=True)
    width = max(GPS_KM / step_km, 0.7)
    radius_km = 1.42 * half * step_km + 0.15  # To the grid's corners, and along a piece.
    total = np.zeros((size, size))
    nearby = streets.tree.query_ball_point(points_km, radius_km)
    for point_km, found in zip(points_km, nearby, strict=True):
        # A pixel is a shift, and is bright if taking it off puts the point on a busy road.
        picture, near = np.zeros((size, size), np.float32), np.array(found, int)
        start = (point_km - streets.start_km[near]) / step_km + half
        _draw(picture, start, -streets.along_km[near] / step_km, streets.traffic[near], width)
        if 4 * rest_km2 > step_km**2:
            picture = blur @ picture @ blur.T
        total += np.log(picture + OFF_ROAD)
    return TEMPERING * total


@kernel(inline="always")
def _pixels(start: float, along: float, reach: float, size: int) -> range:
    low, high = min(start, start + along), max(start, start + along)
    return range(max(int(low - reach), 0), min(int(high + reach), size - 1) + 1)


@kernel(fastmath=True)
def _draw(
    picture: np.ndarray, start: np.ndarray, along: np.ndarray, traffic: np.ndarray, width: float
) -> None:
    """Draw each piece as bright as its traffic, fading with distance. Units are pixels."""
    reach = 4 * width
    for k in range(len(start)):
        (start_x, start_y), (along_x, along_y) = start[k], along[k]
        length_squared = along_x**2 + along_y**2 + 1e-9
        for i in _pixels(start_x, along_x, reach, len(picture)):
            for j in _pixels(start_y, along_y, reach, len(picture)):
                x, y = i - start_x, j - start_y
                share = min(max((x * along_x + y * along_y) / length_squared, 0.0), 1.0)
                off_squared = (x - share * along_x) ** 2 + (y - share * along_y) ** 2
                if off_squared < reach**2:
                    fading = (1 + off_squared / (5 * width**2)) ** 3
                    picture[i, j] = max(picture[i, j], traffic[k] / fading)
