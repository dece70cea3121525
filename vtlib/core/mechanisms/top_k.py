"""TransProtect's ranking by h + α/Δc, and its min-heap filter (section 4.4 of the paper)."""

import heapq
from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.models.service import pair_loss

# Δc is the loss in metres summed over 100 destinations, as in the authors' scripts.
DELTA_PER_KM = 100 * 1000


class Ranking(NamedTuple):
    cost_km: np.ndarray  # The service's.
    prior: np.ndarray
    cheapest: np.ndarray  # Each node's reports of least loss, in order; -1 until needed.
    k: int
    alpha: float


def ranking(cost_km: np.ndarray, prior: np.ndarray, k: int, alpha: float) -> Ranking:
    k = min(k, len(prior))
    cheapest = np.full((len(prior), min(2 * k + 8, len(prior))), -1, np.int32)
    return Ranking(cost_km, prior, cheapest, k, float(alpha))


@kernel()
def top_k(nodes: np.ndarray, scores: np.ndarray, k: int) -> tuple[np.ndarray, float]:
    """The k nodes of highest score, best first, and the last one's score. Lower nodes win ties."""
    heap = [(scores[0], -np.int64(nodes[0]))]
    for i in range(1, min(k, len(nodes))):
        heapq.heappush(heap, (scores[i], -np.int64(nodes[i])))
    for i in range(len(heap), len(nodes)):
        score, rank = scores[i], -np.int64(nodes[i])
        if score > heap[0][0] or (score == heap[0][0] and rank > heap[0][1]):
            heapq.heapreplace(heap, (score, rank))
    best, least = np.empty(len(heap), np.int32), heap[0][0]
    for i in range(len(best) - 1, -1, -1):
        best[i] = -heapq.heappop(heap)[1]
    return best, least


@kernel()
def _utility(rank: Ranking, true: int, nodes: np.ndarray) -> np.ndarray:
    """α/Δc. It is infinite for the true node alone, which is so always a candidate."""
    utility, cost_km = np.empty(len(nodes)), rank.cost_km
    for i, node in enumerate(nodes):
        delta = max(DELTA_PER_KM * pair_loss(cost_km, true, node), 1e-9)
        utility[i] = np.inf if node == true else rank.alpha / delta
    return utility


@kernel()
def cheapest_reports(rank: Ranking, true: int) -> np.ndarray:
    if rank.cheapest[true, 0] < 0:
        nodes = np.arange(len(rank.prior)).astype(np.int32)
        for i, node in enumerate(
            top_k(nodes, _utility(rank, true, nodes), rank.cheapest.shape[1])[0]
        ):
            rank.cheapest[true, i] = node
    return rank.cheapest[true]


@kernel()
def candidates(
    rank: Ranking,
    true: np.ndarray,
    offsets: np.ndarray,
    node: np.ndarray,
    probability: np.ndarray,
    rest: np.ndarray,
) -> np.ndarray:
    """Each slot's top K, best first, from the predictor's sparse rows and the prior's share `rest`.

    It ranks the predicted nodes and the cheapest ones. Any other scores at most the top prior's
    share plus the last cheap node's α/Δc; only if that could make the top K are all nodes ranked.
    """
    prior, top_prior = rank.prior, rank.prior.max()
    best, h = np.empty((len(true), rank.k), np.int32), np.zeros(len(prior))
    listed, everything = np.zeros(len(prior), np.bool_), np.arange(len(prior)).astype(np.int32)
    for n in range(len(true)):
        predicted, cheap = node[offsets[n] : offsets[n + 1]], cheapest_reports(rank, true[n])
        for i, v in enumerate(predicted):
            h[v], listed[v] = probability[offsets[n] + i], True
        pool = np.concatenate((predicted, cheap[~listed[cheap]]))
        bound = rest[n] * top_prior + _utility(rank, true[n], cheap[-1:])[0]
        for nodes in (pool, everything):
            scores = h[nodes] + rest[n] * prior[nodes] + _utility(rank, true[n], nodes)
            chosen, least = top_k(nodes, scores, rank.k)
            if least > bound:
                break
        for i, v in enumerate(chosen):
            best[n, i] = v
        for v in predicted:
            h[v], listed[v] = 0.0, False
    return best
