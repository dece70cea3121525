"""What 82c4a9e handed out still runs, unchanged: the code in its manual, and its notebooks."""

import shutil
from pathlib import Path

import osmnx
import pandas as pd
import pytest

import vtlib as vt
from vtlib.run.kernel import execute

RELEASE = Path(__file__).with_name("82c4a9e")
SCENE = {"blocks": 10, "n_vehicles": 16, "trips_per_vehicle": 8, "n_targets": 8}
SCENE |= {"vehitrack_steps": 6, "predictor_steps": 4, "eps_per_km": [5], "k": 5}
STUDY = SCENE | {
    "lp_sizes": [4, 8],
    "sweep_k": [3, 5],
    "sweep_alpha": [100, 10_000],
    "sweep_radius_km": 0.6,
    "frontier_laplace_eps": [20],
    "frontier_remapped_eps": [5],
    "frontier_decoy_eps": [10, 40],
    "frontier_range_km": [0.25],
    "frontier_k": [8],
    "frontier_every": [3],
    "equal_loss_km": 0.2,
}


@pytest.mark.parametrize("page", sorted(RELEASE.glob("docs/*.py")), ids=lambda page: page.stem)
def test_its_manual_runs(page, city, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    osmnx.save_graphml(city.to_graph(), "roads/roads.graphml")
    fixes = vt.simulate_fleet(city, n_vehicles=12, trips_per_vehicle=10, seed=0)
    fixes.to_frame().to_csv("gps.csv", index=False)
    exec(page.read_text("utf-8"), {"__name__": "manual"})
    assert capsys.readouterr().out


@pytest.fixture
def handed_out(tmp_path, monkeypatch):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_its_study_writes_every_table_and_figure(handed_out):
    out = handed_out / "out"
    for notebook in sorted(handed_out.glob("notebooks/0*.ipynb")):
        execute(notebook, handed_out / "ran" / notebook.name, STUDY | {"out": str(out)})
    assert all((out / f"figures/figure_{n}.png").exists() for n in range(1, 16))
    tables = [(out / f"tables/table_{n}.md").read_text("utf-8") for n in range(1, 6)]
    assert not any("not measured" in table for table in tables)
    assert len(pd.read_csv(out / "scorecard.csv"))


def test_its_audit_writes_a_report(handed_out):
    out = handed_out / "out"
    execute(
        handed_out / "notebooks/audit.ipynb", handed_out / "ran.ipynb", SCENE | {"out": str(out)}
    )
    assert pd.read_csv(out / "results.csv")["attack"].nunique() == 7
    assert (out / "report.html").stat().st_size and (out / "tracks.parquet").exists()
