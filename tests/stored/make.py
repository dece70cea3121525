"""Store what a user would, from a tiny simulated city, as a sample of today's format.

Run it once when `FORMAT_VERSION` rises. Older samples stand for users' files, and never change.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import osmnx

import vtlib as vt
from vtlib.core.store import FORMAT_VERSION, load_arrays, save_arrays


def coarsen(path, kind):
    """Round a saved model's weights, so that the archive stays small."""
    arrays = load_arrays(path, kind)
    for name, array in arrays.items():
        if name.startswith("weight.") and array.ndim == 2 and array.dtype.kind == "f":
            arrays[name] = np.rint(array * 16) / 16 + 0  # Adding 0 leaves no negative zero.
    save_arrays(path, kind, arrays)


def store_models(folder):
    osmnx.save_graphml(vt.simulate_city(blocks=8, seed=0).to_graph(), folder / "roads.graphml")
    roads = vt.read_roads(folder / "roads.graphml")
    fixes = vt.simulate_fleet(roads, n_vehicles=12, trips_per_vehicle=15, seed=0)
    history, targets = vt.match(fixes, roads).split(20, seed=0)
    history.save(folder / "history.npz")
    targets.save(folder / "targets.npz")
    targets.to_frame().to_csv(folder / "targets.csv", index=False)

    mechanism = vt.Laplace(eps_per_km=5).fit(history)
    reports = mechanism.obfuscate(targets, np.random.default_rng(0))
    reports.save(folder / "reports.npz")
    vt.VehiTrack(steps=300).fit(history, mechanism, seed=0).save(folder / "vehitrack.npz")
    coarsen(folder / "vehitrack.npz", "VehiTrack model")
    vt.TransProtect(mechanism, steps=100).fit(history).predictor.save(folder / "predictor.npz")
    coarsen(folder / "predictor.npz", "next-location model")
    answers = {
        "nodes": vt.VehiTrack.load(folder / "vehitrack.npz", mechanism).estimate(reports).node,
        "losses": vt.Predictor.load(folder / "predictor.npz", roads).slot_losses(targets),
    }
    (folder / "answers.json").write_text(json.dumps({k: a.tolist() for k, a in answers.items()}))


def store_audit(folder, scratch):
    options = ["--set=blocks=8", "--set=n_vehicles=12", "--set=trips_per_vehicle=10", "--eps=5"]
    options += ["--attack=bayes", "--attack=smoother", "--targets=10", f"--out={scratch}"]
    subprocess.run([sys.executable, "-m", "vtlib", "audit", *options], check=True)
    shutil.copytree(scratch / "parts", folder / "audit" / "parts")
    shutil.copy(scratch / "results.csv", folder / "audit")


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"format_{FORMAT_VERSION}.zip")
    if archive.exists():
        sys.exit(f"{archive.name} exists, and must not change. Raise FORMAT_VERSION first.")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        store_models(Path(folder))
        store_audit(Path(folder), Path(scratch))
        shutil.make_archive(archive.with_suffix(""), "zip", folder)
