"""A town small enough to see whole, on which the notebooks work each algorithm by hand."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from vtlib.core.cache import stream
from vtlib.core.roads.geo import from_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.search import reachable
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, whole
from vtlib.matching.city import CENTRE
from vtlib.plot.style import GREY, INK, styled, subplots

N_NODES = 12
BLOCK_M = 200
SLOT_S = 20
STRAIGHT_ON = 6.0  # How many times likelier a driver is to go on than to turn.
#  8 - 9 - 10 - 11
#  |   ^    |    |
#  4 = 5 =  6 =  7
#  |   ^         |
#  0 - 1 -  2 -  3
MAIN_STREET = [(4, 5), (5, 6), (6, 7)]
SIDE_STREETS = [(0, 1), (1, 2), (2, 3), (8, 9), (9, 10), (10, 11)]
SIDE_STREETS += [(0, 4), (4, 8), (6, 10), (3, 7), (7, 11)]
ONE_WAY = [(1, 5), (5, 9)]


class Town:
    """Twelve junctions 200 m apart as `roads`, with simulated `history` and `targets`.

    A block takes 20 s, or 10 s on the main street. Drivers wander, and prefer to go straight on.
    """

    def __init__(self) -> None:
        two_way = np.array([*MAIN_STREET, *SIDE_STREETS])
        tail, head = np.concatenate([two_way, two_way[:, ::-1], ONE_WAY]).T
        north, east = np.divmod(np.arange(N_NODES), 4)
        lat, lon = from_plane_km(CENTRE, np.c_[east, north] * BLOCK_M / 1000)
        self.roads = RoadNetwork.from_edges(
            np.arange(N_NODES),
            lat[4 * north],  # Level rows, so that nodes are numbered as drawn.
            lon,
            tail,
            head,
            length_m=np.full(len(tail), BLOCK_M),
            speed_kph=np.where((north[tail] == 1) & (north[head] == 1), 72, 36),
            simulated=True,
        )
        rng = stream(0, "town")
        drives = [self._drive(rng) for _ in range(400)]
        trips = Trips.from_nodes(self.roads, drives, vehicles=np.arange(400) % 40)
        self.history, self.targets = trips.split(50, seed=0)

    def _drive(self, rng: np.random.Generator) -> list[int]:
        """The nodes of one drive of eight slots."""
        xy_km, nodes = self.roads.xy_km, [int(rng.integers(N_NODES))]
        heading = np.zeros(2)
        while len(nodes) < 8:
            near, time_s = reachable(self.roads, nodes[-1:], SLOT_S + 1)
            ends = np.sort(near[time_s > SLOT_S - 1])
            ways = np.sign((xy_km[ends] - xy_km[nodes[-1]]).round(2))
            weight = STRAIGHT_ON ** (ways @ heading)
            choice = rng.choice(len(ends), p=weight / weight.sum())
            heading = ways[choice]
            nodes.append(int(ends[choice]))
        return nodes

    @styled()
    def draw(self, panels: Mapping[str, ArrayLike] | None = None, columns: int = 3) -> Figure:
        """The town, once for each panel.

        `panels` gives each title the numbers to write at the junctions: twelve of them, or a pandas
        Series by node. With no panels, the junctions show their own numbers.
        """
        panels = panels or {"": np.arange(N_NODES)}
        columns = min(len(panels), whole("columns", columns))
        rows = math.ceil(len(panels) / columns)
        figure, axes = subplots(rows, columns, size=(3.5 * columns, 2.7 * rows), squeeze=False)
        for ax in axes.flat:
            ax.set(xlim=(-0.38, 0.38), ylim=(-0.27, 0.27), aspect="equal")
            ax.set_axis_off()
        for ax, (title, numbers) in zip(axes.flat, panels.items(), strict=False):
            if isinstance(numbers, pd.Series):
                numbers = numbers.reindex(range(N_NODES))
            if np.shape(numbers) != (N_NODES,):
                raise InputError("Give each panel twelve numbers, one for each junction.")
            self._draw_streets(ax)
            self._draw_junctions(ax, np.asarray(numbers, float))
            ax.set_title(title)
        return figure

    def _draw_streets(self, ax: Axes) -> None:
        xy_km = self.roads.xy_km
        for a, b in (*MAIN_STREET, *SIDE_STREETS):
            ax.plot(*xy_km[[a, b]].T, color=GREY, lw=5 if (a, b) in MAIN_STREET else 1.2)
        arrow = {"arrowstyle": "-|>", "color": GREY, "lw": 1.2, "shrinkB": 14}
        for a, b in ONE_WAY:
            ax.annotate("", xy_km[b], xy_km[a], arrowprops=arrow, zorder=1)

    def _draw_junctions(self, ax: Axes, numbers: np.ndarray) -> None:
        """Each is a disc shaded by its number, with its node beside it."""
        xy_km = self.roads.xy_km
        known = np.where(np.isfinite(numbers), numbers, 0)
        darkest = 1.8 * known.max() or 1  # Beyond the greatest, so that black text stays legible.
        east, north = xy_km.T
        ax.scatter(east, north, 700, known, cmap="Blues", vmin=0, vmax=darkest, ec=INK, zorder=2)
        digits = 0 if np.allclose(known, known.round()) else 2
        for node, (x, y) in enumerate(xy_km):
            ax.text(x - 0.052, y + 0.052, str(node), size=8, c="#666666", ha="center", va="center")
            if np.isfinite(numbers[node]):
                ax.text(x, y, f"{numbers[node]:.{digits}f}", size=9, ha="center", va="center")

    def __repr__(self) -> str:
        return f"<Town: 12 junctions, {len(self.history)} drives of history>"
