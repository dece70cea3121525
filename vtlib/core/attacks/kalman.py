"""The Kalman smoother: the floor under every audit, as it needs no map and next to no history."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import owners
from vtlib.compiled import kernel
from vtlib.core.attacks.base import Attack, at_places
from vtlib.core.attacks.observations import observations_of
from vtlib.core.attacks.pairs import TrainingPairs
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.traces.stops import STOP_S
from vtlib.core.traces.trips import Trips

AGILITIES = 2.0 ** np.arange(-12, 9)
UNOBSERVED = 1e9  # The variance of a slot's own position, which matters only if nothing was sent.
FIRST_VELOCITY = 10.0  # The variance of a trip's first velocity, as a multiple of the agility.

# For a release's rows, which may be dense, far apart or wild.
TRAINING_SLOTS = 1500
VELOCITY_LASTS_S = 60.0  # Vehicles turn, so a velocity must not be carried through a long silence.
HUBER_MEDIANS = (0.5, 4.0)  # The first suits Laplace noise. The second only disarms wild rows.
REWEIGHTINGS = 5


class _Tuning(NamedTuple):
    agility: float  # The variance of a slot's change of velocity, relative to a report's.
    damping: float = 0.0  # The rate, per slot, at which velocity fades.
    huber_medians: float | None = None  # A report with a larger residual than this counts less.


class _Timeline(NamedTuple):
    """Each trip's slots and reports together, in order of time."""

    offsets: np.ndarray
    time: np.ndarray  # In slots from the trip's start.
    xy_km: np.ndarray
    is_report: np.ndarray


class Kalman(Attack):
    """A constant-velocity Kalman smoother that knows no map.

    It uses every report at its own time, however many a slot holds. On a release's rows it also
    lets velocity fade through a silence, and gives less weight to reports far from the track. It
    answers with points or, if history's vehicles are at nodes, with the nearest nodes.

    History settles only how closely it follows the reports, and the lag of their stamps. A few
    trips are enough for that.

    Parameters
    ----------
    aware : bool
        Whether it is tuned on the defence's reports. See `Attack`.
    """

    name = "kalman"
    _uses_likelihood = False

    def prepare(self, history: Trips, mechanism: Mechanism, rng: np.random.Generator) -> None:
        truth, reports = self._validation(mechanism)
        samples, self._lag_s = [(truth, reports)], 0.0
        tunings = [_Tuning(agility) for agility in AGILITIES]
        if reports.tracks:
            # A release may hold little or nothing of the validation vehicles.
            pairs = TrainingPairs(*mechanism._pairs(TRAINING_SLOTS, rng))
            samples.append((pairs.truth, pairs.reports))
            self._lag_s = pairs.fit_timing().lag_s
            damping = history.interval_s / VELOCITY_LASTS_S
            tunings = [_Tuning(a, damping, h) for a in AGILITIES[::2] for h in HUBER_MEDIANS]
        errors_km = np.zeros(len(tunings))
        for truth, reports in samples:
            timeline = _timeline(reports, self._lag_s)
            for i, tuning in enumerate(tunings):
                estimates = at_places(reports, self._places(timeline, tuning))
                errors_km[i] += truth.distance_km(estimates).sum()
        self._tuning = tunings[errors_km.argmin()]

    def locate(self, reports: Trips) -> np.ndarray:
        return self._places(_timeline(reports, self._lag_s), self._tuning)

    def _places(self, timeline: _Timeline, tuning: _Tuning) -> np.ndarray:
        found_km = _smoothed_km(timeline, tuning)[~timeline.is_report]
        return self.history.roads.snap(found_km) if self.history.placed_km is None else found_km


def _timeline(reports: Trips, lag_s: float) -> _Timeline:
    # A vehicle goes on sending for a while where it has parked.
    observed = observations_of(reports, lag_s=lag_s, margin_s=STOP_S)
    observed_at = (observed.time_s - reports.start_s[observed.trip]) / reports.interval_s
    time = np.r_[reports.step, observed_at]
    order = np.lexsort((time, np.r_[reports.owner, observed.trip]))
    return _Timeline(
        offsets=reports.offsets + observed.offsets,
        time=time[order],
        xy_km=np.r_[reports.xy_km, observed.xy_km][order],
        is_report=order >= reports.n_slots,
    )


def _smoothed_km(timeline: _Timeline, tuning: _Tuning) -> np.ndarray:
    """The position at each time. Huber's loss is minimised by reweighting the reports."""
    offsets, time, xy_km, is_report = timeline
    agility, damping, huber_medians = tuning
    variance = np.where(is_report, 1.0, UNOBSERVED)
    found_km = kalman_smooth(offsets, time, xy_km, variance, agility, damping)
    if huber_medians is None:
        return found_km
    trip = owners(offsets)[is_report]
    for _ in range(REWEIGHTINGS):
        residual_km = np.hypot(*(xy_km - found_km)[is_report].T) + 1e-6
        median_km = pd.Series(residual_km).groupby(trip).transform("median").to_numpy()
        variance[is_report] = np.maximum(residual_km / (huber_medians * median_km), 1)
        found_km = kalman_smooth(offsets, time, xy_km, variance, agility, damping)
    return found_km


@kernel(inline="always")
def _motion(gap: float, damping: float) -> tuple[float, float, float, float, float]:
    """How far a unit velocity carries in a gap, what is left of it, and the covariance added."""
    if damping * gap < 1e-3:  # The general form loses its digits here.
        return gap, 1.0, gap**3 / 3, gap**2 / 2, gap
    left = np.exp(-damping * gap)
    carried = (1 - left) / damping
    added_vv = (1 - left**2) / (2 * damping)
    added_xx = (gap - 2 * carried + added_vv) / damping**2
    return carried, left, added_xx, carried**2 / 2, added_vv


@kernel()
def kalman_smooth(
    offsets: np.ndarray,
    time: np.ndarray,
    observed: np.ndarray,
    variance: np.ndarray,
    agility: float,
    damping: float,
) -> np.ndarray:
    """Rauch-Tung-Striebel smoothing of position and velocity.

    Parameters
    ----------
    offsets : (n_trips + 1,) int array
        Where each trip's rows begin.
    time : (n,) float array
        It must not fall within a trip.
    observed : (n, 2) float array
    variance : (n,) float array
        Of each observation's noise, on each axis.
    agility : float
        The variance that white acceleration adds to the velocity in a unit of time.
    damping : float
        The rate at which velocity fades. At 0 this is the constant-velocity model.

    Returns
    -------
    (n, 2) float array
        The mean position at each time, given all of its trip's observations.
    """
    position, velocity = observed.copy(), np.zeros(observed.shape)
    back_gain, transition = np.zeros((len(time), 2, 2)), np.zeros((len(time), 2))
    for trip in range(len(offsets) - 1):
        first, end = offsets[trip], offsets[trip + 1]
        # Both axes share one covariance of position x and velocity v.
        xx, xv, vv = variance[first], 0.0, FIRST_VELOCITY * agility
        for n in range(first + 1, end):
            # Predict.
            carried, left, added_xx, added_xv, added_vv = _motion(time[n] - time[n - 1], damping)
            transition[n, 0], transition[n, 1] = carried, left
            x_with_next_x, x_with_next_v = xx + carried * xv, left * xv
            v_with_next_x, v_with_next_v = xv + carried * vv, left * vv
            xx = x_with_next_x + carried * v_with_next_x + agility * added_xx
            xv = left * v_with_next_x + agility * added_xv
            vv = left * v_with_next_v + agility * added_vv
            determinant = xx * vv - xv * xv
            back_gain[n, 0, 0] = (x_with_next_x * vv - x_with_next_v * xv) / determinant
            back_gain[n, 0, 1] = (x_with_next_v * xx - x_with_next_x * xv) / determinant
            back_gain[n, 1, 0] = (v_with_next_x * vv - v_with_next_v * xv) / determinant
            back_gain[n, 1, 1] = (v_with_next_v * xx - v_with_next_x * xv) / determinant

            # Update.
            total = xx + variance[n]
            for axis in range(2):
                expected = position[n - 1, axis] + carried * velocity[n - 1, axis]
                innovation = (observed[n, axis] - expected) / total
                position[n, axis] = expected + xx * innovation
                velocity[n, axis] = left * velocity[n - 1, axis] + xv * innovation
            vv -= xv * xv / total
            xv *= variance[n] / total
            xx *= variance[n] / total

        for n in range(end - 1, first, -1):
            carried, left = transition[n, 0], transition[n, 1]
            for axis in range(2):
                off_x = position[n, axis] - position[n - 1, axis] - carried * velocity[n - 1, axis]
                off_v = velocity[n, axis] - left * velocity[n - 1, axis]
                position[n - 1, axis] += back_gain[n, 0, 0] * off_x + back_gain[n, 0, 1] * off_v
                velocity[n - 1, axis] += back_gain[n, 1, 0] * off_x + back_gain[n, 1, 1] * off_v
    return position
