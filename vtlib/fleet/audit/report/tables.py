"""The report's tables, as text. Each row opens with its mechanism and its ε."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from vtlib.fleet.audit.judge import BASELINE, Judgement, RiskVerdict, Row, has_few_vehicles
from vtlib.fleet.audit.report.sentences import seconds
from vtlib.fleet.audit.uses import LIVE
from vtlib.fleet.audit.wording import RISK_WORDS, measure_with_interval, share_with_interval
from vtlib.plot.names import DAGGER, attack_name, dagger, distance, mechanism_name, percent

MECHANISM, EPS, ABSENT = "Mechanism", "ε per km", "–"
SCREENED = "(screened)"
_BUYERS = {
    "speed_error": "Speeds off by",
    "flow_error": "Counts off by",
    "od_overlap": "Pattern of trips kept",
}
_HOLDS = ("proved", "checked")


def span(row: Row, name: str) -> str:
    """A mean with its interval, unless too few vehicles would make that too narrow."""
    mean, low, high = (distance(row[f"{name}{part}_km"]) for part in ("", "_low", "_high"))
    if low == high or has_few_vehicles(row):
        return mean
    return f"{mean} ({low.removesuffix(' ' + high.split()[1])} to {high})"


def _or_absent(words: Callable[[float], str], value: Any) -> str:
    return words(value) if pd.notna(value) else ABSENT


def _setting(row: Row, mark: str) -> dict[str, str]:
    eps = f"{row['eps_per_km']:g}" if pd.notna(row["eps_per_km"]) else ""
    return {MECHANISM: mechanism_name(row) + mark, EPS: eps}


def _strongest_rows(judgement: Judgement) -> list[Row]:
    return [setting.row for setting in judgement.settings]


def settings(judgement: Judgement) -> pd.DataFrame:
    rows = []
    for setting in judgement.settings:
        row = setting.row
        cells = {
            "Reports are off by": _or_absent(distance, row["report_error_km"]),
            "Best attack": attack_name(row) + (f" {SCREENED}" if setting.is_screened else ""),
            "Its mean error": span(row, "eie"),
            "Worst-off tenth": _or_absent(distance, row.get("worst_tenth_km")),
            "Within 100 m": percent(row["within_100m"]),
        }
        if judgement.use == LIVE:
            cells["Service's loss"] = span(row, "utility_loss")
        rows.append(_setting(row, dagger(row)) | cells)
    return pd.DataFrame(rows)


def buyers(judgement: Judgement) -> pd.DataFrame:
    """With a last row for history alone. It is empty if an earlier vtlib made the results."""
    rows = [row for row in _strongest_rows(judgement) if pd.notna(row.get("flow_error"))]
    table = [
        _setting(row, dagger(row))
        | {title: measure_with_interval(row, name) for name, title in _BUYERS.items()}
        for row in rows
    ]
    for row in rows[:1]:
        controls = {title: f"{row[f'{name}_control']:.0%}" for name, title in _BUYERS.items()}
        table.append({MECHANISM: "History alone", EPS: ""} | controls)
    return pd.DataFrame(table)


def service(judgement: Judgement) -> pd.DataFrame:
    return pd.DataFrame(
        _setting(row, dagger(row))
        | {
            "Distance off by": span(row, "utility_loss"),
            "After filtering": _or_absent(distance, row.get("filtered_loss_km")),
            "Time off by": _or_absent(seconds, row["utility_loss_s"]),
            "Dispatch delay": _or_absent(seconds, row.get("dispatch_delay_s")),
            "Positions sent": _or_absent(percent, row.get("sent_share")),
        }
        for row in _strongest_rows(judgement)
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


def risks(judgement: Judgement) -> pd.DataFrame:
    return pd.DataFrame(
        _setting(verdict.row, mark if verdict.is_measured else "")
        | {"Risk": RISK_WORDS[verdict.risk].title, "Verdict": verdict.level.capitalize()}
        | _risk_figures(verdict)
        for mark, verdicts in risks_by_setting(judgement).values()
        for verdict in verdicts
        if verdict.row
    )


def risks_by_setting(judgement: Judgement) -> dict[str, tuple[str, Sequence[RiskVerdict]]]:
    """Each setting's mark of doubt and its verdicts, with no protection first."""
    found = {BASELINE: ("", judgement.unprotected)}
    found |= {each.name: (dagger(each.row), each.risks) for each in judgement.settings}
    return {name: pair for name, pair in found.items() if any(verdict.row for verdict in pair[1])}


def _risk_figures(verdict: RiskVerdict) -> dict[str, str]:
    columns = "Found", "Worst-off tenth", "Control", "Unprotected", "Cases"
    if not verdict.is_measured:
        return dict.fromkeys(columns, ABSENT)
    row, baseline = verdict.row, verdict.baseline or {}
    figures = (
        share_with_interval(row),
        _or_absent(percent, row["worst_tenth"]),
        percent(row["control"]),
        _or_absent(percent, baseline.get("share")),
        f"{row['n']:,}",
    )
    return dict(zip(columns, figures, strict=True))


def guarantees(judgement: Judgement) -> pd.DataFrame:
    """Settings with the same status for the same reason share a row."""
    eps_values: dict[tuple[str, str, str], list[str]] = {}
    for row in _strongest_rows(judgement):
        name, eps = _setting(row, dagger(row)).values()
        eps_values.setdefault((name, row["guarantee"], row["guarantee_reason"]), []).append(eps)
    return pd.DataFrame(
        {
            MECHANISM: name,
            EPS: ", ".join(filter(None, eps)),
            "Guarantee": status,
            "It covers": "one report at a time" if status in _HOLDS else "nothing",
            "How it is known": reason,
        }
        for (name, status, reason), eps in eps_values.items()
    )


def folded(table: pd.DataFrame) -> pd.DataFrame:
    """With the mechanism and its ε as one column, and none that is empty."""
    names = list(map(_with_eps, table[MECHANISM], table[EPS]))
    table = table.assign(**{MECHANISM: names}).drop(columns=EPS)
    return table.loc[:, (table != ABSENT).any()].rename(columns={MECHANISM: "Setting"})


def _with_eps(mechanism: str, eps: str) -> str:
    name, space_and_dagger, _ = mechanism.partition(f" {DAGGER}")
    return f"{name} at ε = {eps}{space_and_dagger}" if eps else mechanism
