"""The old study notebooks' tables, charts and `Interval`, as views of today's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from vtlib import plot
from vtlib.evaluation.measures import Estimate
from vtlib.paper import findings, summaries
from vtlib.paper.measured import BASES, PROTECTED, Measured, between, change, error_of, loss_of

direction = findings.direction


class Interval(Estimate):
    def __new__(cls, value: float, low: float = np.nan, high: float = np.nan) -> Any:  # type: ignore[misc]
        return between(value, low, high)

    @classmethod
    def of(cls, quantity: Any) -> Estimate:
        return Estimate.of(np.r_[quantity])


def loss_curve(curve: pd.DataFrame, title: str) -> Any:
    (ax := plot.loss_curve(curve)).set_title(title, parse_math=False)
    return ax.figure


def lp_growth(timings: pd.DataFrame) -> Any:
    return timings.plot("locations", "cpu_s", loglog=True, marker="o")


def _at_least_eps(m: Measured) -> pd.DataFrame:
    return m.results[m.results.eps_per_km == m.grid.eps_per_km[0]]


def guarantees(m: Measured) -> pd.DataFrame:
    rows = _at_least_eps(m).drop_duplicates("mechanism")
    return rows[["mechanism", "guarantee", "guarantee_reason"]]


def by_attack(
    m: Measured, mechanism: str, attacks: Sequence[str], *, interval_s: float | None = None
) -> pd.DataFrame:
    rows = _at_least_eps(m)
    rows = rows[(rows.mechanism == mechanism) & rows.attack.isin(attacks)]
    rows = rows[rows.interval_s == (interval_s or m.grid.interval_s)]
    near = findings.readable(rows, subset="near_fix").text.get("error (km)", "not measured")
    return findings.readable(rows).text.assign(**{"near a fix (km)": near})


def knowledge_table(m: Measured) -> pd.DataFrame:
    rows = _at_least_eps(m).query("k > 0 and setting == ''")
    return findings.readable(
        rows[rows.attack.isin(["report", "smoother", "given-candidates"])]
    ).text


def without_h(m: Measured, base: str) -> tuple[float, Estimate, Estimate]:
    cell = base + PROTECTED, m.grid.eps_per_km[0], "smoother"
    full, control = m.row(*cell), m.row(*cell, control=True)
    share = np.nan if full is None else full.h_changed_share
    return share, change(error_of(full), error_of(control)), change(loss_of(full), loss_of(control))


def control_table(m: Measured) -> pd.DataFrame:
    rows = [(base + PROTECTED, *(f"{v:.0%}" for v in without_h(m, base))) for base in BASES]
    columns = ["mechanism", "candidates that h changes", "aware smoother's error", "utility loss"]
    return pd.DataFrame(rows, columns=columns)


def frontier_table(m: Measured) -> pd.DataFrame:
    return findings.readable(summaries.front(m).sort_values("mechanism", kind="stable")).text
