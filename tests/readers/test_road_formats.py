"""A random network, written in each format, comes back the same."""

import shutil

import geopandas as gpd
import numpy as np
import osmnx
import pandas as pd
import pytest
import shapely
from shapely import LineString, MultiLineString

from vtlib.core.roads.network import RoadNetwork
from vtlib.errors import AuditWarning, InputError
from vtlib.readers.roads.read import read_roads, road_files

pytestmark = pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")


def random_streets(seed):
    """Streets listed once, and the network that they make, built without any reader."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(4, 7))
    grid = np.indices((n, n)).reshape(2, -1).T + rng.uniform(-0.2, 0.2, (n * n, 2))
    xy = (rng.uniform([-170, -60], [170, 60]) + 0.003 * grid).round(7)
    ends = [(i, i + 1) for i in range(n * n) if (i + 1) % n] + [
        (i, i + n) for i in range(n * n - n)
    ]
    rows, edges = [], []
    for u, v in (rng.permutation(pair) for pair in ends):
        way = rng.choice(["no", "no", "no", "yes", "-1"]) if u // n == v // n != 0 else "no"
        along = np.linspace(xy[u], xy[v], rng.integers(2, 5))[1:-1]
        bends = (along + rng.uniform(-2e-4, 2e-4, along.shape)).round(7)
        speed = int(rng.choice([30, 50, 70]))
        rows.append((f"n{u}", f"n{v}", way, speed, LineString([xy[u], *bends, xy[v]])))
        edges += [(u, v, speed, bends[:, ::-1])] * (way != "-1")
        edges += [(v, u, speed, bends[::-1, ::-1])] * (way != "yes")
    tail, head, speed, shapes = zip(*edges, strict=True)
    ids = [f"n{i}" for i in range(n * n)]
    roads = RoadNetwork.from_edges(ids, *xy.T[::-1], tail, head, speed_kph=speed, shapes=shapes)
    return gpd.GeoDataFrame(
        rows, columns=["u", "v", "oneway", "maxspeed", "geometry"], crs=4326
    ), roads


def assert_same(found, expected):
    for name in ("indptr", "head", "bend_offsets"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    for name in ("lat", "lon", "bends"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 0, 1e-8)
    for name in ("length_m", "time_s"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-5)


def saved(name, write):
    def save(frame, folder):
        write(frame, folder / name)
        return folder / name

    return save


def zipped(frame, folder):
    (folder / "in").mkdir()
    frame.to_crs(frame.estimate_utm_crs()).to_file(folder / "in" / "a.shp")
    return shutil.make_archive(folder / "a", "zip", folder, "in")


def projected_wkt(frame, folder):
    frame.to_crs(3857).to_csv(folder / "a.csv")
    (folder / "crs.txt").write_text("EPSG:3857")
    return folder


def in_parts(frame, _):
    halves = (
        MultiLineString([c[:2], c[1:]] if c[2:] else [c])
        for c in (g.coords[:] for g in frame.geometry)
    )
    return frame.set_geometry(shapely.force_3d(list(halves)), crs=4326)


LINES = {
    "frame": lambda frame, _: frame,
    "parts with heights": in_parts,
    "shapefile": saved("a.shp", lambda frame, path: frame.to_file(path)),
    "zipped and projected": zipped,
    "geopackage": saved("a.gpkg", lambda frame, path: frame.to_crs(3857).to_file(path)),
    "geojson": saved("a.geojson", lambda frame, path: frame.to_file(path)),
    "geoparquet": saved("a.parquet", lambda frame, path: frame.to_crs(3857).to_parquet(path)),
    "geoarrow": saved(
        "a.parquet", lambda f, path: f.to_parquet(path, geometry_encoding="geoarrow")
    ),
    "wkt": saved("a.csv", lambda frame, path: frame.to_csv(path, sep=";")),
    "projected wkt": projected_wkt,
    "hex wkb": saved("a.csv", lambda frame, path: frame.to_wkb(hex=True).to_csv(path)),
    "workbook": saved(
        "a.xlsx", lambda frame, path: frame.to_wkt(rounding_precision=7).to_excel(path)
    ),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", LINES)
def test_lines_in_every_format(tmp_path, form, seed):
    streets, roads = random_streets(seed)
    named = seed % 2
    frame = streets.sample(frac=1, random_state=seed)
    found = read_roads(LINES[form](frame if named else frame.drop(columns=["u", "v"]), tmp_path))
    assert_same(found, roads)
    assert not named or list(found.ids) == list(roads.ids)


@pytest.mark.parametrize("seed", range(3))
def test_tables_and_graphs_in_every_format(tmp_path, seed):
    streets, roads = random_streets(seed)
    nodes = pd.DataFrame({"node_id": roads.ids, "x_coord": roads.lon, "y_coord": roads.lat})
    edges = roads.to_geodataframe()
    links = edges.rename(columns={"u": "from_node_id", "v": "to_node_id", "oneway": "directed"})
    links = links.rename(columns={"speed_kph": "free_speed", "length_m": "length"})
    for folder, table in (("gmns", links), ("once", streets)):
        (tmp_path / folder).mkdir()
        nodes.to_csv(tmp_path / folder / "node.csv", index=False)
        table.to_csv(tmp_path / folder / "link.csv", index=False)
    osmnx.save_graphml(roads.to_graph(), tmp_path / "a.graphml")
    osmnx.save_graph_geopackage(roads.to_graph(), tmp_path / "a.gpkg", directed=True)
    frames = tuple(frame.to_crs(3857) for frame in osmnx.graph_to_gdfs(roads.to_graph()))
    paths = [tmp_path / name for name in ("gmns", "once", "a.graphml", "a.gpkg")]
    for source in (*paths, frames, edges.drop(columns=["u", "v", "oneway"])):
        assert_same(read_roads(source), roads)
    assert read_roads(edges).fingerprint == roads.fingerprint


def test_lines_drawn_from_either_end_and_ends_that_are_no_ids():
    streets, roads = random_streets(0)
    turned = streets.copy()
    turned.loc[::3, "geometry"] = turned.geometry[::3].reverse()
    assert_same(read_roads(turned), roads)
    house_numbers = {"from": np.arange(len(streets)) % 3, "to": 99}
    assert_same(read_roads(streets.drop(columns=["u", "v"]).assign(**house_numbers)), roads)


def test_ends_that_miss_by_a_little_are_one_junction():
    streets, roads = random_streets(1)
    rng = np.random.default_rng(0)
    shaken = streets.geometry.transform(lambda xy: xy + rng.uniform(-2e-6, 2e-6, xy.shape))
    found = read_roads(streets.drop(columns=["u", "v"]).set_geometry(shaken))
    assert (found.n_nodes, found.n_edges) == (roads.n_nodes, roads.n_edges)


def long_streets(**columns):
    """Three streets each way, from side to side, then a bridge that shares only its ends."""
    lines = [[(12 + x / 500, 41 + y / 500) for x in range(3)] for y in range(3)]
    lines += [*zip(*lines, strict=True), [lines[0][0], lines[2][1]]]
    return gpd.GeoDataFrame(geometry=list(map(LineString, lines)), crs=4326).assign(**columns)


def test_long_lines_are_cut_where_they_share_a_point():
    with pytest.warns(AuditWarning, match="taken as two-way"):
        roads = read_roads(long_streets(Shape_Leng=0.004, length=1e6))
    assert (roads.n_nodes, roads.n_edges) == (9, 26)


def test_tags_that_gdal_packs_into_one_cell():
    tags = ['"oneway"=>"yes","maxspeed"=>"20 mph"', '"access"=>"private"', *[None] * 5]
    ways = long_streets(
        other_tags=tags, highway=[*["road"] * 6, None], waterway=[*[None] * 6, "canal"]
    )
    roads = read_roads(ways)
    assert (roads.n_nodes, roads.n_edges) == (6, 12)  # The middle row has no junctions left.
    assert 3.6 * roads.length_m / roads.time_s == pytest.approx(32.18688)


def test_the_roads_are_picked_from_a_folder_of_layers(tmp_path):
    streets, roads = random_streets(0)
    streets.to_file(tmp_path / "osm_roads.shp")
    long_streets().to_file(tmp_path / "osm_railways.shp")
    streets.set_geometry(streets.envelope).to_file(tmp_path / "osm_buildings.shp")
    (tmp_path / "gps.csv").write_text("vehicle,time,lat,lon\nA,0,41,12\n")
    assert_same(read_roads(tmp_path), roads)
    assert len(road_files(tmp_path / "osm_roads.shp")) == 5
    long_streets().to_file(tmp_path / "more_roads.shp")
    with pytest.raises(InputError, match="several.*more_roads"):
        read_roads(tmp_path)


@pytest.mark.parametrize(
    ("part", "keep", "message"),
    [(".dbf", None, "needs its .dbf"), (".shp", 0, "not what its name"), (".prj", None, "crs.txt")]
    + [(".shx", 20, "damaged"), (".dbf", 400, "damaged")],
)
def test_a_shapefile_with_a_part_missing(tmp_path, part, keep, message):
    random_streets(0)[0].to_crs(3857).to_file(tmp_path / "a.shp")
    path = tmp_path / f"a{part}"
    path.unlink() if keep is None else path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=message):
        read_roads(tmp_path / "a.shp")


def test_rows_without_a_line_are_counted_and_many_warn():
    streets, roads = random_streets(0)
    points = streets[:9].set_geometry([None, *shapely.centroid(streets.geometry[:8])], crs=4326)
    assert read_roads(pd.concat([streets, points[:2]])).dropped["rows without a line"] == 2
    with pytest.warns(AuditWarning, match="hold no line"):
        assert_same(read_roads(pd.concat([streets, points, points, points])), roads)


@pytest.mark.parametrize("seed", range(6))
def test_tables_with_no_header(tmp_path, seed):
    roads = random_streets(seed)[1]
    ids = roads.ids if seed % 3 == 0 else np.arange(roads.n_nodes)
    far_east = abs(roads.lon[0]) > 90
    nodes = [ids, roads.lon, roads.lat] if far_east else [ids, roads.lat, roads.lon]
    edges = [np.arange(roads.n_edges), ids[roads.tail], ids[roads.head], roads.length_m / 1000]
    edges = edges if seed % 2 else edges[1:3]
    for name, columns in (("nodes.txt", nodes), ("edges.txt", edges)):
        pd.DataFrame(dict(enumerate(columns))).to_csv(
            tmp_path / name, sep=" ", header=False, index=False
        )
    if far_east:
        found = read_roads(tmp_path)
    else:
        with pytest.warns(AuditWarning, match="read as latitude, then longitude"):
            found = read_roads(tmp_path)
    np.testing.assert_array_equal(np.c_[found.tail, found.head], np.c_[roads.tail, roads.head])
    np.testing.assert_allclose(np.c_[found.lat, found.lon], np.c_[roads.lat, roads.lon])
    assert not seed % 2 or found.length_m == pytest.approx(roads.length_m)


def test_a_table_with_no_header_lists_each_street_once(tmp_path):
    (tmp_path / "cal.cnode").write_text("0 -121.90 41.97\n1 -121.91 41.97\n2 -121.91 41.98\n")
    (tmp_path / "cal.cedge").write_text("0 0 1 0.01\n1 1 2 0.01\n")
    with pytest.warns(AuditWarning) as caught:
        assert read_roads(tmp_path).n_edges == 4
    assert "two-way" in str(caught[0].message) and "number 4" in str(caught[1].message)
