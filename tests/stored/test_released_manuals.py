"""A program that follows a released manual still runs, unchanged."""

from pathlib import Path

import osmnx
import pytest

import vtlib as vt

PROGRAMS = sorted(Path(__file__).parent.glob("*/docs/*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_it_runs(program, city, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    osmnx.save_graphml(city.to_graph(), "roads/roads.graphml")
    fixes = vt.simulate_fleet(city, n_vehicles=12, trips_per_vehicle=10, seed=0)
    fixes.to_frame().to_csv("gps.csv", index=False)
    exec(program.read_text("utf-8"), {"__name__": "manual"})
    assert capsys.readouterr().out
