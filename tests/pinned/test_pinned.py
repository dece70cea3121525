"""Seeded results of every mechanism and attack on a small city, through public names alone.

A redesign must leave them as they are. After a change that is meant to move them, run this file as
a script to record them anew, and say in the commit which rows moved and why.
"""

import warnings
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import vtlib as vt

RECORDED = Path(__file__).with_name("results.csv")
COLUMNS = ["mechanism", "attack", "eie_km", "utility_loss_km", "sent_share", "guarantee"]
COLUMNS += ["guarantee_eps_per_km", "point_eps_per_km", "shift_eps_per_km", "likelihood"]
TRANSPROTECT = "transprotect(k=5, steps=4)"
PAPER = ["laplace", "paper-laplace", "lp(tile_nodes=12)", f"laplace+{TRANSPROTECT}"]
PAPER += [f"paper-laplace+{TRANSPROTECT}", f"lp+{TRANSPROTECT}"]
ON_SLOTS = ["remapped-laplace", "decoy", "drift", "clustering", "predictive", "graph-exponential"]
ON_SLOTS += ["delta-set", "less-often", "laplace+filter", "drift+filter", "less-often+drift"]
ON_SLOTS += ["laplace+less-often", "laplace+less-often+filter"]
ON_FIXES = ["none", "round", "cell", "h3", "offset", "offset(per=vehicle)", "coarse", "split"]
ON_FIXES += ["pseudonym", "drift+round", "laplace+pseudonym(per=day)", "less-often+cell"]
EVERY_ATTACK = ["report", "kalman", "bayes", "hmm", "vehitrack-1", "smoother", "smoother-live"]

CASES = {  # Whether trips are on the ground, the mechanisms, and the attacks.
    "paper": (False, PAPER, ["report", "bayes", "hmm", "vehitrack-1"]),
    "attacks": (False, ["laplace"], [*EVERY_ATTACK, vt.VehiTrack(steps=4)]),
    "candidates": (False, [f"laplace+{TRANSPROTECT}"], ["given-candidates"]),
    "slots": (False, ON_SLOTS, ["report", "bayes"]),
    "ground": (True, ["laplace", "drift", "decoy", "less-often"], ["report", "bayes", "smoother"]),
    "fixes": (True, ON_FIXES, ["report"]),
}


@cache
def scene(on_ground):
    city = vt.simulate_city(blocks=8, seed=0)
    fixes = vt.simulate_fleet(city, n_vehicles=12, trips_per_vehicle=8, seed=0)
    return vt.match(fixes, city, on_ground=on_ground).split(12, seed=0)


def results_of(case):
    on_ground, specs, attacks = CASES[case]
    with warnings.catch_warnings(action="ignore", category=vt.AuditWarning):
        results = vt.evaluate(*scene(on_ground), vt.mechanisms_of(specs, 6), attacks, seed=3)
    return pd.DataFrame(results[COLUMNS])


@pytest.mark.parametrize("case", CASES)
def test_seeded_results_are_the_recorded_ones(case):
    recorded = pd.read_csv(RECORDED, index_col="case").loc[[case]].reset_index(drop=True)
    pd.testing.assert_frame_equal(results_of(case), recorded, check_dtype=False, rtol=2e-3)


if __name__ == "__main__":
    table = pd.concat({case: results_of(case) for case in CASES}).droplevel(1)
    table.to_csv(RECORDED, index_label="case", float_format="%.6g")
