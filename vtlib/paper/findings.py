"""Numbers, words and tables for a notebook's findings, from whatever it has evaluated."""

from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.evaluation.frame import SUBSETS, with_draws
from vtlib.core.evaluation.frontier import check_results, in_words, setting_values
from vtlib.core.evaluation.measures import Estimate
from vtlib.errors import one_of
from vtlib.paper import measured
from vtlib.paper.measured import error_of, loss_of, mean
from vtlib.paper.typeset import Shown, mark


def _rows(results: pd.DataFrame, subset: str, values: dict[str, Any]) -> list[pd.Series]:
    check_results(results)
    rows = with_draws(results, [one_of("subset", subset, SUBSETS)])
    for name, value in values.items():
        rows = rows[rows[one_of("column", name, rows)] == value]
    return [row for _, row in rows.iterrows()]


def error(results: pd.DataFrame, *, subset: str = "all", **values: Any) -> Estimate:
    """The mean error in km of the rows with these values, as in `error(results, attack="hmm")`.

    If no row has them, the estimate is NaN and prints as "not measured". `subset` scores only the
    `long` trips, or the slots `near_fix`.
    """
    return mean([error_of(row) for row in _rows(results, subset, values)])


def loss(results: pd.DataFrame, *, subset: str = "all", **values: Any) -> Estimate:
    """As `error`, for the utility loss."""
    return mean([loss_of(row) for row in _rows(results, subset, values)])


def change(new: Estimate, old: Estimate) -> str:
    """How one estimate differs from another of the same targets, as Markdown."""
    return direction(measured.change(new, old))


def direction(moved: Estimate) -> str:
    """Which way a relative change falls, in words, with its interval."""
    if np.isnan(moved.value):
        return "not measured"
    word = "higher" if moved.low > 0 else "lower" if moved.high < 0 else "not clearly different"
    return f"**{word}** ({moved:+.0%})"


def readable(results: pd.DataFrame, *, subset: str = "all") -> Shown:
    """Results as a table for a notebook to show in full, with intervals."""
    records = []
    for row in _rows(results, subset, {}):
        record = {
            "mechanism": row.mechanism,
            "setting": in_words(setting_values(pd.DataFrame([row])))[0],
            "loss (km)": f"{loss_of(row):.3f}",
            "attack": row.attack + ", unaware" * (not row.aware),
            "error (km)": f"{error_of(row):.3f}{mark(row)}",
            "median (km)": f"{row.median_km:.3f}",
            "within 100 m": f"{row.within_100m:.0%}",
        }
        records.append(record)
    return Shown(pd.DataFrame(records).fillna(""))
