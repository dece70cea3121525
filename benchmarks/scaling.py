"""The time and memory of `vtlib audit` from an empty cache, as its input grows.

    python benchmarks/scaling.py [sf] [rome] [released] [vehicles] [fixes] [nodes] [full-rome]

sf, rome    The default audit of the real data, and again with a full cache.
released    San Francisco's first million fixes, and a file of them with a shift of 300 m a trip.
vehicles    A simulated city with 100 taxis, and with 1,000.
fixes       Rome's roads with 2.18 million generated fixes, a tenth of full-rome.
full-rome   The same with a file of the full Rome set's size and format: 21.8 million lines.
nodes       Simulated cities of 10,000 and 100,000 junctions, with the same number of fixes.

All but sf and rome meet one setting and every attack but vehitrack, whose fixed training time would
hide the growth. Memory is the peak resident size of all the command's processes together.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import city_params

import vtlib as vt
from vtlib.core.attacks.spec import DEFAULT_ATTACKS
from vtlib.run.scene import load_roads, road_path, trace_paths

FULL_ROME_LINES = 21_800_000
NODE_TEST_LINES = 500_000
SHIFT_KM, KM_PER_DEGREE = 0.3, 111.195
UNTRAINED = ["--eps=5", *(f"--attack={name}" for name in DEFAULT_ATTACKS if name != "vehitrack")]


def audit(label: str, folder: Path, *options: object) -> None:
    """Run an audit whose cache and results lie in `folder`, and print its row."""
    command = [sys.executable, "-m", "vtlib", "audit", *map(str, options), "--out", folder / "out"]
    environment = os.environ | {"VTLIB_CACHE": str(folder / "cache"), "VTLIB_QUIET": "1"}
    start_s, peak_bytes = time.monotonic(), 0
    run = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):  # A process may end while it is measured.
            family = [run, *run.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in family))
        time.sleep(0.1)
    if run.returncode:
        sys.exit(f"The audit of {label} failed.")
    print(f"| {label} | {time.monotonic() - start_s:,.0f} | {peak_bytes / 1e9:.2f} |", flush=True)


def write_like_rome(path: Path, roads: vt.RoadNetwork, n_lines: int) -> None:
    """A day of 320 simulated taxis that never park, repeated on later days with fresh noise."""
    fleet = vt.simulate_fleet(
        roads, n_vehicles=320, trips_per_vehicle=10, fix_interval_s=9, gps_noise_m=0, seed=0
    )
    order, rng = np.argsort(fleet.time_s), np.random.default_rng(0)
    with path.open("w") as file:
        for day, done in enumerate(range(0, n_lines, len(order))):
            rows = order[: n_lines - done]
            time_s = fleet.time_s[rows] + 3 * 86_400 * day + rng.random(len(rows))
            clock = np.datetime_as_string((1e6 * time_s).astype("datetime64[us]")).tolist()
            places = np.c_[fleet.lat, fleet.lon][rows] + rng.normal(0, 1e-4, (len(rows), 2))
            file.writelines(
                f"{taxi};{at[:10]} {at[11:]}+01;POINT({lat:.10f} {lon:.10f})\n"
                for taxi, at, (lat, lon) in zip(
                    fleet.vehicle[rows].tolist(), clock, places.tolist(), strict=True
                )
            )


def real(city: str, folder: Path) -> None:
    """The default audit of a real city, twice."""
    params = city_params(city)
    inputs = "--roads", road_path(params), "--traces", *trace_paths(params)
    audit(f"{params.city}, empty cache", folder, *inputs)
    audit(f"{params.city}, full cache", folder, *inputs)


def write_released(folder: Path, n_fixes: int = 1_000_000) -> None:
    """raw.csv, and anonymised.csv, in which each fare and each drive between two has one shift."""
    raw = vt.read_traces(trace_paths(city_params("sf"))).to_frame()
    raw = raw.nsmallest(n_fixes, "time").sort_values(["vehicle", "time"])
    raw.to_csv(folder / "raw.csv", index=False)
    leg = raw[["vehicle", "fare"]]
    trip = leg.ne(leg.shift()).any(axis=1).cumsum()
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, trip.max() + 1)[trip]
    north, east = SHIFT_KM / KM_PER_DEGREE * np.array([np.sin(angle), np.cos(angle)])
    lat, lon = raw["lat"] + north, raw["lon"] + east / np.cos(np.radians(raw["lat"]))
    sent = raw[["vehicle", "time"]].assign(lat=lat.round(6), lon=lon.round(6))
    sent.to_csv(folder / "anonymised.csv", index=False)


def released(folder: Path) -> None:
    write_released(folder)
    inputs = "--roads", road_path(city_params("sf")), "--traces", folder / "raw.csv"
    options = "--released", folder / "anonymised.csv", *UNTRAINED
    audit("San Francisco, a released file of 1,000,000 fixes", folder, *inputs, *options)


def simulated(n_vehicles: int, folder: Path) -> None:
    audit(f"{n_vehicles:,} simulated taxis", folder, f"--set=n_vehicles={n_vehicles}", *UNTRAINED)


def generated_rome(n_lines: int, folder: Path) -> None:
    params = city_params("rome")
    write_like_rome(folder / "taxi.txt", load_roads(params), n_lines)
    inputs = "--roads", road_path(params), "--traces", folder / "taxi.txt"
    audit(f"Rome's roads, {n_lines:,} generated lines", folder, *inputs, *UNTRAINED)


def generated_city(blocks: int, folder: Path) -> None:
    """Write a simulated city and its taxis as files, and audit those."""
    roads = vt.simulate_city(blocks=blocks, seed=0)
    (folder / "roads").mkdir(parents=True)
    nodes = pd.DataFrame({"id": np.arange(roads.n_nodes), "lat": roads.lat, "lon": roads.lon})
    nodes.to_csv(folder / "roads/nodes.csv", index=False)
    edges = {"u": roads.tail, "v": roads.head, "speed_kph": 3.6 * roads.length_m / roads.time_s}
    pd.DataFrame(edges).to_csv(folder / "roads/edges.csv", index=False)
    write_like_rome(folder / "taxi.txt", roads, NODE_TEST_LINES)
    # Away from Rome, its format does not say which coordinate comes first.
    layout = "--columns=vehicle,time,latlon"
    inputs = "--roads", folder / "roads", "--traces", folder / "taxi.txt", layout
    audit(f"{roads.n_nodes:,} nodes, {NODE_TEST_LINES:,} lines", folder, *inputs, *UNTRAINED)


CASES = {
    "sf": lambda folder: real("sf", folder),
    "rome": lambda folder: real("rome", folder),
    "released": released,
    "vehicles": lambda folder: [simulated(n, folder / str(n)) for n in (100, 1000)],
    "fixes": lambda folder: generated_rome(FULL_ROME_LINES // 10, folder),
    "full-rome": lambda folder: generated_rome(FULL_ROME_LINES, folder),
    "nodes": lambda folder: [generated_city(side, folder / str(side)) for side in (100, 316)],
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= CASES.keys():
        sys.exit(__doc__)
    print("| Input | Seconds | Peak memory (GB) |\n|---|--:|--:|")
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[case](Path(scratch))
