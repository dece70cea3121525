"""Privacy against utility loss: the strongest attack on each setting, and what follows from it."""

import numpy as np
import pandas as pd

from vtlib.evaluation.measures import Estimate
from vtlib.evaluation.results import SETTING


def strongest(results: pd.DataFrame) -> pd.DataFrame:
    """Each setting's row of least mean error over all reports, in order of utility loss.

    The attacker who is given the candidate sets knows more than reports, so it does not count.
    """
    rows = results[(results["subset"] == "all") & (results["attack"] != "given-candidates")]
    best = rows.sort_values("eie_km", kind="stable").drop_duplicates(list(SETTING))
    return best.sort_index().sort_values("utility_loss_km", kind="stable").reset_index(drop=True)


def at_loss(curve: pd.DataFrame, loss: float | Estimate, column: str = "eie_km") -> Estimate:
    """Interpolate one mechanism's rows of `strongest` at a utility loss in km.

    The value is NaN outside the losses tried. Only `eie_km` has draws; each is interpolated on its
    own losses, along the nearest segment if it falls beyond them, so that none is left out.
    """
    curve = curve.sort_values("utility_loss_km")
    loss_km = loss.value if isinstance(loss, Estimate) else loss
    value = float(np.interp(loss_km, curve["utility_loss_km"], curve[column], np.nan, np.nan))
    x, y = np.stack(list(curve["loss_draws_km"])), np.stack(list(curve["eie_draws_km"]))
    if column != "eie_km" or np.isnan(value):
        return Estimate(value, np.full(x.shape[1], np.nan))
    if len(curve) == 1:
        return Estimate(value, y[0])
    at = loss.draws if isinstance(loss, Estimate) else loss
    order = np.argsort(x, axis=0)
    x, y = np.take_along_axis(x, order, 0), np.take_along_axis(y, order, 0)
    right, draw = np.clip((x < at).sum(axis=0), 1, len(x) - 1), np.arange(x.shape[1])
    x0, x1, y0, y1 = x[right - 1, draw], x[right, draw], y[right - 1, draw], y[right, draw]
    share = np.divide(at - x0, x1 - x0, out=np.zeros(len(draw)), where=x1 > x0)
    return Estimate(value, y0 + share * (y1 - y0))


def cheapest(front: pd.DataFrame, min_error_km: float) -> pd.Series | None:
    """The row of `strongest` with least loss whose mean error is at least `min_error_km`."""
    enough = front[front["eie_km"] >= min_error_km]
    return enough.iloc[int(np.argmin(enough["utility_loss_km"]))] if len(enough) else None
