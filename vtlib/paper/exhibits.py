"""From stored results to the numbered tables and figures, and their files."""

import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import pandas as pd
from matplotlib.figure import Figure

from vtlib.core.evaluation.frontier import curve_name, in_words, setting_values
from vtlib.core.evaluation.measures import Estimate
from vtlib.core.evaluation.results import write_csv
from vtlib.core.store import Arrays, atomic
from vtlib.paper import charts, diagrams, maps
from vtlib.paper.measured import (
    BASES,
    MISSING,
    PAPER_BASES,
    PROTECTED,
    Measured,
    error_of,
    loss_of,
    percent,
)
from vtlib.paper.scorecard import readable, scorecard
from vtlib.paper.summaries import at_equal_loss, front, promise
from vtlib.paper.tables import Table
from vtlib.paper.typeset import Shown, latex, markdown
from vtlib.plot import shares
from vtlib.plot.style import plain, save

ERROR, LOSS, EPS = "Expected inference error (km)", "Utility loss (km)", "ε (1/km)"
IN_SAN_FRANCISCO = {9: 10, 11: 13, 12: 14}  # The paper numbers these once for each city.
VERDICTS = {
    "claims": ("claim", "the paper's claims. Brackets hold 95% intervals."),
    "sizes": ("size", "the figures quoted in the paper's text."),
}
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


def _points(rows: Sequence[tuple[object, object, object, Estimate]]) -> pd.DataFrame:
    marks = [(*where, estimate.value, *estimate.interval) for *where, estimate in rows]
    return pd.DataFrame(marks, columns=["panel", "x", "series", "value", "low", "high"])


def _eliminated(m: Measured) -> Figure:
    cases = {
        "without TransProtect": ("", True),
        "with it, attacker unaware": (PROTECTED, False),
        "with it, attacker aware": (PROTECTED, True),
    }
    rows, lost = [], []
    for base, eps, case in itertools.product(BASES, m.grid.eps_per_km, cases):
        name, aware = base + cases[case][0], cases[case][1]
        rows.append((base, f"{eps:g}", case, percent(m.eliminated([name], eps, aware=aware))))
        row = m.row(name, eps, "vehitrack-1", aware=aware)
        lost.append(math.nan if row is None else 100 * row.truth_eliminated_share)
    title = (
        f"{m.grid.name}: locations of the obfuscation range that vehitrack-1 eliminates\n"
        "Each bar tunes its own threshold ξ, which its interval leaves out. A greater ξ eliminates "
        "more, and the truth more often"
    )
    points = _points(rows).assign(dot=lost)
    return charts.bar_panels(points, EPS, "Eliminated (%)", title, "true location eliminated")


def errors_chart(m: Measured, subset: str = "all") -> Figure:
    """Every aware attack against every mechanism."""
    if subset == "long" and not (m.main.subset == subset).any():
        subset = "longest" if (m.main.subset == "longest").any() else "all"
    shown = m.main[(m.main.subset == subset) & m.main.aware & m.main.attack.isin(m.attacks)]
    rows = [
        (name, setting, row.attack, error_of(row))
        for name, own in shown.groupby("mechanism", sort=False)
        for setting, (_, row) in zip(in_words(setting_values(own)), own.iterrows(), strict=True)
    ]
    which = {"long": " of at least 40 reports", "longest": ", the longest (none has 40 reports)"}
    title = f"{m.grid.name}: {shown.n_trips.max()} target trips{which.get(subset, '')}"
    return charts.bar_panels(_points(rows), "Setting (ε in 1/km)", ERROR, title)


def _swept(m: Measured, metric: str, label: str, what: str) -> Figure:
    eps = m.grid.eps_per_km[0]
    rows = [
        (base + PROTECTED, k, f"α = {alpha:,g}", m.swept(metric, base, eps, k, alpha))
        for base in PAPER_BASES
        for alpha in sorted({*m.grid.sweep_alpha, m.grid.alpha})
        for k in m.grid.sweep_k
    ]
    title = f"{m.grid.name}: {what} against K and α, at ε = {eps:g}/km"
    if close_up := metric == "eie_km":  # From zero, its lines would lie on each other.
        title += "\nEach panel has its own scale, which does not start at zero"
    points = _points(rows)
    return charts.line_panels(
        points, "Candidates, K", label, title, ordered=True, close_up=close_up
    )


def _loss_against_eps(m: Measured) -> Figure:
    shown = m.main[(m.main.subset == "all") & m.main.eps_per_km.notna()].sort_values("eps_per_km")
    rows = [
        ("", row.eps_per_km, curve_name(row.mechanism, row.setting), loss_of(row))
        for _, row in shown.iterrows()
    ]
    points = _points(rows or [("", m.grid.eps_per_km[0], "No mechanism has an ε", MISSING)])
    return charts.line_panels(points, EPS, LOSS, f"{m.grid.name}: utility loss against ε")


def _equal_loss(m: Measured) -> Figure:
    services = [at_equal_loss(m, filtered) for filtered in (False, True)]
    title = f"{m.grid.name}: each mechanism at a loss of {m.grid.equal_loss_km:g} km"
    promised = [rows.assign(promise=rows.apply(promise, axis=1)) for rows in services]
    return charts.equal_loss_panels(promised, title)


CHARTS: dict[int | str, Callable[[Measured], Figure]] = {
    8: _eliminated,
    9: lambda m: errors_chart(m, "long"),
    11: lambda m: _swept(m, "utility_loss_km", LOSS, "utility loss"),
    12: lambda m: _swept(m, "eie_km", ERROR, "error of the unaware vehitrack"),
    "loss_against_eps": _loss_against_eps,
    "errors": errors_chart,
    "frontier": lambda m: charts.frontier_panels(front(m), m.grid.name),
    "equal_loss": _equal_loss,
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
    number = table.number
    written = [write_csv(folder / f"table_{number}.csv", table.values.round(6))]
    for end, shown in ("", Shown(table.text, table.caption)), ("_compact", table.compact):
        page = markdown(f"Table {number}. {shown.caption}", shown.text)
        for kind, text in ("md", page), ("tex", latex(number, shown.caption, shown.text)):
            written.append(_write_text(folder / f"table_{number}{end}.{kind}", text))
    return written


def write_summary(out: Path, name: str, shown: Shown) -> Path:
    return _write_text(out / "tables" / f"{name}.md", shown._repr_markdown_())


def write_risks(out: Path, risks: pd.DataFrame) -> list[Path]:
    """risks.csv, and a chart for each `fleet` of the `city`."""
    written = [write_csv(out / "risks.csv", risks)]
    for fleet, rows in risks.groupby("fleet", sort=False):
        figure, first = cast(Figure, shares.risks(rows).figure), rows.iloc[0]
        whom = "simulated commuters" if fleet == "commuters" else fleet
        title = f"risks to {whom}, with places found within {1000 * first['radius_km']:g} m"
        figure.suptitle(plain(f"{first.get('city', 'Your roads')}: {title}"))
        written += save(figure, out / "figures" / f"risks_{fleet}")
    return written


def verdicts(m: Measured, name: str) -> Shown:
    """The scorecard's "claims" or "sizes", to read."""
    kind, caption = VERDICTS[name]
    return Shown(readable(scorecard(m), kind), f"{m.grid.name}: {caption}")


def write_scorecard(out: Path, m: Measured) -> list[Path]:
    """scorecard.csv, and its claims as a page to read."""
    page = "\n".join(verdicts(m, name)._repr_markdown_() for name in VERDICTS)
    return [
        write_csv(out / "scorecard.csv", scorecard(m).round(6)),
        _write_text(out / "scorecard.md", page),
    ]
