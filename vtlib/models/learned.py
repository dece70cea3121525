"""Fit each model once for a history, however many attacks and mechanisms want it."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from vtlib.cache import Entry, digest
from vtlib.errors import InputError
from vtlib.store import Arrays
from vtlib.traces.trips import Trips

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


class Configured:
    """Something with settings, that is fitted on history: a mechanism or an attack."""

    cache_key: Any = None
    _settings: tuple[str, ...] = ()  # The attributes that define a built-in one.
    _history: Trips | None = None

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "cache_key" not in vars(cls):
            cls.cache_key = None  # A parent's key says nothing about a child's code.

    name: str

    @classmethod
    def built_in(cls) -> bool:
        return cls.__module__.startswith("vtlib.")

    @property
    def history(self) -> Trips:
        if self._history is None:
            raise InputError(f"{self.name} is not fitted yet. Call its fit method first.")
        return self._history

    def _check_roads(self, trips: Trips) -> None:
        if trips.roads.fingerprint != self.history.roads.fingerprint:
            raise InputError(
                f"{self.name} was fitted on other roads. Fit it on these trips' roads."
            )

    def settings(self) -> dict[str, Any]:
        """Its settings; for a user's class, its public attributes that are numbers or text."""
        if self.built_in():
            return {name: getattr(self, name) for name in self._settings}
        plain = {k: v for k, v in vars(self).items() if isinstance(v, int | float | str)}
        return {k: v for k, v in plain.items() if k[0] != "_" and k not in ("name", "cache_key")}

    def identity(self) -> list[Any]:
        """What tells it from others, as JSON. It seeds random streams and keys the cache."""
        settings = {
            name: value.identity() if isinstance(value, Configured) else value
            for name, value in self.settings().items()
        }
        return [self.name, settings, self.cache_key]

    def modules(self) -> list[str] | None:
        """The vtlib code that its results depend on, or None if they must not be cached."""
        if not self.built_in() and self.cache_key is None:
            return None
        parts = [value for value in self.settings().values() if isinstance(value, Configured)]
        return [c.__module__ for item in (self, *parts) for c in type(item).__mro__]

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({settings})"

    def learn(self, name: str, settings: Any, module: str, build: Callable[[], Arrays]) -> Arrays:
        """Arrays that `module` computes from this and its history, cached if that is allowed."""
        if (modules := self.modules()) is None:
            return build()
        key = [self.history.fingerprint, self.identity(), settings]
        return Entry(name, key, [module, *modules]).get(build)
