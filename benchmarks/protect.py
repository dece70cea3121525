"""What `protect` must hold on San Francisco: a whole file, a live stream, and its own audit.

    python benchmarks/protect.py [file] [stream] [audit]

Times are processor seconds, on all threads together.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import city_params

import vtlib as vt
from vtlib.fleet.as_sent import as_sent
from vtlib.run.places import data_dir
from vtlib.run.scene import load_scene

EPS_PER_KM = 5.5
STREAMED = 400
COLUMNS = ["mechanism", "attack_fit", "eie_km", "eie_low_km", "eie_high_km", "utility_loss_km"]
EARLIER = """
import sys, pandas as pd, vtlib as vt
fixes = vt.read_traces(sys.argv[1]).to_frame()
fixes.assign(time=fixes["time"] - pd.Timedelta(weeks=52)).to_parquet(sys.argv[2])
"""
MATCH = """
import sys, vtlib as vt
vt.match(vt.read_traces(sys.argv[1]), vt.read_roads(sys.argv[2]), on_ground=True)
"""


def command(label: str, *words: object) -> None:
    """Run Python with these arguments, and print its time and its peak memory."""
    process = subprocess.Popen([sys.executable, *map(str, words)])
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed.")
    peak_bytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{label}: {used.ru_utime + used.ru_stime:.0f} s, {peak_bytes / 1e9:.2f} GB", flush=True)


def file() -> None:
    """The command, from the archive to CSV, with the imports and the reading.

    History must be other fixes, so `probe` is given all the same ones, dated a year earlier.
    """
    roads, traces = data_dir() / "sf" / "roads", data_dir() / "sf" / "traces"
    with tempfile.TemporaryDirectory() as folder:
        history = Path(folder, "history.parquet")
        command("Making history", "-c", EARLIER, traces, history)
        command("Matching it", "-c", MATCH, history, roads)
        for spec, needs in {
            f"drift(eps_per_km={EPS_PER_KM})": [],
            "departures": ["--roads", roads],
            "probe": ["--roads", roads, "--history", history],
        }.items():
            paths = ["--traces", traces, "--out", Path(folder, f"{spec[:5]}.csv"), *needs]
            command(spec, "-m", "vtlib", "protect", "--mechanism", spec, *paths)


def stream(history: vt.Trips, targets: vt.Trips) -> None:
    """One cab's real fixes, a minute apart, and trips with a fix every 20 s."""
    real = next(iter(targets.tracks.values()))[["time_s", "lat", "lon"]][:STREAMED].tolist()
    time_s = 20.0 * np.arange(targets.n_slots) + 3600 * targets.owner
    slots = np.c_[time_s, *targets.lat_lon][:STREAMED].tolist()
    for spec in ("laplace", "drift", "laplace+filter", "drift+filter"):
        ready = vt.Protector(spec, eps_per_km=EPS_PER_KM, history=history)
        for label, fixes in (("compiling", real[:20]), ("every 20 s", slots), ("real fixes", real)):
            report, spent_ms = ready.reporter(), []
            for fix in fixes:
                start_s = time.process_time()
                report(*fix)
                spent_ms.append(1000 * (time.process_time() - start_s))
            if label != "compiling":
                mean, slow = np.mean(spent_ms), np.quantile(spent_ms, 0.99)
                print(f"{spec}, {label}: {mean:.3f} ms a report, {slow:.3f} at the 99th percentile")


def audit(history: vt.Trips, targets: vt.Trips) -> None:
    """A mechanism as an audit runs it, beside the file that `protect` makes with it."""
    fixes = vt.read_traces(data_dir() / "sf" / "traces")
    for name in ("drift", "laplace"):
        with tempfile.TemporaryDirectory() as folder:
            out, key = Path(folder, "sent.parquet"), Path(folder, "key.csv")
            with warnings.catch_warnings(action="ignore", category=vt.AuditWarning):
                vt.protect(fixes, name, eps_per_km=EPS_PER_KM, seed=0, out=out, key=key)
            released = vt.Released(out, key=key, name=f"{name}, released")
        ways = [as_sent(*vt.mechanisms_of(name, EPS_PER_KM)), released]
        results = vt.evaluate(history, targets, ways, "smoother", seed=0)
        print(results[COLUMNS].round(3).to_string(index=False), flush=True)


def main(parts: list[str]) -> None:
    if "file" in parts:
        file()
    for part in (stream, audit):
        if part.__name__ in parts:
            scene = load_scene(city_params("sf"), on_ground=True)
            part(scene.history, scene.targets)


if __name__ == "__main__":
    main(sys.argv[1:] or ["file", "stream", "audit"])
