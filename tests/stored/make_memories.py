"""Store what `protect` remembers after one day of a simulated van, and what it sends the next day.

Run it once when `carried.VERSION` rises. Older samples stand for users' files, and never change.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import vtlib as vt
from vtlib.core.roads.geo import from_plane_km
from vtlib.fleet.protect.carried import VERSION

SPECS = {"departures": "departures(cell_nodes=12)", "offset": 'offset(per="vehicle")'}


def morning(roads, day, home_km):
    """Ten minutes at home, and a drive of 600 m to the north."""
    north_km = np.r_[np.zeros(30), np.arange(1, 7) / 10]
    lat, lon = from_plane_km(roads.centre, home_km + np.c_[0 * north_km, north_km])
    time_s = 1_700_000_000 + 86_400 * day + 20 * np.arange(len(lat))
    return pd.DataFrame({"vehicle": "van", "time": time_s, "lat": lat, "lon": lon})


def homes_across_a_border(roads):
    """Two points 10 m apart in two cells, so that only a memory makes the second send the first."""
    line_km = roads.xy_km.mean(axis=0) + np.c_[np.arange(-0.6, 0.6, 0.01), np.full(120, 0.013)]
    cells = vt.Protector(SPECS["departures"], roads=roads).mechanism.cells
    border = np.flatnonzero(np.diff(cells.of(*from_plane_km(roads.centre, line_km))))[0]
    return line_km[border : border + 2]


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"memories_{VERSION}.zip")
    assert not archive.exists()
    roads = vt.simulate_city(blocks=8, seed=0)
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as cache:
        folder, os.environ["VTLIB_CACHE"] = Path(name), cache
        first_km, second_km = homes_across_a_border(roads)
        morning(roads, 1, second_km).to_csv(gps := folder / "gps.csv", index=False)
        for label, spec in SPECS.items():
            ready = vt.Protector(spec, roads=roads)
            ready.save(folder / f"{label}.npz")
            shutil.copy(vt.protect(morning(roads, 0, first_km), ready).memory, folder)
            vt.protect(gps, ready, out=folder / f"{label}.csv")
        shutil.make_archive(str(archive.with_suffix("")), "zip", folder)
