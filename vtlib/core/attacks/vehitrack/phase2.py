"""VehiTrack in full: Phase 1's posteriors refined by a bidirectional LSTM (section 3.3).

What needs torch is imported inside the methods, so that naming the attack does not load it.
"""

import os
from typing import Self

import numpy as np
import pandas as pd

from vtlib.core.attacks.base import Attack
from vtlib.core.attacks.vehitrack.phase1 import VehiTrack1
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.laplace import Laplace
from vtlib.core.store import Arrays, load_arrays, pack, save_arrays, unpack
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, whole

STEPS = 1200
PARENT_EPS_PER_KM = 5.0  # A warm start begins from the network trained against this noise.
KIND = "VehiTrack model"


class VehiTrack(Attack):
    """The paper's attack, trained on history obfuscated by the mechanism under attack.

    It runs `vt.algorithms.bayesian_filter`, and then `vt.algorithms.BiLSTM` on the posteriors.

    Parameters
    ----------
    steps : int, optional
        The most steps of training from scratch. By default 1,200.
    warm_start : bool
        Begin from the network trained against `Laplace` at ε = 5, which is fitted once for a
        history, and take a sixth of the steps.
    aware : bool
        Whether it knows of a defence, or assumes the mechanism that the defence is built on.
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
        is_warm = self.warm_start and mechanism._stream_label() != parent._stream_label()
        self._use(self._trained(mechanism, parent if is_warm else None))

    def _trained(self, mechanism: Mechanism, parent: Mechanism | None) -> Arrays:
        """The weights against a mechanism, cached, and starting from those against `parent`."""

        def build() -> Arrays:
            from vtlib.core.attacks.vehitrack.training import trained_weights

            start = None if parent is None else self._trained(parent, None)
            return trained_weights(mechanism, self.steps, self._seed, start)

        settings = [self.steps, self._seed, parent is not None]
        return mechanism.learn("vehitrack", settings, __name__, build)

    def _use(self, arrays: Arrays) -> None:
        """Set up both phases from what training gave."""
        from vtlib.core.attacks.vehitrack.training import network_of
        from vtlib.core.models.training import one_thread

        self._arrays = arrays
        self._phase1 = VehiTrack1()
        self._phase1._adopt(self.history, self.mechanism, self._seed)
        self._phase1.xi, self._phase1.slack = arrays["phase1"].tolist()
        with one_thread(0):  # Building layers draws weights; not from the caller's stream.
            self._network = network_of(self.history, arrays).eval()

    @property
    def curve(self) -> pd.DataFrame:
        """The `train_loss` and `validation_loss` by `step`."""
        from vtlib.core.models.training import curve_frame

        return curve_frame(self._arrays["curve"])

    def locate(self, reports: Trips) -> np.ndarray:
        from vtlib.core.models.training import one_thread

        slots = self._phase1._features(reports, self.likelihood(reports))
        with one_thread():
            return self._network.decode(slots, reports.offsets)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trained network to an .npz file."""
        notes = [self.history.roads.fingerprint, self.settings(), self._floor]
        save_arrays(path, KIND, self._arrays | {"notes": pack(notes)})

    @classmethod
    def load(cls, path: str | os.PathLike[str], mechanism: Mechanism) -> Self:
        """Read a saved attack, ready to use against a fitted mechanism on the same roads."""
        arrays = load_arrays(path, KIND)
        fingerprint, settings, floor = unpack(arrays.pop("notes"))
        if fingerprint != mechanism.roads.fingerprint:
            raise InputError(f"{path} was trained on other roads. Fit a new VehiTrack on these.")
        attack = cls(**settings)
        attack._adopt(mechanism.history, mechanism, None)
        attack._use(arrays)
        attack._floor = floor
        return attack
