"""Mechanisms against a baseline at equal utility loss, with paired intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.evaluation.frame import with_draws
from vtlib.core.evaluation.frontier import at_loss, check_results, curve_name, curves, promises
from vtlib.core.evaluation.measures import Estimate
from vtlib.core.models.configured import listed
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

    With `at_loss_km` there is a row for each mechanism, interpolated between its two nearest
    settings. Without it there is a row for each setting, and only the baseline is interpolated.
    `gain` is relative (0.5 is 50% more error), with a 95% interval over the same resampled vehicles
    on both sides. Outside the losses tried it is NaN, and `note` says so. `attack_fit` is
    `overconfident` if any setting that the row rests on is, the baseline's included.

    `filtered` takes the loss of the service that filters reports. A mechanism that was swept over
    several settings is interpolated `along` one, by default that which moves the loss most, and has
    a row for each value of the others. Choosing the best of those rows flatters it.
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
    loss_km = loss.value if isinstance(loss, Estimate) else loss
    error, usual = at_loss(curve, loss), at_loss(base, loss)
    gain = error.relative_to(usual) if usual.value > 0 else Estimate(np.nan, usual.draws * np.nan)
    own = _neighbours(curve, loss_km)
    notes, fits = [], set(own["attack_fit"])
    for whose, points in [("its", curve), ("the baseline's", base)][: 1 + (curve is not base)]:
        near, tried = _neighbours(points, loss_km), points["utility_loss_km"]
        if near.empty:
            span = " to ".join(dict.fromkeys(f"{km:.3f}" for km in (tried.min(), tried.max())))
            notes.append(f"{loss_km:.3f} km is outside {whose} losses tried ({span} km)")
        elif (near["attack_fit"] == "overconfident").any():
            notes.append(f"{whose} attacker is overconfident")
            fits = {"overconfident"}
    if usual.value == 0:
        notes.append("the baseline leaves no error to divide by")
    # Noise grows as 1/ε, so that is nearly straight in the loss.
    bounds = curve.filter(_BOUNDS).where(curve["guarantee"].isin(["proved", "checked"]), axis=0)
    noise_km = {n: at_loss(curve.assign(km=1 / bounds[n]), loss, "km").value for n in bounds}
    beside = curve.filter(["median_km", "within_100m", *_BESIDE])
    return {
        "mechanism": curve["mechanism"].iloc[0],
        "setting": ", ".join(filter(None, [" to ".join(own["swept"]), curve["held"].iloc[0]])),
        "loss_km": loss_km,
        **{"eie_km": error.value, "eie_low_km": error.low, "eie_high_km": error.high},
        "baseline_eie_km": usual.value,
        **{"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high},
        **{name: at_loss(curve, loss, name).value for name in beside},
        "guarantee": ", ".join(sorted(set(promises(own if len(own) else curve)))),
        **{name: 1 / km if km > 0 else np.nan for name, km in noise_km.items()},
        "attack_fit": fits.pop() if len(fits) == 1 else "",
        "note": "; ".join(notes),
    }


def _neighbours(curve: pd.DataFrame, loss_km: float) -> pd.DataFrame:
    """The settings on either side of a loss, the one right at it, or none if it is outside."""
    tried = curve["utility_loss_km"]
    return curve[tried.between(tried[tried <= loss_km].max(), tried[tried >= loss_km].min())]
