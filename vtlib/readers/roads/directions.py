"""Which way each edge may be driven, from `oneway` and its kin in their many spellings."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from vtlib.errors import InputError
from vtlib.readers.cells import NO, YES, flags, shown, to_text
from vtlib.readers.roads.columns import HIGHWAY, RoadTable, among

FORWARD, BACKWARD, BOTH, NEITHER, UNSTATED, UNKNOWN = range(6)
_WAYS = {
    **dict.fromkeys((*YES, "1.0", "+1", "ft", "forward", "with"), FORWARD),
    **dict.fromkeys(("oneway", "one-way", "one way"), FORWARD),
    **dict.fromkeys(("-1", "-1.0", "tf", "reverse", "reversed", "backward", "against"), BACKWARD),
    **dict.fromkeys((*NO, "0.0", "b", "both", "tw", "twoway", "two-way", "two way"), BOTH),
    **{"in direction": FORWARD, "in opposite direction": BACKWARD, "both directions": BOTH},
    **{"indirection": FORWARD, "inoppositedirection": BACKWARD, "bothdirections": BOTH},
    **dict.fromkeys(("reversible", "alternating"), BOTH),
    **dict.fromkeys(("", "none", "unknown"), UNSTATED),
}
_ONE_WAY = (
    "oneway",
    "isoneway",
    "directed",
    "isdirected",
    "onewaystreet",
    "onewayflag",
    "onewayfl",
)
_TWO_WAY = ("twoway", "istwoway", "bidirectional", "isbidirectional")
# These may as well hold a compass point.
_MAYBE = ("dirtravel", "traveldir", "trafdir", "direction", "directionality", "dir")


def way_of(word: str) -> int:
    return _WAYS.get(word.strip().lower(), UNKNOWN)


def has_reverse(tail: np.ndarray, head: np.ndarray, street: np.ndarray | None = None) -> np.ndarray:
    """Whether the opposite edge is listed too. `street` tells parallel ones apart."""
    if street is None:
        return np.isin(head << 32 | tail, tail << 32 | head)
    there, back = ([a, b, street] for a, b in ((tail, head), (head, tail)))
    return pd.MultiIndex.from_arrays(back).isin(pd.MultiIndex.from_arrays(there)) & (tail != head)


def listed_once(paired: np.ndarray) -> bool:
    """Whether rows stand for streets, and not for directions of driving."""
    return bool(paired.sum() <= 0.05 * len(paired))


def stated_ways(edges: RoadTable, paired: np.ndarray, *, oriented: bool) -> np.ndarray:
    """What the columns say of each edge, where `paired` marks those whose opposite is listed.

    The edges of a directed graph are `oriented`: a tag may add the way back, but never turns one.
    """
    ways = np.full(len(paired), UNSTATED)
    for name in (*_ONE_WAY, *_TWO_WAY, *_MAYBE):
        if edges.get((name,)) is None:
            continue
        words, found = edges.words((name,)), _read(edges, name, paired)
        if name in _TWO_WAY:
            found = np.select([found == FORWARD, found == BOTH], [BOTH, FORWARD], found)
        if name in _MAYBE and (
            UNKNOWN in found or set(words) <= {"n", ""} or not listed_once(paired)
        ):
            continue
        for row in np.flatnonzero((found == UNKNOWN) & (ways == UNSTATED) & ~paired)[:1]:
            if not oriented:
                yes, no = ("no", "yes") if name in _TWO_WAY else ("yes", "no")
                raise InputError(
                    f"{edges.place(row)}: cannot tell which way {name} = {shown(words[row])} runs. "
                    f"Write {yes} for a one-way street, -1 for one that runs from its end to its "
                    f"start, and {no} for a two-way street."
                )
        ways = np.where(ways == UNSTATED, found, ways)
    return np.where((ways == UNKNOWN) | (oriented & (ways == BACKWARD)), FORWARD, ways)


def _read(edges: RoadTable, name: str, paired: np.ndarray) -> np.ndarray:
    """Single letters mean what their company says."""
    words, ways = edges.words((name,)), dict(_WAYS)
    used = set(words)
    ways |= {word: FORWARD for word in used if word.startswith("[")}  # Ways that OSMnx merged.
    lower = flags(pc.utf8_is_lower(to_text(edges.get((name,)))))
    if "b" in used:  # Both, from and to, as Geofabrik and HERE write them.
        ways |= {"f": FORWARD, "t": BACKWARD}
    elif (lower | paired)[words == "f"].all():  # PostgreSQL's true and false.
        ways |= {"t": FORWARD, "f": BOTH}
    if used & {"ft", "tf"}:  # ArcGIS closes a street with N.
        ways |= {"n": NEITHER, "nv": NEITHER}
    return np.array([ways.get(word, UNKNOWN) for word in words], int)


def one_way_by_kind(edges: RoadTable) -> np.ndarray:
    """The streets that OpenStreetMap takes as one-way without a tag."""
    circular = among(edges.words(("junction",)), ("roundabout", "circular"))
    return circular | (edges.words(HIGHWAY) == "motorway")
