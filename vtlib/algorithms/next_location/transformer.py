"""The transformer that predicts a vehicle's node from its earlier ones (sections 4.2 and 4.3).

A slot's input is the embedding of the node before it, plus a positional encoding. Attention is
causal, so the output h_n depends on slots 1 to n - 1 alone.

It differs from the paper in two ways. Attention reaches back a fixed number of slots, so that a
long trip costs no more for each slot than a short one. And the last layer corrects the log
probabilities of a simpler model, because a softmax over a whole city has to learn the map before
it can learn the driving.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vtlib.algorithms.next_location.gcn import GCN
from vtlib.algorithms.next_location.inputs import Slots
from vtlib.algorithms.reachable_sets import Graph
from vtlib.errors import InputError, whole

DIMENSION = 128  # The paper's g.
HEADS, LAYERS = 4, 2
WINDOW = 12  # Slots that one layer attends to, its own included.
MEMORY = LAYERS * (WINDOW - 1)  # Earlier slots whose inputs can reach a slot's output.
POSITIONS = 60  # Later steps reuse the positions from 60 to 119, which training has seen.
KEY_WIDTH = 32  # Of the vectors that stand for shortlisted nodes.
# Standard deviations at the start. Motion says more than the node does, so it starts larger.
VECTOR_STD, MOTION_STD = 0.3, 1.5
DAMPING = 4  # Divides the corrections, so that the first steps do not wreck the base model.


def positional_encoding(n_positions: int, dimension: int) -> Tensor:
    """Give each position in a trip a signature of sines and cosines (equation 10).

    Parameters
    ----------
    n_positions : int
    dimension : int
        The length g of a signature, which is even.

    Returns
    -------
    (n_positions, dimension) tensor
        Column 2i is sin(position / 10000^(2i/g)), and column 2i + 1 is the cosine.
    """
    if whole("dimension", dimension) % 2:
        raise InputError(f"dimension must be even, not {dimension}.")
    wavelength = 1e4 ** (torch.arange(0, dimension, 2) / dimension)
    angle = torch.arange(whole("n_positions", n_positions))[:, None] / wavelength
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(1)


def attention_mask(depth: Tensor) -> Tensor:
    """Hide later slots and other trips. Heads fade older slots at different rates, as in ALiBi.

    Parameters
    ----------
    depth : (blocks * WINDOW,) int tensor
        How many slots of its own trip lie directly before each slot.

    Returns
    -------
    (blocks, HEADS, WINDOW, 2 * WINDOW) tensor
        What to add to the attention logits of each block, over the block before and its own.
    """
    index = torch.arange(2 * WINDOW, device=depth.device)
    lag = index[WINDOW:, None] - index
    longest_lag = depth.clamp(max=WINDOW - 1).view(-1, 1, WINDOW, 1)
    fading = -lag / 2.0 ** index[:HEADS, None, None]
    return torch.where((lag < 0) | (lag > longest_lag), -math.inf, fading)


class EncoderLayer(nn.Module):
    """Multi-head attention (equations 11 and 12), then a feed-forward network.

    Slots are cut into blocks of WINDOW, and each block attends to itself and the one before.
    """

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(DIMENSION), nn.Linear(DIMENSION, 3 * DIMENSION))
        self.merge = nn.Linear(DIMENSION, DIMENSION)  # The paper's W^O.
        self.feed = nn.Sequential(
            nn.LayerNorm(DIMENSION),
            nn.Linear(DIMENSION, 2 * DIMENSION),
            nn.ReLU(inplace=True),
            nn.Linear(2 * DIMENSION, DIMENSION),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (blocks * WINDOW, DIMENSION) to the same shape, under an `attention_mask`."""
        query, key, value = self.project(x).view(-1, WINDOW, 3, HEADS, DIMENSION // HEADS).unbind(2)
        key, value = _with_block_before(key), _with_block_before(value)
        heads = functional.scaled_dot_product_attention(query.transpose(1, 2), key, value, mask)
        x = x + self.merge(heads.transpose(1, 2).reshape(x.shape))
        return x + self.feed(x)


def _with_block_before(blocks: Tensor) -> Tensor:
    """From (blocks, WINDOW, HEADS, width) to (blocks, HEADS, 2 * WINDOW, width)."""
    return torch.cat([blocks.roll(1, 0), blocks], 1).transpose(1, 2)


class Transformer(nn.Module):
    """Predict each slot's node from the earlier slots of its trip (section 4.3).

    Untrained, it returns the base model's probabilities. Train it by cross-entropy.

    Parameters
    ----------
    graph : Graph
        The roads.
    n_motion, n_features : int
        The widths of `Slots.motion` and `Slots.features`. The defaults suit `plain_slots`.
    gcn : bool
        Whether node vectors pass through the `GCN`.
    """

    positions: Tensor

    def __init__(
        self, graph: Graph, *, n_motion: int = 1, n_features: int = 1, gcn: bool = True
    ) -> None:
        super().__init__()
        # Saved models name their weights after these attributes, and seeds rely on their order.
        self.vectors = nn.Embedding(graph.n_nodes, DIMENSION)  # A node as an input.
        self.arrivals = nn.Embedding(graph.n_nodes, KEY_WIDTH)  # A node as the next one.
        self.start = nn.Parameter(torch.randn(DIMENSION))  # Stands for the node before a trip.
        self.motion = nn.Linear(n_motion, DIMENSION)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(DIMENSION)
        self.traits = nn.Linear(n_features, KEY_WIDTH, bias=False)  # Reads `Slots.features`.
        self.shift = nn.Linear(DIMENSION, KEY_WIDTH)
        self.out_sizes = [KEY_WIDTH, n_features, 2]
        self.out = nn.Linear(DIMENSION, sum(self.out_sizes))
        self.gcn = GCN(graph, DIMENSION) if gcn else None
        encoding = positional_encoding(2 * POSITIONS, DIMENSION)
        self.register_buffer("positions", encoding, persistent=False)
        for weight in self.arrivals.weight, self.out.weight, self.out.bias:
            nn.init.zeros_(weight)
        nn.init.normal_(self.motion.weight, std=MOTION_STD / math.sqrt(n_motion))

    def start_from(self, vectors: np.ndarray) -> None:
        """Take (nodes, 128) vectors, such as node2vec's, as the embeddings, centred and scaled."""
        if vectors.shape != (shape := tuple(self.vectors.weight.shape)):
            raise InputError(f"vectors has shape {vectors.shape}. Give an array of {shape}.")
        centred = torch.tensor(vectors - vectors.mean(0))
        with torch.no_grad():
            self.vectors.weight.copy_(VECTOR_STD * centred / (centred.std() + 1e-9))

    def embed(self, nodes: np.ndarray) -> Tensor:
        """The (n, 128) location embeddings of n nodes: their vectors, through the GCN."""
        if self.gcn is None:
            return self.vectors(self._tensor(nodes))
        return self.gcn(self.vectors, nodes)

    def forward(
        self,
        slots: Slots,
        depth: np.ndarray | None = None,
        unlisted_share: float = 0.0,
        embeddings: Tensor | None = None,
    ) -> Tensor:
        """Give the log of h, the probability of each slot's node.

        Parameters
        ----------
        slots : Slots
            Stretches of trips, end to end.
        depth : (slots,) int array, optional
            Each slot's position in its stretch. By default the stretches are whole trips.
        unlisted_share : float
            The probability, before training, of a node that the base model does not know of.
        embeddings : (nodes, 128) tensor, optional
            `embed` of all nodes, to save computing it again.

        Returns
        -------
        (slots, shortlist + 2) tensor
            Log probabilities: of each shortlisted node, of the base model's other nodes together,
            and of the nodes that it does not know of.
        """
        inputs = self._inputs(slots, embeddings)
        encoded = self._encode(inputs, slots.step if depth is None else depth)

        # Each shortlisted node has a key, which the slot's query scores.
        query, feature_weights, unlisted_changes = self.out(encoded).split(self.out_sizes, 1)
        node, features, base = map(self._tensor, (slots.node, slots.features, slots.base))
        key = (self.traits(features) + self.arrivals(node) + self.shift(encoded)[:, None]).relu_()
        changes = (key * query[:, None]).sum(2) + (features * feature_weights[:, None]).sum(2)

        log_base = functional.pad(base * (1 - unlisted_share), (0, 1), value=unlisted_share).log()
        return (log_base + torch.cat([changes / DAMPING, unlisted_changes], 1)).log_softmax(1)

    def _inputs(self, slots: Slots, embeddings: Tensor | None) -> Tensor:
        """The previous node's embedding, plus the motion, plus the positional encoding."""
        previous, step, motion = map(self._tensor, (slots.previous, slots.step, slots.motion))
        x = self.embed(slots.previous.clip(0)) if embeddings is None else embeddings[previous]
        x = torch.where((previous < 0)[:, None], self.start, x) + self.motion(motion)
        return x + self.positions[torch.minimum(step, POSITIONS + step % POSITIONS)]

    def _encode(self, x: Tensor, depth: np.ndarray) -> Tensor:
        """The encoder layers, on slots padded to whole blocks."""
        n_slots, padding = len(x), -len(x) % WINDOW
        x = functional.pad(x, (0, 0, 0, padding))
        mask = attention_mask(functional.pad(self._tensor(depth), (0, padding)))
        for layer in self.layers:
            x = layer(x, mask)
        return self.norm(x[:n_slots])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.start.device)
