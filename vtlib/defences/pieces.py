"""Short pieces of a track, with gaps between them, each of which gets its own shift in time."""

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.traces.batch import Memory
from vtlib.core.traces.stops import STOP_S


def cut_pieces(
    time_s: np.ndarray, piece_s: float, gap_s: float, memory: Memory, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """When each fix's piece opened, and that piece's random number from 0 to 1.

    A piece opens at a fix, and holds those up to `piece_s` later. The fixes after that are in its
    gap. Only times count, so where a piece opens says nothing of where its trip began. For the
    same reason, a logger that wakes from a silence does so at a random point of the cycle.
    """
    # When the last fix came, when its piece opened, and that piece's number. All are long ago.
    long_ago_s = time_s[0] - piece_s - gap_s - 2 * STOP_S
    latest = memory.setdefault("piece", np.array([long_ago_s, long_ago_s, 0.0]))
    return _cut(latest, time_s, piece_s, gap_s, rng.random((len(time_s), 2)))


@kernel()
def _cut(
    latest: np.ndarray, time_s: np.ndarray, piece_s: float, gap_s: float, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    last_s, since_s, draw = latest
    opened_s, drawn = np.empty(len(time_s)), np.empty(len(time_s))
    for i, now_s in enumerate(time_s):
        if now_s - since_s >= piece_s + gap_s:
            since_s, draw = now_s, draws[i, 0]
            if now_s - last_s > max(STOP_S, gap_s):
                since_s -= draws[i, 1] * (piece_s + gap_s)
        opened_s[i], drawn[i], last_s = since_s, draw, now_s
    latest[:] = last_s, since_s, draw
    return opened_s, drawn
