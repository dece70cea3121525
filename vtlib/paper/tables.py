"""Tables 1 to 5, for one city or for both."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vtlib.core.evaluation.measures import Estimate
from vtlib.paper.measured import (
    BASES,
    MISSING,
    PAPER_ATTACKS,
    PAPER_BASES,
    PROTECTED,
    Measured,
    between,
    change,
    percent,
)
from vtlib.paper.scorecard import published
from vtlib.paper.typeset import Shown, mark, markdown

_INTERVALS = "Brackets hold 95% intervals"
_CHANGE = f"{_INTERVALS}, and parentheses the change from the base mechanism."
_CAPTIONS = {
    1: f"Expected inference error (km) under Laplace, without and with TransProtect. {_CHANGE}",
    2: f"Expected inference error (km) under the LP, without and with TransProtect. {_CHANGE}",
    3: f"Expected utility loss (km). {_CHANGE}",
    4: f"Expected utility loss (km) of TransProtect against K. {_INTERVALS}.",
    5: f"Expected inference error (km) of the unaware vehitrack against K. {_INTERVALS}.",
}
_BOTH = " Against TransProtect, the attacker is unaware / aware."
Record = dict[str, Any]


class Table(NamedTuple):
    """`values` has one row a number, `text` lays all of them out, and `compact` is the paper's."""

    number: int
    caption: str
    values: pd.DataFrame
    text: pd.DataFrame
    compact: Shown

    def _repr_markdown_(self) -> str:
        return markdown(f"Table {self.number}. {self.compact.caption}", self.compact.text)


def table(number: int, studies: Sequence[Measured]) -> Table:
    """One of the paper's tables."""
    values = pd.DataFrame(
        {"city": m.grid.name} | record for m in studies for record in _records(number, m)
    )
    metric = "utility_loss" if number in (3, 4) else "eie"
    columns = {"km": f"{metric}_km", "low_km": f"{metric}_low_km", "high_km": f"{metric}_high_km"}
    settings = " ".join(_setting(number, m) for m in studies)
    cells = [cell for m in studies for cell in _compact_cells(number, m)]
    brief = _CAPTIONS[number].partition(f" {_INTERVALS}")[0] + _BOTH * (number <= 2)
    brief += " Parentheses hold the published values." * any(m.grid.paper_city for m in studies)
    compact = Shown(_layout(cells, len(studies)), f"{brief} {settings}")
    text = _layout(list(map(_in_full, values.to_dict("records"))), len(studies))
    caption = f"{_CAPTIONS[number]} {settings}"
    return Table(number, caption, values.rename(columns=columns), text, compact)


def _setting(number: int, m: Measured) -> str:
    grid = m.grid
    region, k = (grid.sweep_region, "") if number >= 4 else (grid.region, f"K = {grid.k}, ")
    where = "whole network" if region == "whole" else "central disc"
    return f"{grid.name}: {where}, {k}α = {grid.alpha:g}."


def _numbers(ours: Estimate, base: Estimate | None = None) -> Record:
    record = {"km": ours.value, "low_km": ours.low, "high_km": ours.high}
    if base is not None:
        names = ("change_percent", "change_low_percent", "change_high_percent")
        moved = percent(change(ours, base))
        record |= dict(zip(names, (moved.value, *moved.interval), strict=True))
    return record


def _records(number: int, m: Measured) -> Iterator[Record]:
    if number <= 2:
        return _errors(m, ("paper-laplace", "laplace") if number == 1 else ("lp",))
    return _losses(m) if number == 3 else _swept(m, "utility_loss_km" if number == 4 else "eie_km")


def _errors(m: Measured, bases: tuple[str, ...]) -> Iterator[Record]:
    for base in bases:
        for name, aware in ((base, True), (base + PROTECTED, False), (base + PROTECTED, True)):
            for attack in m.attacks:
                for eps in m.grid.eps_per_km:
                    plain = MISSING if name == base else m.error(base, attack, eps)
                    cell = {"mechanism": name, "aware": aware, "attack": attack, "eps_per_km": eps}
                    cell |= _numbers(m.error(name, attack, eps, aware=aware), plain)
                    row = m.row(name, eps, attack, aware=aware)
                    yield cell | ({} if row is None else row.filter(["attack_fit"]).to_dict())


def _losses(m: Measured) -> Iterator[Record]:
    for base in BASES:
        for name in (base, base + PROTECTED):
            for eps in m.grid.eps_per_km:
                plain = MISSING if name == base else m.loss(base, eps)
                yield {"mechanism": name, "eps_per_km": eps} | _numbers(m.loss(name, eps), plain)


def _swept(m: Measured, metric: str) -> Iterator[Record]:
    for base in PAPER_BASES:
        for eps in m.grid.eps_per_km:
            for k in m.grid.sweep_k:
                cell = {"mechanism": base + PROTECTED, "eps_per_km": eps, "k": k}
                yield cell | _numbers(m.swept(metric, base, eps, k, m.grid.alpha))


def _in_full(cell: Record) -> Record:
    text = f"{between(cell['km'], cell['low_km'], cell['high_km']):.3f}"
    if np.isfinite(cell.get("change_percent", np.nan)):
        text += f" ({cell['change_percent']:+.0f}%)"
    return cell | {"text": text + mark(cell)}


def _compact_cells(number: int, m: Measured) -> Iterator[Record]:
    """The paper's own cells, with an unaware and an aware attacker in one."""
    keys = ["mechanism", "eps_per_km", *["attack"] * (number <= 2), *["k"] * (number >= 4)]
    theirs = published()
    theirs = theirs[(theirs["table"] == number) & (theirs["city"] == m.grid.paper_city)]
    theirs_km = theirs.set_index(keys)["value"].to_dict()
    ours: dict[tuple[Any, ...], list[Record]] = {}
    for cell in _records(number, m):
        of_the_paper = cell["mechanism"].removesuffix(PROTECTED) in PAPER_BASES
        if of_the_paper and cell.get("attack") in (None, *PAPER_ATTACKS):
            ours.setdefault(tuple(cell[key] for key in keys), []).append(cell)
    for key, cells in ours.items():
        text = " / ".join("not measured" if np.isnan(c["km"]) else f"{c['km']:.3f}" for c in cells)
        text += f" ({theirs_km[key]:.2f})" if key in theirs_km else ""
        yield dict(zip(keys, key, strict=True)) | {"city": m.grid.name, "text": text}


def _layout(cells: Sequence[Record], n_cities: int) -> pd.DataFrame:
    """As in the paper, cities lie side by side in Tables 1 to 3 and are stacked in the others."""
    rows: dict[tuple[tuple[str, str], ...], dict[str, str]] = {}
    for cell in cells:
        stub, column = {"Mechanism": cell["mechanism"]}, f"ε = {cell['eps_per_km']:g}/km"
        if "k" in cell:
            stub = ({"City": cell["city"]} if n_cities > 1 else {}) | stub
            stub["ε (1/km)"], column = f"{cell['eps_per_km']:g}", f"K = {cell['k']}"
        elif n_cities > 1:
            column = f"{cell['city']}, {column}"
        if "aware" in cell:
            stub["Attacker"] = "aware" if cell["aware"] else "unaware"
        if "attack" in cell:
            stub["Attack"] = cell["attack"]
        rows.setdefault(tuple(stub.items()), stub)[column] = cell["text"]
    return pd.DataFrame(list(rows.values())).fillna("not measured")
