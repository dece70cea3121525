"""Mechanisms on coordinates: from one vehicle's real fixes to the rows that it would send."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.cache import stream
from vtlib.core.mechanisms.base import Mechanism, Observed, Reporter
from vtlib.core.mechanisms.likelihood import BLUR_KM, Likelihood, around
from vtlib.core.store import Arrays
from vtlib.core.traces.tracks import PARKED, nearest_in_time, seconds_of
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

PAIRED_SLOTS, RINGS = 30_000, 24


class Anonymiser(Mechanism):
    """A mechanism on coordinates. It needs no roads, and may stay silent or change pseudonym.

    To add your own, override `send`. A plain function of the fixes does as well.
    """

    _on_fixes = _spells_defaults = True
    _lag_s = 0.0  # How much later than the truth its reports are stamped.

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """The rows that a vehicle would send: `time`, `lat`, `lon`, and `pseudonym` if it changes.

        `fixes` is in order of time, with `time` (UTC), `lat`, `lon` and `trip`, which counts the
        vehicle's trips from 0 and is -1 while it is parked.
        """
        raise InputError(f"{self.name} must define send(fixes, rng).")

    def _sent(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        if not len(fixes):
            return fixes
        return _checked(self.name, self.send(fixes.reset_index(drop=True), rng), fixes)

    def _start(self, rng: np.random.Generator) -> Reporter:
        raise InputError(f"{self.name} works on coordinates, not on nodes. Call send or release.")

    def _obfuscate(self, trips: Trips, rng: np.random.Generator) -> Trips:
        trips = trips.with_tracks()
        return self._release(trips, rng).at_slots(trips, self._lag_s)

    def _observe(self, trips: Trips, rng: np.random.Generator) -> Observed:
        if "obfuscate" in self._overridden():
            return super()._observe(trips, rng)
        trips = trips.with_tracks()
        release = self._release(trips, rng)
        share = len(release.reports) / sum(map(len, trips.tracks.values()))
        return Observed(
            release.at_slots(trips, self._lag_s), *release.as_served(trips), min(share, 1)
        )

    def _teaching_trips(self) -> Trips:
        return self.history.parts[0]

    def _pairs(self, n_slots: int, rng: np.random.Generator) -> tuple[Trips, Trips]:
        """About `n_slots` slots of the training vehicles, and their reports.

        It runs on all of a vehicle's fixes at once, so only some vehicles are taken.
        """
        train = self._teaching_trips()
        vehicles = rng.permutation(np.unique(train.vehicle))
        rank = pd.Index(vehicles).get_indexer(train.vehicle)
        enough = np.searchsorted(np.cumsum(np.bincount(rank, train.lengths)), n_slots)
        truth = train[rank <= max(enough, 20)].sample(n_slots, rng)
        return truth, self.obfuscate(truth, rng)

    @cached_property
    def _rings(self) -> Arrays:
        """The density of a report by its distance from the true node, from history's pairs."""

        def build() -> Arrays:
            truth, reports = self._pairs(PAIRED_SLOTS, stream(0, "rings"))
            off_km = replace(truth, placed_km=None).distance_km(reports)[reports.sent]
            reach_km = 1.1 * np.quantile(np.r_[off_km, 0], 0.995) + BLUR_KM
            edges_km = reach_km * np.linspace(0, 1, RINGS + 1)
            density = (np.histogram(off_km, edges_km)[0] + 0.1) / np.diff(edges_km**2)
            return {"km": (edges_km[1:] + edges_km[:-1]) / 2, "density": density / density.max()}

        return self.learn("rings", None, __name__, build)

    def _learned_likelihood(self, reports: Trips) -> Likelihood:
        km, density = self._rings["km"], self._rings["density"]
        return around(reports, km[-1], lambda d: np.interp(d, km, density), exact=False)


class FromFunction(Anonymiser):
    """A user's function of one vehicle's fixes. It is given `rng` if it has that argument."""

    def __init__(self, function: Callable[..., pd.DataFrame], **values: Any) -> None:
        self._function, self._values = function, values
        self.name = getattr(getattr(function, "func", function), "__name__", "function")
        self.cache_key = getattr(function, "cache_key", None)
        self.eps_per_km = self.settings().get("eps_per_km", self.eps_per_km)

    @classmethod
    def built_in(cls) -> bool:
        return False

    def _given_values(self) -> dict[str, Any]:
        return getattr(self._function, "keywords", {}) | self._values  # Those of a `partial` too.

    def settings(self) -> dict[str, Any]:
        return self._plain_settings(self._given_values())

    def _stream_label(self) -> list[Any]:
        return [self.name, {name: repr(value) for name, value in self.settings().items()}, None]

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        wants_rng = "rng" in inspect.signature(self._function).parameters
        return self._function(fixes, **self._values, **({"rng": rng} if wants_rng else {}))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.settings().items())})"


def _checked(name: str, rows: Any, fixes: pd.DataFrame) -> pd.DataFrame:
    """What a mechanism sent, in order of time and fit for the next link of a chain."""
    if not isinstance(rows, pd.DataFrame) or {"time", "lat", "lon"} - set(rows):
        found = f"the columns {list(rows)}" if isinstance(rows, pd.DataFrame) else repr(type(rows))
        raise InputError(
            f"{name} must return a DataFrame with time, lat and lon, not {found}. "
            "To send nothing, return fixes[:0]."
        )
    if not len(rows):
        return fixes[:0]
    numeric = all(pd.api.types.is_numeric_dtype(rows[axis]) for axis in ("lat", "lon"))
    if not numeric or not pd.api.types.is_datetime64_any_dtype(rows["time"]):
        raise InputError(f"{name} must return times as datetimes, and lat and lon as numbers.")
    rows = rows.dropna(subset=["time", "lat", "lon"])  # A blanked row is a silence.
    if not (rows["lat"].abs().le(90) & rows["lon"].abs().le(360)).all():
        raise InputError(f"{name} returned impossible coordinates. Return degrees, and check lat.")
    rows = rows.assign(time=pd.to_datetime(rows["time"], utc=True, cache=False))
    rows = rows.sort_values("time", kind="stable", ignore_index=True)
    for column in {"trip", "pseudonym"} & set(fixes) - set(rows):
        at = nearest_in_time(seconds_of(fixes["time"]), seconds_of(rows["time"]))
        rows[column] = fixes[column].to_numpy()[at]
    return rows.fillna({"trip": PARKED})
