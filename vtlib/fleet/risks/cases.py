"""Mark the attacks' answers, case by case. Only here do they meet the targets' truth."""

from typing import NamedTuple

import numpy as np

from vtlib.algorithms.ragged import groups
from vtlib.core.evaluation.shares import PARTS_OF_RECORD
from vtlib.fleet.risks.cell_homes import CellHomeAttack
from vtlib.fleet.risks.events import NO_HOME, NO_STOP, NO_TRIP, STOP
from vtlib.fleet.risks.homes import HomeAttack
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import Linker, Links
from vtlib.fleet.risks.places import PlaceGuesses
from vtlib.fleet.risks.reports import DAY_S, apart_km
from vtlib.fleet.risks.sampling import period_of
from vtlib.fleet.risks.segments import MOVING, OPENING, segment_for
from vtlib.fleet.risks.singling_out import SinglingOutAttack

# One case: whose it is, the chance that it was found, the same for the control, and the miss.
# What does not apply to a risk is NaN.
OF_CELLS = "told_cell", "unique_pairs"  # For homes, under a release that has public cells.
MEANS = "unlocked_km", *PARTS_OF_RECORD, *OF_CELLS  # A risk's row gives the mean of each.
MEASURES = "found", "control", "error_km", "lasted_s", "sightings", *MEANS
CASE = np.dtype([("vehicle", int)] + [(name, float) for name in MEASURES])
SIGHTINGS, MOST_SIGHTINGS = 3, 6  # Limits and verdicts go by the first.
FOLLOWED_KM = 5.0  # More than a piece of a trip, and less than a day's driving.
ROUNDS = 6  # Sets of sightings that are drawn of each vehicle.

NO_DRIVING = "No scored vehicle drives while the crowd is watched."
NO_DISTANCE = f"No scored vehicle drives over {FOLLOWED_KM:g} km while the crowd is watched."
NO_CHANGE = "No scored vehicle changes pseudonym, so all its reports are linked already."


class Cases(NamedTuple):
    """All the cases of one risk."""

    rows: np.ndarray  # Of the type `CASE`.
    reason: str = ""  # Why there are none.
    crowd: int = 0  # How many vehicles they hide among, where that matters.
    days: float = np.nan  # The length of the record that was attacked.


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
    sample: np.ndarray,
    guesses: PlaceGuesses | None,
    kind: int,
    blind_km: np.ndarray,
    radius_km: float,
) -> Cases:
    """The sampled starts, ends or stops. A stop must also be claimed, at the right time."""
    events = sample[sample["kind"] == kind]
    if not len(events):
        return no_cases(NO_STOP if kind == STOP else NO_TRIP)
    guess_km, counts = np.full((len(events), 2), np.nan), np.full(len(events), kind != STOP)
    if guesses is not None:
        answered, segments = segment_for(events, guesses.segmentation, truth)
        asked = events[answered]
        guess_km[answered] = guesses.places_km(segments, kind)
        if kind == STOP:
            from_s, to_s = truth.true_span_s(segments)
            in_time = (from_s < asked["to_s"]) & (to_s > asked["from_s"])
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
        false[own] = ~truth.stopped(vehicle, *truth.true_span_s(claims[own]))
    false_alarms = np.sort(claims["parked"][false])[::-1]
    n_stops = np.count_nonzero(truth.events["kind"] == STOP)
    threshold = false_alarms[n_stops] if len(false_alarms) > n_stops else -1
    return ~np.isin(segments["form"], (MOVING, OPENING)) & (segments["parked"] > threshold)


def mark_homes(
    truth: LabelledReports,
    n_targets: int,
    guesses: PlaceGuesses | None,
    attack: HomeAttack | None,
    blind_km: np.ndarray,
    radius_km: float,
) -> Cases:
    """The homes of the first `n_targets` vehicles, by the whole record and by its first parts."""
    vehicles = [vehicle for vehicle in truth.homes_km if vehicle < n_targets]
    if not vehicles:
        return no_cases(NO_HOME)
    true_km = np.array([truth.homes_km[vehicle] for vehicle in vehicles])

    def rows_of(until_s: float) -> np.ndarray:
        guess_km = np.full(true_km.shape, np.nan)
        if attack and guesses:
            guess_km = attack.find(guesses, truth.vehicle, vehicles, until_s)
        return _place_rows(np.array(vehicles), true_km, guess_km, blind_km, radius_km)

    rows, (from_s, to_s) = rows_of(np.inf), period_of(truth.tracks[:n_targets])
    for name, part in PARTS_OF_RECORD.items():
        if (length_s := part * (to_s - from_s)) >= DAY_S:
            rows[name] = rows_of(from_s + length_s)["found"]
    return Cases(rows)


def mark_cell_homes(
    cases: Cases, truth: LabelledReports, links: Links, attack: CellHomeAttack, blind_km: np.ndarray
) -> Cases:
    """The same homes under the attack that knows the cells. Whichever finds more of them counts."""
    vehicles, radius_km = cases.rows["vehicle"], attack.radius_km
    true_km = np.array([truth.homes_km[vehicle] for vehicle in vehicles])
    from_s, to_s = period_of([truth.tracks[vehicle] for vehicle in vehicles])
    until_s = [np.inf] + [from_s + part * (to_s - from_s) for part in PARTS_OF_RECORD.values()]
    guesses_km = attack.find(truth.reports, links, truth.vehicle, vehicles.tolist(), until_s)
    rows, *parts = (_place_rows(vehicles, true_km, km, blind_km, radius_km) for km in guesses_km)
    for name, part in zip(PARTS_OF_RECORD, parts, strict=True):
        rows[name] = np.where(np.isnan(cases.rows[name]), np.nan, part["found"])
    rows = max(rows, cases.rows.copy(), key=lambda each: each["found"].mean())
    rows["told_cell"] = apart_km(attack.told_the_cell_km(true_km), true_km) <= radius_km
    return Cases(rows)


def mark_identity(
    crowd: LabelledReports,
    n_targets: int,
    attack: SinglingOutAttack,
    linker: Linker,
    links: Links,
    rng: np.random.Generator,
) -> dict[str, Cases]:
    """`singled_out`, `rejoined` and `followed`. The targets are the crowd's first vehicles.

    Their control keeps the reports' times, and takes the positions from other vehicles.
    """
    drawn = {v: crowd.sightings(v, ROUNDS * MOST_SIGHTINGS, rng) for v in range(n_targets)}
    sighted = np.array([vehicle for vehicle, (time_s, _) in drawn.items() if len(time_s)], int)
    time_s, xy_km = (np.concatenate(part) for part in zip(*drawn.values(), strict=True))
    time_s, xy_km = time_s.reshape(-1, MOST_SIGHTINGS), xy_km.reshape(-1, MOST_SIGHTINGS, 2)
    following = crowd.successors()
    changed = np.flatnonzero((following >= 0) & (crowd.vehicle < n_targets))

    picked = _rows(np.repeat(sighted, MOST_SIGHTINGS))
    picked["sightings"] = np.tile(np.arange(MOST_SIGHTINGS) + 1, len(sighted))
    rejoined, followed = _rows(crowd.vehicle[changed]), _rows(np.repeat(sighted, ROUNDS))
    swapped = crowd.swapped(rng)
    trials = {"control": (swapped, linker.link(swapped)), "found": (crowd.reports, links)}
    for column, (reports, links) in trials.items():
        right = np.zeros((len(followed), MOST_SIGHTINGS))
        for case, evidence in enumerate(attack.weigh(reports, time_s, xy_km)):
            is_own = crowd.vehicle == followed["vehicle"][case]
            for n in range(MOST_SIGHTINGS):
                tied = evidence.leaders(n + 1)
                right[case, n] = is_own[tied].sum() / max(len(tied), 1)
            claimed = attack.follow(evidence, SIGHTINGS, links)
            followed["unlocked_km"][case] = unlocked_km(crowd.driven_km[claimed], is_own[claimed])
        # Rounds are no separate cases, so each vehicle has their mean.
        picked[column] = right.reshape(-1, ROUNDS, MOST_SIGHTINGS).mean(axis=1).ravel()
        rejoined[column] = (links.successor == following)[changed]
        followed[column] = followed["unlocked_km"] > FOLLOWED_KM
    drives_enough = [v for v in sighted if crowd.odometer_km(v)[-1] > FOLLOWED_KM]
    followed = followed[np.isin(followed["vehicle"], drives_enough)]

    def cases(rows: np.ndarray, reason: str) -> Cases:
        return Cases(rows) if len(rows) else no_cases(reason)

    return {
        "singled_out": cases(picked, NO_DRIVING),
        "rejoined": cases(rejoined, NO_CHANGE),
        "followed": cases(followed, NO_DISTANCE),
    }


def unlocked_km(driven_km: np.ndarray, is_own: np.ndarray) -> float:
    """The vehicle's driving under the claimed pseudonyms, less other vehicles' under them."""
    return max(float(driven_km[is_own].sum() - driven_km[~is_own].sum()), 0)
