"""Look up a study's results as estimates with paired draws. A cell that was not run is NaN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from vtlib.core.evaluation.measures import Estimate

CITY_NAMES = {"rome": "Rome", "sf": "San Francisco"}
PAPER_BASES = ("paper-laplace", "lp")
BASES = (*PAPER_BASES, "laplace")
PAPER_ATTACKS = ("vehitrack", "vehitrack-1", "bayes", "hmm")
TABLE_ATTACKS = (*PAPER_ATTACKS, "report", "kalman", "smoother")
PROTECTED = "+transprotect"
CONTROL = "predict=False"
STARTS = ["trip_start_share", "trip_start_low", "trip_start_high"]
START_KM = 0.2  # A trip's start is found if the estimate of its first slot is this close.
MISSING = Estimate(np.nan, np.array([np.nan]))


def combined(function: Callable[..., np.ndarray], *estimates: Estimate) -> Estimate:
    """A function of some estimates, taken draw by draw so that its interval is paired."""
    if any(np.isnan(each.value) for each in estimates):
        return MISSING
    return Estimate.of(function(*(np.append(each.value, each.draws) for each in estimates)))


def mean(estimates: Sequence[Estimate]) -> Estimate:
    return combined(lambda *each: np.mean(each, axis=0), *estimates) if estimates else MISSING


def change(new: Estimate, old: Estimate) -> Estimate:
    """The relative change, which is undefined from zero."""
    return combined(lambda a, b: a / np.where(b > 0, b, np.nan) - 1, new, old)


def percent(share: Estimate, sign: int = 1) -> Estimate:
    return combined(lambda a: sign * 100 * a, share)


def between(value: float, low: float, high: float) -> Estimate:
    """An estimate of which only the interval was kept. It pairs with no other."""
    return Estimate(value, np.array([low, low, high, high]))


def error_of(row: pd.Series | None) -> Estimate:
    return MISSING if row is None else Estimate(row.eie_km, row.eie_draws_km)


def loss_of(row: pd.Series | None) -> Estimate:
    return MISSING if row is None else Estimate(row.utility_loss_km, row.loss_draws_km)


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
    def _at_operating_point(self) -> pd.Series:
        return self.results.reindex(columns=["operating_point"]).operating_point.isin([True])

    @property
    def operating_point(self) -> pd.DataFrame:
        """The rows whose settings were chosen to lose as much utility as the paper's do."""
        return self.results[self._at_operating_point]

    @cached_property
    def main(self) -> pd.DataFrame:
        """The other rows of the study's own region and slot length, the h = 0 control included."""
        rows = self.results[~self._at_operating_point]
        return rows[(rows.region == self.grid.region) & (rows.interval_s == self.grid.interval_s)]

    @property
    def attacks(self) -> list[str]:
        """Those that were run and belong in a table: the usual ones, and then a reader's own."""
        run = list(self.main.attack.unique())
        apart = ("smoother-live", "given-candidates")
        return [a for a in dict.fromkeys([*TABLE_ATTACKS, *run]) if a in run and a not in apart]

    @cached_property
    def _index(self) -> dict[tuple[object, ...], pd.Series]:
        # A mechanism with any other setting must not stand in for the paper's.
        rows = self.results[self.results.setting.isin(["", CONTROL])]
        return {
            (r.region, r.interval_s, r.mechanism, r.eps_per_km, *np.nan_to_num([r.k, r.alpha]))
            + (r.setting == CONTROL, r.subset, r.attack, r.aware): r
            for _, r in rows[::-1].iterrows()
        }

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
        # Believing the report takes no knowledge, so that attack needs no unaware twin.
        either = self._index.get((*cell, True)) if attack == "report" else None
        return self._index.get((*cell, aware or not protected), either)

    def error(
        self,
        mechanism: str,
        attack: str,
        eps: float | None = None,
        *,
        aware: bool = True,
        subset: str = "all",
    ) -> Estimate:
        """Expected inference error in km at one ε, or else the mean over the tables' ε."""
        rows = [self.row(mechanism, e, attack, aware=aware, subset=subset) for e in self._at(eps)]
        return mean([error_of(row) for row in rows])

    def loss(self, mechanism: str, eps: float | None = None) -> Estimate:
        """Utility loss in km at one ε, or else the mean over the tables' ε."""

        def under_any_attack(at: float) -> Estimate:
            rows = (self.row(mechanism, at, attack) for attack in self.attacks)
            return loss_of(next((row for row in rows if row is not None), None))

        return mean([under_any_attack(e) for e in self._at(eps)])

    def swept(self, metric: str, base: str, eps: float, k: int, alpha: float) -> Estimate:
        """`eie_km` of the unaware VehiTrack, or `utility_loss_km`, in a cell of the sweeps."""
        row = self.row(base + PROTECTED, eps, "vehitrack", aware=False, swept=(k, alpha))
        return error_of(row) if metric == "eie_km" else loss_of(row)

    def eliminated(
        self, mechanisms: list[str], eps: float | None = None, *, aware: bool = True
    ) -> Estimate:
        """The mean share of the range that Phase 1 rules out.

        No draws are kept of it, so the cells' bounds are averaged, which errs on the wide side.
        """
        rows = [
            self.row(m, e, "vehitrack-1", aware=aware) for m in mechanisms for e in self._at(eps)
        ]
        columns = ["eliminated_share", "eliminated_low", "eliminated_high"]
        return mean([MISSING if row is None else between(*row[columns]) for row in rows])

    def _at(self, eps: float | None) -> tuple[float, ...]:
        return self.grid.eps_per_km if eps is None else (eps,)
