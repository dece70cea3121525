"""The results table: a DataFrame that remembers the trials and bootstrap draws behind its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.cache import digest
from vtlib.core.evaluation.measures import Bootstrap
from vtlib.core.evaluation.rows import labels, measures, with_settings
from vtlib.core.evaluation.trial import Trial
from vtlib.errors import InputError

LONG_REPORTS = 40
SUBSETS = ("all", "long", "near_fix")
_DRAWS = ["eie_draws_km", "loss_draws_km", "filtered_draws_km"]
_MEND = (
    "Give rows of what vt.evaluate returned, with their row_id. Selecting and pd.concat keep it."
)


@dataclass(frozen=True)
class _Behind:
    """What stands behind one row."""

    subsets: dict[str, dict[str, Any]]  # Its measures over each subset of the slots.
    trials: Sequence[Trial]  # One a seed.

    def __reduce__(self) -> tuple[Any, ...]:
        return _Behind, (self.subsets, ())  # A pickled table must not carry anyone's trips.


class Results(pd.DataFrame):
    """One row for each mechanism and attack. `row_id` ties a row to what stands behind it."""

    _metadata = ["_behind"]
    _behind: dict[str, _Behind] = {}

    @property
    def _constructor(self) -> type["Results"]:
        return Results

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> "Results":
        super().__finalize__(other, method, **options)
        if sources := getattr(other, "input_objs", None):  # Of a concat or a merge.
            self._behind = {
                k: v for s in sources if isinstance(s, Results) for k, v in s._behind.items()
            }
        return self

    @classmethod
    def of(cls, runs: Sequence[Sequence[Trial]]) -> "Results":
        """From each row's trials, all on the same targets."""
        targets = runs[0][0].truth
        bootstrap, rows, behind = Bootstrap(targets), [], {}
        long = (targets.lengths >= LONG_REPORTS)[targets.owner]
        subsets = dict(zip(SUBSETS, (np.ones_like(long), long, targets.near_fix), strict=True))
        for trials in runs:
            mechanism, attack = trials[0].sending.mechanism, trials[0].attack
            found = {k: measures(trials, v, bootstrap) for k, v in subsets.items() if v.any()}
            row = labels(mechanism, attack)
            row |= {"interval_s": targets.interval_s, "region": "whole", "subset": "all"}
            row |= found["all"] | {"row_id": ""}
            row["row_id"] = (
                "r" + digest(repr(mechanism), repr(attack), *(row[d] for d in _DRAWS))[:11]
            )
            rows.append(with_settings(row, mechanism, attack))
            behind[row["row_id"]] = _Behind(found, trials)
        results = cls(rows).drop(columns=_DRAWS)
        results._behind = behind
        return results

    def _each_behind(self) -> list[_Behind]:
        if "row_id" not in self or not self["row_id"].isin(list(self._behind)).all():
            raise InputError(f"These rows have lost what stood behind them. {_MEND}")
        return [self._behind[row] for row in self["row_id"]]

    def _each_trials(self) -> list[Sequence[Trial]]:
        if not all(trials := [behind.trials for behind in self._each_behind()]):
            raise InputError(
                "A pickled table keeps no trips. Call vt.evaluate again: it is cached."
            )
        return trials

    def trial(self, row: Any = None, *, seed: int | None = None, **values: Any) -> Trial:
        """The truth, reports, estimates and beliefs behind one row, under its first seed or `seed`.

        Name the row by its index or by its values, as in `trial(eps_per_km=5, attack="smoother")`.
        """
        if unknown := [name for name in values if name not in self]:
            raise InputError(
                f"The results have no column {unknown[0]!r}. Choose from their columns."
            )
        chosen = np.ones(len(self), bool) if row is None else np.asarray(self.index == row)
        for name, value in values.items():
            chosen = chosen & (self[name] == value).to_numpy()
        if chosen.sum() != 1:
            raise InputError(
                f"{chosen.sum()} rows match, and a trial is behind one. Name its index, or values "
                'that single it out, as in trial(eps_per_km=5, attack="smoother").'
            )
        (trials,) = self[chosen]._each_trials()
        if not (found := [trial for trial in trials if seed in (None, trial.sending.seed)]):
            raise InputError(
                f"It did not run under seed {seed}. Name a seed that evaluate was given."
            )
        return found[0]

    def tracks(self) -> pd.DataFrame:
        """One row for each scored slot of each row's first trial, true positions included."""
        frames = []
        for trial, *_ in self._each_trials():
            truth = trial.truth.to_frame().drop(columns="node")
            truth = truth.rename(columns={"lat": "true_lat", "lon": "true_lon"})
            reported = np.where(trial.reports.sent, trial.reports.lat_lon, np.nan)
            names = "reported_lat", "reported_lon", "estimated_lat", "estimated_lon"
            places = dict(zip(names, (*reported, *trial.estimates.lat_lon), strict=True))
            named = labels(trial.sending.mechanism, trial.attack)
            frames.append(truth.assign(**named, **places)[[*named, *truth, *places]])
        return pd.concat(frames, ignore_index=True)


def with_draws(results: pd.DataFrame, subsets: Sequence[str] = ("all",)) -> pd.DataFrame:
    """A plain table with the bootstrap draws as columns, and rows for these subsets of slots."""
    if isinstance(results, pd.DataFrame) and _DRAWS[0] in results:
        return pd.DataFrame(results[results["subset"].isin(subsets)])
    if not isinstance(results, Results):
        raise InputError(f"Paired intervals need the draws behind the results. {_MEND}")
    rows = [
        row | ({d: found[d] for d in _DRAWS} if subset == "all" else found | {"subset": subset})
        for row, behind in zip(results.to_dict("records"), results._each_behind(), strict=True)
        for subset, found in behind.subsets.items()
        if subset in subsets
    ]
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*results, "subset", *_DRAWS])))
