"""The findings of a small audit: their figures, their page and their files."""

import dataclasses
import html
import re
import warnings
from importlib import metadata

import numpy as np
import osmnx
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.evaluation.frame import SUBSETS, with_draws
from vtlib.fleet.audit.report import Findings, page
from vtlib.run.params import SceneParams
from vtlib.run.scene import load_scene


def text_of(markup):
    markup = re.sub(r"(?s)<(script|style|head)\b.*?</\1>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def report(findings):
    return text_of(page.whole(dataclasses.replace(findings, trip={})))


def test_it_opens_with_the_verdicts_on_the_recommended_setting(audited, folder):
    said = text_of((folder / "report.html").read_text("utf-8"))
    opening, _, rest = said.partition(
        "Recommendation: laplace at ε = 3 per km, though it still leaks"
    )
    assert "Verdict on laplace at ε = 3 per km" in opening and "667 m on average" in opening
    card = "With this setting 30% (25% to 35%) Its worst-off tenth 45% "
    card += "With no protection 100%"
    assert opening.count("Partly exposed The") == opening.count(card) == 5
    assert opening.count("(control) 2%") == 5
    assert "It still leaks: trip starts (30%)," in rest and "No limit was set on these" in rest
    assert f"vtlib {metadata.version('vtlib')}" in opening and "vehicles were scored" in rest
    assert "proved" not in said.partition("A proof is not an approval")[0]
    assert not re.search(r"[Aa]nonym|\b(nan|NaN|None(?! of)|[Ss]afe)\b", said)
    assert (folder / "report.html").stat().st_size < 2_500_000


def test_the_worst_off_tenth_is_that_of_the_vehicles(audited):
    trial = audited.results.trial(eps_per_km=3, attack="smoother")
    each_km = [trial.errors_km[slots].mean() for _, slots in trial.truth.slots_by_vehicle()]
    row = audited.findings.results.query("eps_per_km == 3 and attack == 'smoother'").iloc[0]
    assert 1 < len(each_km) <= 10 and row["worst_tenth_km"] == pytest.approx(min(each_km))
    assert row["report_error_km"] == pytest.approx(trial.truth.distance_km(trial.reports).mean())


def test_it_comes_back_whole_and_its_tables_hold_no_formula(audited, folder, tmp_path):
    loaded = Findings.load(folder)
    assert loaded.write_report(tmp_path).read_bytes() == (folder / "report.html").read_bytes()
    pd.testing.assert_frame_equal(loaded.risks, audited.risks)
    for name in "results.csv", "risks.csv":
        assert f"'{audited.markup}" in set(pd.read_csv(folder / name)["mechanism"])
    assert "<img" not in loaded._repr_html_() and audited.markup in text_of(loaded._repr_html_())
    assert loaded.risks_chart()._repr_png_() and len(loaded.risks_table()) == len(audited.risks)


def test_without_the_map_nothing_stored_holds_a_position(audited, folder, tmp_path):
    findings = Findings.of(audited.scene, audited.results, min_error_km=0.1, with_map=False)
    findings.save(tmp_path)
    markup = Findings.load(tmp_path).write_report(tmp_path).read_text("utf-8")
    assert set(np.load(tmp_path / "parts" / "audit.npz")) == {"_header", "facts"}
    assert "true" in np.load(folder / "parts" / "audit.npz")
    assert not re.search("<script|image/png", markup) and "script-src &#39;none&#39;" in markup
    assert "no map" in findings.map() and "no map" in findings.trip_map()
    assert "No risk to places or identity was measured" in text_of(markup)


def test_it_says_that_places_were_attacked_without_rejoining_first(audited):
    def said(risks):
        findings = Findings.of(audited.scene, audited.results, min_error_km=0.11, risks=risks)
        return "rejoins the pseudonyms first" in report(findings)

    rejoined = audited.risks.query("risk == 'stop'").assign(risk="rejoined")
    assert said(pd.concat([audited.risks.query("risk != 'rejoined'"), rejoined], ignore_index=True))
    assert not said(audited.risks)


def test_an_overconfident_attacker_is_warned_of_marked_and_not_recommended(audited):
    table = with_draws(audited.results, SUBSETS)
    wrong = (table["eps_per_km"] == 3) & (table["attack"] == "smoother")
    table["attack_fit"] = np.select(
        [wrong, table["attack"] == "smoother"], ["overconfident", "ok"], ""
    )
    tracks = audited.results.tracks()
    findings = Findings.of(audited.scene, table, tracks, min_error_km=0.11, risks=audited.risks)
    assert findings.advice().startswith("No tried setting") and "ε = 3" not in findings.advice()
    for name in "risks", "settings", "service", "attacks", "guarantee":
        shown = getattr(findings, f"{name}_table")()
        marked = shown[shown.map(lambda cell: "†" in cell).any(axis=1)]
        assert set(marked["ε per km"]) == {"3"}, name
    for chart in findings.frontier_chart(), findings.attack_chart(), findings.risks_chart():
        assert any("overconfident" in line.get_label() for line in chart.axes[0].lines)
    assert "overconfident against laplace at ε = 3:" in report(findings)
    assert findings.map().data["settings"][0]["trips"][0]["belief"] is None


def test_a_released_file_is_judged_first_and_its_input_is_named_without_ids(city, tmp_path):
    fixes = vt.simulate_fleet(city, n_vehicles=12, trips_per_vehicle=8, seed=0).to_frame()
    fixes["vehicle"] = "van-" + fixes["vehicle"].astype(str)
    fixes["time"] += pd.Timestamp("2024-05-15", tz="UTC") - fixes["time"].min()
    (tmp_path / "gps").mkdir()
    for name, own in fixes.groupby("vehicle"):
        own = own.assign(lat=own["lat"].mask(np.arange(len(own)) % 5 == 0))
        own.drop(columns="vehicle").to_csv(tmp_path / "gps" / f"{name}.csv", index=False)
    osmnx.save_graphml(city.to_graph(), tmp_path / "roads.graphml")
    params = SceneParams(roads=tmp_path / "roads.graphml", traces=tmp_path / "gps", n_targets=6)
    with warnings.catch_warnings(record=True, action="always", category=vt.AuditWarning) as caught:
        scene = load_scene(params, on_ground=True)
        released = vt.Released(
            fixes[fixes["vehicle"] != scene.targets.vehicle[0]].round({"lat": 3})
        )
        mechanisms = [vt.Laplace(eps_per_km=2), released]
        results = vt.evaluate(scene.history, scene.targets, mechanisms, "report", seed=0)
    noted = [str(each.message) for each in caught if each.category is vt.AuditWarning]
    assert any("van-" in note for note in noted)
    findings = Findings.of(scene, results, min_error_km=0.1, warnings=noted)
    said = report(findings)
    assert "Verdict on released This setting is a file" in said and "van-" not in page.whole(
        findings
    )
    assert "Traces gps (12 files)" in said and "roads.graphml (SHA-256" in said
    assert "15 May 2024" in said and "Vehicle ids come from" in said
    assert said.count("of the rows were dropped") == 1 and "count as silent" in said


def silent(fixes):
    return fixes[:0]


@pytest.mark.parametrize(
    ("mechanisms", "words"),
    [("none", "sends the true position"), ([silent], "nothing is sent during the scored trips")],
)
def test_sending_everything_or_nothing_gives_a_page_with_no_gaps(audited, mechanisms, words):
    scene = dataclasses.replace(audited.scene, targets=audited.scene.targets[:1])
    results = vt.evaluate(scene.history, scene.targets, mechanisms, "report", seed=0)
    findings = Findings.of(scene, results, min_error_km=0.1, risks=audited.risks)
    said = f"{text_of(page.whole(findings))} {findings}"
    assert words in said and "Only 1 vehicle was" in said and not re.search(r"\bnan\b", said)
    assert "The smoother, which is usually the strongest tracker, was not run" in said
