"""Settings and figures in words, alike in every chart, map and report."""

import re
from typing import Any

import pandas as pd

from vtlib.core.evaluation.frontier import OVERCONFIDENT

DAGGER = "†"  # Marks what rests on an overconfident attacker.
LABELS = ["mechanism", "eps_per_km", "k", "alpha", "setting"]  # They tell settings apart.


def distance(km: float) -> str:
    """In whole metres, or from 1 km on in km."""
    return f"{km:,.2f} km" if km >= 0.9995 else f"{1000 * km:.0f} m"


def percent(share: float) -> str:
    """0% and 100% are kept for none and all."""
    if 0 < share <= 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def mechanism_name(row: Any) -> str:
    """A row's mechanism, with all its settings but ε."""
    symbols = {"k": "K", "alpha": "α"}
    values = [f"{symbols[name]}={row[name]:g}" for name in symbols if _is_number(row.get(name))]
    if isinstance(setting := row.get("setting"), str) and setting:
        values.append(re.sub(r"(?<==)(-?\d+)\.0(?=,|$)", r"\1", setting))  # 2.0 is 2.
    return f"{row['mechanism']} ({', '.join(values)})" if values else str(row["mechanism"])


def setting_name(row: Any) -> str:
    """What tells a row's setting from others, such as `laplace at ε = 5`."""
    eps = row["eps_per_km"]
    return mechanism_name(row) + (f" at ε = {eps:g}" if pd.notna(eps) else "")


def setting_names(rows: pd.DataFrame) -> pd.Series:
    return pd.Series(map(setting_name, rows.filter(LABELS).to_dict("records")), rows.index, str)


def attack_name(row: Any) -> str:
    return str(row["attack"]) + ("" if row["aware"] else ", unaware")


def dagger(row: Any) -> str:
    """The mark that follows a figure if its attacker is overconfident."""
    return f" {DAGGER}" if row.get("attack_fit") == OVERCONFIDENT else ""


def _is_number(value: Any) -> bool:
    return pd.api.types.is_number(value) and pd.notna(value)
