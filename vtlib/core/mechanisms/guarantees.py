"""What is left of a guarantee in a chain."""

import math
from collections.abc import Sequence

from vtlib.core.mechanisms.base import HOLDS, Guarantee, Mechanism
from vtlib.defences.deployed import Coarse, Deployed, Pseudonym, Unchanged
from vtlib.defences.less_often import LessOften

_STOP = (
    "Trips are cut from the true positions: a vehicle that stays within 75 m for three minutes "
    "ends its trip, and one that strays a metre further does not."
)


def of_chain(links: Sequence[Mechanism], *, on_fixes: bool) -> Guarantee:
    """The first noisy link's guarantee, if no other link can leak round it.

    Links before it must move all points alike, and links after it must see its reports alone. And
    no link may choose its silences or pseudonyms by the true positions.
    """
    noisy = [i for i, link in enumerate(links) if not adds_no_noise(link)]
    if not noisy:
        reason = "No link adds fresh noise to each report, so some report rules out a close point."
        return Guarantee("violated", math.nan, reason)
    noise, before, after = links[noisy[0]], links[: noisy[0]], links[noisy[0] + 1 :]
    own = _own(noise, on_fixes)

    def unknown(reason: str) -> Guarantee:
        return Guarantee("unknown", math.nan, reason)

    for link in links:
        if not _ours(link) and (link is not noise or own.status == "unknown"):
            return unknown(
                f"{link.name} is your own code. It may stretch distances, or let the truth through "
                "in its silences, times or pseudonyms, so no guarantee is known to pass it."
            )
    others = [*before, *after]
    for link in others:
        if getattr(link, "_shows_trips", False):
            reason = f"{link.name} shows when trips start or end, whatever the noise. {_STOP}"
            return Guarantee("violated", own.eps_per_km, reason)
    if own.status not in HOLDS:
        if all(isinstance(link, Unchanged | Pseudonym) for link in others):
            return own._replace(reason=f"That of {noise.name}. {own.reason}")
        return unknown(
            f"{noise.name} has no guarantee, and the other links are not known to add one."
        )
    for link in before:
        if getattr(link, "_on_grid", False):
            reason = (
                f"{link.name} comes before the noise, and takes two points either side of a "
                "border, however close, a whole cell apart. Put it after the noise."
            )
            certain = len(links) == 2 and not isinstance(link, Coarse)
            return Guarantee("violated", own.eps_per_km, reason) if certain else unknown(reason)
    for link in links if on_fixes else ():
        if isinstance(link, LessOften) or getattr(link, "_reads_trips", False):
            return unknown(f"{link.name} starts afresh at each trip, which can show. {_STOP}")
        if not link._on_fixes and not getattr(link, "_on_points", False):
            return unknown(
                f"On real fixes {link.name} takes each to its nearest node, withholds those off "
                "the map and starts afresh at each true trip. No guarantee covers those steps."
            )
    reason = f"That of {noise.name}, round which no other link can leak. {own.reason}"
    return own._replace(reason=reason) if others else own


def _own(link: Mechanism, on_fixes: bool) -> Guarantee:
    at_any_times = getattr(link, "_guarantee_on_fixes", None)
    return at_any_times() if on_fixes and at_any_times and link._as_built() else link.guarantee()


def _ours(link: Mechanism) -> bool:
    """Whether vtlib wrote all of it."""
    parts = getattr(link, "links", ()) if link.built_in() else ()
    return link.built_in() and all(map(_ours, parts))


def adds_no_noise(link: Mechanism) -> bool:
    return isinstance(link, Deployed | LessOften) and link._as_built()
