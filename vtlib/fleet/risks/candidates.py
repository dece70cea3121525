"""Where the vehicle could have been in each segment, and the features of each such place."""

from typing import NamedTuple

import numpy as np

from vtlib.compiled import kernel
from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.events import START, STOP
from vtlib.fleet.risks.net import log_km, stacked
from vtlib.fleet.risks.reports import apart_km
from vtlib.fleet.risks.segments import FORMS, STAY, Segmentation
from vtlib.fleet.risks.sites import OFF_ROAD_KM, Sites, by_road_km

OWN_POINTS = 3  # Beside the sites: the naive answer, and a segment's first and last report.
NEARBY_STAY_S, NO_STAY_S = 600, 900  # A stay this close in time bears on a segment.
UNREPORTED = 8  # A place this many times further off than the median was never reported from,
UNREPORTED_KM = 1.5  # if that is this far too.
MOST_UNREPORTED = 12  # The busiest such places are candidates everywhere.
SPEED_KM_S = 0.01  # Of city traffic, to bound a search.
NEGLIGIBLE, CLIMBING_STEPS = 2e-3, 6

# A privacy zone is a circle around a trip's end in which nothing is sent, as under `trim`.
ZONE_QUANTILE = 0.2  # Reports begin on its edge or a little beyond, so its radius is a low one.
LEAST_ZONE_KM = 0.05
EDGE_KM = 0.03  # How sharp the edge is, given a receiver's error.
PASSING_REPORTS = 8  # So many reports beyond the edge are checked to stay outside.
HEADING_SPANS_S = 60, 240


class Effort(NamedTuple):
    """How thorough a search is."""

    most_sites: int
    onward_s: float  # The report this much further from a pause shows which way the vehicle went.
    longest_drive_km: float


# Behind a zone the roads are the main evidence, and a circle's edge needs finer sites.
USUAL_EFFORT, ZONE_EFFORT = Effort(150, 45, 1.4), Effort(300, 120, 2.5)


class Search(NamedTuple):
    """Where an attacker looks for a place, as it has learned from history's reports."""

    sites: Sites  # At most one in each square of `cell_km`.
    cell_km: float
    usual_miss_km: float  # Nine in ten naive answers are nearer than this.
    reach_km: float  # How far from the naive answer it looks.
    unreported: np.ndarray  # Candidates at any distance, such as a depot off the map.
    zone_km: float  # The radius of the privacy zones, or 0 if there are none.
    effort: Effort

    @classmethod
    def fit(
        cls, sites: Sites, true_km: np.ndarray, misses_km: list[np.ndarray], unsent_km: np.ndarray
    ) -> "Search":
        """Learn from some true events.

        Parameters
        ----------
        true_km : (events, 2) float array
            Their places.
        misses_km
            For each kind of event in turn, how far off the naive answers were.
        unsent_km : (starts and ends,) float array
            How far from each the vehicle truly was at the trip's outermost report. No noise blurs
            that, so the zone shows behind any chain of mechanisms, and in a released file.
        """
        zone_km = float(np.quantile(np.r_[unsent_km, 0], ZONE_QUANTILE))
        zone_km, effort = (zone_km, ZONE_EFFORT) if zone_km > LEAST_ZONE_KM else (0, USUAL_EFFORT)
        # Places that are never reported from would stretch the reach, and so coarsen all the sites.
        all_misses_km = np.concatenate(misses_km)
        far_km = max(UNREPORTED * np.median(np.r_[all_misses_km, 0]), UNREPORTED_KM)
        usual_km = float(max(np.quantile(np.r_[km[km < far_km], 0], 0.9) for km in misses_km))
        reach_km = 1.3 * usual_km + OFF_ROAD_KM
        cell_km = reach_km * float(np.sqrt(np.pi / effort.most_sites))
        sites = sites.thinned(cell_km)
        unreported = np.unique(sites.nearest(true_km[all_misses_km >= far_km]))
        busiest = np.argsort(-sites.n_events[unreported], kind="stable")[:MOST_UNREPORTED]
        return cls(sites, cell_km, usual_km, reach_km, unreported[busiest], zone_km, effort)


class Candidates(NamedTuple):
    """Each array is (segments, candidates, ...). The first `OWN_POINTS` are not sites."""

    xy_km: np.ndarray
    site: np.ndarray  # For the reports' own points, the nearest.
    valid: np.ndarray  # Rows are padded to one length.

    def at(self, rows: np.ndarray | slice) -> "Candidates":
        """Those of some segments."""
        return Candidates(*(array[rows] for array in self))

    def only(self, columns: np.ndarray) -> "Candidates":
        """Of each segment's candidates, those in its row of `columns`."""
        rows = np.arange(len(columns))[:, None]
        return Candidates(*(array[rows, columns] for array in self))


Scored = tuple[Candidates, np.ndarray]  # With some numbers for each.


def naive_km(segmentation: Segmentation, segments: np.ndarray, kind: int) -> np.ndarray:
    """The answer without roads or history: the middle of a stay, or the path beside a gap."""
    if kind == STOP:
        return segments["xy_km"]
    beside_km = segmentation.path_km[segments["last" if kind == START else "first"]]
    return np.where((segments["form"] == STAY)[:, None], segments["xy_km"], beside_km)


def candidates_of(
    segmentation: Segmentation, segments: np.ndarray, kind: int, search: Search
) -> Candidates:
    """The sites within reach of each segment's naive answer, and the unreported ones beyond."""
    sites, reach_km, unreported = search.sites, search.reach_km, search.unreported
    centre_km = naive_km(segmentation, segments, kind)
    edges_km = [segmentation.reports.xy_km[segments[edge]] for edge in ("first", "last")]
    own_km = np.stack([centre_km, *edges_km], axis=1)

    ranks = np.arange(1, min(search.effort.most_sites, len(sites.xy_km)) + 1)
    away_km, near = sites.tree.query(centre_km, ranks)
    within_reach = away_km <= reach_km
    width = within_reach.sum(axis=1).max(initial=1)
    site = np.c_[near[:, :width], np.tile(unreported, (len(segments), 1))]
    beyond_reach = apart_km(centre_km[:, None], sites.xy_km[unreported]) > reach_km
    return Candidates(
        np.concatenate([own_km, sites.xy_km[site]], axis=1),
        np.c_[sites.nearest(own_km), site],
        np.c_[np.ones(own_km.shape[:2], bool), within_reach[:, :width], beyond_reach],
    )


def features_of(
    segmentation: Segmentation,
    segments: np.ndarray,
    candidates: Candidates,
    history: Trips,
    search: Search,
) -> np.ndarray:
    """Features as (segments, candidates, features). The sites' popularity comes last."""
    reports, path_km, xy_km = segmentation.reports, segmentation.path_km, candidates.xy_km
    sites, first, last = search.sites, segments["first"], segments["last"]
    earlier, later = reports.step(first, -1), reports.step(last, 1)

    stay = segmentation.pauses[segmentation.nearest_stay[last]]
    to_stay_s = np.maximum(stay["from_s"] - segments["to_s"], segments["from_s"] - stay["to_s"])
    has_stay = (segmentation.nearest_stay[last] >= 0) & (to_stay_s < NEARBY_STAY_S)
    of_segment = [
        *(segments["form"] == form for form in FORMS),
        first == earlier,
        last == later,
        segments["parked"],
        np.log(last + 1 - first),
        np.log(segments["to_s"] - segments["from_s"] + 10),
        *(np.log(reports.gap_s[at] + 1) for at in (earlier, last)),
        log_km(apart_km(reports.xy_km[first], reports.xy_km[last])),
        log_km(apart_km(reports.xy_km[earlier], reports.xy_km[later])),
        np.log(np.where(has_stay, np.maximum(to_stay_s, 0), NO_STAY_S) + 10),
        np.where(has_stay, np.log(stay["last"] + 1 - stay["first"]), 0),
        has_stay & (stay["to_s"] <= segments["from_s"]),
    ]

    points_km = [
        *(reports.xy_km[at] for at in (earlier, first, last, later)),
        *(path_km[at] for at in (first, last)),
        segments["xy_km"],
        (segments["xy_km"] + reports.xy_km[last]) / 2,  # Drifting noise is fresh after a silence.
        np.where(has_stay[:, None], stay["xy_km"], segments["xy_km"]),
    ]
    nodes = sites.node[candidates.site]
    own_points_km = segments["xy_km"], reports.xy_km[first], reports.xy_km[last]
    of_candidate = [
        *(log_km(apart_km(xy_km, point_km[:, None])) for point_km in points_km),
        log_km(apart_km(xy_km, sites.xy_km[candidates.site])),
        apart_km(xy_km, history.roads.xy_km[nodes]) > OFF_ROAD_KM,
        *_drives(segmentation, first, -1, nodes, history, search),
        *_drives(segmentation, last, 1, nodes, history, search),
        *((xy_km == point_km[:, None]).all(axis=2) for point_km in own_points_km),
    ]
    if search.zone_km:
        of_candidate += _zone_features(segmentation, first, -1, xy_km, search.zone_km)
        of_candidate += _zone_features(segmentation, last, 1, xy_km, search.zone_km)
    features = stacked(*(column[:, None] for column in of_segment), *of_candidate)
    return np.concatenate([features, sites.popularity[candidates.site]], axis=2)


def _zone_features(
    segmentation: Segmentation, at: np.ndarray, outward: int, xy_km: np.ndarray, zone_km: float
) -> list[np.ndarray]:
    """How well a privacy zone around each candidate explains that the reports break off `at`.

    The outermost report must lie just outside the circle, and its neighbours outside too. The
    position that was withheld next to it must lie inside. `outward` is as in `_drives`.
    """
    reports, path_km = segmentation.reports, segmentation.path_km
    edge_km = path_km[at]

    def away_km(point_km: np.ndarray) -> np.ndarray:
        return apart_km(xy_km, point_km[:, None])

    furthest = reports.later(at, outward * max(HEADING_SPANS_S))
    to_edge_km = nearest_km = away_km(edge_km)
    for n in range(1, PASSING_REPORTS + 1):
        passing = at + outward * np.minimum(n, np.abs(furthest - at))
        nearest_km = np.minimum(nearest_km, away_km(path_km[passing]))
    to_withheld_km = away_km(2 * edge_km - path_km[reports.step(at, outward)])
    columns = [
        np.arcsinh((km - zone_km) / EDGE_KM) for km in (to_edge_km, nearest_km, to_withheld_km)
    ]

    # A vehicle mostly drives straight away from where it set out: the cosine of the turn.
    for span_s in HEADING_SPANS_S:
        inward_km = edge_km - path_km[reports.later(at, outward * span_s)]
        along = ((xy_km - edge_km[:, None]) * inward_km[:, None]).sum(axis=-1)
        columns.append(along / (to_edge_km + EDGE_KM) / (np.hypot(*inward_km.T)[:, None] + EDGE_KM))
    return columns


def _drives(
    segmentation: Segmentation,
    at: np.ndarray,
    outward: int,
    nodes: np.ndarray,
    history: Trips,
    search: Search,
) -> list[np.ndarray]:
    """The drive on from a report to each candidate, or back from it; and how roundabout that is.

    `outward` is the way in time that leads away from the pause, 1 or -1. The true place lies
    on a route that passes the report without a detour (after Dhondt et al. 2022).
    """
    roads, reports, path_km = history.roads, segmentation.reports, segmentation.path_km
    onward_s, back = search.effort.onward_s, outward > 0
    # Roads are longer than straight lines.
    limit_km = min(1.3 * search.reach_km + 0.2, search.effort.longest_drive_km)
    onward = reports.step(reports.later(at, outward * onward_s), outward)
    here = roads.snap(path_km[at])
    near_km = by_road_km(history, here, nodes, limit_km, back=back)
    far_km = by_road_km(
        history,
        roads.snap(path_km[onward]),
        np.c_[here, nodes],
        limit_km + onward_s * SPEED_KM_S,
        back=back,
    )
    further_km = far_km[:, 1:] - far_km[:, :1]
    detour_km = np.maximum(near_km - further_km, 0)

    # A report lies between nodes, so much further along the way.
    heading = path_km[reports.step(at, outward)] - path_km[at]
    heading /= np.hypot(*heading.T)[:, None] + 1e-6
    past_node_km = ((path_km[at] - roads.xy_km[here]) * heading).sum(axis=1)
    drive_km = np.maximum(near_km + np.clip(past_node_km, -0.1, 0.1)[:, None], 0)
    return [log_km(drive_km), drive_km, log_km(detour_km), further_km]


@kernel(fastmath=True)
def best_point_km(xy_km: np.ndarray, chances: np.ndarray, radius_km: float) -> np.ndarray:
    """For each row of weighted points, a point that has most of the weight within the radius.

    It climbs a soft disc from the best of the points, so that near misses count for something.
    """
    found = np.empty((len(xy_km), 2))
    for row in range(len(xy_km)):
        likely = np.flatnonzero(chances[row] >= NEGLIGIBLE * chances[row].max())
        x, y, most = 0.0, 0.0, -1.0
        for start in likely:
            held = 0.0
            for k in likely:
                east = xy_km[row, k, 0] - xy_km[row, start, 0]
                north = xy_km[row, k, 1] - xy_km[row, start, 1]
                held += chances[row, k] * _soft_disc(east, north, radius_km)
            if held > most:
                x, y, most = xy_km[row, start, 0], xy_km[row, start, 1], held
        for _ in range(CLIMBING_STEPS):  # Mean shift.
            total = sum_x = sum_y = 0.0
            for k in likely:
                inside = _soft_disc(xy_km[row, k, 0] - x, xy_km[row, k, 1] - y, radius_km)
                weight = chances[row, k] * inside**2
                total += weight
                sum_x += weight * xy_km[row, k, 0]
                sum_y += weight * xy_km[row, k, 1]
            x, y = sum_x / total, sum_y / total
        found[row, 0], found[row, 1] = x, y
    return found


@kernel(inline="always")
def _soft_disc(east_km: float, north_km: float, radius_km: float) -> float:
    """Near 1 within the radius, a half on it, and near 0 beyond."""
    square = (east_km**2 + north_km**2) / radius_km**2
    return 1 / (1 + square * square)
