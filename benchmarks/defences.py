"""What chose `drift`'s ρ: loss and the smoother's error on San Francisco's validation vehicles.

    python benchmarks/defences.py [SPEC ...]

Further specs need an exact likelihood. The study's frontier has the results on targets.
"""

import sys

import numpy as np
import pandas as pd
from common import real_split

import vtlib as vt
from vtlib.core.beliefs import least_distance
from vtlib.core.inference.forward_backward import forward_backward
from vtlib.core.models.mobility import chain_of
from vtlib.core.models.prior import prior_of

TRIED = ["laplace(eps_per_km=[5, 2.4])", "drift(eps_per_km=[5.5, 4.2], rho=[0.8, 0.9, 0.95])"]


def tune(history: vt.Trips, specs: list[str]) -> pd.DataFrame:
    trips, service = history.parts[1].sample(2500, np.random.default_rng(0)), vt.Service.of(history)
    rows = {}
    for mechanism in vt.mechanisms_of(specs):
        reports = mechanism.fit(history).obfuscate(trips, 0)
        model = chain_of(history), prior_of(history), mechanism.likelihood(reports), trips.offsets
        filtered = service.best_nodes(forward_backward(*model, live=True))
        guessed = least_distance(forward_backward(*model), history.roads)
        rows[repr(mechanism)] = {
            "loss_km": service.loss_km(trips.node, reports.node).mean(),
            "filtered_loss_km": service.loss_km(trips.node, filtered).mean(),
            "eie_km": history.roads.distance_km(trips.node, guessed).mean(),
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(tune(real_split("sf")[0], TRIED + sys.argv[1:]).round(3).to_string())
