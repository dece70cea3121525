import os
from pathlib import Path

import pytest

# One worker compiles the kernels in the study while the other reads files. Long files come next.
FIRST = (
    "paper/test_notebooks readers/ matching/ core/models/ stored/ run/ test_browser test_outputs"
)


def pytest_collection_modifyitems(items):
    starts = [f"tests/{name}" for name in FIRST.split()]
    items.sort(key=lambda item: [not item.nodeid.startswith(start) for start in starts])


@pytest.fixture(scope="session")
def data():
    """The folder of real data."""
    folder = Path(os.environ.get("VTLIB_DATA", Path(__file__).parents[1] / "data"))
    if not (folder / "sf" / "roads").is_dir():
        pytest.skip("needs the real data: set VTLIB_DATA to its folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VTLIB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("VTLIB_QUIET", "1")
        patch.delenv("MPLBACKEND", raising=False)  # Kernels would inherit it, and show no figure.
        yield


@pytest.fixture(scope="session")
def city():
    """A small simulated city."""
    from vtlib.matching.city import simulate_city

    return simulate_city(blocks=14, seed=0)


@pytest.fixture(scope="session")
def fleet(city):
    """History and target trips in `city`."""
    from vtlib.matching.fleet import simulate_fleet
    from vtlib.matching.match import match

    fixes = simulate_fleet(city, n_vehicles=30, trips_per_vehicle=20, seed=0)
    return match(fixes, city).split(30, seed=0)
