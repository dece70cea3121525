"""The attack on places: where trips start and end, where vehicles stop, and where they live.

It finds halts in the reports, and weighs the sites near each by the reports, the roads and
history. Then it adds the tracker's beliefs, and the other visits under the same pseudonym.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.ragged import groups
from vtlib.core.traces.stops import STOP_S
from vtlib.fleet.risks.candidates import (
    MOST_SITES,
    Candidates,
    candidates_of,
    evidence,
    plain_km,
)
from vtlib.fleet.risks.dwellings import Dwellings, Homelike
from vtlib.fleet.risks.habits import (
    HOME_WAYS,
    TEMPER,
    Habits,
    HomeWay,
    best_point_km,
    longest_halts,
    support_of,
)
from vtlib.fleet.risks.halts import MOMENT, OPENING, STAY, HaltFinder, Reading, entry_for
from vtlib.fleet.risks.known import KINDS, START, STOP, Effort, Known, Sample
from vtlib.fleet.risks.net import Net, fit_choice, log_shares
from vtlib.fleet.risks.seen import Seen, apart_km
from vtlib.fleet.risks.sites import Sites
from vtlib.fleet.risks.stated import stated_evidence
from vtlib.fleet.risks.tracking import Tracked, fit_follower

LESSON_EVENTS, RIVALS = 2000, 23  # Of each kind; and the wrong sites that each is learned against.
BLEND = Effort(driving_s=50_000, stops=60)
LOST_KM = 1.5  # Reports this far off leave a tracker nothing to follow.
UNSEEN = 8  # A place this many times further off than the median was never reported from.
HIDEOUTS = 12  # The busiest such places are candidates everywhere.
TRUST = np.array([1.0, 0.2, 0.0, 0.3])  # With no cases: in the sites, two beliefs, and habit.
ENTRIES_AT_ONCE = 500
# Ways to a home across pseudonyms, by their width. A wide one takes in the neighbours' visits too.
POOLED: list[HomeWay] = [(0.75, "pooled"), (1.3, "pooled")]
Weighed = tuple[Candidates, np.ndarray]


class PlaceAttack:
    """Fitted on `lesson`: vehicles of history, of which `strangers` marks those that validate."""

    def __init__(
        self,
        public: Mechanism,
        lesson: Known,
        strangers: np.ndarray,
        radius_km: float,
        rng: np.random.Generator,
    ) -> None:
        self.public, self.history, self.radius_km = public, public.history, radius_km
        self.finder = HaltFinder.fit(lesson, Sites.of(self.history), rng)
        reading = self.finder.read(lesson.seen)
        held = lesson.sample(rng, BLEND, strangers)
        cases = _cases(lesson, reading, held, rng)
        off_km = [apart_km(plain_km(reading, e, k), true) for k, (e, true) in enumerate(cases)]
        # Such places would stretch the reach, and so coarsen the sites for all the others.
        unseen_km = max(UNSEEN * np.median(np.concatenate([*off_km, [0]])), LOST_KM)
        usual_km = max(np.quantile(np.r_[own[own < unseen_km], 0], 0.9) for own in off_km)
        self.reach_km = float(1.3 * usual_km + 0.08)
        self.cell_km = self.reach_km * float(np.sqrt(np.pi / MOST_SITES))
        self.sites = self.finder.sites.thinned(self.cell_km)
        true_km = np.concatenate([true for _, true in cases])
        unseen = np.unique(self.sites.nearest(true_km[np.concatenate(off_km) >= unseen_km]))
        visits = self.sites.counts[unseen, :3].sum(axis=1)
        self.hideouts = unseen[np.argsort(-visits, kind="stable")[:HIDEOUTS]]
        self.nets = [self._learned(reading, kind, *cases[kind], rng) for kind in KINDS]
        # Nearer, the reports say it all. Further, they are no better than the middle of the map.
        lost_km = min(np.median(np.r_[apart_km(true_km, true_km[::-1]), 0]) / 2, LOST_KM)
        self.follower = None
        if radius_km / 2 < usual_km and np.median(np.concatenate(off_km)) < lost_km:
            longest_gap_s = float(np.clip(3 * self.finder.usual_gap_s, 120, 900))
            self.follower = fit_follower(public, lesson, strangers, longest_gap_s, rng)
        self.trust = np.tile(TRUST, (3, 1))
        self.dwellings = Dwellings.fit(lesson, reading, self.sites, self.reach_km, rng)
        diary = Diary(self, reading, held.watched)
        self._blend(diary, held.events, lesson)
        self.home_way = self._home_way(diary, lesson)

    def read(self, seen: Seen, watched: np.ndarray) -> "Diary":
        """A diary of the stretches whose reports are `watched`. It draws on all the others too."""
        return Diary(self, self.finder.read(seen), watched)

    def candidates(self, reading: Reading, entries: np.ndarray, kind: int) -> Candidates:
        return candidates_of(reading, entries, kind, self.sites, self.reach_km, self.hideouts)

    def evidence(
        self,
        reading: Reading,
        entries: np.ndarray,
        found: Candidates,
        columns: np.ndarray | None = None,
    ) -> np.ndarray:
        """The features of all the candidates, or of each entry's `columns` of them."""
        stated = stated_evidence(self.public, reading.seen, entries, self.sites.node[found.site])
        if columns is not None:
            stated, found = np.take_along_axis(stated, columns[..., None], 1), found.only(columns)
        rest = evidence(reading, entries, found, self.history, self.sites, self.reach_km)
        return np.concatenate([stated, rest], axis=2)

    def _learned(
        self,
        reading: Reading,
        kind: int,
        entries: np.ndarray,
        true_km: np.ndarray,
        rng: np.random.Generator,
    ) -> Net:
        """Rivals drawn evenly give the same odds as all would (McFadden 1978)."""
        found = self.candidates(reading, entries, kind)
        answer, close = self._nearest(found, true_km)
        luck = rng.random(found.valid.shape) + ~found.valid
        luck[np.arange(len(answer)), answer] = -1
        columns = np.argsort(luck, axis=1)[:, : RIVALS + 1]
        features, found = self.evidence(reading, entries, found, columns), found.only(columns)
        return fit_choice(features[close], found.valid[close], 0 * answer[close], rng)

    def _nearest(self, found: Candidates, true_km: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each case's right candidate, and whether that is close enough to learn from."""
        off_km = np.where(found.valid, apart_km(found.xy_km, true_km[:, None]), np.inf)
        return off_km.argmin(axis=1), off_km.min(axis=1) <= self.cell_km + 0.15

    def _blend(self, diary: "Diary", events: np.ndarray, lesson: Known) -> None:
        """Learn how far to trust each clue, for moments, stays and silences apart."""
        at, cases = entry_for(events, diary.entries, lesson), []
        for kind in KINDS:
            own = (events["kind"] == kind) & (at >= 0)
            entries = diary.entries[at[own]]
            found, clues = diary.clues(entries, kind)
            answer, close = self._nearest(found, events["xy_km"][own])
            cases.append((np.where(close, _sort(entries), -1), clues, found.valid, answer))

        def loss(trust: np.ndarray, sort: int) -> tuple[float, np.ndarray]:
            total, slope = 2 * ((trust - TRUST) ** 2).sum(), 4 * (trust - TRUST)
            for sorts, *rest in cases:
                clues, valid, answer = (array[sorts == sort] for array in rest)
                shares, rows = log_shares(clues @ trust, valid), np.arange(len(answer))
                total -= shares[rows, answer].sum()
                slope += np.einsum("nk,nkf->f", np.exp(shares), clues) - clues[rows, answer].sum(0)
            return total, slope

        bounds = [(0, None)] * len(TRUST)
        self.trust = np.array(
            [minimize(loss, TRUST, (s,), jac=True, bounds=bounds).x for s in range(3)]
        )

    def _home_way(self, diary: "Diary", lesson: Known) -> HomeWay:
        homes, ways = lesson.homes(), POOLED * (self.dwellings is not None) + HOME_WAYS
        true_km = np.reshape(list(homes.values()), (-1, 2))
        missed_km = [
            np.fmin(apart_km(xy_km, true_km), 2 * self.radius_km).sum()
            for xy_km in surest_homes_km(diary, lesson.vehicle, list(homes), ways)
        ]
        return ways[np.argmin(missed_km)]


class Diary:
    """One answer for each moment: what the vehicle was doing, and where.

    An entry's place depends on the reports alone, and is worked out when it is first looked up.
    """

    def __init__(self, attack: PlaceAttack, reading: Reading, watched: np.ndarray) -> None:
        self.attack, self.reading, self.watched = attack, reading, watched
        self.entries = reading.entries(watched)
        self.pseudonyms = np.unique(reading.seen.owner[watched])

    @cached_property
    def tracked(self) -> Tracked | None:
        follower, wanted = self.attack.follower, self.watched & ~self.reading.inside(2)
        return None if follower is None else follower.follow(self.reading.seen, wanted)

    @cached_property
    def _visits(self) -> tuple[np.ndarray, Weighed]:
        halts = longest_halts(self.reading, self.pseudonyms)
        return halts, self._weighed(halts, STOP, twice=True)

    @cached_property
    def habits(self) -> Habits:
        halts, (found, shares) = self._visits
        return Habits.of(self.reading.seen, halts, found, shares[1], self.attack.sites.xy_km)

    def _weighed(self, entries: np.ndarray, kind: int, *, twice: bool = False) -> Weighed:
        """The candidates and their log probabilities: `twice`, again as if all were as popular."""
        attack, found = self.attack, self.attack.candidates(self.reading, entries, kind)
        scores, n = np.zeros((1 + twice, *found.valid.shape)), attack.sites.popularity.shape[1]
        for first in range(0, len(entries), ENTRIES_AT_ONCE):
            rows = slice(first, first + ENTRIES_AT_ONCE)
            some = found.at(rows)
            features = attack.evidence(self.reading, entries[rows], some)
            scores[0, rows][some.valid] = attack.nets[kind](features[some.valid])
            if twice:
                features[..., -n:] = features[:, :12, -n:].mean(axis=1, keepdims=True)
                scores[1, rows][some.valid] = attack.nets[kind](features[some.valid])
        return found, np.array([log_shares(each, found.valid) for each in scores])

    def clues(self, entries: np.ndarray, kind: int, weighed: Weighed | None = None) -> Weighed:
        """The candidates, and for each the logs that `trust` weighs."""
        found, (shares, *_) = weighed or self._weighed(entries, kind)
        ends = np.zeros((2, *shares.shape))
        if self.tracked is not None:
            blur_km = max(0.04, self.attack.cell_km / 2)
            for side, at in enumerate((entries["first"], entries["last"])):
                ends[side] = np.log(self.tracked.density(at, found.xy_km, blur_km) + 1e-3)
        own, other = ends[::-1] if kind == START else ends
        if kind == STOP:
            own = other = ends.mean(axis=0)
        habit = self.habits.pull(entries, found)
        return found, np.stack([np.maximum(shares, -30), own, other, habit], axis=-1)

    def places_km(
        self, entries: np.ndarray, kind: int, weighed: Weighed | None = None
    ) -> np.ndarray:
        """Where a trip began or ended in each entry, or where the vehicle stood."""
        found, clues = self.clues(entries, kind, weighed)
        scores = np.einsum("nkf,nf->nk", clues, self.attack.trust[_sort(entries)])
        chances = np.exp(log_shares(scores, found.valid))
        return best_point_km(found.xy_km, chances, self.attack.radius_km)

    def homes(
        self, pseudonyms: np.ndarray, ways: Sequence[HomeWay]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """By each way: these watched pseudonyms' homes, or NaN, and how sure each is."""
        halts, (found, shares) = self._visits
        asked, visits_km = np.isin(self.habits.owner, pseudonyms), np.zeros((len(halts), 2))
        visits_km[asked] = self.places_km(halts[asked], STOP, (found.at(asked), shares[:, asked]))
        followed = np.zeros(len(halts), bool)
        if self.tracked is not None:
            followed = self.tracked.slot[np.c_[halts["first"], halts["last"]]].max(axis=1) >= 0
        for way in ways:
            yield self.habits.homes(pseudonyms, way, visits_km, followed, self.attack.radius_km)

    @cached_property
    def homelike(self) -> Homelike:
        assert self.attack.dwellings is not None
        return self.attack.dwellings.read(self.reading)

    def dwelling_km(self, number: int, width: float) -> np.ndarray:
        """Where one of the `homelike` visits was, by those around it under any pseudonym."""
        halts = self.homelike.around(number, width)
        total = np.zeros(len(self.attack.sites.xy_km))
        kinds = np.where(halts["form"] == OPENING, START, STOP)
        for kind, own in groups(kinds):
            found, shares = self._weighed(halts[own], kind, twice=True)
            total += support_of(found, shares[1], len(total)).sum(axis=0)
        found, (shares,) = self._weighed(halts[:1], kinds[0])
        chances = np.exp(log_shares(shares + TEMPER * total[found.site], found.valid))
        return best_point_km(found.xy_km, chances, self.attack.radius_km)[0]


def surest_homes_km(
    diary: Diary, whose: np.ndarray, vehicles: list[int], ways: Sequence[HomeWay]
) -> Iterator[np.ndarray]:
    """By each way, the home that is given for each vehicle's surest pseudonym, or NaN.

    `whose` each pseudonym is decides which answer is marked, and changes no answer.
    """
    asked = diary.pseudonyms[np.isin(whose[diary.pseudonyms], vehicles)]
    alone = diary.homes(asked, [way for way in ways if way not in POOLED])
    for way in ways:
        found_km = np.full((len(vehicles), 2), np.nan)
        if way in POOLED:
            for vehicle, own in groups(whose[diary.homelike.owner]):
                if vehicle in vehicles:
                    surest = own[np.argmax(diary.homelike.odds[own])]
                    found_km[vehicles.index(vehicle)] = diary.dwelling_km(surest, way[0])
        else:
            xy_km, sure = next(alone)
            for vehicle, own in groups(whose[asked]):
                found_km[vehicles.index(vehicle)] = xy_km[own[np.argmax(sure[own])]]
        yield found_km


def _sort(entries: np.ndarray) -> np.ndarray:
    """0 for a moment, 1 for a stay that holds reports, and 2 for a silence."""
    reported = (entries["form"] == STAY) & (entries["last"] - entries["first"] > 1)
    return np.where(entries["form"] == MOMENT, 0, np.where(reported, 1, 2))


def _cases(
    lesson: Known, reading: Reading, held: Sample, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each kind: the entries that answer for some true events, and their true places."""
    events = lesson.events[rng.permutation(len(lesson.events))]
    is_held = np.isin(*(e["from_s"] + 1j * e["vehicle"] for e in (events, held.events)))
    if is_held.sum() < len(events) / 2:
        events = events[~is_held]
    events = np.concatenate([events[events["kind"] == kind][:LESSON_EVENTS] for kind in KINDS])
    entries = reading.entries(
        lesson.around(events["vehicle"], events["from_s"], events["from_s"] + STOP_S)
    )
    at = entry_for(events, entries, lesson)
    chosen = ((events["kind"] == kind) & (at >= 0) for kind in KINDS)
    return [(entries[at[own]], events["xy_km"][own]) for own in chosen]
