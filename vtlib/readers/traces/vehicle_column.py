"""Which column of ids names the vehicles, judged by the whole input.

The first usual name is only a proposal. Its column may hold a placeholder, or ids that two fleets
share. Merged vehicles confuse an attacker and so look private, and a vehicle that is split can
fall in both the history and the targets.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from vtlib.errors import InputError
from vtlib.readers.cells import Floats, plain, quoted, shown
from vtlib.readers.table import Chunk
from vtlib.readers.traces import names
from vtlib.readers.traces.labels import Labels
from vtlib.readers.traces.layout import ON_OR_OFF, Layout
from vtlib.readers.traces.options import PLACES, option
from vtlib.readers.traces.quality import tells_quality
from vtlib.readers.traces.steps import steps_of

SHARED_FOR_SURE = 0.25  # Of an id's fixes, the share that are jumps. Bad GPS makes far fewer.
FEW_JUMPS = 5  # So many tell nothing.
_SHARED_PERHAPS = 0.05
_MENDED = 0.2  # A column explains the jumps if it leaves under this share of them.
_FEW_BLANKS = 0.01
_SAMPLE_FIXES = 50_000
_WINDOW_S = 600  # The sample is of whole windows, as fixes far apart in time never jump.
_LASTING_ROWS = 10  # Numbers that change more often than this are measurements.
_PLACEHOLDER = r"(?i)^(|0+|-1?|\?|none|null|nan|n/?a|unknown|unassigned|undefined)$"
# As a spreadsheet shows a long number, as it saves that again, and as it keeps only 15 digits.
_ROUNDED = r"(?i)^(\d([.,]\d{1,9})?e\+\d\d|[1-9]\d{5}0{6,}|[1-9]\d{14}0{3,})$"


def id_columns(chunk: Chunk, layout: Layout) -> dict[str, int]:
    """The unused columns that may hold ids: by their name, as words, or as numbers that last."""
    found, used = {}, layout.roles()
    for column, title in enumerate(layout.header):
        if column not in used and _may_hold_ids(title, chunk, column):
            found[title] = column
    return found


def _may_hold_ids(title: str, chunk: Chunk, column: int) -> bool:
    if names.is_named(title, names.VEHICLE) or names.ORGANISATION.search(plain(title)):
        return True
    if names.NOT_A_VEHICLE.search(plain(title)) or tells_quality(title, chunk, column):
        return False
    first = chunk.sample(column)
    by_name_or_words = names.like_id(title) or any(cell[0].isalpha() for cell in first)
    are_numbers = all(map(str.isdigit, first)) and not names.MEASUREMENT.search(plain(title))
    if not by_name_or_words and not (are_numbers and len(set(first)) < len(first)):
        return False
    labels = Labels.of(chunk.columns[column])
    if 2 * len(labels.values) > len(chunk):
        return False
    if by_name_or_words:
        return True
    runs = np.diff(np.flatnonzero(np.diff(labels.codes, prepend=-1, append=-1)))
    each_once = len(runs) == len(labels.values)
    is_switch = set(labels.values[:3].to_pylist()) <= ON_OR_OFF
    return bool(each_once and np.median(runs) > _LASTING_ROWS and not is_switch)


@dataclass
class VehicleChoice:
    """The ids that are taken, the columns that they come from, and what the user is told."""

    source: str  # For messages.
    ids: Labels
    columns: list[str]
    time_s: Floats
    lat: Floats
    lon: Floats
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _known_shares: dict[Labels, np.ndarray] = field(default_factory=dict)

    def weigh(self, others: Mapping[str, Labels], *, are_raw: bool) -> None:
        """Take another column, or add one, where the data calls for it. Warn of other doubts.

        `others` are the further columns of ids, and perhaps each fix's file and folder. Unless
        the fixes `are_raw`, noise may make them jump.
        """
        others = dict(others)
        rivals = [title for title in others if names.is_named(title, names.VEHICLE)]
        for title in sorted(rivals, key=_is_person):
            if fault := self._fault_mended_by(title, others[title]):
                self.notes.append(
                    f"Vehicle ids come from the column {shown(title)}, and not from "
                    f"{shown(self._title)}, {fault}."
                )
                self.ids, self.columns = others.pop(title), [title]
                break
        for title in sorted(others, key=lambda title: not _is_organisation(title)):
            if self._explains_jumps(others[title]):
                self._settle_shared_ids(title, others[title], are_raw)
                return
        columns = {title: labels for title, labels in others.items() if title not in PLACES}
        for title, labels in columns.items():
            self._compare_with(title, labels)
        self._check_for_trips(columns)
        if are_raw and len(self.ids.values) > 2:
            self._check_for_shared_ids()

    def check_rounding(self) -> None:
        """Warn of ids that a spreadsheet has rounded, and refuse them if vehicles did merge."""
        rounded = self.ids.matching(_ROUNDED)
        if not rounded.any():
            return
        with_exponent = rounded & self.ids.matching("[eE]")
        if not with_exponent.any() and not rounded.all():  # Some true ids end in zeros.
            return
        found = (
            f"{self.source}: a spreadsheet seems to have rounded the ids in {shown(self._title)}, "
            f"as in {quoted(self.ids.values.filter(rounded)[:2].to_pylist())}"
        )
        mend = "The digits cannot be recovered: export the table again, with its ids as text."
        if (rounded & (self._jump_shares(self.ids) > SHARED_FOR_SURE)).any():
            raise InputError(f"{found}, and vehicles have merged. {mend}")
        self.warnings.append(f"{found}, so vehicles may have merged. {mend}")

    @property
    def _title(self) -> str:
        return self.columns[-1]

    def _fault_mended_by(self, title: str, rival: Labels) -> str | None:
        """Why a column with another usual name is better than the present one, if it is."""
        n_parts = self._n_parts(rival)
        if self.ids.share(self.ids.blank) > 0.5 >= rival.share(rival.blank):
            return "which is mostly blank"
        if _is_person(title) or n_parts.max() < 2:
            return None
        stands_in = self.ids.matching(_PLACEHOLDER)
        if rival.share(rival.blank) > max(self.ids.share(stands_in), _FEW_BLANKS):
            return None
        if (n_parts[self.ids.matching(_ROUNDED)] > 1).any():
            return "whose ids were rounded"
        is_only_driver = len(n_parts) == 1 and _is_person(self._title)
        stands_in = (stands_in | is_only_driver) & (n_parts > 1)
        # 0 may also be the first of the vehicles, whose tracker was replaced.
        if stands_in.any() and (_is_person(self._title) or self.ids.share(stands_in) > 0.5):
            value = self.ids.values.filter(stands_in)[0]
            return f"where {shown(value)} stands for several vehicles"
        if self._explains_jumps(rival) and self._jump_shares(rival).max() <= _SHARED_PERHAPS:
            return "under which a vehicle jumps between two places"
        return None

    def _settle_shared_ids(self, title: str, prefix: Labels, are_raw: bool) -> None:
        """Act on a column that tells apart vehicles which are on the road under one id."""
        shares = self._jump_shares(self.ids)
        example = shown(self.ids.values[int(shares.argmax())])
        if _is_organisation(title):
            self.notes.append(
                f"Vehicle ids come from the columns {shown(title)} and {shown(self._title)} "
                f"together, as {example} alone is in two places at once."
            )
            self.ids, self.columns = self.ids.within(prefix), [title, *self.columns]
            return
        problem = (
            f"{self.source}: the vehicle {example} in {shown(self._title)} keeps jumping between "
            f"two places, and {shown(title)} tells them apart. {self._mend_by_joining(title)}"
        )
        if are_raw and shares.max() > SHARED_FOR_SURE:
            raise InputError(problem)
        self.warnings.append(problem)

    def _compare_with(self, title: str, other: Labels) -> None:
        """Say so if another column groups the fixes otherwise, in a way that may be right."""
        if _is_person(title) or len(other.values) == 1:
            return
        n_parts = self._n_parts(other)
        n_ids, n_values, n_pairs = len(n_parts), len(other.values), int(n_parts.sum())
        if n_ids == n_values == n_pairs:
            return
        if names.is_named(title, names.VEHICLE):
            doubt = (
                f"Vehicle ids come from the column {shown(self._title)}, but {shown(title)} groups "
                f"the fixes otherwise. Set {option('vehicle_column')} to the one that is right."
            )
            is_likely = _is_person(self._title) or n_ids == 1
            (self.warnings if is_likely else self.notes).append(doubt)
            return
        # Like fleets, its values each hold several ids, and few ids are in more than one.
        like_fleets = n_values < n_ids < n_pairs < 1.5 * n_ids and self._lasts(other)
        stands_in = self.ids.matching(_PLACEHOLDER) & (n_parts > 1)
        like_vehicles = (n_ids == 1 and names.like_id(title)) or (
            self.ids.share(stands_in) > 0.5 and self._lasts(other)
        )
        if n_pairs > n_ids and (_is_organisation(title) or like_fleets or like_vehicles):
            example = shown(self.ids.values[int(n_parts.argmax())])
            self.warnings.append(
                f"{self.source}: the id {example} in {shown(self._title)} occurs with several "
                f"values of {shown(title)}, so vehicles may share it. "
                f"{self._mend_by_joining(title)}"
            )

    def _check_for_shared_ids(self) -> None:
        """Warn of a few ids that keep jumping. If most do, matching names the likelier causes."""
        shared = self._jump_shares(self.ids) > SHARED_FOR_SURE
        if shared.any() and np.unique(self.ids.codes[self._sample]).size > 2 * shared.sum():
            self.warnings.append(
                f"{self.source}: {quoted(self.ids.values.filter(shared).to_pylist(), 3)} in "
                f"{shown(self._title)} keep(s) jumping between two places, so vehicles may share "
                "an id. Give each its own, or take those rows out."
            )

    def _check_for_trips(self, others: Mapping[str, Labels]) -> None:
        """Say so if the ids may number trips, and name the columns that could be their vehicles."""
        name = plain(self._title)
        if name not in (*names.ROW_OR_VEHICLE, *names.TRIP_OR_VEHICLE):
            return
        wider = [
            title
            for title, other in others.items()
            if (names.like_id(title) or plain(title) in (*names.OTHER_OWNERS, "unit"))
            and 1 < len(other.values) < len(self.ids.values)
            and self._n_parts(other).max() == 1
        ]
        doubt = (
            f"Vehicle ids come from the column {shown(self._title)}. If it numbers trips, one "
            "vehicle can fall in both the history and the targets."
        )
        if wider:
            mend = f"The vehicle may be {quoted(wider)}. Name it in {option('vehicle_column')}."
            self.warnings.append(f"{doubt} {mend}")
        elif name in names.TRIP_OR_VEHICLE:
            self.notes.append(doubt)

    def _mend_by_joining(self, title: str) -> str:
        return (
            f"Set {option('vehicle_column')} to '{title}+{self._title}' if those are different "
            f"vehicles, or to '{self._title}' if not."
        )

    def _n_parts(self, other: Labels) -> np.ndarray:
        """For each id, how many values of another column it occurs with."""
        pairs = self.ids.pair_codes(other)
        changes = np.r_[True, pairs[1:] != pairs[:-1]]  # Mostly few, and then this saves time.
        own_codes = pd.unique(pairs[changes]) // len(other.values)
        return np.bincount(own_codes, minlength=len(self.ids.values))

    @cached_property
    def _sample(self) -> np.ndarray:
        window = ((self.time_s - self.time_s[0]) / _WINDOW_S).astype(np.int64)
        return np.flatnonzero(window % (1 + len(window) // _SAMPLE_FIXES) == 0)

    def _jumps(self, vehicle: np.ndarray) -> np.ndarray:
        """The sample's fixes that are jumps, if `vehicle` says whose each is."""
        rows = self._sample
        return steps_of(vehicle, self.time_s[rows], self.lat[rows], self.lon[rows]).jumps

    def _jump_shares(self, ids: Labels) -> np.ndarray:
        """For each id, the share of its fixes that are jumps."""
        if ids not in self._known_shares:
            codes, n_ids = ids.codes[self._sample], len(ids.values)
            n_jumps = np.bincount(codes[self._jumps(codes)], minlength=n_ids)
            n_jumps[(n_jumps <= FEW_JUMPS) | ids.blank] = 0
            self._known_shares[ids] = n_jumps / np.maximum(np.bincount(codes, minlength=n_ids), 1)
        return self._known_shares[ids]

    def _explains_jumps(self, other: Labels) -> bool:
        """Whether some ids keep jumping, and stop if another column splits them."""
        jumping = self._jump_shares(self.ids) > _SHARED_PERHAPS
        if not jumping.any():
            return False
        ids, other = self.ids[self._sample], other[self._sample]
        jumping = jumping[ids.codes]
        before = jumping[self._jumps(ids.codes)].sum()
        after = jumping[self._jumps(ids.pair_codes(other))].sum()
        return bool(after < _MENDED * before)

    def _lasts(self, other: Labels) -> bool:
        """Whether a vehicle never goes back to an earlier value of another column."""
        rows = self._sample[np.lexsort((self.time_s[self._sample], self.ids.codes[self._sample]))]
        pairs = self.ids[rows].pair_codes(other[rows])
        return np.count_nonzero(np.diff(pairs)) + 1 == len(np.unique(pairs))


def _is_person(title: str) -> bool:
    return bool(names.PERSON.search(plain(title)))


def _is_organisation(title: str) -> bool:
    return bool(names.ORGANISATION.search(plain(title)))
