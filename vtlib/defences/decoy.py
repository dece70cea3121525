"""Reports that drive a plausible trip of their own, and keep their guarantee."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from vtlib.algorithms.ragged import grown
from vtlib.compiled import kernel
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.laplace import Laplace
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.models.mobility import MarkovChain, chain_of, fresh_state, predict
from vtlib.core.models.prior import prior_of
from vtlib.core.roads.geo import EARTH_RADIUS_KM
from vtlib.core.roads.nearby import within
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, positive

NEGLIGIBLE = 1e-5  # An attacker's row leaves out nodes this much less likely than the report's own.
REACH = 14  # It looks for them as far as the kernel, over the prior's share, is exp(-REACH).
CUT = 0.03  # The prediction leaves out moves this much less likely than the likeliest.


class _Model(NamedTuple):
    """All that the kernels need of a fitted `Decoy`."""

    chain: MarkovChain
    points: np.ndarray  # In space, times ε/2. Chords are never longer than haversine distances.
    prior: np.ndarray
    prior_total: np.ndarray  # The prior summed under each node's kernel; NaN until needed.
    mix: float


class Decoy(Mechanism):
    """Report y with probability in proportion to b(y)·exp(-ε·d(x, y) / 2).

    b is the mobility model's prediction from the earlier reports, with a share `mix` of the prior.
    The attacker knows b already, so each report is ε-geo-indistinguishable given the earlier ones.
    Sampling and normalising run over all nodes; only floating-point rounding limits that.

    Parameters
    ----------
    eps_per_km : float
        The privacy budget ε.
    mix : float
        The prior's share of b, which lets the reports catch up with a vehicle that has left them.
    """

    name = "decoy"
    _traits = Traits(learns=("prior", "mobility"), composes=True)

    def __init__(self, *, eps_per_km: float, mix: float = 1e-4) -> None:
        self.eps_per_km = positive("eps_per_km", eps_per_km)
        self.mix = positive("mix", mix)
        if mix > 1:
            raise InputError(f"mix is the prior's share, so it is at most 1, not {mix}.")
        self._base = Laplace(eps_per_km=self.eps_per_km / 2)

    def fit(self, history: Trips) -> Self:
        self._base = Laplace(eps_per_km=self.eps_per_km / 2).fit(history)
        return super().fit(history)

    @property
    def unaware(self) -> Mechanism:
        return self._base

    @cached_property
    def _model(self) -> _Model:
        lat, lon = np.radians(self.roads.lat), np.radians(self.roads.lon)
        points = np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        points *= EARTH_RADIUS_KM * self.eps_per_km / 2
        prior = prior_of(self.history)
        totals = np.full(len(prior), np.nan)
        return _Model(chain_of(self.history), points, prior, totals, self.mix)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        step, true = fixes.steps(memory), fixes.nodes.astype(np.int32)
        state, uniform = memory.get("state", -1), rng.random(len(fixes))
        reports, memory["state"] = _draw_all(self._model, state, step, true, uniform)
        return fixes.at_nodes(self.roads, reports)

    def likelihood(self, reports: Trips) -> Likelihood:
        distinct, row = np.unique(reports.node, return_inverse=True)
        radius_km = 2 / self.eps_per_km * (np.log(1 / self.mix) + REACH)
        discs = within(self.roads, distinct, radius_km)
        offsets, node, value = _likelihood(self._model, reports.step, reports.node, row, *discs)
        return Likelihood(offsets, node, value, np.arange(reports.n_slots), exact=True)

    def guarantee(self) -> Guarantee:
        return Guarantee(
            "proved",
            self.eps_per_km,
            "The prediction depends on earlier reports alone. Moving the vehicle by d changes the "
            "kernel and its normaliser by at most exp(ε·d/2) each.",
        )


@kernel(inline="always")
def _kernel(points: np.ndarray, a: int, b: int) -> float:
    """exp(-ε·d / 2) between two nodes."""
    x, y, z = points[a, 0] - points[b, 0], points[a, 1] - points[b, 1], points[a, 2] - points[b, 2]
    return np.exp(-np.sqrt(x * x + y * y + z * z))


@kernel()
def _prior_total(points: np.ndarray, prior: np.ndarray, totals: np.ndarray, true: int) -> float:
    """The prior summed under a true node's kernel. It is kept in `totals` once computed."""
    if np.isnan(totals[true]):
        total = 0.0
        for node in range(len(prior)):
            total += prior[node] * _kernel(points, true, node)
        totals[true] = total
    return totals[true]


@kernel()
def _forecast(model: _Model, state: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The prediction b: weights on a few nodes, and the prior's share."""
    if state < 0:
        return np.empty(0, np.int32), np.empty(0), 1.0
    nodes, weight, _ = predict(model.chain, state)
    likely = weight >= CUT * weight.max()
    return nodes[likely], weight[likely] * ((1 - model.mix) / weight[likely].sum()), model.mix


@kernel()
def _after(chain: MarkovChain, state: int, report: int) -> int:
    """The mobility model's state after one more report."""
    if state >= 0:
        nodes, _, leads = predict(chain, state)
        at = np.searchsorted(nodes, report)
        if at < len(nodes) and nodes[at] == report:
            return leads[at]
    return fresh_state(report, len(chain.standing))


@kernel()
def _draw_one(model: _Model, state: int, true: int, uniform: float) -> tuple[int, int]:
    """One report, by inverting the distribution function at `uniform`, and the next state."""
    nodes, weight, share = _forecast(model, state)
    points, prior = model.points, model.prior
    for i in range(len(nodes)):
        weight[i] *= _kernel(points, true, nodes[i])
    left = uniform * (weight.sum() + share * _prior_total(points, prior, model.prior_total, true))
    for i in range(len(nodes)):
        left -= weight[i]
        if left < 0:
            return nodes[i], _after(model.chain, state, nodes[i])
    for node in range(len(prior)):
        left -= share * prior[node] * _kernel(points, true, node)
        if left < 0:
            break
    return node, _after(model.chain, state, node)


@kernel()
def _draw_all(
    model: _Model, state: int, step: np.ndarray, true: np.ndarray, uniform: np.ndarray
) -> tuple[np.ndarray, int]:
    """The reports, and the mobility model's state after them. A trip starts from state -1."""
    reports = np.empty(len(true), np.int32)
    for n in range(len(true)):
        reports[n], state = _draw_one(model, state if step[n] else -1, true[n], uniform[n])
    return reports, state


@kernel()
def _likelihood(
    model: _Model,
    step: np.ndarray,
    reports: np.ndarray,
    disc: np.ndarray,
    disc_offsets: np.ndarray,
    disc_nodes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each report's probability from the nodes of its disc, as offsets, nodes and values."""
    points, prior, totals = model.points, model.prior, model.prior_total
    offsets = np.zeros(len(reports) + 1, np.int64)
    kept, values = np.empty(1024, np.int32), np.empty(1024, np.float32)
    state, size = -1, 0
    for n, report in enumerate(reports):
        state = state if step[n] else -1
        nodes, weight, share = _forecast(model, state)
        predicted = share * prior[report] + weight[nodes == report].sum()
        own = share * _prior_total(points, prior, totals, report)
        for i in range(len(nodes)):
            own += weight[i] * _kernel(points, report, nodes[i])
        around = disc_nodes[disc_offsets[disc[n]] : disc_offsets[disc[n] + 1]]
        kept, values = grown(kept, size + len(around)), grown(values, size + len(around))
        for true in around:
            closeness = _kernel(points, true, report)
            total = share * _prior_total(points, prior, totals, true)
            if closeness * own >= NEGLIGIBLE * total:
                for i in range(len(nodes)):
                    total += weight[i] * _kernel(points, true, nodes[i])
                kept[size], values[size] = true, predicted * closeness / total
                size += 1
        offsets[n + 1], state = size, _after(model.chain, state, report)
    return offsets, kept[:size], values[:size]
