"""The sender: one vehicle's fixes go in, and what it sends comes out.

An experiment, an audit, a protected file and a live stream all make their reports here.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vtlib.core.mechanisms.traits import Traits
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.traces.batch import Batch, Memory
from vtlib.errors import InputError

OFF_MAP_KM = 0.5  # A fix this far from every node has none to stand for it, so it is withheld.
OFF_MAP = f"fixes over {OFF_MAP_KM:g} km from the map"
Send = Callable[[Batch, Memory, np.random.Generator], Batch]


class Stage(NamedTuple):
    """One link of a mechanism, ready to run."""

    mechanism: Any  # The `Mechanism` that it belongs to.
    traits: Traits
    send: Send
    withholds: str  # The cause under which the fixes that it does not send are counted.


class Sender:
    """Stages in a row, each with its memory of one vehicle. Call it with each batch in turn.

    Attributes
    ----------
    withheld : Counter
        How many fixes were not sent, by cause. Those that are still held back count too.
    """

    def __init__(
        self, stages: Sequence[Stage], rng: np.random.Generator, state: list[Any] | None = None
    ) -> None:
        self.stages, self.rng = stages, rng
        self.withheld: Counter[str] = Counter()
        memories: list[Memory] = [{} for _ in stages]
        if state is not None:
            memories = json.loads(json.dumps(state), object_hook=_from_json)
        self._steps = list(zip(stages, memories, strict=True))

    def __call__(self, fixes: Batch, until_s: float | None = None) -> Batch:
        """What these fixes add to the rows to send.

        A link that holds rows back gives them up as later fixes come, or when `until_s` says that
        no more will come up to that time. For a whole track it is infinite.
        """
        for (mechanism, traits, send, cause), memory in self._steps:
            n_given = len(fixes.time_s)
            if n_given and traits.needs_nodes and fixes.node is None:
                fixes = on_the_map(fixes, mechanism.roads)
                self.withheld += Counter({OFF_MAP: n_given - len(fixes)})
                n_given = len(fixes)
            if n_given:
                fixes = send(fixes, memory, self.rng)
            if traits.holds_s and memory and until_s is not None:
                fixes = fixes.followed_by(mechanism._drain(until_s, memory))
            n_withheld = n_given - len(fixes.time_s)
            if n_withheld > 0 or (n_withheld and traits.holds_s):
                self.withheld[cause] += n_withheld
        return fixes

    def state(self, *, only_lasting: bool = False) -> list[Any]:
        """Each stage's memory as JSON values. Keys that start with `_` are caches, and left out."""
        state = []
        for stage, memory in self._steps:
            keys = stage.traits.lasting if only_lasting else memory
            kept = {key: memory[key] for key in keys if key in memory and not key.startswith("_")}
            try:
                if stage.traits.in_closure and not only_lasting:
                    raise TypeError("the function that start returns is a closure")
                if any(isinstance(value, dict) for value in kept.values()):
                    raise TypeError("it holds a dict, whose keys would come back as text")
                state.append(json.loads(json.dumps(kept, default=_to_json)))
            except TypeError as error:
                raise InputError(
                    f"The memory of {stage.mechanism.name} cannot be saved: {error}. Define "
                    "send_batch, and keep numbers, text, lists and arrays in its memory."
                ) from None
        return state


def on_the_map(fixes: Batch, roads: RoadNetwork) -> Batch:
    """The fixes that are on the map, each with its nearest node. Slots are never withheld."""
    away_km, node = roads.tree.query(to_plane_km(roads.centre, fixes.lat, fixes.lon))
    fixes = replace(fixes, node=node.astype(np.int32))
    return fixes if fixes.slots is not None else fixes[away_km <= OFF_MAP_KM]


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"it holds a {type(value).__name__}")


def _from_json(value: dict[str, Any]) -> Any:
    is_array = value.keys() == {"array", "dtype"}
    return np.array(value["array"], value["dtype"]) if is_array else value
