"""The one error for bad input, the one warning, and the checks on numbers that raise it."""

import difflib
import math
import numbers
import re
from collections.abc import Iterable

_KEYS = {  # The parameters whose flags have other names.
    "attack": "attacks",
    "eps": "eps_per_km",
    "interval": "interval_s",
    "mechanism": "mechanisms",
    "no_map": "with_map",
    "risk": "risks",
    "targets": "n_targets",
}


class InputError(ValueError):
    """Input that vtlib cannot use. The message names the cause and the mend."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. The fault is in the input, so vtlib's frames would only hide it."""
        return [f"\x1b[31mInputError\x1b[0m: {in_notebook_terms(str(self))}"]


class AuditWarning(UserWarning):
    """The run goes on, but its results may mislead. The message names the cause and the mend."""


def in_notebook_terms(message: str) -> str:
    """A message without its flags. They are written `key (--flag)` or `some words (--flag)`."""

    def reword(found: re.Match[str]) -> str:
        word, flag = found[1], found[2].replace("-", "_")
        key = _KEYS.get(flag, flag)
        return word if word.strip("`") == key else f"{word} (the parameter `{key}`)"

    return re.sub(r"(\S+) \(--([a-z-]+)\)", reword, message)


def positive(name: str, value: object) -> float:
    """Return `value` as a float if it is a positive finite number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a positive finite number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive finite number, not {value}.")
    return float(value)


def positive_or_zero(name: str, value: object) -> float:
    """As `positive`, but 0 passes too."""
    return 0.0 if value == 0 and value is not False else positive(name, value)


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
