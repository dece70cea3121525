"""VehiTrack in full: Phase 1's posteriors refined by a bidirectional LSTM (section 3.3)."""

import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from vtlib.core.attacks.base import Attack, batches
from vtlib.core.attacks.vehitrack.features import node_features, slot_features
from vtlib.core.attacks.vehitrack.phase1 import VehiTrack1
from vtlib.core.cache import stream
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.laplace import Laplace
from vtlib.core.models.learned import learned
from vtlib.core.models.prior import prior_of
from vtlib.core.models.speeds import hourly_times_s
from vtlib.core.progress import bar
from vtlib.core.store import Arrays, load_arrays, pack, save_arrays, unpack
from vtlib.core.traces.trips import Trips, join
from vtlib.errors import InputError, whole
from vtlib.matching.fleet import simulate_trips

if TYPE_CHECKING:
    from vtlib.core.attacks.vehitrack.bilstm import BiLSTM

STEPS, WARM_SHARE = 3000, 6
SLOTS_PER_STEP = 150  # Of fresh training data.
MOST_DRAWS = 20
THIN_SLOTS = 100_000  # History with fewer is topped up with simulated drives.
PARENT_EPS_PER_KM = 5.0
KIND = "VehiTrack model"


class VehiTrack(Attack):
    """The paper's attack, trained on history obfuscated by the mechanism under attack.

    `steps` bounds training from scratch. With `warm_start`, it begins from the network trained
    against `Laplace` at ε = 5, which is fitted once for a history, and takes a sixth of the steps.
    """

    name = "vehitrack"
    _trains = True

    def __init__(
        self, *, steps: int | None = None, warm_start: bool = True, aware: bool = True
    ) -> None:
        super().__init__(aware=aware)
        self.steps = STEPS if steps is None else whole("steps", steps)
        self.warm_start = bool(warm_start)

    def prepare(self, history: Trips, mechanism: Mechanism, rng: np.random.Generator) -> None:
        parent = Laplace(eps_per_km=PARENT_EPS_PER_KM).fit(history)
        start = None
        if self.warm_start and mechanism._stream_label() != parent._stream_label():
            start = lambda: self._trained(parent, None)  # noqa: E731
        self._use(self._trained(mechanism, start))

    def _trained(self, mechanism: Mechanism, start: Callable[[], Arrays] | None) -> Arrays:
        settings = [self.steps, self._seed, start is not None]

        def build() -> Arrays:
            return _train(mechanism, self.steps, self._seed, start() if start else None)

        return mechanism.learn("vehitrack", settings, __name__, build)

    def _use(self, arrays: Arrays) -> None:
        from vtlib.core.models.training import one_thread

        self._arrays = arrays
        self._phase1 = VehiTrack1()
        self._phase1._adopt(self.history, self.mechanism, self._seed)
        self._phase1.xi, self._phase1.slack = arrays["phase1"].tolist()
        with one_thread(0):
            self._network = _network(self.history, arrays).eval()

    @property
    def curve(self) -> pd.DataFrame:
        """Training and validation loss by step."""
        curve = pd.DataFrame(
            self._arrays["curve"], columns=["step", "train_loss", "validation_loss"]
        )
        return curve.astype({"step": int})

    def locate(self, reports: Trips) -> np.ndarray:
        from vtlib.core.attacks.vehitrack.bilstm import decode
        from vtlib.core.models.training import one_thread

        slots = slot_features(self._phase1, reports, self.likelihood(reports))
        with one_thread():
            return decode(self._network, slots, reports.offsets)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trained network to an .npz file."""
        notes = [self.history.roads.fingerprint, self.settings(), self._floor]
        save_arrays(path, KIND, self._arrays | {"notes": pack(notes)})

    @classmethod
    def load(cls, path: str | os.PathLike[str], mechanism: Mechanism) -> Self:
        """A saved attack, ready to use against a fitted mechanism on the same roads."""
        arrays = load_arrays(path, KIND)
        fingerprint, settings, floor = unpack(arrays.pop("notes"))
        if fingerprint != mechanism.roads.fingerprint:
            raise InputError(f"{path} was trained on other roads. Fit a new VehiTrack on these.")
        attack = cls(**settings)
        attack._adopt(mechanism.history, mechanism, None)
        attack._use(arrays)
        attack._floor = floor
        return attack


def _network(history: Trips, weights: Arrays | None) -> "BiLSTM":
    from vtlib.core.attacks.vehitrack.bilstm import BiLSTM
    from vtlib.core.models.training import weights_from_arrays

    known = node_features(history) if weights is None else weights["weight.known"]
    network = BiLSTM(history.roads.xy_km, known)
    if weights is not None:
        weights_from_arrays(network, weights)
    return network


def _topped_up(history: Trips, n_slots: int) -> Trips:
    """The training trips, with simulated drives added if they have fewer than `n_slots`."""
    train = history.parts[0]
    if train.n_slots >= n_slots:
        return train

    def build() -> Arrays:
        usual_s = hourly_times_s(history)[np.unique(train.start_s // 3600 % 24).astype(int)].mean(0)
        missing, rng = n_slots - train.n_slots, stream(0, "top-up")
        return join(
            train, simulate_trips(train, prior_of(history), usual_s, missing, rng)
        ).to_arrays()

    roads = history.roads
    return learned(
        history, "top-up", n_slots, [__name__], build, lambda a: Trips.from_arrays(a, roads)
    )


def _examples(
    phase1: VehiTrack1, trips: Trips, n_slots: int, rng: np.random.Generator
) -> tuple[Arrays, np.ndarray]:
    """Obfuscate about `n_slots` slots, drawing a trip again only when all have been used."""
    n_slots = math.ceil(n_slots * phase1._effort)
    trips = trips.sample(n_slots, rng)
    trips = trips[np.tile(np.arange(len(trips)), np.clip(n_slots // trips.n_slots, 1, MOST_DRAWS))]
    sent = phase1.mechanism.obfuscate(trips, rng)
    reports = list(batches(sent))
    parts = [
        slot_features(phase1, r, phase1.likelihood(r)) for r in bar(reports, "Running Phase 1")
    ]
    slots = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    return slots | {"true": trips.node}, sent.offsets


def _train(mechanism: Mechanism, steps: int, seed: int, start: Arrays | None) -> Arrays:
    from vtlib.core.attacks.vehitrack import bilstm
    from vtlib.core.models.training import one_thread, weights_to_arrays

    history, rng = mechanism.history, stream(seed, "vehitrack", mechanism._stream_label())
    wanted = min(THIN_SLOTS, steps * SLOTS_PER_STEP // 4)
    trips = _topped_up(history, 0 if mechanism._on_fixes else wanted)
    steps = steps if start is None else -(-steps // WARM_SHARE)
    phase1 = VehiTrack1().fit(history, mechanism, seed=seed)
    training = _examples(phase1, trips, steps * SLOTS_PER_STEP, rng)
    validation = _examples(
        phase1, history.parts[1], min(8000, steps * SLOTS_PER_STEP // 4 + 1), rng
    )
    slots = training[0]
    off_km = history.roads.xy_km[slots["true"]] - slots["average_km"]
    with one_thread(int(rng.integers(2**31))):
        network = _network(history, start)
        network.scale_km.fill_(1.5 * np.hypot(*off_km.T).mean() + 0.02)
        rate = 5e-3 if start is None else 3e-3
        curve = bilstm.fit(network, training, validation, steps=steps, learning_rate=rate, rng=rng)
    chosen = {"phase1": np.array([phase1.xi, phase1.slack]), "curve": curve.to_numpy(float)}
    return weights_to_arrays(network) | chosen
