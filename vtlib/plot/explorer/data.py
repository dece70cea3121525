"""What the interactive map shows, as JSON. Positions are whole metres in the roads' plane."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from vtlib.core.checks import check_type, listed
from vtlib.core.evaluation.cell import attacked
from vtlib.core.evaluation.frontier import report_only_rows, strongest
from vtlib.core.evaluation.results import Results
from vtlib.core.evaluation.trial import Trial
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError
from vtlib.plot.maps import position, streets_km
from vtlib.plot.names import attack_name, dagger, setting_name, setting_names

MOST_SLOTS = 120  # Of one trip.
MOST_PIECES = 60_000  # Of street.
MOST_DOTS, DOTS_A_SLOT = 100_000, (12, 80)  # Of belief. A dot is about 10 bytes.
_FIRST_CELL_M, _CELL_GROWTH = 30.0, 1.3  # Of the grid on which too many dots merge.
_SIMPLIFY_M = 2  # How far a street may move to save points.
HELD = 0.9  # The share of a belief that its dots hold.
PICTURE_SLOTS = 40  # Of a still picture, in which more would hide the streets.
_QUANTILES = (0.5, 0, 1, 0.25, 0.75)  # Of the trips' errors. The map opens on the typical one.
Json = dict[str, Any]


def map_data(
    results: pd.DataFrame,
    trips: int | Sequence[int] | None = None,
    *,
    first: str | None = None,
    credit: str | None = None,
) -> Json:
    """Some trips under every setting. The map opens on the setting named `first`."""
    check_type("results", results, Results, "Give the table that vt.evaluate returned.")
    front = strongest(results)
    if front.empty:
        raise InputError("The results have no row whose attack sees reports alone.")
    front.index = setting_names(front)
    targets = {_trial(results, row).truth.fingerprint for _, row in front.iterrows()}
    if len(targets) > 1 or not front.index.is_unique:
        raise InputError("The rows had different targets. Select those of one call of evaluate.")
    names = setting_names(results)
    order = sorted(names[names.isin(front.index)].unique(), key=lambda name: name != first)

    opening = _trial(results, front.loc[order[0]])
    truth = opening.truth
    if trips is None:
        chosen = _spread_of_trips(truth, opening.errors_km)
    else:
        chosen = {position("trips", i, len(truth)): f"Trip {i}" for i in listed("trips", trips)}
    spans = [truth.offsets[i] + np.arange(min(truth.lengths[i], MOST_SLOTS)) for i in chosen]
    slots = np.concatenate(spans)
    n_dots = int(np.clip(MOST_DOTS // (len(slots) * len(order)), *DOTS_A_SLOT))
    return {
        "streets": lines(_near(streets_km(truth.roads), truth.xy_km[slots])),
        "interval_s": truth.interval_s,
        "credit": credit,
        "trips": [
            {
                "name": name,
                "true": metres(truth.xy_km[span]),
                "cut": bool(truth.lengths[trip] > len(span)),
            }
            for (trip, name), span in zip(chosen.items(), spans, strict=True)
        ],
        "settings": [
            _setting(results[names == name], front.loc[name], spans, n_dots) for name in order
        ],
    }


def _trial(results: pd.DataFrame, row: pd.Series) -> Trial:
    return results[results["row_id"] == row["row_id"]].iloc[:1].trial()


def _setting(
    attacks: pd.DataFrame, best: pd.Series, spans: Sequence[np.ndarray], n_dots: int
) -> Json:
    """One setting's reports, its `best` attack's guesses and a belief, over each span of slots."""
    trial = _trial(attacks, best)
    reported_km = np.where(trial.reports.sent[:, None], trial.reports.xy_km, np.nan)
    trips = [_layers(reported_km[span], trial.estimates.xy_km[span]) for span in spans]
    believers = report_only_rows(attacks).dropna(subset="coverage_90")
    believer = None
    if len(believers):
        row = believers.sort_values(["aware", "eie_km"], ascending=[False, True]).iloc[0]
        believer = attack_name(row) + dagger(row)
        dots = _dots(_trial(attacks, row), np.concatenate(spans), n_dots)
        for trip, span in zip(trips, spans, strict=True):
            trip["belief"] = [dots[slot] for slot in span]
    name = setting_name(best) + dagger(best)
    return {"name": name, "attack": attack_name(best), "believer": believer, "trips": trips}


def map_of_one_trip(
    best: Mapping[str, Any],
    streets: np.ndarray,
    true_km: np.ndarray,
    reported_km: np.ndarray,
    estimated_km: np.ndarray,
) -> Json:
    """The start of one trip under the attack of the row `best`, with no beliefs."""
    about = {"name": setting_name(best), "attack": attack_name(best), "believer": None}
    trip = {"name": "Trip 1", "true": metres(true_km), "cut": len(true_km) == PICTURE_SLOTS}
    return {
        "streets": lines(streets),
        "interval_s": float(best["interval_s"]),
        "credit": None,
        "trips": [trip],
        "settings": [about | {"trips": [_layers(reported_km, estimated_km)]}],
    }


def points_km(points: Sequence[list[int] | None]) -> np.ndarray:
    """The inverse of `metres`."""
    return (
        np.array([(np.nan, np.nan) if point is None else point for point in points], float) / 1000
    )


def street_pieces_km(street_lines: Sequence[list[int]]) -> np.ndarray:
    """The inverse of `lines`: straight pieces as (n, 2 ends, 2)."""
    pieces = [np.empty((0, 2, 2))]
    for steps in street_lines:
        points = np.cumsum(np.reshape(steps, (-1, 2)), axis=0) / 1000
        pieces.append(np.stack([points[:-1], points[1:]], axis=1))
    return np.concatenate(pieces)


def metres(xy_km: np.ndarray) -> list[list[int] | None]:
    """Points as JSON, with None for one that is missing."""
    return [None if np.isnan(x) else [round(1000 * x), round(1000 * y)] for x, y in xy_km.tolist()]


def _layers(reported_km: np.ndarray, estimated_km: np.ndarray) -> Json:
    return {"reported": metres(reported_km), "estimated": metres(estimated_km), "belief": None}


def lines(streets: np.ndarray) -> list[list[int]]:
    """`streets_km` joined into lines: each is its first point, then the step to each next one."""
    if not len(streets):
        return []
    pieces = shapely.multilinestrings(np.round(1000 * streets.astype(float)))
    merged = shapely.simplify(shapely.get_parts(shapely.line_merge(pieces)), _SIMPLIFY_M)
    points = (shapely.get_coordinates(line).astype(int) for line in merged)
    return [np.diff(line, axis=0, prepend=0).ravel().tolist() for line in points]


def _near(streets: np.ndarray, xy_km: np.ndarray) -> np.ndarray:
    """The pieces of street that are nearest to these points."""
    if len(streets) <= MOST_PIECES:
        return streets
    away_km = KDTree(xy_km).query(streets.mean(axis=1))[0]
    away_km -= np.linalg.norm(streets[:, 1] - streets[:, 0], axis=1) / 2
    return streets[np.argsort(away_km, kind="stable")[:MOST_PIECES]]


def _spread_of_trips(truth: Trips, errors_km: np.ndarray) -> dict[int, str]:
    """Of the longer half of the trips, some that span the errors, with their names."""
    mean_km = pd.Series(errors_km).groupby(truth.owner).mean()
    ranked = mean_km[truth.lengths >= np.median(truth.lengths)].sort_values(kind="stable").index
    chosen: dict[int, str] = {}
    for quantile in _QUANTILES:
        trip = int(ranked[min(int(quantile * len(ranked)), len(ranked) - 1)])
        chosen.setdefault(trip, f"Trip {len(chosen) + 1}")
    return chosen


def _dots(trial: Trial, slots: np.ndarray, n_dots: int) -> dict[int, list[int]]:
    """The belief at these slots. The attack runs again, on the reports under their pseudonyms."""
    reports, sending = trial.reports, trial.sending
    setup, kept = sending.setup, np.isin(reports.vehicle, reports.vehicle[reports.owner[slots]])
    mechanism = sending.mechanism._fitted(setup.history, sending.seed, setup.service)
    beliefs = attacked(setup, mechanism, trial.attack, reports[kept], sending.seed)[1].beliefs
    assert beliefs is not None
    among_kept, found = np.cumsum(kept[reports.owner]) - 1, {}
    for slot in slots.tolist():
        node, probability = beliefs.at(among_kept[slot])
        off_km = reports.roads.xy_km[node] - trial.truth.xy_km[slot]
        found[slot] = dots_of(1000 * off_km, probability, n_dots).ravel().tolist()
    return found


def dots_of(xy_m: np.ndarray, probability: np.ndarray, most: int) -> np.ndarray:
    """The fewest places that hold `HELD` of a belief, as rows of x, y and thousandths.

    If they are too many, neighbours merge. Leaving some out would make a wide belief look sharp.
    """
    order = np.argsort(-probability, kind="stable")
    order = order[: np.searchsorted(np.cumsum(probability[order]), HELD) + 1]
    xy_m, probability = xy_m[order], probability[order].astype(float)
    group, cell_m = np.arange(len(order)), _FIRST_CELL_M
    while group.max() >= most:
        column, row = ((xy_m - xy_m.min(axis=0)) // cell_m).astype(np.int64).T
        _, group = np.unique(column << 32 | row, return_inverse=True)
        cell_m *= _CELL_GROWTH
    weight = np.bincount(group, probability)
    x, y = (np.bincount(group, probability * axis) / weight for axis in xy_m.T)
    return np.round(np.c_[x, y, np.maximum(1000 * weight, 1)]).astype(int)
