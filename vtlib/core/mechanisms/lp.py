"""The optimal geo-indistinguishable matrix (section 2.2 of the paper), on tiles of a city."""

import math
from functools import cached_property

import numpy as np

from vtlib.algorithms.geoind import check_geo_ind
from vtlib.algorithms.lp.solver import MAX_LOCATIONS, solve_lp
from vtlib.algorithms.ragged import groups
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.guarantees import border_witness
from vtlib.core.mechanisms.likelihood import Likelihood, RowMemo, Rows, stack
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.models.prior import prior_of
from vtlib.core.progress import bar
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, positive, whole


def cut_tiles(xy_km: np.ndarray, nodes: np.ndarray, n_tiles: int) -> list[np.ndarray]:
    """Halve the nodes across their longer side until there are `n_tiles` tiles of equal count."""
    if n_tiles == 1:
        return [np.sort(nodes)]
    axis = np.argmax(np.ptp(xy_km[nodes], axis=0))
    nodes, left = nodes[np.argsort(xy_km[nodes, axis], kind="stable")], n_tiles // 2
    cut = len(nodes) * left // n_tiles
    return cut_tiles(xy_km, nodes[:cut], left) + cut_tiles(xy_km, nodes[cut:], n_tiles - left)


class LP(Mechanism):
    """The matrix of least expected utility loss on each fixed, public tile of the network.

    Within a tile, nodes up to `gamma_km` apart are ε-geo-indistinguishable. A report reveals its
    tile, so across a border nothing holds.

    Parameters
    ----------
    eps_per_km : float
        The privacy budget ε.
    tile_nodes : int
        The most nodes in a tile. Solving takes much longer as it grows.
    gamma_km : float
        The paper's γ: only nodes this close to each other are constrained.
    """

    name = "lp"

    def __init__(
        self, *, eps_per_km: float, tile_nodes: int = 40, gamma_km: float = math.inf
    ) -> None:
        self.eps_per_km = positive("eps_per_km", eps_per_km)
        self.tile_nodes = whole("tile_nodes", tile_nodes, 2)
        self.gamma_km = gamma_km if gamma_km == math.inf else positive("gamma_km", gamma_km)
        self._traits = Traits(learns=("prior", "service"), recalls=0, composes=gamma_km == math.inf)
        if tile_nodes > MAX_LOCATIONS:
            raise InputError(
                f"tile_nodes can be at most {MAX_LOCATIONS}, not {tile_nodes}. For a guarantee "
                "over a wider area, use remapped-laplace."
            )

    @cached_property
    def tiles(self) -> list[np.ndarray]:
        n = self.roads.n_nodes
        return cut_tiles(self.roads.xy_km, np.arange(n), -(-n // self.tile_nodes))

    @cached_property
    def tile_of(self) -> np.ndarray:
        tile_of = np.empty(self.roads.n_nodes, np.int32)
        for tile, nodes in enumerate(self.tiles):
            tile_of[nodes] = tile
        return tile_of

    def over(self, nodes: np.ndarray) -> np.ndarray:
        """The optimal matrix on any small set of nodes."""
        prior = prior_of(self.history)[nodes]
        return solve_lp(
            self._used_service().loss_km(nodes[:, None], nodes),
            self.roads.distance_km(nodes[:, None], nodes),
            prior / prior.sum(),
            eps_per_km=self.eps_per_km,
            gamma_km=self.gamma_km,
        ).matrix

    @cached_property
    def _solved(self) -> dict[int, np.ndarray]:
        return {}

    def matrix(self, tile: int) -> np.ndarray:
        """One tile's matrix, solved when first needed. Rows are true nodes."""
        if (tile := int(tile)) not in self._solved:
            arrays = self.learn("tile", tile, __name__, lambda: {"z": self.over(self.tiles[tile])})
            self._solved[tile] = arrays["z"]
        return self._solved[tile]

    def _place(self, node: int) -> tuple[np.ndarray, np.ndarray, int]:
        """The nodes and matrix of a node's tile, and its position there."""
        nodes = self.tiles[self.tile_of[node]]
        return nodes, self.matrix(self.tile_of[node]), int(np.searchsorted(nodes, node))

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        true, reports = fixes.nodes, np.empty(len(fixes), np.int32)
        by_tile = list(groups(self.tile_of[true]))
        for tile, at in by_tile if fixes.slots is None else bar(by_tile, "Solving tiles"):
            nodes = self.tiles[tile]
            rows = self.matrix(tile)[np.searchsorted(nodes, true[at])]
            reports[at] = nodes[draw_rows(rows, rng)]
        return fixes.at_nodes(self.roads, reports)

    def _rows(self, reported: np.ndarray) -> Rows:
        columns = [(nodes, matrix[:, at]) for nodes, matrix, at in map(self._place, reported)]
        return stack([(nodes[column > 0], column[column > 0]) for nodes, column in columns])

    @cached_property
    def _memo(self) -> RowMemo:
        return RowMemo(self._rows)

    def likelihood(self, reports: Trips) -> Likelihood:
        return self._memo(reports.node)

    def ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
        rows = [(nodes, matrix[at]) for nodes, matrix, at in map(self._place, trips.node)]
        return stack([(nodes[row > 1e-9], row[row > 1e-9]) for nodes, row in rows])[:2]

    def guarantee(self) -> Guarantee:
        tile = int(self.tile_of[np.argmax(prior_of(self.history))])
        nodes, matrix = self.tiles[tile], self.matrix(tile)
        if len(self.tiles) > 1:
            column = np.argmax(matrix.min(axis=0))
            can_report = np.isin(np.arange(self.roads.n_nodes), nodes[matrix[:, column] > 0])
            witness = border_witness(self.roads, can_report, nodes[column])
            reason = f"It holds within each tile, but a report reveals its tile: {witness}."
            return Guarantee("violated", self.eps_per_km, reason)
        distance_km = self.roads.distance_km(nodes[:, None], nodes)
        check = check_geo_ind(
            matrix, distance_km, eps_per_km=self.eps_per_km, gamma_km=self.gamma_km
        )
        if not check.holds:
            return Guarantee("violated", self.eps_per_km, f"Inequality {check.worst} fails.")
        pairs = "" if self.gamma_km == math.inf else f" for nodes within {self.gamma_km:g} km"
        reason = f"One tile covers the network, and every inequality of its matrix holds{pairs}."
        return Guarantee("checked", self.eps_per_km, reason)


def draw_rows(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column for each row, with probability in proportion to its weight."""
    cumulative = np.cumsum(weights, axis=1)
    return np.argmax(cumulative > rng.random((len(weights), 1)) * cumulative[:, -1:], axis=1)
