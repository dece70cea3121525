"""Map matching on San Francisco beside fastmm and leuvenmapmatching: rate and accuracy.

    python benchmarks/matching.py

Accuracy needs the truth, so it is measured on simulated drives with 10 m of GPS noise, the same for
vtlib and fastmm. A fix that is not matched counts as not within 50 m. Times are processor time.
Ours include cleaning, building the index and placing slots. The peers' are matching alone, without
their indexes, fastmm's table of routes, or reading out the results.

fastmm is tuned for each spacing of fixes, on other drives. It runs at its most accurate setting,
and at its fastest that puts 99% of fixes within 50 m.
"""

import itertools
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fastmm
import numpy as np
from common import city_params, timed
from leuvenmapmatching.map.inmem import InMemMap
from leuvenmapmatching.matcher.distance import DistanceMatcher

import vtlib as vt
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.pieces import cut_into_pieces
from vtlib.core.traces.fixes import Fixes
from vtlib.matching.fleet import Drive, drives, record
from vtlib.matching.match import matched_slots
from vtlib.run.scene import load_roads, trace_paths

NOISE_M, N_DRIVES, LEUVEN_DRIVES, TUNING_FIXES, REAL_CABS = 10, 4000, 10, 2000, 20
# By seconds between fixes: the drives to time, and how far fastmm's table of routes must reach (m).
SPACINGS = {1: (150, 300), 15: (1500, 700), 60: (N_DRIVES, 1800)}
CHOICES = {
    "max_candidates": (4, 8, 12, 16),
    "candidate_search_radius": (30, 50),
    "gps_error": (10, 20, 40, 80),
    "reverse_tolerance": (0, 40),
}


@contextmanager
def silenced() -> Iterator[None]:
    """fastmm logs to the process's standard output."""
    with open(os.devnull, "w") as nowhere, open(os.dup(1), "w") as saved:
        os.dup2(nowhere.fileno(), 1)
        yield
        os.dup2(saved.fileno(), 1)


def fastmm_map(roads: vt.RoadNetwork, reach_m: float) -> Any:
    xy_m = list(map(tuple, (1000 * roads.xy_km).tolist()))
    with silenced(), tempfile.TemporaryDirectory() as folder:
        network = fastmm.Network()
        for edge, (u, v) in enumerate(zip(roads.tail.tolist(), roads.head.tolist(), strict=True)):
            network.add_edge(edge, u, v, [xy_m[u], xy_m[v]])
        network.finalize()
        mode = fastmm.TransitionMode.SHORTEST
        return network, fastmm.FastMapMatch(network, mode, reach_m, cache_dir=folder)


def fastmm_match(peer: Any, paths: list[np.ndarray], setting: dict) -> tuple[np.ndarray, float]:
    """The matched point of each fix in km, or NaN, and the seconds that matching took."""
    found, seconds = [np.full_like(path, np.nan) for path in paths], 0.0
    for path, xy_m in zip(paths, found, strict=True):
        track = fastmm.Trajectory.from_xy_tuples(list(map(tuple, (1000 * path).tolist())))
        result, spent_s = timed(lambda track=track: peer[1].match(track, **setting))
        seconds += spent_s
        for step in (step for part in result.subtrajectories for step in part.segments):
            for point in (step.p0, step.p1):
                xy_m[point.trajectory_index] = point.x, point.y
    return np.concatenate(found) / 1000, seconds


def leuven_map(roads: vt.RoadNetwork) -> InMemMap:
    xy_m = (1000 * roads.xy_km).tolist()
    graph = {
        node: (tuple(xy_m[node]), roads.head[roads.indptr[node] : roads.indptr[node + 1]].tolist())
        for node in range(roads.n_nodes)
    }
    return InMemMap("roads", use_latlon=False, use_rtree=True, index_edges=True, graph=graph)


def leuven_match(streets: InMemMap, xy_km: np.ndarray) -> np.ndarray:
    """The matched point of each fix in km; NaN from where it gives up."""
    matcher = DistanceMatcher(
        streets,
        max_dist=150,
        obs_noise=20,
        obs_noise_ne=60,
        dist_noise=50,
        max_lattice_width=10,
        non_emitting_states=True,
    )
    matcher.match([tuple(point) for point in (1000 * xy_km).tolist()])
    found = np.full_like(xy_km, np.nan)
    for step in matcher.lattice_best or []:
        if step.is_emitting():
            found[step.obs] = np.divide(step.edge_m.pi, 1000)
    return found


class Sample:
    """Drives as a receiver records them, each as its own vehicle, and where they truly were."""

    def __init__(self, roads: vt.RoadNetwork, driven: list[Drive], fix_s: int) -> None:
        # Starting on a whole minute makes our slots fall on the fixes.
        driven = [Drive(i, d.edges, d.times_s - d.times_s[0] + 6e8) for i, d in enumerate(driven)]
        self.fixes = fixes = record(roads, driven, fix_s, NOISE_M, np.random.default_rng(fix_s))
        self.first = np.flatnonzero(np.diff(fixes.vehicle, prepend=-1))
        self.paths = np.split(to_plane_km(roads.centre, fixes.lat, fixes.lon), self.first[1:])
        pieces, times = cut_into_pieces(roads), np.split(fixes.time_s, self.first[1:])
        true = [drive.position_km(pieces, t) for drive, t in zip(driven, times, strict=True)]
        self.true_km = np.concatenate(true)

    def score(self, found_km: np.ndarray, seconds: float) -> tuple[int, float, float, float]:
        """Fixes, fixes a second, the share within 50 m and the mean error in metres."""
        off_m = 1000 * np.hypot(*(found_km - self.true_km[: len(found_km)]).T)
        return len(off_m), len(off_m) / seconds, np.mean(off_m <= 50), np.nanmean(off_m)


def our_match(roads: vt.RoadNetwork, sample: Sample, fix_s: int) -> tuple[np.ndarray, float]:
    batches, seconds = timed(lambda: list(matched_slots(sample.fixes, roads, fix_s)))
    found_km = np.full_like(sample.true_km, np.nan)
    for slots in batches:
        places = np.split(slots.xy_km, np.cumsum(slots.lengths)[:-1])
        for vehicle, start_s, xy_km in zip(slots.vehicle, slots.start_s, places, strict=True):
            first = sample.first[vehicle] + round((start_s - 6e8) / fix_s)
            found_km[first : first + len(xy_km)] = xy_km
    return found_km, seconds


def tune(peer: Any, sample: Sample) -> dict[str, dict]:
    settings = [dict(zip(CHOICES, v, strict=True)) for v in itertools.product(*CHOICES.values())]
    scores = [sample.score(*fastmm_match(peer, sample.paths, setting)) for setting in settings]
    _, rate, within, mean_m = np.transpose(scores)
    return {
        "fastest": settings[np.argmax(rate * (within >= 0.99))],
        "most accurate": settings[np.argmin(mean_m + 100 * (1 - within))],
    }


def row(fixes: str, name: str, n: int, rate: float, ours: float, *accuracy: float) -> None:
    cells = "{:.2%} | {:.1f}".format(*accuracy) if accuracy else " | "
    print(f"| {fixes} | {name} | {n:,} | {rate:,.0f} | {ours / rate:,.1f} | {cells} |", flush=True)


def real(roads: vt.RoadNetwork, peer: Any, settings: dict[str, dict]) -> None:
    """The first cabs, less their fixes off the roads. fastmm is given one fare at a time."""
    fixes = vt.read_traces(trace_paths(city_params("sf")))
    rows = np.flatnonzero(fixes.vehicle < REAL_CABS)
    rows = rows[np.lexsort((fixes.time_s[rows], fixes.vehicle[rows]))]
    xy_km = to_plane_km(roads.centre, fixes.lat[rows], fixes.lon[rows])
    near = roads.tree.query(xy_km)[0] < 0.15
    vehicle, time_s, lat, lon, fare = (
        getattr(fixes, name)[rows[near]] for name in ("vehicle", "time_s", "lat", "lon", "fare")
    )
    fixes = Fixes(vehicle, fixes.vehicle_ids, time_s, lat, lon, fare)
    ours = len(fixes) / timed(lambda: list(matched_slots(fixes, roads, 60)))[1]
    row("Real", "vtlib", len(fixes), ours, ours)
    fares = np.split(xy_km[near], np.flatnonzero(np.diff(fare) | np.diff(vehicle)) + 1)[::5]
    for name, setting in settings.items():
        found_km, seconds = fastmm_match(peer, [path for path in fares if len(path) > 1], setting)
        name = f"fastmm, {name}, which matches {np.isfinite(found_km).mean():.0%}"
        row("Real", name, len(found_km), len(found_km) / seconds, ours)


def main() -> None:
    logging.getLogger("be.kuleuven.cs.dtai.mapmatching").setLevel(logging.ERROR)
    roads, rng = load_roads(city_params("sf")), np.random.default_rng(0)
    every = (d for d in drives(roads, N_DRIVES, 10, rng) if np.ptp(d.times_s) > 300)
    driven, others = list(itertools.islice(every, N_DRIVES)), list(itertools.islice(every, 300))
    our_match(roads, Sample(roads, others[:3], 15), 15)  # Loads the kernels.
    print("| Fixes | Matcher | Timed on | A second | Times as slow | Within 50 m | Error (m) |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for fix_s, (n_drives, reach_m) in SPACINGS.items():
        sample, peer = Sample(roads, driven[:n_drives], fix_s), fastmm_map(roads, reach_m)
        settings = tune(peer, Sample(roads, others[: TUNING_FIXES * fix_s // 600], fix_s))
        print(f"fastmm at {fix_s} s: {settings}", file=sys.stderr)
        results = {"vtlib": our_match(roads, sample, fix_s)}
        for name, setting in settings.items():
            results[f"fastmm, {name}"] = fastmm_match(peer, sample.paths, setting)
        if fix_s == 15:
            streets, paths = leuven_map(roads), sample.paths[:LEUVEN_DRIVES]
            found, seconds = timed(lambda s=streets, ps=paths: [leuven_match(s, p) for p in ps])
            results["leuvenmapmatching"] = np.concatenate(found), seconds
        ours = sample.score(*results["vtlib"])[1]
        for name, result in results.items():
            n, rate, *accuracy = sample.score(*result)
            row(f"{fix_s} s apart", name, n, rate, ours, *accuracy)
    real(roads, peer, settings)


if __name__ == "__main__":
    main()
