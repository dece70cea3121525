"""The map matcher's hidden Markov model, after Newson and Krumm (2009).

A fix's *candidates* are the nearest points of the edges around it. They are the hidden states. The
emission cost of one grows with its distance from the fix. The transition cost between two is the
length of the route that joins them, with penalties for turns. Viterbi's algorithm finds the
sequence of least total cost, keeping at each fix only the candidates within a *beam* of the best.

Costs are in metres of route. One nat of log probability is worth `scale_m` metres, which grows with
the time between fixes. As a transition's cost adds up along its route, one A* search from all the
candidates of a fix does a whole Viterbi step.

A *place* is an edge's number plus the share of that edge which lies behind.
"""

from typing import Any, NamedTuple

import numpy as np

from vtlib.algorithms.ragged import grown, unsigned
from vtlib.compiled import kernel
from vtlib.core.roads.pieces import NEAR_M, Grid, Pieces, entries_around, project
from vtlib.matching.cleaning import JUMP_SLACK_M, TOP_SPEED_M_S
from vtlib.matching.turns import U_TURN_M, Turns

GPS_NOISE_M = 11.0
MAX_CANDIDATES = 16
CANDIDATE_SPREAD_M = 60.0  # Edges this much farther from a fix than its nearest are left out.
SCALE_M, SCALE_M_PER_S = 10, 0.6  # A nat's worth, and its growth with the time between fixes.
BEAM, BEAM_M = 14.0, 400.0  # In nats, and in metres of detour. The narrower holds.
# A route between two fixes may be twice the straight line, plus these.
DETOUR_M, DETOUR_M_PER_S = 400, 10
MID_BLOCK_U_TURN_M = 300.0
BACKWARD = 2.0  # Noise moves a slow vehicle backward along its edge; each metre costs this many.
END_WEIGHT = 3.0  # Of the emission at either end, which the wish for a short route would pull in.
EDGE_MARGIN = 1e-4  # Keeps a place inside its own edge.
WAVE_M = 100.0  # The search takes together edges whose keys are this close. It affects only speed.
UNREACHED = np.inf
NO_EDGE = -1

_CANDIDATE = np.dtype(
    [
        ("share", "f8"),  # Of its edge, that lies behind it.
        ("off_m", "f8"),  # Its distance from the fix.
        ("emission_m", "f8"),
        ("cost_m", "f8"),  # Of the best sequence that ends in it, with its emission.
        ("edge", "u4"),
        ("via", "i4"),  # That sequence's edge before, or NO_EDGE if it stayed in one street.
        ("origin", "i8"),  # That sequence's candidate at the fix before, as a row of the trellis.
        ("path", "i8"),  # The edges since `origin` are `paths[path:path_end]`, last first.
        ("path_end", "i8"),
    ],
    align=True,
)
# What a search knows of an edge.
_LABEL = np.dtype(
    [
        ("cost_m", "f8"),  # The least cost to its end.
        ("key_m", "f4"),  # That, plus the straight line from there to the fix.
        ("before", "i4"),  # Its edge before. If it starts here, -1 less its row of the trellis.
        ("stamp", "i4"),  # The number of the search that wrote the above.
        ("candidate", "u2"),  # One more than the number of the candidate on it, or 0 for none.
        ("queued", "u2"),  # 1 while it waits for its turns to be tried.
    ],
    align=True,
)


class Routes(NamedTuple):
    """Routes end to end, as legs. A leg is a whole edge unless a U-turn begins or ends it."""

    place: np.ndarray  # (legs,) Where each begins.
    entered_s: np.ndarray  # (legs + 1,) When each begins, if all are driven at the speed limit.
    progress_s: np.ndarray  # (fixes,) How far along each is, on that clock.
    fix_place: np.ndarray  # (fixes,)
    starts: np.ndarray  # (fixes,) Whether each starts a route.


class _Scratch(NamedTuple):
    """Arrays that serve every fix in turn."""

    candidates: np.ndarray  # Of the present fix.
    trellis: np.ndarray  # The candidates within the beam, for all fixes of the stretch so far.
    paths: np.ndarray  # The edges that lead to those.
    labels: np.ndarray  # One an edge.
    queue: np.ndarray  # The edges that wait, in no order.
    wave: np.ndarray  # Those that were last taken from it.


@kernel()
def _new_scratch(n_fixes: int, n_edges: int, path_room: int) -> _Scratch:
    return _Scratch(
        np.zeros(MAX_CANDIDATES, _CANDIDATE),
        np.empty(n_fixes * MAX_CANDIDATES, _CANDIDATE),
        np.empty(path_room, np.int32),
        np.zeros(n_edges, _LABEL),
        np.empty(n_edges + 1, np.uint32),
        np.empty(n_edges, np.uint32),
    )


@kernel()
def decode(
    pieces: Pieces,
    grid: Grid,
    turns: Turns,
    offsets: np.ndarray,
    time_s: np.ndarray,
    xy_m: np.ndarray,
) -> Routes:
    """Match stretches of fixes that are near the roads, starting afresh where no route leads on."""
    n_fixes, longest = len(time_s), 0
    for stretch in range(len(offsets) - 1):  # np.diff would take seconds to compile.
        longest = max(longest, offsets[stretch + 1] - offsets[stretch])
    scratch = _new_scratch(longest, len(turns.edges), longest * MAX_CANDIDATES)
    starts, chosen = np.zeros(n_fixes, np.bool_), np.empty(n_fixes, np.int64)
    fix_place, leg_of = np.empty(n_fixes), np.empty(n_fixes, np.int64)
    legs = np.empty(2 * n_fixes + 1)
    n_legs: Any = np.int64(0)  # For a literal 0, Numba would compile each callee again.

    for stretch in range(len(offsets) - 1):
        begin, stop = offsets[stretch], offsets[stretch + 1]
        while not _forward(pieces, grid, turns, scratch, time_s, xy_m, begin, stop, starts, chosen):
            scratch = _new_scratch(longest, len(turns.edges), 4 * len(scratch.paths))
        trellis, paths = scratch.trellis, scratch.paths
        for fix in range(stop - 1, begin, -1):  # Follow the back pointers.
            if not starts[fix]:
                chosen[fix - 1] = trellis[chosen[fix]].origin
        legs = grown(legs, n_legs + len(paths) + stop - begin)
        for fix in range(begin, stop):
            best = trellis[chosen[fix]]
            fix_place[fix] = best.edge + min(max(best.share, EDGE_MARGIN), 1 - EDGE_MARGIN)
            n_legs = _add_legs(legs, n_legs, best, paths, fix_place, fix, starts[fix])
            leg_of[fix] = n_legs - 1

    entered_s, progress_s = _clock(turns.edges, legs[:n_legs], fix_place, leg_of)
    return Routes(legs[:n_legs], entered_s, progress_s, fix_place, starts)


# Kernels with `_nrt=False` allocate nothing. Without it, counting references to their arrays would
# take as long as their work.


@kernel(_nrt=False)
def _forward(
    pieces: Pieces,
    grid: Grid,
    turns: Turns,
    scratch: _Scratch,
    time_s: np.ndarray,
    xy_m: np.ndarray,
    begin: int,
    stop: int,
    starts: np.ndarray,
    chosen: np.ndarray,
) -> bool:
    """Viterbi's forward pass over the fixes from `begin` to `stop`.

    It fills the trellis, marks the fixes that no route reaches in `starts`, and puts each fix's
    cheapest row in `chosen`. It returns False if `scratch.paths` has too little room.
    """
    candidates, trellis, paths, labels, _, _ = scratch
    edges = turns.edges
    zero: Any = np.int64(0)
    first, end = zero, zero  # The last fix's rows of the trellis.
    n_paths, cell, last_scale_m = zero, zero, 1.0
    for fix in range(begin, stop):
        x_m, y_m = np.float64(xy_m[fix, 0]), np.float64(xy_m[fix, 1])
        gap_s = time_s[fix] - time_s[fix - 1] if fix > begin else 0.0
        scale_m = SCALE_M + SCALE_M_PER_S * gap_s
        # At the last fix only the best candidate matters.
        beam_m = min(BEAM * scale_m, BEAM_M) if fix < stop - 1 else 1.0
        weight_m = scale_m * (1.0 if begin < fix < stop - 1 else END_WEIGHT)
        count, cell = _find_candidates(pieces, grid, edges, x_m, y_m, cell, weight_m, candidates)

        best_m = UNREACHED
        if fix > begin:
            for row in range(first, end):  # Costs so far, in this step's metres.
                trellis[row].cost_m *= scale_m / last_scale_m
            direct_m = np.sqrt((x_m - xy_m[fix - 1, 0]) ** 2 + (y_m - xy_m[fix - 1, 1]) ** 2)
            limit_m = min(TOP_SPEED_M_S * gap_s, 2 * direct_m + DETOUR_M_PER_S * gap_s) + DETOUR_M
            best_m = _step(turns, scratch, first, end, count, fix, x_m, y_m, limit_m, beam_m)
        if best_m == UNREACHED:
            starts[fix], best_m = True, candidates[0].emission_m
            for j in range(count):
                candidates[j].cost_m, candidates[j].via = candidates[j].emission_m, NO_EDGE

        first, last_scale_m = end, scale_m
        for j in range(count - 1, -1, -1):  # Farthest first, so that the nearest wins a tie.
            candidate = candidates[j]
            candidate.cost_m -= best_m
            # A U-turn needs several fixes to pay for itself, so it gets a wider beam.
            if candidate.cost_m > beam_m + MID_BLOCK_U_TURN_M * (candidate.via == NO_EDGE):
                continue
            edge, candidate.path = candidate.via, n_paths
            while edge >= 0:  # Save its route before the next search overwrites the labels.
                if n_paths == len(paths):
                    return False
                paths[n_paths] = edge
                n_paths += 1
                edge = labels[edge].before
            candidate.path_end = n_paths
            if candidate.via != NO_EDGE:
                candidate.origin = -1 - edge
            if candidate.cost_m == 0:
                chosen[fix] = end
            trellis[end] = candidate
            end += 1
    return True


@kernel(_nrt=False)
def _find_candidates(
    pieces: Pieces,
    grid: Grid,
    edges: np.ndarray,
    x_m: float,
    y_m: float,
    cell: int,
    weight_m: float,
    candidates: np.ndarray,
) -> tuple[int, int]:
    """Fill in a fix's candidates, nearest first. Return how many, and its cell of the grid."""
    first, end, aside_m, cell = entries_around(grid.cells, grid.offsets, x_m, y_m, cell)
    count: Any = np.int64(0)
    reach_m = NEAR_M + 1e-6
    for entry in range(np.uint64(first), np.uint64(end)):
        if grid.from_middle_m[entry] - aside_m > reach_m:
            break
        piece = grid.piece[entry]
        squared, along = project(pieces.start_m, pieces.along_m, piece, x_m, y_m)
        if squared <= reach_m**2:
            edge, off_m = unsigned(pieces.edge[piece]), np.sqrt(squared)
            share = min(max(pieces.place[piece] - edge + along * pieces.share[piece], 0.0), 1.0)
            count = _insert(candidates, count, edge, share, off_m)
            twin = edges[edge].twin
            if twin != edge:  # The grid holds one direction of a street.
                count = _insert(candidates, count, twin, 1 - share, off_m)
            reach_m = min(reach_m, off_m + CANDIDATE_SPREAD_M)
    while count and candidates[count - 1].off_m > reach_m:
        count -= 1
    for j in range(count):
        z = candidates[j].off_m / GPS_NOISE_M
        huber = z * z / 2 if z < 2 else 2 * z - 2  # Linear far out: city GPS has heavy tails.
        candidates[j].emission_m, candidates[j].cost_m = weight_m * huber, UNREACHED
    return count, cell


@kernel(_nrt=False)
def _insert(candidates: np.ndarray, count: int, edge: int, share: float, off_m: float) -> int:
    """Put a point among the candidates, which stay one an edge and sorted. Return how many."""
    at = 0
    while at < count and candidates[at].edge != edge:
        at += 1
    if at == count and count < MAX_CANDIDATES:
        count += 1
    elif candidates[min(at, count - 1)].off_m <= off_m:  # Its edge's, or else the farthest.
        return count
    at = min(at, count - 1)
    while at and candidates[at - 1].off_m > off_m:
        new, old = candidates[at], candidates[at - 1]
        new.edge, new.share, new.off_m = old.edge, old.share, old.off_m
        at -= 1
    candidates[at].edge, candidates[at].share, candidates[at].off_m = edge, share, off_m
    return count


@kernel(inline="always")
def _stay_in_street(turns: Turns, scratch: _Scratch, first: int, end: int) -> float:
    """Try the transitions that pass no junction. Return the least cost so far."""
    best_m = UNREACHED
    for row in range(np.uint64(first), np.uint64(end)):
        old = scratch.trellis[row]
        for edge in (old.edge, turns.edges[old.edge].twin):
            if not scratch.labels[edge].candidate:
                continue
            new = scratch.candidates[scratch.labels[edge].candidate - 1]
            edge_m = turns.edges[edge].cost_m
            ahead_m = (new.share - old.share) * edge_m
            if edge != old.edge:
                total_m = MID_BLOCK_U_TURN_M + abs(1 - old.share - new.share) * edge_m
            elif ahead_m > -JUMP_SLACK_M:
                total_m = max(ahead_m, -BACKWARD * ahead_m)
            else:
                continue
            total_m += old.cost_m + new.emission_m
            if total_m < new.cost_m:
                new.cost_m, new.origin, new.via = total_m, row, NO_EDGE
                best_m = min(best_m, total_m)
    return best_m


@kernel(inline="always")
def _horizon_m(candidates: np.ndarray, count: int, worst_m: float) -> float:
    """The search key beyond which no candidate can be improved to under `worst_m`."""
    horizon_m = -np.inf
    for j in range(count):
        new = candidates[j]
        horizon_m = max(horizon_m, min(new.cost_m, worst_m) - new.emission_m + new.off_m)
    return horizon_m


@kernel(inline="always")
def _beats(labels: np.ndarray, cost_m: float, via: int, rival_m: float, rival_via: int) -> bool:
    """Whether a route beats its rival. A tie goes to the cheaper one before the last turn."""
    if cost_m != rival_m or via < 0 or rival_via < 0:
        return cost_m < rival_m
    return labels[via].cost_m < labels[rival_via].cost_m


@kernel(inline="always")
def _next_wave(scratch: _Scratch, n_queued: int, horizon_m: float) -> tuple[Any, Any]:
    """Move the edges of least key from the queue to the wave. Return how many each now holds.

    Edges beyond the horizon are dropped. With so few edges, these loops are faster than a heap.
    """
    labels, queue, wave = scratch.labels, scratch.queue, scratch.wave
    least_m = np.float32(np.inf)
    for i in range(n_queued):
        least_m = min(least_m, labels[queue[i]].key_m)
    n_later = n_now = np.uint64(0)
    for i in range(n_queued):
        edge, label = queue[i], labels[queue[i]]
        is_wanted, is_next = label.key_m <= horizon_m, label.key_m <= least_m + WAVE_M
        queue[n_later], wave[n_now], label.queued = edge, edge, is_wanted
        n_later += np.uint64(is_wanted & (not is_next))
        n_now += np.uint64(is_wanted & is_next)
    return np.int64(n_later), np.int64(n_now)


@kernel(_nrt=False)
def _step(
    turns: Turns,
    scratch: _Scratch,
    first: int,
    end: int,
    count: int,
    stamp: int,
    x_m: float,
    y_m: float,
    limit_m: float,
    beam_m: float,
) -> float:
    """Give each candidate its least cost from `trellis[first:end]`, and return the least of all.

    A* heads for the fix at (x_m, y_m), and ends as soon as no candidate can still be improved to
    within the beam. It takes edges in waves, only roughly in order of key, so an edge is queued
    again whenever a better route to it turns up.
    """
    onto, penalty_m, edges = turns
    candidates, trellis, _, labels, queue, wave = scratch
    for j in range(count):
        labels[candidates[j].edge].candidate = j + 1
    best_m = _stay_in_street(turns, scratch, first, end)

    def relax(edge: int, cost_m: float, before: int, n_queued: int) -> int:
        """Queue an edge if this route to its end is the best yet. Return the queue's length."""
        label = labels[edge]
        rival_m = label.cost_m if label.stamp == stamp else UNREACHED
        if not _beats(labels, cost_m, before, rival_m, label.before) or cost_m >= limit_m:
            return n_queued
        east_m = edges[edge].end_x_m - np.float32(x_m)
        north_m = edges[edge].end_y_m - np.float32(y_m)
        label.stamp, label.cost_m, label.before = stamp, cost_m, before
        label.key_m = cost_m + np.sqrt(east_m * east_m + north_m * north_m)
        queue[unsigned(n_queued)], was_queued, label.queued = edge, label.queued, 1
        return n_queued + 1 - was_queued

    def arrive(edge: int, entry_m: float, before: int) -> float:
        """Offer a route to the start of an edge to its candidate. Return the total cost, if any."""
        if not labels[edge].candidate or entry_m >= limit_m:
            return UNREACHED
        new = candidates[unsigned(labels[edge].candidate - 1)]
        total_m = entry_m + new.share * edges[edge].cost_m + new.emission_m
        if _beats(labels, total_m, before, new.cost_m, new.via):
            new.cost_m, new.via = total_m, before
        return total_m

    n_queued: Any = np.int64(0)
    for row in range(first, end):  # Each old candidate drives on, or turns round.
        old = trellis[row]
        edge = edges[old.edge]
        onward_m = old.cost_m + (1 - old.share) * edge.cost_m
        n_queued = relax(old.edge, onward_m, -1 - row, n_queued)
        if edge.twin != old.edge:
            back_m = old.cost_m + MID_BLOCK_U_TURN_M + old.share * edge.cost_m
            n_queued = relax(edge.twin, back_m, -1 - row, n_queued)

    while n_queued:
        horizon_m = _horizon_m(candidates, count, best_m + beam_m)
        n_queued, n_now = _next_wave(scratch, n_queued, horizon_m)
        for i in range(n_now):
            here = wave[i]
            edge, label, here_m = edges[here], labels[here], labels[here].cost_m
            label.queued = 0
            for turn in range(np.uint64(edge.first_turn), np.uint64(edge.end_turn)):
                ahead, entry_m = onto[turn], here_m + penalty_m[turn]
                best_m = min(best_m, arrive(ahead, entry_m, here))
                n_queued = relax(ahead, entry_m + edges[ahead].cost_m, here, n_queued)
            back, entry_m = edge.back, here_m + U_TURN_M
            if back != here:
                best_m = min(best_m, arrive(back, entry_m, here))
                if label.before < 0:  # Any other route has been to the end of `back` before.
                    n_queued = relax(back, entry_m + edges[back].cost_m, here, n_queued)

    for j in range(count):
        labels[candidates[j].edge].candidate = 0
    return best_m


@kernel(inline="always")
def _share(place: float) -> float:
    """The share of its edge that lies behind a place. `place % 1` is many times slower."""
    return place - np.floor(place)


@kernel(_nrt=False, forceinline=True)
def _add_legs(
    legs: np.ndarray,
    n_legs: int,
    best: Any,
    paths: np.ndarray,
    fix_place: np.ndarray,
    fix: int,
    is_start: bool,
) -> int:
    """Append the legs that lead to a fix's best candidate, and return how many there now are."""
    n_passed = best.path_end - best.path
    for i in range(n_passed + 1):
        edge = paths[best.path_end - 1 - i] if i < n_passed else best.edge
        behind = 0.0
        if i == 0 and not is_start:
            if edge == int(fix_place[fix - 1]):
                continue  # The last leg goes on.
            behind = 1 - _share(fix_place[fix - 1])  # A U-turn: the leg begins in mid-block.
            if n_passed == 0:
                behind = min(behind, _share(fix_place[fix]))
        legs[n_legs] = edge + behind
        n_legs += 1
    return n_legs


@kernel()
def _clock(
    edges: np.ndarray, legs: np.ndarray, fix_place: np.ndarray, leg_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """When each leg is entered and each fix is passed, if all is driven at the speed limit."""
    entered_s, progress_s = np.zeros(len(legs) + 1), np.empty(len(fix_place))
    for leg in range(len(legs)):
        # A U-turn skips the start of its own edge, and as much of the end of the edge before.
        skipped = _share(legs[leg]) + (_share(legs[leg + 1]) if leg + 1 < len(legs) else 0.0)
        entered_s[leg + 1] = entered_s[leg] + max(1 - skipped, 1e-6) * edges[int(legs[leg])].time_s
    for fix in range(len(fix_place)):
        leg = leg_of[fix]
        driven_s = max(fix_place[fix] - legs[leg], 0.0) * edges[int(legs[leg])].time_s
        progress_s[fix] = min(entered_s[leg] + driven_s, entered_s[leg + 1])
    return entered_s, progress_s
