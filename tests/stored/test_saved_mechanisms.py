"""Mechanisms and keys of every version still open, and send what they sent when saved."""

import shutil
from pathlib import Path

import pytest

import vtlib as vt
from vtlib.core.roads.geo import haversine_km
from vtlib.fleet.key import read_key, with_key
from vtlib.fleet.protect.saved import VERSION


@pytest.mark.filterwarnings("ignore:A seed undoes")
@pytest.mark.parametrize("label", ["mapless", "filter", "delta-set"])
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_saved_mechanism_sends_the_same(version, label, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"mechanisms_{version}.zip"), tmp_path)
    made = vt.protect(tmp_path / "gps.csv", tmp_path / f"{label}.npz", seed=0)
    assert made.key == read_key(key := tmp_path / f"{label}.key.csv")
    then, now = with_key(vt.read_traces(tmp_path / f"{label}.csv"), key), made.rows
    apart_km = haversine_km(then.lat, then.lon, now["lat"], now["lon"])
    assert (apart_km < 0.002).mean() > 0.9  # Near ties vary by processor.
    assert set(then.vehicle_ids) == set(vt.read_traces(tmp_path / "gps.csv").vehicle_ids)
