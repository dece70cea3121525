"""Why fixes are lost or fit the roads badly, in sentences that name the cause and a mend."""

from collections import Counter

import numpy as np

from vtlib.core.roads.pieces import NEAR_M
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.trips import MIN_SLOTS
from vtlib.errors import InputError
from vtlib.matching import cleaning
from vtlib.matching.cleaning import MIN_EXTENT_M, plane_m, possible
from vtlib.matching.matcher import Matcher

LARGE_LOSS = 0.2  # Of the fixes taken while driving.
MANY_CLASHES, TOO_MANY_CLASHES = 0.05, 0.25  # Of those too: for a warning, and for a refusal.
GOOD_FIT_M, BAD_FIT_M = 12.0, 25.0  # The median distance of fixes from their matched routes.
OFF_ROUTE = "slots kept at a junction that their route does not pass"
FAR_JUNCTIONS_KM, OFTEN_OFF_ROUTE = 0.15, 1 / 3
_SHORTEST_REAL_GAP_S = 0.05  # No logger is faster, so the times are in a wrong unit.
_MUCH_BETTER_SWAPPED = 10  # Times as many fixes near a road.
# The search for a shift: a coarse grid out to 1 km, then a fine one around its best point.
_SHIFT_GRIDS = ((25, 40), (5, 5))  # The step in metres, and the number of steps to each side.
_FEWEST_POINTS, _MOST_POINTS = 20, 150
_OFF_THE_ROADS_M = 50  # A point that is further off counts as this far, so outliers do not rule.
_CLEARLY_BETTER = 0.6  # The misfit with the shift, over that without.
_ADVICE = {
    cleaning.IMPOSSIBLE: "Check lat_column (--lat-column) and lon_column (--lon-column).",
    cleaning.FAR: "Give roads that cover where the vehicles drive.",
    cleaning.CLASH: (
        "Either the clock restarts with each trip or day, or several vehicles share an id. Name a "
        "column of full dates and times with time_column (--time-column), or of each vehicle's id "
        "with vehicle_column (--vehicle-column)."
    ),
    cleaning.JUMP: (
        "Check that each vehicle has its own id (vehicle_column, --vehicle-column) and that the "
        "times' unit is right (time_format, --time-format)."
    ),
}


def check_coverage(fixes: Fixes, matcher: Matcher) -> None:
    """Refuse traces that miss the network, and say so if their coordinates look swapped."""
    roads, (lat, lon) = matcher.roads, _sample(fixes, 20_000)
    if not len(lat):
        raise InputError(
            f"The traces hold only {cleaning.IMPOSSIBLE}. {_ADVICE[cleaning.IMPOSSIBLE]}"
        )
    as_given = matcher.near(plane_m(roads, lat, lon)).sum()
    if matcher.near(plane_m(roads, lon, lat)).sum() > _MUCH_BETTER_SWAPPED * as_given:
        raise InputError(
            "The traces lie on the roads only with latitude and longitude swapped. Name the right "
            "columns with lat_column (--lat-column) and lon_column (--lon-column)."
        )
    if not as_given:
        raise InputError(
            f"The traces miss the road network: they lie around ({np.median(lat):.3f}, "
            f"{np.median(lon):.3f}) and the roads around ({roads.centre[0]:.3f}, "
            f"{roads.centre[1]:.3f}). Give the roads of that area, or the traces' crs (--crs)."
        )


def review(
    fixes: Fixes,
    matcher: Matcher,
    dropped: Counter[str],
    off_m: np.ndarray,
    interval_s: float,
    n_trips: int,
) -> list[str]:
    """What the user must hear of a finished matching. With no trip, refuse the traces.

    `off_m` is how far some fixes lie from their routes. Parked fixes and repeats are no loss.
    """
    driving = max(len(fixes) - dropped[cleaning.WHILE_PARKED] - dropped[cleaning.REPEAT], 1)
    causes = (cleaning.SHORT, cleaning.FAR, cleaning.JUMP, cleaning.IMPOSSIBLE)
    lost = {cause: dropped[cause] for cause in causes}
    share, cause = sum(lost.values()) / driving, max(lost, key=lost.__getitem__)
    median_m = float(np.median(off_m)) if len(off_m) else 0.0
    notes = _clashes(fixes, dropped[cleaning.CLASH], driving)
    may_misfit = median_m > GOOD_FIT_M or share > LARGE_LOSS
    misfit = _bad_fit(fixes, matcher, median_m) if may_misfit else []
    if share > LARGE_LOSS:
        notes.append(
            f"{share:.0%} of the fixes taken while driving were dropped; {lost[cause]:,} were "
            f"{cause}."
        )
        if not misfit:  # Or else that is the cause, and it names its own mend.
            notes[-1] += f" {_ADVICE.get(cause) or _why_short(fixes, interval_s)}"
    notes += misfit
    if not n_trips:
        idle = "They are fixes while parked, or repeats. Give traces of vehicles that drive."
        why = " ".join(notes) or idle
        raise InputError(f"The traces hold no trip of {MIN_SLOTS} slots on these roads. {why}")
    return notes


def coarse_junctions(moved_km: float, off_route: float) -> list[str]:
    """A sentence if junctions stand badly for the vehicles: by mean distance, or by street."""
    if moved_km <= FAR_JUNCTIONS_KM and off_route <= OFTEN_OFF_ROUTE:
        return []
    return [
        f"Slots were put at junctions, {1000 * moved_km:,.0f} m from the vehicles on average and "
        f"{off_route:.0%} of them off the route, and errors are measured from there. To measure "
        "from where the vehicles were, run an audit, or pass on_ground=True to match."
    ]


def _clashes(fixes: Fixes, count: int, driving: int) -> list[str]:
    """A sentence if vehicles are often in two places at once. If it is the rule, refuse them."""
    if count < MANY_CLASHES * driving:
        return []
    found = f"{count:,} of the {len(fixes):,} fixes put a vehicle in two places at once"
    if not (fixes.time_s[np.isfinite(fixes.time_s)] % 60).any():
        return [
            f"The times lack seconds, and {found}. One fix a minute is kept, which can be a "
            "minute's drive off. Export the times with their seconds."
        ]
    if count > TOO_MANY_CLASHES * driving:
        raise InputError(f"{found}. {_ADVICE[cleaning.CLASH]}")
    return [f"{found}, and were dropped. {_ADVICE[cleaning.CLASH]}"]


def _bad_fit(fixes: Fixes, matcher: Matcher, off_m: float) -> list[str]:
    """A sentence if the fixes lie too far from their routes: `off_m` is the median distance."""
    if (shift_m := _shift_m(fixes, matcher)) is not None:
        east, north = shift_m
        return [
            f"The traces look shifted from the roads by about {abs(east):.0f} m "
            f"{'west' if east < 0 else 'east'} and {abs(north):.0f} m "
            f"{'south' if north < 0 else 'north'}, so their routes are wrong. Convert them "
            "to WGS 84 (from GCJ-02, in China), or give their crs (--crs)."
        ]
    if off_m <= BAD_FIT_M:
        return []
    return [
        f"The traces fit the roads badly: half the fixes are over {off_m:.0f} m from their matched "
        "route, so many routes may be wrong. Check that the roads are complete and have their "
        "bends, and that the fixes are raw GPS in the same datum (crs, --crs)."
    ]


def _sample(fixes: Fixes, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Latitude and longitude of about so many fixes, which are on Earth in one order or both."""
    every = max(len(fixes) // size, 1)
    lat, lon = fixes.lat[::every], fixes.lon[::every]
    real = possible(lat, lon) | possible(lon, lat)
    return lat[real], lon[real]


def _why_short(fixes: Fixes, interval_s: float) -> str:
    """The likeliest reason why many stretches are too short for a trip, with its mend."""
    order = cleaning.sort_order(fixes)[:1_000_000]
    same = np.diff(fixes.vehicle[order]) == 0
    if not len(same) or same.mean() < 0.5:
        return "Most ids have one fix. Name the vehicles with vehicle_column (--vehicle-column)."
    gaps_s = np.diff(fixes.time_s[order])[same]
    gap_s = np.median(gaps_s[gaps_s > 0]) if (gaps_s > 0).any() else 0.0
    if gap_s > cleaning.LONGEST_GAP_S:
        return (
            f"The fixes are {gap_s / 60:,.0f} minutes apart, and no route is known over more than "
            f"{cleaning.LONGEST_GAP_S / 60:.0f}. Give denser traces, or if they are denser, name "
            "the times' unit with time_format (--time-format). If a row is a whole trip, the fixes "
            "along the way are needed."
        )
    apart_m = np.hypot(*np.diff(cleaning.local_m(fixes, order), axis=0).T)[same]
    reach_m = cleaning.TOP_SPEED_M_S * gap_s + cleaning.JUMP_SLACK_M
    if np.nanmedian(apart_m) > reach_m or gap_s < _SHORTEST_REAL_GAP_S:
        return f"The fixes are too far apart for their times. {_ADVICE[cleaning.JUMP]}"
    changes = np.count_nonzero(np.diff(fixes.fare[order])[same])
    silence_s = max(cleaning.USUAL_GAPS * gap_s, cleaning.SHORTEST_GAP_S)
    silences = np.count_nonzero(~same) + np.count_nonzero(gaps_s > silence_s)
    fixes_in_two_trips = max(2 * MIN_SLOTS * interval_s / gap_s, 3)
    if changes > silences and len(order) / changes < fixes_in_two_trips:
        return (
            f"The fare column changes every {len(order) / changes:.0f} fixes, and each change ends "
            "a trip. Remove that column, or name another with fare_column (--fare-column)."
        )
    return (
        f"A trip must go {MIN_EXTENT_M:.0f} m and last {MIN_SLOTS} slots of {interval_s:g} s. Give "
        "longer drives or, if they only end too soon, shorten interval_s (--interval)."
    )


def _shift_m(fixes: Fixes, matcher: Matcher) -> np.ndarray | None:
    """The shift of up to a kilometre that explains where the fixes lie, if one clearly does."""
    xy_m = plane_m(matcher.roads, *_sample(fixes, 5000))
    # One point a cell, so that no car park outweighs the driving.
    xy_m = xy_m[np.unique(xy_m // NEAR_M, axis=0, return_index=True)[1]]
    if len(xy_m) < _FEWEST_POINTS:
        return None
    xy_m = xy_m[np.linspace(0, len(xy_m) - 1, min(len(xy_m), _MOST_POINTS)).astype(int)]

    def misfit_m(shifts_m: np.ndarray) -> np.ndarray:
        off_m = matcher.distance_m((xy_m[:, None] - shifts_m).reshape(-1, 2))
        return np.minimum(off_m, _OFF_THE_ROADS_M).reshape(len(xy_m), -1).mean(axis=0)

    best_m = np.zeros(2)
    for step_m, steps in _SHIFT_GRIDS:
        around = np.mgrid[-steps : steps + 1, -steps : steps + 1].reshape(2, -1).T
        shifts_m = best_m + step_m * around
        # On a regular grid of streets many shifts fit, and the shortest is the likeliest.
        best_m = shifts_m[np.argmin(misfit_m(shifts_m) + np.hypot(*shifts_m.T) / 1000)]
    with_shift, without = misfit_m(np.array([best_m, [0, 0]]))
    is_clear = with_shift < _CLEARLY_BETTER * without and np.hypot(*best_m) > GOOD_FIT_M
    return best_m if is_clear else None
