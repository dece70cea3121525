"""What every mechanism is, and what one that only draws reports gets for free."""

import copy
import functools
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from vtlib.core import names
from vtlib.core.cache import digest, stream
from vtlib.core.checks import check_type
from vtlib.core.configured import Configured
from vtlib.core.mechanisms import adapters
from vtlib.core.mechanisms.adapters import Reporter
from vtlib.core.mechanisms.estimated import EstimatedLikelihood
from vtlib.core.mechanisms.likelihood import Likelihood, RowMemo
from vtlib.core.mechanisms.rings import RING_SLOTS, fit_rings, ring_likelihood
from vtlib.core.mechanisms.sender import Send, Sender, Stage
from vtlib.core.mechanisms.stated import stated_likelihood
from vtlib.core.mechanisms.traits import HOLDS, Guarantee, Traits, TripGuarantee
from vtlib.core.models.service import Service
from vtlib.core.roads.nearby import discs_around
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.reports import Observed, Release, under_pseudonyms
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, positive

Randomness = np.random.Generator | int | None
USUAL_GAP_S = 20.0
RANGE_SHARE = 0.99  # Of reports, which an obfuscation range holds unless the mechanism has its own.
LEAST_PAIRED_VEHICLES = 20
# What a built-in mechanism claims of its reports, and which other override would make that untrue.
_CLAIMS = {
    "guarantee": "",
    "trip_guarantee": "guarantee",
    "likelihood": "report_probability",
    "ranges": "",
}


class Mechanism(Configured):
    """A way to turn true positions into reports. `Anonymiser` is the kind that needs no roads.

    To add your own, override one of:

    - `report`, from a true node to the reported one;
    - `start`, if it remembers the trip so far;
    - `send_batch`, as the built-in ones do. Its memory can then be saved, and it is fast.

    The others follow from it. Attackers get a likelihood that is estimated by running it, unless
    you define `report_probability` too. Set `cache_key` to any JSON value that changes with its
    code, and its results are cached. A subclass that changes how a built-in mechanism makes its
    reports loses that one's guarantee and exact likelihood, unless it defines them itself.

    A stated `report_probability` is checked against 2,000 draws of `report`.
    """

    eps_per_km: float = math.nan
    _traits = Traits()  # As the class declares them. See `traits` for what still holds.
    _run_slots = 400_000  # How much history an estimated likelihood is worth running on.
    _run_seed = 0  # This and the next are set by `_fitted`.
    _run_service: Service | None = None
    _spacing_s: float | None = None  # See `_spaced`.
    _lag_s = 0.0  # How much later than the truth its reports are stamped.
    _withholds = ""  # Which fixes it does not send, in words, if its name does not say.
    _file_spec = ""  # If a spec made it from a user's file, the text that would do so again.
    _parent_report: Reporter | None = None  # See `start`.
    _harmless = Configured._harmless | {
        *("eps_per_km", "fit", "unaware", "report_probability", *_CLAIMS)
    }

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in _CLAIMS.keys() & vars(cls) if cls.built_in() else ():
            setattr(cls, name, _while_true(vars(cls)[name]))

    # What it is.

    @property
    def traits(self) -> Traits:
        """What it needs and does. Of a user's own way to report, the least is assumed."""
        declared = self._traits
        if self.built_in():
            return declared
        if self._as_built():
            return replace(declared, own_code=True)
        hook = self._hook()
        return Traits(
            on_fixes=declared.on_fixes,
            needs_nodes=not declared.on_fixes,
            learns=declared.learns,
            holds_s=declared.holds_s,
            lasting=declared.lasting,
            whole_track=hook in ("send", "obfuscate"),
            in_closure=hook == "start" or (hook == "report" and self._remembers()),
            own_code=True,
        )

    def _remembers(self) -> bool:
        """Whether it has a `send_batch` that depends on the past."""
        return type(self).send_batch is not Mechanism.send_batch and self._traits.recalls > 0

    @property
    def roads(self) -> RoadNetwork:
        """The roads that it was fitted on."""
        return self.history.roads

    @property
    def unaware(self) -> "Mechanism":
        """The mechanism that an attacker who does not know this defence assumes."""
        return self

    def __add__(self, other: Any) -> "Mechanism":
        return names.chained(self, other)

    def __radd__(self, other: Any) -> "Mechanism":
        return names.chained(other, self)

    # Fitting.

    def fit(self, history: Trips) -> Self:
        """Learn what the mechanism needs from history, and return it."""
        check_type("history", history, Trips, "Take it from vt.match(fixes, roads).split().")
        self._forget()
        self._history = history
        return self

    def _forget(self) -> None:
        """Drop all that it has worked out and kept."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)

    def _fitted(self, history: Trips, seed: int | None, service: Service | None) -> Self:
        """A fitted copy that trains under `seed` and optimises for `service`."""
        twin = copy.copy(self)
        twin._run_seed, twin._run_service = seed or 0, service
        twin.fit(history)
        return twin

    def _used_service(self) -> Service:
        return self._run_service or Service.of(self.history)

    def _inputs(self) -> list[Any]:
        return [self._run_service and digest(self._run_service.destinations)]

    def _spaced(self, gap_s: float) -> Self:
        """A copy that is given fixes at least this far apart. With 0, they come at any times."""
        twin = copy.copy(self)
        twin._spacing_s = gap_s
        return twin

    @property
    def _gap_s(self) -> float:
        """The least time between the fixes that it is given: a slot, unless a chain says else."""
        if self._spacing_s is not None:
            return self._spacing_s
        if self._traits.on_fixes:
            return 0.0
        return USUAL_GAP_S if self._history is None else self._history.interval_s

    # Making reports. `send_batch` does the work, and all the rest go through a `Sender`.

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        """What to send for the next fixes of one vehicle.

        It must give the same, in distribution, however the fixes are cut into batches.

        Parameters
        ----------
        fixes : Batch
            One or more fixes: the arrays `time_s`, `lat`, `lon`, `trip` and, on nodes, `nodes`.
        memory : dict
            Empty at first, and the same one with each later batch of this vehicle. Keep numbers,
            text, lists and arrays in it, and a stream's state can be saved.
        rng : numpy.random.Generator
            The source of all randomness.

        Returns
        -------
        Batch
            Such as `fixes.at(lat, lon)`, `fixes.at_nodes(self.roads, nodes)` or `fixes[kept]`.
        """
        wanted = "send(fixes, rng)" if self._traits.on_fixes else "report(node, rng), start(rng)"
        raise InputError(f"{self.name} must define {wanted} or send_batch(fixes, memory, rng).")

    def _drain(self, time_s: float, memory: Memory) -> Batch:
        """The rows that it held back and can now settle, as no fix up to `time_s` is to come."""
        return Batch.empty()

    def begin(self, rng: Randomness = None, state: list[Any] | None = None) -> Sender:
        """A sender for one vehicle: a new one, or one that goes on from another's `state()`."""
        return Sender(self._stages(), np.random.default_rng(rng), state)

    def _hook(self, passed: Collection[str] = ()) -> str:
        """The method that makes its reports: a user's override, unless that has been `passed`."""
        own = self._overridden().difference(passed)
        hooks = ["send"] if self._traits.on_fixes else ["start", "report", "obfuscate"]
        return next((name for name in hooks if name in own), "send_batch")

    def _stages(self, passed: Collection[str] = ()) -> list[Stage]:
        """Its links, in the order in which they run."""
        is_own = "send_batch" in self._overridden()
        sends: dict[str, Callable[..., Batch]] = {
            "send_batch": adapters.by_send_batch if is_own else type(self).send_batch,
            "report": adapters.by_start,
            "start": adapters.by_start,
            "obfuscate": adapters.by_obfuscate,
            "send": adapters.by_send,
        }
        send: Send = partial(sends[self._hook(passed)], self)
        cause = self._withholds or f"fixes that {self.name} does not send"
        return [Stage(self, self.traits, send, cause)]

    def report(self, node: int, rng: np.random.Generator) -> int:
        """The node to report when the vehicle is at `node`."""
        if self._parent_report is not None:
            return self._parent_report(node)
        if self._remembers():
            raise InputError(f"{self.name} remembers the trip, so it has no report. Call start.")
        return self._node_by_node(rng)(node)

    def start(self, rng: Randomness = None) -> Reporter:
        """Begin a trip. Call the result with each true node in turn to get its report."""
        generator = np.random.default_rng(rng)
        if "report" not in self._overridden():
            return self._node_by_node(generator)
        on_trip = self
        if self._remembers():  # The subclass's `super().report` must go on with this trip.
            on_trip = copy.copy(self)
            on_trip._parent_report = self._node_by_node(generator)
        return lambda node: on_trip.report(node, generator)

    def _node_by_node(self, rng: np.random.Generator) -> Reporter:
        """Its `send_batch` as a function of nodes, whatever else a subclass overrides."""
        if self._traits.on_fixes:
            raise InputError(f"{self.name} works on coordinates, not nodes. Call send or release.")
        stages = self._stages(passed=["obfuscate", "start", "report"])
        return adapters.node_by_node(Sender(stages, rng), self.history)

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """The rows that a vehicle would send: `time`, `lat`, `lon`, and `pseudonym` if it changes.

        `fixes` is in order of time, with `time` (UTC), `lat`, `lon` and `trip`, which counts the
        vehicle's trips from 0 and is -1 while it is parked.
        """
        return adapters.table_through(Sender(self._stages(passed=["send"]), rng), fixes)

    def obfuscate(self, trips: Trips, rng: Randomness = None) -> Trips:
        """Reports for whole trips, slot for slot."""
        self._check_roads(trips)
        generator = np.random.default_rng(rng)
        if self._traits.on_fixes:
            trips = trips.with_tracks()
            return self._tracked(self._send_tracks(trips, generator), trips, generator)
        sender = Sender(self._stages(passed=["obfuscate"]), generator)
        return sender(Batch.of_slots(trips)).to_slots()

    def release(self, trips: Trips, rng: Randomness = None) -> Release:
        """Run on all the real fixes of these trips' vehicles: the `Reports`, and their key."""
        return self._release(trips.with_tracks(), np.random.default_rng(rng))

    def _release(self, trips: Trips, rng: np.random.Generator) -> Release:
        """As `release`, but slots never stand in for fixes: with no tracks, nothing is sent."""
        return Release.of(self._send_tracks(trips, rng), rng)

    def _send_tracks(self, trips: Trips, rng: np.random.Generator) -> dict[str, Batch]:
        """What each of these trips' vehicles sends for its real fixes."""
        tracks = trips.tracks.items()
        return {name: self.begin(rng)(Batch.of_track(track), math.inf) for name, track in tracks}

    # Being evaluated.

    def _public(self) -> "Mechanism":
        """This mechanism as an attack may hold it."""
        return self

    def _attacked(self) -> "Mechanism":
        """The mechanism whose reports attacks are given: this one, or its first stages."""
        return self

    def _check_scene(self, history: Trips, targets: Trips) -> None:
        """Refuse or warn, before any work and in the main process."""

    def _observe(self, trips: Trips, rng: np.random.Generator) -> Observed:
        """Run on these trips, for an attacker and for the service."""
        attacked = self._attacked()
        later = self._stages()[len(attacked._stages()) :]
        if not self._traits.on_fixes or "obfuscate" in self._overridden():
            reports = adapters.checked_reports(self.name, attacked.obfuscate(trips, rng), trips)
            served = Sender(later, rng)(Batch.of_slots(reports)).to_slots() if later else reports
            return Observed(under_pseudonyms(reports, rng), trips, served, served.sent.mean())
        trips = trips.with_tracks()
        sent = attacked._send_tracks(trips, rng)
        reports = attacked._tracked(sent, trips, rng)
        if later:
            sent = {name: Sender(later, rng)(rows) for name, rows in sent.items()}
        final = Release.of(sent, rng)
        share = len(final.reports) / sum(map(len, trips.tracks.values()))
        return Observed(reports, *final.as_served(trips), min(share, 1))

    def _tracked(self, sent: dict[str, Batch], trips: Trips, rng: np.random.Generator) -> Trips:
        """What the tracking attacks are given of the rows that these trips' vehicles sent.

        A mechanism that holds rows back can change their times and order. A tracker would then err
        by kilometres on true positions, which would pass for privacy. So it is told which rows are
        one vehicle's, and when each was made. How hard that is to work out is the risk `followed`.
        """
        if (holder := self._holder) is None:
            return Release.of(sent, rng).at_slots(trips, self._lag_s)
        told = {}
        for name, rows in sent.items():
            rows = holder._at_true_times(rows, trips.tracks[name])
            told[name] = replace(rows[np.argsort(rows.time_s, kind="stable")], piece=None)
        return Release.of(told, rng).at_slots(trips)

    def _at_true_times(self, rows: Batch, track: np.ndarray) -> Batch:
        """Its rows for a true track, at the times at which they tell where the vehicle was."""
        return replace(rows, time_s=track["time_s"][rows.source])

    @property
    def _holder(self) -> "Mechanism | None":
        """Its link that holds rows back, if it has one. A chain cannot have two."""
        return next((stage.mechanism for stage in self._stages() if stage.traits.holds_s), None)

    @property
    def _held_s(self) -> float:
        """The longest that it holds a row back."""
        return self._holder.traits.holds_s if self._holder else 0.0

    def _training_trips(self) -> Trips:
        """The trips of history that an attacker can have reports of."""
        return self.history.parts[0]

    def _pairs(self, n_slots: int, rng: np.random.Generator) -> tuple[Trips, Trips]:
        """About `n_slots` slots of history's training vehicles, and their reports."""
        train = self._training_trips()
        if self._traits.on_fixes:  # It runs on all of a vehicle's fixes, so take few vehicles.
            vehicles = rng.permutation(np.unique(train.vehicle))
            rank = pd.Index(vehicles).get_indexer(train.vehicle)
            enough = np.searchsorted(np.cumsum(np.bincount(rank, train.lengths)), n_slots)
            train = train[rank <= max(enough, LEAST_PAIRED_VEHICLES)]
        truth = train.sample(n_slots, rng)
        return truth, self.obfuscate(truth, rng)

    def diagnostics_of(self, trips: Trips, reports: Trips) -> dict[str, Any]:
        """Further columns for the results: by name, a number, or one a slot to be averaged."""
        return {}

    def _disclosed(self, trips: Trips) -> np.ndarray:
        """What a party to the protocol learns at each slot beside the report."""
        raise InputError(f"{self.name} has no candidate sets. Use that attack with TransProtect.")

    # What it claims. These defaults hold for any mechanism.

    def report_probability(self, report: int) -> np.ndarray:
        """The probability of reporting node `report` from each true node. It is optional."""
        raise InputError(f"{self.name} does not define report_probability. Call likelihood.")

    def likelihood(self, reports: Trips) -> Likelihood:
        """What each report says about the true node. It depends on the reports alone."""
        if "report_probability" in self._overridden():
            return self._stated(reports.node)
        if self._traits.on_fixes:
            return ring_likelihood(self._rings, reports)
        return self._estimated(reports.node)

    @cached_property
    def _stated(self) -> RowMemo:
        return stated_likelihood(self)

    @cached_property
    def _rings(self) -> Arrays:
        def build() -> Arrays:
            return fit_rings(*self._pairs(RING_SLOTS, stream(0, "rings")))

        return self.learn("rings", None, __name__, build)

    @cached_property
    def _estimated(self) -> EstimatedLikelihood:
        kind = type(self) if self._as_built() else Mechanism
        return EstimatedLikelihood(self, partial(kind._outcomes, self), self._run_slots)

    def _outcomes(self, trips: Trips, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Possible reports and their weights, as (slots, any). One draw a slot is always valid."""
        return self.obfuscate(trips, rng).node[:, None], np.ones((trips.n_slots, 1))

    def guarantee(self) -> Guarantee:
        """What is known to hold for one report, and why."""
        return Guarantee("unknown", math.nan, "The mechanism states no guarantee.")

    def trip_guarantee(self, duration_s: float = 600) -> TripGuarantee:
        """The guarantee of a trip this long. On real fixes, a shift's depends on their number."""
        n_reports = self._n_reports(duration_s)
        if not self.traits.composes or "guarantee" in self._overridden():
            return TripGuarantee()
        status, eps_per_km, _ = self.guarantee()
        eps_per_km = eps_per_km if status in HOLDS else math.nan
        return TripGuarantee(eps_per_km, n_reports * eps_per_km)

    def _n_reports(self, duration_s: float) -> float:
        """The most reports in that time, or NaN if fixes may come at any rate."""
        duration_s = positive("duration_s", duration_s)
        return math.ceil(duration_s / self._gap_s) if self._gap_s else math.nan

    def ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
        """Each true slot's obfuscation range, as offsets into an array of nodes."""
        shifts_km = self.roads.distance_km(trips.node, reports.node)
        return discs_around(self.roads, trips.node, float(np.quantile(shifts_km, RANGE_SHARE)))


def _while_true(claim: Callable[..., Any]) -> Callable[..., Any]:
    """A built-in mechanism's claim, which gives way to the default once a subclass has voided it.

    A subclass that overrides the claim and calls `super()` takes it over on purpose.
    """
    name = claim.__name__

    @functools.wraps(claim)
    def checked(self: Mechanism, *arguments: Any, **options: Any) -> Any:
        own = self._overridden()
        holds = _CLAIMS[name] not in own and (name in own or self._as_built())
        return (claim if holds else getattr(Mechanism, name))(self, *arguments, **options)

    return checked
