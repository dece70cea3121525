"""The prior: where vehicles tend to be, before any report is seen."""

import numpy as np

from vtlib.core.traces.trips import Trips

SMOOTHING_STEPS = 3  # Each moves half of a node's count to its neighbours.
# Pseudo-counts for each node that history visited. Thin history leans on them, and thick hardly.
NEIGHBOUR_COUNTS = 3  # Placed near the visited nodes.
UNIFORM_COUNTS = 0.1  # Spread over all nodes.


def prior_of(history: Trips) -> np.ndarray:
    """Each node's share of the training slots, smoothed along the roads so that none is zero.

    Returns
    -------
    (nodes,) float array
        Positive, and summing to 1.
    """
    return history.models.get("prior", lambda: _fit(history.parts[0]))


def _fit(train: Trips) -> np.ndarray:
    roads = train.roads
    counts = np.bincount(train.node, minlength=roads.n_nodes).astype(float)
    links = roads.matrix(np.ones(roads.n_edges))
    links = links + links.T
    spread = counts
    for _ in range(SMOOTHING_STEPS):
        spread = (spread + links @ (spread / links.sum(axis=1))) / 2
    n_visited = np.count_nonzero(counts)
    near = NEIGHBOUR_COUNTS * n_visited * spread / spread.sum()
    anywhere = UNIFORM_COUNTS * n_visited / roads.n_nodes
    weights = counts + near + anywhere
    return weights / weights.sum()
