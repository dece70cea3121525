"""Each deployed mechanism against its definition, also at the poles and at longitude 180°."""

import numpy as np
import pandas as pd
import pytest

from vtlib.core.mechanisms.spec import mechanisms_of
from vtlib.core.roads.geo import haversine_km, move, to_plane_km

PLACES = [(37.77, -122.42), (-16.8, 179.9999), (89.999, 10.0), (-89.9, -180.0), (0.0, 0.0)]
SPECS = ["none", "round", "cell", "h3", "offset", "coarse", "trim", "split", "pseudonym"]


def frame(lat, lon, trip=0, time_s=None):
    time_s = 10 * np.arange(len(lat)) if time_s is None else time_s
    time = pd.to_datetime(time_s, unit="s", utc=True)
    return pd.DataFrame({"time": time, "lat": lat, "lon": lon, "trip": trip})


def scattered(place, n=3000, km=4):
    rng = np.random.default_rng(0)
    return frame(*move(*place, rng.uniform(0, 7, n), km * np.sqrt(rng.random(n))))


def drive(place, trip):
    """Eastward at first, 70 m from fix to fix."""
    return frame(*move(*place, np.pi / 2, 0.07 * np.arange(len(trip))), trip)


def sent(spec, fixes, seed=0):
    if spec.startswith("h3"):
        pytest.importorskip("h3")
    return mechanisms_of(spec)[0].send(fixes, np.random.default_rng(seed))


def apart_km(a, b):
    return haversine_km(a["lat"], a["lon"], b["lat"], b["lon"]).to_numpy()


@pytest.mark.parametrize("spec", SPECS)
def test_none_has_a_guarantee_changes_its_input_or_fails_on_few_fixes(spec):
    fixes = drive(PLACES[0], [-1, 0, 0, -1])
    kept = fixes.copy()
    for n in range(5):
        assert len(sent(spec, fixes[:n])) <= n
    assert fixes.equals(kept)
    assert mechanisms_of(spec)[0].guarantee().status == "violated"


def test_round_leaves_no_sign_that_halves_a_cell():
    found = sent("round(decimals=2)", frame([1.234, -0.001, 0.001], [237.586, -179.999, 179.999]))
    assert found[["lat", "lon"]].to_csv(index=False).split()[1:] == [
        *("1.23,-122.41", "0.0,180.0", "0.0,180.0")
    ]


@pytest.mark.parametrize("place", PLACES)
def test_cells_are_about_square_and_of_their_size_everywhere(place):
    fixes = scattered(place, 20_000)
    found = sent("cell(size_km=0.5)", fixes)
    assert apart_km(fixes, found).max() < 0.5 * (0.9 if place[0] > 89.99 else 0.73)
    assert found.equals(sent("cell(size_km=0.5)", found))
    inner = found[haversine_km(*place, found["lat"], found["lon"]) < 3.5]
    area_km2 = inner.value_counts(["lat", "lon"]).mean() / len(fixes) * np.pi * 4**2
    assert area_km2 == pytest.approx(0.25, rel=0.04)


@pytest.mark.parametrize("place", PLACES)
def test_h3_sends_the_middle_of_the_hexagon(place):
    h3, fixes = pytest.importorskip("h3"), scattered(place, 50)
    middles = [h3.cell_to_latlng(h3.latlng_to_cell(*p, 7)) for p in fixes[["lat", "lon"]].values]
    assert sent("h3(resolution=7)", fixes)[["lat", "lon"]].values == pytest.approx(
        np.array(middles)
    )


@pytest.mark.parametrize("place", PLACES)
def test_an_offset_has_its_length_parked_or_not(place):
    fixes = drive(place, [-1, 0, 0, -1, 1, 1, 2])
    assert apart_km(fixes, sent("offset(km=0.3)", fixes)) == pytest.approx(0.3, rel=1e-4)


def test_an_offset_lasts_for_its_trip_or_its_vehicle_and_points_anywhere():
    def bearings(spec, trip):
        found = sent(spec, frame(np.full(len(trip), 10.0), 20.0, trip))
        return np.angle(to_plane_km((10, 20), found["lat"], found["lon"]) @ [1, 1j])

    trip = [-1, 0, 0, -1, 1, 1, 2]
    assert pd.factorize(bearings("offset", trip))[0].tolist() == [0, 0, 0, 0, 1, 1, 2]
    assert np.ptp(bearings("offset(per='vehicle')", trip)) == 0
    assert np.histogram(bearings("offset", np.arange(4000)), 4)[0] == pytest.approx(1000, rel=0.1)


def test_coarse_is_a_lasting_gaussian_shift_and_then_the_grid():
    fixes = scattered(PLACES[1], 1500, 30)
    shifts_km = []
    for seed in range(150):
        found = sent("coarse(size_km=2)", fixes, seed)
        true, seen = (to_plane_km(PLACES[1], f["lat"], f["lon"]) for f in (fixes, found))
        shifts_km.append((seen - true).mean(axis=0))
        assert np.abs(seen - true - shifts_km[-1]).max() < 1.1
    assert found.equals(sent("cell(size_km=2)", found))
    assert np.std(shifts_km, axis=0) == pytest.approx(0.5, rel=0.15)


@pytest.mark.parametrize("place", PLACES)
def test_trim_sends_nothing_near_either_end_nor_while_parked(place):
    fixes = drive(place, [-1] * 2 + [0] * 9 + [-1] * 8 + [1] * 6 + [2] * 7)
    assert sent("trim(ends_km=0.2)", fixes).equals(fixes.loc[[5, 6, 7, 28]])


@pytest.mark.parametrize("seed", range(20))
def test_no_jitter_or_turn_in_the_yard_uses_up_a_trim(seed):
    rng, home = np.random.default_rng(seed), PLACES[0]
    yard_km = rng.uniform(0, 0.15, 40)
    km = np.r_[np.zeros(5), yard_km, 0.07 * np.arange(15), 0.02, 0.07 * np.arange(30)]
    fixes = frame(*move(*home, 1, km), [-1] * 5 + [0] * (len(km) - 5))
    found = sent("trim(ends_km=0.2)", fixes)
    assert len(found) > 20
    assert haversine_km(*home, found["lat"], found["lon"]).min() >= 0.2


def test_split_sends_pieces_with_silent_gaps():
    time_s = np.cumsum(np.random.default_rng(0).exponential(40, 500).astype(int) + 1)
    pieces, start_s = {}, -np.inf
    for i, now_s in enumerate(time_s):
        start_s = now_s if now_s >= start_s + 360 else start_s
        if now_s < start_s + 300:
            pieces.setdefault(start_s, []).append(i)
    found = sent("split(piece_s=300, gap_s=60)", frame(np.ones(500), 2.0, 0, time_s))
    assert [list(rows) for rows in found.groupby("pseudonym").groups.values()] == [*pieces.values()]


def test_pseudonyms_change_by_trip_or_day_and_never_merge_along_a_chain():
    fixes = frame(np.ones(6), 2.0, [-1, 0, -1, 1, 1, 2], 30_000 * np.arange(6) - 10_000)
    for spec, codes in {
        "pseudonym": [0, 0, 0, 1, 1, 2],
        "pseudonym(per='day')": [0, 1, 1, 1, 2, 2],
        "pseudonym+round+pseudonym(per='day')+offset": [0, 1, 1, 2, 3, 4],
    }.items():
        assert sent(spec, fixes)["pseudonym"].tolist() == codes
