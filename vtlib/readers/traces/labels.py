"""Columns of ids, as one small integer a fix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vtlib.readers.cells import flags, is_text, to_text


@dataclass(frozen=True, eq=False)
class Labels:
    """Row i holds the text `values[codes[i]]`, which is blank if it has none."""

    values: pa.Array
    codes: NDArray[np.int32]

    @classmethod
    def of(cls, cells: pa.Array) -> Labels:
        """A value may be listed twice, if cells differ only in spaces, until `concatenate`."""
        is_clean = is_text(cells) and not cells.null_count
        encoded = (cells if is_clean else to_text(cells)).dictionary_encode()
        return cls(to_text(encoded.dictionary), encoded.indices.to_numpy())

    @classmethod
    def repeat(cls, value: str, n_rows: int) -> Labels:
        text = pa.array([value.encode(errors="replace")], pa.string())
        return cls(text, np.broadcast_to(np.int32(0), n_rows))

    @classmethod
    def concatenate(cls, parts: Sequence[Labels]) -> Labels:
        """The parts' rows one after another, with the values in order."""
        every_value = pa.concat_arrays([part.values for part in parts])
        values = every_value.unique().sort()
        new_code = pc.index_in(every_value, values).to_numpy()
        ends = np.cumsum([len(part.values) for part in parts])
        recodings = np.split(new_code, ends[:-1])
        codes = [new[part.codes] for new, part in zip(recodings, parts, strict=True)]
        return cls(values, np.concatenate(codes))

    def __getitem__(self, rows: np.ndarray | slice) -> Labels:
        return Labels(self.values, self.codes[rows])

    def compact(self) -> Labels:
        """Without the values that no row holds."""
        used = np.zeros(len(self.values), bool)
        used[self.codes] = True
        if used.all():
            return self
        return Labels(self.values.filter(used), (np.cumsum(used, dtype=np.int32) - 1)[self.codes])

    def one_spelling(self) -> Labels:
        """With one value for 7 and 7.0, and for ë as one character and as two, where both occur."""
        bare = pc.replace_substring_regex(self.values, r"^(\d+)\.0$", r"\1")
        same = pc.utf8_normalize(bare, "NFD")
        first = pc.index_in(same, same).to_numpy()
        if (first == np.arange(len(first))).all():
            return self
        return Labels(self.values, first[self.codes]).compact()

    @property
    def blank(self) -> NDArray[np.bool_]:
        """Which values are blank."""
        return flags(pc.equal(self.values, ""))

    def share(self, marked: NDArray[np.bool_]) -> float:
        """The share of the rows that hold a marked value."""
        return float(marked[self.codes].mean()) if marked.any() else 0.0

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        """Which values a regular expression is found in."""
        return flags(pc.match_substring_regex(self.values, pattern))

    def pair_codes(self, other: Labels) -> NDArray[np.int64]:
        """A number for each row, which differs where either column does."""
        return self.codes.astype(np.int64) * len(other.values) + other.codes

    def within(self, prefix: Labels) -> Labels:
        """Ids such as hill/101, from these and a prefix. A blank id stays blank."""
        codes, pairs = pd.factorize(self.pair_codes(prefix))
        own_code, prefix_code = np.divmod(pairs, len(prefix.values))
        own = self.values.take(own_code)
        joined = pc.binary_join_element_wise(prefix.values.take(prefix_code), own, "/")
        values = pc.if_else(pc.equal(own, ""), "", joined)
        return Labels.concatenate([Labels(values, codes.astype(np.int32))])
