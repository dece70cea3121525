"""The one error for bad input, the one warning, and the checks on numbers that raise it."""

import difflib
import math
import numbers
from collections.abc import Iterable


class InputError(ValueError):
    """Input that vtlib cannot use. The message names the cause and the mend."""


class AuditWarning(UserWarning):
    """The run goes on, but its results may mislead. The message names the cause and the mend."""


def positive(name: str, value: object) -> float:
    """Return `value` as a float if it is a positive finite number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a positive finite number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive finite number, not {value}.")
    return float(value)


def whole(name: str, value: object, least: int = 1) -> int:
    """Return `value` as an int if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def one_of(what: str, name: object, known: Iterable[str]) -> str:
    """Return `name` if it is known; otherwise suggest the nearest one."""
    names = list(known)
    if name in names:
        return str(name)
    near = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise InputError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names)}.")
