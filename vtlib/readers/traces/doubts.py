"""What looks wrong in fixes that were read without fault."""

from __future__ import annotations

import numpy as np
import pandas as pd

from vtlib.core.traces.fixes import Fixes
from vtlib.errors import InputError
from vtlib.readers.traces.options import option
from vtlib.readers.traces.times import PLAUSIBLE_S

LARGE_LOSS = 0.1  # of the rows


def check_clocks(fixes: Fixes, label: str) -> None:
    """Refuse times that count from the start of each trip: a vehicle's trips would be mixed."""
    if fixes.time_s.max() > PLAUSIBLE_S[0]:
        return
    trips = pd.Series(fixes.time_s).groupby([fixes.vehicle, fixes.fare]).agg(["min", "max"])
    starts = trips[trips["max"] > trips["min"]]["min"].droplevel(1).reset_index()
    if starts.duplicated().sum() > len(starts) / 4:
        raise InputError(
            f"{label}: the clock starts again with each trip, so a vehicle is in two places at "
            "once. Add each trip's start to its times."
        )


def doubts_about(fixes: Fixes, label: str, fare_column: str | None) -> list[str]:
    """The warnings. `fare_column` is the one that was found by its name, if any."""
    doubts = []
    # Whole files, and the waypoints and people beside the tracks, are not rows that were lost.
    lost = {cause: n for cause, n in fixes.dropped.items() if cause.startswith(("fixes", "rows"))}
    n_lost = sum(lost.values())
    if n_lost >= LARGE_LOSS * (n_rows := n_lost + len(fixes)):
        causes = "; ".join(
            f"{n:,} {cause}" for cause, n in sorted(lost.items(), key=lambda c: -c[1])
        )
        doubts.append(
            f"{label}: {n_lost / n_rows:.0%} of the rows were dropped while reading ({causes}). "
            "The results cover only the rest: check those rows."
        )
    rows = np.flatnonzero(fixes.vehicle == np.bincount(fixes.vehicle).argmax())
    rows = rows[np.argsort(fixes.time_s[rows], kind="stable")]
    if fare_column and np.count_nonzero(np.diff(fixes.fare[rows])) > max(10, len(rows) / 3):
        doubts.append(
            f"{label}: the column {fare_column!r} changes every few fixes, and each change ends a "
            f"trip. Set {option('fare_column')} to a column that marks trips, or to none."
        )
    return doubts
