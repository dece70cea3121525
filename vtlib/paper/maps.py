"""The study's maps, each drawn from a sketch: named points in km, the streets, and notes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from vtlib.core.store import Arrays, unpack
from vtlib.plot.maps import draw_streets
from vtlib.plot.style import BLUE, GREEN, GREY, INK, ORANGE, RED, SKY, plain, styled, subplots

TRUE: dict[str, Any] = {"marker": "*", "s": 170, "c": RED, "edgecolors": "white", "zorder": 5}


def _panels(
    sketch: Arrays, title: str, rows: int, columns: int, size: tuple[float, float]
) -> tuple[Figure, list[Axes], dict[str, Any]]:
    notes = unpack(sketch["notes"])
    figure, axes = subplots(rows, columns, size=size, sharex=True, sharey=True, squeeze=False)
    for ax in axes.flat:
        draw_streets(ax, sketch["streets"], notes["window"], credit=notes["credit"])
        ax.label_outer()
    figure.suptitle(plain(f"{notes['city']}: {title}"))
    return figure, list(axes.flat), notes


def _legend(figure: Figure, columns: int = 6) -> None:
    pairs = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in figure.axes)
    handles = {label: handle for pair in pairs for handle, label in pair}
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=columns)


def _dots(ax: Axes, xy_km: np.ndarray, **look: Any) -> PathCollection:
    return ax.scatter(xy_km[:, 0], xy_km[:, 1], **look)


def _arrival(ax: Axes, past: np.ndarray) -> None:
    ax.plot(*past.T, ".-", color=INK, lw=1, ms=4, label="Earlier slots", zorder=1)
    ax.scatter(*past[-1], label="True location", **TRUE)


@styled()
def network(sketch: Arrays) -> Figure:
    figure, (ax,), _ = _panels(sketch, "where the fleet drives", 1, 1, (7, 6))
    order = np.argsort(sketch["prior"])
    size = np.clip(15_000 / len(order), 1, 25)
    look: dict[str, Any] = {"s": size, "norm": LogNorm(), "cmap": "viridis_r", "linewidths": 0}
    dots = _dots(ax, sketch["nodes"][order], c=sketch["prior"][order], **look)
    figure.colorbar(dots, label="Prior probability of a node", shrink=0.8)
    return figure


@styled()
def matching(sketch: Arrays) -> Figure:
    figure, (ax,), _ = _panels(sketch, "a simulated drive, matched", 1, 1, (5.5, 5.8))
    ax.plot(*sketch["slots"].T, "o-", color=BLUE, lw=1, label="Slots, at their nearest nodes")
    ax.plot(*sketch["fixes"].T, "X", color=ORANGE, label="GPS fixes")
    _legend(figure)
    return figure


@styled()
def distributions(sketch: Arrays) -> Figure:
    names = unpack(sketch["notes"])["names"]
    rows = -(-len(names) // 3)
    title = "the reports of one slot of a simulated drive"
    figure, axes, _ = _panels(sketch, title, rows, 3, (10.5, 3.4 * rows + 0.9))
    for i, (ax, name) in enumerate(zip(axes, names, strict=False)):
        area, label = 1200 * sketch[f"share_{i}"], "Report (area is probability)"
        _dots(ax, sketch[f"nodes_{i}"], s=area, c=BLUE, alpha=0.6, lw=0, label=label)
        _arrival(ax, sketch["true"])
        ax.set_title(plain(name))
    for ax in axes[len(names) :]:
        ax.set_visible(False)
    _legend(figure)
    return figure


@styled()
def attack_and_defence(sketch: Arrays) -> Figure:
    title = "VehiTrack on a simulated drive. It is unaware of TransProtect"
    figure, axes, notes = _panels(sketch, title, 1, 2, (9.5, 6.1))
    true = sketch["true"]
    for i, (ax, name) in enumerate(zip(axes, notes["names"], strict=True)):
        reported, estimated = sketch[f"reported_{i}"], sketch[f"estimated_{i}"]
        shifts = list(np.stack([true, reported], axis=1))
        ax.add_collection(LineCollection(shifts, colors=ORANGE, linewidths=0.6, alpha=0.5))
        ax.plot(*true.T, ".-", color=INK, lw=2, label="True")
        ax.plot(*reported.T, "X", color=ORANGE, ms=6, label="Reported")
        ax.plot(*estimated.T, "o--", color=BLUE, ms=4, lw=1, label="Recovered")
        off_m = [1000 * np.linalg.norm(xy - true, axis=1).mean() for xy in (reported, estimated)]
        ax.set_title(f"{name}\nreports {off_m[0]:.0f} m off, recovered {off_m[1]:.0f} m off")
    _legend(figure)
    return figure


@styled()
def limit_of_geo_ind(sketch: Arrays) -> Figure:
    title = "Geo-Ind and its limit, on a simulated drive"
    figure, (left, right), notes = _panels(sketch, title, 1, 2, (9, 5.7))
    near, possible = sketch["near"], sketch["possible"]
    _dots(left, near, s=22, c=BLUE, label="Possible location")
    _dots(right, near, s=16, c=GREY, marker="x", linewidths=0.9, label="Ruled out")
    _dots(right, possible, s=30, c=BLUE)
    right.plot(*sketch["true"][0], "s", color=INK, label="Previous location")
    for ax in (left, right):
        ax.add_patch(Circle(sketch["true"][1], notes["gamma_km"], fill=False, ec=INK, ls="--"))
        ax.scatter(*sketch["true"][1], label="True location", **TRUE)
    left.set_title(f"(a) No context: {len(near)} nodes within γ = {notes['gamma_km']:g} km")
    right.set_title(f"(b) {len(possible)} of them can be reached in {notes['limit_s']:g} s")
    _legend(figure)
    return figure


@styled()
def phase_1_steps(sketch: Arrays) -> Figure:
    notes = unpack(sketch["notes"])
    n = len(notes["slots"])
    title = f"Phase 1 on a simulated drive ({notes['name']})"
    lost = [not (sketch[f"surviving_{i}"] == sketch[f"true_{i}"]).all(1).any() for i in range(n)]
    if any(lost):
        title += "\nThe threshold ξ is tuned for the least mean error, so it can discard the truth"
    figure, axes, _ = _panels(sketch, title, n, 3, (10, 3.1 * n + 1))
    for i, (slot, restarted) in enumerate(zip(notes["slots"], notes["restarted"], strict=True)):
        first, second, third = axes[3 * i : 3 * i + 3]
        at = {name[: -len(f"_{i}")]: xy for name, xy in sketch.items() if name.endswith(f"_{i}")}
        dot: dict[str, Any] = {"s": 12, "linewidths": 0}
        _dots(first, at["range"], c=GREY, label="Range of the report", **dot)
        _dots(second, at["reachable"], c=SKY, label="Reachable, $R_n$", **dot)
        _dots(second, at["before"], c=INK, s=5, lw=0, label="Survivors before, $S_{n-1}$")
        _dots(third, at["surviving"], c=GREEN, label="Survivors, $S_n$", **dot)
        third.plot(*at["estimate"].T, "D", color=BLUE, mec="white", ms=8, label="Estimate")
        for ax in (first, second, third):
            ax.plot(*at["report"].T, "X", color=ORANGE, mec="white", ms=10, label="Report")
            _dots(ax, at["true"], label="True location", **TRUE)
        first.set_title(f"Slot {slot + 1}: {len(at['range'])} nodes in range")
        second.set_title(f"Step 1: {len(at['reachable'])} reachable")
        fate = ", restarted" * restarted + ", but not the truth" * lost[i]
        third.set_title(f"Step 2: {len(at['surviving'])} survive{fate}")
    _legend(figure, 4)
    return figure


@styled()
def candidate_sets(sketch: Arrays) -> Figure:
    names = unpack(sketch["notes"])["names"]
    title = "TransProtect's candidates on a simulated drive"
    figure, axes, _ = _panels(sketch, title, 1, len(names), (3.3 * len(names) + 1.7, 5))
    ring: dict[str, Any] = {"s": 150, "facecolors": "none", "edgecolors": INK, "linewidths": 1.2}
    for i, (ax, name) in enumerate(zip(axes, names, strict=True)):
        dots = _dots(ax, sketch["nodes"], c=sketch["loss"], s=48, vmin=0, zorder=2)
        # Drawn again on top, so that a ring never shows a close neighbour's loss.
        chosen = sketch[f"candidates_{i}"]
        _dots(ax, chosen, c=sketch[f"loss_{i}"], norm=dots.norm, s=48, zorder=3)
        _dots(ax, chosen, label="Candidate", zorder=4, **ring)
        _arrival(ax, sketch["true"])
        ax.set_title(f"{name}\nmean loss {sketch[f'loss_{i}'].mean():.3f} km")
    _legend(figure)
    figure.colorbar(dots, ax=axes, label="Utility loss of reporting a node (km)", shrink=0.85)
    return figure
