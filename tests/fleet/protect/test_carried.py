"""A file a day gives away no more than one long file, where a mechanism must remember."""

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.roads.geo import from_plane_km

pytestmark = pytest.mark.filterwarnings("ignore:A seed undoes")
DEPARTURES, OFFSET = "departures(cell_nodes=12)", 'offset(per="vehicle")'
DAY_S = 86_400


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def departures(city):
    return vt.Protector(DEPARTURES, roads=city)


@pytest.fixture(scope="module")
def either_side(city, departures):
    """Two points 10 m apart, in two cells."""
    middle_km = city.xy_km.mean(axis=0)
    line_km = middle_km + np.c_[np.arange(-0.6, 0.6, 0.01), np.full(120, 0.013)]
    cell = departures.mechanism.cells.of(*from_plane_km(city.centre, line_km))
    border = np.flatnonzero(np.diff(cell))[0]
    return line_km[border : border + 2]


def morning(city, day, home_km, vehicle="van"):
    """Ten minutes at home, and a drive of 600 m to the north."""
    north_km = np.r_[np.zeros(30), np.arange(1, 7) / 10]
    lat, lon = from_plane_km(city.centre, home_km + np.c_[0 * north_km, north_km])
    time_s = 1.7e9 + DAY_S * day + 20 * np.arange(len(lat))
    time = pd.to_datetime(time_s, unit="s", utc=True)
    return pd.DataFrame({"vehicle": vehicle, "time": time, "lat": lat, "lon": lon})


def first_place(fixes, mechanism, **options):
    return tuple(vt.protect(fixes, mechanism, **options).rows[["lat", "lon"]].iloc[0])


def test_a_home_on_a_border_keeps_its_cell_from_file_to_file(city, departures, either_side):
    days = [morning(city, day, either_side[day % 2]) for day in range(4)]
    in_one_file = vt.protect(pd.concat(days), departures).rows.sort_values("time").iloc[0]
    found = {first_place(day, departures) for day in days}
    assert found == {(in_one_file["lat"], in_one_file["lon"])}
    assert first_place(morning(city, 5, either_side[1], "other"), departures) not in found


def test_a_file_goes_on_only_from_earlier_ones(city, departures, either_side):
    west, east = either_side
    later = first_place(morning(city, 5, west), departures)
    assert first_place(morning(city, 0, east), departures) != later
    for _ in range(2):  # The old file has undone nothing, and nor does running a day again.
        assert first_place(morning(city, 6, east), departures) == later


def test_a_vehicle_keeps_its_one_shift_but_never_a_seeded_one(city):
    days = [morning(city, day, np.zeros(2)) for day in range(3)]
    seeded = first_place(days[0], OFFSET, seed=0)
    assert first_place(days[1], OFFSET) == first_place(days[2], OFFSET) != seeded


def test_the_memory_is_private_named_and_kept_only_where_it_is_needed(city, departures, tmp_path):
    fixes = morning(city, 0, city.xy_km.mean(axis=0))
    assert vt.protect(fixes, "drift", eps_per_km=5).memory is None
    assert not list(tmp_path.glob("cache/memory-*"))
    made = vt.protect(fixes, departures)
    assert made.memory.stat().st_mode & 0o777 == 0o600 and str(made.memory) in str(made)


def test_a_run_keeps_the_vehicles_of_other_runs(city, departures, either_side):
    first = first_place(morning(city, 0, either_side[0]), departures)
    vt.protect(morning(city, 1, either_side[1], "other"), departures)
    assert first_place(morning(city, 2, either_side[1]), departures) == first


def test_a_damaged_memory_is_refused_and_left_as_it_is(city):
    memory = vt.protect(morning(city, 0, np.zeros(2)), OFFSET).memory
    memory.write_bytes(half := memory.read_bytes()[:200])
    with pytest.raises(vt.InputError, match="Restore it from a backup"):
        vt.protect(morning(city, 1, np.zeros(2)), OFFSET)
    assert memory.read_bytes() == half
