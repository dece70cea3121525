"""Where the vehicle could have been in each segment, and the features of each such place."""

from typing import NamedTuple

import numpy as np

from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.events import START, STOP
from vtlib.fleet.risks.net import log_km, stacked
from vtlib.fleet.risks.reports import apart_km
from vtlib.fleet.risks.segments import FORMS, STAY, Segmentation
from vtlib.fleet.risks.sites import OFF_ROAD_KM, Sites, by_road_km

MOST_SITES = 150
OWN_POINTS = 2  # Beside the sites, some points of the reports' own are candidates.
ONWARD_S = 45.0  # The report this much further from a pause shows which way the vehicle went.
ONWARD_KM = 0.4  # About as far as that is.
NEARBY_STAY_S, NO_STAY_S = 600, 900  # A stay this close in time bears on a segment.
LONGEST_DRIVE_KM = 1.4  # Searching further costs more than it tells.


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


def naive_km(segmentation: Segmentation, segments: np.ndarray, kind: int) -> np.ndarray:
    """The answer without roads or history: the middle of a stay, or the path beside a gap."""
    if kind == STOP:
        return segments["xy_km"]
    beside_km = segmentation.path_km[segments["last" if kind == START else "first"]]
    return np.where((segments["form"] == STAY)[:, None], segments["xy_km"], beside_km)


def candidates_of(
    segmentation: Segmentation,
    segments: np.ndarray,
    kind: int,
    sites: Sites,
    reach_km: float,
    unreported: np.ndarray,
) -> Candidates:
    """The sites within reach of each segment's naive answer, and the `unreported` ones beyond."""
    centre_km = naive_km(segmentation, segments, kind)
    report_km = segmentation.reports.xy_km[segments["last" if kind == START else "first"]]
    own_km = np.stack([centre_km, report_km], axis=1)

    ranks = np.arange(1, min(MOST_SITES, len(sites.xy_km)) + 1)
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
    sites: Sites,
    reach_km: float,
) -> np.ndarray:
    """Features as (segments, candidates, features). The sites' popularity comes last."""
    reports, path_km, xy_km = segmentation.reports, segmentation.path_km, candidates.xy_km
    first, last = segments["first"], segments["last"]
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
        np.where(has_stay[:, None], stay["xy_km"], segments["xy_km"]),
    ]
    nodes = sites.node[candidates.site]
    limit_km = min(1.3 * reach_km + 0.2, LONGEST_DRIVE_KM)  # Roads are longer than straight lines.
    own_points_km = segments["xy_km"], reports.xy_km[first], reports.xy_km[last]
    of_candidate = [
        *(log_km(apart_km(xy_km, point_km[:, None])) for point_km in points_km),
        log_km(apart_km(xy_km, sites.xy_km[candidates.site])),
        apart_km(xy_km, history.roads.xy_km[nodes]) > OFF_ROAD_KM,
        *_drives(segmentation, first, nodes, history, limit_km, back=False),
        *_drives(segmentation, last, nodes, history, limit_km, back=True),
        *((xy_km == point_km[:, None]).all(axis=2) for point_km in own_points_km),
    ]
    features = stacked(*(column[:, None] for column in of_segment), *of_candidate)
    return np.concatenate([features, sites.popularity[candidates.site]], axis=2)


def _drives(
    segmentation: Segmentation,
    at: np.ndarray,
    nodes: np.ndarray,
    history: Trips,
    limit_km: float,
    *,
    back: bool,
) -> list[np.ndarray]:
    """The drive on from a report to each candidate, or back from it; and how roundabout that is.

    Behind a trimmed end, the true place lies on a route that passes the report without a detour
    (after Dhondt et al. 2022).
    """
    roads, reports, path_km = history.roads, segmentation.reports, segmentation.path_km
    outward = 1 if back else -1  # In time, away from the pause.
    onward = reports.step(reports.later(at, outward * ONWARD_S), outward)
    here = roads.snap(path_km[at])
    near_km = by_road_km(history, here, nodes, limit_km, back=back)
    far_km = by_road_km(
        history, roads.snap(path_km[onward]), np.c_[here, nodes], limit_km + ONWARD_KM, back=back
    )
    further_km = far_km[:, 1:] - far_km[:, :1]
    detour_km = np.maximum(near_km - further_km, 0)

    # A report lies between nodes, so much further along the way.
    heading = path_km[reports.step(at, outward)] - path_km[at]
    heading /= np.hypot(*heading.T)[:, None] + 1e-6
    past_node_km = ((path_km[at] - roads.xy_km[here]) * heading).sum(axis=1)
    drive_km = np.maximum(near_km + np.clip(past_node_km, -0.1, 0.1)[:, None], 0)
    return [log_km(drive_km), drive_km, log_km(detour_km), further_km]
