"""A small network that picks one of several candidates, or none. Every risk's attack learns one."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

HIDDEN = 48, 24
STEPS, ROWS_A_STEP, CHECK_EVERY, PATIENCE = 600, 1000, 30, 4
RATE, DECAY, HELD_OUT = 0.012, 0.05, 0.12
CHUNK_ROWS = 20_000


class Net(NamedTuple):
    """From features to log odds against "none of these", which always scores 0."""

    middle: np.ndarray
    spread: np.ndarray
    layers: list[np.ndarray]  # The last row of each holds its biases.

    def __call__(self, features: np.ndarray) -> np.ndarray:
        rows = features.reshape(-1, features.shape[-1])
        scores = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(first, first + CHUNK_ROWS)
            scores[chunk] = _forward(self.layers, self.scaled(rows[chunk]))[-1][:, 0]
        return scores.reshape(features.shape[:-1])

    def scaled(self, features: np.ndarray) -> np.ndarray:
        return np.clip((features - self.middle) / self.spread, -8, 8, dtype=np.float32)


def stacked(*columns: np.ndarray) -> np.ndarray:
    """Features that broadcast against each other, along a new last axis."""
    features = np.empty((*np.broadcast_shapes(*(c.shape for c in columns)), len(columns)), "f4")
    for position, column in enumerate(columns):
        features[..., position] = column
    return features


def log_km(km: np.ndarray) -> np.ndarray:
    """Distances as a feature. Nothing under a receiver's own error counts."""
    return np.log(km + 0.02)


def fit_choice(
    features: np.ndarray,
    valid: np.ndarray,
    answer: np.ndarray,
    rng: np.random.Generator,
) -> Net:
    """Learn from cases, as (cases, candidates, features), whose `answer` is a candidate or -1.

    It keeps the weights that do best on held-out cases, so a handful of cases teach it little and
    nothing false. With no case, all candidates score alike.
    """
    sizes = features.shape[-1], *HIDDEN, 1
    layers = [
        np.r_[rng.normal(0, np.sqrt(2 / a), (a, b)), np.zeros((1, b))].astype(np.float32)
        for a, b in zip(sizes, sizes[1:], strict=False)
    ]
    layers[-1][:] = 0
    if not valid.any():
        return Net(np.zeros(sizes[0], np.float32), np.ones(sizes[0], np.float32), layers)
    rows = features[valid]
    net = Net(rows.mean(axis=0), rows.std(axis=0) + np.float32(0.05), layers)
    features, order = net.scaled(features), rng.permutation(len(answer))
    n_held = min(int(HELD_OUT * len(order)), 4 * ROWS_A_STEP)
    held, taught = order[: n_held or None], order[n_held:]
    batch = min(max(ROWS_A_STEP // valid.shape[1], 1), len(taught))
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in layers]
    best, least, best_step = layers, np.inf, 0
    for step in range(1, min(STEPS, 60 * len(taught) // batch + CHECK_EVERY) + 1):
        cases = rng.choice(taught, batch)
        _, slopes = loss_and_slopes(layers, features[cases], valid[cases], answer[cases])
        rate = RATE * (1.02 - step / STEPS) * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        for layer, slope, (mean, square) in zip(layers, slopes, moments, strict=True):  # Adam.
            slope += 1e-12  # Or a dead unit's moments fade into denormal numbers, which are slow.
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            layer -= float(rate) * (mean / (np.sqrt(square) + 1e-7) + DECAY * layer)
        if step % CHECK_EVERY == 0:
            loss, _ = loss_and_slopes(layers, features[held], valid[held], answer[held], False)
            if loss < least:
                best, least, best_step = [layer.copy() for layer in layers], loss, step
            if least < 0.004 or step - best_step >= PATIENCE * CHECK_EVERY:
                break
    return net._replace(layers=best)


def fit_yes_or_no(features: np.ndarray, yes: np.ndarray, rng: np.random.Generator) -> Net:
    """Learn the log odds of `yes` from one row of features a case."""
    return fit_choice(features[:, None], np.ones((len(yes), 1), bool), yes - 1, rng)


def loss_and_slopes(
    layers: list[np.ndarray],
    features: np.ndarray,
    valid: np.ndarray,
    answer: np.ndarray,
    slopes_too: bool = True,
) -> tuple[float, list[np.ndarray]]:
    """The mean log loss, and its gradient for each layer."""
    values = _forward(layers, features.reshape(-1, features.shape[-1]))
    scores = np.zeros((len(valid), valid.shape[1] + 1), features.dtype)
    scores[:, :-1] = np.where(valid, values[-1].reshape(valid.shape), -1e9)
    scores -= scores.max(axis=1, keepdims=True)
    chances, cases = np.exp(np.maximum(scores, -25)), np.arange(len(valid))
    totals = chances.sum(axis=1, keepdims=True)
    loss = np.mean(np.log(totals[:, 0]) - scores[cases, answer])
    if not slopes_too:
        return float(loss), []
    chances /= totals
    chances[cases, answer] -= 1
    error, slopes = chances[:, :-1].reshape(-1, 1) / len(valid), []
    for layer, given in zip(layers[::-1], values[-2::-1], strict=True):
        slopes.append(np.vstack([given.T @ error, error.sum(axis=0)]))
        if layer is not layers[0]:
            error = np.dot(error, layer[:-1].T) * (given > 0)
    return float(loss), slopes[::-1]


def log_shares(scores: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Scores as log probabilities over each row's valid candidates."""
    scores = np.where(valid, scores, -1e4)
    return scores - logsumexp(scores, axis=1, keepdims=True) if len(scores) else scores


def _forward(layers: list[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    values = [rows]
    for layer in layers:
        value = values[-1] @ layer[:-1]
        value += layer[-1]
        values.append(value if layer is layers[-1] else np.maximum(value, 0, out=value))
    return values
