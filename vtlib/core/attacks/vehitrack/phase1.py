"""VehiTrack's Phase 1 as an attack: the Bayesian filter, with its settings tuned (section 3.2)."""

import itertools
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.bayesian_inference import Observations, PossibleSets, bayesian_filter, predict
from vtlib.algorithms.bilstm.features import slot_features
from vtlib.core.attacks.base import Attack, Guesses, Narrowing, batches, leading
from vtlib.core.attacks.floor import floored
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.speeds import hour_of, hourly_times_s
from vtlib.core.roads.search import graph_of
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

THRESHOLDS = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2)
SLACKS = (1.5, 2.0, 3.0, 4.0)  # Vehicles beat their usual times, and snapping adds detours.
RANGE_SHARE = 0.99  # Of a report's likelihood, which its obfuscation range holds.
USUAL_REACH_KM = 2.5  # A report under Laplace noise of ε = 5 bears on no node further off.
FEW_NODES = 1000  # A report that bears on no more is cheap.
LEAST_EFFORT = 1 / 16


class Step(NamedTuple):
    """One slot of Phase 1."""

    range: np.ndarray  # The nodes that hold 99% of the report's likelihood.
    reachable: np.ndarray  # R_n; empty at the first slot, where anywhere is possible.
    surviving: np.ndarray  # S_n.
    estimate: int
    restarted: bool


class VehiTrack1(Attack):
    """VehiTrack's Phase 1: Bayes over the nodes that the vehicle can have reached.

    It runs `vt.algorithms.bayesian_filter` with the prior and hourly travel times of history.

    Attributes
    ----------
    xi : float
        The threshold ξ on the posterior, chosen on validation trips.
    slack : float
        How many slots' worth of driving counts as reachable in one, chosen with `xi`.
    """

    name = "vehitrack-1"

    def prepare(self, history: Trips, mechanism: Mechanism, rng: np.random.Generator) -> None:
        truth, reports = self._validation(mechanism)
        self._effort = self._affordable_share(reports[:3])
        n_true, n_reported = leading(truth, reports, self._effort)
        truth, reports = truth[:n_true], reports[:n_reported]
        likelihood = self.likelihood(reports)

        def error_km(settings: tuple[float, float]) -> float:
            estimate = self._filter(reports, likelihood, *settings).estimate
            return history.roads.distance_km(truth.node, estimate).mean()

        self.xi, self.slack = min(itertools.product(THRESHOLDS, SLACKS), key=error_km)

    def _affordable_share(self, reports: Trips) -> float:
        """The share of the usual number of slots that costs as much as they would at ε = 5.

        Wide noise makes every slot dearer, so tuning and training then use fewer.
        """
        likelihood, tree = self.likelihood(reports), reports.roads.tree
        usual = tree.query_ball_point(reports.xy_km, USUAL_REACH_KM, return_length=True).sum()
        affordable = max(usual, FEW_NODES * reports.n_slots)
        actual = np.diff(likelihood.offsets)[likelihood.row].sum()
        return float(np.clip(affordable / (actual + 1), LEAST_EFFORT, 1))

    def _filter(
        self, reports: Trips, likelihood: Likelihood, xi: float, slack: float
    ) -> PossibleSets:
        return bayesian_filter(
            graph_of(reports.roads, hourly_times_s(self.history)),
            self.prior,
            _observations(reports, likelihood),
            limit_s=slack * reports.interval_s,
            xi=xi,
            period=hour_of(reports.time_s),
        )

    def locate(self, reports: Trips) -> np.ndarray:
        return self._filter(reports, self.likelihood(reports), self.xi, self.slack).estimate

    def _features(self, reports: Trips, likelihood: Likelihood) -> Arrays:
        """What Phase 2 reads of each slot."""
        is_empty = np.diff(likelihood.offsets) == 0
        if is_empty.any():  # The network needs nodes to score, so it gets those near the report.
            likelihood = floored(likelihood, reports, is_empty)
        sets = self._filter(reports, likelihood, self.xi, self.slack)
        observations = _observations(reports, likelihood)
        return slot_features(reports.roads.xy_km, self.prior, observations, sets)

    def _guess(self, reports: Trips) -> Guesses:
        steps = [step for batch in batches(reports) for step in self.steps(batch)]
        restarts = {"restarts": sum(step.restarted for step in steps)}
        narrowed = [Narrowing(step.reachable, step.surviving) for step in steps]
        diagnostics = restarts | self.diagnostics_of(reports)
        if not self._as_built():  # A subclass may answer otherwise.
            return Guesses(self.estimate(reports), diagnostics, narrowed=narrowed)
        estimates = reports.with_nodes(np.array([step.estimate for step in steps], np.int32))
        return Guesses(estimates, diagnostics, narrowed=narrowed)

    def steps(self, reports: Trips) -> list[Step]:
        """Give every set of every slot, to draw or to count.

        Parameters
        ----------
        reports : Trips
            What the mechanism sent.

        Returns
        -------
        list of Step
            One for each slot, with its `range`, `reachable` and `surviving` nodes, its `estimate`,
            and whether it `restarted`.
        """
        likelihood = self.likelihood(reports)
        sets = self._filter(reports, likelihood, self.xi, self.slack)
        graph = graph_of(reports.roads, hourly_times_s(self.history))
        limit_s, hours = self.slack * reports.interval_s, hour_of(reports.time_s)
        steps: list[Step] = []
        for slot, is_first in enumerate(reports.step == 0):
            before = np.empty(0, np.int32) if is_first else steps[-1].surviving
            steps.append(
                Step(
                    range=_obfuscation_range(*likelihood.at(slot)),
                    reachable=predict(graph, before, limit_s, hours[slot]),
                    surviving=sets.at(slot)[0],
                    estimate=int(sets.estimate[slot]),
                    restarted=bool(sets.restarted[slot]),
                )
            )
        return steps


def _observations(reports: Trips, likelihood: Likelihood) -> Observations:
    return Observations(
        n_nodes=reports.roads.n_nodes,
        trip_offsets=reports.offsets,
        reported=reports.node,
        row=likelihood.row,
        row_offsets=likelihood.offsets,
        node=likelihood.node,
        likelihood=likelihood.value,
    )


def _obfuscation_range(nodes: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
    """The fewest nodes that hold `RANGE_SHARE` of a report's likelihood, likeliest first."""
    order = np.argsort(-likelihood)
    held_before = np.cumsum(likelihood[order]) - likelihood[order]
    return nodes[order[held_before < RANGE_SHARE * likelihood.sum()]]
