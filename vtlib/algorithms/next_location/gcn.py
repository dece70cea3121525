"""The graph convolutional network that mixes each node's vector with its neighbours' (section 4.2).

A layer computes S' = ReLU(D^-1/2 E D^-1/2 S Θ), which is equation 9. S holds a row for each node,
E is the weighted adjacency matrix with self-loops, D its diagonal of row sums, and Θ is learned.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from vtlib.algorithms.checks import index_array
from vtlib.algorithms.ragged import offsets_of, take_rows
from vtlib.algorithms.reachable_sets import Graph

HIDDEN = 32


class GCN(nn.Module):
    """Two graph convolutions (equation 9), whose output is added to their input.

    Parameters
    ----------
    graph : Graph
        The roads. An edge weighs 1 / (1 + its time / the median time) in both directions, so quick
        edges count for more. The times are those of the first period.
    dimension : int
        The length of a node's vector.
    """

    def __init__(self, graph: Graph, dimension: int) -> None:
        super().__init__()
        n_nodes, time_s = graph.n_nodes, graph.time_s[0]
        closeness = 1 / (1 + time_s / np.median(time_s))
        one_way = csr_array((closeness, graph.head, graph.indptr), (n_nodes, n_nodes), copy=True)
        two_way = one_way.maximum(one_way.T).tocoo()

        # Normalised once on the whole graph, so that a batch needs only its own surroundings.
        edges = torch.tensor(np.array([two_way.row, two_way.col], np.int64))
        edges, weight = gcn_norm(edges, torch.tensor(two_way.data).float(), n_nodes)
        source, target = edges.numpy()
        order = np.argsort(target, kind="stable")
        self.offsets = offsets_of(np.bincount(target))  # Of the edges into each node.
        self.source, self.target, self.weight = source[order], target[order], weight.numpy()[order]

        # Saved models name their weights after these attributes.
        self.first = GCNConv(dimension, HIDDEN, normalize=False)
        self.second = GCNConv(HIDDEN, HIDDEN, normalize=False)
        self.widen = nn.Linear(HIDDEN, dimension)

    def forward(self, vectors: nn.Embedding, nodes: ArrayLike) -> Tensor:
        """Convolve around some nodes. Only those within two edges of them are read.

        Parameters
        ----------
        vectors : torch.nn.Embedding
            Every node's vector, such as node2vec's.
        nodes : (n,) int array
            The nodes wanted.

        Returns
        -------
        (n, dimension) tensor
        """

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=vectors.weight.device)

        nodes = index_array(nodes, "nodes", len(self.offsets) - 1)
        second_edges, one_away = self._edges_into(np.unique(nodes))
        first_edges, two_away = self._edges_into(one_away)
        row_of = np.zeros(len(self.offsets), np.int64)
        row_of[two_away] = np.arange(len(two_away))

        hidden = inputs = vectors(tensor(two_away))
        for layer, edges in (self.first, first_edges), (self.second, second_edges):
            ends = row_of[np.array([self.source[edges], self.target[edges]])]
            hidden = layer(hidden, tensor(ends), tensor(self.weight[edges])).relu()
        wanted = tensor(row_of[nodes])
        return inputs.index_select(0, wanted) + self.widen(hidden.index_select(0, wanted))

    def _edges_into(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The edges that end at these nodes, self-loops included, and the nodes that they leave."""
        _, edges = take_rows(self.offsets, nodes)
        return edges, np.flatnonzero(np.bincount(self.source[edges]))
