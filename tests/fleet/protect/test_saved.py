"""A fitted mechanism comes back from its file, which holds no code and no trip."""

import os

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.mechanisms.spec import _keys, _wraps
from vtlib.core.names import MECHANISMS
from vtlib.core.store import load_arrays, pack, save_arrays, unpack
from vtlib.fleet.protect import saved

pytestmark = pytest.mark.filterwarnings("ignore::vtlib.AuditWarning")
SPECS = [f"laplace+{name}" if _wraps(kind) else name for name, kind in MECHANISMS.items()]
SPECS = [spec for spec in SPECS if spec not in ("lp", "laplace+transprotect", "probe")] + [
    "probe(cell_nodes=2, min_vehicles=5, gap_s=20)",
    "lp(tile_nodes=8)",
    "drift(rho=0.8)+filter+split",
    "laplace+transprotect(k=4, steps=2)",
    "trim(ends_km=0.1)+laplace+transprotect(predict=False)+cell(size_km=0.2)+decoy(mix=0.1)",
]


@pytest.fixture(scope="module")
def fixes(city):
    return vt.simulate_fleet(city, n_vehicles=2, trips_per_vehicle=2, seed=7)


def ready_for(spec, history):
    takes_eps = any("eps_per_km" in _keys(MECHANISMS[x.partition("(")[0]]) for x in spec.split("+"))
    return vt.Protector(spec, eps_per_km=8 if takes_eps else None, history=history)


@pytest.mark.parametrize("spec", SPECS)
def test_a_loaded_mechanism_sends_the_same(spec, fleet, fixes, tmp_path, monkeypatch):
    ready = ready_for(spec, fleet[0])
    then = vt.protect(fixes, ready, seed=0)
    ready.save(tmp_path / "m.npz")
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "empty"))
    loaded = vt.Protector(tmp_path / "m.npz")
    now = vt.protect(fixes, loaded, seed=0)
    pd.testing.assert_frame_equal(now.rows, then.rows)
    assert repr(loaded) == repr(ready) and repr(now.guarantee) == repr(then.guarantee)
    loaded.save(tmp_path / "again.npz")
    first, again = (load_arrays(tmp_path / name, "mechanism") for name in ("m.npz", "again.npz"))
    np.testing.assert_equal(again, first)


def test_the_file_is_private_and_holds_only_the_models_in_use(fleet, tmp_path):
    def groups(spec):
        (tmp_path / "m.npz").unlink(missing_ok=True)
        ready_for(spec, fleet[0]).save(tmp_path / "m.npz")
        with np.load(tmp_path / "m.npz", allow_pickle=False) as archive:
            return {name.partition(".")[0] for name in archive} - {"_header", "notes", "gates"}

    assert groups("laplace+round") == set() and groups("paper-laplace") == {"roads"}
    assert groups("decoy") == {"roads", "prior", "mobility", "sketch"}
    assert os.name == "nt" or (tmp_path / "m.npz").stat().st_mode & 0o777 == 0o600
    assert os.listdir(tmp_path) == ["m.npz"]


def test_a_filter_that_would_need_the_trips_is_not_saved(fleet, tmp_path):
    with pytest.raises(vt.InputError, match="straight after the noise"):
        ready_for("cell+filter", fleet[0]).save(tmp_path / "m.npz")
    assert not os.listdir(tmp_path)


def test_code_is_not_saved(tmp_path):
    class Mine(vt.Laplace):
        name = "laplace"

    for own in (Mine(eps_per_km=1), vt.Laplace(eps_per_km=1) + (lambda fixes: fixes)):
        with pytest.raises(vt.InputError, match="holds no code"):
            vt.Protector(own).save(tmp_path / "m.npz")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": saved.VERSION + 1}, "Upgrade vtlib"),
        ({"mechanism": {"name": "mine.py:Mine", "settings": {}}}, "not a whole mechanism"),
        ({"mechanism": {"name": "laplace", "settings": {"eps_per_km": -1}}}, "positive finite"),
        ({"mechanism": []}, "not a whole mechanism"),
    ],
)
def test_a_file_that_is_newer_or_wrong_is_refused(change, message, tmp_path):
    vt.Protector("round").save(path := tmp_path / "m.npz")
    notes = unpack(load_arrays(path, "mechanism")["notes"])
    save_arrays(path, "mechanism", {"notes": pack(notes | change)})
    with pytest.raises(vt.InputError, match=message):
        vt.Protector(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(vt.InputError, match="damaged"):
        vt.Protector(path)
