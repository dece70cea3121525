"""Where several columns could serve, the data decides, and the choice is told."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.errors import AuditWarning, InputError
from vtlib.readers.traces.read import read_reports

pytestmark = pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")

EXPORTS = Path(__file__).parent / "exports"
T = 1715760000


def fleet(hours, **columns):
    """A drive of 30 fixes from each hour, each in its own place. A column has a value a drive."""
    drive, step = np.divmod(np.arange(30 * len(hours)), 30)
    time = T + 3600 * np.array(hours)[drive] + 10 * step
    cells = {name: np.array(values)[drive] for name, values in columns.items()}
    return pd.DataFrame({**cells, "time": time, "lat": 46 + drive / 10, "lon": 11 + step / 1e3})


def ids(source, **options):
    return " ".join(vt.read_traces(source, **options).vehicle_ids)


def test_a_placeholder_does_not_make_the_fleet_one_vehicle():
    fixes = vt.read_traces(EXPORTS / "driver_zero.csv")
    assert list(fixes.vehicle_ids) == ["11", "12", "13"] and len(fixes) == 63
    assert "'device_id', and not from 'driver_id'" in fixes.notes[0]
    assert (fixes.columns["device_id"], fixes.columns["driver_id"]) == ("vehicle", "not read")


@pytest.mark.parametrize(
    ("hours", "columns"),
    [
        ([0, 1, 2], {"vehicle_id": ["", "", ""]}),
        ([0, 1, 2], {"vehicle_id": [-1, -1, 5]}),
        ([0, 1, 2], {"driver": ["nobody"] * 3}),
        ([0, 1, 2], {"driver": ["ann", "Unknown", "Unknown"]}),
        ([0, 0, 0], {"car": ["red", "red", "blue"]}),
        ([0, 1, 2], {"device": ["3.52094E+14"] * 2 + ["8.6123E+14"]}),
    ],
)
def test_a_later_column_wins_where_the_first_merges_vehicles(tmp_path, hours, columns):
    table = fleet(hours, **columns, plate=["a", "b", "c"])
    for plate, own in table.groupby("plate"):  # No file shows it alone.
        own.to_csv(tmp_path / f"{plate}.csv", index=False)
    assert ids(table) == ids(tmp_path) == "a b c"


def test_the_first_column_stays_where_nothing_speaks_against_it():
    assert ids(fleet([0, 1, 2], vehicle=[0, 0, 1], driver=["a", "b", "c"])) == "0 1"
    assert ids(fleet([0, 1], driver=["a", "b"], device=[7, 8])) == "a b"
    new_tracker = vt.read_traces(fleet([0, 1, 2, 3], vehicle=[0, 0, 1, 2], imei=[5, 6, 7, 8]))
    assert len(new_tracker.vehicle_ids) == 3 and "'imei' groups" in new_tracker.notes[0]


def test_a_column_of_any_name_is_named_if_it_splits_a_placeholder():
    table = pd.read_csv(EXPORTS / "driver_zero.csv").rename(columns={"device_id": "Geraet"})
    with pytest.warns(AuditWarning, match="'0' in 'driver_id'.*'Geraet'"):
        vt.read_traces(table)


def test_drivers_who_change_vehicles_are_named():
    with pytest.warns(AuditWarning, match="'driver'.*'device' groups the fixes otherwise"):
        vt.read_traces(fleet([0, 1, 2], driver=["a", "a", "b"], device=[1, 2, 1]))


@pytest.mark.parametrize("title", ["agency_id", "Betreiber", "provider"])
def test_an_id_that_two_fleets_may_share_is_named_with_its_mend(title):
    table = pd.read_csv(EXPORTS / "two_agencies.csv").rename(columns={"agency_id": title})
    with pytest.warns(AuditWarning, match=rf"'101'.*'{title}\+vehicle_id'"):
        vt.read_traces(table)
    assert ids(table, vehicle_column=f"{title}+vehicle_id") == "hill/101 hill/102 lake/101 lake/103"
    assert ids(table, vehicle_column="vehicle_id") == "101 102 103"


def test_an_id_in_two_places_at_once_is_split_or_refused(tmp_path):
    table = fleet([0, 0, 1], bus=[1, 1, 2], company=["x", "y", "x"])
    assert ids(table) == "x/1 x/2 y/1"
    with pytest.raises(InputError, match=r"jumping.*'Netz\+bus'"):
        vt.read_traces(table.rename(columns={"company": "Netz"}))
    for company, own in table.groupby("company"):
        own.drop(columns="company").to_csv(tmp_path / f"{company}.csv", index=False)
    with pytest.raises(InputError, match=r"'file\+bus'"):
        vt.read_traces(tmp_path)
    assert ids(tmp_path, vehicle_column="file+bus") == "x/1 x/2 y/1"
    with pytest.raises(InputError, match="can join columns"):
        vt.read_traces(tmp_path, vehicle_column="bus+file")


def test_one_shared_id_among_many_is_named_even_if_no_column_splits_it():
    table = fleet([0] * 30, vehicle=[*range(29), 17])
    with pytest.warns(AuditWarning, match="'17' in 'vehicle' keep.*jumping"):
        vt.read_traces(table)
    assert len(read_reports(table)[0]) == len(table)


def test_two_spellings_of_an_id_are_one_vehicle():
    names = ["7", "7.0", "007", "8.0", "Zoë", "Zoe\u0308"]
    assert len(ids(fleet(range(6), vehicle=names)).split()) == 4
    assert ids(fleet(range(4), vehicle=names[:4])) == "007 7 8.0"


def test_rounded_ids_warn_or_are_refused():
    with pytest.warns(AuditWarning, match="rounded the ids in 'imei'.*cannot be recovered"):
        vt.read_traces(EXPORTS / "imei_rounded.csv")
    with pytest.warns(AuditWarning, match="rounded"):
        vt.read_traces(fleet([0, 1], unit_id=[352094000000000, 861230000000000]))
    with pytest.raises(InputError, match="vehicles have merged"):
        vt.read_traces(fleet([0, 0], vin=["3,52E+14"] * 2))
    assert ids(fleet([0, 1], imei=[352094000000000, 352094000000001])).count(" ") == 1


def test_the_fixes_own_time_beats_the_polls():
    fixes = vt.read_traces(EXPORTS / "poll_time.csv")
    trips = vt.match(fixes, vt.read_roads(EXPORTS / "grid"))
    assert list(trips.lengths) == [11, 11]
    assert trips.dropped["fixes that repeat a vehicle and time"] == 8
    assert "'vehicle_timestamp', and not from 'timestamp'" in fixes.notes[0]


@pytest.mark.parametrize(
    ("title", "polled"),
    [
        ("Messzeit", lambda time: time + np.arange(len(time)) % 3 * 4 + 3),
        ("position_time", lambda time: time + 30),
        ("seen", lambda time: T + 86400),
    ],
)
def test_a_time_is_known_by_its_data_or_its_name(title, polled):
    table = fleet([0, 1], vehicle=["a", "b"])
    both = table.assign(time=polled(table.time), **{title: table.time})
    assert list(vt.read_traces(both).time_s) == list(table.time)
    assert list(vt.read_traces(both, time_column="time").time_s) == list(both.time)


@pytest.mark.parametrize(
    "other",
    [
        {"server_time": lambda t: t.time - 5},
        {"stored": lambda t: t.time + np.arange(60) % 7},
        {"trip_start": lambda t: t.time // 3600 * 3600},
        {"minute": lambda t: t.time // 60 * 60},
        {"gps_time": lambda t: t.time + 7200},
    ],
)
def test_other_times_do_not_displace_a_good_one(other):
    table = fleet([0, 1], vehicle=["a", "b"])
    fixes = vt.read_traces(table.assign(**other))
    assert list(fixes.time_s) == list(table.time) and not fixes.notes


def test_a_fixes_own_time_with_many_gaps_is_named():
    table = fleet([0], vehicle=["a"])
    with pytest.warns(AuditWarning, match="'gps_ts' differs.*--time-column"):
        vt.read_traces(table.assign(gps_ts=(table.time - 20).where(table.index % 2 == 0)))


def test_coordinates_that_never_change_yield_to_a_pair_that_does():
    table = fleet([0], vehicle=["a"])
    both = table.assign(gps_lat=table.lat, gps_lon=table.lon, lat=0, lon=0)
    assert list(vt.read_traces(both).lon) == list(table.lon)


@pytest.mark.parametrize(
    "titles",
    [
        "start_time,end_time,start_lat,start_lng,end_lat,end_lng",
        "tpep_pickup_datetime,tpep_dropoff_datetime,PickupLat,PickupLon,DropoffLat,DropoffLon",
        "started_at,ended_at,origin.lat,origin.lon,destination.lat,destination.lon",
    ],
)
def test_a_row_that_is_a_trip_is_two_reports_and_no_trace(titles):
    table = pd.read_csv(EXPORTS / "trip_table.csv")
    titles = titles.split(",")
    table.columns = ["trip_id", "device_id", *titles[:2], "duration", "distance", *titles[2:]]
    for options in (
        {},
        {"time_column": titles[0], "lat_column": titles[2], "lon_column": titles[3]},
    ):
        with pytest.raises(InputError, match="a row is a trip.*need the fixes.*--released"):
            vt.read_traces(table, **options)
    reports, others = read_reports(table)
    assert (len(reports), len(reports.vehicle_ids)) == (120, 6)
    first = np.flatnonzero(others.index == 0)
    assert list(reports.time_s[first]) == [T, T + 240]
    assert list(reports.lat[first]) == [46.5, 46.508993]
    assert list(others.columns) == ["trip_id", "duration", "distance"]


def test_a_recipient_sees_every_row_and_column(tmp_path):
    table = fleet([0, 1], vehicle=["a", "b"], accuracy=[5, 3000], fare=[0, 1])
    table.loc[3, "lat"] = None
    table[:30].to_csv(tmp_path / "1.csv", index=False)
    table[30:].assign(note="x").to_csv(tmp_path / "2.csv", index=False)
    reports, others = read_reports(tmp_path)
    assert len(reports) == 59 and not reports.fare.any()
    assert list(others.index) == [row for row in range(60) if row != 3]
    assert others.loc[[0, 59]].values.tolist() == [["5", "0", ""], ["3000", "1", "x"]]


def test_a_protected_file_among_the_traces_is_refused(tmp_path):
    fleet([0], vehicle=["p" + "0a" * 12]).to_csv(tmp_path / "sent.csv", index=False)
    assert len(vt.read_traces(tmp_path)) == 30
    fleet([0], vehicle=["van"]).to_csv(tmp_path / "gps.csv", index=False)
    with pytest.raises(InputError, match="sent.csv was written by `vtlib protect`"):
        vt.read_traces(tmp_path)
