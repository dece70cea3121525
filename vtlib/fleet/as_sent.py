"""A mechanism as a fleet really runs it. `protect`, a stream and an audit all use this one form."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from vtlib.core.mechanisms.base import Mechanism, Randomness
from vtlib.core.mechanisms.chain import Chain, links_of, of_sent_slots
from vtlib.core.mechanisms.guarantees import of_chain
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.mechanisms.sender import Sender, on_the_map
from vtlib.core.mechanisms.traits import HOLDS, Guarantee
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.reports import Observed
from vtlib.core.traces.tracks import PARKED, nearest_in_time
from vtlib.core.traces.trips import Trips
from vtlib.defences.unchanged import Unchanged
from vtlib.errors import InputError, positive_or_zero
from vtlib.fleet.gates import OnClock, WhileMoving
from vtlib.fleet.protect.deploy import fit_for_deployment

INTERVAL_S = 20.0
NEAR_S = 1200.0  # No attack on a trip uses reports from longer than this before or after it.
LAG_VEHICLES = 20  # Enough to tell how far into its slot a fix usually falls.
_COVERS_MOVING = (
    "It covers where the vehicle is, between tracks that stand and drive at the same times. It "
    "does not hide those times: a silence shows that the vehicle stands, near its last reports."
)
_COVERS_PARKED = (
    "It covers each report alone. A parked vehicle's reports add up, and their mean finds it."
)


def as_sent(
    mechanism: Mechanism, interval_s: float = INTERVAL_S, send_parked: bool = False
) -> Mechanism:
    """The mechanism behind the shared clock and the parking rule, as an `AsSent`.

    A released file and `none` show what is sent without vtlib, so they come back as they are. So
    does a mechanism that is an `AsSent` already.
    """
    interval_s = positive_or_zero("interval_s (--interval)", interval_s)
    if not isinstance(send_parked, bool | np.bool_):
        raise InputError(f"send_parked must be True or False, not {send_parked!r}.")
    does_nothing = all(type(link) is Unchanged for link in links_of(mechanism))
    if does_nothing or mechanism.traits.final or isinstance(mechanism, AsSent):
        return mechanism
    return AsSent(mechanism, interval_s, bool(send_parked))


class AsSent(Chain):
    """A mechanism on the real fixes that pass the gates. It keeps that one's name and settings.

    Parameters
    ----------
    mechanism : Mechanism
        It is fitted as it is for deployment, on what many vehicles of history share.
    interval_s : float
        The length of a slot, which holds at most one report. With 0, every fix is sent.
    send_parked : bool
        Whether a vehicle goes on reporting after it has stood for three minutes.
    """

    def __init__(self, mechanism: Mechanism, interval_s: float, send_parked: bool) -> None:
        self.interval_s = self._spacing_s = interval_s
        self.send_parked = send_parked
        # The parking rule would hide short stays from a link that looks for them. Such a link
        # sends nothing of a parked vehicle in any case.
        finds_stays = any(stage.traits.holds_s for stage in mechanism._stages())
        gates: list[Mechanism] = []
        gates += [] if send_parked or finds_stays else [WhileMoving(interval_s=interval_s)]
        gates += [OnClock(interval_s=interval_s)] if interval_s else []
        super().__init__([*gates, mechanism])
        self._traits = replace(self._traits, on_fixes=True)
        self._take_labels()

    @property
    def mechanism(self) -> Mechanism:
        return self.links[-1]

    @property
    def _gates(self) -> tuple[Mechanism, ...]:
        return self.links[:-1]

    def _take_labels(self) -> None:
        inner = self.mechanism
        self.name, self.eps_per_km = inner.name, inner.eps_per_km
        self._spells_defaults = inner._spells_defaults or not inner.built_in()

    def _around(self, other: Mechanism) -> "AsSent":
        """The same gates before another mechanism, which is fitted already if this one is."""
        if other is self.mechanism:
            return self
        twin = copy.copy(self)
        twin._forget()
        twin._join([*self._gates, other])
        twin._take_labels()
        return twin

    def fit(self, history: Trips) -> Self:
        Mechanism.fit(self, history)
        fitted = fit_for_deployment(self.mechanism, history, self._run_seed, self._run_service)
        self._join([*self._gates, fitted])
        self._lag_s = -self._usual_delay_s(history)
        return self

    def _usual_delay_s(self, history: Trips) -> float:
        """How long after its slot's start a fix is taken, on average. An attacker can know that."""
        delays_s = [np.zeros(1)]
        for track in list(history.with_tracks().tracks.values())[:LAG_VEHICLES]:
            sent = self._through_gates(track)
            delays_s.append(track["time_s"][sent.source] - sent.time_s)
        return float(np.concatenate(delays_s).mean())

    def _through_gates(self, track: np.ndarray) -> Batch:
        stages = [stage for gate in self._gates for stage in gate._stages()]
        return Sender(stages, np.random.default_rng(0))(Batch.of_track(track))  # Gates never draw.

    def guarantee(self) -> Guarantee:
        own = of_chain(self.mechanism._stages(), on_fixes=True)
        if own.status not in HOLDS:
            return own
        covers = _COVERS_PARKED if self.send_parked else _COVERS_MOVING
        return own._replace(reason=f"{own.reason} {covers}")

    # To an attacker, it is the mechanism inside.

    def likelihood(self, reports: Trips) -> Likelihood:
        """That of the mechanism, report by report. A fix is not quite at its slot's time."""
        if self.mechanism.traits.on_fixes:
            return Mechanism.likelihood(self, reports)
        own = of_sent_slots(self.mechanism, reports)
        return own._replace(exact=False, moves=None, drifting=None)

    @property
    def _rule(self) -> Any:
        """The rule of the mechanism's noise, if it states one."""
        return getattr(self.mechanism, "_rule", None) if self.mechanism._as_built() else None

    @cached_property
    def unaware(self) -> Mechanism:
        return self._around(self.mechanism.unaware)

    @cached_property
    def _for_attacks(self) -> Mechanism:
        return self._around(self.mechanism._public())

    def _public(self) -> Mechanism:
        return self._for_attacks

    def _attacked(self) -> Mechanism:
        return self._around(self.mechanism._attacked())

    def _check_scene(self, history: Trips, targets: Trips) -> None:
        self.mechanism._check_scene(history, targets)

    def diagnostics_of(self, trips: Trips, reports: Trips) -> dict[str, Any]:
        return self.mechanism.diagnostics_of(trips, reports)

    def _disclosed(self, trips: Trips) -> np.ndarray:
        """At each slot, what was disclosed with the report nearest in time."""
        trips, time_s = self._around_slots(trips), trips.time_s
        found: dict[int, np.ndarray] = {}
        for vehicle, slots in trips.slots_by_vehicle():
            sent = on_the_map(self._through_gates(trips.tracks[vehicle]), self.roads)
            each = self.mechanism._disclosed(sent.to_trips(self.roads, trips.interval_s))
            nearest = nearest_in_time(sent.time_s, time_s[slots] + self._lag_s)
            found |= dict(zip(slots.tolist(), each[nearest], strict=True))
        return np.array([found[slot] for slot in range(trips.n_slots)])

    # A mechanism on the roads is slow, so it runs only on the fixes around the scored slots.

    def obfuscate(self, trips: Trips, rng: Randomness = None) -> Trips:
        self._check_roads(trips)
        return super().obfuscate(self._around_slots(trips), rng)

    def _observe(self, trips: Trips, rng: np.random.Generator) -> Observed:
        near = self._around_slots(trips)
        observed = super()._observe(near, rng)
        of_all = self._passing_share(trips.with_tracks()) / self._passing_share(near)
        return observed._replace(sent_share=observed.sent_share * of_all)

    def _passing_share(self, trips: Trips) -> float:
        tracks = trips.tracks.values()
        return sum(len(self._through_gates(track)) for track in tracks) / sum(map(len, tracks))

    def _around_slots(self, trips: Trips) -> Trips:
        """These trips, with only the whole true trips and the stops that lie near them in time."""
        trips, stages = trips.with_tracks(), self._stages()
        is_slow = any(stage.traits.needs_nodes or stage.traits.learns for stage in stages)
        if not is_slow or self.mechanism.traits.on_fixes:  # What it does then can last for days.
            return trips
        time_s, tracks = trips.time_s, {}
        for vehicle, slots in trips.slots_by_vehicle():
            track, slot_s = trips.tracks[vehicle], np.sort(time_s[slots])
            apart_s = np.abs(slot_s[nearest_in_time(slot_s, track["time_s"])] - track["time_s"])
            near = apart_s <= NEAR_S
            touched = np.setdiff1d(track["trip"][near], PARKED)
            tracks[vehicle] = track[near | np.isin(track["trip"], touched)]
        return replace(trips, tracks=tracks)

    # It is labelled as the mechanism inside.

    def settings(self) -> dict[str, Any]:
        return self.mechanism.settings()

    def _arguments(self) -> dict[str, Any]:  # type: ignore[override]
        return self.mechanism._arguments()

    def _stream_label(self) -> list[Any]:
        return ["as sent", self.mechanism._stream_label(), None]

    def _shown_links(self) -> tuple[Mechanism, ...]:
        return (self.mechanism,)

    def __repr__(self) -> str:
        return repr(self.mechanism)
