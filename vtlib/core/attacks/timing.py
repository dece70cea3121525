"""Beliefs about the moment of a report, carried over to the moment of a slot."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from vtlib.core.attacks.observations import plane_tracks
from vtlib.core.beliefs import Beliefs
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.traces.tracks import nearest_in_time
from vtlib.core.traces.trips import Trips


def on_slot_times(beliefs: Beliefs, reports: Trips, *, live: bool = False) -> Beliefs:
    """Interpolate beliefs that took each slot's nearest report as made at the slot's own time.

    A report that was made after its slot shows the vehicle too far on, so the slot's belief is
    mixed with the one before. Likewise with the one after, unless the tracker is `live`.
    """
    if not reports.tracks:
        return beliefs
    late, slot_s, owner = np.zeros(reports.n_slots), reports.time_s, reports.owner  # In slots.
    for trips, time_s, _ in plane_tracks(reports):
        own = np.isin(owner, trips)
        if len(time_s):
            nearest_s = time_s[nearest_in_time(time_s, slot_s[own])]
            late[own] = (nearest_s - slot_s[own]) / reports.interval_s
    late -= np.where(reports.sent, 0, np.round(late))  # Silent slots keep to the reports' clock.

    slots = np.arange(reports.n_slots)
    last = slots if live else reports.offsets[owner + 1] - 1
    neighbour = np.clip(np.where(late > 0, slots - 1, slots + 1), reports.offsets[owner], last)
    weights = np.r_[1 - np.abs(late), np.abs(late)]
    mixing = csr_array((weights, (np.r_[slots, slots], np.r_[slots, neighbour])))
    return Beliefs.of_table(mixing @ beliefs.table(reports.roads), beliefs.restarts)


def spread_along_roads(beliefs: Beliefs, roads: RoadNetwork, share: float) -> Beliefs:
    """Give a share of each node's probability to its neighbours, as the time is in doubt.

    A logger whose fixes all come a little later in their slots than usual draws a track that is
    just as plausible. So no evidence shows that error, and a belief must leave room for it.
    """
    if not share:
        return beliefs
    links = roads.matrix(np.ones(roads.n_edges))
    links = links + links.T
    table = beliefs.table(roads)
    spread = table @ diags_array(share / links.sum(axis=1)) @ links
    return Beliefs.of_table((1 - share) * table + spread, beliefs.restarts)
