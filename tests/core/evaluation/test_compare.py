import numpy as np
import pandas as pd
import pytest
from made_up_results import SCALE, row

import vtlib as vt
from vtlib.core.evaluation.frontier import setting_values

LAPLACE = [row("laplace", eps, 1 / eps, 0.5 / eps) for eps in (2, 4, 10)]


def table(*rows):
    return pd.DataFrame([*LAPLACE, *rows])


def test_the_gain_at_equal_loss_is_paired():
    mine = [row("mine", eps, 2 / eps, 1.5 / eps) for eps in (5, 10)]
    base, found = vt.compare(table(*mine), at_loss_km=0.3).to_dict("records")
    assert (base["eie_km"], base["gain"]) == pytest.approx((0.15, 0))
    assert base["guarantee_eps_per_km"] == pytest.approx(1 / 0.3)
    assert (found["setting"], found["note"]) == ("ε=10 to ε=5", "")
    own = vt.compare(table(*mine))
    assert own["setting"].tolist() == ["ε=10", "ε=5"]
    assert own["eie_low_km"].tolist() == pytest.approx(own["eie_km"] * np.quantile(SCALE, 0.025))
    # Each side varies by 20% between resamples, and their ratio not at all.
    for gains in found, *own.to_dict("records"):
        assert [gains[c] for c in ("gain", "gain_low", "gain_high")] == pytest.approx([0.5] * 3)


def test_the_interval_of_the_gain_is_that_of_the_ratio_draw_by_draw():
    mine = row("mine", 5, 0.3, 0.3) | {"eie_draws_km": 0.3 * SCALE[::-1]}
    (found,) = vt.compare(table(mine)).itertuples()
    expected = np.quantile(2 * SCALE[::-1] / SCALE - 1, [0.025, 0.975])
    assert [found.gain_low, found.gain_high] == pytest.approx(expected)


def test_nothing_is_extrapolated_on_either_side():
    results = table(row("mine", 1, 0.4, 0.3), row("mine", 0.5, 0.8, 0.6))
    short, beyond = vt.compare(results, [0.2, 0.6]).query("mechanism == 'mine'").itertuples()
    assert short.note == "0.200 km is outside its losses tried (0.400 to 0.800 km)"
    assert beyond.note == "0.600 km is outside the baseline's losses tried (0.100 to 0.500 km)"
    assert np.isnan([short.eie_km, short.gain, short.gain_low, beyond.gain, beyond.gain_high]).all()
    assert beyond.eie_km == pytest.approx(0.45)


def test_no_interval_is_extrapolated_from_resamples_beyond_the_losses_tried():
    results = table(row("mine", 10, 0.1, 0.1), row("mine", 3, 0.35, 0.35))
    inside, edge = vt.compare(results, [0.2, 0.34]).query("mechanism == 'mine'").itertuples()
    assert inside.note == "" and np.isfinite([inside.gain_low, inside.eie_high_km]).all()
    assert edge.gain == pytest.approx(1) and "too near the end of its losses" in edge.note
    assert np.isnan([edge.gain_low, edge.gain_high, edge.eie_low_km, edge.eie_high_km]).all()


def test_only_the_settings_that_a_row_rests_on_can_mark_it():
    fits = {10: "ok", 4: "ok", 2: "overconfident"}
    results = table(*(row("mine", eps, 1 / eps, 1 / eps, attack_fit=fits[eps]) for eps in fits))
    found = vt.compare(results, [0.2, 0.25, 0.3]).query("mechanism == 'mine'")
    assert found["attack_fit"].tolist() == ["ok", "ok", "overconfident"]
    turned = vt.compare(results, 0.3, baseline="mine").iloc[1]
    assert turned["attack_fit"] == "overconfident"
    assert turned["note"] == "the baseline's attacker is overconfident"


def test_a_grid_of_two_settings_is_interpolated_along_one():
    grid = [
        row("drift", eps, 1 / eps + rho / 50, rho * (1 / eps + rho / 50), settings={"rho": rho})
        for eps in (3, 8)
        for rho in (0.6, 0.9)
    ]
    found = vt.compare(table(*grid), 0.3).iloc[1:]
    assert found["setting"].tolist() == ["ε=8 to ε=3, rho=0.6", "ε=8 to ε=3, rho=0.9"]
    assert found["gain"].tolist() == pytest.approx([0.2, 0.8])
    across = vt.compare(table(*grid), 0.3, along="rho").iloc[1:]
    assert across["setting"].tolist() == ["ε=3", "ε=8"] and across["gain"].isna().all()
    with pytest.raises(vt.InputError, match=r"drift \(rho=0.6\), drift \(rho=0.9\)"):
        vt.compare(table(*grid), 0.3, baseline="drift")
    turned = vt.compare(table(*grid), 0.3, baseline="drift (rho=0.6)")
    assert turned["gain"][1] == pytest.approx(0.5)


def test_settings_that_change_in_step_are_one_sweep():
    linked = [
        row("mine", e, 1 / e, 1 / e, settings={"sigma": 1 / e, "at": "[1, 2]"}) for e in (2, 5)
    ]
    assert vt.compare(table(*linked), 0.3)["gain"].tolist() == pytest.approx([0, 1])


def test_the_filtering_service_has_its_own_losses():
    results = table(*(row("mine", e, 1 / e, 1 / e, filtered_km=1 / e) for e in (2, 10)))
    assert vt.compare(results, 0.2)["gain"][1] == pytest.approx(1)
    found = vt.compare(results, 0.2, filtered=True).iloc[1]
    assert found[["gain", "gain_low", "gain_high"]].tolist() == pytest.approx([0] * 3, abs=1e-9)


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([1], {}, "not list. Give the table"),
        (table().drop(columns="eie_draws_km"), {}, "need the draws"),
        (table()[:0], {}, "no rows"),
        (table(), {"baseline": "Laplace"}, "Did you mean 'laplace'"),
        (table(), {"at_loss_km": float("nan")}, "positive"),
        (table(), {"along": "rho"}, "Unknown setting"),
        (table().drop(columns="filtered_loss_km"), {"filtered": True}, "filtered=True"),
        (table(row("laplace", 2, 1, 1, n_reports=7)), {}, "different targets"),
    ],
)
def test_bad_input_names_its_mend(results, options, message):
    with pytest.raises(vt.InputError, match=message):
        vt.compare(results, **options)


def test_it_takes_what_evaluate_returns(fleet):
    mechanisms = [vt.Laplace(eps_per_km=eps) for eps in (3, 20)] + [vt.LessOften(every=3)]
    results = vt.evaluate(*fleet, mechanisms, ["report", "kalman"], seed=[0, 1])
    front = vt.strongest(results)
    assert front.trial(1).errors_km.shape == (fleet[1].n_slots,)
    (found,) = vt.compare(results).itertuples()
    laplace = front[front["mechanism"] == "laplace"]
    usual = np.interp(found.loss_km, laplace["utility_loss_km"], laplace["eie_km"])
    assert found.gain_low < found.gain < found.gain_high
    assert found.gain == pytest.approx(found.eie_km / usual - 1)


def test_a_guarantee_with_no_eps_per_km_is_not_passed_off_as_geo_ind():
    along_roads = [row("graph", e, 1 / e, 1 / e, guarantee_eps_per_km=np.nan) for e in (2, 5)]
    found = vt.compare(table(*along_roads), 0.3)
    assert found["guarantee"].tolist() == ["proved", "proved in its own metric"]


def test_settings_are_read_from_their_columns_whatever_their_text(fleet):
    class Tagged(vt.Mechanism):
        def __init__(self, subset):
            self.subset = subset  # The results have a column of this name already.

        def report(self, node, rng):
            return node

    mechanisms = [vt.Laplace(eps_per_km=5), Tagged("a, b=1"), Tagged("a, b=2")]
    results = vt.evaluate(*fleet, mechanisms, "report", seed=0)
    assert list(setting_values(results[1:])) == ["subset"]
    assert vt.compare(results)["setting"].tolist() == ["subset=a, b=1", "subset=a, b=2"]
