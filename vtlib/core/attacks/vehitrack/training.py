"""Training VehiTrack's BiLSTM on history that the attacker obfuscates itself (section 3.3.1)."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from vtlib.algorithms.bilstm.network import BiLSTM
from vtlib.algorithms.ragged import owners
from vtlib.core.attacks.base import batches
from vtlib.core.attacks.vehitrack.phase1 import VehiTrack1
from vtlib.core.cache import stream
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.models.drives import simulate_trips
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of
from vtlib.core.models.speeds import hour_of, hourly_times_s
from vtlib.core.models.training import (
    device,
    one_thread,
    train,
    weights_from_arrays,
    weights_to_arrays,
)
from vtlib.core.progress import bar
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips, join

SLOTS_PER_STEP = 375  # Of fresh training data.
MOST_DRAWS = 20  # Of one trip's reports, as in the paper.
THIN_SLOTS = 100_000  # History with fewer is topped up with simulated drives.
VALIDATION_SLOTS, VALIDATION_BATCH_TRIPS = 8000, 32
LEARNING_RATE, PATIENCE = 1e-2, 4
WARM_LEARNING_RATE, WARM_SPEEDUP = 5e-3, 6  # A warm start takes a sixth of the steps.
BATCH_SLOTS = 768
WINDOW = 32  # The most slots of one trip in a batch.
LENGTH_BAND = 0.15  # A batch draws on this share of the slots, ranked by their trips' lengths.
SCALE_FACTOR, LEAST_SCALE_KM = 1.5, 0.02  # The network's unit, from the moving average's error.
CROWD_NODES, CROWD_KM = 8, 0.05  # Nodes this close together are as good a guess as each other.


class Examples(NamedTuple):
    """Obfuscated trips for the network to learn from."""

    slots: Arrays  # Each slot's features, and its "true" node.
    offsets: np.ndarray  # Where each trip starts.


def trained_weights(mechanism: Mechanism, steps: int, seed: int, start: Arrays | None) -> Arrays:
    """Train against a mechanism, from scratch or from the weights `start`.

    Returns the weights, Phase 1's settings and the learning curve.
    """
    history, rng = mechanism.history, stream(seed, "vehitrack", mechanism._stream_label())
    enough_slots = min(THIN_SLOTS, steps * SLOTS_PER_STEP // 4)
    trips = _topped_up(history, 0 if mechanism.traits.on_fixes else enough_slots)
    learning_rate = LEARNING_RATE
    if start is not None:
        steps, learning_rate = math.ceil(steps / WARM_SPEEDUP), WARM_LEARNING_RATE

    phase1, n_slots = VehiTrack1().fit(history, mechanism, seed=seed), steps * SLOTS_PER_STEP
    training = _examples(phase1, trips, n_slots, rng)
    validation = _examples(phase1, history.parts[1], min(VALIDATION_SLOTS, n_slots // 4 + 1), rng)
    error_km = history.roads.xy_km[training.slots["true"]] - training.slots["average_km"]
    with one_thread(int(rng.integers(2**31))):
        network = network_of(history, start)
        network.scale_km.fill_(SCALE_FACTOR * np.hypot(*error_km.T).mean() + LEAST_SCALE_KM)
        curve = _fit(network, training, validation, steps, learning_rate, rng)
    settings = np.array([phase1.xi, phase1.slack])
    return weights_to_arrays(network) | {"phase1": settings, "curve": curve.to_numpy(float)}


def network_of(history: Trips, weights: Arrays | None) -> BiLSTM:
    """A network for history's roads, with these weights or else untrained."""
    features = _node_features(history) if weights is None else weights["weight.known"]
    network = BiLSTM(history.roads.xy_km, features).to(device())
    if weights is not None:
        weights_from_arrays(network, weights)
    return network


def _node_features(history: Trips) -> np.ndarray:
    """What traffic does at each node: how much there is, which way it flows and how fast."""
    roads, moves, prior = history.roads, moves_of(history), prior_of(history)
    origin = owners(moves.offsets)
    move_km = (roads.xy_km[moves.node] - roads.xy_km[origin]) @ [1, 1j]  # East + i north.
    # Squaring doubles the angle, so both directions of a street give the same axis.
    axis = (move_km / np.maximum(abs(move_km), 1e-9)) ** 2
    of_moves = move_km.real, move_km.imag, axis.real, axis.imag, abs(move_km), origin == moves.node
    means = [np.bincount(origin, moves.probability * column) for column in of_moves]

    distance_km, near = roads.tree.query(roads.xy_km, min(CROWD_NODES, roads.n_nodes))
    prior_around = (prior[near] * np.exp(-distance_km / CROWD_KM)).sum(axis=1)
    table = np.stack([np.log(prior), np.log(prior_around), *means], axis=1)
    table -= prior @ table
    return (table / (np.sqrt(prior @ table**2) + 1e-6)).astype(np.float32)


def _topped_up(history: Trips, n_slots: int) -> Trips:
    """The training trips, with simulated drives added if they have fewer than `n_slots`."""
    real = history.parts[0]
    if real.n_slots >= n_slots:
        return real

    def build() -> Arrays:
        usual_s = hourly_times_s(history)[np.unique(hour_of(real.start_s))].mean(0)
        missing, rng = n_slots - real.n_slots, stream(0, "top-up")
        simulated = simulate_trips(real, prior_of(history), usual_s, missing, rng)
        return join(real, simulated).to_arrays()

    def wrap(arrays: Arrays) -> Trips:
        return Trips.from_arrays(arrays, history.roads)

    return history.models.cached("top-up", build, wrap, modules=[__name__], settings=n_slots)


def _examples(phase1: VehiTrack1, trips: Trips, n_slots: int, rng: np.random.Generator) -> Examples:
    """Obfuscate about `n_slots` slots, drawing a trip again only when all have been used."""
    n_slots = math.ceil(n_slots * phase1._effort)
    trips = trips.sample(n_slots, rng)
    n_draws = np.clip(n_slots // trips.n_slots, 1, MOST_DRAWS)
    trips = trips[np.tile(np.arange(len(trips)), n_draws)]
    reports = phase1.mechanism.obfuscate(trips, rng)
    parts = [
        phase1._features(batch, phase1.likelihood(batch))
        for batch in bar(list(batches(reports)), "Running Phase 1")
    ]
    # Popped as they are joined, so that memory never holds all the features twice.
    slots = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    return Examples(slots | {"true": trips.node}, reports.offsets)


def _fit(
    network: BiLSTM,
    training: Examples,
    validation: Examples,
    steps: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Train on random windows of trips, and return the learning curve."""
    lengths = np.diff(training.offsets)
    by_length = np.argsort(lengths, kind="stable")
    slots_so_far = np.cumsum(lengths[by_length])

    def batch_loss() -> Tensor:
        # Trips of about the same length share a batch, so little of it is padding.
        quantiles = (rng.random() + LENGTH_BAND * rng.random(BATCH_SLOTS)) % 1
        trips = by_length[np.searchsorted(slots_so_far, quantiles * slots_so_far[-1])]
        length = np.minimum(lengths[trips], WINDOW)
        n_trips = np.searchsorted(np.cumsum(length), BATCH_SLOTS) + 1
        trips, length = trips[:n_trips], length[:n_trips]
        first = training.offsets[trips] + rng.integers(lengths[trips] - length + 1)
        return network.loss(network.batch(training.slots, first, length))

    sizes = np.diff(validation.offsets)
    n_groups = math.ceil(len(sizes) / VALIDATION_BATCH_TRIPS)
    groups = np.array_split(np.argsort(sizes, kind="stable"), n_groups)
    held_out = [network.batch(validation.slots, validation.offsets[g], sizes[g]) for g in groups]

    def validation_loss() -> float:
        losses = [float(network.loss(batch)) for batch in held_out]
        return float(np.average(losses, weights=[sizes[group].sum() for group in groups]))

    return train(
        network,
        batch_loss,
        validation_loss,
        steps=steps,
        learning_rate=learning_rate,
        label="Training VehiTrack",
        patience=PATIENCE,
        hidden_matrices=network.hidden_matrices(),
    )
