"""The audit's charts."""

import re
import textwrap
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vtlib.plot.charts import errors
from vtlib.plot.frontiers import frontier
from vtlib.plot.style import INK, figure_of, plain, styled, subplots

_STATUS = r"\s\((?:proved|checked|violated|unknown)[^()]*\)$"  # A guarantee, ending a legend's key.


def attack_chart(results: pd.DataFrame, *, title: str = "") -> Figure:
    """Each attack's error at each setting."""
    figure = figure_of(errors(results))
    figure.set_size_inches(9, 4.6)
    figure.suptitle(plain(title), size="medium")
    return figure


@styled()
def page_frontier(
    results: pd.DataFrame, min_error_km: float | None, max_loss_km: float | None, *, narrow: bool
) -> Figure:
    """The frontier with the limits, drawn for a page or for a phone so that no text shrinks."""
    figure, ax = subplots()
    frontier(results, ax=ax)
    drawn = ax.get_legend()
    assert drawn is not None
    keys = [key for key in drawn.legend_handles if key is not None]
    # A guarantee has its own table. Beside a name, "proved" would read as a pass.
    labels = [re.sub(_STATUS, "", text.get_text()) for text in drawn.get_texts()]
    drawn.remove()
    for line in (*ax.lines, *keys):  # Nor do dashes tell of one, beside the dotted limits.
        if isinstance(line, Line2D) and line.get_linestyle() == "--":
            line.set_linestyle("-")
    look: dict[str, Any] = {"color": INK, "linestyle": ":", "linewidth": 1.2}
    limits = [ax.axhline(min_error_km, **look)] if min_error_km else []
    limits += [ax.axvline(max_loss_km, **look)] if max_loss_km else []
    keys, labels = [*keys, *limits[:1]], labels + ["limit"] * bool(limits)
    labels = [textwrap.fill(label, 36 if narrow else 26) for label in labels]
    figure.legend(keys, labels, loc="outside lower left" if narrow else "outside right upper")
    key_in = sum(0.07 + 0.15 * len(label.splitlines()) for label in labels)
    figure.set_size_inches((3.3, 3.3 + key_in) if narrow else (7, max(3.6, key_in + 0.3)))
    ax.set(xlabel="Service's loss (km)", ylabel="Best attack's mean error (km)")
    ax.autoscale_view()
    ax.set_xlim(left=-0.02 * ax.get_xlim()[1])  # A setting that costs nothing shows whole.
    return figure
