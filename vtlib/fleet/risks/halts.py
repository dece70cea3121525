"""An attacker's diary of each pseudonym: its stays, its silences and its moments of driving."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from vtlib.compiled import kernel
from vtlib.core.ragged import groups
from vtlib.core.traces import stops
from vtlib.core.traces.stops import STOP_S
from vtlib.fleet.risks.known import END, START, Known
from vtlib.fleet.risks.net import Net, fit_yes_or_no, log_km, stacked
from vtlib.fleet.risks.seen import APART_S, Seen, apart_km
from vtlib.fleet.risks.sites import Sites

MOMENT, STAY, SILENCE, OPENING = range(4)
# An entry runs from the report `first` to `last`. The silence that ends a pseudonym has only one.
ENTRY = np.dtype(
    [(name, int) for name in ("form", "first", "last")]
    + [(name, float) for name in ("from_s", "to_s", "sure")]
    + [("xy_km", float, 2)]
)
WINDOWS_S = 50, 130, 320, 1000
AFTER_S = 300.0  # A pseudonym's last silence is taken to last this long.
PARKED_FROM = 0.35
LESSON_GAPS, CHUNK = 50_000, 20_000


class Reading(NamedTuple):
    """Reports, and what the attacker has made of them before it looks for any place."""

    seen: Seen
    path_km: np.ndarray
    halts: np.ndarray  # Stays, silences and openings, in order of their first report.
    stay: np.ndarray  # One a report: the stay nearest in time among `halts`, or -1.

    def entries(self, watched: np.ndarray) -> np.ndarray:
        """The halts that touch a watched report, and every watched report that is in no stay."""
        seen, halts, so_far = self.seen, self.halts, np.r_[0, np.cumsum(watched)]
        touched = so_far[halts["last"] + 1] > so_far[halts["first"]]
        at = np.flatnonzero(watched & ~self.inside(1))
        moments = _entries(MOMENT, at, at, seen, 0.0, self.path_km[at])
        return np.concatenate([halts[touched], moments])

    def inside(self, depth: int) -> np.ndarray:
        """Which reports lie at least `depth` reports from either end of a stay."""
        stays = self.halts[self.halts["form"] == STAY]
        stays = stays[stays["last"] - stays["first"] >= 2 * depth]
        change = np.zeros(len(self.seen) + 1, int)
        np.add.at(change, stays["first"] + depth, 1)
        np.add.at(change, stays["last"] + 1 - depth, -1)
        return np.cumsum(change)[:-1] > 0


class HaltFinder(NamedTuple):
    """It says of the time between each report and the next whether the vehicle was parked."""

    sites: Sites
    agility: float
    usual_gap_s: float
    net: Net

    @classmethod
    def fit(cls, lesson: Known, sites: Sites, rng: np.random.Generator) -> "HaltFinder":
        seen, agility, parked = lesson.seen, lesson.agility, np.zeros(len(lesson.seen), bool)
        middle_s = seen.time_s + np.where(seen.gap_s == APART_S, AFTER_S, seen.gap_s) / 2
        for vehicle, own in lesson.reports_of.items():
            parked[own] = lesson.stopped(vehicle, middle_s[own], middle_s[own])
        gaps_s = seen.gap_s[~parked & (seen.gap_s < APART_S)]
        # Long gaps are few and matter most. Chosen by a feature alone, they bias no odds.
        usual_s = float(np.median(gaps_s)) if len(gaps_s) else AFTER_S
        luck = rng.exponential(size=len(seen)) / np.clip(seen.gap_s / max(usual_s, 1), 1, 4)
        at = np.sort(np.argsort(luck)[:LESSON_GAPS])
        features = _Signs(seen, seen.path(agility), sites).of(at)
        return cls(sites, agility, usual_s, fit_yes_or_no(features, parked[at], rng))

    def read(self, seen: Seen) -> Reading:
        path = seen.path(self.agility)
        signs, sure = _Signs(seen, path, self.sites), np.empty(len(seen))
        for start in range(0, len(seen), CHUNK):
            at = np.arange(start, min(start + CHUNK, len(seen)))
            sure[at] = expit(self.net(signs.of(at)))
        parked, opens = sure > PARKED_FROM, np.roll(seen.gap_s, 1) == APART_S
        first = np.flatnonzero(parked & (opens | ~np.roll(parked, 1)))
        final = np.flatnonzero(parked & (np.roll(opens, -1) | ~np.roll(parked, -1)))
        last = seen.step(final, 1)
        middle_km, surest = _middles(seen.xy_km, sure, first, final, last)
        stays = _entries(STAY, first, last, seen, surest, middle_km)
        stays["to_s"] += AFTER_S * (last == final)

        first = np.flatnonzero(~parked & (seen.gap_s > 1.6 * self.usual_gap_s))
        last = seen.step(first, 1)
        middle_km = (path[first, 0] + path[last, 0]) / 2
        silences = _entries(SILENCE, first, last, seen, sure[first], middle_km)
        silences["to_s"] += AFTER_S * (last == first)
        first = seen.opens[~parked[seen.opens] | (seen.gap_s[seen.opens] == APART_S)]
        openings = _entries(OPENING, first, first, seen, 0.0, path[first, 0])
        halts = np.concatenate([openings, stays, silences])
        halts = halts[np.argsort(halts["first"], kind="stable")]
        return Reading(seen, path[:, 0], halts, _nearest_stay(seen, halts))


class _Signs:
    """The features by which parking shows: how far reports scatter and move, over several spans."""

    def __init__(self, seen: Seen, path: np.ndarray, sites: Sites) -> None:
        self.seen, self.path, self.sites = seen, path, sites
        moments = np.c_[seen.xy_km, (seen.xy_km**2).sum(axis=1)]
        self.sums = np.r_[np.zeros((1, 3)), np.cumsum(moments, axis=0)]
        self.still = np.zeros(len(seen), bool)  # By the rule that defines a true stop.
        lasting = seen.time_s[seen.closes] - seen.time_s[seen.opens] >= STOP_S
        for first, end in zip(seen.opens[lasting], seen.closes[lasting] + 1, strict=True):
            for a, b, _ in zip(
                *stops.stays(seen.time_s[first:end], seen.xy_km[first:end]), strict=True
            ):
                self.still[first + a : first + b] = True

    def of(self, at: np.ndarray) -> np.ndarray:
        seen, path = self.seen, self.path
        after, earlier = seen.step(at, 1), seen.step(at, -1)
        columns = [self.still[at], at == earlier, at == after]
        for each in earlier, at, after:
            columns.append(np.log(seen.gap_s[each] + 1))
            columns.append(log_km(apart_km(seen.xy_km[each], seen.xy_km[seen.step(each, 1)])))
        columns += [log_km(60 * np.hypot(*path[each, 1].T)) for each in (at, after)]
        for span_s in WINDOWS_S:
            first, last = seen.later(at, -span_s), seen.later(after, span_s)
            (left_km, left), (right_km, right) = (
                self._scatter(first, at),
                self._scatter(after, last),
            )
            columns += [left, right, log_km(apart_km(left_km, right_km)), np.log(last + 1 - first)]
        site = self.sites.nearest((path[at, 0] + path[after, 0]) / 2)
        return stacked(*columns, *self.sites.popularity[site, -2:].T)

    def _scatter(self, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = (self.sums[last + 1] - self.sums[first]) / (last + 1 - first)[:, None]
        variance = np.maximum(mean[:, 2] - mean[:, 0] ** 2 - mean[:, 1] ** 2, 0)
        return mean[:, :2], log_km(np.sqrt(variance))


def _entries(
    form: int,
    first: np.ndarray,
    last: np.ndarray,
    seen: Seen,
    sure: np.ndarray | float,
    xy_km: np.ndarray,
) -> np.ndarray:
    entries = np.empty(len(first), ENTRY)
    values = form, first, last, seen.time_s[first], seen.time_s[last], sure, xy_km
    for name, value in zip(ENTRY.names or (), values, strict=True):
        entries[name] = value
    return entries


def _nearest_stay(seen: Seen, halts: np.ndarray) -> np.ndarray:
    stays = np.flatnonzero(halts["form"] == STAY)
    if not len(stays):
        return np.full(len(seen), -1)
    between = (seen.clock[halts["last"][stays[:-1]]] + seen.clock[halts["first"][stays[1:]]]) / 2
    nearest = stays[np.searchsorted(between, seen.clock)]
    return np.where(seen.owner[halts["first"][nearest]] == seen.owner, nearest, -1)


@kernel(error_model="numpy")
def _middles(
    xy_km: np.ndarray, sure: np.ndarray, first: np.ndarray, final: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each stay's geometric median, weighted by how surely it was parked; and its surest gap."""
    middle_km, surest = np.zeros((len(first), 2)), np.empty(len(first))
    for k in range(len(first)):
        surest[k] = sure[first[k] : final[k] + 1].max()
        for iteration in range(16):  # Weiszfeld's, from the mean.
            x = y = total = 0.0
            for i in range(first[k], last[k] + 1):
                weight = (sure[max(i - 1, first[k])] + sure[min(i, final[k])]) ** 2
                if iteration:
                    off = (xy_km[i, 0] - middle_km[k, 0]) ** 2 + (
                        xy_km[i, 1] - middle_km[k, 1]
                    ) ** 2
                    weight /= np.sqrt(off + 1e-4)
                x, y, total = x + weight * xy_km[i, 0], y + weight * xy_km[i, 1], total + weight
            middle_km[k, 0], middle_km[k, 1] = x / total, y / total
    return middle_km, surest


def entry_for(events: np.ndarray, entries: np.ndarray, known: Known) -> np.ndarray:
    """The one entry that answers for each true event, by time alone. -1 if its vehicle has none.

    That is the entry that covers a start or an end, or most of a stop; or else the nearest.
    """
    seen, found = known.seen, np.full(len(events), -1)
    by_vehicle = dict(groups(known.vehicle[seen.owner[entries["first"]]]))
    for vehicle, asked in groups(events["vehicle"]):
        if vehicle not in by_vehicle:
            continue
        own = entries[by_vehicle[vehicle]]
        from_s, to_s, last_s = own["from_s"], own["to_s"], seen.time_s[own["last"]]
        opening, closing = own["form"] == OPENING, to_s > last_s
        handicap_s = 0.1 * (own["form"] == MOMENT)
        for i, (_, kind, begun_s, ended_s, _) in zip(asked, events[asked].tolist(), strict=True):
            # A trip starts as a halt ends and ends as one begins. Before a pseudonym opens and
            # after it closes, its trip may have gone on unseen.
            if kind == START:
                early_s = np.where(opening, (from_s - begun_s) / 5, from_s + 0.5 - begun_s)
                early_s[own["form"] == MOMENT] -= 0.5
                off_s = np.maximum(early_s, begun_s - last_s)
            elif kind == END:
                late_s = np.where(closing, (begun_s - last_s) / 5, begun_s + 0.5 - last_s)
                late_s[own["form"] == MOMENT] -= 0.5
                off_s = np.maximum(late_s, from_s - begun_s)
            else:
                off_s = np.maximum(from_s, begun_s) - np.minimum(to_s, ended_s)
            found[i] = by_vehicle[vehicle][np.argmin(off_s + handicap_s)]
    return found
