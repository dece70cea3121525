"""Mechanisms one fix at a time, distributed as they are on a whole track."""

import math
from collections.abc import Callable
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vtlib.core.mechanisms.anonymiser import FromFunction
from vtlib.core.mechanisms.base import OFF_MAP_KM, Mechanism, Reporter
from vtlib.core.mechanisms.chain import links_of
from vtlib.core.mechanisms.laplace import Laplace, planar_laplace
from vtlib.core.roads.geo import move, to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.traces.tracks import PARKED
from vtlib.defences import deployed
from vtlib.defences.filtered import Filtered
from vtlib.defences.less_often import LessOften
from vtlib.defences.remembering import Remembering
from vtlib.errors import InputError

Rng = np.random.Generator


class Fix(NamedTuple):
    time_s: float
    lat: float
    lon: float
    trip: int = 0
    piece: tuple[float, ...] = ()  # Fixes of different pieces go under different pseudonyms.

    def at(self, lat: Any, lon: Any) -> "Fix":
        return Fix(self.time_s, float(lat), float(lon), self.trip, self.piece)

    def within(self, piece: float) -> "Fix":
        return self._replace(piece=(*self.piece, piece))


Step = Callable[[Fix], Fix | None]  # It is given one vehicle's fixes at rising times.


def on_nodes(link: Mechanism) -> bool:
    """Whether it takes a real fix to the nearest node first."""
    on_points = getattr(link, "_on_points", False) or isinstance(link, LessOften)
    return not link._on_fixes and not (on_points and link._as_built())


def stages_of(mechanism: Mechanism) -> list[Mechanism]:
    """A chain's links. A filter of points comes after its base's, and there stands for itself."""
    stages = []
    for link in links_of(mechanism):
        stages += [*stages_of(link.base), link] if filters_points(link) else [link]  # type: ignore[attr-defined]
    return stages


def filters_points(link: Mechanism) -> bool:
    return isinstance(link, Filtered) and link._as_built() and not on_nodes(link)


def nearest_nodes(roads: RoadNetwork, lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
    """Each point's nearest node, or -1 if none is close enough to stand for it."""
    away_km, node = roads.tree.query(to_plane_km(roads.centre, lat, lon))
    return np.where(away_km <= OFF_MAP_KM, node, -1)


def step_of(link: Mechanism, rng: Rng) -> Step:
    """Begin one vehicle's stream through one of `stages_of`."""
    own = link._overridden()
    thinned = isinstance(link, Filtered) and LessOften in map(type, links_of(link.base))
    if on_nodes(link) and thinned:
        raise InputError(f"{link.name} cannot take one fix at a time. Put less-often last.")
    if on_nodes(link) and ("obfuscate" not in own or {"report", "start"} & own):
        return _through_nodes(link, rng)
    if not link._as_built() or isinstance(link, FromFunction):
        raise InputError(
            f"{link.name} cannot take one fix at a time: it is written for all of a vehicle's "
            "fixes at once, and may use later ones. Protect a file with it."
        )
    return _step(link, rng)


def _through_nodes(link: Mechanism, rng: Rng) -> Step:
    roads, trip = link.roads, None
    report: Reporter = link.start(rng)

    def step(fix: Fix) -> Fix | None:
        nonlocal trip, report
        if (node := int(nearest_nodes(roads, fix.lat, fix.lon))) < 0:
            return None
        if trip not in (None, fix.trip):
            report = link.start(rng)
        trip, sent = fix.trip, report(node)
        if not isinstance(sent, int | np.integer) or not 0 <= sent < roads.n_nodes:
            raise InputError(f"{link.name} must report a node from 0 to {roads.n_nodes - 1}.")
        return fix.at(roads.lat[sent], roads.lon[sent])

    return step


@singledispatch
def _step(link: Mechanism, rng: Rng) -> Step:
    raise InputError(f"{link.name} cannot take one fix at a time. Protect a file with it.")


@_step.register
def _(link: Remembering, rng: Rng) -> Step:
    send = link._stream(rng)
    return lambda fix: fix.at(*send(fix.time_s, fix.lat, fix.lon))


@_step.register
def _(link: Filtered, rng: Rng) -> Step:
    piece: tuple[float, ...] = ()
    follow = link._stream_after()

    def step(fix: Fix) -> Fix | None:
        nonlocal piece, follow
        if fix.piece != piece:  # Or one pseudonym's reports would carry a trace of another's.
            piece, follow = fix.piece, link._stream_after()
        sent = follow(fix.time_s, fix.lat, fix.lon)
        return sent and fix.at(*sent)

    return step


@_step.register
def _(link: deployed.Trim, rng: Rng) -> Step:
    raise InputError(
        "trim cannot take one fix at a time: it must know where a trip ends before it sends the "
        "fixes that lead there. Protect each finished trip as a file."
    )


@_step.register
def _(link: deployed.Unchanged, rng: Rng) -> Step:
    return lambda fix: fix


@_step.register
def _(link: Laplace, rng: Rng) -> Step:
    return lambda fix: fix.at(*planar_laplace(fix.lat, fix.lon, link.eps_per_km, rng))


@_step.register
def _(link: deployed._Grid, rng: Rng) -> Step:
    return lambda fix: fix.at(*np.ravel(link._middles(np.r_[fix.lat], np.r_[fix.lon])))


@_step.register
def _(link: deployed.Coarse, rng: Rng) -> Step:
    east, north = rng.normal(0, link.size_km / 4, 2)
    shift = math.atan2(east, north), math.hypot(east, north)
    return lambda fix: fix.at(*deployed.cell_middles(*move(fix.lat, fix.lon, *shift), link.size_km))


@_step.register
def _(link: deployed.Offset, rng: Rng) -> Step:
    trips, drawn_for, bearing = _trip_counter(), -1, 0.0

    def step(fix: Fix) -> Fix:
        nonlocal drawn_for, bearing
        if (now := trips(fix) if link.per == "trip" else 0) != drawn_for:
            drawn_for, bearing = now, rng.uniform(0, 2 * np.pi)
        return fix.at(*move(fix.lat, fix.lon, bearing, link.km))

    return step


@_step.register
def _(link: deployed.Pseudonym, rng: Rng) -> Step:
    trips = _trip_counter()
    return lambda fix: fix.within(fix.time_s // deployed.DAY_S if link.per == "day" else trips(fix))


@_step.register
def _(link: deployed.Split, rng: Rng) -> Step:
    opened_s = -math.inf

    def step(fix: Fix) -> Fix | None:
        nonlocal opened_s
        if fix.time_s >= opened_s + link.piece_s + link.gap_s:
            opened_s = fix.time_s
        return fix.within(opened_s) if fix.time_s - opened_s < link.piece_s else None

    return step


@_step.register
def _(link: LessOften, rng: Rng) -> Step:
    trip, count = None, 0

    def step(fix: Fix) -> Fix | None:
        nonlocal trip, count
        trip, count = fix.trip, count + 1 if fix.trip == trip else 0
        return None if count % link.every else fix

    return step


def _trip_counter() -> Callable[[Fix], int]:
    """Counts trips from 0. A parked fix goes with the trip before it, or else the first."""
    last, count = PARKED, 0

    def counted(fix: Fix) -> int:
        nonlocal last, count
        if fix.trip != PARKED:
            last, count = fix.trip, count + (last not in (PARKED, fix.trip))
        return count

    return counted
