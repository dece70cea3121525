"""Which way each edge may be driven, from `oneway` and its kin in their many spellings."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vtlib.errors import InputError
from vtlib.readers.cells import NO, YES, flags, plain, shown, to_floats, to_text
from vtlib.readers.roads.road_table import HIGHWAY, RoadTable, among, first, to_words

FORWARD, BACKWARD, BOTH, NEITHER, UNSTATED, UNKNOWN = range(6)
_DIRECTIONS = {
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
    *("oneway", "isoneway", "directed", "isdirected"),
    *("onewaystreet", "onewayflag", "onewayfl"),
)
_TWO_WAY = ("twoway", "istwoway", "bidirectional", "isbidirectional")
# These may as well hold a compass point.
_MAYBE = ("dirtravel", "traveldir", "trafdir", "direction", "directionality", "dir")
_FEW_PAIRED = 0.05  # Even where streets are listed once, some run opposite each other.
_BARRING_COST = 1e6  # pgRouting's tools bar a direction by this cost, or by a negative one.


def direction_of(word: str) -> int:
    return _DIRECTIONS.get(word.strip().lower(), UNKNOWN)


def has_reverse(tail: np.ndarray, head: np.ndarray, street: np.ndarray | None = None) -> np.ndarray:
    """Whether the opposite edge is listed too. `street` tells parallel ones apart."""
    if street is None:
        return np.isin(head << 32 | tail, tail << 32 | head)
    there = pd.MultiIndex.from_arrays([tail, head, street])
    back = pd.MultiIndex.from_arrays([head, tail, street])
    return back.isin(there) & (tail != head)


def listed_once(paired: np.ndarray) -> bool:
    """Whether rows stand for streets, and not for directions of driving."""
    return bool(paired.sum() <= _FEW_PAIRED * len(paired))


def stated_directions(edges: RoadTable, paired: np.ndarray, *, oriented: bool) -> np.ndarray:
    """What the columns say of each edge, where `paired` marks those whose opposite is listed.

    The first column that can be read decides. The edges of a directed graph are `oriented`: a tag
    may add the way back, but never turns one.
    """
    directions = np.full(len(paired), UNSTATED)
    unread = []
    for name, words, found in _readings(edges, paired):
        undecided = (directions == UNSTATED) | (directions == UNKNOWN)
        directions = np.where(undecided & (found != UNSTATED), found, directions)
        unread.append((name, words, found == UNKNOWN))
    for name, words, unknown in [] if oriented else unread:
        if (row := first(unknown & (directions == UNKNOWN) & ~paired)) is not None:
            yes, no = ("no", "yes") if name in _TWO_WAY else ("yes", "no")
            raise InputError(
                f"{edges.place(row)}: cannot tell which way {name} = {shown(words[row])} runs. "
                f"Write {yes} for a one-way street, -1 for one that runs from its end to its "
                f"start, and {no} for a two-way street."
            )
    as_listed = (directions == UNKNOWN) | (oriented & (directions == BACKWARD))
    return np.where(as_listed, FORWARD, directions)


def _readings(edges: RoadTable, paired: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each column of directions, best first: its name, its words and what they mean."""
    names = [plain(title) for title in edges.header]
    for name in (*_ONE_WAY, *_TWO_WAY, *_MAYBE):
        for cells in (edges.columns[i] for i, own in enumerate(names) if own == name):
            words = to_words(cells)
            found = _read(cells, words, paired)
            if name in _TWO_WAY:
                found = np.select([found == FORWARD, found == BOTH], [BOTH, FORWARD], found)
            may_be_compass = UNKNOWN in found or set(words) <= {"n", ""}
            if name not in _MAYBE or (listed_once(paired) and not may_be_compass):
                yield name, words, found
    costs = edges.get(("cost",)), edges.get(("reversecost",))
    if costs[0] is not None and costs[1] is not None:
        there, back = (to_floats(cells) for cells in costs)
        forward, backward = ((cost >= 0) & (cost != _BARRING_COST) for cost in (there, back))
        conditions = [np.isnan(there + back), forward & backward, forward, backward]
        found = np.select(conditions, [UNSTATED, BOTH, FORWARD, BACKWARD], NEITHER)
        yield "reverse_cost", back, found


def _read(cells: pa.Array, words: np.ndarray, paired: np.ndarray) -> np.ndarray:
    """The direction that each word stands for. A single letter's depends on the column's others."""
    meanings, used = dict(_DIRECTIONS), set(words)
    meanings |= {word: FORWARD for word in used if word.startswith("[")}  # Ways that OSMnx merged.
    lower = flags(pc.utf8_is_lower(to_text(cells)))
    if "b" in used:  # Both, from and to, as Geofabrik and HERE write them.
        meanings |= {"f": FORWARD, "t": BACKWARD}
    elif (lower | paired)[words == "f"].all():  # PostgreSQL's true and false.
        meanings |= {"t": FORWARD, "f": BOTH}
    if used & {"ft", "tf"}:  # ArcGIS closes a street with N.
        meanings |= {"n": NEITHER, "nv": NEITHER}
    return np.array([meanings.get(word, UNKNOWN) for word in words], int)


def one_way_by_kind(edges: RoadTable) -> np.ndarray:
    """The streets that OpenStreetMap takes as one-way without a tag."""
    circular = among(edges.words(("junction",)), ("roundabout", "circular"))
    return circular | (edges.words(HIGHWAY) == "motorway")
