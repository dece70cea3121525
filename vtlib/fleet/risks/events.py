"""The true places that an attacker is after: trips' starts and ends, stops, and homes."""

import numpy as np

from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.stops import home_of, stops_of, trip_ends
from vtlib.fleet.risks.reports import apart_km

START, END, STOP = KINDS = range(3)
# A start or an end is an event that takes no time. Vehicles are numbered from 0.
EVENT = np.dtype(
    [("vehicle", int), ("kind", int), ("from_s", float), ("to_s", float), ("xy_km", float, 2)]
)
LEAST_DEPARTURES, HOME_SHARE, REST_S = 3, 0.25, 4 * 3600


def events_of(tracks: list[np.ndarray], centre: tuple[float, float]) -> np.ndarray:
    """Every trip's start and end, and every stop, as `EVENT`s in the plane around `centre`."""
    found = [np.empty(0, EVENT)]
    for vehicle, track in enumerate(tracks):
        for kind, rows in zip(KINDS, (*trip_ends(track), stops_of(track)), strict=True):
            events = np.empty(len(rows), EVENT)
            events["vehicle"], events["kind"] = vehicle, kind
            events["from_s"] = rows["start_s" if kind == STOP else "time_s"]
            events["to_s"] = rows["end_s" if kind == STOP else "time_s"]
            events["xy_km"] = to_plane_km(centre, rows["lat"], rows["lon"])
            found.append(events)
    return np.concatenate(found)


def homes_of(tracks: list[np.ndarray], centre: tuple[float, float]) -> dict[int, np.ndarray]:
    """Each vehicle's commonest place of departure, where that is a home and not a taxi rank.

    It must be left three times: either on a quarter of all trips, or after a long rest.
    """
    found = {}
    for vehicle, track in enumerate(tracks):
        if (home := home_of(track)) is None or home.departures < LEAST_DEPARTURES:
            continue
        at_km = to_plane_km(centre, home.lat, home.lon)
        starts, ends = trip_ends(track)
        there = apart_km(to_plane_km(centre, starts["lat"], starts["lon"]), at_km) < 0.15
        rested = (there[1:] & (starts["time_s"][1:] - ends["time_s"][:-1] > REST_S)).sum()
        if home.share >= HOME_SHARE or rested >= max(LEAST_DEPARTURES, home.departures / 2):
            found[vehicle] = at_km
    return found
