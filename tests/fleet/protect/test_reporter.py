"""A stream is distributed as a file is."""

import itertools
import json
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vtlib as vt
from vtlib.core.mechanisms.sender import OFF_MAP
from vtlib.core.names import MECHANISMS
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.traces.tracks import seconds_of
from vtlib.fleet.protect import protector, whole_file
from vtlib.fleet.protect import reporter as streams
from vtlib.fleet.protect.reporter import STALE
from vtlib.matching.cleaning import IMPOSSIBLE, tracks_of

pytestmark = pytest.mark.filterwarnings("ignore:A seed undoes", "ignore:.*within 5 m of the true")
EXACT = [  # With one seed these draw nothing, or the same numbers in the same order.
    *("none", "round", "cell", "h3", "coarse", "offset", "offset(per=vehicle)", "less-often"),
    *("split(piece_s=100, gap_s=30)", "pseudonym", "pseudonym(per=day)"),
    "less-often(every=2)+split(piece_s=200)+pseudonym+round",
]
NOISY = [
    *("laplace", "paper-laplace", "remapped-laplace", "decoy", "lp(tile_nodes=8)"),
    *("laplace+transprotect(predict=False)", "less-often(every=2)+laplace+cell(size_km=0.1)"),
    *("graph-exponential", "delta-set", "laplace+filter"),
]


REMEMBERING = ["drift", "clustering", "predictive", "drift+filter", "drift+filter+split"]
REMEMBERING += ["decoy", "delta-set", "laplace+transprotect(steps=2)"]


@pytest.fixture(scope="module")
def fixes(city):
    """One vehicle over some days, with stops."""
    made = vt.simulate_fleet(city, n_vehicles=1, commuters=True, weeks=1, seed=5)
    return vt.read_traces(made.to_frame()[:600])


@pytest.fixture
def same_draws(monkeypatch):
    """A file and a stream draw the same numbers, and none of them for pseudonyms."""
    names = map(str, itertools.count())
    for module in (streams, whole_file):
        monkeypatch.setattr(module, "new_pseudonyms", lambda _, n: [*itertools.islice(names, n)])
    for module in (protector, whole_file):
        monkeypatch.setattr(module, "generator", lambda *_: np.random.default_rng(1))


def test_every_mechanism_is_tried_here():
    tried = {
        link.partition("(")[0] for spec in EXACT + NOISY + REMEMBERING for link in spec.split("+")
    }
    held_back = {"probe", "departures"}  # See test_drain.py.
    assert tried | held_back | {"trim"} == set(MECHANISMS)


@pytest.mark.parametrize("interval_s", [0, 20])
@pytest.mark.parametrize("spec", EXACT)
def test_the_same_rows_under_the_same_changes_of_pseudonym(spec, interval_s, fixes, same_draws):
    (track,) = tracks_of(fixes).values()
    assert len(track) == len(fixes) and track["trip"].max() > 2 and track["trip"].min() < 0
    ready = vt.Protector(spec, interval_s=interval_s, send_parked=not interval_s)
    reporter = ready.reporter()
    streamed = pd.DataFrame(filter(None, (reporter(*fix) for fix in track.tolist())))
    made = vt.protect(fixes, ready)
    whole = made.rows.sort_values("time")
    assert reporter.withheld == made.withheld
    np.testing.assert_array_equal(streamed[["lat", "lon"]], whole[["lat", "lon"]])
    np.testing.assert_allclose(streamed["time"], seconds_of(whole["time"]), rtol=0, atol=1e-4)
    np.testing.assert_array_equal(*(pd.factorize(x["vehicle"])[0] for x in (streamed, whole)))


@pytest.mark.parametrize("spec", REMEMBERING)
def test_noise_with_a_memory_is_the_same_from_the_same_draws(spec, fixes, fleet, same_draws):
    (track,) = tracks_of(fixes := vt.read_traces(fixes.to_frame()[:120])).values()
    ready = vt.Protector(spec, eps_per_km=8, history=fleet[0])
    reporter = ready.reporter()
    streamed = list(filter(None, (reporter(*fix) for fix in track.tolist())))
    whole = vt.protect(fixes, ready).rows.sort_values("time")
    np.testing.assert_array_equal([sent[2:] for sent in streamed], whole[["lat", "lon"]])


@pytest.mark.parametrize("spec", EXACT + REMEMBERING)
def test_a_restart_after_every_fix_changes_nothing(spec, fixes, fleet, monkeypatch):
    (track,) = tracks_of(fixes).values()
    needs = {"eps_per_km": 8, "history": fleet[0]} if spec in REMEMBERING else {}
    ready, runs = vt.Protector(spec, **needs), []
    for restarts in (False, True):
        rng = np.random.default_rng(0)
        monkeypatch.setattr(protector, "generator", lambda *_, rng=rng: rng)
        reporter, sent = ready.reporter(), []
        for fix in track[:100].tolist():
            sent.append(reporter(*fix))
            if restarts:
                reporter = ready.reporter(state=json.dumps(reporter.state(), allow_nan=False))
        runs.append(sent)
    assert runs[0] == runs[1] and any(runs[0])


def test_a_filter_carries_nothing_from_one_pseudonym_to_the_next(fleet):
    ready = vt.Protector("split(piece_s=10, gap_s=0)+filter", history=fleet[0])
    lat, lon = fleet[1].lat_lon
    reporter = ready.reporter()
    for i in range(12):
        assert reporter(20 * i, lat[i], lon[i])[2:] == ready.reporter()(0, lat[i], lon[i])[2:]


@pytest.mark.parametrize(("per", "n_shifts"), [("trip", 3), ("vehicle", 1)])
def test_an_offset_lasts_as_long_as_it_should(per, n_shifts):
    reporter = vt.Protector(f"offset(per={per})", interval_s=0).reporter(seed=0)
    sent = [reporter(t, 48, 11, trip)[2:] for t, trip in enumerate([-1, 0, 0, -1, 1, 1, 2, -1])]
    assert len(set(sent)) == n_shifts and len(set(sent[:4])) == 1


def features(lat, lon, centre):
    """Of (vehicles, fixes): where each report lies, and how it follows the one before."""
    xy = to_plane_km(centre, lat, lon)
    hops = np.linalg.norm(np.diff(xy, axis=1), axis=2)
    return np.round(np.c_[xy[..., 0], xy[..., 1], hops], 4).T


@pytest.mark.parametrize("spec", NOISY)
def test_the_same_distribution_at_uneven_times(spec, fleet):
    history, targets = fleet
    lat, lon = (
        values[[0, 1, 1, 2, 4, 5]] for values in targets[np.argmax(targets.lengths)].lat_lon
    )
    time_s, n = 1.7e9 + np.array([0, 20, 25, 45, 105, 125]), 150
    ready = vt.Protector(spec, eps_per_km=8, history=history)
    raw = pd.DataFrame({"time": time_s, "lat": lat, "lon": lon})
    raw = raw.merge(pd.DataFrame({"vehicle": range(n)}), how="cross")
    rows = vt.protect(raw, ready, seed=0).rows
    streamed = []
    for seed in range(1, n + 1):
        reporter = ready.reporter(seed)
        streamed += filter(None, map(reporter, time_s, lat, lon))
    assert len(streamed) == len(rows)
    tables = [
        features(*(x[axis].to_numpy().reshape(n, -1) for axis in ("lat", "lon")), (lat[0], lon[0]))
        for x in (rows, pd.DataFrame(streamed))
    ]
    assert min(stats.ks_2samp(a, b).pvalue for a, b in zip(*tables, strict=True)) > 1e-4


def test_a_stream_withholds_and_counts_and_goes_on(city):
    reporter = vt.Protector("paper-laplace", eps_per_km=5, roads=city).reporter()
    lat, lon = city.centre
    first = reporter(100, lat, lon)
    bad = [(100, lat, lon), (90, lat, lon), (125, lat + 1, lon), (126, 0, 0), (130, np.nan, lon)]
    bad += [(140, None, None), (150, 95, lon), (None, lat, lon), (pd.NaT, lat, lon)]
    assert [reporter(*fix) for fix in [*bad, (np.inf, lat, lon)]] == [None] * 10
    assert reporter.withheld == {STALE: 2, OFF_MAP: 1, IMPOSSIBLE: 7}
    last = reporter(160, lat, lon)
    assert last.vehicle == first.vehicle and last.time == 160 and last.lat == round(last.lat, 5)


def test_every_kind_of_time_is_the_same_clock():
    noon, zone = datetime(2024, 5, 1, 12), timezone(timedelta(hours=2))
    alike = [noon, noon.replace(hour=14, tzinfo=zone), np.datetime64(noon), pd.Timestamp(noon)]
    for time in alike:
        reporter = vt.Protector("round", interval_s=0).reporter()
        assert reporter(1714564799.999, 48, 11) and reporter(time, 48, 11)
        assert not reporter(np.int64(1714564800), 48, 11) and reporter(1714564800.001, 48, 11)


@pytest.mark.parametrize(
    ("spec", "fix", "message"),
    [
        ("round", (1714564800_000, 48, 11), "seconds since 1970"),
        ("round", ("noon", 48, 11), "seconds since 1970"),
        ("round", (0, "48", 11), "numbers of degrees"),
        ("offset", (0, 48, 11), "Pass trip="),
        ("round+pseudonym", (0, 48, 11), "Pass trip="),
    ],
)
def test_a_call_that_would_weaken_the_protection_is_refused(spec, fix, message):
    with pytest.raises(vt.InputError, match=message):
        vt.Protector(spec).reporter()(*fix)


def test_what_needs_the_future_is_refused_before_the_first_fix():
    class Stronger(MECHANISMS["round"]):
        def send(self, fixes, rng):
            return fixes[:0]

    with pytest.raises(vt.InputError, match="must know where a trip ends"):
        vt.Protector("round+trim").reporter()
    for own in (Stronger(), lambda fixes: fixes):
        with pytest.raises(vt.InputError, match="may use later ones"):
            vt.Protector(own).reporter()


def test_a_subclass_streams_by_its_own_rule(city):
    class Home(vt.Laplace):
        def report(self, node, rng):
            return 0

    class Lost(vt.Mechanism):
        def report(self, node, rng):
            return -1

    sent = vt.Protector(Home(eps_per_km=5), roads=city).reporter()(0, *city.centre)
    assert sent[2:] == pytest.approx((city.lat[0], city.lon[0]), abs=1e-5)
    with pytest.raises(vt.InputError, match="must report a node"):
        vt.Protector(Lost(), roads=city).reporter()(0, *city.centre)
