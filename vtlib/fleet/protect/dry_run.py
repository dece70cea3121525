"""Try each link of a mechanism on a made-up drive, before it is trusted with real fixes."""

import math

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.sender import Sender, Stage
from vtlib.core.roads.geo import haversine_km
from vtlib.core.traces.batch import Batch
from vtlib.errors import InputError

UNMOVED_KM = 0.005  # Closer than GPS itself can tell.
N_FIXES, GAP_S = 60, 20.0
N_NODES = 3  # Few, since an LP is solved for each one's tile.


def refuse_missing_noise(mechanism: Mechanism) -> None:
    """Raise `InputError` if a link that is there to add noise would send the truth."""
    for stage in mechanism._stages():
        link, traits = stage.mechanism, stage.traits
        should_move = traits.adds_noise or (traits.shifts and not traits.on_grid)
        if traits.own_code:  # It may be meant only to thin or rename, unless it has an ε or draws.
            should_move = not math.isnan(link.eps_per_km) or _moves_at_random(stage)
        if should_move and (shift_km := _mean_shift_km(stage)) < UNMOVED_KM:
            has_eps = not math.isnan(link.eps_per_km)
            mend = "ε is per km, not per metre: usual values are 1 to 20. Lower it"
            raise InputError(
                f"{link!r} moves a position by {1000 * shift_km:.1f} m on average, so it would "
                f"send the truth. {mend if has_eps else 'Make its shift larger'}, or to send "
                "true positions on purpose, use none."
            )


def _moves_at_random(stage: Stage) -> bool:
    """Whether other draws send the same fix elsewhere. Code for whole tracks is not tried."""
    if stage.traits.whole_track:  # It may look its vehicle up, and a file's rows are checked.
        return False
    fixes = _drive(stage)
    first, second = (Sender([stage], stream(seed, "probe"))(fixes) for seed in (0, 1))
    _, in_first, in_second = np.intersect1d(first.source, second.source, return_indices=True)
    first, second = first[in_first], second[in_second]
    return bool(((first.lat != second.lat) | (first.lon != second.lon)).any())


def _mean_shift_km(stage: Stage) -> float:
    """How far the link moves the fixes of a drive. NaN if it sends none."""
    fixes = _drive(stage)
    if not len(sent := Sender([stage], stream(0, "probe"))(fixes)):
        return math.nan
    true = fixes[sent.source]
    return float(haversine_km(true.lat, true.lon, sent.lat, sent.lon).mean())


def _drive(stage: Stage) -> Batch:
    """Some made-up fixes, on the link's roads if it has any."""
    rows = np.arange(N_FIXES)
    fixes = Batch(GAP_S * rows, 45 + 0.002 * rows, np.full(N_FIXES, 10.0), 0 * rows, rows)
    if stage.mechanism._history is None:
        return fixes
    roads = stage.mechanism.roads
    nodes = np.repeat(stream(0, "drive").integers(roads.n_nodes, size=N_NODES), N_FIXES // N_NODES)
    return fixes.at(roads.lat[nodes], roads.lon[nodes])
