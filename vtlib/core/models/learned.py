"""Fit each model once for a history, however many attacks and mechanisms want it."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from vtlib.core.cache import Entry, digest
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

Model = TypeVar("Model")
_in_memory: WeakKeyDictionary[Trips, dict[str, Any]] = WeakKeyDictionary()


def remembered(history: Trips, label: str, build: Callable[[], Model]) -> Model:
    """What `build` gives, computed once while `history` lives. It must depend on nothing else."""
    models = _in_memory.setdefault(history, {})
    if label not in models:
        models[label] = build()
    return models[label]


def learned(
    history: Trips,
    name: str,
    settings: Any,
    modules: list[str],
    build: Callable[[], Arrays],
    wrap: Callable[[Arrays], Model],
) -> Model:
    """The model that `build` fits and `wrap` dresses, from memory or the cache if it is there.

    `settings` is any JSON value, and `modules` names the code that does the fitting.
    """

    def load() -> Model:
        return wrap(Entry(name, [history.fingerprint, settings], modules).get(build))

    return remembered(history, f"{name} {digest(settings)}", load)
