"""What every mechanism is, and what one that only draws reports gets for free."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from vtlib.core.cache import digest
from vtlib.core.mechanisms.estimated import EstimatedLikelihood
from vtlib.core.mechanisms.likelihood import Likelihood, RowMemo, stack
from vtlib.core.models.configured import Configured, check_type
from vtlib.core.models.service import Service
from vtlib.core.ragged import take_rows
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.nearby import within
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.traces.reports import Release
from vtlib.core.traces.tracks import track_frame
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, positive

Reporter = Callable[[int], int]
Randomness = np.random.Generator | int | None
HOLDS = ("proved", "checked")
OFF_MAP_KM = 0.5  # A fix this far from the roads has no node to stand for it, so it is withheld.


class Guarantee(NamedTuple):
    """Geo-indistinguishability for one report, given the trip so far. See `TripGuarantee`."""

    status: Literal["proved", "checked", "violated", "unknown"]
    eps_per_km: float
    reason: str  # The argument, or the witness.


class TripGuarantee(NamedTuple):
    """How well all of a trip's reports together can tell it from another. NaN where none holds."""

    point_eps_per_km: float  # The other differs in any one position.
    shift_eps_per_km: float  # The other is the whole trip, shifted.


class Observed(NamedTuple):
    """What comes of running a mechanism on some trips. All three are slot for slot with those."""

    reports: Trips  # What an attack is given, under pseudonyms.
    true: Trips  # Where the vehicle was when the service asked.
    served: Trips  # Where the service, taking reports as they come, then thought it was.
    sent_share: float


class Mechanism(Configured):
    """A way to turn true nodes into reported ones. `Anonymiser` is the kind on coordinates.

    To add your own, override `report`, or `start` if it remembers the past. Attackers then get a
    likelihood that is estimated by running it, unless you define `report_probability` too. Set
    `cache_key` to any JSON value that changes with its code, and its results are cached.

    Built-in ones define the private twins of the public methods. Those shortcuts and claims are
    used only while no subclass has changed how reports are made.
    """

    eps_per_km: float = math.nan
    _run_slots = 400_000  # How much history an estimated likelihood is worth running on.
    _on_fixes = False  # Whether it runs on the real fixes, and so cannot be tried on made-up trips.
    _composes = False  # Whether a report depends on no earlier position, given the earlier reports.
    _run_seed = 0
    _run_service: Service | None = None
    _under_report: Reporter | None = None
    _harmless = Configured._harmless | {
        *("eps_per_km", "fit", "unaware", "likelihood", "guarantee", "ranges"),
        *("report_probability", "diagnostics_of", "trip_guarantee"),
    }

    def fit(self, history: Trips) -> Self:
        """Learn what the mechanism needs from history, and return it."""
        check_type("history", history, Trips, "Take it from vt.match(fixes, roads).split().")
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
        self._history = history
        return self

    def _fitted(self, history: Trips, seed: int | None, service: Service | None) -> Self:
        """A fitted copy that trains under `seed` and optimises for `service`."""
        twin = copy.copy(self)
        twin._run_seed, twin._run_service = seed or 0, service
        twin.fit(history)
        return twin

    def _public(self) -> "Mechanism":
        """This mechanism as an attack may hold it."""
        return self

    def _attacked(self) -> "Mechanism":
        """The mechanism whose reports attacks are given. If not this one, they reveal more."""
        return self

    def _check_scene(self, history: Trips, targets: Trips) -> None:
        """Refuse or warn, before any work and in the main process."""

    def _used_service(self) -> Service:
        return self._run_service or Service.of(self.history)

    def _inputs(self) -> list[Any]:
        return [self._run_service and digest(self._run_service.destinations)]

    def _as_built(self, claim: str = "") -> bool:
        """Whether a built-in parent's claim holds, or a subclass has taken it over on purpose."""
        return not self._altered() or claim in self._overridden()

    @property
    def roads(self) -> RoadNetwork:
        return self.history.roads

    @property
    def unaware(self) -> "Mechanism":
        """The mechanism that an attacker who does not know this defence assumes."""
        return self

    def report(self, node: int, rng: np.random.Generator) -> int:
        """The node to report when the vehicle is at `node`."""
        if self._under_report is None:
            raise InputError(
                f"{self.name} draws no report on its own. Define report, or call start."
            )
        return self._under_report(node)

    def start(self, rng: Randomness = None) -> Reporter:
        """Begin a trip. Call the result with each true node in turn to get its report."""
        generator = np.random.default_rng(rng)
        reporter = self._start(generator)
        if "report" not in self._overridden() or type(self)._start is Mechanism._start:
            return reporter
        # The subclass has the last word, and its `super().report` goes on with this trip.
        on_trip = copy.copy(self)
        on_trip._under_report = reporter
        return lambda node: on_trip.report(node, generator)

    def _start(self, rng: np.random.Generator) -> Reporter:
        return lambda node: self.report(node, rng)

    def obfuscate(self, trips: Trips, rng: Randomness = None) -> Trips:
        """Reports for whole trips, distributed as those of `start`."""
        self._check_roads(trips)
        generator = np.random.default_rng(rng)
        if {"report", "start"} & self._overridden() and not self._on_fixes:
            return trips.with_nodes(Mechanism._draw(self, trips, generator))
        return self._obfuscate(trips, generator)

    def _obfuscate(self, trips: Trips, rng: np.random.Generator) -> Trips:
        return trips.with_nodes(self._draw(trips, rng))

    def _draw(self, trips: Trips, rng: np.random.Generator) -> np.ndarray:
        reports: list[Any] = []
        for nodes in np.split(trips.node, trips.offsets[1:-1]):
            reports += map(self.start(rng), nodes.tolist())
        return np.array(reports) if reports else trips.node

    def _observe(self, trips: Trips, rng: np.random.Generator) -> Observed:
        served = self.obfuscate(trips, rng)
        if not isinstance(served, Trips) or served.n_slots != trips.n_slots:
            raise InputError(f"{self.name}.obfuscate must return trips.with_nodes(nodes).")
        reports = replace(served, trip=np.arange(len(served)), dropped={}, tracks={})
        names, code = np.unique(served.vehicle, return_inverse=True)
        pseudonyms = np.char.add("p", rng.permutation(len(names)).astype(str))
        reports = replace(reports, vehicle=pseudonyms[code], fix_gap_s=0 * served.fix_gap_s)
        return Observed(reports, trips, served, float(served.sent.mean()))

    def release(self, trips: Trips, rng: Randomness = None) -> Release:
        """Run on all the real fixes of these trips' vehicles: the `Reports`, and their key."""
        return self._release(trips.with_tracks(), np.random.default_rng(rng))

    def _release(self, trips: Trips, rng: np.random.Generator) -> Release:
        sent = {name: self._sent(track_frame(track), rng) for name, track in trips.tracks.items()}
        return Release.of(sent, rng)

    def _sent(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """The rows that it sends for one vehicle's fixes, at the fixes' own times."""
        kind = type(self) if self._as_built() else Mechanism
        return kind._send_fixes(self, fixes, rng)

    def _send_fixes(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        roads = self.roads
        away_km, node = roads.tree.query(to_plane_km(roads.centre, fixes["lat"], fixes["lon"]))
        longest_km = np.maximum.reduceat(roads.length_m, roads.indptr[:-1]) / 1000
        on_map = away_km <= OFF_MAP_KM + longest_km[node] / 2
        fixes, node = fixes[on_map], node[on_map]
        if not len(fixes):
            return fixes
        legs = np.split(node, np.flatnonzero(np.diff(fixes["trip"])) + 1)
        trips = Trips.from_nodes(roads, legs, interval_s=self.history.interval_s)
        reports = self.obfuscate(trips, rng)
        lat, lon = reports.lat_lon
        return fixes.assign(lat=lat, lon=lon)[reports.sent]

    def __add__(self, other: Any) -> "Mechanism":
        from vtlib.core.mechanisms.chain import chained

        return chained(self, other)

    def __radd__(self, other: Any) -> "Mechanism":
        from vtlib.core.mechanisms.chain import chained

        return chained(other, self)

    def _outcomes(self, trips: Trips, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Possible reports and their weights, as (slots, any). One draw a slot is always valid."""
        return self.obfuscate(trips, rng).node[:, None], np.ones((trips.n_slots, 1))

    def report_probability(self, report: int) -> np.ndarray:
        """The probability of reporting node `report` from each true node. It is optional."""
        raise InputError(f"{self.name} does not define report_probability. Call likelihood.")

    def likelihood(self, reports: Trips) -> Likelihood:
        """What each report says about the true node. It depends on the reports alone."""
        if "report_probability" in self._overridden():
            return self._stated(reports.node)
        if self._as_built("likelihood"):
            return self._likelihood(reports)
        return self._learned_likelihood(reports)

    def _likelihood(self, reports: Trips) -> Likelihood:
        return self._learned_likelihood(reports)

    def _learned_likelihood(self, reports: Trips) -> Likelihood:
        return self._estimated(reports.node)

    @cached_property
    def _estimated(self) -> EstimatedLikelihood:
        kind = type(self) if self._as_built() else Mechanism
        return EstimatedLikelihood.of(self, partial(kind._outcomes, self), self._run_slots)

    @cached_property
    def _stated(self) -> RowMemo:
        def row(report: int) -> tuple[np.ndarray, np.ndarray]:
            chance = np.asarray(self.report_probability(report), float)
            if chance.shape != (self.roads.n_nodes,) or not ((chance >= 0) & (chance <= 1)).all():
                raise InputError(
                    f"{self.name}.report_probability must return {self.roads.n_nodes} numbers from "
                    "0 to 1, one for each true node."
                )
            nodes = np.flatnonzero(chance > 1e-6 * chance.max())
            return nodes, chance[nodes]

        return RowMemo(lambda reported: stack([row(report) for report in reported.tolist()]))

    def guarantee(self) -> Guarantee:
        return (type(self) if self._as_built("guarantee") else Mechanism)._guarantee(self)

    def _guarantee(self) -> Guarantee:
        return Guarantee("unknown", math.nan, "The mechanism states no guarantee.")

    def trip_guarantee(self, duration_s: float = 600) -> TripGuarantee:
        """The guarantee of a trip this long. On real fixes, a shift's depends on their number."""
        n_reports = math.ceil(positive("duration_s", duration_s) / self.history.interval_s)
        return self._over(math.nan if self._on_fixes else n_reports)

    def _over(self, n_reports: float) -> TripGuarantee:
        """For that many slots or, if it is NaN, for real fixes at any times."""
        ours = self._as_built() and "guarantee" not in self._overridden()
        if ours and self.guarantee().status in HOLDS:
            return self._trip_guarantee(n_reports)
        return TripGuarantee(math.nan, math.nan)

    def _trip_guarantee(self, n_reports: float) -> TripGuarantee:
        eps = self.guarantee().eps_per_km if self._composes else math.nan
        return TripGuarantee(eps, n_reports * eps)

    def diagnostics_of(self, trips: Trips, reports: Trips) -> dict[str, Any]:
        """Further columns for the results: by name, a number, or one a slot to be averaged."""
        return {}

    def _disclosed(self, trips: Trips) -> np.ndarray:
        """What a party to the protocol learns at each slot beside the report."""
        raise InputError(f"{self.name} has no candidate sets. Use that attack with TransProtect.")

    def ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
        """Each true slot's obfuscation range as ragged rows: by default, 99% of reports."""
        return (type(self) if self._as_built("ranges") else Mechanism)._ranges(self, trips, reports)

    def _ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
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
