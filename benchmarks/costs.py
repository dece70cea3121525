"""What fitting and reporting cost on San Francisco at ε = 5, on one core.

    python benchmarks/costs.py

Matched trips, the mobility model and the predictor may come from the cache. What is timed may not.
"""

import os
import tempfile
from collections.abc import Callable
from unittest import mock

import numpy as np
from common import real_split, timed
from threadpoolctl import threadpool_limits

import vtlib as vt

N_REPORTS = 1000


def report_ms(mechanism: vt.Mechanism, trips: vt.Trips) -> np.ndarray:
    """The time of each report, drawn one at a time as a vehicle would."""
    times_s = []
    for trip in trips:
        reporter = mechanism.start(0)
        times_s += [timed(lambda: reporter(node))[1] for node in trip.node.tolist()]  # noqa: B023
    return 1000 * np.array(times_s)


def main() -> None:
    history, targets = real_split("sf")
    trips = targets.sample(N_REPORTS, np.random.default_rng(0))
    laplace, lp = vt.Laplace(eps_per_km=5).fit(history), vt.LP(eps_per_km=5).fit(history)
    print("| One report | Median (ms) | 99th percentile (ms) |\n|---|--:|--:|")
    for mechanism in vt.TransProtect(laplace), vt.TransProtect(lp), vt.Decoy(eps_per_km=20):
        report_ms(mechanism.fit(history), history[0])  # Loads the model and the kernels.
        median, high = np.percentile(report_ms(mechanism, trips), [50, 99])
        print(f"| `{mechanism.name}` | {median:.1f} | {high:.1f} |", flush=True)

    vt.VehiTrack(steps=6).fit(history, laplace)  # Loads torch, and the models that attacks share.
    weaker = vt.Laplace(eps_per_km=7.5).fit(history)
    fits: dict[str, Callable[[], object]] = {
        "`vehitrack` from scratch": lambda: vt.VehiTrack().fit(history, laplace),
        "`vehitrack` warm, for ε = 7.5": lambda: vt.VehiTrack().fit(history, weaker),
        f"`lp`, all {len(lp.tiles)} tiles": lambda: list(map(lp.matrix, range(len(lp.tiles)))),
    }
    print("\n| Fitting | Seconds |\n|---|--:|")
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, VTLIB_CACHE=empty):
        for name, fit in fits.items():
            print(f"| {name} | {timed(fit)[1]:.0f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
