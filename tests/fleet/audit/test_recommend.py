import io
import math

import numpy as np
import pandas as pd
import pytest

from vtlib import InputError, recommend
from vtlib.fleet.audit.search import LEAST_EPS, MOST_EPS, find_edge


def named(mechanism, eps):
    return {
        "mechanism": mechanism,
        "eps_per_km": eps,
        "k": math.nan,
        "alpha": math.nan,
        "setting": "",
    }


def result(mechanism, eps, error_km, loss_km, attack="smoother", fit="ok", aware=True):
    """Both intervals reach 20 m either way."""
    return named(mechanism, eps) | {
        **{"attack": attack, "aware": aware, "attack_fit": fit, "n_vehicles": 40},
        **{"eie_km": error_km, "eie_low_km": error_km - 0.02},
        **{"utility_loss_km": loss_km, "utility_loss_high_km": loss_km + 0.02},
    }


def risk(mechanism, eps, name, share, control=0.01, sightings=math.nan):
    shown = not math.isnan(share)
    return named(mechanism, eps) | {
        **{"risk": name, "sightings": sightings, "share": share, "control": control, "crowd": 100},
        **{"share_low": share - 0.05, "share_high": share + 0.05, "n": 200 * shown},
        **{"control_high": control + 0.05, "n_vehicles": 40 * shown},
        "reason": "" if shown else "No target has a home.",
    }


RESULTS = pd.DataFrame(
    [
        result("laplace", 10, 0.07, 0.2),
        result("laplace", 5, 0.13, 0.35),
        result("laplace", 5, 0.40, 0.35, "report", ""),
        result("laplace", 2.5, 0.22, 0.6),
        result("decoy", 20, 0.26, 0.33),
    ]
)
SETTINGS = [("laplace", 10), ("laplace", 5), ("laplace", 2.5), ("decoy", 20)]
RISKS = pd.DataFrame(
    [
        risk("none", math.nan, "trip_start", 0.9),
        *(risk("laplace", eps, "trip_start", s) for eps, s in [(10, 0.8), (5, 0.4), (2.5, 0.1)]),
        risk("decoy", 20, "trip_start", 0.7),
        *(risk(*setting, "home", math.nan) for setting in SETTINGS),
        *(risk(*setting, "singled_out", 0.1, sightings=3) for setting in SETTINGS),
        *(risk(*setting, "singled_out", 0.9, sightings=6) for setting in SETTINGS),
    ]
)
ONE = RESULTS[RESULTS["eps_per_km"] == 5]


def one_risk(name, share, **figures):
    return pd.DataFrame([risk("laplace", 5, name, share) | figures])


def test_the_least_loss_that_meets_the_limits_is_chosen_and_a_risk_can_overturn_it():
    assert recommend(RESULTS, min_error_km=0.1).label == "decoy at ε = 20"
    chosen = recommend(RESULTS, RISKS, min_error_km=0.1, max_share=0.6)
    assert (chosen.met, chosen.label, chosen.unmet) == (True, "laplace at ε = 5", ())
    assert list(chosen.table["meets"]) == [True, True, False, False]
    assert list(chosen.leaks["risk"]) == ["trip_start", "singled_out"]
    assert "It still leaks: trip starts (40%) and singling out (10%)." in str(chosen)
    assert "The data cannot show the risk home. No target has a home." in chosen.untested


@pytest.mark.parametrize("max_share", [None, {}, {"singled_out": 0.9}])
def test_a_risk_with_no_limit_of_its_own_is_held_to_a_fifth(max_share):
    chosen = recommend(RESULTS, RISKS, min_error_km=0.1, max_share=max_share)
    assert chosen.met and chosen.label == "laplace at ε = 2.5"
    assert chosen.limits["max_share"]["trip_start"] == 0.2


@pytest.mark.parametrize("name", ["trip_start", "trip_end", "stop", "home", "rejoined"])
def test_no_limit_excuses_an_exposed_harm(name):
    chosen = recommend(ONE, one_risk(name, 0.6), max_share=1)
    assert chosen.met == (name == "rejoined") and list(chosen.leaks["risk"]) == [name]


@pytest.mark.parametrize(("risks", "absent"), [(None, "singling out"), (RISKS, "stops, homes")])
def test_what_was_not_tested_is_said_in_the_sentence_that_recommends(risks, absent):
    chosen = recommend(RESULTS, risks, min_error_km=0.1)
    first = str(chosen).split(". ")[0]
    assert chosen.met and chosen.label in first and absent in first.partition("not tested")[2]


def test_a_place_that_is_missed_with_no_protection_too_was_not_tested():
    rows = pd.DataFrame([risk("none", math.nan, "home", 0.3), risk("laplace", 5, "home", 0.0)])
    assert any("cannot show the risk home" in said for said in recommend(ONE, rows).untested)
    assert not recommend(ONE, rows, max_share={"home": 0.2}).met
    assert recommend(ONE, rows.replace({"share": {0.3: 0.9}}), max_share={"home": 0.2}).met


def test_a_setting_cannot_win_by_skipping_the_risks():
    chosen = recommend(RESULTS, RISKS[RISKS["mechanism"] != "decoy"], min_error_km=0.1)
    assert chosen.label == "laplace at ε = 2.5"


def test_too_few_vehicles_give_no_verdict_and_no_recommendation():
    few = recommend(ONE.assign(n_vehicles=9), min_error_km=0.01)
    assert not few.met and "9 vehicles" in few.unmet[0]
    assert recommend(ONE.assign(n_vehicles=10), min_error_km=0.01).met
    homes = recommend(ONE, one_risk("home", 0.9, n_vehicles=3))
    assert not homes.met and homes.leaks.empty and "Too few vehicles: homes." in str(homes)


@pytest.mark.parametrize(
    ("results", "risks", "limits", "step"),
    [
        (ONE, None, {"min_error_km": 0.2}, "Try more noise"),
        (ONE, None, {"max_loss_km": 0.2}, "Try less noise"),
        (ONE, None, {"min_error_km": 0.2, "max_loss_km": 0.2}, "Try another mechanism"),
        (ONE.assign(control_error_km=1), None, {"min_error_km": 2}, "No noise can meet"),
        (ONE.assign(n_vehicles=2), None, {"min_error_km": 0.2}, "more vehicles"),
        (ONE, one_risk("home", math.nan), {"max_share": {"home": 0.1}}, "can show the risk"),
        (ONE, one_risk("home", 0.4, control=0.3), {}, "No noise can meet"),
        (ONE, one_risk("home", 0.0), {"max_share": 0.02}, "more vehicles"),
        (ONE, one_risk("home", 0.4), {}, "withholds more"),
    ],
)
def test_more_noise_is_advised_only_where_it_can_help(results, risks, limits, step):
    said = str(recommend(results, risks, **limits))
    assert step in said and ("more noise" in said) == (step == "Try more noise")


def test_a_limit_that_a_blind_guess_breaks_is_not_met_by_attacks_that_do_worse():
    assert not recommend(ONE.assign(control_error_km=0.05), min_error_km=0.1).met


def test_a_weaker_attack_that_fits_does_not_excuse_the_strongest():
    rows = [result("mine", 5, 0.5, 0.1, fit="overconfident")]
    results = pd.DataFrame([*rows, result("mine", 5, 0.6, 0.1, "smoother-live")])
    assert not recommend(results, min_error_km=0.1).met


@pytest.mark.parametrize(
    "limits", [{"min_error_km": 0.12}, {"max_loss_km": 0.36}, {"max_share": {"trip_start": 0.42}}]
)
def test_a_mean_that_meets_a_limit_is_not_enough(limits):
    chosen = recommend(ONE, RISKS, **{"max_share": 0.5} | limits)
    assert not chosen.met and len(chosen.unmet) == 1
    assert str(chosen).startswith("No tried setting") and chosen.label == "laplace at ε = 5"


def test_the_nearest_misses_by_least():
    assert recommend(RESULTS, min_error_km=0.3, max_loss_km=0.3).label == "decoy at ε = 20"


@pytest.mark.parametrize("others", [[], [result("mine", math.nan, 0.45, 0.1, "kalman", "")]])
def test_an_overconfident_attacker_earns_no_recommendation(others):
    wrong = pd.DataFrame([result("mine", math.nan, 0.5, 0.1, fit="overconfident"), *others])
    assert recommend(pd.concat([RESULTS, wrong]), min_error_km=0.1).label == "decoy at ε = 20"
    assert recommend(pd.concat([RESULTS, wrong]), min_error_km=0.4).label == "decoy at ε = 20"
    alone = recommend(wrong, min_error_km=0.1)
    assert (alone.met, alone.choice, alone.label) == (False, None, "")
    assert "overconfident" in str(alone)


def test_a_weak_unaware_attacker_does_not_spoil_a_setting():
    unaware = pd.DataFrame([result("decoy", 20, 0.6, 0.33, fit="overconfident", aware=False)])
    assert recommend(pd.concat([RESULTS, unaware]), min_error_km=0.1).label == "decoy at ε = 20"


def test_a_limit_on_what_was_not_measured_is_not_met():
    assert not recommend(RESULTS, RISKS, max_share={"home": 1}).met
    assert not recommend(RESULTS, RISKS[:1], max_share=1).met


def test_a_leak_by_timing_alone_is_named_though_its_control_is_as_high():
    timed = pd.DataFrame([risk("decoy", 20, "rejoined", 0.8, control=0.8)])
    assert list(recommend(RESULTS[-1:], timed).leaks["risk"]) == ["rejoined"]


def test_a_leak_is_listed_if_most_are_found_though_guessing_does_as_well():
    assert len(recommend(ONE, one_risk("home", 0.6, control=0.6)).leaks) == 1


def test_tables_read_back_from_csv_give_the_same():
    results, risks = (pd.read_csv(io.StringIO(f.to_csv(index=False))) for f in (RESULTS, RISKS))
    limits = {"min_error_km": 0.1, "max_share": 0.6}
    assert str(recommend(results, risks, **limits)) == str(recommend(RESULTS, RISKS, **limits))
    assert recommend(RESULTS, risks, **limits).met


def test_no_sentence_compares_a_number_with_itself():
    (sentence,) = recommend(RESULTS[:1], min_error_km=0.0502).unmet
    assert "50.0 m, under the 50.2 m" in sentence


def test_it_agrees_with_trying_every_setting():
    rng = np.random.default_rng(0)
    for _ in range(15):
        error, loss, share = rng.uniform(0.05, 0.9, (3, 6))
        least, most, highest = rng.uniform(0.1, 0.9, 3)
        chosen = recommend(
            pd.DataFrame([result("m", i + 1, error[i], loss[i]) for i in range(6)]),
            pd.DataFrame([risk("m", i + 1, "stop", share[i]) for i in range(6)]),
            min_error_km=least,
            max_loss_km=most,
            max_share=highest,
        )
        fit = (error - 0.02 >= least) & (loss + 0.02 <= most) & (share + 0.05 <= highest)
        fit &= share < 0.5
        assert chosen.met == fit.any()
        assert not fit.any() or chosen.choice["loss_km"] == loss[fit].min()


@pytest.mark.parametrize(
    ("arguments", "limits", "words"),
    [
        ((RESULTS,), {}, "no limit"),
        ((RESULTS,), {"max_share": 0.1}, "needs the risks"),
        ((RESULTS, RISKS), {"max_share": 10}, "from 0 to 1"),
        ((RESULTS, RISKS), {"max_share": {"homes": 0.1}}, "Did you mean 'home'"),
        ((RESULTS,), {"min_error_km": math.nan}, "finite"),
        ((RISKS, RESULTS), {"min_error_km": 0.1}, "vt.evaluate"),
        ((RESULTS[:0],), {"min_error_km": 0.1}, "one or more rows"),
    ],
)
def test_bad_input_is_named(arguments, limits, words):
    with pytest.raises(InputError, match=words):
        recommend(*arguments, **limits)


@pytest.mark.parametrize("edge", [0.1, 0.7, 3.3, 5, 41, 1000])
def test_the_search_brackets_an_edge_closely_or_stops_at_the_end_of_its_range(edge):
    asked = []
    find_edge(lambda eps: asked.append(eps) or eps <= edge)
    below = max((eps for eps in asked if eps <= edge), default=None)
    if edge < LEAST_EPS:
        assert min(asked) == LEAST_EPS
    else:
        assert below == MOST_EPS or edge / below < 1.1
    assert len(asked) <= 9


@pytest.mark.parametrize(
    ("followed", "max_share", "met"),
    [
        (0.05, None, True),
        (0.05, {"home": 0.1}, True),
        (0.05, 0.2, False),
        (0.05, {"singled_out": 0.5}, False),
        (0.3, None, False),
        (0.9, {"followed": 1}, True),
        (None, None, False),
    ],
)
def test_followed_takes_the_default_limit_from_its_steps_if_it_is_tested(followed, max_share, met):
    shares = {"home": 0.02, "singled_out": 0.9, "rejoined": 0.9, "followed": followed}
    rows = [risk("decoy", 20, name, share) for name, share in shares.items() if share]
    assert recommend(RESULTS[-1:], pd.DataFrame(rows), max_share=max_share).met == met
