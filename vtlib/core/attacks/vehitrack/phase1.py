"""VehiTrack's Phase 1: Bayes over the nodes that the vehicle could have reached (section 3.2)."""

import itertools
from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.attacks.base import Attack, Guesses, Narrowing, batches, leading
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.speeds import hour_of, hourly_times_s
from vtlib.core.ragged import grown
from vtlib.core.roads.search import Workspace, dijkstra, reachable, workspace
from vtlib.core.traces.trips import Trips

THRESHOLDS = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2)
SLACKS = (1.5, 2.0, 3.0, 4.0)  # Vehicles beat their usual times, and snapping adds detours.
USUAL_REACH_KM = 2.5  # A report under Laplace noise of ε = 5 bears on no node further off.
FEW_NODES, LEAST_EFFORT = 1000, 1 / 16


class Survivors(NamedTuple):
    """The sets S_n as ragged rows, with each node's posterior over R_n."""

    offsets: np.ndarray
    node: np.ndarray
    posterior: np.ndarray
    estimate: np.ndarray  # One a slot, as is the next.
    restarted: np.ndarray


class Step(NamedTuple):
    """One slot of Phase 1."""

    range: np.ndarray  # The nodes that hold 99% of the report's likelihood.
    reachable: np.ndarray  # R_n; empty at the first slot, where anywhere is possible.
    surviving: np.ndarray  # S_n.
    estimate: int
    restarted: bool


class VehiTrack1(Attack):
    """Phase 1 as written: the static prior, cut to what the previous possible set can reach.

    The threshold `xi` and the `slack` on travel times are chosen on validation trips. When no
    reachable node explains a report, it restarts from plain Bayes. Wide noise makes every slot
    dearer, so it then tunes on fewer.
    """

    name = "vehitrack-1"

    def prepare(self, history: Trips, mechanism: Mechanism, rng: np.random.Generator) -> None:
        truth, reports = self._validation(mechanism)
        self._effort = self._affordable(reports[:3])
        n_true, n_reported = leading(truth, reports, self._effort)
        truth, reports = truth[:n_true], reports[:n_reported]
        likelihood, errors = self.likelihood(reports), {}
        for self.xi, self.slack in itertools.product(THRESHOLDS, SLACKS):
            estimate = self.survivors(reports, likelihood).estimate
            errors[self.xi, self.slack] = history.roads.distance_km(truth.node, estimate).mean()
        self.xi, self.slack = min(errors, key=errors.__getitem__)

    def _affordable(self, reports: Trips) -> float:
        """The share of the usual number of slots that costs as much as they would at ε = 5."""
        likelihood, tree = self.likelihood(reports), reports.roads.tree
        usual = tree.query_ball_point(reports.xy_km, USUAL_REACH_KM, return_length=True).sum()
        actual = np.diff(likelihood.offsets)[likelihood.row].sum()
        return float(
            np.clip(max(usual, FEW_NODES * reports.n_slots) / (actual + 1), LEAST_EFFORT, 1)
        )

    def survivors(self, reports: Trips, likelihood: Likelihood) -> Survivors:
        roads = reports.roads
        graph = roads.indptr, roads.head, hourly_times_s(self.history), workspace(roads)
        slots = reports.node, reports.step, hour_of(reports.time_s)
        settings = self.prior, self.slack * reports.interval_s, self.xi
        return Survivors(*_phase1(*graph, *slots, *likelihood[:4], *settings))

    def locate(self, reports: Trips) -> np.ndarray:
        return self.survivors(reports, self.likelihood(reports)).estimate

    def _guess(self, reports: Trips) -> Guesses:
        steps = [step for batch in batches(reports) for step in self.steps(batch)]
        restarts = {"restarts": sum(step.restarted for step in steps)}
        narrowed = [Narrowing(step.reachable, step.surviving) for step in steps]
        diagnostics = restarts | self.diagnostics_of(reports)
        if self._altered():  # A subclass may answer otherwise.
            return Guesses(self.estimate(reports), diagnostics, narrowed=narrowed)
        estimates = reports.with_nodes(np.array([step.estimate for step in steps], np.int32))
        return Guesses(estimates, diagnostics, narrowed=narrowed)

    def steps(self, reports: Trips) -> list[Step]:
        """Every set of every slot, to draw or to count."""
        likelihood = self.likelihood(reports)
        found, times_s = self.survivors(reports, likelihood), hourly_times_s(self.history)
        steps: list[Step] = []
        for slot, (step, hour) in enumerate(
            zip(reports.step, hour_of(reports.time_s), strict=True)
        ):
            nodes, value = likelihood.at(slot)
            order = np.argsort(-value)
            likely = nodes[order[np.cumsum(value[order]) - value[order] < 0.99 * value.sum()]]
            sources = steps[-1].surviving if step else nodes[:0]
            limit_s = self.slack * reports.interval_s
            reached = reachable(reports.roads, sources, limit_s, time_s=times_s[hour])[0]
            surviving = found.node[found.offsets[slot] : found.offsets[slot + 1]]
            answer = int(found.estimate[slot]), bool(found.restarted[slot])
            steps.append(Step(likely, reached, surviving, *answer))
        return steps


@kernel()
def _phase1(
    indptr: np.ndarray,
    head: np.ndarray,
    times_s: np.ndarray,
    work: Workspace,
    reported: np.ndarray,
    step: np.ndarray,
    hour: np.ndarray,
    row_offsets: np.ndarray,
    row_node: np.ndarray,
    row_value: np.ndarray,
    row: np.ndarray,
    prior: np.ndarray,
    limit_s: float,
    xi: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    offsets, kept, posterior = (
        np.zeros(len(row) + 1, np.int64),
        np.empty(64, np.int32),
        np.empty(64),
    )
    estimate, restarted = np.empty(len(row), np.int32), np.zeros(len(row), np.bool_)
    for n in range(len(row)):
        span = slice(row_offsets[row[n]], row_offsets[row[n] + 1])
        nodes, size = row_node[span], offsets[n]
        weight = prior[nodes] * row_value[span]
        reached = np.full(1, reported[n], np.int32)
        if step[n]:
            sources = kept[offsets[n - 1] : size]
            reached = dijkstra(indptr, head, times_s[hour[n]], sources, limit_s, -1, work)
        if not weight.any():  # The report says nothing.
            nodes, weight = reached, prior[reached]
        elif step[n]:
            within_reach = weight * (work.cost[nodes] < np.inf)
            restarted[n] = not within_reach.any()
            if not restarted[n]:
                weight = within_reach
        weight /= weight.sum()
        best = np.argmax(weight)
        kept, posterior = grown(kept, size + len(nodes)), grown(posterior, size + len(nodes))
        for i, node in enumerate(nodes):
            if weight[i] >= xi or i == best:
                kept[size], posterior[size] = node, weight[i]
                size += 1
        offsets[n + 1], estimate[n] = size, nodes[best]
    return offsets, kept[: offsets[-1]], posterior[: offsets[-1]], estimate, restarted
