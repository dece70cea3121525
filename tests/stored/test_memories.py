"""`protect` still finds the memories of every version, and goes on from them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.fleet.protect.carried import VERSION


@pytest.mark.parametrize("label", ["departures", "offset"])
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_the_next_day_is_sent_as_it_was_then(version, label, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(f"memories_{version}.zip"), tmp_path)
    then = pd.read_csv(tmp_path / f"{label}.csv")[["lat", "lon"]]

    def same_with(cache):
        monkeypatch.setenv("VTLIB_CACHE", str(cache))
        now = vt.protect(tmp_path / "gps.csv", tmp_path / f"{label}.npz").rows[["lat", "lon"]]
        return np.allclose(now, then, rtol=0, atol=2e-6)

    assert same_with(cache=tmp_path)
    assert not same_with(cache=tmp_path / "empty")
