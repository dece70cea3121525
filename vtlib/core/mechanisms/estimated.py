"""The likelihood of a mechanism that only draws reports, estimated by running it.

It is run on history and on short drives from every node. The counts of report y from node v are
backed by a model in which only their distance and y's popularity matter. Where the previous true
node helps to predict the report, counts by move are backed by those by node. How much each level
leans on the next is chosen on runs that were held out.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from vtlib.algorithms.ragged import owners, take_rows
from vtlib.core.cache import stream
from vtlib.core.mechanisms.likelihood import Likelihood, MoveTerms, RowMemo, Rows
from vtlib.core.models.configured import Configured
from vtlib.core.models.moves import Moves, follow, moves_of
from vtlib.core.progress import bar
from vtlib.core.roads.nearby import apart_km, within
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips, join

Outcomes = Callable[[Trips, np.random.Generator], tuple[np.ndarray, np.ndarray]]
STRENGTHS = 10.0 ** np.arange(-2, 4.1, 0.5)
RINGS, COVER_SLOTS, MOST_DRAWS = 24, 4, 20


class EstimatedLikelihood:
    def __init__(self, roads: RoadNetwork, arrays: Arrays) -> None:
        self._roads, self._arrays = roads, arrays
        self._memo = RowMemo(self._rows, exact=False)

    @classmethod
    def of(cls, mechanism: Configured, outcomes: Outcomes, n_slots: int) -> "EstimatedLikelihood":
        history = mechanism.history
        arrays = mechanism.learn(
            "likelihood", n_slots, __name__, lambda: _fit(history, outcomes, n_slots)
        )
        return cls(history.roads, arrays)

    def _rows(self, reported: np.ndarray) -> Rows:
        a, shape = self._arrays, (len(reported), self._roads.n_nodes)
        offsets, true = within(self._roads, reported, float(a["radius_km"]))
        smooth = _smooth(self._roads, a, true, reported[owners(offsets)]) * a["lean"][true]
        counted, index = take_rows(a["node_offsets"], reported)
        rows = csr_array((smooth, true, offsets), shape=shape) + csr_array(
            (a["node_value"][index], a["node"][index], counted), shape=shape
        )
        return rows.indptr, rows.indices.astype(np.int32), rows.data

    def __call__(self, reported: np.ndarray) -> Likelihood:
        a, likelihood = self._arrays, self._memo(reported)
        if "move" not in a:
            return likelihood
        offsets, index = take_rows(a["move_offsets"], np.unique(reported))
        terms = MoveTerms(a["keep"], offsets, a["move"][index], a["move_value"][index])
        return likelihood._replace(moves=terms)


def _ring(distance_km: np.ndarray, radius_km: np.ndarray | float) -> np.ndarray:
    """Rings widen outward. Ring 0 is the centre itself, and the last is all beyond the radius."""
    return np.minimum(np.ceil(RINGS * np.sqrt(distance_km / radius_km)), RINGS + 1).astype(int)


def _smooth(roads: RoadNetwork, a: Arrays, true: np.ndarray, reported: np.ndarray) -> np.ndarray:
    ring = _ring(apart_km(roads, true, reported), a["radius_km"])
    return a["by_ring"][ring] * a["popularity"][reported]


def _cover(like: Trips, moves: Moves, rounds: int, rng: np.random.Generator) -> Trips:
    """Short simulated drives by the first-order model, `rounds` of them from every node."""
    here = [np.tile(np.arange(like.roads.n_nodes), rounds)]
    cumulative = np.r_[0, np.cumsum(moves.probability, dtype=float)]
    for _ in range(COVER_SLOTS - 1):
        first, last = moves.offsets[here[-1]], moves.offsets[here[-1] + 1] - 1
        move = np.searchsorted(cumulative, cumulative[first] + rng.random(len(first))) - 1
        here.append(moves.node[np.clip(move, first, last)])
    return Trips.from_nodes(like.roads, list(np.transpose(here)), interval_s=like.interval_s)


def _fit(history: Trips, outcomes: Outcomes, n_slots: int) -> Arrays:
    roads, n, moves = history.roads, history.roads.n_nodes, moves_of(history)
    rng = stream(0, "estimated likelihood")
    sample = history.parts[0].sample(n_slots, rng)
    rounds = int(np.clip(n_slots // (8 * n * COVER_SLOTS), 1, 8))
    trips = join(sample, _cover(sample, moves, rounds, rng))
    parts = np.array_split(np.arange(len(trips)), -(-trips.n_slots // 20_000))
    runs = [outcomes(trips[part], rng) for part in bar(parts, "Running the mechanism")]
    reported, weight = map(np.concatenate, zip(*runs, strict=True))
    if weight.shape[1] == 1:  # Thin history is worth drawing from again.
        for _ in range(min(n_slots // trips.n_slots, MOST_DRAWS) - 1):
            reported = np.c_[reported, outcomes(trips, rng)[0]]
        weight = np.full(reported.shape, 1 / reported.shape[1])
    slot, column = np.nonzero(weight > 1e-7)
    reported, weight, true = reported[slot, column], weight[slot, column], trips.node[slot]
    held = (rng.random(len(trips)) < 0.1)[trips.owner[slot]]

    a = _fit_smooth(roads, true, reported, weight)
    smooth = _smooth(roads, a, true[held], reported[held])
    table, a["lean"], fitted = _back(true, n, reported, n, weight, held, smooth)
    a |= {"node_offsets": table.indptr, "node": table.indices, "node_value": table.data}

    move = follow(moves, trips)[0][slot]
    known = move >= 0
    by_node = fitted[known[held]]
    table, keep, by_move = _back(
        move[known], len(moves.node), reported[known], n, weight[known], held[known], by_node
    )
    test = weight[held & known]
    if test @ np.log((by_move + 1e-9) / (by_node + 1e-9)) > 0.02 * test.sum():
        a |= {"keep": keep, "move_offsets": table.indptr}
        a |= {"move": table.indices, "move_value": table.data}
    return a


def _fit_smooth(
    roads: RoadNetwork, true: np.ndarray, reported: np.ndarray, weight: np.ndarray
) -> Arrays:
    """Fit the probability of a report as a factor for its ring times one for its node."""
    n, shift_km = roads.n_nodes, apart_km(roads, true, reported)
    far_km = np.quantile(shift_km, 0.999, weights=weight, method="inverted_cdf")
    radius_km = 1.1 * far_km + 0.05
    visits, arrivals = np.bincount(true, weight, n), np.bincount(reported, weight, n)
    around = np.zeros((n, RINGS + 2))  # Slots spent in each ring of each node.
    for nodes in np.array_split(np.arange(n), -(-n // 256)):
        offsets, near = within(roads, nodes, radius_km)
        row = owners(offsets)
        cell = row * (RINGS + 2) + _ring(apart_km(roads, near, nodes[row]), radius_km)
        around[nodes] = np.bincount(cell, visits[near], around[nodes].size).reshape(len(nodes), -1)
    seen = np.bincount(_ring(shift_km, radius_km), weight, RINGS + 2)
    popularity = np.ones(n)
    for _ in range(10):
        by_ring = (seen + 0.1) / (popularity @ around + 1)
        by_ring[-1] = 0
        popularity = (arrivals + 0.5) / (around @ by_ring + 0.5)
    return {"radius_km": np.array(radius_km), "by_ring": by_ring, "popularity": popularity}


def _back(
    source: np.ndarray,
    n_sources: int,
    reported: np.ndarray,
    n_nodes: int,
    weight: np.ndarray,
    held: np.ndarray,
    coarse: np.ndarray,
) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """Back the counts of (report, source) by `coarse`, the probability of each held-out report.

    Returns the counts' part of each probability, the coarse model's share for each source, and the
    held-out probabilities of the best mix.
    """

    def count(rows: np.ndarray) -> tuple[csr_array, np.ndarray]:
        index = (reported[rows].astype(np.int32), source[rows].astype(np.int32))
        table = csr_array((weight[rows], index), shape=(n_nodes, n_sources))
        return table, np.bincount(source[rows], weight[rows], n_sources)

    table, totals = count(~held)
    seen = table[reported[held], source[held]] if held.any() else np.empty(0)
    mixes = [(seen + s * coarse) / (totals[source[held]] + s) for s in STRENGTHS]
    best = int(np.argmax([weight[held] @ np.log(mix + 1e-9) for mix in mixes]))
    table, totals = count(np.ones(len(held), bool))
    totals = totals + STRENGTHS[best]
    table.data = (table.data / totals[table.indices]).astype(np.float32)
    return table, (STRENGTHS[best] / totals).astype(np.float32), mixes[best]
