import numpy as np
import pandas as pd
import pytest

from vtlib.core.evaluation.frontier import Estimate, at_loss, strongest

SCALE = np.random.default_rng(0).uniform(0.8, 1.2, 200)


def row(eps, attack, error, subset="all"):
    return {
        **{"mechanism": "laplace", "eps_per_km": eps, "k": np.nan, "alpha": np.nan, "setting": ""},
        **{"interval_s": 20, "region": "whole", "subset": subset, "attack": attack},
        **{"eie_km": error, "utility_loss_km": 1 / eps},
        **{"eie_draws_km": error * SCALE, "loss_draws_km": SCALE / eps},
    }


@pytest.fixture
def front():
    rows = [row(2, "bayes", 0.9), row(2, "hmm", 0.25), row(5, "bayes", 0.1), row(5, "hmm", 0.2)]
    rows += [row(5, "given-candidates", 0.01), row(2, "hmm", 0.02, "long")]
    return strongest(pd.DataFrame(rows))


def test_privacy_is_the_least_error_of_attacks_that_see_only_reports(front):
    assert front[["eps_per_km", "attack"]].values.tolist() == [[5, "bayes"], [2, "hmm"]]


def test_interpolation_pairs_each_draw_with_its_own_losses(front):
    # In every draw the error is half the loss, so at a fixed loss nothing is uncertain.
    assert at_loss(front, 0.3).interval == pytest.approx((0.15, 0.15))
    paired = at_loss(front, Estimate(0.3, 0.3 * SCALE))
    assert paired.value == pytest.approx(0.15)
    assert paired.draws == pytest.approx(0.15 * SCALE)
    assert paired.relative_to(Estimate(0.1, 0.1 * SCALE)).interval == pytest.approx((0.5, 0.5))


def test_nothing_is_claimed_beyond_the_losses_tried(front):
    beyond = at_loss(front, 0.6)
    assert np.isnan([beyond.value, *beyond.interval]).all()


@pytest.mark.parametrize(
    ("aware_fits", "unaware_fit", "verdict"),
    [
        (["overconfident"], "ok", "overconfident"),
        (["overconfident", "ok"], "ok", "overconfident"),
        (["ok", "overconfident"], "overconfident", "ok"),
        ([], "overconfident", "overconfident"),
        ([], "", ""),
    ],
)
def test_the_best_aware_attacker_with_beliefs_judges_a_setting(aware_fits, unaware_fit, verdict):
    rows = [row(5, "kalman", 0.1) | {"attack_fit": np.nan, "aware": True}]
    for attack, error, fit in zip(
        ["smoother", "smoother-live"], [0.2, 0.25], aware_fits, strict=False
    ):
        rows.insert(0, row(5, attack, error) | {"attack_fit": fit, "aware": True})
    rows += [row(5, "smoother", 0.3) | {"attack_fit": unaware_fit, "aware": False}]
    rows += [row(5, "given-candidates", 0.01) | {"attack_fit": "ok", "aware": True}]
    front = strongest(pd.DataFrame(rows, index=[0] * len(rows)))
    assert front[["attack", "attack_fit"]].values.tolist() == [["kalman", verdict]]
    assert strongest(front).equals(front)


def test_an_unaware_attacker_that_is_strongest_speaks_for_itself():
    aware = row(5, "smoother", 0.2) | {"attack_fit": "ok", "aware": True}
    unaware = row(5, "smoother", 0.1) | {"attack_fit": "overconfident", "aware": False}
    assert strongest(pd.DataFrame([aware, unaware]))["attack_fit"].tolist() == ["overconfident"]
