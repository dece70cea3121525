"""node2vec (Grover and Leskovec 2016): biased random walks, then skip-gram on them."""

import math

import numpy as np

from vtlib.compiled import kernel
from vtlib.errors import positive, whole

_LEARNING_RATE = 0.05


def node2vec(
    indptr: np.ndarray,
    head: np.ndarray,
    rng: np.random.Generator,
    *,
    dimension: int = 128,
    p: float = 1.0,
    q: float = 0.5,
    walks_per_node: int = 6,
    walk_length: int = 20,
    window: int = 4,
    negatives: int = 4,
) -> np.ndarray:
    """One vector a node of a directed CSR graph; nodes that walks join get similar vectors."""
    n, dimension = len(indptr) - 1, whole("dimension", dimension)
    rounds = range(whole("walks_per_node", walks_per_node))
    starts = np.concatenate([rng.permutation(n) for _ in rounds])
    walks = random_walks(indptr, head, starts, rng, length=walk_length, p=p, q=q)
    # Negative samples follow word2vec's noise: frequency to the power of 3/4.
    noise = np.cumsum(np.bincount(walks[walks >= 0], minlength=n) ** 0.75)
    table = np.searchsorted(noise, (np.arange(16 * n) + 0.5) * noise[-1] / (16 * n))
    vectors = (rng.random((n, dimension), np.float32) - 0.5) / dimension
    _skip_gram(vectors, walks, table, whole("window", window), whole("negatives", negatives), rng)
    return vectors


def random_walks(
    indptr: np.ndarray,
    head: np.ndarray,
    starts: np.ndarray,
    rng: np.random.Generator,
    *,
    length: int,
    p: float,
    q: float,
) -> np.ndarray:
    """One walk a start, as (starts, length). A walk that meets a dead end is padded with -1.

    A step weighs 1/p if it goes back to the previous node, 1 if it goes to a successor of that
    node, and 1/q otherwise.
    """
    walks = np.full((len(starts), whole("walk_length", length)), -1, np.int32)
    walks[:, 0] = starts
    _walk(walks, indptr, head, 1 / positive("p", p), 1 / positive("q", q), rng)
    return walks


@kernel()
def _walk(
    walks: np.ndarray,
    indptr: np.ndarray,
    head: np.ndarray,
    back: float,
    onward: float,
    rng: np.random.Generator,
) -> None:
    for walk in walks:
        for t in range(1, len(walk)):
            here, total = walk[t - 1], 0.0
            for edge in range(indptr[here], indptr[here + 1]):
                weight = onward
                if t > 1 and head[edge] == walk[t - 2]:
                    weight = back
                elif t > 1:
                    for other in range(indptr[walk[t - 2]], indptr[walk[t - 2] + 1]):
                        if head[other] == head[edge]:
                            weight = 1.0
                total += weight
                if rng.random() * total <= weight:  # A weighted draw in one pass.
                    walk[t] = head[edge]
            if walk[t] < 0:
                break


@kernel(fastmath=True)
def _skip_gram(
    vectors: np.ndarray,
    walks: np.ndarray,
    noise: np.ndarray,
    window: int,
    negatives: int,
    rng: np.random.Generator,
) -> None:
    contexts = np.zeros(vectors.shape, np.float32)
    change = np.zeros(vectors.shape[1], np.float32)
    for w, walk in enumerate(walks):
        rate = _LEARNING_RATE * (1 - w / len(walks))
        for t, centre in enumerate(walk):
            if centre < 0:
                break
            reach = 1 + int(rng.random() * window)
            for u in range(max(t - reach, 0), min(t + reach + 1, len(walk))):
                if u == t or walk[u] < 0:
                    continue
                for sample in range(negatives + 1):
                    other = noise[int(rng.random() * len(noise))] if sample else walk[u]
                    dot = np.float32(0)
                    for k in range(len(change)):
                        dot += vectors[centre, k] * contexts[other, k]
                    belief = 1 / (1 + math.exp(-min(max(float(dot), -20.0), 20.0)))
                    pull = np.float32(rate * ((sample == 0) - belief))
                    for k in range(len(change)):
                        change[k] += pull * contexts[other, k]
                        contexts[other, k] += pull * vectors[centre, k]
                for k in range(len(change)):
                    vectors[centre, k] += change[k]
                    change[k] = 0
