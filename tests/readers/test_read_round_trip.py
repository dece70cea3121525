"""A random fleet, written in each format, is read back."""

import json
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from vtlib.readers.traces.read import read_traces

pytestmark = pytest.mark.filterwarnings(
    "error::vtlib.errors.AuditWarning", "ignore:.*read as Windows-1252"
)

NAMES = ["007", "7", "NA", "Zoë", "van a", "license-12", "1e3", "true", "AB-123"]
CITIES = {"rome": (41.9, 12.5), "t_drive": (39.9, 116.4)}


def random_fleet(rng, centre):
    parts = []
    for name in rng.choice(NAMES, rng.integers(2, 5), replace=False):
        n = rng.integers(1, 30)
        lat, lon = (centre + rng.normal(0, 5e-4, (n, 2)).cumsum(0)).round(6).T
        seconds = rng.integers(1e9, 1.8e9) + 15 * np.arange(n)
        parts.append(pd.DataFrame({"vehicle": name, "unix": seconds, "lat": lat, "lon": lon}))
    fleet = pd.concat(parts, ignore_index=True)
    return fleet.assign(time=pd.to_datetime(fleet.unix, unit="s"))


def table(fleet):
    return fleet.sample(frac=1, random_state=0)[["vehicle", "time", "lat", "lon"]]


def points(fleet):
    shapes = gpd.points_from_xy(fleet.lon, fleet.lat, crs=4326)
    return gpd.GeoDataFrame(fleet[["vehicle", "time"]], geometry=shapes)


def lines(fleet, pattern):
    return "".join(pattern.format(**row) + "\n" for row in fleet.to_dict("records"))


def per_vehicle(name, pattern, before="", after=""):
    def write(fleet, to):
        for vehicle, own in fleet.groupby("vehicle"):
            (path := to / name.format(vehicle)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(before + lines(own, pattern) + after, "utf-8")

    return write


def one_file(name, pattern, before="", after=""):
    return lambda fleet, to: (to / name).write_text(before + lines(fleet, pattern) + after, "utf-8")


def sheets(fleet, to):
    with pd.ExcelWriter(to / "a.xlsx") as book:
        for vehicle, own in table(fleet).groupby("vehicle"):
            own.drop(columns="vehicle").to_excel(book, sheet_name=vehicle, index=False)


def porto(fleet, to):
    trips = [
        (vehicle, own.unix.iloc[0], json.dumps(own[["lon", "lat"]].values.tolist()))
        for vehicle, own in fleet.groupby("vehicle")
    ]
    pd.DataFrame(trips, columns=["TAXI_ID", "TIMESTAMP", "POLYLINE"]).to_csv(to / "a.csv")


def hemispheres(fleet, to):
    sides = {"N/S": np.where(fleet.lat < 0, "S", "N"), "E/W": np.where(fleet.lon < 0, "W", "E")}
    table(fleet.assign(lat=abs(fleet.lat), lon=abs(fleet.lon))).sort_index().assign(**sides).to_csv(
        to / "a.csv", index=False
    )


WRITERS = {
    "csv": lambda f, to: table(f).to_csv(to / "a.csv", index=False),
    "european": lambda f, to: table(f).to_csv(
        to / "a.csv", sep=";", decimal=",", encoding="cp1252"
    ),
    "utf16": lambda f, to: table(f).to_csv(to / "a.tsv.gz", sep="\t", encoding="utf-16"),
    "parquet": lambda f, to: table(f).to_parquet(to / "a.parquet"),
    "excel": lambda f, to: table(f).to_excel(to / "a.xlsx"),
    "json": lambda f, to: table(f).to_json(to / "a.json", orient="records", date_format="iso"),
    "jsonl": one_file("a.jsonl", '{{"vehicle":"{vehicle}","t":{unix},"lat":{lat},"lon":{lon}}}'),
    "geojson": lambda f, to: points(f).to_file(to / "a.geojson"),
    "geoparquet": lambda f, to: points(f).to_crs(3857).to_parquet(to / "a.parquet"),
    "geoarrow": lambda f, to: points(f).to_parquet(to / "a.parquet", geometry_encoding="geoarrow"),
    "sheets": sheets,
    "porto": porto,
    "hemispheres": hemispheres,
    "rome": one_file("a.txt", "{vehicle};{time}+00;POINT({lat} {lon})"),
    "t_drive": per_vehicle("{}.txt", "{vehicle},{time},{lon},{lat}"),
    "cabs": per_vehicle("{}.txt", "{lat:.6f} {lon:.6f} 1 {unix}"),
    "folders": per_vehicle("{}/2024-05-15.csv", "{time},{lat},{lon}", "time,lat,lon\n"),
    "geolife": per_vehicle(
        "{}/Trajectory/1.plt",
        "{lat},{lon},0,-777,0,{time:%Y-%m-%d,%H:%M:%S}",
        "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,T,0,0,2,8\n0\n",
    ),
    "gpx": per_vehicle(
        "{}.gpx",
        '<trkpt lat="{lat}" lon="{lon}"><time>{time:%Y-%m-%dT%H:%M:%SZ}</time></trkpt>',
        '<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>',
        "</trkseg></trk></gpx>",
    ),
    "sumo": one_file(
        "a.xml",
        '<timestep time="{unix}.00"><vehicle id="{vehicle}" x="{lon}" y="{lat}"/></timestep>',
        "<fcd-export>",
        "</fcd-export>",
    ),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", WRITERS)
def test_a_random_fleet_is_read_back(tmp_path, kind, seed):
    rng = np.random.default_rng([seed, list(WRITERS).index(kind)])
    fleet = random_fleet(rng, CITIES.get(kind, rng.uniform((-70, -179), (70, 179))))
    (source := tmp_path / "fleet").mkdir()
    WRITERS[kind](fleet, source)
    if seed % 2:
        source = shutil.make_archive(tmp_path / "packed", rng.choice(["zip", "gztar"]), source)
    fixes = read_traces(source)
    read = fixes.to_frame().assign(unix=fixes.time_s).sort_values(["vehicle", "unix"])
    fleet = fleet.sort_values(["vehicle", "unix"])
    assert list(read.vehicle) == list(fleet.vehicle) and not fixes.dropped
    numbers = ["unix", "lat", "lon"]
    np.testing.assert_allclose(read[numbers], fleet[numbers], rtol=0, atol=1e-9)
