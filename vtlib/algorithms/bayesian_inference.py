"""The Bayesian filter, which is the first of the two phases of the VehiTrack attack.

It is section 3.2 of the paper (Yadav et al., SIGSPATIAL 2024, doi:10.1145/3678717.3691211).

A vehicle drives on a graph of roads, whose *nodes* are locations. Time passes in equal *slots*.
In slot n the vehicle is at a node x, but sends a random node y_n, its *report*. The attacker knows
the *obfuscation matrix*, whose entry z[x, y] is the *likelihood* of reporting y from x, and the
*prior* p(x), which is how often vehicles in general are at x.

One report says little. But a vehicle cannot drive far in one slot, so most of the nodes that fit
the report do not fit the reports before it. The filter carries a *possible set* S of nodes from
slot to slot:

    predict        R_n = the nodes reachable from S_{n-1} within one slot          (section 3.2.1)

    update         p(x | y_n) = p(x) z[x, y_n] / Σ p(x') z[x', y_n],
                   for x and x' in R_n                                             (equation 5)

    possible_set   S_n = the nodes of R_n with p(x | y_n) >= ξ                     (equation 6)

The slot's estimate is the node of highest posterior. A textbook filter would carry the posterior
forward as the next prior. This one, as the paper defines it, carries only the set: every slot uses
the same p(x).

The paper leaves four cases open.

- A trip's first slot has no S_{n-1}, so the vehicle may be anywhere.
- If no node of R_n can have sent the report, the vehicle was lost. The filter *restarts*: it treats
  the slot as a first one, and says so in its result.
- If no node at all can have sent the report, it is ignored, and the prior alone ranks R_n. At a
  first slot the estimate is then the report itself.
- The likeliest node is in S_n even if it is below ξ, so the set is never empty.

The three steps are plain functions. `register_jitable` lets the compiled loop at the end of this
file call them too. That loop's `@kernel` is Numba's `njit`.

Examples
--------
Three nodes in a row, 10 s apart. Node 2 is out of reach when it is reported.

>>> from vtlib.algorithms.reachable_sets import mobility_graph
>>> graph = mobility_graph(tail=[0, 1, 1, 2], head=[1, 0, 2, 1], time_s=[10, 10, 10, 10])
>>> z = [[0.8, 0.1, 0.1], [0.1, 0.6, 0.3], [0.1, 0.1, 0.8]]
>>> bayesian_filter(graph, [1, 1, 1], observe(z, [[0, 2]]), limit_s=10, xi=0.2).estimate.tolist()
[0, 1]
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike
from scipy import sparse

from vtlib.algorithms.checks import flattened, index_array, nonnegative_array
from vtlib.algorithms.ragged import grown
from vtlib.algorithms.reachable_sets import NO_GOAL, Graph, dijkstra
from vtlib.compiled import kernel
from vtlib.errors import InputError

ROUNDING = 1e-4  # How far above 1 a row of probabilities may sum.


@register_jitable
def predict(graph: Graph, possible: ArrayLike, limit_s: float, period: int = 0) -> np.ndarray:
    """Find R_n, where the vehicle can be one slot later (section 3.2.1).

    Parameters
    ----------
    graph : Graph
        The roads and their travel times, from `reachable_sets.mobility_graph`.
    possible : (m,) int array
        S_{n-1}, the nodes where it may have been in the last slot.
    limit_s : float
        How long it has driven since, in seconds.
    period : int
        Which set of travel times applies, if the graph has one for each hour of the day or so.

    Returns
    -------
    (n,) int array
        The nodes within `limit_s` of any possible node. They include the possible nodes
        themselves, because the vehicle may have stood still.
    """
    sources = np.asarray(possible, np.int32).ravel()
    time_s = graph.time_s[period]
    found = dijkstra(graph.indptr, graph.head, time_s, sources, float(limit_s), NO_GOAL, graph.work)
    return found.copy()


@register_jitable
def update(prior: ArrayLike, likelihood: ArrayLike) -> np.ndarray:
    """Weigh the nodes of R_n by how well they explain the report (equation 5).

    Parameters
    ----------
    prior : (n,) float array
        p(x) for each node x of R_n. It need not sum to 1.
    likelihood : (n,) float array
        z[x, y_n] for the same nodes.

    Returns
    -------
    (n,) float array
        The posterior p(x | y_n), which sums to 1.
    """
    joint = np.asarray(prior) * np.asarray(likelihood)
    evidence = joint.sum()
    if not evidence > 0:
        raise InputError("None of these nodes can have sent the report. Start again from all.")
    return joint / evidence


@register_jitable
def possible_set(posterior: ArrayLike, xi: float) -> np.ndarray:
    """Choose S_n, the nodes that the next slot starts from (equation 6).

    Parameters
    ----------
    posterior : (n,) float array
        What `update` gave for the nodes of R_n.
    xi : float
        The threshold ξ. A higher one rules out more nodes, and more often the true one.

    Returns
    -------
    (n,) bool array
        Whether each node is in S_n. The likeliest always is.
    """
    probability = np.asarray(posterior)
    is_possible = probability >= xi
    is_possible[np.argmax(probability)] = True
    return is_possible


class Observations(NamedTuple):
    """The reports of some trips, laid end to end, with their likelihoods. See `observe`.

    A city has too many nodes for a full matrix z. So a report y's likelihood, which is the column
    z[:, y], is stored as a *row* of a sparse table that lists only the nodes that can have sent
    it. Slots with the same report may share a row.

    Attributes
    ----------
    n_nodes : int
        How many nodes the roads have.
    trip_offsets : (trips + 1,) int array
        Trip t has the slots from `trip_offsets[t]` to `trip_offsets[t + 1] - 1`.
    reported : (slots,) int32 array
        Each slot's report y_n.
    row : (slots,) int array
        Each slot's row.
    row_offsets : (rows + 1,) int array
        Row r has the entries from `row_offsets[r]` to `row_offsets[r + 1] - 1`.
    node : (entries,) int32 array
        Each entry's node x.
    likelihood : (entries,) float array
        Each entry's z[x, y_n].
    """

    n_nodes: int
    trip_offsets: np.ndarray
    reported: np.ndarray
    row: np.ndarray
    row_offsets: np.ndarray
    node: np.ndarray
    likelihood: np.ndarray


def observe(matrix: Any, reports: Sequence[ArrayLike]) -> Observations:
    """Look up each report's likelihood in an obfuscation matrix.

    Parameters
    ----------
    matrix : (nodes, nodes) float array, dense or sparse
        z[x, y], the probability of reporting y from x.
    reports : list of (slots,) int arrays
        Each trip's reported nodes. For a single trip, give a list of one.

    Returns
    -------
    Observations
    """
    if not sparse.issparse(matrix):
        matrix = nonnegative_array(matrix, "matrix", (None, None))
    columns = sparse.csc_array(matrix, dtype=float, copy=True)
    columns.sum_duplicates()
    columns.eliminate_zeros()
    n_nodes = columns.shape[0]
    if columns.shape[1] != n_nodes or not ((columns.data >= 0) & (columns.data < np.inf)).all():
        raise InputError("matrix must hold probabilities, with a row and a column for each node.")
    if (columns.sum(axis=1) > 1 + ROUNDING).any():
        raise InputError("A row of matrix sums to over 1. Row x must hold P(report y | at x).")
    trip_offsets, reported = flattened(reports, n_nodes)
    return Observations(
        n_nodes,
        trip_offsets,
        reported,
        row=reported,
        row_offsets=columns.indptr.astype(np.int64),
        node=columns.indices.astype(np.int32),
        likelihood=columns.data,
    )


@kernel(inline="always")
def likelihood_at(observations: Observations, slot: int) -> tuple[np.ndarray, np.ndarray]:
    """One slot's row: the nodes x, and z[x, y_n] for each."""
    row = observations.row[slot]
    first, end = observations.row_offsets[row], observations.row_offsets[row + 1]
    return observations.node[first:end], observations.likelihood[first:end]


class PossibleSets(NamedTuple):
    """What the filter found at each slot. `at(n)` gives S_n.

    Attributes
    ----------
    offsets : (slots + 1,) int array
        S_n has the entries from `offsets[n]` to `offsets[n + 1] - 1`.
    node : (entries,) int array
        Each entry's node.
    posterior : (entries,) float array
        Its p(x | y_n). Those of a slot sum to 1, less what the threshold cut off.
    estimate : (slots,) int array
        The node of highest posterior.
    restarted : (slots,) bool array
        Whether no reachable node could have sent the report.
    """

    offsets: np.ndarray
    node: np.ndarray
    posterior: np.ndarray
    estimate: np.ndarray
    restarted: np.ndarray

    def at(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of one slot's possible set, and their posteriors."""
        entries = slice(self.offsets[:-1][slot], self.offsets[1:][slot])
        return self.node[entries], self.posterior[entries]


def bayesian_filter(
    graph: Graph,
    prior: ArrayLike,
    observations: Observations,
    *,
    limit_s: float,
    xi: float,
    period: ArrayLike | None = None,
) -> PossibleSets:
    """Track trips from their reports: predict, update and threshold, slot after slot.

    Parameters
    ----------
    graph : Graph
        The roads and their travel times, from `reachable_sets.mobility_graph`.
    prior : (nodes,) float array
        p(x), above 0 everywhere. It need not sum to 1.
    observations : Observations
        The reports and their likelihoods, from `observe`.
    limit_s : float
        How long a vehicle drives between two slots, in seconds. Add some slack if vehicles can
        beat the graph's travel times.
    xi : float
        The threshold ξ, from 0 to 1. Keep it well below the posterior of a typical node.
    period : (slots,) int array, optional
        Which set of travel times applies on the way to each slot, if the graph has one for each
        hour of the day or so. By default the first.

    Returns
    -------
    PossibleSets
        Each slot's possible set, posteriors and estimate.
    """
    n_slots = len(observations.reported)
    prior = nonnegative_array(prior, "prior", (graph.n_nodes,))
    period = np.zeros(n_slots, int) if period is None else period
    period = index_array(period, "period", len(graph.time_s))
    if not prior.all():
        raise InputError("prior must be above 0 at every node. Add a small count to each.")
    if observations.n_nodes != graph.n_nodes:
        raise InputError(f"The matrix must have a row for each of the {graph.n_nodes} nodes.")
    if len(period) != n_slots:
        raise InputError(f"Give one period for each of the {n_slots} slots.")
    if not (0 <= xi <= 1 and limit_s >= 0):
        raise InputError("Give an xi from 0 to 1, and a limit_s of 0 or more.")
    return PossibleSets(*_filter(graph, prior, observations, float(limit_s), float(xi), period))


@kernel()
def _filter(
    graph: Graph,
    prior: np.ndarray,
    observations: Observations,
    limit_s: float,
    xi: float,
    period: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The loop of `bayesian_filter`. It returns the fields of `PossibleSets`."""
    n_slots, trip_offsets = len(observations.reported), observations.trip_offsets
    offsets = np.zeros(n_slots + 1, np.int64)
    all_nodes, all_posteriors = np.empty(n_slots, np.int32), np.empty(n_slots)
    estimate, restarted = np.empty(n_slots, np.int32), np.zeros(n_slots, np.bool_)
    marks = np.zeros(len(prior), np.bool_)

    for trip in range(len(trip_offsets) - 1):
        possible = np.empty(0, np.int32)
        for slot in range(trip_offsets[trip], trip_offsets[trip + 1]):
            nodes, likelihood = likelihood_at(observations, slot)
            is_first = slot == trip_offsets[trip]

            # Predict: keep the nodes within reach. At a first slot or a restart, keep them all.
            reachable = predict(graph, possible, limit_s, period[slot])
            if not likelihood.any():  # The report says nothing, so all nodes explain it alike.
                nodes = np.full(1, observations.reported[slot], np.int32) if is_first else reachable
                likelihood = np.ones(len(nodes), likelihood.dtype)
            elif not is_first:
                kept = _reachable_senders(nodes, likelihood, reachable, marks)
                restarted[slot] = len(kept) == 0
                if not restarted[slot]:
                    nodes, likelihood = nodes[kept], likelihood[kept]

            # Update by Bayes's formula, then apply the threshold.
            posterior = update(prior[nodes], likelihood)
            is_possible = possible_set(posterior, xi)
            possible = nodes[is_possible]

            estimate[slot] = nodes[np.argmax(posterior)]
            offsets[slot + 1] = offsets[slot] + len(possible)
            all_nodes = _written(all_nodes, offsets[slot], possible)
            all_posteriors = _written(all_posteriors, offsets[slot], posterior[is_possible])
    return offsets, all_nodes[: offsets[-1]], all_posteriors[: offsets[-1]], estimate, restarted


@kernel()
def _reachable_senders(
    nodes: np.ndarray, likelihood: np.ndarray, reachable: np.ndarray, marks: np.ndarray
) -> np.ndarray:
    """Where a row lists a reachable node of likelihood above 0. `marks` is left all false."""
    for node in reachable:
        marks[node] = True
    positions, count = np.empty(len(nodes), np.int64), 0
    for position in range(len(nodes)):
        if marks[nodes[position]] and likelihood[position] > 0:
            positions[count] = position
            count += 1
    for node in reachable:
        marks[node] = False
    return positions[:count]


@kernel()
def _written(buffer: np.ndarray, start: int, values: np.ndarray) -> np.ndarray:
    """`buffer` with `values` from `start` on, made longer if they do not fit."""
    buffer = grown(buffer, start + len(values))
    for i in range(len(values)):
        buffer[start + i] = values[i]
    return buffer
