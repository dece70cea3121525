"""`+filter`: the vehicle tracks its own noisy reports as an attacker would, and sends its guess."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vtlib.core.attacks.base import batches
from vtlib.core.beliefs import Beliefs
from vtlib.core.inference.forward_backward import LiveFilter, forward_backward
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.chain import Chain, as_mechanism
from vtlib.core.mechanisms.likelihood import Likelihood, stack
from vtlib.core.mechanisms.sender import Stage
from vtlib.core.mechanisms.traits import Traits
from vtlib.core.models.mobility import chain_of
from vtlib.core.models.prior import prior_of
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.trips import Trips
from vtlib.defences.drift import Drift

LONGEST_GAP_SLOTS = 6  # After a longer silence it starts afresh.
OFF_MAP_KM = 1.0  # A noisy point this far from every node is withheld.
NOISE_OFF_MAP = "fixes that reached the filter off the map"
_FILTER = Traits(
    needs_nodes=False, learns=("prior", "mobility", "service"), adds_noise=False, on_grid=True
)
_SILENCE = Likelihood(*stack([(np.empty(0, np.int32), np.empty(0))]), np.zeros(1, int), True)
Belief = tuple[np.ndarray, np.ndarray]  # States of the mobility model, and their probabilities.


class Filtered(Chain):
    """Run the live smoother over what `base` makes, and send the node of least expected loss.

    It never sees the truth, so the guarantee stays. Attacks are given the reports before the
    filter, from which they could work out those after it. That can only understate its privacy.

    Notes
    -----
    **Proof** that the guarantee stays. It sends f(y), where y is the noisy reports and f is built
    from roads and history alone. For any set S of outputs, P(f(y) ∈ S) = P(y ∈ f⁻¹(S)), and the
    noise's bound holds for that event as for any other. For the same reason it withholds a report
    when the noisy point is over 1 km from every node, and never by the true one. History must not
    hold the trips that are protected.

    `tracks.parquet` and `Trial.reports` show y, and only the loss is that of f(y). If another link
    follows the filter, attacks get what that link sent.
    """

    name = "filter"

    def __init__(self, base: Mechanism) -> None:
        super().__init__([as_mechanism(base)])
        self.name = f"{self.base.name}+filter"
        self._traits = replace(self._traits, learns=_FILTER.learns)

    @property
    def base(self) -> Mechanism:
        return self.links[0]

    def _stages(self, passed: Collection[str] = ()) -> list[Stage]:
        return [*super()._stages(), Stage(self, _FILTER, self.send_batch, NOISE_OFF_MAP)]

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        """The filter alone. These fixes are what `base` has made."""
        roads = self.roads
        if fixes.slots is not None:
            return fixes.at_nodes(roads, self._best_of_trips(fixes.to_slots())[fixes.source])
        points_km = to_plane_km(roads.centre, fixes.lat, fixes.lon)
        on_map = roads.tree.query(points_km)[0] <= OFF_MAP_KM
        if not on_map.all():
            fixes, points_km = fixes[on_map], points_km[on_map]
        nodes = np.empty(len(fixes), np.int32)
        for i, time_s in enumerate(fixes.time_s.tolist()):
            piece = 0 if fixes.piece is None else int(fixes.piece[i])
            if memory.get("piece") != str(piece):  # Or it would link one pseudonym to the next.
                memory.clear()
                memory["piece"] = str(piece)
            nodes[i] = self._best_node(self._follow(memory, time_s, points_km[i], fixes.snapped))
        return fixes.at_nodes(roads, nodes)

    def _best_of_trips(self, noisy: Trips) -> np.ndarray:
        """What `_follow` gives slot by slot, but many trips at a time."""
        model, nodes = (chain_of(self.history), prior_of(self.history)), [noisy.node[:0]]
        for some in batches(noisy):
            beliefs = forward_backward(*model, self.base.likelihood(some), some.offsets, live=True)
            nodes.append(self._used_service().best_nodes(beliefs))
        return np.concatenate(nodes)

    @cached_property
    def _live(self) -> LiveFilter:
        return LiveFilter(chain_of(self.history), prior_of(self.history))

    def _follow(self, memory: Memory, time_s: float, point_km: np.ndarray, snapped: bool) -> Belief:
        """The belief after one more noisy report.

        The filter moves in slots, and a second report within a slot takes the place of the first.
        So it remembers the belief `before` the present slot, as well as the one `after` it.
        """
        live, interval_s = self._live, self.history.interval_s
        gap_slots = (time_s - memory.get("slot_s", -np.inf)) / interval_s
        if abs(gap_slots) > LONGEST_GAP_SLOTS:
            memory.update(slot_s=time_s, before=live.START, recent=[])
        elif (n_slots := round(gap_slots)) > 0:
            memory["slot_s"] += n_slots * interval_s
            belief = memory["after"]
            for between_km in np.linspace(memory["recent"][-1], point_km, n_slots + 1)[1:-1]:
                if isinstance(self.base, Drift):  # It is judged slot by slot, so bridge the gap.
                    belief = self._updated(belief, memory["recent"], between_km, snapped)
                else:
                    belief = live.step(belief, _SILENCE)
            memory["before"] = belief
        else:
            memory["recent"].pop()
        memory["after"] = self._updated(memory["before"], memory["recent"], point_km, snapped)
        return memory["after"]

    def _updated(
        self, belief: Belief, recent: list[np.ndarray], point_km: np.ndarray, snapped: bool
    ) -> Belief:
        """The belief a slot later. The report joins the `recent` ones that its likelihood needs."""
        recent.append(point_km)
        del recent[: -1 - self.base.traits.recalls]
        roads, points_km = self.roads, np.array(recent)
        reports = Trips.from_nodes(
            roads, [roads.snap(points_km)], interval_s=self.history.interval_s
        )
        reports = replace(reports, placed_km=None if snapped else points_km, sent_mask=reports.sent)
        return self._live.step(belief, self.base.likelihood(reports), len(recent) - 1)

    def _best_node(self, belief: Belief) -> int:
        states, probability = belief
        nodes, row = np.unique(chain_of(self.history).node[states], return_inverse=True)
        beliefs = Beliefs(np.array([0, len(nodes)]), nodes, np.bincount(row, probability), 0)
        return int(self._used_service().best_nodes(beliefs)[0])

    def likelihood(self, reports: Trips) -> Likelihood:
        return Mechanism.likelihood(self, reports)  # Its reports are not distributed as the base's.

    def _attacked(self) -> Mechanism:
        return self.base._attacked()

    def _public(self) -> Mechanism:
        return self.base._public()

    def _stream_label(self) -> list[Any]:
        return self.base._stream_label()  # The same noise with and without it, to compare them.

    def diagnostics_of(self, trips: Trips, reports: Trips) -> dict[str, Any]:
        return self.base.diagnostics_of(trips, reports)

    def _disclosed(self, trips: Trips) -> np.ndarray:
        return self.base._disclosed(trips)

    def ranges(self, trips: Trips, reports: Trips) -> tuple[np.ndarray, np.ndarray]:
        return self.base.ranges(trips, reports)

    def __repr__(self) -> str:
        return f"{self.base!r} + filter"
