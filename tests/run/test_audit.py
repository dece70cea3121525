"""Audits of specs, of users' files and of released files, and what each leaves in its folder."""

import html
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import nbformat
import numpy as np
import osmnx
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import vtlib as vt
from vtlib.core.roads.geo import haversine_km
from vtlib.core.shipped import shipped
from vtlib.run.audit_facts import without_ids
from vtlib.run.audit_params import AuditParams
from vtlib.run.cli import main

DEGREE_KM = 111.195
NOTEBOOK = shipped("notebooks") / "audit.ipynb"
MINE = """
import vtlib as vt


class North(vt.Anonymiser):
    def __init__(self, km):
        self.km = km

    def send(self, fixes, rng):
        return fixes.assign(lat=fixes["lat"] + self.km / 111.195)


class Believer(vt.Report):
    def __init__(self, note=0):
        super().__init__()
        self.note = note
"""
SPEC = "mine.py:North(km=[0.3, 0.6])"
JSONS = ("verdict", "manifest")
QUICK = ["--attack=report", "--targets=10", "--risk=none"]


def run_cells(source, target, parameters, terminal=None, edit=lambda code: code):
    """The notebook in this process, which saves starting a kernel. Returns its variables."""
    if target:
        target.parent.mkdir(exist_ok=True)
        target.write_text(json.dumps({"papermill": {"parameters": parameters}}))
    namespace = {}
    for cell in nbformat.read(source, 4).cells:
        if cell.cell_type == "code":
            exec(edit(cell.source), namespace)
            namespace |= parameters if "parameters" in cell.metadata.get("tags", []) else {}
    return namespace


@pytest.fixture
def audit(monkeypatch, tmp_path):
    """Runs `vtlib audit` into `tmp_path / "out"`, and returns its results and tracks."""
    monkeypatch.setattr("vtlib.run.runner.execute", run_cells)

    def run(*words):
        words = ["audit", *map(str, words), "--out", str(tmp_path / "out")]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        if result.exit_code == 2:
            raise vt.InputError(result.output)
        assert result.exit_code == 0, result.output
        run.said = " ".join(result.stdout.split())
        return read(tmp_path / "out")

    return run


def read(out):
    """The results and tracks, less those of the floor attack."""
    results = pd.read_csv(out / "results.csv").query("subset == 'all' and attack != 'kalman'")
    return results, pd.read_parquet(out / "tracks.parquet").query("attack != 'kalman'")


def report_error_km(t):
    return haversine_km(t.true_lat, t.true_lon, t.reported_lat, t.reported_lon)


@pytest.fixture(scope="module")
def folder(city, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    osmnx.save_graphml(city.to_graph(), folder / "roads.graphml")
    fixes = vt.simulate_fleet(city, n_vehicles=12, trips_per_vehicle=8, seed=0).to_frame()
    fixes = fixes[["vehicle", "time", "lat", "lon"]]
    fixes.to_csv(folder / "gps.csv", index=False)
    fixes.rename(columns={"lat": "b", "lon": "l"}).to_csv(folder / "odd.csv", index=False)
    sent = fixes.assign(lat=fixes["lat"] + 0.3 / DEGREE_KM)
    sent = sent[sent["time"].dt.minute % 4 > 0]  # Silent for one minute in four.
    sent.to_csv(folder / "sent.csv", index=False)
    sent.rename(columns={"lat": "b", "lon": "l"}).to_csv(folder / "odd_sent.csv", index=False)
    sent.rename(columns={"lat": "p", "lon": "q"}).to_csv(folder / "other_sent.csv", index=False)
    sent.assign(vehicle="x" + sent["vehicle"]).to_csv(folder / "renamed.csv", index=False)
    (folder / "mine.py").write_text(MINE)
    return folder


@pytest.fixture
def inputs(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return ["--roads=roads.graphml", "--traces=gps.csv"]


def test_a_released_file_is_seen_through_and_scored_at_every_slot(audit, inputs, tmp_path):
    results, tracks = audit(*inputs, "--released=sent.csv", *QUICK, "--attack=smoother")
    assert list(results["mechanism"]) == ["released"] * 2
    believed, tracked = results["eie_km"]
    assert believed > 0.25 and tracked < believed / 2
    assert results["sent_share"].between(0.7, 0.8).all()
    assert list(results["attack_fit"].fillna("")) == ["", "ok"]
    assert results[["filtered_loss_km", "dispatch_delay_s"]].notna().all(axis=None)
    assert list(tracks.groupby("attack").size()) == list(results["n_reports"])
    assert list(tracks.groupby("attack")["error_km"].mean()) == pytest.approx(
        list(results["eie_km"]), rel=1e-3
    )
    assert 0.1 < tracks["reported_lat"].isna().mean() < 0.3 and "setting" in tracks
    assert "released/sent.csv" in json.loads((tmp_path / "out/manifest.json").read_text())["inputs"]


def test_a_released_file_is_read_as_the_traces_are_or_as_it_says(inputs):
    def released(name, **more):
        own = {"traces": "odd.csv", "lat_column": "b", "lon_column": "l", "released": name}
        return repr(vt.Audit(AuditParams(roads="roads.graphml", **own, **more)).settings([]))

    assert released("odd_sent.csv") == released("sent.csv")
    with pytest.raises(vt.InputError, match="other_sent.csv.* its own in released_options"):
        released("other_sent.csv")
    options = "{lat_column: p, lon_column: q}"
    assert released("other_sent.csv", released_options=options) == released("sent.csv")


def test_what_protect_wrote_is_audited_with_its_key(audit, inputs, tmp_path):
    reading = ["--traces=odd.csv", "--lat-column=b", "--lon-column=l"]
    sent, key = str(tmp_path / "sent.parquet"), str(tmp_path / "key.csv")
    words = ["protect", *reading, "--mechanism=offset(km=0.4)", "--out", sent, "--key", key]
    words += ["--seed=0", "--interval=0"]  # A slot's stamp would add the driving since it began.
    assert CliRunner().invoke(main, words).exit_code == 0
    _, tracks = audit(inputs[0], *reading, "--released", sent, "--key", key, *QUICK)
    assert report_error_km(tracks).median() == pytest.approx(0.4, abs=0.01)


def test_a_file_that_does_not_pair_up_is_refused_and_nothing_is_written(audit, inputs, tmp_path):
    with pytest.raises(vt.InputError, match="none of the raw traces' vehicles"):
        audit(*inputs, "--released=renamed.csv", *QUICK)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "given",
    [
        "laplace, offset(km=[0.1, 0.2], per='vehicle')",
        "[laplace, \"offset(km=[0.1, 0.2], per='vehicle')\"]",
        ["laplace", "offset(km=[0.1, 0.2], per='vehicle')"],
        ["laplace", "offset(km=[0.1, 0.2]", "per='vehicle')"],  # As YAML cuts a list in brackets.
    ],
)
def test_specs_are_the_same_however_they_arrive(given):
    params = AuditParams(mechanisms=given, eps_per_km="5,10")
    assert params.mechanisms[0] == "laplace" and len(params.mechanisms) == 2
    made = params.made_mechanisms(params.mechanisms)
    assert [m.eps_per_km for m in made[:2]] == [5, 10]
    assert [(m.km, m.per) for m in made[2:]] == [(0.1, "vehicle"), (0.2, "vehicle")]


def check_north(results, tracks):
    assert list(results["setting"]) == ["km=0.3", "km=0.6"]
    by_setting = report_error_km(tracks).groupby(tracks["setting"]).median()
    assert list(by_setting) == pytest.approx([0.3, 0.6], abs=0.03)


def test_a_users_mechanism_and_attack_run_in_local_processes(audit, inputs, tmp_path):
    words = ["--attack=mine.py:Believer(note=1)", "--targets=10", "--risk=none", "--jobs=2"]
    results, tracks = audit(*inputs, "--mechanism", SPEC, *words)
    check_north(results, tracks)
    assert list(results["attack"]) == ["Believer"] * 2 and set(results["attack_note"]) == {1}
    choice = json.loads((tmp_path / "out/verdict.json").read_text())["choice"]
    assert [each.km for each in vt.mechanisms_of(choice)] == [0.3]  # It costs less.
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert {"mechanisms/mine.py", "attacks/mine.py"} <= manifest["inputs"].keys()


def test_a_users_file_runs_from_yaml_under_papermill_on_a_worker_that_lacks_it(folder, tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        cluster = stack.enter_context(distributed.LocalCluster(n_workers=0, **loopback))
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--no-nanny", "--nthreads=1", "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0"]
        stack.callback(stack.enter_context(subprocess.Popen(command, cwd=tmp_path)).kill)
        values = {"roads": "roads.graphml", "traces": "gps.csv", "mechanisms": [SPEC]}
        values |= {"attacks": "report", "risks": "none"}
        values |= {"n_targets": 10, "scheduler": cluster.scheduler_address}
        (tmp_path / "p.yaml").write_text(yaml.safe_dump(values | {"out": str(tmp_path / "out")}))
        command = ["papermill", NOTEBOOK, tmp_path / "ran.ipynb", "-f", tmp_path / "p.yaml"]
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        subprocess.check_call(
            [sys.executable, "-m", *command], cwd=folder, env=os.environ | {"PATH": path}
        )
    check_north(*read(tmp_path / "out"))


def test_the_notebooks_own_example_runs_as_its_comment_says(inputs, tmp_path):
    def edit(code):
        return re.sub(r"\(mechanisms\)  # Try (.*)\.", r"(\1)", code)

    values = {"roads": "roads.graphml", "traces": "gps.csv", "attacks": "report", "n_targets": 10}
    run_cells(
        NOTEBOOK,
        None,
        values | {"mechanisms": "laplace", "eps_per_km": 5, "risks": "none", "out": tmp_path},
        edit=edit,
    )
    results, _ = read(tmp_path)
    assert list(results["mechanism"]) == ["laplace", "slow_and_rough"]
    assert results["sent_share"].iloc[1] == pytest.approx(
        results["sent_share"].iloc[0] / 5, abs=0.01
    )


SMALL = {"roads": "roads.graphml", "traces": "gps.csv", "attacks": "report", "n_targets": 10}
SMALL |= {"mechanisms": "laplace", "eps_per_km": 5, "risks": "none"}


def test_the_floor_attack_runs_whatever_is_named(inputs, tmp_path):
    results = run_cells(NOTEBOOK, None, SMALL | {"out": tmp_path})["results"]
    assert list(results["attack"]) == ["report", "kalman"]
    (setting,) = json.loads((tmp_path / "verdict.json").read_text())["settings"]
    assert setting["tracking"]["attack"] == "kalman"


def test_without_a_map_a_notebook_that_is_worked_on_is_kept_and_pointed_out(inputs, tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks" / "audit.ipynb").touch()
    (tmp_path / "notebooks" / "audit.failed.ipynb").write_text('{"papermill": {}}')
    with pytest.warns(vt.AuditWarning, match="may show true positions"):
        run_cells(NOTEBOOK, None, SMALL | {"with_map": False, "out": tmp_path})
    assert [path.name for path in (tmp_path / "notebooks").iterdir()] == ["audit.ipynb"]


@pytest.mark.parametrize("anew", ["", "audit = vt.Audit.from_notebook(globals())"])
def test_a_partial_rerun_takes_the_parameters_as_they_are_now(folder, inputs, tmp_path, anew):
    sent = pd.read_csv(folder / "sent.csv", dtype={"vehicle": str})
    sent[sent["vehicle"] != sent["vehicle"][0]].to_csv(tmp_path / "most.csv", index=False)
    out = tmp_path / "out"
    values = SMALL | {"released": tmp_path / "most.csv", "mechanisms": [], "out": out}
    with pytest.warns(vt.AuditWarning, match="count as silent"):
        cells = run_cells(NOTEBOOK, None, values)
        assert (out / "map.html").exists()
        exec(f"with_map = False\nmin_error_km = 0.7\n{anew}\naudit.write(results, findings)", cells)
        assert not (out / "map.html").exists() and "map" not in np.load(out / "parts/audit.npz")
        assert not pd.read_parquet(out / "tracks.parquet").filter(regex="lat|lon").shape[1]
        for error_km in 0.2, 0.7:  # Only once the recommendation is made again does it change.
            verdict, manifest = (json.loads((out / f"{name}.json").read_text()) for name in JSONS)
            assert verdict["limits"]["min_error_km"] == error_km
            assert manifest["parameters"]["min_error_km"] == error_km
            assert any("count as silent" in warning for warning in verdict["warnings"])
            exec("advice = vt.recommend(results, min_error_km=min_error_km)", cells)
            exec("audit.write(results, audit.findings(results, None, advice))", cells)
    with pytest.raises(vt.InputError, match="seed has changed"):
        exec(f"seed = 1\n{anew}\naudit.write(results, findings)", cells)


def content_of(path):
    """All that can be read from a file, as bytes."""
    content = path.read_bytes()
    return (
        content + pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else content
    )


@pytest.mark.filterwarnings("ignore::vtlib.AuditWarning")
def test_ids_and_times_are_only_in_private_files_and_with_no_map_in_none(audit, folder, tmp_path):
    fixes = pd.read_csv(folder / "gps.csv", parse_dates=["time"])
    fixes["time"] += pd.Timestamp("2024-05-15", tz="UTC") - fixes["time"].min()
    fixes["vehicle"] = [f"QZX {number} AB" for number in pd.factorize(fixes["vehicle"])[0]]
    words = ["--roads", folder / "roads.graphml", *QUICK, "--released", tmp_path / "sent.csv"]
    for name, own in fixes.groupby("vehicle"):
        lost = (np.arange(len(own)) % 5 == 0) | (name == "QZX 1 AB")  # One has no trip left.
        own = own.assign(lat=own["lat"].mask(lost)).drop(columns="vehicle")
        own.to_csv(tmp_path / f"{name}.csv", index=False)
        words += ["--traces", tmp_path / f"{name}.csv"]
    sent = fixes[fixes["vehicle"] != "QZX 0 AB"].round({"lat": 3, "lon": 3})
    sent.assign(**{"<b>cargo": 1}).to_csv(tmp_path / "sent.csv", index=False)

    def telling():
        files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
        return {p.name for p in files if re.search(rb"QZX \d|2024-05-1\d", content_of(p))}

    audit(*words)
    private = {p.name for p in (tmp_path / "out").rglob("*.*") if p.stat().st_mode & 0o77 == 0}
    assert telling() == {"tracks.parquet", "audit.ipynb"}
    assert private == telling() | {"map.html", "audit.npz"}
    page = (tmp_path / "out/report.html").read_text("utf-8")
    opening, _ = page.split("Verdict on the released file")
    assert "the released file does not meet the limits" in opening and "&lt;b&gt;cargo" in opening
    assert all(each in page for each in ("12 files", "sent.csv (SHA-256", "15 May 2024"))
    assert page.count("of the rows were dropped") == 1 and "count as silent" in page

    _, tracks = audit(*words, "--no-map")
    assert telling() == set() and not (tmp_path / "out/map.html").exists()
    assert not tracks.filter(regex="vehicle|time|lat|lon|node").shape[1]
    assert len(json.loads((tmp_path / "out/manifest.json").read_text())["inputs"]) == 14


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("5 of 9, such as '5', \"O'Neil 2\", aren't there", "5 of 9, such as ?, ?, aren't there"),
        ("/a b/AB 12.csv, /a b/c.d/CD 3.csv.gz: 5.5 km/h", "(a file), (a file): 5.5 km/h"),
        (r"C:\\gps\\AB 12: the column 'lat' is odd.", "(a file): the column 'lat' is odd."),
        ("/a/all.zip/AB 12.gpx has none. /a/all.zip has.", "(a file) has none. all.zip has."),
    ],
)
def test_warnings_lose_whatever_could_be_an_id(message, kept):
    assert without_ids(message, ["all.zip"]) == kept.replace("?", "(left out)")


def test_a_released_file_that_shows_the_truth_is_refused_before_matching(
    audit, folder, inputs, tmp_path, monkeypatch
):
    fixes = pd.read_csv(folder / "gps.csv", dtype={"vehicle": str})
    sent = fixes.round({"lat": 2, "lon": 2}).assign(a=fixes["lat"], b=fixes["lon"])
    sent.to_csv(tmp_path / "sent.csv", index=False)
    monkeypatch.setattr("vtlib.run.audit.load_scene", lambda _: pytest.fail("Work began."))
    with pytest.raises(vt.InputError, match="'a'"):
        audit(*inputs, "--released", tmp_path / "sent.csv", *QUICK)


def test_commuters_risks_limits_and_a_rerun_that_leaves_nothing_stale(audit, tmp_path):
    fleet = ["blocks=10", "n_vehicles=33", "commuters=true", "weeks=1"]
    words = [*(f"--set={pair}" for pair in fleet), "--attack=report", "--targets=11"]
    words += ["--mechanism=round(decimals=[4, 2])", "--min-error-km=0"]
    out = tmp_path / "out"
    audit(*words, "--risk=home,trip_end")
    risks = pd.read_csv(out / "risks.csv").fillna({"setting": "none"})
    share = risks.pivot(index="setting", columns="risk", values="share")
    assert share.shape == (3, 2) and (share.loc[["none", "decimals=4"]] >= 0.9).all(axis=None)
    assert share.loc["decimals=2", "trip_end"] < 0.7
    verdict = json.loads((out / "verdict.json").read_text())
    assert not verdict["met"] and verdict["limits"]["max_share"] == {"trip_end": 0.2, "home": 0.2}
    assert verdict["settings"][1]["risks"]["trip_end"]["verdict"] == "exposed"
    assert "The nearest is round(decimals=2)." in audit.said

    audit(*words, "--risk=none", "--max-loss-km=0.1")
    assert "is round(decimals=4), but these risks were not tested: trip starts" in audit.said
    assert "--mechanism 'round(decimals=4)' --interval 20" in audit.said
    assert not (out / "risks.csv").exists()


def test_a_search_adds_the_eps_that_just_meets_the_limit(audit, inputs):
    words = ["--mechanism=laplace", "--eps=20", "--min-error-km=0.4", "--set=search=true"]
    results, _ = audit(*inputs, *words, *QUICK)
    typed, found = results.itertuples()
    # Believing the reports errs by 2/ε, and the floor attack by less.
    assert typed.eps_per_km == 20 and 1 <= found.eps_per_km <= 3
    assert f"laplace(eps_per_km={found.eps_per_km:g}) just meets" in audit.said


def write_roads(folder, km, edges):
    """Nodes at these places, east and north of (0°, 10° E), and two-way edges with speeds."""
    folder.mkdir()
    nodes = [(name, y / DEGREE_KM, 10 + x / DEGREE_KM) for name, (x, y) in km.items()]
    pd.DataFrame(nodes, columns=["id", "lat", "lon"]).to_csv(folder / "nodes.csv", index=False)
    edges = pd.DataFrame(edges, columns=["u", "v", "speed_kph"]).assign(oneway=False)
    edges.to_csv(folder / "edges.csv", index=False)


def write_drives(path, drives, step_s):
    frames = [
        pd.DataFrame({"lat": y / DEGREE_KM, "lon": 10 + x / DEGREE_KM}).assign(
            vehicle=f"v{n}", time=1_700_000_000 + step_s * np.arange(len(x))
        )
        for n, (x, y) in enumerate(drives)
    ]
    pd.concat(frames).to_csv(path, index=False)


def test_errors_are_on_the_ground_where_junctions_are_5_km_apart(audit, tmp_path):
    km = {f"{i}_{j}": (5 * i, 5 * j) for i in range(5) for j in range(5)}
    edges = [(f"{i}_{j}", f"{i + 1}_{j}", 90) for i in range(4) for j in range(5)]
    edges += [(f"{j}_{i}", f"{j}_{i + 1}", 90) for i in range(4) for j in range(5)]
    write_roads(tmp_path / "roads", km, edges)
    along = np.arange(0, 20, 0.25)
    drives = [(along, 0 * along + 5 * (n % 3)) for n in range(12)]
    write_drives(tmp_path / "gps.csv", drives, 10)
    inputs = ["--roads", tmp_path / "roads", "--traces", tmp_path / "gps.csv"]
    results, tracks = audit(*inputs, "--mechanism=laplace", "--eps=5", *QUICK, "--attack=smoother")
    assert 0.3 < report_error_km(tracks).mean() < 0.5  # Planar Laplace's mean is 2/ε.
    believed, tracked = results["eie_km"]
    assert 0.3 < believed < 0.5 and 0.02 < tracked < 0.2
    assert (results["utility_loss_km"] > 0.1).all()


def test_the_truth_stays_on_a_motorway_beside_side_streets(audit, tmp_path):
    km = {f"n{i}": (0.3 * i + 0.4, 0.12) for i in range(6)} | {"west": (0, 0), "east": (2.2, 0)}
    edges = [(f"n{i}", f"n{i + 1}", 30) for i in range(5)]
    edges += [("west", "east", 100), ("west", "n0", 30), ("east", "n5", 30)]
    write_roads(tmp_path / "roads", km, edges)
    along = np.arange(0, 2.2, 0.04)
    write_drives(tmp_path / "gps.csv", [(along, 0 * along)] * 8, 2)
    inputs = ["--roads", tmp_path / "roads", "--traces", tmp_path / "gps.csv"]
    _, tracks = audit(*inputs, "--mechanism=laplace", "--eps=5", *QUICK)
    assert tracks["true_lat"].abs().max() * DEGREE_KM < 0.001
    step_km = tracks.groupby(["eps_per_km", "trip"])["true_lon"].diff().dropna() * DEGREE_KM
    assert len(step_km) and list(step_km) == pytest.approx([0.4] * len(step_km), abs=0.02)


@pytest.mark.parametrize("send_parked", [False, True])
def test_the_audit_attacks_the_rows_that_protect_sends(send_parked):
    values = {"blocks": 10, "n_vehicles": 6, "commuters": True, "weeks": 1, "n_targets": 5}
    audit = vt.Audit.from_notebook(values | {"interval_s": 60, "send_parked": send_parked})
    results = audit.evaluate(["round(decimals=5)", "none"], "report")
    fixes = pd.concat(
        pd.DataFrame(track).assign(vehicle=name, time=track["time_s"])
        for name, track in audit.scene.targets.tracks.items()
    )[["vehicle", "time", "lat", "lon"]]
    sent = vt.protect(fixes, "round(decimals=5)", interval_s=60, send_parked=send_parked).rows
    shares = results.query("attack == 'report'")["sent_share"]
    assert list(shares) == pytest.approx([len(sent) / len(fixes), 1], rel=0.02)
    assert shares.iloc[0] < (0.9 if send_parked else 0.2)


def test_with_no_mechanism_named_the_use_has_a_slate():
    def names(**values):
        params = AuditParams.checked(values)
        return [(each.name, each.eps_per_km) for each in params.made_mechanisms(params.mechanisms)]

    for use, own in ("live", "drift"), ("traffic", "probe"), ("demand", "departures"):
        slate = names(use=use, mechanisms=None, eps_per_km=None)
        assert slate[0][0] == own and ("laplace", 5) in slate and len(slate) <= 5
    assert ("laplace", 3) in names(use="demand", eps_per_km=3)
    assert names(mechanisms="laplace") == [("laplace", eps) for eps in (5, 7.5, 10)]
    with pytest.raises(vt.InputError, match="'traffic'"):
        names(use="trafic")


@pytest.mark.filterwarnings("ignore::vtlib.AuditWarning")
@pytest.mark.parametrize(
    ("use", "spec"),
    [("demand", "departures(cell_nodes=20)"), ("traffic", "probe(cell_nodes=3, min_vehicles=5)")],
)
def test_the_printed_commands_run_as_they_stand(audit, folder, tmp_path, monkeypatch, use, spec):
    monkeypatch.chdir(tmp_path)
    fixes = pd.read_csv(folder / "odd.csv", parse_dates=["time"])
    fixes.to_csv("our gps.csv", index=False)
    fixes.assign(time=fixes["time"] + pd.Timedelta(days=9)).to_csv("later.csv", index=False)
    words = ["--roads", folder / "roads.graphml", "--traces=our gps.csv", "--use", use]
    words += ["--lat-column=b", "--lon-column=l", "--mechanism", spec, "--interval=30"]
    with monkeypatch.context() as patch:  # A fleet this small is quick, and gets no verdict.
        patch.setattr("vtlib.fleet.audit.judge.MIN_VEHICLES", 2)
        patch.setattr("vtlib.fleet.audit.judge.OVERCONFIDENT", "never")
        results, _ = audit(*words, *QUICK, "--min-error-km=0.01")
    assert results[["speed_error_high", "flow_error", "od_overlap_low"]].notna().all(axis=None)
    assert set(results["attack"]) == {"report", "similar-trips"}

    page = (tmp_path / "out/report.html").read_text("utf-8").partition('id="send"')[2]
    commands = list(map(html.unescape, re.findall(r"<code[^>]*>(.*?)</code>", page)))
    assert commands == json.loads((tmp_path / "out/verdict.json").read_text())["commands"]
    assert "The buyer" in page and len(commands) == 1 + (use == "traffic")
    for command in commands:
        assert command in audit.said
        done = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
        assert done.exit_code == 0, done.output
    seconds = pd.read_csv("protected.csv", parse_dates=["time"])["time"].dt.second
    assert len(seconds) > 10 and set(seconds) <= {0, 30}


def test_the_slow_attack_goes_to_the_leader_and_on_to_the_next_if_it_fails(monkeypatch):
    class Slow(vt.Report):
        """Sees through the smallest shift, as a trained network might."""

        name = "slow"

        def locate(self, reports):
            attacked.append(km := self.mechanism.mechanism.km)
            return audit.scene.targets.xy_km if km == 0.5 else reports.xy_km

    def attacks_of(given, **_):
        return [vt.Report(), Slow()]

    monkeypatch.setattr("vtlib.run.audit_params.attacks_of", attacks_of)
    monkeypatch.setattr("vtlib.run.audit.VehiTrack", Slow)
    attacked, sizes = [], {"blocks": 10, "n_vehicles": 36, "trips_per_vehicle": 5, "n_targets": 12}
    audit = vt.Audit.from_notebook(sizes)
    screened = audit.evaluate("offset(km=[0.9, 0.5, 0.7])")
    assert screened["screened"].all() and not attacked
    assert not vt.recommend(screened, min_error_km=0.2).met

    results = audit.confirm(screened, None)
    assert attacked == [0.5, 0.7]
    assert list(results.groupby("km", sort=False)["screened"].all()) == [True, False, False]
    advice = vt.recommend(results, min_error_km=0.2)
    assert advice.met and "km=0.7" in advice.label
    best_attacks = audit.findings(results, None, advice).settings_table()["Best attack"]
    assert list(best_attacks.str.endswith("(screened)")) == [True, False, False]

    named = audit.evaluate("offset(km=[0.9, 0.5])", ["report", "slow"])
    assert attacked[2:] == [0.9, 0.5] and not named["screened"].any()


@pytest.mark.filterwarnings("ignore::vtlib.AuditWarning")
def test_a_search_adds_the_smallest_cells_that_meet_the_limit():
    sizes = {"blocks": 14, "n_vehicles": 45, "trips_per_vehicle": 6, "n_targets": 20}
    spec = "departures(cell_nodes=[40, 90], slot_s=600)"
    values = {"use": "demand", "mechanisms": spec, "risks": "none", "search": True}

    def found(min_error_km):
        audit = vt.Audit.from_notebook(sizes | values | {"min_error_km": min_error_km})
        return [(each.cell_nodes, each.slot_s) for each in audit.search(spec, "kalman")]

    assert found(0.01) == [(6, 600)]  # The smallest that is tried.
    assert found(5) == []
