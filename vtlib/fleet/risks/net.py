"""A small neural network that picks one of several candidates, or none. Each attack fits one.

torch is slow to import, and the commands read this package to check their options. So it is
imported where it is first needed.
"""

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

if TYPE_CHECKING:
    from torch import Tensor

HIDDEN = 48, 24
STEPS, ROWS_A_STEP, MOST_EPOCHS = 600, 1000, 60
LEARNING_RATE, WEIGHT_DECAY = 0.012, 0.05
HELD_OUT, MOST_HELD_OUT = 0.12, 4000  # The share of cases that say when to stop, and their number.
CHECK_EVERY, PATIENCE, GOOD_ENOUGH = 30, 4, 0.004  # In steps, in checks, and as a loss.
LEAST_SPREAD, MOST_SPREADS = 0.05, 8  # No constant or wild feature may swamp the rest.
ROWS_AT_ONCE = 20_000
ADAM: dict[str, Any] = dict(
    beta1=0.9, beta2=0.99, eps=1e-7, amsgrad=False, maximize=False, fused=True
)


class Net(NamedTuple):
    """A multilayer perceptron from features to log odds against "none of these", which scores 0."""

    mean: np.ndarray  # Of each feature.
    spread: np.ndarray
    weights: "list[Tensor]"  # Each layer's matrix, then its biases.

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """The log odds of each row of features, which lie along the last axis."""
        import torch

        from vtlib.core.models.training import one_thread

        rows = features.reshape(-1, features.shape[-1])
        scores = np.empty(len(rows), np.float32)
        with one_thread(), torch.no_grad():
            for first in range(0, len(rows), ROWS_AT_ONCE):
                chunk = slice(first, first + ROWS_AT_ONCE)
                scaled = torch.from_numpy(self.scaled(rows[chunk]))
                scores[chunk] = _forward(self.weights, scaled).numpy()
        return scores.reshape(features.shape[:-1])

    def scaled(self, features: np.ndarray) -> np.ndarray:
        """Standardised, as the first layer takes them."""
        scaled = (features - self.mean) / self.spread
        return np.clip(scaled, -MOST_SPREADS, MOST_SPREADS, dtype=np.float32)


def stacked(*columns: np.ndarray) -> np.ndarray:
    """Features that broadcast against each other, along a new last axis."""
    features = np.empty((*np.broadcast_shapes(*(c.shape for c in columns)), len(columns)), "f4")
    for position, column in enumerate(columns):
        features[..., position] = column
    return features


def log_km(km: np.ndarray) -> np.ndarray:
    """Distances as a feature. Nothing under a receiver's own error counts."""
    return np.log(km + 0.02)


def log_shares(scores: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Scores as log probabilities over each row's valid candidates."""
    scores = np.where(valid, scores, -1e4)
    return scores - logsumexp(scores, axis=1, keepdims=True) if len(scores) else scores


def fit_yes_or_no(
    features: np.ndarray,
    yes: np.ndarray,
    rng: np.random.Generator,
    vehicle: np.ndarray | None = None,
) -> Net:
    """Learn the log odds of `yes` from one row of features a case."""
    return fit_choice(features[:, None], np.ones((len(yes), 1), bool), yes - 1, rng, vehicle)


def fit_choice(
    features: np.ndarray,
    valid: np.ndarray,
    answer: np.ndarray,
    rng: np.random.Generator,
    vehicle: np.ndarray | None = None,
) -> Net:
    """Learn to pick each case's right candidate.

    It keeps the weights that do best on held-out cases, so a handful of cases teach it little and
    nothing false. With no case, all candidates score alike.

    Parameters
    ----------
    features : (cases, candidates, features) float array
    valid : (cases, candidates) bool array
        Which candidates are real, and not padding.
    answer : (cases,) int array
        The right candidate, or -1 for none.
    vehicle : (cases,) int array, optional
        Whose each case is. Whole vehicles are then held out, so that it learns none by heart.
    """
    from vtlib.core.models.training import one_thread

    n_features = features.shape[-1]
    weights = _first_weights(n_features, rng)
    if not valid.any():
        return Net(np.zeros(n_features, np.float32), np.ones(n_features, np.float32), weights)
    rows = features[valid]
    net = Net(rows.mean(axis=0), rows.std(axis=0) + np.float32(LEAST_SPREAD), weights)
    order = rng.permutation(len(answer))
    if vehicle is not None:
        order = np.argsort(rng.random(vehicle.max() + 1)[vehicle])
    cases = net.scaled(features)[order], valid[order], answer[order]
    with one_thread():
        return net._replace(weights=_trained(weights, *cases, rng))


def _first_weights(n_features: int, rng: np.random.Generator) -> "list[Tensor]":
    """He's initialisation, with a last layer of zeros."""
    import torch

    weights = []
    for n_in, n_out in pairwise([n_features, *HIDDEN, 1]):
        weights += [rng.normal(0, np.sqrt(2 / n_in), (n_in, n_out)), np.zeros(n_out)]
    weights[-2][:] = 0
    return [torch.tensor(each, dtype=torch.float32, requires_grad=True) for each in weights]


def _forward(weights: "list[Tensor]", rows: "Tensor") -> "Tensor":
    for matrix, biases in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        rows = biases.addmm(rows, matrix).relu_()
    return weights[-1].addmm(rows, weights[-2]).view(-1)


def _trained(
    weights: "list[Tensor]",
    features: np.ndarray,
    valid: np.ndarray,
    answer: np.ndarray,
    rng: np.random.Generator,
) -> "list[Tensor]":
    """Minimise the cross-entropy by AdamW, and stop early by the first cases."""
    import torch
    from torch.nn import functional
    from torch.optim.adamw import adamw  # The class would take seconds to import torch's compiler.

    masks = np.where(valid, 0, -1e9).astype(np.float32)
    targets = answer.astype(np.int64) + 1  # "None of these" comes first.

    def loss_of(cases: np.ndarray) -> "Tensor":
        rows = torch.from_numpy(features[cases].reshape(-1, features.shape[-1]))
        scores = _forward(weights, rows).view(len(cases), -1) + torch.from_numpy(masks[cases])
        scores = functional.pad(scores, (1, 0))
        return functional.cross_entropy(scores, torch.from_numpy(targets[cases]))

    order = np.arange(len(answer))
    n_held = min(int(HELD_OUT * len(order)), MOST_HELD_OUT)
    held, taught = order[: n_held or None], order[n_held:]
    batch = min(max(ROWS_A_STEP // valid.shape[1], 1), len(taught))
    n_steps = min(STEPS, MOST_EPOCHS * len(taught) // batch + CHECK_EVERY)
    means, squares = ([torch.zeros_like(each) for each in weights] for _ in range(2))
    counts = [torch.zeros(()) for _ in weights]
    best, least_loss, best_step = weights, np.inf, 0
    for step in range(1, n_steps + 1):
        slopes = list(torch.autograd.grad(loss_of(rng.choice(taught, batch)), weights))
        with torch.no_grad():
            adamw(
                *(weights, slopes, means, squares, [], counts),
                lr=LEARNING_RATE * (1.02 - step / STEPS),
                weight_decay=WEIGHT_DECAY,
                **ADAM,
            )
            if step % CHECK_EVERY:
                continue
            if (loss := float(loss_of(held))) < least_loss:
                best, least_loss, best_step = [each.clone() for each in weights], loss, step
        if least_loss < GOOD_ENOUGH or step - best_step >= PATIENCE * CHECK_EVERY:
            break
    return best
