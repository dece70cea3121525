"""Street maps. Positions are km east and north of the network's centre, as in `roads.xy_km`."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vtlib.core.beliefs import Beliefs
from vtlib.core.checks import check_type
from vtlib.core.evaluation.trial import Trial
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.network import RoadNetwork, split_edges
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, whole
from vtlib.plot.style import BLUE, INK, ORANGE, STREET, drawing, legend, plain, styled, subplots

Window = tuple[float, float, float, float]  # West, east, south and north, in km.
_TRUE: dict[str, Any] = {"marker": "o", "ms": 15, "mfc": "none", "mec": INK, "mew": 1.3}
_REPORTED: dict[str, Any] = {"marker": "X", "ms": 5, "color": ORANGE, "mew": 0}
_ESTIMATED = {"marker": "o", "ms": 6, "color": BLUE, "mfc": "none", "mew": 1.2}
_SHOWN_MASS = 0.999  # Of a belief. The nodes that hold the rest are left out.
_MANY_STREETS = 5000  # More are drawn thinner, and as pixels in a PDF.


class _Layer(NamedTuple):
    """Reports or estimates of one trip, with the true position of each."""

    true_km: np.ndarray
    points_km: np.ndarray
    name: str
    look: dict[str, Any]


def roads(roads: RoadNetwork, *, credit: str | None = None, ax: Axes | None = None) -> Axes:
    """The streets, to scale. `credit` goes in a corner, as "© OpenStreetMap contributors"."""
    check_type("roads", roads, RoadNetwork, "Give what vt.read_roads returns, or trips.roads.")
    with drawing(ax, size=(5.6, 5.4)) as ax:
        draw_streets(ax, streets_km(roads), credit=credit)
        ax.collections[-1].set_color("#808080")  # Here they are the subject.
    return ax


def streets(sketch: dict[str, Any], *, ax: Axes | None = None) -> Axes:
    """The streets of what `study.sketch` returned, to scale, for drawing its points on."""
    check_type("sketch", sketch, dict, "Give what study.sketch(number) returned.")
    with drawing(ax, size=(5.6, 5.4)) as ax:
        draw_streets(ax, sketch["streets"], sketch["window"], credit=sketch["credit"])
    return ax


def trip(
    trips: Trial | Trips,
    index: int = 0,
    *,
    reports: Trips | None = None,
    estimates: Trips | None = None,
    credit: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The trip at position `index` on its streets, with its reports and an attack's estimates.

    A trial brings both. Beside `Trips` they are optional, and slot for slot alike.
    """
    attacker = "Estimated"
    if isinstance(trips, Trial):
        attacker = f"Estimated by {trips.attack.name}"
        reports = trips.reports if reports is None else reports
        estimates = trips.estimates if estimates is None else estimates
        trips = trips.truth
    check_type("trips", trips, Trips, "Give targets, or a trial from results.trial(...).")
    true = trips[position("index", index, len(trips))]
    layers = []
    if reports is not None:
        own = _same_trip("reports", reports, trips, index)
        layers.append(_layer(true, own, own.sent, "Reported", _REPORTED))
    if estimates is not None:
        own = _same_trip("estimates", estimates, trips, index)
        layers.append(_layer(true, own, np.ones(own.n_slots, bool), attacker, _ESTIMATED))
    window = window_around(np.concatenate([true.xy_km, *(layer.points_km for layer in layers)]))
    with drawing(ax, size=(5.8, 5.6)) as ax:
        draw_streets(ax, streets_km(trips.roads, window), window, credit=credit)
        keys = ax.plot(*true.xy_km.T, ".-", color=INK, lw=1.5, label="True")
        keys += ax.plot(*true.xy_km[0], "s", color=INK, ms=7, label="Start")
        keys += [_draw_errors(ax, *layer) for layer in layers]
        legend(ax, keys)
    return ax


def _same_trip(what: str, given: Trips, trips: Trips, index: int) -> Trips:
    check_type(what, given, Trips, "Give what obfuscate or estimate returned.")
    same_roads = given.roads.fingerprint == trips.roads.fingerprint
    if not same_roads or not np.array_equal(given.offsets, trips.offsets):
        raise InputError(f"{what} are of other trips. Give ones that match slot for slot.")
    return given[index]


def _layer(true: Trips, other: Trips, shown: np.ndarray, name: str, look: dict[str, Any]) -> _Layer:
    off_km = true.distance_km(other)[shown]
    off = f"{1000 * off_km.mean():,.0f} m off" if len(off_km) else "nothing sent"
    return _Layer(true.xy_km[shown], other.xy_km[shown], f"{name}: {off}", look)


def _draw_errors(
    ax: Axes, true_km: np.ndarray, points_km: np.ndarray, name: str, look: dict[str, Any]
) -> Line2D:
    """Points, each tied to where the vehicle was."""
    ties = list(np.stack([true_km, points_km], axis=1))
    ax.add_collection(LineCollection(ties, colors=look["color"], linewidths=0.6, alpha=0.5))
    return ax.plot(*points_km.T, ls="None", label=name, **look)[0]


def belief(
    beliefs: Trial | Beliefs | np.ndarray,
    index: int = 0,
    step: int | None = None,
    *,
    roads: RoadNetwork | None = None,
    credit: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Where an attacker thinks a vehicle is: the fewest nodes that hold 99.9% of its belief.

    For a trial, that is at slot `step` of the trip at position `index`, by default its middle,
    beside the truth and the report. With `roads`, it also takes one weight for each node, or what
    `Smoother.beliefs` returns, whose slots `step` then counts from the first trip's start.
    """
    path_km, marks = np.empty((0, 2)), []
    if isinstance(beliefs, Trial):
        truth, reports = beliefs.truth, beliefs.reports
        n_slots = truth.lengths[position("index", index, len(truth))]
        step = position("step", n_slots // 2 if step is None else step, n_slots)
        slot, path_km = truth.offsets[index] + step, truth[index].xy_km
        marks = [(truth.xy_km[slot], "True position", _TRUE)]
        if reports.sent[slot]:
            marks.append((reports.xy_km[slot], "Its report", _REPORTED | {"ms": 9}))
        beliefs, roads, step, index = beliefs.beliefs, truth.roads, slot, 0
    if not isinstance(beliefs, Beliefs):
        mend = "Give results.trial(...), or one weight a node together with roads=."
        check_type("beliefs", beliefs, np.ndarray, mend)
    if not isinstance(roads, RoadNetwork) or index:
        raise InputError("Without a trial, give the network as roads=, and a slot as step=.")
    node, probability = _weights(beliefs, step, roads)
    order = np.argsort(-probability, kind="stable")
    n_shown = np.searchsorted(np.cumsum(probability[order]), _SHOWN_MASS) + 1
    order = order[:n_shown][::-1]  # The likeliest last, so that it lies on top.
    xy_km, probability = roads.xy_km[node[order]], probability[order]
    window = window_around(np.vstack([xy_km, *(mark[0] for mark in marks)]), 0.3)
    with drawing(ax, size=(6.2, 5)) as ax:
        draw_streets(ax, streets_km(roads, window), window, credit=credit)
        area = (6 + 160 * probability / probability.max()) * min(1, 10 / np.sqrt(len(xy_km)))
        x_km, y_km = xy_km.T
        dots = ax.scatter(x_km, y_km, area, probability, cmap="viridis_r", vmin=0, lw=0, zorder=3)
        ax.figure.colorbar(dots, ax.inset_axes((1.03, 0, 0.04, 1)), label="Probability")
        if marks:
            keys = ax.plot(*path_km.T, color=INK, lw=1, label="True trip")
            for point_km, name, look in marks:
                keys += ax.plot(*point_km, ls="None", label=name, zorder=4, **look)
            legend(ax, keys)
    return ax


def _weights(
    beliefs: Beliefs | np.ndarray, slot: int | None, roads: RoadNetwork
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and their probabilities."""
    if isinstance(beliefs, Beliefs):
        node, weight = beliefs.at(position("step", slot or 0, len(beliefs.offsets) - 1))
        fits = node.max() < roads.n_nodes
    else:
        node, weight = np.arange(roads.n_nodes), beliefs
        fits = weight.shape == node.shape and weight.dtype.kind in "biuf"
    if not (fits and (weight >= 0).all() and 0 < weight.sum() < np.inf):
        raise InputError(
            f"A belief is a finite weight of 0 or more for each of these {roads.n_nodes} nodes, "
            "not all 0. Give the roads that it was made on."
        )
    return node, weight / weight.sum()


def position(name: str, value: int, count: int) -> int:
    """Return `value` if it is a place among `count` things, counted from 0."""
    if whole(name, value, 0) >= count:
        raise InputError(f"{name} counts from 0 and must be below {count}, not {value}.")
    return int(value)


def window_around(xy_km: np.ndarray, margin_km: float = 0.2, aspect: float = 1.0) -> Window:
    """The smallest window, `aspect` times as wide as high, with a margin around these points."""
    low, high = np.nanmin(xy_km, axis=0) - margin_km, np.nanmax(xy_km, axis=0) + margin_km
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
    many = len(streets) > _MANY_STREETS
    width = 0.4 if many else 0.9
    ax.add_collection(
        LineCollection(list(streets), colors=STREET, linewidths=width, zorder=0, rasterized=many)
    )
    window = window or window_around(streets.reshape(-1, 2), 0.1)
    ax.set(xlim=window[:2], ylim=window[2:], aspect="equal")
    ax.set(xlabel="East (km)", ylabel="North (km)")
    ax.grid(False)
    if credit:
        note = ax.text(
            0.99, 0.01, plain(credit), transform=ax.transAxes, ha="right", size=6, zorder=10
        )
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
    for ax, points, name, look in (
        (left, reported_km, "Reported", _REPORTED),
        (right, recovered_km, "Recovered", _ESTIMATED),
    ):
        draw_streets(ax, streets, window)
        ax.plot(*true_km.T, ".-", color=INK, lw=1.5, label="True" if ax is left else None)
        sent = ~np.isnan(points[:, 0])
        _draw_errors(ax, true_km[sent], points[sent], name, look)
        off_m = 1000 * np.linalg.norm(points - true_km, axis=1)[sent]
        off = f"{off_m.mean():,.0f} m off on average" if sent.any() else "nothing"
        ax.set_title(f"{name}: {off}")
        ax.label_outer()
    figure.legend(loc="outside lower center", ncols=3)
    figure.suptitle(plain(textwrap.fill(title, 90)))
    return figure
