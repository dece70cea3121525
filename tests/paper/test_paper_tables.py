import json
import shutil
import subprocess

import made_up_study as made_up
import pandas as pd
import pytest

import vtlib as vt
from vtlib.errors import InputError
from vtlib.paper.exhibits import write_table
from vtlib.paper.folder import write_measured
from vtlib.paper.redraw import redraw
from vtlib.paper.tables import table

HOSTILE = r"=1+1 <b>São_Paulo</b> 東京 | 100% $x$ \input{none} [a](b)"


def test_a_table_gives_the_change_from_the_base():
    made = table(2, [made_up.measured()])
    rows = made.text.set_index(["Mechanism", "Attacker", "Attack"])["ε = 5/km"]
    assert rows["lp", "aware", "hmm"].startswith("0.300 [")
    assert rows["lp+transprotect", "unaware", "hmm"].startswith("0.450 [")
    assert rows["lp+transprotect", "unaware", "hmm"].endswith("(+50%)")
    assert rows["lp+transprotect", "aware", "hmm"].endswith("(-50%)")
    assert made.values.eie_km.between(made.values.eie_low_km, made.values.eie_high_km).all()


def test_a_citys_name_stays_text(tmp_path):
    write_table(tmp_path, table(3, [made_up.measured(None, label=HOSTILE)]))
    assert set(pd.read_csv(tmp_path / "table_3.csv").city) == {"'" + HOSTILE}
    page = (tmp_path / "table_3.md").read_text()
    assert not any(live in page for live in ("<b>", "$x$", "[a](b)"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_alone_and_inside_a_paper(tmp_path):
    both = [made_up.measured("rome"), made_up.measured(None, label=HOSTILE)]
    for number in range(1, 6):
        write_table(tmp_path, table(number, both))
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
        write_measured(tmp_path / city, "05_k_and_alpha", made_up.measured(city, scale))
    redraw([tmp_path / "sf"])
    assert not (tmp_path / "sf/tables/both_cities").exists()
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
    write_measured(tmp_path, "05_k_and_alpha", made_up.measured())
    grid = tmp_path / "parts/05_k_and_alpha.json"
    grid.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="later vtlib"):
        redraw([tmp_path])
    for damaged in ("{", "[]", json.dumps({"format_version": 1})):
        grid.write_text(damaged)
        with pytest.raises(InputError, match="05_k_and_alpha.json is missing or damaged"):
            redraw([tmp_path])
    assert not (tmp_path / "figures").exists()


def test_a_compact_table_has_the_papers_cells_with_the_published_values():
    rows = table(2, [made_up.measured("sf")]).compact.text.set_index(["Mechanism", "Attack"])
    theirs = vt.paper.published().query("table == 2 and city == 'sf' and eps_per_km == 5")
    theirs = theirs.set_index(["mechanism", "attack"])["value"]
    assert sorted(rows.index) == sorted(theirs.index)
    for name, ours in ("lp", "0.300"), ("lp+transprotect", "0.450 / 0.150"):
        assert rows.loc[(name, "hmm"), "ε = 5/km"] == f"{ours} ({theirs[name, 'hmm']:.2f})"
    assert "(" not in table(4, [made_up.measured(None)]).compact.text.iloc[0, -1]
