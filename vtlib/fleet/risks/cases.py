"""Run the attacks on places and identity, and mark each case. Only here do they meet the truth."""

from typing import NamedTuple

import numpy as np

from vtlib.core.cache import stream
from vtlib.core.evaluation.cell import Setup
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.ragged import groups
from vtlib.core.traces.tracks import Tracks
from vtlib.fleet.risks.halts import MOMENT, OPENING, entry_for
from vtlib.fleet.risks.identity import Spotter
from vtlib.fleet.risks.known import (
    DAY_S,
    END,
    START,
    STOP,
    Effort,
    Known,
    Period,
    Sample,
    cut,
    latest,
)
from vtlib.fleet.risks.linking import Linker
from vtlib.fleet.risks.places import Diary, PlaceAttack, surest_homes_km
from vtlib.fleet.risks.seen import apart_km
from vtlib.fleet.risks.sites import Sites, pupils_of

# One case: whose it is, the chance that it was found, the same for the control, and the miss.
CASE = np.dtype(
    [("vehicle", int)]
    + [(name, float) for name in ("found", "control", "error_km", "lasted_s", "sightings")]
)
PLACES = {"trip_start": START, "trip_end": END, "stop": STOP}
MOST_SIGHTINGS, ROUNDS = 6, 6
EFFORT = Effort(driving_s=140_000, stops=150)
# The days of each vehicle that are attacked, and the fewest and most fixes that this may come to.
TARGET_SPAN, PUPIL_SPAN = (14, 10_000, 60_000), (5, 6_000, 20_000)
WINDOW_FIXES = 1300  # Of each vehicle in the crowd.
MOST_PSEUDONYMS = 60_000  # Far beyond this, the same crowd is linked over a shorter time.


class Cases(NamedTuple):
    rows: np.ndarray
    reason: str = ""  # Why there are none.
    crowd: int = 0


def _none(reason: str) -> Cases:
    return Cases(np.empty(0, CASE), reason)


def _cases(vehicle: np.ndarray, crowd: int = 0, **columns: np.ndarray) -> Cases:
    rows = np.zeros(len(vehicle), CASE)
    rows["vehicle"] = vehicle
    for name in (CASE.names or ())[1:]:
        rows[name] = columns.get(name, np.nan)
    return Cases(rows, crowd=crowd)


class Marker:
    """One mechanism's risks. The samples depend on the seed alone, so settings face the same."""

    def __init__(self, setup: Setup, mechanism: Mechanism, seed: int | None) -> None:
        self.history, self.targets = setup.history.with_tracks(), setup.targets.with_tracks()
        self.mechanism = mechanism._fitted(setup.history, seed, setup.service)
        self.public, self.seed, self.label = (
            self.mechanism._public(),
            seed,
            mechanism._stream_label(),
        )
        self.thrift = self.mechanism._run_slots / Mechanism._run_slots  # Less for a slow one.
        names = [name for name in pupils_of(setup.history) if name in self.history.tracks]
        names = names or list(self.history.tracks)  # Made-up trips may stand for vehicles.
        tracks = self._latest({name: self.history.tracks[name] for name in names}, *PUPIL_SPAN)
        self.lesson = self._sent(self.public, tracks, "lesson")
        self.strangers = np.isin(names, setup.history.parts[1].vehicle)

    def _rng(self, *purpose: str) -> np.random.Generator:
        return stream(self.seed, "risks", *purpose)

    def _latest(self, tracks: Tracks, days: float, least: int, most: int) -> Tracks:
        span = days * self.thrift, least * self.thrift, most * self.thrift
        return {name: latest(track, *span) for name, track in tracks.items()}

    def _sent(self, mechanism: Mechanism, tracks: Tracks, purpose: str) -> Known:
        rng = stream(self.seed, "risks", purpose, self.label)
        return Known.of(mechanism, self.history, tracks, rng)

    def places(self, radius_km: float, effort: Effort) -> dict[str, Cases]:
        tracks = self._latest(self.targets.tracks, *TARGET_SPAN)
        truth = self._sent(self.mechanism, tracks, "targets")
        sample = truth.sample(self._rng("sample"), effort)
        diary = None
        if len(truth.seen) and len(self.lesson.seen):
            rng = self._rng("places")
            attack = PlaceAttack(self.public, self.lesson, self.strangers, radius_km, rng)
            diary = attack.read(truth.seen, sample.watched)
        elif len(truth.seen):
            return dict.fromkeys([*PLACES, "home"], _none(UNTAUGHT))
        sites = Sites.of(self.public.history)
        found = {
            name: mark_events(
                truth, sample, diary, kind, sites.best_guess_km(kind, radius_km), radius_km
            )
            for name, kind in PLACES.items()
        }
        return found | {
            "home": mark_homes(truth, diary, sites.best_guess_km(START, radius_km), radius_km)
        }

    def _watched(self, n_fixes: float) -> tuple[Period, Tracks, int]:
        """The targets' busiest period, everyone's tracks in it, and how many are the targets'."""
        period = busiest(self.targets.tracks, n_fixes)
        tracks = cut(self.targets.tracks | self.history.tracks, period)
        return period, tracks, len(cut(self.targets.tracks, period))

    def identity(self) -> dict[str, Cases]:
        period, tracks, n_targets = self._watched(n_fixes := WINDOW_FIXES * self.thrift)
        if len(tracks) < 2:
            alone = "No other vehicle is active beside the scored one, so there is no crowd."
            return dict.fromkeys(("singled_out", "rejoined"), _none(alone))
        crowd, lesson = self._sent(self.mechanism, tracks, "crowd"), self.lesson
        if len(crowd.seen) and not len(lesson.seen):
            return dict.fromkeys(("singled_out", "rejoined"), _none(UNTAUGHT))
        agility = lesson.agility
        spotter = Spotter(lesson, Sites.of(self.public.history), agility, self._rng("spotter"))
        found = {"singled_out": mark_sightings(crowd, n_targets, spotter, self._rng("sightings"))}
        if (excess := len(crowd.vehicle) / MOST_PSEUDONYMS) > 1.5:
            period, tracks, n_targets = self._watched(n_fixes := n_fixes / excess)
            crowd = self._sent(self.mechanism, tracks, "crowd")
        if not ((crowd.successors() >= 0) & (crowd.vehicle < n_targets)).any():
            return found | {
                "rejoined": _none(
                    "No scored vehicle changes pseudonym, so all its reports are linked already."
                )
            }
        tracks = self.history.tracks
        tracks = cut(tracks, busiest(tracks, n_fixes, but=period))
        rng = self._rng("linker")
        linker = Linker(self._sent(self.public, tracks, "links"), self.public.history, agility, rng)
        return found | {"rejoined": mark_links(crowd, n_targets, linker, rng)}


UNTAUGHT = "History's vehicles send nothing, so no attack could be fitted."


def busiest(tracks: Tracks, n_fixes: float, but: Period | None = None) -> Period:
    """The period in which most of these vehicles report, as long as holds `n_fixes` of each.

    It is a day or more where that allows. It keeps clear of `but` if the traces are long enough.
    """
    days = [np.unique(track["time_s"] // DAY_S, return_counts=True)[1] for track in tracks.values()]
    length = n_fixes / np.mean(np.concatenate(days))
    length_s = DAY_S * (length // 1 + 0.25 if length >= 1 else length)
    hours = np.unique(np.concatenate([track["time_s"] // 3600 for track in tracks.values()]))
    from_s = 3600 * hours[:: -(-len(hours) // 2000)]
    counts = [
        np.diff(t["time_s"].searchsorted([from_s, from_s + length_s]), axis=0)[0]
        for t in tracks.values()
    ]
    worth = np.sqrt(counts).sum(axis=0)
    if but is not None:
        worth *= np.where((from_s + length_s <= but[0]) | (from_s >= but[1]), 1, 0.5)
    return float(from_s[np.argmax(worth)]), float(from_s[np.argmax(worth)] + length_s)


def mark_places(
    vehicle: np.ndarray,
    true_km: np.ndarray,
    guess_km: np.ndarray,
    blind_km: np.ndarray,
    radius_km: float,
    counted: np.ndarray | bool = True,
    **columns: np.ndarray,
) -> Cases:
    """One guess a case; `blind_km` where it is NaN. The control takes other vehicles' guesses."""
    guess_km = np.where(np.isnan(guess_km), blind_km, guess_km)
    error_km, control = apart_km(true_km, guess_km), np.zeros(len(vehicle))
    for each, own in groups(vehicle):
        others_km = guess_km[vehicle != each] if len(own) < len(vehicle) else blind_km[None]
        control[own] = (apart_km(true_km[own, None], others_km) <= radius_km).mean(axis=1)
    found = (error_km <= radius_km) & counted
    return _cases(vehicle, 0, found=found, control=control * counted, error_km=error_km, **columns)


def mark_events(
    truth: Known,
    sample: Sample,
    diary: Diary | None,
    kind: int,
    blind_km: np.ndarray,
    radius_km: float,
) -> Cases:
    events = sample.events[sample.events["kind"] == kind]
    if not len(events):
        what = "stop of three minutes or more" if kind == STOP else "trip"
        return _none(f"The scored vehicles' fixes hold no {what}.")
    guess_km, counted = np.full((len(events), 2), np.nan), np.full(len(events), kind != STOP)
    if diary is not None:
        at = entry_for(events, diary.entries, truth)
        guess_km[at >= 0] = diary.places_km(diary.entries[at[at >= 0]], kind)
        if kind == STOP and (at >= 0).any():
            entries = diary.entries[at]
            counted = (at >= 0) & claimed(entries, diary.reading.halts, truth)
            counted &= (entries["from_s"] < events["to_s"]) & (entries["to_s"] > events["from_s"])
    lasted_s = events["to_s"] - events["from_s"]
    true = events["vehicle"], events["xy_km"]
    return mark_places(*true, guess_km, blind_km, radius_km, counted, lasted_s=lasted_s)


def claimed(entries: np.ndarray, halts: np.ndarray, truth: Known) -> np.ndarray:
    """Which entries count as claims of a stop, so that claiming one everywhere gains nothing.

    All its `halts` count from the surest down, until the false alarms outnumber the true stops.
    """
    halts = halts[halts["form"] != OPENING]
    false = np.zeros(len(halts), bool)
    for vehicle, own in groups(truth.vehicle[truth.seen.owner[halts["first"]]]):
        false[own] = ~truth.stopped(vehicle, halts["from_s"][own], halts["to_s"][own])
    alarms, allowed = np.sort(halts["sure"][false])[::-1], (truth.events["kind"] == STOP).sum()
    bar = alarms[allowed] if len(alarms) > allowed else -1
    return ~np.isin(entries["form"], (MOMENT, OPENING)) & (entries["sure"] > bar)


def mark_homes(truth: Known, diary: Diary | None, blind_km: np.ndarray, radius_km: float) -> Cases:
    """Of a vehicle's pseudonyms, the one whose home the attacker is surest of counts."""
    if not (homes := truth.homes()):
        return _none(
            "No scored vehicle has a home: none keeps setting out from one place, on a quarter "
            "of its trips or after long rests."
        )
    vehicles, guess_km = np.array(list(homes)), np.full((len(homes), 2), np.nan)
    if diary is not None:
        (guess_km,) = surest_homes_km(diary, truth.vehicle, list(homes), [diary.attack.home_way])
    return mark_places(vehicles, np.array(list(homes.values())), guess_km, blind_km, radius_km)


def mark_sightings(
    crowd: Known, n_targets: int, spotter: Spotter, rng: np.random.Generator
) -> Cases:
    """The control keeps the reports' times, and takes their positions from other vehicles."""
    drawn = {v: crowd.sightings(v, ROUNDS * MOST_SIGHTINGS, rng) for v in range(n_targets)}
    if not (drawn := {vehicle: pair for vehicle, pair in drawn.items() if len(pair[0])}):
        return _none("No scored vehicle drives while the crowd is watched.")
    vehicle = np.repeat(list(drawn), ROUNDS)
    time_s, xy_km = (np.concatenate(part) for part in zip(*drawn.values(), strict=True))
    shape, marks = (len(vehicle), MOST_SIGHTINGS), []
    for seen in crowd.seen, crowd.swapped():
        picks = spotter.picks(seen, time_s.reshape(shape), xy_km.reshape(*shape, 2))
        marks.append(
            [
                (crowd.vehicle[tied] == own).sum() / max(len(tied), 1)
                for own, picked in zip(vehicle, picks, strict=True)
                for tied in picked
            ]
        )
    # Rounds on one vehicle are not separate cases: it gets their mean.
    found, control = np.reshape(marks, (2, len(drawn), ROUNDS, -1)).mean(axis=2).reshape(2, -1)
    sightings = np.tile(np.arange(MOST_SIGHTINGS) + 1, len(drawn))
    vehicle = np.repeat(list(drawn), MOST_SIGHTINGS)
    return _cases(vehicle, len(crowd.tracks), found=found, control=control, sightings=sightings)


def mark_links(crowd: Known, n_targets: int, linker: Linker, rng: np.random.Generator) -> Cases:
    """The control keeps each target's times, and ends its pseudonyms where others' ended."""
    following, (tails, heads) = crowd.successors(), linker.tips(crowd.seen)
    scored = np.flatnonzero((following >= 0) & (crowd.vehicle < n_targets))
    swapped = np.arange(len(following))
    for vehicle, own in groups(crowd.vehicle[scored]):
        if len(others := np.flatnonzero(crowd.vehicle != vehicle)):
            swapped[scored[own]] = rng.choice(others, len(own))
    found, control = (
        (linker.successors(ends, heads) == following)[scored]
        for ends in (tails, tails.placed_as(swapped))
    )
    return _cases(crowd.vehicle[scored], len(crowd.tracks), found=found, control=control)
