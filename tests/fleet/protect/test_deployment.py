"""A deployed mechanism singles out no vehicle of its history, and never protects that history."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.store import load_arrays
from vtlib.fleet.protect.deploy import SHARED_BY, fit_for_deployment, shared_history

pytestmark = pytest.mark.filterwarnings("ignore:Little of history")


def saved_arrays(spec, history, path):
    vt.Protector(spec, eps_per_km=8, history=history).save(path)
    return load_arrays(path, "mechanism")


def test_no_vehicle_outweighs_the_others_at_any_node(fleet):
    history = fleet[0]
    busy = history.vehicle == history.parts[0].vehicle[0]
    history = history[np.r_[np.arange(len(history)), np.tile(np.flatnonzero(busy), 10)]]
    history = replace(history, trip=np.arange(len(history)))

    def passes(trips):
        rows = trips.parts[0].to_frame().drop_duplicates(["trip", "node"])
        return pd.crosstab(rows["node"], rows["vehicle"])

    before, after = passes(history), passes(shared_history(history))
    allowed = np.sort(before.loc[after.index], axis=1)[:, -SHARED_BY]
    assert (after.max(axis=1) <= allowed).all()
    assert (before.loc[after.index].max(axis=1) > 3 * allowed).any()
    assert after.sum().sum() > 1000


def test_a_saved_filter_points_at_no_home(city, tmp_path):
    fixes = vt.simulate_fleet(city, n_vehicles=12, commuters=True, weeks=2, seed=0)
    history = vt.match(fixes, city, on_ground=True)
    train = history.parts[0].to_frame()
    first_each_day = train.groupby(["vehicle", train["time"].dt.date])["node"].first()
    homes = first_each_day.groupby("vehicle").agg(lambda nodes: nodes.mode()[0]).to_numpy()
    saved = saved_arrays("laplace+filter", history, tmp_path / "m.npz")
    assert np.array_equal(saved["roads.lat"], history.roads.lat)

    assert np.isin(homes, vt.Service.of(history).destinations).mean() > 0.6  # The study's model.
    assert np.isin(homes, saved["service.destinations"]).mean() < 0.3
    assert np.ptp(saved["mobility.starting"]) == np.ptp(saved["mobility.ending"]) == 0
    rank = saved["prior.share"].argsort().argsort() / history.roads.n_nodes
    assert np.median(rank[homes]) < 0.8


def test_a_road_of_one_driver_is_in_no_saved_model(fleet, tmp_path):
    history = fleet[0]
    visitors = history.to_frame().groupby("node")["vehicle"].nunique()
    quiet = visitors.index[visitors < SHARED_BY]
    saved = saved_arrays("decoy", history, tmp_path / "m.npz")
    arcs_from = np.repeat(saved["mobility.node"], np.diff(saved["mobility.arc_offsets"]))
    arcs_to = saved["mobility.move_node"][saved["mobility.arc_move"]]
    assert len(quiet) and len(arcs_from) > 500
    assert not np.isin(np.r_[arcs_from, arcs_to], quiet).any()


def test_the_audited_model_is_the_deployed_one(fleet):
    history, targets = fleet
    (mechanism,) = vt.mechanisms_of("laplace+filter", eps_per_km=8)
    in_a_worker = vt.Trips.from_arrays(history.to_arrays(), history.roads)
    audited = fit_for_deployment(mechanism, in_a_worker).obfuscate(targets, 0)
    for given, more in [(mechanism, {"history": history}), (mechanism.fit(history), {})]:
        deployed = vt.Protector(given, **more).mechanism.obfuscate(targets, 0)
        assert np.array_equal(deployed.node, audited.node)
    assert not np.array_equal(mechanism.obfuscate(targets, 0).node, audited.node)


def test_a_few_vehicles_teach_nothing_and_that_is_said(fleet):
    few = fleet[0][np.isin(fleet[0].vehicle, np.unique(fleet[0].vehicle)[:4])]
    with pytest.warns(vt.AuditWarning, match="learns from simulated trips"):
        ready = vt.Protector("decoy", eps_per_km=8, history=few)
    assert ready.mechanism.history.n_vehicles > 100  # Each simulated trip has its own.


def test_saved_roads_do_not_show_where_history_drove(tmp_path):
    n = 81  # One road of 40 km, driven at one end or at the other.
    lat, nodes = 48 + 0.0045 * np.arange(n), np.arange(n)
    tail, head = np.r_[nodes[:-1], nodes[1:]], np.r_[nodes[1:], nodes[:-1]]
    roads = vt.RoadNetwork.from_edges(nodes, lat, np.full(n, 11.0), tail, head)
    found = []
    for start in (48.001, 48.33):
        step = np.arange(20)
        drive = {"vehicle": "a", "time": 1.7e9 + 15 * step, "lat": start + step / 800, "lon": 11.0}
        history = vt.match(vt.read_traces(pd.DataFrame(drive)), roads, on_ground=True)
        assert history.roads.n_nodes < 4 * n
        found.append(saved_arrays("paper-laplace", history, tmp_path / f"{start}.npz"))
    for name in ("roads.ids", "roads.lat", "roads.head"):
        assert np.array_equal(found[0][name], found[1][name])


@pytest.fixture(scope="module")
def own(city):
    return vt.simulate_fleet(city, n_vehicles=8, trips_per_vehicle=12, seed=1)


@pytest.fixture(scope="module", params=["fitted", "saved"])
def ready(request, own, city, tmp_path_factory):
    fitted = vt.Protector("decoy", eps_per_km=10, roads=city, history=own)
    fitted.save(path := tmp_path_factory.mktemp("saved") / "m.npz")
    return fitted if request.param == "fitted" else path


@pytest.mark.parametrize("decimals", [3, 4, 5, 9])
def test_history_is_not_protected_however_it_is_rounded_or_named(ready, own, decimals):
    same = own.to_frame().round({"lat": decimals, "lon": decimals})
    same = same.assign(vehicle="new " + same["vehicle"], time=same["time"].dt.round("s"))
    with pytest.raises(vt.InputError, match="the very fixes"):
        vt.protect(same, ready)


def test_one_shared_vehicle_is_found_among_others_who_pass(ready, own, city):
    others = vt.simulate_fleet(city, n_vehicles=20, trips_per_vehicle=12, seed=2).to_frame()
    with warnings.catch_warnings(action="error"):
        vt.protect(others, ready)
    one = own.to_frame().query("vehicle == vehicle.iloc[0]").assign(vehicle="again")
    with pytest.raises(vt.InputError, match="the very fixes"):
        vt.protect(pd.concat([others, one]), ready)


def test_later_trips_of_the_same_vehicles_are_no_overlap(own, city):
    trips = vt.match(own, city)
    middle_s = np.median(trips.start_s)
    ready = vt.Protector("decoy", eps_per_km=10, history=trips[trips.start_s < middle_s - 1800])
    assert len(vt.protect(own.to_frame()[own.time_s > middle_s], ready).rows)
