"""TransProtect's ranking of locations, and its min-heap filter (section 4.4 of the paper).

A good false report is one where the vehicle could plausibly be, and that costs the service little.
So each node j gets the score

    h[j] + α / Δc[j],

where h[j] is the predicted probability that the vehicle is at j, Δc[j] is the utility loss of
reporting j from the true node (equation 13), and α says how much utility matters. The K nodes of
highest score are the *candidates*, among which the vehicle then draws its report.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike

from vtlib.algorithms.checks import index_array, nonnegative_array
from vtlib.compiled import kernel
from vtlib.errors import InputError, positive, whole

# The paper gives Δc no unit. Its authors' scripts sum the loss in metres over 100 destinations.
DELTA_PER_KM = 100 * 1000
LEAST_DELTA = 1e-9  # Another node can be exactly as far from every destination as the true one.
NOT_RANKED = -1


@register_jitable
def top_k(nodes: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
    """Keep the k nodes of highest score, with a min-heap (section 4.4, "Location filtering").

    The heap holds the best k so far, with the worst of them on top. A new node replaces that one
    if it scores higher.

    Parameters
    ----------
    nodes : (n,) int array
        The nodes to choose from.
    scores : (n,) float array
        Each one's h + α/Δc.
    k : int
        How many to keep. Of equal scores, the lower node wins.

    Returns
    -------
    (min(k, n),) int array
        The nodes, best first. It takes O(n log k) time.
    """
    if k < 1 or len(nodes) != len(scores):
        raise InputError("Give a k of at least 1, and one score for each node.")
    # Nodes are negated, so that the higher of two with equal scores is the worse entry.
    heap = [(scores[i], -np.int64(nodes[i])) for i in range(min(k, len(nodes)))]
    heapq.heapify(heap)
    for i in range(len(heap), len(nodes)):
        score, negated = scores[i], -np.int64(nodes[i])
        worst_score, worst_negated = heap[0]
        if score > worst_score or (score == worst_score and negated > worst_negated):
            heapq.heapreplace(heap, (score, negated))

    best = np.empty(len(heap), np.int32)
    for place in range(len(best) - 1, -1, -1):
        best[place] = -heapq.heappop(heap)[1]
    return best


def utility_loss(cost_km: ArrayLike, true: int) -> np.ndarray:
    """Find what reporting each node costs the service (equation 13).

    The service estimates the vehicle's travel cost to a destination from its report. The loss is
    the error of that estimate, averaged over the destinations.

    Parameters
    ----------
    cost_km : (nodes, destinations) float array
        The travel cost from each node to each destination. These are equally likely, so list a
        popular one several times.
    true : int
        Where the vehicle is.

    Returns
    -------
    (nodes,) float array
        The loss of each report, in km. It is 0 for the true node.
    """
    cost = _checked_cost(cost_km)
    (node,) = index_array([true], "true", len(cost)).tolist()
    return np.array([pair_loss(cost, node, report) for report in range(len(cost))])


def candidate_locations(
    h: ArrayLike, cost_km: ArrayLike, true: int, *, k: int, alpha: float
) -> np.ndarray:
    """Choose one slot's candidates: the k nodes of highest h + α/Δc (section 4.4).

    Parameters
    ----------
    h : (nodes,) float array
        The predicted probability that the vehicle is at each node, given its earlier slots.
    cost_km : (nodes, destinations) float array
        As for `utility_loss`. Δc is 100,000 times that loss: metres, summed over 100 destinations.
    true : int
        Where the vehicle is. Its Δc is 0, so it is always the first candidate.
    k : int
        How many candidates to keep.
    alpha : float
        The weight α of utility, above 0.

    Returns
    -------
    (min(k, nodes),) int array
        The candidates, best first.
    """
    cost = _checked_cost(cost_km)
    h = nonnegative_array(h, "h", (len(cost),))
    rank = ranking(cost, h, whole("k", k), positive("alpha", alpha))
    true_nodes = index_array([true], "true", len(cost))
    # The slot lists no node of its own, and takes all of h from the ranking's prior.
    empty_row = np.zeros(2, np.int64), np.empty(0, np.int32), np.empty(0)
    return candidates(rank, true_nodes, *empty_row, np.ones(1))[0]


def _checked_cost(cost_km: ArrayLike) -> np.ndarray:
    return nonnegative_array(cost_km, "cost_km", (None, None)).astype(np.float32)


@kernel(fastmath=True)
def pair_loss(cost: np.ndarray, true: int, reported: int) -> float:
    """Equation 13 for one pair of nodes, in the unit of `cost`, which is (nodes, destinations)."""
    total = np.float32(0)
    for destination in range(cost.shape[1]):
        total += abs(cost[true, destination] - cost[reported, destination])
    return total / cost.shape[1]


class Ranking(NamedTuple):
    """What the filter needs that is the same at every slot. Make one with `ranking`."""

    cost_km: np.ndarray  # (nodes, destinations)
    prior: np.ndarray  # (nodes,) How the model spreads what it does not give to listed nodes.
    cheapest: np.ndarray  # (nodes, a few) Each true node's reports of least loss, once needed.
    k: int
    alpha: float


def ranking(cost_km: np.ndarray, prior: np.ndarray, k: int, alpha: float) -> Ranking:
    """Prepare to choose k candidates at many slots."""
    n_nodes = len(prior)
    n_cheapest = min(2 * k + 8, n_nodes)  # Enough that `candidates` seldom has to rank more.
    cheapest = np.full((n_nodes, n_cheapest), NOT_RANKED, np.int32)
    return Ranking(cost_km, prior, cheapest, min(k, n_nodes), float(alpha))


@kernel()
def _utility(rank: Ranking, true: int, nodes: np.ndarray) -> np.ndarray:
    """α/Δc for each of `nodes`. It is infinite for the true node alone."""
    utility, cost_km = np.empty(len(nodes)), rank.cost_km
    for i, node in enumerate(nodes):
        delta = max(DELTA_PER_KM * pair_loss(cost_km, true, node), LEAST_DELTA)
        utility[i] = np.inf if node == true else rank.alpha / delta
    return utility


@kernel()
def _scores(
    rank: Ranking, true: int, nodes: np.ndarray, listed_h: np.ndarray, rest: float
) -> np.ndarray:
    """h + α/Δc for each of `nodes`."""
    scores, prior = _utility(rank, true, nodes), rank.prior
    for i, node in enumerate(nodes):
        scores[i] += listed_h[node] + rest * prior[node]
    return scores


@kernel()
def cheapest_reports(rank: Ranking, true: int) -> np.ndarray:
    """The few reports of least utility loss for a true node, in order. They are remembered."""
    cheapest = rank.cheapest[true]
    if cheapest[0] == NOT_RANKED:
        nodes = np.arange(len(rank.prior)).astype(np.int32)
        for place, node in enumerate(top_k(nodes, _utility(rank, true, nodes), len(cheapest))):
            cheapest[place] = node
    return cheapest


@kernel()
def candidates(
    rank: Ranking,
    true: np.ndarray,
    offsets: np.ndarray,
    node: np.ndarray,
    probability: np.ndarray,
    rest: np.ndarray,
) -> np.ndarray:
    """Choose the candidates of many slots, without scoring every node of a city at each.

    A slot's h is sparse: h[j] is j's `probability` in the slot's row, if it is listed there, plus
    `rest * prior[j]`. The listed nodes and the cheapest reports are ranked first. Any other node
    scores at most its prior's share plus the last cheap report's α/Δc. It is ranked only if that
    could make the top k, so the answer is that of ranking them all.

    Parameters
    ----------
    rank : Ranking
    true : (slots,) int32 array
        Where the vehicle is.
    offsets : (slots + 1,) int array
        Where each slot's row starts in `node` and `probability`.
    node : (entries,) int32 array
    probability : (entries,) float array
    rest : (slots,) float array
        The share of h that is spread by the prior.

    Returns
    -------
    (slots, k) int array
        Each slot's candidates, best first.
    """
    n_nodes, top_prior = len(rank.prior), rank.prior.max()
    listed_h, is_listed = np.zeros(n_nodes), np.zeros(n_nodes, np.bool_)
    best = np.empty((len(true), rank.k), np.int32)
    for slot, here in enumerate(true):
        listed = node[offsets[slot] : offsets[slot + 1]]
        for i, j in enumerate(listed):
            listed_h[j], is_listed[j] = probability[offsets[slot] + i], True

        cheap = cheapest_reports(rank, here)
        promising = np.concatenate((listed, cheap[~is_listed[cheap]]))
        chosen = top_k(promising, _scores(rank, here, promising, listed_h, rest[slot]), rank.k)
        to_beat = _scores(rank, here, chosen[-1:], listed_h, rest[slot])[0]
        most_utility = _utility(rank, here, cheap[-1:])[0]
        if rest[slot] * top_prior + most_utility >= to_beat:
            could_win = rest[slot] * rank.prior + most_utility >= to_beat
            could_win[chosen] = True
            nodes = np.flatnonzero(could_win).astype(np.int32)
            chosen = top_k(nodes, _scores(rank, here, nodes, listed_h, rest[slot]), rank.k)

        for place, j in enumerate(chosen):
            best[slot, place] = j
        for j in listed:
            listed_h[j], is_listed[j] = 0.0, False
    return best
