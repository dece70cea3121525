"""`drift` and `+filter` against `laplace` at equal loss, on San Francisco.

    python benchmarks/defences.py tune     # On validation vehicles: what chose the settings below.
    python benchmarks/defences.py [SEEDS]  # On the study's targets, pooling that many seeds.

A service that filters gets what `+filter` sends, so `laplace+filter` is that service's baseline.
"""

import sys

import numpy as np
import pandas as pd
from common import real_split

import vtlib as vt
from vtlib.attacks.inference import least_distance
from vtlib.mechanisms.inference import forward_backward
from vtlib.models.mobility import chain_of
from vtlib.models.prior import prior_of

LOSS_KM, FOUND_KM = 0.35, 0.2
TRIED = ["laplace(eps_per_km=[5, 2.4])", "drift(eps_per_km=[5.5, 4.2], rho=[0.8, 0.9, 0.95])"]
TRIED += sys.argv[2:]
CHOSEN = [  # Each pair lies either side of the loss.
    "laplace(eps_per_km=[4.5, 5.7])",
    "drift(eps_per_km=[4.7, 5.9], rho=0.9)",
    "laplace(eps_per_km=[1.9, 2.5])+filter",
    "drift(eps_per_km=[3.4, 4.4], rho=0.9)+filter",
]


def tune(history: vt.Trips) -> pd.DataFrame:
    trips, service = history.parts[1].sample(2500, np.random.default_rng(0)), vt.Service.of(history)
    rows = {}
    for mechanism in vt.mechanisms_of(TRIED):
        reports = mechanism.fit(history).obfuscate(trips, 0)
        model = chain_of(history), prior_of(history), mechanism.likelihood(reports), trips.offsets
        filtered = service.best_nodes(*forward_backward(*model, live=True)[:3])
        guessed = least_distance(forward_backward(*model), history.roads)
        rows[repr(mechanism)] = {
            "loss_km": service.loss_km(trips.node, reports.node).mean(),
            "filtered_loss_km": service.loss_km(trips.node, filtered).mean(),
            "eie_km": history.roads.distance_km(trips.node, guessed).mean(),
        }
    return pd.DataFrame(rows).T


def starts_found(results: pd.DataFrame, row: int, n_seeds: int) -> float:
    trials = [results.trial(row, seed=seed) for seed in range(n_seeds)]
    return float(np.mean([t.errors_km[t.truth.step == 0] <= FOUND_KM for t in trials]))


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.round(3).to_string()}")


def main(n_seeds: int) -> None:
    results = vt.evaluate(*real_split("sf"), CHOSEN, ["kalman", "smoother"], seed=range(n_seeds))
    results["starts_found"] = [starts_found(results, row, n_seeds) for row in results.index]
    front = vt.strongest(results)
    shown = ["mechanism", "eps_per_km", "attack", "utility_loss_km", "eie_km", "attack_fit"]
    show("Each setting", front[[*shown, "validation_coverage_90", "coverage_90", "n_reports"]])

    further = ["utility_loss_p90_km", "starts_found", "point_eps_per_km", "shift_eps_per_km"]
    at_loss = {
        name: {c: np.interp(LOSS_KM, rows["utility_loss_km"], rows[c]) for c in further}
        for name, rows in front.groupby("mechanism")
    }
    table = vt.compare(results, LOSS_KM).set_index("mechanism").join(pd.DataFrame(at_loss).T)
    show("The service takes reports as they come", table.T.map(_short))
    filtering = results[results["mechanism"].str.endswith("+filter")]
    table = vt.compare(filtering, LOSS_KM, baseline="laplace+filter").set_index("mechanism")
    show("The service filters", table[["gain", "gain_low", "gain_high", "attack_fit", "note"]])


def _short(value: object) -> object:
    return round(value, 3) if isinstance(value, float) else value


if __name__ == "__main__":
    if sys.argv[1:2] == ["tune"]:
        show("Validation vehicles", tune(real_split("sf")[0]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 1)
