"""Mechanisms on coordinates: from one vehicle's real fixes to the rows that it would send."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.traits import Traits


class Anonymiser(Mechanism):
    """A mechanism on coordinates. It needs no roads, and may stay silent or change pseudonym.

    To add your own, override `send`, which is given a vehicle's whole track as a table. A plain
    function of that table does as well. Override `send_batch` instead, and it runs in a stream too.
    """

    _traits = Traits(on_fixes=True, needs_nodes=False)
    _spells_defaults = True


class FromFunction(Anonymiser):
    """A user's function of one vehicle's fixes. It is given `rng` if it has that argument."""

    _traits = Traits(on_fixes=True, needs_nodes=False, whole_track=True)

    def __init__(self, function: Callable[..., pd.DataFrame], **values: Any) -> None:
        self._function, self._values = function, values
        self.name = getattr(getattr(function, "func", function), "__name__", "function")
        self.cache_key = getattr(function, "cache_key", None)
        self.eps_per_km = self.settings().get("eps_per_km", self.eps_per_km)

    @classmethod
    def built_in(cls) -> bool:
        return False

    def settings(self) -> dict[str, Any]:
        of_partial = getattr(self._function, "keywords", {})
        return self._plain_settings(of_partial | self._values)

    def _stream_label(self) -> list[Any]:
        return [self.name, {name: repr(value) for name, value in self.settings().items()}, None]

    def _hook(self, passed: Collection[str] = ()) -> str:
        return "send"

    def send(self, fixes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        wants_rng = "rng" in inspect.signature(self._function).parameters
        return self._function(fixes, **self._values, **({"rng": rng} if wants_rng else {}))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.settings().items())})"
