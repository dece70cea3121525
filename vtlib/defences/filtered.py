"""`+filter`: the vehicle tracks its own noisy reports as an attacker would, and sends its guess."""

import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.base import (
    HOLDS,
    Guarantee,
    Mechanism,
    Observed,
    Reporter,
    TripGuarantee,
)
from vtlib.core.mechanisms.chain import Composite, as_mechanism
from vtlib.core.mechanisms.guarantees import of_chain
from vtlib.core.mechanisms.inference import LiveFilter, forward_backward
from vtlib.core.mechanisms.likelihood import Likelihood, stack
from vtlib.core.models.mobility import chain_of
from vtlib.core.models.prior import prior_of
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.reports import Release
from vtlib.core.traces.tracks import seconds_of, track_frame
from vtlib.core.traces.trips import Trips
from vtlib.defences.drift import Drift
from vtlib.defences.remembering import Remembering, Stream

BATCH_SLOTS = 2000
RECALLED = 8  # Earlier reports that a stream keeps for the likelihood, unless the noise says.
LONGEST_GAP_SLOTS = 6  # After a longer silence a stream starts afresh.
OFF_MAP_KM = 1.0  # A noisy point this far from every node is withheld.
_SILENCE = Likelihood(*stack([(np.empty(0, np.int32), np.empty(0))]), np.zeros(1, int), True)


class Filtered(Composite):
    """Run the live smoother over what `base` makes, and send the node of least expected loss.

    It never sees the truth, so the guarantee stays. Attacks are given the reports before the
    filter, from which they could work out those after it. That can only understate its privacy.
    """

    name = "filter"

    def __init__(self, base: Mechanism) -> None:
        super().__init__([base := as_mechanism(base)])
        self.name = f"{base.name}+filter"
        self._on_fixes = base._on_fixes
        self._on_points = base._on_fixes or (
            getattr(base, "_on_points", False) and base._as_built()
        )

    @property
    def base(self) -> Mechanism:
        return self.links[0]

    def _attacked(self) -> Mechanism:
        return self.base._attacked()

    def _public(self) -> Mechanism:
        return self.base._public()

    def _stream_label(self) -> list[Any]:
        return self.base._stream_label()  # The same noise with and without it, to compare them.

    def _observe(self, trips: Trips, rng: np.random.Generator) -> Observed:
        if not self._on_fixes:
            noisy = self.base._observe(trips, rng)
            return noisy._replace(served=self._filtered(noisy.served))
        trips = trips.with_tracks()
        before = self.base._release(trips, rng)
        sent = {
            vehicle: self._filtered_rows(track_frame(rows).assign(pseudonym=whose))
            for vehicle, (rows, whose) in before.by_vehicle().items()
        }
        after = Release.of(sent, rng)
        share = len(after.reports) / sum(map(len, trips.tracks.values()))
        return Observed(before.at_slots(trips), *after.as_served(trips), min(share, 1))

    def _obfuscate(self, trips: Trips, rng: np.random.Generator) -> Trips:
        if self._on_fixes:
            return self.release(trips, rng).at_slots(trips.with_tracks())
        return self._filtered(self.base.obfuscate(trips, rng))

    def _filtered(self, noisy: Trips) -> Trips:
        model, nodes = (chain_of(self.history), prior_of(self.history)), [noisy.node[:0]]
        batch = noisy.offsets[:-1] // BATCH_SLOTS
        for some in (noisy[batch == number] for number in np.unique(batch)):
            beliefs = forward_backward(*model, self.base.likelihood(some), some.offsets, live=True)
            nodes.append(self._used_service().best_nodes(*beliefs[:3]))
        fresh = noisy.sent | (noisy.step == 0)
        latest = np.maximum.accumulate(np.where(fresh, np.arange(noisy.n_slots), 0))
        return replace(noisy.with_nodes(np.concatenate(nodes)[latest]), sent_mask=noisy.sent_mask)

    def _send_fixes(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        if not self._on_points:
            return super()._send_fixes(fixes, rng)
        return self._filtered_rows(self.base._sent(fixes, rng))

    def _filtered_rows(self, noisy: pd.DataFrame) -> pd.DataFrame:
        """Each pseudonym has a filter of its own, so that none carries a trace of another."""
        sent, steps = np.full((len(noisy), 2), np.nan), {}
        whose = noisy.get("pseudonym", itertools.repeat(0))
        rows = zip(whose, seconds_of(noisy["time"]), noisy["lat"], noisy["lon"], strict=False)
        for i, (name, *fix) in enumerate(rows):
            if name not in steps:
                steps[name] = self._stream_after()
            sent[i] = steps[name](*fix) or np.nan
        return noisy.assign(lat=sent[:, 0], lon=sent[:, 1])[~np.isnan(sent[:, 0])]

    def _stream_after(self, rng: np.random.Generator | None = None) -> Stream:
        """The filter alone, on one pseudonym's noisy reports at any rising times."""
        roads, follow = self.roads, self._follower(on_nodes=False)

        def step(time_s: float, lat: float, lon: float) -> tuple[float, float] | None:
            point = to_plane_km(roads.centre, lat, lon)
            if roads.tree.query(point)[0] > OFF_MAP_KM:
                return None
            node = follow(time_s, point)
            return float(roads.lat[node]), float(roads.lon[node])

        return step

    def _start(self, rng: np.random.Generator) -> Reporter:
        roads, time_s = self.roads, itertools.count(0.0, self.history.interval_s)
        if not isinstance(self.base, Remembering) or not self.base._as_built():
            report, follow = self.base.start(rng), self._follower(on_nodes=True)
            return lambda node: follow(next(time_s), roads.xy_km[report(node)])
        send, follow = self.base._stream(rng), self._follower(on_nodes=False)

        def reporter(node: int) -> int:
            point = send(now_s := next(time_s), roads.lat[node], roads.lon[node])
            return follow(now_s, to_plane_km(roads.centre, *point))

        return reporter

    @cached_property
    def _live(self) -> LiveFilter:
        return LiveFilter(chain_of(self.history), prior_of(self.history))

    def _follower(self, *, on_nodes: bool) -> Callable[[float, np.ndarray], int]:
        """From the time and point of each noisy report to the node to send.

        The filter moves in slots. A second report within a slot takes the place of the first.
        """
        base, roads, live, interval_s = self.base, self.roads, self._live, self.history.interval_s
        service, node_of = self._used_service(), chain_of(self.history).node
        recalls = 0 if getattr(base, "_forgetful", False) else getattr(base, "_recalls", RECALLED)
        drifts = isinstance(base, Drift)
        recent: deque[np.ndarray] = deque(maxlen=recalls + 1)
        slot_s, before, belief = -math.inf, live.START, live.START

        def judged(belief: Any, point: np.ndarray) -> Any:
            recent.append(point)
            reports = Trips.from_nodes(roads, [roads.snap(np.array(recent))], interval_s=interval_s)
            placed_km = None if on_nodes else np.array(recent)
            reports = replace(reports, placed_km=placed_km, sent_mask=reports.sent)
            return live.step(belief, base.likelihood(reports), len(recent) - 1)

        def follow(time_s: float, point: np.ndarray) -> int:
            nonlocal slot_s, before, belief
            if time_s - slot_s > LONGEST_GAP_SLOTS * interval_s:
                recent.clear()
                slot_s, before = time_s, live.START
            elif n_slots := round((time_s - slot_s) / interval_s):
                slot_s, before = slot_s + n_slots * interval_s, belief
                # Noise that drifts is judged from slot to slot, so a gap is bridged by a line.
                for between in np.linspace(recent[-1], point, n_slots + 1)[1:-1]:
                    before = judged(before, between) if drifts else live.step(before, _SILENCE)
            else:
                recent.pop()
            belief = judged(before, point)
            nodes, row = np.unique(node_of[belief[0]], return_inverse=True)
            chance = np.bincount(row, belief[1])
            return int(service.best_nodes(np.array([0, len(nodes)]), nodes, chance)[0])

        return follow

    def diagnostics_of(self, trips: Trips, reports: Trips) -> dict[str, Any]:
        return self.base.diagnostics_of(trips, reports)

    def _disclosed(self, trips: Trips) -> np.ndarray:
        return self.base._disclosed(trips)

    def _ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
        return self.base.ranges(trips, reports)

    def _guarantee(self) -> Guarantee:
        return self._kept(self.base.guarantee())

    def _guarantee_on_fixes(self) -> Guarantee:
        return self._kept(of_chain([self.base], on_fixes=True))

    def _kept(self, own: Guarantee) -> Guarantee:
        if own.status not in HOLDS:
            reason = f"{self.base.name} has none, and the filter is not known to add one."
            return Guarantee("unknown", math.nan, f"{reason} {own.reason}")
        reason = f"That of {self.base.name}, as the filter sees only its reports. {own.reason}"
        return own._replace(reason=reason)

    def _trip_guarantee(self, n_reports: float) -> TripGuarantee:
        return self.base._over(n_reports)

    def __repr__(self) -> str:
        return f"{self.base!r} + filter"
