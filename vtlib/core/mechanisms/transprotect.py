"""TransProtect: obfuscate among the K locations that best fit the trip so far (section 4)."""

import functools
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from vtlib.algorithms import heap_filter
from vtlib.algorithms.lp.solver import MAX_LOCATIONS
from vtlib.core.cache import Entry, digest
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.guarantees import witness
from vtlib.core.mechanisms.laplace import Laplace, PaperLaplace
from vtlib.core.mechanisms.lp import LP, draw_rows
from vtlib.core.mechanisms.traits import Guarantee, Traits
from vtlib.core.models.predictor.model import Predictor
from vtlib.core.models.prior import prior_of
from vtlib.core.progress import bar
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, positive, whole

MEMO_ENTRIES = 20_000_000  # Of all the matrices remembered.
PAST_SLOTS = 64  # Of a trip, which a stream keeps. The predictor looks back less far.


def predictor_of(history: Trips, steps: int | None = None, seed: int = 0) -> Predictor:
    """The transformer that is trained on this history, once."""

    def build() -> dict[str, np.ndarray]:
        return Predictor.fit(*history.parts, prior_of(history), steps=steps, seed=seed).to_arrays()

    load = functools.partial(Predictor.from_arrays, roads=history.roads)
    modules = [Predictor.__module__, prior_of.__module__]
    return history.models.cached("predictor", build, load, modules=modules, settings=[steps, seed])


class TransProtect(Mechanism):
    """Run `base` over the `k` nodes of highest h + α/Δc.

    h is a transformer's prediction from the true past, and Δc the utility loss. The candidates
    depend on the truth, so the base's guarantee is lost.

    Parameters
    ----------
    base : Laplace, PaperLaplace or LP
        The mechanism that picks among the candidates.
    k : int
        How many candidates there are.
    alpha : float
        The weight α of a low utility loss, against that of a likely location.
    predict : bool
        False sets h to 0, as a control.
    steps : int, optional
        The most steps for which the transformer is trained on history.
    predictor : Predictor, optional
        A trained model, to use in place of training one.
    seed : int, optional
        For the training. By default it is that of `evaluate`.
    """

    name = "transprotect"
    _traits = Traits(learns=("prior", "service"))  # And its predictor.
    _not_settings = ("predictor", "seed")

    def __init__(
        self,
        base: Laplace | LP,
        *,
        k: int = 10,
        alpha: float = 100,
        predict: bool = True,
        steps: int | None = None,
        predictor: Predictor | None = None,
        seed: int | None = None,
    ) -> None:
        if type(base) not in (Laplace, PaperLaplace, LP):
            raise InputError(f"TransProtect wraps a Laplace, PaperLaplace or LP, not {base!r}.")
        self.base, self.eps_per_km = base, base.eps_per_km
        self.name = f"{base.name}+{type(self).name}"
        self.k, self.alpha = whole("k", k), positive("alpha", alpha)
        self.predict = bool(predict)
        self.steps = None if steps is None else whole("steps", steps)
        self._given = predictor
        self._given_digest = predictor and digest(*predictor.to_arrays().values())
        self._own_seed = None if seed is None else whole("seed", seed, 0)
        if isinstance(base, LP):
            if k > MAX_LOCATIONS:
                raise InputError(
                    f"With an LP, k can be at most {MAX_LOCATIONS}. Use a Laplace base."
                )
            self._run_slots //= 4

    def fit(self, history: Trips) -> Self:
        if self._given is not None and self._given.roads.fingerprint != history.roads.fingerprint:
            raise InputError("The predictor was trained on other roads. Leave it out to train one.")
        self.base = self.base._fitted(history, self._run_seed, self._run_service)
        return super().fit(history)

    @property
    def _training_seed(self) -> int:
        return self._run_seed if self._own_seed is None else self._own_seed

    def _inputs(self) -> list[Any]:
        return [*super()._inputs(), self._given_digest or self._training_seed]

    @property
    def unaware(self) -> Mechanism:
        return self.base

    @property
    def predictor(self) -> Predictor:
        return self._given or predictor_of(self.history, self.steps, self._training_seed)

    @cached_property
    def _ranking(self) -> heap_filter.Ranking:
        prior = self.predictor.prior if self.predict else prior_of(self.history)
        return heap_filter.ranking(self._used_service().cost_km, prior, self.k, self.alpha)

    def _candidates(
        self, node: np.ndarray, step: np.ndarray, first: int, predict: bool = True
    ) -> np.ndarray:
        """The candidates of the slots from `first` on. Those before it are their trip's past."""
        true = node[first:].astype(np.int32)
        rows: Any = np.zeros(len(true) + 1), [], [], np.zeros(len(true))
        if predict and self.predict:
            rows = self.predictor.scores_from(node.astype(np.int32), step, first)
        kinds = np.int64, np.int32, float, float
        typed = (np.asarray(part, kind) for part, kind in zip(rows, kinds, strict=True))
        return heap_filter.candidates(self._ranking, true, *typed)

    def candidates(self, trips: Trips, *, predict: bool = True) -> np.ndarray:
        """Each true slot's candidates, best first, as (slots, k). `predict=False` sets h to 0."""
        self._check_roads(trips)
        return self._candidates(trips.node, trips.step, 0, predict)

    def cheapest(self, node: int) -> np.ndarray:
        """The reports of least utility loss for a true node, in order."""
        return heap_filter.cheapest_reports(self._ranking, node)

    @cached_property
    def _solve(self) -> Callable[[bytes], np.ndarray]:
        base = self.base
        memo = functools.lru_cache(MEMO_ENTRIES // self.k**2 // 2 + 1)
        return memo(lambda key: base.over(np.frombuffer(key, np.int32)))

    def matrix(self, nodes: np.ndarray) -> np.ndarray:
        """The base's matrix over a candidate set in rising order. It is remembered by set."""
        return self._solve(np.asarray(nodes, np.int32).tobytes())

    def _weights(self, true: np.ndarray, sets: np.ndarray) -> np.ndarray:
        if isinstance(self.base, Laplace):
            return self.base.kernel(true, sets)
        rows = zip(true, sets, strict=True)
        rows = bar(rows, "Solving LPs", len(true)) if len(true) > 1 else rows
        return np.array([self.matrix(nodes)[nodes.searchsorted(x)] for x, nodes in rows])

    def _outcomes(self, trips: Trips, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        # The candidates depend on neither the base nor its ε, so a sweep finds them once.
        ranking = [self.k, self.alpha, self.predict, self.steps, *self._inputs()]
        key = [self.history.fingerprint, ranking, trips.node, trips.step]
        entry = Entry("candidates", key, [__name__])
        sets = entry.get(lambda: {"sets": self._disclosed(trips)})["sets"]
        return sets, self._weights(trips.node, sets).reshape(sets.shape)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        step = fixes.steps(memory)
        past = memory.get("past", fixes.nodes[:0]) if step[0] else fixes.nodes[:0]
        node = np.r_[past, fixes.nodes]
        step = np.r_[step[0] - len(past) : step[0], step]
        memory["past"] = node[-min(step[-1] + 1, PAST_SLOTS) :]
        sets = np.sort(self._candidates(node, step, len(past)), axis=1)
        chosen = draw_rows(self._weights(fixes.nodes, sets), rng)
        return fixes.at_nodes(self.roads, sets[np.arange(len(sets)), chosen])

    def _disclosed(self, trips: Trips) -> np.ndarray:
        return np.sort(self.candidates(trips), axis=1)

    def diagnostics_of(self, trips: Trips, reports: Trips) -> dict[str, Any]:
        sets, plain = self.candidates(trips), self.candidates(trips, predict=False)
        in_both = (sets[:, :, None] == plain[:, None]).any(axis=2)
        return {"h_changed_share": 1 - in_both.mean(axis=1)}

    def ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
        sets = self.candidates(trips)
        return np.arange(len(sets) + 1) * sets.shape[1], sets.ravel()

    def guarantee(self) -> Guarantee:
        """Look for a witness among the first reports of trips that start at the busiest nodes."""
        roads = self.roads
        for node in np.argsort(-prior_of(self.history))[:200]:
            starts = np.r_[node, roads.head[roads.indptr[node] : roads.indptr[node + 1]]]
            trips = Trips.from_nodes(roads, list(starts[:, None]))
            sets = self._disclosed(trips)
            weights = self._weights(trips.node, sets)
            for other, theirs in zip(starts[1:], sets[1:], strict=True):
                if len(only := np.setdiff1d(sets[0, weights[0] > 0], theirs)):
                    found = witness(roads, node, other, only[0])
                    reason = (
                        "The candidates depend on the true location and past. At a trip's start "
                        f"{found}."
                    )
                    return Guarantee("violated", self.eps_per_km, reason)
        reason = "The candidates depend on the true past, and no witness was found either way."
        return Guarantee("unknown", self.eps_per_km, reason)
