import itertools

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from made_up_results import row
from made_up_risks import risk_rows
from matplotlib.figure import Figure

import vtlib as vt
from vtlib.plot.labels import Labels

ODD = r"_$\frac{$ mine"  # Broken mathtext, and a name that legends hide by default.
CURVE = pd.DataFrame({"step": [0, 9], "train_loss": [np.nan, 1], "validation_loss": [3, 2]})


@pytest.fixture(scope="module")
def trial(fleet):
    return vt.evaluate(*fleet, vt.LessOften(every=2), "smoother", seed=0).trial()


@pytest.fixture
def results():
    rows = [row("laplace", eps, 1 / eps, 0.5 / eps) for eps in (2, 4, 10)]
    for x in (1, 2, 3):
        fit = "overconfident" if x == 3 else "ok"
        rows.append(row(ODD, np.nan, x / 10, x / 9, setting=f"r=${x}^^$", attack_fit=fit))
        rows.append(rows[-1] | {"attack": ODD, "eie_km": x / 8, "attack_fit": ""})
    return pd.DataFrame(rows)


def keys(ax):
    return [text.get_text().replace("\\$", "$") for text in ax.get_legend().get_texts()]


def joined(ax):
    return [line.get_xydata().tolist() for line in ax.lines if line.get_ls() != "None"]


def ringed(ax):
    rings = [line for line in ax.lines if line.get_label().startswith("overconfident")]
    return [y for ring in rings for y in ring.get_ydata()]


def test_each_shows_itself_or_takes_axes_and_leaves_matplotlib_alone(city, trial, results):
    before = dict(mpl.rcParams.copy()), plt.get_fignums()
    given = {"roads": city, "trip": trial, "belief": trial, "loss_curve": CURVE}
    given["risks"] = given["homes"] = pd.DataFrame(risk_rows("laplace", 5, 0.5))
    given["streets"] = {"streets": np.ones((1, 2, 2)), "window": (0, 2, 0, 2), "credit": None}
    drawn = sorted(set(vt.plot.__all__) - {"explore", "STYLE", "palette", "diagram"})
    calls = [(name, given.get(name, results)) for name in drawn] + [("errors", trial)]
    for name, argument in calls:
        draw, ax = getattr(vt.plot, name), Figure().subplots()
        assert draw(argument)._repr_png_().startswith(b"\x89PNG")
        assert draw(argument, ax=ax) is ax and ax.has_data()
        with pytest.raises(vt.InputError, match="subplots"):
            draw(argument, ax=ax.figure)
        with pytest.raises(vt.InputError, match=r"not str\. Give"):
            draw("results.csv")
    assert (dict(mpl.rcParams.copy()), plt.get_fignums()) == before


def test_users_names_are_shown_and_keep_their_colours(results):
    both, alone = vt.plot.frontier(results), vt.plot.frontier(results[3:])
    assert keys(both)[0].startswith(f"{ODD} (proved") and ODD in keys(vt.plot.errors(results))
    own, laplace, _ = (key.get_color() for key in both.get_legend().legend_handles)
    assert alone.get_legend().legend_handles[0].get_color() == own != laplace


def test_overconfident_settings_are_ringed_and_off_the_line(results):
    ax = vt.plot.frontier(results)
    assert ringed(ax) == ringed(vt.plot.errors(results)) == [3 / 9]
    assert joined(ax)[0] == [[0.1, 1 / 9], [0.2, 2 / 9]]


def test_a_curve_never_doubles_back_and_a_grid_has_one_for_each_held_value():
    points = [(8, 0.1, 0.1), (6, 0.3, 0.2), (4, 0.29, 0.22), (2, 0.5, 0.4)]
    grid = [row("a", e, x + r / 100, y, setting=f"r={r}") for r in (0, 1) for e, x, y in points]
    ax = vt.plot.frontier(pd.DataFrame(grid))
    assert keys(ax) == ["a, r=0 (proved)", "a, r=1 (proved)"]
    assert joined(ax)[0] == [[0.1, 0.1], [0.29, 0.22], [0.5, 0.4]]


def test_both_services_fit_on_shared_axes(results):
    left, right = Figure().subplots(1, 2, sharex=True, sharey=True)
    vt.plot.frontier(results[:3], filtered=True, ax=left)
    vt.plot.frontier(results[:3], ax=right)
    assert np.array(joined(left))[0, :, 0] == pytest.approx(np.array(joined(right))[0, :, 0] / 2)
    assert left.get_xlim()[0] == left.get_ylim()[0] == 0 and left.get_xlim()[1] > 0.55


@pytest.mark.parametrize("size", [(9, 5), (5.5, 2.5)])
def test_labels_never_collide_at_any_size(size):
    places = np.random.default_rng(0).uniform(0.1, 0.5, (30, 2))
    ax = vt.plot.frontier(pd.DataFrame(row(f"m{i % 3}", i + 1, *xy) for i, xy in enumerate(places)))
    ax.figure.set_size_inches(size)
    ax.figure.draw_without_rendering()
    (labels,) = ax.findobj(Labels)
    boxes = [text.get_window_extent() for text in labels.shown]
    assert len(boxes) >= 4
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert not any(box.count_contains(ax.transData.transform(places)) for box in boxes)


def test_errors_go_along_the_setting_and_tell_attacks_of_one_name_apart():
    rows = [row("a", e, 1, n / e, attack_order=n) for e in (10, 2.5) for n in (1, 2)]
    ax = vt.plot.errors(pd.DataFrame(rows))
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["2.5", "10"]
    assert keys(ax) == ["smoother, order=1", "smoother, order=2"]
    assert [line.get_ydata().tolist() for line in ax.lines] == [[0.4, 0.1], [0.8, 0.2]]


def test_a_trip_shows_only_the_reports_that_were_sent(trial):
    true, _, reported, estimated = (line.get_xydata() for line in vt.plot.trip(trial, 3).lines)
    assert np.array_equal(true, trial.truth[3].xy_km) and np.array_equal(reported, true[::2])
    assert np.array_equal(estimated, trial.estimates[3].xy_km)
    with pytest.raises(vt.InputError, match="below 30"):
        vt.plot.trip(trial, 30)
    with pytest.raises(vt.InputError, match="other trips"):
        vt.plot.trip(trial.truth, reports=trial.reports[1:])


def test_a_belief_is_that_of_its_slot(city, trial):
    slot = trial.truth.offsets[3] + 1
    node, probability = trial.beliefs.at(slot)
    weights = np.bincount(node, 7 * probability, city.n_nodes)
    for ax in (
        vt.plot.belief(trial, 3, 1),
        vt.plot.belief(trial.beliefs, step=slot, roads=city),
        vt.plot.belief(weights, roads=city),
    ):
        dots = ax.collections[-1]
        assert np.array_equal(dots.get_offsets()[-1], city.xy_km[node[probability.argmax()]])
        assert dots.get_array()[-1] == pytest.approx(probability.max(), rel=1e-4)
    for wrong in weights[1:], weights * np.nan, weights * 0:
        with pytest.raises(vt.InputError, match="finite weight"):
            vt.plot.belief(wrong, roads=city)
    with pytest.raises(vt.InputError, match="roads="):
        vt.plot.belief(weights)


def test_a_palette_keeps_the_usual_colours_and_repeats_none():
    colours = vt.plot.palette(["laplace", "bayes", "lp (tile_nodes=8)", "lp", "laplace"])
    assert len(set(colours.values())) == 4
    assert colours["lp (tile_nodes=8)"] == vt.plot.palette(["lp"])["lp"]


def test_a_diagram_joins_its_boxes():
    boxes = {"a": (0, 0, "data", "A"), "b": (1, 0, "learned", "B"), "c": (1, 1, "data", "C")}
    ax = Figure().subplots()
    assert vt.plot.diagram(boxes, ["a b c"], ax=ax) is ax
    assert [text.get_text() for text in ax.texts] == ["A", "B", "C", "", ""]  # Then two arrows.
    with pytest.raises(vt.InputError, match="Unknown box 'd'"):
        vt.plot.diagram(boxes, ["a d"])
