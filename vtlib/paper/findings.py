"""Numbers, words and tables for a notebook's findings, from whatever it has evaluated."""

from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.evaluation.frontier import OVERCONFIDENT, check_results
from vtlib.core.evaluation.measures import Estimate
from vtlib.core.evaluation.results import SUBSETS, with_draws
from vtlib.errors import one_of
from vtlib.paper.measured import between, error_of, loss_of, mean, relative
from vtlib.paper.typeset import DAGGER, Table
from vtlib.plot.charts import attack_names
from vtlib.plot.names import LABELS, mechanism_name

NAMES = ["variant", "eps"]  # The columns that `named` adds.


def _rows(results: pd.DataFrame, subset: str, values: dict[str, Any]) -> pd.DataFrame:
    check_results(results)
    rows = with_draws(results, [one_of("subset", subset, SUBSETS)])
    for name, value in values.items():
        rows = rows[rows[one_of("column", name, rows)] == value]
    return rows


def error(results: pd.DataFrame, *, subset: str = "all", **values: Any) -> Estimate:
    """The mean error in km of the rows with these values, as in `error(results, attack="hmm")`.

    If no row has them, the estimate is NaN and prints as "not measured". `subset` scores only the
    `long` trips, or the slots `near_fix`.
    """
    return mean([error_of(row) for _, row in _rows(results, subset, values).iterrows()])


def loss(results: pd.DataFrame, *, subset: str = "all", **values: Any) -> Estimate:
    """As `error`, for the utility loss."""
    return mean([loss_of(row) for _, row in _rows(results, subset, values).iterrows()])


def change(new: Estimate, old: Estimate) -> str:
    """How one estimate differs from another of the same targets, as Markdown."""
    moved = relative(new, old)
    if np.isnan(moved.value):
        return "not measured"
    if np.isnan(moved.low):
        return f"{moved:+.0%} (too few vehicles for a verdict)"
    word = "higher" if moved.low > 0 else "lower" if moved.high < 0 else "not clearly different"
    return f"**{word}** ({moved:+.0%})"


def with_interval(rows: pd.DataFrame, column: str, spec: str = ".3f") -> pd.Series:
    """A column as text with its 95% interval, as "0.223 [0.214, 0.233]", or "not measured".

    The interval of `eie_km` is in `eie_low_km` and `eie_high_km`, and that of `gain` in `gain_low`
    and `gain_high`. `spec` formats each number.
    """
    unit = "_km" if column.endswith("_km") else ""
    stem = column.removesuffix(unit).removesuffix("_share")
    numbers = rows[[column, f"{stem}_low{unit}", f"{stem}_high{unit}"]].to_numpy(float)
    return pd.Series([format(between(*three), spec) for three in numbers], rows.index, str)


def dagger(rows: pd.DataFrame) -> pd.Series:
    """A mark for each row whose attacker has the wrong model, unless it is unaware on purpose."""
    judged = rows.reindex(columns=["attack_fit", "aware"])
    is_doubted = judged["attack_fit"].isin([OVERCONFIDENT]) & ~judged["aware"].isin([False])
    return pd.Series(np.where(is_doubted, DAGGER, ""), rows.index, str)


def named(rows: pd.DataFrame) -> pd.DataFrame:
    """Results or risks with the columns `variant` and `eps`, and with attacks told apart."""
    eps = [f"{value:g}" if np.isfinite(value) else "none" for value in rows["eps_per_km"]]
    variant = [mechanism_name(row) for row in rows.filter(LABELS).to_dict("records")]
    rows = rows.reset_index(drop=True).assign(variant=variant, eps=eps)
    return rows.assign(attack=attack_names(rows)) if "attack" in rows else rows


def readable(results: pd.DataFrame, *, subset: str = "all") -> Table:
    """Results as a table for a notebook to show in full, with intervals."""
    rows = named(_rows(results, subset, {}))
    text = {
        "mechanism": rows["variant"],
        "ε (1/km)": rows["eps"],
        "loss (km)": with_interval(rows, "utility_loss_km"),
        "attack": rows["attack"] + np.where(rows["aware"], "", ", unaware"),
        "error (km)": with_interval(rows, "eie_km") + dagger(rows),
        "median (km)": rows["median_km"].map("{:.3f}".format),
        "within 100 m": rows["within_100m"].map("{:.0%}".format),
    }
    return Table(pd.DataFrame(text) if len(rows) else pd.DataFrame())
