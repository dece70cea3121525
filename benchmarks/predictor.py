"""Next-location log loss on unseen vehicles, against Markov models, with an ablation.

    python benchmarks/predictor.py [sf|rome] [--steps N] [--ablation-steps N] [--seeds N]

Every model learns from the same trips and is tuned on the same validation vehicles.
"""

import argparse
import time

import numpy as np
from common import real_split
from scipy.optimize import minimize

from vtlib.algorithms.ragged import owners
from vtlib.core.models.predictor.counts import Counts
from vtlib.core.models.predictor.model import Design, Predictor
from vtlib.core.models.predictor.shortlist import past_of
from vtlib.core.models.predictor.successors import Successors, find
from vtlib.core.models.prior import prior_of
from vtlib.core.traces.trips import Trips, join

ABLATION = {
    "Whole model": Design(),
    "No node2vec": Design(node2vec=False),
    "No GCN": Design(gcn=False),
    "Neither": Design(node2vec=False, gcn=False),
    "No Markov terms": Design(order=0),
    "No Markov terms, no node2vec": Design(order=0, node2vec=False),
    "No Markov terms, no GCN": Design(order=0, gcn=False),
    "No Markov terms, neither": Design(order=0, node2vec=False, gcn=False),
}


def runs(trips: Trips, order: int) -> np.ndarray:
    """Each slot's node and the `order` before it as one number; -1 if the trip is too young."""
    n = trips.roads.n_nodes
    assert n ** (order + 1) < 2**63
    key = np.zeros(trips.n_slots, np.int64)
    for lag in range(order + 1):
        key += np.roll(trips.node, lag).astype(np.int64) * n**lag
    return np.where(trips.step >= order, key, -1)


def tallies(keys: np.ndarray, wanted: np.ndarray, n: int) -> np.ndarray:
    """For each wanted run: its count, and its context's total, singletons and other successors."""
    seen, count = np.unique(keys, return_counts=True)
    contexts, context = np.unique(seen // n, return_inverse=True)
    at = find(contexts, wanted // n)
    sums = (np.append(np.bincount(context, x), 0)[at] for x in (count, count == 1, count > 1))
    return np.array([np.append(count, 0)[find(seen, wanted)], *sums])


def markov_losses(train: Trips, validation: Trips, targets: Trips, prior: np.ndarray) -> dict:
    """Interpolated discounting, with two discounts and a strength for each order.

    Lower orders use plain or Kneser-Ney counts, whichever validates better. Below order 1 lies the
    predictor's own model of the roads, mixed with the prior.
    """
    trips, n = join(validation, targets), train.roads.n_nodes
    tuning = (np.arange(trips.n_slots) < validation.n_slots) & (trips.step > 0)
    successors = Successors.fit(train)
    past = past_of(trips.node, np.arange(trips.n_slots), trips.step)
    rows = Counts.fit(successors, train, 0).rows(past, np.zeros(trips.n_slots, np.int64))
    owner = owners(rows.offsets)
    hit = successors.node[rows.entry] == trips.node[owner]
    by_road = np.bincount(owner[hit], rows.probability[hit, 0], trips.n_slots)

    plain, continued = [], []
    for order in (1, 2, 3):
        keys = runs(train, order)
        plain.append(tallies(keys[keys >= 0], runs(trips, order), n))
        if order > 1:
            continued.append(tallies(np.unique(keys)[1:] % n**order, runs(trips, order - 1), n))

    def losses(x: np.ndarray, levels: list[np.ndarray]) -> np.ndarray:
        p = (1 - x[0]) * by_road + x[0] * prior[trips.node]
        for (count, total, once, more), (d1, d2, log_strength) in zip(
            levels, x[1:].reshape(-1, 3), strict=True
        ):
            kept = np.where(count > 1, count - d2, count * (1 - d1))
            strength = np.exp(log_strength)
            p = (kept + (strength + d1 * once + d2 * more) * p) / (total + strength)
        return -np.log(p)

    def tuned(levels: list[np.ndarray]) -> np.ndarray:
        start = np.array([0.1] + [0.7, 1, 0] * len(levels))
        bounds = [(1e-4, 1)] + [(0, 1), (0, 2), (-5, 8)] * len(levels)
        best = minimize(lambda x: losses(x, levels)[tuning].mean(), start, bounds=bounds)
        return losses(best.x, levels)

    found = {}
    for order in (1, 2, 3):
        # Early in a trip the longer contexts are missing, and plain counts are the right ones.
        kneser_ney = [np.where(trips.step > m + 1, c, plain[m]) for m, c in enumerate(continued)]
        options = tuned(plain[:order]), tuned([*kneser_ney[: order - 1], plain[order - 1]])
        best = min(options, key=lambda option: option[tuning].mean())
        found[f"Markov, order {order}"] = best[validation.n_slots :]
    return found


def difference(losses: np.ndarray, reference: np.ndarray, targets: Trips) -> str:
    """The paired difference, with its 95% bootstrap interval over vehicles."""
    later = targets.step > 0
    vehicle = np.unique(targets.vehicle[targets.owner][later], return_inverse=True)[1]
    sums, sizes = np.bincount(vehicle, (losses - reference)[later]), np.bincount(vehicle)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = np.quantile(sums[draws].sum(1) / sizes[draws].sum(1), [0.025, 0.975])
    return f"{sums.sum() / sizes.sum():+.3f} ({low:+.3f} to {high:+.3f})"


def print_table(losses: dict, reference: str, targets: Trips) -> None:
    print(f"\n| Model | Log loss (nats) | Against: {reference} (95% interval) |\n|---|---|---|")
    for name, loss in losses.items():
        against = "" if name == reference else difference(loss, losses[reference], targets)
        print(f"| {name} | {loss[targets.step > 0].mean():.3f} | {against} |", flush=True)


def print_costs(model: Predictor, trips: Trips) -> None:
    sample = trips.sample(100_000, np.random.default_rng(0))
    start = time.process_time()
    model.scores(sample)
    rate = sample.n_slots / (time.process_time() - start)
    stepper, nodes, start = model.start(), sample.node[:500], time.process_time()
    for node in nodes:
        stepper.scores()
        stepper.advance(node)
    step_ms = 1000 * (time.process_time() - start) / len(nodes)
    size_mb = sum(array.nbytes for array in model.to_arrays().values()) / 1e6
    print(f"It holds {size_mb:.0f} MB, and scores {rate:,.0f} slots a second in batches")
    print(f"or one in {step_ms:.1f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("city", nargs="?", default="sf", choices=["sf", "rome"])
    parser.add_argument("--steps", type=int, help="default: the predictor's own")
    parser.add_argument("--ablation-steps", type=int, default=600, help="0 skips the ablation")
    parser.add_argument("--seeds", type=int, default=1, help="fits averaged in each ablation row")
    options = parser.parse_args()
    history, targets = real_split(options.city)
    (train, validation), prior = history.parts, prior_of(history)
    print(f"Training: {train}\nValidation: {validation}\nUnseen: {targets}")

    losses = markov_losses(train, validation, targets, prior)
    start = time.process_time()
    model = Predictor.fit(train, validation, prior, steps=options.steps)
    print(f"{model} took {time.process_time() - start:.0f} s of one core.")
    print_costs(model, validation)
    print_table(losses | {"Transformer": model.slot_losses(targets)}, "Markov, order 2", targets)

    if steps := options.ablation_steps:
        losses = {}
        for name, design in ABLATION.items():
            fits = (
                Predictor.fit(train, validation, prior, steps=steps, seed=seed, design=design)
                for seed in range(options.seeds)
            )
            losses[name] = np.mean([fit.slot_losses(targets) for fit in fits], axis=0)
        print(f"\nAblation at {steps} steps, {options.seeds} seed(s):")
        for reference in "Whole model", "No Markov terms":
            order = ABLATION[reference].order
            alike = {name: losses[name] for name in losses if ABLATION[name].order == order}
            print_table(alike, reference, targets)


if __name__ == "__main__":
    main()
