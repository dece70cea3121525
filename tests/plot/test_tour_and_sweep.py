"""The two notebooks that are no part of the study, run on tiny parameters as a user runs them."""

import re
from pathlib import Path

import nbformat
import papermill
import pytest

import vtlib as vt

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
TINY = {"blocks": 10, "n_vehicles": 16, "trips_per_vehicle": 8, "n_targets": 8}


# What a reader puts in place of the sweep's mechanism. It is their only edit.
MINE = """
class Nearby(vt.Mechanism):
    def __init__(self, n):
        self.n = n

    def fit(self, history):
        self.near = history.roads.tree.query(history.roads.xy_km, self.n)[1]
        return super().fit(history)

    def report(self, node, rng):
        return rng.choice(self.near[node])

    def report_probability(self, report):
        return (self.near == report).mean(axis=1)

mine = [Nearby(3), Nearby(60)]
"""


def run(path, folder, **parameters):
    """How many figures it shows, and its findings."""
    notebook = papermill.execute_notebook(
        path, folder / "ran.ipynb", TINY | parameters, cwd=folder, progress_bar=False
    )
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    (findings,) = (data["text/markdown"] for data in shown if "text/markdown" in data)
    assert "nan" not in findings
    return sum("image/png" in data for data in shown), findings


def test_the_tour_shows_its_figures_and_computes_its_findings(tmp_path):
    n_figures, findings = run(
        NOTEBOOKS / "00_tour.ipynb", tmp_path, eps_per_km=4, defence="less-often"
    )
    assert n_figures == 5
    assert "at ε = 4 per km" in findings and "`less-often` has no verdict" in findings


def test_the_sweep_takes_ones_own_mechanism_in_one_edit_and_further_specs(tmp_path):
    notebook = nbformat.read(NOTEBOOKS / "sweep.ipynb", 4)
    tagged(notebook, "mechanism").source = MINE
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    given = {"eps_per_km": "3,20", "seeds": "0,1", "attacks": "smoother", "out": str(tmp_path)}
    given["mechanisms"] = "less-often(every=[2, 12])"
    n_figures, findings = run(tmp_path / "mine.ipynb", tmp_path, **given)
    assert n_figures == 2
    assert re.search(r"`Nearby n=3 to n=60`: [-+*]", findings) and "`less-often" in findings
    assert "n=3 to n=60" in (tmp_path / "sweep/equal_loss.tex").read_text()
    assert (tmp_path / "sweep/frontier.pdf").read_bytes().startswith(b"%PDF")


def test_the_sweeps_own_mechanism_states_its_law_truly(fleet):
    variables = {"vt": vt}
    exec(tagged(nbformat.read(NOTEBOOKS / "sweep.ipynb", 4), "mechanism").source, variables)
    results = vt.evaluate(*fleet, variables["mine"][1], "bayes", seed=0)
    assert results["likelihood"].item() == "exact"


@pytest.mark.parametrize("name", ["00_tour", "sweep"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("n_target = 5", "Did you mean 'n_targets'"),
        ("at_los_km = 0.2", "Did you mean 'at_loss_km'"),
        ("eps_per_km = 'five'", "eps_per_km cannot be 'five'"),
    ],
)
def test_the_parameters_are_checked(name, line, message):
    cells = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells
    parameters, check, *_ = (cell.source for cell in cells if cell.cell_type == "code")
    with pytest.raises(vt.InputError, match=message):
        exec(f"{parameters}\n{line}\n{check}", {})


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", []))
    return cell
