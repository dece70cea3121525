"""The study's charts.

`points` has one row a mark, in the columns panel, x, series, value, low and high.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vtlib import plot
from vtlib.core.traces.trips import Trips
from vtlib.paper.measured import START_KM, STARTS
from vtlib.plot.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    colour,
    marker,
    plain,
    ring_overconfident,
    styled,
    subplots,
)

INTERVALS = "Bars are 95% intervals over vehicles."
MARKERS = "osD^v<>P"
SERVICES = ("takes reports as they come", "filters them")
_FAMILIES = {
    "Baselines from the literature": "clustering|predictive|graph-exponential|delta-set",
    "TransProtect and its bases": r".*\+transprotect|paper-laplace|lp",
}
_MEASURES: dict[str, tuple[Any, ...]] = {  # A scale, a column, and those of its interval.
    "Strongest attack's mean error (km)": (1, "eie_km", "eie_low_km", "eie_high_km"),
    f"Trip starts found within {1000 * START_KM:g} m (%)": (100, *STARTS),
    "90th percentile of loss (km)": (1, "utility_loss_p90_km"),
}


def _panels(
    points: pd.DataFrame, x_label: str, y_label: str, title: str, sharey: bool = True
) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    names, panels = zip(*points.groupby("panel", sort=False), strict=True)
    size = (max(3.5 * len(names), 6.5) + 1.5, 4.2)
    figure, axes = subplots(1, len(names), size=size, sharey=sharey, squeeze=False)
    for ax, name in zip(axes[0], names, strict=True):
        ax.set(title=plain(name), xlabel=x_label, ylabel=y_label)
        if sharey:
            ax.label_outer()
    figure.suptitle(plain(title))
    return figure, zip(axes[0], panels, strict=True)


def _finish(figure: Figure, from_zero: bool = True) -> Figure:
    if from_zero:
        figure.axes[0].set_ylim(bottom=0)
    pairs = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in figure.axes)
    handles = {label: handle for pair in pairs for handle, label in pair}
    columns = 7 if max(map(len, handles), default=0) < 16 else 4
    options = {"ncols": columns, "title": INTERVALS, "title_fontsize": "small"}
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", **options)
    return figure


@styled()
def bar_panels(
    points: pd.DataFrame, x_label: str, y_label: str, title: str, dot: str = ""
) -> Figure:
    """Groups of bars. An attack keeps its own colour. `dot` names a column `dot`, drawn on them."""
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
            if dot:
                ax.plot(x, rows["dot"], "o", mfc="white", mec=INK, mew=0.8, label=dot)
        ax.set_xticks(range(len(ticks)), ticks.map(plain))
        ax.grid(False, axis="x")
        if panel.value.isna().all():
            ax.text(0.5, 0.5, "Nothing to measure", ha="center", transform=ax.transAxes)
    return _finish(figure)


@styled()
def line_panels(
    points: pd.DataFrame,
    x_label: str,
    y_label: str,
    title: str,
    *,
    ordered: bool = False,
    close_up: bool = False,
) -> Figure:
    """One line a mechanism, or for `ordered` series one shade each from dark to light."""
    figure, panels = _panels(points, x_label, y_label, title, not close_up)
    n = points.series.nunique()
    shades = sns.color_palette("viridis", n)
    for ax, panel in panels:
        step = 0.02 * np.ptp(panel.x) * ordered  # Sets apart series that coincide.
        for i, (name, rows) in enumerate(panel.groupby("series", sort=False)):
            shade, mark = (shades[i], MARKERS[i % 8]) if ordered else (colour(name), marker(name))
            x = rows.x + (i - (n - 1) / 2) * step
            ax.plot(x, rows.value, color=shade, marker=mark, label=plain(name))
            ax.vlines(x, rows.low, rows.high, color=shade, linewidth=0.9)
        ax.set_xticks(panel.x.unique())
    return _finish(figure, not close_up)


@styled()
def frontier_panels(front: pd.DataFrame, title: str) -> Figure:
    """A row for each service and a column for each family, on shared axes and with laplace."""
    family = pd.Series("Other defences", front.index)
    for name, pattern in _FAMILIES.items():
        family[front.mechanism.str.fullmatch(pattern)] = name
    names = [name for name in ("Other defences", *_FAMILIES) if (family == name).any()]
    services = 1 + bool(front.reindex(columns=["filtered_loss_km"]).notna().all(axis=None))
    size = (max(4.6 * len(names), 7.5), 3.7 * services + 2.2)
    figure, axes = subplots(
        services, len(names), size=size, sharex=True, sharey=True, squeeze=False
    )
    for column, name in zip(axes.T, names, strict=True):
        rows = front[(family == name) | (front.mechanism == "laplace")]
        for filtered, ax in enumerate(column):
            plot.frontier(rows, filtered=bool(filtered), ax=ax)
            ax.set_xlabel(f"Loss to a service that {SERVICES[filtered]} (km)")
            ax.tick_params(labelbottom=True)
            ax.yaxis.label.set_visible(name == names[0])
            if ax is not column[-1]:
                ax.get_legend().remove()
        column[0].set_title(name)
        sns.move_legend(column[-1], "upper center", bbox_to_anchor=(0.5, -0.17), frameon=False)
    figure.suptitle(
        plain(f"{title}: privacy against utility loss. Higher and further left is better")
    )
    figure.supxlabel(
        f"{INTERVALS} A line passes by a setting that a cheaper one beats.", size="small"
    )
    return figure


@styled()
def equal_loss_panels(services: Sequence[pd.DataFrame], title: str) -> Figure:
    """Each service's rows of `compare` at one loss, labelled by `curve` and `promise`."""
    ranked = pd.concat([rows.sort_values("eie_km", ascending=False) for rows in services])
    ranked = ranked.dropna(subset="eie_km").drop_duplicates("curve")
    size = (12, 0.46 * len(ranked) + 2.2)
    figure, axes = subplots(1, len(_MEASURES), size=size, sharey=True)
    for ax, (label, (scale, column, *bounds)) in zip(axes, _MEASURES.items(), strict=True):
        for i, rows in enumerate(services if bounds else services[:1]):
            rows, y = rows.set_index("curve").reindex(ranked.curve), np.arange(len(ranked))
            at, shade = y + (0.3 * i - 0.15) * bool(bounds), (BLUE, ORANGE)[i]
            name = f"The service {SERVICES[i]}"
            ax.plot(scale * rows[column], at, MARKERS[i], color=shade, label=name)
            if bounds:
                ax.hlines(at, *(scale * rows[end] for end in bounds), color=shade, linewidth=1)
            if column == "eie_km":
                ring_overconfident(ax, rows.eie_km, rows.assign(eie_km=at))
        ax.set(xlabel=label, xlim=(0, 1.05 * ax.get_xlim()[1]))
    names = [plain(f"{row.curve}\n{row.promise}") for row in ranked.itertuples()]
    axes[0].set_yticks(range(len(ranked)), names)
    if ranked.empty:
        axes[1].set_title("No sweep spans this loss: change equal_loss_km")
    figure.suptitle(plain(title))
    _finish(figure).axes[0].set_ylim(max(len(ranked), 1) - 0.5, -0.5)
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
