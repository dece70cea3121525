import gzip
import json
import shutil
from unittest import mock

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest

from vtlib.core import limits
from vtlib.errors import InputError
from vtlib.readers.traces.read import read_traces, trace_files

pytestmark = pytest.mark.filterwarnings("ignore:.*(dropped while reading|read as Windows-1252)")

CLEAN = """\
vehicle,time,lat,lon
007,2014-02-13 15:04:05,41.15,-8.612
007,2014-02-13 15:04:20,41.151,-8.613
Zoë,2014-02-13 15:04:05,41.16,-8.62
NA,2014-02-13 15:04:05,41.17,-8.63
"""
T = 1392303845
ROWS = [
    ("007", T, 41.15, -8.612),
    ("007", T + 15, 41.151, -8.613),
    ("NA", T, 41.17, -8.63),
    ("Zoë", T, 41.16, -8.62),
]
HEADER, BODY = CLEAN.split("\n", 1)


def rows(fixes):
    ids = fixes.vehicle_ids[fixes.vehicle]
    return sorted(zip(ids, fixes.time_s, fixes.lat.round(8), fixes.lon.round(8), strict=True))


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="gps.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_traces(tmp_path / name, **options)

    return save_and_read


@pytest.fixture
def frame():
    table = pd.DataFrame(ROWS, columns=HEADER.split(","))
    return table.assign(time=pd.to_datetime(table.time, unit="s"))


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned with spaces": CLEAN.replace(" ", "T").replace(",", "   "),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "title": "Vehicle time report, February\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing commas": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "other names": "Taxi ID,TIMESTAMP,Latitude (°),Lng\n" + BODY,
    "date and time apart": "id,date,time,y,x\n" + BODY.replace(" ", ","),
    "compressed, under a plain name": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(read, how):
    fixes = read(SAVED[how])
    assert rows(fixes) == ROWS and fixes.dropped == {}


@pytest.mark.parametrize("kind", ["frame", "indexed", "parquet", "xlsx", "json", "jsonl"])
def test_tables_in_other_formats(tmp_path, frame, kind):
    source = tmp_path / f"gps.{kind}"
    if kind == "parquet":
        frame.astype({"vehicle": "category"}).to_parquet(source)
    elif kind == "xlsx":
        with pd.ExcelWriter(source) as book:
            pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
            frame[:2].to_excel(book, sheet_name="One", startrow=2, index=False)
            frame[2:].to_excel(book, sheet_name="Two")
    elif "json" in kind:
        frame.to_json(source, orient="records", lines=kind == "jsonl", date_format="iso")
    else:
        source = frame.set_index(["vehicle", "time"]) if kind == "indexed" else frame
    assert rows(read_traces(source)) == ROWS


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32629"])
def test_points_with_a_coordinate_system(tmp_path, frame, crs):
    points = gpd.points_from_xy(frame.lon, frame.lat, crs=4326)
    geo = gpd.GeoDataFrame(frame[["vehicle", "time"]], geometry=points).to_crs(crs)
    geo.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.geojson").write_text(geo.astype({"time": str}).to_json())
    for source in (geo, geo.rename_geometry("at"), tmp_path / "a.parquet", tmp_path / "a.geojson"):
        assert rows(read_traces(source)) == ROWS
    plain = frame[["vehicle", "time"]].assign(x=geo.geometry.x, y=geo.geometry.y)
    assert rows(read_traces(plain, crs=crs)) == ROWS


def test_fixes_survive_their_own_table(read):
    fixes = read("taxi,time,lat,lon,occupied\n1,1392303845.5,1,2,True\n1,1392303860,1,2,0\n")
    again = read_traces(fixes.to_frame())
    assert rows(again) == rows(fixes) and list(again.fare) == list(fixes.fare) == [1, 0]


def test_a_pseudonym_is_kept_beside_the_vehicle(read):
    cells = [("p", "a"), ("q", "a"), ("p", "b"), ("", "a"), ("", "b")]
    body = "".join(f"{alias},{name},{T + i},1,2\n" for i, (alias, name) in enumerate(cells))
    fixes = read("Pseudonym,vehicle,time,lat,lon\n" + body + "r,c,soon,1,2\n")
    assert list(fixes.vehicle_ids) == ["a", "b"] and list(fixes.pseudonym) == [0, 1, 0, 2, 3]
    assert list(read_traces(fixes.to_frame()).pseudonym) == [0, 1, 0, 2, 3]
    assert read(CLEAN).pseudonym is None


def test_options_name_the_columns(read):
    text = "wagen,zeit,breite,länge\n" + BODY
    with pytest.raises(InputError, match="'breite'.*--lat-column"):
        read(text)
    names = {"time_column": "Zeit", "lat_column": "breite", "lon_column": "länge"}
    assert rows(read(text, vehicle_column="wagen", **names)) == ROWS
    assert rows(read(text, columns=HEADER)) == rows(read(BODY, columns=HEADER.split(","))) == ROWS


def test_san_francisco_as_folder_glob_list_and_archive(tmp_path):
    folder = tmp_path / "cabs"
    folder.mkdir()
    (folder / "new_a.txt").write_text(f"37.75 -122.39 0 {T + 60}\n37.76 -122.4 1 {T}\n")
    (folder / "new_b.txt").write_text(f"37.7 -122.3 1 {T}\n")
    (folder / "new_c.txt").touch()
    (folder / "_cabs.txt").write_text('<cab id="a" updates="2"/>\n')
    (folder / "README").write_text("About these files")
    packed = [shutil.make_archive(tmp_path / "all", kind, folder) for kind in ("gztar", "zip")]
    for source in (folder, f"{folder}/*.txt", sorted(folder.glob("new*")), *packed):
        fixes = read_traces(source)
        assert rows(fixes)[1:] == [("new_a", T + 60, 37.75, -122.39), ("new_b", T, 37.7, -122.3)]
        assert sorted(fixes.fare) == [0, 1, 1] and not fixes.dropped
    assert len(trace_files([folder, folder / "new_a.txt"])) == 3


def test_files_of_another_kind_are_counted_wherever_they_lie(tmp_path):
    folder = tmp_path / "all" / "may"
    folder.mkdir(parents=True)
    for name in ("a.csv", "b.xls", "c.log", ".hidden"):
        (folder / name).write_text(CLEAN)
    packed = shutil.make_archive(tmp_path / "packed", "zip", folder)
    for source in (folder, folder.parent, f"{folder.parent}/m*", [folder, folder], packed):
        [(cause, count)] = read_traces(source).dropped.items()
        assert cause.startswith("files of another kind") and count == 2
    assert sum(read_traces([folder, folder / "c.log"]).dropped.values()) == 1


def test_rome_tdrive_and_porto(read):
    rome = read("156;2014-02-13 16:04:05.25+01;POINT(41.88 12.48)\n")
    assert rows(rome) == [("156", T + 0.25, 41.88, 12.48)]
    assert rows(read("1,2014-02-13 15:04:05,116.5,39.9\r\n")) == [("1", T, 39.9, 116.5)]
    lines = ['"[[-8.5,41.1],[-8.6,41.2]]"', '"[]"', '"[[-8.7, 41.3]]"']
    body = "".join(f"T{i},9,{T + 30 * i},{line}\n" for i, line in enumerate(lines))
    porto = read("TRIP_ID,TAXI_ID,TIMESTAMP,POLYLINE\n" + body)
    assert rows(porto) == [
        ("9", T, 41.1, -8.5),
        ("9", T + 15, 41.2, -8.6),
        ("9", T + 60, 41.3, -8.7),
    ]
    assert porto.fare[0] == porto.fare[1] != porto.fare[2]
    assert porto.dropped == {"fixes without a readable position": 1}


def test_features_keep_their_own_id_and_may_lack_a_position(read):
    places = [[2, 1], ["2", "1", 30], [None, None]]
    shapes = [{"type": "Point", "coordinates": place} for place in places] + [None]
    features = [
        json.dumps({"type": "Feature", "id": 7, "properties": {"time": T}, "geometry": shape})
        for shape in shapes
    ]
    fixes = read("\r".join(features), "a.jsonl")
    assert rows(fixes) == [("7", T, 1, 2)] * 2 and sum(fixes.dropped.values()) == 2


def test_gpx_segments_are_trips(read):
    point = '<trkpt lat="1.5" lon="2"><time>2014-02-13T15:04:05Z</time></trkpt>'
    text = (
        '<gpx xmlns="http://www.topografix.com/GPX/1/1"><wpt lat="1" lon="1"/><trk>'
        f'<trkseg>{point}<trkpt lat="1" lon="2"/></trkseg><trkseg>{point}</trkseg></trk></gpx>'
    )
    fixes = read(text, "van.gpx")
    assert rows(fixes) == [("van", T, 1.5, 2)] * 2 and list(fixes.fare) == [0, 1]
    assert sum(fixes.dropped.values()) == 2


def test_every_unusable_row_is_counted_once(read):
    at = "2014-02-13 15:04:05"
    bad = f"x,soon,,\nx,{at},n/a,1\nx,{at},91,1\n,{at},1,1\nx,{at},41,5,8,6\n"
    fixes = read(CLEAN + bad + BODY)
    assert rows(fixes) == sorted(ROWS * 2) and "x" not in fixes.vehicle_ids
    assert list(fixes.dropped.values()) == [1] * 5


def test_several_vehicles_are_not_taken_for_one():
    step = np.arange(40)
    two = pd.DataFrame({"auto": step % 2, "time": T + step, "lat": 41 + step % 2 / 10, "lon": 12})
    with pytest.raises(InputError, match="'auto'.*--vehicle-column"):
        read_traces(two)
    assert list(read_traces(two, vehicle_column="auto").vehicle_ids) == ["0", "1"]
    numbered = two[::2].assign(id=range(20))
    assert len(read_traces(numbered).vehicle_ids) == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no usable fix"),
        (HEADER, {}, "no usable fix"),
        (BODY, {}, "line 1.*--columns"),
        (BODY, {"columns": "time,lat,lon"}, "has 4 columns"),
        (CLEAN, {"fare_column": "busy"}, "no column 'busy'.*--fare-column"),
        (CLEAN, {"crs": "EPSG:0"}, "no known coordinate system"),
        (CLEAN, {"crs": "EPSG:32629"}, "coordinates are degrees"),
        (f"time,lat,lon\n{T},-122.4,37.7\n", {}, "line 2.*swapped"),
        (f"time,x,y\n{T},530000,4550000\n", {}, "line 2.*--crs"),
        (f"time,lat,lon\n{T},41°9'0N,8°36'0W\n", {}, "line 2.*decimal degrees"),
        (f"time,lat,Lat,lon\n{T},1,2,3\n", {}, "either could be"),
        (b"PAR1 and no more", {}, "not valid Parquet"),
        (b"\xd0\xcf\x11\xe0", {}, "xlsx"),
        ("<gpx><trk>", {}, "not valid GPX"),
    ],
)
def test_refusals_name_the_file_and_the_mend(read, content, options, message):
    with pytest.raises(InputError, match=f"gps.csv.*{message}"):
        read(content, **options)


@pytest.mark.parametrize("document", ["{", "[1]", json.dumps([{"type": "Feature", "geometry": 1}])])
def test_broken_json(read, document):
    with pytest.raises(InputError, match="gps.geojson"):
        read(document, "gps.geojson")


def test_missing_sources_and_too_many_fixes(tmp_path, read, frame, monkeypatch):
    for source in (tmp_path, tmp_path / "no.csv", f"{tmp_path}/*.csv", [], "", None):
        with pytest.raises(InputError):
            trace_files(source)
    monkeypatch.setattr(limits, "MAX_FIXES", 3)
    with pytest.raises(InputError, match="limit of 3 fixes"):
        read(CLEAN)
    with pytest.raises(InputError, match="limit of 3 rows"):
        read(frame.to_parquet())


@pytest.mark.parametrize(
    ("name", "n_fixes", "centre"),
    [
        ("samples/traces/tdrive_1.txt", 588, (39.9, 116.7)),
        ("samples/traces/korita-zbevnica.gpx", 513, (45.4, 14.0)),
        ("samples/traces/around-visnjan-with-car.gpx", 104, (45.3, 13.7)),
        ("samples/traces/porto_polyline.csv", 14_438, (41.2, -8.6)),
        ("rome/traces", 128_598, (41.9, 12.5)),
    ],
)
def test_real_samples(data, name, n_fixes, centre):
    fixes = read_traces(data / name)
    assert len(fixes) == n_fixes
    assert (np.median(fixes.lat), np.median(fixes.lon)) == pytest.approx(centre, abs=0.1)


def test_the_real_headerless_table_asks_for_what_it_needs(data):
    path, columns = data / "samples/traces/rome_headerless.csv", "vehicle,date,time,lat,lon"
    with pytest.raises(InputError, match="--columns"):
        read_traces(path)
    fixes = read_traces(path, columns=columns, time_format="day-first")
    assert len(fixes) == len(path.read_text().splitlines())
    assert fixes.to_frame().time.min().strftime("%Y-%m") == "2014-02"


def test_a_bomb_is_refused_at_its_start(read, monkeypatch):
    monkeypatch.setattr(limits, "UNPACK_ALLOWANCE_BYTES", 2**20)
    monkeypatch.setattr(limits, "MAX_FIXES", 2_000_000)  # It would come first, were the ratio late.
    piece = gzip.compress(f"a,{T},1,2\n".encode() * 1_000_000)
    with pytest.raises(InputError, match="250 times its size"):
        read(gzip.compress(f"{HEADER}\n".encode()) + piece * 100)


@pytest.mark.parametrize("start", ["", CLEAN])
def test_endless_blank_lines_are_refused(read, start):
    with pytest.raises(InputError, match="2,000,000 blank lines"):
        read(gzip.compress(start.encode() + b"\n" * 5_000_000))


def test_a_huge_id_is_refused(read):
    with pytest.raises(InputError, match="an id of more than the limit of 256 characters"):
        read(CLEAN + "x" * 10**6 + ",2014-02-13 15:04:05,1,2\n")


def test_a_lack_of_memory_is_a_refusal(read, monkeypatch):
    monkeypatch.setattr(np, "concatenate", mock.Mock(side_effect=MemoryError))
    with pytest.raises(InputError, match="does not fit in the memory"):
        read(CLEAN)


def test_proj_is_kept_off_the_network_and_the_users_setting_is_restored(frame, monkeypatch):
    transform, online = pyproj.Transformer.transform, []

    def noting(self, *points):
        online.append(self.is_network_enabled)
        return transform(self, *points)

    monkeypatch.setattr(pyproj.Transformer, "transform", noting)
    before = pyproj.network.is_network_enabled()
    pyproj.network.set_network_enabled(True)
    try:  # UTM on WGS 84 needs no grid, so nothing would be fetched in any case.
        read_traces(frame.assign(lon=500_000, lat=4_550_000), crs="EPSG:32631")
        assert online == [False] and pyproj.network.is_network_enabled()
    finally:
        pyproj.network.set_network_enabled(before)
