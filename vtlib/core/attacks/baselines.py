"""Attacks that know nothing of how roads join up."""

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.attacks.base import Attack
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.trips import Trips

STALE = 1e9  # The variance of what a silent slot holds, as a multiple of a report's.


class Report(Attack):
    """Believe the report."""

    name = "report"
    _uses_likelihood = False

    def locate(self, reports: Trips) -> np.ndarray:
        return reports.node if reports.placed_km is None else reports.placed_km


class Bayes(Attack):
    """The likeliest node given each report alone, and the prior."""

    name = "bayes"

    def locate(self, reports: Trips) -> np.ndarray:
        likelihood, prior = self.likelihood(reports), self.prior
        best = reports.node.copy()
        for slot in range(reports.n_slots):
            nodes, value = likelihood.at(slot)
            if value.any():
                best[slot] = nodes[np.argmax(prior[nodes] * value)]
        return best


class Kalman(Attack):
    """A constant-velocity Kalman smoother with no map. Among nodes, its answer is snapped to one.

    Its one setting, how much velocity changes relative to the noise, is chosen on validation trips.
    """

    name = "kalman"
    _uses_likelihood = False

    def prepare(self, history: Trips, mechanism: Mechanism, rng: np.random.Generator) -> None:
        truth, reports = self._validation(mechanism)
        errors = {}
        for self.agility in 2.0 ** np.arange(-12, 9):
            errors[self.agility] = self._error_km(truth, reports)
        self.agility = min(errors, key=errors.__getitem__)

    def locate(self, reports: Trips) -> np.ndarray:
        found_km = kalman_smooth(
            np.array(reports.xy_km), reports.offsets, self.agility, ~reports.sent
        )
        return reports.roads.snap(found_km) if self.history.placed_km is None else found_km


@kernel()
def kalman_smooth(
    seen: np.ndarray, offsets: np.ndarray, agility: float, silent: np.ndarray
) -> np.ndarray:
    """Rauch-Tung-Striebel smoothing of each trip, with the noise's variance as the unit.

    Acceleration is white with variance `agility` a slot, and a trip's first velocity has ten times
    that. Both axes share one covariance [[a, b], [b, c]].
    """
    place, pace, gain = seen.copy(), np.zeros(seen.shape), np.zeros((len(seen), 4))
    for trip in range(len(offsets) - 1):
        first, end = offsets[trip], offsets[trip + 1]
        a, b, c = STALE if silent[first] else 1.0, 0.0, 10 * agility
        for n in range(first + 1, end):
            pa, pb, pc = a + 2 * b + c + agility / 3, b + c + agility / 2, c + agility
            det, noise = pa * pc - pb * pb, STALE if silent[n] else 1.0
            gain[n, 0], gain[n, 1] = ((a + b) * pc - b * pb) / det, (b * pa - (a + b) * pb) / det
            gain[n, 2], gain[n, 3] = ((b + c) * pc - c * pb) / det, (c * pa - (b + c) * pb) / det
            for axis in range(2):
                expected = place[n - 1, axis] + pace[n - 1, axis]
                surprise = (seen[n, axis] - expected) / (pa + noise)
                place[n, axis] = expected + pa * surprise
                pace[n, axis] = pace[n - 1, axis] + pb * surprise
            a, b, c = (
                pa * noise / (pa + noise),
                pb * noise / (pa + noise),
                pc - pb * pb / (pa + noise),
            )
        for n in range(end - 1, first, -1):
            for axis in range(2):
                off_place = place[n, axis] - place[n - 1, axis] - pace[n - 1, axis]
                off_pace = pace[n, axis] - pace[n - 1, axis]
                place[n - 1, axis] += gain[n, 0] * off_place + gain[n, 1] * off_pace
                pace[n - 1, axis] += gain[n, 2] * off_place + gain[n, 3] * off_pace
    return place
