"""A study's results as the claims look them up: estimates with paired bootstrap draws.

A cell that was not run is NaN, and so is whatever is computed from it.
"""

import itertools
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
PAPER_ATTACKS = ("vehitrack", "vehitrack-1", "bayes", "hmm")
PROTECTED = "+transprotect"
STARTS = ["trip_start_share", "trip_start_low", "trip_start_high"]
START_KM = 0.2  # A trip's start is found if the estimate of its first slot is this close.
LEAST_VEHICLES = 10  # Resampling fewer gives an interval that is too narrow to judge by.
MISSING = Estimate(np.nan, np.array([np.nan]))
_CELL = ["region", "mechanism", "eps_per_km", "k", "alpha", "subset", "attack", "aware"]


def combined(function: Callable[..., np.ndarray], *estimates: Estimate) -> Estimate:
    """A function of some estimates, taken draw by draw so that its interval is paired."""
    if any(np.isnan(each.value) for each in estimates):
        return MISSING
    return Estimate.of(function(*(np.append(each.value, each.draws) for each in estimates)))


def mean(estimates: Sequence[Estimate]) -> Estimate:
    """Their mean, with a paired interval."""
    return combined(lambda *each: np.mean(each, axis=0), *estimates) if estimates else MISSING


def relative(new: Estimate, old: Estimate) -> Estimate:
    """The change from `old` as a share of it, with a paired interval. From zero it is NaN."""
    return combined(lambda a, b: a / np.where(b > 0, b, np.nan) - 1, new, old)


def percent(share: Estimate, sign: int = 1) -> Estimate:
    """A share in percent. With `sign` = -1, a rise becomes a fall."""
    return combined(lambda a: sign * 100 * a, share)


def between(value: float, low: float, high: float) -> Estimate:
    """An estimate of which only the interval was kept. It pairs with no other."""
    return Estimate(value, np.array([low, low, high, high]))


def error_of(row: pd.Series | None) -> Estimate:
    return _estimate(row, "eie_km", "eie_draws_km")


def loss_of(row: pd.Series | None) -> Estimate:
    return _estimate(row, "utility_loss_km", "loss_draws_km")


def _estimate(row: pd.Series | None, value: str, draws: str) -> Estimate:
    """A row's value. With too few vehicles it has no interval, and so gives no verdict."""
    if row is None:
        return MISSING
    enough = row["n_vehicles"] >= LEAST_VEHICLES
    return Estimate(row[value], row[draws] if enough else np.full(len(row[draws]), np.nan))


class Settings(BaseModel, frozen=True):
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
    def city(self) -> str:
        """The name for titles."""
        if self.paper_city is None:
            return self.label
        name = CITY_NAMES[self.paper_city]
        return f"{name} (simulated)" if self.simulated else name


@dataclass(frozen=True)
class Measured:
    """The results of one notebook, with the settings that it ran under."""

    settings: Settings
    results: pd.DataFrame

    @property
    def operating_point(self) -> pd.DataFrame:
        """The rows whose settings were chosen to lose as much utility as the paper's do."""
        marks = self.results.reindex(columns=["operating_point"])["operating_point"]
        return self.results[marks.isin([True])]

    @cached_property
    def _rows_by_cell(self) -> dict[tuple[object, ...], pd.Series]:
        # A mechanism with any other setting must not stand in for the paper's.
        rows = self.results.query("setting == ''").fillna({"k": 0, "alpha": 0})
        rows = rows[rows["interval_s"] == self.settings.interval_s].drop_duplicates(_CELL)
        return {tuple(row[_CELL]): row for _, row in rows.iterrows()}

    def row(
        self,
        mechanism: str,
        eps: float,
        attack: str,
        *,
        aware: bool = True,
        subset: str = "all",
        swept: tuple[int, float] | None = None,
    ) -> pd.Series | None:
        """A row of Tables 1 to 3, or with `swept` = (K, α) a row of the sweeps."""
        region = self.settings.sweep_region if swept else self.settings.region
        k, alpha = swept or (self.settings.k, self.settings.alpha)
        if not mechanism.endswith(PROTECTED):  # There is no defence to be unaware of.
            k, alpha, aware = 0, 0, True
        return self._rows_by_cell.get((region, mechanism, eps, k, alpha, subset, attack, aware))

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
        attacks = self.results["attack"].unique()

        def under_any_attack(at: float) -> Estimate:
            rows = (self.row(mechanism, at, attack) for attack in attacks)
            return loss_of(next((row for row in rows if row is not None), None))

        return mean([under_any_attack(e) for e in self._at(eps)])

    def swept(self, metric: str, base: str, eps: float, k: int, alpha: float) -> Estimate:
        """`eie_km` of the unaware VehiTrack, or `utility_loss_km`, in a cell of the sweeps."""
        row = self.row(base + PROTECTED, eps, "vehitrack", aware=False, swept=(k, alpha))
        return error_of(row) if metric == "eie_km" else loss_of(row)

    def eliminated(self, mechanisms: list[str], *, aware: bool = True) -> Estimate:
        """The share of the range that Phase 1 rules out, as a mean over the tables' ε.

        No draws are kept of it, so the cells' bounds are averaged, which errs on the wide side.
        """
        shares = []
        for mechanism, eps in itertools.product(mechanisms, self.settings.eps_per_km):
            row = self.row(mechanism, eps, "vehitrack-1", aware=aware)
            if row is None:
                return MISSING
            enough = row["n_vehicles"] >= LEAST_VEHICLES
            bounds = row[["eliminated_low", "eliminated_high"]] if enough else (np.nan, np.nan)
            shares.append(between(row["eliminated_share"], *bounds))
        return mean(shares)

    def _at(self, eps: float | None) -> tuple[float, ...]:
        return self.settings.eps_per_km if eps is None else (eps,)
