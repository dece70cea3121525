"""VehiTrack's Phase 2: five bidirectional LSTM layers that score a short list of nodes a slot."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from vtlib.core.models.training import device, train
from vtlib.core.store import Arrays

LAYERS, HIDDEN, LEARNED = 5, 32, 8
WINDOW, BATCH_SLOTS = 32, 768
RELATIVE, FLAGS = 12, 4
BLUR = 0.2  # Of the noise's scale: a near miss is partly right.
Batch = dict[str, Tensor]


class BiLSTM(nn.Module):
    """Each direction is its own LSTM, and the backward one reads each trip reversed in place.

    Padding therefore always comes last, where it cannot reach a real slot.
    """

    xy_km: Tensor
    known: Tensor
    scale_km: Tensor

    def __init__(self, xy_km: np.ndarray, node_features: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("xy_km", torch.tensor(xy_km, dtype=torch.float32), persistent=False)
        self.register_buffer("known", torch.tensor(node_features))
        self.register_buffer("scale_km", torch.tensor(1.0))  # Lets weights serve any noise level.
        self.embedding = nn.Parameter(torch.zeros(len(xy_km), LEARNED))
        width, features = 2 * HIDDEN, node_features.shape[1] + LEARNED
        self.read = nn.Linear(RELATIVE + FLAGS + 2 * features, width)
        self.lstms = nn.ModuleList(nn.LSTM(width, HIDDEN) for _ in range(2 * LAYERS))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(LAYERS))
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, 8 + features)
        )
        self.to(device())

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """For (slots, trips, ...) inputs: the scores, a predicted position and the nodes' own."""
        listed, fit = batch["candidate"] >= 0, batch["fit"].float()
        candidate = batch["candidate"].clamp(min=0).flatten()
        nodes = torch.cat([self.known, self.embedding], 1).index_select(0, candidate)
        nodes = nodes.view(*listed.shape, -1)
        where = self.xy_km.index_select(0, candidate).view(*listed.shape, 2)
        where = (where - batch["average_km"][:, :, None]) / self.scale_km
        weighted = (fit[..., 1:].transpose(2, 3) @ nodes).flatten(2)
        inputs = torch.asinh(batch["relative_km"] / self.scale_km), batch["flags"], weighted
        hidden = self.read(torch.cat(inputs, 2))

        step, length = torch.arange(len(hidden), device=hidden.device)[:, None], batch["length"]
        mirror = torch.where(step < length, length - 1 - step, step)[..., None]
        for layer, norm in enumerate(self.norms):
            x = norm(hidden)
            ahead = self.lstms[2 * layer](x)[0]
            behind = self.lstms[2 * layer + 1](x.gather(0, mirror.expand_as(x)))[0]
            hidden = hidden + torch.cat([ahead, behind.gather(0, mirror.expand_as(behind))], 2)

        out = self.head(hidden)
        position, shape, trust, query = out.split([2, 3, 3, nodes.shape[3]], 2)
        east, north = (where - position[:, :, None]).unbind(3)
        along = (shape[..., :1].clamp(max=3) + 0.7).exp() * east + shape[..., 2:] * north
        across = (shape[..., 1:2].clamp(max=3) + 0.7).exp() * north
        scores = (nodes @ query[..., None])[..., 0] - 2 * (along**2 + across**2 + 0.3).sqrt()
        scores = scores + trust[..., :1] * fit[..., 0] + trust[..., 1:2] * (fit[..., 1] > 0)
        scores = scores + 10 * trust[..., 2:] * fit[..., 1]
        return scores.masked_fill(~listed, -1e4), position, where

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Cross-entropy plus the predicted position's error, and the mean error of argmax in km."""
        scores, position, where = self(batch)
        true = (self.xy_km[batch["true"]] - batch["average_km"]) / self.scale_km
        apart = (where - true[:, :, None]).square().sum(3).sqrt()
        target = (-apart / BLUR).masked_fill(batch["candidate"] < 0, -1e4).softmax(2)
        losses = -(target * scores.log_softmax(2)).sum(2)
        losses = losses + 2 * functional.smooth_l1_loss(
            position, true, reduction="none", beta=0.3
        ).sum(2)
        real = torch.arange(len(scores), device=scores.device)[:, None] < batch["length"]
        missed = apart.gather(2, scores.argmax(2, keepdim=True))[..., 0]
        return losses[real].mean(), missed[real].mean() * self.scale_km


def pad(slots: Arrays, first: np.ndarray, length: np.ndarray) -> Batch:
    """Runs of slots side by side. A short run repeats its last slot, which is masked."""
    index = first + np.minimum(np.arange(length.max())[:, None], length - 1)
    arrays = {name: array[index] for name, array in slots.items()} | {"length": length}
    return {name: torch.from_numpy(array).to(device()) for name, array in arrays.items()}


def decode(network: BiLSTM, slots: Arrays, offsets: np.ndarray) -> np.ndarray:
    """The argmax at each slot. Trips run one by one, so not even rounding joins them."""
    best = []
    with torch.no_grad():
        for first, length in zip(offsets[:-1], np.diff(offsets), strict=True):
            scores = network(pad(slots, np.array([first]), np.array([length])))[0]
            best.append(scores[:, 0].argmax(1).cpu().numpy())
    return slots["candidate"][np.arange(offsets[-1]), np.concatenate(best)]


def fit(
    network: BiLSTM,
    training: tuple[Arrays, np.ndarray],
    validation: tuple[Arrays, np.ndarray],
    *,
    steps: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Train on slots and their trips' offsets; the slots include the `true` node."""
    slots, offsets = training
    lengths = np.diff(offsets)
    by_length = np.argsort(lengths, kind="stable")
    cumulative = np.cumsum(lengths[by_length])

    def batch_loss() -> Tensor:
        # Trips of about the same length share a batch, so little of it is padding.
        places = (rng.random() + 0.15 * rng.random(BATCH_SLOTS)) % 1 * cumulative[-1]
        trips = by_length[np.searchsorted(cumulative, places)]
        length = np.minimum(lengths[trips], WINDOW)
        count = np.searchsorted(np.cumsum(length), BATCH_SLOTS) + 1
        trips, length = trips[:count], length[:count]
        first = offsets[trips] + rng.integers(lengths[trips] - length + 1)
        return network.loss(pad(slots, first, length))[0]

    sizes = np.diff(validation[1])
    groups = np.array_split(np.argsort(sizes, kind="stable"), -(-len(sizes) // 32))
    held = [pad(validation[0], validation[1][group], sizes[group]) for group in groups]

    def validation_loss() -> float:
        losses = [float(network.loss(batch)[0]) for batch in held]
        return float(np.average(losses, weights=[sizes[group].sum() for group in groups]))

    return train(
        network,
        batch_loss,
        validation_loss,
        steps=steps,
        learning_rate=learning_rate,
        label="Training VehiTrack",
        patience=4,
    )
