"""The losses and guesses that call for a warning, and the sentences that say so."""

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
UNUSED_COLUMN = "edges with an unused column, "  # Its name follows.
MUCH = 0.1
_SLOW_KPH = 18.0  # 50 km/h is 13.9 m/s.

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


def sentences(
    dropped: Mapping[str, int], n_edges: int, n_bends: int, usual_kph: float
) -> list[str]:
    counts = Counter(dropped)
    total = n_edges + counts[OUTSIDE_DISC] + sum(counts[cause] for cause in _LOSSES)
    found = []
    if sum(counts[cause] for cause in _LOSSES) > MUCH * total:
        large = [cause for cause in _LOSSES if counts[cause] > MUCH / len(_LOSSES) * total]
        found += [f"{counts[cause] / total:.0%} {_LOSSES[cause]}" for cause in large]
    if not counts[OUTSIDE_DISC] and counts[NO_POSITION] > MUCH * (total + n_bends):
        found.append(
            f"{counts[NO_POSITION]:,} pieces of street were dropped, as the extract lacks their "
            "nodes. Export it again with complete ways."
        )
    found += [f"{counts[c]:,} {text}" for c, text in _DOUBTS.items() if counts[c] > MUCH * total]
    found += [text for cause, text in _GUESSES.items() if counts[cause]]
    found += [
        f"The roads' column {cause.removeprefix(UNUSED_COLUMN)} was not used. If it holds speeds "
        "or directions, name it speed_kph, speed_mph or oneway."
        for cause in counts
        if cause.startswith(UNUSED_COLUMN)
    ]
    if usual_kph < _SLOW_KPH:
        found.append(
            f"The roads' usual speed limit is only {usual_kph:.3g} km/h. If the speeds are in "
            "another unit, name it in their header, as in speed (m/s) or speed_mph."
        )
    return found
