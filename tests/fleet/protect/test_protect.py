"""What `protect` sends, and that it fails closed."""

import dataclasses
import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vtlib as vt
from vtlib.core.mechanisms.sender import OFF_MAP
from vtlib.core.roads.geo import haversine_km, move
from vtlib.defences.filtered import NOISE_OFF_MAP
from vtlib.fleet.protect import randomness
from vtlib.fleet.protect.randomness import generator, rounded
from vtlib.matching.cleaning import IMPOSSIBLE, REPEAT

pytestmark = pytest.mark.filterwarnings("ignore:A seed undoes", "ignore:.*within 5 m of the true")
LAPLACE = "laplace(eps_per_km=5)"
protect = functools.partial(vt.protect, interval_s=0, send_parked=True)  # Every fix is sent.


def driving(n_vehicles=3, n=50, lat=48.1, lon=11.5):
    """Vehicles 0.1° apart that drive north at uneven times."""
    time_s = 1.7e9 + np.cumsum(np.resize([7, 20, 61.25], n))
    frames = [
        pd.DataFrame(
            {
                "vehicle": f"secret-{v}",
                "time": pd.to_datetime(np.round(1000 * time_s), unit="ms", utc=True),
                "lat": lat + (time_s - time_s[0]) / 20_000,
                "lon": lon + 0.1 * v,
                "driver": "private",
            }
        )
        for v in range(n_vehicles)
    ]
    return pd.concat(frames, ignore_index=True)


def beside_truth(made, raw):
    rows = made.rows.assign(vehicle=made.rows["vehicle"].astype(str).map(made.key))
    both = rows.merge(raw, on=["vehicle", "time"], suffixes=("", "_true"), validate="1:1")
    assert len(both) == len(rows)
    return both.assign(km=haversine_km(both.lat, both.lon, both.lat_true, both.lon_true))


@pytest.mark.parametrize("place", [(48.1, 11.5), (1.3, 103.8), (-16.8, 179.999), (78.2, 15.6)])
def test_laplace_needs_no_roads_and_is_right_anywhere(place):
    raw = driving(1, 3000, *place)
    made = protect(raw, "laplace", eps_per_km=5, seed=0)
    both = beside_truth(made, raw)
    assert len(both) == len(raw) and not made.withheld
    assert stats.kstest(both.km, stats.gamma(2, scale=0.2).cdf).pvalue > 1e-3
    north_km = 111.195 * (both.lat - both.lat_true)
    assert np.mean(north_km**2) == pytest.approx(np.mean(both.km**2) / 2, rel=0.1)
    assert made.shift_km == pytest.approx(both.km.mean())
    assert both.lon.abs().max() <= 180 and made.guarantee[:2] == ("proved", 5)


def test_only_four_columns_leave_whatever_the_mechanism_returns():
    def chatty(fixes):
        return fixes.assign(lat=fixes["lat"] + 0.01, true_lat=fixes["lat"], vehicle="secret")

    made = protect(driving(), chatty)
    assert list(made.rows) == ["vehicle", "time", "lat", "lon"] and not made.rows.attrs
    assert made.rows.index.equals(pd.RangeIndex(150))
    assert "secret" not in made.rows.to_csv() + repr(made)
    assert sorted(made.key.values()) == ["secret-0", "secret-1", "secret-2"]


def test_neither_order_nor_pseudonyms_follow_the_input():
    raw = driving(200, 3)
    made = protect(raw, LAPLACE, seed=1)
    names = made.rows["vehicle"].astype(str)
    assert names.is_monotonic_increasing and list(made.rows["vehicle"].cat.categories) == [
        *names.unique()
    ]
    order = [int(made.key[name].removeprefix("secret-")) for name in names.unique()]
    assert abs(stats.spearmanr(order, range(200))[0]) < 0.25
    assert abs(stats.spearmanr(list(map(str, order)), range(200))[0]) < 0.25
    shuffled = protect(raw.sample(frac=1, random_state=0), LAPLACE, seed=1)
    pd.testing.assert_frame_equal(shuffled.rows, made.rows)


def test_without_a_seed_no_two_runs_are_alike_and_nothing_warns():
    with warnings.catch_warnings(action="error"):
        first, second = (protect(driving(1), LAPLACE) for _ in range(2))
    assert first.key.keys().isdisjoint(second.key)
    assert (first.rows["lat"] != second.rows["lat"]).mean() > 0.9


def test_a_seed_warns_even_if_it_is_zero():
    with pytest.warns(vt.AuditWarning, match="seed undoes the protection"):
        protect(driving(), LAPLACE, seed=0)
    with pytest.warns(vt.AuditWarning, match="seed undoes the protection"):
        vt.Protector(LAPLACE).reporter(seed=0)


def test_the_generator_is_chacha20_under_256_bits_of_the_system(monkeypatch):
    asked = []
    monkeypatch.setattr(randomness.secrets, "randbits", lambda n: asked.append(n) or 0)
    # ChaCha20's published first block for a key, nonce and counter of zeros.
    assert generator(None).bytes(16).hex() == "76b8e0ada0f13d90405d6ae55386bd28"
    assert asked == [256]


def test_coordinates_keep_no_low_bits_and_no_sign_of_zero():
    rows = protect(driving(), LAPLACE).rows
    assert all(float(f"{x:.5f}") == x for x in (*rows["lat"], *rows["lon"]))
    lat, lon = rounded(np.array([-1e-7, 1e-7, 0, 0]), np.array([-1e-7, 360, 179.999999, -180]))
    assert lat.tobytes() == np.zeros(4).tobytes()
    assert lon.tobytes() == np.array([0.0, 0, -180, -180]).tobytes()


def test_unusable_and_repeated_fixes_are_withheld_and_counted():
    fixes = vt.read_traces(pd.concat([driving(1, 100), driving(1, 2)]))
    lat, lon, time_s = fixes.lat.copy(), fixes.lon.copy(), fixes.time_s.copy()
    lat[10], lat[11], lat[12], lon[12], time_s[13] = np.nan, 91, 0, 0, np.inf
    made = protect(dataclasses.replace(fixes, lat=lat, lon=lon, time_s=time_s), LAPLACE)
    assert made.withheld == {IMPOSSIBLE: 4, REPEAT: 2} and len(made.rows) == 96
    assert "Withheld: 2 fixes that repeat" in repr(made)


def test_under_noise_no_silence_depends_on_a_position():
    raw = driving(1)
    raw.loc[20, "lon"] += 0.5  # Cleaning would drop this jump, and so give it away.
    assert len(protect(raw, LAPLACE).rows) == len(raw)


def test_a_stray_fix_does_not_shorten_what_is_trimmed():
    raw = driving(1)
    raw.loc[1, "lon"] += 0.5
    made = protect(raw, "trim(ends_km=1)")
    assert haversine_km(made.rows.lat, made.rows.lon, 48.1, 11.5).between(0.999, 8).all()
    assert len(made.rows) + made.withheld["fixes that trim does not send"] == len(raw)


@pytest.mark.parametrize("spec", ["paper-laplace", "decoy", "round+decoy", "lp(tile_nodes=8)+none"])
def test_a_fix_off_the_map_is_never_snapped(spec, fleet):
    history, roads = fleet[0], fleet[0].roads
    top = np.argmax(roads.lat)
    lat, lon = move(roads.lat[top], roads.lon[top], 0, np.array([0, 0.1, 0.7, 3, 3000, 0]))
    raw = driving(1, 6).assign(lat=lat, lon=lon)
    with pytest.warns(vt.AuditWarning, match="50% of the fixes were withheld, most as fixes over"):
        made = protect(raw, spec, eps_per_km=10, history=history)
    assert made.withheld == {OFF_MAP: 3}
    assert made.rows["time"].tolist() == raw["time"][[0, 1, 5]].tolist()


def test_a_filter_withholds_what_reaches_it_off_the_map(fleet):
    lat, lon = fleet[0].roads.centre
    raw = driving(1, 20).assign(lat=[lat] * 19 + [lat + 0.1], lon=lon)
    made = protect(raw, "drift+filter", eps_per_km=10, history=fleet[0], seed=0)
    assert made.withheld == {NOISE_OFF_MAP: 1}
    assert made.guarantee.status == "proved" and made.guarantee.eps_per_km > 10


def test_a_long_road_is_no_reason_to_snap_from_afar():
    roads = vt.RoadNetwork.from_edges(["a", "b"], [48, 48.2], [11, 11], [0, 1], [1, 0])
    raw = driving(1, 20).assign(lat=48.1, lon=[11.05] + [11] * 19)
    made = protect(raw, "paper-laplace(eps_per_km=5, range_km=0.3)", roads=roads)
    assert made.withheld == {OFF_MAP: 1} and beside_truth(made, raw).km.max() < 0.4


def test_pseudonyms_change_as_the_mechanism_or_the_input_says():
    raw = driving(2, 60)
    made = protect(raw, f"split(piece_s=300, gap_s=60)+{LAPLACE}")
    spans = made.rows.groupby("vehicle")["time"].agg(np.ptp)
    assert len(made.key) >= 8 and spans.max() < pd.Timedelta(seconds=300)
    assert len(made.rows) + sum(made.withheld.values()) == len(raw)
    assert len(protect(raw.assign(pseudonym=raw.index // 20), LAPLACE).key) == 6


@pytest.mark.parametrize("spec", ["none", "pseudonym", "round(decimals=6)"])
def test_true_positions_do_not_leave_without_a_warning(spec):
    with pytest.warns(vt.AuditWarning, match="within 5 m of the true position"):
        protect(driving(), spec)


def test_a_mechanism_of_ones_own_on_nodes_needs_only_roads(city):
    class Next(vt.Mechanism):
        def report(self, node, rng):
            return int(self.roads.head[self.roads.indptr[node]])

    fixes = vt.simulate_fleet(city, n_vehicles=2, trips_per_vehicle=2, seed=0)
    made = protect(fixes, Next(), roads=city)
    assert len(made.rows) == len(fixes) and 0.02 < made.shift_km < 0.2
    assert made.guarantee.status == "unknown"


@pytest.mark.parametrize(
    ("spec", "more", "message"),
    [
        ("laplace", {}, "needs eps_per_km"),
        ("laplace", {"eps_per_km": [1, 2]}, "sweep of 2"),
        ("round(decimals=[2, 3])", {}, "sweep of 2"),
        ("round", {"eps_per_km": 5}, "would do nothing"),
        (LAPLACE, {"eps_per_km": 1}, "would do nothing"),
        (LAPLACE, {"seed": -1}, "seed must be"),
        ("paper-laplace", {"eps_per_km": 5}, "needs roads"),
        ("decoy", {"eps_per_km": 5}, r"history \(--history\)"),
        ("trim(ends_km=100)", {}, "Nothing is left to send .150 fixes that trim"),
        ("absent.npz", {}, "does not exist"),
    ],
)
def test_what_cannot_be_done_is_refused(spec, more, message):
    with pytest.raises(vt.InputError, match=message):
        protect(driving(), spec, **more)
