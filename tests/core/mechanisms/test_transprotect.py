import numpy as np
import pytest

import vtlib as vt
from vtlib.algorithms.heap_filter import DELTA_PER_KM
from vtlib.core.models.service import Service


def protected(history, base=None, **settings):
    return vt.TransProtect(base or vt.Laplace(eps_per_km=5), steps=20, **settings).fit(history)


@pytest.mark.parametrize("alpha", [1e-3, 1, 100, 1e5])
@pytest.mark.parametrize("k", [1, 10, 50])
def test_pruning_leaves_the_top_k_unchanged(fleet, k, alpha):
    history, trips = fleet[0], fleet[1][:6]
    mechanism, service = protected(history, k=k, alpha=alpha), Service.of(history)
    offsets, node, probability, rest = mechanism.predictor.scores(trips)
    for slot, found in enumerate(mechanism.candidates(trips)):
        h, span = float(rest[slot]) * mechanism.predictor.prior, slice(*offsets[slot : slot + 2])
        h[node[span]] += probability[span]
        with np.errstate(divide="ignore"):
            score = h + alpha / (DELTA_PER_KM * service.loss_from_km(trips.node[slot]))
        assert found[0] == trips.node[slot]
        assert score[found] == pytest.approx(np.sort(score)[::-1][:k], rel=1e-5)


def test_a_large_alpha_swamps_the_prediction(fleet):
    def changed(alpha):
        mechanism = protected(fleet[0], alpha=alpha)
        full, plain = (np.sort(mechanism.candidates(fleet[1], predict=h)) for h in (True, False))
        return (full != plain).any(axis=1).mean()

    assert changed(100) > 0.5 > 0.1 > changed(1e8)


def test_laplace_over_the_candidates_is_its_own_kernel(fleet):
    mechanism, roads = protected(fleet[0]), fleet[0].roads
    trips = vt.Trips.from_nodes(roads, [[90]] * 20_000)
    nodes = mechanism.candidates(trips[0])[0]
    weight = np.exp(-5 * roads.distance_km(90, nodes))
    shares = np.bincount(mechanism.obfuscate(trips, 0).node, minlength=roads.n_nodes) / len(trips)
    assert shares[nodes] == pytest.approx(weight / weight.sum(), abs=0.012)
    assert shares[nodes].sum() == pytest.approx(1)


def test_an_lp_is_solved_once_for_a_set(fleet):
    mechanism = protected(fleet[0], vt.LP(eps_per_km=5))
    mechanism.obfuscate(fleet[1][[0, 0, 0]], 0)
    distinct = np.unique(np.sort(mechanism.candidates(fleet[1][0])), axis=0)
    assert mechanism._solve.cache_info().misses == len(distinct)


def test_its_guarantee_is_violated_by_a_true_witness(fleet):
    mechanism = protected(fleet[0])
    status, _, reason = mechanism.guarantee()
    can, report, cannot = (int(part.split()[0].strip(",")) for part in reason.split("node ")[1:])
    ours, theirs = mechanism.candidates(vt.Trips.from_nodes(mechanism.roads, [[can], [cannot]]))
    assert status == "violated" and report in ours and report not in theirs


def test_a_downloaded_predictor_gives_the_same_reports(fleet, tmp_path):
    history, targets = fleet
    trained = protected(history)
    trained.predictor.save(tmp_path / "model.npz")
    loaded = protected(history, predictor=vt.Predictor.load(tmp_path / "model.npz", history.roads))
    assert (loaded.obfuscate(targets, 0).node == trained.obfuscate(targets, 0).node).all()


def test_a_sweep_shares_the_candidates_that_do_not_differ(fleet, monkeypatch):
    history, trips, rng = fleet[0], fleet[1][:3], np.random.default_rng(0)
    first = protected(history)._outcomes(trips, rng)[0]
    for other in {"k": 5}, {"alpha": 1e6}, {"predict": False}, {"seed": 1}:
        mechanism = protected(history, **other)
        assert (mechanism._outcomes(trips, rng)[0] == np.sort(mechanism.candidates(trips))).all()
    monkeypatch.delattr(vt.TransProtect, "candidates")
    assert (
        protected(history, vt.PaperLaplace(eps_per_km=9))._outcomes(trips, rng)[0] == first
    ).all()
