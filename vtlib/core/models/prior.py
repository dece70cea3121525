"""Where vehicles tend to be."""

import numpy as np

from vtlib.core.traces.trips import Trips


def prior_of(history: Trips) -> np.ndarray:
    """Each node's share of the training slots, smoothed along the roads so that none is zero."""

    def build() -> np.ndarray:
        train, roads = history.parts[0], history.roads
        counts = np.bincount(train.node, minlength=roads.n_nodes).astype(float)
        links = roads.matrix(np.ones(roads.n_edges))
        links = links + links.T
        spread = counts
        for _ in range(3):
            spread = (spread + links @ (spread / links.sum(axis=1))) / 2
        # Thin history leans on its neighbours; thick history hardly does.
        visited = np.count_nonzero(counts)
        weights = counts + 3 * visited * spread / spread.sum() + 0.1 * visited / roads.n_nodes
        return weights / weights.sum()

    return history.models.get("prior", build)
