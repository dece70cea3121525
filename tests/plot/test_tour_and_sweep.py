"""The two notebooks that are no part of the study, run on tiny parameters as a user runs them."""

from pathlib import Path

import papermill

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
TINY = {"blocks": 10, "n_vehicles": 16, "trips_per_vehicle": 8, "n_targets": 8}


def run(name, folder, **parameters):
    """How many figures it shows, and its findings."""
    notebook = papermill.execute_notebook(
        NOTEBOOKS / name, folder / name, TINY | parameters, cwd=folder, progress_bar=False
    )
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    (findings,) = (data["text/markdown"] for data in shown if "text/markdown" in data)
    assert "nan" not in findings
    return sum("image/png" in data for data in shown), findings


def test_the_tour_shows_its_figures_and_computes_its_findings(tmp_path):
    n_figures, findings = run("00_tour.ipynb", tmp_path, eps_per_km=4, defence="less-often")
    assert n_figures == 5
    assert "At ε = 4 per km" in findings and "`less-often` has no verdict" in findings


def test_the_sweep_takes_further_specs_and_writes_its_table(tmp_path):
    grid = {"n_nearest": "3,40", "hole": 0.5, "eps_per_km": "3,20", "seeds": "0,1"}
    more = {"mechanisms": "less-often(every=[2, 12])", "attacks": "smoother"}
    n_figures, findings = run("sweep.ipynb", tmp_path, out=str(tmp_path), **grid, **more)
    assert n_figures == 2
    assert "`ring n_nearest=3 to n_nearest=40`: **" in findings and "`less-often" in findings
    assert r"n\_nearest=3 to n\_nearest=40" in (tmp_path / "sweep/equal_loss.tex").read_text()
    assert (tmp_path / "sweep/frontier.pdf").read_bytes().startswith(b"%PDF")
