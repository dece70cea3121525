"""A simulated city, so that everything runs with no data at hand."""

from collections.abc import Iterator

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.roads.geo import from_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import whole

CENTRE = (30.0, -40.0)  # In the open Atlantic, where nobody will take it for a real place.
BLOCK_KM = 0.09, 0.22  # The shortest and the longest.
WARP_KM, WARP_PER_KM, JITTER_KM = 0.1, 1.3, 0.012  # Streets wave, and junctions are out of line.
ARTERIAL_EVERY = 5
ARTERIAL_KPH, STREET_KPH = 55, 30
GAP_SHARE, ONE_WAY_SHARE = 0.1, 0.4  # Of a side street's blocks, and of side streets.


def simulate_city(*, blocks: int = 30, seed: int | None = None) -> RoadNetwork:
    """Simulate a warped grid of streets, with gaps, one-way streets and arterials.

    Parameters
    ----------
    blocks : int
        The junctions along each side, at least 4. They are about 150 m apart.
    seed : int, optional
        By default every call gives another city.

    Returns
    -------
    RoadNetwork
        It has about `blocks`² nodes.
    """
    side = whole("blocks", blocks, 4)
    rng = stream(seed, "city")
    lat, lon = from_plane_km(CENTRE, _junctions_km(side, rng))
    grid = np.arange(side * side).reshape(side, side)
    tail, head, speed_kph = np.concatenate([*_edges(grid, rng), *_edges(grid.T, rng)]).T
    return RoadNetwork.from_edges(
        grid.ravel(), lat, lon, tail, head, speed_kph=speed_kph, simulated=True
    )


def _junctions_km(side: int, rng: np.random.Generator) -> np.ndarray:
    lines_km = np.cumsum(rng.uniform(*BLOCK_KM, (2, side)), axis=1)
    lines_km -= lines_km.mean(axis=1, keepdims=True)
    xy_km = np.stack(np.meshgrid(*lines_km, indexing="ij"), axis=-1).reshape(-1, 2)
    xy_km += WARP_KM * np.sin(WARP_PER_KM * xy_km[:, ::-1] + rng.uniform(0, 2 * np.pi, 2))
    return xy_km + rng.normal(0, JITTER_KM, xy_km.shape)


def _edges(streets: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Rows of tail, head and speed for parallel streets, each of which is a row of junctions."""
    for number, junctions in enumerate(streets):
        is_arterial = number % ARTERIAL_EVERY == ARTERIAL_EVERY // 2
        is_main = is_arterial or number in (0, len(streets) - 1)  # Whole, and two-way.
        blocks = np.c_[junctions[:-1], junctions[1:]]
        blocks = blocks[is_main | (rng.random(len(blocks)) > GAP_SHARE)]
        directions = [blocks, blocks[:, ::-1]]
        if not is_main and rng.random() < ONE_WAY_SHARE:
            directions = [directions[number % 2]]
        speed_kph = np.full(len(blocks), ARTERIAL_KPH if is_arterial else STREET_KPH)
        yield from (np.c_[direction, speed_kph] for direction in directions)
