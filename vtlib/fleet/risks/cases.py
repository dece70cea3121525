"""Mark the attacks' answers, case by case. Only here do they meet the targets' truth."""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import groups
from vtlib.fleet.risks.events import NO_HOME, NO_STOP, NO_TRIP, STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import LinkingAttack
from vtlib.fleet.risks.places import PlaceGuesses, surest_homes_km
from vtlib.fleet.risks.reports import ReportIndex, apart_km
from vtlib.fleet.risks.sampling import Sample
from vtlib.fleet.risks.segments import MOVING, OPENING, segment_for
from vtlib.fleet.risks.singling_out import SinglingOutAttack

# One case: whose it is, the chance that it was found, the same for the control, and the miss.
# What does not apply to a risk is NaN.
MEASURES = "found", "control", "error_km", "lasted_s", "sightings"
CASE = np.dtype([("vehicle", int)] + [(name, float) for name in MEASURES])
MOST_SIGHTINGS = 6
ROUNDS = 6  # Sets of sightings that are drawn of each vehicle.

NO_DRIVING = "No scored vehicle drives while the crowd is watched."


class Cases(NamedTuple):
    """All the cases of one risk."""

    rows: np.ndarray  # Of the type `CASE`.
    reason: str = ""  # Why there are none.
    crowd: int = 0  # How many vehicles they hide among, where that matters.


def no_cases(reason: str) -> Cases:
    """A risk that could not be tested."""
    return Cases(np.empty(0, CASE), reason)


def _rows(vehicle: np.ndarray, **measures: np.ndarray) -> np.ndarray:
    rows = np.zeros(len(vehicle), CASE)
    rows["vehicle"] = vehicle
    for name in MEASURES:
        rows[name] = measures.get(name, np.nan)
    return rows


def _place_rows(
    vehicle: np.ndarray,
    true_km: np.ndarray,
    guess_km: np.ndarray,
    blind_km: np.ndarray,
    radius_km: float,
) -> np.ndarray:
    """One guess a case; `blind_km` where it is NaN. The control takes other vehicles' guesses."""
    guess_km = np.where(np.isnan(guess_km), blind_km, guess_km)
    error_km, control = apart_km(true_km, guess_km), np.zeros(len(vehicle))
    for each, own in groups(vehicle):
        others_km = guess_km[vehicle != each] if len(own) < len(vehicle) else blind_km[None]
        control[own] = (apart_km(true_km[own, None], others_km) <= radius_km).mean(axis=1)
    return _rows(vehicle, found=error_km <= radius_km, control=control, error_km=error_km)


def mark_events(
    truth: LabelledReports,
    sample: Sample,
    guesses: PlaceGuesses | None,
    kind: int,
    blind_km: np.ndarray,
    radius_km: float,
) -> Cases:
    """The sampled starts, ends or stops. A stop must also be claimed, at the right time."""
    events = sample.events[sample.events["kind"] == kind]
    if not len(events):
        return no_cases(NO_STOP if kind == STOP else NO_TRIP)
    guess_km, counts = np.full((len(events), 2), np.nan), np.full(len(events), kind != STOP)
    if guesses is not None:
        at = segment_for(events, guesses.segments, truth)
        answered = at >= 0
        segments, asked = guesses.segments[at[answered]], events[answered]
        guess_km[answered] = guesses.places_km(segments, kind)
        if kind == STOP:
            in_time = (segments["from_s"] < asked["to_s"]) & (segments["to_s"] > asked["from_s"])
            counts[answered] = in_time & _claimed(segments, guesses.segmentation.pauses, truth)
    rows = _place_rows(events["vehicle"], events["xy_km"], guess_km, blind_km, radius_km)
    rows["found"] *= counts
    rows["control"] *= counts
    rows["lasted_s"] = events["to_s"] - events["from_s"]
    return Cases(rows)


def _claimed(segments: np.ndarray, pauses: np.ndarray, truth: LabelledReports) -> np.ndarray:
    """Which segments count as claims of a stop, so that claiming one everywhere gains nothing.

    All the `pauses` count from the surest down, until the false alarms outnumber the true stops.
    """
    claims = pauses[pauses["form"] != OPENING]
    false = np.zeros(len(claims), bool)
    for vehicle, own in groups(truth.sender_of(claims["first"])):
        false[own] = ~truth.stopped(vehicle, claims["from_s"][own], claims["to_s"][own])
    false_alarms = np.sort(claims["parked"][false])[::-1]
    n_stops = np.count_nonzero(truth.events["kind"] == STOP)
    threshold = false_alarms[n_stops] if len(false_alarms) > n_stops else -1
    return ~np.isin(segments["form"], (MOVING, OPENING)) & (segments["parked"] > threshold)


def mark_homes(
    truth: LabelledReports, guesses: PlaceGuesses | None, blind_km: np.ndarray, radius_km: float
) -> Cases:
    """Of a vehicle's pseudonyms, the one whose home the attacker is surest of counts."""
    if not truth.homes_km:
        return no_cases(NO_HOME)
    vehicles, true_km = list(truth.homes_km), np.array(list(truth.homes_km.values()))
    guess_km = np.full(true_km.shape, np.nan)
    if guesses is not None:
        methods = [guesses.attack.home_method]
        (guess_km,) = surest_homes_km(guesses, truth.vehicle, vehicles, methods)
    return Cases(_place_rows(np.array(vehicles), true_km, guess_km, blind_km, radius_km))


def mark_sightings(
    crowd: LabelledReports, n_targets: int, attack: SinglingOutAttack, rng: np.random.Generator
) -> Cases:
    """The control keeps the reports' times, and takes their positions from other vehicles."""
    drawn = {v: crowd.sightings(v, ROUNDS * MOST_SIGHTINGS, rng) for v in range(n_targets)}
    drawn = {vehicle: (time_s, xy_km) for vehicle, (time_s, xy_km) in drawn.items() if len(time_s)}
    if not drawn:
        return no_cases(NO_DRIVING)
    time_s, xy_km = (np.concatenate(part) for part in zip(*drawn.values(), strict=True))
    time_s, xy_km = time_s.reshape(-1, MOST_SIGHTINGS), xy_km.reshape(-1, MOST_SIGHTINGS, 2)
    sighted = np.repeat(list(drawn), ROUNDS)

    def chances(reports: ReportIndex) -> np.ndarray:
        """By vehicle and number of sightings. Rounds are no separate cases, so it is a mean."""
        right = [
            np.count_nonzero(crowd.vehicle[tied] == vehicle) / max(len(tied), 1)
            for vehicle, picks in zip(sighted, attack.picks(reports, time_s, xy_km), strict=True)
            for tied in picks
        ]
        return np.reshape(right, (len(drawn), ROUNDS, MOST_SIGHTINGS)).mean(axis=1).ravel()

    rows = _rows(
        np.repeat(list(drawn), MOST_SIGHTINGS),
        found=chances(crowd.reports),
        control=chances(crowd.swapped()),
        sightings=np.tile(np.arange(MOST_SIGHTINGS) + 1, len(drawn)),
    )
    return Cases(rows, crowd=len(crowd.tracks))


def mark_links(
    crowd: LabelledReports, n_targets: int, attack: LinkingAttack, rng: np.random.Generator
) -> Cases:
    """The control keeps each target's times, and ends its pseudonyms where others' ended."""
    following = crowd.successors()
    scored = np.flatnonzero((following >= 0) & (crowd.vehicle < n_targets))
    stand_in = np.arange(len(following))
    for vehicle, own in groups(crowd.vehicle[scored]):
        if len(others := np.flatnonzero(crowd.vehicle != vehicle)):
            stand_in[scored[own]] = rng.choice(others, len(own))
    ends, starts = attack.endpoints(crowd.reports)
    found = attack.successors(ends, starts) == following
    control = attack.successors(ends.placed_as(stand_in), starts) == following
    rows = _rows(crowd.vehicle[scored], found=found[scored], control=control[scored])
    return Cases(rows, crowd=len(crowd.tracks))
