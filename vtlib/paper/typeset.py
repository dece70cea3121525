"""A table of text as Markdown and as LaTeX."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vtlib.core.evaluation.latex import escaped, to_latex
from vtlib.core.evaluation.stored import write_csv
from vtlib.core.store import atomic

DAGGER = " †"
_DAGGER_NOTE = (
    "† The attacker is overconfident on validation vehicles, so privacy may be overstated."
)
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


@dataclass(frozen=True, eq=False)
class Table:
    """A table that a notebook shows in full, however long its cells.

    Attributes
    ----------
    text
        The table as it is to be read. A named index is shown.
    caption, note
        What it shows, and then what holds for this city alone.
    number
        Its number in the paper, if it has one.
    values
        Its numbers, one a row.
    """

    text: pd.DataFrame
    caption: str = ""
    note: str = ""
    number: int | None = None
    values: pd.DataFrame | None = None

    @property
    def _cells(self) -> pd.DataFrame:
        flat = self.text.reset_index(drop=not any(self.text.index.names))
        return flat.map(str).rename(columns=str)

    @property
    def _full_caption(self) -> str:
        is_marked = any(DAGGER in cell for cell in self._cells.to_numpy().ravel())
        parts = [self.caption, self.note, _DAGGER_NOTE if is_marked else ""]
        return " ".join(filter(None, parts))

    def markdown(self) -> str:
        cells = self._cells
        rows = [list(cells.columns), ["---"] * cells.shape[1], *cells.to_numpy().tolist()]
        lines = list(map(_markdown_row, rows)) if len(cells) else ["Not measured."]
        heading = f"Table {self.number}. " if self.number else ""
        return "\n".join([markdown_text(heading + self._full_caption), "", *lines, ""]).lstrip()

    _repr_markdown_ = markdown

    def latex(self) -> str:
        """A rule sets off each run of rows with the same city, mechanism and attacker."""
        cells = self._cells.map(_for_pdflatex).rename(columns=_for_pdflatex)
        group = list(cells.filter(["City", "Mechanism", "Attacker"]))
        return _DOCUMENT % {
            "before": (self.number or 1) - 1,
            "caption": escaped(_for_pdflatex(self._full_caption)),
            "tabular": to_latex(cells, group=group or None).strip(),
        }

    def write(self, folder: Path, name: str) -> list[Path]:
        """Write it as Markdown, as LaTeX if it has a number, and as CSV if it has values."""
        written = [write_text(folder / f"{name}.md", self.markdown())]
        if self.number:
            written.append(write_text(folder / f"{name}.tex", self.latex()))
        if self.values is not None:
            written.append(write_csv(folder / f"{name}.csv", self.values.round(6)))
        return written

    def __repr__(self) -> str:
        return f"{self._full_caption}\n{self._cells.to_string(index=False)}".strip()


def write_text(path: Path, text: str) -> Path:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return path


def markdown_text(text: str) -> str:
    """Text with no meaning to Markdown, HTML or MathJax."""
    return re.sub(r"[\\`*_\[\]<>&|$!#~]", lambda m: f"&#{ord(m[0])};", " ".join(text.split()))


def _markdown_row(cells: list[str]) -> str:
    safe = (cell if _FIGURES.fullmatch(cell) else markdown_text(cell) for cell in cells)
    return f"| {' | '.join(safe)} |"


def _for_pdflatex(text: str) -> str:
    """pdflatex stops at a letter that its fonts lack, so a city's name is cut down to ASCII."""
    without_accents = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return re.sub("[^ -~εα†]", "?", without_accents)
