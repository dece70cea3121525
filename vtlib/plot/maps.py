"""Street maps. Positions are km east and north of the network's centre, as in `roads.xy_km`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from vtlib.plot.style import BLUE, INK, ORANGE, STREET, plain, styled, subplots
from vtlib.roads.geo import to_plane_km
from vtlib.roads.network import RoadNetwork, split_edges

Window = tuple[float, float, float, float]  # West, east, south and north, in km.


def window_around(xy_km: np.ndarray, margin_km: float = 0.2, aspect: float = 1.0) -> Window:
    """The smallest window, `aspect` times as wide as high, with a margin around these points."""
    low, high = xy_km.min(axis=0) - margin_km, xy_km.max(axis=0) + margin_km
    (x, y), half = (low + high) / 2, max((high[0] - low[0]) / aspect, high[1] - low[1]) / 2
    return float(x - half * aspect), float(x + half * aspect), float(y - half), float(y + half)


def streets_km(roads: RoadNetwork, window: Window | None = None) -> np.ndarray:
    """Straight pieces of street as (n, 2 ends, 2), each once: all that a map needs to store."""
    points = np.c_[roads.lat, roads.lon]
    start, end, _ = split_edges(points, roads.tail, roads.head, roads.bend_offsets, roads.bends)
    pieces = np.stack([to_plane_km(roads.centre, *p.T) for p in (start, end)], axis=1)
    if window:
        low, high = np.reshape(window, (2, 2)).T
        pieces = pieces[((pieces.max(axis=1) >= low) & (pieces.min(axis=1) <= high)).all(axis=1)]
    backward = pieces[:, 0, 0] > pieces[:, 1, 0]
    pieces[backward] = pieces[backward, ::-1]
    return np.unique(pieces.astype(np.float32), axis=0)


def draw_streets(
    ax: Axes, streets: np.ndarray, window: Window | None = None, *, credit: str | None = None
) -> None:
    """Draw `streets_km` behind whatever follows, to scale."""
    many = len(streets) > 5000
    width = 0.4 if many else 0.9
    ax.add_collection(
        LineCollection(list(streets), colors=STREET, linewidths=width, zorder=0, rasterized=many)
    )
    window = window or window_around(streets.reshape(-1, 2), 0.1)
    ax.set(xlim=window[:2], ylim=window[2:], aspect="equal")
    ax.set(xlabel="East (km)", ylabel="North (km)")
    ax.grid(False)
    if credit:
        note = ax.text(0.99, 0.01, credit, transform=ax.transAxes, ha="right", size=6, zorder=10)
        note.set(color="#666666", bbox={"fc": "white", "ec": "none", "alpha": 0.85, "pad": 1})


@styled()
def trip_map(
    streets: np.ndarray,
    true_km: np.ndarray,
    reported_km: np.ndarray,
    recovered_km: np.ndarray,
    *,
    title: str = "",
) -> Figure:
    """One trip twice: beside what it reported, and beside what an attack recovered."""
    window = window_around(np.concatenate([true_km, reported_km, recovered_km]))
    figure, (left, right) = subplots(1, 2, size=(9, 5.7), sharex=True, sharey=True)
    for ax, points, name, colour, mark in (
        (left, reported_km, "Reported", ORANGE, "X"),
        (right, recovered_km, "Recovered", BLUE, "o"),
    ):
        draw_streets(ax, streets, window)
        errors = list(np.stack([true_km, points], axis=1))
        ax.add_collection(LineCollection(errors, colors=colour, linewidths=0.6, alpha=0.6))
        ax.plot(*true_km.T, ".-", color=INK, lw=1.5, label="True" if ax is left else None)
        ax.plot(*points.T, mark, color=colour, ms=5, label=name)
        error_m = 1000 * np.linalg.norm(points - true_km, axis=1).mean()
        ax.set_title(f"{name}: {error_m:,.0f} m off on average")
        ax.label_outer()
    figure.legend(loc="outside lower center", ncols=3)
    figure.suptitle(plain(title))
    return figure
