"""What `probe` and `departures` give away in eight weeks, and what they cost a buyer.

    python benchmarks/releases.py [city] [sf] [small] [cabs]

`city` and `sf` are 320 simulated commuters, in the simulated city and on San Francisco's roads, and
`small` is 48 of them in that city. A third are scored. The defaults were chosen on the fleets of
seed 11, and these have seed 0. `cabs` is one day of all San Francisco's cabs, for a buyer whose
history is the week before.
"""

import sys
from dataclasses import replace

import numpy as np
from common import city_params

import vtlib as vt
from vtlib.core.evaluation.cell import Setup
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.buyer import measure, traffic
from vtlib.run.scene import load_roads, load_scene

RELEASES, LAPLACE = ["probe", "departures"], "laplace(eps_per_km=5)"
RISK_COLUMNS = ["mechanism", "risk", "share", "share_low", "share_high", "control", "told_cell"]
RISK_COLUMNS += ["unique_pairs", "unlocked_km", "days", "crowd"]
DAY_S = 86_400
CAB_DAY_S = 1_212_562_800  # Wednesday 4 June 2008 began then in San Francisco.
BUSY_PASSES = 20  # In an hour. With so many, a road's mean speed is more than a few cabs' luck.


def show_losses(history: vt.Trips, targets: vt.Trips) -> None:
    losses = vt.buyer_measures(history, targets, [LAPLACE, *RELEASES], seed=0)
    shown = losses.filter(regex="mechanism|(error|overlap)(_control)?$")
    print(shown.round(3).to_string(index=False), flush=True)


def commuters(roads: vt.RoadNetwork, n_vehicles: int) -> None:
    fixes = vt.simulate_fleet(roads, n_vehicles=n_vehicles, commuters=True, weeks=8, seed=0)
    trips = vt.match(fixes, roads, on_ground=True)
    history, targets = trips.split(len(trips) // 3, seed=0)
    show_losses(history, targets)
    for spec in RELEASES:
        risks = vt.risks(history, targets, spec, ["home", "followed"], seed=0)
        print(risks[RISK_COLUMNS].round(3).to_string(index=False), flush=True)


def during(trips: vt.Trips, from_s: float, to_s: float) -> vt.Trips:
    """The trips and fixes of a period. Vehicles are named anew, as a split is by vehicle."""
    trips = trips[(trips.start_s >= from_s) & (trips.start_s < to_s)]
    tracks = {
        f"{name} {from_s}": track[slice(*track["time_s"].searchsorted([from_s, to_s]))]
        for name, track in trips.tracks.items()
    }
    return replace(trips, vehicle=np.char.add(trips.vehicle, f" {from_s}"), tracks=tracks)


def cabs() -> None:
    trips = load_scene(city_params("sf"), on_ground=True).trips
    history = during(trips, CAB_DAY_S - 7 * DAY_S, CAB_DAY_S)
    targets = during(trips, CAB_DAY_S, CAB_DAY_S + DAY_S)
    show_losses(history, targets)
    for mechanism in vt.mechanisms_of([LAPLACE, "probe"]):
        fitted, rng = as_sent(mechanism)._fitted(history, 0, None), np.random.default_rng(0)
        tuning, others, truth = measure._samples(Setup(history, targets, None), fitted)
        buyer = measure.Buyer.fit(*tuning.sent(fitted, rng), tuning, others, 2.0)
        rebuilt = buyer.read_passes(truth.sent(fitted, rng)[0])
        busy = np.flatnonzero(
            np.bincount(truth.passes.road_hour, truth.passes.passes) >= BUSY_PASSES
        )
        true, usual_s = traffic.totals_at(busy, truth.passes), others.usual_pace.at(busy)
        pace_s = buyer.speeds.pace_s(traffic.totals_at(busy, rebuilt), usual_s)
        print(
            f"{mechanism.name}, on the busy roads and hours, which hold "
            f"{true[0].sum() / truth.passes.passes.sum():.0%} of the passes: speed error "
            f"{traffic.speed_error(true, pace_s):.3f}, and by history alone "
            f"{traffic.speed_error(true, usual_s):.3f}"
        )


PARTS = {
    "city": lambda: commuters(vt.simulate_city(seed=0), 320),
    "sf": lambda: commuters(load_roads(city_params("sf")), 320),
    "small": lambda: commuters(vt.simulate_city(seed=0), 48),
    "cabs": cabs,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print(f"\n{name}", flush=True)
        PARTS[name]()
