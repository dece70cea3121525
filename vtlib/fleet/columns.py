"""Whether the other columns of a released file give away what its positions hide.

The recipient sees every column, and the attacks read only time, position and pseudonym. So each
other column is compared with the truth by its values, whatever its name.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc

from vtlib.algorithms.ragged import groups
from vtlib.core.roads.geo import centre_of, to_plane_km
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.stops import PLACE_KM, STOP_S, Home, home_of, trip_ends
from vtlib.core.traces.tracks import Tracks, nearest_in_time
from vtlib.errors import InputError
from vtlib.matching.cleaning import possible
from vtlib.readers.cells import shown

SAMPLED_CELLS = 5000  # Of each column.
NUMBER = r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
# A number follows a place if that explains this share of the variance that the reports leave,
# and if chance would do so this seldom. Many columns and places are tried, so the bar is high.
EXPLAINED, BY_CHANCE = 0.3, 1e-6
ROUNDING = 1e-9  # A share of the variance that is left by arithmetic alone.
OUTLIER_RANGES = 10  # So many interquartile ranges from the median, a number stands for "missing".
# A label follows a place if rows with like labels are this much closer there than any two rows
# are, and than the reports put them.
CLOSER_THAN_ANY, CLOSER_THAN_REPORTED = 0.3, 0.7
LEAST_PAIRS = 15
VISITS_APART = 10**9  # Between the numbers of two vehicles' visits.
SAME_VEHICLE = 0.9  # A label names the vehicle if this share of the pairs that share it are its.

PLACES = ("the true position", "the true start of the trip", "the true end of the trip", "the home")


class Place(NamedTuple):
    """One kind of true place, for the sampled cells of a column that it bears on."""

    cells: np.ndarray  # Their positions in the sample.
    true_km: np.ndarray  # (cells, 2)
    reported_km: np.ndarray  # (cells, 2): where the file's own positions put it.
    visit: np.ndarray  # (cells,): the same or the next number means one visit to the place.


def sample_columns(fixes: Fixes, others: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Some filled cells of each of the `others`, which have a row a fix. Empty columns are left."""
    rng, samples = np.random.default_rng(0), {}
    pseudonym = fixes.vehicle if fixes.pseudonym is None else fixes.pseudonym
    for name, cells in others.items():
        filled = np.flatnonzero((cells != "") & possible(fixes.lat, fixes.lon))
        if len(filled):
            rows = rng.choice(filled, min(len(filled), SAMPLED_CELLS), replace=False)
            samples[str(name)] = pd.DataFrame(
                {
                    "vehicle": fixes.vehicle_ids[fixes.vehicle[rows]],
                    "pseudonym": pseudonym[rows],
                    "time_s": fixes.time_s[rows],
                    "cell": cells.iloc[rows].to_numpy(object),
                }
            )
    return samples


def check_columns(
    samples: dict[str, pd.DataFrame], released: Tracks, raw: Tracks, lag_s: float
) -> None:
    """Refuse a file with a column that follows a true place, or that undoes the pseudonyms.

    Parameters
    ----------
    samples
        From `sample_columns`, with `vehicle`, `pseudonym`, `time_s` and `cell`.
    released, raw
        The file's rows and the true fixes, both by vehicle.
    lag_s
        How much later than the truth the file's rows are stamped.
    """
    if not samples:
        return
    homes = {name: home for name in released if name in raw and (home := home_of(raw[name]))}
    leaks = []
    for name, sample in samples.items():
        # In this order equal labels are neighbours, and so are the codes of nearby cells.
        sample = sample[sample["vehicle"].isin(list(homes))].sort_values("cell", kind="stable")
        if len(sample) and (leak := _leak(sample, _places(sample, released, raw, homes, lag_s))):
            leaks.append(f"{shown(name)} {leak}")
    if leaks:
        raise InputError(
            "The released file gives away more than its positions do: the column "
            f"{'; '.join(leaks)}. The recipient sees every column, so no audit of the positions "
            "would hold. Take such columns out of the release, and audit it again."
        )


def _leak(sample: pd.DataFrame, places: list[Place]) -> str | None:
    """What one column gives away, as the rest of a sentence."""
    here, numbers = places[0], list(_numbers(sample["cell"]))
    for what, place in zip(PLACES, places, strict=True):
        reported_km = np.c_[place.reported_km, here.reported_km[place.cells]]
        if any(_explains(place.true_km, reported_km, values[place.cells]) for values in numbers):
            return f"follows {what}"
    for what, place in zip(PLACES, places, strict=True):
        if _neighbours_are_close(place):
            return f"follows {what}"
    if _names_the_vehicle(sample, here.visit):
        return "names the vehicle across its pseudonyms"
    return None


def _places(
    sample: pd.DataFrame, released: Tracks, raw: Tracks, homes: dict[str, Home], lag_s: float
) -> list[Place]:
    """Each of `PLACES`, at the sampled rows."""
    true, reported = np.zeros((2, len(PLACES), 2, len(sample)))  # Place, lat or lon, and row.
    visit = np.zeros((len(PLACES), len(sample)), int)
    applies = np.ones(visit.shape, bool)
    sampled_s = sample["time_s"].to_numpy() - lag_s
    codes, names = pd.factorize(sample["vehicle"])
    for code, own in groups(codes):
        track, rows, home = raw[names[code]], released[names[code]], homes[names[code]]
        starts, ends = trip_ends(track)
        time_s, sent_s = sampled_s[own], rows["time_s"] - lag_s
        # A row belongs to the trip that is nearest in time.
        borders_s = (ends["time_s"][:-1] + starts["time_s"][1:]) / 2
        trip, trip_of_row = borders_s.searchsorted(time_s), borders_s.searchsorted(sent_s)
        first, last = trip_of_row.searchsorted(trip), trip_of_row.searchsorted(trip, "right") - 1
        here = nearest_in_time(sent_s, time_s)
        at_start = np.clip(nearest_in_time(sent_s, starts["time_s"][trip]), first, last)
        at_end = np.clip(nearest_in_time(sent_s, ends["time_s"][trip]), first, last)
        for i, axis in enumerate(("lat", "lon")):
            true[0, i, own] = np.interp(time_s, track["time_s"], track[axis])
            true[1, i, own] = starts[axis][trip]
            true[2, i, own] = ends[axis][trip]
            true[3, i, own] = home[i]
            reported[:, i, own] = rows[axis][[here, at_start, at_end, here]]
        visit[:, own] = code * VISITS_APART
        visit[:-1, own] += trip
        # Between trips, a row's start and end may be those of either.
        outside_s = np.maximum(starts["time_s"][trip] - time_s, time_s - ends["time_s"][trip])
        applies[1:3, own] = outside_s <= STOP_S
    centre, places = centre_of(*true[0]), []
    for i, cells in enumerate(map(np.flatnonzero, applies)):
        true_km, reported_km = (to_plane_km(centre, *each[i])[cells] for each in (true, reported))
        places.append(Place(cells, true_km, reported_km, visit[i, cells]))
    return places


def _numbers(cells: pd.Series) -> Iterator[np.ndarray]:
    """The cells' first two and last two numbers, as those of a point or a route in text."""
    found = cells.str.findall(NUMBER)
    for position in (0, 1, -2, -1)[: found.str.len().max()]:
        yield found.str.get(position).to_numpy(float, na_value=np.nan)
    # The comma may be a decimal one.
    if cells.str.fullmatch(r"[-+]?\d+,\d+").any():
        yield pd.to_numeric(cells.str.replace(",", "."), errors="coerce").to_numpy(float)


def _explains(true_km: np.ndarray, reported_km: np.ndarray, values: np.ndarray) -> bool:
    """Whether a true place predicts the values where the reported ones do not (a partial F-test).

    A coordinate in any projection is near linear in east and north across a city. A copy of the
    reported position is explained by the reports already, and gives nothing more away.
    """
    usable = np.isfinite(values)
    if not usable.any():
        return False
    # Taken of distinct values, so that a common stand-in for "missing" is an outlier too.
    low, middle, high = np.quantile(np.unique(values[usable]), [0.25, 0.5, 0.75])
    usable &= np.abs(values - middle) <= OUTLIER_RANGES * (high - low)
    true_km, reported_km, values = true_km[usable], reported_km[usable], values[usable] - middle
    # Rows that repeat a value or a place are no new evidence.
    n_places = len(np.unique(np.round(true_km / PLACE_KM), axis=0))
    freedom = min(len(np.unique(values)), n_places) - true_km.shape[1] - 1
    if freedom < 1:
        return False
    unexplained = _residual(reported_km, values)
    if unexplained <= ROUNDING * values.var():
        return False
    left = min(_residual(np.c_[reported_km, true_km], values) / unexplained, 1)
    return bool(1 - left >= EXPLAINED and betainc(freedom / 2, 1, left) <= BY_CHANCE)


def _residual(predictors: np.ndarray, values: np.ndarray) -> float:
    """The variance that a linear fit leaves."""
    design = np.c_[predictors, np.ones(len(values))]
    return float(np.var(values - design @ np.linalg.lstsq(design, values)[0]))


def _neighbours_are_close(place: Place) -> bool:
    """Whether rows with like labels are truly close, as with an address, a zone or a geohash."""
    pairs = np.flatnonzero(np.abs(np.diff(place.visit)) > 1)
    if len(pairs) < LEAST_PAIRS:
        return False

    def apart_km(xy_km: np.ndarray, others: np.ndarray) -> float:
        """The upper quartile, as half of a commuter's trips end at one place under any label."""
        return float(np.quantile(np.hypot(*(xy_km[pairs] - xy_km[others]).T), 0.75))

    strangers = np.random.default_rng(0).integers(len(place.visit), size=len(pairs))
    true_km = apart_km(place.true_km, pairs + 1)
    closer_than_any = true_km < CLOSER_THAN_ANY * apart_km(place.true_km, strangers)
    closer_than_reported = true_km < CLOSER_THAN_REPORTED * apart_km(place.reported_km, pairs + 1)
    return closer_than_any and closer_than_reported


def _names_the_vehicle(sample: pd.DataFrame, visit: np.ndarray) -> bool:
    """Whether a label outlasts trips and pseudonyms, and stays with one vehicle."""
    same = (sample == sample.shift(-1))[:-1]
    same_pseudonym = same["vehicle"] & same["pseudonym"]
    links = same["cell"] & ~same_pseudonym & (np.diff(visit) != 0)
    lasting = same["cell"].mean() > 0.5 and sample["vehicle"].nunique() > 1
    return lasting and links.sum() >= LEAST_PAIRS and same["vehicle"][links].mean() >= SAME_VEHICLE
