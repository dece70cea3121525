"""Changing pseudonyms: by the clock, or with each trip."""

from dataclasses import replace

import numpy as np

from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.tracks import PARKED
from vtlib.defences.unchanged import NO_NOISE, Noiseless
from vtlib.errors import one_of, positive, positive_or_zero

DAY_S = 86_400


class Pseudonym(Noiseless):
    """The true position, under a fresh pseudonym for each trip or for each day in UTC."""

    name = "pseudonym"

    def __init__(self, *, per: str = "trip") -> None:
        self.per = one_of("per", per, ("trip", "day"))
        self._traits = replace(NO_NOISE, reads_trips=per == "trip", shows_trips=per == "trip")

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        by_day = self.per == "day"
        return fixes.renamed(fixes.time_s // DAY_S if by_day else trips_so_far(fixes, memory))


class Split(Noiseless):
    """Pieces of `piece_s` under fresh pseudonyms, each followed by `gap_s` of silence."""

    name = "split"
    _traits = replace(NO_NOISE, silent=True)

    def __init__(self, *, piece_s: float = 600, gap_s: float = 60) -> None:
        self.piece_s, self.gap_s = positive("piece_s", piece_s), positive_or_zero("gap_s", gap_s)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        # Each piece opens at a fix. On a steady clock, its phase would mark all of a vehicle's.
        time_s, period_s = fixes.time_s, self.piece_s + self.gap_s
        opened_s, first = np.empty(len(fixes)), 0
        while first < len(fixes):
            since_s = memory.get("opened_s", -np.inf)
            if not since_s <= time_s[first] < since_s + period_s:
                since_s = memory["opened_s"] = time_s[first]
            end = max(time_s.searchsorted(since_s + period_s), first + 1)
            opened_s[first:end], first = since_s, end
        return fixes.renamed(np.round(1000 * opened_s))[time_s - opened_s < self.piece_s]


def trips_so_far(fixes: Batch, memory: Memory) -> np.ndarray:
    """Each fix's trip, counted from 0. A parked fix goes with the trip before it, or the first."""
    driving = np.flatnonzero(fixes.trip != PARKED)
    changes = np.zeros(len(fixes), int)
    if len(driving):
        trip = fixes.trip[driving]
        changes[driving[0]] = trip[0] != memory.get("trip", trip[0])
        changes[driving[1:]] = trip[1:] != trip[:-1]
        memory["trip"] = trip[-1]
    count = memory.get("n_trips", 0) + np.cumsum(changes)
    memory["n_trips"] = count[-1]
    return count
