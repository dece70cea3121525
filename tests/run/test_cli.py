"""The commands, as a user types them."""

import json
import os
import re
import subprocess
import sys
import time

import osmnx
import pandas as pd
import psutil
import pytest
import standin
from click.testing import CliRunner

import vtlib as vt
from vtlib.core.roads.geo import haversine_km
from vtlib.core.shipped import shipped
from vtlib.matching.fleet import simulate_fleet
from vtlib.run.audit_params import AuditParams
from vtlib.run.cli import main

CHEAP = [
    "--mechanism=laplace",
    "--attack=bayes",
    "--attack=smoother",
    "--targets=10",
    "--risk=none",
]
TINY = ["--set=blocks=10", "--set=n_vehicles=12", "--set=trips_per_vehicle=10"]
ODD_IDS = ["007", "=1+1", "<b>cab</b>"]


def vtlib(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def succeed(*words):
    result = vtlib(*words)
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


@pytest.fixture(scope="module")
def files(city, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    osmnx.save_graphml(city.to_graph(), folder / "roads.graphml")
    fixes = simulate_fleet(city, n_vehicles=12, trips_per_vehicle=10, seed=0).to_frame()
    number = pd.factorize(fixes["vehicle"])[0]
    fixes["vehicle"] = [f"{ODD_IDS[n % 3]}{'0' * (n // 3)}" for n in number]
    fixes.loc[0, ["lat", "lon"]] = 0
    fixes.rename(columns={"vehicle": "wagen"}).to_csv(folder / "gps.csv", index=False)
    fixes.assign(lat=fixes["lat"] + 1).to_csv(folder / "elsewhere.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def audited(files):
    inputs = ["--roads", files / "roads.graphml", "--traces", files / "gps.csv"]
    options = ["--vehicle-column=wagen", "--set=city=<i>$\\x$</i>", "--eps=10", "--eps=2", *CHEAP]
    return files / "out", succeed(
        "audit", *inputs, *options, "--min-error-km=0.15", "--out", files / "out"
    )


def test_results_agree_with_the_tracks(audited):
    out, said = audited
    results = pd.read_csv(out / "results.csv").query("subset == 'all'")
    tracks = pd.read_parquet(out / "tracks.parquet")
    assert len(results) == 6 and all(v.startswith(tuple(ODD_IDS)) for v in tracks["vehicle"])
    for row in results.itertuples():
        t = tracks.query("eps_per_km == @row.eps_per_km and attack == @row.attack")
        error = haversine_km(t.true_lat, t.true_lon, t.estimated_lat, t.estimated_lon)
        assert (row.eie_km, row.n_reports) == (pytest.approx(error.mean(), rel=1e-4), len(t))
    best = results.groupby("eps_per_km")["eie_km"].min()
    assert best[10] < 0.15 < best[2]
    assert f"gets within {1000 * best[2]:.0f} m" in said
    assert "The nearest is laplace(eps_per_km=2)." in said and "a verdict takes 10" in said
    manifest = json.loads((out / "manifest.json").read_text())
    assert list(manifest["inputs"]) == ["roads/roads.graphml", "traces/gps.csv"]


def test_the_report_is_self_contained_and_holds_no_ids_or_markup_of_the_users(audited):
    page = (audited[0] / "report.html").read_text()
    page = re.sub(r'(?s)src(set)?="data:[^"]+"', "", page)
    assert not re.search(r'src=|href=(?!"map.html")|url\(|<i>', page)
    assert "&lt;i&gt;$\\x$" in page and "true positions" in page and "simulated" not in page
    assert "proved" in page and "(0, 0)" in page
    assert not re.search(r"\b007|=1\+1|cab\b", page)


def test_the_executed_notebook_is_private(audited):
    assert (audited[0] / "notebooks" / "audit.ipynb").stat().st_mode & 0o777 == 0o600


def test_the_report_is_redrawn_with_no_cache(audited, tmp_path, monkeypatch):
    report = audited[0] / "report.html"
    before = report.read_bytes()
    report.unlink()
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "cache"))
    succeed("figures", audited[0])
    assert report.read_bytes() == before and not (tmp_path / "cache").exists()


def test_bad_input_found_in_the_notebook_exits_2_and_keeps_earlier_results(files, audited):
    out = audited[0]
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    inputs = ["--roads", files / "roads.graphml", "--traces", files / "elsewhere.csv"]
    command = [sys.executable, "-m", "vtlib", "audit", *inputs, "--out", out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert re.fullmatch(r"Error: The traces miss the road network.*\n", done.stderr)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("audit --roads nowhere", "nowhere does not exist"),
        ("audit --roads roads.graphml --traces nowhere.csv", "no traces at .*nowhere.csv"),
        ("audit --traces gps.csv", "Traces need their roads"),
        ("audit --mechanism laplase", "Did you mean 'laplace'"),
        ("audit --mechanism round(decimal=2)", "Did you mean 'decimals'"),
        ("audit --mechanism round(decimals=print(1))", "never run as code"),
        ("audit --mechanism nowhere.py:Mine", "does not exist"),
        ("audit --set mechanisms=[]", "nothing to audit"),
        ("audit --released gps.csv", "Add traces"),
        ("audit --roads roads.graphml --traces gps.csv --released nowhere.csv", "nowhere.csv"),
        ("audit --key gps.csv", "belongs to a protected file"),
        ("audit --set released_options={lag:1}", "Did you mean 'lag_s'"),
        ("audit --risk hom", "Did you mean 'home'"),
        ("audit --risk none --risk home", "none alone"),
        ("audit --max-share 10", "max_share cannot be '10'"),
        ("audit --max-share home=nan", "max_share cannot be 'nan'"),
        ("audit --max-share 0.1 --max-share home=0.2", "or else RISK=SHARE"),
        ("audit --max-share hom=0.1", "Did you mean 'home'"),
        ("audit --max-share home=0.1 --risk stop", "Add home to risks"),
        ("audit --max-share 0 --risk none", "not run"),
        ("audit --max-loss-km -1", "max_loss_km cannot be"),
        ("audit --set search=true --mechanism round", "no mechanism leaves one open"),
        ("audit --attack smother", "Did you mean 'smoother'"),
        *((f"audit --eps {eps}", f"eps_per_km cannot be '{eps}'") for eps in (0, "nan", "inf")),
        ("audit --out gps.csv", "is not a folder"),
        ("audit --scheduler nonsense://", "No Dask scheduler"),
        ("run demo --set seeds=1", "Did you mean 'seed'"),
        ("run demo --set seed", "KEY=VALUE"),
        ("run nowhere.yaml", "Cannot read nowhere.yaml"),
        ("run rome", "no traces at .*rome.* Get them from"),
        ("figures nowhere", "holds no study's results"),
        ("init gps.csv", "is not a folder"),
    ],
)
def test_bad_input_exits_2_with_one_message(command, message, files, monkeypatch):
    monkeypatch.chdir(files)
    monkeypatch.setenv("VTLIB_DATA", str(files / "data"))
    monkeypatch.setattr("vtlib.run.runner.execute", lambda *_: pytest.fail("Work began."))
    result = vtlib(*command.split())
    assert result.exit_code == 2 and re.fullmatch(f"Error: .*{message}.*\n", result.output)


def test_a_place_is_downloaded_and_given_a_simulated_fleet(tmp_path):
    with standin.openstreetmap():
        said = succeed("audit", "--place", standin.PLACE, *TINY, *CHEAP, "--out", tmp_path)
    assert said.startswith("On a simulated fleet")
    assert f"{standin.PLACE} (simulated fleet)" in (tmp_path / "report.html").read_text()
    assert pd.read_csv(tmp_path / "results.csv")["simulated"].all()


def test_output_that_has_no_epsilon_spells_it_out(tmp_path):
    words = ["audit", *TINY, "--attack=bayes", "--eps=5", "--risk=none", "--out", tmp_path / "東"]
    words += ["--no-map", "--mechanism=laplace"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "-m", "vtlib", *words]
    said = subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT)
    assert b"audit.ipynb" not in said and not (tmp_path / "東" / "notebooks").exists()
    assert b"eps = 5" in b" ".join(said.split()) and rb"\u6771" in said


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_run_leaves_no_process_and_two_runs_resume_it_in_one_cache(tmp_path, monkeypatch):
    words = ["audit", *TINY, *CHEAP, *(f"--eps={eps}" for eps in range(5, 11))]
    cache = tmp_path / "cache"

    def start(out, *more):
        command = [sys.executable, "-m", "vtlib", *words, "--out", tmp_path / out, *more]
        return psutil.Popen(command, env=os.environ | {"VTLIB_CACHE": str(cache)})

    def cells():
        return {path: path.stat().st_mtime_ns for path in cache.glob("cell-*.npz")}

    killed = start("a", "--jobs=2")
    while not cells():
        assert killed.poll() is None
        time.sleep(0.005)
    family = killed.children(recursive=True)
    killed.kill()
    killed.wait()
    deadline = time.monotonic() + 120
    while any(map(is_alive, family)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    finished = cells()
    assert [run.wait() for run in [start("a"), start("b")]] == [0, 0]
    assert finished.items() <= cells().items()
    assert not list((tmp_path / "a").glob(".vtlib-[0-9]*"))

    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "empty"))
    succeed(*words, "--out", tmp_path / "c")
    assert len({(tmp_path / out / "results.csv").read_bytes() for out in "abc"}) == 1


def test_the_manual_and_the_notebook_match_the_parameters():
    manual = (shipped("notebooks").parent / "docs" / "commands.md").read_text()
    assert [key for key in AuditParams.model_fields if f"`{key}`" not in manual] == []
    cells = json.loads((shipped("notebooks") / "audit.ipynb").read_text())["cells"]
    (cell,) = (cell for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    exec("".join(cell["source"]), namespace := {})
    assert vt.Audit.from_notebook(namespace).params == AuditParams()
