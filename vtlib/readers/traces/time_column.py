"""Which of several columns of times is the fix's own.

A feed often has two: when the fix was taken, and when a server asked for it or stored it. The
fix's own time is the earlier one, and under it a vehicle's speed changes smoothly.
"""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from vtlib.errors import InputError
from vtlib.readers.cells import Floats, plain, shown
from vtlib.readers.table import Chunk, Table
from vtlib.readers.traces import names
from vtlib.readers.traces.labels import Labels
from vtlib.readers.traces.layout import Layout, time_fields
from vtlib.readers.traces.options import Options, option
from vtlib.readers.traces.rows import read_places, read_times
from vtlib.readers.traces.steps import steps_of

_SAMPLE_ROWS = 20_000
_LIKE_A_TIME = re.compile(r"\d\d:\d\d|\dT\d{6}|^\d{10}(\d{3}){0,3}([.,]\d+)?$")
_SAME_MOMENT_S = 2.0
_ZONE_STEP_S = 900  # Time zones differ by whole quarters of an hour.
_MOVE_M = 20.0  # Beyond the wander of a standing vehicle's fixes.
_NEARLY_ALL = 0.9
_MUCH_SMOOTHER = 0.7
_NO_ROUGHER = 1.25  # Such a factor lies within the chance of a sample.


@dataclass
class TimeChoice:
    """The column that is taken, and what the user is told."""

    column: int
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Clock:
    """How a sample of the fixes moves under one column of times."""

    column: int
    title: str
    time_s: Floats
    is_local: bool
    readable: float  # The share of the rows.
    stalled: float  # The share of the moves in which no time passes.
    roughness: float  # The mean change of speed from step to step, over the mean speed.

    @property
    def named_for_fix(self) -> bool:
        return bool(names.TIME_OF_FIX.search(plain(self.title)))


def choose_time(table: Table, chunk: Chunk, layout: Layout, options: Options) -> TimeChoice:
    """Weigh the layout's time column against all others that hold times."""
    choice, used = TimeChoice(layout.time), layout.roles()
    rivals = [
        column
        for column, title in enumerate(layout.header)
        if column not in used
        and not names.TIME_OF_ARRIVAL.search(plain(title))
        and any(map(_LIKE_A_TIME.search, chunk.sample(column)))
    ]
    if not rivals:
        return choice
    head = Chunk([cells[:_SAMPLE_ROWS] for cells in chunk.columns], chunk.first_row)
    best, *others = _clocks(table, head, layout, options, rivals)
    doubts: dict[str, str] = {}
    for rival in others:
        if fault := _fault(best, rival):
            choice.column = rival.column
            choice.notes = [
                f"Times come from the column {shown(rival.title)}, and not from "
                f"{shown(best.title)}, {fault}."
            ]
            best, doubts = rival, {}
        elif _may_be_better(best, rival):
            doubts[rival.title] = (
                f"{table.label}: times come from the column {shown(best.title)}, but "
                f"{shown(rival.title)} differs from it, and may be when the fixes were taken. Set "
                f"{option('time_column')} to the one that is."
            )
    choice.warnings = list(doubts.values())
    return choice


def _clocks(
    table: Table, chunk: Chunk, layout: Layout, options: Options, rivals: list[int]
) -> list[_Clock]:
    """The layout's own clock, then those of the rivals that can be read."""
    places = read_places(table, chunk, layout, options)
    vehicle = np.zeros(len(chunk), np.int64)  # Not yet settled, so all columns of ids count.
    for column in (layout.vehicle, *layout.other_ids.values()):
        if column is not None:
            labels = Labels.of(chunk.columns[column])
            vehicle = np.unique(vehicle * len(labels.values) + labels.codes, return_inverse=True)[1]
    clocks = []
    for column in (layout.time, *rivals):
        timed = replace(layout, **time_fields(layout.header, chunk, options, column))
        try:
            stamps = read_times(table, chunk, timed, options, vehicle)
        except InputError:
            if column == layout.time:
                raise
            continue
        time_s = stamps.either_order_s
        rows = np.flatnonzero(np.isfinite(time_s + places.lat + places.lon))
        steps = steps_of(vehicle[rows], time_s[rows], places.lat[rows], places.lon[rows])
        moves, takes_time = steps.length_m > _MOVE_M, steps.time_s > 0
        speeds = steps.length_m[takes_time] / steps.time_s[takes_time]
        clock = _Clock(
            column=column,
            title=layout.header[column],
            time_s=time_s,
            is_local=bool(stamps.local[rows].any()),
            readable=float(np.isfinite(time_s).mean()),
            stalled=(moves & ~takes_time).sum() / max(moves.sum(), 1),
            roughness=np.abs(np.diff(speeds)).sum() / max(speeds.sum(), 1),
        )
        clocks.append(clock)
    return clocks


def _fault(best: _Clock, rival: _Clock) -> str | None:
    """Why the rival is better, if it clearly is."""
    if best.readable < 0.5 < rival.readable:
        is_known = rival.named_for_fix or names.is_named(rival.title, names.TIME)
        return "which mostly holds no time" if is_known else None
    if rival.readable < _NEARLY_ALL * best.readable:
        return None
    if best.stalled > 0.5 and rival.stalled < 1 - _NEARLY_ALL:
        return "which stands still while the vehicles move"
    if not _is_earlier(best, rival):
        return None
    by_name = rival.named_for_fix and not best.named_for_fix
    if rival.roughness < _MUCH_SMOOTHER * best.roughness - 0.01 or (
        by_name and _is_as_smooth(best, rival)
    ):
        return f"which is typically {np.nanmedian(best.time_s - rival.time_s):.0f} s later"
    return None


def _may_be_better(best: _Clock, rival: _Clock) -> bool:
    if rival.named_for_fix and not best.named_for_fix:
        return len(_delays_s(best, rival)) > 0
    return _is_earlier(best, rival) and rival.roughness <= best.roughness + 0.01


def _delays_s(best: _Clock, rival: _Clock) -> Floats:
    """How much later the best clock is in each row. Empty if the two agree, but for a zone."""
    delay_s = best.time_s - rival.time_s
    delay_s = delay_s[np.isfinite(delay_s)]
    agree = np.abs(delay_s - _ZONE_STEP_S * np.round(delay_s / _ZONE_STEP_S)) <= _SAME_MOMENT_S
    return delay_s[:0] if agree.sum() >= _NEARLY_ALL * len(agree) else delay_s


def _is_earlier(best: _Clock, rival: _Clock) -> bool:
    """Whether the rival has a time for each fix, which comes before the best clock's."""
    delay_s = _delays_s(best, rival)
    if not len(delay_s) or best.is_local != rival.is_local:
        return False
    if best.is_local and np.median(delay_s) > _ZONE_STEP_S:  # The zones may differ too.
        return False
    runs = rival.stalled <= best.stalled + 1 - _NEARLY_ALL  # A trip's start time does not.
    return runs and bool(np.mean(delay_s >= -_SAME_MOMENT_S) >= _NEARLY_ALL)


def _is_as_smooth(best: _Clock, rival: _Clock) -> bool:
    return rival.roughness <= _NO_ROUGHER * best.roughness + 0.01
