"""The key from pseudonym to vehicle: a CSV file with those two columns."""

import csv
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TextIO

import numpy as np

from vtlib.core.traces.fixes import Fixes
from vtlib.errors import InputError

Key = Mapping[str, str]
HEADER = ["pseudonym", "vehicle"]
_MEND = "Give the file that `vtlib protect` wrote with this release as key (--key)."


def write_key(file: TextIO, key: Key) -> None:
    """Write the key. An id that a spreadsheet would run gets an apostrophe before it."""
    writer = csv.writer(file)
    writer.writerow(HEADER)
    for pseudonym, vehicle in key.items():
        risky = vehicle.lstrip().startswith(tuple("=+-@'")) or vehicle.startswith(("\t", "\r"))
        writer.writerow([pseudonym, "'" * risky + vehicle])


def read_key(path: str | os.PathLike[str]) -> dict[str, str]:
    """Read what `write_key` wrote, as a dict from pseudonym to vehicle."""
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig", newline="") as file:
            rows = list(filter(None, csv.reader(file)))
    except OSError as error:
        raise InputError(f"Cannot read the key {path} ({error.strerror}). {_MEND}") from None
    except (UnicodeError, csv.Error):
        rows = []
    if rows[:1] != [HEADER] or any(len(row) != 2 for row in rows):
        raise InputError(f"{path} is not a key, with the columns pseudonym and vehicle. {_MEND}")
    key = {pseudonym: vehicle.removeprefix("'") for pseudonym, vehicle in rows[1:]}
    if len(key) < len(rows) - 1:
        raise InputError(f"{path} lists a pseudonym twice. {_MEND}")
    return key


def with_key(fixes: Fixes, key: Key | str | os.PathLike[str]) -> Fixes:
    """Fixes whose vehicles are pseudonyms, under the real ids and with those as `pseudonym`."""
    key = key if isinstance(key, Mapping) else read_key(key)
    names = fixes.vehicle_ids.tolist()
    if unknown := [name for name in names if name not in key]:
        raise InputError(
            f"The key lacks {len(unknown):,} of the released file's {len(names):,} pseudonyms, "
            f"such as {unknown[0]!r}. {_MEND}"
        )
    ids, code = np.unique(np.array([key[name] for name in names], str), return_inverse=True)
    vehicle = code.astype(np.int32)[fixes.vehicle]
    return replace(fixes, vehicle=vehicle, vehicle_ids=ids, pseudonym=fixes.vehicle)
