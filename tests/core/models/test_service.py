import numpy as np
import pytest

from vtlib.core.beliefs import Beliefs
from vtlib.core.models.service import KEPT_MASS, Service


@pytest.mark.parametrize("n_destinations", [1, 7, 100])
@pytest.mark.parametrize("concentration", [0.02, 1, 1000])
def test_the_best_node_has_the_least_expected_loss_of_all(city, n_destinations, concentration):
    rng, n = np.random.default_rng(n_destinations), city.n_nodes
    service = Service.to(city, rng.integers(n, size=n_destinations))
    rows = [rng.permutation(n)[:size] for size in (1, 2, 3, 30, 100, n)]
    chances = [rng.dirichlet(np.full(len(row), concentration)) for row in rows]
    offsets = np.cumsum([0, *map(len, rows)])
    beliefs = Beliefs(offsets, np.concatenate(rows).astype(np.int32), np.concatenate(chances), 0)
    for best, row, chance in zip(service.best_nodes(beliefs), rows, chances, strict=True):
        loss_km = service.loss_km(row[:, None], row)
        expected_km = chance @ loss_km
        slack_km = (1 - KEPT_MASS) * loss_km.max() + 1e-6
        assert expected_km[row == best].item() <= expected_km.min() + slack_km
