"""The report's words, for figures that are made up."""

import numpy as np
import pandas as pd
import pytest
from made_up_risks import risk_row

import vtlib as vt
from vtlib.core.mechanisms.names import KINDS
from vtlib.fleet.audit.report import sentences, verdicts
from vtlib.fleet.audit.report.facts import without_ids
from vtlib.fleet.audit.report.mechanisms import DOES, explained
from vtlib.plot.names import percent, setting_name


def verdict(share, *, risk="home", unprotected=1.0, fit="ok", **columns):
    rows = [
        risk_row("none", np.nan, risk, unprotected),
        risk_row("mine", 5, risk, share, **columns),
    ]
    front = pd.DataFrame({"attack_fit": [fit]}, ["mine at ε = 5"])
    return verdicts.by_setting(front, pd.DataFrame(rows))["mine at ε = 5"][0]


@pytest.mark.parametrize(
    ("given", "level", "words"),
    [
        ({"share": 0.97}, "Exposed", "not clearly less than with no protection"),
        ({"share": 0.5}, "Exposed", "less than with no protection, but more than by chance"),
        ({"share": 0.2}, "Partly exposed", "20% of vehicles to within 200 m"),
        ({"share": 0.2, "fit": "overconfident"}, "Partly exposed", "20%"),
        ({"share": 0.6, "control": 0.6}, "Exposed", "not shown to be the cause"),
        ({"share": 0.3, "control": 0.3}, "No better than guessing", "better attack may"),
        ({"share": 0.3, "control": 0.3, "risk": "rejoined"}, "Partly exposed", "times"),
        ({"share": 0.3, "control": 0.3, "risk": "singled_out"}, "Partly exposed", "times of"),
        ({"share": 0.0, "margin": 0.4}, "Unclear", "too few cases"),
        ({"share": 0.0, "fit": "overconfident"}, "Unclear", "wrong model"),
        ({"share": 0.0, "unprotected": 0.03}, "Unclear", "fails with no protection too"),
        ({"share": np.nan}, "Not tested", "cannot show"),
    ],
)
def test_a_failed_attack_is_never_called_privacy(given, level, words):
    found = verdict(**given)
    assert found.level == level and words in found.text()
    assert ("†" in found.mark) == ("fit" in given) == ("overconfident" in found.line())


def test_singling_out_is_judged_at_three_sightings():
    rows = [risk_row("mine", 5, "singled_out", n / 10, sightings=n) for n in range(1, 7)]
    (found,) = verdicts.by_setting(pd.DataFrame({"attack_fit": []}), pd.DataFrame(rows))[
        "mine at ε = 5"
    ]
    assert "vehicle 3 times" in found.text() and "300 in 30% of tries" in found.text()


def test_what_leaks_is_named_apart_from_what_is_not_known():
    found = [verdict(0.9), verdict(0, risk="stop", margin=0.4), verdict(np.nan, risk="rejoined")]
    said = ["It still leaks: homes (90%).", "Unclear: stops.", "Not tested: rejoining."]
    assert verdicts.leaks(found) == said
    assert "no leak" not in " ".join(verdicts.leaks(found[1:]))
    assert sentences.unlimited(found, {"max_share": 0.1}) == ""
    both = [found[0], verdict(0.3, risk="stop")]
    assert "set on stops, so" in sentences.unlimited(both, {"max_share": {"home": 0.95}})
    assert "better ones may" in verdicts.leaks([verdict(0.02)])[0]


@pytest.mark.parametrize(
    ("error_km", "fit", "level"),
    [
        (0.19, "overconfident", "Closer than the limit"),
        (0.21, "ok", "Unclear"),
        (0.4, "overconfident", "Unclear"),
        (0.4, "ok", "Beyond the limit on average"),
    ],
)
def test_tracking_is_judged_on_the_cautious_end(error_km, fit, level):
    best = pd.Series({"eie_km": error_km, "eie_low_km": 0.9 * error_km, "attack_fit": fit})
    assert verdicts.of_tracking(best, 0.2) == level


def test_a_rare_leak_is_not_rounded_to_none():
    shares = [0, 0.001, 0.005, 0.006, 0.994, 0.999, 1]
    words = ["0%", "under 1%", "under 1%", "1%", "99%", "over 99%", "100%"]
    assert list(map(percent, shares)) == words


@pytest.mark.parametrize(("other_km", "compared"), [(0.1262, False), (0.1204, True)])
def test_no_sentence_compares_a_number_with_itself(other_km, compared):
    row = {"mechanism": "laplace", "eps_per_km": 5, "attack": "hmm", "aware": True}
    row |= {"eie_km": 0.1264, "utility_loss_km": 0.1264, "filtered_loss_km": other_km}
    row |= {"utility_loss_s": 9, "dispatch_delay_s": 4, "sent_share": 1}
    best = pd.Series(row, name=setting_name(row))
    near = pd.DataFrame([row | {"subset": "near_fix", "eie_km": other_km}])
    for said in sentences.near_fix(near, best), " ".join(sentences.service(best)):
        assert ("120 m" in said) == compared and said.count("126 m") <= 1


def test_a_proof_is_given_as_the_odds_that_it_allows():
    row = {"mechanism": "laplace", "eps_per_km": 5, "guarantee_eps_per_km": 5}
    said = sentences.promise(row | {"guarantee": "proved", "shift_eps_per_km": 150})
    assert f"{np.exp(0.5):.2f}" in said and "no protection" in said
    assert sentences.promise(row | {"guarantee": "violated"}) == ""


def sentences_of(given):
    made = dict(enumerate(vt.mechanisms_of(given, 5)))
    front = pd.DataFrame({"mechanism": [m.name for m in made.values()]}, list(map(str, made)))
    return [said for _, said in explained(front, {str(i): m for i, m in made.items()})]


def test_every_mechanism_is_explained_with_its_values():
    assert DOES.keys() == KINDS.keys()
    for name in KINDS:
        wraps = name in ("transprotect", "filter")
        (said,) = sentences_of(f"laplace+{name}" if wraps else name)
        assert "a set amount" not in said and said.count("; then it ") == wraps
    assert sentences_of("trim(ends_km=[0.2, 1.5])+cell(size_km=0.3)+laplace+filter") == [
        "It sends nothing while parked, nor along the first and last 200 m or 1.50 km of a trip; "
        "then it sends the middle of the vehicle's square, on a grid of 300 m; then it moves each "
        "position in a fresh random direction, by 400 m on average; then it smooths those reports "
        "on the vehicle, and sends what suits the service best."
    ]


def test_users_own_code_is_not_taken_for_the_built_in_of_its_name():
    def round(fixes):
        """Keeps {all} of it.

        Nothing more.
        """

    class Leaky(vt.Laplace):
        name = "laplace"

    chain, subclass = sentences_of([vt.mechanisms_of("trim")[0] + round, Leaky(eps_per_km=5)])
    assert chain.endswith("cannot explain (it says: “Keeps {all} of it.”).")
    assert "your own code" in subclass and "400 m" not in subclass


def test_warnings_lose_the_ids_that_they_quote():
    ids = {"5", "van-a", "abboip", "x" * 40}
    said = f"5 of 9, such as '5', 'van-a', '{'x' * 30}...' in a/van-a/new_abboip.txt by 'id': 5.5 m"
    hidden = "5 of 9, such as ?, ?, ? in a/?/?.txt by 'id': 5.5 m"
    assert without_ids(said, ids) == hidden.replace("?", "(an id)")
