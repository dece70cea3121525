"""The results table: a DataFrame that remembers the trials and bootstrap draws behind its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.cache import digest
from vtlib.core.evaluation.measures import Bootstrap
from vtlib.core.evaluation.rows import labels, measures, with_settings
from vtlib.core.evaluation.stored import (
    DRAW_COLUMNS,
    SETTING,
    PathLike,
    read_parquet,
    read_results,
    without_repeats,
    write_parquet,
)
from vtlib.core.evaluation.trial import Trial
from vtlib.errors import InputError

LONG_REPORTS = 40  # The paper calls a trip long if it has this many reports.
# Of the slots: all, those of long trips, and those at real fixes.
SUBSETS = ("all", "long", "near_fix")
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
    """What `evaluate` returns: a DataFrame with one row for each mechanism and attack.

    Behind each row stand its bootstrap draws, which give paired intervals, and its trials, which
    hold the trips. The column `row_id` ties the row to them through selections and `pd.concat`.
    """

    _metadata = ["_behind"]
    _behind: dict[str, _Behind] = {}

    @property
    def _constructor(self) -> type["Results"]:
        return Results

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> "Results":
        super().__finalize__(other, method, **options)
        if sources := getattr(other, "input_objs", None):  # Of a concat or a merge.
            self._behind = {}
            for source in sources:
                if isinstance(source, Results):
                    self._behind |= source._behind
        return self

    @classmethod
    def of(cls, runs: Sequence[Sequence[Trial]]) -> "Results":
        """Measure trials on the same targets. Each of `runs` is one row's trials, one a seed."""
        targets = runs[0][0].truth
        bootstrap = Bootstrap(targets)
        masks = {
            "all": np.ones(targets.n_slots, bool),
            "long": (targets.lengths >= LONG_REPORTS)[targets.owner],
            "near_fix": targets.near_fix,
        }
        rows, behind = [], {}
        for trials in runs:
            mechanism, attack = trials[0].sending.mechanism, trials[0].attack
            by_subset = {
                subset: measures(trials, among, bootstrap)
                for subset, among in masks.items()
                if among.any()
            }
            row = labels(mechanism, attack)
            row |= {"interval_s": targets.interval_s, "region": "whole", "subset": "all"}
            row |= by_subset["all"]
            row["row_id"] = _row_id(row, repr(mechanism), repr(attack))
            rows.append(with_settings(row, mechanism, attack))
            behind[row["row_id"]] = _Behind(by_subset, trials)
        return cls._from_rows(pd.DataFrame(rows), behind)

    @classmethod
    def _from_rows(cls, rows: pd.DataFrame, behind: dict[str, _Behind]) -> "Results":
        results = cls(rows.drop(columns=list(DRAW_COLUMNS)).reset_index(drop=True))
        results._behind = behind
        return results

    def save(self, path: PathLike) -> None:
        """Write these rows and their bootstrap draws to a Parquet file, for `vt.load_results`.

        The file holds no trip, position or vehicle id, so it can be passed on.

        Parameters
        ----------
        path : path
            It must end in .parquet. A file of that name is replaced.
        """
        path = Path(path).expanduser()
        if path.suffix.lower() != ".parquet":
            raise InputError(
                f"Results are saved as .parquet, and {path} ends otherwise. Rename it, or call "
                "to_csv for a spreadsheet."
            )
        write_parquet(path, with_draws(self, SUBSETS))

    def _each_behind(self) -> list[_Behind]:
        if "row_id" not in self or not self["row_id"].isin(list(self._behind)).all():
            raise InputError(f"These rows have lost what stood behind them. {_MEND}")
        return [self._behind[row] for row in self["row_id"]]

    def _each_trials(self) -> list[Sequence[Trial]]:
        if not all(trials := [behind.trials for behind in self._each_behind()]):
            raise InputError(
                "A saved or pickled table keeps no trips. Call vt.evaluate again: it is cached."
            )
        return trials

    def trial(self, row: Any = None, *, seed: int | None = None, **values: Any) -> Trial:
        """The truth, reports, estimates and beliefs behind one row.

        Parameters
        ----------
        row : index label, optional
            The row. It can be left out if the table has one row, or `values` single one out.
        seed : int, optional
            One of the seeds that `evaluate` was given. By default the first.
        **values
            Values of columns, as in `trial(eps_per_km=5, attack="smoother")`.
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
        first_trials = (trials[0] for trials in self._each_trials())
        return pd.concat(map(_slot_rows, first_trials), ignore_index=True)


def _row_id(row: Any, *names: str) -> str:
    """A short hash of what was run and found. The letter keeps it text in a spreadsheet."""
    return "r" + digest(*names, *(row[column] for column in DRAW_COLUMNS))[:11]


def _slot_rows(trial: Trial) -> pd.DataFrame:
    truth = trial.truth.to_frame().drop(columns="node")
    truth = truth.rename(columns={"lat": "true_lat", "lon": "true_lon"})
    named = pd.DataFrame(labels(trial.sending.mechanism, trial.attack), index=truth.index)
    rows = named.join(truth)
    reported = np.where(trial.reports.sent, trial.reports.lat_lon, np.nan)
    rows["reported_lat"], rows["reported_lon"] = reported
    rows["estimated_lat"], rows["estimated_lon"] = trial.estimates.lat_lon
    return rows


def with_draws(results: pd.DataFrame, subsets: Sequence[str] = ("all",)) -> pd.DataFrame:
    """Results in their stored form: a plain table with the bootstrap draws as columns.

    It has a row for each of these `subsets` of the slots. A table that is in that form already is
    only narrowed to them.
    """
    if isinstance(results, pd.DataFrame) and DRAW_COLUMNS[0] in results:
        return pd.DataFrame(results[results["subset"].isin(subsets)])
    if not isinstance(results, Results):
        raise InputError(f"Paired intervals need the draws behind the results. {_MEND}")
    rows = []
    for row, behind in zip(results.to_dict("records"), results._each_behind(), strict=True):
        for subset, measured in behind.subsets.items():
            if subset not in subsets:
                continue
            if subset == "all":  # The row holds these measures itself, perhaps edited.
                rows.append(row | {column: measured[column] for column in DRAW_COLUMNS})
            else:
                rows.append(row | measured | {"subset": subset})
    columns = dict.fromkeys([*results, "subset", *DRAW_COLUMNS])
    return pd.DataFrame(rows, columns=list(columns))


def load_results(path: PathLike) -> Results:
    """Read results that were saved, to compare, plot or join to others.

    Parameters
    ----------
    path : path
        A file that `results.save` wrote, or the output folder of an audit or a study.

    Returns
    -------
    Results
        As `evaluate` returned them, but with no trips behind them: `trial`, `tracks` and the maps
        need `evaluate` again.
    """
    path = Path(path).expanduser()
    stored = without_repeats(read_results(path)) if path.is_dir() else read_parquet(path)
    if not {"subset", DRAW_COLUMNS[0]} <= set(stored):
        raise InputError(f"{path} holds no results. Name a file that results.save wrote.")
    for column in DRAW_COLUMNS:
        if column not in stored:  # The first release measured no filtered loss.
            stored[column] = [np.empty(0, np.float32)] * len(stored)
    if "row_id" not in stored:
        stored["row_id"] = None
    unnamed = stored["row_id"].isna()
    if unnamed.any():  # Nor did it name its rows.
        stored["row_id"] = stored["row_id"].where(~unnamed, _ids_by_label(stored))
    behind = {str(name): _stored_behind(rows) for name, rows in stored.groupby("row_id")}
    return Results._from_rows(stored[stored["subset"] == "all"], behind)


def _ids_by_label(stored: pd.DataFrame) -> pd.Series:
    """An id that a row shares with its other subsets, and with no row of another run."""
    label = stored.filter([*SETTING, "attack", "aware"]).map(str).agg("|".join, axis=1)
    whole = stored[stored["subset"] == "all"]
    return label.map({label[i]: _row_id(row, label[i]) for i, row in whole.iterrows()})


def _stored_behind(rows: pd.DataFrame) -> _Behind:
    """Of one id's rows, the measures: the columns that differ between subsets."""
    rows = rows.drop_duplicates("subset").set_index("subset")
    varied = rows.drop(columns=list(DRAW_COLUMNS)).nunique(dropna=False) > 1
    measured = rows[[*varied.index[varied], *DRAW_COLUMNS]]
    return _Behind({str(subset): dict(row) for subset, row in measured.iterrows()}, trials=())
