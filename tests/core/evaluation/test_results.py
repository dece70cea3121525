import csv
import json

import numpy as np
import pandas as pd
import pytest

from vtlib.core.evaluation import stored
from vtlib.core.evaluation.latex import escaped
from vtlib.core.evaluation.stored import read_results, write_csv, write_part
from vtlib.errors import InputError
from vtlib.paper.typeset import markdown_text
from vtlib.run.manifest import check_folder, read_manifest, record
from vtlib.run.params import SceneParams


def part(*eps):
    draws = [np.full(3, e, np.float32) for e in eps]
    return pd.DataFrame({"mechanism": "laplace", "eps_per_km": eps, "eie_draws_km": draws})


def test_parts_are_joined_without_repeats_or_draws(tmp_path):
    write_part(tmp_path, "03", part(1.0, 9.0))
    write_part(tmp_path, "04", part(2.0, 3.0))
    write_part(tmp_path, "03", part(1.0, 2.0))
    assert pd.read_csv(tmp_path / "results.csv").to_dict("list") == {
        "mechanism": ["laplace"] * 3,
        "eps_per_km": [1, 2, 3],
        "notebook": [3, 3, 4],
    }
    assert [draws[0] for draws in read_results(tmp_path)["eie_draws_km"]] == [1, 2, 2, 3]


def test_absent_damaged_and_newer_parts_get_a_message(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="holds no results"):
        read_results(tmp_path)
    path = write_part(tmp_path, "03", part(1.0))
    monkeypatch.setattr(stored, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="Upgrade"):
        read_results(tmp_path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"03\.parquet is missing or damaged"):
        read_results(tmp_path)


def test_no_formula_reaches_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "+SUM(A1)", "-2+3*A1", "@A1", "\t=1", " =1"]
    harmless = ["007", "-0.5", "+12.5%", 'a,"b"\nc']
    write_csv(tmp_path / "a.csv", pd.DataFrame({"=name": formulas + harmless, "x": -1.5}))
    with open(tmp_path / "a.csv", newline="") as file:
        names, numbers = zip(*csv.reader(file), strict=True)
    assert list(names) == [f"'{text}" for text in ["=name", *formulas]] + harmless
    assert set(numbers[1:]) == {"-1.5"}


def test_text_has_no_meaning_to_latex_or_markdown():
    assert escaped(r"\input{a_b}%") == r"\textbackslash{}input\{a\_b\}\%"
    assert markdown_text("<b>\n*") == "&#60;b&#62; &#42;"


def test_the_manifest_keeps_what_each_notebook_ran_with(tmp_path):
    first, second = SceneParams(out=tmp_path), SceneParams(out=tmp_path, seed=1)
    record(first, "01", seconds=1)
    record(second, "02", seconds=2)
    manifest = read_manifest(tmp_path)
    assert (manifest["seed"], manifest["seconds"]) == (1, 3)
    assert manifest["notebooks"]["01"]["parameters"]["seed"] == 0
    record(first, "03", seconds=4)
    own = ["parameters" in entry for entry in read_manifest(tmp_path)["notebooks"].values()]
    assert own == [False, True, False]


def test_a_folder_of_something_else_is_refused(tmp_path):
    record(SceneParams(out=tmp_path), "01")
    with pytest.raises(InputError, match="results of a study"):
        check_folder(tmp_path, is_audit=True)
    (tmp_path / "manifest.json").write_text(json.dumps({"name": "a web app"}))
    with pytest.raises(InputError, match="not vtlib's"):
        check_folder(tmp_path, is_audit=False)
    with pytest.raises(InputError, match="is not a folder"):
        check_folder(tmp_path / "manifest.json" / "out", is_audit=False)
