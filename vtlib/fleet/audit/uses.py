"""What the reports are for. That says whose loss counts, and which settings are worth a try."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

LIVE = "live"


class Use(NamedTuple):
    """One use of a fleet's reports."""

    loss: Callable[[Mapping[Any, Any]], float]  # Of a row of results. The least is the best.
    columns: tuple[str, ...]  # Those that the loss reads.
    slate: tuple[str, ...]  # The specs to try when none is named.


_COMMON = ("laplace", "trim+pseudonym")  # What fleets commonly do, to compare with.
SLATE_EPS_PER_KM = 5.0  # One value only, as each setting costs a run of every risk.
USES = {
    LIVE: Use(
        lambda row: row["utility_loss_km"],
        ("utility_loss_km",),
        ("drift", "trim+drift+pseudonym", *_COMMON, "round(decimals=3)"),
    ),
    "traffic": Use(
        lambda row: (row["speed_error"] + row["flow_error"]) / 2,
        ("speed_error", "flow_error"),
        ("probe(cell_nodes=[25, 50, 100])", *_COMMON),
    ),
    "demand": Use(
        lambda row: 1 - row["od_overlap"],
        ("od_overlap",),
        ("departures", "departures(cell_nodes=[100, 200], slot_s=3600)", *_COMMON),
    ),
}
