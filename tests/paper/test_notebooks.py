"""Every notebook of the study, run on tiny parameters as a user runs them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from vtlib.paper.exhibits import CHARTS
from vtlib.paper.folder import read_measured
from vtlib.paper.redraw import EXHIBITS
from vtlib.run.cli import main
from vtlib.run.runner import study_notebooks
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
    "weeks": 1,
    "operating_k": [8, 12],
    "operating_range_km": [0.25, 0.4],
    "operating_tile_nodes": [4, 8],
}
PAPERS = study_notebooks(list("1234567"))
# What a reader might type after an experiment: a class of their own, and one with no ε, for ours.
EDIT = """
class Mine(vt.Laplace):
    cache_key = 1

dropped = ("laplace", "paper-laplace+transprotect")
mechanisms = [each for each in mechanisms if each.name not in dropped]
mechanisms += [Mine(eps_per_km=5), Mine(eps_per_km=20), vt.LessOften(every=2)]
"""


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
    vtlib("run", folder / "tiny.yaml", "--out", folder / "out")
    return folder / "out"


def test_every_table_and_figure_of_the_paper_is_written(out):
    tables = {f"tables/table_{n}.{kind}" for n in range(1, 6) for kind in ("csv", "md", "tex")}
    figures = {f"figures/figure_{n}.{kind}" for n in range(1, 16) for kind in ("png", "pdf")}
    assert tables | figures | {"results.csv", "scorecard.csv"} <= drawn(out).keys()
    assert {"risks.csv", "figures/risks_commuters.png"} <= drawn(out).keys()
    assert not any("not measured" in path.read_text() for path in out.glob("tables/*.md"))
    manifest = json.loads((out / "manifest.json").read_text())
    assert list(manifest["notebooks"]) == [path.stem for path in study_notebooks()]
    assert pd.read_csv(out / "results.csv")["simulated"].all()


def test_redrawing_without_a_cache_gives_the_same_files(out, tmp_path, monkeypatch):
    shutil.copytree(out / "parts", tmp_path / "out/parts")
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "cache"))
    vtlib("figures", tmp_path / "out")
    before, after = drawn(out), drawn(tmp_path / "out")
    assert [name for name in before if after.get(name) != before[name]] == []
    assert not (tmp_path / "cache").exists()


def test_no_figure_is_empty(out):
    for path in out.glob("notebooks/0*.ipynb"):
        shown = [
            o for cell in json.loads(path.read_bytes())["cells"] for o in cell.get("outputs", [])
        ]
        text = "".join("".join(each.get("data", {}).get("text/markdown", "")) for each in shown)
        assert "nan" not in re.findall("[a-z]+", text), path.name
    for notebook, exhibits in EXHIBITS.items():
        for which in set(exhibits.figures) & set(CHARTS):
            for ax in CHARTS[which](read_measured(out, notebook)).axes:
                dotted = [line for line in ax.lines if line.get_marker() != "None"]
                marks = [xy.sum() for line in dotted for xy in line.get_xydata()]
                marks += [bar.get_height() for bar in ax.patches]
                assert np.isfinite(marks).any(), (which, ax.get_title())


def test_the_operating_point_has_both_bases_and_both_attackers(out):
    claims = pd.read_csv(out / "scorecard.csv").query("source == 'operating point'")
    assert len(claims) == 12 and claims["ours"].notna().all()


@pytest.mark.filterwarnings("ignore::vtlib.errors.AuditWarning")
@pytest.mark.parametrize("path", PAPERS[1:], ids=lambda path: path.stem)
def test_the_findings_follow_a_reader_who_adds_and_drops_mechanisms(
    path, out, tmp_path, monkeypatch
):
    monkeypatch.setattr("vtlib.paper.exhibits.write_figure", lambda *_: [])  # Saving is slow.
    found, namespace = [], {}
    for cell in json.loads(path.read_bytes())["cells"]:
        source, tags = "".join(cell["source"]), cell["metadata"].get("tags", [])
        if cell["cell_type"] == "code":
            exec(source.replace("Markdown(", "found(") + EDIT * ("experiment" in tags), namespace)
        if "parameters" in tags:
            namespace |= TINY | {"out": str(tmp_path), "found": found.append}
    ran = set(namespace["results"]["mechanism"])
    assert "Mine" in ran and not ran & set(namespace["dropped"])
    assert "Mine" in set(pd.read_csv(tmp_path / "results.csv")["mechanism"])
    assert re.search(r"\d%? \[", found[-1]) and not re.search(r"\bnan\b", found[-1])
    if path.stem[:2] in ("02", "03", "06"):  # The others' findings are about TransProtect.
        assert "Mine" in found[-1]


@pytest.mark.parametrize("path", study_notebooks(), ids=lambda path: path.stem)
def test_a_notebook_shows_the_real_defaults(path):
    cells = json.loads(path.read_text())["cells"]
    (cell,) = (cell for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    exec("".join(cell["source"]), namespace := {})
    assert StudyParams.from_notebook(namespace) == StudyParams()


def test_the_manual_has_every_key():
    manual = "".join((ROOT / "docs" / name).read_text() for name in ("commands.md", "study.md"))
    assert [key for key in StudyParams.model_fields if f"`{key}`" not in manual] == []
