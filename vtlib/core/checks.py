"""Checks on the arguments that users give. Those on numbers and names are in `vtlib.errors`."""

from collections.abc import Iterable
from typing import Any

from vtlib.errors import InputError


def check_type(what: str, value: object, kind: type, mend: str) -> None:
    """Raise `InputError`, ending with `mend`, unless the value is of that kind."""
    if not isinstance(value, kind):
        found = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise InputError(f"{what} must be of type {kind.__name__}, not {found}. {mend}")


def listed(what: str, given: Any) -> list[Any]:
    """One item or several, as a list."""
    single = isinstance(given, str) or not isinstance(given, Iterable)
    if not (items := [given] if single else list(given)):
        raise InputError(f"{what} is empty. Give a list of one or more.")
    return items
