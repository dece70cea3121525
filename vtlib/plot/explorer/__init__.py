"""The interactive map: `data` chooses what it shows, and `page` makes HTML of that."""

from collections.abc import Sequence

import pandas as pd

from vtlib.plot.explorer.data import map_data
from vtlib.plot.explorer.page import Explorer


def explore(
    results: pd.DataFrame, trips: int | Sequence[int] | None = None, *, credit: str | None = None
) -> Explorer:
    """A map on which to choose a setting and a trip, and step through the attacker's belief.

    Parameters
    ----------
    results : DataFrame
        What `evaluate` returned, or some of its rows.
    trips : int or list of int, optional
        Positions in the targets. By default five that span the errors under the first setting.
    credit : str, optional
        A line that names the source of the roads.

    Returns
    -------
    Explorer
        It shows as a notebook cell's last value, and `.save(path)` writes a page that needs no
        network. It holds the trips' true positions, but no vehicle id or date.
    """
    return Explorer(map_data(results, trips, credit=credit))
