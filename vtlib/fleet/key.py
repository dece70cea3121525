"""The key from pseudonym to vehicle: a CSV file with those two columns."""

import csv
import io
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TextIO

import numpy as np

from vtlib.core.traces.fixes import Fixes
from vtlib.errors import InputError

Key = Mapping[str, str]
HEADER = ["pseudonym", "vehicle"]
_SEPARATORS = ",;\t"  # Those with which spreadsheets save a table again.
_HEADER_LINE = re.compile(r"^(?=.*pseudonym)(?=.*vehicle).*", re.IGNORECASE | re.MULTILINE)
_MEND = "Give the file that `vtlib protect` wrote with this release as key (--key)."


def write_key(file: TextIO, key: Key) -> None:
    """Write the key. An id that a spreadsheet would run gets an apostrophe before it."""
    writer = csv.writer(file)
    writer.writerow(HEADER)
    for pseudonym, vehicle in key.items():
        risky = vehicle.lstrip().startswith(tuple("=+-@'")) or vehicle.startswith(("\t", "\r"))
        writer.writerow([pseudonym, "'" * risky + vehicle])


def read_key(path: str | os.PathLike[str]) -> dict[str, str]:
    """Read a key as a dict from pseudonym to vehicle, also after a spreadsheet has saved it."""
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig", newline="") as file:
            rows = _rows(file.read())
    except OSError as error:
        raise InputError(f"Cannot read the key {path} ({error.strerror}). {_MEND}") from None
    except (UnicodeError, csv.Error):
        raise InputError(f"{path} is not a key in UTF-8 text. Save it as CSV UTF-8.") from None
    header = [name.strip().lower() for name in rows[0]] if rows else []
    if not set(HEADER) <= set(header):
        raise InputError(
            f"{path} is not a key: its header must name the columns pseudonym and vehicle. {_MEND}"
        )
    key: dict[str, str] = {}
    for row in rows[1:]:
        if len(row) != len(header):
            raise InputError(
                f"{path} has {len(header)} columns, but {len(row)} in the row of {row[0]!r}. "
                "Mend that row."
            )
        pseudonym, vehicle = (row[header.index(name)] for name in HEADER)
        if pseudonym.strip() in key:
            raise InputError(f"{path} lists the pseudonym {pseudonym!r} twice. {_MEND}")
        key[pseudonym.strip()] = vehicle.strip().removeprefix("'")
    return key


def _rows(text: str) -> list[list[str]]:
    """The rows from the header on that are not blank. The header shows how cells are separated."""
    header = _HEADER_LINE.search(text)
    if header is None:
        return []
    separator = max(_SEPARATORS, key=header[0].count)
    spaced = f"{separator} " in header[0]
    lines = io.StringIO(text[header.start() :], newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced)
    return [row for row in reader if "".join(row).strip()]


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
