"""Mechanisms against a baseline at equal utility loss, with paired intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.checks import listed
from vtlib.core.evaluation.frontier import (
    OVERCONFIDENT,
    at_loss,
    check_results,
    curve_name,
    curves,
    promises,
)
from vtlib.core.evaluation.measures import Estimate
from vtlib.core.evaluation.results import with_draws
from vtlib.core.mechanisms.traits import HOLDS
from vtlib.errors import InputError, one_of, positive

COLUMNS = (
    *("mechanism", "setting", "loss_km", "eie_km", "eie_low_km", "eie_high_km", "baseline_eie_km"),
    *("gain", "gain_low", "gain_high", "median_km", "within_100m"),
    *("guarantee", "guarantee_eps_per_km", "attack_fit", "note"),
)
# Interpolated too, where the results have them.
_BESIDE = ("utility_loss_p90_km", "trip_start_share", "trip_start_low", "trip_start_high")
_BOUNDS = ("guarantee_eps_per_km", "point_eps_per_km", "shift_eps_per_km")


def compare(
    results: pd.DataFrame,
    at_loss_km: float | Sequence[float] | None = None,
    *,
    baseline: str = "laplace",
    filtered: bool = False,
    along: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """How much more error the strongest attack makes than against `baseline`, at equal loss.

    Parameters
    ----------
    results : DataFrame
        What `evaluate` returned, or some of its rows.
    at_loss_km : float or list of float, optional
        The utility losses to compare at. Each mechanism then has a row for each, interpolated
        between its two nearest settings. By default each setting has a row at its own loss, and
        only the baseline is interpolated.
    baseline : str
        The mechanism to compare with.
    filtered : bool
        Whether to take the loss of a service that filters the reports.
    along : str or list of str, optional
        For a mechanism that was swept over several settings, the one to interpolate along. By
        default it is that which moves the loss most. There is a row for each value of the others,
        and choosing the best of those rows flatters the mechanism.

    Returns
    -------
    DataFrame
        `gain` is relative (0.5 is 50% more error), with a 95% interval over the same resampled
        vehicles on both sides. Nothing is extrapolated: outside the losses tried it is NaN, very
        near their ends its interval is, and `note` says so. `attack_fit` is `overconfident` if any
        setting that the row rests on is, the baseline's included.
    """
    check_results(results)
    front = curves(with_draws(results), filtered=filtered, along=along)
    every = {curve_name(*key): rows for key, rows in front.groupby(["mechanism", "held"])}
    if baseline not in list(every) and baseline in list(front["mechanism"]):
        own = [name for name, rows in every.items() if rows["mechanism"].iloc[0] == baseline]
        raise InputError(
            f"The baseline was swept over several settings. Name one curve: {', '.join(own)}."
        )
    base = every.pop(one_of("baseline", baseline, every))
    rows = []
    if at_loss_km is None:
        for curve in every.values():
            for i, point in enumerate(curve.to_dict("records")):
                loss = Estimate(point["utility_loss_km"], point["loss_draws_km"])
                setting = ", ".join(filter(None, [point["swept"], point["held"]]))
                rows.append(_row(curve.iloc[[i]], base, loss) | {"setting": setting})
    else:
        for loss_km in listed("at_loss_km", at_loss_km):
            at = positive("at_loss_km", loss_km)
            rows += [_row(curve, base, at) for curve in (base, *every.values())]
    return pd.DataFrame(rows, columns=[*COLUMNS, *front.filter([*_BESIDE, *_BOUNDS[1:]])])


def _row(curve: pd.DataFrame, base: pd.DataFrame, loss: float | Estimate) -> dict[str, Any]:
    """One mechanism's curve against the baseline's, at one loss."""
    loss_km = loss.value if isinstance(loss, Estimate) else loss
    error, base_error = at_loss(curve, loss), at_loss(base, loss)
    notes = _doubts("its", curve, loss_km, error)
    if curve is not base:
        notes += _doubts("the baseline's", base, loss_km, base_error)
    if base_error.value == 0:
        notes.append("the baseline leaves no error to divide by")
        gain = Estimate(np.nan, base_error.draws * np.nan)
    else:
        gain = error.relative_to(base_error)

    own = _neighbours(curve, loss_km)
    fits = set(own["attack_fit"])
    if OVERCONFIDENT in {*fits, *_neighbours(base, loss_km)["attack_fit"]}:
        fits = {OVERCONFIDENT}
    beside = curve.filter(["median_km", "within_100m", *_BESIDE])
    return {
        "mechanism": curve["mechanism"].iloc[0],
        "setting": ", ".join(filter(None, [" to ".join(own["swept"]), curve["held"].iloc[0]])),
        "loss_km": loss_km,
        "eie_km": error.value,
        "eie_low_km": error.low,
        "eie_high_km": error.high,
        "baseline_eie_km": base_error.value,
        "gain": gain.value,
        "gain_low": gain.low,
        "gain_high": gain.high,
        **{name: at_loss(curve, loss, name).value for name in beside},
        "guarantee": ", ".join(sorted(set(promises(own if len(own) else curve)))),
        **{name: _eps_at(curve, loss, name) for name in curve.filter(_BOUNDS)},
        "attack_fit": fits.pop() if len(fits) == 1 else "",
        "note": "; ".join(notes),
    }


def _doubts(whose: str, curve: pd.DataFrame, loss_km: float, error: Estimate) -> list[str]:
    """Why a curve's error at this loss is missing, has no interval, or cannot be trusted."""
    near, tried = _neighbours(curve, loss_km), curve["utility_loss_km"]
    span = " to ".join(dict.fromkeys(f"{km:.3f}" for km in (tried.min(), tried.max())))
    if near.empty:
        return [f"{loss_km:.3f} km is outside {whose} losses tried ({span} km)"]
    notes = []
    if np.isnan(error.low):
        notes.append(
            f"{loss_km:.3f} km is too near the end of {whose} losses tried ({span} km) for an "
            "interval"
        )
    if (near["attack_fit"] == OVERCONFIDENT).any():
        notes.append(f"{whose} attacker is overconfident")
    return notes


def _eps_at(curve: pd.DataFrame, loss: float | Estimate, column: str) -> float:
    """A guaranteed ε at a loss. Noise grows as 1/ε, so that is what is nearly straight in loss."""
    eps_per_km = curve[column].where(curve["guarantee"].isin(HOLDS))
    noise_km = at_loss(curve.assign(noise_km=1 / eps_per_km), loss, "noise_km").value
    return 1 / noise_km if noise_km > 0 else np.nan


def _neighbours(curve: pd.DataFrame, loss_km: float) -> pd.DataFrame:
    """The settings on either side of a loss, the one right at it, or none if it is outside."""
    tried = curve["utility_loss_km"]
    return curve[tried.between(tried[tried <= loss_km].max(), tried[tried >= loss_km].min())]
