"""Tracks: rows of time and position, by name. They hold raw fixes, and what a recipient sees.

A track is a structured array in order of time, with parked fixes included. Its name is a vehicle's
id, or a pseudonym.
"""

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import offsets_of
from vtlib.core.store import Arrays

# `trip` counts a vehicle's trips from 0, and is `PARKED` for a fix that belongs to none.
TRACK = np.dtype([("time_s", "f8"), ("lat", "f8"), ("lon", "f8"), ("trip", "i4")])
PARKED = -1
Tracks = dict[str, np.ndarray]  # By vehicle, or by pseudonym. Each array owns its memory.


def new_track(
    time_s: np.ndarray, lat: np.ndarray, lon: np.ndarray, trip: np.ndarray | int = PARKED
) -> np.ndarray:
    """A track from its columns."""
    track = np.empty(len(time_s), TRACK)
    track["time_s"], track["lat"], track["lon"], track["trip"] = time_s, lat, lon, trip
    return track


def times_of(time_s: np.ndarray) -> pd.DatetimeIndex:
    """Seconds since 1970 as UTC times, to the millisecond."""
    return pd.to_datetime(np.round(time_s * 1000).astype("datetime64[ms]"), utc=True)


def seconds_of(times: pd.Series) -> np.ndarray:
    """The inverse of `times_of`. Times with no zone are UTC."""
    return times.to_numpy("datetime64[us]").astype(np.int64) / 1e6


def nearest_in_time(times_s: np.ndarray, wanted_s: np.ndarray) -> np.ndarray:
    """For each wanted time, the position of the nearest of the sorted `times_s`."""
    return np.searchsorted((times_s[1:] + times_s[:-1]) / 2, wanted_s)


def tracks_to_arrays(tracks: Tracks) -> Arrays:
    """Tracks laid end to end, for a file."""
    return {
        "track_names": np.array(list(tracks), str),
        "track_offsets": offsets_of([len(track) for track in tracks.values()]),
        "tracks": np.concatenate([np.empty(0, TRACK), *tracks.values()]),
    }


def tracks_from_arrays(arrays: Arrays) -> Tracks:
    """The inverse of `tracks_to_arrays`."""
    rows = np.split(arrays["tracks"], arrays["track_offsets"][1:-1])
    return {
        name: row.copy() for name, row in zip(arrays["track_names"].tolist(), rows, strict=False)
    }
