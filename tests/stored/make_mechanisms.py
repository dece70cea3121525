"""Store fitted mechanisms, what they send under a seed, and a key, from a tiny simulated city.

Run it once when `saved.VERSION` rises. Older samples stand for users' files, and never change.
"""

import shutil
import tempfile
from pathlib import Path

import vtlib as vt
from vtlib.fleet.protect.saved import VERSION

SPECS = {
    "mapless": "split(piece_s=120)+drift(rho=0.8)+round(decimals=4)",
    "filter": "drift+filter",
    "delta-set": "delta-set",
}

if __name__ == "__main__":
    archive = Path(__file__).with_name(f"mechanisms_{VERSION}.zip")
    assert not archive.exists()
    roads = vt.simulate_city(blocks=5, seed=0)
    history = vt.match(vt.simulate_fleet(roads, n_vehicles=6, trips_per_vehicle=6, seed=0), roads)
    fixes = vt.simulate_fleet(roads, n_vehicles=2, trips_per_vehicle=2, seed=1).to_frame()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fixes.to_csv(gps := folder / "gps.csv", index=False)
        for label, spec in SPECS.items():
            ready = vt.Protector(spec, eps_per_km=10, history=history)
            ready.save(folder / f"{label}.npz")
            out, key = folder / f"{label}.csv", folder / f"{label}.key.csv"
            vt.protect(gps, ready, seed=0, out=out, key=key)
        shutil.make_archive(str(archive.with_suffix("")), "zip", folder)
