import json
import shutil
import subprocess
import warnings

import made_up_study as made_up
import pandas as pd
import pytest

import vtlib as vt
from vtlib.errors import InputError
from vtlib.paper.measured import Measured
from vtlib.paper.redraw import redraw

HOSTILE = r"=1+1 <b>São_Paulo</b> 東京 | 100% $x$ \input{none} [a](b)"


def table(number, out, measured):
    notebook = "04_transprotect" if number <= 3 else "05_k_and_alpha"
    study = made_up.stored(out, notebook, measured)
    compact = study.table(number)
    return study.tables[f"table_{number}"], compact


def test_a_table_gives_the_change_from_the_base(tmp_path):
    made, _ = table(2, tmp_path, made_up.measured())
    rows = made.text["ε = 5/km"]
    assert rows["lp", "aware", "hmm"].startswith("0.300 [")
    assert rows["lp+transprotect", "unaware", "hmm"].startswith("0.450 [")
    assert rows["lp+transprotect", "unaware", "hmm"].endswith("(+50%)")
    assert rows["lp+transprotect", "aware", "hmm"].endswith("(-50%)")
    assert made.values.eie_km.between(made.values.eie_low_km, made.values.eie_high_km).all()


def test_a_table_never_shows_another_k_as_the_papers(tmp_path):
    m = made_up.measured()
    made, _ = table(3, tmp_path, Measured(m.settings, m.results.replace({"k": {10: 25}})))
    assert set(made.text.loc["lp+transprotect"]) == {"not measured"}
    assert made.text.loc["lp", "ε = 5/km"].startswith("0.300 [")


def test_a_defence_can_lose_at_equal_eps_and_win_at_equal_loss(tmp_path):
    rows = [
        made_up.row("laplace", 5, "smoother", 0.2, 0.4),
        made_up.row("laplace", 20, "smoother", 0.05, 0.1),
        made_up.row("laplace+transprotect", 5, "smoother", 0.15, 0.2),
        made_up.row("laplace+transprotect", 5, "smoother", 0.5, 0.2, aware=False),
        made_up.row("laplace+transprotect", 5, "smoother", 0.01, 0.2, setting="predict=False"),
        made_up.row("laplace+transprotect", 5, "given-candidates", 0.01, 0.2),
    ]
    measured = Measured(made_up.grid(), pd.DataFrame(rows))
    text = made_up.stored(tmp_path, "04_transprotect", measured).table("transprotect").text
    assert text["error at equal ε"].item().startswith("-25% [")
    assert text["error at equal loss, laplace"].item().startswith("+50% [")


def test_a_citys_name_stays_text(tmp_path):
    table(4, tmp_path, made_up.measured(None, label=HOSTILE + r" $\frac{$"))
    assert pd.read_csv(tmp_path / "tables/table_4.csv").city[0].startswith("'" + HOSTILE)
    with warnings.catch_warnings(action="ignore"):  # The font has no kanji.
        assert HOSTILE in vt.paper.load(tmp_path, "05_k_and_alpha").figure(11).get_suptitle()
    page = (tmp_path / "tables/table_4.md").read_text()
    assert not any(live in page for live in ("<b>", "$x$", "[a](b)"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_alone_and_inside_a_paper(tmp_path):
    measured = made_up.measured(None, label=HOSTILE)
    for number in range(1, 6):
        table(number, tmp_path, measured)
    tmp_path /= "tables"
    inputs = "".join(rf"\input{{table_{number}}}" for number in range(1, 6))
    paper = (
        rf"\documentclass{{article}}\begin{{document}}{inputs}\typeout{{all in}}\end{{document}}"
    )
    (tmp_path / "paper.tex").write_text(paper)
    for name in ("table_1", "paper"):
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
    assert "all in" in done.stdout


def test_two_folders_keep_their_own_numbers_and_gain_the_two_city_tables(tmp_path):
    for city, scale in (("sf", 1), ("rome", 2)):
        made_up.stored(tmp_path / city, "05_k_and_alpha", made_up.measured(city, scale))
    redraw([tmp_path / "sf", tmp_path / "rome"])
    for city, numbers in (("rome", (11, 12)), ("sf", (13, 14))):
        found = {path.name for path in (tmp_path / city / "figures").iterdir()}
        assert found == {f"figure_{n}.{kind}" for n in numbers for kind in ("png", "pdf")}
        joint = pd.read_csv(tmp_path / city / "tables/both_cities/table_5.csv")
        errors = joint.query("k == 10 and eps_per_km == 5").groupby("city").eie_km.mean()
        assert errors.to_dict() == pytest.approx({"Rome": 0.2, "San Francisco": 0.1})


def test_a_folder_that_cannot_be_redrawn_says_why(tmp_path):
    with pytest.raises(InputError, match="holds no study's results"):
        redraw([tmp_path])
    made_up.stored(tmp_path, "05_k_and_alpha", made_up.measured())
    grid = tmp_path / "parts/05_k_and_alpha.json"
    grid.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="later vtlib"):
        redraw([tmp_path])
    for damaged in ("{", "[]", json.dumps({"format_version": 1})):
        grid.write_text(damaged)
        with pytest.raises(InputError, match="05_k_and_alpha.json is missing or damaged"):
            redraw([tmp_path])
    assert not (tmp_path / "figures").exists()


def test_a_compact_table_has_the_papers_cells_with_the_published_values(tmp_path):
    rows = table(2, tmp_path, made_up.measured("sf"))[1].text
    theirs = vt.paper.published().query("table == 2 and city == 'sf' and eps_per_km == 5")
    theirs = theirs.set_index(["mechanism", "attack"])["value"]
    assert sorted(rows.index) == sorted(theirs.index)
    for name, ours in ("lp", "0.300"), ("lp+transprotect", "0.450 / 0.150"):
        assert rows.loc[(name, "hmm"), "ε = 5/km"] == f"{ours} ({theirs[name, 'hmm']:.2f})"
    assert "(" not in table(4, tmp_path, made_up.measured(None))[1].text.iloc[0, -1]


def test_no_code_from_an_output_folder_is_run(tmp_path, monkeypatch):
    study = made_up.stored(tmp_path, "05_k_and_alpha", made_up.measured())
    cell = {"cell_type": "code", "metadata": {"tags": ["shared", "table-4"]}, "source": "1 / 0"}
    (tmp_path / "notebooks").mkdir()
    for name in "05_k_and_alpha", "audit":
        (tmp_path / f"notebooks/{name}.ipynb").write_text(json.dumps({"cells": [cell]}))
    monkeypatch.chdir(tmp_path)
    assert study.table(4).number == 4


def test_what_cannot_be_drawn_says_why(tmp_path):
    study = made_up.stored(tmp_path, "05_k_and_alpha", made_up.measured())
    with pytest.raises(InputError, match="Unknown figure 'fronteer'. Did you mean 'frontier'"):
        study.figure("fronteer")
    with pytest.raises(InputError, match="Figure 15 is a map"):
        study.figure(15)
    with pytest.raises(InputError, match="no results of 03_vehitrack"):
        vt.paper.load(tmp_path, "03_vehitrack")
