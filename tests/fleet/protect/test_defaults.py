"""What goes out under the default settings, in a file, a stream and an audit alike."""

import copy
import json
import os
import pickle
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.roads.geo import haversine_km, move, to_plane_km
from vtlib.core.traces.tracks import seconds_of
from vtlib.fleet.as_sent import as_sent

pytestmark = pytest.mark.filterwarnings("ignore:A seed undoes", "ignore:.*within 5 m of the true")
HOME, START_S = (48.1, 11.5), 1.7e9
LAPLACE = "laplace(eps_per_km=5)"


def table(time_s, north_km, jitter_m=0.0, vehicle="car", seed=0):
    rng = np.random.default_rng(seed)
    east, north = rng.normal(0, jitter_m / 1000, (2, len(time_s))) + [[0], [1]] * np.asarray(
        north_km
    )
    lat, lon = move(*HOME, np.arctan2(east, north), np.hypot(east, north))
    time = pd.to_datetime(np.round(1000 * (START_S + np.asarray(time_s))), unit="ms", utc=True)
    return pd.DataFrame({"vehicle": vehicle, "time": time, "lat": lat, "lon": lon})


def streamed(ready, raw):
    sent = map(ready.reporter(), raw["time"], raw["lat"], raw["lon"])
    return pd.DataFrame(filter(None, sent))


def sent_s(form, raw, spec=LAPLACE, **options):
    ready = vt.Protector(spec, **options)
    rows = vt.protect(raw, ready).rows if form == "file" else streamed(ready, raw)
    return np.sort(seconds_of(rows["time"])) - START_S


both_forms = pytest.mark.parametrize("form", ["file", "stream"])


@both_forms
@pytest.mark.parametrize("gap_s", [1, 7, 20, 61])
def test_each_slot_with_a_fix_has_one_report_stamped_with_its_start(form, gap_s):
    time_s = 3.217 + np.arange(0, 900, gap_s)
    raw = table(time_s, time_s / 100)
    assert sent_s(form, raw).tolist() == np.unique(time_s // 20 * 20).tolist()
    assert sent_s(form, raw, interval_s=100).tolist() == np.unique(time_s // 100 * 100).tolist()
    assert sent_s(form, raw, interval_s=0) == pytest.approx(time_s, abs=1e-4)


@both_forms
def test_none_is_never_thinned_or_silenced(form):
    time_s = 0.5 + np.arange(600)
    assert sent_s(form, table(time_s, 0), "none").tolist() == time_s.tolist()


def test_a_stream_stamps_a_report_in_the_kind_of_time_that_it_was_given():
    fix, slot = datetime(2024, 5, 1, 12, 0, 7, 123456), datetime(2024, 5, 1, 12)
    elsewhere = fix.replace(hour=14, tzinfo=timezone(timedelta(hours=2)))
    pairs = [(fix, slot), (elsewhere, slot.replace(tzinfo=UTC)), (1714564807.123, 1714564800.0)]
    pairs += [(kind(fix), kind(slot)) for kind in (pd.Timestamp, np.datetime64)]
    for given, stamp in pairs:
        time = vt.Protector(LAPLACE).reporter()(given, *HOME).time
        assert time == stamp and type(time) is type(stamp)


@both_forms
@pytest.mark.parametrize(("gap_s", "jitter_m"), [(1, 5), (5, 25), (20, 15), (60, 15), (100, 5)])
def test_a_parked_vehicle_falls_silent_after_three_minutes_and_resumes(form, gap_s, jitter_m):
    time_s = np.arange(0, 9000, gap_s)
    raw = table(time_s, np.interp(time_s, [0, 600, 8400, 9000], [-6, 0, 0, 6]), jitter_m)
    found_s = sent_s(form, raw)
    parked_s = found_s[(found_s >= 600) & (found_s < 8400)]
    assert 80 <= parked_s.max() - 600 <= 200
    driving_s = time_s[(time_s < 600) | (time_s >= 8440)]
    assert set(driving_s // 20 * 20) <= set(found_s)
    assert len(sent_s(form, raw, send_parked=True)) == len(np.unique(time_s // 20))


@pytest.mark.parametrize("seed", range(10))
def test_driving_off_through_gps_jitter_is_reported_by_each_slot_s_first_fix(seed):
    time_s = np.arange(1000)
    raw = table(time_s, np.maximum(time_s - 503, 0) / 200, 10, seed=seed)
    rows = vt.protect(raw, "round(decimals=5)").rows.merge(raw, on="time")
    assert (rows["lat_x"] - rows["lat_y"]).abs().max() < 1e-5
    assert set(range(560, 1000, 20)) <= set(seconds_of(rows["time"]) - START_S)


def test_stray_fixes_do_not_wake_a_parked_vehicle():
    north_km = np.where(np.arange(1500) % 50 == 49, 0.4, 0)
    assert (sent_s("file", table(20 * np.arange(1500), north_km, 10)) > 180).sum() <= 1


def test_a_jam_and_a_red_light_are_no_parking():
    time_s = np.arange(0, 1500, 5)
    north_km = np.interp(time_s, [0, 100, 220, 300, 1500], [0, 1, 1, 1.8, 3.6])
    assert len(sent_s("file", table(time_s, north_km, 5))) == 75


def test_the_guarantee_is_for_the_rows_that_are_sent_and_says_what_it_leaves_open():
    made = vt.protect(table(np.arange(100), np.arange(100) / 100), "drift", eps_per_km=4)
    assert made.guarantee.eps_per_km == pytest.approx(4 / np.sqrt(1 - 0.9**2))
    assert "a silence shows that the vehicle stands" in repr(made)
    dense, slow = (vt.Protector("drift", eps_per_km=4, interval_s=s).guarantee() for s in (0, 60))
    assert dense.eps_per_km == pytest.approx(39.1, abs=0.1)
    assert slow.eps_per_km == pytest.approx(4 / np.sqrt(1 - 0.9**6))


@pytest.mark.parametrize("spec", ["round", "trim+cell", "split(piece_s=100)+round", "less-often"])
def test_an_audit_attacks_the_very_rows_that_protect_sends(spec, city):
    fixes = vt.simulate_fleet(city, n_vehicles=3, commuters=True, weeks=1, seed=1)
    trips, [mechanism] = vt.match(fixes, city, on_ground=True), vt.mechanisms_of(spec)
    audited = as_sent(mechanism).release(trips, 0).reports.to_frame()
    protected = vt.protect(fixes, spec).rows
    a, b = (rows.sort_values(["time", "lat", "lon"]) for rows in (audited, protected))
    assert a["time"].tolist() == b["time"].tolist() and len(a) < len(fixes) / 2
    assert haversine_km(*a[["lat", "lon"]].T.values, *b[["lat", "lon"]].T.values).max() < 0.001


@pytest.mark.parametrize("spec", ["trim", "round+trim", f"{LAPLACE}+trim"])
def test_trim_goes_by_the_true_ends_wherever_it_stands(spec):
    time_s = np.arange(0.5, 419)
    found_s = sent_s("file", table(time_s, time_s / 100), spec)
    assert found_s.min() == 20 and found_s.max() == 380


def test_a_copy_a_pickle_and_a_fork_each_draw_their_own_noise():
    reporter = vt.Protector("drift", eps_per_km=5).reporter()
    first, pickled = reporter(0, *HOME), pickle.dumps(reporter)
    twins = [copy.copy(reporter), copy.deepcopy(reporter), *map(pickle.loads, [pickled] * 2)]
    readable, writable = os.pipe()
    if hasattr(os, "fork") and not (child := os.fork()):
        os.write(writable, json.dumps(reporter(20, *HOME)).encode())
        os._exit(0)
    sent = [tuple(each(20, *HOME)) for each in (*twins, reporter)]
    if hasattr(os, "fork"):
        os.waitpid(child, 0)
        sent.append(tuple(json.loads(os.read(readable, 1000))))
    assert len(set(sent)) == len(sent) and {row[0] for row in sent} == {first.vehicle}


def test_a_restart_keeps_the_pseudonym_and_the_offset_and_repeats_no_noise():
    reporter = vt.Protector("offset(per=vehicle)").reporter()
    first = reporter(0, *HOME)
    again = vt.Protector("offset(per=vehicle)").reporter(state=reporter.state())
    assert again(10, *HOME) is None and again(20, *HOME) == first._replace(time=20)
    ready = vt.Protector(LAPLACE)
    state = ready.reporter().state()
    assert len({ready.reporter(state=state)(0, *HOME)[2:] for _ in range(5)}) == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state | {"version": 2}, "Upgrade"),
        (lambda state: {"version": 1}, "must be all that"),
        (lambda state: "{half", "must be all that"),
        (lambda state: vt.Protector("laplace", eps_per_km=4).reporter().state(), "another"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, message):
    ready = vt.Protector(LAPLACE)
    with pytest.raises(vt.InputError, match=message):
        ready.reporter(state=change(ready.reporter().state()))


def test_a_closure_streams_but_has_no_state_and_send_batch_has_both(city):
    class Sticky(vt.Mechanism):
        def start(self, rng):
            first = []
            return lambda node: (first.append(node), first[0])[1]

    class Shifted(vt.Anonymiser):
        def send_batch(self, fixes, memory, rng):
            return fixes.at(fixes.lat + memory.setdefault("by", rng.uniform(0.01, 0.02)), fixes.lon)

    reporter = vt.Protector(Sticky(), roads=city).reporter()
    assert reporter(0, city.lat[0], city.lon[0])[2:] == reporter(20, *city.centre)[2:]
    with pytest.raises(vt.InputError, match="closure"):
        reporter.state()
    reporter = vt.Protector(Shifted()).reporter()
    first = reporter(0, *HOME)
    assert vt.Protector(Shifted()).reporter(state=reporter.state())(20, *HOME).lat == first.lat


@pytest.mark.parametrize("spec", ["drift(eps_per_km=5)", "split(gap_s=0)+round"])
@pytest.mark.parametrize("wrong_at", [[0], [5], [5, 6, 7], [3, 9]])
def test_a_fix_from_the_far_future_silences_nothing_after_it(spec, wrong_at):
    time_s = START_S + 20.0 * np.arange(20)
    time_s[wrong_at] += 6e8
    reporter = vt.Protector(spec).reporter()
    sent = [reporter(t, 48 + i / 500, 11) for i, t in enumerate(time_s)]
    assert sent.count(None) == (wrong_at == [0])
    assert not any(reporter(t, 48, 11) for t in time_s), "no time is sent twice"


@pytest.mark.parametrize(
    "spec",
    [
        *("laplace(eps_per_km=5000)", "drift(eps_per_km=1000)+cell", "offset(km=0.001)"),
        *("graph-exponential(eps_per_km=5000)", "laplace(eps_per_km=5000)+filter"),
    ],
)
def test_noise_that_would_send_the_truth_is_refused_in_a_file_and_a_stream(spec, fleet):
    with pytest.raises(vt.InputError, match="would send the truth"):
        vt.Protector(spec, history=fleet[0])
    with pytest.raises(vt.InputError, match="would send the truth"):
        vt.protect(table([0, 20], 0), spec, history=fleet[0])


class Jitter(vt.Anonymiser):
    def __init__(self, km):
        self.km = km

    def send_batch(self, fixes, memory, rng):
        memory["counts"] = {5: len(fixes)}
        return fixes.moved(*rng.normal(0, self.km, (2, len(fixes))))[rng.random(len(fixes)) < 0.9]


def test_a_users_noise_in_the_wrong_unit_is_refused_but_thinning_alone_is_not():
    with pytest.raises(vt.InputError, match="would send the truth"):
        vt.Protector(Jitter(km=0.0003))
    vt.Protector(Jitter(km=0))
    made = vt.protect(table(20 * np.arange(2000), np.arange(2000) / 5), Jitter(km=0.3))
    assert made.shift_km == pytest.approx(0.3 * np.sqrt(np.pi / 2), rel=0.1)  # Rayleigh's mean.


def test_a_memory_that_would_come_back_changed_is_not_saved():
    report = vt.Protector(Jitter(km=0.3)).reporter()
    report(1.7e9, *HOME)
    with pytest.raises(vt.InputError, match="holds a dict"):
        report.state()


def test_one_seed_gives_other_draws_for_another_setting_or_other_fixes():
    raw = table(20 * np.arange(300), np.arange(300) / 5)
    nearby = raw.assign(lon=raw["lon"] + 1e-4)

    def noise_km(rows, true):
        return to_plane_km(HOME, rows["lat"], rows["lon"]) - to_plane_km(HOME, true.lat, true.lon)

    def of_file(true, eps):
        return noise_km(vt.protect(true, "laplace", eps_per_km=eps, seed=1).rows, true).ravel()

    def of_stream(eps):
        reporter = vt.Protector("laplace", eps_per_km=eps).reporter(seed=1)
        return noise_km(pd.DataFrame(map(reporter, raw.time, raw.lat, raw.lon)), raw).ravel()

    assert (of_file(raw, 4) == of_file(raw, 4)).all() and (of_stream(4) == of_stream(4)).all()
    pairs = [(of_file(raw, 4), of_file(raw, 8)), (of_file(raw, 4), of_file(nearby, 4))]
    for a, b in [*pairs, (of_stream(4), of_stream(8))]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.2


def test_a_saved_mechanism_keeps_its_interval(tmp_path):
    vt.Protector(LAPLACE, interval_s=100).save(path := tmp_path / "slow.npz")
    raw = table(np.arange(300), np.arange(300) / 100)
    assert len(vt.protect(raw, path).rows) == 3
    assert len(vt.protect(raw, path, interval_s=20).rows) == 15
