"""The command, its files and its key."""

import errno
import io
import os

import numpy as np
import osmnx
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import vtlib as vt
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.key import read_key, with_key, write_key
from vtlib.fleet.protect import files as protect_files
from vtlib.run.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:A seed undoes")
NOISE = "--traces gps.csv --mechanism laplace --eps 5"


@pytest.fixture
def raw(city, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = vt.simulate_fleet(city, n_vehicles=4, trips_per_vehicle=3, seed=0).to_frame()
    frame["vehicle"] = "secret " + frame["vehicle"]
    frame.to_csv("gps.csv", index=False)
    return frame


def run(words, status=0):
    result = CliRunner().invoke(main, ["protect", *words.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["new/out.csv", "out.PARQUET"])
def test_the_file_holds_the_rows_and_nothing_else(name, raw, tmp_path):
    result = run(f"{NOISE} --seed 3 --out {name}")
    assert "Warning: A seed undoes" in result.stderr and "Guarantee: proved" in result.stdout
    assert set(contents(tmp_path)) == {tmp_path / "gps.csv", tmp_path / name}
    assert b"secret" not in (tmp_path / name).read_bytes()
    if name.endswith("csv"):
        found = pd.read_csv(name, parse_dates=["time"])
    else:
        found = pd.read_parquet(name)
        assert not pq.read_schema(name).metadata
    rows = vt.protect(raw, "laplace", eps_per_km=5, seed=3).rows
    assert list(found) == list(rows) and (found.to_numpy() == rows.to_numpy()).all()
    np.testing.assert_allclose(vt.read_traces(name).time_s, vt.read_traces(rows).time_s)


def test_the_key_is_private_and_names_every_vehicle(raw):
    before = os.umask(0)
    try:
        assert not run(f"{NOISE} --interval 0 --send-parked --out out.csv --key key.csv").stderr
    finally:
        os.umask(before)
    assert os.name == "nt" or os.stat("key.csv").st_mode & 0o777 == 0o600
    named = with_key(vt.read_traces("out.csv"), "key.csv").to_frame()
    assert named.groupby("vehicle").size().equals(raw.groupby("vehicle").size())
    assert named["pseudonym"].nunique() == 4


def test_any_id_comes_back_from_the_key_and_none_is_a_formula(tmp_path):
    ids = ["007", "NA", "=1+1", " @x", "'quoted", "'=1", "a,b", 'a"b', "a\r\nb", "\tx", "車", ""]
    key = {f"p{n}": name for n, name in enumerate(ids)}
    write_key(text := io.StringIO(newline=""), key)
    (tmp_path / "key.csv").write_bytes(text.getvalue().encode())
    assert read_key(tmp_path / "key.csv") == key
    cells = pd.read_csv(tmp_path / "key.csv", keep_default_na=False)["vehicle"]
    assert not cells.str.lstrip().str.startswith(tuple("=+-@")).any()


@pytest.mark.parametrize(
    "text",
    [
        "pseudonym;vehicle\r\np1;007\r\n;\r\np2;a,b\r\n",
        'Vehicle, Pseudonym, note\n007, p1, x\n  \n"a,b", p2,\n',
        "sep=;\nKey of May\n\npseudonym;vehicle\np1; 007 \np2;a,b\n",
        "\ufeffpseudonym\tvehicle\t\np1\t007\t\np2\ta,b\t\n",
    ],
)
def test_a_key_that_a_spreadsheet_saved_again_is_the_same(text, tmp_path):
    (tmp_path / "key.csv").write_bytes(text.encode())
    assert read_key(tmp_path / "key.csv") == {"p1": "007", "p2": "a,b"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [(b"p1,a,b", "row of 'p1'"), (b"p1,a\np1,b", "'p1' twice"), (b"p1,M\xfcller", "CSV UTF-8")],
)
def test_a_damaged_key_is_refused_with_the_cause(rows, message, tmp_path):
    (tmp_path / "key.csv").write_bytes(b"pseudonym,vehicle\n" + rows)
    with pytest.raises(vt.InputError, match=message):
        read_key(tmp_path / "key.csv")


def test_a_wrong_key_is_refused(raw):
    for n in "12":
        run(f"{NOISE} --out out{n}.csv --key key{n}.csv")
    wrong = {"key2.csv": "lacks 4 of", "gps.csv": "is not a key", "absent.csv": "Cannot read"}
    for key, message in wrong.items():
        with pytest.raises(vt.InputError, match=message):
            vt.Released("out1.csv", key=key)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{NOISE} --out gps.csv", "is an input"),
        (f"{NOISE} --out folder.csv/../gps.csv", "is an input"),
        (f"{NOISE} --out soft.csv", "is an input"),
        (f"{NOISE} --out hard.csv", "is an input"),
        ("--traces . --mechanism round --out gps.csv", "is an input"),
        ("--traces g*.csv --mechanism round --out gps.csv", "is an input"),
        (f"{NOISE} --history old.csv --out old.csv", "is an input"),
        (f"{NOISE} --roads old.csv --out old.csv", "is an input"),
        (f"{NOISE} --out out.csv --key gps.csv", "is an input"),
        (f"{NOISE} --out out.csv --key ./out.csv", "a file of its own"),
        (f"{NOISE} --out out.csv --key old.csv", "only copy of an earlier"),
        (f"{NOISE} --out old.csv", "only copy of an earlier"),
        (f"{NOISE} --out out.csv --save old.npz", "only copy of an earlier"),
        ("--traces . --mechanism round --out new/out.csv", "among the traces"),
        ("--traces g*.csv --mechanism round --out gone.csv", "among the traces"),
        ("--traces **/g*.csv --mechanism round --out out.csv --key new/g.csv", "among the traces"),
        (f"{NOISE} --out out.xlsx --save m.npz", "must end in .csv or .parquet"),
        (f"{NOISE} --out folder.csv", "is not a file"),
        (f"{NOISE} --out gps.csv/out.csv", "is not a folder"),
        (f"{NOISE} --mechanism round --out new.csv", "write A+B"),
        (f"{NOISE} --eps 6 --out new.csv", "sweep of 2"),
        ("--traces gps.csv --mechanism laplace --eps nan --out new.csv", "positive finite"),
        (NOISE, "(--out)"),
        ("--traces absent.csv --mechanism round --out old.csv", "absent.csv"),
    ],
)
def test_a_refusal_changes_no_file(words, message, raw, tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "old.csv").write_text("earlier")
    (tmp_path / "old.npz").write_text("earlier")
    os.symlink("gps.csv", "soft.csv")
    os.link("gps.csv", "hard.csv")
    before = contents(tmp_path)
    assert message in run(words, 2).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_neither_half_a_file_nor_rows_without_their_key(
    fault, raw, tmp_path, monkeypatch
):
    def fail(file, key):
        file.write("half")
        raise fault

    before = contents(tmp_path)
    monkeypatch.setattr(protect_files, "write_key", fail)
    with pytest.raises((vt.InputError, KeyboardInterrupt)):
        vt.protect("gps.csv", "round", out="out.csv", key="key.csv")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("taken", ["key.csv", "out.csv"])
def test_of_two_runs_at_once_with_one_name_the_later_fails_and_leaves_nothing(taken, raw, tmp_path):
    def while_another_run_finishes(fixes):
        (tmp_path / taken).write_text("the other run's")
        return fixes.assign(lat=fixes["lat"] + 0.01)

    with pytest.raises(vt.InputError, match="is there already"):
        vt.protect("gps.csv", while_another_run_finishes, out="out.csv", key="key.csv")
    assert sorted(os.listdir()) == sorted(["gps.csv", taken])
    assert (tmp_path / taken).read_text() == "the other run's"


def test_the_key_is_on_the_disk_before_the_rows_appear(raw, monkeypatch):
    flushed = []

    def note(descriptor):
        if not os.path.exists("out.csv"):
            flushed.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", note)
    vt.protect("gps.csv", "round", out="out.csv", key="key.csv")
    assert {os.stat(name).st_ino for name in ("key.csv", "out.csv")} <= set(flushed)


@pytest.mark.parametrize(("zone", "ending"), [("", ""), ("--timezone Asia/Tokyo", "Z")])
def test_times_with_no_zone_are_not_called_utc(zone, ending, raw):
    raw.assign(time=raw["time"].dt.tz_localize(None)).to_csv("gps.csv", index=False)
    printed = run(f"{NOISE} --out out.csv {zone}").stdout
    assert ("no zone" in printed) == (not zone)
    assert pd.read_csv("out.csv")["time"].str.fullmatch(rf"[-\d :.]+{ending}").all()


def test_a_full_disk_is_one_message(raw, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", full)
    assert "no room left" in run(f"{NOISE} --out out.csv --key key.csv", 2).stderr
    assert os.listdir() == ["gps.csv"]


def test_a_mechanism_that_fails_midway_writes_nothing(raw, tmp_path):
    calls = iter(range(2))
    with pytest.raises(StopIteration):
        vt.protect("gps.csv", lambda fixes: fixes[next(calls) :], out="out.csv")
    assert list(contents(tmp_path)) == [tmp_path / "gps.csv"]


def test_a_mechanism_is_fitted_once_and_used_from_its_file(raw, city):
    osmnx.save_graphml(city.to_graph(), "roads.graphml")
    earlier = vt.simulate_fleet(city, n_vehicles=5, trips_per_vehicle=4, seed=1)
    earlier.to_frame().to_csv("earlier.csv", index=False)
    fit = "--mechanism decoy --eps 20 --roads roads.graphml --history earlier.csv"
    run(f"{fit} --save decoy.npz")
    run(f"{fit} --traces gps.csv --seed 1 --out fitted.csv")
    run("--mechanism decoy.npz --traces gps.csv --seed 1 --out loaded.csv")
    pd.testing.assert_frame_equal(pd.read_csv("loaded.csv"), pd.read_csv("fitted.csv"))
    refused = run("--mechanism decoy.npz --eps 1 --traces gps.csv --out x.csv", 2)
    assert "fitted already" in refused.stderr


@pytest.mark.parametrize("gap_s", [20, 3])
def test_the_output_audits_as_the_mechanism_does(city, tmp_path, gap_s):
    fixes = vt.simulate_fleet(
        city, n_vehicles=30, trips_per_vehicle=12, fix_interval_s=gap_s, seed=0
    )
    history, targets = vt.match(fixes, city, on_ground=True).split(100, seed=0)
    out, key = tmp_path / "out.parquet", tmp_path / "key.csv"
    vt.protect(fixes, "laplace", eps_per_km=8, seed=0, out=out, key=key)
    both = [as_sent(vt.Laplace(eps_per_km=8)), vt.Released(out, key=key)]
    by_name, as_file = vt.evaluate(history, targets, both, "smoother", seed=0).itertuples()
    assert as_file.eie_km == pytest.approx(by_name.eie_km, rel=0.15)
    assert as_file.utility_loss_km == pytest.approx(by_name.utility_loss_km, rel=0.15)
