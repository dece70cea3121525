"""The true places that an attacker is after: trips' starts and ends, stops, and homes."""

import numpy as np

from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.stops import departures, home_of, stops_of, trip_ends
from vtlib.core.traces.tracks import PARKED, Tracks

START, END, STOP = KINDS = range(3)
# A start or an end is an event that takes no time. Vehicles are numbered from 0.
EVENT = np.dtype(
    [("vehicle", int), ("kind", int), ("from_s", float), ("to_s", float), ("xy_km", float, 2)]
)

NO_TRIP = "The fixes hold no trip."
NO_STOP = "The fixes show no stop of three minutes or more."
NO_HOME = (
    "The fixes show no home: no vehicle keeps staying at one place and setting out from it, on a "
    "quarter of its trips or after long rests."
)
NO_CROWD = "No other vehicle is active at the same time, so there is no crowd."


def events_of(tracks: list[np.ndarray], centre: tuple[float, float]) -> np.ndarray:
    """Every trip's start and end, and every stop, as `EVENT`s in the plane around `centre`."""
    found = [np.empty(0, EVENT)]
    for vehicle, track in enumerate(tracks):
        stops = stops_of(track)
        starts, ends = departures(track, stops)[0], trip_ends(track)[1]
        for kind, rows in (START, starts), (END, ends), (STOP, stops):
            events = np.empty(len(rows), EVENT)
            events["vehicle"], events["kind"] = vehicle, kind
            events["from_s"] = rows["start_s" if kind == STOP else "time_s"]
            events["to_s"] = rows["end_s" if kind == STOP else "time_s"]
            events["xy_km"] = to_plane_km(centre, rows["lat"], rows["lon"])
            found.append(events)
    return np.concatenate(found)


def homes_of(tracks: list[np.ndarray], centre: tuple[float, float]) -> dict[int, np.ndarray]:
    """The home of each vehicle that has one, in the plane around `centre`."""
    return {
        vehicle: to_plane_km(centre, home.lat, home.lon)
        for vehicle, track in enumerate(tracks)
        if (home := home_of(track)) and home.lived_in
    }


def untestable(tracks: Tracks) -> dict[str, str]:
    """The risks that these true tracks cannot show, whatever is sent, each with its reason."""
    driving = [track for track in tracks.values() if (track["trip"] != PARKED).any()]
    reasons: dict[str, str] = {}
    if not driving:
        reasons |= dict.fromkeys(("trip_start", "trip_end", "singled_out", "followed"), NO_TRIP)
    if not any(len(stops_of(track)) for track in tracks.values()):
        reasons["stop"] = NO_STOP
    if not any(home and home.lived_in for home in map(home_of, driving)):
        reasons["home"] = NO_HOME
    if len(tracks) < 2:
        reasons |= dict.fromkeys(("singled_out", "rejoined", "followed"), NO_CROWD)
    return reasons
