"""Forward-backward inference for reports that fall between slots and depend on the past.

A report is compared with the point that the vehicle has then reached on its move. Beside its
probability, each state carries the mean and variance of the noise that lasts, as a Kalman filter
would along the paths into it. Where paths meet, their moments are pooled (the GPB1 approximation).
Without such noise, and with no pruning, the inference is exact.

So an emission depends on both ends of a move and on the state left, and cannot be looked up as in
core/inference/. Each slot lists its transitions (`_expand`), judges them (`_weigh`)
and keeps the best states (`_prune`). The backward pass lists and judges them again.

A state's *moments* are four numbers: its mass, and that times the lasting noise's mean x, mean y
and mean square on an axis. Moments of paths that meet simply add.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import span
from vtlib.compiled import kernel
from vtlib.core.beliefs import Beliefs
from vtlib.core.inference.beam import INNER, Search, node_marginals, threshold
from vtlib.core.models.mobility import MarkovChain, fresh_state
from vtlib.tracker.densities import cell_of, level_of, ring_of
from vtlib.tracker.emissions import MoveEmissions

MOST_ARCS = 3_000_000
FAN_OUT = 10  # About how many moves share the mass that falls back on road geometry.
CUT_SHARE = 0.1  # A transition is skipped if it carries less than this of the least state kept.
NEGLIGIBLE = 1e-8  # Of a posterior.
LEAST_WEIGHT = 1e-200  # Many wild reports in one slot must not leave every state at 0.
RESTART_ROW = 0

MASS, SUM_X, SUM_Y, SUM_SQUARE = range(4)  # The moments.
ARC = np.dtype([("row", "i4"), ("start", "i4"), ("end", "i4"), ("state", "i4"), ("chance", "f4")])


class _Scratch(NamedTuple):
    """Room for one slot's work.

    Transitions, or arcs, leave from *rows* of moments. The first row is for restarts. Then come the
    sources, which are the states and those that they back off to. Last, each node that is left by
    road geometry has a row for each next motion.
    """

    rows: np.ndarray  # (4, any)
    sources: np.ndarray  # By row: its state.
    by_geometry: np.ndarray  # By source's row: whether it moves by road geometry.
    motion_row: np.ndarray  # By source's row: the first row of its node's motions.
    node_row: np.ndarray  # By node: the same. All zero between steps.
    arcs: np.ndarray
    reached: np.ndarray  # The states that arcs lead to.
    moments: np.ndarray  # (any, 4): of those states.
    place: np.ndarray  # By state: its row, or one more than its place in `reached`. Zero if unused.
    everywhere: np.ndarray  # All nodes.
    starting: np.ndarray  # By node: the chance that a trip starts there.
    by_node: np.ndarray  # A sparse vector for `node_marginals`.


def _scratch(chain: MarkovChain, prior: np.ndarray, search: Search) -> _Scratch:
    n_states, n_nodes = len(chain.node), len(prior)
    n_arcs = MOST_ARCS + n_nodes  # Pages that are never written cost nothing.
    n_sources = min(n_states, 8 * search.most_states) + 1
    n_motion_rows = min(n_nodes, 2 * search.most_states) * len(chain.standing)
    return _Scratch(
        rows=np.empty((4, n_sources + n_motion_rows)),
        sources=np.empty(n_sources, np.int32),
        by_geometry=np.empty(n_sources, bool),
        motion_row=np.empty(n_sources, np.int32),
        node_row=np.zeros(n_nodes, np.int32),
        arcs=np.empty(n_arcs, ARC),
        reached=np.empty(n_arcs + n_nodes, np.int32),
        moments=np.empty((n_arcs + n_nodes, 4)),
        place=np.zeros(n_states, np.int32),
        everywhere=np.arange(n_nodes, dtype=np.int32),
        starting=prior * chain.starting,
        by_node=np.zeros(n_nodes),
    )


def infer(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: MoveEmissions,
    offsets: np.ndarray,
    live: bool,
    search: Search,
) -> Iterator[tuple[Beliefs, float]]:
    """Each trip's beliefs, and the log likelihood of its reports. Unlikely states always fold."""
    scratch, prior = _scratch(chain, prior, search), np.array(prior)
    for first, end in itertools.pairwise(offsets.tolist()):
        *beliefs, log_likelihood = _trip(chain, prior, emissions, scratch, first, end, live, search)
        yield Beliefs(*beliefs), log_likelihood


@kernel(inline="always", fastmath=True)
def _closeness(emissions: MoveEmissions, slot: int, node: int) -> float:
    """How well a node suits the next report. It decides what is pruned, and nothing else."""
    x = emissions.nodes_km[node, 0] - emissions.guide[slot, 0]
    y = emissions.nodes_km[node, 1] - emissions.guide[slot, 1]
    return 1 / (1 + (x * x + y * y) * emissions.guide[slot, 2]) ** 4


@kernel(inline="always")
def _add_arc(
    arcs: np.ndarray, count: int, row: int, start: int, end: int, state: int, chance: float
) -> int:
    arc = arcs[count]
    arc["row"], arc["start"], arc["end"] = row, start, end
    arc["state"], arc["chance"] = state, chance
    return min(count + 1, len(arcs) - 1)


@kernel(**INNER, fastmath=True)
def _back_off(
    chain: MarkovChain, scratch: _Scratch, states: np.ndarray, moments: np.ndarray, n_moments: int
) -> int:
    """Fill the sources' rows with what goes on from each or backs off to it. Returns their end."""
    rows, place, sources_end = scratch.rows, scratch.place, 1
    for i in range(len(states)):
        state = states[i]
        share = 1.0 - chain.ending[state]
        while state >= 0:
            if not place[state]:
                scratch.sources[sources_end] = state
                place[state] = sources_end
                for k in range(4):
                    rows[k, sources_end] = 0.0
                sources_end += 1
            for k in range(n_moments):
                rows[k, place[state]] += share * moments[i, k]
            share *= chain.backoff[state]
            state = chain.parent[state]
    for row in range(1, sources_end):
        place[scratch.sources[row]] = 0
    return sources_end


@kernel(**INNER, fastmath=True)
def _expand(
    chain: MarkovChain,
    emissions: MoveEmissions,
    scratch: _Scratch,
    slot: int,
    states: np.ndarray,
    moments: np.ndarray,
    cut: float,
) -> tuple[int, int, int]:
    """List the arcs that carry more than `cut` from `states` into `slot`.

    Returns the number of arcs, the end of the sources' rows, and the end of all rows.
    """
    rows, sources, node_row, arcs = scratch.rows, scratch.sources, scratch.node_row, scratch.arcs
    n_motions, n_moments = len(chain.standing), 4 if emissions.lasting_km2 > 0 else 1
    sources_end = _back_off(chain, scratch, states, moments, n_moments)
    n_arcs, rows_end = 0, sources_end
    for row in range(1, sources_end):
        source = sources[row]
        node = chain.node[source]
        least_chance = cut / (_closeness(emissions, slot - 1, node) * rows[MASS, row])
        for arc in span(chain.arc_offsets, source):
            chance = chain.arc_probability[arc]
            if chance < least_chance:
                break
            end = chain.move_node[chain.arc_move[arc]]
            n_arcs = _add_arc(arcs, n_arcs, row, node, end, chain.arc_state[arc], chance)

        backoff, motion = chain.backoff[source], source % n_motions
        scratch.by_geometry[row] = chain.parent[source] < 0 and backoff >= FAN_OUT * least_chance
        if not scratch.by_geometry[row]:
            continue
        is_new = not node_row[node]
        if is_new:
            node_row[node] = rows_end
            rows_end += n_motions
        scratch.motion_row[row] = node_row[node]
        momentum = chain.momentum[motion]
        for k in range(n_moments):
            amount, pooled = rows[k, row] * backoff, rows[k, node_row[node] :]
            for m in range(n_motions):
                pooled[m] = amount * momentum[m] + (0.0 if is_new else pooled[m])
        if chain.stay_move[node] >= 0:
            stay = backoff * chain.move_weight[chain.stay_move[node]] * momentum[n_motions - 1]
            standing = node * n_motions + chain.standing[motion]
            n_arcs = _add_arc(arcs, n_arcs, row, node, node, standing, stay)

    for row in range(1, sources_end):
        node = chain.node[sources[row]]
        if not node_row[node]:
            continue
        first_row, node_row[node] = node_row[node], 0
        least_mass = cut / _closeness(emissions, slot - 1, node)
        for move in span(chain.move_offsets, node):
            at, weight = first_row + np.int64(chain.move_motion[move]), chain.move_weight[move]
            if rows[MASS, at] * weight > least_mass and chain.move_state[move] >= 0:
                end, state = chain.move_node[move], chain.move_state[move]
                n_arcs = _add_arc(arcs, n_arcs, at, node, end, state, weight)
    return n_arcs, sources_end, rows_end


@kernel(**INNER, fastmath=True)
def _restart(
    scratch: _Scratch,
    n_motions: int,
    n_arcs: int,
    nodes: np.ndarray,
    chance: np.ndarray,
    mass: float,
    lasting_km2: float,
) -> int:
    """Add arcs by which `mass` starts afresh at each of `nodes`, and count all the arcs."""
    rows = scratch.rows
    rows[MASS, RESTART_ROW] = mass
    rows[SUM_X, RESTART_ROW] = rows[SUM_Y, RESTART_ROW] = 0.0
    rows[SUM_SQUARE, RESTART_ROW] = mass * lasting_km2
    for node in nodes:
        if node >= 0 and mass > 0:
            state = fresh_state(node, n_motions)
            n_arcs = _add_arc(scratch.arcs, n_arcs, RESTART_ROW, node, node, state, chance[node])
    return n_arcs


@kernel(**INNER, fastmath=True)
def _weigh(
    emissions: MoveEmissions,
    scratch: _Scratch,
    slot: int,
    n_arcs: int,
    n_motions: int,
    beta: np.ndarray,
    row_beta: np.ndarray,
) -> int:
    """Judge each arc by the slot's reports.

    Going forward, `beta` is empty: pool the arcs' moments by state, and count the states reached.
    Going backward, add to `row_beta` the `beta` of the states that have a place. One function does
    both so that they cannot disagree, and its inner loop is written out because calls cost time.
    """
    reports, densities, xy = emissions.reports, emissions.densities, emissions.nodes_km
    repeat_chances, from_truth = emissions.repeat_chances, emissions.from_truth
    rows, arcs, place = scratch.rows, scratch.arcs, scratch.place
    reached, moments = scratch.reached, scratch.moments
    carries, backward = emissions.lasting_km2 > 0, len(beta) > 0
    first, end = np.uint64(emissions.offsets[slot]), np.uint64(emissions.offsets[slot + 1])
    count = 0
    for i in range(n_arcs):
        arc = arcs[i]
        row, state = np.uint64(arc["row"]), np.uint64(arc["state"])
        if backward and not place[state]:  # It was folded.
            state = np.uint64(fresh_state(arc["end"], n_motions))
        if backward and place[state] <= 0:
            continue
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

        if backward:
            row_beta[row] += weight * beta[place[state] - 1]
            continue
        if not place[state]:
            reached[count] = state
            for k in range(4):
                moments[count, k] = 0.0
            count += 1
            place[state] = count
        at = np.uint64(place[state] - 1)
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
    scratch: _Scratch,
    slot: int,
    count: int,
    search: Search,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The states within the beam, their rescaled moments, the scale, and the next step's cut."""
    place, reached, moments = scratch.place, scratch.reached, scratch.moments
    node_of, n_motions = chain.node, len(chain.standing)
    merit, peak, total = np.zeros(2 * count), 0.0, 0.0
    for i in range(count):
        merit[i] = moments[i, MASS] * _closeness(emissions, slot, node_of[reached[i]])
        peak = max(peak, merit[i])
        total += merit[i]
    floor = max(search.beam, 1e-30) * peak

    least, size = threshold(merit[:count], floor, search.most_states // 2), count
    for i in range(count):
        fresh = fresh_state(node_of[reached[i]], n_motions)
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
        merit[i] = 0.0

    least = threshold(merit[:size], floor, search.most_states)
    room, n_kept = min(size, 2 * search.most_states), 0
    kept, kept_moments = np.empty(room, np.int32), np.empty((room, 4))
    for i in range(size):
        place[reached[i]] = 0
        if merit[i] >= least and n_kept < room:
            kept[n_kept] = reached[i]
            for k in range(4):
                kept_moments[n_kept, k] = moments[i, k] / total
            n_kept += 1
    return kept[:n_kept].copy(), kept_moments[:n_kept].copy(), total, CUT_SHARE * least / total


@kernel(**INNER, fastmath=True)
def _look_back(
    chain: MarkovChain,
    scratch: _Scratch,
    states: np.ndarray,
    sources_end: int,
    row_beta: np.ndarray,
    jump: float,
) -> np.ndarray:
    """From each row's beta, that of the `states` which fed the rows, scaled to a peak of 1."""
    n_motions, sources, place = len(chain.standing), scratch.sources, scratch.place
    for row in range(1, sources_end):
        source = sources[row]
        place[source] = row
        if scratch.by_geometry[row]:
            momentum, first_row = chain.momentum[source % n_motions], scratch.motion_row[row]
            for m in range(n_motions):
                row_beta[row] += chain.backoff[source] * momentum[m] * row_beta[first_row + m]
    beta, peak = np.empty(len(states)), 0.0
    for i in range(len(states)):
        state = states[i]
        share = 1.0 - chain.ending[state]
        beta[i] = jump * row_beta[RESTART_ROW] + 1e-300
        while state >= 0:
            beta[i] += share * row_beta[place[state]]
            share *= chain.backoff[state]
            state = chain.parent[state]
        peak = max(peak, beta[i])
    for row in range(1, sources_end):
        place[sources[row]] = 0
    for i in range(len(states)):
        beta[i] /= peak
    return beta


@kernel(**INNER)
def _arcs_into(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: MoveEmissions,
    scratch: _Scratch,
    slot: int,
    states: np.ndarray,
    moments: np.ndarray,
    cut: float,
    jump: float,
) -> tuple[int, int, int]:
    """As `_expand`, with the arcs of a restart too."""
    n_arcs, sources_end, rows_end = _expand(chain, emissions, scratch, slot, states, moments, cut)
    jumping, nodes = jump * moments[:, MASS].sum(), emissions.restart[slot]
    n_motions, lasting_km2 = len(chain.standing), emissions.lasting_km2
    n_arcs = _restart(scratch, n_motions, n_arcs, nodes, prior, jumping, lasting_km2)
    return n_arcs, sources_end, rows_end


@kernel(error_model="numpy")
def _trip(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: MoveEmissions,
    scratch: _Scratch,
    first: int,
    end: int,
    live: bool,
    search: Search,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, float]:
    """The fields of `Beliefs` and the log likelihood, for the slots from `first` up to `end`."""
    n_motions, place, none = len(chain.standing), scratch.place, np.empty(0)
    # Each list begins with an empty entry, for the time before the trip.
    states, moments, weights, cuts = [scratch.reached[:0]], [scratch.moments[:0]], [none], [0.0]
    log_likelihood, restarts = 0.0, 0
    for slot in range(first, end):
        before = states[-1], moments[-1], cuts[-1]
        n_arcs = _arcs_into(chain, prior, emissions, scratch, slot, *before, search.jump)[0]
        if not n_arcs:  # The trip begins, or all was lost in a silence.
            anywhere = scratch.everywhere, scratch.starting
            n_arcs = _restart(scratch, n_motions, n_arcs, *anywhere, 1.0, emissions.lasting_km2)
        count = _weigh(emissions, scratch, slot, n_arcs, n_motions, none, none)
        kept, kept_moments, scale, cut = _prune(chain, emissions, scratch, slot, count, search)
        alpha, fresh_mass = kept_moments[:, MASS].copy(), 0.0
        for i in range(len(kept)):
            fresh_mass += alpha[i] * (kept[i] % n_motions == n_motions - 1)
        restarts += slot > first and scale < 100 * search.jump and 2 * fresh_mass > alpha.sum()
        log_likelihood += np.log(scale)
        states.append(kept)
        moments.append(kept_moments)
        weights.append(alpha)
        cuts.append(cut)

    beta = np.empty(len(states[-1]))
    for i in range(len(beta)):
        beta[i] = chain.ending[states[-1][i]]
    for step in range(0 if live else end - first, 0, -1):
        slot, kept, weight = first + step - 1, states[step], weights[step]
        for i in range(len(kept)):
            weight[i] *= beta[i]
        total = weight.sum()
        if slot == end - 1:
            log_likelihood += np.log(total)
        if slot == first:
            break
        before = states[step - 1], moments[step - 1], cuts[step - 1]
        listed = _arcs_into(chain, prior, emissions, scratch, slot, *before, search.jump)
        n_arcs, sources_end, rows_end = listed
        for i in range(len(kept)):  # Arcs into states that hardly matter are not judged again.
            place[kept[i]] = i + 1 if weight[i] > total * search.beam / 100 else -1
        row_beta = np.zeros(rows_end)
        _weigh(emissions, scratch, slot, n_arcs, n_motions, beta, row_beta)
        for i in range(len(kept)):
            place[kept[i]] = 0
        beta = _look_back(chain, scratch, states[step - 1], sources_end, row_beta, search.jump)

    offsets, nodes, probability = node_marginals(
        chain.node, states[1:], weights[1:], NEGLIGIBLE, scratch.by_node, scratch.reached
    )
    return offsets, nodes, probability, restarts, log_likelihood
