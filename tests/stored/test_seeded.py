"""Under a seed, untrained attacks give what they gave at 82c4a9e, on the trips stored with it."""

import shutil
from pathlib import Path

import pandas as pd

import vtlib as vt

HERE = Path(__file__).parent
COLUMNS = ["mechanism", "attack", "eie_km", "eie_low_km", "utility_loss_km", "eliminated_share"]


class Jitter(vt.Mechanism):
    def __init__(self, km):
        self.km = km

    def report(self, node, rng):
        return self.roads.snap(self.roads.xy_km[node] + rng.normal(0, self.km, 2))


def seeded_results(folder):
    shutil.unpack_archive(HERE / "format_1.zip", folder)
    roads = vt.read_roads(folder / "roads.graphml")
    trips = [vt.Trips.load(folder / f"{name}.npz", roads) for name in ("history", "targets")]
    laplace = vt.Laplace(eps_per_km=5)
    exact = [laplace, vt.PaperLaplace(eps_per_km=5), vt.RemappedLaplace(eps_per_km=5)]
    others = [vt.Decoy(eps_per_km=20), vt.TransProtect(laplace, predict=False), Jitter(0.2)]
    attacks = [vt.Report(), vt.Kalman(), vt.Bayes(), vt.HMM(), vt.VehiTrack1()]
    results = [
        vt.evaluate(*trips, [*exact, *others], attacks, seed=1),
        vt.evaluate(*trips, [laplace], [vt.Smoother()], seed=1),
    ]
    return pd.DataFrame(pd.concat(results, ignore_index=True)[COLUMNS])


def test_seeded_results_have_not_changed(tmp_path):
    then = pd.read_csv(HERE / "82c4a9e" / "seeded.csv")
    pd.testing.assert_frame_equal(seeded_results(tmp_path), then, check_dtype=False, rtol=2e-3)
