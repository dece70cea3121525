"""Every notebook of the study, run on tiny parameters as a user runs them."""

import json
import re
import shutil
import warnings
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from vtlib.paper.exhibits import exhibits_of, study_notebooks
from vtlib.run import runner
from vtlib.run.cli import main
from vtlib.run.parameters_cell import read_parameters
from vtlib.run.study_params import StudyParams

ROOT = Path(__file__).parents[2]
TINY = {
    "blocks": 10,
    "n_vehicles": 16,
    "trips_per_vehicle": 8,
    "n_targets": 8,
    "vehitrack_steps": 6,
    "predictor_steps": 4,
    "eps_per_km": [5],
    "k": 5,
    "lp_sizes": [4, 8],
    "sweep_k": [3, 5],
    "sweep_alpha": [100, 10_000],
    "sweep_radius_km": 0.6,
    "frontier_laplace_eps": [20],
    "frontier_remapped_eps": [5, 20],
    "frontier_decoy_eps": [10, 40],
    "frontier_range_km": [0.25],
    "frontier_k": [8],
    "frontier_every": [3],
    "frontier_specs": ["drift(eps_per_km=12)+filter"],
    "frontier_seeds": 1,
    "frontier_skip": ["lp+transprotect", "laplace+transprotect"],
    "equal_loss_km": 0.2,
    "risk_mechanisms": ["none", "trim+pseudonym"],
    "release_mechanisms": ["departures(cell_nodes=12)"],
    "weeks": 1,
    "operating_k": [8, 12],
    "operating_range_km": [0.25, 0.4],
    "operating_tile_nodes": [4, 8],
}
NOTEBOOKS = study_notebooks()
PAPERS = list(NOTEBOOKS)[:7]
# What a reader might type after an experiment: a class of their own, one with no ε, and another K.
EDIT = """
class Mine(vt.Laplace):
    cache_key = 1

dropped = ("laplace", "paper-laplace+transprotect")
mechanisms = [each for each in mechanisms if each.name not in dropped]
mechanisms += [Mine(eps_per_km=5), Mine(eps_per_km=20), vt.LessOften(every=2)]
if any(each.name == "lp+transprotect" for each in mechanisms):
    mechanisms += [vt.TransProtect(vt.LP(eps_per_km=5), k=7, steps=predictor_steps, seed=seed)]
"""
LOADED = "import sys; print([name for name in sys.modules if name.startswith('vtlib.')])"


def vtlib(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def drawn(folder):
    files = [*folder.glob("tables/*.*"), *folder.glob("figures/*"), *folder.glob("*.csv")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    execute = runner.execute

    def and_list_the_modules(source, *arguments):
        notebook = nbformat.read(source, 4)
        notebook.cells.append(nbformat.v4.new_code_cell(LOADED))
        nbformat.write(notebook, folder / source.name)
        execute(folder / source.name, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "execute", and_list_the_modules)
        vtlib("run", folder / "tiny.yaml", "--out", folder / "out")
    return folder / "out"


def test_every_table_and_figure_of_the_paper_is_written(out):
    tables = {f"tables/table_{n}.{kind}" for n in range(1, 6) for kind in ("csv", "md", "tex")}
    figures = {f"figures/figure_{n}.{kind}" for n in range(1, 16) for kind in ("png", "pdf")}
    assert tables | figures | {"results.csv", "scorecard.csv"} <= drawn(out).keys()
    assert {"risks.csv", "figures/risks_commuters.png"} <= drawn(out).keys()
    assert {"releases.csv", "figures/releases.png"} <= drawn(out).keys()
    assert set(pd.read_csv(out / "risks.csv")["send_parked"]) == {False, True}
    unmeasured = {
        path.stem for path in out.glob("tables/*.md") if "not measured" in path.read_text()
    }
    assert unmeasured == {"claims", "sizes"}  # Some need a second ε, or long trips.
    manifest = json.loads((out / "manifest.json").read_text())
    assert list(manifest["notebooks"]) == list(NOTEBOOKS)
    assert pd.read_csv(out / "results.csv")["simulated"].all()


def test_redrawing_without_a_cache_gives_the_same_files(out, tmp_path, monkeypatch):
    # Those two take longest, and tests/test_outputs.py redraws them from both cities' results.
    slow = shutil.ignore_patterns("03_*", "04_*")
    shutil.copytree(out / "parts", tmp_path / "out/parts", ignore=slow)
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "cache"))
    vtlib("figures", tmp_path / "out")
    before, after = drawn(out), drawn(tmp_path / "out")
    assert {"figures/figure_15.pdf", "tables/table_4.tex", "scorecard.csv"} <= after.keys()
    assert [name for name in after if after[name] != before[name]] == ["results.csv"]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("name", PAPERS)
def test_the_papers_experiments_load_nothing_of_the_fleet_tools(out, name):
    (printed,) = nbformat.read(out / f"notebooks/{name}.ipynb", 4).cells[-1].outputs
    assert "vtlib.core" in printed.text and "vtlib.fleet" not in printed.text


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_each_exhibit_shows_once_with_no_nan_and_no_stray_warning(out, name):
    tags = {exhibit.tag for exhibit in exhibits_of(name)}
    for cell in nbformat.read(out / f"notebooks/{name}.ipynb", 4).cells:
        shown = [output.get("data", {}) for output in cell.get("outputs", [])]
        text = "".join(data.get("text/markdown", "") for data in shown)
        assert not re.search(r"\bnan\b", text), cell.source
        assert not re.search(r"\.py:\d+: \w*Warning", str(cell.get("outputs"))), cell.outputs
        for tag in tags & set(cell.metadata.get("tags", [])):
            kind = "image/png" if tag.startswith("figure") else "text/markdown"
            assert sum(kind in data for data in shown) == (2 if tag == "figure-risks" else 1), tag


def test_the_operating_point_has_both_bases_and_both_attackers(out):
    claims = pd.read_csv(out / "scorecard.csv").query("source == 'operating point'")
    assert len(claims) == 12 and claims["ours"].notna().all()


@pytest.mark.filterwarnings("ignore::vtlib.errors.AuditWarning")
@pytest.mark.parametrize("name", PAPERS[1:])
def test_the_findings_follow_a_reader_who_edits_the_experiment(name, out, tmp_path, monkeypatch):
    monkeypatch.setattr("vtlib.paper.folder.save", lambda *_: [])  # Saving is slow.
    monkeypatch.setattr("matplotlib.pyplot.style.use", lambda _: None)
    variables, parameters = {}, ""
    for cell in nbformat.read(NOTEBOOKS[name], 4).cells:
        source, tags = cell.source, cell.metadata.get("tags", [])
        if cell.cell_type != "code" or "worked-example" in tags:
            continue
        source = source.replace("Markdown(", "findings = str(")
        exec(source + EDIT if "experiment" in tags else source, variables)
        if "parameters" in tags:
            parameters = source
            variables |= TINY | {"out": str(tmp_path)}
    findings, ran = variables["findings"], set(variables["results"]["mechanism"])
    assert "Mine" in ran and not ran & set(variables["dropped"])
    assert "Mine" in set(pd.read_csv(tmp_path / "results.csv")["mechanism"])
    assert re.search(r"\d%", findings) and not re.search(r"\bnan\b", findings)
    wanted = {"04": ["K=5", "K=7"], "05": ["K = 7 rather than 3"], "07": ["K=5", "K=7"]}
    assert all(words in findings for words in wanted.get(name[:2], ["Mine"])), findings

    # No later cell has taken a parameter's name, or one like it, so the notebook can run again.
    exec(parameters, variables)
    variables |= TINY | {"out": str(tmp_path)}
    assert variables["study"].from_notebook(variables, name).params.k == TINY["k"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_shows_the_real_defaults(name):
    cells = nbformat.read(NOTEBOOKS[name], 4).cells
    (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", []))
    exec(cell.source, variables := {})
    with warnings.catch_warnings(action="error"):
        assert read_parameters(StudyParams, variables) == StudyParams()


def test_the_manual_has_every_key():
    manual = "".join((ROOT / "docs" / name).read_text() for name in ("commands.md", "study.md"))
    assert [key for key in StudyParams.model_fields if f"`{key}`" not in manual] == []
