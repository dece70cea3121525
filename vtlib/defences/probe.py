"""`probe`, for a buyer of traffic data: short true pieces of driving that are hard to join up."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.roads.geo import haversine_km
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.reports import STAMP_S
from vtlib.core.traces.stops import STOP_S
from vtlib.core.traces.trips import Trips
from vtlib.defences.pieces import cut_pieces
from vtlib.defences.public_cells import PublicCells, cells_of
from vtlib.defences.stays import standing
from vtlib.defences.unchanged import NO_NOISE, Noiseless
from vtlib.errors import InputError, positive, positive_or_zero, whole

AROUND_STAY_S = 900.0  # A stay hides its cell for this long before it, and after it.
KNOWN_AFTER_S = 2 * STOP_S  # By then a fix is known to be part of a stay, or not.
ON_ROAD_KM = 0.1  # Nodes are at most 120 m apart, so a fix further from any is off the roads.
FEWEST_USERS = 5  # A usual least cell count. Fewer are counted as none.
ROAD_USERS = "road_users"  # The name of the one model of history.


class _Held(NamedTuple):
    """The recent fixes of one vehicle, as columns."""

    time_s: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    trip: np.ndarray
    source: np.ndarray
    piece: np.ndarray
    opened_s: np.ndarray  # When its piece did.
    shift_s: np.ndarray
    cell: np.ndarray
    stood_s: np.ndarray
    waiting: np.ndarray  # It is in a piece and on a busy road, and has yet to be sent or dropped.


class Probe(Noiseless):
    """True positions on busy roads, in short pieces under fresh pseudonyms, at shifted times.

    Nothing is sent from the public cell in which a trip starts or ends. A trip ends at a stay of
    three minutes, or at a silence that long. It has no formal guarantee: whoever sees the vehicle
    can find that piece, and where few others drive, pieces can be joined by road and by habit.

    Parameters
    ----------
    piece_s, gap_s : float
        The longest that a piece lasts, and the least time from its end to the next.
    shift_s : float
        Each piece's times are moved by up to this much, earlier or later.
    min_vehicles : int
        Only roads that so many vehicles of history use are reported on. With 0, all are, and no
        history is needed.
    cell_nodes : int
        The fewest junctions in a cell.

    Notes
    -----
    These are its rules, and their reasons.

    - Nothing is sent from the cell of a stay, for 15 minutes before and after it. The record's two
      ends count as stays. The edge of the silence is then a public border, and no circle around the
      home.
    - A fix must have another cell within 15 minutes on each side. So driving along a border, or
      round the block, releases nothing.
    - Nothing is sent on quiet roads, or over 100 m from a node, as a quiet road names its driver. A
      `min_vehicles` from 1 to 4 is refused, as it would show history's own routes.
    - Pieces follow each other by time alone, and a logger wakes at a random point of that cycle. So
      no piece begins a known time from home. A piece with one fix left is dropped.
    - Each piece's times are moved by a whole number of slots, drawn uniformly. At their true times,
      pieces are easily joined across the gaps.

    It finds stays itself, as three minutes within 75 m, and takes no notice of trip numbers or
    fares. It needs true positions, so it cannot follow noise or a grid in a chain.
    """

    name = "probe"
    _withholds = "fixes in a trip's first or last cell, on a quiet road, or between pieces"
    _witness = (
        "It sends true positions. Whoever sees the vehicle can find that piece, and where few "
        "others drive, pieces can be joined by road and by habit."
    )

    def __init__(
        self,
        *,
        piece_s: float = 120,
        gap_s: float = 120,
        shift_s: float = 300,
        min_vehicles: int = 10,
        cell_nodes: int = 100,
    ) -> None:
        self.piece_s, self.gap_s = positive("piece_s", piece_s), positive("gap_s", gap_s)
        self.shift_s = positive_or_zero("shift_s", shift_s)
        self.min_vehicles = whole("min_vehicles", min_vehicles, 0)
        self.cell_nodes = whole("cell_nodes", cell_nodes)
        if 0 < self.min_vehicles < FEWEST_USERS:
            raise InputError(
                f"With min_vehicles={min_vehicles}, the roads reported on would show where single "
                f"vehicles of history drove. Give {FEWEST_USERS} or more, or 0 for all roads."
            )
        self._traits = replace(
            NO_NOISE,
            needs_nodes=True,
            learns=(ROAD_USERS,) if self.min_vehicles else (),
            silent=True,
            shows_trips=True,
            holds_s=self._wait_s + self.shift_s,
        )

    @property
    def cells(self) -> PublicCells:
        """The public cells of the roads that it was fitted on."""
        return cells_of(self.history, self.cell_nodes)

    @property
    def kept_share(self) -> float:
        """The share of the time that pieces cover, outside the end cells and on busy roads."""
        return self.piece_s / (self.piece_s + self.gap_s)

    @property
    def _wait_s(self) -> float:
        """From a piece's opening until every stay that could hide some of it is known."""
        return self.piece_s + AROUND_STAY_S + KNOWN_AFTER_S

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        if memory and fixes.time_s[0] < _Held(*memory["held"]).time_s[-1]:
            memory.clear()  # The clock stepped back, so what is held cannot be judged.
        opened_s, draw = cut_pieces(fixes.time_s, self.piece_s, self.gap_s, memory, rng)
        in_piece = fixes.time_s - opened_s <= self.piece_s
        new = _Held(
            *(fixes.time_s, fixes.lat, fixes.lon, fixes.trip, fixes.source),
            piece=np.asarray(fixes.renamed(np.round(opened_s / STAMP_S)).piece),
            opened_s=opened_s,
            shift_s=self._shifts_s(draw),
            cell=self.cells.of(fixes.lat, fixes.lon),
            stood_s=standing(fixes, memory).for_s,
            waiting=in_piece & self._on_busy_road(fixes),
        )
        earlier = memory.get("held", [column[:0] for column in new])
        memory["held"] = [np.concatenate(pair) for pair in zip(earlier, new, strict=True)]
        return self._drain(fixes.time_s[-1], memory)

    def _shifts_s(self, draw: np.ndarray) -> np.ndarray:
        """Uniform, in whole slots, so that the stamps stay on the clock that all vehicles share."""
        step_s = self._gap_s or STAMP_S
        most = self.shift_s // step_s
        return step_s * (np.floor(draw * (2 * most + 1)) - most)

    def _on_busy_road(self, fixes: Batch) -> np.ndarray:
        roads, node = self.roads, fixes.nodes
        near = haversine_km(fixes.lat, fixes.lon, roads.lat[node], roads.lon[node]) <= ON_ROAD_KM
        if not self.min_vehicles:
            return near
        return near & (road_users_of(self.history)[node] >= self.min_vehicles)

    def _drain(self, time_s: float, memory: Memory) -> Batch:
        held = _Held(*memory["held"])
        settled = held.waiting & (held.opened_s + self._wait_s <= time_s)
        rows = np.flatnonzero(settled)
        if len(rows):
            rows = rows[~_in_end_cell(held, len(self.cells))[rows]]
            # One fix alone shows no speed, so it would be a risk for nothing.
            follows = held.piece[rows[1:]] == held.piece[rows[:-1]]
            rows = rows[(np.r_[False, follows] | np.r_[follows, False])[: len(rows)]]
        held.waiting[settled] = False

        # Older fixes bear on none that waits or is to come. The last of them may begin a silence.
        oldest_s = min(time_s - self._wait_s, held.time_s[-1]) - AROUND_STAY_S
        first = max(held.time_s.searchsorted(oldest_s) - 1, 0)
        memory["held"] = [column[first:].copy() for column in held]
        stamp_s = np.round(held.time_s[rows] + held.shift_s[rows], 3)
        lat, lon, trip, source, piece = (column[rows] for column in held[1:6])
        return Batch(stamp_s, lat, lon, trip, source, piece)


def road_users_of(history: Trips) -> np.ndarray:
    """How many of history's vehicles pass each node. Under `FEWEST_USERS`, it gives 0."""

    def count() -> np.ndarray:
        users = np.zeros(history.roads.n_nodes, np.int32)
        for _, slots in history.slots_by_vehicle():
            users[np.unique(history.node[slots])] += 1
        return np.where(users >= FEWEST_USERS, users, 0)

    return history.models.get(ROAD_USERS, count)


def _in_end_cell(held: _Held, n_cells: int) -> np.ndarray:
    """Which fixes are in a cell where the vehicle stays, up to `AROUND_STAY_S` before or after.

    The first and the last fix count as stays. Neither is near a settled fix unless it is one.
    """
    time_s = held.time_s
    silence = np.diff(time_s) > STOP_S
    stays = np.r_[True, silence] | np.r_[silence, True]
    # A stay is noticed after three minutes, and takes in the fixes of those minutes too.
    noticed = held.stood_s >= STOP_S
    from_s = np.where(noticed, time_s - np.minimum(held.stood_s, KNOWN_AFTER_S), np.inf)
    stays |= np.minimum.accumulate(from_s[::-1])[::-1] <= time_s

    until_s = np.r_[np.where(silence, time_s[1:], time_s[:-1]), time_s[-1]]
    after = _after_stay(time_s, until_s, held.cell, stays, n_cells)
    back_s = -time_s[::-1]
    before = _after_stay(back_s, back_s, held.cell[::-1].copy(), stays[::-1].copy(), n_cells)
    return after | before[::-1]


@kernel()
def _after_stay(
    time_s: np.ndarray, until_s: np.ndarray, cell: np.ndarray, stays: np.ndarray, n_cells: int
) -> np.ndarray:
    """Which fixes are in the cell of a recent stay, or have been in no other cell for as long."""
    stayed_s, elsewhere_s = np.full(n_cells, -np.inf), -np.inf
    hidden = np.empty(len(time_s), np.bool_)
    for i, now_s in enumerate(time_s):
        if stays[i]:
            stayed_s[cell[i]] = until_s[i]
        if i and cell[i] != cell[i - 1]:
            elsewhere_s = time_s[i - 1]
        hidden[i] = (
            now_s - stayed_s[cell[i]] <= AROUND_STAY_S or now_s - elsewhere_s > AROUND_STAY_S
        )
    return hidden
