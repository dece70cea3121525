"""Reports that are as good as fixes go through the map matcher, which places them to the metre."""

from typing import NamedTuple

import numpy as np

from vtlib.core.roads.pieces import position_km
from vtlib.core.traces.trips import Trips
from vtlib.matching.matcher import Matcher
from vtlib.tracker.seen import Seen


class Routed(NamedTuple):
    """One a slot."""

    xy_km: np.ndarray
    node: np.ndarray
    gap_s: np.ndarray  # Between the reports before and after it; infinite if no route joins them.


def routed(reports: Trips, seen: Seen) -> Routed:
    roads, slot_s = reports.roads, reports.time_s
    found = Routed(reports.xy_km.copy(), reports.node.copy(), np.full(reports.n_slots, np.inf))
    if len(seen.time_s):
        matcher = Matcher(roads, seen.xy_km)
        seen = seen.where(
            matcher.near(1000 * seen.xy_km) & (np.diff(seen.time_s, prepend=np.nan) != 0)
        )
    if not len(seen.time_s):
        return found
    routes = matcher.routes(np.unique(seen.offsets), seen.time_s, 1000 * seen.xy_km)
    progress_s = np.maximum.accumulate(routes.progress_s)
    slots, driven_s = [np.empty(0, int)], [np.empty(0)]
    for fixes in np.split(np.arange(len(progress_s)), np.flatnonzero(routes.starts)[1:]):
        trip, time_s = seen.offsets.searchsorted(fixes[0], "right") - 1, seen.time_s[fixes]
        own = np.arange(reports.offsets[trip], reports.offsets[trip + 1])
        own = own[(slot_s[own] >= time_s[0]) & (slot_s[own] <= time_s[-1])]
        before, after = (
            time_s.searchsorted(slot_s[own], "right") - 1,
            time_s.searchsorted(slot_s[own]),
        )
        found.gap_s[own] = time_s[after] - time_s[before]
        slots.append(own)
        driven_s.append(np.interp(slot_s[own], time_s, progress_s[fixes]))
    own, place = np.concatenate(slots), matcher.place_at(routes, np.concatenate(driven_s))
    edge = place.astype(np.int64)
    found.xy_km[own] = position_km(matcher.pieces, place)
    found.node[own] = np.where(place - edge < 0.5, roads.tail[edge], roads.head[edge])
    return found
