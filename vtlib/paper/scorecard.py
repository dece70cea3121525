"""Each published value and claim beside ours, with a verdict."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from vtlib.core.evaluation.measures import Estimate
from vtlib.paper.claims import claims, near, verdict
from vtlib.paper.measured import PROTECTED, Measured

COLUMNS = [
    *("kind", "source", "city", "claim", "measure", "mechanism", "attack", "eps_per_km", "k"),
    *("published", "ours", "ours_low", "ours_high", "ours_aware"),
    *("holds_above", "holds_below", "verdict", "simulated"),
]


def published() -> pd.DataFrame:
    """The values of the paper's Tables 1 to 5, one a row."""
    return pd.read_csv(Path(__file__).with_name("published.csv"))


def scorecard(measured: Measured) -> pd.DataFrame:
    """One row for each value of Tables 1 to 5, then one for each claim.

    A study of neither of the paper's cities lists the values of both, and judges none of them.
    """
    rows = [*_values(measured), *_claims(measured)]
    card = pd.DataFrame(rows, columns=COLUMNS).assign(simulated=measured.settings.simulated)
    return card.astype({"k": "Int64"})


def _judged(ours: Estimate, bounds: tuple[float, float] | None) -> dict[str, Any]:
    """The columns of a verdict. An open end of the range is left empty."""
    above, below = (end if math.isfinite(end) else math.nan for end in bounds or [math.nan] * 2)
    return {
        "ours": ours.value,
        "ours_low": ours.low,
        "ours_high": ours.high,
        "holds_above": above,
        "holds_below": below,
        "verdict": verdict(ours, bounds),
    }


def _values(m: Measured) -> Iterator[dict[str, Any]]:
    city = m.settings.paper_city
    values = published()
    for row in (values[values.city == city] if city else values).itertuples():
        aware = math.nan
        if row.table >= 4:
            base = row.mechanism.removesuffix(PROTECTED)
            ours = m.swept(row.metric, base, row.eps_per_km, int(row.k), m.settings.alpha)
        elif row.table == 3:
            ours = m.loss(row.mechanism, row.eps_per_km)
        else:
            ours = m.error(row.mechanism, row.attack, row.eps_per_km, aware=False)
            if row.mechanism.endswith(PROTECTED):
                aware = m.error(row.mechanism, row.attack, row.eps_per_km).value
        yield {
            "kind": "value",
            "source": f"Table {row.table}",
            "city": row.city,
            "measure": row.metric,
            "mechanism": row.mechanism,
            "attack": row.attack,
            "eps_per_km": row.eps_per_km,
            "k": row.k,
            "published": row.value,
            "ours_aware": aware,
        } | _judged(ours, near(row.value) if city else None)


def _claims(m: Measured) -> Iterator[dict[str, Any]]:
    for claim in claims(m):
        yield {
            "kind": "claim" if claim.bounds and math.isnan(claim.published) else "size",
            "source": claim.source,
            "city": m.settings.paper_city,
            "claim": claim.text,
            "measure": claim.measure,
            "published": claim.published,
        } | _judged(claim.ours, claim.bounds)
