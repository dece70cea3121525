"""A simulated city, so that everything runs with no data at hand."""

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.roads.geo import from_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import whole

CENTRE = (30.0, -40.0)  # In the open Atlantic, where nobody will take it for a real place.
ARTERIAL_EVERY = 5


def simulate_city(*, blocks: int = 30, seed: int | None = None) -> RoadNetwork:
    """A warped grid of about `blocks`² junctions, with gaps, one-way streets and arterials."""
    side = whole("blocks", blocks, 4)
    rng = stream(seed, "city")
    lines_km = np.cumsum(rng.uniform(0.09, 0.22, (2, side)), axis=1)
    lines_km -= lines_km.mean(axis=1, keepdims=True)
    xy_km = np.stack(np.meshgrid(*lines_km, indexing="ij"), axis=-1).reshape(-1, 2)
    xy_km += 0.1 * np.sin(1.3 * xy_km[:, ::-1] + rng.uniform(0, 2 * np.pi, 2))
    xy_km += rng.normal(0, 0.012, xy_km.shape)

    grid = np.arange(side * side).reshape(side, side)
    edges = []
    for streets in (grid, grid.T):
        for number, street in enumerate(streets):
            arterial = number % ARTERIAL_EVERY == ARTERIAL_EVERY // 2
            main = arterial or number in (0, side - 1)
            pairs = np.c_[street[:-1], street[1:]][main | (rng.random(side - 1) > 0.1)]
            ways = [pairs, pairs[:, ::-1]]
            if not main and rng.random() < 0.4:
                ways = [ways[number % 2]]
            edges += [np.c_[way, np.full(len(way), 55 if arterial else 30)] for way in ways]
    tail, head, speed_kph = np.concatenate(edges).T
    lat, lon = from_plane_km(CENTRE, xy_km)
    return RoadNetwork.from_edges(
        grid.ravel(), lat, lon, tail, head, speed_kph=speed_kph, simulated=True
    )
