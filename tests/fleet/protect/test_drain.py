"""Rows that are held back: a stream sends what a file does, at times that tell nothing."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.tracks import seconds_of
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.protect import protector, reporter, whole_file
from vtlib.fleet.protect.randomness import new_pseudonyms
from vtlib.fleet.protect.reporter import DELIVERY_S, LATE
from vtlib.matching.cleaning import tracks_of

pytestmark = pytest.mark.filterwarnings("ignore:A seed undoes")
PROBE, DEPARTURES = "probe(cell_nodes=6, min_vehicles=5)", "departures(cell_nodes=12)"
TICK_S = 130  # Between two calls of drain.


@pytest.fixture(scope="module")
def history(city):
    fixes = vt.simulate_fleet(city, n_vehicles=30, trips_per_vehicle=20, seed=0)
    return vt.match(fixes, city, on_ground=True)


@pytest.fixture(scope="module")
def track(city):
    """A taxi whose logger at times sleeps through a stay, and at times stays awake."""
    fixes = vt.simulate_fleet(city, n_vehicles=1, trips_per_vehicle=14, fix_interval_s=13, seed=3)
    (driving,) = tracks_of(fixes).values()
    awake = []
    for last in np.flatnonzero(np.diff(driving["time_s"]) > 200)[::2]:
        time_s = np.arange(*driving["time_s"][[last, last + 1]], 47)[1:]
        awake.append(np.repeat(driving[last], len(time_s)))
        awake[-1]["time_s"] = time_s
    return np.sort(np.concatenate([driving, *awake]), order="time_s")


def fixes_of(track):
    return Batch.of_track(track).to_frame().drop(columns="trip").assign(vehicle="taxi")


@pytest.fixture
def same_draws(monkeypatch):
    """Each file and each stream draws the same numbers, and none of them for pseudonyms."""
    rng, names = np.random.default_rng(), np.random.default_rng(0)
    for module in (reporter, whole_file):
        monkeypatch.setattr(module, "new_pseudonyms", lambda _, n: new_pseudonyms(names, n))
    for module in (protector, whole_file):
        monkeypatch.setattr(module, "generator", lambda *_: rng)

    def rewind():
        rng.bit_generator.state = np.random.default_rng(1).bit_generator.state

    rewind()
    return rewind


def streamed(ready, track, lag_s=0.0, restarts=False):
    """The rows with the time at which each left, and the reporter."""
    report, rows = ready.reporter(), []
    first_s, last_s = track["time_s"][[0, -1]]
    ticks = [(now_s, None) for now_s in np.arange(first_s, last_s + 5400, TICK_S)]
    fixes = [(fix[0] + lag_s, fix[:3]) for fix in track.tolist()]
    for now_s, fix in sorted(fixes + ticks, key=lambda event: event[0]):
        if fix:
            assert report(*fix) is None
        else:
            due = report.drain(now_s)
            assert due == sorted(due, key=lambda row: (row.time, row.vehicle))
            rows += [(*row, now_s) for row in due]
        if restarts:
            report = ready.reporter(state=json.dumps(report.state(), allow_nan=False))
    return pd.DataFrame(rows, columns=["vehicle", "time", "lat", "lon", "left_s"]), report


def pieces(rows):
    """The rows by pseudonym, whatever each is called."""
    by_name = rows.groupby("vehicle", observed=True)[["time", "lat", "lon"]]
    return sorted(own.round(5).to_numpy().tolist() for _, own in by_name)


@pytest.mark.parametrize(
    ("spec", "interval_s", "lag_s", "restarts"),
    [
        *((spec, 20, 0, True) for spec in (PROBE, DEPARTURES)),
        *((spec, 20, DELIVERY_S - 1, False) for spec in (PROBE, DEPARTURES)),
        *(
            (spec, 0, 0, False)
            for spec in (PROBE, f"{PROBE}+round", f"{DEPARTURES}+pseudonym(per=day)")
        ),
    ],
)
def test_a_stream_sends_a_files_rows_each_a_fixed_time_after_its_stamp(
    spec, interval_s, lag_s, restarts, history, track, same_draws
):
    ready = vt.Protector(spec, history=history, interval_s=interval_s)
    rows, report = streamed(ready, track, lag_s, restarts)
    same_draws()
    made = vt.protect(fixes_of(track), ready)
    assert len(rows) > 10
    assert pieces(rows) == pieces(made.rows.assign(time=seconds_of(made.rows["time"])))
    assert (rows["left_s"] - rows["time"] - report.delay_s).between(0, TICK_S).all()
    assert restarts or +report.withheld == made.withheld
    assert len(rows) + sum(made.withheld.values()) == len(track)


@pytest.mark.parametrize("spec", [PROBE, DEPARTURES])
def test_an_audit_attacks_the_rows_that_protect_sends(spec, history, track, same_draws):
    sent = vt.protect(fixes_of(track), spec, history=history).rows
    audited = as_sent(*vt.mechanisms_of(spec)).fit(history).begin(1)(Batch.of_track(track), np.inf)
    columns = {name: getattr(audited, name) for name in ("lat", "lon")}
    rows = pd.DataFrame({"vehicle": audited.piece, "time": audited.time_s, **columns})
    assert pieces(rows) == pieces(sent.assign(time=seconds_of(sent["time"])))


@pytest.mark.parametrize("spec", [PROBE, DEPARTURES])
def test_fixes_that_are_uploaded_late_give_no_late_row(spec, history, track):
    rows, report = streamed(vt.Protector(spec, history=history), track, lag_s=2500)
    assert (rows["left_s"] - rows["time"] - report.delay_s).between(0, TICK_S).all()
    assert report.withheld[LATE] > 0


@pytest.mark.parametrize("spec", [PROBE, DEPARTURES])
def test_a_fix_dated_years_ahead_silences_nothing_after_it(spec, history, track):
    report = vt.Protector(spec, history=history).reporter()
    for i, (time_s, lat, lon, _) in enumerate(track.tolist()):
        report(time_s + 1e8 * (i == 20), lat, lon)
    now = datetime.fromtimestamp(track["time_s"][-1] + 5400, UTC)
    assert len(due := report.drain(now)) > 10 and due[-1].time.tzinfo is UTC


def test_drain_needs_a_real_time_and_is_empty_where_nothing_is_held():
    report = vt.Protector("round").reporter()
    assert report(0, 48.1, 11.5) and report.drain(1e9) == [] and report.delay_s == 0
    with pytest.raises(vt.InputError, match="present time"):
        report.drain(np.inf)


def test_a_state_from_before_rows_were_held_back_goes_on():
    ready = vt.Protector("round")
    first = (report := ready.reporter())(0, 48.1, 11.5)
    old = {key: x for key, x in report.state().items() if key not in ("outbox", "drained_s")}
    assert ready.reporter(state=old)(20, 48.11, 11.5).vehicle == first.vehicle


def test_true_positions_by_design_bring_no_warning(history, track, recwarn):
    vt.protect(fixes_of(track), PROBE, history=history)
    assert not [each for each in recwarn if each.category is vt.AuditWarning]
