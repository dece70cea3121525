"""`departures`, for a buyer of demand data: the area and the quarter hour of each departure."""

from dataclasses import replace

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.roads.points import apart_km
from vtlib.core.traces.batch import Batch, Memory
from vtlib.core.traces.stops import CRAWL_KM_S, STOP_S, stops_of
from vtlib.defences.pseudonyms import DAY_S
from vtlib.defences.public_cells import PublicCells, cells_of
from vtlib.defences.stays import Standing, standing
from vtlib.defences.unchanged import NO_NOISE, Noiseless
from vtlib.errors import positive, whole

SAME_PLACE_KM = 0.3  # A later stay this near to a remembered place takes that place's cell.
LEFT_KM = 0.4  # A vehicle this far from its stay has departed.


class Departures(Noiseless):
    """One report for each departure from a stay: its public cell's middle, and a slot of a clock.

    It sends no route and no time of arrival. A buyer reads a trip from two reports in a row. The
    vehicle remembers where it has stayed, so that a home on a border always gives the same cell.
    It has no formal guarantee: a pseudonym shows the cells of home and work, a pair that few share.

    Parameters
    ----------
    cell_nodes : int
        The fewest junctions in a cell.
    slot_s : float
        The length of a slot. A vehicle's second departure in one takes the next.
    pseudonym_days : int
        All vehicles take a fresh pseudonym after so many days, at midnight in UTC.

    Notes
    -----
    A vehicle has departed when two fixes in a row are 400 m from its stay. A logger that sleeps has
    stayed where it fell silent. A later stay within 300 m of a remembered place takes that place's
    cell. Otherwise a home on a border would flicker between two cells, and so show that it lies on
    their border. A buyer takes a pseudonym's last trip to end where its first began.
    """

    name = "departures"
    _withholds = "fixes that are no departure"
    _witness = (
        "Two stays either side of a border never send the same report. A pseudonym shows the "
        "cells of home and work, a pair that few drivers share, and when it leaves them."
    )

    def __init__(
        self, *, cell_nodes: int = 100, slot_s: float = 900, pseudonym_days: int = 1
    ) -> None:
        self.cell_nodes, self.slot_s = whole("cell_nodes", cell_nodes), positive("slot_s", slot_s)
        self.pseudonym_days = whole("pseudonym_days", pseudonym_days)
        self._traits = replace(
            NO_NOISE,
            needs_nodes=True,
            on_grid=True,
            silent=True,
            shows_trips=True,
            holds_s=self.slot_s,
            lasting=("places",),
        )

    @property
    def cells(self) -> PublicCells:
        """The public cells of the roads that it was fitted on."""
        return cells_of(self.history, self.cell_nodes)

    def send_batch(self, fixes: Batch, memory: Memory, rng: np.random.Generator) -> Batch:
        if "stay" not in memory:  # A record is taken to begin at a stay.
            first = [fixes.time_s[0], fixes.lat[0], fixes.lon[0]]
            memory.update(last=np.array(first), stay=np.array([*first[1:], 1.0, 0.0]))
            memory.update(places=memory.get("places", np.empty(0)), slots=[])
        stood = standing(fixes, memory)
        columns = fixes.time_s, fixes.lat, fixes.lon
        rows, stays = _departures(memory["stay"], memory["last"], *columns, stood)
        left = fixes[rows]
        if not len(left):
            return left
        places = np.array([_remembered(lat, lon, memory) for lat, lon in stays])
        middles = self.cells.middles[self.cells.of(*places.T)]
        slots = [_free_slot(slot, memory) for slot in (left.time_s // self.slot_s).tolist()]
        stamp_s = self.slot_s * np.array(slots)
        sent = left.at(*middles.T).at_times(stamp_s)
        return sent.renamed(stamp_s // (DAY_S * self.pseudonym_days))

    def _at_true_times(self, rows: Batch, track: np.ndarray) -> Batch:
        """Each report tells where a stay was, so where one trip ended and the next began."""
        left_s, stops = track["time_s"][rows.source], stops_of(track)
        stays_s = np.r_[[track["time_s"][[0, 0]]], np.c_[stops["start_s"], stops["end_s"]]]
        latest = np.maximum(stays_s[:, 0].searchsorted(left_s) - 1, 0)
        return replace(rows[np.repeat(np.arange(len(rows)), 2)], time_s=stays_s[latest].ravel())


def _remembered(lat: float, lon: float, memory: Memory) -> np.ndarray:
    """The oldest remembered place near a stay. If there is none, the stay becomes one."""
    places = memory["places"].reshape(-1, 2)
    number = _first_near(places, lat, lon)
    if number == len(places):
        memory["places"] = np.append(places, [lat, lon])
    return memory["places"].reshape(-1, 2)[number]


def _free_slot(slot: float, memory: Memory) -> float:
    """The first slot from this one on that has no report. Stamps alone then give the order."""
    taken = [each for each in memory["slots"] if each >= slot]
    while slot in taken:
        slot += 1
    memory["slots"] = [*taken, slot]
    return slot


@kernel()
def _first_near(places: np.ndarray, lat: float, lon: float) -> int:
    for i in range(len(places)):
        if apart_km(places[i, 0], places[i, 1], lat, lon) <= SAME_PLACE_KM:
            return i
    return len(places)


@kernel()
def _departures(
    stay: np.ndarray,
    last: np.ndarray,
    time_s: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    stood: Standing,
) -> tuple[np.ndarray, np.ndarray]:
    """The fixes at which the vehicle has departed, and the stay that each leaves.

    It reads and updates the latest `stay` and the `last` fix. It takes two fixes in a row to
    depart, since one may be GPS error.
    """
    stay_lat, stay_lon, staying, was_away = stay
    last_s, last_lat, last_lon = last
    rows, stays, count = np.empty(len(time_s), np.int64), np.empty((len(time_s), 2)), 0
    for i, now_s in enumerate(time_s):
        away = staying and apart_km(stay_lat, stay_lon, lat[i], lon[i]) >= LEFT_KM
        if away and was_away:
            rows[count], stays[count, 0], stays[count, 1] = i, stay_lat, stay_lon
            count, staying = count + 1, 0.0
        # Many loggers sleep while parked, and wake some way into the next drive.
        step_km = apart_km(last_lat, last_lon, lat[i], lon[i])
        slept = now_s - last_s - step_km / CRAWL_KM_S >= STOP_S
        if stood.for_s[i] >= STOP_S:
            stay_lat, stay_lon, staying = stood.lat[i], stood.lon[i], 1.0
        elif slept and not staying:
            stay_lat, stay_lon, staying = last_lat, last_lon, 1.0
        was_away = (
            1.0 if staying and apart_km(stay_lat, stay_lon, lat[i], lon[i]) >= LEFT_KM else 0.0
        )
        last_s, last_lat, last_lon = now_s, lat[i], lon[i]
    stay[:] = stay_lat, stay_lon, staying, was_away
    last[:] = last_s, last_lat, last_lon
    return rows[:count], stays[:count]
