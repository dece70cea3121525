"""Mechanisms and keys of every version still open, and send what they sent when saved."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from randomgen import ChaCha

import vtlib as vt
from vtlib.core.roads.geo import haversine_km
from vtlib.fleet.key import read_key, with_key
from vtlib.fleet.protect.saved import VERSION


@pytest.mark.filterwarnings("ignore:.*saved by an earlier")
@pytest.mark.parametrize("label", ["mapless", "filter", "delta-set"])
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_saved_mechanism_sends_the_same(version, label, tmp_path, monkeypatch):
    # The samples hold every fix, drawn from the bare seed.
    bare = np.random.Generator(ChaCha(np.random.SeedSequence(0), rounds=20))
    monkeypatch.setattr("vtlib.fleet.protect.whole_file.generator", lambda *_: bare)
    shutil.unpack_archive(Path(__file__).with_name(f"mechanisms_{version}.zip"), tmp_path)
    ready = vt.Protector(tmp_path / f"{label}.npz", interval_s=0, send_parked=True)
    made = vt.protect(tmp_path / "gps.csv", ready)
    assert made.key == read_key(key := tmp_path / f"{label}.key.csv")
    then, now = with_key(vt.read_traces(tmp_path / f"{label}.csv"), key), made.rows
    lat, lon = now["lat"], now["lon"]
    if label == "delta-set":  # The samples hold the node nearest to each of its points.
        roads = ready.mechanism.roads
        lat, lon = roads.lat[roads.nearest(lat, lon)], roads.lon[roads.nearest(lat, lon)]
    apart_km = haversine_km(then.lat, then.lon, lat, lon)
    assert (apart_km < 0.002).mean() > 0.9  # Near ties vary by processor.
    assert set(then.vehicle_ids) == set(vt.read_traces(tmp_path / "gps.csv").vehicle_ids)
