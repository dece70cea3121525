"""The next-location network: node embeddings, a GCN, positions and a causal transformer.

This is section 4 of the paper, but for its last layer. A softmax over all nodes has to learn the
map before it can learn the driving, so the output here corrects the log probabilities of a Markov
model instead.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from vtlib.core.models.predictor.shortlist import Slots
from vtlib.core.ragged import offsets_of, take_rows
from vtlib.core.roads.network import RoadNetwork

DIMENSION, HEADS, LAYERS = 128, 4, 2
WINDOW = 12  # Slots that one layer attends to, its own included.
MEMORY = LAYERS * (WINDOW - 1)  # Earlier slots whose inputs can reach a slot's output.
_POSITIONS = 60  # Later steps reuse the positions from 60 to 119, which training has seen.
_NARROW = 32


def sinusoids(n_positions: int, dimension: int) -> Tensor:
    """The paper's positional encoding: sines in the even columns, cosines in the odd."""
    angle = torch.arange(n_positions)[:, None] / 1e4 ** (torch.arange(0, dimension, 2) / dimension)
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(1)


class GCN(nn.Module):
    """Two graph convolutions, added to their input. Quick edges weigh more, in both directions."""

    def __init__(self, roads: RoadNetwork) -> None:
        super().__init__()
        weights = roads.matrix(1 / (1 + roads.time_s / np.median(roads.time_s)))
        weights = weights.maximum(weights.T).tocoo()
        edges = torch.tensor(np.array([weights.row, weights.col], np.int64))
        # Normalised once on the whole graph, so that a batch needs only its own surroundings.
        edges, weight = gcn_norm(edges, torch.tensor(weights.data).float(), roads.n_nodes)
        source, target = edges.numpy()
        order = np.argsort(target, kind="stable")
        self.offsets = offsets_of(np.bincount(target))
        self.source, self.target, self.weight = source[order], target[order], weight.numpy()[order]
        self.first = GCNConv(DIMENSION, _NARROW, normalize=False)
        self.second = GCNConv(_NARROW, _NARROW, normalize=False)
        self.widen = nn.Linear(_NARROW, DIMENSION)

    def forward(self, vectors: nn.Embedding, nodes: np.ndarray) -> Tensor:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=vectors.weight.device)

        def edges_into(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            edges = take_rows(self.offsets, ends)[1]
            return edges, np.flatnonzero(np.bincount(self.source[edges]))

        last_edges, near = edges_into(np.unique(nodes))
        first_edges, around = edges_into(near)
        local = np.zeros(len(self.offsets), np.int64)
        local[around] = np.arange(len(around))
        hidden = start = vectors(tensor(around))
        for layer, edges in (self.first, first_edges), (self.second, last_edges):
            ends = tensor(local[np.array([self.source[edges], self.target[edges]])])
            hidden = layer(hidden, ends, tensor(self.weight[edges])).relu()
        at = tensor(local[nodes])
        return start.index_select(0, at) + self.widen(hidden.index_select(0, at))


class Layer(nn.Module):
    """An encoder layer on blocks of WINDOW slots. Each block sees itself and the one before."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(DIMENSION), nn.Linear(DIMENSION, 3 * DIMENSION))
        self.merge = nn.Linear(DIMENSION, DIMENSION)
        self.feed = nn.Sequential(
            nn.LayerNorm(DIMENSION),
            nn.Linear(DIMENSION, 2 * DIMENSION),
            nn.ReLU(inplace=True),
            nn.Linear(2 * DIMENSION, DIMENSION),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.project(x).view(-1, WINDOW, 3, HEADS, DIMENSION // HEADS).unbind(2)
        key, value = (torch.cat([y.roll(1, 0), y], 1).transpose(1, 2) for y in (key, value))
        seen = functional.scaled_dot_product_attention(query.transpose(1, 2), key, value, mask)
        x = x + self.merge(seen.transpose(1, 2).reshape(x.shape))
        return x + self.feed(x)


def attention_mask(depth: Tensor) -> Tensor:
    """Hide later slots and other trips. Heads fade older slots at different rates, as in ALiBi."""
    index = torch.arange(2 * WINDOW, device=depth.device)
    lag = index[WINDOW:, None] - index
    hidden = (lag < 0) | (lag > depth.clamp(max=WINDOW - 1).view(-1, 1, WINDOW, 1))
    return torch.where(hidden, -math.inf, -lag / 2.0 ** index[:HEADS, None, None])


class Transformer(nn.Module):
    positions: Tensor

    def __init__(self, roads: RoadNetwork, example: Slots, *, gcn: bool) -> None:
        super().__init__()
        n_motion, n_traits = example.motion.shape[1], example.traits.shape[2]
        self.vectors = nn.Embedding(roads.n_nodes, DIMENSION)
        self.arrivals = nn.Embedding(roads.n_nodes, _NARROW)
        self.start = nn.Parameter(torch.randn(DIMENSION))
        self.motion = nn.Linear(n_motion, DIMENSION)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(DIMENSION)
        self.traits = nn.Linear(n_traits, _NARROW, bias=False)
        self.shift = nn.Linear(DIMENSION, _NARROW)
        self.sizes = [_NARROW, n_traits, 2]
        self.out = nn.Linear(DIMENSION, sum(self.sizes))
        self.gcn = GCN(roads) if gcn else None
        self.register_buffer("positions", sinusoids(2 * _POSITIONS, DIMENSION), persistent=False)
        # Untrained, the network is the Markov model.
        for weight in self.arrivals.weight, self.out.weight, self.out.bias:
            nn.init.zeros_(weight)
        nn.init.normal_(self.motion.weight, std=1.5 / math.sqrt(n_motion))

    def start_from(self, vectors: np.ndarray) -> None:
        """Take these as the node embeddings, centred and made small beside the other inputs."""
        centred = torch.tensor(vectors - vectors.mean(0))
        with torch.no_grad():
            self.vectors.weight.copy_(0.3 * centred / (centred.std() + 1e-9))

    def embed(self, nodes: np.ndarray) -> Tensor:
        if self.gcn is None:
            return self.vectors(torch.as_tensor(nodes, device=self.start.device))
        return self.gcn(self.vectors, nodes)

    def forward(
        self, slots: Slots, depth: np.ndarray, miss: float, table: Tensor | None = None
    ) -> Tensor:
        """Log probabilities of each shortlisted node, of the row's others, and of the prior.

        Stretches of trips lie end to end, and `depth` is each slot's position in its stretch.
        `miss` is the prior's share before training. `table` is `embed` of all nodes, if at hand.
        """
        n, padding = len(depth), -len(depth) % WINDOW
        previous, step, motion, node, traits, base, depths = (
            torch.as_tensor(array, device=self.start.device) for array in (*slots, depth)
        )
        first = (previous < 0)[:, None]
        x = self.embed(slots.previous.clip(0)) if table is None else table[previous]
        x = torch.where(first, self.start, x) + self.motion(motion)
        x = x + self.positions[torch.minimum(step, _POSITIONS + step % _POSITIONS)]
        x = functional.pad(x, (0, 0, 0, padding))
        mask = attention_mask(functional.pad(depths, (0, padding)))
        for layer in self.layers:
            x = layer(x, mask)
        x = self.norm(x[:n])

        query, gate, others = self.out(x).split(self.sizes, 1)
        key = (self.traits(traits) + self.arrivals(node) + self.shift(x)[:, None]).relu_()
        change = (key * query[:, None]).sum(2) + (traits * gate[:, None]).sum(2)
        start = functional.pad(base * (1 - miss), (0, 1), value=miss).log()
        return (start + torch.cat([change / 4, others], 1)).log_softmax(1)
