"""The strongest attack's error against utility loss."""

from collections.abc import Sequence

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vtlib.core.evaluation.frontier import check_results, curves, promises
from vtlib.plot.labels import Labels
from vtlib.plot.style import (
    INK,
    colour,
    drawing,
    figure_of,
    from_zero,
    legend,
    marker,
    plain,
    ring_overconfident,
    styled,
)

_X, _Y = "utility_loss_km", "eie_km"
_BARS = "eie_low_km", "eie_high_km", "utility_loss_low_km", "utility_loss_high_km"


def frontier(
    results: pd.DataFrame,
    *,
    filtered: bool = False,
    along: str | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each setting's strongest attack against its loss, with 95% intervals. Up and left is better.

    A line joins a mechanism's settings, and is solid where Geo-Ind is known to hold. It passes by
    a setting that a cheaper one beats, and one whose attacker is overconfident, which is ringed.
    `filtered` and `along` are as in `compare`.
    """
    check_results(results, *_BARS, "guarantee")
    front = curves(results, filtered=filtered, along=along)
    with drawing(ax, size=(8.6, 4.4)) as ax:
        _draw_frontier(ax, front)
        if filtered:
            ax.set_xlabel("Utility loss after filtering (km)")
    return ax


def _draw_frontier(ax: Axes, front: pd.DataFrame) -> None:
    """Draw rows of `curves`. A mechanism's several curves go from its colour to a dark shade."""
    labels, keys = Labels(ax), []
    for name, own in front.sort_values(_X).groupby("mechanism"):
        sweeps = [rows for _, rows in own.groupby("held") if len(rows) > 1]
        dark, hue = sns.set_hls_values(colour(str(name)), l=0.2), colour(str(name))
        shades = sns.blend_palette([hue, dark], max(len(sweeps), 2)).as_hex()
        for rows, shade in zip(sweeps, shades, strict=False):
            keys.append(_draw_curve(ax, labels, rows, shade, rows["held"].iloc[0]))
        if len(lone := own.drop_duplicates("held", keep=False)):
            lone = lone.assign(swept=(lone["swept"] + ", " + lone["held"]).str.strip(", "))
            key = _draw_curve(ax, labels, lone, hue, "", joined=False)
            if not sweeps:
                keys.append(key)
    keys += ring_overconfident(ax, front[_X], front)
    ax.set(xlabel="Utility loss (km)", ylabel="Strongest attack's mean error (km)")
    from_zero(ax, x=True)
    legend(ax, keys, "Mechanism (Geo-Ind guarantee)", "upper left")


def _draw_curve(
    ax: Axes, labels: Labels, rows: pd.DataFrame, hue: str, held: str, *, joined: bool = True
) -> Line2D:
    """Draw some settings of one mechanism, and return their key for the legend."""
    name, guarantees = str(rows["mechanism"].iloc[0]), sorted(set(promises(rows)))
    dashes = "-" if set(guarantees) <= {"proved", "checked"} else "--"
    dashes = dashes if joined else "None"
    trusted = rows[rows["attack_fit"] != "overconfident"]
    rising = trusted[trusted[_Y] >= trusted[_Y].cummax()]
    ax.plot(rising[_X], rising[_Y], color=hue, ls=dashes)
    ax.plot(rows[_X], rows[_Y], color=hue, marker=marker(name), ls="None")
    low, high, left, right = (rows[column] for column in _BARS)
    ax.vlines(rows[_X], low, high, color=hue, linewidth=0.8, alpha=0.5)
    ax.hlines(rows[_Y], left, right, color=hue, linewidth=0.8, alpha=0.5)
    for i in dict.fromkeys([len(rows) - 1, *range(len(rows))]):  # The ends choose first.
        labels.add((rows[_X].iloc[i], rows[_Y].iloc[i]), rows["swept"].iloc[i], hue)
    curve = f"{name}, {held}" if held else name
    words = f"{curve} ({', '.join(guarantees)})"
    return Line2D([], [], color=hue, marker=marker(name), ls=dashes, label=words)


@styled()
def frontier_chart(
    front: pd.DataFrame, *, min_error_km: float | None = None, title: str = ""
) -> Figure:
    """The frontier as a figure, with the error that is wanted."""
    ax = frontier(front)
    if min_error_km:
        ax.axhline(min_error_km, color=INK, linestyle=":", linewidth=1)
        ax.set_title(f"Dotted: the {min_error_km:g} km wanted", loc="right", size="small")
    ax.set_title(plain(title), loc="left")
    return figure_of(ax)
