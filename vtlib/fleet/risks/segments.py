"""Stay-point detection under noise: cut each pseudonym's reports into stays, gaps and driving."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from vtlib.algorithms.ragged import groups
from vtlib.compiled import kernel
from vtlib.core.traces import stops
from vtlib.fleet.risks.events import END, START, STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.net import Net, fit_yes_or_no, log_km, stacked
from vtlib.fleet.risks.reports import APART_S, ReportIndex, apart_km, covered
from vtlib.fleet.risks.sites import TRAFFIC, Sites

# The forms of segment. All but the first are pauses: the vehicle may have stood somewhere.
MOVING = 0  # One report on the way.
STAY = 1  # Reports between which the vehicle seems parked.
GAP = 2  # Any other unusually long time without a report, as after a pseudonym's last.
OPENING = 3  # A pseudonym's first report.
FORMS = MOVING, STAY, GAP, OPENING
# A segment runs from the report `first` to `last`. `parked` is the probability that the vehicle
# stood in it, and `xy_km` is where the reports alone put it.
SEGMENT = np.dtype(
    [(name, int) for name in ("form", "first", "last")]
    + [(name, float) for name in ("from_s", "to_s", "parked")]
    + [("xy_km", float, 2)]
)
WINDOWS_S = 50, 130, 320, 1000  # Heavier noise shows a stay only over a longer time.
AFTER_S = 300.0  # The gap after a pseudonym's last report is taken to last this long.
PARKED_FROM = 0.35  # Under a half, since a stay that is broken in two is placed worse.
LONG_GAP = 1.6  # Times the usual one: a report is missing.
TRAINING_GAPS, GAPS_AT_ONCE = 50_000, 20_000
LONG_GAP_WEIGHT = 4
MEDIAN_STEPS = 16
UNSEEN_DRIVE = 5  # Time beyond a pseudonym's ends counts this much less, as trips go on unseen.


class Segmentation(NamedTuple):
    """Reports, and what the attacker has made of them before it looks for any place."""

    reports: ReportIndex
    path_km: np.ndarray  # (reports, 2): smoothed.
    pauses: np.ndarray  # Stays, gaps and openings, in order of their first report.
    nearest_stay: np.ndarray  # (reports,): among `pauses`, the pseudonym's nearest in time, or -1.


class StayDetector(NamedTuple):
    """It says of the time between each report and the next whether the vehicle was parked."""

    sites: Sites
    process_noise: float
    usual_gap_s: float  # Between the reports of a moving vehicle.
    net: Net

    @classmethod
    def fit(
        cls, training: LabelledReports, sites: Sites, rng: np.random.Generator
    ) -> "StayDetector":
        """Learn from the true stops of the training vehicles."""
        reports = training.reports
        is_last = reports.gap_s == APART_S
        middle_s = training.true_s + np.where(is_last, AFTER_S, reports.gap_s) / 2
        parked = np.zeros(len(reports), bool)
        for vehicle, own in training.reports_of.items():
            parked[own] = training.stopped(vehicle, middle_s[own], middle_s[own])
        moving_gaps_s = reports.gap_s[~parked & (reports.gap_s < APART_S)]
        usual_gap_s = float(np.median(moving_gaps_s)) if len(moving_gaps_s) else AFTER_S

        # Long gaps are few and matter most. Chosen by a feature alone, they bias no odds.
        weight = np.clip(reports.gap_s / max(usual_gap_s, 1), 1, LONG_GAP_WEIGHT)
        at = np.sort(np.argsort(rng.exponential(size=len(reports)) / weight)[:TRAINING_GAPS])
        features = _GapFeatures(reports, training.process_noise, sites).of(at)
        net = fit_yes_or_no(features, parked[at], rng)
        return cls(sites, training.process_noise, usual_gap_s, net)

    def segment(self, reports: ReportIndex) -> Segmentation:
        """Find the pauses of every pseudonym."""
        features = _GapFeatures(reports, self.process_noise, self.sites)
        chance = np.empty(len(reports))
        for start in range(0, len(reports), GAPS_AT_ONCE):
            at = np.arange(start, min(start + GAPS_AT_ONCE, len(reports)))
            chance[at] = expit(self.net(features.of(at)))
        parked, path_km = chance > PARKED_FROM, features.path_km

        first = np.flatnonzero(~parked & (reports.gap_s > LONG_GAP * self.usual_gap_s))
        last = reports.step(first, 1)
        middle_km = (path_km[first] + path_km[last]) / 2
        gaps = new_segments(GAP, first, last, reports, chance[first], middle_km)
        gaps["to_s"] += AFTER_S * (last == first)

        alone = reports.firsts == reports.lasts
        first = reports.firsts[~parked[reports.firsts] | alone]
        openings = new_segments(OPENING, first, first, reports, 0.0, path_km[first])

        pauses = np.concatenate([openings, _stays(reports, chance), gaps])
        pauses = pauses[np.argsort(pauses["first"], kind="stable")]
        return Segmentation(reports, path_km, pauses, _nearest_stay(reports, pauses))


class _GapFeatures:
    """How parking shows: in how far reports scatter and move, over several spans of time."""

    def __init__(self, reports: ReportIndex, process_noise: float, sites: Sites) -> None:
        self.reports, self.sites = reports, sites
        self.path_km, self.velocity = reports.smoothed(process_noise)
        # A sender may fall silent after standing for a set time, so the time to a silence tells.
        silent = np.flatnonzero(reports.gap_s > stops.STOP_S)
        following = silent.searchsorted(np.arange(len(reports)))
        self.next_silence = silent[following]
        self.woke = np.r_[0, silent + 1][following]
        self.still = np.zeros(len(reports), bool)  # By the rule that defines a true stop.
        lasting = reports.time_s[reports.lasts] - reports.time_s[reports.firsts] >= stops.STOP_S
        for first, last in zip(reports.firsts[lasting], reports.lasts[lasting], strict=True):
            own = slice(first, last + 1)
            arrived, left, _ = stops.stays(reports.time_s[own], reports.xy_km[own])
            self.still[own] = covered(arrived, left - 1, last + 1 - first)

    def of(self, at: np.ndarray) -> np.ndarray:
        """The features of the gaps that follow these reports."""
        reports = self.reports
        earlier, after = reports.step(at, -1), reports.step(at, 1)
        columns = [self.still[at], at == earlier, at == after]
        for each in earlier, at, after:
            step_km = apart_km(reports.xy_km[each], reports.xy_km[reports.step(each, 1)])
            columns += [np.log(reports.gap_s[each] + 1), log_km(step_km)]
        for each in at, after:
            columns.append(log_km(60 * np.hypot(*self.velocity[each].T)))  # Covered in a minute.
        for span_s in WINDOWS_S:
            first, last = reports.later(at, -span_s), reports.later(after, span_s)
            mean_before_km, scatter_before_km = reports.scatter(first, at)
            mean_after_km, scatter_after_km = reports.scatter(after, last)
            moved_km = apart_km(mean_before_km, mean_after_km)
            columns += [log_km(scatter_before_km), log_km(scatter_after_km), log_km(moved_km)]
            columns.append(np.log(last + 1 - first))
        silence, woke = self.next_silence[at], self.woke[at]
        for waited_s in reports.clock_s[[silence, at]] - reports.clock_s[[at, woke]]:
            columns.append(np.minimum(waited_s, 2 * stops.STOP_S))
        columns.append(np.log(reports.gap_s[silence]))
        site = self.sites.nearest((self.path_km[at] + self.path_km[after]) / 2)
        around = self.sites.log_counts_around[site]
        return stacked(*columns, around[:, STOP], around[:, TRAFFIC])


def new_segments(
    form: int,
    first: np.ndarray,
    last: np.ndarray,
    reports: ReportIndex,
    parked: np.ndarray | float,
    xy_km: np.ndarray,
) -> np.ndarray:
    """`SEGMENT`s of one form, with the times of their first and last reports."""
    segments = np.empty(len(first), SEGMENT)
    segments["form"], segments["first"], segments["last"] = form, first, last
    segments["from_s"], segments["to_s"] = reports.time_s[first], reports.time_s[last]
    segments["parked"], segments["xy_km"] = parked, xy_km
    return segments


def _stays(reports: ReportIndex, chance: np.ndarray) -> np.ndarray:
    """Each unbroken run of gaps in which the vehicle seems parked."""
    parked, ends_pseudonym = chance > PARKED_FROM, reports.gap_s == APART_S
    first = np.flatnonzero(parked & np.roll(ends_pseudonym | ~parked, 1))
    last_gap = np.flatnonzero(parked & (ends_pseudonym | ~np.roll(parked, -1)))
    last = reports.step(last_gap, 1)
    middle_km, surest = _medians(reports.xy_km, chance, first, last_gap, last)
    stays = new_segments(STAY, first, last, reports, surest, middle_km)
    stays["to_s"] += AFTER_S * (last == last_gap)
    return stays


def _nearest_stay(reports: ReportIndex, pauses: np.ndarray) -> np.ndarray:
    stays = np.flatnonzero(pauses["form"] == STAY)
    if not len(stays):
        return np.full(len(reports), -1)
    clock_s = reports.clock_s
    borders_s = (clock_s[pauses["last"][stays[:-1]]] + clock_s[pauses["first"][stays[1:]]]) / 2
    nearest = stays[np.searchsorted(borders_s, clock_s)]
    is_own = reports.pseudonym[pauses["first"][nearest]] == reports.pseudonym
    return np.where(is_own, nearest, -1)


@kernel(error_model="numpy")
def _medians(
    xy_km: np.ndarray, chance: np.ndarray, first: np.ndarray, last_gap: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each stay's geometric median, weighted by how surely it was parked; and its surest gap."""
    middle_km, surest = np.zeros((len(first), 2)), np.empty(len(first))
    for k in range(len(first)):
        surest[k] = chance[first[k] : last_gap[k] + 1].max()
        for step in range(MEDIAN_STEPS):  # Weiszfeld's iteration, from the mean.
            x = y = total = 0.0
            for i in range(first[k], last[k] + 1):
                weight = (chance[max(i - 1, first[k])] + chance[min(i, last_gap[k])]) ** 2
                if step:
                    east, north = xy_km[i, 0] - middle_km[k, 0], xy_km[i, 1] - middle_km[k, 1]
                    weight /= np.sqrt(east**2 + north**2 + 1e-4)
                x += weight * xy_km[i, 0]
                y += weight * xy_km[i, 1]
                total += weight
            middle_km[k, 0], middle_km[k, 1] = x / total, y / total
    return middle_km, surest


def segment_for(
    events: np.ndarray, segmentation: Segmentation, labelled: LabelledReports
) -> tuple[np.ndarray, np.ndarray]:
    """Which true events have any report, and for those the one segment that answers for each.

    It goes by time alone: the pause that covers a start or an end, or most of a stop; or else the
    nearest pause, or report outside a stay.
    """
    reports, path_km, pauses, _ = segmentation
    stays = pauses[(pauses["form"] == STAY) & (pauses["last"] > pauses["first"])]
    in_a_stay = covered(stays["first"] + 1, stays["last"] - 1, len(reports))
    pauses_of = dict(groups(labelled.sender_of(pauses["first"])))
    found, answered = np.empty(len(events), SEGMENT), np.isin(events["vehicle"], list(pauses_of))
    for vehicle, asked in groups(events["vehicle"]):
        if vehicle not in pauses_of:
            continue
        at = labelled.reports_of[vehicle]
        after = labelled.true_s[at].searchsorted(events["from_s"][asked])
        at = np.unique(at.take([after - 1, after], mode="clip"))
        at = at[~in_a_stay[at]]
        own = np.r_[
            pauses[pauses_of[vehicle]], new_segments(MOVING, at, at, reports, 0, path_km[at])
        ]
        (from_s, to_s), last_s = labelled.true_span_s(own), labelled.true_s[own["last"]]
        opening, closing, moving = own["form"] == OPENING, to_s > last_s + 1, own["form"] == MOVING
        # Fractions of a second settle ties: a pause wins over the report at its edge, and a trip
        # starts as a pause ends, and ends as one begins.
        handicap_s, edge_s = 0.1 * moving, 0.5 * ~moving
        for i, (_, kind, begun_s, ended_s, _) in zip(asked, events[asked].tolist(), strict=True):
            if kind == START:
                early_s = from_s - begun_s
                early_s = np.where(opening, early_s / UNSEEN_DRIVE, early_s + edge_s)
                off_s = np.maximum(early_s, begun_s - last_s)
            elif kind == END:
                late_s = begun_s - last_s
                late_s = np.where(closing, late_s / UNSEEN_DRIVE, late_s + edge_s)
                off_s = np.maximum(late_s, from_s - begun_s)
            else:
                off_s = np.maximum(from_s, begun_s) - np.minimum(to_s, ended_s)
            found[i] = own[np.argmin(off_s + handicap_s)]
    return answered, found[answered]
