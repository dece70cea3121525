"""A town small enough to see whole, on which the notebooks work each algorithm by hand."""

from collections.abc import Mapping

import numpy as np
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

BLOCK_M, SLOT_S = 200, 20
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
        north, east = np.divmod(np.arange(12), 4)
        lat, lon = from_plane_km(CENTRE, np.c_[east, north] * BLOCK_M / 1000)
        self.roads = RoadNetwork.from_edges(
            np.arange(12),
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
        xy_km, nodes = self.roads.xy_km, [int(rng.integers(12))]
        heading = np.zeros(2)
        while len(nodes) < 8:
            near, time_s = reachable(self.roads, nodes[-1:], SLOT_S + 1)
            ends = np.sort(near[time_s > SLOT_S - 1])
            ways = np.sign((xy_km[ends] - xy_km[nodes[-1]]).round(2))
            weight = 6.0 ** (ways @ heading)
            choice = rng.choice(len(ends), p=weight / weight.sum())
            heading = ways[choice]
            nodes.append(int(ends[choice]))
        return nodes

    @styled()
    def draw(self, panels: Mapping[str, ArrayLike] | None = None, columns: int = 3) -> Figure:
        """The town. `panels` gives each title twelve numbers, to write at the junctions."""
        values = {t: np.asarray(v, float) for t, v in (panels or {"": [np.nan] * 12}).items()}
        if any(numbers.shape != (12,) for numbers in values.values()):
            raise InputError("Give each panel twelve numbers, one for each junction.")
        columns = min(len(values), whole("columns", columns))
        rows = -(-len(values) // columns)
        figure, axes = subplots(rows, columns, size=(3.5 * columns, 2.7 * rows), squeeze=False)
        roads, xy_km = self.roads, self.roads.xy_km
        for ax in axes.flat:
            ax.set(xlim=(-0.38, 0.38), ylim=(-0.27, 0.27), aspect="equal")
            ax.set_axis_off()
        for ax, (title, numbers) in zip(axes.flat, values.items(), strict=False):
            for a, b in (*MAIN_STREET, *SIDE_STREETS):
                ax.plot(*xy_km[[a, b]].T, color=GREY, lw=5 if (a, b) in MAIN_STREET else 1.2)
            for a, b in ONE_WAY:
                arrow = {"arrowstyle": "-|>", "color": GREY, "lw": 1.2, "shrinkB": 14}
                ax.annotate("", xy_km[b], xy_km[a], arrowprops=arrow, zorder=1)
            known = np.where(np.isfinite(numbers), numbers, 0)
            look = {"cmap": "Blues", "vmin": 0, "vmax": 1.8 * known.max() or 1, "edgecolors": INK}
            ax.scatter(*xy_km.T, s=700, c=known, zorder=2, **look)
            for node in range(roads.n_nodes):
                middle = {"ha": "center", "va": "center"}
                if not panels:
                    ax.text(*xy_km[node], node, size=11, **middle)
                    continue
                ax.text(*xy_km[node] + [-0.052, 0.052], node, size=8, color="#666666", **middle)
                if np.isfinite(numbers[node]):
                    digits = 0 if np.allclose(known, known.round()) else 2
                    ax.text(*xy_km[node], f"{numbers[node]:.{digits}f}", size=9, **middle)
            ax.set_title(title)
        return figure

    def __repr__(self) -> str:
        return f"<Town: 12 junctions, {len(self.history)} drives of history>"
