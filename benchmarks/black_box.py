"""How much the smoother loses by not being told the rule, and whether its sets can be believed.

    python benchmarks/black_box.py CITY [--files] [SPEC ...]
    python benchmarks/black_box.py CITY --coverage [SPEC ...]

Both attackers get the same reports of the same target trips. The black box is a user's copy, or
the released file for a mechanism on fixes and, with `--files`, for all. Times are CPU times.
"""

import argparse
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from common import city_params

import vtlib as vt
from vtlib.core.mechanisms.likelihood import Rule
from vtlib.core.traces.fixes import Fixes
from vtlib.defences.remembering import laplace_draws
from vtlib.run.scene import load_scene

KINDS = [
    "laplace(eps_per_km=5)",
    "less-often(every=8)",
    "cell(size_km=0.5)",
    "offset(km=0.3)",
    "clustering(eps_per_km=20)",
    "predictive(eps_per_km=20)",
    "drift(eps_per_km=5.5)",
]
FRONTIER = ["laplace(eps_per_km=[2.5, 3.5, 5, 10])", "decoy(eps_per_km=[12, 20, 28])"]


class Copy(vt.Anonymiser):
    """It sends what the original does, and repeats itself where that is silent."""

    def __init__(self, original: vt.Mechanism) -> None:
        self._original = original

    def obfuscate(self, trips: vt.Trips, rng: Any = None) -> vt.Trips:
        return replace(self._original.obfuscate(trips, rng), sent_mask=None)


class Explained(vt.Released):
    """A released file that comes with its rule."""

    original: Any

    def _rule(self) -> Rule:
        given = self.original
        if hasattr(given, "_rule"):
            return given._rule()
        draws = {
            "laplace": lambda n, rng: laplace_draws(given.eps_per_km)(n, rng),
            "less-often": lambda n, rng: np.zeros((n, 2)),
            "cell": lambda n, rng: given.size_km * (rng.random((n, 2)) - 0.5),
            "offset": lambda n, rng: (
                given.km * np.sin(rng.uniform(0, 2 * np.pi, (n, 1)) + [0, np.pi / 2])
            ),
        }
        return Rule(draws[given.name], rho=float(given.name == "offset"))


def file_of(mechanism: vt.Mechanism, history: vt.Trips, targets: vt.Trips) -> Fixes:
    """What it releases of the vehicles, up to 30 of them to learn from."""
    train, validation = history.parts
    names = np.unique(train.vehicle)
    few = train[np.isin(train.vehicle, names[:30])] if train.n_slots > 1e6 else train
    frames = []
    for seed, trips in enumerate((few, validation, targets)):
        reports, key = mechanism.release(trips, seed)
        frames.append(reports.to_frame().assign(vehicle=lambda f, key=key: f["pseudonym"].map(key)))
    return vt.read_traces(pd.concat(frames).drop(columns="pseudonym"))


def attacked(mechanism: vt.Mechanism, targets: vt.Trips) -> tuple[float, str]:
    """The mean error in m, and the cells of a table's row."""
    reports, began = mechanism.obfuscate(targets, 0), time.process_time()
    attack = vt.Smoother().fit(mechanism.history, mechanism._public(), seed=0)
    fitted = time.process_time()
    estimates, _, beliefs, _ = attack._guess(reports)
    assert beliefs is not None
    rate = targets.n_slots / (time.process_time() - fitted)
    error_m, held = 1000 * targets.distance_km(estimates), beliefs.hold(targets.node)
    return error_m.mean(), (
        f"{attack.noise_model} | {attack._choice.width:g} | {error_m.mean():.0f} | "
        f"{np.median(error_m):.0f} | {held.mean():.0%} | {fitted - began:.0f} | {rate:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("city")
    parser.add_argument("specs", nargs="*")
    parser.add_argument("--files", action="store_true")
    parser.add_argument("--coverage", action="store_true")
    given = parser.parse_intermixed_args()
    params = city_params(given.city).model_copy(update={"n_targets": 100})
    scene = load_scene(params, on_ground=True)
    history, targets = scene.history, scene.targets
    print("| Mechanism | Box | Model | Beam | Mean m | Median m | Held | Fit s | Slots/s | Ratio |")
    for mechanism in vt.mechanisms_of(given.specs or (FRONTIER if given.coverage else KINDS)):
        white: vt.Mechanism = mechanism.fit(history)
        black: vt.Mechanism = Copy(mechanism)
        if not given.coverage and (given.files or mechanism._traits.on_fixes):
            fixes = file_of(mechanism, history, targets)
            explained, black = Explained(fixes, lag_s=0), vt.Released(fixes)
            explained.original = mechanism
            white = explained.fit(history)
        least_m, row = attacked(white, targets)
        print(f"| {mechanism!r} | white | {row} | |", flush=True)
        if not given.coverage:
            error_m, row = attacked(black.fit(history), targets)
            print(f"| {mechanism!r} | black | {row} | {error_m / least_m:.2f} |", flush=True)


if __name__ == "__main__":
    main()
