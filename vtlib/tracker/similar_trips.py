"""A tracker for reports that show little more than where a trip began and ended."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from vtlib.algorithms.ragged import owners
from vtlib.core.attacks.base import Attack, Guesses, at_places, batches
from vtlib.core.beliefs import CREDIBLE_LEVEL, Beliefs, beliefs_of, joined, middle_km
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.roads.nearby import apart_km, within
from vtlib.core.traces.trips import Trips

LEARNING_SLOTS = 200_000
NEIGHBOURS = (10, 30, 100)  # The number that errs least on validation vehicles is taken.
DURATION_KM = 2.5  # Trips whose durations differ by a factor of e are as unlike as ends this far.
BLURS_KM = (0.025, 0.05, 0.1, 0.2, 0.4)  # Standard deviations. The least that covers is taken.
BLUR_REACH = 2.5  # In standard deviations.


class SimilarTrips(Attack):
    """Nearest neighbours: where history's trips with like first and last reports were by then.

    The smoother drives on from report to report, and with only two it loses its way. This attack
    needs no model of driving. An audit adds it for the mechanisms that hold rows back.

    Parameters
    ----------
    aware : bool
        Whether it knows the defence. See `Attack`.
    """

    name = "similar-trips"
    _uses_likelihood = False

    def prepare(self, history: Trips, mechanism: Mechanism, rng: np.random.Generator) -> None:
        truth, self._known = mechanism._pairs(LEARNING_SLOTS, rng)
        self._true_km, self._tree = truth.xy_km, KDTree(_features(self._known))
        truth, reports = self._validation(mechanism)
        errors_km = {}
        for self._n_neighbours in NEIGHBOURS:
            errors_km[self._n_neighbours] = self._error_km(truth, reports)
        self._n_neighbours = min(errors_km, key=errors_km.__getitem__)
        neighbours = self._neighbours(reports)
        for self._blur_km in BLURS_KM:
            self._validated = float(self._blurred(neighbours).hold(truth.node).mean())
            if self._validated >= CREDIBLE_LEVEL:
                break

    def _neighbours(self, reports: Trips) -> Beliefs:
        """At each slot, where the similar trips were after the same share of their time.

        Each is first moved and stretched, so that its first and last reports are this trip's.
        """
        known, ranks = self._known, np.arange(min(self._n_neighbours, len(self._known))) + 1
        features = _features(reports)
        trip = self._tree.query(features, ranks)[1][reports.owner]  # (slots, neighbours)
        share = ((reports.step + 0.5) / reports.lengths[reports.owner])[:, None]
        slot = known.offsets[trip] + (share * known.lengths[trip]).astype(int)
        off_km, share = features[reports.owner, None] - self._tree.data[trip], share[..., None]
        xy_km = self._true_km[slot] + (1 - share) * off_km[..., :2] + share * off_km[..., 2:4]
        node = reports.roads.snap(xy_km).ravel()
        return beliefs_of(np.arange(len(node)) // len(ranks), node, np.ones(len(node)), 0)

    def _blurred(self, beliefs: Beliefs) -> Beliefs:
        """Spread over the nodes around, as another driver takes another street."""
        roads, nodes = self.history.roads, np.unique(beliefs.node)
        offsets, near = within(roads, nodes, BLUR_REACH * self._blur_km)
        row = owners(offsets)
        weight = np.exp(-0.5 * (apart_km(roads, nodes[row], near) / self._blur_km) ** 2)
        weight *= self.prior[near]
        weight /= np.bincount(row, weight)[row]
        blur = csr_array((weight, (nodes[row], near)), shape=(roads.n_nodes, roads.n_nodes))
        return Beliefs.of_table(beliefs.table(roads) @ blur, 0)

    def locate(self, reports: Trips) -> np.ndarray:
        return middle_km(self._neighbours(reports), reports.roads)

    def _guess(self, reports: Trips) -> Guesses:
        beliefs = joined([self._blurred(self._neighbours(some)) for some in batches(reports)])
        return Guesses(at_places(reports, self.locate(reports)), {}, beliefs)


def _features(reports: Trips) -> np.ndarray:
    """Each trip's first and last report, and its duration."""
    first_km, last_km = reports.xy_km[reports.offsets[:-1]], reports.xy_km[reports.offsets[1:] - 1]
    return np.c_[first_km, last_km, DURATION_KM * np.log(reports.lengths)]
