"""Whose a fix is, what its qualifiers say, and advice that mends."""

import re
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

from vtlib.errors import AuditWarning, InputError
from vtlib.readers.traces.read import read_traces, trace_files

pytestmark = pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")

T = 1715760000  # 2024-05-15 08:00 UTC


def drive(day=0, place=0, **columns):
    step = np.arange(20)
    time = T + 86400 * day + 10 * step
    return pd.DataFrame({"time": time, "lat": 46 + place / 10, "lon": 11 + step / 1e3, **columns})


def save(folder, names, together=()):
    """A drive a file, each at its own place. Those in `together` are on one day."""
    for i, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        drive(0 if name in together else i + 1, i).to_csv(folder / f"{name}.csv", index=False)
    return folder


def owners(fixes):
    return " ".join(fixes.vehicle_ids[fixes.vehicle[np.argsort(fixes.lat)[::20]]])


@pytest.mark.parametrize(
    ("names", "together", "ids", "source"),
    [
        ("a b", "", "a b", "file"),
        ("van_1 van_2 bus_1", "van_1 van_2", "van_1 van_2 bus_1", "file"),
        ("a_mon a_tue b_mon", "", "a a b", "file"),
        ("a/gps b/gps", "", "a b", "folder"),
        ("a/day1 a/day2 b/day1", "", "a a b", "folder"),
        ("a/May a/June b/May", "", "a a b", "folder"),
        ("north/a/20240515 north/b/20240516 south/c/20240516", "", "a b c", "folder"),
        ("a/2024/05/15/gps a/2024/05/16/gps b/2024/06/01/gps", "", "a a b", "folder"),
        ("car=a/part-0-x car=a/part-1-y car=b/part-0-z", "", "a a b", "folder"),
        ("2024-05-15/a 2024-05-15/b 2024-05-16/a", "", "a b a", "file"),
        ("a_2024-05-15 a_2024-05-16 b", "", "a a b", "file"),
        ("t_20000520 t_20000521 t_20000589", "", "t_20000520 t_20000521 t_20000589", "file"),
        ("north/a north/b south/c", "north/a north/b", "a b c", "file"),
        ("a/out a/back b/out", "a/out b/out", "a a b", "folder"),
        ("license-123 citation-2 notice_7", "", "license-123 citation-2 notice_7", "file"),
    ],
)
def test_the_name_that_tells_vehicles_apart(tmp_path, names, together, ids, source):
    folder = save(tmp_path / "all", names.split(), together.split())
    packed = shutil.make_archive(tmp_path / "packed", "zip", folder)
    for given in (folder, trace_files(folder), packed):
        fixes = read_traces(given)
        assert owners(fixes) == ids and not fixes.dropped
        assert len(fixes.notes) == 1 and f"from {source} names" in fixes.notes[0]


def test_a_doubt_between_folder_and_file_names_both_and_the_option(tmp_path):
    save(tmp_path, ["a/out", "a/back", "b/out"])
    with pytest.raises(InputError, match=r"file \('back', 'out'\) or the folder.*--vehicle-column"):
        read_traces(tmp_path)
    for choice, ids in [
        ("folder", "a a b"),
        ("file", "out back out"),
        ("path", "a/out a/back b/out"),
    ]:
        assert owners(read_traces(tmp_path, vehicle_column=choice)) == ids


@pytest.mark.parametrize(
    ("names", "together", "ids"),
    [
        ("2024-05-15 2024-05-16", "", "2024-05-15 2024-05-16"),
        ("trip_1 trip_2", "", "trip_1 trip_2"),
        ("n/a n/b s/c", "", "a b c"),
        ("a_01 a_02 b_01", "a_01 b_01", "a_01 a_02 b_01"),
        ("n/1 n/2 s/1", "n/1 n/2 s/1", "n/1 n/2 s/1"),
    ],
)
def test_names_that_may_split_a_vehicle_warn(tmp_path, names, together, ids):
    with pytest.warns(AuditWarning, match="--vehicle-column"):
        assert owners(read_traces(save(tmp_path, names.split(), together.split()))) == ids


@pytest.mark.parametrize(("sheets", "ids"), [("a b", "a b"), ("Jan Feb", "van van")])
def test_sheets_are_vehicles_unless_they_are_periods(tmp_path, sheets, ids):
    with pd.ExcelWriter(tmp_path / "van.xlsx") as book:
        for i, sheet in enumerate(sheets.split()):
            drive(i, i).to_excel(book, sheet_name=sheet, index=False)
    assert owners(read_traces(tmp_path)) == ids


@pytest.mark.parametrize(
    ("name", "ids"), [("Kennzeichen", "AB"), ("fleet_no", [0, 1]), ("MMSI", [17, 4])]
)
def test_an_unused_column_of_ids_is_named(name, ids):
    both = pd.concat(drive(i, i, **{name: ids[i]}, route_id=i, alt=90 + i) for i in (0, 1))
    with pytest.warns(AuditWarning, match=f"and '{name}' went unused.*--vehicle-column"):
        read_traces(both)
    assert len(read_traces(both, vehicle_column=name).vehicle_ids) == 2
    assert len(read_traces(both, vehicle_column="file").vehicle_ids) == 1


def test_ids_that_may_number_trips_are_noted():
    assert "'traj_id'" in read_traces(drive(traj_id=3)).notes[0]
    assert read_traces(drive(traj_id=3, taxi=1)).notes == ()


def test_a_column_that_groups_the_ids_is_named():
    trips = pd.concat(
        drive(i, id=i, unit_no=i // 2, zone_id=i // 2, job_id=i % 3) for i in range(4)
    )
    with pytest.warns(AuditWarning, match="column 'id'.*may be 'unit_no'"):
        read_traces(trips)
    assert len(read_traces(trips, vehicle_column="unit_no").vehicle_ids) == 2
    assert len(read_traces(trips, vehicle_column="id").vehicle_ids) == 4


def test_a_pseudonym_is_the_vehicle_only_where_nothing_else_is():
    alone, beside = (read_traces(drive(pseudonym="p", **more)) for more in ({}, {"id": "a"}))
    assert list(alone.vehicle_ids) == ["p"] and alone.pseudonym is None
    assert list(beside.vehicle_ids) == ["a"] and len(beside.pseudonym) == 20


def test_files_set_aside_by_name_are_counted_and_notes_are_not(tmp_path):
    folder = save(tmp_path / "all", ["a", "_b", "license", "readme-2"])
    for name in ("README_en.txt", "LICENSE", "license.txt", "_SUCCESS", "license-ABC.txt"):
        (folder / name).write_text("words")
    (folder / "about.xml").write_text("<metadata/>")
    packed = shutil.make_archive(tmp_path / "packed", "gztar", folder)
    for source in (folder, f"{folder}/*", packed):
        assert sorted(read_traces(source).dropped.values()) == [1, 4]


def one(**columns):
    fixes = read_traces(pd.DataFrame([{"vehicle": "a", **columns}]))
    return fixes.time_s[0], round(fixes.lat[0], 5), round(fixes.lon[0], 5)


@pytest.mark.parametrize(
    "place",
    [
        {"lat": 33.5, "NS": "S", "lon": 70.75, "EW": "W"},
        {"lat": -33.5, "lon": 70.75, "GPSLatitudeRef": "south", "lon_hemisphere": "West"},
        {"lat": 33.5, "a": "s", "lon": 70.75, "b": "w"},
        {"lat": -33.5, "lon": -70.75, "heading": "E"},
        {"lat": 33.5, "lon": 70.75, "lat_ns": "S", "lon_ew": "W"},
        {"lat": 33.5, "lon": -70.75, "Hemisphere": "S"},
        {"Lat（°S）": 33.5, "Lon（°W）": 70.75},
        {"Lat (°S)": 33.5, "Lon (deg W)": 70.75},
        {"lat": "3330.0", "lat_dir": "S", "lon": "07045.0", "lon_dir": "W"},
        {"latitudeE7": -335_000_000, "longitudeE7": -707_500_000},
        {"lat [rad]": np.radians(-33.5), "lon [rad]": np.radians(-70.75)},
    ],
)
def test_spellings_of_one_place(place):
    assert one(time=T, **place) == (T, -33.5, -70.75)


def test_a_hemisphere_at_the_end_of_a_name():
    table = pd.DataFrame({"time": [T], "lat_south": 33.5, "Longitude W": 70.75})
    fixes = read_traces(table, lat_column="lat_south", lon_column="Longitude W")
    assert (fixes.lat[0], fixes.lon[0]) == (-33.5, -70.75)


def test_a_log_may_start_without_a_fix():
    rows = [{"time": T}] * 60 + [{"time": T, "lat": 33.5, "NS": "S", "lon": 70, "EW": "W"}] * 600
    assert set(read_traces(pd.DataFrame(rows)).lat) == {-33.5}


def test_lengths_are_never_degrees():
    def read(unit, per_m, **options):
        table = {"time": [T], f"x ({unit})": 500_000 * per_m, f"y ({unit})": 5_100_000 * per_m}
        return read_traces(pd.DataFrame(table), **options)

    for unit, per_m in [("km", 1e-3), ("ft", 1 / 0.3048)]:
        assert read(unit, per_m, crs=32633).lat == pytest.approx(read("m", 1, crs=32633).lat)
    with pytest.raises(InputError, match="is a length.*--crs"):
        read("m", 1e-5)


@pytest.mark.parametrize(
    ("time", "options"),
    [
        ({"Time (UTC+2)": "2024-05-15 10:00"}, {}),
        ({"time_utc": "2024-05-15 08:00"}, {"timezone": "Asia/Tokyo"}),
        ({"time [Europe/Rome]": "2024-05-15 10:00"}, {}),
        ({"Time (CET)": "2024-05-15 10:00"}, {"timezone": "Europe/Rome"}),
        ({"time": "2024-05-15 04:00 EDT"}, {"timezone": "America/New_York"}),
        ({"time": "2024-05-15 10:00:00 +0200 CEST"}, {}),
        ({"time": "2024-05-15 13:30", "utc_offset": "+05:30"}, {}),
        ({"time": "15/05/2024 10:00", "timezone": "Europe/Rome"}, {}),
        ({"time": "2024-05-15 08:00", "timezone": "Europe/Rome"}, {"timezone": "UTC"}),
        ({"date": "2024-05-15", "time (s)": 28800}, {}),
        ({"date": "05/15/2024", "time (min)": 480}, {"time_format": "month-first"}),
        ({"date": 20240515, "time": 28800}, {"time_format": "s"}),
    ],
)
def test_spellings_of_one_time(time, options):
    assert list(read_traces(pd.DataFrame([time]).assign(lat=1, lon=2), **options).time_s) == [T]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Valid", "A", "V"),
        ("status", "A", "V"),
        ("is_valid", 1.0, 0.0),
        ("is_valid_fix", "ja", "nein"),
        ("has_fix", True, False),
        ("gps_valid", True, False),
        ("invalid", "no", "yes"),
        ("fix_quality", 2, 0),
        ("GPS status", "3D", "No fix"),
    ],
)
def test_fixes_that_the_table_rejects(name, good, bad):
    fixes = read_traces(drive(**{name: [bad] + [good] * 19}))
    assert fixes.time_s[0] == T + 10 and list(fixes.dropped.values()) == [1]
    assert name in next(iter(fixes.dropped))


def test_a_vacant_taxi_is_no_void_fix():
    assert len(read_traces(drive(status=["V", "O"] * 10))) == 20


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"valid": "maybe"}, "row 0.*'valid' holds 'maybe'"),
        ({"lat_dir": "up"}, "'lat_dir' holds 'up'"),
        ({"time": "2024-05-15 10:00", "tz": "120"}, "'120'.*--timezone"),
        ({"time": list(range(10)) * 2, "trip": [1] * 10 + [2] * 10}, "clock starts again"),
        ({"time": list(range(10)) * 2, "trip": [1] * 10 + [2] * 10, "car": 1}, "clock starts"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(columns, message):
    with pytest.raises(InputError, match=message):
        read_traces(drive(**columns).rename(columns={"time": "time (s)"}))


def test_a_head_count_or_a_meter_does_not_cut_trips():
    people = [0] * 5 + list(range(1, 16))
    assert list(read_traces(drive(occupancy=people)).fare) == [0] * 5 + [1] * 15
    assert set(read_traces(drive(fare=people, trip_id=7)).fare) == {7}
    assert set(read_traces(drive(occupancy=[0] * 10 + [1] * 10, trip_id=7)).fare) == {0, 1}
    with pytest.warns(AuditWarning, match="'fare' changes.*none"):
        read_traces(drive(fare=people))
    assert not read_traces(drive(fare=people), fare_column="none").fare.any()


@pytest.mark.parametrize(("n_bad", "warns"), [(1, False), (2, True)])
def test_a_tenth_of_the_rows_lost_warns(n_bad, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fixes = read_traces(drive(lat=[None] * n_bad + [46] * (20 - n_bad)))
    assert len(caught) == len(fixes.notes) == warns


@pytest.mark.parametrize(
    "place",
    [
        {"lat": 37_500_000, "lon": -122_250_000},
        {"lat": 375_000_000, "lon": -1_222_500_000},
        {"lat": 3730.0, "lon": -12215.0},
        {"position_lat": round(37.5 * 2**31 / 180), "position_long": round(-122.25 * 2**31 / 180)},
        {"geometry": "POINT (37.5 -122.25)"},
        {"latlon": "-122.25, 37.5"},
    ],
)
def test_the_advice_mends(place):
    table = pd.DataFrame([{"time": T, **place}])
    with pytest.raises(InputError) as refusal:
        read_traces(table)
    fixes = read_traces(table, columns=re.search(r"columns\) to '(.*?)'", str(refusal.value))[1])
    assert (fixes.lat[0], fixes.lon[0]) == pytest.approx((37.5, -122.25))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("time,lat,lon\n15.05.24 08:00,1,2", {"time_format": "%Y %H"}, "does not fit.*'%Y %H'"),
        ("time,lat,lon\n2024-05-15 08:00,1,2", {"time_format": "excel"}, "does not fit"),
        ("time,lat,lon\n2024-05-15 08:00 EDT,1,2", {"timezone": "Europe/Rome"}, "does not use"),
        ("time,lat,lon\n2024-05-15 08:00,37.5,237.7", {}, "subtract 360"),
        ('<?xml version="1.0"?><kml/>', {}, r"XML \(<kml>\)"),
        (
            '<fcd-export><timestep time="0"><vehicle id="a" x="900" y="950"/></timestep>'
            "</fcd-export>",
            {},
            "fcd-output.geo",
        ),
    ],
)
def test_the_real_cause_is_named(tmp_path, content, options, message):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        read_traces(tmp_path, **options)


def test_a_published_layout_holds_for_a_file_that_strays(tmp_path):
    for name, lon in enumerate([116.4, 87.6]):
        (tmp_path / f"{name}.txt").write_text(f"{name},2008-02-03 09:00:00,{lon},43.8\n")
    assert list(read_traces(tmp_path).lon) == [116.4, 87.6]


def test_gpx_tracks_may_be_vehicles_and_odd_numbers_are_not_misread(tmp_path):
    point = '<trkpt lat="{}" lon="2"><time>2024-05-15T08:00:00Z</time></trkpt>'.format
    points = point("46,5") * 10 + point("n/a")
    tracks = "".join(f"<trk><name>{name}</name><trkseg>{points}</trkseg></trk>" for name in "ab")
    (tmp_path / "a.gpx").write_text(f"<gpx>{tracks}</gpx>")
    fixes = read_traces(tmp_path, vehicle_column="track")
    assert list(fixes.vehicle_ids) == ["a", "b"] and list(fixes.lat) == [46.5] * 20
