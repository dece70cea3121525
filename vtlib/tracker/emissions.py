"""What the reports say about each move, under a noise model, in the form that the lattice reads."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import offsets_of
from vtlib.compiled import kernel
from vtlib.core.attacks.observations import Observations
from vtlib.core.cache import stream
from vtlib.core.traces.trips import Trips
from vtlib.tracker.densities import level_of
from vtlib.tracker.noise import NoiseModel, innovations

RESTART_NODES = 16
ONWARD_SHARE = 0.7  # Just after a slot, a vehicle has probably driven on at this share of its pace.
# Vehicles turn, so over many slots the variance of the way driven grows with this power of time.
ROAMING_POWER = 1.7
ROAMING_SLOTS = 20_000
GUIDE_VARIANCES = 6  # The guide's squared reach, in variances of the next report on each axis.

REPORT = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("share", "f8"),  # How much of the slot's move is driven by the report's time.
        ("blur_km2", "f8"),  # The variance of the vehicle's place about that point.
        # The lasting noise is multiplied by `carry`, and its variance grows by `growth_km2`.
        ("carry", "f8"),
        ("growth_km2", "f8"),
        ("tabled_km2", "f8"),  # The part of that variance which the report's table already holds.
        ("table", "i8"),  # Which of `densities` judges the report, or -1 for a repeat.
        ("level", "i8"),
        ("zoom", "f8"),  # What brings the innovation to the table's own variance.
        ("scale_km", "f8"),
        ("norm", "f8"),  # What brings the table to a peak of 1.
        ("curve", "i8"),  # Which of `repeat_chances` applies, or -1.
        ("back_x", "f8"),  # The way from this report to the one before.
        ("back_y", "f8"),
    ]
)


class MoveEmissions(NamedTuple):
    """Slot n's moves are judged by the `reports` from `offsets[n]` up to `offsets[n + 1]`.

    Attributes
    ----------
    offsets : (n_slots + 1,) int array
    reports : (n_reports,) array of `REPORT`
    densities, repeat_chances : float arrays
        The noise model's tables.
    hold_scale_km : float
    from_truth : float
        1 if a hold counts distance from where the report was made, or else 0.
    lasting_km2, new_km2 : float
        As in `NoiseMemory`, but the first is 0 if states need carry no noise.
    guide : (n_slots, 3) float array
        The next report, and one over the square of its reach. It decides only what is pruned.
    restart : (n_slots, any) int array
        The nodes at which a lost track may begin again, or -1.
    nodes_km : (n_nodes, 2) float array
    """

    offsets: np.ndarray
    reports: np.ndarray
    densities: np.ndarray
    repeat_chances: np.ndarray
    hold_scale_km: float
    from_truth: float
    lasting_km2: float
    new_km2: float
    guide: np.ndarray
    restart: np.ndarray
    nodes_km: np.ndarray


def move_emissions(
    history: Trips,
    noise: NoiseModel,
    trips: Trips,
    observed: Observations,
    unsure_km2: np.ndarray,
    *,
    live: bool,
) -> tuple[MoveEmissions, np.ndarray]:
    """The emissions of some trips, and the log of the factor that scales each trip's likelihood.

    `observed` is free of bias and shift, to within each trip's variance `unsure_km2`.
    """
    holding, memory = noise.holding, noise.memory
    reports = np.zeros(len(observed.time_s), REPORT)
    reports["x"], reports["y"] = observed.xy_km.T
    slot, reports["share"], blur_km2 = _place_in_moves(history, noise, trips, observed, live)
    reports["blur_km2"] = blur_km2 + unsure_km2[observed.trip]
    reports["table"] = reports["curve"] = -1

    near = np.abs(observed.outside_s(trips)) <= trips.interval_s
    fresh = np.ones(len(reports), bool)
    if holding is not None:
        fresh = ~observed.repeats
        judged = near & (observed.run > 0)
        reports["curve"][judged] = holding.curve_of(observed)[judged]
        reports["back_x"], reports["back_y"] = (observed.previous_km - observed.xy_km).T
    sent_anew = observed.where(fresh)
    reports[fresh] = _with_tables(reports[fresh], noise, sent_anew.gaps_s)

    guide = np.zeros((trips.n_slots, 3))
    if not live:
        noise_km2 = memory.lasting_km2 + memory.new_km2 + noise.blur.during_km2 + unsure_km2
        guide = _guide(history, trips, sent_anew, slot[fresh], noise_km2)
    from_truth = holding is not None and holding.from_truth
    emissions = MoveEmissions(
        offsets=offsets_of(np.bincount(slot, minlength=trips.n_slots)),
        reports=reports,
        densities=noise.densities,
        repeat_chances=noise.repeat_chances,
        hold_scale_km=1.0 if holding is None else holding.scale_km,
        from_truth=float(from_truth),
        lasting_km2=memory.lasting_km2 if memory.fading_s or from_truth else 0.0,
        new_km2=memory.new_km2,
        guide=guide,
        restart=_restart_nodes(trips, observed.xy_km[near], slot[near]),
        nodes_km=np.array(trips.roads.xy_km),
    )
    return emissions, np.bincount(sent_anew.trip, np.log(reports["norm"][fresh]), len(trips))


def _roaming_km2(history: Trips, gap_s: np.ndarray) -> np.ndarray:
    """The variance, on each axis, of how far a vehicle drives in so long."""

    def in_one_slot() -> float:
        trips = history.parts[0].sample(ROAMING_SLOTS, stream(0, "roaming"))
        hops_km = np.diff(trips.xy_km, axis=0)[trips.step[1:] > 0]
        return float(np.mean(np.r_[hops_km.ravel(), 0.01] ** 2))

    slots = np.abs(gap_s) / history.interval_s
    return history.models.get("roaming", in_one_slot) * np.minimum(slots**2, slots**ROAMING_POWER)


def _place_in_moves(
    history: Trips, noise: NoiseModel, trips: Trips, observed: Observations, live: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each report: the slot that it is judged at, its share of the move there, and its blur.

    That is the first slot from its time on or, for a live tracker, the nearest.
    """
    trip = observed.trip
    steps = (observed.time_s - trips.start_s[trip]) / trips.interval_s
    step = np.ceil(steps - 0.5 * live - 1e-6).clip(0, trips.lengths[trip] - 1)
    slot = trips.offsets[trip] + step.astype(int)
    late = steps - step  # In slots. It is negative for a report made on the way.
    has_move = step > 0
    onward = has_move & (late > 0)
    share = 1 + np.where(onward, ONWARD_SHARE * np.minimum(late, 1), late * has_move)
    # A move tells where the vehicle was on the way, and some of where it went next.
    unexplained = np.where(onward, np.clip(late / 2, 0.5, 1), ~has_move)
    roaming_km2 = unexplained * _roaming_km2(history, late * trips.interval_s)
    # A slot's reports share the error of its nodes, which must not average out.
    n_sharing = np.maximum(np.bincount(slot, np.abs(late) < 1)[slot], 1)
    blur_km2 = noise.blur.during_km2 * n_sharing + roaming_km2

    # Beyond the moves, history shows whether vehicles stand at the trip's end or drive on.
    outside_s = observed.outside_s(trips)
    learned_km2 = noise.blur.outside(outside_s)
    beyond = ((outside_s < 0) | (late > 1)) & np.isfinite(learned_km2)
    share[beyond] = 1
    blur_km2[beyond] = learned_km2[beyond] * np.bincount(slot, beyond)[slot[beyond]]
    return slot, share, blur_km2


@kernel()
def _levels_of(variances_km2: np.ndarray) -> np.ndarray:
    return np.array([level_of(variance) for variance in variances_km2], np.int64)


def _with_tables(reports: np.ndarray, noise: NoiseModel, gap_s: np.ndarray) -> np.ndarray:
    """Fresh reports, with what the noise's memory and densities mean for each."""
    lasting_km2, new_km2, fading_s = noise.memory
    carry = np.exp(-gap_s / fading_s) if fading_s else 0.0
    reports["carry"] = carry
    reports["growth_km2"] = (1 - carry**2) * lasting_km2
    reports["tabled_km2"] = innovations(np.zeros((len(gap_s), 2)), gap_s, *noise.memory)[1]

    later = np.isfinite(gap_s) & bool(fading_s)
    zoom = np.where(later, np.sqrt(noise.usual_km2 / (reports["tabled_km2"] + new_km2)), 1)
    reports["table"], reports["zoom"] = later, zoom
    reports["level"] = _levels_of(reports["blur_km2"] * zoom**2)
    reports["scale_km"] = np.where(later, noise.later.scale_km, noise.first.scale_km) / zoom
    reports["norm"] = 1 / noise.densities.max(axis=(2, 3))[reports["table"], reports["level"]]
    return reports


def _guide(
    history: Trips, trips: Trips, observed: Observations, slot: np.ndarray, noise_km2: np.ndarray
) -> np.ndarray:
    """Through a silence, the beam is spent on the routes that lead toward the next report."""
    guide = np.zeros((trips.n_slots, 3))
    following = slot.searchsorted(np.arange(trips.n_slots), "right")
    led = following < observed.offsets[trips.owner + 1]
    following = following[led]
    variance = _roaming_km2(history, observed.time_s[following] - trips.time_s[led])
    variance += noise_km2[trips.owner[led]]
    guide[led] = np.c_[observed.xy_km[following], 1 / (GUIDE_VARIANCES * variance)]
    return guide


def _restart_nodes(trips: Trips, xy_km: np.ndarray, slot: np.ndarray) -> np.ndarray:
    """The nodes nearest to the median of each slot's reports."""
    n_nodes = min(RESTART_NODES, trips.roads.n_nodes)
    restart = np.full((trips.n_slots, n_nodes), -1, np.int32)
    medians_km = pd.DataFrame(xy_km).groupby(slot).median()
    restart[medians_km.index] = trips.roads.tree.query(medians_km.to_numpy(), n_nodes)[1]
    return restart
