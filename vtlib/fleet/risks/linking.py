"""Linking: which pseudonyms are of one vehicle, by continuity, habit and the clock.

Pairs of pseudonyms are found by four searches. A network that was fitted on history's reports then
gives each pair the probability that one vehicle sent both.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.spatial import KDTree
from scipy.special import expit

from vtlib.algorithms.ragged import grown, owners
from vtlib.algorithms.reachable_sets import NO_GOAL, Workspace, dijkstra
from vtlib.compiled import kernel
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.continuity import Continuity, clock_features, endpoints_of
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import Net, fit_yes_or_no, log_km, stacked
from vtlib.fleet.risks.reports import DAY_S, HOUR_S, ReportIndex, apart_km, is_weekend
from vtlib.fleet.risks.sites import cells_of

# The searches: what follows on, the same route at the same hour, the way back, and the same clock.
ONWARD, SAME_WAY, WAY_BACK, SAME_CLOCK = SEARCHES = range(4)
N_FOUND = {SAME_WAY: 24, WAY_BACK: 24, SAME_CLOCK: 8}  # For each pseudonym.
LEAST_HIT_RATE = 0.02  # A search that finds history's own pseudonyms less often is left out.
ROUTE_POINTS, CELL_KM = 5, 0.3  # A route is outlined by so many points, and by the cells on it.
# A search takes these differences as equally large.
ROUTE_KM, SAME_WAY_S, WAY_BACK_S, PHASE_TURNS, CLOCK_DRIFT_S = 0.35, 1100, 2500, 0.002, DAY_S
TRAINING_PAIRS, PAIRS_AT_ONCE = 150_000, 100_000
LEAST_CHANCE = 0.02  # Weaker links count for nothing.
LIKELY_CHANCE = 0.1
MERGING_CHANCE = 0.65  # Over a half, since the crowd that taught was smaller, and easier to link.
HOP_COST = 0.003  # No link is certain, so no chain of them is endless.


class Links(NamedTuple):
    """What an attacker believes about whose the pseudonyms are."""

    chance: csr_array  # (pseudonyms, pseudonyms): that a pair is of one vehicle.
    firm: csr_array  # The same, but only within `clusters_of`. Chains are made of these.
    successor: np.ndarray  # (pseudonyms,): the likeliest next one, or -1.

    @classmethod
    def none(cls, n: int) -> "Links":
        """Those of an attacker who takes each of `n` pseudonyms alone."""
        return cls(csr_array((n, n)), csr_array((n, n)), np.full(n, -1))

    def groups(self, pseudonyms: np.ndarray, least: float) -> csr_array:
        """A row for each of `pseudonyms`: the chance that each other is of the same vehicle.

        That is its own link's, or the greatest product along a chain, if it comes to `least`.
        """
        firm, n, direct = self.firm, len(self.successor), self.chance[pseudonyms]
        edges = firm.indptr.astype(np.int64), firm.indices.astype(np.int32)
        cost, work = HOP_COST - np.log(firm.data, dtype=float), Workspace.sized(n, firm.nnz)
        chained = _within_cost(*edges, cost, pseudonyms.astype(np.int32), -np.log(least), work)
        return csr_array(chained, shape=direct.shape).maximum(direct * (direct >= least))


class Pairs(NamedTuple):
    """Pairs of pseudonyms, and the search that found each."""

    one: np.ndarray
    other: np.ndarray
    search: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


class Habits(NamedTuple):
    """Each pseudonym's route and hour: its own, or the mean over those that seem to repeat it."""

    route_km: np.ndarray  # (pseudonyms, ROUTE_POINTS, 2)
    hour: np.ndarray  # On the unit circle, as a complex number.
    log_length: np.ndarray  # In time.
    hour_back: np.ndarray  # Of the way back. It is 0 where that is not known.

    def differences(self, others: "Habits", pairs: Pairs) -> list[np.ndarray]:
        """Features: how each pair's one, by these habits, differs from its other, by `others`."""
        route_km, back = others.route_km[pairs.other], pairs.search == WAY_BACK
        route_km[back] = route_km[back, ::-1]
        off_km = self.route_km[pairs.one] - route_km
        # Noise that drifts moves a whole route, and leaves its shape.
        shape_km = apart_km(off_km[:, 1:], off_km[:, :-1]).mean(axis=1)
        apart = [*apart_km(off_km[:, ::2], np.zeros(2)).T, np.hypot(*off_km.mean(axis=1).T)]
        hour = np.where(back, self.hour_back[pairs.one], self.hour[pairs.one])
        return [
            *(np.log(km + 0.1) for km in (*apart, shape_km)),
            np.sqrt(np.abs(hour - others.hour[pairs.other])),
            np.abs(self.log_length[pairs.one] - others.log_length[pairs.other]),
        ]


class Linker:
    """The attack, fitted on what a mechanism sent for a crowd of history's vehicles.

    Where drivers have habits it makes a second pass, in which each route is first averaged with
    those that the first pass linked to it. That takes off much of the noise.
    """

    def __init__(self, training: LabelledReports, history: Trips, rng: np.random.Generator) -> None:
        self.nets: list[Net] = []
        if not (training.successors() >= 0).any():
            return
        self.continuity = Continuity(training, history, rng)
        crowd, vehicle = _Crowd(training.reports, self.continuity), training.vehicle
        pairs = crowd.pairs(list(N_FOUND))
        is_hit = vehicle[pairs.one] == vehicle[pairs.other]
        self.searches = [s for s in N_FOUND if is_hit[pairs.search == s].mean() > LEAST_HIT_RATE]
        pairs = pairs.at(np.isin(pairs.search, [ONWARD, *self.searches]))
        self.nets.append(crowd.fit(pairs, vehicle, rng))
        if SAME_WAY in self.searches:
            crowd.weigh(pairs, self.nets[0])
            crowd.average_habits()
            self.nets.append(crowd.fit(crowd.pairs(self.searches), vehicle, rng))

    def link(self, reports: ReportIndex, among: np.ndarray | None = None) -> Links:
        """Link all the pseudonyms, or those of a mask, at a cost in proportion to their number."""
        n = len(reports.firsts)
        kept = np.arange(n) if among is None else np.flatnonzero(among)
        links = Links.none(n)
        if not self.nets or len(kept) < 2:
            return links
        crowd = _Crowd(reports.only(kept), self.continuity)
        for net in self.nets:
            if net is not self.nets[0]:
                crowd.average_habits()
            crowd.weigh(crowd.pairs(self.searches), net)
        follows = crowd.onward * crowd.chance  # Habit and the clock settle close calls.
        successor = np.where(np.diff(follows.indptr), follows.argmax(axis=1), crowd.successor)
        links.successor[kept] = np.r_[kept, -1][successor]
        pairs, cluster = crowd.chance.tocoo(), clusters_of(crowd.chance)
        is_likely = pairs.data > LEAST_CHANCE
        is_firm = is_likely & (cluster[pairs.row] == cluster[pairs.col])
        chance, firm = (
            csr_array((pairs.data[at], (kept[pairs.row[at]], kept[pairs.col[at]])), shape=(n, n))
            for at in (is_likely, is_firm)
        )
        return Links(chance, firm, links.successor)


def clusters_of(chance: csr_array) -> np.ndarray:
    """Average linkage: clusters merge while the pairs between them are likely on average.

    Only the pairs in the symmetric matrix count. So a chain holds by single links, and one false
    link cannot join two drivers whose other trips were compared and found unlike.
    """
    cluster, total, count = np.arange(chance.shape[0]), chance, chance.sign()
    while True:
        mean = csr_array(total * count.power(-1))
        mean = mean.maximum(mean.T)  # Against rounding.
        mean.data *= (owners(mean.indptr) != mean.indices) & (mean.data > MERGING_CHANCE)
        mean.eliminate_zeros()
        if not mean.nnz:
            return cluster
        # Two clusters that are each other's best would merge first in any order.
        own, row = np.arange(mean.shape[0]), owners(mean.indptr)
        order = np.lexsort((row ^ mean.indices, mean.data))
        best = own.copy()
        best[row[order]] = mean.indices[order]
        merged = np.unique(
            np.where(best[best] == own, np.minimum(own, best), own), return_inverse=True
        )[1]
        into = csr_array((np.ones(len(own)), (own, merged)))
        cluster, total, count = merged[cluster], into.T @ total @ into, into.T @ count @ into


class _Crowd:
    """Pseudonyms while they are being linked. `habits` and `chance` improve with each pass."""

    def __init__(self, reports: ReportIndex, continuity: Continuity) -> None:
        self.reports, self.n = reports, len(reports.firsts)
        self.ends, self.starts = endpoints_of(reports, continuity.process_noise)
        self.onward, self.successor = continuity.successors(self.ends, self.starts)
        self.own = self.habits = Habits(
            reports.routes_km(ROUTE_POINTS).astype(np.float32),
            np.exp(2j * np.pi * self.starts.time_s / DAY_S),
            np.log(self.starts.lasted_s + 40),
            np.zeros(self.n, complex),
        )
        self.chance = Links.none(self.n).chance
        self._first_pass: list[csr_array] = []

    def pairs(self, searches: list[int]) -> Pairs:
        """Each pseudonym with those that may follow it, and with those that `searches` find."""
        found = [(*self.onward.nonzero(), np.full(self.onward.nnz, ONWARD))]
        for search in searches:
            points, wanted = self._space(search)
            # Among equal points, a tree would have to look at them all.
            points += np.random.default_rng(0).normal(0, 1e-3, points.shape)
            ranks = np.arange(1, min(N_FOUND[search], self.n) + 1)
            other = KDTree(points).query(wanted, ranks, eps=1)[1].ravel()
            found.append((np.arange(len(other)) // len(ranks), other, np.full(len(other), search)))
        pairs = Pairs(*(np.concatenate(each, dtype=np.int32) for each in zip(*found, strict=True)))
        return pairs.at(pairs.one != pairs.other)

    def _space(self, search: int) -> tuple[np.ndarray, np.ndarray]:
        """Each pseudonym as a point, and the point near which to search for its partners."""
        own, habits, starts = self.own, self.habits, self.starts
        if search == SAME_CLOCK:
            phases = _plane(starts.phases).reshape(self.n, -1) / (2 * np.pi * PHASE_TURNS)
            points = np.c_[phases, starts.period_s, starts.time_s / CLOCK_DRIFT_S]
            return points, points

        def points_of(route_km: np.ndarray, hour: np.ndarray, unit_s: float) -> np.ndarray:
            hour = _plane(hour) * DAY_S / (2 * np.pi * unit_s)
            return np.c_[route_km[:, ::2].reshape(self.n, -1) / ROUTE_KM, hour]

        wanted, unit_s = (habits.route_km, habits.hour), float(SAME_WAY_S)
        if search == WAY_BACK:
            wanted = habits.route_km[:, ::-1], habits.hour_back
            unit_s = np.inf if habits is own else WAY_BACK_S
        return points_of(own.route_km, own.hour, unit_s), points_of(*wanted, unit_s)

    def fit(self, pairs: Pairs, vehicle: np.ndarray, rng: np.random.Generator) -> Net:
        """Learn which pairs are of one `vehicle`."""
        pairs = pairs.at(rng.permutation(len(pairs.one))[:TRAINING_PAIRS])
        one, other = vehicle[pairs.one], vehicle[pairs.other]
        return fit_yes_or_no(self._features(pairs), one == other, rng, one)

    def weigh(self, pairs: Pairs, net: Net) -> None:
        """Make one pass: give each pair its chance."""
        chance = np.empty(len(pairs.one), np.float32)
        for first in range(0, len(chance), PAIRS_AT_ONCE):
            rows = slice(first, first + PAIRS_AT_ONCE)
            chance[rows] = expit(net(self._features(pairs.at(rows))))
        by_search = []
        for search in SEARCHES:
            kept = pairs.search == search
            entries = chance[kept], (pairs.one[kept], pairs.other[kept])
            by_search.append(csr_array(entries, shape=self.chance.shape))
        self.chance = Links.none(self.n).chance
        for each in by_search:
            self.chance = self.chance.maximum(each).maximum(each.T)
        self._by_search = by_search

    def average_habits(self) -> None:
        """Prepare the second pass."""
        likely = self.chance * (self.chance > LIKELY_CHANCE)
        self._first_pass = [self.chance, (likely @ likely).sorted_indices()]
        own, back = self.own, self._by_search[WAY_BACK] / 2  # It may take other streets.
        same = self._by_search[SAME_WAY] + diags_array(np.ones(self.n, np.float32))
        n_same, n_back = same.sum(axis=1), back.sum(axis=1)
        total_km = same @ own.route_km.reshape(self.n, -1)
        total_km += back @ own.route_km[:, ::-1].reshape(self.n, -1)
        self.n_alike = np.log([n_same, n_back + LEAST_CHANCE])
        self.habits = Habits(
            (total_km / (n_same + n_back)[:, None]).reshape(own.route_km.shape),
            same @ own.hour / n_same,
            same @ own.log_length / n_same,
            np.exp(1j * np.angle(back @ own.hour)),
        )

    @cached_property
    def _cells(self) -> csr_array:
        """The cells that each pseudonym reports from, by TF-IDF. Rows have a length of 1."""
        cell = cells_of(self.reports.xy_km, CELL_KM)
        counts = csr_array((np.ones(len(cell), np.float32), (self.reports.pseudonym, cell)))
        rarity = np.log1p(self.n / np.bincount(counts.indices))
        weights = counts.sqrt() @ diags_array(rarity)
        return csr_array(diags_array(weights.power(2).sum(axis=1) ** -0.5) @ weights)

    def _features(self, pairs: Pairs) -> np.ndarray:
        one, other, search = pairs
        own, habits, time_s = self.own, self.habits, self.starts.time_s
        earlier, later = np.where(time_s[one] <= time_s[other], [one, other], [other, one])
        end, start = self.ends.at(earlier), self.starts.at(later)
        follows = _entries(self.onward, one, other) + _entries(self.onward, other, one)
        columns = [
            *(search == each for each in SEARCHES),
            *own.differences(own, pairs),
            follows,
            np.log(follows + LEAST_CHANCE),
            np.arcsinh((start.time_s - end.time_s) / 60),
            np.sqrt(np.abs(np.angle(own.hour[one] / own.hour[other])) * DAY_S / HOUR_S),
            log_km(apart_km(end.path_km, start.path_km)),
            *clock_features(end, start),
            self._cells[one].multiply(self._cells[other]).sum(axis=1),
            is_weekend(time_s[one]).astype(int) + is_weekend(time_s[other]),
        ]
        for each in one, other:
            columns += [own.log_length[each], *_plane(own.hour[each]).T]
        if self._first_pass:
            columns += habits.differences(habits, pairs) + habits.differences(own, pairs)
            columns += habits.differences(own, Pairs(other, one, search))
            columns += [*self.n_alike[:, one], *self.n_alike[:, other]]
            columns += [np.log(_entries(m, one, other) + 0.01) for m in self._first_pass]
        return stacked(*columns)


def _plane(numbers: np.ndarray) -> np.ndarray:
    """Complex numbers as points."""
    return np.stack([numbers.real, numbers.imag], axis=-1)


def _entries(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[rows, columns] if len(rows) else np.empty(0)


@kernel()
def _within_cost(
    indptr: np.ndarray,
    head: np.ndarray,
    cost: np.ndarray,
    sources: np.ndarray,
    limit: float,
    work: Workspace,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each source, the nodes within the limit and exp(-cost) of each, as a CSR matrix."""
    value, node = np.empty(0), np.empty(0, np.int64)
    offsets = np.zeros(len(sources) + 1, np.int64)
    for row in range(len(sources)):
        reached = dijkstra(indptr, head, cost, sources[row : row + 1], limit, NO_GOAL, work)
        first = offsets[row]
        offsets[row + 1] = end = first + len(reached)
        value, node = grown(value, end), grown(node, end)
        for i in range(len(reached)):
            value[first + i], node[first + i] = np.exp(-work.cost[reached[i]]), reached[i]
    return value[: offsets[-1]], node[: offsets[-1]], offsets
