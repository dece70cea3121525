"""A user's class is taken at its word, and inherits no claim that it has made untrue."""

import copy

import numpy as np
import pytest
from scipy.spatial import KDTree

import vtlib as vt

PARENTS = {
    "laplace": lambda kind: kind(vt.Laplace)(eps_per_km=5),
    "lp": lambda kind: kind(vt.LP)(eps_per_km=5, tile_nodes=8),
    "less-often": lambda kind: kind(vt.LessOften)(every=3),
    "decoy": lambda kind: kind(vt.Decoy)(eps_per_km=20),
    "transprotect": lambda kind: kind(vt.TransProtect)(vt.Laplace(eps_per_km=5), predict=False),
}
TRUTHFUL = {
    "report": lambda self, node, rng: node,
    "start": lambda self, rng=None: lambda node: node,
    "obfuscate": lambda self, trips, rng=None: trips.with_nodes(trips.node),
}


def child(parent, **members):
    return PARENTS[parent](lambda kind: type("Mine", (kind,), members))


@pytest.mark.parametrize("method", TRUTHFUL)
@pytest.mark.parametrize("parent", PARENTS)
def test_an_override_is_used_and_voids_the_parent_s_claims(fleet, parent, method):
    history, targets = fleet
    mechanism = child(parent, **{method: TRUTHFUL[method]}).fit(history)
    mechanism._run_slots = 2000
    reports = mechanism.obfuscate(targets, 0)
    assert (reports.node == targets.node).all()
    assert mechanism.guarantee().status == "unknown"
    assert not mechanism.likelihood(reports[0]).exact
    assert set(vars(type(mechanism))) & {"likelihood", "guarantee", "_draw"} == set()


def test_a_report_may_build_on_a_parent_that_remembers(fleet):
    class Same(vt.LessOften):
        def report(self, node, rng):
            return super().report(node, rng)

    history, targets = fleet
    ours, theirs = (kind(every=4).fit(history).obfuscate(targets) for kind in (vt.LessOften, Same))
    assert (ours.node == theirs.node).all() and (ours.node != targets.node).any()


def test_claims_stay_with_a_harmless_subclass_and_with_one_that_restates_them(fleet):
    class Restated(vt.Laplace):
        def report(self, node, rng):
            return super().report(node, rng)

        def guarantee(self):
            return super().guarantee()

    assert child("laplace", name="renamed").fit(fleet[0]).guarantee().status == "proved"
    assert Restated(eps_per_km=5).fit(fleet[0]).guarantee().status == "proved"


def test_a_subclass_of_the_smoother_keeps_its_coverage_and_its_own_answer(fleet):
    class Lazy(vt.Smoother):
        def locate(self, reports):
            return reports.node

    results = vt.evaluate(*fleet, vt.Laplace(eps_per_km=8), ["smoother", Lazy(), "report"], seed=0)
    assert results.coverage_90[0] == results.coverage_90[1] > 0.8
    assert results.eie_km[1] == results.eie_km[2] > results.eie_km[0]


@pytest.mark.parametrize("parent", ["decoy", "transprotect"])
def test_fitting_a_copy_leaves_the_original_alone(fleet, parent):
    history = fleet[0]
    original = PARENTS[parent](lambda kind: kind).fit(history)
    copy.copy(original).fit(history[:50])
    assert original.history is history and original.unaware.history is history


class Shifted(vt.Mechanism):
    cache_key = "v1"

    def __init__(self, by):
        self.by = by

    def report(self, node, rng):
        return (node + int(np.sum(self.by)) * rng.integers(2)) % self.roads.n_nodes


class Secretive(Shifted):
    cache_key = "v1"
    by = property(lambda self: self._by())

    def __init__(self, hidden):
        self._by = lambda: hidden


@pytest.mark.parametrize(
    "mechanisms",
    [
        [Shifted(by) for by in np.arange(3)],
        [Shifted([by, 0]) for by in range(3)],
        [Shifted((np.float32(by),)) for by in range(3)],
        [Shifted(np.r_[by, np.zeros(99)]) for by in range(3)],
        [Secretive(by) for by in range(3)],
    ],
)
def test_a_cached_sweep_tells_its_settings_apart(fleet, mechanisms):
    errors = [vt.evaluate(*fleet, each, "report", seed=0).eie_km[0] for each in mechanisms]
    assert errors[0] == 0 and len(set(errors)) == 3


def test_the_cache_key_does_not_change_the_noise(fleet):
    keyed = [Shifted(2) for _ in range(3)]
    keyed[1].cache_key, keyed[2].cache_key = "v2", None
    assert vt.evaluate(*fleet, keyed, "report", seed=0).eie_km.nunique() == 1


def test_the_seed_reaches_the_transformer(fleet):
    history, targets = fleet[0][:60], fleet[1]
    defence = vt.TransProtect(vt.Laplace(eps_per_km=5), steps=2)
    by_run = [defence._fitted(history, seed, None) for seed in (0, 1)]
    own = vt.TransProtect(defence.base, steps=2, seed=1).fit(history)
    first, second, third = (m.predictor.log_loss(targets) for m in (*by_run, own))
    assert first != second == third
    assert by_run[0].identity() != by_run[1].identity()


def test_a_stated_likelihood_is_exact_and_checked(fleet):
    class Grid(vt.Mechanism):
        def middle(self, nodes):
            return self.roads.snap((np.floor(self.roads.xy_km[nodes] / 0.5) + 0.5) * 0.5)

        def report(self, node, rng):
            return self.middle(node)

        def report_probability(self, report):
            return self.middle(slice(None)) == report

    results = vt.evaluate(*fleet, Grid(), "smoother", seed=0)
    assert results.likelihood[0] == "exact" and results.attack_fit[0] == "ok"
    wrong = type("Wrong", (Grid,), {"report_probability": lambda self, report: [0.5]})
    with pytest.raises(vt.InputError, match="one for each true node"):
        vt.evaluate(*fleet, wrong(), "bayes")


class Ring(vt.Mechanism):
    """It draws from one ring of nearest nodes, and states another."""

    def __init__(self, drawn, stated, side=0):
        self.drawn, self.stated, self.side = drawn, stated, side

    def fit(self, history):
        xy_km = history.roads.xy_km
        self._nearest = KDTree(xy_km).query(xy_km, k=60)[1]
        return super().fit(history)

    def report(self, node, rng):
        ring = self._nearest[node, slice(*self.drawn)]
        east_km = self.roads.xy_km[ring, 0] - self.roads.xy_km[node, 0]
        weight = np.exp(self.side * np.sign(east_km))
        return rng.choice(ring, p=weight / weight.sum())

    def report_probability(self, report):
        return (self._nearest[:, slice(*self.stated)] == report).mean(axis=1)


def test_a_stated_likelihood_that_no_longer_fits_the_draws_is_refused(fleet):
    assert vt.evaluate(*fleet, Ring((10, 40), (10, 40)), "bayes").likelihood[0] == "exact"
    for stale in [((0, 40), (10, 40)), ((10, 30), (10, 40)), ((10, 40), (10, 40), 0.5)]:
        with pytest.raises(vt.InputError, match="does not fit the reports that it draws"):
            vt.evaluate(*fleet, Ring(*stale), "bayes")
