"""Forward-backward inference for reports that fall between slots and depend on the past.

A report is compared with the point that the vehicle has then reached on its move. Beside its
probability, each state carries the mean and variance of the noise that lasts, as a Kalman filter
would along the paths into it. Where paths meet, their moments are pooled (the GPB1 approximation).
Without such noise, and with no pruning, the inference is exact.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.attacks.inference import Beliefs, beliefs_of
from vtlib.core.mechanisms.beam import Search, threshold
from vtlib.core.models.mobility import Chain
from vtlib.core.ragged import span
from vtlib.tracker.shapes import LEAST_KM2, LEVELS, SIZE

MOST_ARCS = 3_000_000
FAN_OUT = 10  # About how many moves share the mass that falls back on road geometry.
NEGLIGIBLE = 1e-8  # Of a posterior.

# The columns of a report.
X, Y, SHARE, BLUR = range(4)  # SHARE of the move is driven by its time, to within BLUR.
CARRY, GROWTH, NEW, KNOWN = range(4, 8)  # KNOWN is the variance that its table already holds.
TABLE, LEVEL, ZOOM, SCALE, NORM = range(8, 13)  # TABLE is -1 for a repeat.
HOLD, BACK_X, BACK_Y = range(13, 16)  # Its curve of repeats or -1, and the way to the last report.
COLUMNS = 16


class Clues(NamedTuple):
    """Slot n is judged by the `reports` from `offsets[n]` up to `offsets[n + 1]`."""

    offsets: np.ndarray
    reports: np.ndarray
    densities: np.ndarray  # (tables, levels, SIZE, SIZE)
    repeating: np.ndarray  # (levels, curves, SIZE)
    hold_scale_km: float
    from_truth: float  # 1 if a hold counts distance from where the report was made, or else 0.
    lasting_km2: float  # 0 if nothing needs to be carried.
    guide: np.ndarray  # One a slot: the next report, and one over the square of its reach.
    restart: np.ndarray  # One a slot: nodes at which a lost track may begin again, or -1.
    xy_km: np.ndarray  # Of the nodes.


class _Work(NamedTuple):
    place: np.ndarray  # One more than a state's column in `sums`. All zero between steps.
    node_place: np.ndarray
    sources: np.ndarray
    pulls: np.ndarray  # One a source: the first row of its node's motions.
    rows: np.ndarray  # (4, any): for what arcs leave, its mass, and that times three moments.
    arcs: np.ndarray  # (any, 4): the row, the node left, and the node and state reached.
    chance: np.ndarray
    reached: np.ndarray
    sums: np.ndarray  # (any, 4), as `rows`.
    everywhere: np.ndarray
    starting: np.ndarray


# Python never calls these, and wrappers for so many arrays would double the time to compile.
_inner = kernel(error_model="numpy", fastmath=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@kernel(inline="always", fastmath=True)
def _level(variance: float) -> int:
    return min(int(2 * np.log2(max(variance, LEAST_KM2) / LEAST_KM2) + 0.5), LEVELS - 1)


@kernel(inline="always", fastmath=True)
def _cell(km: float, scale_km: float) -> np.uint64:
    return np.uint64(min((km / (abs(km) + scale_km) + 1) * (SIZE / 2), SIZE - 1))


@kernel(inline="always", fastmath=True)
def _closeness(c: Clues, slot: int, node: int) -> float:
    """How well a node suits the next report. It decides what is pruned, and nothing else."""
    x, y = c.xy_km[node, 0] - c.guide[slot, 0], c.xy_km[node, 1] - c.guide[slot, 1]
    return 1 / (1 + (x * x + y * y) * c.guide[slot, 2]) ** 4


@_inner
def _weigh(
    c: Clues, w: _Work, slot: int, n_arcs: int, beta: np.ndarray, worth: np.ndarray, motions: int
) -> int:
    """Judge each arc by the slot's reports.

    Going forward, `beta` is empty: pool the arcs in `w.sums`, and count the states reached. Going
    backward, add to each row's `worth` the `beta` of the states that have a place.
    """
    r, densities, repeating, xy = c.reports, c.densities, c.repeating, c.xy_km
    rows, arcs, place, sums, chance, reached = w.rows, w.arcs, w.place, w.sums, w.chance, w.reached
    carries, backward, count = c.lasting_km2 > 0, len(beta) > 0, 0
    first, end = c.offsets[slot], c.offsets[slot + 1]
    for arc in range(n_arcs):
        row, state = np.uint64(arcs[arc, 0]), np.uint64(arcs[arc, 3])
        if backward and not place[state]:  # It was folded.
            state = np.uint64((arcs[arc, 2] + 1) * motions - 1)
        if backward and place[state] <= 0:
            continue
        u, v = np.uint64(arcs[arc, 1]), np.uint64(arcs[arc, 2])
        mass, fit = rows[0, row], np.float64(chance[arc])
        mx = my = variance = 0.0
        if carries:
            mx, my = rows[1, row] / mass, rows[2, row] / mass
            variance = max(rows[3, row] / mass - (mx * mx + my * my) / 2, 0.0)
        for j in range(np.uint64(first), np.uint64(end)):
            ex = r[j, X] - xy[u, 0] - r[j, SHARE] * (xy[v, 0] - xy[u, 0])
            ey = r[j, Y] - xy[u, 1] - r[j, SHARE] * (xy[v, 1] - xy[u, 1])
            level = int(r[j, LEVEL])
            if r[j, HOLD] >= 0:
                x, y = ex + r[j, BACK_X] - c.from_truth * mx, ey + r[j, BACK_Y] - c.from_truth * my
                km = np.sqrt(x * x + y * y)
                ring = min(int(km / (km + c.hold_scale_km) * SIZE), SIZE - 1)
                p = repeating[_level(r[j, BLUR] + c.from_truth * variance), int(r[j, HOLD]), ring]
                fit *= p if r[j, TABLE] < 0 else 1 - p
            if r[j, TABLE] < 0:
                continue
            if carries:
                mx, my = r[j, CARRY] * mx, r[j, CARRY] * my
                variance = r[j, CARRY] ** 2 * variance + r[j, GROWTH]
                ex, ey = ex - mx, ey - my
                if r[j, CARRY] > 0:
                    level = _level((max(variance - r[j, KNOWN], 0) + r[j, BLUR]) * r[j, ZOOM] ** 2)
                gain = variance / (variance + r[j, NEW] + r[j, BLUR])
                mx, my, variance = mx + gain * ex, my + gain * ey, (1 - gain) * variance
            a, b = _cell(ex, r[j, SCALE]), _cell(ey, r[j, SCALE])
            fit *= densities[np.uint64(r[j, TABLE]), np.uint64(level), a, b] * r[j, NORM]
            if fit < 1e-200:  # Many wild reports in one slot must not leave every state at 0.
                fit = np.float64(1e-200)
                break
        if backward:
            worth[row] += fit * beta[place[state] - 1]
            continue
        if not place[state]:
            reached[count] = state
            sums[count, 0] = sums[count, 1] = sums[count, 2] = sums[count, 3] = 0.0
            count = place[state] = count + 1
        at, mass = np.uint64(place[state] - 1), mass * fit
        sums[at, 0] += mass
        if carries:
            sums[at, 1] += mass * mx
            sums[at, 2] += mass * my
            sums[at, 3] += mass * (variance + (mx * mx + my * my) / 2)
    return count


@kernel(inline="always")
def _arc(w: _Work, n: int, row: int, left: int, node: int, state: int, chance: float) -> int:
    w.arcs[n, 0], w.arcs[n, 1], w.arcs[n, 2], w.arcs[n, 3] = row, left, node, state
    w.chance[n] = chance
    return min(n + 1, len(w.chance) - 1)


@_inner
def _expand(
    chain: Chain, c: Clues, w: _Work, slot: int, states: np.ndarray, held: np.ndarray, cut: float
) -> tuple[int, int, int]:
    """List the arcs that carry more than `cut` from `states` into `slot`.

    Row 0 is for restarts. Then come the sources, which are the states and those they back off to,
    and then a row for each motion out of each node. Returns the counts of arcs, sources and rows.
    """
    rows, place, sources, node_place = w.rows, w.place, w.sources, w.node_place
    motions, planes, top = len(chain.standing), 4 if c.lasting_km2 > 0 else 1, 1
    for i in range(len(states)):
        state, share = states[i], 1.0 - chain.ending[states[i]]
        while state >= 0:
            if not place[state]:
                sources[top], place[state] = state, top
                rows[0, top] = rows[1, top] = rows[2, top] = rows[3, top] = 0.0
                top += 1
            for k in range(planes):
                rows[k, place[state]] += share * held[i, k]
            state, share = chain.parent[state], share * chain.backoff[state]
    n, n_rows = 0, top
    for row in range(1, top):
        source = sources[row]
        node, place[source] = chain.node[source], 0
        least = cut / (_closeness(c, slot - 1, node) * rows[0, row])
        for arc in span(chain.arc_offsets, source):
            if chain.arc_probability[arc] < least:
                break
            end = chain.move_node[chain.arc_move[arc]]
            n = _arc(w, n, row, node, end, chain.arc_state[arc], chain.arc_probability[arc])
        backoff, motion = chain.backoff[source], source % motions
        if chain.parent[source] >= 0 or backoff < FAN_OUT * least:
            sources[row] = -1 - source  # It does not move by road geometry.
            continue
        fresh = not node_place[node]
        if fresh:
            node_place[node] = n_rows
            n_rows += motions
        favour = chain.momentum[motion]
        for k in range(planes):
            amount, pull = rows[k, row] * backoff, rows[k, node_place[node] :]
            for m in range(motions):
                pull[m] = amount * favour[m] + (0.0 if fresh else pull[m])
        stay = backoff * chain.move_weight[chain.stay_move[node]] * favour[motions - 1]
        if chain.stay_move[node] >= 0:
            n = _arc(w, n, row, node, node, node * motions + chain.standing[motion], stay)
    done = top
    for row in range(1, top):
        left = chain.node[max(sources[row], 0)]
        if sources[row] < 0 or node_place[left] != done:
            continue
        floor = cut / _closeness(c, slot - 1, left)
        for move in span(chain.move_offsets, left):
            at, p = done + np.int64(chain.move_motion[move]), chain.move_weight[move]
            if rows[0, at] * p > floor and chain.move_state[move] >= 0:
                n = _arc(w, n, at, left, chain.move_node[move], chain.move_state[move], p)
        done += motions
    for row in range(1, top):
        source = max(sources[row], -1 - sources[row])
        w.pulls[row] = node_place[chain.node[source]]
    for row in range(1, top):
        node_place[chain.node[max(sources[row], -1 - sources[row])]] = 0
    return n, top, n_rows


@_inner
def _restart(
    w: _Work, motions: int, n: int, nodes: np.ndarray, chance: np.ndarray, mass: float, km2: float
) -> int:
    """Add arcs from row 0 to the state of a vehicle first seen at each of `nodes`."""
    w.rows[0, 0], w.rows[1, 0], w.rows[2, 0], w.rows[3, 0] = mass, 0, 0, mass * km2
    for node in nodes:
        if node >= 0 and mass > 0:
            n = _arc(w, n, 0, node, node, (node + 1) * motions - 1, chance[node])
    return n


@_inner
def _prune(
    node: np.ndarray, motions: int, c: Clues, w: _Work, slot: int, count: int, search: Search
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The states within the beam, their rescaled sums, the scale, and the next step's cut.

    An unlikely state is first folded into that of its node which knows no motion.
    """
    place, reached, sums = w.place, w.reached, w.sums
    merit, peak, total, size = np.zeros(2 * count), 0.0, 0.0, count
    for i in range(count):
        merit[i] = sums[i, 0] * _closeness(c, slot, node[reached[i]])
        peak, total = max(peak, merit[i]), total + merit[i]
    floor = max(search.beam, 1e-30) * peak
    least = threshold(merit[:count], floor, search.most // 2)
    for i in range(count):
        plain = (node[reached[i]] + 1) * motions - 1
        if merit[i] < least and reached[i] != plain:
            if not place[plain]:
                reached[size], place[plain], size = plain, size + 1, size + 1
                sums[size - 1, 0] = sums[size - 1, 1] = sums[size - 1, 2] = sums[size - 1, 3] = 0.0
            for k in range(4):
                sums[place[plain] - 1, k] += sums[i, k]
            merit[place[plain] - 1] += merit[i]
            merit[i] = 0.0
    least = threshold(merit[:size], floor, search.most)
    room, n = min(size, 2 * search.most), 0
    kept, held = np.empty(room, np.int32), np.empty((room, 4))
    for i in range(size):
        place[reached[i]] = 0
        if merit[i] >= least and n < room:
            kept[n] = reached[i]
            for k in range(4):
                held[n, k] = sums[i, k] / total
            n += 1
    return kept[:n].copy(), held[:n].copy(), total, 0.1 * least / total


@_inner
def _look_back(
    chain: Chain, w: _Work, states: np.ndarray, top: int, worth: np.ndarray, jump: float
) -> np.ndarray:
    """From what each row is worth, what each of the `states` that fed them is, to a peak of 1."""
    motions, beta, peak = len(chain.standing), np.empty(len(states)), 0.0
    for row in range(1, top):
        source = w.sources[row]
        if source >= 0:
            favour = chain.momentum[source % motions]
            for m in range(motions):
                worth[row] += chain.backoff[source] * favour[m] * worth[w.pulls[row] + m]
        w.place[max(source, -1 - source)] = row
    for i in range(len(states)):
        state, share, beta[i] = states[i], 1.0 - chain.ending[states[i]], jump * worth[0] + 1e-300
        while state >= 0:
            beta[i] += share * worth[w.place[state]]
            state, share = chain.parent[state], share * chain.backoff[state]
        peak = max(peak, beta[i])
    for row in range(1, top):
        w.place[max(w.sources[row], -1 - w.sources[row])] = 0
    for i in range(len(states)):
        beta[i] /= peak
    return beta


@kernel(error_model="numpy")
def _trip(
    chain: Chain,
    prior: np.ndarray,
    c: Clues,
    w: _Work,
    first: int,
    end: int,
    live: bool,
    search: Search,
) -> tuple[list[np.ndarray], list[np.ndarray], float, int]:
    """Each slot's states, with their weights in column 0; the log likelihood; and the restarts."""
    motions, none, zero, km2 = len(chain.standing), np.empty(0), np.int64(0), c.lasting_km2
    states, helds, cuts = [w.reached[:0]], [w.sums[:0]], [0.0]
    evidence, restarts, mass = 0.0, 0, 0.0
    for slot in range(first, end):
        n = _expand(chain, c, w, slot, states[-1], helds[-1], cuts[-1])[0]
        n = _restart(w, motions, n, c.restart[slot], prior, search.jump * mass, km2)
        if not n:  # The trip begins, or all was lost in a silence.
            n = _restart(w, motions, zero, w.everywhere, w.starting, 1.0, km2)
        count = _weigh(c, w, slot, n, none, none, motions)
        kept, held, total, cut = _prune(chain.node, motions, c, w, slot, count, search)
        mass = unmoved = 0.0
        for i in range(len(kept)):
            mass += held[i, 0]
            unmoved += held[i, 0] * (kept[i] % motions == motions - 1)
        restarts += slot > first and total < 100 * search.jump and 2 * unmoved > mass
        evidence += np.log(total)
        states.append(kept)
        helds.append(held)
        cuts.append(cut)
    beta = np.empty(len(states[-1]))
    for i in range(len(beta)):
        beta[i] = chain.ending[states[-1][i]]
    for k in range(0 if live else end - first, 0, -1):
        kept, held, slot, mass, total = states[k], helds[k], first + k - 1, 0.0, 0.0
        for i in range(len(kept)):
            held[i, 0] *= beta[i]
            total += held[i, 0]
        evidence += np.log(total) if slot == end - 1 else 0.0
        if slot == first:
            break
        for i in range(len(states[k - 1])):
            mass += helds[k - 1][i, 0]
        n, top, n_rows = _expand(chain, c, w, slot, states[k - 1], helds[k - 1], cuts[k - 1])
        n = _restart(w, motions, n, c.restart[slot], prior, search.jump * mass, km2)
        for i in range(len(kept)):
            w.place[kept[i]] = i + 1 if held[i, 0] > total * search.beam / 100 else -1
        worth = np.zeros(n_rows)
        _weigh(c, w, slot, n, beta, worth, motions)
        for i in range(len(kept)):
            w.place[kept[i]] = 0
        beta = _look_back(chain, w, states[k - 1], top, worth, search.jump)
    return states, helds, evidence, restarts


def infer(
    chain: Chain, prior: np.ndarray, c: Clues, trips: np.ndarray, live: bool, search: Search
) -> Iterator[tuple[Beliefs, float]]:
    """Each trip's beliefs, and the log likelihood of its reports."""
    n_states, n_nodes = len(chain.node), len(prior)
    room = MOST_ARCS + n_nodes  # Pages that are never written cost nothing.
    n_sources = min(n_states, 8 * search.most) + 1
    w = _Work(
        np.zeros(n_states, np.int32),
        np.zeros(n_nodes, np.int32),
        np.empty(n_sources, np.int32),
        np.empty(n_sources, np.int32),
        np.empty((4, n_sources + min(n_nodes, 2 * search.most) * len(chain.standing))),
        np.empty((room, 4), np.int32),
        np.empty(room, np.float32),
        np.empty(room + n_nodes, np.int32),
        np.empty((room + n_nodes, 4)),
        np.arange(n_nodes, dtype=np.int32),
        prior * chain.starting,
    )
    prior = np.array(prior)
    for first, end in itertools.pairwise(trips.tolist()):
        states, helds, evidence, restarts = _trip(chain, prior, c, w, first, end, live, search)
        slot = np.repeat(np.arange(-1, end - first), list(map(len, states)))
        p = np.concatenate([held[:, 0] for held in helds])
        p /= np.bincount(slot, p)[slot]
        kept = p > NEGLIGIBLE
        yield (
            beliefs_of(slot[kept], chain.node[np.concatenate(states)[kept]], p[kept], restarts),
            evidence,
        )
