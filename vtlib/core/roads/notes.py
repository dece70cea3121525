"""The losses and guesses that call for a warning, and the sentences that say so.

The constants are causes in `RoadNetwork.dropped`, from which the sentences can be made again.
"""

from collections import Counter
from collections.abc import Mapping

UNREACHED = "edges outside the largest strong component"
OUTSIDE_DISC = "edges outside the disc"
UNLISTED_NODE = "edges to a node that is not listed"
CLOSED = "edges closed to cars (footways and the like)"
NO_LINE = "rows without a line"
NO_POSITION = "pieces of street that leave the extract"
MISFIT = "edges taken as straight, as their geometry does not fit"
UNREAD_SPEED = "edges whose speed could not be read"
TAKEN_TWO_WAY = "streets taken as two-way, as no column gives directions"
TAKEN_LAT_FIRST = "nodes taken as latitude, then longitude, as there is no header"
READ_AS_M_S = "edges whose speed has no unit, and was read as m/s"
PERHAPS_M_S = "edges whose speed was read as km/h, but may be in m/s"
PERHAPS_MPH = "edges whose speed was read as km/h, but may be in mph"
# A column's name follows each of these two.
UNUSED_COLUMN = "edges with an unused column, "
PERHAPS_NO_ROAD = "edges kept that may be no roads, by the column "
_MUCH = 0.1  # Of the edges.
_SLOW_KPH = 18.0  # 50 km/h is 13.9 m/s.
_FAST_KPH = 135.0  # Above the limit of nearly all motorways.
_NAME_THE_UNIT = "name it in their header, as in speed_kph, speed (m/s) or speed_mph."

_LOSSES = {
    UNREACHED: (
        "of the road edges were dropped, as no route leads to them and back from the rest. Check "
        "the one-way streets and that streets share a point where they meet, or give a larger area."
    ),
    UNLISTED_NODE: (
        "of the road edges were dropped, as their nodes are not in the node table. "
        "Export both tables for the same area."
    ),
    NO_LINE: (
        "of the roads' rows were dropped, as they hold no line that can be read. "
        "Export them again, or remove the rows that are not streets."
    ),
}
_DOUBTS = {
    MISFIT: (
        "road edges were taken as straight, as their lines cannot be read or do not end at their "
        "nodes. Give lines and nodes in one coordinate system, with x or the longitude first."
    ),
    UNREAD_SPEED: (
        "road edges have a speed that is no number up to 200 km/h, and were given a usual one. "
        "Write speeds as in 50 or 30 mph."
    ),
}
_GUESSES = {
    TAKEN_TWO_WAY: (
        "The roads have no column of directions that vtlib knows, so their streets were taken as "
        "two-way. An attacker who knows the one-way streets may do better. Add a column oneway, "
        "with yes, no or -1."
    ),
    TAKEN_LAT_FIRST: (
        "The node table has no header, and was read as latitude, then longitude. "
        "Add the line id,lat,lon or id,lon,lat above it."
    ),
}
_BY_COLUMN = {
    UNUSED_COLUMN: (
        "The roads' column {column} was not used. If it holds speeds or directions, name it "
        "speed_kph, speed_mph or oneway."
    ),
    PERHAPS_NO_ROAD: (
        "The roads' column {column} calls {count:,} edges railways, footways or the like, and they "
        "were kept. If it holds the class of way, name it road_class, and they are dropped."
    ),
}


def sentences(
    dropped: Mapping[str, int], n_edges: int, n_bends: int, usual_kph: float
) -> list[str]:
    """The warnings about a network of this size and median speed, read with these losses."""
    counts = Counter(dropped)
    n_lost = sum(counts[cause] for cause in _LOSSES)
    total = n_edges + counts[OUTSIDE_DISC] + n_lost
    found = []
    if n_lost > _MUCH * total:
        large = [cause for cause in _LOSSES if counts[cause] > _MUCH / len(_LOSSES) * total]
        found += [f"{counts[cause] / total:.0%} {_LOSSES[cause]}" for cause in large]
    if not counts[OUTSIDE_DISC] and counts[NO_POSITION] > _MUCH * (total + n_bends):
        found.append(
            f"{counts[NO_POSITION]:,} pieces of street were dropped, as the extract lacks their "
            "nodes. Export it again with complete ways."
        )
    found += [f"{counts[c]:,} {text}" for c, text in _DOUBTS.items() if counts[c] > _MUCH * total]
    found += [text for cause, text in _GUESSES.items() if counts[cause]]
    for prefix, text in _BY_COLUMN.items():
        for cause in (cause for cause in counts if cause.startswith(prefix)):
            found.append(text.format(column=cause.removeprefix(prefix), count=counts[cause]))
    return found + _about_speeds(counts, total, usual_kph)


def _about_speeds(counts: Counter[str], n_edges: int, usual_kph: float) -> list[str]:
    if not _SLOW_KPH <= usual_kph <= _FAST_KPH:
        how = "only" if usual_kph < _SLOW_KPH else "as much as"
        return [
            f"The roads' usual speed limit is {how} {usual_kph:.3g} km/h. If the speeds are in "
            f"another unit, {_NAME_THE_UNIT}"
        ]
    return [
        f"The roads' speeds have no unit, and were read as km/h, but they look like {unit}. "
        f"Whichever it is, {_NAME_THE_UNIT}"
        for cause, unit in ((PERHAPS_M_S, "m/s"), (PERHAPS_MPH, "mph"))
        if counts[cause] > _MUCH * n_edges
    ]
