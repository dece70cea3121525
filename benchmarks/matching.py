"""Map matching on San Francisco beside leuvenmapmatching: rate and accuracy, on one core.

    python benchmarks/matching.py

Accuracy needs the truth, so it is measured on simulated drives with 10 m of GPS noise and fixes
15 s apart. Our times include cleaning and building the index; the peer's are matching alone.
"""

import logging

import numpy as np
from common import city_params, timed
from leuvenmapmatching.map.inmem import InMemMap
from leuvenmapmatching.matcher.distance import DistanceMatcher

import vtlib as vt
from vtlib.roads.geo import to_plane_km
from vtlib.roads.pieces import cut_into_pieces
from vtlib.run.scene import load_roads, trace_paths
from vtlib.traces.fixes import Fixes
from vtlib.traces.fleet import Drive, drives, record
from vtlib.traces.matching import matched_slots

FIX_S, NOISE_M = 15, 10
N_DRIVES, PEER_DRIVES, PEER_FARES = 10_000, 40, 20


def peer_map(roads: vt.RoadNetwork) -> InMemMap:
    xy_m = (1000 * roads.xy_km).tolist()
    graph = {
        node: (tuple(xy_m[node]), roads.head[roads.indptr[node] : roads.indptr[node + 1]].tolist())
        for node in range(roads.n_nodes)
    }
    return InMemMap("roads", use_latlon=False, use_rtree=True, index_edges=True, graph=graph)


def peer_match(streets: InMemMap, xy_km: np.ndarray) -> np.ndarray:
    """The matched point of each fix in km; NaN from where the peer gives up."""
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


def on_the_clock(drive: Drive, vehicle: int) -> Drive:
    """Start at a multiple of the fix interval, so that our slots fall on the fixes."""
    return Drive(vehicle, drive.edges, drive.times_s - drive.times_s[0] + FIX_S * 10**8)


def plane_km(fixes: Fixes, roads: vt.RoadNetwork, rows: np.ndarray) -> np.ndarray:
    return to_plane_km(roads.centre, fixes.lat[rows], fixes.lon[rows])


def row(name: str, data: str, n: int, seconds: float, off_km: np.ndarray | None = None) -> float:
    accuracy = " | "
    if off_km is not None:
        accuracy = f"{np.mean(off_km <= 0.05):.1%} | {1000 * np.nanmean(off_km):.1f}"
    print(f"| {data} | {name} | {n:,} | {n / seconds:,.0f} | {accuracy} |", flush=True)
    return n / seconds


def simulated(roads: vt.RoadNetwork, streets: InMemMap) -> float:
    rng, pieces = np.random.default_rng(0), cut_into_pieces(roads)
    long = (d for d in drives(roads, N_DRIVES // 10, 10, rng) if np.ptp(d.times_s) > 120)
    driven = [on_the_clock(drive, i) for i, drive in enumerate(long)]
    fixes = record(roads, driven, FIX_S, NOISE_M, rng)
    compared = [np.flatnonzero(fixes.vehicle == i) for i in range(PEER_DRIVES)]
    true_km = [driven[i].position_km(pieces, fixes.time_s[rows]) for i, rows in enumerate(compared)]

    def off_km(found: list[np.ndarray]) -> np.ndarray:
        return np.hypot(*(np.concatenate(found) - np.concatenate(true_km)).T)

    vt.match(record(roads, driven[:3], FIX_S, NOISE_M, rng), roads)  # Loads the kernels.
    batches, seconds = timed(lambda: list(matched_slots(fixes, roads, FIX_S)))
    ours = [np.full_like(xy_km, np.nan) for xy_km in true_km]  # An unmatched fix is a miss.
    for slots in batches:
        places = np.split(slots.xy_km, np.cumsum(slots.lengths)[:-1])
        for vehicle, start_s, xy_km in zip(slots.vehicle, slots.start_s, places, strict=True):
            if vehicle < PEER_DRIVES:
                first = round((start_s - driven[vehicle].times_s[0]) / FIX_S)
                ours[vehicle][first : first + len(xy_km)] = xy_km
    rate = row("vtlib", "Simulated", len(fixes), seconds, off_km(ours))
    paths = [plane_km(fixes, roads, rows) for rows in compared]
    theirs, seconds = timed(lambda: [peer_match(streets, path) for path in paths])
    return rate / row("leuven", "Simulated", sum(map(len, paths)), seconds, off_km(theirs))


def real(roads: vt.RoadNetwork, streets: InMemMap) -> float:
    fixes = vt.read_traces(trace_paths(city_params("sf")))
    rate = row("vtlib", "Real", len(fixes), timed(lambda: vt.match(fixes, roads))[1])
    rows = np.flatnonzero(fixes.vehicle == 0)
    rows = rows[np.argsort(fixes.time_s[rows])]
    fares = np.split(rows, np.flatnonzero(np.diff(fixes.fare[rows])) + 1)
    paths = [plane_km(fixes, roads, fare) for fare in fares if 5 <= len(fare) <= 30]
    paths = [path for path in paths if roads.tree.query(path)[0].max() < 0.1][:PEER_FARES]
    seconds = timed(lambda: [peer_match(streets, path) for path in paths])[1]
    return rate / row("leuven", "Real", sum(map(len, paths)), seconds)


def main() -> None:
    logging.getLogger("be.kuleuven.cs.dtai.mapmatching").setLevel(logging.ERROR)
    roads = load_roads(city_params("sf"))
    streets = peer_map(roads)
    print("| Fixes | Matcher | Timed on | Fixes a second | Within 50 m | Mean error (m) |")
    print("|---|---|--:|--:|--:|--:|")
    ratios = simulated(roads, streets), real(roads, streets)
    print("\nvtlib is {:,.0f} and {:,.0f} times as fast.".format(*ratios))


if __name__ == "__main__":
    main()
