"""The strongest attack's error against utility loss."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vtlib.plot.style import INK, colour, marker, plain, styled, subplots


def draw_frontier(ax: Axes, front: pd.DataFrame) -> None:
    """One line a mechanism through rows of `study.frontier.strongest`, with 95% intervals."""
    for name, rows in front.sort_values("utility_loss_km").groupby("mechanism", sort=True):
        x, y = rows["utility_loss_km"], rows["eie_km"]
        look: dict[str, Any] = {"color": colour(str(name)), "marker": marker(str(name))}
        guarantees = sorted(set(rows["guarantee"]))
        label = f"{name} ({', '.join(guarantees)})"
        # A line is solid only where Geo-Ind is known to hold.
        line = "-" if set(guarantees) <= {"proved", "checked"} else "--"
        ax.plot(x, y, linestyle=line, label=plain(label), **look)
        thin = {"color": look["color"], "linewidth": 0.8, "alpha": 0.6}
        ax.vlines(x, rows["eie_low_km"], rows["eie_high_km"], **thin)
        ax.hlines(y, rows["utility_loss_low_km"], rows["utility_loss_high_km"], **thin)
    ax.set(xlabel="Utility loss (km)", ylabel="Strongest attack's mean error (km)")
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    _name_points(ax, front)


def _name_points(ax: Axes, front: pd.DataFrame) -> None:
    """Write each point's setting beside it, unless that would cover another point."""
    points = front[["utility_loss_km", "eie_km"]].to_numpy()
    shares = points / [ax.get_xlim()[1], ax.get_ylim()[1]]
    for point, share, row in zip(points, shares, front.itertuples(), strict=True):
        text = plain(row.setting) if np.isnan(row.eps_per_km) else f"ε={row.eps_per_km:g}"
        for side, align in (1, "left"), (-1, "right"):  # Below right, or else above left.
            across, up = (side * (shares - share)).T
            if not ((across > 0) & (across < 0.1) & (up < 0.012) & (up > -0.035)).any():
                look: dict[str, Any] = {"size": 7, "color": colour(row.mechanism), "va": "center"}
                offset = 4 * side, -7 * side
                ax.annotate(text, point, offset, textcoords="offset points", ha=align, **look)
                break


@styled()
def frontier_chart(
    front: pd.DataFrame, *, min_error_km: float | None = None, title: str = ""
) -> Figure:
    """The frontier as a figure. Higher and further left is better."""
    figure, ax = subplots(size=(9, 4.6))
    if min_error_km:
        label = f"wanted: at least {min_error_km:g} km"
        ax.axhline(min_error_km, color=INK, linestyle=":", linewidth=1, label=label)
    draw_frontier(ax, front)
    ax.set_title(plain(title))
    figure.legend(loc="outside right center", title="Mechanism (guarantee)", alignment="left")
    return figure
