"""The largest inputs that vtlib accepts.

Each lies far above real use (the whole Rome taxi set is 1.6 GB and 22 million fixes), and exists
so that a wrong or hostile file is refused with a message before it exhausts the machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from vtlib.errors import InputError

MAX_FILE_BYTES = 16 * 2**30  # one file on disk
MAX_UNPACKED_BYTES = 32 * 2**30  # everything that one archive unpacks to
MAX_UNPACK_RATIO = 250  # unpacked over packed size; GPS text packs 4 to 30 times
UNPACK_ALLOWANCE_BYTES = 64 * 2**20  # any archive may unpack to this much, whatever its ratio
MAX_ARCHIVE_DEPTH = 4  # a .tar.gz inside a .zip has three layers
MAX_FILES = 1_000_000  # in one archive
MAX_DOCUMENT_BYTES = 2 * 2**30  # a file that must be held whole: JSON, Excel, PBF, Parquet
MAX_LINE_BYTES = 4 * 2**20
MAX_BLANK_LINES = 2_000_000  # in one file; a spreadsheet may save its million empty rows
MAX_COLUMNS = 2_000
MAX_ID_CHARACTERS = 256  # all ids of a set are held at the width of the longest
MAX_FIXES = 300_000_000
MAX_NODES = 2_000_000
MAX_TRIP_SLOTS = 20_000  # over four days at 20 s a slot


def check(
    label: str, count: int, limit: int, what: str, mend: str = "Use a part of the data"
) -> None:
    """Refuse a count over its limit. `label` ends in a verb, as in 'a.csv has'."""
    if count > limit:
        in_gib = what == "bytes" and limit >= 2**30
        size = f"{limit / 2**30:g} GiB" if in_gib else f"{limit:,} {what}"
        raise InputError(f"{label} more than the limit of {size}. {mend}.")


@contextmanager
def within_memory(label: str) -> Iterator[None]:
    """Refuse an input that is within the limits, but too large for this machine."""
    try:
        yield
    except MemoryError:
        raise InputError(
            f"{label} does not fit in the memory that is free. Use a part of the data."
        ) from None
