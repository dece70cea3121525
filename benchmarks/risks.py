"""How strong the attacks on places and identity are, on San Francisco's roads.

    python benchmarks/risks.py [taxis] [commuters]

The commuters are simulated, and leave home about 20 times each. Nothing comes from the cache but
the matched trips and history's models.
"""

import sys

import numpy as np
import pandas as pd
from common import city_params

import vtlib as vt
from vtlib.core.evaluation.cell import Setup
from vtlib.fleet.risks.sampling import Budget
from vtlib.fleet.risks.trial import RiskTrial
from vtlib.run.scene import load_scene

LAPLACE = "laplace(eps_per_km=5)"
COLUMNS = ["mechanism", "risk", "share", "share_low", "share_high", "control", "control_high", "n"]


def fixed_point(fixes: pd.DataFrame) -> pd.DataFrame:
    """It says nothing of the vehicle: one place, under a fresh pseudonym each time."""
    return fixes.assign(lat=37.7739, lon=-122.4312, pseudonym=np.arange(len(fixes)))


def show(
    history: vt.Trips, targets: vt.Trips, mechanism: object, *names: str, **more: float
) -> None:
    table = vt.risks(history, targets, mechanism, *[names] * bool(names), seed=0, **more)
    table = table[(table["n"] > 0) & (table["sightings"].fillna(3) == 3)]
    print(table[[*COLUMNS, "error_km", "radius_km"]].round(3).to_string(index=False), flush=True)


def taxis(scene: vt.Scene) -> None:
    for mechanism in "none", LAPLACE, fixed_point:
        show(scene.history, scene.targets, mechanism)
    show(scene.history, scene.targets, f"{LAPLACE}+pseudonym", "rejoined")
    show(scene.history, scene.targets, "decoy(eps_per_km=20)", "trip_start")


def commuters(scene: vt.Scene) -> None:
    fixes = vt.simulate_fleet(scene.roads, n_vehicles=200, commuters=True, weeks=3, seed=0)
    history, targets = vt.match(fixes, scene.roads, on_ground=True).split(400, seed=0)
    for mechanism in "none", LAPLACE:
        show(history, targets, mechanism, "trip_start", "trip_end", "stop", "home")
    show(history, targets, "trim(ends_km=0.2)", "home", radius_km=0.1)
    trial = RiskTrial(Setup(history, targets, None), vt.mechanisms_of(LAPLACE)[0], 0)
    stops = trial.places(0.2, Budget(driving_s=0, stops=1500))["stop"].rows
    stops = stops[np.abs(stops["lasted_s"] - 600) <= 120]
    print(f"{len(stops)} stops of 8 to 12 minutes: {1000 * stops['error_km'].mean():.0f} m off")


if __name__ == "__main__":
    for part in taxis, commuters:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part(load_scene(city_params("sf"), on_ground=True))
