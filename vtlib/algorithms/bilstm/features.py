"""Phase 1's posteriors, condensed into what the BiLSTM reads (section 3.3).

The paper feeds the network each slot's posterior over all nodes. That is too wide to learn from on
a CPU. So a slot is described by a few points, such as the posterior's centroid, and by a
*shortlist* of nodes near the report for the network to score. Points are relative to a moving
average of the centroids, so that what is learned in one street holds in the next.
"""

import numpy as np
from numpy.typing import ArrayLike

from vtlib.algorithms.bayesian_inference import Observations, PossibleSets, likelihood_at
from vtlib.algorithms.checks import nonnegative_array
from vtlib.algorithms.ragged import owners, span, unsigned
from vtlib.compiled import kernel
from vtlib.errors import InputError

SHORTLIST = 48
N_POINTS, N_FLAGS = 6, 4
NO_NODE = -1
LOG_LIKELIHOOD, POSTERIOR, SHARE = range(3)  # The last axis of "evidence".

AVERAGE_WEIGHTS = np.array([1.0, 2.5, 3.5, 2.5, 1.0])  # Over the slots from n - 2 to n + 2.
LEAST_SPREAD_KM = 0.03  # Added to a posterior's spread, which is 0 if it has one node.
USUAL_LOG_SPREAD = -1.5  # Taken off, so that the feature is near 0.
# The truth is expected this near the moving average: a share of the spread, plus a little.
NEAR_SHARE, NEAR_KM = 0.3, 0.05
NEGLIGIBLE_SHARE = 1e-4  # Of the likeliest node's weight. Lighter nodes need not be sorted.
TINY = 1e-300  # Keeps a sum of weights above 0.


def slot_features(
    xy_km: ArrayLike, prior: ArrayLike, observations: Observations, sets: PossibleSets
) -> dict[str, np.ndarray]:
    """Describe each slot for the `BiLSTM`.

    Parameters
    ----------
    xy_km : (nodes, 2) float array
        Each node's position east and north, in km.
    prior : (nodes,) float array
        How often vehicles are at each node.
    observations : Observations
        The reports. Some node must be able to send each.
    sets : PossibleSets
        What `bayesian_filter` made of them.

    Returns
    -------
    dict of arrays, each with one row a slot
        average_km : (slots, 2)
            The moving average of the centroids of plain Bayes, which uses one report alone.
        relative_km : (slots, 12)
            Six points, less that average: the centroids of plain Bayes and of Phase 1, the report,
            the shortlist's centroid, and the averages of the slots before and after.
        flags : (slots, 4)
            Whether Phase 1 restarted, whether the slot is its trip's first, whether it is the
            last, and the log of plain Bayes's spread.
        shortlist : (slots, 48)
            The nodes to score, padded with -1.
        evidence : (slots, 48, 3)
            Each one's log likelihood, its Phase 1 posterior, and its share of the shortlist.
    """
    n_nodes, n_slots = observations.n_nodes, len(observations.reported)
    xy_km, prior = np.asarray(xy_km, float), nonnegative_array(prior, "prior", (n_nodes,))
    if xy_km.shape != (n_nodes, 2):
        raise InputError(f"xy_km has shape {xy_km.shape}. Give an array of ({n_nodes}, 2).")
    if len(sets.estimate) != n_slots or sets.node.max(initial=0) >= n_nodes:
        raise InputError("Give the sets that bayesian_filter found for these observations.")
    if not np.diff(observations.row_offsets)[observations.row].all():
        raise InputError("No node can have sent one of the reports. Give each some likelihood.")

    slot, trip = np.arange(n_slots), owners(observations.trip_offsets)
    first = observations.trip_offsets[trip]
    last = observations.trip_offsets[trip + 1] - 1
    bayes_km, spread_km = _bayes_centroids(observations, prior, xy_km)
    average_km = _moving_average(bayes_km, spread_km, first, last)
    near_km = NEAR_SHARE * spread_km + NEAR_KM
    shortlist, evidence, shortlist_km = _shortlists(
        observations, sets, prior, xy_km, average_km, near_km
    )
    points_km = (
        bayes_km,
        _phase1_centroids(sets, xy_km),
        xy_km[observations.reported],
        shortlist_km,
        average_km[np.maximum(slot - 1, first)],
        average_km[np.minimum(slot + 1, last)],
    )
    log_spread = np.log(spread_km + LEAST_SPREAD_KM) - USUAL_LOG_SPREAD
    flags = np.column_stack([sets.restarted, slot == first, slot == last, log_spread])
    return {
        "average_km": average_km.astype(np.float32),
        "relative_km": np.hstack([km - average_km for km in points_km]).astype(np.float32),
        "flags": flags.astype(np.float32),
        "shortlist": shortlist,
        "evidence": evidence.astype(np.float16),
    }


def _phase1_centroids(sets: PossibleSets, xy_km: np.ndarray) -> np.ndarray:
    """The mean position of each possible set, weighted by its posteriors."""
    slot = owners(sets.offsets)
    total = np.bincount(slot, sets.posterior)
    sums = [np.bincount(slot, sets.posterior * axis[sets.node]) for axis in xy_km.T]
    return np.column_stack(sums) / total[:, None]


def _moving_average(
    centroid_km: np.ndarray, spread_km: np.ndarray, first: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """Average each slot with its neighbours from `first` to `last`. Sharp slots count for more."""
    half = len(AVERAGE_WEIGHTS) // 2
    wanted = np.arange(len(centroid_km))[:, None] + np.arange(-half, half + 1)
    window = np.clip(wanted, first[:, None], last[:, None])
    weight = AVERAGE_WEIGHTS * (window == wanted) / (spread_km[window] + LEAST_SPREAD_KM)
    return (centroid_km[window] * weight[..., None]).sum(1) / weight.sum(1, keepdims=True)


@kernel(fastmath=True)
def _bayes_centroids(
    observations: Observations, prior: np.ndarray, xy_km: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of plain Bayes's posterior, and its root mean square distance from there."""
    offsets, node, likelihood = observations.row_offsets, observations.node, observations.likelihood
    n_rows = len(offsets) - 1
    mean, spread = np.zeros((n_rows, 2)), np.zeros(n_rows)
    for row in range(n_rows):
        total, sum_x, sum_y, sum_square = TINY, 0.0, 0.0, 0.0
        for i in span(offsets, row):
            here = unsigned(node[i])
            weight = prior[here] * likelihood[i]
            x, y = xy_km[here, 0], xy_km[here, 1]
            total += weight
            sum_x += weight * x
            sum_y += weight * y
            sum_square += weight * (x**2 + y**2)
        mean[row, 0], mean[row, 1] = sum_x / total, sum_y / total
        variance = sum_square / total - mean[row, 0] ** 2 - mean[row, 1] ** 2
        spread[row] = np.sqrt(max(variance, 0.0))
    return mean[observations.row], spread[observations.row]


@kernel(error_model="numpy", fastmath=True)
def _shortlists(
    observations: Observations,
    sets: PossibleSets,
    prior: np.ndarray,
    xy_km: np.ndarray,
    average_km: np.ndarray,
    near_km: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each slot's likeliest nodes given the report and the average, their evidence and centroid.

    Nodes that Phase 1 ruled out are listed too, because it loses the true node now and then.
    """
    n_slots = len(observations.reported)
    shortlist = np.full((n_slots, SHORTLIST), NO_NODE, np.int32)
    evidence = np.zeros((n_slots, SHORTLIST, 3), np.float32)
    centroid_km = np.zeros((n_slots, 2))
    posterior, weights = np.zeros(len(prior)), np.empty(len(prior))
    for slot in range(n_slots):
        nodes, likelihood = likelihood_at(observations, slot)
        weight = weights[: len(nodes)]
        x, y, near_km2 = average_km[slot, 0], average_km[slot, 1], near_km[slot] ** 2
        for i in range(len(nodes)):
            here = unsigned(nodes[i])
            squared = ((xy_km[here, 0] - x) ** 2 + (xy_km[here, 1] - y) ** 2) / near_km2
            # Student's t in the plane, with 6 degrees of freedom: the average can be far off.
            weight[i] = prior[here] * likelihood[i] / (1 + squared / 6) ** 4 + TINY
        best = _heaviest(weight, min(len(nodes), SHORTLIST))
        total, peak = weight[best].sum(), likelihood.max()

        for entry in range(sets.offsets[slot], sets.offsets[slot + 1]):
            posterior[sets.node[entry]] = sets.posterior[entry]
        for place, i in enumerate(best):
            node, share = nodes[i], weight[i] / total
            shortlist[slot, place] = node
            evidence[slot, place, LOG_LIKELIHOOD] = np.log(likelihood[i] / (peak + 1e-30) + 1e-6)
            evidence[slot, place, POSTERIOR] = posterior[node]
            evidence[slot, place, SHARE] = share
            centroid_km[slot, 0] += share * xy_km[node, 0]
            centroid_km[slot, 1] += share * xy_km[node, 1]
        for entry in range(sets.offsets[slot], sets.offsets[slot + 1]):
            posterior[sets.node[entry]] = 0.0
    return shortlist, evidence, centroid_km


@kernel()
def _heaviest(weight: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` largest weights, in no particular order."""
    heavy = np.flatnonzero(weight >= NEGLIGIBLE_SHARE * weight.max())
    if len(heavy) < count:
        heavy = np.arange(len(weight))
    return heavy[np.argpartition(-weight[heavy], count - 1)[:count]]
