"""The report's tables, as text. Each row opens with its mechanism and its ε."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from vtlib.fleet.audit.report.sentences import seconds
from vtlib.fleet.audit.report.verdicts import UNTESTED, Verdict, share_span
from vtlib.plot.names import attack_name, dagger, distance, mechanism_name, percent

MECHANISM, EPS, ABSENT = "Mechanism", "ε per km", "–"
_HOLDS = ("proved", "checked")


def span(row: Any, name: str) -> str:
    """A mean with its interval."""
    mean, low, high = (distance(row[f"{name}{part}_km"]) for part in ("", "_low", "_high"))
    if low == high:
        return mean
    return f"{mean} ({low.removesuffix(' ' + high.split()[1])} to {high})"


def _or_absent(words: Callable[[float], str], value: Any) -> str:
    return words(value) if pd.notna(value) else ABSENT


def _setting(row: Any, mark: str) -> dict[str, str]:
    eps = f"{row['eps_per_km']:g}" if pd.notna(row["eps_per_km"]) else ""
    return {MECHANISM: mechanism_name(row) + mark, EPS: eps}


def settings(front: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        _setting(row, dagger(row))
        | {
            "Reports are off by": _or_absent(distance, row["report_error_km"]),
            "Best attack": attack_name(row),
            "Its mean error": span(row, "eie"),
            "Worst-off tenth": _or_absent(distance, row["worst_tenth_km"]),
            "Within 100 m": percent(row["within_100m"]),
            "Service's loss": span(row, "utility_loss"),
        }
        for row in front.to_dict("records")
    )


def service(front: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        _setting(row, dagger(row))
        | {
            "Distance off by": span(row, "utility_loss"),
            "After filtering": _or_absent(distance, row["filtered_loss_km"]),
            "Time off by": _or_absent(seconds, row["utility_loss_s"]),
            "Dispatch delay": _or_absent(seconds, row["dispatch_delay_s"]),
            "Positions sent": _or_absent(percent, row["sent_share"]),
        }
        for row in front.to_dict("records")
    )


def attacks(results: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        _setting(row, "")
        | {
            "Attack": attack_name(row) + dagger(row),
            "Mean error": span(row, "eie"),
            "Worst-off tenth": _or_absent(distance, row.get("worst_tenth_km")),
            "Median": distance(row["median_km"]),
            "90th percentile": distance(row["p90_km"]),
            "Within 100 m": percent(row["within_100m"]),
        }
        for row in results[results["subset"] == "all"].to_dict("records")
    )


def risks(verdicts: Mapping[str, Sequence[Verdict]]) -> pd.DataFrame:
    rows = []
    for verdict in (verdict for each in verdicts.values() for verdict in each):
        row, baseline = verdict.row, verdict.baseline or {}
        figures = {
            "Found": share_span(row),
            "Worst-off tenth": _or_absent(percent, row["worst_tenth"]),
            "Control": percent(row["control"]),
            "Unprotected": _or_absent(percent, baseline.get("share")),
            "Cases": f"{row['n']:,}",
        }
        named = _setting(row, verdict.mark) | {
            "Risk": verdict.words.title,
            "Verdict": verdict.level,
        }
        rows.append(
            named | (dict.fromkeys(figures, ABSENT) if verdict.level == UNTESTED else figures)
        )
    return pd.DataFrame(rows)


def guarantees(front: pd.DataFrame) -> pd.DataFrame:
    """Settings with the same status for the same reason share a row."""
    names = [mechanism_name(row) + dagger(row) for row in front.to_dict("records")]
    keys = ["named", "guarantee", "guarantee_reason"]
    return pd.DataFrame(
        {
            MECHANISM: name,
            EPS: ", ".join(f"{eps:g}" for eps in rows["eps_per_km"].dropna()),
            "Guarantee": status,
            "It covers": "one report at a time" if status in _HOLDS else "nothing",
            "How it is known": reason,
        }
        for (name, status, reason), rows in front.assign(named=names).groupby(
            keys, sort=False, dropna=False
        )
    )


def folded(table: pd.DataFrame) -> pd.DataFrame:
    """With the mechanism and its ε as one column, and none that is empty."""
    settings = [
        f"{name.removesuffix(' †')} at ε = {eps}{' †' * name.endswith(' †')}" if eps else name
        for name, eps in zip(table[MECHANISM], table[EPS], strict=True)
    ]
    table = table.assign(**{MECHANISM: settings}).drop(columns=EPS)
    return table.loc[:, (table != ABSENT).any()].rename(columns={MECHANISM: "Setting"})
