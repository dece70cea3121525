"""Progress bars, in one style."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def bar(items: Iterable[Any] | None, label: str, total: int | None = None) -> Any:
    """A bar that appears only for work of over two seconds. `VTLIB_QUIET=1` hides it."""
    quiet = os.environ.get("VTLIB_QUIET", "0") not in ("", "0")
    return tqdm(items, desc=label, total=total, leave=False, delay=2, mininterval=1, disable=quiet)
