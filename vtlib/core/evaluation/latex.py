"""Results, or any other table, as LaTeX."""

import numbers
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from vtlib.core.checks import check_type, listed
from vtlib.core.evaluation.frontier import OVERCONFIDENT
from vtlib.core.evaluation.stored import PathLike
from vtlib.core.store import atomic
from vtlib.errors import InputError, one_of, whole

HEADINGS = {  # Of results and comparisons, these columns are shown unless others are asked for.
    "mechanism": "Mechanism",
    "eps_per_km": "ε (1/km)",
    "k": "K",
    "alpha": "α",
    "setting": "Setting",
    "interval_s": "Interval (s)",
    "region": "Region",
    "subset": "Slots",
    "attack": "Attack",
    "loss_km": "Loss (km)",
    "utility_loss_km": "Loss (km)",
    "filtered_loss_km": "Filtered loss (km)",
    "eie_km": "Error (km)",
    "gain": "Gain",
    "median_km": "Median (km)",
    "note": "Note",
}
_OTHER_HEADINGS = {"within_100m": "Within 100 m", "guarantee": "Guarantee"}
_IF_VARIED = ("interval_s", "region", "subset")  # Shown only where rows differ in them.
_AS_GIVEN = ("eps_per_km", "k", "alpha", "interval_s")  # Settings, which are not rounded.
_SHARE = re.compile(r"within_100m|control|(.*_)?(share|coverage_90)")  # Shown as percentages.
_SPECIAL = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
    }
)
_MATH = str.maketrans(
    {"ε": r"$\varepsilon$", "α": r"$\alpha$", "δ": r"$\delta$", "ρ": r"$\rho$", "σ": r"$\sigma$"}
    | {"β": r"$\beta$", "γ": r"$\gamma$", "λ": r"$\lambda$", "μ": r"$\mu$", "ξ": r"$\xi$"}
    | {"≈": r"$\approx$", "≤": r"$\leq$", "≥": r"$\geq$", "−": "$-$", "*": "{*}"}
)
_DAGGER = r"$^\dagger$"


def to_latex(
    frame: pd.DataFrame,
    path: PathLike | None = None,
    *,
    columns: Sequence[str] | Mapping[str, str] | None = None,
    group: str | Sequence[str] | None = None,
    digits: int = 3,
    caption: str | None = None,
    label: str | None = None,
) -> str:
    """Typeset a table with booktabs.

    An interval stands beside its value, and a dagger marks an overconfident row. All text is
    escaped, the caption's too. Scripts other than Latin need XeLaTeX or LuaLaTeX.

    Parameters
    ----------
    frame : DataFrame
        Results, a comparison or any other table.
    path : path, optional
        A file to write the text to as well.
    columns : list of str, or dict, optional
        The columns, or a heading for each. By default the main ones of results, and all of any
        other table.
    group : str or list of str, optional
        A rule sets off each run of rows that agree in these columns.
    digits : int
        Decimals of each measured number.
    caption, label : str, optional
        With a caption, the `tabular` is put inside a `table`.

    Returns
    -------
    str
        The LaTeX source.
    """
    check_type("frame", frame, pd.DataFrame, "Give results, a comparison or any other table.")
    whole("digits", digits, 0)
    if label is not None and (caption is None or not re.fullmatch(r"[\w:.\-/]+", str(label))):
        raise InputError("A label needs a caption, and only letters, digits and : . - _ / in it.")
    table = _flat(frame)
    grouped = [] if group is None else [one_of("column", n, table) for n in listed("group", group)]
    lines = _tabular(table, _headings(table, columns), grouped, digits)
    if caption is not None:
        title = rf"\caption{{{escaped(caption)}}}" + (rf"\label{{{label}}}" if label else "")
        lines = [r"\begin{table}", r"\centering\small", title, *lines, r"\end{table}"]
    text = "\n".join(lines) + "\n"
    if path is not None:
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return text


def _tabular(
    table: pd.DataFrame, headings: dict[str, str], grouped: list[str], digits: int
) -> list[str]:
    align = "".join("r" if table[name].dtype.kind in "iuf" else "l" for name in headings)
    lines = [rf"\begin{{tabular}}{{{align}}}", r"\toprule"]
    lines.append(" & ".join(map(escaped, headings.values())) + r" \\")
    last_group, any_dagger = None, False
    for row in table.to_dict("records"):
        group = [str(row[name]) for name in grouped]
        if group != last_group:
            lines.append(r"\midrule")
        last_group = group
        cells = [_cell(row, name, digits) for name in headings]
        if str(row.get("attack_fit")) == OVERCONFIDENT:
            cells[0] += _DAGGER
            any_dagger = True
        lines.append(" & ".join(cells) + r" \\")
    lines.append(r"\bottomrule")
    if any_dagger:
        note = rf"\footnotesize{_DAGGER}Overconfident attacker: privacy may be overstated."
        lines.append(rf"\multicolumn{{{len(headings)}}}{{l}}{{{note}}} \\")
    return [*lines, r"\end{tabular}"]


def escaped(value: object) -> str:
    """Text that LaTeX prints as it reads, with a true minus sign before a figure."""
    text = re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", str(value)))
    text = re.sub(r"(?<![^\s(\[=])-(?=\d)", "−", text)
    text = text.translate(_SPECIAL)
    text = re.sub(r"(?<=[-!?])(?=[-`])", "{}", text)  # Or LaTeX would join "--" into a dash.
    return text.translate(_MATH)


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """A table with plain names, and its index among the columns unless it only counts rows."""
    table = pd.DataFrame(frame)
    if any(table.index.names) or table.index.dtype.kind not in "iu":
        names = [name or " " * i for i, name in enumerate(table.index.names)]
        table = table.reset_index(names=names, allow_duplicates=True)
    parts = (name if isinstance(name, tuple) else (name,) for name in table.columns)
    table.columns = pd.Index([" ".join(str(p) for p in part if p != "") for part in parts])
    if table.columns.has_duplicates or not len(table.columns):
        raise InputError("The table needs one or more columns, each with a name of its own.")
    return table


def _bounds(name: str) -> list[str]:
    """The columns of a value's interval, as `eie_low_km` and `gain_high`."""
    stem = name.removesuffix("_km")
    return [f"{stem}_{side}{name.removeprefix(stem)}" for side in ("low", "high")]


def _headings(table: pd.DataFrame, columns: Any) -> dict[str, str]:
    if isinstance(columns, Mapping) and columns:
        return {one_of("column", str(name), table): heading for name, heading in columns.items()}
    ours = "mechanism" in table and "eie_km" in table
    if columns is not None:
        names = [one_of("column", str(name), table) for name in listed("columns", columns)]
    elif ours and ("row_id" in table or "guarantee" in table):
        # A column that a user has put first, such as the city, tells the rows apart.
        names = list(table.columns[: table.columns.get_loc("mechanism")])
        usual = [name for name in HEADINGS if name in table and name not in names]
        names += [name for name in usual if _worth_showing(table[name])]
    else:
        pairs = [_bounds(name) for name in table if set(_bounds(name)) <= set(table)]
        names = [name for name in table if not any(name in pair for pair in pairs)]
    return {name: (HEADINGS | _OTHER_HEADINGS).get(name, name) if ours else name for name in names}


def _worth_showing(column: pd.Series) -> bool:
    values = set(column.dropna()) - {""}
    fewest = 2 if column.name in _IF_VARIED else 1
    return len(values) >= fewest or column.name == "mechanism"


def _cell(row: dict[Any, Any], name: str, digits: int) -> str:
    value = row[name]
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "" if name in ("setting", "note", "attack_fit") else "--"
    if name == "attack" and row.get("aware") is False:
        return escaped(f"{value}, unaware")
    if isinstance(value, numbers.Integral) or not isinstance(value, numbers.Real):
        return escaped(value)
    spec = "+.0%" if name == "gain" else ".0%" if _SHARE.fullmatch(name) else f".{digits}f"
    text = escaped(format(value, "g" if name in _AS_GIVEN else spec))
    bounds = [row.get(bound) for bound in _bounds(name)]
    if all(isinstance(bound, numbers.Real) and pd.notna(bound) for bound in bounds):
        low, high = (escaped(format(bound, spec)) for bound in bounds)
        text += rf" {{\scriptsize[{low}, {high}]}}"
    return text
