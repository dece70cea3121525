"""The likelihood of a mechanism that only draws reports, estimated by running it.

It is run on history and on short drives from every node. The counts of report y from node v are
backed by a model in which only their distance and y's popularity matter. Where the previous true
node helps to predict the report, counts by move are backed by those by node. How much each level
leans on the next is chosen on runs that were held out.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from vtlib.algorithms.ragged import owners, take_rows
from vtlib.core.cache import stream
from vtlib.core.configured import Configured
from vtlib.core.mechanisms.likelihood import Likelihood, MoveTerms, RowMemo, Rows
from vtlib.core.models.moves import Moves, follow, moves_of
from vtlib.core.progress import bar
from vtlib.core.roads.nearby import apart_km, node_batches, within
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips, join

Outcomes = Callable[[Trips, np.random.Generator], tuple[np.ndarray, np.ndarray]]
STRENGTHS = 10.0 ** np.arange(-2, 4.1, 0.5)  # Those tried: a coarser model's worth, in reports.
RINGS = 24
RING_SHARE = 0.999  # Of the reports, which the rings reach a little beyond.
COVER_SLOTS = 4  # The length of the drives from every node.
MOST_DRAWS = 20  # Of one slot's report.
BATCH_SLOTS = 20_000
HELD_OUT_SHARE = 0.1  # Of the trips.
LEAST_GAIN = 0.02  # In nats a report. Counts by move that predict less are left out.


class EstimatedLikelihood:
    """Call it with reported nodes, and it gives their `Likelihood`.

    Parameters
    ----------
    mechanism : Mechanism
        It must be fitted. What is counted is cached under it.
    outcomes : callable
        From trips and a generator to possible reports and their weights, both as (slots, any).
    n_slots : int
        How much of history to run it on.
    """

    def __init__(self, mechanism: Configured, outcomes: Outcomes, n_slots: int) -> None:
        fit = partial(_fit, mechanism.history, outcomes, n_slots)
        self._model = mechanism.learn("likelihood", n_slots, __name__, fit)
        self._roads = mechanism.history.roads
        self._memo = RowMemo(self._rows, exact=False)

    def _rows(self, reported: np.ndarray) -> Rows:
        model, roads = self._model, self._roads
        shape = len(reported), roads.n_nodes
        offsets, true = within(roads, reported, float(model["radius_km"]))
        smooth = _smooth(roads, model, true, reported[owners(offsets)]) * model["lean"][true]
        by_distance = csr_array((smooth, true, offsets), shape=shape)
        offsets, at = take_rows(model["node_offsets"], reported)
        counted = csr_array((model["node_value"][at], model["node"][at], offsets), shape=shape)
        rows = by_distance + counted
        return rows.indptr, rows.indices.astype(np.int32), rows.data

    def __call__(self, reported: np.ndarray) -> Likelihood:
        model, likelihood = self._model, self._memo(reported)
        if "move" not in model:
            return likelihood
        offsets, at = take_rows(model["move_offsets"], np.unique(reported))
        terms = MoveTerms(model["keep"], offsets, model["move"][at], model["move_value"][at])
        return likelihood._replace(moves=terms)


def _ring(distance_km: np.ndarray, radius_km: np.ndarray | float) -> np.ndarray:
    """Rings widen outward. Ring 0 is the centre itself, and the last is all beyond the radius."""
    return np.minimum(np.ceil(RINGS * np.sqrt(distance_km / radius_km)), RINGS + 1).astype(int)


def _smooth(
    roads: RoadNetwork, model: Arrays, true: np.ndarray, reported: np.ndarray
) -> np.ndarray:
    """The probability of each report under the model of `_fit_smooth`."""
    ring = _ring(apart_km(roads, true, reported), model["radius_km"])
    return model["by_ring"][ring] * model["popularity"][reported]


def _cover(like: Trips, moves: Moves, rounds: int, rng: np.random.Generator) -> Trips:
    """Short simulated drives by the first-order model, `rounds` of them from every node."""
    here = [np.tile(np.arange(like.roads.n_nodes), rounds)]
    cumulative = np.r_[0, np.cumsum(moves.probability, dtype=float)]
    for _ in range(COVER_SLOTS - 1):
        first, last = moves.offsets[here[-1]], moves.offsets[here[-1] + 1] - 1
        move = np.searchsorted(cumulative, cumulative[first] + rng.random(len(first))) - 1
        here.append(moves.node[np.clip(move, first, last)])
    return Trips.from_nodes(like.roads, list(np.transpose(here)), interval_s=like.interval_s)


def _run(
    outcomes: Outcomes, trips: Trips, n_slots: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each slot's possible reports and their weights, as (slots, any)."""
    parts = np.array_split(np.arange(len(trips)), math.ceil(trips.n_slots / BATCH_SLOTS))
    runs = [outcomes(trips[part], rng) for part in bar(parts, "Running the mechanism")]
    reported, weight = map(np.concatenate, zip(*runs, strict=True))
    if weight.shape[1] == 1:  # Thin history is worth drawing from again.
        for _ in range(min(n_slots // trips.n_slots, MOST_DRAWS) - 1):
            reported = np.c_[reported, outcomes(trips, rng)[0]]
        weight = np.full(reported.shape, 1 / reported.shape[1])
    return reported, weight


def _fit(history: Trips, outcomes: Outcomes, n_slots: int) -> Arrays:
    """The three levels: by distance, by node and, if that predicts better, by move."""
    roads, n, moves = history.roads, history.roads.n_nodes, moves_of(history)
    rng = stream(0, "estimated likelihood")
    sample = history.parts[0].sample(n_slots, rng)
    rounds = int(np.clip(n_slots // (8 * n * COVER_SLOTS), 1, 8))
    trips = join(sample, _cover(sample, moves, rounds, rng))
    reported, weight = _run(outcomes, trips, n_slots, rng)
    slot, column = np.nonzero(weight > 1e-7)
    reported, weight, true = reported[slot, column], weight[slot, column], trips.node[slot]
    held = (rng.random(len(trips)) < HELD_OUT_SHARE)[trips.owner[slot]]

    model = _fit_smooth(roads, true, reported, weight)
    smooth = _smooth(roads, model, true[held], reported[held])
    table, model["lean"], fitted = _backed_counts(true, n, reported, n, weight, held, smooth)
    model |= {"node_offsets": table.indptr, "node": table.indices, "node_value": table.data}

    move = follow(moves, trips)[0][slot]
    known = move >= 0
    by_node = fitted[known[held]]
    table, keep, by_move = _backed_counts(
        move[known], len(moves.node), reported[known], n, weight[known], held[known], by_node
    )
    test = weight[held & known]
    if test @ np.log((by_move + 1e-9) / (by_node + 1e-9)) > LEAST_GAIN * test.sum():
        model |= {"keep": keep, "move_offsets": table.indptr}
        model |= {"move": table.indices, "move_value": table.data}
    return model


def _fit_smooth(
    roads: RoadNetwork, true: np.ndarray, reported: np.ndarray, weight: np.ndarray
) -> Arrays:
    """Fit the probability of a report as a factor for its ring times one for its node."""
    n, shift_km = roads.n_nodes, apart_km(roads, true, reported)
    far_km = np.quantile(shift_km, RING_SHARE, weights=weight, method="inverted_cdf")
    radius_km = 1.1 * far_km + 0.05
    visits, arrivals = np.bincount(true, weight, n), np.bincount(reported, weight, n)
    around = np.zeros((n, RINGS + 2))  # Slots spent in each ring of each node.
    for nodes in node_batches(roads):
        offsets, near = within(roads, nodes, radius_km)
        row = owners(offsets)
        cell = row * (RINGS + 2) + _ring(apart_km(roads, near, nodes[row]), radius_km)
        around[nodes] = np.bincount(cell, visits[near], around[nodes].size).reshape(len(nodes), -1)
    seen = np.bincount(_ring(shift_km, radius_km), weight, RINGS + 2)
    popularity = np.ones(n)
    for _ in range(10):  # Iterative proportional fitting.
        by_ring = (seen + 0.1) / (popularity @ around + 1)
        by_ring[-1] = 0
        popularity = (arrivals + 0.5) / (around @ by_ring + 0.5)
    return {"radius_km": np.array(radius_km), "by_ring": by_ring, "popularity": popularity}


def _backed_counts(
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
