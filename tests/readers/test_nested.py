"""Nested JSON, and structs in other formats, are read as any table."""

import json
from pathlib import Path

import pandas as pd
import pytest

import vtlib as vt
from vtlib.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")

EXPORTS = Path(__file__).parent / "exports"
T = 1715760000
UUID = "00000000-0000-4000-8000-00000000000"


@pytest.mark.parametrize(
    ("name", "ids", "n_fixes"),
    [
        ("mds_telemetry.json", [f"{UUID}1", f"{UUID}2"], 42),
        ("geotab_logrecord.json", ["b1", "b2"], 42),
        ("owntracks.json", ["aa", "bb"], 42),
        ("Records.json", ["Records"], 21),
    ],
)
def test_exports(name, ids, n_fixes):
    fixes = vt.read_traces(EXPORTS / name)
    assert (list(fixes.vehicle_ids), len(fixes), fixes.dropped) == (ids, n_fixes, {})
    assert (fixes.time_s[0], fixes.lat[0], fixes.lon[0]) == (T, 46.5, 11.0)


def points(**more):
    return [{"time": T + 10 * i, "lat": 46.5, "lon": 11 + i / 1e3, **more} for i in range(12)]


def each_fix(record):
    return [record(name, *point.values()) for name in "ab" for point in points()]


SHAPES = {
    "a list for each vehicle": {"data": [{"id": n, "gps": points()} for n in "ab"], "next": None},
    "numbered points": [
        {"id": n, "gps": [p | {"id": p["time"] + ord(n) * 999} for p in points()]} for n in "ab"
    ],
    "lists by name": {"a": points(), "b": points()},
    "deep in a reply": {
        "timestamp": T + 999,
        "result": {"rows": points(car="a") + points(car="b")},
    },
    "a last position too": [{"vin": n, **points()[-1], "history": points()} for n in "ab"],
    "GTFS Realtime": {
        "header": {"timestamp": T + 999},
        "entity": each_fix(
            lambda name, time, lat, lon: {
                "id": "1",
                "vehicle": {
                    "position": {"latitude": lat, "longitude": lon},
                    "timestamp": str(time),
                    "vehicle": {"id": name},
                },
            }
        ),
    },
    "a GeoJSON point": each_fix(
        lambda name, time, lat, lon: {
            "device": name,
            "ts": time,
            "at": {"type": "Point", "coordinates": [lon, lat]},
        }
    ),
    "other places beside the fix": each_fix(
        lambda name, time, latitude, longitude: {
            "car": name,
            "time": time,
            "latitude": latitude,
            "longitude": longitude,
            "depot": {"lat": 1, "lon": 2},
            "stops": [{"lat": 3, "lon": 4}] * 2,
        }
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_of_one_fleet(tmp_path, shape):
    (tmp_path / "feed.json").write_text(json.dumps(SHAPES[shape]))
    fixes = vt.read_traces(tmp_path)
    found = zip(fixes.vehicle_ids[fixes.vehicle], fixes.time_s, fixes.lat, fixes.lon, strict=True)
    assert list(found) == each_fix(lambda *cells: cells)


def test_structs_in_frames_and_parquet_and_long_ids_with_gaps(tmp_path):
    long_id = 2**60 + 1
    records = [{"device": {"id": long_id}, "time": T, "gps": {"lat": 1, "lng": 2}}] * 19
    frame = pd.DataFrame([*records, {"time": T, "gps": {"lat": 1, "lng": 2}}])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.json", orient="records")
    for source in (frame, tmp_path / "a.parquet", tmp_path / "a.json"):
        fixes = vt.read_traces(source)
        assert (list(fixes.vehicle_ids), len(fixes), fixes.lon[0]) == ([str(long_id)], 19, 2)


def test_two_nested_places_are_not_chosen_between():
    record = {"time": T, "here": {"lat": 1, "lon": 2}, "there": {"lat": 3, "lon": 4}}
    with pytest.raises(InputError, match="'here.lat', 'there.lat'.*--lat-column"):
        vt.read_traces(pd.DataFrame([record]))
    fixes = vt.read_traces(pd.DataFrame([record]), lat_column="there.lat", lon_column="there.lon")
    assert fixes.lat[0] == 3
