"""Whether released rows go with the raw ones, and how much later than those they are stamped."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.core.roads.geo import centre_of, haversine_km, to_plane_km
from vtlib.core.traces.tracks import Tracks, times_of
from vtlib.errors import InputError
from vtlib.readers.cells import quoted

COARSE_ROWS, FINE_ROWS = 1500, 20_000
WIDEST_S = 26 * 3600  # Any two time zones are within this.
LONGEST_LAG_S = 3000  # Beyond it a delay cannot be told from a wrong time zone.
NEAR_S = 600  # A row is compared only if the vehicle has a raw fix within this.
ELSEWHERE_KM = 100
UNROUNDED_NUMBER = re.compile(r"[1-9]\d{11,}(?<!000)")  # An IMEI, say, that is still whole.


class Pairing(NamedTuple):
    lag_s: float
    warnings: list[str]


def pair_up(released: Tracks, raw: Tracks, lag_s: float | None = None) -> Pairing:
    """Learn the lag, unless it is given. A file that is not of these fixes is refused.

    To an attacker such a file is noise, so it would pass for perfect privacy.
    """
    names = [name for name in raw if name in released]
    if not names:
        raise InputError(
            f"The released file has none of the raw traces' vehicles: it has "
            f"{quoted(list(released)[:3])}, and they have {quoted(list(raw)[:3])}. Its vehicle "
            "column must hold the real ids. Put what the recipient sees in a column `pseudonym`."
        )
    pairs = _Pairs([released[name] for name in names], [raw[name] for name in names])
    rough_s = _rough_lag_s(pairs) if lag_s is None else lag_s
    rows = pairs.sample(FINE_ROWS)
    rows = rows[pairs.true(rows, rough_s)[1]]
    likeness = pairs.likeness(rows, rough_s)
    # At some shift of time, a few vehicles may drive alike by chance.
    if not _follows(likeness) or pairs.overlapping(rough_s).mean() < 0.5:
        raise InputError(
            "The released positions do not follow the raw ones of the same vehicle, at any shift "
            f"of time. {pairs.periods} Check that both are of one period, and that the vehicle "
            "column holds the real ids and not shuffled ones. Noise far wider than the area looks "
            "the same."
        )
    if lag_s is None:
        lag_s = _lag_s(pairs, rows, rough_s)
        if abs(lag_s) > LONGEST_LAG_S:
            hours = f"{abs(lag_s) / 3600:.4g} h {'later' if lag_s > 0 else 'earlier'}"
            cause = "in another time zone" if abs(lag_s) <= WIDEST_S else "of another period"
            raise InputError(
                f"The released file seems to be {cause}: its times are {hours} than the raw ones. "
                "Write both with their offset from UTC. If the anonymiser moves times that far on "
                f"purpose, give vt.Released lag_s={lag_s:.0f}."
            )
    # A short drive under noise, or one wild fix, spoils the correlation too, but not the distance.
    off_km = pairs.off_km(rows, lag_s)
    odd = (likeness < 0.2) & (off_km > 3 * np.nanmedian(off_km)) | ~pairs.overlapping(lag_s)
    notes = _period_notes(pairs, raw, lag_s)
    if strangers := [names[i] for i in np.flatnonzero(odd)]:
        notes.append(
            f"The released rows of {len(strangers)} vehicle(s), such as {quoted(strangers[:3])}, "
            "do not follow their raw fixes as the others' do. If their ids are mixed up, they look "
            "more private than they are."
        )
    return Pairing(lag_s, notes)


def check_ids(released: Tracks, raw: Tracks, *, complete: bool) -> list[str]:
    """Refuse ids that were changed on the way, whose rows would count as not sent.

    With `complete`, the raw traces should hold every vehicle of the release. Returns warnings.
    """
    missing = [name for name in raw if name not in released]
    strangers = [name for name in released if name not in raw]
    alike = {_as_a_spreadsheet_has_it(name): name for name in (raw if complete else missing)}
    suspects = [name for name in strangers if not UNROUNDED_NUMBER.fullmatch(name)]
    changed = [name for name in suspects if _as_a_spreadsheet_has_it(name) in alike]
    if changed:
        strangers, missing = changed, [alike[_as_a_spreadsheet_has_it(name)] for name in changed]
    if changed or (complete and missing and strangers):
        raise InputError(
            f"The release names vehicles that the raw traces lack, such as "
            f"{quoted(strangers[:3])}, in place of some that they have, such as "
            f"{quoted(missing[:3])}. A spreadsheet may have changed the ids in the released file "
            "or its key. Write them exactly as in the raw traces."
        )
    if not (complete and strangers):
        return []
    return [
        f"The key names {len(strangers):,} vehicle(s) that the raw traces lack, such as "
        f"{quoted(strangers[:3])}. Their rows are not attacked. Give all the raw traces, and "
        "write the ids exactly as they stand there."
    ]


def _as_a_spreadsheet_has_it(name: str) -> str:
    """An id less its case, odd spaces and leading zeros. A long number keeps its first digits."""
    if not re.fullmatch(r"\+?\d+([.,]\d+)?([eE]\+\d+)?", name):
        return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    number = float(name.replace(",", "."))
    return f"{number:.5e}" if number >= 1e11 else repr(number)


class _Pairs:
    """Released and raw rows of the same vehicles, as east + i·north of each vehicle's mean."""

    def __init__(self, released: list[np.ndarray], raw: list[np.ndarray]) -> None:
        self.owner = owners(offsets_of([len(track) for track in released]))
        self.offsets = offsets_of([len(track) for track in raw])
        self.raw_owner = owners(self.offsets)
        sent, fixes = np.concatenate(released), np.concatenate(raw)
        self.time_s, self.raw_s = sent["time_s"].copy(), fixes["time_s"].copy()
        self.first_s, self.last_s = self.raw_s[self.offsets[:-1]], self.raw_s[self.offsets[1:] - 1]
        # With the vehicles laid end to end in time, one search serves them all.
        room_s = self.last_s - self.first_s + 1
        self.shift_s = np.cumsum(room_s) - room_s - self.first_s
        self.keys = self.raw_s + self.shift_s[self.raw_owner]
        centre = _common_centre(sent, fixes)
        seen, true = (to_plane_km(centre, x["lat"], x["lon"]) @ [1, 1j] for x in (sent, fixes))
        self.sent, self.fixes = _centred(seen, self.owner), _centred(true, self.raw_owner)
        ends = offsets_of([len(track) for track in released])
        self.sent_span_s = self.time_s[ends[:-1]], self.time_s[ends[1:] - 1]
        self.means_apart = (seen - self.sent)[ends[:-1]] - (true - self.fixes)[self.offsets[:-1]]
        self.periods = (
            f"The file runs from {_period(self.time_s)}, and the raw traces from "
            f"{_period(self.raw_s)}."
        )

    def sample(self, n_rows: int) -> np.ndarray:
        """Released rows, evenly spread. The file may cover more time than the raw traces do."""
        start_s, end_s = self.raw_s.min() - WIDEST_S, self.raw_s.max() + WIDEST_S
        rows = np.flatnonzero((self.time_s >= start_s) & (self.time_s <= end_s))
        if not len(rows):
            raise InputError(f"The released file is of another period. {self.periods}")
        return rows[:: -(-len(rows) // n_rows)]

    def _before(self, rows: np.ndarray, lag_s: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The raw fixes either side of each row's time less the lag, and that time."""
        owner, time_s = self.owner[rows], self.time_s[rows] - lag_s
        key = np.clip(time_s, self.first_s[owner], self.last_s[owner]) + self.shift_s[owner]
        before = np.searchsorted(self.keys, key, side="right") - 1
        return before, np.minimum(before + 1, self.offsets[owner + 1] - 1), time_s

    def true(self, rows: np.ndarray, lag_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Where each row's vehicle was `lag_s` before its stamp, and whether that is known."""
        before, after, time_s = self._before(rows, lag_s)
        since_s, until_s = time_s - self.raw_s[before], self.raw_s[after] - time_s
        share = np.clip(since_s / np.maximum(since_s + until_s, 1e-3), 0, 1)
        known = np.minimum(np.abs(since_s), np.abs(until_s)) <= NEAR_S
        return self.fixes[before] * (1 - share) + self.fixes[after] * share, known

    def coinciding(self, rows: np.ndarray, lag_s: float) -> float:
        """The share of rows whose stamp, less the lag, is that of a raw fix."""
        before, after, time_s = self._before(rows, lag_s)
        return float(np.mean(np.abs(self.raw_s[[before, after]] - time_s).min(axis=0) < 0.01))

    def overlapping(self, lag_s: float) -> np.ndarray:
        """For each vehicle, whether its rows and its fixes have any period in common."""
        start_s, end_s = np.subtract(self.sent_span_s, lag_s)
        return (start_s <= self.last_s + NEAR_S) & (end_s >= self.first_s - NEAR_S)

    def off_km(self, rows: np.ndarray, lag_s: float) -> np.ndarray:
        """Each vehicle's median distance from released to raw position."""
        owner = self.owner[rows]
        km = np.abs(self.sent[rows] - self.true(rows, lag_s)[0] + self.means_apart[owner])
        return pd.Series(km).groupby(owner).median().reindex(range(len(self.first_s))).to_numpy()

    def likeness(self, rows: np.ndarray, lag_s: float) -> np.ndarray:
        """Each vehicle's correlation of released and raw positions. NaN if it hardly shows."""
        owner, n = self.owner[rows], len(self.first_s)
        sent, true = _centred(self.sent[rows], owner), _centred(self.true(rows, lag_s)[0], owner)
        both, a, b = (
            np.bincount(owner, (x * y.conj()).real, n)
            for x, y in ((sent, true), (sent, sent), (true, true))
        )
        count = np.bincount(owner, minlength=n)
        shows = (count >= 5) & (b > count * 0.1**2) & (a > count * 1e-3**2)
        return np.where(shows, both / np.sqrt(np.maximum(a * b, 1e-30)), np.nan)


def _centred(points: np.ndarray, owner: np.ndarray) -> np.ndarray:
    total = np.bincount(owner, points.real) + 1j * np.bincount(owner, points.imag)
    return points - total[owner] / np.bincount(owner)[owner]


def _period(time_s: np.ndarray) -> str:
    return (
        " to ".join(times_of(np.r_[time_s.min(), time_s.max()]).strftime("%Y-%m-%d %H:%M")) + " UTC"
    )


def _common_centre(sent: np.ndarray, fixes: np.ndarray) -> tuple[float, float]:
    """The middle of the raw fixes, if the released rows are in the same part of the world."""
    sent, fixes = (rows[:: len(rows) // FINE_ROWS + 1] for rows in (sent, fixes))
    centre = centre_of(fixes["lat"], fixes["lon"])

    def away_km(lat: np.ndarray, lon: np.ndarray) -> float:
        return float(np.median(haversine_km(*centre, lat, lon)))

    spread_km, straight_km = away_km(fixes["lat"], fixes["lon"]), away_km(sent["lat"], sent["lon"])
    if straight_km > 5 * max(away_km(sent["lon"], sent["lat"]), spread_km):
        raise InputError(
            "The released rows lie on the raw ones only with latitude and longitude swapped. "
            "Swap the names of those columns in the released file."
        )
    if straight_km > ELSEWHERE_KM + 3 * spread_km:
        lat, lon = centre_of(sent["lat"], sent["lon"])
        raise InputError(
            f"The released rows lie around ({lat:.3f}, {lon:.3f}), and the raw ones around "
            f"({centre[0]:.3f}, {centre[1]:.3f}). Give the file of this area, in the same crs."
        )
    return centre


def _rough_lag_s(pairs: _Pairs) -> float:
    """To the minute: the shift at which the positions agree most surely."""
    rows = pairs.sample(COARSE_ROWS)
    sent = pairs.sent[rows]
    most_km = np.quantile(np.abs(sent), 0.95) + 1e-9  # One wild row must not outweigh the rest.
    sent = sent * (most_km / np.maximum(np.abs(sent), most_km))

    def agreement(lag_s: float) -> tuple[float, float]:
        true, known = pairs.true(rows, lag_s)
        a, b = sent[known], true[known]
        return np.vdot(a, b).real / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30), known.mean()

    if min(agreement(0)) > 0.99:
        return 0.0
    # A routine repeats each day and week, so a file moved by whole days half fits where it is.
    ends = [pairs.time_s.min() - pairs.raw_s.min(), pairs.time_s.max() - pairs.raw_s.max()]
    near_ends = np.add.outer(np.round(np.divide(ends, 60)), np.arange(-60, 61))
    minutes = np.unique(np.r_[np.arange(-WIDEST_S // 60, WIDEST_S // 60 + 1), near_ends.ravel()])
    lags_s = 60 * minutes[np.argsort(np.abs(minutes), kind="stable")]
    correlation, known = np.transpose([agreement(lag_s) for lag_s in lags_s])
    # Fisher's z, in standard errors.
    return float(
        lags_s[np.argmax(np.arctanh(np.clip(correlation, -0.999, 0.999)) * np.sqrt(known))]
    )


def _follows(likeness: np.ndarray) -> bool:
    """Whether vehicles' correlations are high, or else above 0 beyond doubt."""
    shown = likeness[~np.isnan(likeness)]
    if len(shown) < 5:
        return len(shown) > 0 and shown.mean() > 0.4
    return shown.mean() > min(0.6, 6 * shown.std(ddof=1) / np.sqrt(len(shown)))


def _lag_s(pairs: _Pairs, rows: np.ndarray, rough_s: float) -> float:
    """To the second. Stamps that coincide with raw ones settle what the positions leave open."""

    def nearest(rows: np.ndarray) -> float:
        def apart_km(lag_s: float) -> float:
            off = pairs.sent[rows] - pairs.true(rows, lag_s)[0]
            return float(np.abs(_centred(off, pairs.owner[rows])).mean())

        best_s = min(rough_s + np.arange(-300, 301, 20), key=apart_km)
        return float(min(best_s + np.arange(-19, 20), key=apart_km))

    best_s = nearest(rows)
    # A report that is repeated grows stale, which looks like a lag. Its first copy does not.
    fresh = rows[pairs.sent[rows] != pairs.sent[rows - 1]]
    bounds = best_s, nearest(fresh) if 50 < len(fresh) < 0.9 * len(rows) else best_s
    lags_s = np.arange(min(bounds) - 10, max(bounds) + 11)
    shares = np.array([pairs.coinciding(rows, lag_s) for lag_s in lags_s])
    if shares.max() < 0.5:
        return best_s if abs(best_s) > 2 else 0.0
    tied_s = lags_s[shares == shares.max()]
    return 0.0 if 0 in tied_s else float(tied_s[np.argmin(np.abs(tied_s - best_s))])


def _period_notes(pairs: _Pairs, raw: Tracks, lag_s: float) -> list[str]:
    start_s, end_s = pairs.time_s.min() - lag_s - NEAR_S, pairs.time_s.max() - lag_s + NEAR_S
    n_outside = n_moving = 0
    for fixes in raw.values():
        lat, lon = fixes["lat"], fixes["lon"]
        # Parked fixes may be withheld.
        moving_s = fixes["time_s"][1:][haversine_km(lat[:-1], lon[:-1], lat[1:], lon[1:]) > 0.03]
        n_outside += int(np.count_nonzero((moving_s < start_s) | (moving_s > end_s)))
        n_moving += len(moving_s)
    share = n_outside / max(n_moving, 1)
    message = (
        f"{share:.0%} of the raw driving is outside the released file's period, and would count as "
        f"silence, which looks private. {pairs.periods} Give raw traces of the same period."
    )
    if share > 0.5:
        raise InputError(message)
    return [message] if share > 0.05 else []
