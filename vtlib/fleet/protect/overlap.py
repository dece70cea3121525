"""Tell whether the traces to protect are among those that a mechanism learned from.

A model of the very fixes that it protects would leak them. A saved mechanism holds no fix to
compare with, so it holds a Bloom filter: a table of bits, of which each *step* of history sets one.
A step is a minute, with where the vehicle was in it and where it was next, to about 100 m. Rounding
the fixes or renaming the vehicles leaves most steps as they were.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.tracks import TRACK
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

DECIMALS = 3  # About 100 m. Fixes that are rounded more than this cannot be matched to roads.
BITS_PER_STEP = 32  # So one wrong guess in 32 is a hit too, and guessing finds no position.
SAVED_EVERY_MIN = 5  # Saved steps lie apart, or a route could be followed from each to the next.
COINCIDENCE = 0.1  # Allowed for: the chance that another vehicle made the same step at that time.
FALSE_ALARM = 1e-4  # The chance of refusing traces that history does not hold.


class Sketch(NamedTuple):
    """A Bloom filter of history's steps. Only one who has a drive's fixes can look it up."""

    bits: np.ndarray  # Packed, eight to a byte.
    every_min: np.ndarray  # A scalar: it holds the steps of one minute in this many.

    @classmethod
    def of(cls, history: Trips, every_min: int = 1) -> "Sketch":
        """The sketch of the real fixes of history's trips."""
        hashes = [np.empty(0, np.uint64)]
        start_s = history.start_s - history.interval_s
        end_s = history.start_s + history.lengths * history.interval_s
        for vehicle, own in pd.Series(start_s).groupby(history.vehicle).indices.items():
            track = history.tracks.get(vehicle, np.empty(0, TRACK))
            # A selection of trips still has all its vehicles' fixes, but learns nothing from them.
            track = track[_during(track["time_s"], start_s[own], end_s[own])]
            hashes.append(_steps(track["time_s"], track["lat"], track["lon"], every_min))
        steps = np.concatenate(hashes)
        bits = np.zeros(BITS_PER_STEP * max(len(steps), 1), bool)
        bits[steps % len(bits)] = True
        return cls(np.packbits(bits), np.array(every_min))

    def refuse_overlap(self, fixes: Fixes) -> None:
        """Raise `InputError` if more of a run of the fixes' steps are hits than chance explains."""
        usable = np.flatnonzero(np.isfinite(fixes.time_s + fixes.lat + fixes.lon))
        order = usable[np.lexsort((fixes.time_s[usable], fixes.vehicle[usable]))]
        columns = fixes.time_s[order], fixes.lat[order], fixes.lon[order]
        steps = _steps(*columns, int(self.every_min))
        bits = np.unpackbits(self.bits)
        if _has_unlikely_run(bits[steps % len(bits)]):
            raise InputError(
                "The history holds some of the very fixes that are to be protected. The mechanism "
                "would give them away, and no guarantee covers that. Fit it on other vehicles or "
                "earlier days (--history)."
            )


def _during(time_s: np.ndarray, start_s: np.ndarray, end_s: np.ndarray) -> np.ndarray:
    """Mark the times that lie in any of these spans."""
    n_started = np.searchsorted(np.sort(start_s), time_s)
    return n_started > np.searchsorted(np.sort(end_s), time_s)


def _steps(time_s: np.ndarray, lat: np.ndarray, lon: np.ndarray, every_min: int) -> np.ndarray:
    """A 64-bit hash of each step, in order. A vehicle that stands makes none."""
    minute = (time_s // 60).astype(np.int64)
    first = np.flatnonzero(np.diff(minute, prepend=minute[:1] - 1))
    north, east = (np.round(x[first] * 10**DECIMALS).astype(np.int64) for x in (lat, lon))
    moves = np.abs(np.diff(north)) + np.abs(np.diff(east)) > 1  # GPS jitter can cross one border.
    step = np.flatnonzero(moves & (minute[first[:-1]] % every_min == 0))
    hashes = np.zeros(len(step), np.uint64)
    for part in (minute[first[step]], north[step], east[step], north[step + 1], east[step + 1]):
        hashes = _mixed(hashes + part.astype(np.uint64))
    return hashes


def _mixed(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Saved files depend on it, so it is no library's to change."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def _has_unlikely_run(hit: np.ndarray) -> bool:
    """A scan statistic, over runs of all the steps, of half as many, and so on."""
    so_far = np.r_[0, np.cumsum(hit, dtype=np.int64)]
    width = len(hit)
    while width:
        most_hits = (so_far[width:] - so_far[:-width]).max()
        chance = binom.sf(most_hits - 1, width, COINCIDENCE + 1 / BITS_PER_STEP)
        if chance * (len(hit) - width + 1) < FALSE_ALARM:
            return True
        width //= 2
    return False
