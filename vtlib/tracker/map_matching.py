"""Reports that are as good as fixes go through the map matcher, which places them to the metre."""

from typing import NamedTuple

import numpy as np

from vtlib.core.attacks.observations import Observations
from vtlib.core.roads.pieces import position_km
from vtlib.core.traces.trips import Trips
from vtlib.matching.matcher import Matcher


class MatchedSlots(NamedTuple):
    """Where the matcher puts each slot."""

    xy_km: np.ndarray
    node: np.ndarray
    gap_s: np.ndarray  # Between the reports before and after it; infinite if no route joins them.


def match_slots(reports: Trips, observed: Observations) -> MatchedSlots:
    """Match the observations to routes, and read off each slot's place between them."""
    roads, slot_s = reports.roads, reports.time_s
    found = MatchedSlots(reports.xy_km.copy(), reports.node.copy(), np.full(len(slot_s), np.inf))
    if len(observed.time_s):
        matcher = Matcher(roads, observed.xy_km)
        at_new_time = np.diff(observed.time_s, prepend=np.nan) != 0
        observed = observed.where(matcher.near(1000 * observed.xy_km) & at_new_time)
    if not len(observed.time_s):
        return found
    routes = matcher.routes(np.unique(observed.offsets), observed.time_s, 1000 * observed.xy_km)
    progress_s, trip_of = np.maximum.accumulate(routes.progress_s), observed.trip
    slots, driven_s = [np.empty(0, int)], [np.empty(0)]
    for rows in np.split(np.arange(len(progress_s)), np.flatnonzero(routes.starts)[1:]):
        trip, time_s = trip_of[rows[0]], observed.time_s[rows]
        own = np.arange(reports.offsets[trip], reports.offsets[trip + 1])
        own = own[(slot_s[own] >= time_s[0]) & (slot_s[own] <= time_s[-1])]
        before = time_s.searchsorted(slot_s[own], "right") - 1
        after = time_s.searchsorted(slot_s[own])
        found.gap_s[own] = time_s[after] - time_s[before]
        slots.append(own)
        driven_s.append(np.interp(slot_s[own], time_s, progress_s[rows]))

    own = np.concatenate(slots)
    place = matcher.place_at(routes, np.concatenate(driven_s))  # An edge, plus the share driven.
    edge = place.astype(np.int64)
    found.xy_km[own] = position_km(matcher.pieces, place)
    found.node[own] = np.where(place - edge < 0.5, roads.tail[edge], roads.head[edge])
    return found
