"""A file of `probe` or `departures` must seem no more private than the mechanism by name."""

import numpy as np
import pytest

import vtlib as vt
from vtlib.fleet.as_sent import as_sent

pytestmark = pytest.mark.filterwarnings("ignore:A seed undoes", "ignore:.* within 5 m")

PROBE = "probe(cell_nodes=20, min_vehicles=0)"
DEPARTURES = "departures(cell_nodes=20, slot_s=600)"


@pytest.fixture(scope="module")
def scene():
    city = vt.simulate_city(blocks=20, seed=4)
    fixes = vt.simulate_fleet(city, n_vehicles=36, commuters=True, weeks=1, seed=4)
    trips = vt.match(fixes, city, on_ground=True)
    return city, fixes, *trips.split(len(trips) // 3, seed=0)


def file_of(spec, scene):
    city, fixes, *_ = scene
    made = vt.protect(fixes, spec, roads=city, seed=0)
    return vt.Released(made.rows, key=made.key)


@pytest.mark.parametrize(
    "spec",
    [PROBE, "probe(cell_nodes=45, min_vehicles=0, shift_s=0)", DEPARTURES, "departures"],
)
def test_the_release_and_its_cells_are_recognised(scene, spec):
    named = vt.mechanisms_of(spec)[0].fit(scene[2])
    found = file_of(spec, scene).fit(scene[2])._holder
    assert type(found) is type(named)
    np.testing.assert_array_equal(found.cells.middles, named.cells.middles)
    for length in {"slot_s", "piece_s"} & set(vars(named)):
        assert getattr(found, length) == getattr(named, length)


@pytest.mark.parametrize(
    "spec", ["trim(ends_km=0.5)+pseudonym", "split", "cell+pseudonym", "drift(eps_per_km=5)+split"]
)
def test_other_files_are_taken_for_neither(scene, spec):
    assert file_of(spec, scene).fit(scene[2])._holder is None


@pytest.mark.parametrize("spec", [PROBE, DEPARTURES])
def test_a_tracker_errs_on_the_file_as_it_does_by_name(scene, spec):
    both = [as_sent(vt.mechanisms_of(spec)[0]), file_of(spec, scene)]
    by_name, by_file = vt.evaluate(*scene[2:], both, "kalman", seed=0)["eie_km"]
    assert by_file == pytest.approx(by_name, rel=0.2)


def test_the_file_gives_away_the_homes_that_its_cells_do(scene):
    home = vt.risks(*scene[2:], file_of(DEPARTURES, scene), "home", seed=0).iloc[0]
    assert home["share"] >= home["told_cell"] > 0.2
