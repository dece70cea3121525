"""Reachable sets on San Francisco beside NetworkX's Dijkstra with a cutoff, one call a set.

python benchmarks/reachable.py
"""

import networkx as nx
import numpy as np
from common import city_params, timed

import vtlib as vt
from vtlib.run.scene import load_roads

CASES = [(1, 20, 5000), (1, 60, 2000), (1, 300, 100), (50, 20, 1000), (50, 60, 500)]


def compare(roads: vt.RoadNetwork, graph: nx.DiGraph, size: int, limit_s: float, n: int) -> None:
    centres = np.random.default_rng(0).integers(roads.n_nodes, size=n)
    sources = roads.tree.query(roads.xy_km[centres], size)[1].reshape(n, size).astype(np.int32)
    arrays, lists = list(sources), sources.tolist()
    ours, our_s = timed(lambda: [vt.reachable(roads, nodes, limit_s) for nodes in arrays])
    theirs, their_s = timed(
        lambda: [nx.multi_source_dijkstra_path_length(graph, nodes, limit_s) for nodes in lists]
    )
    same = sum(set(a[0].tolist()) == set(b) for a, b in zip(ours, theirs, strict=True))
    print(
        f"| {size} | {limit_s} | {np.mean([len(b) for b in theirs]):,.0f} | {1e6 * our_s / n:,.1f} "
        f"| {1e6 * their_s / n:,.0f} | {their_s / our_s:.0f} | {same / n:.0%} |"
    )


def main() -> None:
    roads, graph = load_roads(city_params("sf")), nx.DiGraph()
    columns = roads.tail.tolist(), roads.head.tolist(), roads.time_s.tolist()
    graph.add_weighted_edges_from(zip(*columns, strict=True))
    vt.reachable(roads, 0, 20)  # Loads the kernel.
    print("| Sources | Limit (s) | Nodes reached | vtlib (µs) | NetworkX (µs) | Ratio | Same set |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for case in CASES:
        compare(roads, graph, *case)


if __name__ == "__main__":
    main()
