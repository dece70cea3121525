"""Forward-backward inference for reports that fall between slots and depend on the past.

A report is compared with the point that the vehicle has then reached on its move. Beside its
probability, each state carries the mean and variance of the noise that lasts, as a Kalman filter
would along the paths into it. Where paths meet, their moments are pooled (the GPB1 approximation).
Without such noise, and with no pruning, the inference is exact.

So an emission depends on both ends of a move and on the state left, and cannot be looked up as in
core/inference/. Each slot lists its transitions (arcs.py), judges them (`_weigh`) and keeps the
best states (`_prune`). The backward pass retraces the arcs into those (retrace.py).
"""

import itertools
from collections.abc import Iterator

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.beliefs import Beliefs
from vtlib.core.inference.beam import INNER, Search, node_marginals, threshold
from vtlib.core.models.mobility import MarkovChain, fresh_state
from vtlib.tracker.arcs import (
    MASS,
    SUM_SQUARE,
    SUM_X,
    SUM_Y,
    Scratch,
    add_restarts,
    arcs_into,
    closeness,
    new_scratch,
)
from vtlib.tracker.densities import cell_of, level_of, ring_of
from vtlib.tracker.emissions import MoveEmissions
from vtlib.tracker.retrace import look_back, trace_of

CUT_SHARE = 0.1  # A transition is skipped if it carries less than this of the least state kept.
ARC_BEAMS = 30  # An arc is not retraced if its share of its state is under this many beams.
NEGLIGIBLE = 1e-8  # Of a posterior.
LEAST_WEIGHT = 1e-200  # Many wild reports in one slot must not leave every state at 0.


def infer(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: MoveEmissions,
    offsets: np.ndarray,
    live: bool,
    search: Search,
) -> Iterator[tuple[Beliefs, float]]:
    """Each trip's beliefs, and the log likelihood of its reports. Unlikely states always fold."""
    scratch, prior = new_scratch(chain, prior, search), np.array(prior)
    for first, end in itertools.pairwise(offsets.tolist()):
        *beliefs, log_likelihood = _trip(chain, prior, emissions, scratch, first, end, live, search)
        yield Beliefs(*beliefs), log_likelihood


@kernel(**INNER, fastmath=True)
def _weigh(emissions: MoveEmissions, scratch: Scratch, slot: int, n_arcs: int) -> int:
    """Judge each arc by the slot's reports, pool their moments by state, and count those states.

    The inner loop is written out because calls cost time.
    """
    reports, densities, xy = emissions.reports, emissions.densities, emissions.nodes_km
    repeat_chances, from_truth = emissions.repeat_chances, emissions.from_truth
    rows, arcs, place = scratch.rows, scratch.arcs, scratch.place
    reached, moments, carries = scratch.reached, scratch.moments, emissions.lasting_km2 > 0
    first, end = np.uint64(emissions.offsets[slot]), np.uint64(emissions.offsets[slot + 1])
    count = 0
    for i in range(n_arcs):
        arc = arcs[i]
        row, state = np.uint64(arc["row"]), np.uint64(arc["state"])
        u, v = np.uint64(arc["start"]), np.uint64(arc["end"])
        mass, weight = rows[MASS, row], np.float64(arc["chance"])
        mean_x = mean_y = variance = 0.0
        if carries:
            mean_x, mean_y = rows[SUM_X, row] / mass, rows[SUM_Y, row] / mass
            variance = max(rows[SUM_SQUARE, row] / mass - (mean_x**2 + mean_y**2) / 2, 0.0)

        for j in range(first, end):
            report = reports[j]
            noise_x = report["x"] - xy[u, 0] - report["share"] * (xy[v, 0] - xy[u, 0])
            noise_y = report["y"] - xy[u, 1] - report["share"] * (xy[v, 1] - xy[u, 1])
            is_repeat = report["table"] < 0
            if report["curve"] >= 0:  # The chance that the report before was held, or was not.
                gone_x = noise_x + report["back_x"] - from_truth * mean_x
                gone_y = noise_y + report["back_y"] - from_truth * mean_y
                ring = ring_of(np.sqrt(gone_x**2 + gone_y**2), emissions.hold_scale_km)
                level = level_of(report["blur_km2"] + from_truth * variance)
                held = repeat_chances[level, report["curve"], ring]
                weight *= held if is_repeat else 1 - held
            if is_repeat:
                continue
            level = report["level"]
            if carries:  # One step of the Kalman filter, which leaves the innovation as the noise.
                mean_x, mean_y = report["carry"] * mean_x, report["carry"] * mean_y
                variance = report["carry"] ** 2 * variance + report["growth_km2"]
                noise_x, noise_y = noise_x - mean_x, noise_y - mean_y
                if report["carry"] > 0:
                    doubt_km2 = max(variance - report["tabled_km2"], 0) + report["blur_km2"]
                    level = level_of(doubt_km2 * report["zoom"] ** 2)
                gain = variance / (variance + emissions.new_km2 + report["blur_km2"])
                mean_x, mean_y = mean_x + gain * noise_x, mean_y + gain * noise_y
                variance *= 1 - gain
            cell_x = np.uint64(cell_of(noise_x, report["scale_km"]))
            cell_y = np.uint64(cell_of(noise_y, report["scale_km"]))
            density = densities[np.uint64(report["table"]), np.uint64(level), cell_x, cell_y]
            weight *= density * report["norm"]
            if weight < LEAST_WEIGHT:
                weight = np.float64(LEAST_WEIGHT)
                break

        if not place[state]:
            reached[count] = state
            for k in range(4):
                moments[count, k] = 0.0
            count += 1
            place[state] = count
        at = np.uint64(place[state] - 1)
        scratch.arc_weight[i], scratch.arc_place[i] = weight, at
        mass *= weight
        moments[at, MASS] += mass
        if carries:
            moments[at, SUM_X] += mass * mean_x
            moments[at, SUM_Y] += mass * mean_y
            moments[at, SUM_SQUARE] += mass * (variance + (mean_x**2 + mean_y**2) / 2)
    return count


@kernel(**INNER, fastmath=True)
def _prune(
    chain: MarkovChain,
    emissions: MoveEmissions,
    scratch: Scratch,
    slot: int,
    count: int,
    search: Search,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The states within the beam, their rescaled moments, the scale, and the next step's cut."""
    place, reached, moments, fate = scratch.place, scratch.reached, scratch.moments, scratch.fate
    node_of, n_motions = chain.node, len(chain.standing)
    merit, peak, total = np.zeros(2 * count), 0.0, 0.0
    for i in range(count):
        merit[i] = moments[i, MASS] * closeness(emissions, slot, node_of[reached[i]])
        peak = max(peak, merit[i])
        total += merit[i]
    floor = max(search.beam, 1e-30) * peak

    least, size = threshold(merit[:count], floor, search.most_states // 2), count
    for i in range(count):
        fresh, fate[i] = fresh_state(node_of[reached[i]], n_motions), i
        if merit[i] >= least or reached[i] == fresh:
            continue
        if not place[fresh]:
            reached[size] = fresh
            for k in range(4):
                moments[size, k] = 0.0
            size += 1
            place[fresh] = size
        for k in range(4):
            moments[place[fresh] - 1, k] += moments[i, k]
        merit[place[fresh] - 1] += merit[i]
        merit[i], fate[i] = 0.0, place[fresh] - 1

    least = threshold(merit[:size], floor, search.most_states)
    room, n_kept = min(size, 2 * search.most_states), 0
    kept, kept_moments = np.empty(room, np.int32), np.empty((room, 4))
    kept_at = np.full(size, -1, np.int32)
    for i in range(size):
        place[reached[i]] = 0
        if merit[i] >= least and n_kept < room:
            kept[n_kept], kept_at[i] = reached[i], n_kept
            for k in range(4):
                kept_moments[n_kept, k] = moments[i, k] / total
            n_kept += 1
    for i in range(count):
        fate[i] = kept_at[fate[i]]
    return kept[:n_kept].copy(), kept_moments[:n_kept].copy(), total, CUT_SHARE * least / total


@kernel(error_model="numpy")
def _trip(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: MoveEmissions,
    scratch: Scratch,
    first: int,
    end: int,
    live: bool,
    search: Search,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, float]:
    """The fields of `Beliefs` and the log likelihood, for the slots from `first` up to `end`."""
    n_motions, log_likelihood, restarts = len(chain.standing), 0.0, 0
    states, weights, traces = [], [], []
    kept, moments, cut = scratch.reached[:0], scratch.moments[:0], 0.0
    for slot in range(first, end):
        listed = arcs_into(chain, prior, emissions, scratch, slot, kept, moments, cut, search.jump)
        n_arcs, sources_end, rows_end = listed
        if not n_arcs:  # The trip begins, or all was lost in a silence.
            anywhere = scratch.everywhere, scratch.starting
            n_arcs = add_restarts(scratch, n_motions, n_arcs, *anywhere, 1.0, emissions.lasting_km2)
        count = _weigh(emissions, scratch, slot, n_arcs)
        kept, moments, scale, cut = _prune(chain, emissions, scratch, slot, count, search)
        alpha, fresh_mass = moments[:, MASS].copy(), 0.0
        for i in range(len(kept)):
            fresh_mass += alpha[i] * (kept[i] % n_motions == n_motions - 1)
        restarts += slot > first and scale < 100 * search.jump and 2 * fresh_mass > alpha.sum()
        log_likelihood += np.log(scale)
        states.append(kept)
        weights.append(alpha)
        if slot > first and not live:
            listed = n_arcs, sources_end, rows_end
            traces.append(trace_of(scratch, listed, alpha, scale, ARC_BEAMS * search.beam))

    if not live:
        beta = np.empty(len(kept))
        for i in range(len(beta)):
            beta[i] = chain.ending[kept[i]]
        weights[-1] = weights[-1] * beta
        log_likelihood += np.log(weights[-1].sum())
        for step in range(len(traces) - 1, -1, -1):
            beta = look_back(chain, scratch, traces[step], beta, states[step], search.jump)
            weights[step] = weights[step] * beta

    offsets, nodes, probability = node_marginals(
        chain.node, states, weights, NEGLIGIBLE, scratch.by_node, scratch.reached
    )
    return offsets, nodes, probability, restarts, log_likelihood
