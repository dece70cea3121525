"""The report's words, for figures that are made up."""

import numpy as np
import pandas as pd
import pytest
from made_up_results import row
from made_up_risks import risk_row

import vtlib as vt
from vtlib.core.names import MECHANISMS
from vtlib.fleet.audit import wording
from vtlib.fleet.audit.report import sentences
from vtlib.fleet.audit.report.mechanisms import DOES, describe
from vtlib.fleet.risks.cases import NO_CHANGE
from vtlib.plot.names import percent


def judged(risks=None, error_km=0.4, fit="ok"):
    """The verdicts on a setting that has these rows of risks."""
    results = pd.DataFrame([row("mine", 5, 0.3, error_km, attack_fit=fit)])
    results["eie_low_km"] = 0.9 * error_km
    risks = risks and pd.DataFrame(risks)
    return vt.recommend(results, risks, min_error_km=0.2).judgement


def setting(*arguments, **options):
    return judged(*arguments, **options).settings[0]


def verdict(share, *, risk="home", unprotected=1.0, fit="ok", **columns):
    rows = [
        risk_row("none", np.nan, risk, unprotected),
        risk_row("mine", 5, risk, share, **columns),
    ]
    return next(each for each in setting(rows, fit=fit).risks if each.risk == risk)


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
        ({"share": 1.0, "n_vehicles": 3}, "Too few vehicles", "do not read the lack of one as"),
        ({"share": np.nan, "reason": NO_CHANGE}, "Does not apply", "pseudonym"),
        ({"share": np.nan}, "Not tested", "cannot show"),
    ],
)
def test_a_failed_attack_is_never_called_privacy(given, level, words):
    found = verdict(**given)
    assert found.level == level.lower() and words in wording.finding(found)


def test_singling_out_is_judged_at_three_sightings():
    rows = [risk_row("mine", 5, "singled_out", n / 10, sightings=n) for n in range(1, 7)]
    (said,) = (wording.finding(each) for each in setting(rows).risks if each.is_measured)
    assert "vehicle 3 times" in said and "300 in 30% of tries" in said


def test_what_leaks_is_named_apart_from_what_is_not_known():
    rows = [risk_row("mine", 5, "home", 0.9), risk_row("mine", 5, "stop", 0, margin=0.4)]
    assert wording.leaks(setting(rows)) == ["It still leaks: homes (90%).", "Unclear: stops."]
    assert wording.leaks(setting(rows[1:])) == ["Unclear: stops."]
    assert "better ones may" in wording.leaks(setting([risk_row("mine", 5, "home", 0.02)]))[0]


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
    assert setting(error_km=error_km, fit=fit).tracking == level.lower()


def test_a_rare_leak_is_not_rounded_to_none():
    shares = [0, 0.001, 0.005, 0.006, 0.994, 0.999, 1]
    words = ["0%", "under 1%", "under 1%", "1%", "99%", "over 99%", "100%"]
    assert list(map(percent, shares)) == words


@pytest.mark.parametrize(("other_km", "compared"), [(0.1262, False), (0.1204, True)])
def test_no_sentence_compares_a_number_with_itself(other_km, compared):
    best = {"mechanism": "laplace", "eps_per_km": 5, "attack": "hmm", "aware": True}
    best |= {"eie_km": 0.1264, "utility_loss_km": 0.1264, "filtered_loss_km": other_km}
    best |= {"utility_loss_s": 9, "dispatch_delay_s": 4, "sent_share": 1}
    near = pd.DataFrame([best | {"subset": "near_fix", "eie_km": other_km}])
    for said in sentences.near_fix(near, best), " ".join(sentences.service(best)):
        assert ("120 m" in said) == compared and said.count("126 m") <= 1


def test_a_proof_is_given_as_the_odds_that_it_allows():
    row = {"mechanism": "laplace", "eps_per_km": 5, "guarantee_eps_per_km": 5}
    said = sentences.promise(row | {"guarantee": "proved", "shift_eps_per_km": 150})
    assert f"{np.exp(0.5):.2f}" in said and "no protection" in said
    assert sentences.promise(row | {"guarantee": "violated"}) == ""


def sentences_of(given):
    return [describe(mechanism) for mechanism in vt.mechanisms_of(given, 5)]


def test_every_mechanism_is_explained_with_its_values():
    assert DOES.keys() == MECHANISMS.keys()
    for name in MECHANISMS:
        wraps = name in ("transprotect", "filter")
        (said,) = sentences_of(f"laplace+{name}" if wraps else name)
        assert "a set amount" not in said and said.count("; then it ") == wraps
    assert sentences_of("trim(ends_km=1.5)+cell(size_km=0.3)+laplace+filter") == [
        "It sends nothing while parked, nor within 1.50 km of where a trip starts or ends; "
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
