"""What is left of a guarantee in a chain, and witnesses of a violation in words."""

import math
from collections.abc import Sequence

import numpy as np

from vtlib.core.mechanisms.sender import Stage
from vtlib.core.mechanisms.traits import HOLDS, Guarantee
from vtlib.core.roads.network import RoadNetwork

_STOP = (
    "Trips are cut from the true positions: a vehicle that stays within 75 m for three minutes "
    "ends its trip, and one that strays a metre further does not."
)


def of_chain(stages: Sequence[Stage], *, on_fixes: bool) -> Guarantee:
    """The first noisy link's guarantee, if no other link can leak round it.

    Links before it must move all points alike, and links after it must see its reports alone. And
    no link may choose its silences or pseudonyms by the true positions.
    """
    noisy = [i for i, stage in enumerate(stages) if stage.traits.adds_noise]
    if not noisy and len(stages) == 1:
        return stages[0].mechanism.guarantee()
    if not noisy:
        reason = "No link adds fresh noise to each report, so some report rules out a close point."
        return Guarantee("violated", math.nan, reason)
    noise, before = stages[noisy[0]], stages[: noisy[0]]
    others = [*before, *stages[noisy[0] + 1 :]]
    name, own = noise.mechanism.name, noise.mechanism.guarantee()

    for stage in stages if own.status == "unknown" else others:
        if stage.traits.own_code:
            return _unknown(
                f"{stage.mechanism.name} is your own code. It may stretch distances, or let the "
                "truth through in its silences, times or pseudonyms, so no guarantee is known to "
                "pass it."
            )
    for stage in others:
        if stage.traits.shows_trips:
            reason = f"{stage.mechanism.name} shows when trips start or end, whatever the noise."
            return Guarantee("violated", own.eps_per_km, f"{reason} {_STOP}")
    if own.status not in HOLDS:
        if any(stage.traits.moves or stage.traits.silent for stage in others):
            return _unknown(f"{name} has no guarantee, and no other link is known to add one.")
        return own._replace(reason=f"That of {name}. {own.reason}") if others else own
    for stage in before:
        if stage.traits.on_grid:
            reason = (
                f"{stage.mechanism.name} comes before the noise, and takes two points either side "
                "of a border, however close, a whole cell apart. Put it after the noise."
            )
            certain = len(stages) == 2 and not stage.traits.shifts
            return Guarantee("violated", own.eps_per_km, reason) if certain else _unknown(reason)
    for stage in stages if on_fixes else ():
        link = stage.mechanism.name
        if stage.traits.reads_trips or stage.traits.every > 1:
            return _unknown(f"{link} starts afresh at each trip, which can show. {_STOP}")
        if stage.traits.needs_nodes:
            return _unknown(
                f"On real fixes {link} takes each to its nearest node, withholds those off the "
                "map and starts afresh at each true trip. No guarantee covers those steps."
            )
    reason = f"That of {name}, round which no other link can leak. {own.reason}"
    return own._replace(reason=reason) if others else own


def _unknown(reason: str) -> Guarantee:
    return Guarantee("unknown", math.nan, reason)


def witness(roads: RoadNetwork, can: int, cannot: int, report: int) -> str:
    """A violation in words: no ε bounds the ratio of a positive probability to zero."""
    return (
        f"node {can} can report node {report}, but node {cannot}, "
        f"{1000 * roads.distance_km(can, cannot):.0f} m away, never does"
    )


def border_witness(roads: RoadNetwork, can_report: np.ndarray, report: int) -> str:
    """The witness of the closest two neighbours of which only one can make a report."""
    edges = np.flatnonzero(can_report[roads.tail] & ~can_report[roads.head])
    edge = edges[np.argmin(roads.distance_km(roads.tail[edges], roads.head[edges]))]
    return witness(roads, roads.tail[edge], roads.head[edge], report)
