import math

import made_up_study as made_up
import pandas as pd
import pytest

import vtlib as vt
from vtlib.paper.claims import verdict
from vtlib.paper.measured import Measured, between
from vtlib.paper.scorecard import scorecard


@pytest.fixture(scope="module")
def card():
    return scorecard(made_up.measured("sf"))


def claim(card, text):
    (row,) = card[card.claim == text].itertuples()
    return row


@pytest.mark.parametrize(
    ("ours", "bounds", "expected"),
    [
        ((2, 1, 3), (0, math.inf), "holds"),
        ((1, -1, 3), (0, math.inf), "unclear"),
        ((-2, -3, -1), (0, math.inf), "does not hold"),
        ((0, 0, 0), (0, math.inf), "does not hold"),
        ((5, 1, 9), (4, 6), "unclear"),
        ((8, 7, 9), (4, 6), "does not hold"),
        ((1, math.nan, math.nan), (0, math.inf), "unclear"),
        ((math.nan,) * 3, (0, 1), "not measured"),
        ((2, 1, 3), None, "other city"),
    ],
)
def test_the_rule(ours, bounds, expected):
    assert verdict(between(*ours), bounds) == expected


@pytest.mark.parametrize("city", ["rome", "sf"])
def test_a_city_has_all_its_published_values_and_a_verdict_on_everything(city):
    card = scorecard(made_up.measured(city))
    values = card[card.kind == "value"]
    assert values.groupby("source").size().tolist() == [24, 24, 12, 30, 30]
    assert set(values.city) == {city}
    assert card.ours.notna().all()
    assert set(card.verdict) == {"holds", "does not hold", "unclear"}
    assert card.claim.dropna().is_unique


def test_each_value_stands_beside_its_own_cell(card):
    def value(source, mechanism, query):
        rows = card[(card.source == source) & (card.mechanism == mechanism)]
        (row,) = rows.query(query).itertuples()
        return row

    hmm = value("Table 2", "lp+transprotect", "attack == 'hmm' and eps_per_km == 7.5")
    assert hmm.published == 0.56
    assert (hmm.ours, hmm.ours_aware) == pytest.approx((0.3 * 0.99 * 1.5, 0.3 * 0.99 * 0.5))
    swept = value("Table 4", "paper-laplace+transprotect", "k == 10 and eps_per_km == 5")
    assert (swept.published, swept.ours) == pytest.approx((0.3065, 0.2))
    tabled = value("Table 3", "paper-laplace+transprotect", "eps_per_km == 5")
    assert (tabled.published, tabled.ours) == pytest.approx((0.31, 0.6))


@pytest.mark.parametrize(
    ("text", "ours", "expected"),
    [
        ("Under lp, bayes has the highest error of the four attacks", 20, "holds"),
        ("Under lp, vehitrack errs less than hmm", 100 / 3, "holds"),
        ("Under lp, how much less vehitrack errs than hmm", 100 / 3, "holds"),
        ("Under lp, how much more bayes errs than vehitrack", 200, "does not hold"),
        ("Under lp, the error of hmm falls as ε grows", 1.99, "holds"),  # Only pairing shows it.
        ("Around lp, TransProtect raises the error of the unaware hmm", 50, "holds"),
        ("Around lp, TransProtect raises the error of the aware hmm", -50, "does not hold"),
        ("Around lp, TransProtect keeps the utility loss acceptable", 200, "does not hold"),
        ("With TransProtect, the aware Phase 1 eliminates less of the range", 70, "holds"),
        ("The lead of vehitrack over hmm is greater on long trips", 0, "unclear"),
        ("The error under lp+transprotect rises with K", 400, "holds"),
        ("The loss under lp+transprotect falls as α grows", 0, "unclear"),
        ("Under lp+transprotect, α beyond 10,000 hardly changes the loss", 0, "holds"),
    ],
)
def test_claims_find_the_effects_that_were_put_in(card, text, ours, expected):
    row = claim(card, text)
    assert (row.ours, row.verdict) == (pytest.approx(ours, abs=1e-3), expected)
    assert row.ours_low < ours - 0.1 and ours + 0.1 < row.ours_high


def test_a_small_effect_is_unclear_where_vehicles_vary_and_a_large_one_still_holds():
    card = scorecard(made_up.measured(noise=0.3))
    small = claim(card, "Under lp, the error of hmm falls as ε grows")
    assert (small.ours, small.verdict) == (pytest.approx(1.99, abs=1e-3), "unclear")
    assert claim(card, "Under lp, vehitrack errs less than hmm").verdict == "holds"


def test_the_operating_point_is_judged_apart_from_the_tables(card):
    m, own = made_up.measured(), {"operating_point": True, "setting": "range_km=0.5"}
    base, guarded = "paper-laplace", "paper-laplace+transprotect"
    extra = [
        made_up.row(base, 5, "vehitrack", 0.2, 0.3, **own),
        made_up.row(base, 5, "smoother", 0.1, 0.3, **own),
        made_up.row(guarded, 5, "vehitrack", 0.32, 0.33, k=100, aware=False, **own),
        made_up.row(guarded, 5, "vehitrack", 0.18, 0.33, k=100, **own),
        made_up.row(guarded, 5, "smoother", 0.12, 0.33, k=100, **own),
    ]
    both = scorecard(Measured(m.settings, pd.concat([m.results, pd.DataFrame(extra)])))
    at_point = both.source == "operating point"
    assert both.ours[at_point].tolist() == pytest.approx([60, 60, -10, -10, 20, 110])
    assert both.verdict[at_point].tolist() == ["holds"] * 2 + ["does not hold"] * 2 + ["holds"] * 2
    pd.testing.assert_frame_equal(both[~at_point].reset_index(drop=True), card)


def test_another_city_is_judged_on_claims_but_not_on_figures():
    card = scorecard(made_up.measured(None))
    assert set(card[card.kind != "claim"].verdict) == {"other city"}
    assert set(card[card.kind == "claim"].verdict) == {"holds", "does not hold", "unclear"}
    assert card.simulated.all()


def test_a_reduced_grid_gives_no_verdict_on_what_it_left_out():
    card = scorecard(made_up.measured(eps_per_km=(5,), sweep_k=(10,), sweep_alpha=(100,)))
    assert set(card[card.source.isin(["5.2 (4)", "appendix"])].verdict) == {"not measured"}
    assert claim(card, "Under lp, vehitrack errs less than hmm").verdict == "holds"


def test_the_control_and_other_ranges_never_stand_in_for_the_tables_cells():
    m = made_up.measured()
    extra = [
        made_up.row("lp+transprotect", 5, "hmm", 1e-3, 9, setting="predict=False"),
        made_up.row("paper-laplace", 5, "hmm", 9, 9, setting="range_km=0.5"),
        made_up.row("laplace", 5, "hmm", 9, 9, interval_s=60.0),
    ]
    m = Measured(m.settings, pd.concat([m.results, pd.DataFrame(extra)], ignore_index=True))
    errors = [
        m.error(name, "hmm", 5)[0] for name in ("lp+transprotect", "paper-laplace", "laplace")
    ]
    assert errors == pytest.approx([0.15, 0.3, 0.3])


def test_too_few_vehicles_give_no_verdict():
    m = made_up.measured()
    few = m.results.assign(n_vehicles=3)
    assert set(scorecard(Measured(m.settings, few)).verdict) == {"unclear"}
    for rows, words in (m.results, "**lower** (-33% ["), (few, "-33% (too few vehicles"):
        new, old = (vt.paper.error(rows, mechanism="lp", attack=a) for a in ("vehitrack", "hmm"))
        assert vt.paper.change(new, old).startswith(words)


def test_a_change_whose_interval_holds_zero_is_not_clear():
    words = vt.paper.change(between(1.1, 0.9, 1.3), between(1, 1, 1))
    assert words.startswith("**not clearly different**")
