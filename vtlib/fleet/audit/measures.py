"""The columns that an audit adds to the results."""

import math

import numpy as np
import pandas as pd

from vtlib.core.evaluation.results import SUBSETS, Results, with_draws
from vtlib.core.evaluation.trial import Trial
from vtlib.core.traces.trips import Trips
from vtlib.fleet.buyer.measure import MEASURES


def audit_table(results: Results, history: Trips) -> pd.DataFrame:
    """The results as a plain table, with rows for each subset of the slots and three more columns.

    `report_error_km` is the mean distance from a sent report to the vehicle. `worst_tenth_km` is
    the mean error for the tenth of vehicles that are tracked best. `control_error_km` is the error
    of an attacker who reads no report, and always guesses the middle of history's trips.
    """
    results = results.reset_index(drop=True)
    trials = [results.trial(row) for row in results.index]
    middle_km = np.median(history.xy_km, axis=0)
    control_km = np.linalg.norm(trials[0].truth.xy_km - middle_km, axis=1).mean()
    results = results.assign(
        report_error_km=list(map(_report_error_km, trials)),
        worst_tenth_km=list(map(_worst_tenth_km, trials)),
        control_error_km=float(control_km),
    )
    table = with_draws(results, SUBSETS)
    table.attrs = {}  # They may name vehicles, and Parquet would store them.
    buyers = [column for column in table if column.startswith(MEASURES)]
    table.loc[table["subset"] != "all", ["worst_tenth_km", "control_error_km", *buyers]] = math.nan
    return table


def _report_error_km(trial: Trial) -> float:
    sent_km = trial.truth.distance_km(trial.reports)[trial.reports.sent]
    return float(sent_km.mean()) if len(sent_km) else math.nan


def _worst_tenth_km(trial: Trial) -> float:
    truth = trial.truth
    by_vehicle_km = pd.Series(trial.errors_km).groupby(truth.vehicle[truth.owner]).mean()
    return float(by_vehicle_km.nsmallest(math.ceil(len(by_vehicle_km) / 10)).mean())
