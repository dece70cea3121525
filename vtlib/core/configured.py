"""What mechanisms and attacks share: settings, and the labels and cache keys made from them."""

import functools
import inspect
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import numpy as np

from vtlib.core.cache import Entry, digest
from vtlib.core.checks import check_type
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError

LONGEST_SETTING = 20  # A longer list is data. It keys the cache, but labels no row.
_NOT_PLAIN = object()


def _plain(value: Any) -> Any:
    """A number, text or short collection of them, as JSON holds it. Otherwise `_NOT_PLAIN`."""
    if isinstance(value, np.generic | np.ndarray) and value.size <= LONGEST_SETTING:
        value = value.tolist()
    if isinstance(value, list | tuple | range | Mapping) and len(value) <= LONGEST_SETTING:
        is_mapping = isinstance(value, Mapping)
        items = [_plain(value[key] if is_mapping else key) for key in value]
        if any(item is _NOT_PLAIN for item in items):
            return _NOT_PLAIN
        return dict(zip(map(str, value), items, strict=True)) if is_mapping else items
    return value if value is None or isinstance(value, int | float | str) else _NOT_PLAIN


def _content(value: Any) -> Any:
    """JSON that differs for any two values that differ."""
    if isinstance(value, Configured):
        return value.identity()
    if (plain := _plain(value)) is not _NOT_PLAIN:
        return plain
    try:
        return getattr(value, "fingerprint", None) or digest(
            np.frombuffer(cloudpickle.dumps(value), np.uint8)
        )
    except Exception:  # What cannot be compared must never count as the same.
        return uuid.uuid4().hex


class Configured:
    """Something with settings, that is fitted on history: a mechanism or an attack.

    As in scikit-learn, its settings are its constructor's arguments, kept under the same names.
    They label its rows in the results, and key its random streams and its cached results.

    Attributes
    ----------
    name : str
        Its name in specs and results. For a user's class it is by default the class's name.
    cache_key : JSON value
        A user's class has its results cached only if it sets this. Change it with the code.
    """

    name: str
    cache_key: Any = None
    _history: Trips | None = None
    _not_settings: tuple[str, ...] = ()  # Arguments of its constructor that label no row.
    _spells_defaults = False  # Whether the `setting` column shows values left at their defaults.
    _harmless = {"name", "cache_key", "settings", "diagnostics_of"}  # See `_as_built`.

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "cache_key" not in vars(cls):
            cls.cache_key = None  # A parent's key says nothing about a child's code.

    @classmethod
    def built_in(cls) -> bool:
        """Whether the class is vtlib's, and not a user's."""
        return cls.__module__.startswith("vtlib.")

    @classmethod
    def _overridden(cls) -> set[str]:
        """The members of vtlib's classes that a user's class has replaced."""
        if cls.built_in():
            return set()
        ours: set[str] = set()
        replaced: set[str] = set()
        for kind in reversed(cls.__mro__):
            names = {name for name in vars(kind) if not name.startswith("__")}
            if kind.__module__.startswith("vtlib."):
                ours, replaced = ours | names, replaced - names
            else:
                replaced |= names & ours
        return replaced

    @classmethod
    def _as_built(cls) -> bool:
        """Whether no user's subclass has changed what it does, so that its parent's claims hold."""
        return cls._overridden() <= cls._harmless

    @property
    def history(self) -> Trips:
        """The trips that it was fitted on."""
        if self._history is None:
            raise InputError(f"{self.name} is not fitted yet. Call its fit method first.")
        return self._history

    def _check_roads(self, trips: Trips) -> None:
        check_type("The trips", trips, Trips, "vt.match makes trips of fixes.")
        if trips.roads.fingerprint != self.history.roads.fingerprint:
            raise InputError(
                f"{self.name} was fitted on other roads. Fit it on these trips' roads."
            )

    @classmethod
    def _arguments(cls) -> dict[str, Any]:
        """Its constructor's arguments and their defaults. A user's class has its parents' too."""
        kinds = cls.__mro__[: 1 if cls.built_in() else -1]
        return {
            name: argument.default
            for kind in reversed(kinds)
            for name, argument in list(inspect.signature(kind.__init__).parameters.items())[1:]  # type: ignore[misc]
            if name not in cls._not_settings
        }

    def settings(self) -> dict[str, Any]:
        """Its settings. A user's class also counts public attributes that are numbers or text."""
        found = {name: getattr(self, name, _NOT_PLAIN) for name in self._arguments()}
        if not self.built_in():
            simple = int | float | str | np.generic
            found |= {k: v for k, v in vars(self).items() if k[0] != "_" and isinstance(v, simple)}
        return self._plain_settings({k: found[k] for k in found if k not in ("name", "cache_key")})

    @staticmethod
    def _plain_settings(values: dict[str, Any]) -> dict[str, Any]:
        found = {k: v if isinstance(v, Configured) else _plain(v) for k, v in values.items()}
        return {name: value for name, value in found.items() if value is not _NOT_PLAIN}

    def _stream_label(self) -> list[Any]:
        """What its random streams are derived from. Changing this changes every seeded result."""
        settings = {
            name: value._stream_label() if isinstance(value, Configured) else value
            for name, value in self.settings().items()
            if self.built_in() or vars(self).get(name) is not None
        }
        return [self.name, settings, None]  # Seeded results rest on the None too.

    def _inputs(self) -> list[Any]:
        """What else its results depend on, beside settings and history."""
        return []

    def identity(self) -> list[Any]:
        """What tells it from others, as JSON. It keys the cache."""
        held = self.settings()
        if not self.built_in():
            for name, value in vars(self).items():
                if not isinstance(getattr(type(self), name, None), functools.cached_property):
                    held[name] = value
        state = {name: _content(value) for name, value in held.items()}
        return [self.name, type(self).__name__, state, _content(self.cache_key), self._inputs()]

    def modules(self) -> list[str] | None:
        """The vtlib code that its results depend on, or None if they must not be cached."""
        if not self.built_in() and self.cache_key is None:
            return None
        modules = [kind.__module__ for kind in type(self).__mro__]
        for part in vars(self).values():
            if isinstance(part, Configured) and part is not self:
                if (theirs := part.modules()) is None:
                    return None
                modules += theirs
        return modules

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({settings})"

    def learn(self, name: str, settings: Any, module: str, build: Callable[[], Arrays]) -> Arrays:
        """Arrays that `module` computes from this and its history, cached if that is allowed."""
        if (modules := self.modules()) is None:
            return build()
        key = [self.history.fingerprint, self.identity(), settings]
        return Entry(name, key, [module, *modules]).get(build)
