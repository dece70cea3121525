"""A table of text as Markdown and as LaTeX."""

import re
import unicodedata

import pandas as pd

from vtlib.evaluation.results import latex_text, markdown_text

_GREEK = str.maketrans({"ε": r"$\varepsilon$", "α": r"$\alpha$"})
_FIGURES = re.compile(r"[-+\d.,%()\[\] ]*")
# Only a document class defines \section, so the file compiles alone and through \input alike.
_DOCUMENT = r"""\ifdefined\section\let\vtlibend\relax\else
\documentclass{article}\usepackage[margin=15mm]{geometry}\usepackage{graphicx}
\begin{document}\pagestyle{empty}\setcounter{table}{%(before)d}\def\vtlibend{\end{document}}\fi
\begin{table}[htp]
\providecommand{\resizebox}[3]{#3}
\caption{%(caption)s}
\medskip\centering\small
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{%(columns)s}
%(rows)s
\hline
\end{tabular}}
\end{table}
\vtlibend
"""


def markdown(caption: str, text: pd.DataFrame) -> str:
    def line(cells: list[str]) -> str:
        safe = (c if _FIGURES.fullmatch(c) else markdown_text(c) for c in map(str, cells))
        return f"| {' | '.join(safe)} |"

    rows = [list(text.columns), ["---"] * text.shape[1], *text.to_numpy().tolist()]
    return "\n".join([markdown_text(caption), "", *map(line, rows), ""]).lstrip()


def latex(number: int, caption: str, text: pd.DataFrame) -> str:
    """A rule sets off each run of rows with the same mechanism and attacker."""

    def escaped(cell: str) -> str:
        # pdflatex stops at a letter that its fonts lack, so a city's name is cut down to ASCII.
        bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", cell))
        safe = latex_text(re.sub("[^ -~εα]", "?", bare)).translate(_GREEK)
        return re.sub(r"-(?=\d+\\%)", "$-$", safe)

    def line(cells: list[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    group = text.filter(["City", "Mechanism", "Attacker"])
    starts = (group != group.shift()).any(axis=1)
    rows = [r"\hline", line(list(text.columns))]
    for cells, start in zip(text.to_numpy().tolist(), starts, strict=True):
        rows += [r"\hline"] * start + [line(cells)]
    return _DOCUMENT % {
        "before": number - 1,
        "caption": escaped(caption),
        "columns": "l" * text.shape[1],
        "rows": "\n".join(rows),
    }


class Shown:
    """A table that a notebook shows in full, however long its cells."""

    def __init__(self, text: pd.DataFrame) -> None:
        self._markdown = markdown("", text)

    def _repr_markdown_(self) -> str:
        return self._markdown
