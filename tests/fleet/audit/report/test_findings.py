"""The findings of a small audit: their figures, their page and their files."""

import dataclasses
import html
import json
import re
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import vtlib as vt
from vtlib.fleet.audit.findings import Findings
from vtlib.run.cli import main


def text_of(markup):
    markup = re.sub(r"(?s)<(script|style|head)\b.*?</\1>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def report(findings, folder):
    dataclasses.replace(findings, explorer=None).write_pages(folder)
    return text_of((folder / "report.html").read_text("utf-8"))


def test_it_opens_with_the_verdicts_on_the_recommended_setting(folder):
    said = text_of((folder / "report.html").read_text("utf-8"))
    opening, _, rest = said.partition("Recommendation: laplace")
    assert "Result: a setting meets the limits, though it still leaks" in opening
    assert "Verdict on laplace at ε = 3 per km" in opening and "667 m on average" in opening
    card = "With this setting 30% (25% to 35%) Its worst-off tenth 45% With no protection 100%"
    assert opening.count("Partly exposed The") == opening.count(card) == 6
    assert opening.count("(control) 2%") == 6
    assert "It still leaks: trip starts (30%)," in rest and "not tested: rejoining." in rest
    assert "The record is 16 days long" in rest
    assert "After 4 days 8% After 8 days 15% After 16 days 30%" in rest
    assert f"vtlib {metadata.version('vtlib')}" in opening
    assert not re.search(r"[a-z]\.[A-Z]", said)  # A template's tag can swallow a space.
    assert "proved" not in said.partition("A proof is not an approval")[0]
    assert not re.search(r"[Aa]nonym|\b(nan|NaN|None(?! of)|[Ss]afe)\b", said)


def test_a_released_file_that_fails_is_not_offered_as_what_to_send(audited, tmp_path):
    advice = vt.recommend(audited.results, audited.risks)
    findings = audited.audit.findings(audited.results, audited.risks, advice)
    judgement = findings.conclusions.judgement
    assert not judgement.met and "does better against tracking" in report(findings, tmp_path)

    facts = dataclasses.replace(findings.facts, released={judgement.to_send.name: []})
    ending = report(dataclasses.replace(findings, facts=facts), tmp_path).split("What to send")[-1]
    assert "audit again without --released" in ending and "does better" not in ending


@pytest.mark.parametrize(
    ("term", "explained"),
    [("ε", "ε (epsilon) says"), ("control", "control : the same"), ("loss", "loss is how far")],
)
def test_a_term_is_explained_where_it_first_comes(folder, term, explained):
    said = text_of((folder / "report.html").read_text("utf-8"))
    assert said.index(term) == said.index(explained)


def test_the_page_to_pass_on_holds_no_position_and_the_map_is_private(folder):
    markup = (folder / "report.html").read_text("utf-8")
    assert not re.search("<script|image/png", markup) and "script-src &#39;none&#39;" in markup
    assert 'href="map.html"' in markup and len(markup) < 300_000
    assert (folder / "map.html").stat().st_mode & 0o777 == 0o600


def test_every_view_gives_the_answer_of_the_one_judge(audited, tmp_path):
    advice = vt.recommend(audited.results, audited.risks, min_error_km=0.09)
    findings = audited.audit.findings(audited.results, audited.risks, advice)
    said, verdict = report(findings, tmp_path), json.loads((tmp_path / "verdict.json").read_text())
    assert not advice.met and (verdict["met"], verdict["unmet"]) == (False, list(advice.unmet))
    for view in said, repr(findings), text_of(findings._repr_html_()):
        assert "Result: no setting tried meets the limits" in view
        assert all(sentence in view for sentence in advice.unmet)
    levels = {name: risk["verdict"] for name, risk in verdict["settings"][0]["risks"].items()}
    assert [name for name in levels if levels[name] == "partly exposed"] == list(advice.leaks.risk)
    assert verdict["format_version"] == 1 and verdict["warnings"] == []
    assert set(advice.untested) <= set(verdict["untested"])
    (pasted,) = vt.mechanisms_of(verdict["choice"])
    assert (pasted.name, pasted.eps_per_km, advice.label) == ("laplace", 3, verdict["choice"])


def test_the_worst_off_tenth_is_that_of_the_vehicles(audited):
    trial = audited.results.trial(eps_per_km=3, attack="smoother")
    each_km = [trial.errors_km[slots].mean() for _, slots in trial.truth.slots_by_vehicle()]
    row = audited.findings.results.query("eps_per_km == 3 and attack == 'smoother'").iloc[0]
    assert len(each_km) == 12 and row["worst_tenth_km"] == pytest.approx(
        np.sort(each_km)[:2].mean()
    )
    assert row["report_error_km"] == pytest.approx(2 / 3, rel=0.1)  # Planar Laplace's mean is 2/ε.


def test_it_comes_back_whole_and_its_tables_hold_no_formula(audited, folder, tmp_path):
    loaded = Findings.load(folder)
    for path in loaded.write_pages(tmp_path):
        assert path.read_bytes() == (folder / path.name).read_bytes()
    pd.testing.assert_frame_equal(loaded.risks, audited.risks)
    for name in "results.csv", "risks.csv":
        assert f"'{audited.markup}" in set(pd.read_csv(folder / name)["mechanism"])
    assert "<img" not in loaded._repr_html_() and audited.markup in text_of(loaded._repr_html_())
    assert loaded.risks_chart()._repr_png_() and len(loaded.risks_table()) == len(audited.risks)


def test_the_last_releases_folder_is_redrawn_by_todays_judge(tmp_path):
    """It recommended a setting under which all of seven homes were found."""
    shutil.unpack_archive(Path(__file__).parents[3] / "stored/69e0a84/audit.zip", tmp_path)
    out = tmp_path / "audit"
    assert CliRunner().invoke(main, ["figures", str(out)], catch_exceptions=False).exit_code == 0
    verdict, markup = (json.loads((out / "verdict.json").read_text()), out / "report.html")
    assert not verdict["met"] and verdict["limits"]["min_error_km"] == 0.05
    assert verdict["settings"][0]["risks"]["home"]["share"] == 1
    assert "Run the audit again" in verdict["warnings"][-1]
    assert "<script" not in markup.read_text("utf-8") and "by 400 m" in markup.read_text("utf-8")
    assert "round (decimals=4)" in (out / "map.html").read_text("utf-8")


def test_an_overconfident_attacker_is_warned_of_marked_and_not_recommended(audited, tmp_path):
    table = audited.findings.results.copy()
    wrong = (table["eps_per_km"] == 3) & (table["attack"] == "smoother")
    table["attack_fit"] = np.select(
        [wrong, table["attack"] == "smoother"], ["overconfident", "ok"], ""
    )
    findings = dataclasses.replace(audited.findings, results=table)
    assert findings.advice().startswith("No tried setting")
    assert findings.conclusions.judgement.choice.row["eps_per_km"] != 3
    for name in "risks", "settings", "service", "attacks", "guarantee":
        shown = getattr(findings, f"{name}_table")()
        marked = shown[shown.map(lambda cell: "†" in cell).any(axis=1)]
        assert set(marked["ε per km"]) == {"3"}, name
    for chart in findings.frontier_chart(), findings.attack_chart(), findings.risks_chart():
        assert any("overconfident" in line.get_label() for line in chart.axes[0].lines)
    for view in report(findings, tmp_path), repr(findings):
        assert "overconfident against laplace at ε = 3:" in view


def silent(fixes):
    return fixes[:0]


@pytest.mark.parametrize(
    ("mechanisms", "words"),
    [("none", "sends the true position"), ([silent], "nothing is sent during the scored trips")],
)
def test_sending_everything_or_nothing_gives_a_page_with_no_gaps(mechanisms, words, tmp_path):
    sizes = {"blocks": 10, "n_vehicles": 8, "trips_per_vehicle": 5, "n_targets": 1}
    audit = vt.Audit.from_notebook(sizes)
    results = audit.evaluate(mechanisms, "report")
    findings = audit.findings(results, None, vt.recommend(results, min_error_km=0.1))
    said = f"{report(findings, tmp_path)} {findings}"
    assert words in said and "Only 1 vehicle could" in said and not re.search(r"\bnan\b", said)
    assert "Tracking: too few vehicles" in said and not re.search(r"m \(\d+ to", said)
    assert "smoother, which is usually the strongest tracker, was not run" in said
