import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.evaluation import cell

LAPLACE = [vt.Laplace(eps_per_km=eps) for eps in (5, 10)]


class Echo(vt.Attack):
    def locate(self, reports):
        return reports.node


class Truthful(vt.Mechanism):
    def report(self, node, rng):
        return node


def test_the_truth_costs_nothing_and_hides_nothing(fleet):
    results = vt.evaluate(*fleet, [Truthful()], [vt.Report(), vt.Smoother()], seed=0)
    assert (results.utility_loss_km == 0).all() and (results.eie_km < 1e-3).all()
    assert results.likelihood.tolist() == ["none", "estimated"]


def test_all_attacks_see_the_same_reports(fleet):
    results = vt.evaluate(*fleet, LAPLACE[:1], [vt.Report(), Echo()])
    assert results.attack.tolist() == ["report", "Echo"]
    assert results.eie_km[0] == results.eie_km[1]
    assert results.eie_low_km[0] < results.eie_km[0] < results.eie_high_km[0]


def test_a_cell_depends_on_its_seed_and_not_on_the_other_cells(fleet, tmp_path, monkeypatch):
    def run(name, mechanisms, seed):
        monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / name))
        return vt.evaluate(*fleet, mechanisms, [vt.HMM()], seed=seed).tail(1).reset_index(drop=True)

    pd.testing.assert_frame_equal(run("a", LAPLACE, 0), run("b", LAPLACE[1:], 0))
    assert run("a", LAPLACE, 1).eie_km[0] != run("a", LAPLACE, 0).eie_km[0]


def test_a_finished_cell_is_not_run_again_unless_it_is_a_user_s_own(fleet, monkeypatch):
    vt.evaluate(*fleet, [*LAPLACE, Truthful()], [vt.Bayes()], seed=3)
    ran, real = [], cell.stream
    monkeypatch.setattr(cell, "stream", lambda *key: ran.append(key[2][0]) or real(*key))
    vt.evaluate(*fleet, [*LAPLACE, Truthful()], [vt.Bayes()], seed=3)
    assert ran == ["Truthful"]


def test_targets_that_history_knows_are_refused(fleet):
    with pytest.raises(vt.InputError, match="in history too"):
        vt.evaluate(fleet[0], fleet[0][:5], LAPLACE, [vt.Report()])


@pytest.mark.parametrize("mechanisms", [[], 5, [vt.Report()], [vt.Laplace]])
def test_what_is_no_mechanism_is_refused_with_the_mend(fleet, mechanisms):
    with pytest.raises(vt.InputError, match="Give "):
        vt.evaluate(*fleet, mechanisms, [vt.Report()])


def test_every_public_name_loads_without_torch():
    code = "import sys; from vtlib import *; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_smoother_gains_on_rome_and_its_credible_sets_hold(data):
    fixes = vt.read_traces(data / "rome" / "traces")
    history, targets = vt.match(fixes, vt.read_roads(data / "rome" / "roads")).split(100, seed=0)
    results = vt.evaluate(
        history, targets, LAPLACE[:1], [vt.Bayes(), vt.Kalman(), vt.Smoother()], seed=0
    )
    bayes, kalman, smoother = results.eie_km
    assert np.isfinite(bayes) and smoother < min(0.42 * bayes, kalman)
    assert 0.85 < results.coverage_90.iloc[-1] < 0.95
