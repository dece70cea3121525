import numpy as np
import pytest

import vtlib as vt


@pytest.mark.parametrize("seed", range(5))
def test_targets_and_validation_vehicles_are_strangers(fleet, seed):
    history, targets = fleet[0].split(25, seed=seed)
    train, validation = history.parts
    sets = [set(trips.vehicle) for trips in (train, validation, targets)]
    assert all(sets) and sum(map(len, sets)) == len(set.union(*sets))
    assert len(targets) == 25
    assert fleet[0].split(25, seed=seed)[1].fingerprint == targets.fingerprint


def test_too_few_vehicles_are_refused(city):
    with pytest.raises(vt.InputError, match="at least 3"):
        vt.Trips.from_nodes(city, [[0, 1]] * 4, vehicles=list("aabb")).split()


def test_saved_trips_come_back_on_their_own_roads_only(fleet, tmp_path):
    targets = fleet[1]
    targets.save(tmp_path / "trips.npz")
    assert vt.Trips.load(tmp_path / "trips.npz", targets.roads).fingerprint == targets.fingerprint
    with pytest.raises(vt.InputError, match="other roads"):
        vt.Trips.load(tmp_path / "trips.npz", vt.simulate_city(blocks=5, seed=0))


def test_a_crop_keeps_each_slot_at_its_time_and_place_and_counts_the_rest(fleet):
    history = fleet[0]
    cropped = history.crop(*history.roads.centre, 0.8)
    keys = ["vehicle", "time", "lat", "lon"]
    assert 0 < len(cropped.to_frame().merge(history.to_frame(), on=keys)) == cropped.n_slots
    lost = sum(n for cause, n in cropped.dropped.items() if cause.startswith("slots"))
    assert cropped.n_slots + lost == history.n_slots


@pytest.mark.parametrize("nodes", [[0], [0, -1], [0, 10**6], [0.0, 1.0]])
def test_reports_must_be_one_node_a_slot(city, nodes):
    with pytest.raises(vt.InputError, match="whole node numbers"):
        vt.Trips.from_nodes(city, [[0, 1]]).with_nodes(np.array(nodes))
