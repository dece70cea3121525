"""Time the Geo-Ind LP beside HiGHS and qif, on road nodes with the travel-cost loss.

    python benchmarks/lp.py [--quick]

Uses San Francisco's roads under VTLIB_DATA, or the simulated city where they are absent. Times are
CPU seconds on one thread, after compilation. All solvers get the same sets, with all pairs.
"""

import argparse
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import qif
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from vtlib.algorithms.geoind import check_geo_ind
from vtlib.algorithms.lp.solver import solve_lp
from vtlib.core.roads.network import RoadNetwork
from vtlib.matching.city import simulate_city
from vtlib.readers.roads.read import read_roads

EPS_PER_KM = 5.0
N_DESTINATIONS = 100
SETS = {10: 30, 25: 10, 50: 3, 100: 3}  # locations: sets solved
QUICK_SETS = {10: 5, 25: 1}
PEERS_UP_TO = 50  # they need many minutes at 100

Problem = tuple[np.ndarray, np.ndarray, np.ndarray]  # loss, distance, prior


def ours(loss: np.ndarray, distance: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return solve_lp(loss, distance, prior, eps_per_km=EPS_PER_KM).matrix


def highs(loss: np.ndarray, distance: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The plain LP, with every inequality written out and SciPy's default settings."""
    n = len(prior)
    eye = sparse.eye_array(n, format="csr")
    i, j = np.nonzero(1 - np.eye(n))
    column = eye[i] - sparse.diags_array(np.exp(EPS_PER_KM * distance[i, j])) @ eye[j]
    result = linprog(
        (prior[:, None] * loss).ravel(),
        A_ub=sparse.kron(column, eye, format="csr"),
        b_ub=np.zeros(len(i) * n),
        A_eq=sparse.kron(eye, np.ones((1, n)), format="csr"),
        b_eq=np.ones(n),
    )
    return np.reshape(result.x, (n, n))


def libqif(loss: np.ndarray, distance: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return np.asarray(
        qif.mechanism.d_privacy.min_loss_given_d(
            prior, len(prior), lambda i, j: EPS_PER_KM * distance[i, j], lambda i, k: loss[i, k]
        )
    )


SOLVERS: dict[str, Callable[..., np.ndarray]] = {"vtlib": ours, "HiGHS": highs, "qif": libqif}


def draw_problems(roads: RoadNetwork, n: int, count: int) -> list[Problem]:
    """The n nodes nearest to random nodes, with a log-normal prior."""
    rng = np.random.default_rng(n)
    destinations = rng.choice(roads.n_nodes, N_DESTINATIONS)
    travel_km = dijkstra(roads.matrix(roads.length_m / 1000).T, indices=destinations).T
    problems = []
    for centre in rng.choice(roads.n_nodes, count):
        nodes = roads.tree.query(roads.xy_km[centre], n)[1]
        loss = cdist(travel_km[nodes], travel_km[nodes], "cityblock") / N_DESTINATIONS
        prior = rng.lognormal(size=n)
        problems.append((loss, roads.distance_km(nodes[:, None], nodes), prior / prior.sum()))
    return problems


def measure(solver: str, problems: list[Problem]) -> tuple[float, np.ndarray, int]:
    """Return the median time, each loss, and how many matrices pass the Geo-Ind check."""
    seconds, losses, passed = [], [], 0
    for loss, distance, prior in problems:
        start = time.process_time()
        matrix = SOLVERS[solver](loss, distance, prior)
        seconds.append(time.process_time() - start)
        losses.append(prior @ (matrix * loss).sum(axis=1))
        matrix = matrix.clip(0)  # forgive the peers' negative entries and row sums
        matrix /= matrix.sum(axis=1, keepdims=True)
        passed += check_geo_ind(matrix, distance, eps_per_km=EPS_PER_KM).holds
    return float(np.median(seconds)), np.array(losses), passed


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the Geo-Ind LP beside HiGHS and qif.")
    parser.add_argument("--quick", action="store_true", help="a few small sets only")
    quick = parser.parse_args().quick
    folder = Path(os.environ.get("VTLIB_DATA", Path(__file__).parents[1] / "data")) / "sf/roads"
    roads = read_roads(folder) if folder.exists() else simulate_city(seed=0)
    for solver in SOLVERS:
        measure(solver, draw_problems(roads, 5, 1))

    print(f"{'Simulated city' if roads.simulated else 'San Francisco'}, ε = {EPS_PER_KM:g}/km\n")
    print("| Locations | Solver | Median ms | × vtlib | Worst loss difference | Pass the check |")
    print("|--:|---|--:|--:|--:|--:|")
    for n, count in (QUICK_SETS if quick else SETS).items():
        problems = draw_problems(roads, n, count)
        our_seconds, our_losses = math.nan, np.empty(0)
        for solver in SOLVERS if n <= PEERS_UP_TO else ["vtlib"]:
            seconds, losses, passed = measure(solver, problems)
            if solver == "vtlib":
                our_seconds, our_losses, difference = seconds, losses, ""
            else:
                difference = f"{np.abs(losses / our_losses - 1).max():.0e}"
            print(
                f"| {n} | {solver} | {seconds * 1000:,.1f} | {seconds / our_seconds:.0f} "
                f"| {difference} | {passed} of {count} |",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
