"""A likelihood that a user states in `report_probability`, and its check against real draws.

Attackers believe it, so one that no longer fits `report` misleads them and flatters the mechanism.
"""

from typing import Any

import numpy as np
from scipy import stats

from vtlib.core.cache import stream
from vtlib.core.mechanisms.likelihood import RowMemo, stack
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

NEGLIGIBLE = 1e-6  # Of the likeliest true node.
N_TRIPS, TRIP_SLOTS = 400, 5
# The largest Kolmogorov-Smirnov distance that passes. By chance 2,000 draws pass it once in 10^7,
# and it is what noise some 10% wider or narrower than the stated gives.
MOST_DISTANCE = 0.07
MOST_RULED_OUT = 0.01  # The share of draws that may be stated as impossible, such as a cut tail.


def stated_likelihood(mechanism: Any) -> RowMemo:
    """The rows of a fitted mechanism's `report_probability`, once they have passed the check."""
    n_nodes = mechanism.roads.n_nodes

    def row(report: int) -> tuple[np.ndarray, np.ndarray]:
        chance = np.asarray(mechanism.report_probability(report), float)
        if chance.shape != (n_nodes,) or not ((chance >= 0) & (chance <= 1)).all():
            raise InputError(
                f"{mechanism.name}.report_probability must return {n_nodes} numbers from 0 to 1, "
                "one for each true node."
            )
        nodes = np.flatnonzero(chance > NEGLIGIBLE * chance.max())
        return nodes, chance[nodes]

    rows = RowMemo(lambda reported: stack([row(report) for report in reported.tolist()]))
    if fault := _mismatch(mechanism, rows):
        raise InputError(
            f"{mechanism.name}.report_probability does not fit the reports that it draws: {fault}. "
            "Mend it, or delete it, and the likelihood will be learned from draws."
        )
    return rows


def _mismatch(mechanism: Any, rows: RowMemo) -> str:
    """What is wrong with the stated likelihood, or nothing.

    True nodes are drawn evenly. If the likelihood is right, each is then also a draw from its
    report's row, so its rank in that row, by any measure, is uniform.
    """
    roads, rng = mechanism.roads, stream(0, "stated likelihood")
    drawn = rng.integers(roads.n_nodes, size=(N_TRIPS, TRIP_SLOTS))
    truth = Trips.from_nodes(roads, list(drawn), interval_s=mechanism.history.interval_s)
    reports = mechanism.obfuscate(truth, rng)
    likelihood, sent = rows(reports.node), np.flatnonzero(reports.sent)
    ranks = []
    for slot in sent.tolist():
        nodes, chance = likelihood.at(slot)
        if (is_true := nodes == truth.node[slot]).any():
            east, north = (roads.xy_km[nodes] - roads.xy_km[reports.node[slot]]).T
            measures = np.c_[np.hypot(east, north), east, north, chance]
            below, tied = measures < measures[is_true], measures == measures[is_true]
            ranks.append(chance @ (below + tied * rng.random()) / chance.sum())
    if len(ranks) < (1 - MOST_RULED_OUT) * len(sent):
        return f"it gives no chance to {1 - len(ranks) / len(sent):.0%} of them"
    tests = [stats.kstest(column, "uniform") for column in np.transpose(ranks)]
    if any(test.statistic > MOST_DISTANCE and test.pvalue < 1e-6 for test in tests):
        return "they fall nearer, farther or more to one side than it says"
    return ""
