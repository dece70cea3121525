"""Where each entry of a diary could have been, and the evidence for each such place."""

from typing import NamedTuple

import numpy as np

from vtlib.core.traces.trips import Trips
from vtlib.fleet.risks.halts import MOMENT, OPENING, SILENCE, STAY, Reading
from vtlib.fleet.risks.known import END, START
from vtlib.fleet.risks.net import log_km, stacked
from vtlib.fleet.risks.seen import apart_km
from vtlib.fleet.risks.sites import Sites, by_road_km

MOST_SITES, OWN = 150, 2  # Beside the sites, two points of the reports' own are candidates.
ONWARD_S = 45.0  # The report this much further from a halt shows which way the vehicle went.


class Candidates(NamedTuple):
    """Each array is (entries, candidates, ...). The first `OWN` candidates are not sites."""

    xy_km: np.ndarray
    site: np.ndarray  # For the reports' own points, the nearest.
    valid: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "Candidates":
        return Candidates(*(array[rows] for array in self))

    def only(self, columns: np.ndarray) -> "Candidates":
        rows = np.arange(len(columns))[:, None]
        return Candidates(*(array[rows, columns] for array in self))


def plain_km(reading: Reading, entries: np.ndarray, kind: int) -> np.ndarray:
    """The answer without roads or history: the middle of a stay, or the path beside a silence."""
    if kind not in (START, END):
        return entries["xy_km"]
    beside = reading.path_km[entries["last" if kind == START else "first"]]
    return np.where((entries["form"] == STAY)[:, None], entries["xy_km"], beside)


def candidates_of(
    reading: Reading,
    entries: np.ndarray,
    kind: int,
    sites: Sites,
    reach_km: float,
    hideouts: np.ndarray,
) -> Candidates:
    """The sites within reach of each entry's plain answer, and the `hideouts` beyond it."""
    plain = plain_km(reading, entries, kind)
    ranks = np.arange(1, min(MOST_SITES, len(sites.xy_km)) + 1)
    away_km, site = sites.tree.query(plain, ranks)
    wanted = max((away_km <= reach_km).sum(axis=1).max(initial=0), 1)
    away_km, site = away_km[:, :wanted], site[:, :wanted]
    own = np.stack([plain, reading.seen.xy_km[entries["last" if kind == START else "first"]]], 1)
    site = np.c_[site, np.tile(hideouts, (len(site), 1))]
    beyond = apart_km(plain[:, None], sites.xy_km[hideouts]) > reach_km
    return Candidates(
        np.concatenate([own, sites.xy_km[site]], axis=1),
        np.c_[sites.nearest(own), site],
        np.c_[np.ones(own.shape[:2], bool), away_km <= reach_km, beyond],
    )


def evidence(
    reading: Reading,
    entries: np.ndarray,
    candidates: Candidates,
    history: Trips,
    sites: Sites,
    reach_km: float,
) -> np.ndarray:
    """Features as (entries, candidates, features). The sites' popularity comes last."""
    seen, halts, xy_km = reading.seen, reading.halts, candidates.xy_km
    first, last, form = entries["first"], entries["last"], entries["form"]
    earlier, later = seen.step(first, -1), seen.step(last, 1)

    def distance(to_km: np.ndarray) -> np.ndarray:
        return log_km(apart_km(xy_km, to_km[:, None]))

    has_stay, stay = reading.stay[last] >= 0, halts[reading.stay[last]]
    to_stay_s = np.maximum(stay["from_s"] - entries["to_s"], entries["from_s"] - stay["to_s"])
    has_stay &= to_stay_s < 600
    about = [
        *(form == each for each in (MOMENT, STAY, SILENCE, OPENING)),
        *(first == earlier, last == later, entries["sure"]),
        np.log(last + 1 - first),
        np.log(entries["to_s"] - entries["from_s"] + 10),
        *(np.log(seen.gap_s[at] + 1) for at in (earlier, last)),
        log_km(apart_km(seen.xy_km[first], seen.xy_km[last])),
        log_km(apart_km(seen.xy_km[earlier], seen.xy_km[later])),
        np.log(np.where(has_stay, np.maximum(to_stay_s, 0), 900) + 10),
        np.where(has_stay, np.log(stay["last"] + 1 - stay["first"]), 0),
        has_stay & (stay["to_s"] <= entries["from_s"]),
    ]
    distances = [
        *(distance(seen.xy_km[at]) for at in (earlier, first, last, later)),
        *(distance(reading.path_km[at]) for at in (first, last)),
        distance(entries["xy_km"]),
        distance(np.where(has_stay[:, None], stay["xy_km"], entries["xy_km"])),
        log_km(apart_km(xy_km, sites.xy_km[candidates.site])),
        apart_km(xy_km, history.roads.xy_km[sites.node[candidates.site]]) > 0.08,
    ]
    nodes, limit_km = sites.node[candidates.site], min(1.3 * reach_km + 0.2, 1.4)
    drives = [
        *_drives(reading, first, nodes, history, limit_km, back=False),
        *_drives(reading, last, nodes, history, limit_km, back=True),
    ]
    is_own = [
        (xy_km == own[:, None]).all(axis=2)
        for own in (entries["xy_km"], seen.xy_km[first], seen.xy_km[last])
    ]
    features = stacked(*(column[:, None] for column in about), *distances, *drives, *is_own)
    return np.concatenate([features, sites.popularity[candidates.site]], axis=2)


def _drives(
    reading: Reading,
    at: np.ndarray,
    nodes: np.ndarray,
    history: Trips,
    limit_km: float,
    *,
    back: bool,
) -> list[np.ndarray]:
    """The drive on from a report to each candidate, or back from it; and how roundabout that is.

    Behind a trimmed end, the true place lies at a learned distance along the roads, and on a route
    that passes the report without a detour (after Dhondt et al. 2022).
    """
    roads, seen, sign = history.roads, reading.seen, 1 if back else -1
    beyond = seen.step(seen.later(at, sign * ONWARD_S), sign)
    here_km, beyond_km = reading.path_km[at], reading.path_km[beyond]
    here = roads.snap(here_km)
    near_km = by_road_km(history, here, nodes, limit_km, back=back)
    far_km = by_road_km(
        history, roads.snap(beyond_km), np.c_[here, nodes], limit_km + 0.4, back=back
    )
    detour_km = near_km + far_km[:, :1] - far_km[:, 1:]
    # A report lies between nodes, so much further along the way.
    away = reading.path_km[seen.step(at, sign)] - here_km
    past_km = ((here_km - roads.xy_km[here]) * away).sum(axis=1) / (np.hypot(*away.T) + 1e-6)
    drive_km = np.maximum(near_km + np.clip(past_km, -0.1, 0.1)[:, None], 0)
    return [
        log_km(drive_km),
        drive_km,
        log_km(np.maximum(detour_km, 0)),
        far_km[:, 1:] - far_km[:, :1],
    ]
