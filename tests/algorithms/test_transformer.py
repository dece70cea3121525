import math

import numpy as np
import pytest
import torch

from vtlib import algorithms as alg
from vtlib.algorithms.next_location.transformer import (
    DIMENSION,
    HEADS,
    WINDOW,
    EncoderLayer,
    attention_mask,
)
from vtlib.core.models.training import one_thread
from vtlib.core.roads.search import graph_of


def test_positions_follow_the_formula():
    table = alg.positional_encoding(50, 16)
    for position, i in [(0, 0), (7, 0), (49, 3), (20, 7)]:
        angle = position / 10000 ** (2 * i / 16)
        expected = [math.sin(angle), math.cos(angle)]
        assert table[position, 2 * i : 2 * i + 2].tolist() == pytest.approx(expected, abs=1e-5)


def test_the_gcn_on_a_few_nodes_equals_the_dense_formula(city):
    edges = np.zeros((city.n_nodes, city.n_nodes))
    edges[city.tail, city.head] = 1 / (1 + city.time_s / np.median(city.time_s))
    edges = np.maximum(edges, edges.T) + np.eye(city.n_nodes)
    spread = torch.tensor(edges / np.sqrt(np.outer(edges.sum(1), edges.sum(1)))).float()
    nodes = np.array([90, 3, 90, city.n_nodes - 1])
    with one_thread(0), torch.no_grad():
        gcn, vectors = (
            alg.GCN(graph_of(city), DIMENSION),
            torch.nn.Embedding(city.n_nodes, DIMENSION),
        )
        hidden = vectors.weight
        for layer in gcn.first, gcn.second:
            hidden = (spread @ hidden @ layer.lin.weight.T + layer.bias.normal_()).relu()
        expected = vectors.weight + gcn.widen(hidden)
        torch.testing.assert_close(gcn(vectors, nodes), expected[nodes])


def test_attention_in_blocks_equals_torchs_encoder_layer_on_each_trip():
    lengths = [1, 2 * WINDOW + 5, 3, WINDOW - 9 + WINDOW]
    with one_thread(0):
        ours, x = EncoderLayer(), torch.randn(sum(lengths), DIMENSION)
        peer = torch.nn.TransformerEncoderLayer(DIMENSION, HEADS, 2 * DIMENSION, 0, norm_first=True)
    peer.norm1, peer.norm2 = ours.project[0], ours.feed[0]
    peer.linear1, peer.linear2 = ours.feed[1], ours.feed[3]
    attention = peer.self_attn
    attention.in_proj_weight, attention.in_proj_bias = ours.project[1].parameters()
    attention.out_proj = ours.merge
    found = ours(x, attention_mask(torch.cat([torch.arange(n) for n in lengths])))
    for trip, got in zip(x.split(lengths), found.split(lengths), strict=True):
        lag = torch.arange(len(trip))[:, None] - torch.arange(len(trip))
        mask = torch.stack([-lag / 2**head for head in range(HEADS)])
        mask[:, (lag < 0) | (lag >= WINDOW)] = -math.inf
        torch.testing.assert_close(got, peer(trip, mask))


def test_it_learns_a_turn_that_only_the_longer_past_foretells():
    # Two streets cross at node 2, and drivers go straight on. No first-order model can tell.
    graph, trips = alg.mobility_graph([0, 1, 2, 2], [2, 2, 3, 4], [10] * 4), [[0, 2, 3], [1, 2, 4]]
    slots, true = alg.plain_slots(trips, 5), torch.tensor(trips).flatten()
    with one_thread(0):
        network = alg.Transformer(graph)
        torch.testing.assert_close(network(slots)[:, :5].exp(), torch.full((6, 5), 0.2))
        optimiser = torch.optim.Adam(network.parameters(), 2e-3)
        for _ in range(280):
            optimiser.zero_grad()
            torch.nn.functional.nll_loss(network(slots), true).backward()
            optimiser.step()
    h = network(slots).exp()[torch.arange(6), true]
    # A first slot cannot see its own node, so it stays at the two starts' even odds.
    assert h.tolist() == pytest.approx([0.5, 1, 1, 0.5, 1, 1], abs=0.1)
