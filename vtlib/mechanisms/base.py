"""What every mechanism is, and what one that only draws reports gets for free."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from vtlib.errors import InputError
from vtlib.mechanisms.estimated import EstimatedLikelihood
from vtlib.mechanisms.likelihood import Likelihood
from vtlib.models.learned import Configured
from vtlib.ragged import take_rows
from vtlib.roads.nearby import within
from vtlib.roads.network import RoadNetwork
from vtlib.traces.trips import Trips

Reporter = Callable[[int], int]
Randomness = np.random.Generator | int | None


class Guarantee(NamedTuple):
    """Geo-indistinguishability for one report; N reports give N times ε."""

    status: Literal["proved", "checked", "violated", "unknown"]
    eps_per_km: float
    reason: str  # The argument, or the witness.


class Mechanism(Configured):
    """A way to turn true nodes into reported ones.

    To add your own, override `report`, or `start` if it remembers the past. Attackers then get a
    likelihood that is estimated by running it. Set `cache_key` to any JSON value that changes with
    its settings and code, and its results are cached too.
    """

    eps_per_km: float = math.nan
    _run_slots = 400_000  # How much history an estimated likelihood is worth running on.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = vars(cls)
        if not cls.built_in() and ("report" in own or "start" in own):
            # New reports make a built-in parent's shortcuts and claims untrue.
            for name in ("_draw", "_outcomes", "likelihood", "guarantee", "ranges"):
                if getattr(cls, name).__module__.startswith("vtlib."):
                    setattr(cls, name, vars(Mechanism)[name])

    def fit(self, history: Trips) -> Self:
        """Learn what the mechanism needs from history, and return it."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
        self._history = history
        return self

    @property
    def roads(self) -> RoadNetwork:
        return self.history.roads

    @property
    def unaware(self) -> "Mechanism":
        """The mechanism that an attacker who does not know this defence assumes."""
        return self

    def report(self, node: int, rng: np.random.Generator) -> int:
        """The node to report when the vehicle is at `node`."""
        raise InputError(f"{self.name} draws no report on its own. Define report, or call start.")

    def start(self, rng: Randomness = None) -> Reporter:
        """Begin a trip. Call the result with each true node in turn to get its report."""
        generator = np.random.default_rng(rng)
        return lambda node: self.report(node, generator)

    def obfuscate(self, trips: Trips, rng: Randomness = None) -> Trips:
        """Reports for whole trips, distributed as those of `start`."""
        self._check_roads(trips)
        return trips.with_nodes(self._draw(trips, np.random.default_rng(rng)))

    def _draw(self, trips: Trips, rng: np.random.Generator) -> np.ndarray:
        reports: list[Any] = []
        for nodes in np.split(trips.node, trips.offsets[1:-1]):
            reports += map(self.start(rng), nodes.tolist())
        return np.array(reports) if reports else trips.node

    def _outcomes(self, trips: Trips, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Possible reports and their weights, as (slots, any). One draw a slot is always valid."""
        return self.obfuscate(trips, rng).node[:, None], np.ones((trips.n_slots, 1))

    def likelihood(self, reports: Trips) -> Likelihood:
        """What each report says about the true node. It depends on the reports alone."""
        return self._estimated(reports.node)

    @cached_property
    def _estimated(self) -> EstimatedLikelihood:
        return EstimatedLikelihood.of(self, self._outcomes, self._run_slots)

    def guarantee(self) -> Guarantee:
        return Guarantee("unknown", math.nan, "The mechanism states no guarantee.")

    def ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
        """Each true slot's obfuscation range as ragged rows: here, a disc with 99% of reports."""
        shifts_km = self.roads.distance_km(trips.node, reports.node)
        return self._discs(trips, float(np.quantile(shifts_km, 0.99)))

    def _discs(self, trips: Trips, radius_km: float) -> tuple[np.ndarray, np.ndarray]:
        distinct, row = np.unique(trips.node, return_inverse=True)
        offsets, nodes = within(self.roads, distinct, radius_km)
        offsets, index = take_rows(offsets, row)
        return offsets, nodes[index]


def draw_rows(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column for each row, with probability in proportion to its weight."""
    cumulative = np.cumsum(weights, axis=1)
    return np.argmax(cumulative > rng.random((len(weights), 1)) * cumulative[:, -1:], axis=1)


def witness(roads: RoadNetwork, can: int, cannot: int, report: int) -> str:
    """A violation in words: no ε bounds the ratio of a positive probability to zero."""
    return (
        f"node {can} can report node {report}, but node {cannot}, "
        f"{1000 * roads.distance_km(can, cannot):.0f} m away, never does"
    )


def border_witness(roads: RoadNetwork, can_report: np.ndarray, report: int) -> str:
    """The witness of the closest two neighbours of which only one can make a report."""
    edges = np.flatnonzero(can_report[roads.tail] & ~can_report[roads.head])
    edge = edges[np.argmin(roads.distance_km(roads.tail[edges], roads.head[edges]))]
    return witness(roads, roads.tail[edge], roads.head[edge], report)
