"""The tracker for noise with memory, against every path of a short trip."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import vtlib as vt
from vtlib.algorithms.ragged import owners
from vtlib.core.attacks.observations import observations_of
from vtlib.core.attacks.pairs import Blur
from vtlib.core.inference.beam import Search
from vtlib.core.inference.forward_backward import forward_backward
from vtlib.core.mechanisms.likelihood import Likelihood, Rule
from vtlib.core.models.mobility import chain_of, first_order
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of
from vtlib.tracker.densities import cell_of, density_tables, fit_histogram, rings_km
from vtlib.tracker.emissions import move_emissions
from vtlib.tracker.lattice import infer
from vtlib.tracker.noise import fit_holding, fit_memory, innovations, stated_noise_model

SD_KM, RHO = 0.2, 0.8


def gaussian(sd_km):
    return lambda n, rng: rng.normal(0, sd_km, (n, 2))


def dense(beliefs, n):
    table = np.zeros((len(beliefs.offsets) - 1, n))
    table[owners(beliefs.offsets), beliefs.node] = beliefs.probability
    return table


def tracked(history, chain, rule, reports, live=False):
    noise = stated_noise_model(rule, Blur(0.0), np.random.default_rng(0))
    observed = observations_of(reports)
    emissions, log_scale = move_emissions(history, noise, reports, observed, np.zeros(1), live=live)
    search, prior = Search(0.0, 2 * len(chain.node), 0.0), prior_of(history)
    ((beliefs, evidence),) = infer(chain, prior, emissions, reports.offsets, live, search)
    return dense(beliefs, history.roads.n_nodes), evidence - log_scale[0], noise


def noisy(history, seed, n_slots=6):
    trip = vt.Trips.from_nodes(history.roads, [history.parts[0][seed].node[:n_slots]])
    return trip.with_positions(trip.xy_km + gaussian(SD_KM)(trip.n_slots, np.random.default_rng(0)))


@pytest.mark.parametrize("live", [False, True])
def test_with_no_memory_it_is_the_plain_smoother(fleet, live):
    history, chain = fleet[0], chain_of(fleet[0])
    reports, n = noisy(history, 0), history.roads.n_nodes
    found, _, noise = tracked(history, chain, Rule(gaussian(SD_KM)), reports, live)
    shape = noise.first
    x, y = np.moveaxis(
        cell_of(reports.xy_km[:, None] - history.roads.xy_km, shape.scale_km).astype(int), 2, 0
    )
    slots, nodes = np.arange(reports.n_slots + 1), np.tile(np.arange(n), reports.n_slots)
    rows = Likelihood(slots * n, nodes, density_tables(shape)[0, x, y].ravel(), slots[:-1], True)
    prior = prior_of(history)
    plain = forward_backward(
        chain, prior, rows, reports.offsets, live=live, beam=0, jump=0, width=1e4
    )
    assert found == pytest.approx(dense(plain, n), abs=1e-5)


@pytest.mark.parametrize("kind", ["drifts", "repeats"])
@pytest.mark.parametrize("seed", range(2))
def test_memory_agrees_with_dense_matrices_of_the_true_densities(fleet, kind, seed):
    history, moves, xy_km = fleet[0], moves_of(fleet[0]), fleet[0].roads.xy_km
    reports, n = noisy(history, seed), len(xy_km)
    sent_km = reports.xy_km.copy()

    def density(km, sd_km):
        return multivariate_normal(np.zeros(2), sd_km**2).pdf(km)

    def repeat(km):
        return 0.05 + 0.9 * np.exp(-((km / 0.4) ** 2))

    if kind == "drifts":
        added_km = SD_KM * np.sqrt(1 - RHO**2)
        rule = Rule(gaussian(SD_KM), RHO, gaussian(added_km))
        noise_km = sent_km - history.parts[0][seed].xy_km[: len(sent_km)]
        for i in range(1, len(sent_km)):
            noise_km[i] = RHO * noise_km[i - 1] + noise_km[i] * added_km / SD_KM
        sent_km = history.parts[0][seed].xy_km[: len(sent_km)] + noise_km
        off_km = sent_km[:, None] - xy_km
        fits = [
            density(b - RHO * a[:, None], added_km)
            for a, b in zip(off_km, off_km[1:], strict=False)
        ]
    else:
        rule, sent_km[[1, 4]] = Rule(gaussian(SD_KM), repeat=repeat), sent_km[[0, 3]]
        off_km = sent_km[:, None] - xy_km
        stays = repeat(np.linalg.norm(off_km, axis=2))
        fits = [
            stays[i - 1] if i in (1, 4) else (1 - stays[i - 1]) * density(off_km[i], SD_KM)
            for i in range(1, len(sent_km))
        ]
    step = np.zeros((n, n))
    step[owners(moves.offsets), moves.node] = 0.99 * moves.probability
    alphas, betas = [prior_of(history) * density(off_km[0], SD_KM)], [np.full(n, 0.01)]
    for onward, back in zip(fits, fits[::-1], strict=True):
        alphas.append(alphas[-1] @ (step * onward))
        betas.insert(0, (step * back) @ betas[0])
    total = alphas[-1] @ betas[-1]
    found, evidence, _ = tracked(history, first_order(moves), rule, reports.with_positions(sent_km))
    assert np.abs(found - np.multiply(alphas, betas) / total).sum(axis=1).mean() / 2 < 0.06
    assert evidence == pytest.approx(np.log(total), abs=0.4)


def test_a_learned_histogram_is_the_density_that_was_drawn_from():
    rng = np.random.default_rng(0)
    shape = fit_histogram(rng.uniform([-0.1, -0.4], [0.1, 0.4], (20_000, 2)), rng)
    x, y = cell_of(np.array([[0, 0], [0, 0.3], [0.3, 0]]), shape.scale_km).astype(int).T
    assert density_tables(shape)[0, x, y] == pytest.approx([6.25, 6.25, 0], abs=1)


def test_innovations_are_what_the_covariance_leaves_unpredicted():
    rng = np.random.default_rng(0)
    time_s, noise_km = np.cumsum(rng.uniform(1, 60, 8)), rng.normal(size=(8, 2))
    covariance = 0.3 * np.exp(-np.abs(time_s - time_s[:, None]) / 90) + 0.1 * np.eye(8)
    root = np.linalg.cholesky(covariance)
    left, before = innovations(noise_km, np.diff(time_s, prepend=-np.inf), 0.3, 0.1, 90.0)
    assert before + 0.1 == pytest.approx(np.diag(root) ** 2)
    assert left == pytest.approx(np.linalg.solve(root / np.diag(root), noise_km))


def test_the_fading_and_the_threshold_of_built_in_rules_are_recovered(fleet):
    history = fleet[0]

    def pairs(spec):
        reports = vt.mechanisms_of(spec, 10)[0].fit(history).obfuscate(history, 0)
        return observations_of(reports), reports.xy_km - history.xy_km

    gap_s = np.where(history.step, history.interval_s, np.inf)
    assert (
        fit_memory(pairs("predictive(threshold_km=0.001, test_eps_per_km=999)")[1], gap_s) is None
    )
    memory = fit_memory(pairs("drift(rho=0.9)")[1], gap_s)
    assert np.exp(-20 / memory.fading_s) == pytest.approx(0.9, abs=0.03)
    for spec, from_truth in (("clustering", True), ("predictive", False)):
        holding = fit_holding(*pairs(spec))
        odds = holding.by_distance + holding.by_run[1] + holding.by_age[10]
        assert holding.from_truth == from_truth
        assert rings_km(holding.scale_km)[np.argmax(odds < 0)] == pytest.approx(0.5, abs=0.06)
