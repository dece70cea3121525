"""A table of text as Markdown and as LaTeX."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import pandas as pd

from vtlib.core.evaluation.latex import escaped, to_latex
from vtlib.core.evaluation.results import markdown_text

DAGGER = " †"
_NOTE = "† The attacker is overconfident on validation vehicles, so privacy may be overstated."
_FIGURES = re.compile(r"[-+\d.,%()\[\] †]*")
# Only a document class defines \section, so the file compiles alone and through \input alike.
_DOCUMENT = r"""\ifdefined\section\let\vtlibend\relax\else
\documentclass{article}\usepackage[margin=15mm]{geometry}\usepackage{graphicx}
\begin{document}\pagestyle{empty}\setcounter{table}{%(before)d}\def\vtlibend{\end{document}}\fi
\begin{table}[htp]
\providecommand{\resizebox}[3]{#3}
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\caption{%(caption)s}
\medskip\centering\small
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%(tabular)s}
\end{table}
\vtlibend
"""


def mark(row: Any) -> str:
    """A dagger for an attacker with the wrong model, unless it is unaware and so wrong on purpose.

    Results stored before attackers were judged have no `attack_fit`.
    """
    return DAGGER * bool(row.get("attack_fit") == "overconfident" and row["aware"])


def _noted(caption: str, text: pd.DataFrame) -> str:
    marked = any(str(cell).endswith(DAGGER) for cell in text.to_numpy().ravel())
    return f"{caption} {_NOTE}" if marked else caption


def markdown(caption: str, text: pd.DataFrame) -> str:
    def line(cells: list[str]) -> str:
        safe = (c if _FIGURES.fullmatch(c) else markdown_text(c) for c in map(str, cells))
        return f"| {' | '.join(safe)} |"

    rows = [list(text.columns), ["---"] * text.shape[1], *text.to_numpy().tolist()]
    lines = list(map(line, rows)) if len(text) else ["Not measured."]
    return "\n".join([markdown_text(_noted(caption, text)), "", *lines, ""]).lstrip()


def latex(number: int, caption: str, text: pd.DataFrame) -> str:
    """A rule sets off each run of rows with the same mechanism and attacker."""

    def bare(cell: str) -> str:
        # pdflatex stops at a letter that its fonts lack, so a city's name is cut down to ASCII.
        letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", cell))
        return re.sub("[^ -~εα†]", "?", letters)

    group = list(text.filter(["City", "Mechanism", "Attacker"]))
    return _DOCUMENT % {
        "before": number - 1,
        "caption": escaped(bare(_noted(caption, text))),
        "tabular": to_latex(text.map(bare).rename(columns=bare), group=group).strip(),
    }


@dataclass(frozen=True, eq=False)
class Shown:
    """A table that a notebook shows in full, however long its cells."""

    text: pd.DataFrame
    caption: str = ""

    def _repr_markdown_(self) -> str:
        return markdown(self.caption, self.text)

    def __repr__(self) -> str:
        return f"{_noted(self.caption, self.text)}\n{self.text.to_string(index=False)}".strip()
