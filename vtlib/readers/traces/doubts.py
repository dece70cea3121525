"""What looks wrong in fixes that were read without fault."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vtlib.core.traces.fixes import Fixes
from vtlib.errors import InputError
from vtlib.readers.archives import Member
from vtlib.readers.cells import quoted, shown
from vtlib.readers.text import UNDECODED, WINDOWS_1252
from vtlib.readers.traces.options import option
from vtlib.readers.traces.times import PLAUSIBLE_S

LARGE_LOSS = 0.1  # of the rows
_MANY_FARES = 1 / 3  # Changes of the fare column, for each fix.
_FEW_CHANGES = 10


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


def garbled_ids(ids: pa.Array, member: Member, given_encoding: str | None) -> list[str]:
    """Refuse ids that could not be decoded, and warn of those whose encoding is a guess."""
    if member.encoding is None:
        return []
    if broken := ids.filter(pc.match_substring(ids, UNDECODED))[:1].to_pylist():
        raise InputError(
            f"{member.label}: the id {shown(broken[0])} is not valid {member.encoding}, so one "
            "vehicle could be read as two, or two as one. If the file mixes encodings, save all of "
            f"it as UTF-8. If it has another one, set {option('encoding')}."
        )
    foreign = ids.filter(pc.invert(pc.string_is_ascii(ids))).unique()[:3].to_pylist()
    if not foreign or given_encoding or member.encoding != WINDOWS_1252:
        return []
    return [
        f"{member.label}: the text is not Unicode, and was read as Windows-1252. It has ids such "
        f"as {quoted(foreign)}. If those are right, set {option('encoding')} to cp1252, and if not "
        "to the true one, such as cp1251 or gbk. If only some are garbled, the file mixes "
        "encodings and a vehicle may be read as two: save all of it as UTF-8."
    ]


def large_loss(fixes: Fixes, label: str) -> list[str]:
    """A warning if many rows were dropped."""
    # Whole files, and the waypoints and people beside the tracks, are not rows that were lost.
    lost = {cause: n for cause, n in fixes.dropped.items() if cause.startswith(("fixes", "rows"))}
    share = sum(lost.values()) / (sum(lost.values()) + len(fixes))
    if share < LARGE_LOSS:
        return []
    causes = "; ".join(f"{n:,} {cause}" for cause, n in Counter(lost).most_common())
    return [
        f"{label}: {share:.0%} of the rows were dropped while reading ({causes}). "
        "The results cover only the rest: check those rows."
    ]


def restless_fares(fixes: Fixes, label: str) -> list[str]:
    """A warning if the column that ends trips changes too often to mean that."""
    titles = [title for title, role in fixes.columns.items() if role == "trip"]
    if not titles:
        return []
    rows = np.flatnonzero(fixes.vehicle == np.bincount(fixes.vehicle).argmax())
    rows = rows[np.argsort(fixes.time_s[rows], kind="stable")]
    if np.count_nonzero(np.diff(fixes.fare[rows])) <= max(_FEW_CHANGES, _MANY_FARES * len(rows)):
        return []
    return [
        f"{label}: the column {titles[-1]!r} changes every few fixes, and each change ends a trip. "
        f"Set {option('fare_column')} to a column that marks trips, or to none."
    ]
