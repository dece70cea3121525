"""The paper's HMM baseline."""

import numpy as np

from vtlib.core.attacks.base import Attack
from vtlib.core.attacks.viterbi import viterbi
from vtlib.core.models.moves import moves_of
from vtlib.core.traces.trips import Trips


class HMM(Attack):
    """The likeliest path (Viterbi) under first-order transitions learned from history."""

    name = "hmm"

    def locate(self, reports: Trips) -> np.ndarray:
        moves = moves_of(self.history)
        return viterbi(moves, self.prior, self.likelihood(reports), reports.offsets)
