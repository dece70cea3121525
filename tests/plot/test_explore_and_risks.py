import json

import numpy as np
import pandas as pd
import pytest
from made_up_risks import risk_row, risk_rows

import vtlib as vt
from vtlib.plot.explorer import data
from vtlib.plot.maps import streets_km


@pytest.fixture(scope="module")
def results(fleet):
    return vt.evaluate(*fleet, vt.LessOften(every=2), ["report", "smoother"], seed=0)


def test_each_risk_is_drawn_in_its_panel_beside_its_control():
    rows = risk_rows("none", np.nan, 1)[:2] + risk_rows("$mine", 5, 0.4, control=0.1)[:2]
    rows += [risk_row("$mine", 5, "singled_out", n / 10, sightings=n) for n in (2, 3)]
    ax = vt.plot.risks(pd.DataFrame([*rows, risk_row("none", np.nan, "home", np.nan)]), sightings=2)
    drawn = {line.get_label()[:5]: line.get_xydata() for line in ax.lines}
    zeros = ax.get_xticks()[::3][[0, 1, 0, 1, 2]]
    assert drawn["share"][:5, 0] - zeros == pytest.approx([1, 1, 0.4, 0.4, 0.2])
    assert drawn["contr"][:5, 0] - zeros == pytest.approx([0.02, 0.02, 0.1, 0.1, 0.02])
    assert list(drawn["worst"][:, 1]) == [0, 0, 1, 1, 1, 0]
    assert [text.get_text() for text in ax.texts] == ["not tested"]
    with pytest.raises(vt.InputError, match=r"Choose from \[2, 3\]"):
        vt.plot.risks(pd.DataFrame(rows), sightings=4)
    with pytest.raises(vt.InputError, match="several rows"):
        vt.plot.risks(pd.DataFrame(rows + rows))


def test_the_map_shows_silences_and_the_beliefs_of_the_whole_trial(results, tmp_path):
    trial, explorer = results.trial(attack="smoother"), vt.plot.explore(results, [7, 2])
    for index, shown in zip([7, 2], explorer.data["settings"][0]["trips"], strict=True):
        assert [point is not None for point in shown["reported"]] == list(trial.reports[index].sent)
        for slot, dots in enumerate(shown["belief"], trial.truth.offsets[index]):
            probability = trial.beliefs.at(slot)[1]
            assert dots[2] == pytest.approx(1000 * probability.max(), abs=1)
    assert not any(f'"{name}"' in json.dumps(explorer.data) for name in trial.truth.vehicle)
    assert explorer.save(tmp_path / "map.html").read_text("utf-8") == explorer.html()


def test_the_default_trips_span_the_errors_and_bad_choices_are_refused(results):
    shown = vt.plot.explore(results[results["attack"] == "report"]).data
    errors_m = [
        np.linalg.norm(np.subtract(trip["true"], seen["estimated"]), axis=1).mean()
        for trip, seen in zip(shown["trips"], shown["settings"][0]["trips"], strict=True)
    ]
    assert list(np.argsort(errors_m)) == [1, 3, 0, 4, 2]
    for given, words in [((results, 999), "below"), ((pd.DataFrame(results),), "vt.evaluate")]:
        with pytest.raises(vt.InputError, match=words):
            vt.plot.explore(*given)


@pytest.mark.parametrize("seed", range(5))
def test_a_wide_belief_is_merged_and_never_sharpened(seed):
    rng = np.random.default_rng(seed)
    xy_m, probability = rng.normal(300, 900, (2000, 2)), rng.dirichlet(np.full(2000, 50))
    dots = data.dots_of(xy_m, probability, 40)
    assert len(dots) <= 40 and dots[:, 2].sum() == pytest.approx(900, abs=20)
    spread_m = np.sqrt(np.cov(dots[:, :2].T, aweights=dots[:, 2], bias=True).diagonal())
    assert spread_m == pytest.approx([900, 900], rel=0.15)


def test_joined_streets_keep_their_length_and_a_large_network_keeps_the_near_ones(
    city, monkeypatch
):
    streets = streets_km(city)
    steps_m = np.concatenate([np.reshape(line, (-1, 2))[1:] for line in data.lines(streets)])
    length_km = np.linalg.norm(streets[:, 1] - streets[:, 0], axis=1).sum()
    assert np.linalg.norm(steps_m, axis=1).sum() == pytest.approx(1000 * length_km, rel=1e-3)
    monkeypatch.setattr(data, "MOST_PIECES", 10)
    near = data._near(streets, city.xy_km[50:51])
    assert len(near) == 10 and np.linalg.norm(near - city.xy_km[50], axis=2).min() < 1e-4


def test_homes_are_drawn_against_the_days_that_each_part_of_the_record_has():
    rows = [risk_row("mine", 5, "home", 0.8), risk_row("mine", 5, "stop", 0.5)]
    (line,) = vt.plot.homes(pd.DataFrame(rows)).lines
    assert line.get_xydata().tolist() == [[4, 20], [8, 40], [16, 80]]
    with pytest.raises(vt.InputError, match="risk home"):
        vt.plot.homes(pd.DataFrame(rows[1:]))
