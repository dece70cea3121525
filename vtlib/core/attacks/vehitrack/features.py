"""Phase 1's posteriors, condensed into what VehiTrack's network reads.

A posterior over L nodes is too wide to learn from on a CPU. So each slot gives its centroids,
relative to a moving average of them, and a short list of nodes near the report to score.
"""

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.attacks.base import floored
from vtlib.core.attacks.vehitrack.phase1 import Survivors, VehiTrack1
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of
from vtlib.core.ragged import owners
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

CANDIDATES = 48
AVERAGE_WEIGHTS = np.array([1.0, 2.5, 3.5, 2.5, 1.0])


def node_features(history: Trips) -> np.ndarray:
    """What traffic does at each node: how much there is, which way it flows and how fast."""
    moves, xy_km = moves_of(history), history.roads.xy_km
    start = owners(moves.offsets)
    hop = (xy_km[moves.node] - xy_km[start]) @ [1, 1j]
    way = hop / np.maximum(abs(hop), 1e-9)
    columns = hop.real, hop.imag, (way**2).real, (way**2).imag, abs(hop), start == moves.node
    means = [np.bincount(start, moves.probability * column) for column in columns]
    prior = prior_of(history)
    # Nodes crowd at some junctions, and any one of them is then a better guess than its own share.
    distance_km, near = history.roads.tree.query(xy_km, min(8, len(prior)))
    around = (prior[near] * np.exp(-distance_km / 0.05)).sum(axis=1)
    table = np.stack([np.log(prior), np.log(around), *means], axis=1)
    table -= prior @ table
    return (table / (np.sqrt(prior @ table**2) + 1e-6)).astype(np.float32)


def slot_features(phase1: VehiTrack1, reports: Trips, likelihood: Likelihood) -> Arrays:
    """One row a slot of `reports`, which are whole trips. Positions are in km."""
    if (blank := np.diff(likelihood.offsets) == 0).any():
        likelihood = floored(likelihood, reports, blank)
    survivors, xy_km = phase1.survivors(reports, likelihood), reports.roads.xy_km
    rows = *likelihood[:4], phase1.prior, xy_km
    bayes, spread = _centroids(*rows)
    owner = owners(survivors.offsets)
    total = np.bincount(owner, survivors.posterior)
    first = [np.bincount(owner, survivors.posterior * x[survivors.node]) / total for x in xy_km.T]

    # Near a trip's ends the average takes the slots that there are.
    slots, half = np.arange(reports.n_slots)[:, None], len(AVERAGE_WEIGHTS) // 2
    low, high = reports.offsets[reports.owner, None], reports.offsets[reports.owner + 1, None] - 1
    wanted = slots + np.arange(-half, half + 1)
    window = np.clip(wanted, low, high)
    weight = AVERAGE_WEIGHTS * (window == wanted) / (spread[window] + 0.03)
    average = (bayes[window] * weight[..., None]).sum(1) / weight.sum(1, keepdims=True)
    candidate, fit, local = _shortlist(*rows, survivors, average, 0.3 * spread + 0.05)
    points = bayes, np.transpose(first), xy_km[reports.node], local
    around = average[window[:, half - 1]], average[window[:, half + 1]]
    flags = np.c_[survivors.restarted, slots == low, slots == high, np.log(spread + 0.03) + 1.5]
    return {
        "average_km": average.astype(np.float32),
        "relative_km": np.hstack([p - average for p in (*points, *around)]).astype(np.float32),
        "flags": flags.astype(np.float32),
        "candidate": candidate,
        "fit": fit.astype(np.float16),
    }


@kernel(fastmath=True)
def _centroids(
    offsets: np.ndarray,
    node: np.ndarray,
    value: np.ndarray,
    row: np.ndarray,
    prior: np.ndarray,
    xy: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of plain Bayes's posterior, and its root mean square distance from there."""
    mean, spread = np.zeros((len(offsets) - 1, 2)), np.zeros(len(offsets) - 1)
    for r in range(len(mean)):
        total, x, y, square = 1e-300, 0.0, 0.0, 0.0
        for i in range(offsets[r], offsets[r + 1]):
            w, nx, ny = prior[node[i]] * value[i], xy[node[i], 0], xy[node[i], 1]
            total, x, y, square = total + w, x + w * nx, y + w * ny, square + w * (nx**2 + ny**2)
        mean[r, 0], mean[r, 1] = x / total, y / total
        spread[r] = np.sqrt(max(square / total - mean[r, 0] ** 2 - mean[r, 1] ** 2, 0.0))
    return mean[row], spread[row]


@kernel()
def _shortlist(
    offsets: np.ndarray,
    node: np.ndarray,
    value: np.ndarray,
    row: np.ndarray,
    prior: np.ndarray,
    xy: np.ndarray,
    survivors: Survivors,
    average: np.ndarray,
    scale_km: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The likeliest nodes given the report and the moving average, whatever Phase 1 thinks.

    Returns them (-1 pads); for each its log likelihood, Phase 1 posterior and share of the list;
    and the list's centroid.
    """
    candidate = np.full((len(row), CANDIDATES), -1, np.int32)
    fit, centroid = np.zeros((len(row), CANDIDATES, 3), np.float32), np.zeros((len(row), 2))
    posterior, score = np.zeros(len(prior)), np.empty(len(prior))
    for n in range(len(row)):
        nodes = node[offsets[row[n]] : offsets[row[n] + 1]]
        values = value[offsets[row[n]] : offsets[row[n] + 1]]
        for i, v in enumerate(nodes):
            off = ((xy[v, 0] - average[n, 0]) ** 2 + (xy[v, 1] - average[n, 1]) ** 2) / scale_km[
                n
            ] ** 2
            score[i] = prior[v] * values[i] / (1 + off / 6) ** 4 + 1e-300
        weight, count, peak = score[: len(nodes)], min(len(nodes), CANDIDATES), values.max()
        likely = np.flatnonzero(weight >= 1e-4 * weight.max())
        if len(likely) < count:
            likely = np.arange(len(nodes))
        best = likely[np.argpartition(-weight[likely], count - 1)[:count]]
        total = weight[best].sum()
        for i in range(survivors.offsets[n], survivors.offsets[n + 1]):
            posterior[survivors.node[i]] = survivors.posterior[i]
        for k, i in enumerate(best):
            v, share = nodes[i], weight[i] / total
            candidate[n, k] = v
            fit[n, k, 0] = np.log(values[i] / (peak + 1e-30) + 1e-6)
            fit[n, k, 1], fit[n, k, 2] = posterior[v], share
            centroid[n, 0] += share * xy[v, 0]
            centroid[n, 1] += share * xy[v, 1]
        for i in range(survivors.offsets[n], survivors.offsets[n + 1]):
            posterior[survivors.node[i]] = 0.0
    return candidate, fit, centroid
