"""Made-up drives on a small grid, in the layouts that public tools and data sets have."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import vtlib as vt
from vtlib.errors import AuditWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")

EXPORTS = Path(__file__).parent / "exports"
MAY_15, MAY_1 = 1715760000, 1714550400  # 08:00 UTC
START = (46.5, 11.0)


@pytest.fixture(scope="module")
def grid():
    return vt.read_roads(EXPORTS / "grid")


@pytest.mark.parametrize(
    ("name", "options", "n_fixes", "ids", "first_s", "first_place"),
    [
        ("folder_per_vehicle", {}, 63, "van-a van-b", MAY_15, START),
        ("plt", {}, 63, "007 008", MAY_15, START),
        ("plt/007", {"timezone": "Asia/Shanghai"}, 42, "007", MAY_15, START),
        ("plt/*/*/*.plt", {"columns": "lat,lon,a,b,c,date,time"}, 63, "007 008", MAY_15, START),
        ("sheet_per_vehicle.xlsx", {}, 42, "van-a van-b", MAY_15, START),
        ("agent_id.csv", {}, 42, "van-a van-b", MAY_15, START),
        ("hemi.csv", {}, 21, "hemi", MAY_15, (-46.5, -11)),
        ("ddmm.csv", {}, 21, "ddmm", MAY_15, START),
        ("e7.csv", {"columns": "timestamp,latE7,lonE7"}, 21, "e7", MAY_15, START),
        ("zone_name.csv", {"timezone": "Europe/Rome"}, 21, "van-a", MAY_15, START),
        ("fcd.xml", {}, 21, "v0", 0, START),
        ("fcd.csv", {}, 21, "v0", 0, START),
        ("gtfsrt.csv", {}, 21, "b7", MAY_15, START),
        ("tracked_at.csv", {}, 21, "1", MAY_15, START),
        ("xy_properties.geojson", {}, 1, "a", MAY_1, (41, 12)),
        ("polyline_and_destination.csv", {}, 6, "501 502", MAY_15, START),
        ("geoarrow_point.parquet", {}, 3, "a", MAY_1, (41, 12)),
        ("excel_date_and_time.csv", {"time_format": "excel"}, 2, "a", MAY_1, (41, 12)),
        ("tdrive", {}, 2, "1 2", 1202029200, (39.9, 116.4)),
    ],
)
def test_exports_that_are_read(name, options, n_fixes, ids, first_s, first_place):
    fixes = vt.read_traces(EXPORTS / name, **options)
    assert (len(fixes), list(fixes.vehicle_ids), fixes.dropped) == (n_fixes, ids.split(), {})
    assert (fixes.time_s[0], (fixes.lat[0], fixes.lon[0])) == (first_s, first_place)


def test_degrees_and_minutes_are_the_same_drive():
    minutes, degrees = (vt.read_traces(EXPORTS / name) for name in ("ddmm.csv", "fcd.csv"))
    np.testing.assert_allclose([minutes.lat, minutes.lon], [degrees.lat, degrees.lon], atol=2e-6)


def test_tdrive_is_longitude_first_far_from_beijing():
    assert list(vt.read_traces(EXPORTS / "tdrive").lon) == [116.4, 121.5]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("e7.csv", "degrees times 1e7.*'timestamp,latE7,lonE7'"),
        ("drive.nmea", "NMEA"),
        ("Timeline.json", "Google.*Timeline"),
        ("zone_name.csv", "'CEST'.*--timezone"),
        ("clock_only.csv", "date is missing.*%H:%M:%S"),
    ],
)
def test_exports_that_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        vt.read_traces(EXPORTS / name)


@pytest.mark.parametrize(
    ("name", "options", "message", "n_fixes", "n_dropped"),
    [
        ("clock_only.csv", {"time_format": "%H:%M:%S"}, "date is missing", 21, 0),
        ("polyline_missing.csv", {}, "50%.*MISSING_DATA", 2, 2),
        ("valid_false.csv", {}, "38%.*'valid'", 13, 8),
    ],
)
def test_exports_that_warn(name, options, message, n_fixes, n_dropped):
    with pytest.warns(AuditWarning, match=message) as caught:
        fixes = vt.read_traces(EXPORTS / name, **options)
    assert (len(fixes), sum(fixes.dropped.values())) == (n_fixes, n_dropped)
    assert fixes.notes == tuple(str(warning.message) for warning in caught)


def test_exports_make_their_trips(grid):
    def nodes(name):
        with warnings.catch_warnings(action="ignore", category=AuditWarning):
            trips = vt.match(vt.read_traces(EXPORTS / name), grid)
        return [" ".join(grid.ids[trip]) for trip in np.split(trips.node, trips.offsets[1:-1])]

    route = "n0_0 n1_0 n2_0 n3_0 n4_0 n5_0 n5_1 n5_2 n5_3 n5_4 n5_5"
    assert nodes("valid_false.csv") == nodes("bus_occupancy.csv") == [route]
    assert nodes("uturn.csv") == ["n0_0 n1_0 n2_0 n3_0 n4_0 n4_0 n3_0 n2_0 n1_0 n0_0"]
    # Slots lie on the clock's multiples of 20 s, and day 4.71 starts 4 s after one.
    assert [len(trip.split()) for trip in nodes("trip_clock.csv")] == [11, 10]


def with_own_roads(name):
    return vt.read_traces(EXPORTS / name / "gps.csv"), vt.read_roads(EXPORTS / name / "roads")


def test_times_to_the_minute_warn_once(grid):
    with pytest.warns(AuditWarning, match="times lack seconds") as caught:
        vt.match(vt.read_traces(EXPORTS / "minute.csv"), grid)
    assert len(caught) == 1


def test_a_shifted_datum_is_named():
    with pytest.warns(AuditWarning) as caught:
        vt.match(*with_own_roads("shifted"))
    assert "420 m east and 270 m south" in str(caught[-1].message)


def test_a_motorway_drive_is_on_the_motorway_or_its_side_streets_are_counted():
    fixes, roads = with_own_roads("motorway")
    trips = vt.match(fixes, roads, on_ground=True)
    assert trips.lat_lon[0] == pytest.approx(46.498921, abs=1e-5) and not trips.dropped
    assert all(name.startswith(("mW", "mE")) for name in trips.roads.ids[trips.node])
    with pytest.warns(AuditWarning, match="67% of them off the route.*on_ground=True"):
        trips = vt.match(fixes, roads)
    assert " ".join(roads.ids[trips.node]) == "mW n0_0 n1_0 n3_0 n5_0 mE"
    assert trips.dropped == {"slots kept at a junction that their route does not pass": 4}
