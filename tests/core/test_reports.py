"""Mechanisms on coordinates: what they are given, what an attack is given, and what is scored."""

import gc
import types

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.reports import Release
from vtlib.core.traces.tracks import times_of


@pytest.fixture(scope="module")
def ground(city):
    fixes = vt.simulate_fleet(city, n_vehicles=9, commuters=True, weeks=1, seed=0)
    return vt.match(fixes, city, on_ground=True).split(12, seed=0)


def test_slots_take_the_nearest_report_and_trips_are_cut_at_a_new_pseudonym(city):
    trips = vt.Trips.from_nodes(city, [[0, 1, 2, 3, 4, 5], [7, 8]], vehicles=["a", "b"])
    at = [10, 20, 30]
    rows = {"time": times_of(np.array([3.0, 25, 95])), "lat": city.lat[at], "lon": city.lon[at]}
    sent = {"a": Batch.of_frame(pd.DataFrame(rows | {"pseudonym": ["x", "x", "y"]}))}
    release = Release.of(sent, np.random.default_rng(0))
    seen = release.at_slots(trips)
    assert seen.node[:6].tolist() == [10, 20, 20, 20, 30, 30]
    assert seen.sent.tolist() == [True, True, False, False, False, True, False, False]
    assert seen.lengths.tolist() == [4, 2, 2] and (seen.time_s == trips.time_s).all()
    assert [release.key.get(name) for name in seen.vehicle] == ["a", "a", None]
    assert release.as_served(trips.with_tracks())[1].node[:6].tolist() == [10, 20, 20, 20, 20, 30]


def test_a_function_gets_the_real_fixes_and_sending_them_all_loses_nothing(ground):
    given = []

    def everything(fixes):
        given.append(fixes)
        return fixes

    row = vt.evaluate(*ground, everything, "report").iloc[0]
    assert (row.mechanism, row.sent_share, row.utility_loss_km) == ("everything", 1, 0)
    assert sum(map(len, given)) == sum(map(len, ground[1].tracks.values()))
    assert all(f.time.is_monotonic_increasing and (f.trip == -1).any() for f in given)


def test_silence_is_scored_at_every_slot_and_costs_the_service(ground):
    def seldom(fixes):
        return fixes[::20]

    results = vt.evaluate(*ground, [seldom, lambda fixes: fixes[:0]], "report")
    assert (results.n_reports == ground[1].n_slots).all()
    assert results.sent_share.tolist() == pytest.approx([0.05, 0], abs=0.001)
    assert results.utility_loss_km[0] > 0.1 and 0.1 < results.eie_km[0] < results.eie_km[1]
    tracks = results[:1].tracks()
    assert len(tracks) == ground[1].n_slots and 0.5 < tracks.reported_lat.isna().mean() < 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda fixes: None,
        lambda fixes: fixes.drop(columns="time"),
        lambda fixes: fixes.assign(time=1),
        lambda fixes: fixes.assign(lat=fixes.lat + 500),
    ],
)
def test_rows_that_are_no_reports_are_refused(ground, spoil):
    with pytest.raises(vt.InputError, match="return"):
        vt.evaluate(*ground, spoil, "report")


def reachable_from(*roots):
    seen, waiting = {}, list(roots)
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | types.ModuleType | types.FunctionType):
            continue
        seen[id(item)] = item
        waiting += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return list(seen.values())


@pytest.mark.parametrize(
    "mechanism",
    [vt.Laplace(eps_per_km=5), lambda fixes: fixes.assign(lat=fixes.lat + 1e-3)],
    ids=["on nodes", "on coordinates"],
)
def test_no_attack_can_reach_a_target_s_rows_or_name(ground, mechanism):
    history, targets = ground
    found = []

    class Thief(vt.Attack):
        def locate(self, reports):
            found.extend(reachable_from(self, reports))
            return reports.node

    vt.evaluate(history, targets, mechanism, Thief())
    arrays = [item for item in found if isinstance(item, np.ndarray)]
    texts = {item for item in found if isinstance(item, str)}
    texts |= {text for array in arrays if array.dtype.kind == "U" for text in array.ravel()}
    numbers = [a["lat"] if a.dtype.names else a for a in arrays if a.dtype.kind in "fV"]
    numbers = np.concatenate([array.ravel() for array in numbers])

    def held(trips):
        lats = np.concatenate([track["lat"] for track in trips.tracks.values()])
        secrets = lats, trips.placed_km
        return [
            bool(texts & set(trips.vehicle)),
            *(np.isin(s, numbers).mean() > 0.01 for s in secrets),
        ]

    assert held(history) == [True] * 3 and held(targets) == [False] * 3


def test_trips_on_the_ground_are_saved_whole_with_their_own_vehicles_alone(ground, city, tmp_path):
    targets = ground[1]
    targets.save(tmp_path / "trips.npz")
    for roads in (city, targets.roads):
        back = vt.Trips.load(tmp_path / "trips.npz", roads)
        assert back.fingerprint == targets.fingerprint
    assert set(back.tracks) == set(back.stops.vehicle) == set(targets.vehicle)
    points = back.to_geodataframe().geometry
    assert np.allclose([points.y, points.x], targets.lat_lon)
