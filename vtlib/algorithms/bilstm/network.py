"""The network of VehiTrack's Phase 2: five bidirectional LSTM layers (section 3.3.2).

Phase 1 looks one slot back. This network reads a whole trip in both directions, and learns from
obfuscated history how Phase 1's posteriors relate to the truth. As in the paper it is trained by
cross-entropy, and its estimate is the argmax. Unlike the paper's, it scores a shortlist of nodes
and not all of them: see `features.py`.
"""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from vtlib.algorithms.bilstm.features import LOG_LIKELIHOOD, N_FLAGS, N_POINTS, POSTERIOR
from vtlib.errors import InputError

LAYERS = 5  # The paper's.
HIDDEN = 32  # Of each direction.
EMBEDDING = 8  # Learned numbers for each node, beside its given features.
# The head's outputs before its query: a position, the shape of the doubt about it, and the trust
# in three kinds of evidence.
HEAD_SIZES = (2, 3, 3)
MASKED = -1e4  # A score whose softmax is 0.
BLUR = 0.2  # In units of `scale_km`: the target is spread this far, as a near miss is partly right.
POSITION_WEIGHT, POSITION_BETA = 2, 0.3  # Of the smooth L1 loss on the predicted position.

Batch = dict[str, Tensor]


class BiLSTM(nn.Module):
    """Refine Phase 1's posteriors into an estimate of each slot's node (section 3.3.2).

    Train it on `loss(batch(...))` with any optimiser, then call `decode`.

    Parameters
    ----------
    xy_km : (nodes, 2) float array
        Each node's position east and north, in km.
    node_features : (nodes, features) float array
        Whatever is known of each node, such as its traffic, scaled to about unit size.

    Attributes
    ----------
    scale_km : scalar tensor
        The unit in which it measures distances, at first 1 km. Set it to about the moving
        average's error, and the same weights serve any level of noise.
    """

    # Saved models name their weights after these attributes, so renaming one needs a migration.
    xy_km: Tensor
    known: Tensor  # The given node features.
    scale_km: Tensor

    def __init__(self, xy_km: ArrayLike, node_features: ArrayLike) -> None:
        super().__init__()
        places = torch.tensor(np.asarray(xy_km), dtype=torch.float32)
        known = torch.tensor(np.asarray(node_features), dtype=torch.float32)
        if known.ndim != 2 or places.shape != (len(known), 2):
            raise InputError("Give xy_km as (nodes, 2), and node_features as (nodes, features).")
        self.register_buffer("xy_km", places, persistent=False)
        self.register_buffer("known", known)
        self.register_buffer("scale_km", torch.tensor(1.0))
        self.embedding = nn.Parameter(torch.zeros(len(known), EMBEDDING))
        width, node_width = 2 * HIDDEN, known.shape[1] + EMBEDDING
        self.read = nn.Linear(2 * N_POINTS + N_FLAGS + 2 * node_width, width)
        self.lstms = nn.ModuleList(nn.LSTM(width, HIDDEN) for _ in range(2 * LAYERS))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(LAYERS))
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, sum(HEAD_SIZES) + node_width)
        )

    def hidden_matrices(self) -> list[Tensor]:
        """The weight matrices of all layers but the embedding and the output."""
        layers = nn.ModuleList([self.read, self.lstms, self.head[0]])
        return [weights for weights in layers.parameters() if weights.ndim == 2]

    def batch(self, slots: Mapping[str, np.ndarray], first: ArrayLike, length: ArrayLike) -> Batch:
        """Lay runs of slots side by side, padded to the longest (the paper's padding block).

        Parameters
        ----------
        slots : dict of (slots, ...) arrays
            What `slot_features` gave. To train, add each slot's true node as "true".
        first, length : (runs,) int array
            Where each run starts, and how many slots it has. A run is a trip, or a part of one.

        Returns
        -------
        dict of (steps, runs, ...) tensors
            The same features and "length", on the network's device.
        """
        length = np.array(length)
        step = np.minimum(np.arange(length.max())[:, None], length - 1)  # Pads with the last slot.
        index = np.asarray(first) + step
        arrays = {name: array[index] for name, array in slots.items()} | {"length": length}
        device = self.xy_km.device
        return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Score each slot's shortlist.

        Returns
        -------
        scores : (steps, runs, shortlist) tensor
            Their softmax is the refined posterior.
        position : (steps, runs, 2) tensor
            The predicted position, from the moving average and in units of `scale_km`.
        places : (steps, runs, shortlist, 2) tensor
            The shortlisted nodes' positions, measured in the same way.
        """
        is_listed, evidence = batch["shortlist"] >= 0, batch["evidence"].float()
        nodes = batch["shortlist"].clamp(min=0).flatten()
        vectors = torch.cat([self.known, self.embedding], 1).index_select(0, nodes)
        vectors = vectors.view(*is_listed.shape, -1)
        places_km = self.xy_km.index_select(0, nodes).view(*is_listed.shape, 2)
        places = (places_km - batch["average_km"][:, :, None]) / self.scale_km

        # Two means of the nodes' vectors: by Phase 1's posterior, and by the shortlist's shares.
        mean_vectors = (evidence[..., POSTERIOR:].transpose(2, 3) @ vectors).flatten(2)
        points = torch.asinh(batch["relative_km"] / self.scale_km)  # Tames far outliers.
        hidden = self.read(torch.cat([points, batch["flags"], mean_vectors], 2))
        hidden = self._both_directions(hidden, batch["length"])
        position, shape, trust, query = self.head(hidden).split([*HEAD_SIZES, vectors.shape[3]], 2)

        # A node scores well if it is near the position, of the kind asked for, and has evidence.
        distance = _stretched_distance(places - position[:, :, None], shape)
        scores = (vectors @ query[..., None])[..., 0] - 2 * distance
        log_likelihood, posterior = evidence[..., LOG_LIKELIHOOD], evidence[..., POSTERIOR]
        scores = scores + trust[..., :1] * log_likelihood
        scores = scores + trust[..., 1:2] * (posterior > 0)
        scores = scores + 10 * trust[..., 2:] * posterior  # Posteriors are about a tenth.
        return scores.masked_fill(~is_listed, MASKED), position, places

    def _both_directions(self, hidden: Tensor, length: Tensor) -> Tensor:
        """The five layers. Each adds a forward and a backward LSTM's output to its input.

        The backward one reads each run reversed in place. So padding comes last in both
        directions, where it cannot reach a real slot.
        """
        step = torch.arange(len(hidden), device=hidden.device)[:, None]
        mirror = torch.where(step < length, length - 1 - step, step)[..., None]

        def reverse(runs: Tensor) -> Tensor:
            return runs.gather(0, mirror.expand_as(runs))

        for layer, norm in enumerate(self.norms):
            inputs = norm(hidden)
            forward, _ = self.lstms[2 * layer](inputs)
            backward, _ = self.lstms[2 * layer + 1](reverse(inputs))
            hidden = hidden + torch.cat([forward, reverse(backward)], 2)
        return hidden

    def loss(self, batch: Batch) -> Tensor:
        """The cross-entropy with the true nodes plus the position's error, as a mean over slots.

        The batch must hold "true". Padding does not count.
        """
        scores, position, places = self(batch)
        true = (self.xy_km[batch["true"]] - batch["average_km"]) / self.scale_km
        distance = (places - true[:, :, None]).square().sum(3).sqrt()
        target = (-distance / BLUR).masked_fill(batch["shortlist"] < 0, MASKED).softmax(2)
        cross_entropy = -(target * scores.log_softmax(2)).sum(2)
        error = functional.smooth_l1_loss(position, true, reduction="none", beta=POSITION_BETA)
        losses = cross_entropy + POSITION_WEIGHT * error.sum(2)
        is_real = torch.arange(len(scores), device=scores.device)[:, None] < batch["length"]
        return losses[is_real].mean()

    @torch.no_grad()
    def decode(self, slots: Mapping[str, np.ndarray], trip_offsets: np.ndarray) -> np.ndarray:
        """Estimate each slot's node, as the argmax of its scores (the paper's output block).

        Trips run one by one, so not even rounding makes one depend on another.

        Parameters
        ----------
        slots : dict of (slots, ...) arrays
            What `slot_features` gave.
        trip_offsets : (trips + 1,) int array
            Where each trip starts, as in `Observations`.

        Returns
        -------
        (slots,) int array
        """
        best = []
        for first, length in zip(trip_offsets[:-1], np.diff(trip_offsets), strict=True):
            scores, _, _ = self(self.batch(slots, [first], [length]))
            best.append(scores[:, 0].argmax(1).cpu().numpy())
        return slots["shortlist"][np.arange(trip_offsets[-1]), np.concatenate(best)]


def _stretched_distance(offset: Tensor, shape: Tensor) -> Tensor:
    """A smooth Mahalanobis distance, so that the doubt can be long along a road and narrow across.

    `shape` gives a triangular matrix: the logs of its diagonal, and its corner. They are capped
    against overflow, and shifted so that an untrained network already prefers near nodes.
    """
    east, north = offset.unbind(3)
    along = (shape[..., :1].clamp(max=3) + 0.7).exp() * east + shape[..., 2:] * north
    across = (shape[..., 1:2].clamp(max=3) + 0.7).exp() * north
    return (along**2 + across**2 + 0.3).sqrt()  # The constant keeps the gradient finite at 0.
