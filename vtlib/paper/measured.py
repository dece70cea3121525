"""Look up a study's results, each with its paired bootstrap draws.

A *quantity* is an array: the measured value, then its draws. Arithmetic on quantities therefore
carries their intervals along, and a cell that was not run gives NaN throughout.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

CITY_NAMES = {"rome": "Rome", "sf": "San Francisco"}
PAPER_BASES = ("paper-laplace", "lp")
BASES = (*PAPER_BASES, "laplace")
PAPER_ATTACKS = ("vehitrack", "vehitrack-1", "bayes", "hmm")
TABLE_ATTACKS = (*PAPER_ATTACKS, "report", "kalman", "smoother")
PROTECTED = "+transprotect"
CONTROL = "predict=False"

Quantity = np.ndarray
MISSING = np.array([np.nan])


class Interval(NamedTuple):
    """A measured value and its 95% interval."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def of(cls, quantity: Quantity) -> "Interval":
        if np.isnan(quantity).any():
            return cls(float(quantity[0]))
        return cls(float(quantity[0]), *map(float, np.percentile(quantity[1:], [2.5, 97.5])))

    def __format__(self, spec: str) -> str:
        if np.isnan(self.value):
            return "not measured"
        if np.isnan(self.low):
            return format(self.value, spec)
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def mean(quantities: list[Quantity]) -> Quantity:
    return np.mean(np.broadcast_arrays(*quantities), axis=0)


def change(new: Quantity, old: Quantity) -> Quantity:
    """The relative change, which is undefined from zero."""
    return new / np.where(old > 0, old, np.nan) - 1


def error_of(row: pd.Series | None) -> Quantity:
    return MISSING if row is None else np.r_[row.eie_km, row.eie_draws_km]


def loss_of(row: pd.Series | None) -> Quantity:
    return MISSING if row is None else np.r_[row.utility_loss_km, row.loss_draws_km]


class Grid(BaseModel, frozen=True):
    """What a study's tables and figures need to know of its parameters."""

    paper_city: Literal["rome", "sf"] | None
    label: str
    simulated: bool
    interval_s: float
    region: str
    eps_per_km: tuple[float, ...]
    k: int
    alpha: float
    sweep_region: str
    sweep_k: tuple[int, ...]
    sweep_alpha: tuple[float, ...]
    equal_loss_km: float

    @property
    def name(self) -> str:
        if self.paper_city is None:
            return self.label
        return CITY_NAMES[self.paper_city] + " (simulated)" * self.simulated


@dataclass(frozen=True)
class Measured:
    """The results of one study."""

    grid: Grid
    results: pd.DataFrame

    @cached_property
    def main(self) -> pd.DataFrame:
        """The rows of the study's own region and slot length, the h = 0 control included."""
        rows = self.results
        return rows[(rows.region == self.grid.region) & (rows.interval_s == self.grid.interval_s)]

    @cached_property
    def _index(self) -> dict[tuple[object, ...], int]:
        rows = self.results
        varied = rows.setting.str.contains("range_km")  # The frontier's, not the paper's.
        keys = zip(
            rows.region,
            rows.interval_s,
            rows.mechanism,
            rows.eps_per_km,
            rows.k.fillna(0),
            rows.alpha.fillna(0),
            rows.setting.str.contains(CONTROL),
            rows.subset,
            rows.attack,
            rows.aware,
            strict=True,
        )
        return {key: at for at, key in enumerate(keys) if not varied.iloc[at]}

    def row(
        self,
        mechanism: str,
        eps: float,
        attack: str = "report",
        *,
        aware: bool = True,
        subset: str = "all",
        control: bool = False,
        interval_s: float | None = None,
        swept: tuple[int, float] | None = None,
    ) -> pd.Series | None:
        """A row of Tables 1 to 3, or with `swept` = (K, α) a row of the sweeps."""
        grid = self.grid
        protected = mechanism.endswith(PROTECTED)
        settings = (swept or (grid.k, grid.alpha)) if protected else (0, 0)
        scene = grid.sweep_region if swept else grid.region, interval_s or grid.interval_s
        cell = (*scene, mechanism, eps, *settings, control, subset, attack)
        at = self._index.get((*cell, aware or not protected))
        if at is None and attack == "report":  # It uses no knowledge, so it has no unaware twin.
            at = self._index.get((*cell, True))
        return None if at is None else self.results.iloc[at]

    def error(
        self,
        mechanism: str,
        attack: str,
        eps: float | None = None,
        *,
        aware: bool = True,
        subset: str = "all",
    ) -> Quantity:
        """Expected inference error in km at one ε, or else the mean over the tables' ε."""
        rows = [self.row(mechanism, e, attack, aware=aware, subset=subset) for e in self._at(eps)]
        return mean([error_of(row) for row in rows])

    def loss(self, mechanism: str, eps: float | None = None) -> Quantity:
        """Utility loss in km at one ε, or else the mean over the tables' ε."""
        return mean([loss_of(self.row(mechanism, e)) for e in self._at(eps)])

    def swept(self, metric: str, base: str, eps: float, k: int, alpha: float) -> Quantity:
        """`eie_km` of the unaware VehiTrack, or `utility_loss_km`, in a cell of the sweeps."""
        row = self.row(base + PROTECTED, eps, "vehitrack", aware=False, swept=(k, alpha))
        return error_of(row) if metric == "eie_km" else loss_of(row)

    def eliminated(
        self, mechanisms: list[str], eps: float | None = None, *, aware: bool = True
    ) -> Interval:
        """The mean share of the range that Phase 1 rules out.

        No draws are kept of it, so the cells' bounds are averaged, which errs on the wide side.
        """
        rows = [
            self.row(m, e, "vehitrack-1", aware=aware) for m in mechanisms for e in self._at(eps)
        ]
        columns = ["eliminated_share", "eliminated_low", "eliminated_high"]
        bounds = [np.full(3, np.nan) if r is None else r[columns].to_numpy(float) for r in rows]
        return Interval(*map(float, np.mean(bounds, axis=0)))

    def _at(self, eps: float | None) -> tuple[float, ...]:
        return self.grid.eps_per_km if eps is None else (eps,)
