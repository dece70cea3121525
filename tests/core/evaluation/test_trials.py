"""What stands behind a row of results: seeds, settings, services, trials and calibration."""

import pickle

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.evaluation.measures import dispatch_delay_s
from vtlib.core.evaluation.results import with_draws

LAPLACE = vt.Laplace(eps_per_km=8)


def test_several_seeds_are_pooled(fleet):
    each = [vt.evaluate(*fleet, LAPLACE, "report", seed=seed) for seed in range(3)]
    pooled = vt.evaluate(*fleet, LAPLACE, "report", seed=np.arange(3))
    assert len(pooled) == 1 and pooled.n_seeds[0] == 3
    assert pooled.eie_km[0] == pytest.approx(np.mean([one.eie_km[0] for one in each]))
    assert pooled.eie_low_km[0] < pooled.eie_km[0] < pooled.eie_high_km[0]
    assert (pooled.trial(seed=2).errors_km == each[2].trial().errors_km).all()


def test_a_trial_holds_what_its_row_measured(fleet):
    results = vt.evaluate(*fleet, LAPLACE, ["report", "smoother"], seed=0)
    trial = results.trial(attack="smoother")
    assert trial.truth.distance_km(trial.estimates).mean() == pytest.approx(results.eie_km[1])
    assert trial.truth.distance_km(trial.reports).mean() == pytest.approx(results.eie_km[0])
    assert trial.beliefs.at(3)[1].sum() == pytest.approx(1, abs=1e-3)
    with pytest.raises(vt.InputError, match="holds no beliefs"):
        _ = results.trial(0).beliefs
    with pytest.raises(vt.InputError, match="2 rows match"):
        results.trial(eps_per_km=8)


def test_rows_keep_their_draws_through_pandas_and_pickle_but_no_trips(fleet):
    first, second = (
        vt.evaluate(*fleet, vt.Laplace(eps_per_km=e), "report", seed=0) for e in (4, 8)
    )
    joined = pd.concat([first, second], ignore_index=True).assign(mechanism="mine")
    chosen = joined.query("eps_per_km > 5").sort_values("eie_km")
    assert chosen.trial().errors_km.mean() == pytest.approx(second.eie_km[0])
    stored = pickle.loads(pickle.dumps(chosen))
    assert (with_draws(stored).eie_draws_km[0] == with_draws(second).eie_draws_km[0]).all()
    with pytest.raises(vt.InputError, match="keeps no trips"):
        stored.trial()
    with pytest.raises(vt.InputError, match="row_id"):
        with_draws(chosen.drop(columns="row_id"))


def test_each_setting_and_diagnostic_has_a_column(fleet):
    class Mine(vt.Mechanism):
        def __init__(self, size_km, attack):
            self.size_km, self.attack = size_km, attack

        def report(self, node, rng):
            return node

        def diagnostics_of(self, trips, reports):
            return {"unmoved_share": trips.node == reports.node}

    class Echo(vt.Attack):
        def __init__(self, window):
            self.window = window

        def locate(self, reports):
            return reports.node

        def diagnostics_of(self, reports):
            return {"tries": self.window * 2}

    mechanisms = [Mine(np.float32(0.5), "x"), vt.PaperLaplace(eps_per_km=5, range_km=0.3)]
    row, other = vt.evaluate(*fleet, mechanisms, Echo(np.int64(3))).to_dict("records")
    assert (row["size_km"], row["mechanism_attack"], row["attack"]) == (0.5, "x", "Echo")
    assert (row["attack_window"], row["tries"], row["unmoved_share"]) == (3, 6, 1)
    assert (other["range_km"], other["setting"]) == (0.3, "range_km=0.3")


def test_a_service_is_passed_in(fleet):
    history, targets = fleet
    crow = vt.evaluate(*fleet, LAPLACE, "report", seed=0, service=vt.Trips.distance_km)
    assert crow.utility_loss_km[0] == pytest.approx(crow.eie_km[0])

    depot = vt.Service.to(history.roads, [0])
    lp = vt.LP(eps_per_km=8, tile_nodes=12)
    for_depot = vt.evaluate(*fleet, lp, "report", seed=0, service=depot)
    for_all = vt.evaluate(*fleet, lp, "report", seed=0).trial().reports
    assert for_depot.utility_loss_km[0] < depot.loss_km(targets.node, for_all.node).mean()


def test_a_service_that_filters_loses_less(fleet):
    results = vt.evaluate(*fleet, vt.Laplace(eps_per_km=4), "report", seed=0, filtered=True)
    assert results.attack.tolist() == ["report"]
    assert 0 < results.filtered_loss_km[0] < 0.9 * results.utility_loss_km[0]


def test_dispatch_is_delayed_only_by_false_reports(fleet):
    history, targets = fleet
    noisy = [vt.Laplace(eps_per_km=e).fit(history).obfuscate(targets, 0) for e in (20, 2)]
    none, little, much = (dispatch_delay_s(history, targets, r) for r in (targets, *noisy))
    assert none == 0 < little < much


def test_an_attacker_with_the_wrong_model_is_marked_and_warned_of(fleet):
    class Trusting(vt.Smoother):
        def beliefs(self, reports):
            certain = super().beliefs(reports)._replace(node=reports.node)
            ones = np.ones(reports.n_slots)
            return certain._replace(offsets=np.arange(reports.n_slots + 1), probability=ones)

    with pytest.warns(vt.AuditWarning, match="Trusting is overconfident"):
        results = vt.evaluate(*fleet, LAPLACE, ["report", "smoother", Trusting()], seed=0)
    assert results.attack_fit.tolist() == ["", "ok", "overconfident"]


@pytest.mark.parametrize(
    "change",
    [
        {"history": pd.DataFrame()},
        {"attacks": vt.Smoother},
        {"attacks": LAPLACE},
        {"attacks": "smother"},
        {"seed": "0"},
        {"seed": [0.5]},
        {"service": "dispatch"},
        {"service": lambda truth, reports: 1.0},
    ],
)
def test_a_wrong_type_is_an_input_error(fleet, change):
    given = {"history": fleet[0], "targets": fleet[1], "mechanisms": LAPLACE, "attacks": "report"}
    with pytest.raises(vt.InputError):
        vt.evaluate(**given | change)
