"""An audit's first step alone: read its inputs as it does, and say what was found."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from warnings import catch_warnings

import numpy as np
import pandas as pd

from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import NEAR_M
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.tracks import Tracks
from vtlib.errors import AuditWarning, InputError
from vtlib.fleet.risks.events import untestable
from vtlib.matching.cleaning import plane_m, possible, sort_order, tracks_of, whereabouts_km
from vtlib.matching.match import match
from vtlib.matching.matcher import Matcher
from vtlib.readers.cells import quoted, shown
from vtlib.run.audit_params import AuditParams, read_released
from vtlib.run.scene import check_fleet_size, load_fixes, load_roads, trace_paths, unread_files

# Matching takes most of the time, so only so many runs of a vehicle's fixes are matched.
SAMPLE_RUNS, RUN_FIXES = 25, 2_000
_WIDTH = 100


class _Page:
    """Prints each section as soon as it is known, so that a refusal follows what led to it."""

    def __init__(self, echo: Callable[[str], None]) -> None:
        self.echo, self.n_warnings = echo, 0

    @contextmanager
    def section(self, title: str) -> Iterator[list[str]]:
        """A title, what is said under it, and then the notes in the list and any warnings."""
        self.echo(title)
        notes: list[str] = []
        with catch_warnings(record=True, action="always", category=AuditWarning) as caught:
            try:
                yield notes
            finally:
                warned = dict.fromkeys(str(w.message) for w in caught if w.category is AuditWarning)
                self.n_warnings += len(warned)
                for note in notes:
                    if note not in warned:
                        self.say(f"Note: {note}")
                for warning in warned:
                    self.say(f"Warning: {warning}")
                self.echo("")

    def say(self, text: str) -> None:
        lines = textwrap.wrap(text, _WIDTH - 4, break_long_words=False, break_on_hyphens=False)
        self.echo("  " + "\n    ".join(lines))

    def columns(self, roles: Mapping[str, str]) -> None:
        self.say("Columns:")
        width = max(len(shown(title, 40)) for title in roles)
        for title, role in roles.items():
            self.echo(f"    {shown(title, 40):<{width}}  {role}")

    def counts(self, dropped: Mapping[str, int]) -> None:
        self.say("Repaired or left out:" if dropped else "Nothing was repaired or left out.")
        for cause, count in Counter(dropped).most_common():
            self.echo(f"    {count:>10,}  {cause}")


def check_inputs(params: AuditParams, echo: Callable[[str], None]) -> None:
    """Describe the inputs line by line, and raise the `InputError` that an audit would."""
    page = _Page(echo)
    has_traces = bool(trace_paths(params))  # Missing traces are reported before any download.
    roads = _roads(page, params)
    if has_traces:
        fixes = _traces(page, params)
        order = sort_order(fixes)
        _fit(page, fixes, order, roads, params.interval_s)
        _risks(page, tracks_of(fixes, order), params.risks)
        if params.released:
            _released(page, params, fixes)
        check_fleet_size(fixes, params)
    warnings = f", with {page.n_warnings} warning(s)" if page.n_warnings else ""
    echo(f"An audit can read these files{warnings}.")


def _roads(page: _Page, params: AuditParams) -> RoadNetwork:
    with page.section("Roads"):
        roads = load_roads(params)
        slow, usual, fast = np.quantile(roads.speed_kph, [0.05, 0.5, 0.95])
        page.say(
            f"{roads.n_nodes:,} nodes and {roads.n_edges:,} directed edges around "
            f"({roads.centre[0]:.4f}, {roads.centre[1]:.4f}). The median speed limit is "
            f"{usual:.0f} km/h, and nine in ten lie from {slow:.0f} to {fast:.0f}."
        )
        page.counts(roads.dropped)
    return roads


def _traces(page: _Page, params: AuditParams) -> Fixes:
    with page.section("Traces") as notes:
        fixes = load_fixes(params)
        first, last = pd.to_datetime([fixes.time_s.min(), fixes.time_s.max()], unit="s")
        zone = "in no stated zone" if fixes.zoneless else "UTC"
        page.say(
            f"{len(fixes):,} fixes of {len(fixes.vehicle_ids):,} vehicle(s), from "
            f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} {zone}."
        )
        page.columns(fixes.columns)
        page.counts(Counter(fixes.dropped) + unread_files(params))
        notes += fixes.notes
    return fixes


def _fit(
    page: _Page, fixes: Fixes, order: np.ndarray, roads: RoadNetwork, interval_s: float
) -> None:
    with page.section("Fit to the roads"):
        sample = _take(fixes, _sample_rows(order))
        try:
            trips = match(sample, roads, interval_s=interval_s, on_ground=True)
        except InputError:
            if len(sample) == len(fixes):
                raise
            sample = _take(fixes, order)  # Only all the fixes can refuse the traces.
            trips = match(sample, roads, interval_s=interval_s, on_ground=True)
        placed = possible(sample.lat, sample.lon)
        matcher = Matcher(roads, whereabouts_km(sample, roads))
        off_m = matcher.distance_m(plane_m(roads, sample.lat[placed], sample.lon[placed]))
        near_m = off_m[np.isfinite(off_m)]
        which = "all" if len(sample) == len(fixes) else "a sample of"
        page.say(
            f"Of {which} {len(sample):,} fixes, {len(near_m) / len(sample):.1%} lie within "
            f"{NEAR_M:.0f} m of a road, and half of those within {np.median(near_m):.0f} m. They "
            f"make {len(trips):,} trip(s), with {trips.n_slots:,} slots of {interval_s:g} s."
        )
        page.counts(trips.dropped)


def _sample_rows(order: np.ndarray) -> np.ndarray:
    """Runs of fixes that follow each other, spread evenly over the vehicles and the days."""
    if len(order) <= SAMPLE_RUNS * RUN_FIXES:
        return order
    starts = np.linspace(0, len(order) - RUN_FIXES, SAMPLE_RUNS).astype(int)
    return order[(starts[:, None] + np.arange(RUN_FIXES)).ravel()]


def _take(fixes: Fixes, rows: np.ndarray) -> Fixes:
    """These fixes alone, without what has been said of their reading."""
    arrays = ("vehicle", "time_s", "lat", "lon", "fare")
    taken = {name: getattr(fixes, name)[rows] for name in arrays}
    return replace(fixes, **taken, pseudonym=None, dropped={}, notes=())


def _risks(page: _Page, tracks: Tracks, risks: list[str]) -> None:
    with page.section("Risks"):
        reasons = untestable(tracks)
        page.say(
            f"This data can show: {', '.join(r for r in risks if r not in reasons) or 'none'}."
        )
        for risk in risks:
            if risk in reasons:
                page.say(f"It cannot show {risk}. {reasons[risk]}")


def _released(page: _Page, params: AuditParams, fixes: Fixes) -> None:
    with page.section("Released file"):
        released = read_released(params)
        page.columns(released.columns_read)
        released.check(fixes)
        page.say("Its rows pair up with the traces.")
        if others := released.untested_columns:
            page.say(f"The recipient also sees {quoted(others)}, which no attack reads.")
