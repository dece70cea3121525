"""From stored results to the numbered tables and figures, and their files."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from vtlib.evaluation.results import write_csv
from vtlib.paper import charts, diagrams, maps
from vtlib.paper.measured import (
    BASES,
    PAPER_BASES,
    PROTECTED,
    TABLE_ATTACKS,
    Interval,
    Measured,
    loss_of,
)
from vtlib.paper.scorecard import readable, scorecard
from vtlib.paper.summaries import at_equal_loss, front, own_setting, protection_table
from vtlib.paper.tables import Table
from vtlib.paper.typeset import latex, markdown
from vtlib.plot.style import save
from vtlib.store import Arrays, atomic

ERROR, LOSS, EPS = "Expected inference error (km)", "Utility loss (km)", "ε (1/km)"
IN_SAN_FRANCISCO = {9: 10, 11: 13, 12: 14}  # The paper numbers these once for each city.
MAPS: dict[int, Callable[[Arrays], Figure]] = {
    1: maps.attack_and_defence,
    2: maps.limit_of_geo_ind,
    3: maps.phase_1_steps,
    15: maps.candidate_sets,
}
DIAGRAMS: dict[int | str, Callable[[], Figure]] = {
    4: diagrams.training_data,
    5: diagrams.phase_2,
    6: diagrams.integration,
    7: diagrams.transprotect,
}


def _points(rows: Sequence[tuple[object, ...]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["panel", "x", "series", *Interval._fields])


def _eliminated(m: Measured) -> Figure:
    cases = {
        "without TransProtect": ("", True),
        "with it, attacker unaware": (PROTECTED, False),
        "with it, attacker aware": (PROTECTED, True),
    }
    rows = [
        (base, f"{eps:g}", case, *100 * np.array(m.eliminated([base + end], eps, aware=aware)))
        for base in BASES
        for eps in m.grid.eps_per_km
        for case, (end, aware) in cases.items()
    ]
    title = f"{m.grid.name}: locations of the obfuscation range that vehitrack-1 eliminates"
    return charts.bar_panels(_points(rows), EPS, "Eliminated (%)", title)


def errors_chart(m: Measured, subset: str = "all") -> Figure:
    """Every attack against the three bases."""
    rows = [
        (base, f"{eps:g}", attack, *Interval.of(m.error(base, attack, eps, subset=subset)))
        for base in BASES
        for eps in m.grid.eps_per_km
        for attack in TABLE_ATTACKS
    ]
    row = m.row(BASES[0], m.grid.eps_per_km[0], subset=subset)
    trips = "target trips of at least 40 reports" if subset == "long" else "target trips"
    title = f"{m.grid.name}: {'no' if row is None else row.n_trips} {trips}"
    return charts.bar_panels(_points(rows), EPS, ERROR, title)


def _swept(m: Measured, metric: str, label: str, what: str) -> Figure:
    eps = m.grid.eps_per_km[0]
    rows = [
        (b + PROTECTED, k, f"α = {alpha:,g}", *Interval.of(m.swept(metric, b, eps, k, alpha)))
        for b in PAPER_BASES
        for alpha in sorted({*m.grid.sweep_alpha, m.grid.alpha})
        for k in m.grid.sweep_k
    ]
    title = f"{m.grid.name}: {what} against K and α, at ε = {eps:g}/km"
    return charts.line_panels(_points(rows), "Candidates, K", label, title, ordered=True)


def _loss_against_eps(m: Measured) -> Figure:
    plain = m.main[m.main.k.isna() & (m.main.subset == "all")]
    rows = [("", r.eps_per_km, r.mechanism, *Interval.of(loss_of(r))) for _, r in plain.iterrows()]
    return charts.line_panels(_points(rows), EPS, LOSS, f"{m.grid.name}: utility loss against ε")


def _frontier(m: Measured) -> Figure:
    points = front(m)
    return charts.frontier_panels(points, own_setting(points), m.grid.name)


CHARTS: dict[int | str, Callable[[Measured], Figure]] = {
    8: _eliminated,
    9: lambda m: errors_chart(m, "long"),
    11: lambda m: _swept(m, "utility_loss_km", LOSS, "utility loss"),
    12: lambda m: _swept(m, "eie_km", ERROR, "error of the unaware vehitrack"),
    "loss_against_eps": _loss_against_eps,
    "frontier": _frontier,
    "scorecard": lambda m: charts.published_against_ours(scorecard(m), m.grid.name),
}


def write_figure(out: Path, which: int | str, figure: Figure, paper_city: str | None) -> list[Path]:
    """Save a figure under its number in the paper. A third city takes both cities' numbers."""
    if isinstance(which, str):
        return save(figure, out / "figures" / which)
    by_city = {"rome": which, "sf": IN_SAN_FRANCISCO.get(which, which)}
    numbers = {n for city, n in by_city.items() if paper_city in (city, None)}
    return [path for n in sorted(numbers) for path in save(figure, out / "figures" / f"figure_{n}")]


def _write_text(path: Path, text: str) -> Path:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return path


def write_table(folder: Path, table: Table) -> list[Path]:
    stem = folder / f"table_{table.number}"
    return [
        write_csv(stem.with_suffix(".csv"), table.values.round(6)),
        _write_text(stem.with_suffix(".md"), table._repr_markdown_()),
        _write_text(stem.with_suffix(".tex"), latex(table.number, table.caption, table.text)),
    ]


def write_summary(out: Path, name: str, m: Measured) -> Path:
    """One of the comparisons that go beyond the paper's tables, as a page to read."""
    about, text = {
        "transprotect": ("the change that TransProtect makes", protection_table),
        "equal_loss": (f"each mechanism at a loss of {m.grid.equal_loss_km:g} km", at_equal_loss),
    }[name]
    caption = f"{m.grid.name}: {about}, under the strongest attack. Brackets hold 95% intervals."
    return _write_text(out / "tables" / f"{name}.md", markdown(caption, text(m)))


def write_scorecard(out: Path, m: Measured) -> list[Path]:
    """scorecard.csv, and its claims as a page to read."""
    card = scorecard(m)
    captions = {
        "claim": f"{m.grid.name}: the paper's claims. Brackets hold 95% intervals.",
        "size": f"{m.grid.name}: the figures quoted in the paper's text.",
    }
    page = "\n".join(markdown(caption, readable(card, kind)) for kind, caption in captions.items())
    return [
        write_csv(out / "scorecard.csv", card.round(6)),
        _write_text(out / "scorecard.md", page),
    ]
