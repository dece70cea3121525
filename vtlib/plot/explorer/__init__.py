"""The interactive map: `data` chooses what it shows, and `page` makes HTML of that."""

from collections.abc import Sequence

import pandas as pd

from vtlib.plot.explorer.data import map_data
from vtlib.plot.explorer.page import Explorer


def explore(
    results: pd.DataFrame, trips: int | Sequence[int] | None = None, *, credit: str | None = None
) -> Explorer:
    """A map on which to choose a setting and a trip, and step through the attacker's belief.

    It shows as a notebook cell's last value, and `.save(path)` writes a page that needs no network.
    `trips` are positions in the targets. By default there are five, from the most closely tracked
    to the least. The map holds their true positions, but no vehicle id or date.
    """
    return Explorer(map_data(results, trips, credit=credit))
