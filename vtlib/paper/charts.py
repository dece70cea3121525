"""The study's charts.

`points` has one row a mark, in the columns panel, x, series, value, low and high.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vtlib import plot
from vtlib.plot.style import BLUE, GREY, INK, PALETTE, colour, marker, plain, styled, subplots
from vtlib.traces.trips import Trips

INTERVALS = "Bars are 95% intervals over vehicles."
MARKERS = "osD^v<>P"


def _panels(
    points: pd.DataFrame, x_label: str, y_label: str, title: str
) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    names, panels = zip(*points.groupby("panel", sort=False), strict=True)
    size = (max(3.5 * len(names), 6.5) + 1.5, 4.2)
    figure, axes = subplots(1, len(names), size=size, sharey=True, squeeze=False)
    for ax, name in zip(axes[0], names, strict=True):
        ax.set(title=plain(name), xlabel=x_label, ylabel=y_label)
        ax.label_outer()
    figure.suptitle(plain(title))
    return figure, zip(axes[0], panels, strict=True)


def _finish(figure: Figure) -> Figure:
    figure.axes[0].set_ylim(bottom=0)
    pairs = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in figure.axes)
    handles = {label: handle for pair in pairs for handle, label in pair}
    columns = 7 if max(map(len, handles), default=0) < 16 else 4
    options = {"ncols": columns, "title": INTERVALS, "title_fontsize": "small"}
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", **options)
    return figure


@styled()
def bar_panels(points: pd.DataFrame, x_label: str, y_label: str, title: str) -> Figure:
    """Groups of bars. An attack keeps its own colour."""
    figure, panels = _panels(points, x_label, y_label, title)
    names = list(points.series.unique())
    width = 0.84 / len(names)
    for ax, panel in panels:
        ticks = pd.Index(panel.x.unique())
        for name, rows in panel.groupby("series", sort=False):
            i = names.index(name)
            x = ticks.get_indexer(rows.x) + (i - (len(names) - 1) / 2) * width
            shade = PALETTE[i % len(PALETTE)] if " " in name else colour(name)
            ax.bar(x, rows.value, width, color=shade, label=plain(name))
            ax.vlines(x, rows.low, rows.high, color=INK, linewidth=0.9)
        ax.set_xticks(range(len(ticks)), ticks.map(plain))
        ax.grid(False, axis="x")
        if panel.value.isna().all():
            ax.text(0.5, 0.5, "Nothing to measure", ha="center", transform=ax.transAxes)
    return _finish(figure)


@styled()
def line_panels(
    points: pd.DataFrame, x_label: str, y_label: str, title: str, *, ordered: bool = False
) -> Figure:
    """One line a mechanism, or for `ordered` series one shade each from dark to light."""
    figure, panels = _panels(points, x_label, y_label, title)
    n = points.series.nunique()
    shades = sns.color_palette("viridis", n)
    for ax, panel in panels:
        step = 0.012 * np.ptp(panel.x) * ordered  # Sets apart series that coincide.
        for i, (name, rows) in enumerate(panel.groupby("series", sort=False)):
            shade, mark = (shades[i], MARKERS[i % 8]) if ordered else (colour(name), marker(name))
            x = rows.x + (i - (n - 1) / 2) * step
            ax.plot(x, rows.value, color=shade, marker=mark, label=plain(name))
            ax.vlines(x, rows.low, rows.high, color=shade, linewidth=0.9)
        ax.set_xticks(panel.x.unique())
    return _finish(figure)


@styled()
def frontier_panels(front: pd.DataFrame, title: str, *, filtered: bool = False) -> Figure:
    """The frontier in two panels on the same axes, both with laplace to compare with."""
    papers = front.mechanism.str.contains(r"\+transprotect$|^paper-laplace$|^lp$")
    parts = {"Other defences": ~papers, "TransProtect and its bases": papers}
    parts = {name: own | (front.mechanism == "laplace") for name, own in parts.items() if own.any()}
    size = (6.2 * len(parts), 6)
    figure, axes = subplots(1, len(parts), size=size, sharex=True, sharey=True, squeeze=False)
    for ax, (name, own) in zip(axes[0], parts.items(), strict=True):
        plot.frontier(front[own], filtered=filtered, ax=ax).set_title(name)
    service = "filters the reports" if filtered else "takes reports as they come"
    figure.suptitle(plain(f"{title}: privacy against loss, for a service that {service}"))
    figure.supxlabel(f"Higher and further left is better. {INTERVALS}", size="small")
    return figure


@styled()
def published_against_ours(card: pd.DataFrame, title: str) -> Figure:
    """Each value of the paper's tables against ours. On the diagonal, they agree."""
    values = card[card.kind == "value"]
    figure, axes = subplots(1, 2, size=(10, 5.2))
    titles = {"eie_km": "Inference error (Tables 1, 2, 5)", "utility_loss_km": "Loss (Tables 3, 4)"}
    for ax, (measure, name) in zip(axes, titles.items(), strict=True):
        shown = values[values.measure == measure]
        top = 1.05 * shown[["published", "ours_high"]].max().max()
        ax.plot([0, top], [0, top], color=GREY, linewidth=0.8)
        for mechanism, rows in shown.groupby("mechanism"):
            shade = colour(mechanism)
            ax.plot(rows.published, rows.ours, marker(mechanism), color=shade, label=mechanism)
            ax.vlines(rows.published, rows.ours_low, rows.ours_high, color=shade, linewidth=0.7)
        ax.set(title=name, xlabel="Published (km)", ylabel="Ours (km)", aspect="equal")
        ax.set(xlim=(0, top), ylim=(0, top))
    figure.suptitle(plain(f"{title}: our values against the published ones"))
    return _finish(figure)


@styled()
def trip_shapes(trips: Trips, title: str) -> Figure:
    """How long trips last, how fast they move, and how far their slots are from a real fix."""
    moves_km = trips.roads.distance_km(trips.node[:-1], trips.node[1:])[trips.step[1:] > 0]
    samples = {
        ("Reports in a trip", "Trips (%)"): (trips.lengths, 2),
        ("Distance between slots (m)", "Slots (%)"): (1000 * moves_km, 25),
        ("Time to the nearest fix (s)", "Slots (%)"): (trips.fix_gap_s, 1),
    }
    figure, axes = subplots(1, 3, size=(10, 3.1))
    for ax, ((x_label, y_label), (values, width)) in zip(axes, samples.items(), strict=True):
        edges = np.arange(0, np.quantile(values, 0.995) + 2 * width, width)
        shares = 100 * np.histogram(values, edges)[0] / len(values)
        ax.stairs(shares, edges, fill=True, color=BLUE)
        ax.set(xlabel=x_label, ylabel=y_label)
    figure.suptitle(plain(title))
    return figure
