"""Files of every format version still open, and give the answers that they gave when saved."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import vtlib as vt
from vtlib.core.evaluation.stored import read_results
from vtlib.core.store import FORMAT_VERSION
from vtlib.run.cli import main


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).with_name(f"format_{request.param}.zip"), folder)
    return folder


@pytest.fixture(scope="module")
def roads(folder):
    return vt.read_roads(folder / "roads.graphml")


@pytest.fixture(scope="module")
def answers(folder):
    return json.loads((folder / "answers.json").read_text())


def test_trips_come_back_whole(folder, roads):
    then = pd.read_csv(folder / "targets.csv", dtype={"vehicle": str})
    then["time"] = pd.to_datetime(then["time"], format="ISO8601")
    now = vt.Trips.load(folder / "targets.npz", roads).to_frame()
    pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False)


def test_a_predictor_gives_the_same_losses(folder, roads, answers):
    targets = vt.Trips.load(folder / "targets.npz", roads)
    losses = vt.Predictor.load(folder / "predictor.npz", roads).slot_losses(targets)
    np.testing.assert_allclose(losses, answers["losses"], atol=1e-3)


def test_vehitrack_gives_the_same_estimates(folder, roads, answers):
    mechanism = vt.Laplace(eps_per_km=5).fit(vt.Trips.load(folder / "history.npz", roads))
    attack = vt.VehiTrack.load(folder / "vehitrack.npz", mechanism)
    estimates = attack.estimate(vt.Trips.load(folder / "reports.npz", roads))
    assert np.mean(estimates.node == answers["nodes"]) > 0.98  # Near ties vary by processor.


def test_an_audit_gives_its_results_and_its_report(folder):
    then = pd.read_csv(folder / "audit" / "results.csv")
    numbers = then.select_dtypes("number").dropna(axis=1).columns
    np.testing.assert_allclose(read_results(folder / "audit")[numbers].astype(float), then[numbers])
    result = CliRunner().invoke(main, ["figures", str(folder / "audit")], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "The best attack tried" in (folder / "audit" / "report.html").read_text("utf-8")


@pytest.fixture
def study(tmp_path):
    """The results of notebooks 02, 03 and 08 for Rome, as the release stored them."""
    shutil.unpack_archive(Path(__file__).parent / "69e0a84/study.zip", tmp_path)
    return tmp_path


def test_a_study_gives_its_values_and_its_figures(study):
    then = pd.read_parquet(study / "parts/03_vehitrack.parquet")
    loaded = vt.paper.load(study, "03_vehitrack")
    assert sorted(loaded.results["eie_km"]) == sorted(then["eie_km"])
    for number in 3, 9:
        assert all(ax.has_data() for ax in loaded.figure(number).axes)


def test_risks_that_do_not_say_were_measured_with_reports_while_parked(study):
    result = CliRunner().invoke(main, ["figures", str(study)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert pd.read_csv(study / "risks.csv")["send_parked"].all()
    assert (study / "figures/risks_taxis.png").exists()
