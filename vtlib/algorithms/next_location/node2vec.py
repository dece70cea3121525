"""node2vec: a vector for each node, alike for nodes that are near by road (section 4.2).

It follows Grover and Leskovec (2016). Random walks on the graph play the part of sentences, and
skip-gram learns to tell the nodes that a walk visits close together from nodes drawn at random.
That maximises equation 7, with negative sampling in place of the sum over all nodes in equation 8.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from vtlib.algorithms.checks import index_array
from vtlib.algorithms.reachable_sets import Graph
from vtlib.compiled import kernel
from vtlib.errors import positive, whole

LEARNING_RATE = 0.05  # At the first walk. It falls to 0 at the last.
NOISE_POWER = 0.75  # As in word2vec, a node is a negative sample by its frequency to this power.
NOISE_ENTRIES_PER_NODE = 16
LARGEST_LOGIT = 20.0  # The sigmoid is flat beyond it, and exp could overflow.


def node2vec(
    graph: Graph,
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
    """Learn a vector for each node (equations 7 and 8).

    Parameters
    ----------
    graph : Graph
        The roads. Walks follow the edges' directions, and ignore their times.
    rng : numpy.random.Generator
    dimension : int
        The length of a vector.
    p, q : float
        A walk steps back with weight 1/p, and moves further away with weight 1/q.
    walks_per_node, walk_length : int
        How many walks start at each node, and how many nodes each visits.
    window : int
        Nodes up to this many steps apart in a walk are neighbours.
    negatives : int
        How many random nodes are contrasted with each neighbour.

    Returns
    -------
    (nodes, dimension) float32 array
    """
    n_nodes, dimension = graph.n_nodes, whole("dimension", dimension)
    window, negatives = whole("window", window), whole("negatives", negatives)
    rounds = range(whole("walks_per_node", walks_per_node))
    starts = np.concatenate([rng.permutation(n_nodes) for _ in rounds])
    walks = random_walks(graph, starts, rng, length=walk_length, p=p, q=q)
    vectors = (rng.random((n_nodes, dimension), np.float32) - 0.5) / dimension
    _skip_gram(vectors, walks, _noise_table(walks, n_nodes), window, negatives, rng)
    return vectors


def random_walks(
    graph: Graph, starts: ArrayLike, rng: np.random.Generator, *, length: int, p: float, q: float
) -> np.ndarray:
    """Take node2vec's biased random walks.

    A step weighs 1/p if it goes back to the previous node, 1 if it goes to a successor of that
    node, and 1/q otherwise.

    Parameters
    ----------
    graph : Graph
    starts : (walks,) int array
        Each walk's first node.
    rng : numpy.random.Generator
    length : int
        How many nodes a walk visits.
    p, q : float

    Returns
    -------
    (walks, length) int array
        A walk that meets a dead end is padded with -1.
    """
    starts = index_array(starts, "starts", graph.n_nodes)
    walks = np.full((len(starts), whole("walk_length", length)), -1, np.int32)
    walks[:, 0] = starts
    _walk(walks, graph.indptr, graph.head, 1 / positive("p", p), 1 / positive("q", q), rng)
    return walks


def _noise_table(walks: np.ndarray, n_nodes: int) -> np.ndarray:
    """Nodes, each repeated so often that a uniform draw from the table is a negative sample."""
    cumulative = np.cumsum(np.bincount(walks[walks >= 0], minlength=n_nodes) ** NOISE_POWER)
    size = NOISE_ENTRIES_PER_NODE * n_nodes
    return np.searchsorted(cumulative, (np.arange(size) + 0.5) * cumulative[-1] / size)


@kernel()
def _walk(
    walks: np.ndarray,
    indptr: np.ndarray,
    head: np.ndarray,
    back_weight: float,
    onward_weight: float,
    rng: np.random.Generator,
) -> None:
    """Fill in each walk from its first node."""
    for walk in walks:
        for step in range(1, len(walk)):
            here, total = walk[step - 1], 0.0
            before = walk[step - 2] if step > 1 else -1
            for edge in range(indptr[here], indptr[here + 1]):
                weight = onward_weight
                if head[edge] == before:
                    weight = back_weight
                elif before >= 0:
                    for other in range(indptr[before], indptr[before + 1]):
                        if head[other] == head[edge]:
                            weight = 1.0
                total += weight
                if rng.random() * total <= weight:  # A weighted draw in one pass.
                    walk[step] = head[edge]
            if walk[step] < 0:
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
    """Train `vectors` in place, by one pass of stochastic gradient ascent over the walks."""
    dimension = vectors.shape[1]
    contexts = np.zeros(vectors.shape, np.float32)  # Each node's vector as a neighbour.
    change = np.zeros(dimension, np.float32)
    for done, walk in enumerate(walks):
        rate = LEARNING_RATE * (1 - done / len(walks))
        for step, centre in enumerate(walk):
            if centre < 0:
                break
            reach = 1 + int(rng.random() * window)  # So nearer neighbours are used more often.
            for near in range(max(step - reach, 0), min(step + reach + 1, len(walk))):
                if near == step or walk[near] < 0:
                    continue
                for sample in range(negatives + 1):
                    is_neighbour = sample == 0
                    other = walk[near] if is_neighbour else noise[int(rng.random() * len(noise))]
                    dot = np.float32(0)
                    for k in range(dimension):
                        dot += vectors[centre, k] * contexts[other, k]
                    logit = min(max(float(dot), -LARGEST_LOGIT), LARGEST_LOGIT)
                    predicted = 1 / (1 + math.exp(-logit))
                    gradient = np.float32(rate * (is_neighbour - predicted))
                    for k in range(dimension):
                        change[k] += gradient * contexts[other, k]
                        contexts[other, k] += gradient * vectors[centre, k]
                for k in range(dimension):
                    vectors[centre, k] += change[k]
                    change[k] = 0
