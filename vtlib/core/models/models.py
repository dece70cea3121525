"""The models of one history: each is built on first use, however many callers want it."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from vtlib.core.cache import Entry, digest
from vtlib.core.store import Arrays

Model = TypeVar("Model")


class Models:
    """What has been learned from one history. It is reached as `history.models`.

    Mechanisms and attacks that are fitted on the same `Trips` share its models, which are freed
    with it. A model must depend on nothing but the history and its own settings.

    Parameters
    ----------
    fingerprint : str
        The hash of the history, under which the models are cached on disk.
    """

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._built: dict[tuple[str, str], Any] = {}

    def get(self, name: str, build: Callable[[], Model], settings: Any = None) -> Model:
        """The model of this name and settings (any JSON value), kept in memory once built."""
        key = name, digest(settings)
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def put(self, name: str, model: Any) -> None:
        """Supply a model that was learned elsewhere, such as one from a saved file."""
        self._built[name, digest(None)] = model

    def cached(
        self,
        name: str,
        fit: Callable[[], Arrays],
        from_arrays: Callable[[Arrays], Model],
        *,
        modules: Iterable[str],
        settings: Any = None,
    ) -> Model:
        """As `get`, for a model that is slow to fit and so is also kept in the cache on disk.

        Parameters
        ----------
        name : str
            The model's name, which starts the name of its file.
        fit : callable
            Learns the model, and returns it as named arrays.
        from_arrays : callable
            Makes the model from those arrays.
        modules : list of str
            The vtlib modules that do the fitting. A change to their code, or to any that they
            import, makes the cached model stale.
        settings : JSON value
            Whatever else the model depends on.
        """

        def load() -> Model:
            entry = Entry(name, [self._fingerprint, settings], modules)
            return from_arrays(entry.get(fit))

        return self.get(name, load, settings)
