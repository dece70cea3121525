"""Mechanisms from whatever users give: objects, functions and names."""

from typing import Any

from vtlib.mechanisms.anonymiser import FromFunction
from vtlib.mechanisms.base import Mechanism
from vtlib.models.configured import check_type, listed


def mechanisms_of(given: Any) -> list[Mechanism]:
    """One mechanism or several."""
    found = []
    for item in listed("mechanisms", given):
        if callable(item) and not isinstance(item, type | Mechanism):
            item = FromFunction(item)
        check_type("A mechanism", item, Mechanism, "Give one such as vt.Laplace(eps_per_km=5).")
        found.append(item)
    return found
